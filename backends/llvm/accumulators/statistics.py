"""`var`, `std` and `logsumexp`, which measure their elements from one of them."""

import math

from einc.ir.types import F64

from ..builder import DOUBLE, Value
from ..maths import Maths
from ..maths.exponentials import exp_up_to_zero
from ..maths.logarithms import log
from ..scalars import Number, is_nan, part_count
from .base import Accumulator, Identity, State

#: With no fused multiply-add a reduction has the same bits on every CPU.
_PORTABLE = Maths(fused=False)


class Variance(Accumulator):
    """Measures elements from the first one seen, so that a large mean cancels nothing.

    A group holds (count, squares, origin, sum), and needs no division. The wide state holds
    (count, squared deviations, origin, mean - origin), and merges by Chan's formula.
    """

    @property
    def identity(self) -> Identity:
        return [(DOUBLE, 0)] * (2 + 2 * part_count(self.dtype))

    def _unpack(self, state: State) -> tuple[Value, Value, State, State]:
        parts = part_count(self.dtype)
        return state[0], state[1], state[2 : 2 + parts], state[2 + parts :]

    def step(self, group: State, x: Number, position: Value | None) -> State:
        (count, squares, origin, sums), x = self._unpack(group), self._as(x, self._wide)
        first = count.equals(0.0)
        origin = tuple(first.select(new, old) for new, old in zip(x, origin))
        gaps = [part - start for part, start in zip(x, origin)]
        return count + 1.0, squares + _norm(gaps), *origin, *(total + gap for total, gap in zip(sums, gaps))

    def widen(self, group: State) -> State:
        count, squares, origin, sums = self._unpack(group)
        means = [total / (count > 0.0).select(count, 1.0) for total in sums]
        deviations = squares - _norm(means) * count
        # Finite elements whose squares overflow give infinity, and an infinite element gives NaN.
        overflowed = squares + _norm([mean - mean for mean in means])
        return count, squares.equals(math.inf).select(overflowed, deviations), *origin, *means

    def merge(self, a: State, b: State) -> State:
        (count_a, squares_a, origin_a, mean_a), (count_b, squares_b, origin_b, mean_b) = map(self._unpack, (a, b))
        gaps = [(ob - oa) + (mb - ma) for oa, ob, ma, mb in zip(origin_a, origin_b, mean_a, mean_b)]
        count = count_a + count_b
        share = count_b / count
        squares = squares_a + squares_b + _norm(gaps) * (count_a * share)
        both = (count, squares, *origin_a, *(mean + gap * share for mean, gap in zip(mean_a, gaps)))
        no_a, no_b = count_a.equals(0.0), count_b.equals(0.0)
        return tuple(no_a.select(y, no_b.select(x, merged)) for x, y, merged in zip(a, b, both))

    def finish(self, total: State, count: Value) -> Number:
        variance = (total[1] < 0.0).select(0.0, total[1]) / total[0]
        return self._rounded((variance.intrinsic("sqrt") if self.name == "std" else variance,))


def _norm(parts: list[Value]) -> Value:
    return parts[0] * parts[0] if len(parts) == 1 else parts[0] * parts[0] + parts[1] * parts[1]


class LogSumExp(Accumulator):
    """Holds (peak, sum of exp(x - peak)), and rescales the smaller side of each merge."""

    @property
    def identity(self) -> Identity:
        return [(DOUBLE, -math.inf), (DOUBLE, 0)]

    def step(self, group: State, x: Number, position: Value | None) -> State:
        (peak,) = self._as(x, F64)
        return self.merge(group, (peak, peak.like(1.0)))

    def merge(self, a: State, b: State) -> State:
        rises = b[0] > a[0]
        gap = a[0].equals(b[0]).select(0.0, -(a[0] - b[0]).intrinsic("fabs"))  # equal infinities are no NaN
        shrunk = rises.select(a[1], b[1]) * exp_up_to_zero(_PORTABLE, gap)
        return rises.select(b[0], a[0]), rises.select(b[1], a[1]) + shrunk

    def finish(self, total: State, count: Value) -> Number:
        peak, scaled = total
        return self._rounded((is_nan((scaled,), F64).select(scaled, peak + log(_PORTABLE, scaled)),))
