"""Tensors to and from NumPy, PyTorch, pickles and text."""

import copy
import gc
import pickle
from pathlib import Path

import numpy as np
import pytest

import einc
from einc.ir.types import BF16
from tests.support.isolation import needs

pytestmark = pytest.mark.usefixtures("no_compiling")

DTYPES = [*map(np.dtype, ["?", "i1", "u2", "i4", "i8", "u8", "f2", "f4", "f8", "c8", "c16"]), BF16.numpy]


def test_numpy_shares_memory_both_ways():
    array = np.arange(24.0).reshape(4, 6)[1:, ::2].T
    for x in (einc.from_numpy(array), einc.xp.from_dlpack(array)):
        assert x.stride() == (2, 6)
        for back in (x.numpy(), np.asarray(x), np.asarray(x, copy=False), np.from_dlpack(x)):
            assert (back.ctypes.data, back.strides) == (array.ctypes.data, array.strides)
    assert not np.shares_memory(np.array(x), array) and not np.shares_memory(einc.tensor(array).numpy(), array)
    with pytest.raises(ValueError, match="copy"):
        np.asarray(x, "f4", copy=False)


def test_a_tensor_keeps_its_memory_and_its_shape_whatever_happens_to_the_array():
    array = np.arange(6.0)
    x = einc.from_numpy(array)
    assert x.numpy() is not x.numpy() and x._array is not array
    del array
    gc.collect()
    assert x.tolist() == [0, 1, 2, 3, 4, 5]


def test_a_read_only_array_stays_so(every_jit_mode):
    array = np.ones(4, "f4")
    array.flags.writeable = False
    for write in ("x += 1", "x.zero_()", "x[1:] = 2", "x[x > 0] = 2", "x[[0]] = 2", "x.view(2, 2).diagonal().neg_()"):
        for _ in range(3):
            exec(write, {"x": einc.tensor(array)})
        with pytest.raises(ValueError, match="read-only"):
            exec(write, {"x": einc.from_numpy(array)})
    assert array.tolist() == [1] * 4 and not einc.from_numpy(array).numpy().flags.writeable


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.ones(2, ">f4"), "byte order"),
        (np.ones(2, "i1,f4")["f1"], "strides"),
        (np.array(["a"]), "holds bools"),
        (np.ma.ones(2), "no mask"),
        ([1], "NumPy array"),
    ],
)
def test_what_cannot_be_shared_is_refused(array, message):
    with pytest.raises(einc.EinopsError, match=message):
        einc.from_numpy(array)


@needs("torch")
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_pytorch_shares_memory_both_ways(dtype):
    import torch

    x = einc.tensor([[0, 1, 0], [1, 1, 0]], dtype).T
    for theirs in (torch.from_dlpack(x), torch.from_dlpack(x.__dlpack__())):
        assert (str(theirs.dtype), theirs.stride(), theirs.tolist()) == (f"torch.{dtype}", (1, 3), x.tolist())
    back = einc.xp.from_dlpack(theirs[1:])
    back[1] = 1
    assert back.dtype == dtype and x.tolist() == theirs.tolist() == [[0, 1], [1, 1], [1, 1]]
    assert torch.from_dlpack(x[::-1]).tolist() == x.tolist()[::-1]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_pickles_and_deep_copies(dtype):
    whole = einc.tensor(np.arange(3000).reshape(1000, 3) % 5, dtype)
    for x in (whole[:2].T, whole[0, 1], whole[:0]):
        for other in (pickle.loads(pickle.dumps(x)), copy.deepcopy(x)):
            assert (other.shape, other.dtype, other.tolist()) == (x.shape, dtype, x.tolist())
            assert not np.shares_memory(other.zero_().numpy(), whole.numpy())
        assert len(pickle.dumps(x)) < 400


def test_a_leaf_is_copied_as_a_leaf():
    w = einc.tensor([1.0, 2.0], requires_grad=True)
    (w * w).sum().backward()
    other = copy.deepcopy(w)
    (other * 2).sum().backward()
    assert (other.grad.tolist(), w.grad.tolist()) == ([4, 6], [2, 4])
    with pytest.raises(einc.EinopsError, match="detach"):
        pickle.dumps(w * 2)


def test_a_pickle_of_format_1_still_loads():
    w, half, truth = pickle.loads((Path(__file__).parents[1] / "fixtures" / "tensors.pickle").read_bytes())
    assert (w.tolist(), w.dtype, w.requires_grad) == ([[1.5, -2, 3], [4, 5, 6]], np.float32, True)
    assert (half.tolist(), half.dtype, truth.item()) == (w.T.tolist(), BF16.numpy, True)


def test_a_pickle_of_a_later_format_says_so():
    restore, (version, *fields) = einc.tensor(1).__reduce__()
    with pytest.raises(einc.EinopsError, match="newer einc"):
        restore(version + 1, *fields)


def test_text():
    assert repr(einc.tensor([[1, 2], [3, 4]]).T) == "tensor([[1, 3],\n        [2, 4]])"
    assert (
        repr(einc.tensor(1 / 3, "float64", requires_grad=True)) == "tensor(0.3333, dtype=float64, requires_grad=True)"
    )
    assert repr(einc.tensor([0.5], "bfloat16")) == "tensor([0.5], dtype=bfloat16)"
    assert repr(einc.tensor(np.ones((0, 2), "f4"))) == "tensor([], shape=(0, 2))"
    assert repr(einc.tensor(1).expand(10**12)) == "tensor([1, 1, 1, ..., 1, 1, 1], shape=(1000000000000,))"
    assert f"{einc.tensor(0.25):.1%} {einc.tensor(3)} {einc.tensor([3])}" == "25.0% 3 tensor([3])"


def test_python_numbers():
    x = einc.tensor([[2.5]])
    assert (x.item(), float(x), int(x), bool(x), complex(x), [7, 8][einc.tensor(1)]) == (2.5, 2.5, 2, True, 2.5, 8)
    assert [einc.tensor(n).dtype for n in (True, 1, 1.0, 1j)] == ["bool", "int64", "float32", "complex64"]
    assert 2.5 in x and len(x) == x.numel() == x.size == 1 and (x.dim(), x.itemsize, x.nbytes) == (2, 4, 4)
    for bad in ([[1], [2, 3]], "1", [None], [1, "2"]):
        with pytest.raises(einc.EinopsError, match=r"no tensor can be made|holds bools"):
            einc.tensor(bad)


def test_a_tensor_indexes_an_array_as_an_array_would():
    array = np.arange(6).reshape(3, 2)
    for key in ([1], [[1]], 1, True, [True, False, True]):
        assert np.array_equal(array[einc.tensor(key)], array[np.array(key)]), key


@needs("torch")
def test_a_pytorch_tensor_never_loses_its_gradient_in_silence():
    import torch

    t, x, xp = torch.ones(2, requires_grad=True), einc.tensor([1.0, 2.0]), einc.xp
    texts = "xp.exp(t); xp.asarray(t); xp.from_dlpack(t); xp.cat([x, t]); x * t; t * x; x @ t; x.clone().copy_(t)"
    for text in texts.split("; "):
        with pytest.raises(einc.EinopsError, match="requires grad from PyTorch's autograd"):
            eval(text, {"t": t, "x": x, "xp": xp})
        for no_grad in (torch.no_grad, einc.no_grad):
            with no_grad():
                assert eval(text, {"t": t, "x": x, "xp": xp}).sum() > 0
    assert (einc.tensor(t) + xp.zeros_like(t) + xp.full_like(t, 2)).tolist() == [3, 3]


@needs("torch")
def test_a_pytorch_tensor_is_an_operand_as_an_array_is():
    import torch

    w, t = einc.tensor([1.0, 2.0], requires_grad=True), torch.tensor([3.0, 4.0])
    loss = (w * t).sum() + w @ t
    t.zero_()
    loss.backward()
    assert w.grad.tolist() == [6, 8] and w[torch.tensor(True)].tolist() == [[1, 2]]
