"""PyTorch's functions for neural networks. Under `einc.jit` the work on each row fuses into one kernel."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

from ..errors import EinopsTypeError, EinopsValueError
from ..ir.types import I64
from ..tensors import Tensor, graph, methods, movement, views
from ..tensors.creation import as_tensor, checked_shape, iota, operands
from ..tensors.dtypes import is_inexact
from ..tensors.elementwise import apply
from ..tensors.engines import compute, read
from ..tensors.primitives import broadcast_shapes
from ..tensors.reductions import reduce
from ..tensors.replay import replayed
from . import arguments
from .data_types import narrowed, widened
from .fused import OneHot, SquaredError, Surprise

_REDUCTIONS = ("none", "mean", "sum")


@replayed
def gelu(x: Any, /, approximate: str = "none") -> Tensor:
    """`x` times the normal distribution function of `x`, or with `approximate="tanh"` the usual estimate of that."""
    if not arguments.choice("approximate", approximate, ("none", "tanh")):
        return apply("gelu", x)
    wide = widened(source := as_tensor(x))
    # (1 + tanh(u)) / 2 is sigmoid(2u), which loses no digits where u is far below 0.
    return narrowed(wide * (wide * (wide.square() * 0.044715 + 1) * math.sqrt(8 / math.pi)).sigmoid(), source)


@replayed
def softmax(x: Any, /, dim: int | None = None, *, axis: int | None = None, dtype: Any = None) -> Tensor:
    """Exponentials that add up to 1 along a dimension, by default the last. `x` is first converted to `dtype`."""
    return methods.softmax(as_tensor(x), methods.dim_or_axis(dim, axis, -1), dtype)


@replayed
def log_softmax(x: Any, /, dim: int | None = None, *, axis: int | None = None, dtype: Any = None) -> Tensor:
    """The logarithm of `softmax`, with no overflow on the way."""
    return methods.log_softmax(as_tensor(x), methods.dim_or_axis(dim, axis, -1), dtype)


@replayed
def one_hot(x: Any, /, num_classes: int = -1) -> Tensor:
    """A new last dimension of int64, with a 1 at each class. By default the greatest class gives its length."""
    labels, classes = as_tensor(x), arguments.count("num_classes", num_classes, -1)
    if labels.dtype.kind not in "iu":
        raise EinopsTypeError(f"one_hot takes integers, not {labels.dtype}")
    if classes == -1:
        if not labels.size:
            raise EinopsValueError("one_hot needs num_classes, since there is no class to take it from")
        classes = max(int(read(reduce("max", labels), "one_hot without num_classes")) + 1, 0)
    movement.check_bounds(labels, classes, wraps=False)
    checked_shape((*labels.shape, classes), I64.itemsize)
    return compute(OneHot(classes), labels)


def mse_loss(input: Any, target: Any, *, reduction: str = "mean") -> Tensor:
    """The squared differences: their "mean", their "sum", or with "none" each.

    The operands broadcast. Shapes such as (n, 1) and (n,) compare every pair, which is seldom meant, so they warn.
    """
    guess, truth = operands(input, target)
    count = guess.size if guess.shape == truth.shape else math.prod(broadcast_shapes(guess.shape, truth.shape))
    if count > max(guess.size, truth.size):
        warnings.warn(f"mse_loss compares every pair from the shapes {guess.shape} and {truth.shape}", stacklevel=2)
    return _squared_error(guess, truth, reduction, count)


@replayed
def _squared_error(guess: Tensor, truth: Tensor, reduction: str, count: int) -> Tensor:
    arguments.choice("reduction", reduction, _REDUCTIONS)
    if "c" in (guess.dtype.kind, truth.dtype.kind):
        raise EinopsTypeError("mse_loss takes real numbers")
    factor = 2 / max(count, 1) if reduction == "mean" else 2
    return graph.record(
        compute(SquaredError(reduction), guess, truth), (guess, truth), _error_rule, factor, guess, truth
    )


def _error_rule(
    g: Tensor, wanted: Sequence[bool], factor: float, guess: Tensor, truth: Tensor
) -> Sequence[Tensor | None]:
    slope = (widened(guess) - truth) * (widened(g) * factor)
    return slope, -slope if wanted[1] else None


@replayed
def cross_entropy(
    input: Any,
    target: Any,
    weight: Any = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """The negative log-likelihood of the targets under the softmax of some scores.

        >>> round(einc.xp.cross_entropy(np.zeros((4, 10)), [3, 1, 4, 1]).item(), 4)
        2.3026

    Args:
        input: Scores of shape (classes,), (batch, classes) or (batch, classes, ...).
        target: A class for each row of scores, or probabilities in the shape of the scores.
        weight: A factor for each class. The mean over classes divides by the sum of their weights.
        ignore_index: A class that marks the rows to leave out.
        reduction: "mean", "sum", or "none" for the loss of each row.
        label_smoothing: The share of each target that is spread evenly over all classes.
    """
    arguments.choice("reduction", reduction, _REDUCTIONS)
    given, truth, *factors = operands(input, target) if weight is None else operands(input, target, weight)
    if not isinstance(label_smoothing, Tensor) and not 0 <= label_smoothing <= 1:
        raise EinopsValueError(f"label_smoothing lies from 0 to 1, not at {label_smoothing}")
    if not given.ndim or given.dtype.kind == "c" or not is_inexact(given.dtype):
        raise EinopsTypeError(
            f"scores are floats with a dimension of classes, not {given.dtype} of shape {given.shape}"
        )
    axis, is_soft = min(given.ndim - 1, 1), is_inexact(truth.dtype)
    scores = widened(given) if given.ndim < 3 else views.movedim(widened(given), axis, -1)
    if truth.shape != (given.shape if is_soft else scores.shape[:-1]):
        raise EinopsValueError(
            f"scores of shape {given.shape} take integer classes of shape {scores.shape[:-1]} or float probabilities "
            f"of shape {given.shape}, not {truth.dtype} of shape {truth.shape}"
        )
    weights = movement.cast(factors[0], scores.dtype) if factors else None
    if weights is not None and weights.shape != scores.shape[-1:]:
        raise EinopsValueError(f"{scores.shape[-1]} classes take as many weights, not the shape {weights.shape}")
    smoothing = label_smoothing if isinstance(label_smoothing, Tensor) or label_smoothing else None
    if is_soft:
        losses = _against_probabilities(scores, views.movedim(widened(truth), axis, -1), weights, smoothing)
        return narrowed(losses if reduction == "none" else reduce(reduction, losses), given, truth)
    losses, shares = _against_classes(scores, truth, weights, smoothing, arguments.integer(ignore_index))
    total = losses if reduction == "none" else reduce("sum", losses)
    return narrowed(total / reduce("sum", shares) if reduction == "mean" else total, given)


def _against_probabilities(scores: Tensor, truth: Tensor, weights: Tensor | None, smoothing: Any) -> Tensor:
    if smoothing is not None:
        truth = truth * (1 - smoothing) + smoothing / max(scores.shape[-1], 1)
    return -reduce("sum", methods.log_softmax(scores, -1) * (truth if weights is None else truth * weights), -1)


def _against_classes(
    scores: Tensor, truth: Tensor, weights: Tensor | None, smoothing: Any, ignored: int
) -> tuple[Tensor, Tensor]:
    """Each row's loss, and its share of the mean's divisor."""
    if truth.dtype.kind not in "iu":
        raise EinopsTypeError(f"classes are integers, not {truth.dtype}")
    counts = truth != ignored
    labels = truth * counts
    movement.check_bounds(labels, scores.shape[-1], wraps=False)
    losses = graph.record(compute(Surprise(), scores, labels), (scores,), _surprise_rule, scores, labels)
    shares = counts
    if weights is not None:
        shares = apply("where", counts, weights[labels], 0)
        losses = losses * shares
    if smoothing is not None:
        each = methods.log_softmax(scores, -1)
        losses = losses * (1 - smoothing) - reduce("mean", each if weights is None else each * weights, -1) * smoothing
    return apply("where", counts, losses, 0), shares


def _surprise_rule(g: Tensor, wanted: Sequence[bool], scores: Tensor, labels: Tensor) -> Sequence[Tensor]:
    """It compares where a gather's gradient would scatter, so that it fuses with its neighbours."""
    is_chosen = views.unsqueeze(labels, -1).long() == iota(scores.shape[-1:], scores.device)
    return [(methods.softmax(scores, -1) - is_chosen) * views.unsqueeze(g, -1)]
