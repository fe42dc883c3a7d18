"""Calls on arrays in this process's memory."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..api.copies import assign
from ..errors import EinopsTypeError
from ..ir.kernels import KernelProgram
from ..ir.memory import Array, Storage
from ..ir.types import Buffer, dense_strides, may_overlap_itself
from ..runtime import registry
from ..runtime.buffers import allocate
from ..runtime.host_program import HostProgram
from ..runtime.tiers import jit_mode
from . import arguments
from .lending import is_foreign, run_on_lent
from .overlaps import crowded, range_of
from .routine import Routine, by_position

#: Whether strided arrays share a byte is a hard problem. Past this many steps of search, they are taken to.
_OVERLAP_WORK = 10_000


class Inputs:
    """NumPy arrays as a program's buffers need them: the caller's own where they fit, and otherwise copies."""

    def __init__(self, routine: Routine, leaves: Sequence[Any]) -> None:
        self.storage: list[Storage] = []
        self._given: list[Array] = []
        self._changed: list[tuple[Array, Array, str]] = []
        for x, buffer, label in zip(leaves, routine.program.inputs, routine.labels):
            if buffer.listed:
                pieces, layout = arguments.pieces_of(x, buffer, label), arguments.piece_of(buffer)
                self.storage.append([self._conformed(piece, layout, name) for piece, name in pieces])
                continue
            self.storage.append(array := self._conformed(x, buffer, label))
            if routine.is_changed(buffer):
                self._changed.append((self._given[-1], array, label))
        self.storage += routine.constants
        near = [self._given[n] for n in crowded(map(range_of, self._given))] if self._changed else []
        for x, _, label in self._changed:
            sharing = sum(np.may_share_memory(x, other, _OVERLAP_WORK) for other in near)  # type: ignore[arg-type]
            overlaps = sharing > 1 or may_overlap_itself(x.shape, x.strides, x.itemsize)
            arguments.check_changeable(x.flags.writeable, overlaps, label)

    def _conformed(self, x: Any, buffer: Buffer, label: str) -> Array:
        if type(x) is not np.ndarray:
            if not isinstance(x, (np.memmap, np.generic)):
                raise EinopsTypeError(
                    f"{label} is a {type(x).__name__}, and this program takes plain arrays on the CPU"
                )
            x = np.asarray(x)
        arguments.check_shape(x.shape, buffer, label)
        arguments.check_dtype(x.dtype, buffer, label)
        self._given.append(x)
        if arguments.has_layout(x.strides, x.dtype, buffer):
            return x  # type: ignore[no-any-return]
        arguments.check_copyable(x.strides, buffer, label)
        assign(copy := self.empty(buffer), x)
        return copy

    def empty(self, buffer: Buffer) -> Array:
        shape, dtype = buffer.type.shape, arguments.element_type(buffer, (x.dtype for x in self._given))
        if not buffer.type.size or buffer.strides == dense_strides(shape, dtype.itemsize):
            return allocate(shape, dtype)
        low, high = buffer.span
        return np.ndarray(shape, dtype, allocate((high - low,), np.dtype(np.uint8)), -low, buffer.strides)

    def write_back(self) -> None:
        for x, copy, _ in self._changed:
            if copy is not x:
                assign(x, copy)


class HostRunner:
    """Runs a program on einc's threads, with the kernels that its lowering shows."""

    def __init__(self, routine: Routine, program: KernelProgram) -> None:
        self._routine, self._program = routine, HostProgram(program)
        self._fresh = program.fresh_outputs
        #: It takes plain arrays by position, and returns one fresh array of a type that NumPy knows.
        self._is_plain = (
            routine.arguments == by_position(len(routine.inputs))
            and routine.results is None
            and [x.type.dtype.kind != "bits" and x == Buffer.dense(x.name, x.type) for x in self._fresh] == [True]
            and len(program.outputs) == 1
        )
        if jit_mode() != "off" and registry.native().can_run():  # code for another CPU can still be exported
            self._program.executable()

    def shortcut(self, args: tuple[Any, ...]) -> Array | None:
        """The result, if native dispatch has seen arrays of these very shapes, strides and dtypes pass the checks."""
        return self._program.lookup(args + self._routine.constants)

    def __call__(self, leaves: Sequence[Any]) -> Sequence[Any]:
        return run_on_lent(self._routine, self._run, leaves) if any(map(is_foreign, leaves)) else self._run(leaves)

    def _run(self, leaves: Sequence[Any]) -> Sequence[Any]:
        inputs, executable = Inputs(self._routine, leaves), self._program.executable()
        results = executable.run(inputs.storage, list(map(inputs.empty, self._fresh)))
        inputs.write_back()
        if self._is_plain and all(map(operator.is_, leaves, inputs.storage)):
            self._program.offer(tuple(inputs.storage), executable, results[0])
        for number, x in enumerate(results if not self._routine.program.outputs else ()):
            if may_overlap_itself(x.shape, x.strides, x.itemsize):  # a repeat, which strides express
                results[number] = np.broadcast_to(x, x.shape)
        return results
