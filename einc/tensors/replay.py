"""Hot calls skip their Python.

What a function of tensors does depends on their layouts and on its other arguments, and not on their elements. Once it
has often been called with the same ones, one call runs with a `Tape`, which writes down a replay: a straight line of
allocations and launches. From then on native code makes a key of the arguments, and runs the replay that it finds.
"""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from typing import TYPE_CHECKING, Any, TypeVar, cast

from ..locks import late
from ..runtime import dispatch, settings
from ..runtime.caches import BoundedCache

if TYPE_CHECKING:
    from .tape import Tape

Function = TypeVar("Function", bound=Callable[..., Any])

#: A call that has no replay is counted for so many keys of its function. Then the counts start again.
_MOST_COUNTS = 1024

#: A call that no replay can stand for is tried again after this many more. The cause may have been its data.
_CALLS_TO_RETRY = 4096

#: Whatever this thread does to tensors is reported to this, if it is set.
taping: ContextVar[Tape | None] = ContextVar("taping", default=None)

_replays: BoundedCache[bytes, Callable[..., Any]] = BoundedCache(2048)
_counts: defaultdict[Callable[..., Any], dict[bytes, int]] = defaultdict(dict)
_early_calls: Counter[Callable[..., Any]] = Counter()


def replayed(function: Function) -> Function:
    """For a function whose every effect is through primitives and the graph, and which keeps no argument.

    It may read elements, at the price of having no replay. Each value of a number needs a replay of its own.
    """
    return _entered(function, False)


def replayed_with_numbers(function: Function) -> Function:
    """The same for one whose numbers only go to `creation.number`, so that one replay serves all values.

    It must make no number of its own, since Python's small integers cannot be told from an equal argument.
    """
    return _entered(function, True)


def _entered(function: Function, takes_numbers: bool) -> Function:
    @wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        return _enter(function, takes_numbers, arguments, keywords)

    return cast(Function, call)


def abandon() -> None:
    """What the running call does next depends on more than its key, so it can have no replay."""
    if tape := taping.get():
        tape.abandon()


def _enter_early(function: Callable[..., Any], takes_numbers: bool, arguments: Any, keywords: Any) -> Any:
    """The way in until some function is hot enough for the native one to be loaded."""
    global _enter
    _early_calls[function] += 1
    if not (native := dispatch.replayer(_early_calls[function])):
        return function(*arguments, **keywords)
    _enter = late("einc.tensors.tape").entrance(native, _replays, _missed)
    return _enter(function, takes_numbers, arguments, keywords)


_enter: Callable[[Callable[..., Any], bool, Any, Any], Any] = _enter_early


def _missed(function: Callable[..., Any], arguments: Any, keywords: Any, key: bytes, *leaves: Any) -> Any:
    counts = _counts[function]
    calls = counts[key] = counts.get(key, 0) + 1
    if calls == 1 and len(counts) > _MOST_COUNTS:
        counts.clear()
    if calls == 1 or not (native := dispatch.replayer(calls)):
        return function(*arguments, **keywords)
    tape, now = late("einc.tensors.tape").Tape(leaves), settings.current()
    counts.pop(key, None)
    result = tape.follow(function, arguments, keywords)
    if tape.is_early:
        return result
    if not (replay := tape.replay(native, result)):
        counts[key] = -_CALLS_TO_RETRY
    elif settings.current() is now:
        _replays.put(key, replay)
    return result


def _forget() -> None:
    """Replays hold choices that the settings made. A forked child has no workers, and only Python starts them."""
    global _enter
    _enter = _enter_early
    for table in (_replays, _counts, _early_calls):
        table.clear()


settings.on_change(_forget)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget)
