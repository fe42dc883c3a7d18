"""The ways in which a block's results reach memory, and instructions that must stay out of a kernel."""

import re

import numpy as np
import pytest

import einc
from einc.backends import cpu
from einc.backends.cpu import machine, output, prefetching
from einc.backends.cpu.geometry import Geometry, known
from einc.backends.cpu.module import emit_kernel
from einc.backends.llvm import binding
from einc.ir import tensors
from einc.ir.reader import from_text
from einc.ir.scalars import REDUCTIONS
from einc.ir.types import F32
from tests.support import cases, oracles
from tests.support.graphs import apply
from tests.support.guards import guarded

from .conftest import IS_X86
from .test_programs import assert_same, planned

REPEATS = [
    cases.Case("repeat", "a b -> (r a b)", (3, 259), {"r": 37}),
    cases.Case("repeat", "a b c -> (b r c a)", (67, 3, 5), {"r": 5}),
    cases.Case("repeat", "a b c -> (r a s c b)", (2, 33, 17), {"r": 3, "s": 7}),
    cases.Case("repeat", "a b -> (a r b s)", (2, 300), {"r": 4, "s": 3}),
    cases.Case("repeat", "a b -> (r b a)", (131, 257), {"r": 4}),
    cases.Case("repeat", "a -> (r a)", (32_769,), {"r": 4}),
]


@pytest.mark.parametrize("case", REPEATS, ids=lambda case: case.pattern)
@pytest.mark.parametrize("dtype", ["u1", "f4", "V12"])
def test_a_repeated_block_is_built_once_and_copied(configure, case, dtype):
    configure(jit="always", threads=3)
    rng = np.random.default_rng(0)
    x = guarded(cases.in_layout(rng, cases.random_bytes(rng, case.shape, np.dtype(dtype)), "reversed"), at_end=True)
    out = guarded(np.zeros(x.size * np.prod(list(case.sizes.values())), dtype), at_end=True)
    oracles.assert_moved(case, x, case.run(x, out_=out))
    assert "built once" in str(einc.explain(x, case.pattern, "repeat", **case.sizes))


@pytest.mark.parametrize(("order", "way"), [((0, 1), "streamed"), ((1, 0), "staged")])
def test_part_of_a_streamed_output_takes_the_caches_room(kernels, monkeypatch, order, way):
    x = np.arange(320 * 96, dtype="i2").reshape(320, 96)
    monkeypatch.setattr(machine, "_cache_sizes", lambda: {1: 2048, 2: 1 << 18, 3: x.nbytes * 23 // 10})
    monkeypatch.setattr(output, "_STRETCH_BITS", 10)
    program = planned(lambda x: tensors.cast(tensors.transpose(x, order), F32), x)
    schedule = program.kernels[0].schedule
    assert way in schedule.options and 0 < schedule.arguments["spared"] < 8
    for at_end in (False, True):
        assert_same(program, [x], at_end)


@pytest.mark.parametrize("offset", [0, 4])
@pytest.mark.parametrize(
    ("pattern", "copies", "way"),
    [("a b -> a (b r)", 2, "streamed"), ("a b -> (a r) b", 3, "streamed"), ("a b -> (a r) b", 9, "staged")],
)
def test_a_few_copies_are_streamed_without_a_stage(configure, monkeypatch, pattern, copies, way, offset):
    configure(jit="always", threads=3)
    monkeypatch.setattr(machine, "_cache_sizes", lambda: {1: 2048, 2: 16384, 3: 1})
    x = np.arange(37 * 1024, dtype="f4").reshape(37, 1024)
    case = cases.Case("repeat", pattern, x.shape, {"r": copies})
    out = guarded(np.zeros(offset + x.nbytes * copies, "u1"), at_end=False)[offset:].view("f4")
    oracles.assert_moved(case, x, case.run(x, out_=out.reshape(case.run(x).shape)))
    assert f"{way}=" in str(einc.explain(x, pattern, "repeat", r=copies))


@pytest.mark.parametrize("dtype", ["u1", "i2", "f4", "f8"])
@pytest.mark.parametrize("row_bytes", [512, 1024, 2048, 3072])
def test_the_columns_of_a_stage_spread_over_the_cache(monkeypatch, dtype, row_bytes):
    monkeypatch.setattr(machine, "_cache_sizes", lambda: {1: 32 << 10, 2: 1 << 20, 3: 1})
    shape = (9, row_bytes // np.dtype(dtype).itemsize, 64)
    x = np.random.default_rng(0).integers(0, 100, shape).astype(dtype)
    program = planned(lambda x: apply("negative", tensors.transpose(x, [0, 2, 1])), x)
    (kernel,) = program.kernels
    strides, _ = Geometry(kernel).stage_layout()
    assert known(strides[kernel.loops[1]]) // machine.CACHE_LINE % 2 == 1
    assert_same(program, [x], at_end=True)


def test_a_block_reads_on_across_a_gap_within_a_line():
    x = np.zeros((64, 16, 129), "f4")[..., 1:]
    (kernel,) = planned(lambda x: tensors.reduce(x, REDUCTIONS["sum"], [0, 2]), x).kernels
    assert kernel.schedule.block[kernel.loops[0].name] > 1


@pytest.mark.parametrize("shape", [(32, 64, 3136), (128, 128, 784), (250, 255, 197), (20, 33, 12_001)])
def test_a_large_fold_reads_one_long_run_at_a_time_and_is_still_shared(shape):
    (kernel,) = planned(lambda x: tensors.reduce(x, REDUCTIONS["sum"], [0, 2]), np.empty(shape, "f4")).kernels
    rows = kernel.loops[0].name
    assert rows not in kernel.schedule.tile
    assert kernel.schedule.block[rows] * shape[2] * 4 >= 48 << 10
    assert int(re.search(r"(\d+) block", cpu.describe(kernel))[1]) >= 16


def test_a_large_fold_that_is_not_split_can_still_be_shared():
    x = np.zeros((15, 20_001), "f4")
    (kernel,) = planned(lambda x: tensors.reduce(x, REDUCTIONS["max"], [0]), x).kernels
    assert int(re.search(r"(\d+) block", cpu.describe(kernel))[1]) >= 4


@pytest.mark.skipif(not IS_X86, reason="these are instructions of x86")
@pytest.mark.parametrize("dtype", ["u1", "i2", "f4", "i8"])
def test_code_for_zen_has_no_instruction_that_stalls_it(dtype):
    features = machine._KNOWN["x86-64-v3"][2] + ",+sse4a"
    zen = machine._without_sse4a(binding.Machine(binding.host().triple, "znver3", features))
    x = np.zeros((8, 32, 64), dtype)
    programs = [
        planned(lambda x: tensors.reduce(x, REDUCTIONS["any"], [0, 2]), x[..., ::2]),
        planned(lambda x: tensors.reduce(x, REDUCTIONS["sum"], [0, 1, 2]), x),
        planned(lambda x, y: apply("add", x, y), x, x.copy(), in_place=True),
    ]
    for program in programs:
        text = binding.assembly(emit_kernel(program.kernels[0], zen), zen.machine)
        assert not re.search(r"\b(insertq|extrq)|maskmov", text)


def test_a_block_that_reorders_its_input_prefetches_the_next(monkeypatch):
    monkeypatch.setattr(machine, "_cache_sizes", lambda: {1: 32 << 10, 2: 1 << 20, 3: 1 << 20})
    lowered = einc.compile("n h d -> h n (d 3)", "repeat").lower(einc.Spec((40_000, 5, 40), "float32"))
    schedule = from_text(lowered.text("kernel")).kernels[0].schedule
    assert schedule.arguments["prefetch"] == schedule.block["n"] * 5 * 40 * 4 > prefetching.AHEAD_BYTES


@pytest.mark.parametrize(("second", "third", "is_near"), [(512, 32, True), (1024, 32, False), (512, 96, False)])
def test_an_older_core_prefetches_less_far_from_main_memory(monkeypatch, second, third, is_near):
    monkeypatch.setattr(machine, "_cache_sizes", lambda: {1: 32 << 10, 2: second << 10, 3: third << 20})
    lowered = einc.compile("i j -> i", "sum").lower(einc.Spec((4096, 4096), "float32"))
    schedule = from_text(lowered.text("kernel")).kernels[0].schedule
    assert (schedule.arguments["prefetch"] < prefetching.AHEAD_BYTES) == is_near
