"""Calls through a third party's backend, which is handed IR text and returns a function."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..api.copies import deliver
from ..errors import EinopsError, brief
from ..interop import adapter_for, shape_of
from ..ir.printer import to_text
from ..ir.tensors import Input, base_of
from ..ir.types import Buffer
from ..runtime import registry
from . import arguments
from .routine import Routine


class PluginRunner:
    def __init__(self, routine: Routine, target: str) -> None:
        self._routine, self._target, self._copied = routine, target, _to_copy(routine)
        backend = registry.plugin(target)
        try:
            self._run = backend.compile(to_text(routine.pure))
        except Exception as error:
            reason = f"{type(error).__name__}: {brief(error, 400)}"
            raise EinopsError(f"the backend {target!r} could not compile this program. {reason}") from error
        if not callable(self._run):
            raise EinopsError(f"the backend {target!r} must compile to a function, not {type(self._run).__name__}")

    def __call__(self, leaves: Sequence[Any]) -> Sequence[Any]:
        routine, program = self._routine, self._routine.program
        for x, buffer, label in zip(leaves, program.inputs, routine.labels):
            if buffer.listed:
                for piece, name in arguments.pieces_of(x, buffer, label):
                    _check(piece, arguments.piece_of(buffer), name)
            else:
                _check(x, buffer, label)
            if routine.is_changed(buffer) and isinstance(x, np.ndarray):
                arguments.check_changeable(x.flags.writeable, False, label)
        inputs = (adapter_for(x[0]).stack(x) if buffer.listed else x for x, buffer in zip(leaves, program.inputs))
        results = self._checked(self._run(*inputs, *routine.constants))
        for number in self._copied:
            results[number] = adapter_for(results[number]).dense(results[number], copy=True)
        for x, buffer in zip(leaves, program.inputs):
            if (change := routine.changes.get(buffer.name)) is not None:
                results[change] = deliver(results[change], x)
        return results

    def _checked(self, results: Any) -> list[Any]:
        shapes = [result.type.shape for result in self._routine.program.results]
        if not isinstance(results, (list, tuple)) or [_shape(x) for x in results] != shapes:
            raise EinopsError(f"the backend {self._target!r} must return a list of arrays of the shapes {shapes}")
        return list(results)


def _to_copy(routine: Routine) -> list[int]:
    """The results that need memory of their own, and that a backend, which sees no outputs, may give as views."""
    program = routine.program
    if routine.changes:
        return list(range(len(program.results)))
    bases = [base_of(result) for result in program.results[: len(program.outputs)]]
    return [n for n, base in enumerate(bases) if isinstance(base.op, Input) or base in bases[:n]]


def _shape(x: Any) -> tuple[int, ...] | None:
    return tuple(x.shape) if hasattr(x, "shape") else None


def _check(x: Any, buffer: Buffer, label: str) -> None:
    """What another library's dtypes mean is for the backend to know."""
    arguments.check_shape(shape_of(x, adapter_for(x)), buffer, label)
    if isinstance(getattr(x, "dtype", None), np.dtype):
        arguments.check_dtype(x.dtype, buffer, label)
