"""Sums and means are within 2 ulp of exact, and float64 within 1e-14, at any length, axis and layout."""

import math

import ml_dtypes
import numpy as np
import pytest

import einc
from tests.support.cases import BF16, FLOATS
from tests.support.marks import slow
from tests.support.parity import assert_same_bits

each_mode = pytest.mark.usefixtures("every_jit_mode")


def assert_accurate(got, exact, dtype):
    assert got.dtype == dtype
    ulp = float(ml_dtypes.finfo(dtype).eps) * 2.0 ** np.floor(np.log2(exact))
    assert np.all(np.abs(got.astype("f8") - exact) <= (1e-14 * exact if dtype == "f8" else 2 * ulp))


def layouts(x):
    return [x, np.asfortranarray(x), np.repeat(x, 2, 0)[::-2]]


@each_mode
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("length", [3001, 300_007, slow(8_000_009)])
def test_long_sums_and_means(dtype, length):
    # A constant column rounds the same way at every step, which is the worst case for a running sum.
    columns = [np.full(length, 0.1), np.random.default_rng(0).random(length), np.linspace(1, 0, length) ** 8]
    x = (np.stack(columns, 1) / (256 if dtype == "f2" else 1)).astype(dtype)
    exact = np.array([math.fsum(column) for column in x.astype("f8").T.tolist()])
    for laid in layouts(x):
        assert_accurate(einc.reduce(laid, "n c -> c", "sum"), exact, dtype)
        assert_accurate(einc.reduce(laid, "n c ->", "sum"), math.fsum(exact), dtype)
    assert_accurate(einc.reduce(x, "n c -> c", "mean"), exact / length, dtype)
    assert_accurate(einc.einsum(x, "n c -> c"), exact, dtype)


@pytest.mark.parametrize(
    "dtype, operation", [("f4", "sum"), ("f4", "max"), ("i2", "sum"), ("f8", "sum"), ("u1", "max")]
)
def test_each_of_a_few_channels_gets_its_own_elements(dtype, operation, kernels):
    for channels in (3, 5, 6, 7):
        x = np.random.default_rng(channels).integers(0, 250, (53, channels)).astype(dtype)
        assert_same_bits(einc.reduce(x, "n c -> c", operation), getattr(x, operation)(0))


@each_mode
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_the_mean_of_a_constant_over_any_axes(dtype):
    x = np.full((8, 64, 66, 2), 200.7, dtype)
    for kept in ("c", "b", "h", "w c", "b w"):
        assert_accurate(einc.reduce(x, f"b h w c -> {kept}", "mean"), float(x.flat[0]), x.dtype)


@each_mode
@pytest.mark.parametrize("dtype, large", [("f4", 2**24), ("f2", 2048), (BF16, 256), ("f8", 2**53)])
def test_small_addends_survive_a_large_one(dtype, large):
    x = np.ones((1025, 2), dtype)
    x[0] = large
    for laid in layouts(x):
        assert_accurate(einc.reduce(laid, "n c -> c", "sum"), large + 1024.0, x.dtype)


@each_mode
@pytest.mark.parametrize("dtype, value", [("f2", 30000), (BF16, 2.0**127), ("f4", 2.0**127), (BF16, 1), ("f2", 1)])
def test_a_mean_divides_before_it_narrows(dtype, value):
    x = np.full((600, 2), value, dtype)
    for operation in ("mean", "nanmean"):
        assert einc.reduce(x, "n c -> c", operation).astype("f8").tolist() == [value] * 2


@each_mode
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("operation", ["min", "max"])
def test_a_nan_in_any_lane_or_tail_propagates(dtype, operation):
    for length in (17, 131):
        x = np.ones((length + 1, length + 1), dtype)
        np.fill_diagonal(x[:-1, :-1], np.nan)
        for pattern in ("a b -> a", "a b -> b"):
            result = einc.reduce(x, pattern, operation).astype("f4")
            assert np.isnan(result[:-1]).all() and result[-1] == 1
            assert (einc.reduce(x, pattern, "nan" + operation) == 1).all()


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("operation, kept", [("sum", "a"), ("mean", "c"), ("prod", "b"), ("var", "a c")])
def test_the_bits_do_not_change_as_a_call_grows_hot(dtype, operation, kept, configure):
    configure(jit="auto")
    x = np.exp(np.random.default_rng(1).normal(size=(37, 29, 43)) / 100).astype(dtype)
    first = einc.reduce(x, f"a b c -> {kept}", operation)
    launches = einc.stats().launches
    for _ in range(210):  # enough to be hot by the count alone, however fast the machine
        assert_same_bits(einc.reduce(x, f"a b c -> {kept}", operation), first)
    assert einc.stats().launches > launches
