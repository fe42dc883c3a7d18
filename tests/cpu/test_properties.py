"""Random patterns, dtypes and layouts through compiled kernels, against einops and exact arithmetic."""

import einops
import numpy as np
import pytest

import einc
from einc.ir.scalars import REDUCTIONS
from tests.support import cases, oracles
from tests.support.guards import guarded
from tests.support.marks import seeds, slow

from .conftest import BASELINE

SEEDS = seeds(4, 16)


def run_guarded(rng, case, x, shape, dtype):
    """Run with the input and the output each against a guard page, and check that a kernel did the work."""
    at_end = rng.random() < 0.6
    x = guarded(x, at_end)
    layout = cases.pick(rng, ["c"] * 8 + ["fortran", "permuted", "sliced", "reversed", "unaligned", "field"])
    out = guarded(cases.in_layout(rng, cases.random_bytes(rng, shape or (1,), dtype), layout), at_end).reshape(shape)
    before = einc.stats().launches
    assert case.run(x, out_=out) is out
    assert einc.stats().launches == before + 1
    return out


@pytest.mark.parametrize("seed", SEEDS)
def test_movement_keeps_every_bit(target, seed):
    rng = np.random.default_rng([seed, len(target)])
    for _ in range(30):
        case = cases.random_case(rng, cases.pick(rng, ["rearrange", "rearrange", "repeat"]))
        dtype = cases.pick(rng, cases.NUMBERS + cases.OPAQUE)
        x = cases.in_layout(rng, cases.random_bytes(rng, case.shape, dtype), cases.pick(rng, cases.LAYOUTS + ["c"] * 5))
        theirs = case.run(x, einops)
        oracles.assert_moved(case, x, run_guarded(rng, case, x, theirs.shape, x.dtype))
        ours = case.run(x)
        oracles.assert_moved(case, x, ours)
        if np.may_share_memory(x, theirs):
            assert np.may_share_memory(x, ours), case
        assert np.may_share_memory(x, ours) or (ours.flags.c_contiguous and ours.flags.writeable), case


@pytest.mark.parametrize("seed", SEEDS)
def test_reductions_match_exact_arithmetic(target, seed):
    rng = np.random.default_rng([seed, len(target), 1])
    for operation in [*REDUCTIONS, "sum", "mean", "max", "mean"]:
        case = cases.random_case(rng, operation)
        dtype = cases.pick(rng, [t for t in cases.NUMBERS + cases.FLOATS if t.kind != "c" or operation != "logsumexp"])
        x = cases.random_numbers(rng, case.shape, dtype, operation, specials=rng.random() < 0.3)
        x = cases.in_layout(rng, x, cases.pick(rng, cases.LAYOUTS + ["c"] * 8))
        shape = oracles.exact_reduction(case, x).shape
        oracles.assert_reduced(case, x, run_guarded(rng, case, x, shape, oracles.expected_dtype(operation, dtype)))


@pytest.mark.parametrize("seed", SEEDS[:1] + SEEDS[4:7])
def test_lists_run_as_one_kernel(target, seed):
    rng = np.random.default_rng([seed, len(target), 2])
    done = 0
    while done < 16:
        case = cases.random_case(rng, cases.pick(rng, ["rearrange", "repeat", "sum", "max", "argmin"]), most=60_000)
        x = cases.random_numbers(rng, case.shape, cases.pick(rng, cases.NUMBERS), case.operation)
        if x.ndim < 2 or x[0].nbytes < 2048:
            continue
        before, done = einc.stats().launches, done + 1
        got = case.run([guarded(piece, at_end=True) for piece in x])
        assert einc.stats().launches == before + 1
        (oracles.assert_reduced if case.operation in REDUCTIONS else oracles.assert_moved)(case, x, got)


@pytest.mark.parametrize("dtype", ["?", "u1", "i2", "f4", "i8"])
def test_the_first_extreme_is_found_in_any_step_of_any_group(target, dtype):
    """Step numbers are as narrow as the elements. A row of the least value has only the empty group's key."""
    rng = np.random.default_rng(0)
    for length in (37, 2048 + 5, 4200):
        x = np.full((24, length), np.iinfo(dtype).min if dtype[0] == "i" else 0, dtype)
        for row in x[1:-1]:
            row[rng.integers(length, size=2)] = 1
        x[-1, -1] = 1
        for laid_out in (x, np.asfortranarray(x)):
            np.testing.assert_array_equal(einc.reduce(laid_out, "a b -> a", "argmax"), x.argmax(1))


@pytest.mark.parametrize("length", [34, 9002, 9003])
def test_a_lone_run_is_read_whole(target, length):
    """A large one of even length is read as two halves."""
    rng = np.random.default_rng(length)
    for operation, dtype in [("sum", "u1"), ("mean", "f4"), ("var", "f8"), ("min", "f2")]:
        case = cases.Case(operation, "half ->", (length,), {})
        x = guarded(cases.random_numbers(rng, case.shape, np.dtype(dtype), operation), at_end=True)
        for laid_out in (x, x[::-1]):
            oracles.assert_reduced(case, laid_out, case.run(laid_out))


@pytest.mark.parametrize(("operation", "dtype"), [("sum", "u1"), ("mean", "f4"), ("var", "f8"), ("argmax", "f2")])
def test_rows_of_several_groups_keep_to_their_own_outputs(target, operation, dtype):
    case = cases.Case(operation, "b c n -> c", (3, 7, 9001), {})
    x = guarded(cases.random_numbers(np.random.default_rng(0), case.shape, np.dtype(dtype), operation), at_end=True)
    oracles.assert_reduced(case, x, case.run(x))


SHORT_AXIS_WORK = [
    ("rearrange", "a n c -> (a c n)"),
    ("rearrange", "a n c -> (n a c)"),
    ("rearrange", "c a n -> (a n c)"),
    ("repeat", "a n -> (a n c)"),
    ("sum", "a n c -> c"),
    ("sum", "a n c -> n a"),
    ("max", "n a c -> a"),
    ("argmin", "a n c -> a c"),
]


@pytest.mark.parametrize("length", [3, *map(slow, (2, *range(4, 18)))])
@pytest.mark.parametrize("cpu", ["", BASELINE])
def test_every_short_axis_in_every_role(configure, cpu, length):
    """Each length gives its own shuffles and its own vector types, and LLVM has miscompiled odd ones."""
    configure(jit="always", cpu=cpu)
    rng, sizes = np.random.default_rng(length), {"a": 19, "n": 150, "c": length}
    for operation, pattern in SHORT_AXIS_WORK:
        shape = tuple(sizes[name] for name in pattern.partition("->")[0].split())
        case = cases.Case(operation, pattern, shape, {"c": length})
        for dtype in map(np.dtype, ("u1", "i2", "f4", "f8", "c8")):
            x = guarded(cases.random_numbers(rng, shape, dtype, operation), at_end=True)
            (oracles.assert_reduced if operation in REDUCTIONS else oracles.assert_moved)(case, x, case.run(x))


@pytest.mark.parametrize("operation", ["var", "std", "logsumexp", "sum", "mean", "prod"])
def test_an_infinity_in_any_place(kernels, operation):
    case = cases.Case(operation, "a b -> a", (70, 70), {})
    for value in (np.inf, -np.inf):
        x = np.where(np.eye(70), value, 1.5)
        for laid_out in (x, np.asfortranarray(x)):
            oracles.assert_reduced(case, x, case.run(laid_out))
