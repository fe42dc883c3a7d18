"""Tensors from data and from nothing. Python numbers give bool, int64, float32 and complex64."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..errors import EinopsTypeError, EinopsValueError, brief
from ..interop.pytorch import is_tensor
from ..ir.types import C128, F32, F64, I64
from ..tensors import Tensor, creation, graph, joins, movement, views
from ..tensors.creation import as_tensor
from ..tensors.dtypes import DEFAULTS, as_dtype, element_type, is_inexact
from ..tensors.engines import compute, engine_for
from ..tensors.replay import replayed, replayed_with_numbers
from . import arguments
from .data_types import iinfo, is_number, result_type
from .fused import Band, Progression, Spaced

Shape = int | Sequence[int]


def asarray(obj: Any, /, *, dtype: Any = None, device: Any = None, copy: bool | None = None) -> Tensor:
    """A tensor of an array, a buffer, a number or nested lists. It shares memory where it can, and keeps gradients.

    Args:
        copy: True always copies. False never does, and raises ValueError where it would have to.
    """
    if dtype is device is copy is None and type(obj) in (Tensor, np.ndarray):
        return as_tensor(obj)
    if isinstance(obj, Tensor) and is_number(obj):
        return obj.to(dtype=result_type(obj) if dtype is None else dtype, device=device, copy=True)
    shared = _shared(obj)
    if shared is not None:
        result = shared.to(dtype=dtype, device=device, copy=bool(copy))
    elif _holds_tensors(obj):
        common = result_type(*_leaves(obj)) if dtype is None else dtype
        place = next(x.device for x in _leaves(obj) if isinstance(x, Tensor)) if device is None else device
        result = joins.stack([asarray(item, dtype=common, device=place) for item in obj])
    else:
        result = creation.tensor(obj, dtype, device)
    if copy is not None and not copy and result is not shared:
        raise EinopsValueError(f"copy=False, but this {type(obj).__name__} must be copied to become such a tensor")
    return result


def _shared(obj: Any) -> Tensor | None:
    """A tensor on the object's own memory, if it has any that a tensor can use."""
    if isinstance(obj, (list, tuple, range, str, np.generic)) or type(obj) in DEFAULTS:
        return None
    if not isinstance(obj, Tensor) and not hasattr(obj, "__dlpack__"):
        try:
            obj = np.asarray(memoryview(obj))
        except TypeError:
            return None
    try:
        return creation.from_numpy(obj) if isinstance(obj, np.ndarray) else as_tensor(obj)
    except EinopsValueError:
        return None


def _holds_tensors(obj: Any) -> bool:
    if not isinstance(obj, (list, tuple)):
        return False
    types = set(map(type, obj))
    if any(issubclass(kind, Tensor) for kind in types):
        return True
    return not types.isdisjoint((list, tuple)) and any(map(_holds_tensors, obj))


def _leaves(obj: Any) -> list[Any]:
    return [leaf for item in obj for leaf in _leaves(item)] if isinstance(obj, (list, tuple)) else [obj]


def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Tensor:
    """A tensor on the memory of another library's array. `copy` is as in `asarray`."""
    if not hasattr(x, "__dlpack__"):
        raise AttributeError(f"from_dlpack needs the method __dlpack__, which a {type(x).__name__} does not have")
    return asarray(x, device=device, copy=copy)


@replayed
def full(shape: Shape, fill_value: Any, *, dtype: Any = None, device: Any = None) -> Tensor:
    """One number everywhere."""
    shape = views.several(shape)
    if default := DEFAULTS.get(fill_value.__class__):
        return creation.full(shape, fill_value, default.numpy if dtype is None else dtype, device)
    value = fill_value if is_number(fill_value) else as_tensor(fill_value)
    dtype = result_type(value) if dtype is None else dtype
    if isinstance(value, Tensor) and graph.edges_of([value]):
        return views.expand(value, shape).to(dtype=dtype, device=device, copy=True)
    return creation.full(shape, value, dtype, device)


@replayed
def zeros(shape: Shape, *, dtype: Any = None, device: Any = None) -> Tensor:
    """Zeros, by default of float32."""
    return creation.full(views.several(shape), 0, F32.numpy if dtype is None else dtype, device)


@replayed
def ones(shape: Shape, *, dtype: Any = None, device: Any = None) -> Tensor:
    """Ones, by default of float32."""
    return creation.full(views.several(shape), 1, F32.numpy if dtype is None else dtype, device)


@replayed
def empty(shape: Shape, *, dtype: Any = None, device: Any = None) -> Tensor:
    """A tensor to be filled. It starts as zeros, so that no result depends on what the memory held."""
    return zeros(shape, dtype=dtype, device=device)


@replayed_with_numbers
def full_like(x: Any, /, fill_value: Any, *, dtype: Any = None, device: Any = None) -> Tensor:
    """`full` with the shape of `x`, and by default its dtype and device."""
    like = as_tensor(x.detach() if is_tensor(x) and x.requires_grad else x)  # no gradient flows through its form
    return full(like.shape, fill_value, dtype=like.dtype if dtype is None else dtype, device=device or like.device)


@replayed
def zeros_like(x: Any, /, *, dtype: Any = None, device: Any = None) -> Tensor:
    """`zeros` with the shape of `x`, and by default its dtype and device."""
    return full_like(x, 0, dtype=dtype, device=device)


@replayed
def ones_like(x: Any, /, *, dtype: Any = None, device: Any = None) -> Tensor:
    """`ones` with the shape of `x`, and by default its dtype and device."""
    return full_like(x, 1, dtype=dtype, device=device)


@replayed
def empty_like(x: Any, /, *, dtype: Any = None, device: Any = None) -> Tensor:
    """`empty` with the shape of `x`, and by default its dtype and device."""
    return full_like(x, 0, dtype=dtype, device=device)


@replayed
def arange(start: Any, /, stop: Any = None, step: Any = 1, *, dtype: Any = None, device: Any = None) -> Tensor:
    """The numbers from `start` up to but not including `stop`, or from 0 up to the only argument."""
    given = (0, start, step) if stop is None else (start, stop, step)
    first, end, stride = numbers = [x.item() if hasattr(x, "item") else x for x in given]
    if not all(isinstance(x, (int, float)) for x in numbers):
        raise EinopsTypeError(f"arange takes real numbers, not {brief(numbers)}")
    is_exact = all(isinstance(x, int) for x in numbers)
    if not stride or not (is_exact or all(map(math.isfinite, (*numbers, (end - first) / stride)))):
        raise EinopsValueError(f"arange cannot go from {first} to {end} in steps of {stride}")
    length = max(-((first - end) // stride) if is_exact else math.ceil((end - first) / stride), 0)
    dtype = as_dtype((I64 if is_exact else F32).numpy if dtype is None else dtype)
    if length and dtype.kind in "iu":
        limits, last = iinfo(dtype), first + (length - 1) * stride
        if not all(limits.min <= int(x) <= limits.max for x in (first, last)):
            raise OverflowError(f"the numbers from {brief(first)} to {brief(last)} do not fit in {dtype}")
    creation.checked_shape([length], dtype.itemsize)
    if is_exact and not is_inexact(dtype):  # int64 wraps around, so this is right for uint64 too
        terms = [creation.number((x + 2**63) % 2**64 - 2**63, I64.numpy) for x in (first, stride)]
    else:
        terms = [creation.number(x, F64.numpy) for x in (first, stride)]
    return compute(Progression(length, element_type(dtype)), *terms, engine=engine_for(device))


@replayed
def linspace(
    start: Any, stop: Any, /, num: int, *, dtype: Any = None, device: Any = None, endpoint: bool = True
) -> Tensor:
    """`num` evenly spaced numbers from `start` to `stop`, or with `endpoint=False` to one step before it."""
    ends = [x.item() if isinstance(x, np.generic) else x for x in (start, stop)]
    common = result_type(*ends, 0.0)
    wide, dtype = C128 if common.kind == "c" else F64, common if dtype is None else as_dtype(dtype)
    if wide == C128 and dtype.kind != "c":
        raise EinopsTypeError(f"elements of type {dtype} cannot hold a complex number")
    first, last = (creation.scalar(x, wide.numpy) if is_number(x) else asarray(x, dtype=wide.numpy) for x in ends)
    if first.ndim or last.ndim:
        raise EinopsValueError(f"linspace takes two numbers, not the shapes {first.shape} and {last.shape}")
    (length,) = creation.checked_shape([arguments.count("num", num)], dtype.itemsize)
    primitive = Spaced(length, max(length - bool(endpoint), 1), element_type(dtype))
    homes = first.device, last.device

    def rule(g: Tensor, wanted: Sequence[bool]) -> Sequence[Tensor]:
        shares = linspace(0, 1, length, dtype=F64.numpy, device=g.device, endpoint=endpoint)
        return [movement.to_device(g * share, home) for share, home in zip((1 - shares, shares), homes)]

    return graph.record(compute(primitive, first, last, engine=engine_for(device)), (first, last), rule)


def _band(comparison: str, x: Tensor, k: int) -> Tensor:
    k = _diagonal(k, x.shape)
    result = compute(Band(comparison, x.shape), x, creation.number(k, I64.numpy))
    return graph.record(result, (x,), lambda g, wanted: [_band(comparison, g, k)])


def _diagonal(k: int, shape: tuple[int, ...]) -> int:
    """Those that miss the matrix on one side are all alike."""
    return min(max(arguments.integer(k), -shape[-2]), shape[-1])


@replayed
def eye(n_rows: int, n_cols: int | None = None, /, *, k: int = 0, dtype: Any = None, device: Any = None) -> Tensor:
    """Ones on the diagonal that lies `k` above the main one, and zeros elsewhere."""
    one = creation.number(1, as_dtype(F32.numpy if dtype is None else dtype))
    shape = creation.checked_shape((n_rows, n_rows if n_cols is None else n_cols), one.itemsize)
    diagonal = creation.number(_diagonal(k, shape), I64.numpy)
    return compute(Band("equal", shape), one, diagonal, engine=engine_for(device))


@replayed
def tril(x: Any, /, *, k: int = 0) -> Tensor:
    """Each matrix with zeros above diagonal `k`."""
    return _band("less_equal", arguments.matrices("tril", x), k)


@replayed
def triu(x: Any, /, *, k: int = 0) -> Tensor:
    """Each matrix with zeros below diagonal `k`."""
    return _band("greater_equal", arguments.matrices("triu", x), k)


@replayed
def meshgrid(*arrays: Any, indexing: str = "xy") -> tuple[Tensor, ...]:
    """Views that stretch each vector over the grid of all. With "xy" the first two dimensions are swapped."""
    vectors, axes = [as_tensor(x) for x in arrays], list(range(len(arrays)))
    if arguments.choice("indexing", indexing, ("ij", "xy")):
        axes[:2] = axes[:2][::-1]
    if any(x.ndim != 1 for x in vectors):
        raise EinopsValueError(f"meshgrid takes vectors, not the shapes {[x.shape for x in vectors]}")
    shape = [vectors[axis].size for axis in axes]
    lines = (
        views.slice_view(x, tuple(slice(None) if n == axis else None for n in range(len(axes))))
        for x, axis in zip(vectors, axes)
    )
    return tuple(views.expand(line, shape) for line in lines)
