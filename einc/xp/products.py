"""Products of vectors, matrices and tensors."""

from collections.abc import Sequence
from typing import Any

from ..errors import EinopsValueError
from ..tensors import Tensor, products, views
from ..tensors.creation import as_tensor, operands
from ..tensors.derivatives import rows
from ..tensors.primitives import broadcast_shapes
from ..tensors.replay import replayed
from . import arguments


@replayed
def matmul(x1: Any, x2: Any, /) -> Tensor:
    """`x1 @ x2`. A vector is a row on the left and a column on the right, and batches broadcast."""
    return products.matmul(*operands(x1, x2))


def matrix_transpose(x: Any, /) -> Tensor:
    """A view with the last two dimensions swapped."""
    return views.matrix_transpose(as_tensor(x))


@replayed
def tensordot(x1: Any, x2: Any, /, *, axes: int | Sequence[Sequence[int]] = 2) -> Tensor:
    """Sum products over the last `axes` dimensions of `x1` and the first of `x2`, or over two lists of dimensions."""
    left, right = operands(x1, x2)
    if not isinstance(axes, (tuple, list)):
        axes = [list(range(-arguments.count("axes", axes), 0)), list(range(arguments.integer(axes)))]
    if len(axes) != 2:
        raise EinopsValueError(f"axes is a count or a pair of lists, not {axes}")
    first, second = views.axes_of(axes[0], left.ndim), views.axes_of(axes[1], right.ndim)
    if [left.shape[n] for n in first] != [right.shape[n] for n in second]:
        raise EinopsValueError(f"the axes {first} of {left.shape} do not match the axes {second} of {right.shape}")
    labels = range(left.ndim), [first[second.index(n)] if n in second else left.ndim + n for n in range(right.ndim)]
    return products.contract([left, right], labels, [n for side in labels for n in side if n not in first])


def vectors_last(function: str, x1: Any, x2: Any, axis: int) -> tuple[Tensor, Tensor, int]:
    """Two broadcast batches of vectors of one length, moved to the end, and their axis as counted from there."""
    left, right = operands(x1, x2)
    rank = max(left.ndim, right.ndim)
    axis = views.axis_of(axis, rank) - rank
    if -axis > min(left.ndim, right.ndim) or left.shape[axis] != right.shape[axis]:
        raise EinopsValueError(f"{function} needs one length at axis {axis} of {left.shape} and {right.shape}")
    shape = broadcast_shapes(left.shape, right.shape)
    return views.movedim(views.expand(left, shape), axis, -1), views.movedim(views.expand(right, shape), axis, -1), axis


@replayed
def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Tensor:
    """The dot products along a dimension, with `x1` conjugated. The other dimensions broadcast."""
    left, right, _ = vectors_last("vecdot", x1, x2, axis)
    labels = range(left.ndim)
    return products.contract([rows.conj(left), right], [labels, labels], labels[:-1])
