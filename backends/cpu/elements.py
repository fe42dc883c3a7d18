"""Builtins for work on a few elements, which takes less time than a replay's launch or a call of NumPy does."""

import ctypes
import sys

import numpy as np

from einc.ir.library import Source
from einc.ir.types import BOOL, F32, F64, I32, I64, U8, DType

from ..llvm.builder import DOUBLE, FLOAT, INT8, INT32, INT64, POINTER, VOID, Carry, Value
from .builtin import ARRAY, ENTRY, OBJECT, TUPLE_ITEMS, Builtin, int_field
from .records import WORD, Fields, Record

_C_CONTIGUOUS = 0x1

#: These loops take one element at a time. Beyond so many, a kernel's vectors make up for its launch.
_MOST_ELEMENTS = 1024

#: The elements that `equal` compares.
COMPARED = {F32: FLOAT, F64: DOUBLE, I64: INT64, I32: INT32, U8: INT8, BOOL: INT8}

#: The address of NumPy's dtype for each.
DTYPES = Record(*(dtype.name for dtype in COMPARED))

#: The `ENTRY` of the result follows this. `name` is that of a bit generator's capsule.
DRAW = Record("fill", "count", "sources", "name", "general")

_FILLS = {"rand": "random_standard_uniform_fill", "randn": "random_standard_normal_fill"}


def _give_if(emit: Builtin, condition: Value, name: str) -> None:
    with emit.function.when(condition):
        emit.function.ret(emit.kept(emit.context.pointer(name)))


def _length(array: Fields, dimension: Value) -> Value:
    return array.function.load(INT64, array.pointer("shape") + dimension * WORD, WORD)


def _small_array(emit: Builtin, number: int) -> tuple[Fields, Value, Value]:
    """An argument, its rank and its size. The builtin gives None unless it is small, dense and in this process."""
    array = ARRAY.at(emit.word(emit.arguments, number))
    _give_if(emit, ~emit.has_type(array.start, "ndarray"), "None")
    rank, size = int_field(array, "rank"), Carry([emit.function.value(1)])
    with emit.function.guarded_loop(0, rank, carry=size) as dimension:
        size.values = (size.values[0] * _length(array, dimension),)
    _give_if(emit, (size.values[0] > _MOST_ELEMENTS) | (int_field(array, "flags") & _C_CONTIGUOUS).equals(0), "None")
    return array, rank, size.values[0]


def emit_equal(emit: Builtin) -> None:
    function, dtypes = emit.function, DTYPES.at(emit.own)
    (one, rank, size), (other, other_rank, _) = _small_array(emit, 0), _small_array(emit, 1)
    _give_if(emit, rank.differs(other_rank), "False")
    with function.guarded_loop(0, rank) as dimension:
        _give_if(emit, _length(one, dimension).differs(_length(other, dimension)), "False")
    _give_if(emit, one["dtype"].differs(other["dtype"]), "None")
    for element, type in COMPARED.items():
        with function.when(one["dtype"].equals(dtypes[element.name])):
            with function.guarded_loop(0, size) as n:
                a, b = (function.load(type, x.pointer("data") + n * type.nbytes) for x in (one, other))
                _give_if(emit, a.differs(0) ^ b.differs(0) if element == BOOL else ~a.equals(b), "False")
            function.ret(emit.kept(emit.context.pointer("True")))
    function.end(emit.kept(emit.context.pointer("None")))


def emit_coordinates(emit: Builtin) -> None:
    function, dtypes, (mask, rank, size) = emit.function, DTYPES.at(emit.own), _small_array(emit, 0)
    _give_if(emit, mask["dtype"].differs(dtypes[BOOL.name]), "None")
    positions, count = function.stack(WORD * _MOST_ELEMENTS), Carry([function.value(0)])
    with function.guarded_loop(0, size, carry=count) as n:
        function.store(n, positions + count.values[0] * WORD, WORD)
        count.values = (count.values[0] + function.load(INT8, mask.pointer("data") + n).differs(0).resize(INT64),)
    entry = ENTRY.at(function.stack(ENTRY.nbytes + 2 * WORD))
    entry["rank"] = 2
    for axis, length in enumerate([count.values[0], rank]):
        function.store(length, entry.start + (ENTRY.nbytes + axis * WORD), WORD)
    result = emit.allocate(entry, dtypes.pointer(I64.name))
    with function.when(result.differs(0)), function.guarded_loop(0, count.values[0]) as row:
        rest = Carry([function.load(INT64, positions + row * WORD, WORD)])
        with function.guarded_loop(0, rank, carry=rest) as n:
            length = _length(mask, dimension := rank - 1 - n)
            function.store(rest.values[0] % length, ARRAY.at(result).pointer("data") + (row * rank + dimension) * WORD)
            rest.values = (rest.values[0] // length,)
    function.end(result)


def emit_draw(emit: Builtin) -> None:
    """It keeps the GIL, so it needs the generator's lock only if NumPy is drawing. Then it leaves the work to NumPy."""
    function, context = emit.function, emit.context
    draw, entry, null = DRAW.at(emit.own), ENTRY.at(emit.own + DRAW.nbytes), function.constant(POINTER, 0)
    current = context.call("PyList_GetItem", POINTER, draw.pointer("sources"), zero := function.value(0))
    source = Record(*Source._fields).at(current + TUPLE_ITEMS)
    with function.when(OBJECT.at(source.pointer("users"))["size"].differs(0)):
        function.ret(context.call("PyObject_Vectorcall", POINTER, draw.pointer("general"), null, zero, null))
    state = context.call("PyCapsule_GetPointer", POINTER, source.pointer("capsule"), draw.pointer("name"))
    array = emit.allocate(entry, entry.pointer("dtype"))
    with function.when(array.differs(0)):
        draw.call("fill", VOID, state, draw["count"], ARRAY.at(array).pointer("data"))
    function.end(array)


def fill_address(function: str, dtype: DType) -> int | None:
    """The C function behind a method of NumPy's `Generator`, which it exports for numba and CFFI. A build may not."""
    try:
        module = ctypes.CDLL(sys.modules[np.random.Generator.__module__].__file__)
        return ctypes.cast(module[_FILLS[function] + {F32: "_f", F64: ""}[dtype]], ctypes.c_void_p).value
    except (AttributeError, OSError):
        return None
