"""Operations that move elements: copies, assignment, gathers and scatters, and calls of library functions."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import EinopsError, EinopsValueError
from ..ir import library
from ..ir.memory import Array
from ..ir.types import Shape, restride
from ..runtime import settings
from . import creation, elementwise, engines, graph, reductions, views, windows
from .cpu import CPU, wrap
from .dtypes import as_dtype, element_type, is_inexact
from .engines import compute
from .fused import Locate, Ravel, Take
from .primitives import Call, CheckBounds, Copy, Gather, Scatter, TruePositions
from .replay import replayed, replayed_with_numbers, taping
from .storage import reach, repeats_addresses

if TYPE_CHECKING:
    from .tensor import Tensor

#: Up to this many positions are read and checked where they lie, which is quicker than a reduction.
_FEW_POSITIONS = 1 << 15

#: Finding one element in memory takes as long as copying this many.
_COST_TO_LOCATE = 64


def _unchanged(g: Tensor, wanted: Sequence[bool]) -> Sequence[Tensor]:
    return (g,)


@replayed
def clone(x: Tensor, dtype: Any = None) -> Tensor:
    """A copy in C order, converted if a dtype is given."""
    result = compute(Copy(None if dtype is None else element_type(as_dtype(dtype))), x)
    return graph.record(result, (x,), _unchanged)


def cast(x: Tensor, dtype: Any) -> Tensor:
    """`x` itself if it has the dtype already."""
    return x if x._array.dtype is dtype else _converted(x, dtype)


@replayed
def _converted(x: Tensor, dtype: Any) -> Tensor:
    return x if x._array.dtype == as_dtype(dtype) else clone(x, dtype)


def contiguous(x: Tensor) -> Tensor:
    """This tensor if it is in C order, and otherwise a copy that is."""
    return x if x._array.flags.c_contiguous else clone(x)


def to_device(x: Tensor, device: Any, /, *, stream: Any = None) -> Tensor:
    """This tensor if it is on the device, and otherwise a copy that is."""
    if stream is not None:
        raise EinopsValueError("to_device takes no stream")
    engine, home = engines.engine_for(device), x.device
    if engine.device == home:
        return x
    moved = engine.upload(engines.read(contiguous(graph.detach(x)), "a move to another device"))
    return graph.record(moved, (x,), lambda g, wanted: (to_device(g, home),))


def is_recorded_write(target: Tensor, *operands: Tensor) -> bool:
    """Whether autograd must follow a write of something computed from the operands. Raises if it cannot."""
    if not graph.is_recording.get():
        return False
    base = target if target._base is None else target._base
    if isinstance(base._node, graph.Leaf):
        raise EinopsError(
            "a leaf tensor that requires grad, or a view of one, cannot be changed in place. "
            "Do it under einc.no_grad(), or change a clone."
        )
    if base._node is graph.UNRECORDED:
        raise EinopsError("a view that was taken under no_grad can be changed in place only under no_grad")
    if not graph.edges_of((base, *operands)) or not is_inexact(target._array.dtype):
        return False
    if repeats_addresses(base._array):
        raise EinopsError("autograd cannot follow a write to a tensor whose elements share addresses. Clone it first.")
    return True


@replayed_with_numbers
def assign(target: Tensor, values: Any) -> Tensor:
    """Write values that broadcast to the target, converted to its dtype."""
    source = creation.scalar(values, target._array.dtype)
    while source._array.ndim > target._array.ndim and source.shape[0] == 1:
        source = views.along(source, 0, 0)
    base, is_recorded = target if target._base is None else target._base, is_recorded_write(target, source)
    if engines.is_same_view(source, target):  # as at the end of `x[key] += y`
        engines.check_writable(target)
        if source._base is base or source is base:
            return target
    else:
        engines.run(Copy(), [source], target)
    if is_recorded:
        _record_write(target, graph.node_of(source))
    return target


def _record_write(target: Tensor, values: graph.Node | None) -> None:
    base = target if target._base is None else target._base
    rule = windows.rules_of(target._array, base._array).write
    graph.attach(base, graph.Node(base._array, rule, (base._node, values)))


@replayed_with_numbers
def fill_(x: Tensor, value: Any) -> Tensor:
    """Set every element to one number."""
    if getattr(value, "ndim", 0) or isinstance(value, (list, tuple)):
        raise EinopsValueError("fill_ takes one number. Use copy_ for several.")
    return assign(x, value)


@replayed
def zero_(x: Tensor) -> Tensor:
    """Set every element to zero."""
    return assign(x, 0)


def check_bounds(positions: Tensor, size: int, *, wraps: bool = True) -> None:
    """Raise IndexError unless every position lies in a dimension of this length. With `wraps`, -1 is the last."""
    array = positions._array
    if array.dtype.kind not in "iu":
        raise IndexError(f"positions must be integers, not {array.dtype}")
    if 0 < array.size <= _FEW_POSITIONS and positions._storage.engine is CPU and engines.recorder.get() is None:
        bounds = range(-size * wraps, size)
        _check_within(bounds, array)
        if tape := taping.get():
            tape.checked(positions, bounds, partial(_check_within, bounds))
    elif array.size:
        distinct = tuple(slice(None) if stride else 0 for stride in array.strides)
        compute(CheckBounds(size, wraps), views.slice_view(positions, distinct))


def _check_within(bounds: range, positions: Array) -> None:
    lowest, highest = positions.item(positions.argmin()), positions.item(positions.argmax())
    if lowest < bounds.start or highest >= bounds.stop:
        library.call("check_bounds", [lowest, highest], [("size", bounds.stop), ("wraps", bounds.start < 0)])


@replayed
def take(source: Tensor, axis: int, *positions: Tensor) -> Tensor:
    """`source[:, first, second]` for axis 1 and two tensors of positions. The bounds have been checked."""
    found = None
    if is_unmergeable(source, axis, stop := axis + len(positions)):
        found = located(source, axis, stop, ravel(source.shape[axis:stop], positions))
    result = compute(Take(0), *found) if found else compute(Take(axis), source, *positions)
    return graph.record(result, (source,), _take_rule, axis, source.shape, *positions)


def is_unmergeable(x: Tensor, start: int, stop: int) -> bool:
    """Whether a gather or a scatter over the dimensions `start:stop` as one would need a copy of `x`."""
    shape = x.shape[start:stop]
    return x.size > 0 and restride(shape, x._array.strides[start:stop], [prod(shape)], x.itemsize) is None


def located(x: Tensor, start: int, stop: int, positions: Tensor) -> tuple[Tensor, Tensor] | None:
    """The memory of `x` as a line, and the places in it of the slices at row-major positions in `start:stop`.

    None if a copy of `x` is quicker, or under a tracer, whose tensors have no memory.
    """
    if engines.recorder.get() or max(positions.size, 1) * _COST_TO_LOCATE > prod(x.shape[start:stop]):
        return None
    low, high = reach(x.shape, x.stride())
    memory = views.strided(graph.detach(x), [high - low + 1], [x.itemsize], low * x.itemsize)
    return memory, compute(Locate(x.shape, x.stride(), start, stop), positions)


def _take_rule(g: Tensor, wanted: Sequence[bool], axis: int, shape: Shape, *positions: Tensor) -> Sequence[Tensor]:
    run = shape[axis : axis + len(positions)]
    zeros = creation.full((*shape[:axis], prod(run), *shape[axis + len(run) :]), 0, g.dtype, g.device)
    spread = spread_positions(ravel(run, positions), zeros.shape, axis)
    return [views.view(scatter_into(zeros, spread, views.reshape(g, spread.shape), axis, adds=True), shape)]


def ravel(sizes: Shape, positions: Sequence[Tensor]) -> Tensor:
    """From positions in each of these dimensions to those in their merged run."""
    return compute(Ravel(sizes), *positions) if len(positions) > 1 else positions[0]


def spread_positions(positions: Tensor, shape: Shape, axis: int) -> Tensor:
    """The positions in a line along `axis`, repeated over the other dimensions of `shape`."""
    line = views.reshape(positions, [positions.size if n == axis else 1 for n in range(len(shape))])
    return views.expand(line, (*shape[:axis], positions.size, *shape[axis + 1 :]))


@replayed
def gather(source: Tensor, positions: Tensor, axis: int) -> Tensor:
    """`source[i, positions[i, j, k], k]` for axis 1. The other lengths are equal, and the bounds have been checked."""
    result = compute(Gather(axis), source, positions)
    return graph.record(result, (source,), gather_rule, axis, source.shape, positions)


def gather_rule(g: Tensor, wanted: Sequence[bool], axis: int, shape: Shape, positions: Tensor) -> Sequence[Tensor]:
    return [scatter_into(creation.full(shape, 0, g.dtype, g.device), positions, g, axis, adds=True)]


def scatter(target: Tensor, positions: Tensor, values: Tensor, axis: int, *, adds: bool) -> Tensor:
    """A copy of the target with values stored or added where `gather` reads.

    They broadcast to the positions. Of several values for one place, the last is stored.
    """
    result = compute(Scatter(axis, adds), target, positions, values)
    return graph.record(result, (target, values), _scatter_rule, axis, adds, positions)


def _scatter_rule(
    g: Tensor, wanted: Sequence[bool], axis: int, adds: bool, positions: Tensor
) -> Sequence[Tensor | None]:
    taken = gather(g, positions, axis) if wanted[1] else None
    if adds:
        return g, taken
    if taken is not None:
        turns = creation.iota(positions.shape, g.device)
        last = scatter(creation.full(g.shape, 0, int, g.device), positions, turns, axis, adds=False)
        taken = elementwise.apply("where", gather(last, positions, axis) == turns, taken, 0)
    return scatter(g, positions, creation.scalar(0, g.dtype), axis, adds=False) if wanted[0] else None, taken


@replayed
def scatter_into(target: Tensor, positions: Tensor, values: Tensor, axis: int, *, adds: bool) -> Tensor:
    """`scatter` in place."""
    is_recorded = (target._storage.is_tracked or values._storage.is_tracked) and is_recorded_write(target, values)
    engines.run(Scatter(axis, adds), (target, positions, values), target)
    if is_recorded:
        edges = graph.node_of(target), graph.node_of(values)
        _record_write(target, graph.Node(target._array, _scatter_rule, edges, (axis, adds, positions)))
    return target


def true_positions(mask: Tensor, reason: str) -> Tensor:
    """The row-major positions of the true elements of a bool tensor. A tracer refuses, and names `reason`."""
    if mask._storage.engine is CPU and not engines.recorder.get() and settings.current().jit != "always":
        # Each new count would need a new plan, and NumPy needs no running sum as large as eight masks.
        return wrap(engines.read(mask, reason).ravel().nonzero()[0].astype(np.int64, copy=False))
    count = int(engines.read(reductions.reduce("sum", mask), reason))
    return compute(TruePositions(count), mask)


def call(
    function: str, operands: Sequence[Tensor], results: Sequence[tuple[Shape, Any]], **options: int
) -> list[Tensor]:
    """A function of `ir.library`, given the shape and dtype of each result."""
    types = tuple((tuple(shape), element_type(as_dtype(dtype))) for shape, dtype in results)
    return list(engines.run(Call(function, types, tuple(options.items())), operands))
