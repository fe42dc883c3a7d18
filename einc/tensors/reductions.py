"""Reductions and scans, with their gradients."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import TYPE_CHECKING, Any

from ..ir.types import Shape
from . import creation, derivatives, elementwise, graph, joins, views
from .engines import compute
from .primitives import Reduce, Scan
from .replay import replayed

if TYPE_CHECKING:
    from .tensor import Tensor

Axes = tuple[int, ...]


@replayed
def reduce(name: str, x: Tensor, dims: Any = None, keepdims: bool = False) -> Tensor:
    """A row of `REDUCTIONS` over these dimensions, or over all. A position counts through them in row-major order."""
    primitive = Reduce(name, tuple(sorted(views.axes_of(dims, x._array.ndim))), bool(keepdims))
    result = compute(primitive, x)
    if name in ("sum", "mean"):
        return graph.record(result, (x,), partial(_linear_rule, name, primitive.axes, x._array.shape))
    return graph.record(result, (x,), partial(_rule, name, primitive.axes), x, saves_result=name not in ("prod", "var"))


def _kept(reduced: Tensor, axes: Axes, shape: Shape) -> Tensor:
    return views.reshape(reduced, [1 if n in axes else size for n, size in enumerate(shape)])


def _linear_rule(name: str, axes: Axes, shape: Shape, g: Tensor, wanted: Sequence[bool]) -> Sequence[Tensor]:
    if name == "mean":
        g = g / prod(shape[axis] for axis in axes)
    return [views.expand(_kept(g, axes, shape) if g.ndim else g, shape)]


def _rule(name: str, axes: Axes, g: Tensor, wanted: Sequence[bool], x: Tensor, *result: Tensor) -> Sequence[Tensor]:
    g, *out = (_kept(reduced, axes, x.shape) for reduced in (g, *result))
    if name.endswith(("min", "max")):  # ties share it
        is_chosen = (x == out[0]) | (elementwise.apply("isnan", x) & elementwise.apply("isnan", out[0]))
        return [elementwise.apply("where", is_chosen, g / reduce("sum", is_chosen, axes, True), 0)]
    if name.startswith("nan"):
        is_present = ~elementwise.apply("isnan", x)
        return [
            elementwise.apply(
                "where", is_present, g if name == "nansum" else g / reduce("sum", is_present, axes, True), 0
            )
        ]
    if name == "logsumexp":
        return [g * elementwise.apply("exp", x - out[0])]
    if name == "prod":
        return [g * derivatives.rows.conj(_product_of_the_others(x, axes))]
    if name == "std":
        g = elementwise.apply("where", out[0] == 0, 0, g / (2 * elementwise.apply("where", out[0] == 0, 1, out[0])))
    return [(x - reduce("mean", x, axes, True)) * (g * (2 / max(prod(x.shape[axis] for axis in axes), 1)))]


def _product_of_the_others(x: Tensor, axes: Axes) -> Tensor:
    """With no division, so that zeros need no care."""
    order = [n for n in range(x.ndim) if n not in axes] + list(axes)
    moved, last = views.permute(x, order), x.ndim - len(axes)
    lines = views.reshape(moved, (*moved.shape[:last], prod(moved.shape[last:])))
    before = _shifted(scan("prod", lines, last), last)
    after = _backwards(_shifted(scan("prod", _backwards(lines, last), last), last), last)
    return views.permute(views.reshape(before * after, moved.shape), [order.index(n) for n in range(x.ndim)])


def _backwards(x: Tensor, axis: int) -> Tensor:
    return views.along(x, axis, slice(None, None, -1))


def _shifted(x: Tensor, axis: int) -> Tensor:
    """One place on, with a 1 in front."""
    ones = creation.full(views.along(x, axis, slice(1)).shape, 1, x.dtype, x.device)
    return joins.concat([ones, views.along(x, axis, slice(-1))], axis)


@replayed
def scan(name: str, x: Tensor, dim: int) -> Tensor:
    """The running "sum" or "prod" along a dimension."""
    axis = views.axis_of(dim, x._array.ndim)
    result = compute(Scan(name, axis), x)
    if name == "sum":
        return graph.record(result, (x,), lambda g, wanted: [_backwards(scan("sum", _backwards(g, axis), axis), axis)])
    return graph.record(result, (x,), partial(_running_product_rule, axis), x, saves_result=True)


def _running_product_rule(axis: int, g: Tensor, wanted: Sequence[bool], x: Tensor, out: Tensor) -> Sequence[Tensor]:
    """Element i gets `out[i - 1] * s[i]`, where `s[i] = g[i] + x[i + 1] * s[i + 1]`. Each round doubles the reach."""

    def part(whole: Tensor, start: int | None, stop: int | None) -> Tensor:
        return views.along(whole, axis, slice(start, stop))

    sums, factors, step = g, part(derivatives.rows.conj(x), 1, None), 1
    while step < x.shape[axis]:
        reached = part(sums, None, -step) + factors * part(sums, step, None)
        sums = joins.concat([reached, part(sums, -step, None)], axis)
        factors, step = part(factors, None, -step) * part(factors, step, None), 2 * step
    return [sums * derivatives.rows.conj(_shifted(out, axis))]


def sum_to(x: Tensor, shape: Shape) -> Tensor:
    """Undo a broadcast."""
    added = x.ndim - len(shape)
    if added < 0:
        return sum_to(views.reshape(x, (1,) * -added + x.shape), shape)
    axes = tuple(n for n, size in enumerate(x.shape) if size != 1 and (n < added or shape[n - added] == 1))
    total = reduce("sum", x, axes) if axes else x
    return total if total.shape == shape else views.reshape(total, shape)
