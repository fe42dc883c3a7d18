"""Functions that move elements. Whatever strides can express is a view."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ..errors import EinopsTypeError, EinopsValueError, brief
from ..tensors import Tensor, creation, engines, joins, methods, movement, primitives, reductions, views
from ..tensors.creation import as_tensor
from ..tensors.replay import replayed
from .arguments import Axes


def _lengths(shape: int | Sequence[int]) -> tuple[int, ...]:
    if min(lengths := views.several(shape), default=0) < 0:
        raise EinopsValueError(f"the shape {brief(lengths)} has a negative length")
    return lengths


def broadcast_shapes(*shapes: Sequence[int]) -> tuple[int, ...]:
    """The shape that arrays of these shapes broadcast to."""
    return primitives.broadcast_shapes(*map(_lengths, shapes))


@replayed
def broadcast_to(x: Any, /, shape: Sequence[int]) -> Tensor:
    """A view in this shape."""
    return views.expand(as_tensor(x), _lengths(shape))


@replayed
def broadcast_arrays(*arrays: Any) -> tuple[Tensor, ...]:
    """A view of each in their common shape."""
    tensors = [as_tensor(x) for x in arrays]
    shape = primitives.broadcast_shapes(*(x.shape for x in tensors))
    return tuple(views.expand(x, shape) for x in tensors)


@replayed
def reshape(x: Any, /, shape: int | Sequence[int], *, copy: bool | None = None) -> Tensor:
    """The elements in another shape, of which one length may be -1. `copy=False` gives a view or raises."""
    source, lengths = as_tensor(x), views.several(shape)
    if copy is None:
        return views.reshape(source, lengths)
    return views.view(movement.clone(source) if copy else source, lengths)


@replayed
def expand_dims(x: Any, /, axis: int | Sequence[int] = 0) -> Tensor:
    """A view with a dimension of length 1 at each of these places of the result."""
    source, added = as_tensor(x), views.several(axis)
    rank = source.ndim + len(added)
    axes = views.axes_of(added, rank)
    return views.slice_view(source, tuple(None if n in axes else slice(None) for n in range(rank)))


@replayed
def squeeze(x: Any, /, axis: int | Sequence[int]) -> Tensor:
    """A view without these dimensions, which must have length 1."""
    source = as_tensor(x)
    axes = views.axes_of(views.several(axis), source.ndim)
    if any(source.shape[n] != 1 for n in axes):
        raise EinopsValueError(f"only a length of 1 can be squeezed out, not axis={axis} of the shape {source.shape}")
    return views.squeeze(source, axes)


@replayed
def permute_dims(x: Any, /, axes: Sequence[int]) -> Tensor:
    """A view whose dimension `k` is dimension `axes[k]` of `x`."""
    return views.permute(as_tensor(x), views.several(axes))


@replayed
def moveaxis(x: Any, source: int | Sequence[int], destination: int | Sequence[int], /) -> Tensor:
    """A view with some dimensions in new places, and the others in their order."""
    return views.movedim(as_tensor(x), source, destination)


@replayed
def flip(x: Any, /, *, axis: Axes = None) -> Tensor:
    """A view with these dimensions reversed, or all."""
    source = as_tensor(x)
    return joins.reversed_view(source, views.axes_of(axis, source.ndim))


@replayed
def unstack(x: Any, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    """A view of each slice of a dimension."""
    return views.unbind(as_tensor(x), axis)


@replayed
def concat(arrays: Iterable[Any], /, *, axis: int | None = 0) -> Tensor:
    """Join along a dimension that exists. With `axis=None`, join the flattened arrays."""
    pieces = list(map(as_tensor, arrays))
    return joins.concat([views.reshape(x, -1) for x in pieces] if axis is None else pieces, axis or 0)


@replayed
def cat(tensors: Iterable[Any], dim: int | None = None, *, axis: int | None = None) -> Tensor:
    """PyTorch's name for `concat`."""
    return joins.concat(list(map(as_tensor, tensors)), methods.dim_or_axis(dim, axis, 0))


@replayed
def stack(arrays: Iterable[Any], /, *, axis: int = 0) -> Tensor:
    """Join along a new dimension."""
    return joins.stack(list(map(as_tensor, arrays)), axis)


@replayed
def tile(x: Any, repetitions: Sequence[int], /) -> Tensor:
    """A copy that repeats the whole so many times along each of the last dimensions."""
    return joins.tile(as_tensor(x), views.several(repetitions))


@replayed
def roll(x: Any, /, shift: int | Sequence[int], *, axis: Axes = None) -> Tensor:
    """A copy with the elements moved on along these dimensions, or along the flattened array, and wrapped around."""
    return joins.roll(as_tensor(x), shift, axis)


@replayed
def repeat(x: Any, repeats: Any, /, *, axis: int | None = None) -> Tensor:
    """A copy with each slice of a dimension, or each element, repeated. `repeats` is one count, or one for each."""
    source = as_tensor(x) if axis is not None else views.reshape(as_tensor(x), -1)
    axis = views.axis_of(axis or 0, source.ndim)
    before, length, after = source.shape[:axis], source.shape[axis], source.shape[axis + 1 :]
    counts = engines.read(repeats, "repeat's shape") if isinstance(repeats, Tensor) else np.asarray(repeats)
    if counts.dtype.kind not in "iu" and counts.size:
        raise EinopsTypeError(f"the counts of repeat must be integers, not {counts.dtype}")
    if counts.shape not in ((), (1,), (length,)):
        raise EinopsValueError(f"a dimension of length {length} takes one count or one each, not {counts.shape}")
    if counts.size and (counts.min() < 0 or counts.sum(dtype=float) >= 2**62):
        raise EinopsValueError(f"repeat cannot make so many copies: {brief(counts)}")
    total = int(counts.sum())
    if counts.size == 1:
        copies = views.expand(views.unsqueeze(source, axis + 1), (*before, length, total, *after))
        return views.view(movement.clone(copies), (*before, length * total, *after))
    # A slice of the result comes from the slice whose number is how many runs have ended by then.
    ends = reductions.scan("sum", creation.tensor(counts, int, source.device), 0)
    marks = creation.full([total + 1], 0, int, source.device)
    marks = movement.scatter(marks, ends, creation.scalar(1, marks.dtype), 0, adds=True)
    positions = views.view(reductions.scan("sum", marks[:total], 0), (total, *(1,) * len(after)))
    return movement.gather(source, views.expand(positions, (*before, total, *after)), axis)
