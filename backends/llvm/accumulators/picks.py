"""The reductions that keep something beside the best key: a position, or a complex value."""

import math

from einc.ir.types import BOOL

from ..builder import INT8, INT64, Value, integer
from ..scalars import Number, element_type, is_nan, magnitude_bits, part_count, truth
from .base import Accumulator, Identity, State


class Pick(Accumulator):
    """Keeps the element with the greatest integer keys: its position for `arg*`, else its complex value.

    Complex numbers compare by real part and then by imaginary part. The first of equals wins.
    """

    @property
    def _positional(self) -> bool:
        return self.name.startswith("arg")

    @property
    def identity(self) -> Identity:
        bits = 8 * self.dtype.component.itemsize
        keys: Identity = [(integer(bits), -1 << bits - 1)] * part_count(self.dtype)
        return keys + ([(INT64, (1 << 63) - 1)] if self._positional else [(element_type(self.dtype), math.nan)] * 2)

    def _keys(self, x: Number) -> State:
        lowest = -1 << x[0].type.bits - 1
        if self.dtype.is_inexact:
            signs = [part.bits.binary("ashr", part.type.bits - 1) for part in x]
            keys = [(magnitude_bits(part) ^ sign) - sign for part, sign in zip(x, signs)]  # -0 equals +0
        else:
            keys = [truth(x, BOOL).resize(INT8) if self.dtype == BOOL else x[0] ^ lowest * (self.dtype.kind == "uint")]
        keys = [~key for key in keys] if self.name.endswith("min") else keys
        if self.dtype.is_inexact:
            missing = is_nan(x, self.dtype)
            keys = [missing.select(lowest if self.name.startswith("nan") else ~lowest, key) for key in keys]
        return tuple(keys)

    def step(self, group: State, x: Number, position: Value | None) -> State:
        return self.merge(group, self._keys(x) + (x if position is None else (position,)))

    def merge(self, a: State, b: State) -> State:
        last = part_count(self.dtype) - 1
        better = b[last] > a[last]
        if self._positional:
            better |= b[last].equals(a[last]) & (b[-1] < a[-1])
        if last:
            better = (b[0] > a[0]) | (b[0].equals(a[0]) & better)
        return tuple(better.select(new, old) for old, new in zip(a, b))

    def finish(self, total: State, count: Value) -> Number:
        return total[part_count(self.dtype) :]


class AscendingPick(Pick):
    """`argmin` and `argmax` of real numbers, where each step of a group has later positions than the one before it.

    The group keeps the number of its best step, which is no wider than the key and so takes one instruction to choose.
    `step` takes that number for a position, and the caller turns the one that `widen` gives into the real position.
    """

    @property
    def group_identity(self) -> Identity:
        type, lowest = self.identity[0]
        return [(type, lowest), (type, 0)]

    def step(self, group: State, x: Number, position: Value | None) -> State:
        assert position is not None
        (best, number), (key,) = group, self._keys(x)
        this = position.resize(number.type[0]).splat(number.type.lanes)
        return best.intrinsic("smax", key), (key > best).select(this, number)

    def widen(self, group: State) -> State:
        return group[0], group[1].resize(INT64)


class AscendingFloatPick(AscendingPick):
    """A group of float32 or float64 keeps its best element by the hardware's comparison, and makes a key only of that.

    The comparison keeps what it has on a tie or a NaN. A NaN is let in as all ones, so nothing changes it again.
    """

    @property
    def group_identity(self) -> Identity:
        return [(element_type(self.dtype), -math.inf if self.name == "argmax" else math.inf), (self.identity[0][0], 0)]

    def step(self, group: State, x: Number, position: Value | None) -> State:
        assert position is not None
        (best, number), (new,) = group, x
        chosen = (new > best if self.name == "argmax" else new < best).select(new, best).bits
        chosen |= is_nan(x, self.dtype).resize(number.type[0], signed=True)
        this = position.resize(number.type[0]).splat(number.type.lanes)
        return chosen.bitcast(best.type), chosen.equals(best.bits).select(number, this)

    def widen(self, group: State) -> State:
        return super().widen((*self._keys(group[:1]), group[1]))
