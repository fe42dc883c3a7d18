"""`contiguous`, and the copy from one NumPy array into another that other functions build on."""

import os
import warnings
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from numpy import ndarray

from ..errors import EinopsTypeError, EinopsValueError, brief
from ..interop import adapter_for, is_on_gpu
from ..interop.pytorch import untraced
from ..ir import tensors
from ..ir.kernels import KernelProgram
from ..ir.memory import Array, Storage, describe
from ..ir.tensors import TensorProgram
from ..ir.types import BF16, Shape, dtype_of
from ..locks import late
from ..passes.pipeline import optimize
from ..runtime import dispatch, registry, settings
from ..runtime.buffers import allocate
from ..runtime.tiers import Computation
from . import pytorch

Tensor = TypeVar("Tensor")

#: How native dispatch knows this function. No caller of `reduce` would pass it as a reduction.
_CONTIGUOUS = "<contiguous>"
_NO_SIZES: dict[str, Any] = {}

_PIECE_BYTES = 128 << 10


def contiguous(x: Tensor, *, dtype: Any = None, out: Any = None) -> Tensor:
    """`x` in C order: `x` itself if it is so already, and otherwise a copy made by a kernel.

        >>> einc.contiguous(np.ones((2, 3)).T, dtype="float32").strides
        (8, 4)

    Args:
        dtype: Convert the elements in the same pass, as `astype` would.
        out: An array of the result's shape and dtype to write into. It may be strided, or overlap `x`.
    """
    if type(x) is ndarray and dtype is None and out is None:
        if x.flags.c_contiguous:  # type: ignore[attr-defined]
            return x
        result = dispatch.lookup(x, "", _CONTIGUOUS, _NO_SIZES)
        if result is not None:
            return result  # type: ignore[no-any-return]
    return _contiguous(x, dtype, out)  # type: ignore[no-any-return]


def _contiguous(x: Any, dtype: Any, out: Any) -> Any:
    if type(x) not in (ndarray, np.memmap) and not isinstance(x, np.generic):
        if is_on_gpu(x):
            return late("einc.api.gpu").contiguous(x, dtype, out)
        if dtype is None and out is None and (result := pytorch.contiguous(x)) is not None:
            return result
        dtype = numpy_dtype(dtype) if isinstance(x, ndarray) and dtype is not None else dtype
        return deliver(adapter_for(x).dense(x, dtype), out)
    return _with_plan(x, dtype, out)


@untraced
def _with_plan(x: Any, dtype: Any, out: Any) -> Any:
    source = np.asarray(x)
    dtype = source.dtype if dtype is None else numpy_dtype(dtype)
    if out is None and dtype == source.dtype and source.flags.c_contiguous:
        return x if isinstance(x, ndarray) else source
    if not source.size or not _has_kernel(source.dtype, dtype):
        return deliver(adapter_for(source).dense(source, dtype), out)
    if source.dtype.kind == "c" and dtype.kind not in "bc":
        warnings.warn("Casting complex values to real discards the imaginary part", np.exceptions.ComplexWarning, 5)
    if out is not None:
        check_out(out, source.shape, dtype)
        assign(out, source if is_safe_target(out, [source]) else _copy_plan(source, None, dtype).computation([source]))
        return out
    plan = _copy_plan(source, None, dtype)
    result = plan.computation([source])
    if dtype != source.dtype:
        return result
    plan.calls += 1
    dispatch.offer_kernel((x, "", _CONTIGUOUS, _NO_SIZES), plan.calls, plan.computation.hot, result, keeps_dtype=True)
    return result if result.dtype is dtype else result.view(dtype)


def numpy_dtype(dtype: Any) -> np.dtype[Any]:
    try:
        # NumPy knows bfloat16 by name only once ml_dtypes has been imported.
        found = BF16.numpy if isinstance(dtype, str) and dtype == "bfloat16" else np.dtype(dtype)
    except (TypeError, ValueError, SyntaxError):
        found = None
    if found is None or found.shape:  # no array has a dtype such as "(2,)f4"
        raise EinopsTypeError(f"{brief(repr(dtype))} is not a dtype. Try float32, int64, uint8 or bool.")
    return found


def is_raw(dtype: np.dtype[Any]) -> bool:
    """Whether a kernel may move the elements as bytes. Strings and objects take NumPy's own operations."""
    return not dtype.hasobject and dtype.kind not in "SUT" and dtype.itemsize > 0


def as_bytes(x: Array) -> Array:
    """NumPy copies a record field by field, which would drop the bytes between them."""
    return x.view(f"V{x.itemsize}") if x.dtype.names and is_raw(x.dtype) else x


def _has_kernel(source: np.dtype[Any], target: np.dtype[Any]) -> bool:
    return is_raw(source) if source == target else "bits" not in (dtype_of(source).kind, dtype_of(target).kind)


def check_out(out: Any, shape: Shape, dtype: Any) -> None:
    if not hasattr(out, "shape") or isinstance(out, np.generic):
        raise EinopsTypeError(f"out must be an array, not {type(out).__name__}")
    if tuple(out.shape) != tuple(shape):
        raise EinopsValueError(f"out has shape {tuple(out.shape)}, but the result has shape {tuple(shape)}")
    if out.dtype != dtype:
        raise EinopsTypeError(f"out has dtype {out.dtype}, but the result has dtype {dtype}")
    if isinstance(out, ndarray) and not out.flags.writeable:
        raise EinopsValueError("out is read-only")


def deliver(result: Any, out: Any) -> Any:
    """The result of a library's own operations, in `out` if there is one."""
    if out is None:
        return result
    result = result if hasattr(result, "shape") else np.asarray(result)
    check_out(out, result.shape, result.dtype)
    adapter_for(out).assign(out, result)
    return out


def is_safe_target(out: Any, sources: Sequence[Array]) -> bool:
    """Whether a kernel may write `out` in any order: it overlaps no source, and none of its elements overlap."""
    if type(out) not in (ndarray, np.memmap) or any(np.may_share_memory(out, x) for x in sources):
        return False
    if (written := _mapping(out)) is not None and any(_maps_again(written, _mapping(x)) for x in sources):
        return False
    if out.flags.forc:
        return True
    reach = out.itemsize
    for stride, size in sorted((abs(stride), size) for stride, size in zip(out.strides, out.shape) if size > 1):
        if stride < reach:
            return False
        reach += stride * (size - 1)
    return True


def _mapping(x: Any) -> np.memmap[Any, Any] | None:
    """The memory map, as it was opened, that an array is a view of."""
    while isinstance(x.base, ndarray):
        x = x.base
    return x if isinstance(x, np.memmap) and x.filename else None


def _maps_again(one: np.memmap[Any, Any], other: np.memmap[Any, Any] | None) -> bool:
    """Two maps of one file can share bytes at different addresses."""
    if (
        other is None
        or other is one
        or one.offset + one.nbytes <= other.offset
        or other.offset + other.nbytes <= one.offset
    ):
        return False
    try:
        return os.path.samefile(str(one.filename), str(other.filename))
    except OSError:  # a mapped file may have been removed
        return one.filename == other.filename


def is_small(nbytes: int) -> bool:
    """Whether NumPy copies one of many pieces in less time than it takes to find its plan and launch it."""
    return nbytes < _PIECE_BYTES and settings.current().jit != "always"


def assign(target: Any, source: Array) -> None:
    """`target[...] = source` for arrays of one shape that do not overlap."""
    if source.dtype == target.dtype and type(target) is ndarray and is_small(source.nbytes):
        as_bytes(target)[...] = as_bytes(source)
    elif source.size and _has_kernel(source.dtype, target.dtype) and is_safe_target(target, ()):
        _copy_plan(source, target.strides, target.dtype).computation([source], np.asarray(target))
    else:
        adapter_for(target).assign(target, source)


class _CopyPlan:
    __slots__ = ("calls", "computation")

    def __init__(self, x: Array, out_strides: Shape | None, dtype: np.dtype[Any]) -> None:
        shape, strides, source_dtype, converts = x.shape, x.strides, x.dtype, x.dtype != dtype

        def plan() -> KernelProgram:
            source = describe("x", shape, strides, source_dtype, opaque=not converts)
            target = describe("out", shape, out_strides, dtype, opaque=not converts)
            program = TensorProgram.of((source,), tensors.cast(tensors.read(source), target.type.dtype), target)
            return optimize(program, registry.host().schedule)

        def shortcut(inputs: Sequence[Storage], out: Array | None) -> Array:
            source, out = np.asarray(inputs[0]), allocate(shape, dtype) if out is None else out
            if dtype_of(source_dtype) != dtype_of(dtype):
                source = registry.reference().convert(source, dtype_of(dtype))
            as_bytes(out)[...] = as_bytes(source)
            return out

        self.calls = 0
        family = "copy", source_dtype, dtype, x.ndim
        self.computation = Computation(plan, dtype, x.size * (x.itemsize + dtype.itemsize), family, shortcut)


def _copy_plan(x: Array, out_strides: Shape | None, dtype: np.dtype[Any]) -> _CopyPlan:
    key = x.shape, x.strides, x.dtype, out_strides, dtype
    plan: _CopyPlan = dispatch.plans.get(key) or dispatch.plans.put(key, _CopyPlan(x, out_strides, dtype))
    return plan
