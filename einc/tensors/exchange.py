"""A tensor's elements on their way out: as Python numbers, NumPy arrays, DLPack capsules, pickles and text."""

from __future__ import annotations

import copy
import ctypes
import sys
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import EinopsError, EinopsTypeError, EinopsValueError
from ..ir.memory import Array
from ..ir.types import BF16
from ..locks import late
from . import autograd, graph, movement
from .cpu import CPU, wrap
from .dtypes import DEFAULTS, as_dtype, element_type
from .engines import read

if TYPE_CHECKING:
    from .tensor import Tensor

#: From dlpack.h: where `dl_tensor.dtype.code` lies in each kind of capsule on a 64-bit machine, and `kDLBfloat`.
_TYPE_CODE_OFFSETS, _BFLOAT_CODE = {b"dltensor": 20, b"dltensor_versioned": 52}, 4


def item(x: Tensor, reason: str) -> Any:
    """The one element, as a Python number."""
    if x._array.size != 1:
        raise EinopsValueError(f"{reason} needs a tensor of one element, not of shape {x.shape}")
    return x._storage.engine.download(x, reason).item()


def tolist(x: Tensor) -> Any:
    """The elements as nested lists of Python numbers."""
    return read(x, "tolist()").tolist()


def as_index(x: Tensor) -> int:
    """NumPy tries this first, so `array[x]` would lose a dimension if a vector of length 1 or a mask passed."""
    if x._array.dtype.kind not in "iu" or x._array.ndim:
        raise EinopsTypeError(f"only an integer with no dimensions is an index, not {x.dtype} in the shape {x.shape}")
    return int(item(x, "an index"))


def _shared(x: Tensor, reason: str) -> Array:
    if x.requires_grad and graph.is_recording.get():
        raise EinopsError(f"{reason} would hide a tensor that requires grad from autograd. Use detach() first.")
    if x.device != "cpu":
        raise EinopsTypeError(f"{reason} needs a tensor on the CPU, not on {x.device}. Use to('cpu') first.")
    return read(x, reason).view()


def numpy(x: Tensor, *, force: bool = False) -> Array:
    """A NumPy array that shares this tensor's memory. `force` first detaches it, and moves it to the CPU."""
    return _shared(movement.to_device(graph.detach(x), "cpu") if force else x, "numpy()")


def as_array(x: Tensor, dtype: Any = None, copy: bool | None = None) -> Array:
    return np.array(_shared(x, "a conversion to NumPy"), dtype, copy=copy)


def to_dlpack(
    x: Tensor, /, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
) -> Any:
    if x.requires_grad:
        raise BufferError("DLPack would hide a tensor that requires grad from autograd. Use detach() first.")
    if any(stride < 0 and size > 1 for stride, size in zip(x._array.strides, x.shape)):
        # PyTorch ends the process on a negative stride, and an exporter cannot tell who is asking.
        if copy is not None and not copy:
            raise BufferError("a tensor with a negative stride is exported only as a copy")
        x = movement.clone(x)
    if x.device != "cpu":
        if dl_device is None or tuple(dl_device) == dlpack_device(x):
            return late("einc.tensors.cuda_exchange").to_dlpack(movement.clone(x) if copy else x, stream, max_version)
        if copy is not None and not copy:
            raise BufferError(f"a tensor on {x.device} reaches another device only as a copy")
        x, stream = movement.to_device(x, "cpu"), None
    array, is_bfloat16 = _shared(x, "DLPack"), element_type(x.dtype) == BF16
    array = array.view(np.uint16) if is_bfloat16 else array  # NumPy exports only its own dtypes
    capsule = array.__dlpack__(stream=stream, max_version=max_version, dl_device=dl_device, copy=copy)
    if is_bfloat16:
        _mark_as_bfloat16(capsule)
    return capsule


def _mark_as_bfloat16(capsule: object) -> None:
    name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    unwrap = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address = unwrap(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name)
    ctypes.c_uint8.from_address(address + _TYPE_CODE_OFFSETS[name]).value = _BFLOAT_CODE


def dlpack_device(x: Tensor) -> tuple[int, int]:
    return (1, 0) if x.device == "cpu" else (2, int(x.device.partition(":")[2] or 0))


def reduce_for_pickle(x: Tensor) -> tuple[Any, ...]:
    if not x.is_leaf:
        raise EinopsError("a computed tensor that requires grad cannot be pickled or deep-copied. Use detach() first.")
    data = read(movement.contiguous(graph.detach(x)), "pickling").tobytes()
    return _restore, (1, data, x.dtype.name, x.shape, sys.byteorder, x.device, x.requires_grad)


def _restore(version: int, *fields: Any) -> Tensor:
    """Pickles name this function, so its module and its arguments are a stored format."""
    if version != 1:
        raise EinopsValueError(f"this tensor was pickled in format {version} by a newer einc. Upgrade to load it.")
    data, dtype, shape, byte_order, device, requires_grad = fields
    array = np.frombuffer(data, as_dtype(dtype)).reshape(shape)
    x = wrap(array.copy() if byte_order == sys.byteorder else array.byteswap())
    return autograd.set_requires_grad(movement.to_device(x, device), requires_grad)


def deep_copy(x: Tensor, memo: dict[int, Any]) -> Tensor:
    restore, fields = reduce_for_pickle(x)
    result: Tensor = restore(*fields)
    result.grad = None if x.grad is None else copy.deepcopy(graph.detach(x.grad), memo)
    return result


def text(x: Tensor) -> str:
    element = element_type(x.dtype)
    notes = [f"shape={x.shape}"] * (x.size > np.get_printoptions()["threshold"] or (not x.size and x.ndim > 1))
    notes += [f"dtype={x.dtype}"] * (element not in DEFAULTS.values() or (not x.size and element != DEFAULTS[float]))
    notes += [f"device={x.device!r}"] * (x.device != CPU.device) + ["requires_grad=True"] * x.requires_grad
    try:
        array = read(x, "printing")
    except EinopsError:
        return f"tensor(<traced>, shape={x.shape}, dtype={x.dtype})"
    array = array.astype(np.float32) if x.dtype.name == "bfloat16" else array
    body = np.array2string(array, separator=", ", prefix="tensor(", precision=4) if x.size else "[]"
    return f"tensor({', '.join([body, *notes])})"


def formatted(x: Tensor, specification: str) -> str:
    return format(item(x, "a format"), specification) if specification or not x.ndim else text(x)
