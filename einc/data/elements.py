"""An element is an array, or tuples and dicts of them. These take such elements apart and put them together."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from ..api import trees
from ..api.copies import is_small
from ..api.packing import pack
from ..api.patterns import rearrange
from ..errors import EinopsTypeError, EinopsValueError, brief
from ..interop import adapter_for, is_known, is_on_gpu
from ..interop.array_api import ArrayApiAdapter
from ..ir.memory import Array
from ..ir.types import dtype_of
from ..tensors import creation, movement
from ..tensors.cpu import wrap
from .positions import Run, as_positions

#: As in tf.data, a list is the values of one array.
flatten = partial(trees.flatten, containers=(tuple, Mapping))

#: Types that are quickly told from an array, as each item of a long list must be.
_SCALARS = frozenset([bool, int, float, complex, str, bytes])
_PLAIN = _SCALARS | {list}

_LIST_ADVICE = "A tuple holds several arrays, and Dataset.from_sequence takes a list of elements."


def map_leaves(function: Callable[[Any], Any], element: Any) -> Any:
    leaves, tree = flatten(element)
    return trees.unflatten(tree, map(function, leaves))


def is_array(x: Any) -> bool:
    return isinstance(x, (np.ndarray, np.generic)) or (type(x) not in _PLAIN and (is_known(x) or is_on_gpu(x)))


def is_several(x: Any) -> bool:
    """Whether a list that a function returns stands for a tuple, as it does in tf.data if it holds arrays."""
    if type(x) is not list or _PLAIN.issuperset(map(type, x)):
        return False
    return any(is_array(item) or isinstance(item, Mapping) for item in x)


def as_array(x: Any) -> Any:
    """An array of any library as it is, and anything else as NumPy's. Text stays Python's, and is not padded."""
    if is_array(x):
        return np.asarray(x) if type(x) is np.memmap else x
    if isinstance(x, list) and x and all(is_array(item) and item.shape == x[0].shape for item in x):
        is_scalars = all(isinstance(item, np.generic) for item in x)
        return np.array(x) if is_scalars else rearrange(x, "batch ... -> batch ...")
    try:
        objects = np.asarray(x, object)
        kinds = set(map(type, objects.flat))
        array = objects if any(issubclass(kind, (str, bytes)) for kind in kinds) else np.asarray(x)
    except ValueError:
        raise EinopsValueError(f"{brief(x)} is no array, since its items differ in shape. {_LIST_ADVICE}") from None
    if dict in kinds:
        raise EinopsTypeError(f"{brief(x)} is no array, since it holds dicts. {_LIST_ADVICE}")
    if kinds == {int} and array.dtype.kind == "f":  # NumPy would round hashes and other integers past int64
        return objects if objects.min() < 0 else objects.astype(np.uint64)
    return array


def as_leaf(x: Any) -> Any:
    """As `as_array`, but a lone number or text is what a slice of several would be."""
    array = as_array(x)
    return array if is_array(x) or array.shape else array[()]


def frozen(x: Any) -> Any:
    """A NumPy array or a list that will be handed out again, such that a step cannot change it for later epochs."""
    if type(x) is list:
        return x.copy() if _SCALARS.issuperset(map(type, x)) else [map_leaves(frozen, item) for item in x]
    if isinstance(x, np.ndarray):
        x = x.view()
        x.flags.writeable = False
    return x


class Slices:
    """Nested arrays as the sequence of their slices along the first dimension."""

    def __init__(self, arrays: list[Any], tree: trees.Tree) -> None:
        self._arrays, self._tree = arrays, tree

    @staticmethod
    def of(nested: Any, name: str) -> "Slices":
        leaves, tree = flatten(nested)
        arrays = list(map(as_array, leaves))
        if not arrays:
            raise EinopsValueError(f"{name} holds no array to slice")
        for number, array in enumerate(arrays):
            if not array.shape:
                raise EinopsValueError(f"{trees.paths(tree, name)[number]} has no dimension to slice")
            if array.shape[0] != arrays[0].shape[0]:
                paths = trees.paths(tree, name)
                raise EinopsValueError(
                    f"{paths[number]} has {array.shape[0]} slices, but {paths[0]} has {arrays[0].shape[0]}"
                )
        return Slices(arrays, tree)

    def __len__(self) -> int:
        return int(self._arrays[0].shape[0])

    def __getitem__(self, key: int | slice) -> Any:
        """One element, or more `Slices`."""
        parts = [array[key] if type(array) is np.ndarray else _sliced(array, key) for array in self._arrays]
        return Slices(parts, self._tree) if isinstance(key, slice) else trees.unflatten(self._tree, parts)

    def frozen(self) -> "Slices":
        return Slices(list(map(frozen, self._arrays)), self._tree)

    def whole(self) -> Any:
        return trees.unflatten(self._tree, self._arrays)

    def batch(self, positions: Run) -> Any:
        """A view if the positions are evenly spaced, and otherwise one gather from each array."""
        if isinstance(positions, range):
            return self[positions.start : positions.stop : positions.step].whole()
        return trees.unflatten(self._tree, [gather(positions) for gather in self._gatherers])

    @cached_property
    def _gatherers(self) -> list[Callable[[Array], Any]]:
        return list(map(_gatherer, self._arrays))


class Numbers:
    """A range as a table like `Slices`, which stores nothing."""

    def __init__(self, numbers: range, dtype: np.dtype[Any]) -> None:
        if dtype_of(dtype).kind in ("bool", "bits"):
            raise EinopsTypeError(f"output_type must be a dtype of numbers, not {dtype}")
        try:
            with np.errstate(over="raise"):
                np.array([*numbers[:1], *numbers[-1:]], dtype)
            self._numbers, self._dtype, self._length = numbers, dtype, len(numbers)
        except (FloatingPointError, OverflowError):
            raise EinopsValueError(f"{numbers} does not fit {dtype}") from None

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, position: int) -> Any:
        return self._dtype.type(self._numbers[position])

    def batch(self, positions: Run) -> Array:
        return np.asarray(self._numbers.start + self._numbers.step * as_positions(positions), self._dtype)


def _sliced(x: Any, key: int | slice) -> Any:
    """The Array API wants an index for every dimension, and no slice that reaches past the end."""
    if isinstance(x, np.ndarray) or not hasattr(x, "__array_namespace__"):
        return x[key]
    return x[slice(*key.indices(x.shape[0])) if isinstance(key, slice) else key, ...]


def _gatherer(x: Any) -> Callable[[Array], Any]:
    """A kernel gathers from whatever a tensor can share, unless a batch is too small to pay for the launch."""
    if type(adapter := adapter_for(x)) is ArrayApiAdapter:  # whose arrays NumPy's may not index
        xp = adapter.namespace(x)
        return lambda positions: xp.take(x, xp.asarray(positions, device=x.device), axis=0)
    is_plain = type(x) is np.ndarray and dtype_of(x.dtype).kind != "bits" and x.dtype.isnative and x.flags.aligned
    if not is_plain or any(stride % x.itemsize for stride in x.strides):
        return lambda positions: x[positions]
    source, row_bytes, is_dense = creation.from_numpy(x), x[:1].nbytes, x.flags.c_contiguous

    def gather(positions: Array) -> Any:
        if not is_small(row_bytes * len(positions)):
            return movement.take(source, 0, wrap(positions)).numpy()
        return x.take(positions, 0) if is_dense else x[positions]  # `take` is quicker, but first copies a strided array

    return gather


def stack(elements: Sequence[Any], first: int) -> Any:
    """A batch of elements, which are numbered from `first` in an error."""
    columns, tree = _columns(elements, range(first, first + len(elements)), "element", 0)
    return trees.unflatten(tree, map(as_array, columns))


def concatenate(batches: Sequence[Any], numbers: Sequence[int]) -> Any:
    """One batch from several."""
    if len(batches) == 1:
        return batches[0]
    columns, tree = _columns(batches, numbers, "batch", 1)
    patterns = ("*" + "".join(f" a{axis}" for axis in range(1, len(column[0].shape))) for column in columns)
    return trees.unflatten(tree, [pack(column, pattern)[0] for column, pattern in zip(columns, patterns)])


def _columns(items: Sequence[Any], numbers: Sequence[int], noun: str, free: int) -> tuple[list[list[Any]], trees.Tree]:
    """For each leaf, a list of it in every item. The shapes must agree, but for the first `free` dimensions."""
    leaves, tree = flatten(items[0])
    shapes, columns = [_shape(leaf)[free:] for leaf in leaves], [[leaf] for leaf in leaves]
    for number, item in zip(numbers[1:], items[1:]):
        leaves, other = flatten(item)
        if other != tree:  # the keys of a dict may come in any order
            found, wanted = dict(zip(trees.paths(other), leaves)), trees.paths(tree)
            if found.keys() != set(wanted):
                raise EinopsValueError(
                    f"cannot make a batch: {noun} {number} holds {_outline(other)}, "
                    f"but {noun} {numbers[0]} holds {_outline(tree)}"
                )
            leaves = [found[path] for path in wanted]
        for place, (leaf, shape, column) in enumerate(zip(leaves, shapes, columns)):
            if _shape(leaf)[free:] != shape:
                where = f" at {trees.paths(tree)[place]}" if tree else ""
                raise EinopsValueError(
                    f"cannot make a batch: {noun} {number} has shape {_shape(leaf)}{where}, "
                    f"but {noun} {numbers[0]} has shape {_shape(column[0])}"
                )
            column.append(leaf)
    return columns, tree


def _shape(x: Any) -> tuple[int, ...]:
    return () if isinstance(x, (int, float, str, bytes)) else tuple((x if hasattr(x, "shape") else as_array(x)).shape)


def _outline(tree: trees.Tree) -> str:
    return brief(", ".join(trees.paths(tree)) or "nothing") if tree else "one array"
