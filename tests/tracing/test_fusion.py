"""What jit makes of a function, in kernels and in buffers."""

import re
from functools import partial

import numpy as np
import pytest

import einc
from einc import xp
from tests.benchmarks.programs import FUSED

MATRIX = einc.Spec((300, 400), "float32")


def temporaries(lowered):
    return re.findall(r"(?m)^ *temp.*", lowered.text("kernel"))


@pytest.mark.parametrize("target", ["cpu", "cuda"])
@pytest.mark.parametrize("program", FUSED, ids=lambda program: program.name)
def test_each_benchmark_program_is_one_kernel_with_no_temporary(program, target):
    specs = [einc.Spec(*described) for described in program.inputs]
    lowered = einc.jit(partial(program.function, einc, xp)).lower(*specs, target=target)
    assert (lowered.kernel_count, temporaries(lowered)) == (1, [])


@pytest.mark.parametrize("target", ["cpu", "cuda"])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: xp.astype(x.T * 2 + 1, xp.float16),
        lambda x: xp.sqrt(xp.exp(x * 2).sum(1) + 1),
        lambda x: xp.softmax(x * 0.5, axis=-1) * 2,
        lambda x: xp.stack([x + 1, x * 2], axis=-1),
        lambda x: (x + 1).T[::2].T.reshape(300, 2, 100).flip(0) * 3,
    ],
)
def test_one_kernel(function, target):
    lowered = einc.jit(function).lower(MATRIX, target=target)
    assert (lowered.kernel_count, temporaries(lowered)) == (1, [])


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_a_look_up_is_checked_only_if_its_positions_can_leave_the_table(dtype):
    size, look_up = np.iinfo(dtype).max + 1, einc.jit(lambda table, positions: table[positions])
    table, positions = np.arange(size, dtype="float32"), np.arange(-99, 100).astype(dtype)
    assert look_up.lower(table, positions).kernel_count == 1
    assert look_up(table, positions).tolist() == positions.tolist()
    with pytest.raises(IndexError):
        look_up(table[1:], positions)


def test_joins_write_in_place():
    assert temporaries(einc.jit(lambda x: xp.concat([x + 1, xp.exp(x[:7]), x[::2]])).lower(MATRIX)) == []


def test_constants_fold_and_repeated_and_dead_work_goes():
    def f(x):
        xp.sin(x)
        return xp.exp(x) + xp.exp(x) * (xp.ones_like(x) * 3 + 4)

    text = einc.jit(f).lower(MATRIX).text("kernel")
    assert (text.count("map exp"), text.count("map sin"), re.findall(r"constant (\S+)", text)) == (1, 0, ["7.0"])


def test_buffers_are_reused_and_say_why_they_exist():
    def layers(x, w):
        for _ in range(6):
            x = xp.tanh(x @ w)
        return x

    found = temporaries(einc.jit(layers).lower(MATRIX, einc.Spec((400, 400), "float32")))
    assert 1 <= len(found) <= 2 and all("matmul" in line or "product" in line for line in found)


def test_a_function_of_views_runs_no_kernel():
    lowered = einc.jit(lambda x: einc.rearrange(x[::2], "a (b c) -> c a b", b=4)).lower(MATRIX)
    assert lowered.is_view and lowered.kernel_count == 0


def test_a_lowered_function_leaves_out_its_static_arguments_and_keeps_what_it_captured():
    weights = np.arange(3.0)
    f = einc.jit(lambda x, axis, scale: (x * weights).sum(axis) * scale, static_argnames="axis")
    compiled = f.lower(einc.Spec((2, 3), "float64"), 1, scale=1.0).compile()
    weights[:] = 0
    assert compiled(np.ones((2, 3)), scale=2.0).tolist() == [6, 6]
