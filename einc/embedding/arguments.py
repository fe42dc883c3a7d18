"""A kernel trusts its pointers, so every argument is checked against the buffer that it stands for."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ..api.copies import is_raw
from ..api.trees import Tree
from ..errors import EinopsTypeError, EinopsValueError, brief
from ..ir.memory import Array, describe
from ..ir.types import Buffer, Shape, TensorType, dtype_of, may_overlap_itself
from .routine import Routine

_NUMBERS = (bool, int, float, complex)


def leaves_of(routine: Routine, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
    """One value for each input. A Python number becomes an array, and anything else is left as it is."""
    positional, named = routine.arguments.children
    assert positional and named
    if len(args) != len(positional.children) or kwargs.keys() != set(named.keys):
        raise EinopsTypeError(
            f"this program takes {_counted(len(positional.children), named.keys)}, "
            f"and was given {_counted(len(args), tuple(kwargs))}"
        )
    leaves: list[Any] = []
    for key, tree in (*enumerate(positional.children), *zip(named.keys, named.children)):
        x = args[key] if isinstance(key, int) else kwargs[key]
        leaves += (x,) if tree is None else _leaves(tree, x, f"argument {key!r}")
    return [
        _from_number(x, buffer, label) if type(x) in _NUMBERS else x
        for x, buffer, label in zip(leaves, routine.program.inputs, routine.labels)
    ]


def _counted(count: int, keywords: tuple[Any, ...]) -> str:
    return f"{count} positional argument{'s' * (count != 1)}" + f" and the keywords {list(keywords)}" * bool(keywords)


def _leaves(tree: Tree, x: Any, label: str) -> Iterator[Any]:
    """A list may stand for a tuple, and a dict may have its keys in any order."""
    if tree is None:
        yield x
        return
    kind, keys, children = tree
    if kind is type(None):
        fits, wanted = x is None, "None"
    elif issubclass(kind, dict):
        fits, wanted = isinstance(x, dict) and x.keys() == set(keys), f"a dict with the keys {brief(list(keys))}"
    else:
        fits, wanted = isinstance(x, (tuple, list)) and len(x) == len(children), f"a tuple or list of {len(children)}"
    if not fits:
        raise EinopsTypeError(f"{label} must be {wanted}")
    for key, child in zip(keys or range(len(children)), children):
        yield from _leaves(child, x[key], f"{label}[{key!r}]")


def _from_number(number: complex, buffer: Buffer, label: str) -> Array:
    dtype, kinds = buffer.type.dtype, {"bool": 0, "int": 1, "uint": 1, "float": 2, "complex": 3}
    if buffer.type.shape or _NUMBERS.index(type(number)) > kinds.get(dtype.kind, -1):
        raise EinopsTypeError(f"{label} is a Python {type(number).__name__}, and was compiled as {buffer.type}")
    try:
        return np.array(number, dtype.numpy)
    except OverflowError:
        raise EinopsValueError(f"{label} is {brief(number)}, which does not fit {dtype}") from None


def pieces_of(x: Any, buffer: Buffer, label: str) -> list[tuple[Any, str]]:
    """The arrays that a listed buffer stands for, each with its label."""
    count = buffer.type.shape[0]
    if not isinstance(x, (list, tuple)) or len(x) != count:
        raise EinopsTypeError(f"{label} must be a list of {count} arrays")
    return [(piece, f"{label}[{number}]") for number, piece in enumerate(x)]


def piece_of(buffer: Buffer) -> Buffer:
    """The layout of each array of a listed buffer."""
    type = TensorType(buffer.type.dtype, buffer.type.shape[1:])
    return replace(buffer, type=type, strides=buffer.strides[1:], listed=False)


def check_shape(shape: Shape, buffer: Buffer, label: str) -> None:
    if shape != buffer.type.shape:
        raise EinopsValueError(f"{label} has shape {shape}, and was compiled for shape {buffer.type.shape}")


def check_dtype(dtype: np.dtype[Any], buffer: Buffer, label: str) -> None:
    """The byte order is a matter of layout. An opaque buffer takes whatever would be lowered as one."""
    wanted = buffer.type.dtype
    if wanted.kind == "bits":
        if not is_raw(dtype) or describe("", (), (), dtype, opaque=True).type.dtype != wanted:
            raise EinopsTypeError(f"{label} has dtype {dtype}, and was compiled for {wanted.itemsize} opaque bytes")
    elif dtype_of(dtype) != wanted:
        raise EinopsTypeError(f"{label} has dtype {dtype}, and was compiled for dtype {wanted.numpy}")


def has_layout(strides: Shape, dtype: np.dtype[Any], buffer: Buffer) -> bool:
    """Whether an array of the right shape and dtype can be read where it is. A stride that nothing steps by is free."""
    if buffer.type.dtype.kind != "bits" and dtype.isnative == buffer.swapped:
        return False
    if strides == buffer.strides or not buffer.type.size:
        return True
    return all(size == 1 or own == wanted for size, own, wanted in zip(buffer.type.shape, strides, buffer.strides))


def check_copyable(strides: Shape, buffer: Buffer, label: str) -> None:
    if may_overlap_itself(buffer.type.shape, buffer.strides, buffer.type.dtype.itemsize):
        raise EinopsValueError(
            f"{label} has byte strides {strides}, and was compiled for {buffer.strides}, "
            "whose elements may overlap, so that it cannot be copied into them"
        )


def check_changeable(is_writable: bool, overlaps: bool, label: str) -> None:
    if not is_writable or overlaps:
        fault = "may share memory with another argument or with itself" if is_writable else "is read-only"
        raise EinopsValueError(f"{label} is changed in place, and it {fault}")


def element_type(buffer: Buffer, given: Iterable[np.dtype[Any]]) -> np.dtype[Any]:
    """NumPy's type for a buffer. An opaque one was only moved, so it has that of the argument that it came from."""
    dtype = buffer.type.dtype
    if dtype.kind == "bits":
        opaque = (own for own in given if describe("", (), (), own, opaque=True).type.dtype == dtype)
        return next(opaque, dtype.numpy)
    return dtype.numpy.newbyteorder() if buffer.swapped else dtype.numpy
