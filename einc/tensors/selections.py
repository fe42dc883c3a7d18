"""Advanced indexing in full: any mix of integers, slices, tensors of positions and masks."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import TYPE_CHECKING, Any

from ..errors import EinopsValueError
from ..ir.types import Shape
from . import engines, indexing, movement, tensor, views
from .primitives import broadcast_shapes

if TYPE_CHECKING:
    from .tensor import Tensor


def is_mask(part: Any) -> bool:
    return isinstance(part, tensor.Tensor) and part._array.dtype.kind == "b"


class Selection:
    """A view with the indexed dimensions side by side, and positions in their merged run."""

    def __init__(self, x: Tensor, parts: Sequence[Any]) -> None:
        for part in parts:
            if isinstance(part, tensor.Tensor) and part.dtype.kind not in "biu":
                raise IndexError(f"a tensor that is an index holds integers or bools, not {part.dtype}")
        widths = [part.ndim if is_mask(part) else int(part is not None and part is not ...) for part in parts]
        if sum(widths) > x.ndim or sum(part is ... for part in parts) > 1:
            raise IndexError(f"too many indices for a tensor of shape {x.shape}")
        basic: list[Any] = []
        indexed: list[int] = []
        #: Each array of the key, and the lengths of the dimensions that it indexes.
        self._arrays: list[tuple[Tensor, tuple[int, ...]]] = []
        rank = axis = 0
        for part, width in zip(parts, widths):
            if isinstance(part, tensor.Tensor):
                sizes = x.shape[axis : axis + width]
                if is_mask(part) and any(own not in (size, 0) for own, size in zip(part.shape, sizes)):
                    raise IndexError(f"a mask of shape {part.shape} does not match the dimensions {sizes}")
                self._arrays.append((part, sizes := part.shape if is_mask(part) else sizes))
                indexed += range(rank, rank + max(width, 1))
                basic += [slice(size) for size in sizes] or [None]
            elif part is ...:
                basic += [slice(None)] * (width := x.ndim - sum(widths))
            else:
                basic.append(part)
            axis, rank = axis + width, sum(type(entry) is not int for entry in basic)
        view = views.slice_view(x, tuple(basic))
        # As in NumPy, the new dimensions come first if anything stands between the arrays and integers of the key.
        advanced = [n for n, part in enumerate(parts) if type(part) is int or isinstance(part, tensor.Tensor)]
        self._axis = indexed[0] if advanced[-1] - advanced[0] < len(advanced) else 0
        others = [n for n in range(view.ndim) if n not in indexed]
        self._view = views.permute(view, [*others[: self._axis], *indexed, *others[self._axis :]])
        shape, end = self._view.shape, self._axis + len(indexed)
        self._before, self._run, self._after = shape[: self._axis], shape[self._axis : end], shape[end:]

    def _positions(self) -> tuple[Shape, list[Tensor]]:
        """The length of each dimension that an array indexes, where a mask's are one, and the checked positions."""
        arrays = [movement.true_positions(a, "a boolean mask") if is_mask(a) else a for a, _ in self._arrays]
        for positions, (given, sizes) in zip(arrays, self._arrays):
            if positions is given and all(other.size for other in arrays):
                movement.check_bounds(positions, sizes[0])
        device = self._view.device
        return tuple(prod(sizes) for _, sizes in self._arrays), [movement.to_device(a, device) for a in arrays]

    def read(self) -> Tensor:
        sizes, arrays = self._positions()
        return movement.take(views.reshape(self._view, (*self._before, *sizes, *self._after)), self._axis, *arrays)

    def write(self, values: Tensor) -> None:
        (first, _), *more = self._arrays
        if not more and is_mask(first) and not values.ndim:  # no shape depends on the data
            mask = views.reshape(first, (*self._run, *(1,) * len(self._after)))
            indexing.masked_fill_(self._view, movement.to_device(mask, self._view.device), values)
            return
        view, positions = self._view, movement.ravel(*self._positions())
        shape = (*self._before, *positions.shape, *self._after)
        while values.ndim > len(shape) and values.shape[0] == 1:
            values = views.along(values, 0, 0)
        if values.ndim and broadcast_shapes(values.shape, shape) != shape:
            raise EinopsValueError(f"values of shape {values.shape} do not broadcast to the shape {shape}")
        run = self._axis, self._axis + len(self._run)
        is_located = movement.is_unmergeable(view, *run) and not movement.is_recorded_write(view, values)
        if is_located and (found := movement.located(view, *run, positions)):
            engines.check_writable(view)
            merged, spread, axis = found[0], views.view(found[1], -1), 0
        else:
            merged, axis = views.reshape(view, (*self._before, prod(self._run), *self._after)), self._axis
            spread = movement.spread_positions(positions, merged.shape, axis)
        if values.ndim:
            values = views.reshape(views.expand(values, shape), spread.shape)
        if merged._storage is view._storage:
            movement.scatter_into(merged, spread, values, axis, adds=False)
        else:
            movement.assign(view, views.view(movement.scatter(merged, spread, values, axis, adds=False), view.shape))
