"""Primitives that others could spell, but only in several calls and several passes over memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from ..errors import EinopsTypeError, EinopsValueError
from ..ir import tensors as ir
from ..ir.tensors import Value
from ..ir.types import BOOL, F32, Shape
from .dtypes import working
from .primitives import (
    Concat,
    Elementwise,
    Primitive,
    Reduce,
    broadcast_shapes,
    from_the_start,
    length_like,
    on_values,
    sliced,
    stretch,
)
from .storage import reach


@dataclass(frozen=True)
class Softmax(Primitive):
    axes: tuple[int, ...]
    is_logarithm: bool

    def build(self, *operands: Value) -> Sequence[Value]:
        (x,), f = operands, on_values
        dtype = x.type.dtype if x.type.dtype.is_inexact else F32
        if dtype.kind == "complex":
            raise EinopsTypeError(f"softmax does not take elements of type {dtype.numpy}")
        if not x.type.size:
            return [ir.cast(x, dtype)]
        x = ir.cast(x, working(dtype))
        shifted = f.subtract(x, stretch(Reduce("max", self.axes, True).build(x)[0], x.type.shape))
        weights = f.exp(shifted)
        (total,) = Reduce("sum", self.axes, True).build(weights)
        if self.is_logarithm:
            return [ir.cast(f.subtract(shifted, stretch(f.log(total), x.type.shape)), dtype)]
        return [ir.cast(f.divide(weights, stretch(total, x.type.shape)), dtype)]


@dataclass(frozen=True)
class ScaledReduce(Reduce):
    """A reduction of the first operand, times the second, which is one number."""

    def build(self, *operands: Value) -> Sequence[Value]:
        x, factor = operands
        return Elementwise("multiply").build(*super().build(x), factor)


@dataclass(frozen=True)
class MaskedFill(Primitive):
    """The operands are a tensor, a mask, and the values that replace its elements where the mask is true."""

    def build(self, *operands: Value) -> Sequence[Value]:
        shape = broadcast_shapes(*(x.type.shape for x in operands))
        x, mask, values = (stretch(operand, shape) for operand in operands)
        if mask.type.dtype != BOOL:
            raise EinopsTypeError(f"a mask must have the dtype bool, not {mask.type.dtype.numpy}")
        return Elementwise("where").build(mask, ir.cast(values, x.type.dtype), x)


@dataclass(frozen=True)
class Stack(Primitive):
    axis: int

    def build(self, *operands: Value) -> Sequence[Value]:
        shape = operands[0].type.shape
        if other := next((x for x in operands if x.type.shape != shape), None):
            raise EinopsValueError(f"tensors of the shapes {shape} and {other.type.shape} do not stack")
        return Concat(self.axis).build(
            *(ir.reshape(x, (*shape[: self.axis], 1, *shape[self.axis :])) for x in operands)
        )


@dataclass(frozen=True)
class Roll(Primitive):
    #: Each is an axis and a distance.
    shifts: tuple[tuple[int, int], ...]
    #: The one axis is that of the flattened operand.
    is_flat: bool

    def build(self, *operands: Value) -> Sequence[Value]:
        (source,) = operands
        x = ir.reshape(source, [source.type.size]) if self.is_flat else source
        for axis, distance in self.shifts:
            if source.type.size and (cut := -distance % x.type.shape[axis]):
                x = ir.concat([sliced(x, axis, slice(cut, None)), sliced(x, axis, slice(cut))], axis)
        return [ir.reshape(x, source.type.shape)]


@dataclass(frozen=True)
class Ravel(Primitive):
    """From positions in each of several dimensions, which broadcast together, to row-major positions."""

    sizes: Shape

    def build(self, *operands: Value) -> Sequence[Value]:
        try:
            shape = broadcast_shapes(*(x.type.shape for x in operands))
        except ValueError as error:
            raise IndexError(f"as indices, {error}") from None
        total, *rest = (from_the_start(stretch(x, shape), size) for x, size in zip(operands, self.sizes))
        for positions, size in zip(rest, self.sizes[1:]):
            total = on_values.add(on_values.multiply(total, length_like(size, total)), positions)
        return [total]


@dataclass(frozen=True)
class Locate(Primitive):
    """From row-major positions in the dimensions `start:stop` of a layout, to the elements of the slices there.

    The result has each one's distance from the layout's lowest element. The strides are in elements.
    """

    shape: Shape
    strides: Shape
    start: int
    stop: int

    def build(self, *operands: Value) -> Sequence[Value]:
        (positions,), f = operands, on_values
        before, run, after = self.shape[: self.start], self.shape[self.start : self.stop], self.shape[self.stop :]
        parts = ir.iota([prod(before), 1, 1]), ir.reshape(positions, (positions.type.size, 1)), ir.iota([prod(after)])
        (rest,) = Ravel((prod(before), prod(run), prod(after))).build(*parts)
        places = length_like(-reach(self.shape, self.strides)[0], rest)
        for size, stride in zip(self.shape[::-1], self.strides[::-1]):
            length = length_like(size, rest)
            distance = f.multiply(f.remainder(rest, length), length_like(abs(stride), rest))
            places, rest = (f.subtract if stride < 0 else f.add)(places, distance), f.floor_divide(rest, length)
        return [ir.reshape(places, (*before, *positions.type.shape, *after))]


@dataclass(frozen=True)
class Take(Primitive):
    """Whole slices of the first operand. Each other one has the positions for a dimension, from `axis` on."""

    axis: int

    def build(self, *operands: Value) -> Sequence[Value]:
        (source, *arrays), end = operands, self.axis + len(operands) - 1
        before, run, after = (source.type.shape[part] for part in np.s_[: self.axis, self.axis : end, end:])
        (positions,) = Ravel(run).build(*arrays)
        count = positions.type.size
        line = stretch(ir.reshape(positions, (count, *(1,) * len(after))), (*before, count, *after))
        taken = ir.gather(ir.reshape(source, (*before, prod(run), *after)), line, self.axis)
        return [ir.reshape(taken, (*before, *positions.type.shape, *after))]

    def indexed(self, shapes: Sequence[Shape]) -> Shape:
        return shapes[0][self.axis : self.axis + len(shapes) - 1]
