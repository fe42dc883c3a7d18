"""Whole programs as PTX: in the interpreter against the reference backend, through `jit`, and past ptxas."""

import numpy as np
import pytest

import einc
from einc import xp
from einc.backends import cuda
from einc.ir import tensors
from einc.ir.kernels import Kernel
from einc.ir.reader import from_text
from einc.ir.scalars import REDUCTIONS
from einc.ir.tensors import TensorProgram
from einc.ir.types import DTYPES, Buffer
from einc.passes import parameterize
from einc.passes.pipeline import optimize
from einc.runtime.device_executable import device_kernels
from tests.benchmarks.programs import FUSED, OTHERS
from tests.support.graphs import apply
from tests.support.marks import seeds

from .graphs import FORMS, assert_agrees, graph_of
from .ptxas import check_assembles
from .running import MOST_PARAMETER_BYTES, buffer_of, run_graph
from .scenarios import SMALL, check_graph, check_program, check_random_function, check_random_writes
from .simt.harness import aligned
from .test_properties import laid_out


def agree(program, arrays, architecture="sm_75", place=lambda x: x):
    """The skeletons of the launches, and their reports, once the results have matched."""
    seen = []

    def run(inputs):
        results, *rest = run_graph(program, list(map(place, inputs)), architecture)
        seen.extend(rest)
        return [x.astype(x.dtype.newbyteorder("=")) for x in results]

    assert_agrees(program, arrays, run)
    return [launch.skeleton for kernel in seen[0] for launch in cuda.launch_plan(kernel).launches], seen[1]


def program_of(build, *arrays):
    arrays = list(map(aligned, arrays))
    buffers = [buffer_of(f"x{number}", x) for number, x in enumerate(arrays)]
    result = build(*map(tensors.read, buffers))
    return TensorProgram.of(buffers, result, Buffer.dense("out", result.type)), arrays


def numbers(*shape, dtype="float32"):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(dtype)


@pytest.mark.parametrize("seed", seeds(20, 100))
def test_a_random_graph_gives_the_references_result(seed):
    agree(*graph_of("any", seed), "sm_80" if seed % 2 else "sm_75")


@pytest.mark.parametrize("seed", seeds(4, 20))
@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_references_result(form, seed):
    agree(*graph_of(form, seed, 3000))


@pytest.mark.parametrize("seed", seeds(2, 12))
@pytest.mark.parametrize("form", [*FORMS, "any"])
def test_any_layout_and_wide_indices_give_the_same(form, seed, monkeypatch):
    """Arrays may be misaligned, padded, reversed, or in the other byte order."""
    monkeypatch.setattr(cuda.geometry, "_OVERHANG", seed % 2 << 31)
    generator = np.random.default_rng(seed)
    agree(*graph_of(form, 1000 + seed, 2000), place=lambda x: laid_out(generator, x, writable=True))


@pytest.mark.parametrize("dtype", ["V3", "V24"])
def test_opaque_elements_are_gathered_and_scattered(dtype):
    x = np.frombuffer(np.random.default_rng(0).bytes(20 * np.dtype(dtype).itemsize), dtype).reshape(4, 5)
    agree(
        *program_of(
            lambda x, at: tensors.scatter(x, at, tensors.gather(x, at, 0), 1, adds=False), x, numbers(4, 5, dtype=int)
        )
    )


@pytest.mark.parametrize("shape", [(20_000,), (300, 5)])
def test_a_long_scan_is_split(shape):
    skeletons, _ = agree(*program_of(lambda x: tensors.scan(x, REDUCTIONS["sum"], 0), numbers(*shape)))
    assert skeletons == ["totals", "scan"]


def test_a_transposed_operand_is_staged_whichever_it_is():
    for order in (1, -1):

        def build(x, y, order=order):
            return apply("subtract", *[x, tensors.transpose(y, [1, 0])][::order])

        assert agree(*program_of(build, numbers(40, 72), numbers(72, 40)))[0] == ["staged"]


@pytest.mark.parametrize("adds", [False, True])
@pytest.mark.parametrize("steps", [40, 300])
def test_a_scatter_meets_its_values_in_order(adds, steps):
    """These sums round, so any other order would show."""
    rng = np.random.default_rng(0)
    values = (rng.standard_normal((2, steps)) * 10.0 ** rng.integers(-3, 4, (2, steps))).astype(np.float32)
    positions = rng.integers(0, 5, (2, steps))
    agree(*program_of(lambda *operands: tensors.scatter(*operands, 1, adds=adds), numbers(2, 5), positions, values))


@pytest.mark.parametrize("square", [4, 8])
def test_a_matmul_of_either_size_of_tile_has_few_bank_conflicts(square, monkeypatch):
    monkeypatch.setattr(cuda.schedule_matmul, "_ENOUGH_BLOCKS", 1 if square == 8 else 99)
    skeletons, (report,) = agree(*program_of(tensors.matmul, numbers(130, 20), numbers(20, 136)))
    assert skeletons == ["matmul"]
    assert report.bank_conflicts < report.shared_requests / 4


@pytest.mark.parametrize(
    "dtype",
    [pytest.param(name, marks=[pytest.mark.slow] * (name not in ("u8", "bf16"))) for name in DTYPES if name != "bool"],
)
def test_a_product_of_tensors_is_tiled_for_every_numeric_dtype(gpu, dtype):
    left, right = (abs(numbers(2, *shape)).astype(DTYPES[dtype].numpy) for shape in ((9, 18), (10, 18)))
    product = einc.tensor(left, device="cuda") @ einc.tensor(right, device="cuda").mT
    np.testing.assert_array_equal(einc.asnumpy(product), (left @ right.mT).astype(left.dtype), strict=True)
    assert "einc_matmul" in [launch.entry for launch in gpu.launches]


@pytest.mark.parametrize("size", [1, 2, 64, 65])
def test_a_mask_finds_its_first_and_last_elements(gpu, size):
    mask = np.isin(np.arange(size), [0, size // 2, size - 1])
    assert xp.nonzero(einc.tensor(mask, device="cuda"))[0].tolist() == np.flatnonzero(mask).tolist()


@pytest.mark.parametrize("program", FUSED, ids=lambda program: program.name)
def test_a_fused_program_is_one_kernel_with_the_eager_result(gpu, program):
    check_program(program, SMALL[program.name], "cuda:0")


@pytest.mark.parametrize("seed", seeds(12, 70))
def test_a_random_function_gives_the_eager_result_under_jit(gpu, seed):
    check_random_function(seed, "cuda:0", jitted=True)


@pytest.mark.parametrize("seed", seeds(6, 50))
def test_random_writes_give_the_eager_result_under_jit(gpu, seed):
    check_random_writes(seed, "cuda:0")


@pytest.mark.parametrize("seed", seeds(3, 15))
def test_a_random_function_gives_the_cpus_result(gpu, seed):
    check_random_function(100 + seed, "cuda:0", jitted=False)


@pytest.mark.parametrize("seed", seeds(4, 15))
def test_an_engine_uploads_inputs_and_writes_them_back(gpu, seed):
    check_graph("any", 200 + seed, "cuda:0", 3000)


def test_jit_uploads_what_it_captures_and_draws_afresh(gpu):
    captured = np.ones(3, np.float32)
    function = einc.jit(lambda x, number: (x * number + captured, xp.rand(3, device=x.device)))
    x = einc.tensor([1.0, 2.0, 3.0], device="cuda")
    first, drawn = function(x, 2)
    captured[::2] = 5
    second, again = function(x, 3)
    assert (first.tolist(), second.tolist(), drawn.device) == ([3, 5, 7], [8, 7, 14], "cuda:0")
    assert drawn.tolist() != again.tolist()


def kernels_of(function, *specs):
    lowered = einc.jit(function).lower(*(einc.Spec(*spec) for spec in specs), target="cuda")
    return [step for step in device_kernels(lowered._program) if isinstance(step, Kernel)]


@pytest.mark.parametrize(
    "program", [pytest.param(x, id=x.name, marks=[pytest.mark.slow] * (x in OTHERS)) for x in FUSED + OTHERS]
)
def test_a_benchmark_program_assembles_without_spills(ptxas, program, tmp_path):
    for kernel in kernels_of(lambda *arrays: program.function(einc, xp, *arrays), *program.inputs):
        check_assembles(ptxas, kernel, "sm_90", tmp_path)


@pytest.mark.parametrize(
    "dtype", ["float32", *(pytest.param(name, marks=pytest.mark.slow) for name in ("int8", "int64", "complex128"))]
)
def test_large_products_scans_and_scatters_assemble_without_spills(ptxas, dtype, tmp_path):
    def function(x, positions):
        return (
            x @ x,
            x.flatten().cumsum(0),
            x.cumsum(0),
            x.scatter_add(1, positions, x),
            x[0].scatter(0, positions[0], x[1]),
        )

    for kernel in kernels_of(function, ((4096, 4096), dtype), ((4096, 4096), "int64")):
        check_assembles(ptxas, kernel, "sm_90", tmp_path)


def test_the_parameters_of_a_kernel_with_many_strides_fit_a_launch():
    strides = tuple(31**n for n in reversed(range(7)))
    specs = [einc.Spec((30,) * 7, dtype, strides) for dtype in ["float32", *["bool", "float32"] * 60]]

    def choose(x, *pairs):
        for condition, other in zip(pairs[::2], pairs[1::2]):
            x = xp.where(condition, other, x)
        return x

    program = from_text(einc.jit(choose).lower(*specs, target="cuda").text("tensor"))
    (kernel,) = optimize(program, cuda.schedule, cuda.ALIGNMENT).kernels
    assert sum(parameter.bits for parameter in cuda.launch_plan(kernel).parameters) <= 8 * MOST_PARAMETER_BYTES


@pytest.mark.parametrize("form", [*FORMS, "any"])
def test_a_kernel_with_its_numbers_compiled_in_gives_the_same(form, monkeypatch):
    monkeypatch.setattr(parameterize, "_MOST_ARGUMENTS", 0)
    agree(*graph_of(form, 0, 2000))
