"""Matrix products and contractions, with their gradients."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import TYPE_CHECKING, Any

from ..errors import EinopsValueError
from . import creation, graph, movement, tensor, views
from .derivatives import rows
from .engines import compute
from .primitives import Contract, MatMul
from .replay import replayed

if TYPE_CHECKING:
    from .tensor import Tensor

Labels = tuple[int, ...]


@replayed
def matmul(x: Tensor, other: Any) -> Tensor:
    """The matrix product. A vector is a row on the left and a column on the right, and batches broadcast."""
    y = other if type(other) is tensor.Tensor else creation.operands(x, other)[1]
    left, right = x._array, y._array
    if left.ndim > 2 and right.ndim == 2 and left.shape[-1] == right.shape[0]:  # one large product is faster
        flat = matmul(views.reshape(x, prod(left.shape[:-1]), left.shape[-1]), y)
        return views.view(flat, (*left.shape[:-1], right.shape[1]))
    # The same the other way round, if transposing moves less than a gradient of `x` for each of the batch would.
    is_shared = left.ndim == 2 and prod(right.shape[:-2]) > 1 and left.shape[1] == right.shape[-2]
    if is_shared and right.shape[-1] * sum(left.shape) < left.size:
        return movement.contiguous(matmul(y.mT, x.T).mT)
    result = compute(MatMul(), x, y)
    if edges := graph.edges_of((x, y)):
        saved = left.ndim == 1, right.ndim == 1, x if edges[1] else None, y if edges[0] else None
        graph.attach(result, graph.Node(result._array, _matmul_rule, edges, saved))
    return result


def _matmul_rule(
    g: Tensor, wanted: Sequence[bool], is_row: bool, is_column: bool, x: Tensor, y: Tensor
) -> Sequence[Tensor | None]:
    g = views.unsqueeze(g, -1) if is_column else g
    g = views.unsqueeze(g, -2) if is_row else g
    left = right = None
    if wanted[0]:
        left = matmul(g, rows.conj(views.unsqueeze(y, 0) if is_column else y.mT))
    if wanted[1]:
        right = matmul(rows.conj(views.unsqueeze(x, 1) if is_row else x.mT), g)
        right = views.select(right, -1, 0) if is_column else right
    return left, right


@replayed
def contract(operands: Sequence[Tensor], inputs: Sequence[Sequence[int]], output: Sequence[int]) -> Tensor:
    """An einsum whose dimensions are labelled by numbers. A length of 1 broadcasts."""
    sizes: dict[int, int] = {}
    for x, labels in zip(operands, inputs):
        own = dict(zip(labels, x.shape))
        for label, size in zip(labels, x.shape):
            if size != own[label] or (size != 1 and sizes.get(label, 1) not in (1, size)):
                other = own[label] if size != own[label] else sizes[label]
                raise EinopsValueError(f"Shape mismatch, {other} != {size}: an axis of an einsum has one length")
            sizes[label] = sizes.get(label, 1) if size == 1 else size
    terms, sides = zip(*(_term(x, list(labels), sizes) for x, labels in zip(operands, inputs)))
    if len(terms) == 1 and set(inputs[0]) == set(output):
        return views.permute(terms[0], [sides[0].index(label) for label in output])
    result = compute(Contract(sides, tuple(output)), *terms)
    if (edges := graph.edges_of(terms)) is None:
        return result

    def rule(g: Tensor, wanted: Sequence[bool], *saved: Tensor) -> Sequence[Tensor | None]:
        gradients: list[Tensor | None] = [None] * len(wanted)
        for n in (n for n, is_wanted in enumerate(wanted) if is_wanted):
            others = [rows.conj(x) for m, x in enumerate(saved) if m != n]
            other_sides = [tuple(output), *sides[:n], *sides[n + 1 :]]
            present = [label for label in sides[n] if any(label in side for side in other_sides)]
            spread = tuple(slice(None) if label in present else None for label in sides[n])
            gradient = views.slice_view(contract([g, *others], other_sides, present), spread)
            gradients[n] = views.expand(gradient, [sizes[label] for label in sides[n]])
        return gradients

    saved = [x if any(edges[:n] + edges[n + 1 :]) else None for n, x in enumerate(terms)]
    return graph.attach(result, graph.Node(result._array, rule, edges, saved))


def _term(x: Tensor, labels: list[int], sizes: dict[int, int]) -> tuple[Tensor, Labels]:
    """An operand with its diagonals taken, and without the dimensions that only broadcast."""
    while (label := next((label for label in labels if labels.count(label) > 1), None)) is not None:
        first = labels.index(label)
        second = labels.index(label, first + 1)
        x = views.diagonal(x, 0, first, second)
        labels = [*(other for n, other in enumerate(labels) if n not in (first, second)), label]
    if stretched := [n for n, size in enumerate(x.shape) if size != sizes[labels[n]]]:
        x = views.squeeze(x, stretched)
    return x, tuple(label for n, label in enumerate(labels) if n not in stretched)
