"""PyTorch's methods that are a line or two in other methods, or in `einc.xp`."""

from __future__ import annotations

import operator
from collections.abc import Callable
from math import inf, isqrt
from typing import TYPE_CHECKING, Any

from ..errors import EinopsValueError, brief
from ..locks import late
from . import creation, direct, graph, joins, movement, views
from .elementwise import apply, documented
from .engines import recorder
from .methods import Extremes, dimensions
from .reductions import reduce
from .replay import replayed, taping
from .views import Dimensions

if TYPE_CHECKING:
    from .tensor import Tensor

#: `topk` sorts the whole of a line that has fewer elements than this for each one that it keeps.
_SORTED_WHOLE = 32


def filled(value: int) -> Callable[..., Tensor]:
    def method(x: Tensor, *lengths: Dimensions, size: Dimensions | None = None, **options: Any) -> Tensor:
        return new_full(x, views.integers(lengths, size), value, **options)

    return replayed(documented(method, f"`new_full` with {value}s."))


@replayed
def new_full(
    x: Tensor, size: Dimensions, fill_value: Any, *, dtype: Any = None, device: Any = None, requires_grad: bool = False
) -> Tensor:
    """A new tensor of one number, by default with this one's dtype and device."""
    result = creation.full(views.several(size), fill_value, x.dtype if dtype is None else dtype, device or x.device)
    return result.requires_grad_(requires_grad)


@replayed
def repeat_interleave(x: Tensor, repeats: Any, dim: int | None = None) -> Tensor:
    """Each slice of a dimension several times in a row."""
    return late("einc.xp").repeat(x, repeats, axis=dim)  # type: ignore[no-any-return]


@replayed
def tril(x: Tensor, diagonal: int = 0) -> Tensor:
    """A copy with zeros above a diagonal."""
    return late("einc.xp").tril(x, k=diagonal)  # type: ignore[no-any-return]


@replayed
def triu(x: Tensor, diagonal: int = 0) -> Tensor:
    """A copy with zeros below a diagonal."""
    return late("einc.xp").triu(x, k=diagonal)  # type: ignore[no-any-return]


@replayed
def argsort(x: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = True) -> Tensor:
    """The positions that put a dimension in order. Equal elements always keep theirs."""
    if not x.ndim:
        return views.of_vector(argsort, x, dim)
    return late("einc.xp").argsort(graph.detach(x), axis=dim, descending=descending)  # type: ignore[no-any-return]


@replayed
def sort(x: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = True) -> Extremes:
    """The values of a dimension in order, and their positions."""
    return _chosen(x, dim, argsort(x, dim, descending))


@replayed
def topk(x: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Extremes:
    """The `k` greatest or least values of a dimension in order, and their positions."""
    if not x.ndim and k == 1:
        return sort(x, dim)
    axis, (k,) = views.axis_of(dim, x.ndim), views.integers([k])
    if k < 1 or x.shape[axis] < _SORTED_WHOLE * k or x.is_complex():
        return _chosen(x, dim, movement.contiguous(views.narrow(argsort(x, dim, largest), dim, 0, k)))
    lines = views.movedim(graph.detach(x), axis, -1)
    candidates = _candidates(lines, k, largest)
    order = argsort(movement.gather(lines, candidates, x.ndim - 1), -1, largest)
    indices = movement.gather(candidates, order[..., :k], x.ndim - 1)
    return _chosen(x, dim, movement.contiguous(views.movedim(indices, -1, axis)))


def _candidates(lines: Tensor, k: int, largest: bool) -> Tensor:
    """Ascending positions that include each line's best `k`: the `k` blocks with the best extremes, and the tail."""
    *batch, length = lines.shape
    width = isqrt(length // k)
    end, offsets = length - length % width, creation.iota([width], lines.device)
    extreme = "max" if largest else "nanmin" if lines.is_floating_point() else "min"  # NaN is the greatest value
    extremes = reduce(extreme, views.unflatten(lines[..., :end], -1, (end // width, width)), -1)
    blocks = sort(argsort(extremes, -1, largest)[..., :k]).values
    chosen = views.flatten(blocks[..., None] * width + offsets, -2)
    return joins.concat([chosen, views.expand(offsets[: length - end] + end, *batch, -1)], -1)


def _chosen(x: Tensor, dim: int, indices: Tensor) -> Extremes:
    return Extremes(movement.gather(x, indices, views.axis_of(dim, x.ndim)) if x.ndim else movement.clone(x), indices)


@replayed
def norm(
    x: Tensor, p: float | str = 2, dim: Dimensions | None = None, keepdim: bool = False, dtype: Any = None
) -> Tensor:
    """The p-norm of the elements along `dim`, or of all. "fro" is 2."""
    if isinstance(p, str) and p != "fro":
        raise EinopsValueError(f"p is a number or 'fro', not {brief(repr(p))}. Matrix norms are in einc.xp.linalg.")
    order, axes = 2 if p == "fro" else p, dimensions(x, dim, None)
    x = x if dtype is None else movement.cast(x, dtype)
    return late("einc.xp").linalg.vector_norm(x, axis=axes, keepdims=keepdim, ord=order)  # type: ignore[no-any-return]


def _product(name: str, rank: int, x: Tensor, other: Tensor) -> Tensor:
    if x.ndim != rank or other.ndim != rank or x.shape[:-2] != other.shape[:-2]:
        raise EinopsValueError(f"{name} does not take the shapes {x.shape} and {other.shape}. Use @ to broadcast.")
    return x @ other


@replayed
def dot(x: Tensor, tensor: Tensor) -> Tensor:
    """`@` for two vectors."""
    return _product("dot", 1, x, tensor)


@replayed
def mm(x: Tensor, mat2: Tensor) -> Tensor:
    """`@` for two matrices."""
    return _product("mm", 2, x, mat2)


@replayed
def bmm(x: Tensor, mat2: Tensor) -> Tensor:
    """`@` for two batches of as many matrices."""
    return _product("bmm", 3, x, mat2)


@replayed
def count_nonzero(x: Tensor, dim: Dimensions | None = None) -> Tensor:
    """How many elements along `dim`, or of all, are not zero."""
    return apply("not_equal", x, 0).sum(dim)


@replayed
def addcmul_(x: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Any = 1) -> Tensor:
    """Add `value * tensor1 * tensor2` in place."""
    return x.add_(tensor1 * tensor2, alpha=value)


@replayed
def addcdiv_(x: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Any = 1) -> Tensor:
    """Add `value * tensor1 / tensor2` in place."""
    return x.add_(tensor1 / tensor2, alpha=value)


def equal(x: Tensor, other: Tensor) -> bool:
    """Whether the shapes and all the elements are equal."""
    is_eager = type(other) is type(x) and not recorder.get() and not taping.get()
    if is_eager and (verdict := direct.equal(x._array, other._array)) is not None:
        return verdict
    return x.shape == other.shape and bool(_all_equal(x, other))


@replayed
def _all_equal(x: Tensor, other: Tensor) -> Tensor:
    return apply("equal", x, other).all()


@replayed
def isclose(x: Tensor, other: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Tensor:
    """Where `|self - other| <= atol + rtol * |other|`."""
    x, y = (graph.detach(creation.as_tensor(operand)) for operand in (x, other))
    is_equal = (x == y) | (x.isnan() & y.isnan()) if equal_nan else x == y
    x, y = (operand.double() if operand.dtype.kind in "biu" else operand for operand in (x, y))
    distance = operator.abs(x - y)
    close: Tensor = is_equal | ((distance <= atol + rtol * operator.abs(y)) & (distance < inf))
    return close


def allclose(x: Tensor, other: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> bool:
    """Whether `isclose` holds everywhere."""
    return bool(isclose(x, other, rtol, atol, equal_nan).all())


@replayed
def uniform_(x: Tensor, low: float = 0, /, to: float = 1) -> Tensor:
    """Fill with random numbers from a range."""
    return movement.assign(x, late("einc.xp").rand(x.shape, dtype=x.dtype, device=x.device) * (to - low) + low)


@replayed
def normal_(x: Tensor, mean: float = 0, std: float = 1) -> Tensor:
    """Fill with random numbers from a normal distribution."""
    return movement.assign(x, late("einc.xp").randn(x.shape, dtype=x.dtype, device=x.device) * std + mean)
