"""The CPU's engine: each primitive is a program of its own, behind the plan cache."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..ir import tensors as ir
from ..ir.memory import Array, describe
from ..ir.tensors import TensorProgram
from ..passes.pipeline import optimize
from ..runtime import dispatch, registry, settings
from ..runtime.tiers import LARGE_BYTES, Computation, Shortcut
from . import direct, shortcuts, tensor
from .primitives import Call, Draw, Elementwise, MatMul, Primitive, results_of
from .replay import abandon, taping
from .storage import Storage

if TYPE_CHECKING:
    from .tensor import Tensor

#: A kernel does this many multiplications in less time than it takes to call BLAS.
_TINY_PRODUCTS = 512

#: The lengths to which the operands of a cold `exp` and its like are padded.
_LINES = (1 << 8, 1 << 12, 1 << 15)

_new = object.__new__


class _Plan:
    """A primitive for one layout of its operands and its target."""

    __slots__ = ("computation", "function")

    def __init__(self, primitive: Primitive, arrays: Sequence[Array], out: Array | None) -> None:
        if isinstance(primitive, MatMul) and _is_tiny_product(*arrays):
            primitive = MatMul(uses_blas=False)
        inputs = [describe(f"x{n}", x.shape, x.strides, x.dtype, opaque=False) for n, x in enumerate(arrays)]
        target = None if out is None else describe("out", out.shape, out.strides, out.dtype, opaque=False)
        inputs = [target if target and x is out else buffer for x, buffer in zip(arrays, inputs)]
        read = {buffer: ir.read(buffer) for buffer in inputs}
        (result,) = results_of(primitive, [read[buffer] for buffer in inputs], target.type if target else None)
        dtype = result.type.dtype.numpy
        target = target or describe("out", result.type.shape, None, dtype, opaque=False)
        program = TensorProgram.of(list(read), result, target)
        values = program.values()
        nbytes = max(sum(buffer.type.nbytes for buffer in (*read, target)), *(value.type.nbytes for value in values))
        self.function = shortcuts.for_good(primitive, program, nbytes)
        if any(map(shortcuts.is_approximate, values)):  # NumPy has other bits, so it cannot stand in while this is cold
            shortcut = _padded(primitive, program, arrays)
            nbytes = nbytes if shortcut else LARGE_BYTES
        else:
            shortcut = shortcuts.while_cold(primitive, program, values, nbytes)
        schedule = registry.host().schedule
        # A reduction that NumPy cannot follow is compiled at any size: left with NumPy, it would be slow for good.
        self.computation = Computation(
            lambda: optimize(program, schedule), dtype, nbytes, primitive.key, shortcut, unordered_bytes=0
        )

    def run(self, arrays: Sequence[Array], out: Array | None) -> Array:
        if not self.function:
            return self.computation(arrays, out)
        result = self.function(*arrays)
        if out is not None:
            out[...] = result
        return result


def _plan(primitive: Primitive, arrays: Sequence[Array], out: Array | None) -> _Plan:
    key = (primitive.key, *[(x.shape, x.strides, x.dtype, x is out) for x in arrays])
    key += () if out is None else (out.shape, out.strides, out.dtype)
    plan: _Plan = dispatch.plans.get(key) or dispatch.plans.put(key, _Plan(primitive, arrays, out))
    return plan


def _padded(primitive: Primitive, program: TensorProgram, arrays: Sequence[Array]) -> Shortcut | None:
    """An elementwise kernel gives the same bits in any layout, so a new shape can borrow that of a longer line."""
    shape, size, dtype = program.result.type.shape, program.result.type.size, program.result.type.dtype.numpy
    length = next((length for length in _LINES if size <= length), None)
    is_line = all(x.shape == (length,) and x.flags.c_contiguous for x in arrays)
    if not isinstance(primitive, Elementwise) or not length or is_line or len(program.inputs) < len(arrays):
        return None

    def run(inputs: Sequence[Any], out: Array | None) -> Array:
        lines, result = [np.zeros(length, x.dtype) for x in inputs], np.empty(length, dtype)
        for line, x in zip(lines, inputs):
            line[:size].reshape(shape)[...] = x
        _plan(primitive, lines, result).run(lines, result)
        return shortcuts.delivered(result[:size].reshape(shape), out)

    return run if settings.current().jit == "auto" else None


def _is_tiny_product(left: Array, right: Array) -> bool:
    rows, columns = left.shape[-2] if left.ndim > 1 else 1, right.shape[-1] if right.ndim > 1 else 1
    is_tiny = max(left.size * columns, right.size * rows) <= _TINY_PRODUCTS
    return is_tiny and left.dtype.kind == right.dtype.kind == "f" and settings.current().jit != "off"


class CpuEngine:
    device = "cpu"

    def run(self, primitive: Primitive, operands: Sequence[Tensor], out: Tensor | None) -> Sequence[Tensor]:
        arrays = [x._array for x in operands]
        if isinstance(primitive, Call):
            step: Any = shortcuts.library_function(primitive)
            found = step(*arrays)
            results = list(map(wrap, found if len(primitive.results) > 1 else [found]))
        else:
            target = None if out is None else out._array
            plan = _plan(primitive, arrays, target)
            if len(places := [n for n, x in enumerate(arrays) if x is target]) > 1:  # the target is only one input
                operands = [x for n, x in enumerate(operands) if n not in places[1:]]
            result = plan.run([x._array for x in operands], target)
            step, results = plan.function or plan.computation.hot, [wrap(result) if out is None else out]
        if tape := taping.get():
            if isinstance(primitive, Draw):
                step = direct.drawing(primitive, step)
            tape.ran(step, operands, results, out)
        return results

    def download(self, x: Tensor, reason: str) -> Array:
        abandon()
        return x._array

    def upload(self, array: Array) -> Tensor:
        return wrap(np.asarray(array, order="C"))


CPU = CpuEngine()


class CpuStorage(Storage):
    __slots__ = ()
    engine = CPU


def wrap(array: Array) -> Tensor:
    """A tensor that owns an array in C order. Every result passes here, so the constructors are written out."""
    x, storage = _new(tensor.Tensor), _new(CpuStorage)
    x._storage = storage
    x._array = storage.root = array
    x._base = x._node = None
    storage.version = 0
    storage.is_tracked = False
    return x
