"""Vectors from matrices, and products of vectors that are no sums."""

from typing import Any

from ...errors import EinopsValueError
from ...tensors import Tensor, joins, views
from ...tensors.creation import operands
from ...tensors.replay import replayed
from .. import arguments
from ..products import vectors_last


@replayed
def diagonal(x: Any, /, *, offset: int = 0) -> Tensor:
    """A view of the diagonal of each matrix that lies `offset` above the main one."""
    return views.diagonal(arguments.matrices("diagonal", x), offset, -2, -1)


@replayed
def outer(x1: Any, x2: Any, /) -> Tensor:
    """The matrix of each element of one vector times each of another."""
    left, right = operands(x1, x2)
    if left.ndim != 1 or right.ndim != 1:
        raise EinopsValueError(f"outer takes vectors, not the shapes {left.shape} and {right.shape}")
    return views.unsqueeze(left, 1) * right


@replayed
def cross(x1: Any, x2: Any, /, *, axis: int = -1) -> Tensor:
    """The cross products of vectors of length 3. The other dimensions broadcast."""
    left, right, axis = vectors_last("cross", x1, x2, axis)
    if left.shape[-1] != 3:
        raise EinopsValueError(f"cross takes vectors of length 3, not {left.shape[-1]}")
    a, b = views.unbind(left, -1), views.unbind(right, -1)
    return joins.stack([a[n - 2] * b[n - 1] - a[n - 1] * b[n - 2] for n in range(3)], axis)
