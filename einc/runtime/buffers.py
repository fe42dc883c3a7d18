"""Memory for results, with a bounded pool of large blocks that earlier results have released.

The C library returns a large block to the system at once, and mapping it in again costs more than
the kernel that fills it.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, lru_cache, partial
from math import prod
from threading import Event, Thread
from typing import Any

import numpy as np

from ..ir.memory import Array, address_of
from ..ir.types import Shape
from . import settings

#: Smaller results come straight from NumPy, whose allocator recycles them itself.
POOLED_BYTES = 8 << 20

#: From this size glibc maps a block afresh, unless it has seen a larger one freed.
_MAPPED_BYTES = 128 << 10

#: A result starts on a cache line, so that kernels can write whole lines.
_ALIGNMENT = 64

#: The pool is a queue with a fixed number of places, each of which stands for this much memory.
_PLACE_BYTES = 1 << 20

#: One write maps a page. Between stretches of so many bytes, the thread that writes looks whether to stop.
_PAGE_BYTES, _STRETCH_BYTES = 4 << 10, 4 << 20

#: Released blocks, oldest first, each followed by None in the other places that it fills. New ones push old
#: ones out. Only `extend`, `pop` and `clear` change it: each is atomic, so no lock is needed.
_Pool = deque[Array | None]


@lru_cache(maxsize=1)
def _pool(limit: int) -> _Pool:
    return deque(maxlen=limit // _PLACE_BYTES)


def _places(block: Array) -> list[Array | None]:
    return [block] + [None] * ((block.size - 1) // _PLACE_BYTES)


class _Lease:
    """Lends a block to one result. Every view of that result keeps the lease alive, through its `base`.

    Its finalizer is a builtin, because Python would discard a Ctrl-C that surfaced inside a method.
    """

    __slots__ = ("__array_interface__", "__del__")

    def __init__(self, block: Array, nbytes: int, pool: _Pool) -> None:
        self.__del__ = partial(pool.extend, _places(block))
        start = -(-address_of(block) // _ALIGNMENT) * _ALIGNMENT
        self.__array_interface__ = {"version": 3, "data": (start, False), "shape": (nbytes,), "typestr": "|u1"}


def _fits(size: int, nbytes: int) -> bool:
    """Whether a block holds a result, and wastes no more than a quarter of itself."""
    return nbytes <= size <= nbytes + nbytes // 3


def _take(pool: _Pool, nbytes: int) -> tuple[Array | None, bool]:
    """The most recently released block that fits, and whether results are growing: the very last fell just short."""
    found, passed = None, []
    with suppress(IndexError):
        while found is None:
            if (block := pool.pop()) is None:
                continue
            if _fits(block.size, nbytes):
                found = block
            else:
                passed.append(block)
    for block in reversed(passed):
        pool.extend(_places(block))
    return found, bool(passed) and nbytes - nbytes // 8 <= passed[0].size < nbytes


def allocate(shape: Shape, dtype: np.dtype[Any]) -> Array:
    """An array in C order whose elements are not set."""
    nbytes, limit = prod(shape) * dtype.itemsize, settings.current().pool_bytes
    if _MAPPED_BYTES <= nbytes < POOLED_BYTES <= limit:
        _start_recycling()
    if not POOLED_BYTES <= nbytes <= limit - _ALIGNMENT or dtype.hasobject:
        return _fresh(shape, dtype)
    pool = _pool(limit)
    block, is_growing = _take(pool, nbytes + _ALIGNMENT)
    # Slack lets the next, slightly longer batch reuse a block. It is not worth running out of memory for.
    if block is None and is_growing:
        with suppress(MemoryError):
            block = np.empty(min(nbytes + nbytes // 4, limit), np.uint8)
    if block is None:
        block = _fresh((min(nbytes + min(nbytes // 8, 2 << 20), limit),), np.dtype(np.uint8))
    return np.ndarray(shape, dtype, np.asarray(_Lease(block, nbytes, pool)))


@contextmanager
def mapping_ahead(sizes: Iterable[int]) -> Iterator[None]:
    """While the body compiles, have another core map blocks for results of these sizes. They go to the pool."""
    now, blocks = settings.current(), []
    room = now.pool_bytes if now.threads > 1 else 0
    released = [block.size for block in _pool(now.pool_bytes).copy() if block is not None]
    for nbytes in sizes:
        if POOLED_BYTES <= nbytes <= room - _PLACE_BYTES and not any(_fits(size, nbytes) for size in released):
            blocks.append(allocate((nbytes,), np.dtype(np.uint8)))
            room -= nbytes
    if not blocks:
        yield
        return
    stop = Event()
    thread = Thread(target=_touch, args=(blocks, stop), name="einc-pages")
    try:
        with suppress(RuntimeError):  # no thread can start, as at exit
            thread.start()
        yield
    finally:
        stop.set()
        if thread.is_alive():
            thread.join()
        blocks.clear()


def _touch(blocks: Iterable[Array], stop: Event) -> None:
    for block in blocks:
        for start in range(0, block.size, _STRETCH_BYTES):
            if stop.is_set():
                return
            block[start : start + _STRETCH_BYTES : _PAGE_BYTES] = 0


@cache
def _start_recycling() -> None:
    """Free one untouched block. Otherwise each of a series of growing results would be the largest so far."""
    with suppress(MemoryError):
        np.empty(POOLED_BYTES, np.uint8)


def _fresh(shape: Shape, dtype: np.dtype[Any]) -> Array:
    try:
        return np.empty(shape, dtype)
    except MemoryError:
        _pool(settings.current().pool_bytes).clear()
        return np.empty(shape, dtype)
