"""A call gives the same bits whatever the thread count, the state of the caches, or how often it has run."""

import hashlib

import numpy as np
import pytest

import einc
from einc.runtime import tiers
from tests.support import cases
from tests.support.counts import launches_of
from tests.support.isolation import finish, start_call
from tests.support.marks import seeds

ROUNDING = ["sum", "mean", "prod", "var", "std", "logsumexp", "nansum", "nanmean"]


def rough_numbers(rng, shape, dtype, operation="sum"):
    """Of both signs and many magnitudes, so that a change of order shows even in a wide accumulator."""
    if operation in ("prod", "logsumexp") or dtype.itemsize == 2:
        return cases.random_numbers(rng, shape, dtype, operation)
    x = rng.normal(size=shape) * 10.0 ** rng.integers(-6, 7, shape)
    return (x + 1j * rng.permuted(x) if dtype.kind == "c" else x).astype(dtype)


def cold_and_hot(call, monkeypatch):
    """The bits of a first call and of one that is hot, and whether it moved to a kernel between them."""
    runs = []
    for is_hot in (False, True):
        monkeypatch.setattr(tiers.Computation, "_is_worth_compiling", lambda _, is_hot=is_hot: is_hot)
        runs.append(launches_of(call))
    (cold, few), (hot, more) = runs
    return cases.raw(cold), cases.raw(hot), more > few


@pytest.mark.parametrize("seed", seeds(1, 12))
def test_a_reduction_keeps_its_bits_when_it_becomes_hot(seed, configure, monkeypatch):
    configure(jit="auto")
    rng, moved = np.random.default_rng(seed), 0
    for operation in [*ROUNDING, *["sum", "mean"] * 6, "max", "min", "nanmax", "argmin"] * 2:
        case, dtype = cases.random_case(rng, operation, 60_000), cases.pick(rng, [*cases.FLOATS, np.dtype("f8")])
        if operation in ROUNDING and rng.random() < 0.8:
            x = rough_numbers(
                rng, case.shape, np.dtype("c16") if rng.random() < 0.1 and operation == "sum" else dtype, operation
            )
        else:
            x = cases.random_numbers(rng, case.shape, dtype, operation, specials=True)
        x = cases.in_layout(rng, x, cases.pick(rng, cases.LAYOUTS + ["c"] * 8))
        cold, hot, has_moved = cold_and_hot(lambda: case.run(x), monkeypatch)  # noqa: B023
        assert cold == hot, (case, x.dtype, x.strides)
        moved += has_moved
    assert moved >= 24


@pytest.mark.parametrize("pattern", ["a b, a b -> a", "a b, a b -> b", "a b, a b ->", "a b, c b -> a c"])
def test_einsum_keeps_its_bits_when_it_becomes_hot(pattern, configure, monkeypatch):
    configure(jit="auto")
    x, y = rough_numbers(np.random.default_rng(0), (2, 5, 301), np.dtype("f8"))
    cold, hot, _ = cold_and_hot(lambda: einc.einsum(x, y, pattern), monkeypatch)
    assert cold == hot


def print_bits():
    x, digest = rough_numbers(np.random.default_rng(0), (1201, 1003), np.dtype("f8")), hashlib.sha256()
    for array, pattern, operation in [
        (x, "a b ->", "sum"),
        (x, "a b -> b", "mean"),
        (x, "a b -> a", "var"),
        (x[:40, :50], "a b -> a", "sum"),
    ]:
        (bits,) = {cases.raw(einc.reduce(array, pattern, operation)) for _ in range(5 if array is x else 200)}
        digest.update(bits)
    print(digest.hexdigest(), einc.stats().disk_hits > 0)


def test_threads_and_the_disk_cache_change_no_bit(tmp_path):
    runs = [finish(start_call(print_bits, EINC_NUM_THREADS=n, EINC_CACHE_DIR=tmp_path)).split() for n in (1, 7)]
    assert len({digest for digest, _ in runs}) == 1
    assert [from_disk for _, from_disk in runs] == ["False", "True"]
