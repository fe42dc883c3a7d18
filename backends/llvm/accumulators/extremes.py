"""The reductions that choose among their elements, and so give the same bits in any order."""

import math

from einc.ir.types import BOOL, F32

from ..builder import DOUBLE, INT8, INT32, INT64, Value, integer
from ..scalars import INFINITY_BITS, Number, element_type, is_nan, magnitude_bits, truth
from .base import Accumulator, Identity, State


class Logical(Accumulator):
    """`any` is an or of the elements' bits, and `all` is their unsigned minimum."""

    ignores_repeats = True

    @property
    def identity(self) -> Identity:
        return [(integer(8 * self.dtype.component.itemsize), 0 if self.name == "any" else -1)]

    def step(self, group: State, x: Number, position: Value | None) -> State:
        parts = [magnitude_bits(part) if self.dtype.is_inexact else part for part in x]
        return self.merge(group, (parts[0] if len(parts) == 1 else parts[0] | parts[1],))

    def merge(self, a: State, b: State) -> State:
        return (a[0] | b[0] if self.name == "any" else a[0].intrinsic("umin", b[0]),)

    def finish(self, total: State, count: Value) -> Number:
        return (total[0].differs(0).resize(INT8),)


class Extreme(Accumulator):
    """min and max as integer comparisons, which give the same bits in any order.

    Flipping the other bits of a negative float makes the integers sort as the floats do, with -0
    below +0 and NaNs at both ends. A wrapping shift then moves all NaNs to the end where they
    win, or for `nanmin` and `nanmax` to the end where they lose.
    """

    ignores_repeats = True

    @property
    def _unsigned(self) -> bool:
        return self.dtype.kind in ("bool", "uint")

    @property
    def identity(self) -> Identity:
        bits = 8 * self.dtype.itemsize
        lowest = 0 if self._unsigned else -1 << bits - 1
        return [(integer(bits), lowest if self.name.endswith("max") else lowest - 1)]

    @property
    def _shift(self) -> int:
        nans = (1 << 8 * self.dtype.itemsize - 1) - 1 - INFINITY_BITS[self.dtype]
        return -nans if self.name in ("max", "nanmin") else nans

    @staticmethod
    def _flip_negative(bits: Value) -> Value:
        return bits ^ bits.binary("ashr", bits.type.bits - 1) >> 1

    def _key(self, bits: Value) -> State:
        return (self._flip_negative(bits) + self._shift,)

    def step(self, group: State, x: Number, position: Value | None) -> State:
        return self.merge(group, self._key(x[0].bits) if self.dtype.is_inexact else x)

    def merge(self, a: State, b: State) -> State:
        return (a[0].intrinsic(("u" if self._unsigned else "s") + self.name[-3:], b[0]),)

    def finish(self, total: State, count: Value) -> Number:
        if self.dtype.is_inexact:
            return (self._flip_negative(total[0] - self._shift).convert("bitcast", element_type(self.dtype)),)
        return (truth(total, BOOL).resize(INT8),) if self.dtype == BOOL else total


class SingleExtreme(Extreme):
    """A group of float32 keeps three extremes of its bits, which take one instruction each.

    As signed integers the positive floats rise, and lie above the negative ones, which fall. So the
    group is (the signed maximum, the signed minimum, the unsigned maximum), and NaNs reach the maxima.
    """

    @property
    def group_identity(self) -> Identity:
        bits = INFINITY_BITS[F32] - (self.name == "max") * (1 << 31)  # those of the infinity that never wins
        return [(INT32, bits)] * 3

    def step(self, group: State, x: Number, position: Value | None) -> State:
        return tuple(old.intrinsic(name, x[0].bits) for name, old in zip(("smax", "smin", "umax"), group))

    def widen(self, group: State) -> State:
        (highest, lowest, most_negative), infinity = group, INFINITY_BITS[F32]
        if self.name == "max":
            has_nan = most_negative.compare("ugt", infinity | 1 << 31)
            return self._key(has_nan.select(most_negative, (highest < 0).select(lowest, highest)))
        return self._key((highest > infinity).select(highest, (lowest < 0).select(most_negative, lowest)))


class DoubleExtreme(Extreme):
    """A group of float64 uses the hardware's own comparison, which is faster but skips NaN and cannot tell -0 from +0.

    So the group is (the extreme, the and or the or of all sign bits, whether any element was NaN).
    """

    @property
    def group_identity(self) -> Identity:
        is_max = self.name == "max"
        return [(DOUBLE, -math.inf if is_max else math.inf), (INT64, -is_max), (INT64, 0)]

    def step(self, group: State, x: Number, position: Value | None) -> State:
        (extreme, signs, missing), (new,) = group, x
        missing |= is_nan(x, self.dtype).resize(INT64, signed=True)
        if self.name == "max":
            return (new > extreme).select(new, extreme), signs & new.bits, missing
        return (new < extreme).select(new, extreme), signs | new.bits, missing

    def widen(self, group: State) -> State:
        """A maximum is negative just if every element is, and a minimum if any is. All ones is a NaN."""
        extreme, signs, missing = group
        return self._key(magnitude_bits(extreme) | signs & -1 << 63 | missing)
