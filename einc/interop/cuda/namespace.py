"""GPU arrays of any library that follows the Array API standard."""

from collections.abc import Sequence
from math import prod
from typing import Any, ClassVar

import numpy as np

from ...errors import EinopsTypeError
from ...ir.memory import Array
from ...ir.types import Shape
from ...runtime.queues import Queue
from ..array_api import ArrayApiAdapter
from .array import DeviceArray
from .bare import BareAdapter, BareQueue


class NamespaceQueue(BareQueue):
    """The library allocates a result if its arrays can be written. If not, it takes one of einc's by DLPack."""

    has_operations: ClassVar[bool] = True
    has_numpy_dtypes: ClassVar[bool] = False

    def __init__(self, arrays: Sequence[Any], out: Any = None) -> None:
        super().__init__(arrays, out)
        self._like, self._xp = arrays[0], arrays[0].__array_namespace__()

    @classmethod
    def for_arrays(cls, arrays: Sequence[Any], out: Any = None) -> Queue | None:
        try:
            return cls(arrays, out)
        except (BufferError, EinopsTypeError):  # the library cannot export the array, or einc does not know its dtype
            return None

    def empty(self, shape: Shape, dtype: Any) -> Any:
        like = self.view(self._like)
        if like.writable:
            result = self._xp.empty(shape, dtype=dtype, device=self._like.device)
            adopted = DeviceArray.of(result)
            if adopted._view.writable and adopted._view.is_dense:
                self._join(result, adopted)
                return result
        return super().empty(shape, like.dtype if dtype == self._like.dtype else np.dtype(bool))

    def empty_of(self, shape: Shape, dtype: np.dtype[Any]) -> Any:
        is_like = dtype == self.view(self._like).dtype
        return self.empty(shape, self._like.dtype) if is_like else super().empty(shape, dtype)

    def _join(self, x: Any, adopted: DeviceArray) -> None:
        self.device.order(adopted._stream, self.stream)
        self._adopted[id(x)] = adopted
        self._arrays.append(adopted)
        self._streams.add(adopted._stream)

    def reduced_dtype(self, name: str, source: np.dtype[Any], result: np.dtype[Any]) -> Any:
        """Which type a result widens to is the library's choice, so that work is left to it."""
        return self._like.dtype if result == source else self._xp.bool if result.kind == "b" else None

    def returned(self, result: Any) -> Any:
        return self._xp.from_dlpack(result) if isinstance(result, DeviceArray) else result


class NamespaceAdapter(ArrayApiAdapter):
    """The memory of these arrays can be seen through DLPack, so their layout is known."""

    def dense(self, x: Any, dtype: Any = None, *, copy: bool = False) -> Any:
        """The standard has no word for C order, but a flat array of a library's own making is in it."""
        if not copy and (dtype is None or dtype == x.dtype) and DeviceArray.of(x)._view.is_dense:
            return x
        flat = self.reshape(x, (prod(x.shape),))
        return self.reshape(self.namespace(x).astype(flat, x.dtype if dtype is None else dtype, copy=True), x.shape)

    def assign(self, target: Any, source: Any) -> None:
        target[...] = self.dense(source, copy=True) if self.is_view_of(source, target) else source

    def strides(self, x: Any) -> tuple[int, ...]:
        return BareAdapter().strides(x)

    def is_view_of(self, result: Any, source: Any) -> bool:
        return BareAdapter().is_view_of(result, source)

    def to_numpy(self, x: Any) -> Array:
        return BareAdapter().to_numpy(x)

    def from_numpy(self, array: Array, like: Any) -> Any:
        raise EinopsTypeError(f"a {type(like).__name__} is on a GPU, where a program for the CPU cannot return it")
