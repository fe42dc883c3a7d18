"""Operations that only rewrite a tensor's shape, strides and offset. They are the same on every device."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from math import prod
from operator import index as as_integer
from operator import mul
from typing import TYPE_CHECKING, Any

from ..api.solved import why_too_large
from ..errors import EinopsTypeError, EinopsValueError, brief
from ..ir.memory import Array
from ..ir.types import Shape
from . import graph, movement, tensor
from .replay import replayed
from .storage import restrided

if TYPE_CHECKING:
    from .tensor import Tensor

Dimensions = int | Sequence[int]

_new = object.__new__


def view_of(x: Tensor, array: Array) -> Tensor:
    """The tensor for a NumPy view of `x`'s array."""
    view, base = _new(tensor.Tensor), x._base
    view._array = array
    view._storage = storage = x._storage
    view._node = None
    view._base = base = x if base is None else base
    if storage.is_tracked and not graph.is_recording.get() and base._node is not None:
        view._base, view._node = None, graph.UNRECORDED
    return view


def strided(x: Tensor, shape: Sequence[int], strides: Sequence[int], offset: int = 0) -> Tensor:
    """Strides and an offset in bytes, from `x`'s first element. They must show only elements of `x`'s base."""
    return view_of(x, restrided(x._array, x._storage, shape, strides, offset))


def slice_view(x: Tensor, key: tuple[Any, ...]) -> Tensor:
    """Index with integers, slices and None."""
    return view_of(x, x._array[(*key, ...)])


def axis_of(dim: Any, rank: int) -> int:
    """A dimension's number from 0."""
    axis = as_integer(dim)
    if not -rank <= axis < rank:
        raise IndexError(f"dimension {axis} is out of range for {rank} dimensions")
    return axis % rank


def axes_of(dims: Dimensions | None, rank: int) -> tuple[int, ...]:
    """The same for several, or for all if None."""
    if dims is None:
        return tuple(range(rank))
    axes = tuple([axis_of(dim, rank) for dim in several(dims)])
    if len(set(axes)) < len(axes):
        raise EinopsValueError(f"a dimension stands twice in {dims}")
    return axes


def integers(arguments: Sequence[Any], keyword: Any = None) -> tuple[int, ...]:
    """From `f(2, 3)`, `f((2, 3))` or `f(size=(2, 3))`."""
    if keyword is not None and arguments:
        raise EinopsTypeError(f"give {brief(arguments)} or the keyword, not both")
    return several(keyword if keyword is not None else arguments[0] if len(arguments) == 1 else arguments)


def several(given: Any) -> tuple[int, ...]:
    """From one integer, or from a tuple, a list or a vector of them."""
    try:
        if given.__class__ is tuple or isinstance(given, (tuple, list, range)) or getattr(given, "ndim", False):
            return tuple(map(as_integer, given))
        return (as_integer(given),)
    except TypeError:
        raise EinopsTypeError(f"expected integers, not {brief(given)}") from None


def of_vector(method: Callable[..., Tensor], x: Tensor, *arguments: Any) -> Tensor:
    """To PyTorch's methods that take a `dim`, a tensor with no dimensions is a vector of length 1."""
    return squeeze(method(unsqueeze(x, 0), *arguments))


def resolved(old: Sequence[int], shape: Shape) -> tuple[int, ...]:
    """A shape with as many elements as the old one, with its -1 filled in."""
    count, known = prod(old), prod(size for size in shape if size != -1)
    filled = (
        tuple(count // known if size == -1 else size for size in shape) if shape.count(-1) == 1 and known else shape
    )
    if prod(filled) != count or min(filled, default=0) < 0:
        raise EinopsValueError(f"the shape {brief(shape)} does not hold the {count} elements of the shape {old}")
    return filled


@replayed
def view(x: Tensor, *shape: Dimensions, size: Dimensions | None = None) -> Tensor:
    """The same elements in another shape, never as a copy. One length may be -1."""
    wanted = resolved(x.shape, integers(shape, size))
    try:
        return view_of(x, x._array.reshape(wanted, copy=False))
    except ValueError:
        raise _no_view(x, wanted) from None


def _no_view(x: Tensor, shape: Sequence[int]) -> EinopsValueError:
    if problem := why_too_large(shape, x.itemsize):
        return EinopsValueError(problem)
    sizes, strides = x.shape, x.stride()
    cuts, message = set(accumulate(shape, mul)), f"no strides show the shape {sizes} as {tuple(shape)}"
    for outer, inner in pairwise(n for n, size in enumerate(sizes) if size > 1):
        if strides[outer] != sizes[inner] * strides[inner] and prod(sizes[:inner]) not in cuts:
            message += (
                f": dimensions {outer} and {inner} would have to merge, but a step of the first is {strides[outer]} "
                f"elements, not the {sizes[inner]} x {strides[inner]} that the second spans"
            )
            break
    return EinopsValueError(f"{message}. Use reshape, which copies when it must.")


@replayed
def reshape(x: Tensor, *lengths: Dimensions, shape: Dimensions | None = None) -> Tensor:
    """A view where strides allow one, and otherwise a copy. One length may be -1."""
    wanted = resolved(x.shape, integers(lengths, shape))
    try:
        return view_of(x, x._array.reshape(wanted, copy=False))
    except ValueError:
        return view(movement.clone(x), wanted)


@replayed
def permute(x: Tensor, *given: Dimensions, dims: Dimensions | None = None) -> Tensor:
    """Dimension `k` of the result is dimension `dims[k]` of this tensor."""
    if len(order := axes_of(integers(given, dims), x.ndim)) != x.ndim:
        raise EinopsValueError(f"{order} is no order of the {x.ndim} dimensions of the shape {x.shape}")
    return view_of(x, x._array.transpose(order))


def transpose(x: Tensor, dim0: int, dim1: int) -> Tensor:
    """Swap two dimensions."""
    if not x._array.ndim:
        return of_vector(transpose, x, dim0, dim1)
    return view_of(x, x._array.swapaxes(dim0, dim1))


def swapaxes(x: Tensor, axis0: int, axis1: int) -> Tensor:
    """NumPy's name for `transpose`."""
    return transpose(x, axis0, axis1)


@replayed
def movedim(x: Tensor, source: Dimensions, destination: Dimensions) -> Tensor:
    """These dimensions at new places, and the others in their order."""
    sources, places = axes_of(source, x.ndim), axes_of(destination, x.ndim)
    if len(sources) != len(places):
        raise EinopsValueError(f"the dimensions {source} need as many destinations, not {destination}")
    moved, others = dict(zip(places, sources)), (n for n in range(x.ndim) if n not in sources)
    return permute(x, [moved[n] if n in moved else next(others) for n in range(x.ndim)])


def t(x: Tensor) -> Tensor:
    """The transpose of a matrix. A vector stays as it is."""
    if x._array.ndim > 2:
        raise EinopsValueError(f"this takes at most 2 dimensions, not the shape {x.shape}. Use mT or permute.")
    return view_of(x, x._array.T)


def matrix_transpose(x: Tensor) -> Tensor:
    """The last two dimensions swapped."""
    if x._array.ndim < 2:
        raise EinopsValueError(f"a matrix transpose needs 2 dimensions or more, not the shape {x.shape}")
    return view_of(x, x._array.mT)


@replayed
def expand(x: Tensor, *sizes: Dimensions, size: Dimensions | None = None) -> Tensor:
    """Stretch dimensions of length 1, and add new ones in front, with no copy. A size of -1 keeps a length."""
    old, steps, asked = x._array.shape, x._array.strides, integers(sizes, size)
    added = len(asked) - len(old)
    shape, strides = list(asked), [0] * len(asked)
    fits = added >= 0
    for n, (length, stride) in enumerate(zip(old, steps) if fits else (), added):
        if asked[n] in (-1, length):
            shape[n], strides[n] = length, stride
        elif length != 1:
            fits = False
    if not fits or min(shape, default=0) < 0:
        raise EinopsValueError(f"the shape {old} does not expand to {asked}: only a length of 1 can change")
    return strided(x, shape, strides)


def squeeze(x: Tensor, dim: Dimensions | None = None) -> Tensor:
    """Drop the dimensions of length 1, or those of them that are in `dim`."""
    array = x._array
    if dim is None:
        return view_of(x, array.squeeze())
    if dim.__class__ is int and array.ndim:
        return view_of(x, array.squeeze(dim) if array.shape[axis_of(dim, array.ndim)] == 1 else array)
    axes = axes_of(dim, array.ndim or 1)
    return view_of(x, array.squeeze(tuple(n for n, size in enumerate(array.shape) if size == 1 and n in axes)))


def unsqueeze(x: Tensor, dim: int) -> Tensor:
    """Add a dimension of length 1."""
    array = x._array
    return view_of(x, array[(slice(None),) * axis_of(dim, array.ndim + 1) + (None,)])


@replayed
def flatten(x: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Merge a run of dimensions, as `reshape` would."""
    shape = x.shape or (1,)
    first, last = axis_of(start_dim, len(shape)), axis_of(end_dim, len(shape))
    if first > last:
        raise EinopsValueError(f"start_dim={start_dim} comes after end_dim={end_dim}")
    return reshape(x, (*shape[:first], prod(shape[first : last + 1]), *shape[last + 1 :]))


@replayed
def unflatten(x: Tensor, dim: int, sizes: Dimensions) -> Tensor:
    """Split one dimension into several. One length may be -1."""
    axis = axis_of(dim, x.ndim)
    return view(x, (*x.shape[:axis], *resolved((x.shape[axis],), several(sizes)), *x.shape[axis + 1 :]))


def along(x: Tensor, axis: int, key: int | slice) -> Tensor:
    """Index one dimension."""
    return view_of(x, x._array[(slice(None),) * axis + (key, ...)])


def select(x: Tensor, dim: int, index: int) -> Tensor:
    """The slice at one position of a dimension, which it lacks."""
    return along(x, axis_of(dim, x.ndim), as_integer(index))


@replayed
def narrow(x: Tensor, dim: int, start: int, length: int) -> Tensor:
    """`length` positions of a dimension, from `start` on."""
    size = x.shape[axis := axis_of(dim, x.ndim)]
    start, length = integers([start, length])
    first = start + size if start < 0 else start
    if first < 0 or length < 0 or first + length > size:
        raise IndexError(f"{length} positions from {start} on do not lie in a dimension of length {size}")
    return along(x, axis, slice(first, first + length))


@replayed
def diagonal(x: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """The elements at `[i, i + offset]` of two dimensions, as the last dimension."""
    shape, strides, offset = x._array.shape, x._array.strides, as_integer(offset)
    rows, columns = axes_of((dim1, dim2), len(shape))
    first_row, first_column = max(-offset, 0), max(offset, 0)
    length = max(min(shape[rows] - first_row, shape[columns] - first_column), 0)
    others = [n for n in range(len(shape)) if n not in (rows, columns)]
    return strided(
        x,
        (*(shape[n] for n in others), length),
        (*(strides[n] for n in others), strides[rows] + strides[columns]),
        first_row * strides[rows] + first_column * strides[columns],
    )


@replayed
def unfold(x: Tensor, dimension: int, size: int, step: int) -> Tensor:
    """Windows of `size` positions, `step` apart. The dimension counts the windows, and a new last one runs within."""
    if not x._array.ndim:
        return along(unfold(unsqueeze(x, 0), dimension, size, step), 0, 0)
    old, steps, size, step = x._array.shape, x._array.strides, as_integer(size), as_integer(step)
    axis, shape, strides = axis_of(dimension, len(old)), list(old), list(steps)
    if not 0 <= size <= old[axis] or step < 1:
        raise EinopsValueError(f"a dimension of length {old[axis]} has no windows of size {size} and step {step}")
    strides[axis], shape[axis] = steps[axis] * min(step, old[axis] + 1), (old[axis] - size) // step + 1
    return strided(x, (*shape, size), (*strides, steps[axis]))


@replayed
def split(x: Tensor, split_size: Any, dim: int = 0) -> tuple[Tensor, ...]:
    """Views of this length, of which the last may be shorter, or of these lengths."""
    array = x._array
    total = array.shape[axis := axis_of(dim, array.ndim)]
    before = (slice(None),) * axis
    if not isinstance(split_size, (tuple, list)) and (step := as_integer(split_size)) > 0:
        return tuple([view_of(x, array[*before, n : n + step]) for n in range(0, total or 1, step)])
    lengths = several(split_size)
    if sum(lengths) != total or min(lengths, default=0) < 0:
        raise EinopsValueError(f"a dimension of length {total} does not split into {brief(split_size)}")
    return tuple([view_of(x, array[*before, a:b]) for a, b in pairwise(accumulate(lengths, initial=0))])


@replayed
def chunk(x: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """At most this many views of one length, of which the last may be shorter."""
    if as_integer(chunks) < 1:
        raise EinopsValueError(f"chunks must be at least 1, not {chunks}")
    total = x._array.shape[axis_of(dim, x._array.ndim)]
    return split(x, -(-total // chunks) if total else [0] * chunks, dim)


@replayed
def unbind(x: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    """Every slice of a dimension."""
    array = x._array
    before: tuple[Any, ...] = (slice(None),) * (axis := axis_of(dim, array.ndim))
    return tuple([view_of(x, array[*before, n, ...]) for n in range(array.shape[axis])])
