"""Logarithms, and the inverse hyperbolic functions. All start from x = 2^k (1 + f), with 1 + f around 1."""

import math
from fractions import Fraction

from ..builder import Value
from .coefficients import LOG
from .constants import LN2, LN10
from .exponentials import exp_up_to_zero, ln2_parts
from .tools import Maths, absolute, as_float, format_of, rarely, with_sign

__all__ = ["acosh", "asinh", "atanh", "log", "log1p", "log2", "log10", "logaddexp"]


def _decompose_normal(x: Value) -> tuple[Value, Value]:
    format, root_half = format_of(x), x.like(math.sqrt(0.5)).bits
    moved = x.bits + (x.like(1.0).bits - root_half)  # its exponent steps at sqrt(2)
    biased = as_float(moved >> format.fraction_bits | x.like(format.rounder).bits)
    fraction = as_float((moved & (1 << format.fraction_bits) - 1) + root_half)
    return biased - (format.rounder + format.bias), fraction - 1.0


def decompose(x: Value) -> tuple[Value, ...]:
    """k and f, with 1 + f from sqrt(1/2) to sqrt(2). Where the logarithm is not finite, k is that logarithm."""
    format = format_of(x)

    def general() -> tuple[Value, Value]:
        subnormal = x < format.smallest_normal
        k, f = _decompose_normal(subnormal.select(x * (1 / format.epsilon), x))
        k = subnormal.select(k - format.fraction_bits, k)
        k = (x > 0.0).select(k, x.equals(0.0).select(x.like(-math.inf), math.nan))
        return x.equals(math.inf).select(x, k), f

    unusual = x.compare("ult", format.smallest_normal) | x.equals(math.inf)
    return rarely(unusual, _decompose_normal(x), general)


def _shortfall(m: Maths, f: Value) -> tuple[Value, Value]:
    """Two factors of log(1 + f) - f. With s = f / (2 + f) the logarithm is 2 atanh(s), and 2s is f - sf."""
    s = f / (f + 2.0)
    square = s * s
    return s, m.fma(square, m.polynomial(square, LOG), -f)


def _natural(m: Maths, k: Value, f: Value, extra: Value | None = None) -> Value:
    high, low = ln2_parts(f)
    return m.fma(k, high, f + m.fma(*_shortfall(m, f), k * low if extra is None else m.fma(k, low, extra)))


def _in_base(m: Maths, x: Value, log_of_base: Fraction) -> Value:
    format, (k, f) = format_of(x), decompose(x)
    s, rest = _shortfall(m, f)
    high, low = format.split(1 / log_of_base, 2)
    small = m.fma(s * rest, high, f * low)
    if log_of_base == LN2:
        return k + m.fma(f, high, small)
    step_high, step_low = format.split(LN2 / log_of_base, 2, spare_bits=format.bias.bit_length() + 1)
    return m.fma(k, step_high, m.fma(f, high, m.fma(k, step_low, small)))


def log(m: Maths, x: Value) -> Value:
    return _natural(m, *decompose(x))


def log2(m: Maths, x: Value) -> Value:
    return _in_base(m, x, LN2)


def log10(m: Maths, x: Value) -> Value:
    return _in_base(m, x, LN10)


def _log1p(m: Maths, x: Value, doubled: Value | None = None) -> Value:
    """log(1 + x), or log(2 + 2x) in the lanes that are `doubled`."""
    rounded = x + 1.0
    lost = (x - (rounded - 1.0)) / rounded
    k, f = decompose(rounded)
    return _natural(m, k if doubled is None else doubled.select(k + 1.0, k), f, lost.equals(lost).select(lost, 0.0))


def log1p(m: Maths, x: Value) -> Value:
    return x.equals(0.0).select(x, _log1p(m, x))


def logaddexp(m: Maths, x: Value, y: Value) -> Value:
    gap = x.equals(y).select(0.0, absolute(x - y))  # equal infinities are no NaN
    return (x > y).select(x, y) + _log1p(m, exp_up_to_zero(m, -gap))


def asinh(m: Maths, x: Value) -> Value:
    a = absolute(x)
    huge = a > 1 / format_of(x).epsilon
    excess = m.fma(a, a / (m.fma(a, a, 1.0).intrinsic("sqrt") + 1.0), a)
    return with_sign(_log1p(m, huge.select(a, excess), huge), x)


def acosh(m: Maths, x: Value) -> Value:
    t = (x < 1.0).select(math.nan, x - 1.0)
    huge = t > 1 / format_of(x).epsilon
    return _log1p(m, huge.select(t, t + m.fma(t, t, t + t).intrinsic("sqrt")), huge)


def atanh(m: Maths, x: Value) -> Value:
    a = absolute(x)
    return with_sign(_log1p(m, (a + a) / (1.0 - a)) * 0.5, x)
