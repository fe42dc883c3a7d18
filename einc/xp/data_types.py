"""Questions about dtypes, which are NumPy's, and conversion between them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import EinopsTypeError, EinopsValueError, brief
from ..ir.types import F32
from ..locks import late
from ..tensors import Tensor, movement
from ..tensors.creation import as_tensor, number_dtype
from ..tensors.dtypes import NumpyType, as_dtype, element_type, is_inexact, promote
from ..tensors.replay import replayed

_KINDS = {
    "bool": {"bool"},
    "signed integer": {"int"},
    "unsigned integer": {"uint"},
    "integral": {"int", "uint"},
    "real floating": {"float"},
    "complex floating": {"complex"},
    "numeric": {"int", "uint", "float", "complex"},
}


@dataclass(frozen=True)
class FloatLimits:
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: NumpyType


@dataclass(frozen=True)
class IntegerLimits:
    bits: int
    max: int
    min: int
    dtype: NumpyType


def _dtype_of(x: Any) -> NumpyType:
    """Of an array, or a dtype itself."""
    return as_dtype(x.dtype if hasattr(x, "dtype") and not isinstance(x, type) else x)


@replayed
def astype(x: Any, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Tensor:
    """The elements converted to a dtype. With `copy=False` it is `x` itself if nothing changes."""
    return as_tensor(x).to(dtype=as_dtype(dtype), device=device, copy=copy)


def can_cast(from_: Any, to: Any, /) -> bool:
    """Whether promoting the two gives `to`."""
    source, target = element_type(_dtype_of(from_)), element_type(as_dtype(to))
    try:
        return promote([source, target]) == target
    except EinopsTypeError:
        return False


def finfo(type: Any, /) -> FloatLimits:
    """The limits of a floating-point dtype, or of an array's. For a complex one, those of its parts."""
    if not is_inexact(dtype := _dtype_of(type)):
        raise EinopsValueError(f"finfo describes floats and complex numbers, not {dtype}")
    part = element_type(dtype).component.numpy
    limits = (np if part.kind == "f" else late("ml_dtypes")).finfo(part)
    greatest = float(limits.max)
    return FloatLimits(limits.bits, float(limits.eps), greatest, -greatest, float(limits.smallest_normal), part)


def iinfo(type: Any, /) -> IntegerLimits:
    """The limits of an integer dtype, or of an array's."""
    if (dtype := _dtype_of(type)).kind not in "iu":
        raise EinopsValueError(f"iinfo describes integers, not {dtype}")
    limits = np.iinfo(dtype)
    return IntegerLimits(limits.bits, int(limits.max), int(limits.min), dtype)


def isdtype(dtype: Any, kind: Any) -> bool:
    """Whether a dtype is another, is of a kind such as "real floating", or is any of a tuple of these."""
    if isinstance(kind, tuple):
        return True in [isdtype(dtype, one) for one in kind]
    if not isinstance(kind, str):
        return as_dtype(dtype) == as_dtype(kind)
    if kind not in _KINDS:
        raise EinopsValueError(f"a kind of dtype is one of {', '.join(map(repr, _KINDS))}, not {brief(repr(kind))}")
    return element_type(as_dtype(dtype)).kind in _KINDS[kind]


def is_number(x: Any) -> bool:
    """Whether it is a Python number, or stands for one under `einc.jit`."""
    return number_dtype(x) is not None


def result_type(*arrays_and_dtypes: Any) -> NumpyType:
    """The dtype that arithmetic on these arrays, dtypes and Python numbers gives."""
    if not arrays_and_dtypes:
        raise EinopsValueError("result_type needs an array or a dtype")
    strong = [element_type(_dtype_of(x)) for x in arrays_and_dtypes if not is_number(x)]
    weak = [dtype for dtype in map(number_dtype, arrays_and_dtypes) if dtype]
    return promote(strong, weak).numpy


# For the functions that take several steps: they work in float32 or wider, and round once at the end.


def widened(x: Tensor) -> Tensor:
    """Integers and 16-bit floats as float32."""
    return x if x.dtype.kind in "fc" and x.itemsize > 2 else movement.cast(x, F32.numpy)


def narrowed(result: Tensor, *operands: Tensor) -> Tensor:
    """Back to 16 bits, if that is what the operands of a float32 result had."""
    if result.dtype != F32.numpy or all(x.itemsize != 2 for x in operands):
        return result
    return movement.cast(result, result_type(*operands, 0.0))
