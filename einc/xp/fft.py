"""Discrete Fourier transforms, by NumPy. float32 stays in single precision, and 16-bit floats and integers become it.

A length `n`, or one for each axis in `s`, cuts the input or pads it with zeros. `norm` says which direction divides by
the length: "backward", "forward", or with "ortho" each by its square root.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

from ..errors import EinopsTypeError, EinopsValueError
from ..ir.library import FFT_NORMS
from ..ir.types import F32
from ..tensors import Tensor, creation, graph, joins, movement, views
from ..tensors.creation import as_tensor, iota
from ..tensors.derivatives import rows
from ..tensors.dtypes import as_dtype, element_type
from ..tensors.replay import replayed
from . import arguments
from .arguments import Axes
from .data_types import result_type, widened
from .manipulation import roll
from .numpy_calls import call, on_the_cpu

__all__ = [
    "fft",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "ifft",
    "ifftn",
    "ifftshift",
    "ihfft",
    "irfft",
    "irfftn",
    "rfft",
    "rfftfreq",
    "rfftn",
]

_OPPOSITES = {"fft": "ifft", "ifft": "fft", "rfft": "ifft", "irfft": "rfft"}


def _opposite(norm: str) -> str:
    """The norm under which the inverse transform scales as this one does under `norm`."""
    return FFT_NORMS[::-1][arguments.choice("norm", norm, FFT_NORMS)]


def _transform(function: str, given: Any, n: int | None, axis: int, norm: str) -> Tensor:
    x = widened(as_tensor(given))
    axis, dtype = views.axis_of(axis, x.ndim), result_type(x, 1j)
    if function == "rfft" and x.dtype.kind == "c":
        raise EinopsTypeError(f"a transform of real numbers does not take {x.dtype}")
    usual = 2 * (x.shape[axis] - 1) if function == "irfft" else x.shape[axis]
    n = arguments.count("the length of a transform", usual if n is None else n, 1)
    shape = (*x.shape[:axis], n // 2 + 1 if function == "rfft" else n, *x.shape[axis + 1 :])
    dtype = element_type(dtype).component.numpy if function == "irfft" else dtype
    shape, scaling = creation.checked_shape(shape, dtype.itemsize), arguments.choice("norm", norm, FFT_NORMS)
    result = call(function, [x if x.shape[axis] else _resized(x, axis, 1)], shape, dtype, n=n, axis=axis, norm=scaling)
    return graph.record(result, (x,), partial(_adjoint, function, n, axis, norm, x.shape[axis]))


def _adjoint(function: str, n: int, axis: int, norm: str, length: int, g: Tensor, wanted: Any) -> Sequence[Tensor]:
    """A transform is linear, and its conjugate transpose is the inverse with the other scaling."""
    back = _transform(_OPPOSITES[function], g, n, axis, _opposite(norm))
    if function == "irfft":  # each frequency also stood for its mirror image, unless it is its own
        frequencies = iota([n // 2 + 1, *[1] * (g.ndim - axis - 1)])
        back = rows.where(frequencies * 2 % n == 0, back, back * 2)
    return [_resized(rows.real(back) if function == "rfft" else back, axis, length)]


def _resized(x: Tensor, axis: int, length: int) -> Tensor:
    if length <= x.shape[axis]:
        return views.along(x, axis, slice(length))
    padding = creation.full((*x.shape[:axis], length - x.shape[axis], *x.shape[axis + 1 :]), 0, x.dtype)
    return joins.concat([x, padding], axis)


@replayed
@on_the_cpu
def fft(x: Any, /, *, n: int | None = None, axis: int = -1, norm: str = "backward") -> Tensor:
    """The transform along a dimension."""
    return _transform("fft", x, n, axis, norm)


@replayed
@on_the_cpu
def ifft(x: Any, /, *, n: int | None = None, axis: int = -1, norm: str = "backward") -> Tensor:
    """The inverse of `fft`."""
    return _transform("ifft", x, n, axis, norm)


@replayed
@on_the_cpu
def rfft(x: Any, /, *, n: int | None = None, axis: int = -1, norm: str = "backward") -> Tensor:
    """The `n // 2 + 1` frequencies from 0 up, which are all that a real signal has."""
    return _transform("rfft", x, n, axis, norm)


@replayed
@on_the_cpu
def irfft(x: Any, /, *, n: int | None = None, axis: int = -1, norm: str = "backward") -> Tensor:
    """The inverse of `rfft`. `n` is the length of the result, which by default is even."""
    return _transform("irfft", x, n, axis, norm)


@replayed
@on_the_cpu
def hfft(x: Any, /, *, n: int | None = None, axis: int = -1, norm: str = "backward") -> Tensor:
    """The real spectrum of a signal with Hermitian symmetry, from its first half. `n` is as in `irfft`."""
    return _transform("irfft", rows.conj(as_tensor(x)), n, axis, _opposite(norm))


@replayed
@on_the_cpu
def ihfft(x: Any, /, *, n: int | None = None, axis: int = -1, norm: str = "backward") -> Tensor:
    """The inverse of `hfft`."""
    return rows.conj(_transform("rfft", x, n, axis, _opposite(norm)))


def _steps(x: Tensor, s: Sequence[int] | None, axes: Sequence[int] | None) -> list[tuple[int | None, int]]:
    """A length and an axis for each transform of one dimension. -1 stands for the length that it has."""
    lengths = None if s is None else views.several(s)
    if axes is None:
        axes = range(-(x.ndim if lengths is None else len(lengths)), 0)
    chosen = views.axes_of(tuple(axes), x.ndim)
    if lengths is None:
        return [(None, axis) for axis in chosen]
    if len(lengths) != len(chosen):
        raise EinopsValueError(f"the axes {chosen} need one length each, not {lengths}")
    return [(x.shape[axis] if n == -1 else n, axis) for n, axis in zip(lengths, chosen)]


def _each(function: str, x: Tensor, steps: Sequence[tuple[int | None, int]], norm: str) -> Tensor:
    for n, axis in steps:
        x = _transform(function, x, n, axis, norm)
    return x


def _complex(function: str, x: Tensor, s: Sequence[int] | None, axes: Sequence[int] | None, norm: str) -> Tensor:
    steps = _steps(x, s, axes)
    return _each(function, x, steps[::-1], norm) if steps else movement.clone(x, result_type(x, 1j))


def _real_steps(x: Tensor, s: Sequence[int] | None, axes: Sequence[int] | None) -> list[tuple[int | None, int]]:
    if not (steps := _steps(x, s, axes)):
        raise EinopsValueError("a transform of real numbers needs at least one axis")
    return steps


@replayed
@on_the_cpu
def fftn(
    x: Any, /, *, s: Sequence[int] | None = None, axes: Sequence[int] | None = None, norm: str = "backward"
) -> Tensor:
    """`fft` along several dimensions, by default all."""
    return _complex("fft", as_tensor(x), s, axes, norm)


@replayed
@on_the_cpu
def ifftn(
    x: Any, /, *, s: Sequence[int] | None = None, axes: Sequence[int] | None = None, norm: str = "backward"
) -> Tensor:
    """The inverse of `fftn`."""
    return _complex("ifft", as_tensor(x), s, axes, norm)


@replayed
@on_the_cpu
def rfftn(
    x: Any, /, *, s: Sequence[int] | None = None, axes: Sequence[int] | None = None, norm: str = "backward"
) -> Tensor:
    """`rfft` along the last of the axes, and `fft` along the others."""
    *others, last = _real_steps(source := as_tensor(x), s, axes)
    return _each("fft", _transform("rfft", source, *last, norm), others[::-1], norm)


@replayed
@on_the_cpu
def irfftn(
    x: Any, /, *, s: Sequence[int] | None = None, axes: Sequence[int] | None = None, norm: str = "backward"
) -> Tensor:
    """The inverse of `rfftn`."""
    *others, last = _real_steps(source := as_tensor(x), s, axes)
    return _transform("irfft", _each("ifft", source, others, norm), *last, norm)


def _frequencies(cycles: Tensor, span: Any, dtype: Any) -> Tensor:
    if element_type(dtype := as_dtype(F32.numpy if dtype is None else dtype)).kind != "float":
        raise EinopsTypeError(f"frequencies are real floats, not {dtype}")
    return movement.cast(cycles.double() / span, dtype)


@replayed
def fftfreq(n: int, /, *, d: float = 1.0, dtype: Any = None, device: Any = None) -> Tensor:
    """The frequency of each result of `fft`, for `n` samples that lie `d` apart."""
    positions = iota([arguments.count("n", n, 1)], device)
    return _frequencies(rows.where(positions * 2 < n, positions, positions - n), n * d, dtype)


@replayed
def rfftfreq(n: int, /, *, d: float = 1.0, dtype: Any = None, device: Any = None) -> Tensor:
    """The frequency of each result of `rfft`, for `n` samples that lie `d` apart."""
    return _frequencies(iota([arguments.count("n", n, 1) // 2 + 1], device), n * d, dtype)


def _shifted(x: Tensor, axes: Axes, direction: int) -> Tensor:
    chosen = views.axes_of(axes, x.ndim)
    return roll(x, [direction * (x.shape[axis] // 2) for axis in chosen], axis=chosen)


@replayed
def fftshift(x: Any, /, *, axes: Axes = None) -> Tensor:
    """A copy with frequency 0 moved to the middle of these dimensions, or of all."""
    return _shifted(as_tensor(x), axes, 1)


@replayed
def ifftshift(x: Any, /, *, axes: Axes = None) -> Tensor:
    """The inverse of `fftshift`."""
    return _shifted(as_tensor(x), axes, -1)
