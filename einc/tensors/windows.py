"""The gradients of reading and writing through a view, from nothing but where it lies in its base."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple

from ..ir.memory import Array, address_of
from ..ir.types import Shape, dense_strides
from . import creation, movement, reductions, views
from .storage import overlaps_itself, reach

if TYPE_CHECKING:
    from .graph import Rule
    from .tensor import Tensor


class Window(NamedTuple):
    """A view's place in its base, none of whose elements share an address. It keeps no memory alive."""

    shape: Shape
    strides: Shape
    base_shape: Shape
    base_strides: Shape
    offset: int
    itemsize: int

    def view_rule(self, g: Tensor, wanted: Sequence[bool]) -> Sequence[Tensor]:
        """Each element of the base gets the sum over the elements of the view that show it."""
        if 0 in self.shape:
            return [creation.full(self.base_shape, 0, g.dtype, g.device)]
        if repeated := tuple(n for n, size in enumerate(self.shape) if size > 1 and not self.strides[n]):
            g = reductions.reduce("sum", g, repeated, keepdims=True)
        if overlaps_itself(g.shape, self.strides):
            memory = self._memory(g)
            positions = self._view_in(creation.iota(memory.shape, g.device), g.shape)
            memory = movement.scatter(memory, views.reshape(positions, -1), views.reshape(g, -1), 0, adds=True)
        elif g.size == self._span:
            memory = self._in_memory_order(g)
        else:
            memory = self._memory(g)
            movement.assign(self._view_in(memory, g.shape), g)
        return [self._base_in(memory)]

    def add_rule(self, total: Tensor, g: Tensor) -> bool:
        """Add the view's gradient to the base's in place, if that can be done. `total` is in C order."""
        if not self._is_dense or 0 in self.shape or overlaps_itself(self.shape, self.strides):
            return False
        self._view_in(views.view(total, -1), self.shape).add_(g)
        return True

    def write_rule(self, g: Tensor, wanted: Sequence[bool]) -> Sequence[Tensor | None]:
        """The old base gets the gradient outside the view, and the written values get the one inside."""
        if self._is_dense:
            memory = views.reshape(g, -1)
            memory = movement.clone(memory) if wanted[0] or not memory.is_contiguous() else memory
        else:
            memory = self._memory(g)
            movement.assign(self._base_in(memory), g)
        inside = self._view_in(memory, self.shape)
        if not wanted[0]:
            return None, inside
        written = movement.clone(inside) if wanted[1] else None
        movement.assign(inside, 0)
        return self._base_in(memory), written

    @property
    def _is_dense(self) -> bool:
        return self.base_strides == dense_strides(self.base_shape, self.itemsize) or not prod(self.base_shape)

    @property
    def _span(self) -> int:
        low, high = reach(self.base_shape, self.base_strides)
        return (high - low) // self.itemsize + 1

    def _memory(self, g: Tensor) -> Tensor:
        """A zero for each element from the base's lowest to its highest."""
        return creation.full((self._span,), 0, g.dtype, g.device)

    def _in_memory_order(self, g: Tensor) -> Tensor:
        """The same for a view that covers it all, which needs no zeros and often no copy."""
        forwards = views.slice_view(g, tuple(slice(None, None, -1 if stride < 0 else 1) for stride in self.strides))
        order = sorted(range(g.ndim), key=lambda n: -abs(self.strides[n]))
        return views.reshape(views.permute(forwards, order), -1)

    def _view_in(self, memory: Tensor, shape: Sequence[int]) -> Tensor:
        return self._lay_over(memory, shape, self.strides, self.offset)

    def _base_in(self, memory: Tensor) -> Tensor:
        if self._is_dense:
            return views.reshape(memory, self.base_shape)
        return self._lay_over(memory, self.base_shape, self.base_strides, 0)

    def _lay_over(self, memory: Tensor, shape: Sequence[int], strides: Sequence[int], offset: int) -> Tensor:
        step, start = memory._array.strides[0], offset - reach(self.base_shape, self.base_strides)[0]
        scaled = [stride // self.itemsize * step for stride in strides]
        return views.strided(memory, shape, scaled, start // self.itemsize * step)


class Rules(NamedTuple):
    """The methods of a `Window`. Equal windows give the very same ones, which is how a replay knows them."""

    view: Rule
    write: Rule
    add: Callable[[Tensor, Tensor], bool]


def rules_of(view: Array, base: Array) -> Rules:
    offset = address_of(view) - address_of(base)
    return _rules(view.shape, view.strides, base.shape, base.strides, offset, base.itemsize)


@lru_cache(maxsize=1024)
def _rules(*fields: Any) -> Rules:
    window = Window(*fields)
    return Rules(window.view_rule, window.write_rule, window.add_rule)
