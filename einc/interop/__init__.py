"""Arrays that kernels must not touch get their own library's operations, through one small adapter each."""

import sys
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from ..errors import EinopsTypeError
from ..locks import late
from ..runtime.caches import BoundedCache
from .adapter import Adapter
from .array_api import ArrayApiAdapter
from .dask import DaskAdapter, is_chunked
from .extension import ArrayAdapter
from .jax import JaxAdapter
from .numpy_like import NumpyAdapter
from .pytorch import TorchAdapter, is_tensor, is_traced
from .tensorflow import TensorflowAdapter

__all__ = ["ArrayAdapter", "register"]

_NUMPY, _TORCH, _JAX, _ARRAY_API = NumpyAdapter(), TorchAdapter(), JaxAdapter(), ArrayApiAdapter()

#: A module, the name of a class in it, and the adapter for that class. The newest comes first.
_registry: list[tuple[str, str, Adapter]] = []

#: The adapters that it has given, by type. Some libraries answer `isinstance` in Python, and slowly.
_found: BoundedCache[type, Adapter] = BoundedCache(256)

#: The types that tracers have for lengths, in PyTorch, JAX and TensorFlow.
_SYMBOLS = ("SymInt", "_DimExpr", "SymbolicTensor")

#: DLPack's device types for CUDA memory and CUDA managed memory.
_CUDA_DEVICE_TYPES = (2, 13)


def register(module: str, name: str, adapter: Adapter) -> None:
    """Let `adapter` serve the class `name` of `module` and its subclasses, once someone else has imported it."""
    is_adapter = hasattr(adapter, "reshape") and not isinstance(adapter, type)
    if not (isinstance(module, str) and isinstance(name, str) and is_adapter):
        raise EinopsTypeError(
            "register takes the name of a module, that of a class, and an instance of an ArrayAdapter"
        )
    _registry.insert(0, (module, name, adapter))
    _found.clear()


def _registered(x: Any) -> Adapter | None:
    if type(x) in _found:
        return _found.get(type(x))
    for module, name, adapter in _registry:
        if module in sys.modules and isinstance(x, getattr(sys.modules[module], name, ())):
            return _found.put(type(x), adapter)
    return None


register("dask.array", "Array", DaskAdapter())
register("tensorflow", "Tensor", _TENSORFLOW := TensorflowAdapter())
register("tensorflow", "Variable", _TENSORFLOW)
register("jax", "Array", _JAX)


def adapter_for(x: Any) -> Adapter:
    """No library is imported here: an array of one that the user has not imported cannot exist."""
    if isinstance(x, (np.ndarray, np.generic)):
        return _NUMPY
    if is_tensor(x):
        return _TORCH
    if (adapter := _registered(x)) is not None:
        return adapter
    if is_on_gpu(x):
        return late("einc.interop.cuda").adapter_for(x)  # type: ignore[no-any-return]
    if hasattr(type(x), "__array_namespace__"):
        return _ARRAY_API
    known = "einc takes NumPy, PyTorch, JAX, TensorFlow, Dask, CUDA and Array API arrays, and lists of them."
    raise EinopsTypeError(
        f"Tensor type unknown to einc: {type(x).__name__}. {known} np.asarray(x) converts most other things."
    )


def is_known(x: Any) -> bool:
    """Whether `x` is an array of a library that has an adapter, or that follows the Array API."""
    return is_tensor(x) or hasattr(type(x), "__array_namespace__") or _registered(x) is not None


def lender_of(x: Any, what: str) -> ArrayAdapter:
    """The adapter of an array that einc's kernels are to read as NumPy's, and whose kind their results are to have."""
    if not hasattr(adapter := adapter_for(x), "from_numpy"):
        raise EinopsTypeError(f"{what} is a {type(x).__name__}, which einc's kernels cannot read. Pass asnumpy(x).")
    return cast(ArrayAdapter, adapter)


def common_adapter(arrays: Sequence[Any], what: str) -> Adapter:
    """That of the first array. Tensors, JAX, Dask and TensorFlow take NumPy's arrays beside their own."""
    first = arrays[0]
    if isinstance(first, (np.ndarray, np.generic)):
        first = next((x for x in arrays if not isinstance(x, np.ndarray) and _registered(x)), first)
    adapter = adapter_for(first)
    for x in arrays:
        other = adapter if isinstance(x, type(first)) or isinstance(first, type(x)) else adapter_for(x)
        if other is not adapter and (other is not _NUMPY or adapter is _TORCH or is_on_gpu(first)):
            raise EinopsTypeError(f"{what} must all come from one array library")
    return adapter


def beside_numpy(x: Any) -> Any:
    """An array that follows one of NumPy's in a call is converted, as in einops.

    Dask's stay lazy, einc's keep their gradients, and a tracer has no numbers to convert.
    """
    if not hasattr(x, "__array__") or is_chunked(x) or is_own_tensor(x) or is_on_gpu(x):
        return x
    try:
        return np.asanyarray(x)
    except (RuntimeError, TypeError):
        return x


def as_factor(x: Any, first: Any) -> Any:
    """An operand of `einsum`, `adopted`. JAX's also takes a Python number, which does not widen the result."""
    is_number = isinstance(x, (int, float, complex)) and not isinstance(x, np.generic)
    return _JAX.namespace(first).asarray(x) if is_number and _registered(first) is _JAX else adopted(x)


def shape_of(x: Any, adapter: Adapter) -> tuple[Any, ...]:
    return adapter.shape(x) if hasattr(adapter, "shape") else tuple(x.shape)


def is_symbol(size: Any) -> bool:
    """Whether this is a tracer's stand-in for a length. To `torch.jit.trace`, that is a tensor."""
    name = type(size).__name__
    return name in _SYMBOLS or (name == "Tensor" and is_traced())


def is_own_tensor(x: Any) -> bool:
    """Whether `x` is an `einc.Tensor`, without loading that class."""
    return isinstance(x, getattr(sys.modules.get("einc.tensors"), "Tensor", ()))


def is_on_gpu(x: Any) -> bool:
    """Whether `x` is an array in CUDA memory. While torch.compile traces, a tensor is nowhere."""
    if isinstance(x, (np.ndarray, np.generic, type)):
        return False
    if "torch" in sys.modules and isinstance(x, sys.modules["torch"].Tensor):
        return not sys.modules["torch"].compiler.is_compiling() and x.is_cuda
    if "cupy" in sys.modules and isinstance(x, sys.modules["cupy"].ndarray):
        return True
    if _registered(x):
        return False
    try:
        if hasattr(x, "__dlpack_device__"):
            return x.__dlpack_device__()[0] in _CUDA_DEVICE_TYPES
    except (BufferError, TypeError):  # a tracer, or an array that is spread over several devices
        return False
    return hasattr(x, "__cuda_array_interface__")


def adopted(x: Any) -> Any:
    """`x`, unless it is a GPU array that only speaks an exchange protocol: then one on its memory that has a shape."""
    return late("einc.interop.cuda").adopt(x) if not is_tensor(x) and is_on_gpu(x) else x
