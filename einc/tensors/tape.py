"""Follows one call of a function, and has a `Script` of it written. See `replay`."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from contextvars import copy_context
from functools import partial
from types import FrameType, FunctionType, MethodType
from typing import Any, NamedTuple

from ..runtime.executable import Executable
from ..runtime.registry import Replayer
from . import graph
from .engines import recorder
from .replay import taping
from .script import CONSTANTS, NUMBERS, Script, Unrepeatable
from .storage import Storage
from .tensor import Tensor

#: A call of more steps than this is left to the functions that it calls.
_MOST_STEPS = 128

#: So is one that goes on after its results have come to this size, since a replay frees nothing before it ends.
_MOST_BYTES = 8 << 20


def entrance(native: Replayer, table: dict[bytes, Any], missed: Callable[..., Any]) -> Callable[..., Any]:
    slots = {name: vars(Tensor)[f"_{name}"] for name in ("array", "storage", "base", "node")}
    variables = {"is_recording": graph.is_recording, "recorder": recorder, "tape": taping}
    is_tracked = vars(Storage)["is_tracked"]
    return native.entrance(Tensor=Tensor, table=table, missed=missed, is_tracked=is_tracked, **slots, **variables)


class Before(NamedTuple):
    """An argument as the call found it."""

    base: Tensor | None
    #: That of its base, or its own if it is no view.
    node: graph.Node | None
    version: int

    @staticmethod
    def of(x: Tensor) -> Before:
        return Before(x._base, (x if x._base is None else x._base)._node, x._storage.version)


class Tape:
    """It only takes notes, so that it cannot disturb the call. Each is a method of `Script` and its arguments."""

    def __init__(self, leaves: Sequence[Any]) -> None:
        self._leaves = leaves
        self._before = {x: Before.of(x) for x in leaves if type(x) is Tensor}
        self._notes: list[tuple[Any, ...]] = []
        self._fresh_bytes = 0
        # The key holds only the address of any other leaf, so that must be one that cannot change.
        others = [x for x in leaves if type(x) not in (Tensor, *NUMBERS)]
        self._is_abandoned = not all(isinstance(x, (*CONSTANTS, FunctionType, MethodType, partial)) for x in others)
        #: Some step is still with NumPy, and will have a kernel later.
        self.is_early = False

    def follow(self, function: Callable[..., Any], arguments: Any, keywords: Any) -> Any:
        """Make the call. It has a context of its own, so that not even Ctrl-C can leave the tape running."""
        context = copy_context()
        context.run(taping.set, self)
        return context.run(function, *arguments, **keywords)

    def abandon(self) -> None:
        self._is_abandoned = True
        self._notes.clear()

    def _goes_on(self) -> bool:
        is_full = len(self._notes) >= _MOST_STEPS or self._fresh_bytes >= _MOST_BYTES
        if not self._is_abandoned and (is_full or _is_interrupted()):
            self.abandon()
        return not self._is_abandoned

    def made(self, x: Tensor, number: Any) -> None:
        """`x` has been made of Python's data, which is this number if it is not None."""
        if self._goes_on():  # or it may be a tracer's, whose elements must not be read
            self._notes.append((Script.make, x, x._array.copy(), number))

    def ran(
        self,
        step: Executable | Callable[..., Any] | None,
        inputs: Sequence[Tensor],
        results: Sequence[Tensor],
        out: Any,
    ) -> None:
        """`step` is what ran, or None if it is not hot. The one result is `out`, if that is not None."""
        if self._goes_on():
            self._notes.append((Script.run, step, inputs, results, out))
        self.is_early |= step is None
        self._fresh_bytes += sum(x._array.nbytes for x in results if x is not out)
        if isinstance(step, Executable):
            self._fresh_bytes += sum(buffer.type.nbytes for buffer in step.program.temporaries)

    def checked(self, positions: Tensor, bounds: range, check: Callable[..., None]) -> None:
        """`check` has found the array of positions within the bounds."""
        if self._goes_on():
            self._notes.append((Script.check, positions, bounds, check))

    def replay(self, native: Replayer, result: Any) -> Callable[..., Any] | None:
        if self._is_abandoned:
            return None
        try:
            script = Script(native, self._leaves, self._before)
            for method, *arguments in self._notes:
                method(script, *arguments)
            return script.finish(result)
        except (Unrepeatable, RecursionError):
            return None


def _is_interrupted() -> bool:
    """Whether other code has come in between, as a finalizer or a signal handler can. Its steps are not the call's."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code is not Tape.follow.__code__:
        if not frame.f_globals.get("__name__", "").startswith("einc."):
            return True
        frame = frame.f_back
    return frame is None
