"""The dtypes of tensors, which are NumPy's, and promotion: the Array API's, and PyTorch's where that is silent."""

from collections.abc import Iterable
from contextvars import Context
from functools import lru_cache, reduce
from typing import Any

import numpy as np

from ..api.copies import numpy_dtype
from ..errors import EinopsTypeError
from ..ir.memory import Array
from ..ir.types import BF16, BOOL, C64, C128, F16, F32, F64, I64, DType, dtype_of

NumpyType = np.dtype[Any]
Number = bool | int | float | complex

#: What a Python number becomes when nothing else decides.
DEFAULTS = {bool: BOOL, int: I64, float: F32, complex: C64}

#: Python numbers below this size fit, so NumPy has no overflow to warn of.
_FITS_FLOAT16 = 6e4

#: Gives a context in which an overflow or a NaN is a value like any other, as it is in a kernel.
#: Running in one costs a tenth of what `np.errstate` does.
_context = Context()
_context.run(np.seterr, all="ignore")
quiet = _context.copy

_RANKS = {"bool": 0, "uint": 1, "int": 1, "float": 2, "complex": 3}
_BY_RANK = tuple(DEFAULTS.values())


def as_dtype(dtype: Any) -> NumpyType:
    """From a NumPy or torch dtype, a name, or a Python number type, which has 64 bits as in NumPy and PyTorch."""
    if isinstance(dtype, np.dtype):
        return _own(dtype)
    if dtype is int:  # NumPy's depends on the platform
        return I64.numpy
    return _own(numpy_dtype(str(dtype).removeprefix("torch.") if type(dtype).__module__ == "torch" else dtype))


@lru_cache(maxsize=64)
def _own(dtype: NumpyType) -> NumpyType:
    return element_type(dtype).numpy


@lru_cache(maxsize=64)
def element_type(dtype: NumpyType) -> DType:
    """The IR's type for a dtype that a tensor can have."""
    if (found := dtype_of(dtype)).kind == "bits":
        raise EinopsTypeError(f"a tensor holds bools, integers, floats or complex numbers, not {dtype}")
    return found


@lru_cache(maxsize=64)
def is_inexact(dtype: NumpyType) -> bool:
    return element_type(dtype).is_inexact


def number_array(x: Number, dtype: NumpyType) -> Array:
    """An integer that does not fit raises OverflowError, and a float becomes infinite."""
    if x.__class__ is not complex and -_FITS_FLOAT16 < x < _FITS_FLOAT16:  # type: ignore[operator]
        return np.asarray(x, dtype)
    array: Array = quiet().run(np.asarray, x, dtype)
    return array


def working(dtype: DType) -> DType:
    """The type that arithmetic is done in."""
    return F32 if dtype in (F16, BF16) else dtype


def promote(dtypes: Iterable[DType], weak: Iterable[DType] = ()) -> DType:
    """The common type. Of a weak operand, such as a Python number, only the kind counts."""
    result = reduce(_promote_pair, dtypes, BOOL)
    rank = max((_RANKS[dtype.kind] for dtype in weak), default=0)
    return _promote_pair(result, _BY_RANK[rank]) if rank > _RANKS[result.kind] else result


def _promote_pair(one: DType, other: DType) -> DType:
    low, high = sorted((one, other), key=lambda dtype: _RANKS[dtype.kind])
    if low in (high, BOOL) or (low.is_integral and high.is_inexact):
        return high
    if high.is_inexact:
        double = F64 in (low.component, high.component)
        return (C128 if double else C64) if high.kind == "complex" else F64 if double else F32
    if (result := dtype_of(np.promote_types(low.numpy, high.numpy))).is_inexact:
        raise EinopsTypeError(f"no integer type holds both {low.numpy} and {high.numpy}. Convert one of them.")
    return result
