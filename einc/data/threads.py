"""Threads that work ahead of one iterator, and end with it."""

import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from queue import SimpleQueue
from typing import Any, NamedTuple

from ..errors import EinopsError

Stream = Generator[Any, None, None]

#: How long closing an iterator waits for a call of the user's, which cannot be interrupted and may never return.
#: After that, the thread is left to end when the call does.
_PATIENCE_SECONDS = 2.0

#: On a worker's thread: its `Workers`, and those of every step downstream of it.
_employers: ContextVar[tuple["Workers", ...]] = ContextVar("employers", default=())

_END = object()


class _Abandoned(BaseException):
    """Unwinds a worker whose results nobody will ask for."""


def stop_if_abandoned() -> None:
    for workers in _employers.get():
        if workers.is_closed:
            raise _Abandoned


def watched(source: Iterable[Any]) -> Stream:
    """Every source is read through this, so that a worker deep in a long step soon notices that it may stop."""
    for item in source:
        yield item
        stop_if_abandoned()


def independent(items: Stream) -> Stream:
    """An iterator in the user's hands may outlive a worker that reads it, so that worker's end must not unwind it."""

    def following() -> Any:
        token = _employers.set(())
        try:
            return next(items, _END)
        finally:
            _employers.reset(token)

    with closing(items):
        while (item := following()) is not _END:
            yield item


def close(stream: Stream) -> None:
    """Close now, since a traceback may keep the stream alive. One that a worker is still in, the worker will drop."""
    if not stream.gi_running:  # type: ignore[attr-defined]
        stream.close()


@contextmanager
def closing(stream: Stream) -> Iterator[Stream]:
    try:
        yield stream
    finally:
        close(stream)


class _Failure(NamedTuple):
    error: BaseException


def deferring(items: Iterable[Any]) -> Stream:
    """For reading ahead: an exception becomes the last item, which `delivered` raises when its turn has come."""
    try:
        yield from items
    except (Exception, SystemExit) as error:
        yield _Failure(error)


def delivered(item: Any) -> Any:
    if type(item) is _Failure:
        raise item.error
    return item


class Workers:
    """Up to `count` threads, which start as they are needed and see the consumer's context, such as `no_grad`.

    A `ThreadPoolExecutor` would hold up the interpreter's exit for as long as a user's generator blocks. Everything
    passes through `SimpleQueue`s. They are much quicker than futures and semaphores, and unlike those are safe to use
    from the garbage collector and while the interpreter exits.
    """

    def __init__(self, count: int) -> None:
        self.is_closed = False
        self._count, self._process = count, os.getpid()
        self._threads: list[threading.Thread] = []
        self._jobs = SimpleQueue[tuple[SimpleQueue[Any], Callable[[Any], Any], Any] | None]()

    def submit(
        self, function: Callable[[Any], Any], argument: Any, box: SimpleQueue[Any] | None = None
    ) -> SimpleQueue[Any]:
        """The box into which the result will be put, or the failure."""
        box = box or SimpleQueue()
        self._jobs.put((box, function, argument))
        if len(self._threads) < self._count:
            thread = threading.Thread(target=copy_context().run, args=[self._work], name="einc.data", daemon=True)
            thread.start()
            self._threads.append(thread)
        return box

    def receive(self, box: SimpleQueue[Any]) -> Any:
        if os.getpid() != self._process:
            raise EinopsError("this iterator's threads stayed in the parent process. Iterate afresh after a fork.")
        return delivered(box.get())

    def close(self) -> None:
        self.is_closed = True
        for _ in range(len(self._threads) + 1):  # Ctrl-C may have kept the last one off the list
            self._jobs.put(None)
        deadline = time.monotonic() + _PATIENCE_SECONDS
        for thread in () if sys.is_finalizing() else self._threads:  # by then no other thread runs again
            if thread is not threading.current_thread():  # the garbage collector runs on any
                thread.join(max(0, deadline - time.monotonic()))

    def _work(self) -> None:
        _employers.set((*_employers.get(), self))
        for box, function, argument in iter(self._jobs.get, None):
            try:
                stop_if_abandoned()
                box.put(function(delivered(argument)))
            except BaseException as error:
                box.put(_Failure(error))
            del box, function, argument  # an idle thread holds no element


def map_ahead(items: Iterable[Any], function: Callable[[Any], Any], count: int) -> Stream:
    """`map` in order, with `count` calls under way while the consumer is busy."""
    workers, pending = Workers(count), deque[SimpleQueue[Any]]()
    try:
        for item in deferring(items):
            pending.append(workers.submit(function, item))
            if len(pending) > count:
                yield workers.receive(pending.popleft())
        while pending:
            yield workers.receive(pending.popleft())
    finally:
        workers.close()


def prefetched(items: Stream, size: int) -> Stream:
    """The same items, read up to `size` ahead on a thread that also closes them."""
    workers, ready, room = Workers(1), SimpleQueue[Any](), SimpleQueue[None]()

    def produce(items: Stream) -> object:
        with closing(items):
            for count, item in enumerate(items, 1):
                ready.put(item)
                if count >= size:
                    room.get()
                stop_if_abandoned()
        return _END

    try:
        workers.submit(produce, items, ready)
        while (item := workers.receive(ready)) is not _END:
            room.put(None)
            yield item
    finally:
        workers.is_closed = True
        room.put(None)
        workers.close()
