"""Seeded random patterns, dtypes and layouts: the PTX in the interpreter against the reference backend."""

from math import prod

import numpy as np
import pytest

from einc.backends import cuda
from einc.backends.cuda import geometry
from einc.ir.scalars import REDUCTIONS
from einc.ir.types import DTYPES, dtype_of
from tests.support.cases import NUMBERS, pick
from tests.support.marks import seeds

from .running import check
from .simt.harness import aligned

OPAQUE = [np.dtype("V3"), np.dtype("V12"), np.dtype("V32")]

#: Short axes, whole vectors, and lengths on both sides of a tile's.
LENGTHS = [1, 2, 2, 3, 3, 4, 4, 5, 7, 8, 8, 12, 16, 31, 32, 33, 48, 64, 67, 128, 130, 256, 300, 1024, 1031]


def random_shape(generator, rank, most=12_000):
    while prod(shape := [pick(generator, LENGTHS) for _ in range(rank)]) > most:
        pass
    return shape


def random_values(generator, shape, dtype, op):
    """Any bits for a move. For arithmetic, values whose sums do not cancel and whose products stay in range."""
    if op in ("rearrange", "repeat") or dtype.kind in "iu":
        values = np.frombuffer(generator.bytes(prod(shape) * dtype.itemsize), dtype).reshape(shape)
        if op in ("rearrange", "repeat", "sum", "min", "max", "einsum"):
            return values
        values = values | 1 if op == "prod" else np.abs(values >> 1)
    elif dtype.kind == "b":
        values = generator.random(shape) < pick(generator, [0.01, 0.5, 0.99])
    else:
        values = 1 + generator.integers(-20, 20, (2, *shape)) / (1024 if op == "prod" else 32)
        values = values[0] + 1j * (values[1] - 1) if dtype.kind == "c" else values[0]
        values = np.array(values * (pick(generator, [1, -1]) if op != "prod" else 1))
        if generator.random() < 0.5:
            values[generator.random(shape) < 3 / values.size] = np.nan
    if op in ("any", "all") and dtype.kind != "b":
        values = np.where(generator.random(shape) < (0.99 if op == "any" else 0.01), 0, values)
    return np.asarray(values).astype(dtype)


def laid_out(generator, values, *, writable=False):
    """The values in a random layout. Where elements overlap, which only an input's may, some are lost."""
    shape, itemsize = values.shape, values.itemsize
    if generator.random() < 0.4:
        return aligned(values)
    strides, stride = [0] * len(shape), itemsize * pick(generator, [1, 1, 1, 1, 2])
    stride += pick(generator, [0] * 9 + [1])  # as a field of a packed record
    for axis in generator.permutation(len(shape)) if generator.random() < 0.5 else reversed(range(len(shape))):
        twist = pick(generator, ["none"] * 5 + ["flip", "pad", "pitch"] + ["broadcast", "overlap"] * (not writable))
        strides[axis] = {"flip": -stride, "broadcast": 0}.get(twist, stride)
        if twist not in ("broadcast", "overlap"):
            stride *= shape[axis] + (twist == "pad")
        if twist == "pitch":
            stride += -stride % 16
    reach = [stride * (length - 1) for stride, length in zip(strides, shape)]
    start = pick(generator, [0, 0, 0, 1, itemsize, 8]) - sum(min(r, 0) for r in reach)
    memory = aligned(np.zeros(start + sum(max(r, 0) for r in reach) + itemsize, np.uint8))
    swapped = values.dtype.kind in "iufc" and values.dtype.type.__module__ == "numpy" and generator.random() < 0.1
    array = np.ndarray(shape, values.dtype.newbyteorder() if swapped else values.dtype, memory, start, strides)
    array[...] = values
    return array


def check_random(generator, op, left, right, lengths, dtype):
    """Check a pattern with random layouts, and sometimes with a list, a strided output or 64-bit indices."""
    shape = [lengths[name] for name in left]
    x = laid_out(generator, random_values(generator, shape, dtype, op))
    if len(shape) > 1 and shape[0] <= 33 and generator.random() < 0.2:
        x = [x[piece] for piece in generator.permutation(shape[0])]
    out = None
    if generator.random() < 0.4:
        result = REDUCTIONS[op].result_type(dtype_of(dtype)).numpy if op in REDUCTIONS else dtype
        out = laid_out(generator, np.zeros([lengths[name] for name in right], result), writable=True)
    sizes = {name: lengths[name] for name in right if name not in left}
    architecture = pick(generator, list(cuda.ARCHITECTURES))
    with pytest.MonkeyPatch.context() as patch:
        if generator.random() < 0.2:
            patch.setattr(geometry, "_OVERHANG", 1 << 31)
        check(op, f"{' '.join(left)} -> {' '.join(right)}", [x], sizes, out, architecture)


@pytest.mark.parametrize("seed", seeds(45, 450))
def test_random_moves(seed):
    generator = np.random.default_rng([1, seed])
    names = list("abcde"[: generator.integers(1, 6)])
    lengths = dict(zip(names, random_shape(generator, len(names))))
    left = names[: generator.integers(1, len(names) + 1)] if seed % 3 == 0 else names
    right = list(generator.permutation(names))
    op = "rearrange" if left == names else "repeat"
    check_random(generator, op, left, right, lengths, pick(generator, NUMBERS + OPAQUE))


def reduction_cases():
    """Every reduction of every dtype, twice. A sample that has each reduction and each dtype runs by default."""
    for row, op in enumerate(REDUCTIONS):
        for column, dtype in enumerate(DTYPES.values()):
            for seed in range(2 * bool(REDUCTIONS[op].result_type(dtype))):
                marks = [] if seed == 0 and (row + column) % 5 == 0 else [pytest.mark.slow]
                yield pytest.param(op, dtype.numpy, [row, column, seed], id=f"{op}-{dtype}-{seed}", marks=marks)


@pytest.mark.parametrize(("op", "dtype", "seed"), list(reduction_cases()))
def test_random_reductions(op, dtype, seed):
    generator = np.random.default_rng(seed)
    names = list("abcd"[: generator.integers(1, 5)])
    lengths = dict(zip(names, random_shape(generator, len(names), 30_000)))
    kept = list(generator.permutation(names))[: generator.integers(len(names))]
    check_random(generator, op, names, kept, lengths, dtype)


@pytest.mark.parametrize("seed", seeds(10, 100))
def test_random_einsums(seed):
    generator = np.random.default_rng([2, seed])
    pattern = pick(
        generator, ["i j, j -> i", "i j, i -> j", "i j, j i -> i j", "i, j -> j i", "i j, i j ->", "i j, i j, j -> i"]
    )
    lengths, dtype = dict(zip("ij", random_shape(generator, 2, 3000))), pick(generator, NUMBERS)
    shapes = [[lengths[name] for name in side.split()] for side in pattern.split("->")[0].split(",")]
    inputs = [laid_out(generator, random_values(generator, shape, dtype, "einsum")) for shape in shapes]
    check("einsum", pattern, inputs)
