"""Where a tensor's elements lie.

On every device a tensor's shape, strides, offset and dtype are held by a NumPy array, so a view is NumPy's own view
of it. On the CPU that array also has the elements. Elsewhere it is a `Layout`, which only describes them.
"""

from collections.abc import Sequence
from math import gcd, prod
from typing import TYPE_CHECKING, Any

import numpy as np

from ..api.solved import why_too_large
from ..errors import EinopsValueError
from ..ir.memory import Array, address_of, window
from ..ir.types import Shape

if TYPE_CHECKING:
    from .engines import Engine


class Storage:
    """What the views of one tensor share. Each device has a subclass, which keeps the memory alive."""

    __slots__ = ("is_tracked", "root", "version")

    engine: "Engine"

    #: It stands for a Python number, whose dtype gives way to a tensor's.
    is_weak = False

    def __init__(self, root: Array) -> None:
        #: The storage's elements in C order, of any shape. Offsets count from the first.
        self.root = root
        #: Counts the writes, so that autograd can tell that a saved value has changed.
        self.version = 0
        #: Some tensor on this storage has taken part in autograd. While it is false, none needs a look.
        self.is_tracked = False


class Layout(np.ndarray[Any, Any]):
    """An array whose elements are not in this process's memory. It may be viewed, and must never be read."""

    __array_ufunc__ = None  # type: ignore[assignment]

    @staticmethod
    def dense(shape: Shape, dtype: np.dtype[Any], address: int = 1 << 12) -> Array:
        size = prod(shape) * dtype.itemsize
        interface = {"version": 3, "data": (address, False), "shape": (size,), "typestr": "|u1"}
        return Layout(shape, dtype, np.asarray(_Address(interface)))

    def __repr__(self) -> str:
        return f"Layout({self.shape}, {self.dtype}, strides={self.strides})"

    __str__ = __repr__


class _Address:
    def __init__(self, interface: dict[str, Any]) -> None:
        self.__array_interface__ = interface


def reach(shape: Sequence[int], strides: Sequence[int]) -> tuple[int, int]:
    """The offsets of the lowest element and of the highest, from element `[0, ..., 0]`."""
    steps = [stride * (size - 1) for stride, size in zip(strides, shape)]
    return sum(step for step in steps if step < 0), sum(step for step in steps if step > 0)


def root_of(array: Array) -> Array:
    """The stretch of memory that any array lies in."""
    if array.flags.c_contiguous:
        return array
    low, high = reach(array.shape, array.strides)
    return window(array, low, [(high - low) // array.itemsize + 1], [array.itemsize], array.dtype)


def byte_offset(array: Array, storage: Storage) -> int:
    return address_of(array) - address_of(storage.root) if array.size else 0


def restrided(array: Array, storage: Storage, shape: Sequence[int], strides: Sequence[int], offset: int = 0) -> Array:
    """Other strides from an array's first element on, in bytes. NumPy checks that they stay inside the storage."""
    root = storage.root
    start = 0 if array is root else byte_offset(array, storage)
    try:
        result: Array = type(root)(shape, array.dtype, root, 0 if 0 in shape else start + offset, strides)
    except ValueError:
        if problem := why_too_large(shape, array.itemsize):
            raise EinopsValueError(problem) from None
        raise
    return result


def overlaps_itself(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """Whether two elements have one address."""
    if 0 in shape:
        return False
    steps, covered = sorted((abs(stride), size) for stride, size in zip(strides, shape) if size > 1), 0
    for stride, size in steps:
        if stride <= covered:
            break
        covered += stride * (size - 1)
    else:
        return False
    unit = gcd(*(stride for stride, _ in steps))
    if not steps[0][0] or prod(shape) > sum(stride * (size - 1) for stride, size in steps) // unit + 1:
        return True
    addresses = sum(np.ix_(*(np.arange(size) * stride for stride, size in steps)))  # interleaved, and maybe apart
    return not np.diff(np.sort(addresses, axis=None)).all()


def repeats_addresses(array: Array) -> bool:
    """`overlaps_itself` for an array, whose flags mostly spare the work."""
    return not array.flags.forc and overlaps_itself(array.shape, array.strides)
