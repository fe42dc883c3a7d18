"""What the methods refuse, and that a call's bits do not depend on how often it has run."""

import inspect
import pickle

import numpy as np
import pytest

import einc
from einc.ir import library
from einc.runtime import dispatch, tiers
from einc.tensors.storage import overlaps_itself

from .expressions import EVERY, VIEWS, arrays, listed, namespace


def test_a_view_launches_nothing(kernels):
    names, before = namespace(einc.tensor, arrays()), einc.stats().launches
    for text in listed(VIEWS):
        assert any(np.shares_memory(eval(text, names).numpy(), names[name].numpy()) for name in "xmvs"), text
    assert einc.stats().launches == before


def test_these_are_one_kernel_each(kernels):
    names = namespace(einc.tensor, arrays())
    for text in ["x.clamp(0, 1)", "x.frac()", "x.add_(y, alpha=2)", "x.masked_fill_(mask, 0)", "x.var(1)", "x[i, i]"]:
        before = einc.stats().launches
        eval(text, names)
        assert einc.stats().launches - before == 1, text


SOME = "x * y; x / 3; x.sum(); x.mean(1); x.std(1); x.exp(); x.sigmoid(); x.cumsum(2); x.softmax(1); x @ m.T; x.amax(0)"


@pytest.mark.parametrize(
    ("texts", "dtype"),
    [(listed(SOME), "f4"), pytest.param([text for text in EVERY if "x" in text], "f4", marks=pytest.mark.slow)],
    ids=["some", "all"],
)
def test_cold_and_hot_calls_give_the_same_bits(monkeypatch, texts, dtype):
    monkeypatch.setattr(tiers, "_MANY_CALLS", 2)
    monkeypatch.setattr(dispatch, "_CALLS_TO_LOAD", 4)
    monkeypatch.setattr(dispatch, "_CALLS_TO_ADD", 4)
    operands = {name: x.astype(dtype) if x.dtype == float else x for name, x in arrays().items()}
    operands["x"][0, 0] = [-0.0, -np.nan, np.inf, 1e-40]
    names, before = namespace(einc.tensor, operands), einc.stats().launches
    for text in texts:
        einc.config()  # forgets what is hot
        assert len({eval(text, names).numpy().tobytes() for _ in range(12)}) == 1, text
    assert einc.stats().launches - before > len(texts)


def test_a_tiny_product_is_a_kernel_and_a_larger_one_goes_to_blas(kernels):
    tiny, larger = [[(8, 8), (8, 8)], [(2, 3, 4, 4), (3, 4, 4)]], [[(9, 8), (8, 8)], [(600,), (600,)]]
    for shapes in tiny + larger:
        left, right = (np.arange(np.prod(shape), dtype="f8").reshape(shape) for shape in shapes)
        before = einc.stats().launches
        assert (einc.from_numpy(left) @ einc.from_numpy(right)).tolist() == (left @ right).tolist()
        assert einc.stats().launches - before == (shapes in tiny)


def test_the_number_of_threads_changes_no_bit():
    x = einc.tensor(np.random.default_rng(0).standard_normal((700, 900), "f4"))

    def results(threads):
        with einc.config(threads=threads):
            return [y.numpy().tobytes() for y in (x.sum(), x.sum(0), x.exp(), x.flatten().cumsum(0), x.softmax(1))]

    assert results(1) == results(3)


def test_numbers_keep_their_meaning_once_a_call_is_hot(kernels):
    small, half = einc.tensor([1, 100], "int8"), einc.tensor([1.0], "float16")
    for _ in range(4):
        assert ((small + 1).tolist(), (small < 5).tolist(), (half * 2).tolist()) == ([2, 101], [True, False], [2])
    assert (small < 1000).tolist() == [True, True] and (half * 1e300).tolist() == [np.inf]
    with pytest.raises(OverflowError):
        small + 1000


def test_random_fills_reach_the_base():
    x = einc.tensor(np.zeros((2, 2000), "f4"))
    x[0].uniform_(2, 3)
    x[1].normal_(-5, 0.5)
    assert 2 <= x[0].min() < x[0].max() <= 3 and abs(x[1].mean() + 5) < 0.1 and abs(x[1].std() - 0.5) < 0.1
    assert x.equal(x.clone()) and not x.equal(x[0]) and x.allclose(x + 1e-7) and not x.allclose(x + 1e-2)


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        ("x.T.view(6)", ValueError, "dimensions 0 and 1 would have to merge.* 1 elements, not the 2 x 3.*Use reshape"),
        ("x.view(4)", ValueError, "does not hold the 6 elements"),
        ("x.view(-2, 3)", ValueError, "does not hold"),
        ("x.view((-2, 3))", ValueError, "does not hold"),
        ("x.view(-1, -1)", ValueError, "does not hold"),
        ("x.view(None)", TypeError, "expected integers"),
        ("x.reshape(2.0, 3)", TypeError, "expected integers"),
        ("x.view(6, size=6)", TypeError, "not both"),
        ("x.scatter(0, x.long())", TypeError, "src or value"),
        ("x.permute(0)", ValueError, "no order"),
        ("x.permute(0, 0)", ValueError, "twice"),
        ("x.transpose(0, 2)", IndexError, "out of bounds"),
        ("x[None].T", ValueError, "Use mT or permute"),
        ("x.expand(4, 3)", ValueError, "only a length of 1"),
        ("x.expand(2, 3); x.expand(2.0, 3)", TypeError, "expected integers"),
        ("x.expand(2**62, 2, 3)", einc.EinopsError, "overflows 64 bits"),
        ("x[0, 0].expand(2**40).unfold(0, 2**39, 1)", einc.EinopsError, "overflows 64 bits"),
        ("x[0, 0].expand((1,) * 65)", einc.EinopsError, "limit is 64"),
        ("x[0, 0].view((1,) * 65)", einc.EinopsError, "limit is 64"),
        ("x[0, 0].expand(2**40, 1) @ x[0, 0].expand(1, 2**40)", ValueError, "too big"),
        ("x.narrow(1, 2, 2)", IndexError, "do not lie in"),
        ("x.unfold(1, 4, 1)", ValueError, "no windows"),
        ("x.diagonal(0, 1, 1)", ValueError, "twice"),
        ("x.split([1, 1], 1)", ValueError, "does not split"),
        ("x.split(0)", ValueError, "does not split"),
        ("x.chunk(0)", ValueError, "at least 1"),
        ("x.sum(2)", IndexError, "out of range"),
        ("x[0, 0].softmax(1)", IndexError, "out of range"),
        ("x.max(1, dtype=int)", TypeError, "takes no dtype"),
        ("x.roll((1, 2, 3), (0, 1))", ValueError, "one shift or one each"),
        ("x.sum(0, axis=0)", TypeError, "not both"),
        ("x[:0].max()", ValueError, "needs elements"),
        ("x + x.T", ValueError, "do not broadcast"),
        ("x @ x", ValueError, "cannot be multiplied"),
        ("x.mm(x[0])", ValueError, "does not take the shapes"),
        ("x[0].add_(x)", ValueError, "cannot take"),
        ("x[:1].add_(x)", ValueError, "do not broadcast"),
        ("x.long().mul_(0.5)", TypeError, "cannot take"),
        ("x[0].expand(2, 3).add_(1)", ValueError, "one address"),
        ("x.unfold(1, 2, 1).zero_()", ValueError, "one address"),
        ("x.fill_(x)", ValueError, "one number"),
        ("x & x", TypeError, "does not take elements"),
        ("x + 'a'", TypeError, "unsupported operand"),
        ("x.clamp()", ValueError, "needs min or max"),
        ("x.item()", ValueError, "one element"),
        ("bool(x)", ValueError, "one element"),
        ("len(x[0, 0])", TypeError, "no length"),
        ("x.to('gpu')", TypeError, "not a dtype"),
    ],
)
def test_errors(no_compiling, text, error, message):
    x = einc.tensor([[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]])
    with pytest.raises(error, match=message):
        exec(text, {"x": x})
    assert x.tolist() == [[1, 2, 3], [4, 5, 6]]


@pytest.mark.parametrize(
    "text",
    listed("""
    x.diagonal(k); x.diagonal(0, k, 0); x.unfold(0, k, 1); x[:1].expand(k, 3, 3); x.flip(k); x.roll(k); x.roll(1, k)
    x.sum(k); x.sum((k,)); x.var(k); x.var(correction=k); x.softmax(k); x.new_zeros(k); xp.zeros((k,))
    xp.arange(k)"""),
)
def test_a_tensor_that_stands_for_a_number_is_read_at_each_call(no_compiling, text):
    names, k = {"x": einc.tensor(np.arange(27.0).reshape(3, 3, 3) ** 0.5), "xp": einc.xp}, einc.tensor(0)
    for number in (1, 2):
        k += 1
        assert eval(text, {**names, "k": k}).equal(eval(text, {**names, "k": number}))


KEYWORDS = {
    "x.view(size=(3, 2))": "x.view(3, 2)",
    "x.expand(size=(4, 2, 3))": "x.expand(4, 2, 3)",
    "x.swapaxes(axis0=0, axis1=1)": "x.T",
    "x.repeat(repeats=(2, 1))": "x.repeat(2, 1)",
    "x.tile(dims=(2,))": "x.tile(2)",
    "x.clamp_min(min=2).clamp_max(max=4)": "x.clamp(2, 4)",
    "x.clone().pow_(exponent=2)": "x * x",
    "x.max(other=x.flip(0))": "x.maximum(x.flip(0))",
    "x[0].dot(tensor=x[1])": "x[0] @ x[1]",
    "x.mm(mat2=x.T)": "x @ x.T",
    "x[None].bmm(mat2=x.T[None])": "x[None] @ x.T",
    "x.scatter(1, x.long() * 0, value=7)": "x.scatter(1, x.long() * 0, 7)",
    "x.norm(dtype=x.double().dtype)": "x.double().norm()",
    "x.new_ones(size=(2,), device='cpu', requires_grad=True)": "x[0, :2].pow(0).requires_grad_()",
    "x.new_full((), 4, requires_grad=True)": "x[1, 0].clone().requires_grad_()",
    "x.clone().uniform_(2, to=2)": "x * 0 + 2",
    "x + x.new_zeros(3, requires_grad=True).numpy(force=True)": "x",
}


def test_methods_take_pytorchs_keywords(no_compiling):
    names = {"x": einc.tensor([[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]])}
    for text, plain in KEYWORDS.items():
        assert repr(eval(text, names)) == repr(eval(plain, names)), text


def test_every_method_knows_its_name():
    x = einc.tensor([1.0, 2.0])
    for name, method in vars(einc.Tensor).items():
        if inspect.isfunction(method):
            assert pickle.loads(pickle.dumps(getattr(x, name))).__func__ is method, name
    with pytest.raises(TypeError, match=r"Tensor\.eq\(\) missing"):
        x.eq()


def test_only_operators_defer_to_the_other_operand(no_compiling):
    x = einc.tensor([2.0, 3.0])
    assert x.pow([2, 1]).tolist() == x.mul([2, 1]).tolist() == [4, 3]
    assert x.__pow__([2, 1]) is x.__mul__([2, 1]) is NotImplemented


def test_forced_kernels_find_the_positions_of_a_mask(kernels):
    mask, before = einc.tensor([False, True, True]), einc.stats().launches
    assert mask.nonzero(as_tuple=True)[0].tolist() == [1, 2] and einc.stats().launches > before


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "uint8", "bool"])
@pytest.mark.parametrize("largest", [True, False])
def test_topk_of_long_lines_sorts_only_a_part(no_compiling, monkeypatch, dtype, largest):
    rng, sizes, argsort = np.random.default_rng(0), [], library.FUNCTIONS["argsort"]
    monkeypatch.setitem(library.FUNCTIONS, "argsort", lambda x, **more: sizes.append(x.size) or argsort(x, **more))
    array = rng.integers(0, 200, (307, 6)).astype("f4")
    array[rng.random(array.shape) < [0, 0.005, 0.5, 0.99, 1, 0]], array[-2:, -1] = np.nan, (-1, 255)
    x = einc.tensor(array).to(dtype)
    for k in (1, 5, 9):
        values, indices = x.sort(0, largest)
        sizes.clear()
        found = x.topk(k, 0, largest)
        assert max(sizes) < x.size / 4 and found.indices.is_contiguous()
        assert found.indices.equal(indices[:k]) and found.values.allclose(values[:k], 0, 0, equal_nan=True)


def test_overlapping_windows_are_known_without_listing_their_addresses():
    assert overlaps_itself((1 << 50, 8), (16, 4))
    assert not overlaps_itself((3, 3), (8, 12)) and overlaps_itself((4, 3), (8, 12))


def test_rounding_to_decimals_neither_overflows_nor_loses_digits(no_compiling):
    assert einc.tensor([125.5, 0.1236], "float16").round(3).tolist() == [125.5, np.float16(0.124)]
    large = einc.tensor([2**60 + 1, 123_456_789])
    assert large.round(2).equal(large) and large[1].round(-1).item() == 123_456_790


def test_data_is_not_converted_in_silence(no_compiling):
    x = einc.tensor([[1.0, 2.0]])
    for other in (x.double(), x[0], 0.0):
        with pytest.raises(ValueError, match=r"data must stay float32 in the shape \(1, 2\) on cpu"):
            x.data = other
