"""The plan cache, and the hand-over of hot calls to native dispatch.

A public function first asks `lookup`, which knows no call until the host's dispatcher is loaded.
"""

from collections.abc import Callable, Hashable
from typing import Any

from ..ir.memory import Array
from . import registry, settings
from .caches import BoundedCache
from .executable import Executable
from .registry import Dispatcher, Replayer
from .tiers import jit_mode

#: The arguments of `lookup`: an array or a tuple of them, the pattern, the operation and the sizes.
Call = tuple[Any, str, str, dict[str, Any]]

#: Native dispatch saves some microseconds a call. A loop of this many calls is worth loading LLVM for...
_CALLS_TO_LOAD = 400

#: ...and one of this many is worth compiling the dispatcher for, or adding its plan.
_CALLS_TO_ADD = 32

plans: BoundedCache[Hashable, Any] = BoundedCache(1024)

_loaded: list[Dispatcher | None] = []


def _miss(arrays: Any, pattern: str, operation: Any, sizes: dict[str, Any]) -> Any:
    return None


lookup: Callable[[Any, str, Any, dict[str, Any]], Any] = _miss


def _dispatcher(calls: int, needed: int) -> Dispatcher | None:
    global lookup
    mode = settings.current().jit
    if mode == "off" or calls < (2 if mode == "always" else _CALLS_TO_ADD if _loaded else needed):
        return None
    if not _loaded:
        _loaded[:] = [registry.host().dispatcher() if jit_mode() != "off" else None]
    if dispatcher := _loaded[0]:
        lookup = dispatcher.lookup
    return dispatcher


def offer_view(call: Call, calls: int, result: Array, *, read_only: bool) -> None:
    """`result` is a view that starts where its input does, and `calls` is how often Python has made it."""
    if (dispatcher := _dispatcher(calls, _CALLS_TO_LOAD)) and result.size and not result.dtype.hasobject:
        dispatcher.add_view(call, result, read_only=read_only)


def offer_kernel(call: Call, calls: int, compiled: Executable | None, result: Any, *, keeps_dtype: bool) -> None:
    """Native dispatch takes a program that is one compiled kernel. The call's arrays are its inputs, in order."""
    if compiled and compiled.is_one_kernel and (dispatcher := _dispatcher(calls, _CALLS_TO_ADD)):
        dispatcher.add_kernel(call, *compiled.launches[0], result, keeps_dtype=keeps_dtype)


def replayer(calls: int) -> Replayer | None:
    """The builtins that replays of tensor operations are made of, if so many calls of one are worth them."""
    dispatcher = _dispatcher(calls, _CALLS_TO_LOAD)
    return dispatcher.replayer() if dispatcher else None


def _forget() -> None:
    """Plans hold choices that the settings made."""
    plans.clear()
    for dispatcher in filter(None, _loaded):
        dispatcher.clear()


settings.on_change(_forget)
