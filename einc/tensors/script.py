"""Writes a replay, as the text of a Python function of the call's leaves. That of `x.T + y` is in effect

    def replay(x, y):
        transposed = view(x._array)
        total = allocation()
        launch(total, transposed, y._array)
        storage = new(CpuStorage); storage.root = total; storage.version = 0; storage.is_tracked = False
        result = new(Tensor); result._array = total; result._storage = storage; result._base = result._node = None
        return result

The steps come from the tape. Views are found from addresses, and the tensors and nodes that the call leaves behind are
copied slot by slot, so neither needs to know of this. Whatever comes from elsewhere makes the call `Unrepeatable`.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import count, permutations
from types import CellType, EllipsisType, FunctionType, MethodType, NoneType
from typing import TYPE_CHECKING, Any

import numpy as np

from ..ir.kernels import Alias
from ..ir.memory import Array, address_of
from ..ir.types import TensorType
from ..runtime.buffers import POOLED_BYTES, allocate
from ..runtime.executable import Executable
from ..runtime.registry import Replayer
from . import graph
from .cpu import CpuEngine, CpuStorage
from .derivatives import Derivative
from .dtypes import element_type, number_array
from .primitives import Primitive
from .storage import Storage
from .tensor import Tensor

if TYPE_CHECKING:
    from .tape import Before

#: A leaf of one of these types may have another value at each call.
NUMBERS = (int, float, complex)

#: The kinds of object that cannot change, beside numbers.
CONSTANTS = (NoneType, EllipsisType, bool, str, type, np.dtype, Primitive, CpuEngine, Derivative)

_MOST_LINES = 2048


class Unrepeatable(Exception):
    """No replay can stand for the call."""


def _require(condition: object) -> None:
    if not condition:
        raise Unrepeatable


class Script:
    def __init__(self, native: Replayer, leaves: Sequence[Any], before: Mapping[Tensor, Before]) -> None:
        self._native, self._before = native, before
        self._parameters = [f"x{n}" for n in range(len(leaves))]
        self._arguments = {x: name for x, name in zip(leaves, self._parameters) if type(x) is Tensor}
        self._numbers = {id(x): name for x, name in zip(leaves, self._parameters) if type(x) in NUMBERS}
        _require(len(self._numbers) == sum(type(x) in NUMBERS for x in leaves))  # or they cannot be told apart
        self._unused = set(self._numbers)
        #: The key holds the addresses of the other leaves and of the dtypes, so nothing else may come to lie there.
        held = [x._array.dtype if type(x) is Tensor else x for x in leaves]
        self._globals: dict[str, Any] = {"held": held, "new": object.__new__, "node_of": graph.node_of}
        #: What runs before the first step, and so may still give the call up.
        self._opening: dict[str, None] = {}
        self._lines: list[str] = []
        self._serial = count()
        #: The name of each object that has one, by its address.
        self._names: dict[int, str] = {}
        #: For each storage, the array that its views are found from, and its name. None if several arguments share it.
        self._origins: dict[Storage, tuple[Array, str] | None] = {}
        #: For each constant that every replay may share so far, the line that would give it a copy.
        self._copies: dict[Storage, str] = {}
        #: The tensors that have been met, other than the arguments.
        self._seen: list[Tensor] = []
        self._writes: Counter[Storage] = Counter()
        for x, name in self._arguments.items():
            self._origins[x._storage] = None if x._storage in self._origins else (x._array, f"{name}._array")
        #: An argument for each of their storages.
        self._owners = {x._storage: x for x in self._arguments}

    def _constant(self, value: Any) -> str:
        self._globals[name := f"c{next(self._serial)}"] = value
        return name

    def _fresh_name(self) -> str:
        _require(len(self._lines) < _MOST_LINES)
        return f"v{next(self._serial)}"

    def _assign(self, expression: str) -> str:
        self._lines.append(f"{(name := self._fresh_name())} = {expression}")
        return name

    def _at_the_start(self, name: str, expression: str) -> str:
        self._opening[f"{name} = {expression}"] = None
        return name

    def _call(self, function: Callable[..., Any], *arguments: str) -> str:
        return f"{self._constant(function)}({', '.join(arguments)})"

    # Arrays

    def _array(self, x: Tensor) -> str:
        if x in self._arguments:
            return f"{self._arguments[x]}._array"
        if not (origin := self._origins.get(x._storage)):
            raise Unrepeatable
        self._seen.append(x)
        array, (source, name) = x._array, origin
        if array is not source and id(array) not in self._names:
            _require((array.dtype, array.flags.writeable) == (source.dtype, source.flags.writeable))
            view = self._native.view(array, address_of(array) - address_of(source) if array.size else 0)
            self._names[id(array)] = self._assign(self._call(view, name))
        return name if array is source else self._names[id(array)]

    def _own(self, storage: Storage) -> None:
        """Each replay needs this storage for itself."""
        if storage in self._copies:
            self._opening[self._copies.pop(storage)] = None

    # The steps

    def make(self, x: Tensor, elements: Array, number: Any) -> None:
        name = self._fresh_name()
        if id(number) in self._numbers:
            self._unused.discard(id(number))
            convert, given = self._native.number(element_type(elements.dtype)), self._numbers[id(number)]
            general = self._call(number_array, given, self._constant(elements.dtype))
            converted = self._call(convert, given) if convert else general
            self._opening[f"try: {name} = {converted}\n    except OverflowError: return NotImplemented"] = None
        else:
            self._at_the_start(name, self._constant(elements))
            self._copies[x._storage] = f"{name} = {name}.copy()"
        self._origins[x._storage] = x._array, name

    def run(self, step: Any, inputs: Sequence[Tensor], results: Sequence[Tensor], out: Tensor | None) -> None:
        names, target = list(map(self._array, inputs)), None if out is None else self._array(out)
        if isinstance(step, Executable):
            found = [self._execute(step, names, target)]
        else:
            values = self._assign(self._call(step, *names))
            found = [values] if len(results) == 1 else [f"{values}[{n}]" for n in range(len(results))]
            if target:
                self._lines.append(f"{target}[...] = {values}")
        if out is None:
            self._origins |= {x._storage: (x._array, name) for x, name in zip(results, found)}
        else:
            self._wrote(out._storage)

    def _execute(self, executable: Executable, inputs: list[str], target: str | None) -> str:
        program = executable.program
        if len(program.kernels) < len(program.steps) or program.results != tuple(map(Alias.of, program.outputs)):
            return self._assign(self._call(executable, f"[{', '.join(inputs)}]", str(target)))
        arrays = inputs + [target] * len(program.fresh_outputs) if target else list(inputs)
        arrays += [self._allocate(buffer.type) for buffer in program.buffers[len(arrays) :]]
        for launcher, numbers in executable.launches:
            self._lines.append(self._call(self._native.launch(launcher, len(numbers)), *(arrays[n] for n in numbers)))
        return target or arrays[len(inputs)]

    def _allocate(self, type: TensorType) -> str:
        general = self._call(partial(allocate, type.shape, type.dtype.numpy))
        if type.nbytes >= POOLED_BYTES:
            return self._assign(general)
        name, quick = self._fresh_name(), self._call(self._native.allocation(type.shape, type.dtype))
        self._lines += [f"try: {name} = {quick}", f"except MemoryError: {name} = {general}"]  # which empties the pool
        return name

    def _wrote(self, storage: Storage) -> None:
        """A write is replayed only if the arguments lie apart, as they did. Otherwise it needs copies."""
        self._own(storage)
        if storage not in self._owners:
            return
        self._lines.append(f"{self._storage(storage)}.version += 1")
        self._writes[storage] += 1
        if self._writes[storage] > 1:
            return
        for x, other in permutations(self._arguments, 2):
            if x._storage is storage and x.size and other.size:
                apart = self._native.apart(x._array, other._array)
                _require(apart(x._array, other._array))
                test = self._call(apart, self._array(x), self._array(other))
                self._opening[f"if not {test}: return NotImplemented"] = None

    def check(self, positions: Tensor, bounds: range, check: Callable[..., None]) -> None:
        array, name = positions._array, self._array(positions)
        line = self._call(check, name)
        if array.dtype == np.int64 and array.flags.c_contiguous:
            line = f"if not {self._call(self._native.within(array.size, bounds), name)}: {line}"
        self._lines.append(line)

    # What the call leaves behind

    def finish(self, result: Any) -> Callable[..., Any]:
        _require(not self._unused)
        changed = []
        for x, name in self._arguments.items():
            before = self._before[x]
            now = before.of(x)
            _require(now.base is before.base and now.version == before.version + self._writes[x._storage])
            _require(now.base is None or now.node is before.node)  # the key knows nothing of a base's layout
            if now.node is not before.node:
                changed.append((name, now.node))
        for name, node in changed:
            value = self._value(node)
            self._lines += [f"{name}._node = {value}", f"{name}._storage.is_tracked = True"]
        value = self._value(result)
        for view in dict.fromkeys(self._seen):  # a second node would add up its gradients in another order
            if view._base is not None and id(view) in self._names and id(view._node) in self._names:
                self._lines.append(f"{self._value(view)}._node = {self._value(view._node)}")
        lines = [f"def replay({', '.join(self._parameters)}):", *self._opening, *self._lines, f"return {value}"]
        exec(compile("\n    ".join(lines), "<einc replay>", "exec"), self._globals)
        replay: Callable[..., Any] = self._globals.pop("replay")
        return replay

    def _value(self, x: Any) -> str:
        if x is None or x is True or x is False:
            return str(x)
        if isinstance(x, (Tensor, Storage, graph.Node)):
            if id(x) not in self._names:
                rebuilders: dict[type, Any] = {Tensor: self._tensor, CpuStorage: self._storage}
                self._names[id(x)] = rebuilders.get(type(x), self._node)(x)
            return self._names[id(x)]
        if type(x) is list:
            return f"[{', '.join(map(self._value, x))}]"
        if _is_constant(x):
            return self._constant(x)
        _require(isinstance(x, tuple))
        items = f"({''.join(f'{self._value(item)}, ' for item in x)})"
        return items if type(x) is tuple else self._call(tuple.__new__, self._constant(type(x)), items)

    def _object(self, kind: type, **slots: str) -> str:
        name = self._assign(f"new({self._constant(kind)})")
        self._lines += [f"{name}.{slot} = {value}" for slot, value in slots.items()]
        return name

    def _tensor(self, x: Tensor) -> str:
        if x in self._arguments:
            return self._arguments[x]
        array, storage, owner = self._array(x), self._value(x._storage), self._owners.get(x._storage)
        if owner is not None and x._base is not None and x._base is owner._base:
            base = f"{self._arguments[owner]}._base"
        else:
            base = self._value(x._base)
        node = self._value(x._node if x._base is None else None)  # a view gets its own at the end, if that is in use
        return self._object(Tensor, _array=array, _storage=storage, _base=base, _node=node)

    def _storage(self, storage: Storage) -> str:
        if storage in self._owners:
            return f"{self._arguments[self._owners[storage]]}._storage"
        self._own(storage)
        origin = self._origins[storage]
        assert origin and origin[0] is storage.root
        return self._object(
            CpuStorage, root=origin[1], version=str(storage.version), is_tracked=str(storage.is_tracked)
        )

    def _node(self, node: graph.Node) -> str:
        if node is graph.UNRECORDED:
            return self._constant(node)
        known = ((x, self._before[x].node if x._base is None else x._node) for x in self._arguments)
        if holders := [x for x, own in known if own is node]:
            _require(len(holders) == 1)
            name, is_view = self._arguments[holders[0]], holders[0]._base is not None
            return self._at_the_start(f"{name}_node", f"node_of({name})" if is_view else f"{name}._node")
        _require(type(node) in (graph.Node, graph.ViewNode))
        sources = [before.node for before in self._before.values() if before.base is not None]
        if type(node) is graph.ViewNode and node.edges[0] in sources:  # the key does not tell where it lies in its base
            _require(views := [x for x in self._seen if x._node is node])
            return self._assign(f"node_of({self._value(views[0])})")
        slots = {slot: self._value(getattr(node, slot)) for slot in {*graph.Node.__slots__, *type(node).__slots__}}
        return self._object(type(node), **slots | {"version": self._version(node)})

    def _version(self, node: graph.Node) -> str:
        """The versions that the arguments which it saves come with, and what the call adds to them."""
        held = (x._storage for x in (*(node.saved or ()), *node.results) if type(x) is Tensor)
        owners = [self._owners[storage] for storage in held if storage in self._owners]
        terms = [self._at_the_start(f"{x}_version", f"{x}._storage.version") for x in map(self._arguments.get, owners)]
        since = node.version - sum(self._before[x].version for x in owners)
        return " + ".join([*terms, str(since)] if since or not terms else terms)


def _is_constant(x: Any) -> bool:
    """Whether all replays may share an object. A rule may be shared unless it holds what belongs to one call."""
    if isinstance(x, (tuple, list)):
        return all(map(_is_constant, x))
    if type(x) is dict:
        return _is_constant(list(x.items()))
    if isinstance(x, partial):
        return _is_constant((x.func, x.args, x.keywords))
    if isinstance(x, MethodType):
        return _is_constant(x.__self__)
    if isinstance(x, FunctionType):
        cells = [cell.cell_contents for cell in x.__closure__ or () if cell != CellType()]
        return _is_constant((cells, x.__defaults__, x.__kwdefaults__))
    return isinstance(x, (*NUMBERS, *CONSTANTS))
