"""Shapes that never repeat: what they may skip, and that skipping it changes no bit."""

import numpy as np
import pytest

import einc
from einc.api import plans
from einc.ir.memory import address_of
from einc.runtime import dense_sums, registry
from einc.runtime.buffers import POOLED_BYTES, allocate
from tests.support import cases

#: Each of these makes float32 terms from a generator and a shape.
TERMS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "halfway totals": lambda rng, shape: 1 + rng.integers(0, 4, shape) * 2.0**-23,
    "nearly halfway": lambda rng, shape: rng.choice([1, 2.0**-24, 2.0**-53, -(2.0**-53), 0, 0], shape),
    "cancelling": lambda rng, shape: rng.choice([2.0**60, -(2.0**60), 1, 3], shape),
    "zeros": lambda rng, shape: rng.choice([0.0, -0.0, 1e-45, -1e-45], shape, p=[0.05, 0.85, 0.05, 0.05]),
    "overflowing": lambda rng, shape: rng.choice([3e38, -3e38, 1e31], shape),
    "not finite": lambda rng, shape: rng.choice([1, np.inf, -np.inf, np.nan], shape, p=[0.97, 0.01, 0.01, 0.01]),
}
SUMS = [("a b -> a", (3, 40)), ("a b -> b", (70, 5)), ("a b ->", (3, 9)), ("a b -> a", (9, 1)), ("a b -> b", (2, 9))]


@pytest.mark.parametrize("by_routine", [False, True])
@pytest.mark.parametrize("operation", ["sum", "mean"])
@pytest.mark.parametrize(("pattern", "shape"), SUMS)
def test_a_first_float32_sum_has_the_bits_of_its_kernel(pattern, shape, operation, by_routine, configure, monkeypatch):
    monkeypatch.setattr(plans, "routine_if_due", lambda nbytes: registry.host().dense_sum() if by_routine else None)
    rng = np.random.default_rng(0)
    arrays = [terms(rng, shape).astype(dtype) for terms in TERMS.values() for dtype in ["f4"] * 11 + [">f4"]]
    configure(jit="always")
    expected = [cases.raw(einc.reduce(x, pattern, operation)) for x in arrays]
    for x, bits in zip(arrays, expected):
        configure(jit="auto")  # which forgets the plans, so that each call is a first one
        assert cases.raw(einc.reduce(x, pattern, operation)) == bits, x


def test_ordinary_float32_sums_are_not_planned(configure, monkeypatch):
    configure(jit="auto")
    monkeypatch.delattr(plans, "optimize")
    data = np.random.default_rng(0).normal(size=(2, 40, 24)).astype("f4")
    for x in (data[:, :n] for n in range(1, 41)):
        expected = x.mean(1, "f8").astype("f4")
        out = np.empty((24, 2), "f4").T
        for got in (einc.reduce(list(x), "b n d -> b d", "mean"), einc.reduce(x, "b n d -> b d", "mean", out_=out)):
            np.testing.assert_array_max_ulp(got, expected, 1)


def test_the_routine_takes_over_from_numpy_unless_the_jit_is_off(configure, monkeypatch):
    monkeypatch.setattr(dense_sums, "_summed", 0)
    monkeypatch.setattr(dense_sums, "_loaded", [])
    configure(jit="auto")
    assert not dense_sums.routine_if_due(100)
    assert dense_sums.routine_if_due(1 << 30)
    configure(jit="off")
    assert not dense_sums.routine_if_due(1 << 30)


def test_growing_results_share_a_few_blocks(configure):
    configure(pool_bytes=500 << 20)  # a pool of its own, which keeps every block of this test
    sizes = range(4 * POOLED_BYTES, 8 * POOLED_BYTES, 1 << 18)
    assert len({address_of(allocate((size,), np.dtype("u1"))) for size in sizes}) <= 5
