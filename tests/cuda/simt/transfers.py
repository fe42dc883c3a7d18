"""Moves, loads, stores and address conversions.

Parameters and constants live in host memory, as global memory does, so their addresses are already generic.
"""

import numpy as np

from .datatypes import DATA, TYPES, U64
from .definedness import Value
from .errors import SimtError
from .operands import counted
from .state import Threads
from .syntax import Vector

# Generic addresses of shared memory start here, far above any host address.
_SHARED_WINDOW = 1 << 60


def _move(arguments, modifiers, operands):
    type = modifiers.choose(TYPES)
    target, source = counted(arguments, 2)
    read, write = operands.reader(source, type), operands.writer(target, type)
    return lambda threads: write(threads, read(threads))


def _convert_address(arguments, modifiers, operands):
    direction = -1 if modifiers.take("to") else 1
    window = _SHARED_WINDOW if modifiers.require("global", "shared", "const", "param") == "shared" else 0
    modifiers.require("u64")
    target, source = counted(arguments, 2)
    read, write = operands.reader(source, U64), operands.writer(target, U64)
    shift = np.uint64(direction * window % 2**64)

    def run(threads):
        bits, undefined = read(threads)
        write(threads, Value(bits + shift, undefined))

    return run


def _elements(operand, modifiers):
    """The type of an access, and the operands that hold its elements."""
    modifiers.take("nc")  # which changes how a load is cached, and not what it gives
    count = {None: 1, "v2": 2, "v4": 4}[modifiers.take("v2", "v4")]
    type = modifiers.choose({name: type for name, type in DATA.items() if type.size * count <= 16})
    return type, counted(operand.elements if isinstance(operand, Vector) else [operand], count)


def _route(threads, space, addresses, access):
    """Call `access(memory, threads, addresses, chosen)` for each memory in use, and list `(chosen, result)`."""
    batch, addresses, everyone = threads.batch, threads.each(addresses), slice(None)
    if space:
        memory = batch.shared_memory if space == "shared" else batch.global_memory
        return [(everyone, access(memory, threads, addresses, everyone))]
    is_shared, results = addresses >> 32 == _SHARED_WINDOW >> 32, []
    for memory, window, uses in (batch.global_memory, 0, ~is_shared), (batch.shared_memory, _SHARED_WINDOW, is_shared):
        chosen = np.flatnonzero(uses)
        if len(chosen):
            some = Threads(batch, threads.lanes[chosen])
            some.instruction = threads.instruction
            try:
                results.append((chosen, access(memory, some, addresses[chosen] - window, chosen)))
            except SimtError as error:
                error.culprit = chosen[error.culprit]
                raise
    return results


def _merge(parts, length):
    """Join the rows that different memories gave to different threads."""
    first = parts[0][1]
    if len(parts) == 1:
        return first
    bits, undefined = np.empty((2, length, first.bits.shape[1]), first.bits.dtype)
    for chosen, value in parts:
        bits[chosen], undefined[chosen] = value.bits, value.mask
    return Value.masked(bits, undefined)


def _load(arguments, modifiers, operands):
    space = modifiers.take("global", "shared", "param", "const")
    target, address = counted(arguments, 2)
    type, elements = _elements(target, modifiers)
    read_address = operands.address_reader(address)
    writers = [operands.writer(element, type) for element in elements]

    def access(memory, threads, addresses, chosen):
        return memory.load(threads, addresses, type.bits, len(writers))

    def run(threads):
        if space in ("param", "const"):
            rows = threads.batch.global_memory.fetch(read_address(threads), type.bits, len(writers))
        else:
            rows = _merge(_route(threads, space, read_address(threads), access), len(threads.lanes))
        columns = rows.moved(lambda array: np.ascontiguousarray(array.T))
        for index, write in enumerate(writers):
            write(threads, columns.moved(lambda array, index=index: array[index]))

    return run


def _store(arguments, modifiers, operands):
    space = modifiers.take("global", "shared")
    address, source = counted(arguments, 2)
    type, elements = _elements(source, modifiers)
    read_address = operands.address_reader(address)
    readers = [operands.reader(element, type) for element in elements]

    def run(threads):
        values = [read(threads) for read in readers]
        rows = Value(np.stack([threads.each(value.bits) for value in values], axis=1))
        if any(value.undefined is not None for value in values):
            rows = Value(rows.bits, np.stack([threads.each(value.mask) for value in values], axis=1))

        def access(memory, threads, addresses, chosen):
            memory.store(threads, addresses, rows.moved(lambda array: array[chosen]))

        _route(threads, space, read_address(threads), access)

    return run


OPCODES = {"mov": _move, "cvta": _convert_address, "ld": _load, "st": _store}
