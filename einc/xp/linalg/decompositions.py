"""Factorizations, each followed by the rules that differentiate its factors.

The phase of a complex eigenvector or singular vector is arbitrary, and so is the basis that completes a full SVD.
The rules are for losses that do not depend on those choices.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ...errors import EinopsError
from ...tensors import Tensor, graph, joins
from ...tensors.derivatives import rows
from ...tensors.replay import replayed
from .. import arguments
from ..creation import tril
from ..data_types import narrowed, result_type, widened
from ..numpy_calls import call, differentiable, on_the_cpu
from .inverses import solve
from .matrices import adjoint, as_column, as_row, diagonal_of, real_dtype, with_diagonal


class Eigen(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class QR(NamedTuple):
    Q: Tensor
    R: Tensor


class SVD(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


def _hermitian_part(x: Tensor) -> Tensor:
    return (x + adjoint(x)) / 2


def _mirrored(x: Tensor) -> Tensor:
    """The Hermitian matrices that have these lower triangles."""
    below = tril(x, k=-1)
    return with_diagonal(below + adjoint(below), rows.real(diagonal_of(x)))


def _over_gaps(x: Tensor, values: Tensor) -> Tensor:
    """`x[i, j] / (values[j] - values[i])`, and zeros on the diagonal."""
    return with_diagonal(x / with_diagonal(as_row(values) - as_column(values), 1), 0)


def _over_adjoint(x: Tensor, square: Tensor) -> Tensor:
    """`x @ inv(adjoint(square))`."""
    return adjoint(solve(square, adjoint(x)))


@replayed
@on_the_cpu
def cholesky(x: Any, /, *, upper: bool = False) -> Tensor:
    """The lower triangle `L` with `L @ L.mT == x`, conjugated if complex. `upper` gives the other factor."""
    a = widened(source := arguments.matrices("cholesky", x, square=True))
    lower = call("cholesky", [adjoint(a) if upper else a], a.shape, a.dtype)
    lower = narrowed(graph.record(lower, (a,), _cholesky_rule, saves_result=True), source)
    return adjoint(lower) if upper else lower


def _cholesky_rule(g: Tensor, wanted: Sequence[bool], lower: Tensor) -> Sequence[Tensor]:
    upper = adjoint(lower)
    return [_over_adjoint(solve(upper, _mirrored(upper @ g) / 2), upper)]


@replayed
@on_the_cpu
def qr(x: Any, /, *, mode: str = "reduced") -> QR:
    """Orthonormal columns `Q` and an upper triangle `R` with `Q @ R == x`. With "complete", `Q` is square."""
    a = widened(source := arguments.matrices("qr", x))
    *batch, height, width = a.shape
    inner = height if (is_complete := arguments.choice("mode", mode, ("reduced", "complete"))) else min(height, width)
    types = [((*batch, height, inner), a.dtype), ((*batch, inner, width), a.dtype)]
    factors = differentiable(a, "qr", types, [_q_rule, _r_rule], complete=is_complete)
    return QR(*(narrowed(factor, source) for factor in factors))


def _q_rule(g: Tensor, a: Tensor, q: Tensor, r: Tensor) -> Tensor:
    """Only the first columns of a wide matrix have a say in `Q`."""
    inner = q.shape[-1]
    if inner > a.shape[-1]:
        raise EinopsError('the Q of a tall matrix has no gradient with mode="complete". Use mode="reduced".')
    first = _over_adjoint(g - q @ _mirrored(adjoint(g) @ q), r[..., :inner])
    return joins.concat([first, rows.zero(a[..., inner:])], -1)


def _r_rule(g: Tensor, a: Tensor, q: Tensor, r: Tensor) -> Tensor:
    """From `r = adjoint(q) @ a`."""
    inner = min(a.shape[-2:])
    if inner < q.shape[-1]:
        q, r = qr(a)
    g = g[..., :inner, :]
    return q @ g + _q_rule(a @ adjoint(g), a, q, r)


@replayed
@on_the_cpu
def eigh(x: Any, /) -> Eigen:
    """The ascending eigenvalues of Hermitian matrices, and the eigenvectors as columns. It reads the lower triangle."""
    a = widened(source := arguments.matrices("eigh", x, square=True))
    types = [(a.shape[:-1], real_dtype(a)), (a.shape, a.dtype)]
    parts = differentiable(a, "eigh", types, [_hermitian_values_rule, _hermitian_vectors_rule])
    return Eigen(*(narrowed(part, source) for part in parts))


def _hermitian_values_rule(g: Tensor, a: Tensor, values: Tensor, vectors: Tensor) -> Tensor:
    return (vectors * as_row(g)) @ adjoint(vectors)


def _hermitian_vectors_rule(g: Tensor, a: Tensor, values: Tensor, vectors: Tensor) -> Tensor:
    return vectors @ _hermitian_part(_over_gaps(adjoint(vectors) @ g, values)) @ adjoint(vectors)


@replayed
@on_the_cpu
def eigvalsh(x: Any, /) -> Tensor:
    """The eigenvalues of `eigh` alone."""
    a = widened(source := arguments.matrices("eigvalsh", x, square=True))
    if graph.edges_of([a]):
        return eigh(source).eigenvalues
    return narrowed(call("eigvalsh", [a], a.shape[:-1], real_dtype(a)), source)


@replayed
@on_the_cpu
def eig(x: Any, /) -> Eigen:
    """The eigenvalues in no order, and eigenvectors of length 1 as columns. Both are complex."""
    a = widened(arguments.matrices("eig", x, square=True))
    dtype = result_type(a, 1j)
    return Eigen(*differentiable(a, "eig", [(a.shape[:-1], dtype), (a.shape, dtype)], [_values_rule, _vectors_rule]))


def _values_rule(g: Tensor, a: Tensor, values: Tensor, vectors: Tensor) -> Tensor:
    return solve(adjoint(vectors), as_column(g) * adjoint(vectors))


def _vectors_rule(g: Tensor, a: Tensor, values: Tensor, vectors: Tensor) -> Tensor:
    lengthwise = rows.real(diagonal_of(adjoint(vectors) @ g))  # that part is lost, since the lengths stay 1
    inner = _over_gaps(adjoint(vectors) @ (g - vectors * as_row(lengthwise)), rows.conj(values))
    return solve(adjoint(vectors), inner @ adjoint(vectors))


@replayed
@on_the_cpu
def eigvals(x: Any, /) -> Tensor:
    """The eigenvalues of `eig` alone."""
    a = widened(arguments.matrices("eigvals", x, square=True))
    return eig(a).eigenvalues if graph.edges_of([a]) else call("eigvals", [a], a.shape[:-1], result_type(a, 1j))


@replayed
@on_the_cpu
def svd(x: Any, /, *, full_matrices: bool = True) -> SVD:
    """Descending singular values `S`, and orthonormal `U` and `Vh`, which with `full_matrices` are square."""
    a = widened(source := arguments.matrices("svd", x))
    *batch, height, width = a.shape
    inner = min(height, width)
    left, right = (height, width) if full_matrices else (inner, inner)
    types = [((*batch, height, left), a.dtype), ((*batch, inner), real_dtype(a)), ((*batch, right, width), a.dtype)]
    factors = differentiable(a, "svd", types, [_left_rule, _singular_rule, _right_rule], full=bool(full_matrices))
    return SVD(*(narrowed(factor, source) for factor in factors))


def _singular_rule(g: Tensor, a: Tensor, u: Tensor, s: Tensor, vh: Tensor) -> Tensor:
    inner = s.shape[-1]
    return (u[..., :inner] * as_row(g)) @ vh[..., :inner, :]


def _left_rule(g: Tensor, a: Tensor, u: Tensor, s: Tensor, vh: Tensor) -> Tensor:
    inner = s.shape[-1]
    if inner < u.shape[-1]:  # the other columns turn only to stay orthogonal to the first
        g, u = g[..., :inner] - u[..., inner:] @ (adjoint(g[..., inner:]) @ u[..., :inner]), u[..., :inner]
    within = adjoint(u) @ g
    skew = within - adjoint(within)
    core = _over_gaps(skew, s * s) * as_row(s)
    if a.dtype.kind == "c":  # a turn of the phase is shared equally with `vh`
        core = with_diagonal(core, diagonal_of(skew) / (4 * s))
    moved = u @ core + (g - u @ within) / as_row(s) if inner < u.shape[-2] else u @ core
    return moved @ vh[..., :inner, :]


def _right_rule(g: Tensor, a: Tensor, u: Tensor, s: Tensor, vh: Tensor) -> Tensor:
    return adjoint(_left_rule(adjoint(g), a, adjoint(vh), s, adjoint(u)))


@replayed
@on_the_cpu
def svdvals(x: Any, /) -> Tensor:
    """The singular values of `svd` alone."""
    a = widened(source := arguments.matrices("svdvals", x))
    if graph.edges_of([a]):
        return svd(source, full_matrices=False).S
    return narrowed(call("svdvals", [a], (*a.shape[:-2], min(a.shape[-2:])), real_dtype(a)), source)
