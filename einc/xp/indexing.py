"""Choosing elements by position or by condition. Positions are checked, and a negative one counts from the end."""

from typing import Any

from ..errors import EinopsValueError
from ..tensors import Tensor, indexing, movement, views
from ..tensors.creation import as_tensor, operands
from ..tensors.elementwise import apply
from ..tensors.primitives import broadcast_shapes
from ..tensors.replay import replayed, replayed_with_numbers
from . import arguments


@replayed_with_numbers
def where(condition: Any, x1: Any, x2: Any, /) -> Tensor:
    """`x1` where the condition is true, and `x2` elsewhere."""
    return apply("where", condition, x1, x2)


def nonzero(x: Any, /) -> tuple[Tensor, ...]:
    """The coordinates of the elements that are not zero, as a vector for each dimension."""
    if not (source := as_tensor(x)).ndim:
        raise EinopsValueError("nonzero needs at least one dimension")
    return tuple(indexing.nonzero(source, as_tuple=True))


@replayed
def take(x: Any, indices: Any, /, *, axis: int | None = None) -> Tensor:
    """The slices of a dimension at these positions, whose own dimensions take its place."""
    source, positions = operands(x, indices)
    axis = arguments.only_axis("take", source, axis)
    if positions.dtype.kind not in "iu" and positions.size:
        raise IndexError(f"positions must be integers, not {positions.dtype}")
    return indexing.get_item(source, (*[slice(None)] * axis, positions if positions.size else positions.long()))


@replayed
def take_along_axis(x: Any, indices: Any, /, *, axis: int = -1) -> Tensor:
    """`x[i, indices[i, j, k], k]` for axis 1. The other dimensions broadcast."""
    source, positions = operands(x, indices)
    if source.ndim != positions.ndim:
        raise EinopsValueError(f"positions of shape {positions.shape} need as many dimensions as {source.shape} has")
    axis = views.axis_of(axis, source.ndim)
    others = broadcast_shapes(*(part.shape[:axis] + part.shape[axis + 1 :] for part in (source, positions)))
    source, positions = (
        views.expand(part, (*others[:axis], -1, *others[axis:]))
        for part in (source, movement.to_device(positions, source.device))
    )
    movement.check_bounds(positions, source.shape[axis])
    return movement.gather(source, positions, axis)
