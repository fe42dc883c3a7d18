"""Sums, means and products."""

import math

from einc.ir.scalars import MULTIPLY
from einc.ir.types import BOOL, F16, F32, F64, I64, DType

from ..builder import DOUBLE, INT32, INT64, Value, integer
from ..scalars import Number, element_type, is_nan, part_count, truth
from .base import Accumulator, Identity, State


def _add_exactly(high: Value, low: Value, other_high: Value, other_low: Value) -> State:
    """Add two sums that each keep their rounding errors in a second number (Knuth's two-sum)."""
    total = high + other_high
    taken = total - high
    return total, low + other_low + ((high - (total - taken)) + (other_high - taken))


def _with_error(high: Value, low: Value) -> Value:
    return (high.intrinsic("fabs") < math.inf).select(high + low, high)


def _as_doubles(count: Value, like: Value) -> Value:
    return count.convert("sitofp", DOUBLE).splat(like.type.lanes)


class IntegerSum(Accumulator):
    """A group adds at twice the width of the elements. A sum then wraps at 64 bits, and a mean moves to floats."""

    @property
    def identity(self) -> Identity:
        return [(INT64, 0)] if self.name == "sum" else [(DOUBLE, 0), (DOUBLE, 0)]

    @property
    def group_identity(self) -> Identity:
        return [(integer(8 if self.dtype == BOOL else min(16 * self.dtype.itemsize, 64)), 0)]

    def step(self, group: State, x: Number, position: Value | None) -> State:
        term = truth(x, BOOL) if self.dtype == BOOL else x[0]
        return (group[0] + term.resize(group[0].type[0], signed=self.dtype.kind == "int"),)

    def widen(self, group: State) -> State:
        signed = self.dtype.kind == "int"
        if self.name == "sum":
            return (group[0].resize(INT64, signed=signed),)
        total = group[0].resize(INT32 if self.dtype.itemsize < 4 else INT64, signed=signed).convert("sitofp", DOUBLE)
        return total, total.like(0.0)

    def merge(self, a: State, b: State) -> State:
        return (a[0] + b[0],) if self.name == "sum" else _add_exactly(*a, *b)

    def finish(self, total: State, count: Value) -> Number:
        return total if self.name == "sum" else ((total[0] + total[1]) / _as_doubles(count, total[0]),)


class WrappingSum(IntegerSum):
    """A sum that is cast back to its elements' type, as einsum's is, needs only their low bits."""

    @property
    def group_identity(self) -> Identity:
        return [(element_type(self.dtype), 0)]


class FloatSum(Accumulator):
    """Adds in float64, where a float64 result also keeps the errors. `nanmean` counts its elements."""

    @property
    def _compensated(self) -> bool:
        return self.result.component == F64

    @property
    def _counters(self) -> Identity:
        return [(DOUBLE, 0)] * (self.name == "nanmean")

    @property
    def identity(self) -> Identity:
        return [(DOUBLE, 0)] * (part_count(self.dtype) * (1 + self._compensated)) + self._counters

    @property
    def _group_dtype(self) -> DType:
        return F32 if self.dtype == F16 else self._wide

    @property
    def group_identity(self) -> Identity:
        return [(element_type(self._group_dtype), 0)] * (part_count(self.dtype) + len(self._counters))

    def step(self, group: State, x: Number, position: Value | None) -> State:
        terms = self._as(x, self._group_dtype)
        if self.name.startswith("nan"):
            missing = is_nan(terms, self._group_dtype)
            terms = tuple(missing.select(0.0, term) for term in (*terms, terms[0].like(1.0))[: len(group)])
        if self.adds_by_fma and self.dtype == F32:
            one = terms[0].like(1.0).intrinsic("arithmetic.fence")  # or LLVM would make it an addition again
            return tuple(term.intrinsic("fma", one, total) for total, term in zip(group, terms))
        return tuple(total + term for total, term in zip(group, terms))

    def widen(self, group: State) -> State:
        wide, parts = [total.convert("fpext", DOUBLE) for total in group], part_count(self.dtype)
        errors = [total.like(0.0) for total in wide[:parts]] * self._compensated
        return (*wide[:parts], *errors, *wide[parts:])

    def merge(self, a: State, b: State) -> State:
        parts = part_count(self.dtype) * self._compensated
        pairs = [_add_exactly(a[n], a[parts + n], b[n], b[parts + n]) for n in range(parts)]
        rest = (x + y for x, y in zip(a[2 * parts :], b[2 * parts :]))
        return (*(high for high, _ in pairs), *(low for _, low in pairs), *rest)

    def finish(self, total: State, count: Value) -> Number:
        parts = part_count(self.dtype)
        sums = [_with_error(total[n], total[parts + n]) if self._compensated else total[n] for n in range(parts)]
        if self.name == "nanmean":
            sums = [x / total[-1] for x in sums]
        elif self.name == "mean" and self._compensated:
            sums = [x / _as_doubles(count, x) for x in sums]
        elif self.name == "mean":  # the reciprocal's error is far below that of the final rounding
            reciprocal = count.function.constant(DOUBLE, 1.0) / count.convert("sitofp", DOUBLE)
            sums = [x * reciprocal.splat(x.type.lanes) for x in sums]
        return self._rounded(tuple(sums))


class Product(Accumulator):
    @property
    def _working(self) -> DType:
        return self._wide if self.dtype.is_inexact else I64

    @property
    def identity(self) -> Identity:
        return [(element_type(self._working), part) for part in (1.0, 0.0)[: part_count(self.dtype)]]

    def step(self, group: State, x: Number, position: Value | None) -> State:
        return self.merge(group, self._as(x, self._working))

    def merge(self, a: State, b: State) -> State:
        return self.scalars.apply(MULTIPLY, (a, b), self._working)

    def finish(self, total: State, count: Value) -> Number:
        return self._rounded(total) if self.dtype.is_inexact else total
