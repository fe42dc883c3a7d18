"""The tensor level: pure SSA over whole arrays, with concrete shapes and dtypes."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, replace

from .index import Index, Var, fresh_variables, ravel, unravel
from .scalars import CAST, Reduction, ScalarOp
from .types import I64, Buffer, DType, Shape, TensorType, dense_strides


@dataclass(frozen=True, slots=True)
class Input:
    buffer: Buffer


@dataclass(frozen=True, slots=True)
class Fill:
    """Every element has these bytes, read as a little-endian number. Unlike values, bits tell -0 from 0."""

    bits: int


@dataclass(frozen=True, slots=True)
class Iota:
    """Each element is its own row-major position."""


# A view op is a function on indices: `source` takes coordinates in the result to coordinates in the operand.


@dataclass(frozen=True, slots=True)
class Reshape:
    def source(self, coordinates: Sequence[Index], result: Shape, operand: Shape) -> Sequence[Index]:
        if [size for size in result if size != 1] != [size for size in operand if size != 1]:
            return unravel(ravel(coordinates, result), operand)
        moving = iter([coordinate for coordinate, size in zip(coordinates, result) if size != 1])
        return [Index() if size == 1 else next(moving) for size in operand]


@dataclass(frozen=True, slots=True)
class Transpose:
    """Dimension `k` of the result is dimension `order[k]` of the operand."""

    order: tuple[int, ...]

    def source(self, coordinates: Sequence[Index], result: Shape, operand: Shape) -> Sequence[Index]:
        return [coordinates[self.order.index(dimension)] for dimension in range(len(operand))]


@dataclass(frozen=True, slots=True)
class Broadcast:
    """Stretch dimensions of length 1. The rank stays the same."""

    def source(self, coordinates: Sequence[Index], result: Shape, operand: Shape) -> Sequence[Index]:
        return [Index() if size == 1 else coordinate for coordinate, size in zip(coordinates, operand)]


@dataclass(frozen=True, slots=True)
class View:
    """Any chain of views, slices and diagonals: `result[axes]` is the operand's row-major element `position`."""

    axes: tuple[Var, ...]
    position: Index

    def source(self, coordinates: Sequence[Index], result: Shape, operand: Shape) -> Sequence[Index]:
        return unravel(self.position.substitute(dict(zip(self.axes, coordinates))), operand)


@dataclass(frozen=True, slots=True)
class Map:
    """Apply a scalar op to operands of one shape."""

    scalar: ScalarOp


@dataclass(frozen=True, slots=True)
class Reduce:
    """Fold the dimensions in `axes` away. A position counts through them in row-major order."""

    reduction: Reduction
    axes: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class MatMul:
    """`[..., m, k] @ [..., k, n]` with equal batch dimensions. A library does the work."""


@dataclass(frozen=True, slots=True)
class Scan:
    """The running sum or product along one dimension."""

    reduction: Reduction
    axis: int


@dataclass(frozen=True, slots=True)
class Concat:
    axis: int


@dataclass(frozen=True, slots=True)
class Update:
    """The first operand, with the second in the place of the elements that `view` shows: `x[a:b] = y`."""

    view: View


@dataclass(frozen=True, slots=True)
class Gather:
    """`result[i, j, k] = source[i, positions[i, j, k], k]` for axis 1. A position is clamped to the axis."""

    axis: int


@dataclass(frozen=True, slots=True)
class Scatter:
    """The first operand after `it[i, positions[i, j, k], k] = values[i, j, k]`, or `+=`, for each j in order."""

    axis: int
    adds: bool


@dataclass(frozen=True, slots=True)
class Call:
    """One of the results of a function in `library.FUNCTIONS`, such as a sort. No pass looks inside."""

    function: str
    options: tuple[tuple[str, int], ...] = ()
    result: int = 0


ViewOp = Reshape | Transpose | Broadcast | View
Op = Input | Fill | Iota | ViewOp | Map | Reduce | MatMul | Scan | Concat | Update | Gather | Scatter | Call


@dataclass(frozen=True, slots=True, eq=False)
class Value:
    """The result of applying `op` to `operands`. Compared by identity."""

    op: Op
    operands: tuple["Value", ...]
    type: TensorType


@dataclass(frozen=True, slots=True)
class TensorProgram:
    inputs: tuple[Buffer, ...]
    results: tuple[Value, ...]
    #: Where each result must be stored. With none, a result may be a view. An input among them is changed in place.
    outputs: tuple[Buffer, ...] = ()

    @staticmethod
    def of(inputs: Sequence[Buffer], result: Value, output: Buffer | None = None) -> "TensorProgram":
        """A program with one result."""
        return TensorProgram(tuple(inputs), (result,), (output,) if output else ())

    @property
    def result(self) -> Value:
        (result,) = self.results
        return result

    def values(self) -> list[Value]:
        """Every value that the results need, operands before their users."""
        order: dict[Value, None] = {}
        stack = [(result, False) for result in reversed(self.results)]
        while stack:
            value, ready = stack.pop()
            if ready:
                order[value] = None
            elif value not in order:
                stack.append((value, True))
                for operand in reversed(value.operands):
                    stack.append((operand, False))
        return list(order)

    def rewrite(self, rule: Callable[[Value], Value | None], only: Container[Value] | None = None) -> "TensorProgram":
        """One sweep of `rule`, which sees each value after its operands and returns a replacement or None."""
        done: dict[Value, Value] = {}
        for old in self.values():
            operands = tuple([done[operand] for operand in old.operands])
            new = old if operands == old.operands else Value(old.op, operands, old.type)
            done[old] = (rule(new) if only is None or old in only else None) or new
        return TensorProgram(self.inputs, tuple([done[result] for result in self.results]), self.outputs)

    def with_buffers(self, change: Callable[[Buffer], Buffer]) -> "TensorProgram":
        """This program on other buffers of the same types."""
        program = self.rewrite(lambda value: read(change(value.op.buffer)) if isinstance(value.op, Input) else None)
        return TensorProgram(tuple(map(change, self.inputs)), program.results, tuple(map(change, self.outputs)))


# Builders. Each returns its operand where it would change nothing.


def read(buffer: Buffer) -> Value:
    return Value(Input(buffer), (), buffer.type)


def fill(type: TensorType, bits: int) -> Value:
    """`types.bits_of` gives the bits of a number."""
    return Value(Fill(bits), (), type)


def iota(shape: Sequence[int]) -> Value:
    return Value(Iota(), (), TensorType(I64, tuple(shape)))


def reshape(x: Value, shape: Sequence[int], names: Sequence[str] = ()) -> Value:
    type = TensorType(x.type.dtype, tuple(shape), tuple(names))
    return x if type == x.type and (not names or type.labels == x.type.labels) else Value(Reshape(), (x,), type)


def transpose(x: Value, order: Sequence[int]) -> Value:
    if list(order) == sorted(order):
        return x
    return Value(Transpose(tuple(order)), (x,), _pick(x.type, order, x.type.dtype))


def broadcast(x: Value, shape: Sequence[int]) -> Value:
    return x if tuple(shape) == x.type.shape else Value(Broadcast(), (x,), replace(x.type, shape=tuple(shape)))


def view(x: Value, axes: Sequence[Var], position: Index) -> Value:
    type = TensorType(x.type.dtype, tuple(axis.extent for axis in axes), tuple(axis.name for axis in axes))
    return Value(View(tuple(axes), position), (x,), type)


def slice_of(type: TensorType, ranges: Sequence[range]) -> View:
    """The view that takes these steps of each dimension."""
    axes, strides = fresh_variables(type.labels, map(len, ranges)), dense_strides(type.shape)
    coordinates = [Index([(axis, steps.step)], steps.start) for axis, steps in zip(axes, ranges)]
    return View(axes, Index.dot(coordinates, strides))


def apply(scalar: ScalarOp, *operands: Value) -> Value:
    dtype = scalar.result_type([x.type.dtype for x in operands])
    assert dtype, "the front end has checked the operands' types"
    named = max(operands, key=lambda x: sum(map(bool, x.type.names)))
    return Value(Map(scalar), operands, replace(named.type, dtype=dtype))


def cast(x: Value, dtype: DType) -> Value:
    return x if dtype == x.type.dtype else Value(Map(CAST), (x,), replace(x.type, dtype=dtype))


def reduce(x: Value, reduction: Reduction, axes: Sequence[int]) -> Value:
    dtype = reduction.result_type(x.type.dtype)
    assert dtype, "the front end has checked the operand's type"
    kept = [dimension for dimension in range(len(x.type.shape)) if dimension not in axes]
    return Value(Reduce(reduction, tuple(axes)), (x,), _pick(x.type, kept, dtype))


def matmul(left: Value, right: Value) -> Value:
    return Value(MatMul(), (left, right), TensorType(left.type.dtype, (*left.type.shape[:-1], right.type.shape[-1])))


def scan(x: Value, reduction: Reduction, axis: int) -> Value:
    dtype = reduction.result_type(x.type.dtype)
    assert dtype, "the front end has checked the operand's type"
    return Value(Scan(reduction, axis), (x,), replace(x.type, dtype=dtype))


def concat(pieces: Sequence[Value], axis: int) -> Value:
    shape = list(pieces[0].type.shape)
    shape[axis] = sum(piece.type.shape[axis] for piece in pieces)
    return Value(Concat(axis), tuple(pieces), replace(pieces[0].type, shape=tuple(shape)))


def update(x: Value, where: View, values: Value) -> Value:
    return Value(Update(where), (x, values), x.type)


def gather(source: Value, positions: Value, axis: int) -> Value:
    return Value(Gather(axis), (source, positions), replace(source.type, shape=positions.type.shape))


def scatter(x: Value, positions: Value, values: Value, axis: int, *, adds: bool) -> Value:
    return Value(Scatter(axis, adds), (x, positions, values), x.type)


def call(function: str, operands: Sequence[Value], types: Sequence[TensorType], **options: int) -> list[Value]:
    """A value for each result of a library function, which still runs only once."""
    named = tuple((name, int(number)) for name, number in options.items())
    return [Value(Call(function, named, number), tuple(operands), type) for number, type in enumerate(types)]


def base_of(value: Value) -> Value:
    """The value whose memory this one can share, below all its views."""
    while isinstance(value.op, ViewOp):
        value = value.operands[0]
    return value


def _pick(type: TensorType, dimensions: Sequence[int], dtype: DType) -> TensorType:
    labels = type.labels
    return TensorType(dtype, tuple(type.shape[d] for d in dimensions), tuple(labels[d] for d in dimensions))
