"""On NumPy's arrays a jitted function means what it means without jit, where tensors would differ."""

import numpy as np
import pytest

import einc
from einc import xp

WEIGHTS = np.linspace(0, 1, 4, dtype="float32")


def shifted_in_place(x, n):
    y = x * 1.0
    y -= y.mean(0)
    y[0] *= n
    return y


def swapped_scalars(x, n):
    row = x[0, 0].copy()
    row[0], row[1] = row[1], row[0]
    first = total = row[2]
    total += 0.5
    before = count = (x > n).sum()
    count += 1
    return row * 1.0 + first * total + before * count


FUNCTIONS = [
    lambda x, n: (x - x.mean()) / x.std(),
    lambda x, n: x.var(1, ddof=1, keepdims=True) + np.var(x, axis=(0, 1)),
    lambda x, n: x / 255 + x // 2 - x % 3,
    lambda x, n: n * x + x * 0.5 - n / (x + 1) + x**2 + 2**x,
    lambda x, n: x + WEIGHTS,
    lambda x, n: (WEIGHTS * x * np.sqrt(2.0)).std(0),
    lambda x, n: (x > 3) & ~(x == n),
    lambda x, n: (x > 3).mean() + (x > 3).sum(),
    lambda x, n: x.max(1) + np.min(x, axis=1) + x.argmax(1),
    lambda x, n: x.transpose(2, 0, 1) + np.transpose(x).swapaxes(1, 2),
    lambda x, n: x[0].transpose(0, 1),
    lambda x, n: x.T.ravel() + x.flatten() + x.cumsum() + x.copy().reshape(1, -1).squeeze(0),
    lambda x, n: np.maximum(np.exp(x.astype("float32") / 9), n) + np.arctan2(x, WEIGHTS) + np.abs(x),
    lambda x, n: x.astype(float).clip(2, n) + np.clip(x, None, 4),
    lambda x, n: x[:, [0, 2], ::-1].std(),
    lambda x, n: (x @ WEIGHTS).std(),
    lambda x, n: [row.std() for row in x][1],
    lambda x, n: einc.rearrange(x, "a b c -> c (b a)").std(1),
    lambda x, n: einc.reduce(x, "a b c -> a c", "max").std(1),
    lambda x, n: einc.rearrange([WEIGHTS.astype(x.dtype), x[0, 0]], "n c -> (c n)").std(),
    lambda x, n: einc.einsum(WEIGHTS.astype(x.dtype), x, "c, a b c -> a b").std(),
    lambda x, n: einc.pack([np.ones((2, 4), x.dtype), x], "a * c")[0].std(),
    lambda x, n: einc.unpack(x, [[1], [2]], "a * c")[1].std() + einc.contiguous(x.T).std(),
    lambda x, n: xp.exp(x / 9).std() + (x + xp.ones(4)).std(),
    lambda x, n: einc.einsum(x * 1.0, xp.astype(x, (x * 1.0).dtype), "a b c, a b c -> a"),
    lambda x, n: (WEIGHTS * n).std() + (n / (np.arange(4) + 1)).std() * x,
    lambda x, n: np.sqrt(n) * x + np.maximum(n, 2.5) + np.exp(n / 9),
    lambda x, n: xp.astype(x, xp.int8) * np.sqrt(n) + xp.astype(x, xp.float16) * x.max(),
    lambda x, n: np.round(x / 3, 1).copy("C").flatten("C") + x.round().astype("int8", order="C").ravel("C"),
    lambda x, n: einc.einsum(x, WEIGHTS, "a b c, c -> a b"),
    lambda x, n: einc.from_numpy(x).float().std(),
    lambda x, n: np.where(x > 3, x, 0.5).std(0) + np.where(x % 2, n, x)[0] + np.where(WEIGHTS, 1, x),
    lambda x, n: np.where(x > 3, n, 1) + np.where(x.sum() > 3, x.max(), WEIGHTS),
    lambda x, n: np.stack([x, x / 2], -1).std(0) + np.stack(x[0]).sum(),
    lambda x, n: np.concatenate([x[0], [WEIGHTS], x[1] > 2]).std(0) + np.concatenate((x, x), axis=None)[:4],
    lambda x, n: np.stack([x.max(), n, 1]),
    shifted_in_place,
    swapped_scalars,
]


@pytest.mark.parametrize("dtype", ["float32", "int32", "uint8"])
@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__code__.co_firstlineno)
def test_the_result_is_the_eager_one(function, dtype):
    x = np.random.default_rng(0).integers(0, 7, (2, 3, 4)).astype(dtype)
    with einc.config(jit="off"):
        found, expected = einc.jit(function)(x, 5), np.asarray(function(x, 5))
    assert type(found) is np.ndarray
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6, strict=True)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.repeat(2),
        lambda x: x.view("int64"),
        lambda x: np.add.reduce(x),
        lambda x: np.cbrt(x),
        lambda x: x.sum(out=x),
        lambda x: x.max(initial=0),
        lambda x: x.flatten("F"),
        lambda x: x.fill(0),
        lambda x: np.vstack([x, x]),
        lambda x: np.stack([x, x], dtype=int),
        lambda x: np.where(x),
        lambda x: np.array_equal(x, x),
        lambda x: np.array_equiv(x, x),
    ],
)
def test_what_has_no_traced_form_is_refused_by_name(function):
    with pytest.raises(einc.EinopsError, match=r"cannot trace NumPy's (.|\n)*test_numpy_meaning"):
        einc.jit(function)(np.ones(3))


@pytest.mark.parametrize(
    "function, name",
    [(np.tril, "tril"), (np.zeros_like, "zeros_like"), (np.linalg.inv, "linalg.inv"), (np.asarray, "asarray")],
)
def test_a_refusal_says_what_to_write(function, name):
    with pytest.raises(einc.EinopsError, match=rf"NumPy's {name}, (.|\n)*Write einc.xp.{name}\."):
        einc.jit(lambda x: function(x))(np.eye(3))


def test_a_scalar_argument_never_changes_and_an_array_with_no_dimensions_does():
    def f(x):
        before = x
        x += 1
        return before * 1

    assert [einc.jit(f)(x) for x in (np.float32(1), np.array(1.0))] == [1, 2]


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32"])
def test_beside_a_tensor_a_scalar_argument_is_a_number(dtype):
    x, rate = einc.tensor([1, 2], dtype=dtype), np.float64(0.5)
    for text in ["x * s", "s - x", "einc.xp.maximum(s, x)", "x.clamp(s, 9)", "x.add(x, alpha=s)", "x.where(x > 1, s)"]:
        f = eval(f"lambda x, s: {text}")
        np.testing.assert_array_equal(einc.jit(f)(x, rate).numpy(), f(x, rate).numpy(), strict=True)


def test_a_result_cannot_lose_its_kind_in_place():
    with pytest.raises(TypeError, match="cannot take"):
        einc.jit(lambda x: x.__itruediv__(2))(np.ones(3, "int32"))
