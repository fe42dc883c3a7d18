"""Floating-point opcodes.

They compute in float64 and round to their own type. For one sum, product, quotient or square root that is the same as
rounding once, since float64 has more than twice the digits of any narrower type.
"""

from functools import partial

import numpy as np

from . import integers
from .datatypes import FLOATS, PREDICATE, UNTYPED
from .definedness import bitwise, halves, whole
from .operations import Operation
from .rounding import FORMATS, double_fma, narrow, narrow_fma, widen

_WIDE_FLOATS = {name: FLOATS[name] for name in ("f32", "f64")}


def _unordered(a, b):
    return np.isnan(a) | np.isnan(b)


def _ordered_and(compare):
    return lambda a, b: compare(a, b) & ~_unordered(a, b)


def _unordered_or(compare):
    return lambda a, b: compare(a, b) | _unordered(a, b)


_COMPARISONS = {
    **{name: _ordered_and(compare) for name, compare in integers.COMPARISONS.items()},
    **{f"{name}u": _unordered_or(compare) for name, compare in integers.COMPARISONS.items()},
    "num": lambda a, b: ~_unordered(a, b),
    "nan": _unordered,
}


def element_type(type):
    return FLOATS[type.name.removesuffix("x2")]


def pack(low, high):
    return high.astype(np.uint32) << 16 | low


def _on_each_half(function, pairs):
    return tuple(function(*((pair >> shift).astype(np.uint16) for pair in pairs)) for shift in (0, 16))


def _elementwise(type, arity, function):
    """Lift a function of float64 arrays to a scalar or packed type."""
    element = element_type(type)

    def compute(*operands):
        return narrow(function(*(widen(operand, element) for operand in operands)), element)

    if type.is_pair:
        return Operation([type], [type] * arity, lambda *pairs: pack(*_on_each_half(compute, pairs)), halves)
    return Operation([type], [type] * arity, compute, whole)


def _basic(function, modifiers):
    """Without .rn, ptxas may fuse a product into a sum, and so round once where the text rounds twice."""
    modifiers.require("rn")
    return _elementwise(modifiers.choose(FLOATS), 2, function)


def _rounded(function, arity, modifiers):
    modifiers.require("rn")
    return _elementwise(modifiers.choose(_WIDE_FLOATS), arity, function)


def _fma(modifiers):
    modifiers.require("rn")
    type = modifiers.choose(FLOATS)
    return _elementwise(type, 3, double_fma if type.name == "f64" else narrow_fma)


def _extremum(beats, modifiers):
    """min and max put -0 below +0, and prefer a number to a NaN unless marked .NaN."""
    keeps_nan = modifiers.take("NaN")

    def function(a, b):
        first = beats(a, b) | ((a == b) & beats(np.copysign(1, a), 0))
        return np.where(first | np.isnan(a if keeps_nan else b), a, b)

    return _elementwise(modifiers.choose(FLOATS), 2, function)


def _on_sign_bit(function, arity, modifiers):
    type = modifiers.choose(FLOATS)
    sign = type.bits.type(0x80008000 if type.is_pair else 1 << type.width - 1)
    bits = UNTYPED[f"b{type.width}"]
    return Operation([bits], [bits] * arity, partial(function, sign), bitwise)


def _compare(modifiers):
    compare, type = modifiers.choose(_COMPARISONS), modifiers.choose(FLOATS)
    element = element_type(type)

    def compare_elements(a, b):
        format = FORMATS[element.name]
        return compare(a.view(format), b.view(format))

    if not type.is_pair:
        return integers.set_predicate(type, compare_elements, modifiers)
    return Operation(
        [PREDICATE] * 2,
        [type, type],
        lambda *pairs: _on_each_half(compare_elements, pairs),
        lambda compute, operands, masks: _on_each_half(lambda a, b: (a | b) != 0, masks),
    )


OPCODES = {
    "add": partial(_basic, np.add),
    "sub": partial(_basic, np.subtract),
    "mul": partial(_basic, np.multiply),
    "div": partial(_rounded, np.divide, 2),
    "rcp": partial(_rounded, np.reciprocal, 1),
    "sqrt": partial(_rounded, np.sqrt, 1),
    "fma": _fma,
    "min": partial(_extremum, np.less),
    "max": partial(_extremum, np.greater),
    "neg": partial(_on_sign_bit, lambda sign, a: a ^ sign, 1),
    "abs": partial(_on_sign_bit, lambda sign, a: a & ~sign, 1),
    "copysign": partial(_on_sign_bit, lambda sign, a, b: (a & sign) | (b & ~sign), 2),
    "setp": _compare,
}
