"""Kernels of whole programs against the reference backend, with every array against a guard page."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest

from einc.backends import cpu, reference
from einc.backends.cpu.walks import volume
from einc.ir import tensors
from einc.ir.kernels import Apply, Gather
from einc.ir.memory import describe
from einc.ir.scalars import REDUCTIONS, SCALAR_OPS
from einc.ir.tensors import TensorProgram
from einc.ir.types import BOOL, F32, I64, Buffer
from einc.passes import fusion, unroll_reductions
from einc.passes.parameterize import code_key, concrete
from einc.passes.pipeline import optimize
from einc.runtime.executable import Executable
from tests.support import cases, graphs
from tests.support.graphs import apply, fill
from tests.support.guards import guarded
from tests.support.marks import seeds, slow

SEEDS = seeds(1, 4)
LAYOUTS = [*cases.LAYOUTS, *["c"] * 6]

#: Their results round, and a cast back to integers could turn the last bit into a whole step.
ROUNDING = {"mean", "nanmean", "var", "std", "logsumexp"}


def planned(function, *arrays, in_place=False):
    inputs = tuple(describe(f"x{n}", x.shape, x.strides, x.dtype, opaque=False) for n, x in enumerate(arrays))
    result = function(*map(tensors.read, inputs))
    output = inputs[0] if in_place else Buffer.dense("out", result.type)
    return optimize(TensorProgram(inputs, (result,), (output,)), cpu.schedule)


def both(program, arrays, at_end=True):
    """The results of compiled code, and those of the reference backend."""

    def placed(x):
        return guarded(x, at_end) if x.size else x

    fresh = [output.type for output in program.outputs if output not in program.inputs]
    outputs = [placed(np.zeros(type.shape, type.dtype.numpy)) for type in fresh]
    ours = Executable(program, cpu.load).run(list(map(placed, arrays)), outputs)
    return ours, Executable(program, reference.load).run(graphs.copies(arrays))


def assert_same(program, arrays, at_end=True):
    for ours, theirs in zip(*both(program, arrays, at_end), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


def folded(name, x, axis):
    """A reduction, spread out again along its axis."""
    shape = [1 if d == axis else size for d, size in enumerate(x.type.shape)]
    return tensors.broadcast(tensors.reshape(tensors.reduce(x, REDUCTIONS[name], [axis]), shape), x.type.shape)


def softmax(x, axis):
    weights = apply("exp", apply("subtract", x, folded("max", x, axis)))
    return apply("divide", weights, folded("sum", weights, axis))


@pytest.fixture
def few_rows_suffice(monkeypatch):
    """Small arrays then get the kernels whose lanes lie across the rows."""
    for module in (fusion, unroll_reductions):
        monkeypatch.setattr(module, "MANY_ROWS", 4)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_programs(target, seed, monkeypatch, request):
    if "large" in target:
        monkeypatch.setattr(graphs, "SIZES", [*graphs.SIZES, 16, 64, 70, 130])
        monkeypatch.setattr(graphs, "MOST_ELEMENTS", 40_000)
        request.getfixturevalue("few_rows_suffice")
    rng = np.random.default_rng([seed, len(target)])
    for _ in range(12 if seed == 0 else 25):
        program, arrays = graphs.random_graph(rng, (*graphs.Graph.OPS, "normalise", "normalise"))
        assert_same(optimize(program, cpu.schedule), arrays, at_end=rng.random() < 0.6)


@pytest.mark.parametrize("dtype", ["u1", "f4", slow("c16")])
def test_no_element_changes_twice_in_place(target, dtype):
    """Ragged tiles step back, and so do ragged blocks elsewhere. `y` is transposed, so two loops have tiles."""
    rng = np.random.default_rng(0)
    for shape in [(n,) for n in (4095, 4096, 4097, 8191, 12_289, 16_385)] + [(67, 131), (129, 65), (65, 127)]:
        x, y = (rng.integers(1, 9, lengths).astype(dtype) for lengths in (shape, shape[::-1]))
        program = planned(lambda x, y: apply("add", x, y), x, y.T, in_place=True)
        assert [kernel.in_place for kernel in program.kernels] == [True]
        assert_same(program, [x, y.T])


def test_rows_of_a_tile_share_the_shuffles_of_an_input_that_they_repeat(target):
    a, b = (np.random.default_rng(n).random((n, 4), "f4") for n in (37, 203))
    columns = [np.broadcast_to(x, (37, 203)) for x in (a[:, :1], a[:, 1:2], b[:, 0], b[:, 1])]
    program = planned(lambda p, q, r, s: apply("add", apply("multiply", p, r), apply("multiply", q, s)), *columns)
    assert len(program.kernels[0].schedule.tile) == 2
    assert_same(program, columns)


@pytest.mark.parametrize("adds", [True, False])
def test_a_scatter_takes_its_steps_in_order(target, adds):
    """These sums round, so any other order shows, as does any element that is added twice."""
    rng = np.random.default_rng(0)
    for width, axis, per_row in [(1037, 0, True), (257, 0, True), (3, 0, True), (300, 0, False), (300, 1, False)]:
        x, values = (np.moveaxis(rng.standard_normal((n, width), "f4"), 0, axis).copy() for n in (5, 40))
        positions = rng.integers(-1, 6, (40, 1) if per_row else values.shape)

        def scatter(x, positions, values, axis=axis):
            return tensors.scatter(x, tensors.broadcast(positions, values.type.shape), values, axis, adds=adds)

        assert_same(planned(scatter, x, positions, values), [x, positions, values])


def test_a_scan_takes_its_steps_in_order(target):
    rng = np.random.default_rng(0)
    for shape, axis, dtype in [((70, 601), 0, "f4"), ((13, 203), 1, "f4"), ((500, 3), 0, "f8"), ((999,), 0, "c8")]:
        x = cases.random_numbers(rng, shape, np.dtype(dtype), "sum")
        assert_same(planned(lambda x, axis=axis: tensors.scan(x, REDUCTIONS["sum"], axis), x), [x])


def test_a_gather_can_follow_a_scan(kernels):
    """No pass builds this, but the verifier accepts it."""
    steps, table = np.ones((9, 30), "i8"), np.arange(40.0)
    program = planned(lambda x: tensors.scan(x, REDUCTIONS["sum"], 1), steps)
    lookup = planned(lambda x, at: tensors.gather(x, at, 0), table, steps[0])
    kernel, (gather,) = concrete(program.kernels[0]), concrete(lookup.kernels[0]).gathers
    source = replace(lookup.inputs[0], name="table")
    value = Gather(replace(gather.access, buffer="table"), gather.variable, kernel.value)
    kernel = replace(kernel, value=Apply(SCALAR_OPS["cast"], (value,), I64))
    program = optimize(replace(program, inputs=(*program.inputs, source), steps=(kernel,)), cpu.schedule)
    assert_same(program, [steps, table])


ROWS = [((37, 5), 1), ((37, 20), 1), ((9, 100), 1), ((3, 2100), 1), ((2, 21, 70), 1)]
MORE_ROWS = [((37, n), 1) for n in (2, 8, 15, 16, 64, 256, 300)] + [((40, 3), 0), ((5, 9, 4, 6), 1)]


@pytest.mark.parametrize(("shape", "axis"), ROWS + [slow(*row) for row in MORE_ROWS])
def test_softmax_is_one_accurate_kernel(target, few_rows_suffice, shape, axis):
    x = np.random.default_rng(0).standard_normal(shape, "f4") * 3
    x.flat[[0, x.size // 2, -1]] = -np.inf, np.nan, 200
    program = planned(lambda x: softmax(x, axis), x)
    (ours,), (theirs,) = both(program, [x])
    np.testing.assert_allclose(ours, theirs, rtol=1e-6, atol=1e-44)
    assert len(program.kernels) == 1 or shape == (40, 3)


def test_a_costly_value_is_computed_once_for_each_element():
    x = np.zeros((300, 512), "f4")
    (kernel,) = planned(lambda x: softmax(x, 1), x).kernels
    options = {name: n for name, n in kernel.schedule.options.items() if not name.startswith("reuse")}
    forgetful = replace(kernel, schedule=replace(kernel.schedule, options=options))
    assert cpu.emit(kernel).count(" shl <") < cpu.emit(forgetful).count(" shl <")  # exp shifts an exponent into place


@pytest.mark.parametrize("offset", [0, 4, 32])
def test_streamed_tiles_take_any_address(target, offset):
    x = np.arange(40 * 160, dtype="f4").reshape(40, 160)
    program = planned(lambda x: apply("negative", x), x)
    assert ("streamed" in program.kernels[0].schedule.options) == ("large" in target)
    out = guarded(np.zeros(offset + x.nbytes, "u1"), at_end=False)[offset:].view("f4").reshape(x.shape)
    Executable(program, cpu.load)([x], out)
    np.testing.assert_array_equal(out, -x)


@pytest.mark.parametrize("length", [4096, 4097, 4104])
def test_planes_that_start_inside_a_line(target, length):
    """A streaming store faults unless it is aligned, and here only the first plane is."""
    x = np.arange(length * 3, dtype="f4").reshape(length, 3)
    assert_same(planned(lambda x: apply("negative", tensors.transpose(x, [1, 0])), x), [x], at_end=False)


def random_work(rng):
    """A function of one of the kinds that whole programs add, and its arrays, of any dtype and in any layout."""
    shape = tuple(cases.pick(rng, [1, 2, 3, 7, 16, 21, 70]) for _ in range(rng.integers(1, 4)))
    dtype, axis = cases.pick(rng, cases.NUMBERS), int(rng.integers(len(shape)))
    names = [name for name in REDUCTIONS if dtype.kind != "c" or name != "logsumexp"]
    first, second, adds = cases.pick(rng, names), cases.pick(rng, names), rng.random() < 0.5

    can_add = dtype.kind in "iu" or dtype.itemsize > 2

    def like(x, value):
        return tensors.cast(value, x.type.dtype)

    def agree(x, y):
        return apply("equal", tensors.cast(x, BOOL), tensors.cast(y, BOOL))

    def rows(x, y, at):
        chosen = apply("where", agree(x, y), like(x, folded(first, x, axis)), y)
        return apply("where", agree(x, y), x, like(x, folded(second, chosen, axis)))

    function = cases.pick(
        rng,
        [
            rows,
            rows,
            lambda x, y, at: tensors.scan(x, REDUCTIONS["sum" if adds else "prod"], axis),
            lambda x, y, at: tensors.gather(x, tensors.broadcast(at, shape), axis),
            lambda x, y, at: tensors.scatter(x, tensors.broadcast(at, shape), y, axis, adds=adds and can_add),
            lambda x, y, at: apply("where", agree(x, y), like(x, tensors.broadcast(at, shape)), x),
        ],
    )
    x, y = (cases.in_layout(rng, rng.integers(0, 2, shape).astype(dtype), cases.pick(rng, LAYOUTS)) for _ in "xy")
    at = rng.integers(-1, shape[axis] + 1, [n if d == axis or rng.random() < 0.3 else 1 for d, n in enumerate(shape)])
    return function, [x, y, at], dtype.kind in "fcV" or function is not rows or not {first, second} & ROUNDING


@pytest.mark.parametrize("seed", SEEDS)
def test_every_dtype_and_layout(target, few_rows_suffice, seed):
    rng = np.random.default_rng([seed, len(target), 1])
    for _ in range(8 if seed == 0 else 25):
        function, arrays, is_stable = random_work(rng)
        (ours,), (theirs,) = both(planned(function, *arrays), arrays, at_end=rng.random() < 0.6)
        if is_stable:
            np.testing.assert_allclose(ours.astype("c16"), theirs.astype("c16"), rtol=1e-2, atol=1e-6)


@pytest.mark.parametrize("divisor", [255, 127.5, 65535, 32767, 32768, -3, 1e-39])
def test_small_integers_divide_exactly(kernels, divisor):
    for dtype in ("u1", "i2"):
        x = np.arange(np.iinfo(dtype).min, np.iinfo(dtype).max + 1).astype(dtype)
        program = planned(lambda x: apply("divide", wide := tensors.cast(x, F32), fill(wide, divisor)), x)
        (ours,), (theirs,) = both(program, [x])
        assert ours.tobytes() == theirs.tobytes()


@pytest.mark.parametrize("width", [4, 8])
@pytest.mark.parametrize("name", ["min", "max", "argmin", "argmax"])
def test_float_extremes_of_every_pair_of_special_values(kernels, name, width):
    (one, infinity), sign = np.array([1, np.inf], f"f{width}").view(f"u{width}").tolist(), 1 << 8 * width - 1
    bits = np.array([0, 1, one, infinity, infinity + 1, sign - 1], f"u{width}")
    specials = np.concatenate([bits, bits | sign]).view(f"f{width}")
    x = np.repeat(specials, 12 * 70).reshape(144, 70)
    x[np.arange(144), np.arange(144) % 70] = np.tile(specials, 12)
    for laid_out in (x, np.asfortranarray(x)):
        (ours,), (theirs,) = both(planned(lambda x: tensors.reduce(x, REDUCTIONS[name], [1]), laid_out), [laid_out])
        assert ours.tobytes() == theirs.tobytes()


@pytest.mark.parametrize(("name", "dtype"), [("argmax", "u1"), ("argmin", "i1")])
@pytest.mark.parametrize("rows", [1, 4])
def test_the_first_extreme_of_a_long_row_of_bytes(kernels, name, dtype, rows):
    x = np.ones((rows, 13_001), dtype)
    program = planned(lambda x: tensors.reduce(x, REDUCTIONS[name], [1]), x)
    assert volume(program.kernels[0].schedule.tile) == 64
    run = Executable(program, cpu.load)
    for first in (13_000, 12_993, 8191, 4096, 97, 63, 32, 0):
        x[:, first] = 2 if name == "argmax" else -2
        assert run([guarded(x, at_end=True)]).tolist() == [first] * rows


def test_kernels_with_one_key_have_one_text(few_rows_suffice):
    """If an emitter baked in a size that the key leaves out, a new shape would run the wrong code."""
    functions = [
        lambda x, at: softmax(x, 1),
        lambda x, at: softmax(x, 0),
        lambda x, at: tensors.scan(x, REDUCTIONS["sum"], 0),
        lambda x, at: tensors.scan(x, REDUCTIONS["sum"], 1),
        lambda x, at: tensors.gather(x, tensors.broadcast(at, x.type.shape), 0),
        lambda x, at: tensors.scatter(x, tensors.broadcast(at, x.type.shape), apply("abs", x), 0, adds=True),
        lambda x, at: apply("add", x, tensors.cast(tensors.iota(x.type.shape), F32)),
    ]
    texts, count = defaultdict(set), 0
    for function in functions:
        for shape in [(70, 300), (90, 300), (71, 333), (200, 401), (70, 77), (101, 79)]:
            for kernel in planned(function, np.zeros(shape, "f4"), np.zeros((shape[0], 1), "i8")).kernels:
                texts[code_key(kernel)].add(cpu.emit(kernel))
                count += 1
    assert len(texts) < count / 2
    assert all(len(found) == 1 for found in texts.values())
