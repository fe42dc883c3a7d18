"""Distinct elements, in ascending order, and membership. Each NaN is distinct, and -0.0 is the same as 0.0.

How many there are depends on the data, so `einc.jit` cannot trace the `unique` functions.
"""

from typing import Any, NamedTuple

from ..tensors import Tensor, creation, joins, movement, views
from ..tensors.creation import as_tensor
from ..tensors.reductions import scan
from ..tensors.replay import replayed
from .numpy_calls import call, on_the_cpu
from .reductions import diff
from .sorting import argsort, comparable, sort


class UniqueAll(NamedTuple):
    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCounts(NamedTuple):
    values: Tensor
    counts: Tensor


class UniqueInverse(NamedTuple):
    values: Tensor
    inverse_indices: Tensor


def _runs(ordered: Tensor, function: str) -> tuple[Tensor, Tensor]:
    """Whether each element of a sorted vector starts a run of equal ones, and the positions of those that do."""
    is_first = joins.concat([creation.full([min(ordered.size, 1)], True), ordered[1:] != ordered[:-1]], 0)
    return is_first, movement.true_positions(is_first, f"the shape of {function}'s result")


def _unique(x: Tensor, function: str) -> UniqueAll:
    line = views.reshape(x, -1)
    order = argsort(line)
    ordered = movement.gather(line, order, 0)
    is_first, starts = _runs(ordered, function)
    inverse = movement.scatter(order, order, scan("sum", is_first, 0) - 1, 0, adds=False)
    values, indices = movement.gather(ordered, starts, 0), movement.gather(order, starts, 0)
    return UniqueAll(values, indices, views.view(inverse, x.shape), diff(starts, append=x.size))


def _counted(x: Tensor, function: str) -> UniqueCounts:
    """Sorting values takes a fraction of the time that sorting positions does."""
    ordered = sort(views.reshape(x, -1))
    _, starts = _runs(ordered, function)
    return UniqueCounts(movement.gather(ordered, starts, 0), diff(starts, append=x.size))


@on_the_cpu
def unique_all(x: Any, /) -> UniqueAll:
    """The distinct values, the first row-major position of each, which of them each element is, and their counts."""
    return _unique(as_tensor(x), "unique_all")


@on_the_cpu
def unique_inverse(x: Any, /) -> UniqueInverse:
    """The distinct values, and which of them each element is."""
    found = _unique(as_tensor(x), "unique_inverse")
    return UniqueInverse(found.values, found.inverse_indices)


@on_the_cpu
def unique_counts(x: Any, /) -> UniqueCounts:
    """The distinct values, and how often each occurs."""
    return _counted(as_tensor(x), "unique_counts")


@on_the_cpu
def unique_values(x: Any, /) -> Tensor:
    """The distinct values. The gradient of each goes to its first occurrence."""
    return _counted(as_tensor(x), "unique_values").values


@replayed
@on_the_cpu
def isin(x1: Any, x2: Any, /, *, invert: bool = False) -> Tensor:
    """Whether each element of `x1` equals some element of `x2`, or with `invert` none."""
    elements, members = comparable(x1, x2)
    return call("isin", [elements, members], elements.shape, bool, invert=bool(invert))
