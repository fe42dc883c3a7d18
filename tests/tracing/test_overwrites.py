"""Under jit a write happens in place where no step could tell, and the results are the eager ones everywhere."""

import numpy as np
import pytest

import einc
from einc import xp
from einc.ir.reader import from_text

from .writes import SIDE, arguments, check, random_writes


def momentum(x, y, n):
    y *= 0.5
    y += n
    x -= 0.25 * y


def read_before_and_after(x, y, n):
    before = (x * y).sum()
    x += y
    return x.amax(), before


def rows(x, y, n):
    x[0] += y[0]
    x[1] -= x[0]
    x[:, 2] = x[:, 3] * 2


def cache(x, y, n):
    x[n] = y[0]
    y[:, n] = 1.0
    return [x @ y[0]]


def accumulate(x, y, n):
    x[n] += y[0]


def recurrence(x, y, n):
    out = xp.zeros_like(x)
    for i in range(1, SIDE):
        out[:, i] = out[:, i - 1] * 0.5 + x[:, i]
    return [out]


def swap(x, y, n):
    old = x.clone()
    x[...] = y
    y[...] = old


def transpose(x, y, n):
    x += x.T
    y += 1


def snapshot(x, y, n):
    x[0] = 1.0
    old = x.clone()
    x[1] = 2.0
    return [old + x]


def step_and_clear(x, y, n):
    y -= 0.25 * x
    x.zero_()


def keep_previous(x, y, n):
    old = y.clone()
    y[...] = x
    x *= 2
    return [old]


def write_and_rank(x, y, n):
    x[n] = y[0]
    return [xp.argsort(x @ y[1])]


@pytest.mark.parametrize(
    ("function", "whole_temporaries"),
    [
        *((function, 0) for function in (momentum, read_before_and_after, rows, cache, accumulate, recurrence)),
        *((function, 0) for function in (step_and_clear, keep_previous, write_and_rank)),
        *((function, 1) for function in (swap, transpose, snapshot)),
    ],
)
def test_a_whole_array_is_copied_only_if_its_old_elements_are_needed(function, whole_temporaries):
    program = from_text(einc.jit(function).lower(*arguments()).text("kernel"))
    assert sum(x.type.size == SIDE**2 for x in program.temporaries) == whole_temporaries
    check(function)


@pytest.mark.parametrize("late", [False, True])
def test_a_position_out_of_bounds_changes_no_argument(late, every_jit_mode):
    @einc.jit
    def function(x, y, n):
        y += 1
        x[0] = y[1]
        total = x.sum()
        x[n + (total * 0).long() if late else n] = 5.0
        return total

    x, y, _ = arguments()
    with pytest.raises(IndexError):
        function(einc.from_numpy(x), einc.from_numpy(y), SIDE)
    np.testing.assert_array_equal([x, y], arguments()[:2])


def test_a_matrix_that_a_library_refuses_changes_no_argument():
    x = np.ones((2, 2))
    with pytest.raises(np.linalg.LinAlgError):
        einc.jit(lambda x: xp.linalg.inv(x.mul_(2)))(einc.from_numpy(x))
    assert (x == 1).all()


def test_a_position_is_checked_once():
    program = from_text(einc.jit(accumulate).lower(*arguments()).text("kernel"))
    assert len(program.fresh_outputs) == 1


def test_a_scatter_along_an_axis_with_no_stride_reads_the_old_elements(every_jit_mode):
    row = np.ones(5)
    einc.jit(lambda x, at: x.index_add_(0, at, x.expand(3, 5)))(einc.from_numpy(row[None]), einc.tensor([0, 0, 0]))
    assert row.tolist() == [4.0] * 5


@pytest.mark.parametrize("seed", range(150))
def test_random_writes_on_the_reference_backend(seed):
    check(random_writes(seed), seed, "off")


@pytest.mark.parametrize("seeds", [range(200, 215), pytest.param(range(215, 400), marks=pytest.mark.slow)])
def test_random_writes_in_kernels(seeds):
    for seed in seeds:
        check(random_writes(seed), seed)


def test_a_repeated_call_that_writes_is_checked_as_the_first_was():
    @einc.jit
    def step(name, x, y):
        x += y[::-1]

    x, y = np.arange(4.0), np.ones(4)
    for _ in range(3):
        step("", x, y)
    step("", x, x)
    assert x.tolist() == [9.0] * 4
    x.flags.writeable = False
    repeated = np.lib.stride_tricks.as_strided(y, (4,), (0,))
    for target, words in [(x, "read-only"), (repeated, "one address")] * 2:
        with pytest.raises(einc.EinopsError, match=words):
            step("", target, np.ones(4))
    assert (x.tolist(), y.tolist()) == ([9.0] * 4, [1.0] * 4)

    w, y = einc.tensor(x, requires_grad=True), einc.tensor(y)
    for _ in range(3):
        loss = (w * w).sum()
        with einc.no_grad():
            step("", w, y)
        with pytest.raises(einc.EinopsError, match="since been modified"):
            loss.backward()
