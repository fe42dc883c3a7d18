"""Random tensors, from one NumPy generator that the process shares. Under `einc.jit` every call draws afresh."""

from math import prod
from typing import Any

from ..errors import EinopsError, EinopsTypeError
from ..ir import library
from ..ir.types import F32
from ..tensors import Tensor, creation, engines, views
from ..tensors.dtypes import as_dtype, element_type, working
from ..tensors.primitives import Draw
from ..tensors.replay import replayed
from . import arguments
from .data_types import finfo


def seed(seed: int | None = None, /) -> None:
    """Start the random numbers again from a whole number, or from the system's entropy."""
    if engines.recorder.get():
        raise EinopsError("under einc.jit, seed would act on the first call only. Call it outside the function.")
    library.seed(None if seed is None else arguments.count("a seed", seed))


def _draw(function: str, size: tuple[Any, ...], dtype: Any) -> Tensor:
    """In float32 or float64."""
    element = element_type(as_dtype(dtype))
    if element.kind != "float":
        raise EinopsTypeError(f"{function} gives real floats, not {element.numpy}")
    wide = working(element)
    shape = creation.checked_shape(views.integers(size), wide.itemsize)
    options = ("count", prod(shape)), ("bits", 8 * wide.itemsize)
    return engines.compute(Draw(function, ((shape, wide),), options))


@replayed
def rand(*size: Any, dtype: Any = None, device: Any = None, requires_grad: bool = False) -> Tensor:
    """Uniform numbers from 0 up to but not including 1, by default of float32: `rand(2, 3)` or `rand((2, 3))`."""
    dtype = as_dtype(F32.numpy if dtype is None else dtype)
    values = _draw("rand", size, dtype)
    if dtype != values.dtype:  # rounding to the nearest would sometimes give 1
        spacing = finfo(dtype).eps / 2
        values = (values / spacing).floor() * spacing
    return values.to(dtype=dtype, device=device).requires_grad_(requires_grad)


@replayed
def randn(*size: Any, dtype: Any = None, device: Any = None, requires_grad: bool = False) -> Tensor:
    """Normal numbers with mean 0 and variance 1, by default of float32: `randn(2, 3)` or `randn((2, 3))`."""
    dtype = as_dtype(F32.numpy if dtype is None else dtype)
    return _draw("randn", size, dtype).to(dtype=dtype, device=device).requires_grad_(requires_grad)
