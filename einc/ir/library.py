"""The functions that a `call` op can name. NumPy does their work, and no program can name any other."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..errors import IRError, brief
from .memory import Array

#: Takes the operands as arrays and the options as keywords, and returns an array for each result.
Function = Callable[..., Sequence[Array]]


class _OutOfBounds(IndexError):
    """The fault of the data, and not of the program."""


def _check_bounds(lowest: Array, highest: Array, *, size: int, wraps: int) -> Sequence[Array]:
    """Kernels clamp a position that is out of bounds. This turns it into an error."""
    for index in (int(lowest), int(highest)):
        if not -size * wraps <= index < size:
            raise _OutOfBounds(f"index {index} is out of bounds for an axis of length {size}")
    return [np.array(True)]


# Sorting and sets


def _backwards(x: Array, axis: int, descending: int) -> Array:
    """`np.flip` takes longer than sorting a small array does."""
    return x[(slice(None),) * (axis % x.ndim) + (slice(None, None, -1),)] if descending else x


def _sort(x: Array, *, axis: int, descending: int, stable: int) -> Sequence[Array]:
    # NumPy's unstable sort is several times faster, and only the sign of a zero tells equal numbers apart.
    can_tell = stable and (x.dtype.kind == "c" or (x.dtype.kind == "f" and np.signbit(x[x == 0]).any()))
    return [_backwards(np.sort(_backwards(x, axis, descending), axis, stable=bool(can_tell)), axis, descending)]


def _argsort(x: Array, *, axis: int, descending: int, stable: int) -> Sequence[Array]:
    """To descend, it sorts the reverse and reverses that, so that equal elements end in their own order."""
    if not descending:
        return [x.argsort(axis, stable=bool(stable))]
    order = _backwards(x, axis, descending).argsort(axis, stable=bool(stable))
    return [_backwards(np.subtract(x.shape[axis] - 1, order, order), axis, descending)]


#: Comparing so many pairs of elements takes less time than `np.isin` needs to start.
_FEW_PAIRS = 2048


def _isin(elements: Array, members: Array, *, invert: int) -> Sequence[Array]:
    if elements.size * members.size > _FEW_PAIRS:
        return [np.isin(elements, members, invert=bool(invert))]
    found = (elements.reshape(-1) == members.reshape(-1, 1)).any(0).reshape(elements.shape)
    return [~found if invert else found]


# Linear algebra


def _cofactors(x: Array) -> Sequence[Array]:
    """The gradient of the determinant. A singular matrix has no inverse to find it from, but has an SVD."""
    determinants = np.linalg.det(x)[..., None, None]
    if determinants.all():
        return [determinants * np.linalg.inv(x).mT]
    u, values, vh = _svd(x, full=0)
    others = np.where(np.eye(x.shape[-1], dtype=bool), 1, values[..., None, :]).prod(-1)
    return [np.linalg.det(u @ vh)[..., None, None] * ((u * others[..., None, :]) @ vh).conj()]


def _finite(x: Array) -> Array:
    """LAPACK's SVD may never return from an infinity."""
    if not np.isfinite(x).all():
        raise np.linalg.LinAlgError("a singular value decomposition needs finite elements")
    return x


def _svd(x: Array, *, full: int) -> Sequence[Array]:
    return np.linalg.svd(_finite(x), full_matrices=bool(full))


# Fourier transforms


def _transforming(name: str) -> Function:
    def transform(x: Array, *, n: int, axis: int, norm: int) -> Sequence[Array]:
        return [getattr(np.fft, name)(x, n, axis, FFT_NORMS[norm])]

    return transform


#: Reversed, it gives each norm's opposite.
FFT_NORMS = ("backward", "ortho", "forward")


# Random numbers. These take no operands, which is how a pass knows that two calls differ.


class Source(NamedTuple):
    """NumPy's generator, and what native code needs to draw from it too."""

    generator: "np.random.Generator"
    #: It points to the state of the generator's bits.
    capsule: object
    #: An item for each thread that is drawing through NumPy, which releases the GIL.
    users: list[None]


#: Empty until the first seed or draw, and from then on only the current one.
sources: list[Source] = []


def seed(entropy: int | None) -> Source:
    generator = np.random.default_rng(entropy)
    sources[:] = [source := Source(generator, generator.bit_generator.capsule, [])]
    return source


def _drawing(distribution: str) -> Function:
    def draw(*, count: int, bits: int) -> Sequence[Array]:
        generator, _, users = sources[0] if sources else seed(None)
        users.append(None)
        try:
            return [getattr(generator, distribution)(count, np.float64 if bits == 64 else np.float32)]
        finally:
            users.pop()

    return draw


FUNCTIONS: dict[str, Function] = {
    "check_bounds": _check_bounds,
    "sort": _sort,
    "argsort": _argsort,
    "searchsorted": lambda line, x, *, right: [np.asarray(line.searchsorted(x, "right" if right else "left"))],
    "isin": _isin,
    "solve": lambda a, b: [np.linalg.solve(a, b)],
    "inv": lambda x: [np.linalg.inv(x)],
    "pinv": lambda x, cutoff: [np.linalg.pinv(_finite(x), cutoff)],
    "det": lambda x: [np.linalg.det(x)],
    "cofactors": _cofactors,
    "slogdet": lambda x: np.linalg.slogdet(x),
    "cholesky": lambda x: [np.linalg.cholesky(x)],
    "qr": lambda x, *, complete: np.linalg.qr(x, "complete" if complete else "reduced"),
    "eigh": lambda x: np.linalg.eigh(x),
    "eigvalsh": lambda x: [np.linalg.eigvalsh(x)],
    "eig": lambda x: np.linalg.eig(x),
    "eigvals": lambda x: [np.linalg.eigvals(x)],
    "svd": _svd,
    "svdvals": lambda x: [np.linalg.svd(_finite(x), compute_uv=False)],
    **{name: _transforming(name) for name in ("fft", "ifft", "rfft", "irfft")},
    "rand": _drawing("random"),
    "randn": _drawing("standard_normal"),
}


def call(function: str, operands: Sequence[Array], options: Sequence[tuple[str, int]]) -> Sequence[Array]:
    """The verifier does not know what a function takes, so operands and options that NumPy refuses are bad IR."""
    try:
        with np.errstate(all="ignore"):
            return FUNCTIONS[function](*operands, **dict(options))
    except _OutOfBounds as error:
        raise IndexError(*error.args) from None
    except np.linalg.LinAlgError:  # a `ValueError` too
        raise
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        shapes = ", ".join(f"{x.dtype}{list(x.shape)}" for x in operands)
        raise IRError(f"{function} cannot be called on ({brief(shapes)}) with these options: {error}") from error


def deliver(function: str, results: Sequence[Array], number: int, target: Array) -> None:
    """Nor does it know what a function returns, so the type of a result is checked here."""
    result = np.asarray(results[number]) if number < len(results) else None
    if result is None or result.shape != target.shape or not np.can_cast(result.dtype, target.dtype, "same_kind"):
        raise IRError(f"{function} has no result {number} of type {target.dtype}{list(target.shape)}")
    target[...] = result
