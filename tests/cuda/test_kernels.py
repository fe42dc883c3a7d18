"""Paths that random patterns reach too seldom: two launches, casts, quotients, long sums and huge arrays."""

import math
import mmap
from dataclasses import replace

import numpy as np
import pytest

from einc.backends import cuda
from einc.ir import tensors
from einc.ir.scalars import REDUCTIONS
from einc.ir.tensors import TensorProgram
from einc.ir.types import DTYPES, Buffer
from einc.passes.pipeline import optimize
from tests.support.cases import NUMBERS, pick

from .running import ALLOCATION, assert_same, buffer_of, check, expected, launch, lower, run
from .simt.harness import aligned
from .test_properties import laid_out, random_values


def run_tensor_program(x, build):
    """Check the kernel of `build(value of x)` against the reference backend, bit for bit, and return it."""
    source = buffer_of("x", x)
    result = build(tensors.read(source))
    output = replace(Buffer.dense("out", result.type), align=ALLOCATION)
    program = optimize(TensorProgram.of((source,), result, output), cuda.schedule)
    got, _ = run(program, [x])
    assert_same(got, expected(program, [x], got), exact=True)
    (kernel,) = program.kernels
    return kernel


@pytest.mark.parametrize("op", REDUCTIONS)
@pytest.mark.parametrize(
    ("pattern", "shape"),
    [pytest.param("a b c -> b", (3, 2, 11_000 * 4), marks=pytest.mark.slow), ("a b -> b", (2_111, 5))],
)
def test_few_outputs_take_two_launches(op, pattern, shape):
    generator = np.random.default_rng([len(shape), *op.encode()])
    dtype = np.dtype(pick(generator, ["float32", "float64", "int32"]))
    _, reports = check(op, pattern, [aligned(random_values(generator, shape, dtype, op))])
    assert len(reports) == 2
    assert sum(report.bank_conflicts for report in reports) == 0


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize(("pattern", "shape"), [("i j -> j", (30_011, 2)), ("j i -> j", (2, 30_011))])
def test_long_sums_are_accurate(dtype, pattern, shape):
    x = aligned((np.random.default_rng(3).random(shape) / 10 + 0.1).astype(dtype))
    got, _ = run(lower("sum", pattern, [buffer_of("x", x)]), [x])
    exact = np.array([math.fsum(row) for row in (x if shape[0] == 2 else x.T).tolist()])
    assert (abs(got - exact) <= (1e-14 * exact if dtype == "float64" else np.spacing(got))).all()


def test_a_sum_of_bytes_overflows_no_group():
    x = aligned(np.full((3, 65_536), 255, np.uint8))
    got, _ = run(lower("sum", "i j -> i", [buffer_of("x", x)]), [x])
    assert got.tolist() == [255 * 65_536] * 3


@pytest.mark.parametrize("length", [1, 15, 16, 17, 8192, 8207])
def test_a_flat_copy_keeps_its_vectors_at_any_length(length):
    program, _ = check("rearrange", "i -> i", [aligned(np.arange(length).astype(np.uint8))])
    assert program.kernels[0].schedule.options["width1"] == min(16, 1 << length.bit_length() - 1)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "uint32", "uint64"])
def test_transposes_move_whole_vectors_without_conflicts(dtype):
    x = aligned(np.random.default_rng(1).integers(0, 250, (256, 384)).astype(dtype))
    _, (report,) = check("rearrange", "i j -> j i", [x])
    assert report.load_sectors == report.store_sectors == x.nbytes // 32
    assert report.load_requests == report.store_requests == x.nbytes // (32 * 16)
    assert report.bank_conflicts == 0


def test_a_tile_of_awkward_lengths_is_drained_by_a_loop():
    x = aligned(np.random.default_rng(2).integers(0, 256, (3, 150, 3, 14), np.uint8))
    program, _ = check("rearrange", "a b c d -> c b d a", [x])
    assert cuda.assemble(*program.kernels).count("st.global") == 1


def cast_cases():
    for row, source in enumerate(DTYPES.values()):
        for column, target in enumerate(DTYPES.values()):
            marks = [pytest.mark.slow] * (column != (2 * row + 9) % len(DTYPES))
            if source != target:
                yield pytest.param(source, target, id=f"{source}-{target}", marks=marks)


@pytest.mark.parametrize(("source", "target"), list(cast_cases()))
def test_casts_ride_in_streams_and_transposes(source, target):
    generator = np.random.default_rng([*source.name.encode(), *target.name.encode()])
    values = np.array(random_values(generator, (8, 144), source.numpy, "rearrange"))
    with np.errstate(all="ignore"):
        values[:4] = (generator.normal(size=(4, 144)) * 100).astype(source.numpy)
    order = pick(generator, [(0, 1), (0, 1), (1, 0)])

    run_tensor_program(aligned(values), lambda x: tensors.cast(tensors.transpose(x, order), target))


@pytest.mark.parametrize("op", [None, "max", "argmin"])
@pytest.mark.parametrize("seed", [0, 1, 3])
def test_indices_with_quotients(op, seed):
    generator = np.random.default_rng(seed)
    x = laid_out(generator, random_values(generator, (35, 12), pick(generator, NUMBERS), "max"))

    def build(x):
        x = tensors.transpose(tensors.reshape(tensors.transpose(x, (1, 0)), (10, 42)), (1, 0))
        return tensors.reduce(x, REDUCTIONS[op], (1,)) if op else x

    assert not run_tensor_program(x, build).loads[0].index.is_linear


def untouched(shape, dtype=np.uint8):
    """Zeros that take memory only where they are written."""
    return np.ndarray(shape, dtype, mmap.mmap(-1, math.prod(shape) * np.dtype(dtype).itemsize, mmap.MAP_PRIVATE))


@pytest.mark.skipif(not hasattr(mmap, "MAP_PRIVATE"), reason="needs memory that is mapped lazily")
@pytest.mark.parametrize(
    ("op", "pattern", "shape", "oracle"),
    [
        ("rearrange", "a b c -> a c b", (3, 40_000, 40_016), lambda x: x.transpose(0, 2, 1)),
        ("rearrange", "a b c -> b a c", (70_001, 63, 1024), lambda x: x.transpose(1, 0, 2)),
        ("max", "a b c -> a b", (70_001, 63, 1024), lambda x: x.max(2)),
    ],
)
def test_the_first_and_last_blocks_of_over_four_billion_elements(op, pattern, shape, oracle):
    x, generator = untouched(shape), np.random.default_rng(0)
    assert x.size > 1 << 32
    corners = [np.s_[:1, :1, :1024], np.s_[-1:, -1:, -1024:]]
    if "c b" in pattern:
        corners = [np.s_[:1, :16, :16], np.s_[-1:, -16:, -16:]]
    for corner in corners:
        x[corner] = generator.integers(1, 256, x[corner].shape)
    program = lower(op, pattern, [buffer_of("x", x)])
    (kernel,), out = program.kernels, untouched(program.output.type.shape)
    (step,) = cuda.launch_plan(kernel).launches
    launch(kernel, [out, x], only_blocks=[0, step.grid - 1])
    for corner in corners:
        np.testing.assert_array_equal(out[corner[: out.ndim]], oracle(x[corner]))
