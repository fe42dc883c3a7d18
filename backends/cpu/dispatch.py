"""Native dispatch: the table of hot calls that `builtin` runs with no Python in between.

On a tiny array the work is the call itself. The builtin reads the fields of NumPy's array object
directly, so their offsets are checked on a known array first.
"""

import ctypes
import os
import sysconfig
from collections.abc import Sequence
from importlib import import_module
from typing import Any

import numpy as np

from einc.ir.memory import Array, address_of
from einc.locks import preparing
from einc.runtime import counters
from einc.runtime.buffers import POOLED_BYTES
from einc.runtime.caches import BoundedCache
from einc.runtime.registry import Launcher

from . import code
from .builtin import ARRAY, CONTEXT, ENTRY, MOST_ARRAYS, NUMPY_FUNCTIONS, PYTHON_FUNCTIONS, WRITEABLE, emit_dispatch
from .functions import BYTES_DATA, NativeFunction, keep_for_ever
from .machine import host_processor
from .pool import pool
from .records import WORD, c_function, words
from .replayer import NativeReplayer, launch_fields


def _layout_is_known() -> bool:
    """Whether objects have the fields that the builtin reads, where it reads them."""
    if object.__basicsize__ != 2 * WORD or sysconfig.get_config_var("Py_GIL_DISABLED"):
        return False
    probe, text = np.zeros((3, 5), np.float32).T, b"einc"
    seen = dict(zip(ARRAY.names, (ctypes.c_int64 * len(ARRAY.names)).from_address(id(probe))))
    expected = {"type": id(np.ndarray), "data": address_of(probe), "base": id(probe.base), "dtype": id(probe.dtype)}
    if any(seen[name] != value for name, value in expected.items()):
        return False
    if (seen["rank"] & 0xFFFFFFFF, seen["flags"] & 0xFFFFFFFF) != (2, probe.flags.num):
        return False
    if seen["strides"] != seen["shape"] + 2 * WORD:  # one allocation, so these are pointers and may be followed
        return False
    shape, strides = (tuple((ctypes.c_int64 * 2).from_address(seen[name])) for name in ("shape", "strides"))
    part = slice(probe, text, seen)
    if (ctypes.c_int64 * 3).from_address(id(part) + 2 * WORD)[:] != [id(probe), id(text), id(seen)]:
        return False
    return (shape, strides, ctypes.string_at(id(text) + BYTES_DATA, 4)) == (probe.shape, probe.strides, text)


def _numpy_functions() -> dict[str, int]:
    unwrap = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(c_function("PyCapsule_GetPointer"))
    table = unwrap(import_module("numpy._core._multiarray_umath")._ARRAY_API, None)
    return {
        name: ctypes.c_int64.from_address(table + WORD * position).value for name, position in NUMPY_FUNCTIONS.items()
    }


class NativeDispatcher:
    def __init__(self) -> None:
        self._table: BoundedCache[object, tuple[bytes, object]] = BoundedCache(1024)
        library = code.load(emit_dispatch(), host_processor().machine, counted=False)
        objects: dict[str, object] = {
            kind.__name__: kind for kind in (np.ndarray, tuple, list, slice, dict, str, int, float, complex)
        }
        objects |= {"None": None, "True": True, "False": False, "NotImplemented": NotImplemented, "table": self._table}
        self._replayer: NativeReplayer | None = None
        self._context = context = CONTEXT.pack(
            **{name: c_function(name) for name in PYTHON_FUNCTIONS},
            **_numpy_functions(),
            **{name: id(thing) for name, thing in objects.items()},
            launches=ctypes.addressof(counters.launches),
            pool=pool().address,
            run=pool().run_address,
        )
        self._key = NativeFunction(library, "einc_key").builtin(context)
        self.lookup = NativeFunction(library, "einc_lookup").builtin(context)
        library.keep_for_ever()
        keep_for_ever(self, counters.launches)

    def add_view(self, call: tuple[Any, ...], result: Array, *, read_only: bool) -> None:
        entry = ENTRY.pack(flags=0 if read_only else WRITEABLE, identity=result is call[0], rank=result.ndim)
        self._add(call, entry, result.shape + result.strides)

    def add_kernel(
        self, call: tuple[Any, ...], launcher: Launcher, buffers: Sequence[int], result: Any, *, keeps_dtype: bool
    ) -> None:
        """A result that needs pooled memory stays on Python's path, whose cost it hides."""
        if result.nbytes >= POOLED_BYTES or max(buffers) > MOST_ARRAYS or not (fields := launch_fields(launcher)):
            return
        entry = ENTRY.pack(
            order=sum(number << 4 * n for n, number in enumerate(buffers)),
            buffers=len(buffers),
            **fields,
            dtype=0 if keeps_dtype else id(dtype := result.dtype),
            scalar=not isinstance(result, np.ndarray),
            rank=result.ndim,
        )
        self._add(call, entry, result.shape, launcher, None if keeps_dtype else dtype)

    def replayer(self) -> NativeReplayer:
        if self._replayer is None:
            with preparing:
                self._replayer = self._replayer or NativeReplayer(self._context)
        return self._replayer

    def _add(self, call: tuple[Any, ...], entry: Any, numbers: tuple[int, ...], *owned: object) -> None:
        if key := self._key(*call):
            self._table.put(key, (bytes(entry) + bytes(words(numbers)), owned))

    def clear(self) -> None:
        self._table.clear()


_dispatchers: list[NativeDispatcher | None] = []


def native_dispatcher() -> NativeDispatcher | None:
    with preparing:
        if not _dispatchers:
            _dispatchers.append(NativeDispatcher() if _layout_is_known() else None)
            if _dispatchers[0] and hasattr(os, "register_at_fork"):
                # A child has no workers, and only Python's path starts them.
                os.register_at_fork(after_in_child=_dispatchers[0].clear)
    return _dispatchers[0]
