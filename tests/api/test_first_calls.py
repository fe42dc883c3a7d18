"""Under the default setting a call takes one of several paths by its size and its history. None may show."""

import itertools
import tracemalloc

import einops
import numpy as np
import pytest

import einc
from einc.ir.scalars import REDUCTIONS
from einc.runtime import tiers
from tests.support import cases


@pytest.mark.parametrize("dtype", cases.FLOATS, ids=str)
@pytest.mark.parametrize("operation", ["sum", "mean", "prod", "nansum", "nanmean"])
def test_extreme_values_keep_their_bits_when_hot(operation, dtype, monkeypatch):
    """Large and small values overflow or vanish in one accumulator's type and not in another's."""
    x = np.random.default_rng(0).choice([60000, 3e-5, 1.0009, 0.7], (40, 64), p=[0.4, 0.3, 0.2, 0.1]).astype(dtype)
    x[:12, 0], x[12, 0] = 60000, 0
    with einc.config(jit="auto"):
        monkeypatch.setattr(tiers, "_MANY_CALLS", 1)
        tiers._families.clear()
        before = einc.stats().launches
        cold, hot = (cases.raw(einc.reduce(x, "a b -> b", operation)) for _ in range(2))
    assert einc.stats().launches == before + 1
    assert cold == hot


@pytest.mark.parametrize("shapes_recur", [False, True])
@pytest.mark.parametrize("width", [50, 5000])
@pytest.mark.parametrize("stalled", [0, 9])
def test_one_stalled_call_does_not_make_a_pattern_hot(configure, monkeypatch, stalled, width, shapes_recur):
    configure(jit="auto")
    tiers._families.clear()
    clock = itertools.chain([0.0] * (2 * stalled + 1), itertools.repeat(60.0))
    monkeypatch.setattr(tiers, "perf_counter", lambda: next(clock))
    before = einc.stats().launches
    for n in [20] * 20 if shapes_recur else range(20, 40):
        einc.rearrange(np.ones((n, width)), "stalled b -> (b stalled)")
    assert einc.stats().launches == before


def test_nor_do_several_stalled_calls_of_small_work(configure, monkeypatch):
    configure(jit="auto")
    tiers._families.clear()
    clock = itertools.chain([0.0, 60.0] * 3, itertools.repeat(60.0))
    monkeypatch.setattr(tiers, "perf_counter", lambda: next(clock))
    before = einc.stats().launches
    for n in range(2, 30):
        einc.rearrange(np.ones((n, 50)), "stalled b -> (b stalled)")
    assert einc.stats().launches == before


@pytest.mark.parametrize("pattern", ["a b -> a", "a b -> a 1", "b a -> a", "a b c -> c a", "... b -> ..."])
def test_an_einsum_that_sums_a_unit_axis_is_a_copy(pattern, every_jit_mode):
    x = np.ones([1 if name == "b" else 4 for name in pattern.partition("->")[0].split()])
    x.flags.writeable = False
    result = einc.einsum(x, pattern)
    assert result.flags.writeable and not np.shares_memory(x, result) and (result == 1).all()


@pytest.mark.parametrize("listed", [False, True])
@pytest.mark.parametrize("operation", [name for name in REDUCTIONS if name not in ("std", "argmin", "nanmin")])
def test_a_first_reduction_of_middling_size_makes_no_temporary(operation, listed):
    x = np.zeros((12, 1 << 19), "f2")
    with einc.config(jit="always"):
        einc.reduce(x[:, :9], "a b -> a", operation)  # loads LLVM and the compiler's modules
    tracemalloc.start()
    try:
        einc.reduce(list(x) if listed else x, "a b -> a", operation)
        assert tracemalloc.get_traced_memory()[1] < x.nbytes // 4
    finally:
        tracemalloc.stop()


def test_many_small_pieces_launch_no_kernel_each():
    pieces = [np.full((4, 512), n, "f4") for n in range(1100)]
    mixed, before = [np.asfortranarray(pieces[0]), *pieces[1:]], einc.stats().launches
    for arrays in (pieces, mixed):
        np.testing.assert_array_equal(einc.pack(arrays, "* c")[0], einops.pack(arrays, "* c")[0])
        for pattern in ("n a b -> (n a) b", "n a b -> a n b"):
            np.testing.assert_array_equal(einc.rearrange(arrays, pattern), einops.rearrange(arrays, pattern))
    assert einc.stats().launches - before <= 1


@pytest.mark.parametrize("length", [3, 1 << 20])
def test_dates_and_durations_do_not_mix_at_any_size(length):
    arrays = [np.ones(length, "M8[s]"), np.ones(length, "m8[s]")]
    for call in (lambda: einc.pack(arrays, "*"), lambda: einc.rearrange(arrays, "n a -> (n a)")):
        with pytest.raises(einc.EinopsError, match="no common dtype"):
            call()
