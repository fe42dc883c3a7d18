"""Solving, inverting and determinants, with their gradients."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ...errors import EinopsValueError
from ...tensors import Tensor, graph, movement, views
from ...tensors.creation import operands
from ...tensors.derivatives import rows
from ...tensors.primitives import broadcast_shapes
from ...tensors.reductions import reduce
from ...tensors.replay import replayed
from .. import arguments
from ..creation import asarray, eye
from ..data_types import finfo, narrowed, result_type, widened
from ..numpy_calls import call, differentiable, on_the_cpu
from .matrices import adjoint, as_factor, real_dtype


class SignedLogarithm(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


@replayed
@on_the_cpu
def solve(x1: Any, x2: Any, /) -> Tensor:
    """The solution of `x1 @ solution == x2`. `x2` is one vector, or matrices whose batch broadcasts with `x1`'s."""
    matrix, right = operands(x1, x2)
    arguments.matrices("solve", matrix, square=True)
    if right.shape[-2:][:1] != matrix.shape[-1:]:
        raise EinopsValueError(f"matrices of shape {matrix.shape} do not fit right-hand sides of shape {right.shape}")
    if right.ndim == 1:
        return solve(matrix, right[:, None])[..., 0]
    a, b = (movement.cast(x, result_type(matrix, right, "float32")) for x in (matrix, right))
    solution = call("solve", [a, b], (*broadcast_shapes(a.shape[:-2], b.shape[:-2]), *b.shape[-2:]), a.dtype)
    return narrowed(graph.record(solution, (a, b), _solve_rule, a, saves_result=True), matrix, right)


def _solve_rule(g: Tensor, wanted: Sequence[bool], a: Tensor, solution: Tensor) -> Sequence[Tensor | None]:
    of_right = solve(adjoint(a), g)
    return -of_right @ adjoint(solution) if wanted[0] else None, of_right


@replayed
@on_the_cpu
def inv(x: Any, /) -> Tensor:
    """The inverse."""
    a = widened(source := arguments.matrices("inv", x, square=True))
    inverse = call("inv", [a], a.shape, a.dtype)
    return narrowed(graph.record(inverse, (a,), _inverse_rule, saves_result=True), source)


def _inverse_rule(g: Tensor, wanted: Sequence[bool], inverse: Tensor) -> Sequence[Tensor]:
    return [-adjoint(inverse) @ g @ adjoint(inverse)]


def cutoff(x: Tensor, rtol: Any) -> Tensor:
    """For each matrix, the share of its greatest singular value at which the others count as zero."""
    share = asarray(max(x.shape[-2:]) * finfo(x).eps if rtol is None else rtol, dtype=real_dtype(x))
    return views.expand(graph.detach(share), x.shape[:-2])


@replayed
@on_the_cpu
def pinv(x: Any, /, *, rtol: Any = None) -> Tensor:
    """The Moore-Penrose pseudo-inverse. `rtol` is as in `matrix_rank`. The gradient holds the rank constant."""
    a = widened(source := arguments.matrices("pinv", x))
    inverse = call("pinv", [a, cutoff(a, rtol)], a.mT.shape, a.dtype)
    return narrowed(graph.record(inverse, (a,), _pseudo_inverse_rule, a, saves_result=True), source)


def _pseudo_inverse_rule(g: Tensor, wanted: Sequence[bool], a: Tensor, inverse: Tensor) -> Sequence[Tensor]:
    left, right = adjoint(g) @ (inverse @ adjoint(inverse)), adjoint(inverse) @ (inverse @ adjoint(g))
    outside_the_ranges = left - a @ (inverse @ left) + right - (right @ inverse) @ a
    return [outside_the_ranges - adjoint(inverse) @ (g @ adjoint(inverse))]


@replayed
@on_the_cpu
def det(x: Any, /) -> Tensor:
    """The determinant. Its gradient is right for singular matrices too."""
    a = widened(source := arguments.matrices("det", x, square=True))
    determinant = call("det", [a], a.shape[:-2], a.dtype)
    return narrowed(graph.record(determinant, (a,), _determinant_rule, a), source)


def _determinant_rule(g: Tensor, wanted: Sequence[bool], a: Tensor) -> Sequence[Tensor]:
    cofactors = graph.record(call("cofactors", [a], a.shape, a.dtype), (a,), _cofactors_rule, a, saves_result=True)
    return [as_factor(g) * rows.conj(cofactors)]


def _cofactors_rule(g: Tensor, wanted: Sequence[bool], a: Tensor, cofactors: Tensor) -> Sequence[Tensor]:
    """From `cofactors = det(a) * inv(a).mT`, so a singular matrix raises."""
    along = reduce("sum", g * rows.conj(cofactors), (-2, -1), True)
    inverse = adjoint(inv(a))
    return [along * inverse - inverse @ g.mT @ rows.conj(cofactors)]


@replayed
@on_the_cpu
def slogdet(x: Any, /) -> SignedLogarithm:
    """The determinant as a sign and the logarithm of its magnitude, which does not overflow."""
    a = widened(source := arguments.matrices("slogdet", x, square=True))
    types = [(a.shape[:-2], a.dtype), (a.shape[:-2], real_dtype(a))]
    parts = differentiable(a, "slogdet", types, [_sign_rule, lambda g, a, *_: as_factor(g) * adjoint(inv(a))])
    return SignedLogarithm(*(narrowed(part, source) for part in parts))


def _sign_rule(g: Tensor, a: Tensor, sign: Tensor, logarithm: Tensor) -> Tensor:
    if a.dtype.kind != "c":  # the sign is constant between its jumps
        return views.expand(as_factor(rows.zero(g)), a.shape)
    return as_factor(rows.imag(g * rows.conj(sign)) * 1j) * adjoint(inv(a))


@replayed
def matrix_power(x: Any, n: int, /) -> Tensor:
    """The product of `n` copies, or of `-n` inverses, by repeated squaring."""
    source, exponent = arguments.matrices("matrix_power", x, square=True), arguments.integer(n)
    if not exponent:
        return rows.where(False, source, eye(source.shape[-1], dtype=source.dtype, device=source.device))
    power = base = inv(source) if exponent < 0 else source
    for bit in f"{abs(exponent):b}"[1:]:
        power = power @ power @ base if bit == "1" else power @ power
    return movement.clone(source) if power is source else power
