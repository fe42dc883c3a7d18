"""The same text runs on einc and on PyTorch: values, dtypes, aliasing and gradients must agree."""

import numpy as np
import pytest

import einc
from tests.support.isolation import needs

from . import chains
from .expressions import DIFFERENTIABLE, EVERY, FLOATS, VIEWS, arrays, listed, namespace

pytestmark = [needs("torch"), pytest.mark.usefixtures("no_compiling")]


@pytest.fixture(scope="module")
def torch():
    import torch

    return torch


def assert_same(ours, theirs, note=""):
    ours, theirs = ours.detach().numpy(), theirs.detach().numpy()
    tolerance = {2: 2e-3, 4: 1e-5, 8: 1e-11}[ours.itemsize] if ours.dtype.kind == "f" else 0
    np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance, strict=True, err_msg=note)


def layout(x):
    return x.storage_offset(), [stride for stride, size in zip(x.stride(), x.shape) if size > 1], x.is_contiguous()


def check_values(torch, text):
    ours, theirs = namespace(einc.tensor, arrays()), namespace(torch.tensor, arrays())
    result, expected = eval(text, ours), eval(text, theirs)
    assert_same(result, expected, text)
    for name, x in arrays().items():
        assert np.array_equal(ours[name].numpy(), x), text
        if text != "+x":  # the Array API asks for a copy
            shares = np.shares_memory(theirs[name].numpy(), expected.numpy())
            assert np.shares_memory(ours[name].numpy(), result.numpy()) == shares, text
    if text in listed(VIEWS):
        assert layout(result) == layout(expected), text


def test_values_dtypes_and_aliasing(torch):
    for text in EVERY:
        check_values(torch, text)


@pytest.mark.slow
def test_values_with_kernels(torch, kernels):
    before = einc.stats().launches
    for text in EVERY:
        check_values(torch, text)
    assert einc.stats().launches - before > len(EVERY) - len(listed(VIEWS))


@pytest.mark.filterwarnings("ignore:Using backward")
@pytest.mark.parametrize("step", [5, pytest.param(1, marks=pytest.mark.slow)])
def test_first_and_second_derivatives(torch, step):
    def derivatives(text, make):
        names = namespace(make, arrays(), requires_grad=True)
        leaves, result = [names[name] for name in FLOATS], eval(text, names).double()
        weights = make(np.random.default_rng(1).standard_normal(tuple(result.shape)))
        (result * result * weights).sum().backward(create_graph=True)
        first = [x.grad for x in leaves]
        for x in leaves:
            x.grad = None
        sum((g * g + 0 * x).sum() for g, x in zip(first, leaves) if g is not None).backward()
        return [(x * 0 if g is None else g) for x, g in zip(leaves * 2, first + [x.grad for x in leaves])]

    for text in DIFFERENTIABLE[::step]:
        for ours, theirs in zip(derivatives(text, einc.tensor), derivatives(text, torch.tensor)):
            assert_same(ours.float(), theirs.float(), text)


CORNERS = """
x.relu(); x.abs(); x.clamp(0, 1); x.clamp(min=0); x.clamp(max=1); x.max(); x.amin(0); x.prod(); x.max(0).values
x.maximum(x.flip(0)); x.cumprod(0); x**0; x.abs() ** 1.5; (x * 0).std(); (x * 0).norm()
"""


@pytest.mark.parametrize("text", listed(CORNERS))
def test_gradients_at_ties_and_zeros(torch, text):
    ours, theirs = (
        make([0.0, 1.0, -2.0, 0.0, -2.0, 1.0, 0.0], requires_grad=True) for make in (einc.tensor, torch.tensor)
    )
    for x in (ours, theirs):
        eval(text, {"x": x}).sum().backward()
    assert_same(ours.grad, theirs.grad)


def test_complex_gradients(torch):
    z = np.array([[1 + 2j, -0.5 + 0.3j], [0.2 - 1j, 2 + 0.1j]])
    for text in [
        "z * z",
        "1 / z",
        "z.exp()",
        "z @ z.T",
        "z.conj() * z[0]",
        "z.prod(0)",
        "z.rsqrt()",
        "z.abs() * z",
        "z.var()",
    ]:
        ours, theirs = einc.tensor(z, requires_grad=True), torch.tensor(z, requires_grad=True)
        for x in (ours, theirs):
            (eval(text, {"z": x}) + 1j).abs().sum().backward()
        np.testing.assert_allclose(ours.grad.numpy(), theirs.grad.resolve_conj().numpy(), rtol=1e-12, err_msg=text)


def check_chain(torch, seed):
    ours = chains.start(map(einc.tensor, chains.inputs(seed)))
    theirs = chains.start(map(torch.tensor, chains.inputs(seed)), apart=torch.clone)
    done = f"seed {seed}"
    for line, ran in chains.program(seed):
        done += f"\n{line}"
        if not ran:
            with pytest.raises(RuntimeError, match="view size is not compatible"):
                exec(line, theirs)
            continue
        exec(line, ours)
        exec(line, theirs)
    for x, expected in zip(ours["t"], theirs["t"], strict=True):
        assert_same(x, expected, done)
        assert layout(x) == layout(expected), done
        shares = [np.may_share_memory(x.numpy(), other.numpy()) for other in ours["t"]]
        assert shares == [np.may_share_memory(expected.numpy(), other.numpy()) for other in theirs["t"]], done


def check_chain_gradients(torch, seed):
    """Whether there were gradients to compare. einc may refuse only where PyTorch does."""
    lines = chains.program(seed)
    note = "\n".join([f"seed {seed}", *(line for line, ran in lines if ran)])
    ours, theirs = ([make(x, requires_grad=True) for x in chains.inputs(seed)] for make in (einc.tensor, torch.tensor))
    try:
        chains.loss(lines, torch.tensor, theirs, apart=torch.clone).backward()
    except RuntimeError as error:
        assert "modified by an inplace operation" in str(error), note
        return False
    chains.loss(lines, einc.tensor, ours, apart=einc.Tensor.clone).backward()
    for x, expected in zip(ours, theirs):
        assert_same(x.grad, expected.grad, note)
    return True


@pytest.mark.parametrize("seeds", [range(30), pytest.param(range(30, 250), marks=pytest.mark.slow)], ids=str)
def test_random_chains(torch, seeds):
    for seed in seeds:
        check_chain(torch, seed)
    assert sum(check_chain_gradients(torch, seed) for seed in seeds[::2]) > len(seeds) / 5


@pytest.mark.parametrize("seeds", [range(1), pytest.param(range(1, 8), marks=pytest.mark.slow)], ids=str)
def test_random_chains_with_kernels(torch, kernels, seeds):
    before = einc.stats().launches
    for seed in seeds:
        check_chain(torch, seed)
        check_chain_gradients(torch, seed)
    assert einc.stats().launches - before > 20 * len(seeds)


@pytest.mark.parametrize("seeds", [range(300, 304), pytest.param(range(304, 340), marks=pytest.mark.slow)], ids=str)
def test_random_chains_once_they_are_hot(torch, replays, seeds):
    for seed in [*seeds] * 3:
        check_chain(torch, seed)
        check_chain_gradients(torch, seed)
