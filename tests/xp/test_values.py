"""Each function gives NumPy's or PyTorch's result: eagerly, under jit, in kernels, and on the stand-in GPU."""

import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import einc
from einc import xp
from tests.support.isolation import needs

from .calls import BY_NUMPY, COMPILED, NEURAL, UNTRACEABLE, arrays_for, assert_agree, function_of, tensors_for


def from_numpy(call):
    if ".fftfreq" in call or ".rfftfreq" in call:  # NumPy's take no dtype
        call = call.replace(", **double", "")
    return function_of(call, np)(*arrays_for(call))


def eagerly(call):
    with einc.config(jit="off"):
        return function_of(call)(*tensors_for(call))


@pytest.mark.parametrize("call", COMPILED + BY_NUMPY + UNTRACEABLE)
def test_tensors_and_arrays_give_numpys_result(call):
    for operands in tensors_for(call), arrays_for(call):
        results = function_of(call)(*operands)
        assert all(isinstance(x, einc.Tensor) for x in results) or call.startswith(("projectors", "rank_one"))
        assert_agree(results, from_numpy(call))
        assert_agree(operands, arrays_for(call), 0)


@needs("torch")
@pytest.mark.parametrize("call", NEURAL)
def test_values_and_gradients_are_pytorchs(call):
    import torch

    namespace = SimpleNamespace(**vars(torch.nn.functional), erf=torch.erf, cat=torch.cat)
    arrays, outcomes = arrays_for(call), []
    for library, functions in (einc, xp), (torch, namespace):
        leaves = [library.tensor(x, requires_grad=x.dtype.kind == "f") for x in arrays]
        (result,) = function_of(call, functions)(*leaves)
        if result.requires_grad:
            (result * result).sum().backward()
        outcomes.append([result.detach(), *(x.grad for x in leaves if x.grad is not None)])
    assert_agree(*outcomes)


@pytest.mark.parametrize("call", COMPILED + BY_NUMPY + NEURAL)
def test_jit_gives_the_eager_result(call):
    assert_agree(einc.jit(function_of(call))(*tensors_for(call)), eagerly(call))


@pytest.mark.parametrize("call", UNTRACEABLE)
def test_jit_names_the_function_whose_shape_depends_on_data(call):
    with pytest.raises(einc.EinopsError, match=re.search(r"unique_\w+|nonzero|repeat", call)[0] + ".* needs the value"):
        einc.jit(function_of(call))(*tensors_for(call))


def every(step, calls):
    """One in so many by default, and the rest with --slow."""
    return [call if n % step == 0 else pytest.param(call, marks=pytest.mark.slow) for n, call in enumerate(calls)]


@pytest.mark.parametrize("call", every(5, COMPILED + BY_NUMPY + NEURAL + UNTRACEABLE))
def test_kernels_give_the_reference_result(call):
    function = function_of(call) if call in UNTRACEABLE else einc.jit(function_of(call))
    with einc.config(jit="always"):
        assert_agree(function(*tensors_for(call)), eagerly(call))


@pytest.mark.usefixtures("gpu")
@pytest.mark.parametrize("call", every(12, [call for call in COMPILED + NEURAL if tensors_for(call)]))
def test_a_gpu_gives_the_cpus_result(call):
    results = function_of(call)(*tensors_for(call, "cuda"))
    assert {x.device for x in results} == {"cuda:0"}
    assert_agree(results, eagerly(call))


@pytest.mark.usefixtures("gpu")
@pytest.mark.parametrize(
    "make",
    [
        lambda **place: xp.arange(1, 9, 3, **place),
        lambda **place: xp.linspace(0, 1, 3, **place),
        lambda **place: xp.eye(2, **place),
        lambda **place: xp.ones(2, **place),
        lambda **place: xp.asarray([1, 2], **place),
        lambda **place: xp.fft.fftfreq(4, **place),
        lambda **place: xp.seed(0) or xp.randn(3, **place),
    ],
)
def test_a_tensor_can_be_made_on_a_gpu(make):
    made = make(device="cuda")
    assert made.device == "cuda:0" and made.tolist() == make().tolist()
    assert "cuda:0" in xp.__array_namespace_info__().devices()


@pytest.mark.usefixtures("gpu")
@pytest.mark.parametrize("name", ["sort", "unique_values", "linalg.eigh", "linalg.matrix_rank", "fft.hfft", "fft.fftn"])
def test_what_has_no_gpu_form_says_so_by_name(name):
    with pytest.raises(NotImplementedError, match=f"^{name.split('.')[-1]} has no GPU form"):
        function_of(f"xp.{name}(square)")(*tensors_for("square", "cuda"))


@pytest.mark.usefixtures("gpu")
def test_jit_on_a_gpu_draws_the_cpus_numbers_and_refuses_a_sort():
    noisy, (v,) = function_of("v + xp.randn(5, device=v.device)"), tensors_for("v", "cuda")
    xp.seed(0)
    expected = noisy(v.cpu()) + noisy(v.cpu())
    xp.seed(0)
    jitted = einc.jit(noisy)
    assert_agree(jitted(v) + jitted(v), expected)
    with pytest.raises(NotImplementedError, match=r"^sort has no GPU form"):
        einc.jit(function_of("xp.sort(v)"))(v)


def test_every_function_is_called_by_some_test():
    text = "".join(COMPILED + BY_NUMPY + NEURAL + UNTRACEABLE)
    text += "".join(path.read_text(encoding="utf-8") for path in Path(__file__).parent.glob("test_*.py"))
    for prefix, module in ("xp", xp), ("xp.linalg", xp.linalg), ("xp.fft", xp.fft):
        functions = [name for name in module.__all__ if callable(getattr(module, name))]
        assert [name for name in functions if f"{prefix}.{name}(" not in text] == []
