"""`pack` and `unpack`: join arrays of different ranks along one axis, and take them apart again."""

import operator
from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any, TypeVar

import numpy as np

from ..errors import EinopsError, EinopsTypeError, EinopsValueError, brief, pointed
from ..interop import adapter_for, adopted, beside_numpy, common_adapter, is_symbol, shape_of
from ..interop.adapter import Adapter
from ..interop.pytorch import fx_tracer, untraced
from ..ir.memory import Array
from ..ir.types import Shape
from ..pattern.parse import parse_packing, require_text
from ..runtime import settings
from ..runtime.buffers import allocate
from ..runtime.tiers import LARGE_BYTES
from . import pytorch
from .copies import assign, is_small
from .foreign import constant_under_tracing, remembered
from .lists import common_dtype
from .solved import why_too_large
from .steps import differ, product

Tensor = TypeVar("Tensor")


@constant_under_tracing
def _around_star(text: str) -> tuple[int, int]:
    """How many axes stand before the `*`, and how many after it."""
    axes = parse_packing(text)
    names = [axis.name for axis in axes]
    for axis in axes:
        if axis.name == "_":
            raise EinopsError(pointed("Invalid axis name _", text, [axis.span], "Give it a name."))
        if names.count(axis.name) > 1:
            spans = [other.span for other in axes if other == axis]
            raise EinopsError(pointed("Duplicates in axes names", text, spans, "Each name, and *, may stand once."))
    if "*" not in names:
        raise EinopsError(pointed("No *-axis in the pattern", text, [], "Put * where the packed axes go: 'b * c'."))
    return names.index("*"), len(names) - names.index("*") - 1


def _error(pattern: str, headline: str, advice: str, name: str = "*") -> EinopsError:
    spans = [axis.span for axis in parse_packing(pattern) if axis.name == name]
    return EinopsValueError(pointed(headline, pattern, spans, advice))


def pack(tensors: Sequence[Tensor], pattern: str) -> tuple[Tensor, list[tuple[int, ...]]]:
    """Flatten what `*` stands for in each array, and concatenate along it.

        >>> packed, shapes = einc.pack([np.zeros((2, 5)), np.zeros((2, 3, 4, 5))], "b * c")
        >>> packed.shape, shapes
        ((2, 13, 5), [(), (3, 4)])

    Returns the packed array, and the shapes that `unpack` needs to undo it.
    """
    if type(tensors) in (list, tuple) and (result := pytorch.lookup_many(tensors, pattern, "shape")) is not None:
        return result  # type: ignore[no-any-return]
    require_text(pattern)
    if not hasattr(tensors, "__iter__"):
        raise EinopsTypeError(f"pack takes a list of arrays, not {type(tensors).__name__}")
    arrays: list[Any] = list(tensors)
    if not arrays:
        raise EinopsValueError("pack needs at least one array")
    if isinstance(arrays[0], (np.ndarray, np.generic)):
        arrays = [x if type(x) is np.ndarray else beside_numpy(x) for x in arrays]
    elif tracer := fx_tracer(arrays):
        node = tracer.create_proxy("call_function", pack, (arrays, pattern), {})
        return node[0], [node[1][number] for number in range(len(arrays))]
    else:
        arrays = [adopted(x) for x in arrays]
    adapter = common_adapter(arrays, "the arrays given to pack")
    head, shapes, tail = _around_and_inside(pattern, *[shape_of(x, adapter) for x in arrays])
    plain = False
    if isinstance(arrays[0], (np.ndarray, np.generic)):
        plain = all(type(x) is np.ndarray or type(x) is np.memmap for x in arrays)
        if plain and _suits_kernels(arrays):
            return _pack_with_kernels(arrays, shapes, head, tail), list(shapes)  # type: ignore[return-value]
        common_dtype(arrays)
    flat = [None if len(shape) == 1 else (*head, product(shape), *tail) for shape in shapes]
    join = partial(_join, adapter, flat, len(head), shapes)
    pytorch.plan_pack(arrays, pattern, join)
    packed, inner = join(arrays)
    return adapter.dense(packed) if plain else packed, inner


def _join(
    adapter: Adapter, flat: Sequence[Shape | None], axis: int, shapes: Sequence[Shape], arrays: Sequence[Any]
) -> tuple[Any, list[Shape]]:
    pieces = [x if shape is None else adapter.reshape(x, shape) for x, shape in zip(arrays, flat)]
    return adapter.concatenate(pieces, axis), list(shapes)


@remembered
def _around_and_inside(pattern: str, *shapes: Shape) -> tuple[Shape, Sequence[Shape], Shape]:
    """The lengths before the `*`, those that it stands for in each shape, and those after it."""
    before, after = _around_star(pattern)
    head, tail = shapes[0][:before], shapes[0][len(shapes[0]) - after :]
    for number, shape in enumerate(shapes):
        if len(shape) < before + after:
            headline = f"packed tensor #{number} has shape {tuple(shape)}, and needs at least {before + after} axes"
            raise _error(pattern, headline, "Each array needs one dimension for each name.")
        outer = (*shape[:before], *shape[len(shape) - after :])
        for expected, found in zip((*head, *tail), outer):
            if differ(expected, found):
                raise _mismatch(pattern, (*head, *tail), outer, number)
    return head, [shape[before : len(shape) - after] for shape in shapes], tail


def _suits_kernels(arrays: Sequence[Array]) -> bool:
    nbytes = sum(x.nbytes for x in arrays)
    if is_small(nbytes // len(arrays)) and all(x.flags.c_contiguous for x in arrays):
        return False
    return 2 * nbytes >= LARGE_BYTES or settings.current().jit == "always"


def _mismatch(pattern: str, expected: Sequence[int], found: Sequence[int], number: int) -> EinopsError:
    names = [axis.name for axis in parse_packing(pattern) if axis.name != "*"]
    name, first, other = next(entry for entry in zip(names, expected, found) if entry[1] != entry[2])
    headline = f"axis {name} has length {first} in packed tensor #0, and {other} in #{number}"
    return _error(pattern, headline, "Only what * stands for may differ between the arrays.", name)


@untraced
def _pack_with_kernels(
    arrays: Sequence[Array], shapes: Sequence[tuple[int, ...]], head: tuple[int, ...], tail: tuple[int, ...]
) -> Array:
    """Each array goes straight to its part of the result, so none is flattened into a copy first."""
    packed, start = allocate((*head, sum(map(prod, shapes)), *tail), common_dtype(arrays)), 0
    for x, length in zip(arrays, map(prod, shapes)):
        assign(packed[(slice(None),) * len(head) + (slice(start, start + length),)].reshape(x.shape), np.asarray(x))
        start += length
    return packed


def unpack(tensor: Tensor, packed_shapes: Sequence[Sequence[int]], pattern: str) -> list[Tensor]:
    """Split the `*` axis into views of the given shapes. One length may be -1, and is then inferred.

    >>> [part.shape for part in einc.unpack(np.zeros((2, 13, 5)), [(), (3, -1)], "b * c")]
    [(2, 5), (2, 3, 4, 5)]
    """
    require_text(pattern)
    x: Any = tensor
    if type(x) is not np.ndarray:
        if tracer := fx_tracer([x]):
            node = tracer.create_proxy("call_function", unpack, (x, packed_shapes, pattern), {})
            return [node[number] for number in range(len(packed_shapes))]
        x = adopted(x)
    adapter = adapter_for(x)
    try:
        shapes = [tuple([n if type(n) is int or is_symbol(n) else operator.index(n) for n in s]) for s in packed_shapes]
    except TypeError:
        raise EinopsTypeError(
            f"packed_shapes is a list of shapes, as pack returns, not {brief(packed_shapes)}"
        ) from None
    pieces = []
    for index, shape in _cuts(pattern, shape_of(x, adapter), *shapes):
        if shape is not None and isinstance(x, np.ndarray) and (headline := why_too_large(shape, x.itemsize)):
            raise _error(pattern, headline, "")
        pieces.append(x[index] if shape is None else adapter.reshape(x[index], shape))
    return pieces


@remembered
def _cuts(pattern: str, shape: Shape, *packed_shapes: Shape) -> Sequence[tuple[tuple[slice, ...], Shape | None]]:
    """For each piece, its index and then its shape, unless it has that already."""
    before, after = _around_star(pattern)
    if len(shape) != before + 1 + after:
        headline = f"unpack received input of wrong dim with shape {tuple(shape)}"
        raise _error(pattern, headline, "* is one dimension of it.")
    cuts, start = [], 0
    for inner in _inferred(list(packed_shapes), shape[before], pattern):
        stop = start + product(inner)
        index, start = (*[slice(None)] * before, slice(start, stop), *[slice(None)] * after), stop
        cuts.append((index, None if len(inner) == 1 else (*shape[:before], *inner, *shape[before + 1 :])))
    return cuts


def _is_negative(length: Any) -> bool:
    return isinstance(length, int) and length < 0


def _inferred(packed_shapes: Sequence[Sequence[int]], total: int, pattern: str) -> list[list[int]]:
    shapes = [list(shape) for shape in packed_shapes]
    unknown = [shape for shape in shapes for length in shape if _is_negative(length)]
    if len(unknown) > 1:
        raise _error(
            pattern, f"unpack received more than one -1 in {brief(packed_shapes)}", "Give all lengths but one."
        )
    left = total - sum([product(shape) for shape in shapes if not unknown or shape is not unknown[0]])
    fits = not differ(left, 0) or not shapes
    if unknown:
        place = [_is_negative(length) for length in unknown[0]].index(True)
        known = product(unknown[0][:place] + unknown[0][place + 1 :])
        is_empty = isinstance(known, int) and known == 0
        fits = unknown[0][place] == -1 and not (is_empty or _is_negative(left) or differ(left % known, 0))
        if fits:
            unknown[0][place] = left // known
    if not fits:
        headline = f"could not split axis of size {total} into requested {brief(packed_shapes)}"
        raise _error(pattern, headline, "The sizes of the shapes must add up to its length.")
    return shapes
