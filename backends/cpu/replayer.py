"""The builtins that replays of tensor operations are made of: see `einc.runtime.registry.Replayer`.

Each is one of a few native functions, bound to a record of its own. `keys` has the one that finds a replay.
"""

import ctypes
from collections.abc import Callable, Iterable
from functools import partial
from math import prod
from typing import Any

from einc.ir.library import sources
from einc.ir.memory import Array, describe
from einc.ir.types import DType, Shape
from einc.runtime import settings
from einc.runtime.registry import Launcher

from ..llvm.builder import DOUBLE, FLOAT, INT64, POINTER, Module, Type, Value
from . import code, elements
from .builtin import ARRAY, ENTRY, WRITEABLE, Builtin
from .functions import BYTES_DATA, NativeFunction
from .keys import ENTRANCE, SLOTS, emit_entrance
from .launch import CompiledKernel
from .machine import host_processor
from .records import WORD, Record, words

_BOUNDS = Record("count", "start", "length")
_SPANS = Record("low", "high", "other_low", "other_high")

#: The addresses of a kernel's buffers are gathered on the stack.
_MOST_BUFFERS = 16


def _truth(emit: Builtin, condition: Value) -> Value:
    return emit.context.call("PyBool_FromLong", POINTER, condition.resize(INT64))


def _emit_allocation(emit: Builtin) -> None:
    entry = ENTRY.at(emit.own)
    emit.function.end(emit.allocate(entry, entry.pointer("dtype")))


def _emit_number(emit: Builtin, type: Type) -> None:
    entry = ENTRY.at(emit.own)
    value = emit.context.call("PyFloat_AsDouble", DOUBLE, emit.word(emit.arguments, 0))
    array = emit.allocate(entry, entry.pointer("dtype"))
    with emit.function.when(array.differs(0)):
        emit.function.store(value.convert("fptrunc", type), ARRAY.at(array).pointer("data"))
    emit.function.end(array)


def _emit_view(emit: Builtin) -> None:
    emit.function.end(emit.view(ENTRY.at(emit.own), emit.word(emit.arguments, 0)))


def _emit_launch(emit: Builtin) -> None:
    with emit.function.when(emit.launch(ENTRY.at(emit.own), _MOST_BUFFERS, lambda n: emit.word(emit.arguments, n))):
        emit.function.ret(emit.kept(emit.context.pointer("None")))
    emit.function.end(emit.context.call("PyErr_NoMemory", POINTER))


def _emit_within(emit: Builtin) -> None:
    function, bounds, data = emit.function, _BOUNDS.at(emit.own), ARRAY.at(emit.word(emit.arguments, 0)).pointer("data")
    with function.guarded_loop(0, bounds["count"]) as n:
        is_inside = (function.load(INT64, data + n * WORD) - bounds["start"]).compare("ult", bounds["length"])
        with function.when(~is_inside):
            function.ret(_truth(emit, is_inside))
    function.end(_truth(emit, function.value(1)))


def _emit_apart(emit: Builtin) -> None:
    spans, (one, other) = _SPANS.at(emit.own), (ARRAY.at(emit.word(emit.arguments, n))["data"] for n in (0, 1))
    is_below = (one + spans["high"]).compare("ule", other + spans["other_low"])
    emit.function.end(_truth(emit, is_below | (other + spans["other_high"]).compare("ule", one + spans["low"])))


_STEPS: dict[str, Callable[[Builtin], None]] = {
    "f32": partial(_emit_number, type=FLOAT),
    "f64": partial(_emit_number, type=DOUBLE),
    "allocation": _emit_allocation,
    "view": _emit_view,
    "launch": _emit_launch,
    "within": _emit_within,
    "apart": _emit_apart,
    "equal": elements.emit_equal,
    "coordinates": elements.emit_coordinates,
    "draw": elements.emit_draw,
}


def emit_replayer() -> str:
    module = Module()
    emit_entrance(module)
    for name, emit in _STEPS.items():
        emit(Builtin(module, f"einc_{name}"))
    return str(module)


def launch_fields(launcher: Launcher) -> dict[str, int] | None:
    """None for a kernel that NumPy runs, that needs a look at Ctrl-C, or whose settings another thread has changed."""
    if not isinstance(launcher, CompiledKernel) or launcher.blocks > launcher.slice:
        return None
    return launcher.fields() if launcher.settings == settings.current() else None


def _offset(slot: Any) -> int:
    """Where the objects of a class hold one of their `__slots__`."""
    probe = object.__new__(slot.__objclass__)
    slot.__set__(probe, slot)
    return WORD * (ctypes.c_int64 * (type(probe).__basicsize__ // WORD)).from_address(id(probe))[:].index(id(slot))


class NativeReplayer:
    def __init__(self, context: Iterable[int]) -> None:
        library = code.load(emit_replayer(), host_processor().machine, counted=False)
        self._context = list(context)
        self._functions = {name: NativeFunction(library, f"einc_{name}") for name in ("entrance", *_STEPS)}
        library.keep_for_ever()

    def _bound(self, name: str, *record: int, owner: object = None) -> Callable[..., Any]:
        return self._functions[name].builtin(words([*self._context, *record]), owner)

    def entrance(self, **objects: Any) -> Callable[..., Any]:
        record = ENTRANCE.pack(**{name: _offset(x) if name in SLOTS else id(x) for name, x in objects.items()})
        return self._bound("entrance", *record, owner=objects)

    def allocation(self, shape: Shape, dtype: DType) -> Callable[[], Array]:
        return self._bound("allocation", *ENTRY.pack(dtype=id(own := dtype.numpy), rank=len(shape)), *shape, owner=own)

    def number(self, dtype: DType) -> Callable[[float], Array] | None:
        entry = ENTRY.pack(dtype=id(own := dtype.numpy))
        return self._bound(dtype.name, *entry, owner=own) if dtype.name in _STEPS else None

    def view(self, like: Array, offset: int) -> Callable[[Array], Array]:
        entry = ENTRY.pack(flags=WRITEABLE, offset=offset, rank=like.ndim)
        return self._bound("view", *entry, *like.shape, *like.strides)

    def launch(self, launcher: Launcher, count: int) -> Callable[..., None]:
        if count > _MOST_BUFFERS or not (fields := launch_fields(launcher)):
            return lambda *arrays: launcher(arrays)
        return self._bound("launch", *ENTRY.pack(buffers=count, **fields), owner=launcher)

    def within(self, count: int, bounds: range) -> Callable[[Array], bool]:
        return self._bound("within", *_BOUNDS.pack(count=count, start=bounds.start, length=bounds.stop - bounds.start))

    def apart(self, first: Array, second: Array) -> Callable[[Array, Array], bool]:
        one, other = (describe("", x.shape, x.strides, x.dtype, opaque=True).span for x in (first, second))
        return self._bound("apart", *one, *other)

    def _with_dtypes(self, name: str) -> Callable[..., Any]:
        dtypes = {dtype.name: dtype.numpy for dtype in elements.COMPARED}
        return self._bound(name, *elements.DTYPES.pack(**{key: id(x) for key, x in dtypes.items()}), owner=dtypes)

    def equal(self) -> Callable[[Array, Array], bool | None]:
        return self._with_dtypes("equal")

    def coordinates(self) -> Callable[[Array], Array | None]:
        return self._with_dtypes("coordinates")

    def draw(self, function: str, shape: Shape, dtype: DType, general: Callable[[], Array]) -> Callable[[], Array]:
        if not (fill := elements.fill_address(function, dtype)):
            return general
        name, own = b"BitGenerator", dtype.numpy
        addresses = {"fill": fill, "sources": id(sources), "name": id(name) + BYTES_DATA, "general": id(general)}
        record, entry = elements.DRAW.pack(count=prod(shape), **addresses), ENTRY.pack(dtype=id(own), rank=len(shape))
        return self._bound("draw", *record, *entry, *shape, owner=(sources, name, general, own))
