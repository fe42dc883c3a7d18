"""cvt, between any two integer or float types."""

import numpy as np

from .datatypes import FLOATS, INTEGERS
from .definedness import every_bit, moving
from .errors import Unsupported
from .floats import element_type, pack
from .operations import Operation
from .rounding import TO_INTEGER, exact_sum, narrow, redirect, widen

_INTEGER_MODES = {f"{mode}i": function for mode, function in TO_INTEGER.items()}


def convert(modifiers):
    target, source = modifiers.choose(INTEGERS | FLOATS), modifiers.choose(INTEGERS | FLOATS)
    if source.is_pair or (target.is_pair and source.name != "f32"):
        raise Unsupported(f"no conversion from .{source.name} to .{target.name}")
    if target.is_float:
        return _to_float(target, source, modifiers)
    if source.is_float:
        return _float_to_integer(target, source, modifiers)
    return Operation([target], [source], lambda a: a.astype(target.view), moving(1))


def _float_to_integer(target, source, modifiers):
    """Out-of-range numbers clamp. NaN gives zero, or only the top bit if either type has 64 bits."""
    to_integer, limits = modifiers.choose(_INTEGER_MODES), np.iinfo(target.view)
    from_nan = np.array([1 << target.width - 1 if 64 in (source.width, target.width) else 0], target.bits)

    def compute(a):
        number = to_integer(widen(a, source))
        too_large = number >= float(limits.max + 1)
        result = np.where(too_large | np.isnan(number), 0, np.maximum(number, float(limits.min))).astype(target.view)
        result[too_large] = limits.max
        return np.where(np.isnan(number), from_nan.view(target.view), result)

    return Operation([target], [source], compute)


def _integer_to_double(a, mode):
    if a.itemsize < 8:
        return a.astype(np.float64)
    return redirect(*exact_sum((a >> 32) * 2.0**32, (a & 0xFFFFFFFF) * 1.0), mode)


def _to_float(target, source, modifiers):
    element = element_type(target)
    to_integer = _INTEGER_MODES.get(modifiers.take(*_INTEGER_MODES)) if source == target else None
    is_exact = source.is_float and (source == target or source.width < element.width)
    mode = "rn" if is_exact else modifiers.require(*TO_INTEGER)

    def compute(a):
        number = widen(a, source) if source.is_float else _integer_to_double(a, mode if target.width == 64 else "odd")
        if to_integer:
            number = to_integer(number)
        return narrow(number, element, mode)

    if not target.is_pair:
        return Operation([target], [source], compute)
    return Operation(
        [target],
        [source, source],
        lambda high, low: pack(compute(low), compute(high)),
        lambda compute, operands, masks: pack(every_bit(masks[1], np.uint16), every_bit(masks[0], np.uint16)),
    )
