"""The code of native dispatch: a Python builtin, written in LLVM IR, that runs a hot call from start to finish.

It makes a key of the call, finds its entry in a dict, and then either builds the view or allocates
the result and launches the kernel. `dispatch` writes the entries.
"""

from collections.abc import Callable

from ..llvm.builder import INT32, INT64, POINTER, VOID, Carry, Function, Module, Size, Value
from .functions import BYTES_DATA
from .records import WORD, Fields, Record

OBJECT = Record("references", "type", "size")
ARRAY = Record("references", "type", "data", "rank", "shape", "strides", "base", "dtype", "flags")
TUPLE_ITEMS = tuple.__basicsize__
WRITEABLE = 0x400

PYTHON_FUNCTIONS = (
    *("Py_IncRef", "Py_DecRef", "PyErr_Clear", "PyErr_NoMemory", "PyEval_SaveThread", "PyEval_RestoreThread"),
    *("PyTuple_New", "PyDict_Size", "PyDict_Next", "PyDict_GetItem", "PyBytes_FromStringAndSize", "PyBytes_AsString"),
    *("PyLong_AsSsize_t", "PyMem_Malloc", "PyMem_Free", "PyBool_FromLong", "PyObject_Call", "PyObject_Vectorcall"),
    *("PyLong_AsLongLongAndOverflow", "PyFloat_AsDouble", "PyList_GetItem", "PyContextVar_Get", "PyCapsule_GetPointer"),
    *("PyComplex_RealAsDouble", "PyComplex_ImagAsDouble", "PyUnicode_AsUTF8AndSize"),
)
#: Positions in NumPy's table of C functions, which are part of its stable ABI.
NUMPY_FUNCTIONS = {"PyArray_Return": 76, "PyArray_NewFromDescr": 94, "PyArray_SetBaseObject": 282}
OBJECTS = (
    *("ndarray", "tuple", "list", "slice", "dict", "str", "int", "float", "complex"),
    *("None", "True", "False", "NotImplemented"),
)
CONTEXT = Record(*PYTHON_FUNCTIONS, *NUMPY_FUNCTIONS, *OBJECTS, "table", "launches", "pool", "run")

#: What to do for a call. The result's shape follows the record. With no `job` it is a view, whose strides come next.
#: Each hexadecimal digit of `order` names one of the kernel's `buffers`: an array of the call, or then the result.
ENTRY = Record(
    *("order", "buffers", "job", "blocks", "join", "joined_blocks", "scratch_bytes", "releases_gil"),
    *("dtype", "flags", "offset", "scalar", "identity", "rank"),
)

#: Bounds on a call that can be keyed in the space set aside on the stack.
MOST_ARRAYS, _MOST_SIZES, MOST_DIMENSIONS = 4, 32, 64


class Api:
    """The C API of Python and NumPy, as methods that emit calls of it."""

    def __init__(self, function: Function, context: Value) -> None:
        self.function, self.context = function, CONTEXT.at(context)

    def word(self, address: Value, number: Size) -> Value:
        return self.function.load(POINTER, address + number * WORD, WORD)

    def has_type(self, thing: Value, name: str) -> Value:
        return OBJECT.at(thing).pointer("type").equals(self.context.pointer(name))

    def kept(self, thing: Value) -> Value:
        self.context.call("Py_IncRef", VOID, thing)
        return thing

    def release(self, thing: Value) -> None:
        self.context.call("Py_DecRef", VOID, thing)

    def _new_array(self, entry: Fields, dtype: Value, strides: Value, data: Value, flags: Value) -> Value:
        shape, null = entry.start + ENTRY.nbytes, self.function.constant(POINTER, 0)
        type, rank = self.context.pointer("ndarray"), entry["rank"].resize(INT32)
        return self.context.call(
            "PyArray_NewFromDescr", POINTER, type, self.kept(dtype), rank, shape, strides, data, flags, null
        )

    def allocate(self, entry: Fields, dtype: Value) -> Value:
        null = self.function.constant(POINTER, 0)
        return self._new_array(entry, dtype, null, null, self.function.constant(INT32, 0))

    def view(self, entry: Fields, array: Value) -> Value:
        source, strides = ARRAY.at(array), entry.start + ENTRY.nbytes + entry["rank"] * WORD
        data, flags = source.pointer("data") + entry["offset"], int_field(source, "flags") & entry["flags"]
        result = self._new_array(entry, source.pointer("dtype"), strides, data, flags.resize(INT32))
        with self.function.when(result.differs(0)):
            self.context.call("PyArray_SetBaseObject", INT32, result, self.kept(array))
        return result

    def launch(self, entry: Fields, most: int, array: Callable[[Value], Value]) -> Value:
        """Whether the kernel ran. `array` gives each of its buffers by number, of which it has at `most` so many."""
        function, context = self.function, self.context
        buffers = function.stack(WORD * (most + 1))
        with function.loop(0, entry["buffers"]) as n:
            function.store(ARRAY.at(array(n)).pointer("data"), buffers + n * WORD, WORD)
        function.store(function.load(INT64, context.pointer("launches"), WORD) + 1, context.pointer("launches"), WORD)
        releases, splits = entry["releases_gil"].differs(0), entry["scratch_bytes"].differs(0)
        with function.when(splits, scratch := Carry([function.constant(POINTER, 0)])):
            scratch.values = (context.call("PyMem_Malloc", POINTER, entry["scratch_bytes"]),)
        function.store(scratch.values[0], buffers + entry["buffers"] * WORD, WORD)
        with function.when(releases, thread := Carry([function.constant(POINTER, 0)])):
            thread.values = (context.call("PyEval_SaveThread", POINTER),)

        def run(job: str, blocks: str) -> Value:
            pool, start = context.pointer("pool"), function.value(0)
            return context.call("run", INT64, pool, entry.pointer(job), buffers, start, entry[blocks]).differs(0)

        ran = Carry([~splits | scratch.values[0].differs(0)])
        with function.when(ran.values[0], ran):
            ran.values = (run("job", "blocks"),)
        with function.when(ran.values[0] & splits, ran):
            ran.values = (run("join", "joined_blocks"),)
        with function.when(releases):
            context.call("PyEval_RestoreThread", VOID, *thread.values)
        with function.when(splits):
            context.call("PyMem_Free", VOID, *scratch.values)
        return ran.values[0]


def int_field(array: Fields, name: str) -> Value:
    return array.function.load(INT32, array.address(name), 4).resize(INT64)


class Builtin(Api):
    """A function of the signature `(self, arguments, count)`. `self` is a `bytes` that starts with the context."""

    def __init__(self, module: Module, name: str) -> None:
        function = module.define(name, POINTER, owner=POINTER, arguments=POINTER, count=INT64)
        owner, self.arguments, _ = function.parameters
        super().__init__(function, owner + BYTES_DATA)
        #: The address of the record that follows the context.
        self.own = self.context.start + CONTEXT.nbytes


class _Emitter(Builtin):
    """A builtin that takes the arguments of `lookup`."""

    def __init__(self, module: Module, name: str) -> None:
        super().__init__(module, name)
        function, arguments = self.function, self.arguments
        self.operands, self.pattern, self.operation, self.sizes = (self.word(arguments, n) for n in range(4))
        # One array is treated as a tuple of one, which is the first argument's own slot.
        several = self.has_type(self.operands, "tuple")
        self.arrays = several.select(self.operands + TUPLE_ITEMS, arguments)
        with function.when(several, count := Carry([function.value(1)])):
            count.values = (OBJECT.at(self.operands)["size"],)
        (self.count,) = count.values

    def miss_if(self, condition: Value, *owned: Value) -> None:
        """Return None. Python's path then does the call, and raises whatever error there is."""
        with self.function.when(condition):
            for thing in owned:
                self.release(thing)
            self.context.call("PyErr_Clear", VOID)
            self.function.ret(self.kept(self.context.pointer("None")))

    def key(self) -> Value:
        """`(pattern, operation, numbers, *dtypes, *names)`, where `numbers` has the shapes, strides and sizes."""
        function, context, count = self.function, self.context, self.count
        named = context.call("PyDict_Size", INT64, self.sizes)
        self.miss_if((count - 1).compare("uge", MOST_ARRAYS) | named.compare("ugt", _MOST_SIZES))
        self.miss_if(~(self.has_type(self.pattern, "str") & self.has_type(self.operation, "str")))
        key = context.call("PyTuple_New", POINTER, count + named + 3)
        self.miss_if(key.equals(0))
        numbers = function.stack(WORD * (MOST_ARRAYS * (2 * MOST_DIMENSIONS + 1) + _MOST_SIZES))
        cursor = Carry([numbers])

        def put(number: Size, thing: Value) -> None:
            function.store(thing, key + (number * WORD + TUPLE_ITEMS), WORD)

        def append(number: Value) -> None:
            function.store(number, cursor.values[0], WORD)
            cursor.values = (cursor.values[0] + WORD,)

        put(0, self.kept(self.pattern))
        put(1, self.kept(self.operation))
        with function.loop(0, count, carry=cursor) as n:
            array = ARRAY.at(self.word(self.arrays, n))
            self.miss_if(~self.has_type(array.start, "ndarray"), key)
            put(n + 3, self.kept(array.pointer("dtype")))
            rank = int_field(array, "rank")
            self.miss_if(rank > MOST_DIMENSIONS, key)
            append(rank)
            with function.guarded_loop(0, rank, carry=cursor) as dimension:
                for field in ("shape", "strides"):
                    append(function.load(INT64, array.pointer(field) + dimension * WORD, WORD))
        iterator = Record("position", "name", "size").at(function.stack(3 * WORD))
        iterator["position"] = 0
        with function.guarded_loop(0, named, carry=cursor) as n:
            context.call("PyDict_Next", INT32, self.sizes, *map(iterator.address, iterator.record.names))
            put(count + n + 3, self.kept(iterator.pointer("name")))
            size = context.call("PyLong_AsSsize_t", INT64, iterator.pointer("size"))  # -1 for all but an int
            self.miss_if(size < 0, key)
            append(size)
        nbytes = cursor.values[0].convert("ptrtoint", INT64) - numbers.convert("ptrtoint", INT64)
        packed = context.call("PyBytes_FromStringAndSize", POINTER, numbers, nbytes)
        self.miss_if(packed.equals(0), key)
        put(2, packed)
        return key


def _emit_lookup(emit: _Emitter) -> None:
    function, context = emit.function, emit.context
    key = emit.key()
    found = context.call("PyDict_GetItem", POINTER, context.pointer("table"), key)
    emit.miss_if(found.equals(0), key)
    emit.kept(found)  # another thread may evict it while the GIL is released
    emit.release(key)
    entry = ENTRY.at(context.call("PyBytes_AsString", POINTER, emit.word(found + TUPLE_ITEMS, 0)))

    def finish(result: Value) -> None:
        emit.release(found)
        function.ret(result)

    first = emit.word(emit.arrays, 0)
    with function.when(entry["identity"].differs(0)):
        finish(emit.kept(emit.operands))
    with function.when(entry["job"].equals(0)):
        finish(emit.view(entry, first))
    dtype = entry["dtype"].differs(0).select(entry.pointer("dtype"), ARRAY.at(first).pointer("dtype"))
    result = emit.allocate(entry, dtype)
    emit.miss_if(result.equals(0), found)  # Python's path first empties the pool

    def buffer(n: Value) -> Value:
        number = (entry["order"] >> n * 4) & 15
        with function.when(number < emit.count, array := Carry([result])):
            array.values = (emit.word(emit.arrays, number),)
        return array.values[0]

    with function.when(~emit.launch(entry, MOST_ARRAYS + 1, buffer)):
        emit.release(result)
        finish(context.call("PyErr_NoMemory", POINTER))
    with function.when(entry["scalar"].differs(0)):
        finish(context.call("PyArray_Return", POINTER, result))
    emit.release(found)
    function.end(result)


def emit_dispatch() -> str:
    module = Module()
    keying = _Emitter(module, "einc_key")
    keying.function.end(keying.key())
    _emit_lookup(_Emitter(module, "einc_lookup"))
    return str(module)
