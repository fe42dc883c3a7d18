"""Norms, rank and trace."""

from math import inf
from typing import Any

from ...errors import EinopsTypeError, brief
from ...tensors import Tensor, graph, views
from ...tensors.creation import as_tensor
from ...tensors.derivatives import rows
from ...tensors.reductions import reduce
from ...tensors.replay import replayed
from .. import arguments, reductions
from ..arguments import Axes
from ..data_types import narrowed, widened
from ..numpy_calls import on_the_cpu
from .decompositions import svdvals
from .inverses import cutoff
from .vectors import diagonal


def _power(x: Tensor, exponent: float) -> Tensor:
    """Of magnitudes. Where its slope at 0 is infinite, the gradient there is 0, as PyTorch's norms have it."""
    if 0 < exponent < 1 and graph.edges_of([x]):
        is_zero = x == 0
        return rows.where(is_zero, 0, _plain_power(rows.where(is_zero, 1, x), exponent))
    return _plain_power(x, exponent)


def _plain_power(x: Tensor, exponent: float) -> Tensor:
    return x if exponent == 1 else x.sqrt() if exponent == 0.5 else x**exponent


@replayed
def vector_norm(x: Any, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2) -> Tensor:
    """`sum(abs(x) ** ord) ** (1 / ord)`. inf gives the greatest magnitude, -inf the least, and 0 counts non-zeros."""
    if isinstance(ord, str):
        raise EinopsTypeError(f"the ord of a vector norm is a number, not {brief(repr(ord))}")
    wide = widened(source := as_tensor(x))
    sizes = wide if ord == 2 and wide.dtype.kind != "c" else abs(wide)
    if ord == 0:
        norm = reduce("sum", rows.where(sizes != 0, 1, rows.zero(sizes)), axis, keepdims)
    elif ord == inf and not sizes.size:
        norm = reduce("sum", sizes, axis, keepdims)
    elif abs(ord) == inf:
        norm = reduce("max" if ord > 0 else "min", sizes, axis, keepdims)
    else:
        norm = _power(reduce("sum", _power(sizes, float(ord)), axis, keepdims), 1 / float(ord))
    return narrowed(norm, source)


@replayed
def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: float | str = "fro") -> Tensor:
    """A norm of each matrix.

    Args:
        ord: "fro" for the Frobenius norm, or "nuc" for the sum of the singular values. 1, 2 and inf give the greatest
            column sum, singular value and row sum, and their negatives the least.
    """
    wide = widened(source := arguments.matrices("matrix_norm", x))
    arguments.choice("ord", ord, ("fro", "nuc", 1, -1, 2, -2, inf, -inf))
    if isinstance(ord, str):
        norm = vector_norm(wide, axis=(-2, -1)) if ord == "fro" else reduce("sum", svdvals(wide), -1)
    else:
        sizes = svdvals(wide) if abs(ord) == 2 else reduce("sum", abs(wide), -2 if abs(ord) == 1 else -1)
        norm = vector_norm(sizes, axis=-1, ord=ord * inf)
    return narrowed(norm[..., None, None] if keepdims else norm, source)


@replayed
@on_the_cpu
def matrix_rank(x: Any, /, *, rtol: Any = None) -> Tensor:
    """How many singular values exceed `rtol` times the greatest.

    By default `rtol` is the longer side times the dtype's epsilon, which for 16-bit floats is float32's.
    """
    wide = widened(graph.detach(arguments.matrices("matrix_rank", x)))
    values = svdvals(wide)
    return reduce("sum", values > values[..., :1] * views.unsqueeze(cutoff(wide, rtol), -1), -1)


@replayed
def trace(x: Any, /, *, offset: int = 0, dtype: Any = None) -> Tensor:
    """The sum of a diagonal, with the dtypes of `sum`."""
    return reductions.sum(diagonal(x, offset=offset), axis=-1, dtype=dtype)
