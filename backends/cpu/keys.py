"""The builtin through which a tensor function is called: it makes a key of the arguments, and runs their replay.

    entrance(function, takes_numbers, arguments, keywords)

The key holds a tensor's layout and what autograd knows of it, the value of a number or a string, the items of a tuple,
a list, a slice or a dict, and the address of anything else. With `takes_numbers`, it holds only the type of a number
that is itself an argument. Those numbers, the tensors and the other objects are the call's leaves. The result is

- `table[key](*leaves)`, unless that is missing or gives NotImplemented;
- `missed(function, arguments, keywords, key, *leaves)` if it is missing;
- `function(*arguments, **keywords)` otherwise: also for a call that has no key, as one with a tensor on a GPU.
"""

from ..llvm.builder import DOUBLE, INT8, INT32, INT64, POINTER, VOID, Module, Operand, Value
from .builtin import ARRAY, CONTEXT, MOST_DIMENSIONS, OBJECT, TUPLE_ITEMS, WRITEABLE, Api, Builtin, int_field
from .records import WORD, Record

#: The offsets of a tensor's slots, and of its storage's `is_tracked`.
SLOTS = ("array", "storage", "base", "node", "is_tracked")
#: The value of the context variable `is_recording` is a part of the key. No call has one while the other two are set.
ENTRANCE = Record(*SLOTS, "Tensor", "table", "missed", "is_recording", "recorder", "tape")

#: A key that is being made: where its next word goes and where room runs short, and the leaves so far.
_KEY = Record("cursor", "limit", "leaves", "count")

#: Bounds on a call that can be keyed in the space set aside on the stack.
_MOST_WORDS, _MOST_LEAVES, _MOST_DEPTH = 2048, 256, 8

#: The arguments of `missed` that come before the leaves.
_LEADING = 4


class _Walk(Api):
    """The function that adds one object to a key, and returns whether it could. `is_leaf` applies to a number."""

    def __init__(self, module: Module) -> None:
        function = module.define(
            "walk", INT64, prefix="internal", context=POINTER, key=POINTER, thing=POINTER, depth=INT64, is_leaf=INT64
        )
        context, key, self.thing, self.depth, self.is_leaf = function.parameters
        super().__init__(function, context)
        self.key, self.own = _KEY.at(key), ENTRANCE.at(context + CONTEXT.nbytes)

    def emit(self) -> None:
        function, key, type = self.function, self.key, OBJECT.at(self.thing).pointer("type")
        is_full = key["cursor"].compare("ugt", key["limit"]) | (key["count"] >= _MOST_LEAVES)
        self.fail_if(is_full | (self.depth > _MOST_DEPTH))
        self.append(type)
        with function.when(type.equals(self.own.pointer("Tensor"))):
            self.tensor()
            function.ret(1)
        values = {"int": self.integer, "float": self.real, "complex": self.complex, "str": self.text}
        containers = {"tuple": self.items, "list": self.list_items, "slice": self.bounds, "dict": self.entries}
        for name, add in (values | containers).items():
            with function.when(type.equals(self.context.pointer(name))):
                add()
                function.ret(1)
        self.append(self.thing)
        self.add_leaf()
        function.end(1)

    def fail_if(self, condition: Value) -> None:
        with self.function.when(condition):
            self.function.ret(0)

    def append(self, word: Operand) -> None:
        cursor = self.key.pointer("cursor")
        self.function.store(self.function.value(word), cursor, WORD)
        self.key["cursor"] = cursor + WORD

    def add_leaf(self) -> None:
        self.function.store(self.thing, self.key.pointer("leaves") + self.key["count"] * WORD, WORD)
        self.key["count"] = self.key["count"] + 1

    def descend(self, thing: Value, is_leaf: Operand = 0) -> None:
        arguments = self.context.start, self.key.start, thing, self.depth + 1, self.function.value(is_leaf)
        self.fail_if(self.function.call("walk", INT64, *arguments).equals(0))

    def slot(self, thing: Value, name: str) -> Value:
        found = self.function.load(POINTER, thing + self.own[name], WORD)
        self.fail_if(found.equals(0))
        return found

    def tensor(self) -> None:
        function, x = self.function, self.thing
        array, storage, base = ARRAY.at(self.slot(x, "array")), self.slot(x, "storage"), self.slot(x, "base")
        self.fail_if(~self.has_type(array.start, "ndarray"))
        rank, is_view = int_field(array, "rank"), base.differs(self.context.pointer("None"))
        self.fail_if(rank > MOST_DIMENSIONS)
        self.append(rank * 2 + is_view.resize(INT64) | int_field(array, "flags") & WRITEABLE)
        self.append(array.pointer("dtype"))
        self.append(self.slot(storage, "is_tracked"))
        self.append(OBJECT.at(self.slot(is_view.select(base, x), "node")).pointer("type"))
        with function.guarded_loop(0, rank) as dimension:
            for field in ("shape", "strides"):
                self.append(self.word(array.pointer(field), dimension))
        # The last leaf so far that shares its storage, and the last that is this very tensor.
        sharing = self.key.pointer("cursor")
        self.append(0)
        with function.guarded_loop(0, self.key["count"]) as n:
            other = self.word(self.key.pointer("leaves"), n)
            with function.when(OBJECT.at(other).pointer("type").equals(self.own.pointer("Tensor"))):
                for offset, is_same in (0, self.slot(other, "storage").equals(storage)), (4, other.equals(x)):
                    with function.when(is_same):
                        function.store((n + 1).resize(INT32), sharing + offset, 4)
        self.add_leaf()

    def number(self, *parts: Value) -> None:
        with self.function.when(self.is_leaf.differs(0)):
            self.add_leaf()
            self.function.ret(1)
        for part in parts:
            self.append(part)

    def integer(self) -> None:
        overflow = self.function.stack(WORD)
        value = self.context.call("PyLong_AsLongLongAndOverflow", INT64, self.thing, overflow)
        self.fail_if(self.function.load(INT32, overflow, 4).differs(0))
        self.number(value)

    def real(self) -> None:
        self.number(self.context.call("PyFloat_AsDouble", DOUBLE, self.thing))

    def complex(self) -> None:
        self.number(*(self.context.call(f"PyComplex_{part}AsDouble", DOUBLE, self.thing) for part in ("Real", "Imag")))

    def text(self) -> None:
        function, found = self.function, self.function.stack(WORD)
        letters = self.context.call("PyUnicode_AsUTF8AndSize", POINTER, self.thing, found)
        with function.when(letters.equals(0)):
            self.context.call("PyErr_Clear", VOID)
            function.ret(0)
        self.append(nbytes := function.load(INT64, found, WORD))
        self.fail_if((self.key["cursor"] + nbytes).compare("ugt", self.key["limit"]))
        cursor, last = self.key.pointer("cursor"), nbytes & -WORD
        function.store(function.value(0), cursor + last, WORD)  # the last word is padded
        with function.guarded_loop(0, nbytes) as n:
            function.store(function.load(INT8, letters + n), cursor + n)
        self.key["cursor"] = cursor + (last + WORD)

    def items(self) -> None:
        self.append(count := OBJECT.at(self.thing)["size"])
        with self.function.guarded_loop(0, count) as n:
            self.descend(self.word(self.thing + TUPLE_ITEMS, n))

    def list_items(self) -> None:
        self.append(count := OBJECT.at(self.thing)["size"])
        with self.function.guarded_loop(0, count) as n:
            self.descend(self.context.call("PyList_GetItem", POINTER, self.thing, n))

    def bounds(self) -> None:
        with self.function.loop(2, 5) as n:
            self.descend(self.word(self.thing, n))

    def entries(self) -> None:
        self.append(count := self.context.call("PyDict_Size", INT64, self.thing))
        iterator = Record("position", "name", "value").at(self.function.stack(3 * WORD))
        iterator["position"] = 0
        with self.function.guarded_loop(0, count):
            self.context.call("PyDict_Next", INT32, self.thing, *map(iterator.address, iterator.record.names))
            self.descend(iterator.pointer("name"))
            self.descend(iterator.pointer("value"), self.is_leaf)


def _emit_key(module: Module) -> None:
    """Returns the key as `bytes`, or null. No Python runs meanwhile, so the arguments keep the leaves alive."""
    function = module.define("key", POINTER, prefix="internal", context=POINTER, key=POINTER, call=POINTER)
    context, address, call = function.parameters
    emit, key, own = Api(function, context), _KEY.at(address), ENTRANCE.at(context + CONTEXT.nbytes)
    null, found = function.constant(POINTER, 0), function.stack(WORD)
    callee, takes_numbers, arguments, keywords = (emit.word(call, n) for n in range(4))

    def value_of(variable: str) -> Value:
        emit.context.call("PyContextVar_Get", INT32, own.pointer(variable), null, found)
        emit.release(value := emit.word(found, 0))  # the variable keeps it alive
        return value

    def walk(thing: Value) -> None:
        is_leaf = takes_numbers.equals(emit.context.pointer("True")).resize(INT64)
        with function.when(function.call("walk", INT64, context, address, thing, function.value(0), is_leaf) < 1):
            function.ret(null)

    none = emit.context.pointer("None")
    with function.when(value_of("recorder").differs(none) | value_of("tape").differs(none)):
        function.ret(null)
    words, count = function.stack(WORD * _MOST_WORDS), OBJECT.at(arguments)["size"]
    for n, word in enumerate([callee, value_of("is_recording"), count]):
        function.store(word, words + n * WORD, WORD)
    key["cursor"], key["limit"] = words + 3 * WORD, words + WORD * (_MOST_WORDS - 2 * MOST_DIMENSIONS - 8)
    with function.guarded_loop(0, count) as position:
        walk(emit.word(arguments + TUPLE_ITEMS, position))
    with function.when(emit.context.call("PyDict_Size", INT64, keywords) > 0):
        walk(keywords)
    nbytes = key["cursor"] - words.convert("ptrtoint", INT64)
    packed = emit.context.call("PyBytes_FromStringAndSize", POINTER, words, nbytes)
    with function.when(packed.equals(0)):
        emit.context.call("PyErr_Clear", VOID)
    function.end(packed)


def emit_entrance(module: Module) -> None:
    _Walk(module).emit()
    _emit_key(module)
    emit = Builtin(module, "einc_entrance")
    function, context, own = emit.function, emit.context, ENTRANCE.at(emit.own)
    callee, _, arguments, keywords = (emit.word(emit.arguments, n) for n in range(4))
    null, leading = function.constant(POINTER, 0), function.stack(WORD * (_LEADING + _MOST_LEAVES))
    key, leaves = _KEY.at(function.stack(_KEY.nbytes)), leading + _LEADING * WORD
    key["leaves"], key["count"] = leaves, 0
    packed = function.call("key", POINTER, context.start, key.start, emit.arguments)
    with function.when(packed.differs(0)):
        replay = context.call("PyDict_GetItem", POINTER, own.pointer("table"), packed)
        with function.when(replay.equals(0)):
            for n, thing in enumerate([callee, arguments, keywords, packed]):
                function.store(thing, leading + n * WORD, WORD)
            count = key["count"] + _LEADING
            result = context.call("PyObject_Vectorcall", POINTER, own.pointer("missed"), leading, count, null)
            emit.release(packed)
            function.ret(result)
        emit.release(packed)
        # Another thread may evict it while the GIL is released.
        result = context.call("PyObject_Vectorcall", POINTER, emit.kept(replay), leaves, key["count"], null)
        emit.release(replay)
        with function.when(result.differs(context.pointer("NotImplemented"))):
            function.ret(result)
        emit.release(result)
    function.end(context.call("PyObject_Call", POINTER, callee, arguments, keywords))
