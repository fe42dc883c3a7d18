"""The ways in which NumPy does a primitive's work on the CPU, with no planning and no compiling."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ..ir import library
from ..ir import tensors as ir
from ..ir.memory import Array, Storage
from ..ir.scalars import ScalarOp
from ..ir.tensors import TensorProgram, Value
from ..ir.types import F32, Buffer, Shape
from ..ir.verifier import MATMUL_DTYPES
from ..runtime import registry, settings
from ..runtime.buffers import POOLED_BYTES, allocate
from ..runtime.tiers import SHORTCUT_BYTES, Shortcut, is_exact
from .dtypes import NumpyType, quiet
from .fused import Stack
from .primitives import Call, Concat, Elementwise, MatMul, Primitive, Reduce, Scatter

Function = Callable[..., Array]

#: A join takes a kernel for each piece. For more pieces than this, of fewer bytes than this on average, NumPy is done
#: before the launches would be.
_MANY_PIECES, _PIECE_BYTES = 64, 4 << 10


def is_approximate(value: Value) -> bool:
    return isinstance(value.op, ir.Map) and not value.op.scalar.is_exact(value.operands[-1].type.dtype)


def while_cold(primitive: Primitive, program: TensorProgram, values: Sequence[Value], nbytes: int) -> Shortcut | None:
    """For small work in which NumPy gives a kernel's very bits, so that a kernel can take over once it is hot."""
    if nbytes >= SHORTCUT_BYTES or any(isinstance(value.op, ir.MatMul) for value in values):
        return None
    if join := _join(primitive, program):
        return lambda arrays, out: delivered(join(*arrays), out)
    if isinstance(primitive, Scatter):
        return partial(_scatter, program, primitive.axis)
    if row := _sole_row(primitive, program, values):
        apply, dtype = registry.reference().apply, program.result.type.dtype
        return lambda arrays, out: delivered(apply(row, arrays, dtype), out)  # type: ignore[arg-type]
    if all(is_exact(value.op.reduction, value.type.dtype) for value in values if isinstance(value.op, ir.Reduce)):
        return lambda arrays, out: delivered(registry.reference().evaluate(program, arrays)[0], out)
    source = program.inputs[0].type
    if type(primitive) is not Reduce or primitive.name not in ("sum", "mean") or source.dtype != F32:
        return None
    order = sorted(range(len(source.shape)), key=lambda axis: axis in primitive.axes)

    def add_up(arrays: Sequence[Storage], out: Array | None) -> Array | None:
        x, is_mean = np.transpose(arrays[0], order), primitive.name == "mean"
        totals = registry.reference().sum_in_any_order(x, len(primitive.axes), mean=is_mean)
        return None if totals is None else delivered(totals.reshape(program.result.type.shape), out)

    return add_up if source.size else None


def _scatter(program: TensorProgram, axis: int, arrays: Sequence[Any], out: Array | None) -> Array:
    """In place it stores only at the positions, since another thread may be writing elsewhere."""
    (result,) = registry.reference().evaluate(program, arrays)
    if out is None:
        return delivered(result, None)
    where: list[Array] = list(np.indices(arrays[1].shape, sparse=True))
    where[axis] = arrays[1]
    out[*where] = result[*where]
    return out


def _sole_row(primitive: Primitive, program: TensorProgram, values: Sequence[Value]) -> ScalarOp | None:
    """The row, if the program only applies one to each of its inputs in order. NumPy can then do the broadcasting."""
    rows = [value.op.scalar for value in values if isinstance(value.op, ir.Map)]
    is_sole = isinstance(primitive, Elementwise) and len(rows) == 1 and rows[0].name == primitive.name
    return rows[0] if is_sole and len(program.inputs) == rows[0].arity else None


def delivered(result: Array, out: Array | None) -> Array:
    if out is None:
        return np.array(result, order="C")
    out[...] = result
    return out


def for_good(primitive: Primitive, program: TensorProgram, nbytes: int) -> Function | None:
    """For work that stays with NumPy however hot it gets: matrix products, and joins of many small pieces."""
    dtype = program.result.type.dtype
    if isinstance(primitive, MatMul) and primitive.uses_blas:
        is_uniform = all(buffer.type.dtype == dtype for buffer in program.inputs)
        return _product(program) if is_uniform and dtype in MATMUL_DTYPES else None
    is_crumbs = len(program.inputs) > max(_MANY_PIECES, nbytes // _PIECE_BYTES)
    return _join(primitive, program) if is_crumbs and settings.current().jit == "auto" else None


def _join(primitive: Primitive, program: TensorProgram) -> Function | None:
    """For a join of one dtype."""
    shape, dtype = program.result.type.shape, program.result.type.dtype
    if not isinstance(primitive, (Concat, Stack)) or any(buffer.type.dtype != dtype for buffer in program.inputs):
        return None
    if isinstance(primitive, Concat):
        return lambda *pieces: np.ascontiguousarray(np.concatenate(pieces, primitive.axis))
    order = (*range(1, primitive.axis + 1), 0, *range(primitive.axis + 1, len(shape)))
    return lambda *pieces: np.asarray(np.array(pieces, dtype.numpy).transpose(order), order="C")


def library_function(primitive: Call) -> Callable[..., Any]:
    """It gives the one result, or a list of them, each in C order and in memory of its own."""
    call = partial(library.FUNCTIONS[primitive.function], **dict(primitive.options))
    types = [(shape, dtype.numpy) for shape, dtype in primitive.results]

    def one(*arrays: Array) -> Array:
        return _owned(quiet().run(call, *arrays)[0], types[0], arrays)

    def several(*arrays: Array) -> list[Array]:
        return [_owned(result, type, arrays) for result, type in zip(quiet().run(call, *arrays), types)]

    return one if len(types) == 1 else several


def _owned(result: Array, type: tuple[Shape, NumpyType], operands: Sequence[Array]) -> Array:
    shape, dtype = type
    result = np.asarray(result, dtype, "C")
    for x in operands:
        if result is x or (result.base is not None and np.may_share_memory(result, x)):
            result = result.copy()
    return result if result.shape == shape else result.reshape(shape)


def _product(program: TensorProgram) -> Function:
    result, suits = program.result.type, list(map(_suits_blas, program.inputs))
    is_single = all(len(buffer.type.shape) <= 2 for buffer in program.inputs)
    if all(suits) and is_single and result.nbytes < POOLED_BYTES:
        return lambda left, right: np.asarray(quiet().run(left.dot, right))  # the same work, with half the overhead

    def multiply(*arrays: Array) -> Array:
        product: Array = allocate(result.shape, result.dtype.numpy)  # if it cannot be had, nothing is copied first
        left, right = (x if is_fit else np.ascontiguousarray(x) for x, is_fit in zip(arrays, suits))
        quiet().run(np.matmul, left, right, product)
        return product

    return multiply


def _suits_blas(buffer: Buffer) -> bool:
    """Whether each matrix is rows or columns that lie in order. NumPy multiplies any other in a plain loop."""
    steps = sorted((stride, size) for stride, size in zip(buffer.strides[-2:], buffer.type.shape[-2:]) if size > 1)
    if len(steps) < 2:
        return all(stride > 0 for stride, _ in steps)
    return steps[0][0] == buffer.type.dtype.itemsize and steps[1][0] >= steps[0][0] * steps[0][1]
