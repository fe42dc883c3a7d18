"""Integer, predicate and bit opcodes. NumPy wraps on overflow, and shifts everything out at full width, as PTX does."""

from functools import partial

import numpy as np

from .datatypes import DATA, INTEGERS, PREDICATE, SIGNED, TYPES, U32, UNSIGNED, UNTYPED
from .definedness import bitwise, moving, upward
from .errors import Unsupported
from .operations import Operation

COMPARISONS = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
_UNSIGNED_COMPARISONS = {"lo": np.less, "ls": np.less_equal, "hi": np.greater, "hs": np.greater_equal}
LOGIC = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
_LOGICAL_TYPES = UNTYPED | {"pred": PREDICATE}

# Each named mode of prmt is a choice among four selectors of the general form.
_PERMUTE_MODES = {
    "f4e": (0x3210, 0x4321, 0x5432, 0x6543),
    "b4e": (0x5670, 0x6701, 0x7012, 0x0123),
    "rc8": (0x0000, 0x1111, 0x2222, 0x3333),
    "ecl": (0x3210, 0x3211, 0x3222, 0x3333),
    "ecr": (0x0000, 0x1110, 0x2210, 0x3210),
    "rc16": (0x1010, 0x3232, 0x1010, 0x3232),
}


def _uniform(compute, arity, types, **options):
    """An opcode whose operands and result all have one type."""

    def build(modifiers):
        type = modifiers.choose(types)
        return Operation([type], [type] * arity, compute, **options)

    return build


def _doubled(type):
    if type.width == 64:
        raise Unsupported("no type is twice as wide as 64 bits")
    return TYPES[f"{type.name[0]}{2 * type.width}"]


def _add_or_subtract(combine, carry_in, modifiers):
    type = modifiers.choose(INTEGERS)
    carry_out = bool(modifiers.take("cc"))
    if not carry_in and not carry_out:
        return Operation([type], [type, type], combine, upward)
    type = UNSIGNED[f"u{type.width}"]
    wrapped = np.less if combine is np.add else np.greater

    def compute(a, b, carry=False):
        partial_result = combine(a, b)
        result = combine(partial_result, carry)
        return (result, wrapped(partial_result, a) | wrapped(result, partial_result)) if carry_out else result

    results, operands = [type] + [PREDICATE] * carry_out, [type, type] + [PREDICATE] * carry_in
    return Operation(results, operands, compute, carry_in=carry_in, carry_out=carry_out)


def _wide_product(a, b):
    wide = f"{a.dtype.kind}{2 * a.itemsize}"
    return a.astype(wide) * b.astype(wide)


def _high_product(a, b):
    if a.itemsize < 8:
        return (_wide_product(a, b) >> 8 * a.itemsize).astype(a.dtype)
    if a.dtype.kind == "i":
        return _high_product(a.view("u8"), b.view("u8")).view("i8") - (a >> 63 & b) - (b >> 63 & a)
    low = 0xFFFFFFFF
    first = (a >> 32) * (b & low) + ((a & low) * (b & low) >> 32)
    second = (a & low) * (b >> 32) + (first & low)
    return (a >> 32) * (b >> 32) + (first >> 32) + (second >> 32)


def _multiply(adds, modifiers):
    product = modifiers.choose({"lo": np.multiply, "hi": _high_product, "wide": _wide_product})
    type = modifiers.choose(INTEGERS)
    result = _doubled(type) if product is _wide_product else type
    options = {"rule": upward} if product is np.multiply else {}
    if adds:
        return Operation([result], [type, type, result], lambda a, b, c: product(a, b) + c, **options)
    return Operation([result], [type, type], product, **options)


def _quotient(a, b):
    return a // b if a.dtype.kind == "u" else (a - np.fmod(a, b)) // b


def _by_zero(a, b):
    return b == 0


def _clamped(amount, value):
    """A shift amount in the type of `value`, and at most its width."""
    return np.minimum(amount, 8 * value.itemsize).astype(value.dtype)


def _shift(move, types, modifiers):
    type = modifiers.choose(types)
    return Operation([type], [type, U32], lambda a, amount: move(a, _clamped(amount, a)), moving(1))


def _joined(low, high):
    return high.astype(np.uint64) << 32 | low


def _funnel_shift(modifiers):
    left = modifiers.require("l", "r") == "l"
    wraps = modifiers.require("wrap", "clamp") == "wrap"
    modifiers.require("b32")

    def compute(low, high, amount):
        amount = amount & 31 if wraps else np.minimum(amount, 32)
        return (_joined(low, high) >> (32 - amount if left else amount)).astype(np.uint32)

    return Operation([U32], [U32] * 3, compute, moving(2))


def _permute(modifiers):
    modifiers.require("b32")
    mode = modifiers.take(*_PERMUTE_MODES)

    def compute(low, high, selector):
        if mode:
            selector = np.array(_PERMUTE_MODES[mode], np.uint32)[selector & 3]
        source, result = _joined(low, high), np.uint32(0)
        for position in range(4):
            choice = selector >> 4 * position
            byte = (source >> 8 * (choice & 7)).astype(np.uint32) & 0xFF
            if (choice & 8).any():
                byte = np.where(choice & 8, (byte >> 7) * 0xFF, byte)
            result = result | byte << 8 * position
        return result

    return Operation([U32], [U32] * 3, compute, moving(2))


def _extract_field(modifiers):
    type = modifiers.choose(INTEGERS)

    def compute(a, start, length):
        spare = type.width - _clamped(length & 0xFF, a)
        return a >> _clamped(start & 0xFF, a) << spare >> spare

    return Operation([type], [type, U32, U32], compute, moving(1))


def _insert_field(modifiers):
    type = modifiers.choose(UNTYPED)

    def compute(field, base, start, length):
        start = _clamped(start & 0xFF, base)
        mask = ((1 << _clamped(length & 0xFF, base)) - 1) << start
        return (base & ~mask) | (field << start & mask)

    return Operation([type], [type, type, U32, U32], compute, moving(2))


def _leading_zeros(a):
    for step in (1, 2, 4, 8, 16, 32):
        a = a | a >> step
    return np.bitwise_count(~a)


def _count(count, modifiers):
    return Operation([U32], [modifiers.choose(UNTYPED)], lambda a: count(a).astype(np.uint32))


def _reverse_bits(a):
    bits = np.unpackbits(a.byteswap().view(np.uint8))
    return np.packbits(bits, bitorder="little").view(a.dtype)


def _select(modifiers):
    type = UNTYPED[f"b{modifiers.choose(DATA).width}"]
    return Operation([type], [type, type, PREDICATE], lambda a, b, first: np.where(first, a, b), moving(2))


def set_predicate(type, compare, modifiers):
    """setp gives a comparison and its opposite, and may combine each with a third operand."""
    logic = LOGIC.get(modifiers.take(*LOGIC))

    def compute(a, b, other=None):
        holds = compare(a, b)
        return (logic(holds, other), logic(~holds, other)) if logic else (holds, ~holds)

    return Operation([PREDICATE] * 2, [type, type] + [PREDICATE] * bool(logic), compute)


def _compare(modifiers):
    type = modifiers.choose(UNTYPED | INTEGERS)
    compare = modifiers.choose(COMPARISONS if type.is_signed else COMPARISONS | _UNSIGNED_COMPARISONS)
    return set_predicate(type, compare, modifiers)


OPCODES = {
    "add": partial(_add_or_subtract, np.add, False),
    "addc": partial(_add_or_subtract, np.add, True),
    "sub": partial(_add_or_subtract, np.subtract, False),
    "subc": partial(_add_or_subtract, np.subtract, True),
    "mul": partial(_multiply, False),
    "mad": partial(_multiply, True),
    "div": _uniform(_quotient, 2, INTEGERS, unspecified=_by_zero),
    "rem": _uniform(np.fmod, 2, INTEGERS, unspecified=_by_zero),
    "min": _uniform(np.minimum, 2, INTEGERS),
    "max": _uniform(np.maximum, 2, INTEGERS),
    "neg": _uniform(np.negative, 1, SIGNED, rule=upward),
    "abs": _uniform(np.abs, 1, SIGNED),
    **{name: _uniform(logic, 2, _LOGICAL_TYPES, rule=bitwise) for name, logic in LOGIC.items()},
    "not": _uniform(np.invert, 1, _LOGICAL_TYPES, rule=bitwise),
    "shl": partial(_shift, np.left_shift, UNTYPED),
    "shr": partial(_shift, np.right_shift, UNTYPED | INTEGERS),
    "shf": _funnel_shift,
    "prmt": _permute,
    "bfe": _extract_field,
    "bfi": _insert_field,
    "popc": partial(_count, np.bitwise_count),
    "clz": partial(_count, _leading_zeros),
    "brev": _uniform(_reverse_bits, 1, UNTYPED, rule=moving(1)),
    "selp": _select,
    "setp": _compare,
}
