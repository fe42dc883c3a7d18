"""Each quick way for small work gives what the general way does."""

from concurrent.futures import ThreadPoolExecutor
from itertools import product

import numpy as np
import pytest

import einc
from einc import xp
from einc.backends.cpu import elements
from einc.ir import library
from einc.runtime import registry
from einc.tensors import conveniences, cpu, indexing
from einc.tensors.dtypes import element_type

SHAPES = [(), (1,), (0,), (0, 3), (0, 4), (7,), (2, 3), (3, 2), (2, 1, 3), (1024,), (5, 205)]


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "int64", "float32", "float64", "float16", "complex64"])
def test_native_comparison(kernels, dtype):
    compare, rng, pairs = registry.host().dispatcher().replayer().equal(), np.random.default_rng(0), []
    for shape, other_shape in product(SHAPES, repeat=2):
        pairs.append((np.ones(shape, dtype), np.ones(other_shape, dtype)))
    for shape in (shape for shape in SHAPES if 0 not in shape):
        x = rng.integers(0, 3, shape).astype(dtype)
        pairs += [(x, x.astype("c16")), (x, x.T), (x.T, x.T.copy())]
        changes = [(0, 1), (1, 1)] + [(np.nan, np.nan), (0.0, -0.0), (np.inf, np.inf)] * (x.dtype.kind in "fc")
        for (a, b), place in product(changes, (0, -1)):
            pairs.append((np.array(x), np.array(x)))
            pairs[-1][0].flat[place], pairs[-1][1].flat[place] = a, b
    with einc.config(jit="off"):
        for a, b in pairs:
            x, y = einc.from_numpy(np.asarray(a)), einc.from_numpy(np.asarray(b))
            is_alike = (x.dtype, x.ndim) == (y.dtype, y.ndim) and x.is_contiguous() and y.is_contiguous()
            is_taken = is_alike and element_type(x.dtype) in elements.COMPARED and max(x.size, y.size) <= 1024
            assert compare(x._array, y._array) in [x.equal(y)] + [None] * (not is_taken), (a, b)


def test_hot_reads_are_native_unless_they_are_traced(replays, monkeypatch):
    x, mask = einc.tensor([1.0, 2.0]), einc.tensor([False, True])
    assert x.equal(x) and x.equal(x) and x.equal(np.array([1, 2])) and not x.equal(x.flip(0))
    for function in (lambda y: y * x.equal(x), lambda y: y * mask.nonzero()):
        with pytest.raises(einc.EinopsError):
            einc.jit(function)(x)
    assert [line.tolist() for line in mask.nonzero(as_tuple=True)] == [[1]]
    monkeypatch.setattr(conveniences, "_all_equal", None)
    monkeypatch.setattr(indexing, "_coordinates", None)
    assert x.equal(x.clone()) is True and x.equal(x + 1) is False
    assert mask.nonzero().tolist() == (x - 1).nonzero().tolist() == [[1]]


@pytest.mark.parametrize("is_exported", [True, False])
def test_draws_are_numpys_however_hot(replays, monkeypatch, is_exported):
    assert elements.fill_address("randn", element_type(np.dtype("f4")))
    if not is_exported:
        monkeypatch.setattr(elements, "_FILLS", {"rand": "missing", "randn": "missing"})
    for seed in range(4):
        xp.seed(seed)
        rng = np.random.default_rng(seed)
        for shape, dtype in product(SHAPES, ("float32", "float64")):
            for ours, theirs in ((xp.rand, rng.random), (xp.randn, rng.standard_normal)):
                np.testing.assert_array_equal(ours(shape, dtype=dtype).numpy(), theirs(shape, dtype), strict=True)


def test_threads_draw_each_number_once(replays):
    def draw(size):
        return np.concatenate([xp.rand(size, dtype=xp.float64).numpy() for _ in range(200_000 // size)])

    xp.seed(0)
    with ThreadPoolExecutor(2) as pool:
        found = np.concatenate(list(pool.map(draw, [20, 20_000])))
    assert np.array_equal(np.sort(found), np.sort(np.random.default_rng(0).random(found.size)))


def test_native_coordinates(kernels):
    coordinates, rng = registry.host().dispatcher().replayer().coordinates(), np.random.default_rng(0)
    assert coordinates(np.ones(2, "u1")) is coordinates(np.ones((2, 3), bool).T) is None
    with einc.config(jit="off"):
        for shape, density in product(SHAPES, (0, 0.5, 1)):
            mask = einc.tensor(rng.random(shape) < density)
            if mask.size > 1024:
                assert coordinates(mask._array) is None
            else:
                np.testing.assert_array_equal(coordinates(mask._array), mask.nonzero().numpy(), strict=True)


def test_membership_among_few():
    values = np.array([[0.0, -0.0, np.nan], [1, 2.5, 2**24 + 1]])
    given = [values, values.T.astype("f4"), values.astype("c8"), np.array([2**24 + 1, 0]), np.array(True), values[:0]]
    for x, members, invert in product(given, given, (False, True)):
        (found,) = library.call("isin", [x, members], [("invert", invert)])
        np.testing.assert_array_equal(found, np.isin(x, members, invert=invert), strict=True)


@pytest.mark.parametrize(
    "texts, dtypes",
    [
        (["x.exp()", "x.T.tanh()", "x.pow_(y[0].double())"], ["float32"]),
        pytest.param(
            [f"xp.{name}(x.T)" for name in ("exp", "log", "sin", "tanh", "erf", "sigmoid")]
            + ["x ** 1.7", "1.7 ** x", "x[:, :1] ** y", "x.pow_(x)", "x.pow_(y.double())", "x[:0].exp()"],
            ["float16", "float32", "float64"],
            marks=pytest.mark.slow,
        ),
    ],
)
def test_a_padded_line_gives_the_bits_of_a_shapes_own_kernel(texts, dtypes):
    def bits(mode):
        values = np.random.default_rng(0).standard_normal((2, 19, 23)) * 3
        values[0, 0, :4] = 0, -0.0, np.inf, np.nan
        with einc.config(jit=mode):
            x, y = (einc.tensor(part, dtype) for part in values)
            result = eval(text, {"x": x, "y": y, "xp": xp}).numpy()
        return result.shape, result.flags.c_contiguous, np.where(np.isnan(result), np.nan, result).tobytes()

    for text, dtype in product(texts, dtypes):
        assert bits("auto") == bits("always"), (text, dtype)


def test_new_shapes_of_a_small_exp_share_a_plan(monkeypatch):
    plans, optimize = [], cpu.optimize
    monkeypatch.setattr(cpu, "optimize", lambda *arguments: plans.append(arguments) or optimize(*arguments))
    with einc.config(jit="auto"):
        for length in range(1, 20):
            assert np.allclose(einc.tensor(np.ones((length, 3), "f4")).T.exp().numpy(), np.e)
    assert len(plans) == 1
