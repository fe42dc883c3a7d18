"""Every computation on tensors, as a description that builds tensor IR from its operands' values.

A primitive holds no data and no sizes of its operands. It raises for operands that it refuses.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from math import prod
from typing import cast

from ..errors import EinopsTypeError, EinopsValueError
from ..ir import tensors as ir
from ..ir.scalars import REDUCTIONS
from ..ir.tensors import Value
from ..ir.types import BOOL, F32, I64, U64, DType, Shape, TensorType, bits_of
from ..ir.verifier import MATMUL_DTYPES
from ..pattern.einsum import contract
from .dtypes import promote, working
from .rows import FORMULAS, ROWS


class _Interned(type):
    """Making a primitive again costs one look-up."""

    __call__ = lru_cache(maxsize=4096)(type.__call__)


class Primitive(metaclass=_Interned):
    #: Equal primitives have equal keys. It is text, which native dispatch can compare.
    key: str

    def __post_init__(self) -> None:
        object.__setattr__(self, "key", repr(self))

    def build(self, *operands: Value) -> Sequence[Value]:
        """The results."""
        raise NotImplementedError

    def indexed(self, shapes: Sequence[Shape]) -> Shape:
        """The length that each operand of positions indexes. Those operands come second, third and so on."""
        return ()


def broadcast_shapes(*shapes: Shape) -> Shape:
    result = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for dimension, size in enumerate(shape, len(result) - len(shape)):
            if size != 1 and result[dimension] not in (1, size):
                raise EinopsValueError(f"the shapes {' and '.join(map(str, shapes))} do not broadcast together")
            result[dimension] = result[dimension] if size == 1 else size
    return tuple(result)


def stretch(x: Value, shape: Shape) -> Value:
    """Broadcast as NumPy does, with new dimensions in front."""
    if broadcast_shapes(x.type.shape, shape) != shape:
        raise EinopsValueError(f"values of shape {x.type.shape} do not broadcast to the shape {shape}")
    return ir.broadcast(ir.reshape(x, (1,) * (len(shape) - len(x.type.shape)) + x.type.shape), shape)


def sliced(x: Value, axis: int, key: slice) -> Value:
    part = ir.slice_of(x.type, [range(size)[key if n == axis else slice(None)] for n, size in enumerate(x.type.shape)])
    return ir.view(x, part.axes, part.position)


def constant(number: float, like: Value) -> Value:
    return ir.fill(like.type, bits_of(number, like.type.dtype))


def _row(name: str, *operands: Value) -> Value:
    if name not in FORMULAS:
        return ir.apply(ROWS[name], *operands)
    return cast(Value, FORMULAS[name](on_values, *operands))


class _OnValues:
    """The `f` of a formula whose operands are values of one shape and dtype."""

    def __getattr__(self, name: str) -> Callable[..., Value]:
        return partial(_row, name)


on_values = _OnValues()


@dataclass(frozen=True)
class Elementwise(Primitive):
    """A row of the scalar op table, with promotion and broadcasting. The operands at `weak` are Python numbers."""

    name: str
    weak: tuple[int, ...] = ()

    def types(self, dtypes: Sequence[DType]) -> tuple[list[DType], DType]:
        """What each operand is converted to, and the result's type."""
        row, first = ROWS[self.name], int(self.name == "where")
        if first and dtypes[0] != BOOL:
            raise EinopsTypeError(f"a condition or a mask must have the dtype bool, not {dtypes[0].numpy}")
        strong = [dtype for n, dtype in enumerate(dtypes) if n >= first and n not in self.weak]
        common = promote(strong, [dtypes[n] for n in self.weak if n >= first])
        if list(row.emit) == ["bool"]:
            common = BOOL
        elif common.is_integral and "int" not in row.emit and "float" in row.emit:
            common = F32
        inner = common if row.takes_halves else working(common)
        operands = [BOOL] * first + [inner] * (len(dtypes) - first)
        if not (result := row.result_type(operands)):
            raise EinopsTypeError(f"{self.name} does not take elements of type {common.numpy}")
        return operands, common if result == inner else result

    def build(self, *operands: Value) -> Sequence[Value]:
        dtypes, result = self.types([x.type.dtype for x in operands])
        shape = broadcast_shapes(*(x.type.shape for x in operands))
        converted = [ir.cast(stretch(x, shape), dtype) for x, dtype in zip(operands, dtypes)]
        return [ir.cast(_row(self.name, *converted), result)]


@dataclass(frozen=True)
class Copy(Primitive):
    """The same elements in new memory, converted if a dtype is given."""

    dtype: DType | None = None

    def build(self, *operands: Value) -> Sequence[Value]:
        (x,) = operands
        return [ir.cast(x, self.dtype or x.type.dtype)]


@dataclass(frozen=True)
class Full(Primitive):
    """One number, which is the operand, everywhere."""

    shape: Shape
    dtype: DType

    def build(self, *operands: Value) -> Sequence[Value]:
        return [ir.cast(stretch(operands[0], self.shape), self.dtype)]


@dataclass(frozen=True)
class Iota(Primitive):
    shape: Shape

    def build(self, *operands: Value) -> Sequence[Value]:
        return [ir.iota(self.shape)]


@dataclass(frozen=True)
class Reduce(Primitive):
    name: str
    axes: tuple[int, ...]
    keeps_dimensions: bool

    def build(self, *operands: Value) -> Sequence[Value]:
        (x,), reduction = operands, REDUCTIONS[self.name]
        shape = x.type.shape
        if not reduction.result_type(x.type.dtype):
            raise EinopsTypeError(f"{self.name} does not take elements of type {x.type.dtype.numpy}")
        if reduction.needs_elements and any(shape[axis] == 0 for axis in self.axes):
            raise EinopsValueError(f"{self.name} needs elements, but it is to reduce an empty dimension of {shape}")
        if not self.axes:
            return [ir.reduce(ir.reshape(x, (*shape, 1)), reduction, [len(shape)])]
        result = ir.reduce(x, reduction, self.axes)
        kept = [1 if axis in self.axes else size for axis, size in enumerate(shape)]
        return [ir.reshape(result, kept) if self.keeps_dimensions else result]


@dataclass(frozen=True)
class Scan(Primitive):
    name: str
    axis: int

    def build(self, *operands: Value) -> Sequence[Value]:
        return [ir.scan(operands[0], REDUCTIONS[self.name], self.axis)]


@dataclass(frozen=True)
class Concat(Primitive):
    axis: int

    def build(self, *operands: Value) -> Sequence[Value]:
        shapes, axis = [x.type.shape for x in operands], self.axis
        for shape in shapes:
            if len(shape) != len(shapes[0]) or any(
                a != b for n, (a, b) in enumerate(zip(shape, shapes[0])) if n != axis
            ):
                raise EinopsValueError(f"the shapes {shapes[0]} and {shape} differ outside dimension {axis}")
        dtype = promote(x.type.dtype for x in operands)
        return [ir.concat([ir.cast(x, dtype) for x in operands], axis)]


def length_like(size: int, positions: Value) -> Value:
    """A constant would be a part of the machine code. An iota's offset is an argument, so new sizes reuse a kernel."""
    return stretch(ir.reshape(sliced(ir.iota([size + 1]), 0, slice(size, None)), ()), positions.type.shape)


def from_the_start(positions: Value, size: int) -> Value:
    """A negative position counts from the end."""
    is_signed, positions = positions.type.dtype.kind == "int", ir.cast(positions, I64)
    if not is_signed:
        return positions
    is_negative = _row("less", positions, constant(0, positions))
    return _row("where", is_negative, _row("add", positions, length_like(size, positions)), positions)


@dataclass(frozen=True)
class Gather(Primitive):
    """The operands are the source and the positions, which are as long as it is outside `axis`."""

    axis: int

    def build(self, *operands: Value) -> Sequence[Value]:
        source, positions = operands
        return [ir.gather(source, from_the_start(positions, source.type.shape[self.axis]), self.axis)]

    def indexed(self, shapes: Sequence[Shape]) -> Shape:
        return (shapes[0][self.axis],)


@dataclass(frozen=True)
class Scatter(Primitive):
    """The operands are the target, the positions, and values that broadcast to the positions."""

    axis: int
    adds: bool

    def build(self, *operands: Value) -> Sequence[Value]:
        target, positions, values = operands
        dtype = target.type.dtype
        inner = working(dtype) if self.adds else dtype
        values = ir.cast(ir.cast(stretch(values, positions.type.shape), dtype), inner)
        positions = from_the_start(positions, target.type.shape[self.axis])
        return [ir.cast(ir.scatter(ir.cast(target, inner), positions, values, self.axis, adds=self.adds), dtype)]

    def indexed(self, shapes: Sequence[Shape]) -> Shape:
        return (shapes[0][self.axis],)


@dataclass(frozen=True)
class CheckBounds(Primitive):
    """Raises IndexError when it runs, unless every position lies in an axis of this size. Nothing reads its result."""

    size: int
    wraps: bool

    def build(self, *operands: Value) -> Sequence[Value]:
        if not self.size:
            raise IndexError("every index is out of bounds for an axis of length 0")
        worst = self._worst(ir.reshape(operands[0], [operands[0].type.size]))
        return ir.call("check_bounds", [worst, worst], [TensorType(BOOL, ())], size=self.size, wraps=self.wraps)

    def _worst(self, positions: Value) -> Value:
        """A position that is out of bounds, if any is. As an unsigned number, one that is too low is the highest."""
        if positions.type.dtype.kind == "uint":
            return ir.reduce(positions, REDUCTIONS["max"], [0])
        positions, below = ir.cast(positions, I64), self.size * self.wraps
        from_lowest = ir.cast(_row("add", positions, length_like(below, positions)), U64)
        highest = ir.cast(ir.reduce(from_lowest, REDUCTIONS["max"], [0]), I64)
        return _row("subtract", highest, length_like(below, highest))


@dataclass(frozen=True)
class TruePositions(Primitive):
    """The row-major positions of a mask's true elements, of which there are `count`."""

    count: int

    def build(self, *operands: Value) -> Sequence[Value]:
        mask = ir.reshape(operands[0], [operands[0].type.size])
        ranks = ir.scan(mask, REDUCTIONS["sum"], 0)
        places = _row("where", mask, ranks, constant(0, ranks))  # place 0 takes every false element
        slots = ir.fill(TensorType(I64, (self.count + 1,)), 0)
        found = ir.scatter(slots, places, ir.iota(mask.type.shape), 0, adds=False)
        return [sliced(found, 0, slice(1, None))]


@dataclass(frozen=True)
class MatMul(Primitive):
    """`@`, with NumPy's rules for vectors and for batches."""

    uses_blas: bool = True

    def build(self, *operands: Value) -> Sequence[Value]:
        first, second = (x.type.shape for x in operands)
        if not first or not second or first[-1] != second[-min(len(second), 2)]:
            raise EinopsValueError(f"matrices of the shapes {first} and {second} cannot be multiplied")
        batch, inner = broadcast_shapes(first[:-2], second[:-2]), first[-1]
        rows, columns = first[-2:-1], second[-1:] if len(second) > 1 else ()
        dtype, m, n = promote(x.type.dtype for x in operands), prod(rows), prod(columns)
        left, right = (ir.cast(x, working(dtype)) for x in operands)
        left = stretch(ir.reshape(left, (*first[:-2], m, inner)), (*batch, m, inner))
        right = stretch(ir.reshape(right, (*second[:-2], inner, n)), (*batch, inner, n))
        if self.uses_blas and working(dtype) in MATMUL_DTYPES and left.type.size and right.type.size:
            product = ir.matmul(left, right)
        else:
            shared = tuple(range(3, 3 + len(batch)))
            (product,) = Contract(((*shared, 0, 2), (*shared, 2, 1)), (*shared, 0, 1)).build(left, right)
        return [ir.cast(ir.reshape(product, (*batch, *rows, *columns)), dtype)]


@dataclass(frozen=True)
class Contract(Primitive):
    """An einsum. Numbers label the dimensions: none stands twice in an operand, and each has one length."""

    inputs: tuple[tuple[int, ...], ...]
    output: tuple[int, ...]

    def build(self, *operands: Value) -> Sequence[Value]:
        sizes = {f"i{n}": size for x, labels in zip(operands, self.inputs) for n, size in zip(labels, x.type.shape)}
        dtype, output = promote(x.type.dtype for x in operands), [f"i{n}" for n in self.output]
        if 0 in sizes.values():
            return [ir.fill(TensorType(dtype, tuple(sizes[name] for name in output)), 0)]
        terms = []
        for x, labels in zip(operands, self.inputs):
            names = [f"i{n}" for n in labels if sizes[f"i{n}"] != 1]
            terms.append(ir.cast(ir.reshape(x, [sizes[name] for name in names], names), working(dtype)))
        return [ir.cast(contract(terms, output, sizes), dtype)]


@dataclass(frozen=True)
class Call(Primitive):
    """A function of `ir.library`, with the shape and dtype of each result."""

    function: str
    results: tuple[tuple[Shape, DType], ...]
    options: tuple[tuple[str, int], ...]

    def build(self, *operands: Value) -> Sequence[Value]:
        types = [TensorType(dtype, shape) for shape, dtype in self.results]
        return ir.call(self.function, operands, types, **dict(self.options))


class Draw(Call):
    """Random numbers. The function gives them in a line, which is laid out in the result's shape."""

    def build(self, *operands: Value) -> Sequence[Value]:
        ((shape, dtype),) = self.results
        (line,) = ir.call(self.function, [], [TensorType(dtype, (prod(shape),))], **dict(self.options))
        return [ir.reshape(line, shape)]


def results_of(primitive: Primitive, operands: Sequence[Value], out: TensorType | None = None) -> Sequence[Value]:
    """The primitive's values. One that goes to `out` is broadcast and converted to it."""
    results = primitive.build(*operands)
    if out is None:
        return results
    return [ir.cast(stretch(results[0], out.shape), out.dtype)]
