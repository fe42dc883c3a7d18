"""exp, and the functions that are quotients of it. All start from x = n ln 2 + r, so that exp(x) = 2^n exp(r)."""

import math

from ..builder import Value
from .coefficients import EXP, EXPM1
from .constants import LN2
from .tools import Maths, absolute, as_float, at_least, at_most, format_of, rarely, sign_bit, with_sign

__all__ = ["cosh", "exp", "expm1", "sigmoid", "sinh", "tanh"]


def ln2_parts(x: Value) -> list[float]:
    """ln 2 in two parts, the first of which multiplies exactly by any exponent."""
    format = format_of(x)
    return format.split(LN2, 2, spare_bits=format.bias.bit_length() + 1)


class Reduced:
    """An argument of exp, taken apart."""

    def __init__(self, m: Maths, x: Value, lift: int = 0) -> None:
        """`power` gives 2^(n + lift)."""
        self.m, self.x, self.format = m, x, format_of(x)
        # With the bias in the rounder, the low bits of the sum are the exponent field of 2^n.
        self._rounder = self.format.rounder + self.format.bias + lift
        self._shifted = m.fma(x, 1 / math.log(2), self._rounder)
        self.n = self._shifted - self._rounder
        high, self._ln2_low = ln2_parts(x)
        #: r, exactly, but for the low part of ln 2.
        self.head = m.fma(self.n, -high, x)

    def corrected(self, value: Value) -> Value:
        """`value` plus what `head` lacks."""
        return self.m.fma(self.n, -self._ln2_low, value)

    def exp(self, r: Value, factor: float = 1.0) -> Value:
        """exp(r) times a power of two, which the coefficients take at no cost."""
        table = {r.type.bits: [coefficient * factor for coefficient in EXP[r.type.bits]]}
        return self.m.fma(self.m.fma(self.m.polynomial(r, table), r, factor), r, factor)

    def expm1(self) -> tuple[Value, Value]:
        """exp(r) - 1, and exp(x) - 1 where 2^n is a normal number."""
        r, scale = self.corrected(self.head), self.power()
        small = self.m.fma(r * r, self.m.polynomial(r, EXPM1), r)
        return small, self.m.fma(small, scale, scale - 1.0)

    def power(self, shifted: Value | None = None) -> Value:
        """2^n, if that is a normal number."""
        return as_float((self._shifted if shifted is None else shifted).bits << self.format.fraction_bits)

    def is_extreme(self) -> Value:
        return absolute(self.x) > math.floor(-math.log(self.format.smallest_normal))

    def scaled(self, fraction: Value) -> Value:
        """2^n times a number that is not negative."""
        return rarely(self.is_extreme(), (fraction * self.power(),), lambda: (self.scaled_in_halves(fraction),))[0]

    def scaled_in_halves(self, fraction: Value) -> Value:
        """The same for any n, with one rounding into the subnormals."""
        half = self.m.fma(self.n, 0.5, self._rounder)
        result = fraction * self.power(half) * self.power(self._shifted - (half - self._rounder))
        reach = _reach(self.x)
        return (self.x > reach).select(math.inf, (self.x < -reach).select(0.0, result))


def _reach(x: Value) -> float:
    """From here on exp(-x) is 0."""
    format = format_of(x)
    return (format.bias + format.fraction_bits + 4) * math.log(2)


def exp(m: Maths, x: Value, factor: float = 1.0) -> Value:
    """exp(x) times a power of two, even where the exponential alone would overflow."""
    parts = Reduced(m, x)
    return parts.scaled(parts.exp(parts.corrected(parts.head), factor))


def decay(m: Maths, x: Value, low: Value | None = None) -> Value:
    """exp(x + low) with no branch, for x from -`_floor` to 0. One scale covers that half of the range."""
    parts = Reduced(m, x, lift := _lift(x))
    r = parts.corrected(parts.head) if low is None else parts.head + parts.corrected(low)
    return parts.exp(r, 2.0**-lift) * parts.power()


def _lift(x: Value) -> int:
    """It is even, so that n rounds as it does in `exp`."""
    return (format_of(x).bias + 1) // 2


def _floor(x: Value) -> float:
    """Here the scale of `decay` is exactly 0. A product that underflows to 0 would be slow, and masks have many."""
    return (format_of(x).bias + _lift(x)) * math.log(2)


def exp_up_to_zero(m: Maths, x: Value) -> Value:
    """The bits of `exp`, for an x that is not positive."""
    return decay(m, at_least(x, -_floor(x)))


def _saturation(x: Value) -> float:
    """From here on 1 is lost beside exp(x)."""
    return (format_of(x).fraction_bits + 4) * math.log(2)


def _unless_huge(parts: Reduced, small: Value, usual: Value, factor: float) -> Value:
    def general() -> tuple[Value]:
        return (parts.is_extreme().select(parts.scaled_in_halves((small + 1.0) * factor), usual),)

    return rarely(parts.is_extreme(), (usual,), general)[0]


def expm1(m: Maths, x: Value) -> Value:
    parts = Reduced(m, at_least(x, -_saturation(x)))
    return as_float(_unless_huge(parts, *parts.expm1(), 1.0).bits | sign_bit(x))


def sinh(m: Maths, x: Value) -> Value:
    parts = Reduced(m, absolute(x))
    small, grown = parts.expm1()
    return with_sign(_unless_huge(parts, small, (grown + grown / (grown + 1.0)) * 0.5, 0.5), x)


def cosh(m: Maths, x: Value) -> Value:
    half = exp(m, absolute(x), 0.5)
    return half + x.like(0.25) / half


def tanh(m: Maths, x: Value) -> Value:
    _, grown = Reduced(m, at_most(absolute(x) * 2.0, _saturation(x))).expm1()
    return with_sign(grown / (grown + 2.0), x)


def sigmoid(m: Maths, x: Value) -> Value:
    small = exp_up_to_zero(m, -absolute(x))
    return (x < 0.0).select(small, 1.0) / (small + 1.0)
