"""Copies that put whole slices in a new order: joins, rolls, flips and tilings."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING

from ..errors import EinopsValueError
from . import graph, movement, views
from .engines import compute
from .fused import Roll, Stack
from .primitives import Concat
from .replay import replayed

if TYPE_CHECKING:
    from .tensor import Tensor


@replayed
def concat(pieces: Sequence[Tensor], axis: int) -> Tensor:
    """Join along a dimension that exists, in the common dtype."""
    if not pieces:
        raise EinopsValueError("there is nothing to join")
    axis = views.axis_of(axis, pieces[0]._array.ndim)
    result = compute(Concat(axis), *pieces)
    return graph.record(result, pieces, partial(_concat_rule, axis, [x.shape[axis] for x in pieces]))


def _concat_rule(axis: int, lengths: list[int], g: Tensor, wanted: Sequence[bool]) -> Sequence[Tensor]:
    return [views.along(g, axis, slice(*ends)) for ends in pairwise(accumulate(lengths, initial=0))]


@replayed
def stack(pieces: Sequence[Tensor], axis: int = 0) -> Tensor:
    """Join along a new dimension."""
    if not pieces:
        raise EinopsValueError("there is nothing to stack")
    axis = views.axis_of(axis, pieces[0]._array.ndim + 1)
    return graph.record(compute(Stack(axis), *pieces), pieces, lambda g, wanted: views.unbind(g, axis))


@replayed
def roll(x: Tensor, shifts: views.Dimensions, dims: views.Dimensions | None = None) -> Tensor:
    """A copy whose elements have moved on along these dimensions, or in C order, and come round at the start."""
    distances = views.several(shifts)
    axes = [0] if dims is None else [views.axis_of(dim, x.ndim) for dim in views.several(dims)]
    if len(distances) not in (1, len(axes)):
        raise EinopsValueError(f"the axes {dims} need one shift or one each, not {shifts}")
    result = compute(Roll(tuple(zip(axes, distances * len(axes))), is_flat=dims is None), x)
    back = [-n for n in distances], None if dims is None else axes
    return graph.record(result, (x,), lambda g, wanted: [roll(g, *back)])


@replayed
def flip(x: Tensor, *given: views.Dimensions, dims: views.Dimensions | None = None) -> Tensor:
    """A copy with these dimensions reversed. A slice with a negative step is a view."""
    axes = views.integers(given, dims)
    return movement.clone(reversed_view(x, axes)) if x._array.ndim else views.of_vector(flip, x, axes)


def reversed_view(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    axes = views.axes_of(axes, x.ndim)
    return views.slice_view(x, tuple(slice(None, None, -1 if n in axes else 1) for n in range(x.ndim)))


@replayed
def repeat(x: Tensor, *counts: views.Dimensions, repeats: views.Dimensions | None = None) -> Tensor:
    """A copy that is tiled this many times along each dimension."""
    times = views.integers(counts, repeats)
    if len(times) < x.ndim or min(times, default=0) < 0:
        raise EinopsValueError(f"repeat needs a count from 0 for each dimension of {x.shape}, not {times}")
    shape = (1,) * (len(times) - x.ndim) + x.shape
    spread = views.reshape(x, [n for size in shape for n in (1, size)])
    tiles = movement.clone(views.expand(spread, [n for pair in zip(times, shape) for n in pair]))
    return views.view(tiles, [count * size for count, size in zip(times, shape)])


@replayed
def tile(x: Tensor, *given: views.Dimensions, dims: views.Dimensions | None = None) -> Tensor:
    """`repeat`, with a 1 for each leading dimension that has no count."""
    counts = views.integers(given, dims)
    return repeat(x, (1,) * (x.ndim - len(counts)) + counts)
