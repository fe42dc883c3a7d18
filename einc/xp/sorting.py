"""Sorting, and searching what is sorted. NaN is the greatest value, and complex numbers order by real part first."""

from typing import Any

import numpy as np

from ..errors import EinopsValueError
from ..tensors import Tensor, graph, movement, views
from ..tensors.creation import as_tensor
from ..tensors.dtypes import is_inexact
from ..tensors.replay import replayed
from . import arguments
from .creation import asarray
from .data_types import is_number, result_type
from .indexing import take
from .numpy_calls import call, for_numpy, on_the_cpu


@replayed
@on_the_cpu
def argsort(x: Any, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    """The positions that sort a dimension. With `stable`, equal elements keep their order."""
    source = for_numpy(graph.detach(as_tensor(x)))
    axis = views.axis_of(axis, source.ndim)
    return call("argsort", [source], source.shape, int, axis=axis, descending=bool(descending), stable=bool(stable))


@replayed
@on_the_cpu
def sort(x: Any, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    """A copy that is sorted along a dimension."""
    source = as_tensor(x)
    axis = views.axis_of(axis, source.ndim)
    if graph.edges_of([source]):
        return movement.gather(source, argsort(source, axis=axis, descending=descending, stable=stable), axis)
    options = {"axis": axis, "descending": bool(descending), "stable": bool(stable)}
    wide = for_numpy(source)
    return movement.cast(call("sort", [wide], wide.shape, wide.dtype, **options), source.dtype)


def comparable(x1: Any, x2: Any) -> list[Tensor]:
    """Two operands for NumPy to compare. It would compare uint64 with a signed integer as floats, so that raises."""
    given = [x if is_number(x) else as_tensor(x) for x in (x1, x2)]
    common = result_type(*given)
    # A Python number is rounded to a float array's dtype, as in arithmetic. Beside integers it keeps its value.
    is_adopted = common == np.uint64 or any(not is_number(x) and is_inexact(x.dtype) for x in given)
    widest = {"f": np.float64, "c": np.complex128}.get(common.kind, np.int64)
    operands = (asarray(x, dtype=common if is_adopted else widest) if is_number(x) else x for x in given)
    return [for_numpy(graph.detach(x)) for x in operands]


@replayed
@on_the_cpu
def searchsorted(x1: Any, x2: Any, /, *, side: str = "left", sorter: Any = None) -> Tensor:
    """Where each of `x2` would go in the sorted vector `x1`: on the "left" or the "right" of its equals.

    Args:
        sorter: The positions that sort `x1`, if it is not sorted itself.
    """
    is_right, (line, values) = arguments.choice("side", side, ("left", "right")), comparable(x1, x2)
    if line.ndim != 1:
        raise EinopsValueError(f"searchsorted searches a vector, not the shape {line.shape}")
    if sorter is not None:
        if (order := as_tensor(sorter)).shape != line.shape:
            raise EinopsValueError(f"the sorter has the shape {order.shape}, but the vector has the shape {line.shape}")
        line = take(line, order)
    return call("searchsorted", [line, values], values.shape, int, right=is_right)
