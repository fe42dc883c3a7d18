"""Reductions, running totals and differences. `axis=None` means all dimensions."""

import math
from typing import Any

from ..errors import EinopsValueError
from ..tensors import Tensor, creation, joins, methods, movement, views
from ..tensors.creation import as_tensor
from ..tensors.reductions import reduce, scan
from ..tensors.replay import replayed
from . import arguments
from .arguments import Axes
from .creation import asarray
from .data_types import is_number, result_type


def _total(name: str, x: Any, axis: Axes, dtype: Any, keepdims: bool) -> Tensor:
    if dtype is None:
        return reduce(name, as_tensor(x), axis, keepdims)
    return movement.cast(reduce(name, movement.cast(as_tensor(x), dtype), axis, keepdims), dtype)


@replayed
def sum(x: Any, /, *, axis: Axes = None, dtype: Any = None, keepdims: bool = False) -> Tensor:
    """The sum. Integers and bools give 64 bits, unless the elements are first converted to `dtype`."""
    return _total("sum", x, axis, dtype, keepdims)


@replayed
def prod(x: Any, /, *, axis: Axes = None, dtype: Any = None, keepdims: bool = False) -> Tensor:
    """The product, with the dtypes of `sum`."""
    return _total("prod", x, axis, dtype, keepdims)


@replayed
def mean(x: Any, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The mean, which is NaN for no elements."""
    return reduce("mean", as_tensor(x), axis, keepdims)


@replayed
def max(x: Any, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The greatest element, or NaN if there is one. Ties share the gradient."""
    return reduce("max", as_tensor(x), axis, keepdims)


@replayed
def min(x: Any, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The least element, or NaN if there is one. Ties share the gradient."""
    return reduce("min", as_tensor(x), axis, keepdims)


@replayed
def argmax(x: Any, /, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The position of the first greatest element, in a dimension or in the flattened array."""
    return reduce("argmax", as_tensor(x), axis, keepdims)


@replayed
def argmin(x: Any, /, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The position of the first least element, in a dimension or in the flattened array."""
    return reduce("argmin", as_tensor(x), axis, keepdims)


@replayed
def all(x: Any, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Whether no element is zero."""
    return reduce("all", as_tensor(x), axis, keepdims)


@replayed
def any(x: Any, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Whether some element is not zero."""
    return reduce("any", as_tensor(x), axis, keepdims)


@replayed
def count_nonzero(x: Any, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """How many elements are not zero."""
    return reduce("sum", as_tensor(x).bool(), axis, keepdims)


def _spread(name: str, x: Tensor, axis: Axes, correction: float, keepdims: bool) -> Tensor:
    if correction >= math.prod(x.shape[n] for n in views.axes_of(axis, x.ndim)):
        return reduce(name, x, axis, keepdims) * math.nan
    return methods.deviation(name, x, axis, keepdims, correction)


@replayed
def var(x: Any, /, *, axis: Axes = None, correction: float = 0.0, keepdims: bool = False) -> Tensor:
    """The variance. The divisor is the count less `correction`, and the result is NaN unless that is positive."""
    return _spread("var", as_tensor(x), axis, correction, keepdims)


@replayed
def std(x: Any, /, *, axis: Axes = None, correction: float = 0.0, keepdims: bool = False) -> Tensor:
    """The square root of `var`."""
    return _spread("std", as_tensor(x), axis, correction, keepdims)


def _running(name: str, x: Tensor, axis: int | None, dtype: Any, initial: int | None) -> Tensor:
    x = x if x.ndim else views.unsqueeze(x, 0)
    axis = arguments.only_axis(f"cumulative_{name}", x, axis)
    result = scan(name, x, axis) if dtype is None else movement.cast(scan(name, movement.cast(x, dtype), axis), dtype)
    if initial is None:
        return result
    first = creation.full([1 if n == axis else size for n, size in enumerate(x.shape)], initial, result.dtype, x.device)
    return joins.concat([first, result], axis)


@replayed
def cumulative_sum(x: Any, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False) -> Tensor:
    """The running sum along a dimension, with the dtypes of `sum`. `include_initial` puts a 0 in front."""
    return _running("sum", as_tensor(x), axis, dtype, 0 if include_initial else None)


@replayed
def cumulative_prod(x: Any, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False) -> Tensor:
    """The running product along a dimension, with the dtypes of `sum`. `include_initial` puts a 1 in front."""
    return _running("prod", as_tensor(x), axis, dtype, 1 if include_initial else None)


@replayed
def diff(x: Any, /, *, axis: int = -1, n: int = 1, prepend: Any = None, append: Any = None) -> Tensor:
    """Each element less the one before it, `n` times over, once `prepend` and `append` are joined on."""
    source = result = as_tensor(x)
    if not source.ndim:
        raise EinopsValueError("diff needs at least one dimension")
    axis, rounds = views.axis_of(axis, source.ndim), arguments.count("n", n)
    if prepend is not None or append is not None:
        result = joins.concat([*_edge(prepend, source, axis), source, *_edge(append, source, axis)], axis)
    for _ in range(result.shape[axis])[:rounds]:
        later, earlier = views.along(result, axis, slice(1, None)), views.along(result, axis, slice(-1))
        result = later != earlier if result.dtype.kind == "b" else later - earlier
    return movement.clone(source) if result is source else result


def _edge(values: Any, x: Tensor, axis: int) -> list[Tensor]:
    """What `diff` joins on. One number stands for a whole slice."""
    if values is None:
        return []
    edge = asarray(values, dtype=result_type(x, values) if is_number(values) else None, device=x.device)
    return [edge if edge.ndim else views.expand(edge, [1 if n == axis else size for n, size in enumerate(x.shape)])]
