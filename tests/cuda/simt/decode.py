"""Turns an entry into routines: basic blocks whose instructions are closures over the running threads."""

from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass

from . import collectives, conversions, floats, flow, integers, transfers
from .datatypes import FLOATS, PREDICATE
from .definedness import Value, every_bit
from .errors import Trap, Unsupported
from .operands import Operands, counted
from .operations import Modifiers
from .syntax import Instruction, Name, Pair, Register

_CARRY = Register("<carry>", PREDICATE)


@dataclass
class Routine:
    """`steps` pairs instructions with closures, and `saved` lists the registers that other routines may read.

    `targets` are positions in the list of routines, or None for the exit, and `selector` reads which one to take.
    """

    steps: list
    saved: list
    targets: list
    selector: Callable | None
    branch: Instruction | None


def decode(entry):
    """List an entry's routines in the order that they should run."""
    blocks = flow.basic_blocks(entry)
    names = {variable.name for variable in entry.parameters + entry.variables}
    operands = {label: Operands(names) for label in blocks}
    code = {label: _decode_block(block, operands[label]) for label, block in blocks.items()}
    long_lived = set().union(*(block_operands.inputs for block_operands in operands.values()))

    order = flow.run_order(blocks)
    last = {label: position for position, label in enumerate(order)}
    first = {label: position for position, label in reversed(list(enumerate(order)))}

    def position(source, target):
        if target == flow.EXIT:
            return None
        return first[target] if first[target] > first[source] else last[target]

    def routine(label):
        block, (steps, selector) = blocks[label], code[label]
        saved = list(operands[label].outputs & long_lived)
        return Routine(steps, saved, [position(label, target) for target in block.targets], selector, block.branch)

    return [routine(label) for label in order]


@contextmanager
def _blaming(instruction):
    try:
        yield
    except Unsupported as error:
        raise Unsupported(f"{error}\n  {instruction}") from None


def _decode_block(block, operands):
    steps = [(instruction, _decode_instruction(instruction, operands)) for instruction in block.instructions]
    if block.selector is None:
        return steps, None
    with _blaming(block.branch):
        return steps, operands.reader(block.selector, PREDICATE)


def _trap(threads):
    raise Trap("the kernel trapped")


def _decode_instruction(instruction, operands):
    opcode, arguments, modifiers = instruction.opcode, instruction.operands, Modifiers(instruction.modifiers)
    with _blaming(instruction):
        if build := transfers.OPCODES.get(opcode) or collectives.OPCODES.get(opcode):
            run = build(arguments, modifiers, operands)
        elif opcode == "trap":
            run = _trap
        else:
            run = _bind(_operation(opcode, modifiers), arguments, operands)
        modifiers.finish()
    return run


def _operation(opcode, modifiers):
    if opcode == "cvt":
        return conversions.convert(modifiers)
    if opcode in floats.OPCODES and any(word in FLOATS for word in modifiers.words):
        return floats.OPCODES[opcode](modifiers)
    if opcode in integers.OPCODES:
        return integers.OPCODES[opcode](modifiers)
    raise Unsupported(f"unknown opcode {opcode}")


def _bind(operation, arguments, operands):
    """Connect a pure operation to its operands."""
    target, *sources = counted(arguments, 1 + len(operation.operands) - operation.carry_in)
    targets = [target.first, target.second] if isinstance(target, Pair) else [target]
    targets += [_CARRY] * operation.carry_out
    targets += [Name("_")] * (len(operation.results) - len(targets))
    sources += [_CARRY] * operation.carry_in
    readers = [operands.reader(source, type) for source, type in zip(sources, operation.operands)]
    writers = [operands.writer(*pair) for pair in zip(counted(targets, len(operation.results)), operation.results)]
    views = [type.view for type in operation.operands]

    def run(threads):
        values = [read(threads) for read in readers]
        arrays = [value.bits.view(view) for value, view in zip(values, views)]
        results = operation.compute(*arrays)
        results = results if isinstance(results, tuple) else (results,)
        masks = _result_masks(operation, values, arrays)
        for write, type, result, mask in zip(writers, operation.results, results, masks):
            write(threads, Value(result.view(type.bits), mask))

    return run


def _result_masks(operation, values, arrays):
    if operation.unspecified and (unspecified := operation.unspecified(*arrays)).any():
        spoilt = values[0].mask | every_bit(unspecified, values[0].bits.dtype)
        values = [Value(values[0].bits, spoilt), *values[1:]]
    if all(value.undefined is None for value in values):
        return [None] * len(operation.results)
    masks = operation.rule(operation.compute, arrays, [value.mask for value in values])
    masks = masks if isinstance(masks, tuple) else [masks] * len(operation.results)
    return [_as_mask(mask, type) for mask, type in zip(masks, operation.results)]


def _as_mask(mask, type):
    if not mask.any():
        return None
    return every_bit(mask, type.bits) if mask.dtype == bool else mask.view(type.bits)
