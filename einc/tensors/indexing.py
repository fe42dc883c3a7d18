"""Indexing and assignment as NumPy defines them, and PyTorch's methods that take positions or masks."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import EinopsTypeError, EinopsValueError, brief
from ..ir.types import Shape
from . import creation, direct, engines, graph, joins, movement, selections, tensor, views
from .cpu import wrap
from .elementwise import apply
from .fused import MaskedFill
from .primitives import broadcast_shapes
from .replay import replayed, replayed_with_numbers, taping
from .views import view_of

if TYPE_CHECKING:
    from .tensor import Tensor

_BASIC = frozenset([int, slice, type(None), type(...)])


def _basic_view(x: Tensor, key: Any) -> Tensor | None:
    """None if the key has anything but integers, slices, None and an ellipsis."""
    if key.__class__ is not tuple:
        key = (key,)
    if not _BASIC.issuperset(map(type, key)):
        return None
    return view_of(x, x._array[key if ... in key else (*key, ...)])


def get_item(x: Tensor, key: Any) -> Tensor:
    kind = key.__class__
    if kind is int or kind is slice:
        return view_of(x, x._array[key, ...])
    parts: tuple[Any, ...] = (key,)
    if kind is not tensor.Tensor:
        if (view := _basic_view(x, key)) is not None:
            return view
        parts = _parts(key)
    elif key._array.dtype.kind == "b" and _is_leading_mask(x, key):  # only the second step can have a replay
        return _take_flat(x, key._array.ndim, movement.true_positions(key, "a boolean mask"))
    result = _selected(x, parts)
    if (recorder := engines.recorder.get()) and result._storage is not x._storage:
        recorder.note_selected(x, key, result)
    return result


def _is_leading_mask(x: Tensor, mask: Tensor) -> bool:
    shape = mask._array.shape
    return bool(shape) and shape == x._array.shape[: len(shape)] and mask._storage.engine is x._storage.engine


@replayed
def _selected(x: Tensor, parts: tuple[Any, ...]) -> Tensor:
    view = _basic_view(x, parts)
    return selections.Selection(x, parts).read() if view is None else view


@replayed
def _take_flat(x: Tensor, rank: int, positions: Tensor) -> Tensor:
    """At row-major positions in so many leading dimensions."""
    return movement.take(views.flatten(x, 0, rank - 1), 0, positions)


def set_item(x: Tensor, key: Any, value: Any) -> None:
    if isinstance(value, (list, tuple)):
        value = creation.tensor(value, x.dtype, x.device)
    kind = key.__class__
    if x._node is not None and x._base is None:  # a replay can give an argument a new node, but not its base
        _set_selected(x, _parts(key), value)
    elif kind is int or kind is slice:
        movement.assign(view_of(x, x._array[key, ...]), value)
    elif kind is not tensor.Tensor and (view := _basic_view(x, key)) is not None:
        movement.assign(view, value)
    else:
        _set_selected(x, (key,) if kind is tensor.Tensor else _parts(key), value)


@replayed_with_numbers
def _set_selected(x: Tensor, parts: tuple[Any, ...], value: Any) -> None:
    if (view := _basic_view(x, parts)) is not None:
        movement.assign(view, value)
    else:
        selections.Selection(x, parts).write(creation.scalar(value, x.dtype))
        if recorder := engines.recorder.get():
            recorder.note_assigned(x, value)


def _parts(key: Any) -> tuple[Any, ...]:
    """The key with a tensor for each array, list and truth value."""
    return tuple(map(_part, key if isinstance(key, tuple) else (key,)))


def _part(part: Any) -> Any:
    if type(part) in _BASIC or type(part) is tensor.Tensor:
        return part
    if not isinstance(part, (tensor.Tensor, np.bool_, bool, list, tuple, range)) and not creation.is_borrowed(part):
        if not hasattr(part, "__index__"):
            raise IndexError(f"an index is an integer, a slice, None, ... or a tensor, not {brief(repr(part))}")
        if not getattr(part, "ndim", 0):
            return operator.index(part)
    positions = creation.held(part)
    return movement.cast(positions, int) if isinstance(part, (list, tuple, range)) and not positions.size else positions


def _vector(x: Tensor, dim: int, index: Any) -> tuple[int, Tensor]:
    """A dimension's number, and a vector of positions that lie in it."""
    axis, positions = views.axis_of(dim, x._array.ndim), creation.held(index)
    if positions._array.ndim > 1:
        raise IndexError(f"the index must be a vector of positions, not of shape {positions.shape}")
    movement.check_bounds(positions, x._array.shape[axis], wraps=False)
    return axis, positions if positions._array.ndim else views.unsqueeze(positions, 0)


@replayed
def index_select(x: Tensor, dim: int, index: Any) -> Tensor:
    """The slices of a dimension at a vector of positions."""
    if not x._array.ndim:
        return views.of_vector(index_select, x, dim, index)
    axis, positions = _vector(x, dim, index)
    return movement.take(x, axis, positions)


@replayed
def index_add_(x: Tensor, dim: int, index: Any, source: Any, *, alpha: Any = 1) -> Tensor:
    """`self[:, index[j]] += alpha * source[:, j]` for each `j`, if `dim` is 1."""
    (axis, positions), values = _vector(x, dim, index), creation.as_tensor(source)
    spread = movement.spread_positions(positions, x.shape, axis)
    if values.shape != spread.shape:
        raise EinopsValueError(f"the source has the shape {values.shape}, but the index selects {spread.shape}")
    is_scaled = type(alpha) is not int or alpha != 1
    return movement.scatter_into(x, spread, values * alpha if is_scaled else values, axis, adds=True)


@replayed
def index_add(x: Tensor, dim: int, index: Any, source: Any, *, alpha: Any = 1) -> Tensor:
    """`index_add_` on a copy."""
    return index_add_(movement.clone(x), dim, index, source, alpha=alpha)


@replayed
def take(x: Tensor, index: Any) -> Tensor:
    """The elements at these row-major positions, in the shape of `index`."""
    positions = creation.held(index)
    movement.check_bounds(positions, x._array.size)
    return _take_flat(x, x.ndim, positions)


def _corner(x: Tensor, positions: Tensor, axis: int | None) -> Tensor:
    """The part of `x` that the positions cover, with all of `axis`."""
    shape, wanted = x._array.shape, positions._array.shape
    if wanted != shape and axis is not None and axis < len(wanted):
        wanted = (*wanted[:axis], shape[axis], *wanted[axis + 1 :])
    if wanted == shape:
        return x
    if len(shape) != len(wanted) or any(map(operator.lt, shape, wanted)):
        raise EinopsValueError(f"an index of shape {positions.shape} does not lie within the shape {shape}")
    return views.slice_view(x, tuple(map(slice, wanted)))


@replayed
def gather(x: Tensor, dim: int, index: Any) -> Tensor:
    """`self[i, index[i, j, k], k]` for each element of the index, if `dim` is 1."""
    if not x._array.ndim:
        positions = creation.held(index)
        return views.view(gather(views.unsqueeze(x, 0), dim, views.flatten(positions)), positions.shape)
    axis, positions = views.axis_of(dim, x._array.ndim), creation.held(index)
    source = _corner(x, positions, axis)
    movement.check_bounds(positions, x._array.shape[axis], wraps=False)
    return movement.gather(source, positions, axis)


def _scatter(x: Tensor, dim: int, index: Any, src: Any, *, adds: bool) -> Tensor:
    if not x._array.ndim:
        _scatter(views.unsqueeze(x, 0), dim, views.flatten(creation.held(index)), src, adds=adds)
        return x
    axis, positions = views.axis_of(dim, x._array.ndim), creation.held(index)
    values = src if type(src) is tensor.Tensor and src._array.ndim else creation.scalar(src, x.dtype)
    target, values = _corner(x, positions, axis), _corner(values, positions, None) if values._array.ndim else values
    movement.check_bounds(positions, x._array.shape[axis], wraps=False)
    movement.scatter_into(target, positions, values, axis, adds=adds)
    return x


@replayed
def scatter_add_(x: Tensor, dim: int, index: Any, src: Any) -> Tensor:
    """`self[i, index[i, j, k], k] += src[i, j, k]` for each element of the index, if `dim` is 1."""
    return _scatter(x, dim, index, src, adds=True)


@replayed
def scatter_(x: Tensor, dim: int, index: Any, src: Any = None, *, value: Any = None) -> Tensor:
    """`self[i, index[i, j, k], k] = src[i, j, k]` for each element of the index in order, if `dim` is 1."""
    if (src is None) == (value is None):
        raise EinopsTypeError("scatter takes src or value, and not both")
    return _scatter(x, dim, index, value if src is None else src, adds=False)


@replayed
def scatter_add(x: Tensor, dim: int, index: Any, src: Any) -> Tensor:
    """`scatter_add_` on a copy."""
    return scatter_add_(movement.clone(x), dim, index, src)


@replayed
def scatter(x: Tensor, dim: int, index: Any, src: Any = None, *, value: Any = None) -> Tensor:
    """`scatter_` on a copy."""
    return scatter_(movement.clone(x), dim, index, src, value=value)


def masked_select(x: Tensor, mask: Any) -> Tensor:
    """A vector of the elements where a mask is true. The two broadcast."""
    mask = creation.as_tensor(mask)
    if not selections.is_mask(mask):
        raise EinopsTypeError(f"a mask must have the dtype bool, not {mask.dtype}")
    if mask._array.shape != x._array.shape:
        shape = broadcast_shapes(x.shape, mask.shape)
        x, mask = views.expand(x, shape), views.expand(mask, shape)
    return get_item(x, mask)


def _one_number(value: Any, x: Tensor) -> Tensor:
    number = creation.scalar(value, x._array.dtype)
    if number._array.ndim:
        raise EinopsValueError(f"masked_fill takes one number, not a tensor of shape {number.shape}")
    return number


def _fill_rule(g: Tensor, wanted: Sequence[bool], mask: Tensor) -> Sequence[Tensor | None]:
    return apply("where", mask, 0, g) if wanted[0] else None, apply("where", mask, g, 0) if wanted[1] else None


@replayed_with_numbers
def masked_fill(x: Tensor, mask: Any, value: Any) -> Tensor:
    """A copy with one number wherever a mask is true. The two broadcast."""
    mask, number = creation.held(mask), _one_number(value, x)
    return graph.record(engines.compute(MaskedFill(), x, mask, number), (x, number), _fill_rule, mask)


@replayed_with_numbers
def masked_fill_(x: Tensor, mask: Any, value: Any) -> Tensor:
    """`masked_fill` in place."""
    mask, number = creation.held(mask), _one_number(value, x)
    if mask._array.ndim > x._array.ndim:
        raise EinopsValueError(f"a mask of shape {mask.shape} does not broadcast to the shape {x.shape}")
    if (x._storage.is_tracked or number._storage.is_tracked) and movement.is_recorded_write(x, number):
        return movement.assign(x, masked_fill(x, mask, number))
    return engines.run(MaskedFill(), (x, mask, number), x)[0]


def nonzero(x: Tensor, *, as_tuple: bool = False) -> Any:
    """A row of coordinates for each element that is not zero, or a vector for each dimension."""
    mask = x if x._array.dtype.kind == "b" else movement.cast(graph.detach(x), bool)
    is_eager = not engines.recorder.get() and not taping.get()
    if is_eager and not as_tuple and (rows := direct.coordinates(mask._array)) is not None:
        return wrap(rows)
    return _coordinates(movement.true_positions(mask, "nonzero"), x._array.shape, as_tuple)


@replayed
def _coordinates(flat: Tensor, shape: Shape, as_tuple: bool) -> Any:
    coordinates: list[Tensor] = []
    for size in reversed(shape[1:]):
        coordinates, flat = [flat % max(size, 1), *coordinates], flat // max(size, 1)
    if as_tuple:
        return flat, *coordinates
    return views.narrow(joins.stack([flat, *coordinates], 1), 1, 0, len(shape))
