"""Tensors from numbers, lists and other libraries' arrays, and from nothing."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from ..api.solved import why_too_large
from ..errors import EinopsError, EinopsTypeError, EinopsValueError, brief
from ..interop import adapter_for, is_on_gpu
from ..interop.pytorch import is_tensor
from ..ir.memory import Array
from ..ir.types import I64, DType, Shape
from ..locks import late
from . import engines, graph, movement, views
from . import tensor as _tensor
from .cpu import CPU, CpuStorage, wrap
from .dtypes import DEFAULTS, Number, NumpyType, as_dtype, element_type, number_array, promote, quiet, working
from .primitives import Full, Iota
from .replay import replayed, replayed_with_numbers, taping
from .storage import root_of

if TYPE_CHECKING:
    from .tensor import Tensor


def tensor(data: Any, dtype: Any = None, device: Any = None, requires_grad: bool = False) -> Tensor:
    """A new tensor with a copy of a number, nested lists, or an array.

        >>> einc.tensor([[1, 2], [3, 4]]).T.stride()
        (1, 2)

    Args:
        dtype: By default an array's own, and for Python numbers bool, int64, float32 or complex64.
        device: "cpu", "cuda" or "cuda:N".
        requires_grad: Whether `backward` collects a gradient for it.
    """
    dtype = None if dtype is None else as_dtype(dtype)
    if dtype is not None and isinstance(data, _tensor.Tensor) and data._storage.is_weak:
        x = number(data, dtype)
    elif isinstance(data, _tensor.Tensor) or hasattr(data, "__dlpack__") or isinstance(data, np.generic):
        x = movement.clone(graph.detach(as_tensor(data.detach() if is_tensor(data) else data)), dtype)
    else:
        x = _constant(_from_python(data, dtype))
    x = x if device is None else movement.to_device(x, device)
    return x.requires_grad_() if requires_grad else x


def _from_python(data: Any, dtype: NumpyType | None) -> Array:
    try:
        if dtype is None:
            found = np.array(data, order="C")
            if not _holds_python_numbers(data):
                return found.astype(as_dtype(found.dtype), copy=False)
            if found.dtype.kind in "bifc":  # an int that is too large for int64 gives another
                converted: Array = quiet().run(found.astype, _default_for(found.dtype), copy=False)
                return converted
        result: Array = quiet().run(np.array, data, I64.numpy if dtype is None else dtype, order="C")
        if (kind := np.asarray(data).dtype.kind) in "SU" or (kind == "O" and _holds_none(data)):
            raise TypeError("it holds something that is not a number")
        return result
    except (TypeError, ValueError) as error:
        refusal = EinopsTypeError if isinstance(error, TypeError) else EinopsValueError
        raise refusal(f"no tensor can be made of {brief(repr(data))}: {brief(error, 200)}") from None


@cache
def _default_for(found: NumpyType) -> NumpyType:
    """The dtype for Python's numbers, from the one that NumPy gives them."""
    return promote([], [element_type(found)]).numpy


def _holds_python_numbers(data: Any) -> bool:
    while isinstance(data, (list, tuple, range)):
        if not data:
            return True
        data = data[0]
    return isinstance(data, (int, float, complex)) and not isinstance(data, np.generic)


def _holds_none(data: Any) -> bool:
    """NumPy reads None as NaN."""
    return any(item is None for item in np.array(data, object).flat)


def from_numpy(array: Array) -> Tensor:
    """A tensor that shares an array's memory.

    >>> array = np.zeros(3)
    >>> einc.from_numpy(array)[1] = 5
    >>> array.tolist()
    [0.0, 5.0, 0.0]
    """
    if type(array) is np.ndarray and array.flags.c_contiguous and as_dtype(array.dtype) is array.dtype:
        return wrap(array.view())
    if isinstance(given := cast(Any, array), _tensor.Tensor) and type(given) is not _tensor.Tensor:
        return given._plain()  # under `jit` it stands for an array
    if not isinstance(array, np.ndarray) or isinstance(array, getattr(sys.modules.get("numpy.ma"), "MaskedArray", ())):
        raise EinopsTypeError(f"from_numpy takes a NumPy array with no mask, not {type(array).__name__}")
    if not _is_shareable(array):
        raise EinopsValueError(
            "a tensor cannot share an array in another byte order, or whose strides are no multiples of its item size. "
            "einc.tensor copies it."
        )
    array = array.view(as_dtype(array.dtype), np.ndarray)  # its owner may change the shape of the original
    return graph.assemble(array, CpuStorage(root_of(array)))


def _is_shareable(array: Array) -> bool:
    if element_type(array.dtype) and not array.dtype.isnative:
        return False
    return array.flags.c_contiguous or not any(stride % array.itemsize for stride in array.strides)


def as_tensor(x: Any) -> Tensor:
    """A tensor as it is, an array with no copy where that can be, and anything else as `tensor` reads it."""
    if x.__class__ is _tensor.Tensor:
        return x
    if isinstance(x, _tensor.Tensor):
        return x._plain()
    if isinstance(x, (np.ndarray, np.generic)):
        array = np.asanyarray(x)
        return from_numpy(array if _is_shareable(array) else array.astype(as_dtype(array.dtype), order="C"))
    if x.__class__ is list:
        return _constant(_from_python(x, None))
    if is_tensor(x) and x.requires_grad:
        x = _cut_off(x)
    if is_on_gpu(x):
        return late("einc.tensors.cuda_exchange").borrow(x)  # type: ignore[no-any-return]
    if is_tensor(x):
        return from_numpy(adapter_for(x).to_numpy(x))
    return from_numpy(np.from_dlpack(x)) if hasattr(x, "__dlpack__") else _constant(_from_python(x, None))


def _cut_off(x: Any) -> Any:
    """PyTorch's autograd cannot follow a tensor's operations, so one of the two libraries must be under no_grad."""
    if engines.recorder.get():
        raise EinopsValueError("under jit, a PyTorch tensor that requires grad must be an argument of the function")
    if graph.is_recording.get() and sys.modules["torch"].is_grad_enabled():
        raise EinopsError(
            "this would hide a PyTorch tensor that requires grad from PyTorch's autograd. "
            "Use detach() first, or pass it to a function under einc.jit, which keeps its gradient."
        )
    return x.detach()


def held(x: Any) -> Tensor:
    """An operand that autograd may save. It would not see a later change to another library's, so that is copied."""
    if type(x) is _tensor.Tensor and not x._storage.is_weak:
        return x
    if engines.recorder.get() or not is_borrowed(x):
        return as_tensor(x)
    return as_tensor(x.copy() if isinstance(x, np.ndarray) else x.clone())


def operands(*given: Any) -> list[Tensor]:
    """The operands of one operation, which are `held` if autograd follows it."""
    for x in given:
        if x.__class__ is not _tensor.Tensor:
            return list(map(held if graph.edges_of(given) else as_tensor, given))
    return list(given)


def is_borrowed(x: Any) -> bool:
    """Whether it is an array that its own library can write to."""
    return isinstance(x, np.ndarray) or is_tensor(x)


def _constant(array: Array, number: Any = None) -> Tensor:
    """A tensor that owns a new array, which may be made of one number. Under `jit` it is a part of the program."""
    x = (engines.recorder.get() or CPU).upload(array)
    if tape := taping.get():
        tape.made(x, number)
    return x


def number_dtype(x: Any) -> DType | None:
    """What a Python number becomes when nothing else decides, or a traced one. None for anything else."""
    if isinstance(x, _tensor.Tensor):
        return promote([], [element_type(x.dtype)]) if x._storage.is_weak else None
    return DEFAULTS.get(type(x))


def number(x: Any, dtype: NumpyType) -> Tensor:
    """A number as a tensor. An integer that does not fit raises OverflowError, and a float becomes infinite."""
    if isinstance(x, _tensor.Tensor):
        return movement.clone(x, dtype)
    return _constant(number_array(x, dtype), x)


def scalar(x: Any, dtype: NumpyType) -> Tensor:
    """A Python number on its way into elements of this dtype, as an operand that a kernel reads when it runs."""
    x = x.item() if isinstance(x, np.generic) else x
    default, target = number_dtype(x), element_type(dtype)
    if default is None:
        return as_tensor(x)
    if default.kind == "complex" and target.kind not in ("complex", "bool"):
        raise EinopsTypeError(f"elements of type {dtype} cannot hold a complex number")
    return number(x, working(target).numpy)


@replayed_with_numbers
def full(shape: Sequence[int], value: Number | Tensor, dtype: Any = None, device: Any = None) -> Tensor:
    """`value` is a number, or a tensor that broadcasts to the shape. No gradient flows to it."""
    if dtype is None:
        dtype = default.numpy if (default := number_dtype(value)) else as_tensor(value).dtype
    dtype = as_dtype(dtype)
    primitive = Full(checked_shape(shape, dtype.itemsize), element_type(dtype))
    return engines.compute(primitive, scalar(value, dtype), engine=engines.engine_for(device))


@replayed
def iota(shape: Sequence[int], device: Any = None) -> Tensor:
    """Each element is its own row-major position, as int64."""
    return engines.compute(Iota(checked_shape(shape, I64.itemsize)), engine=engines.engine_for(device))


def checked_shape(shape: Sequence[int], itemsize: int) -> Shape:
    shape = views.several(shape)
    if min(shape, default=0) < 0:
        raise EinopsValueError(f"the shape {brief(shape)} has a negative length")
    if problem := why_too_large(shape, itemsize):
        raise EinopsValueError(problem)
    return shape
