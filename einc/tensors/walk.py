"""The backward pass over the graph. It loops and never recurses, so a chain may be of any length."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, Any

from ..ir.types import Shape
from . import movement, reductions
from .dtypes import NumpyType
from .graph import Junction, Node, Rule, ViewNode, detach, is_recording
from .replay import replayed

if TYPE_CHECKING:
    from .tensor import Tensor


def users_first(root: Node, targets: Collection[Node] = ()) -> list[Node]:
    """The nodes that lead to the root, each after all that use it. The walk goes no further back than the targets."""
    order, seen = [], {root, None}
    stack = [(root, iter(() if root in targets else root.edges))]
    while stack:
        for edge in stack[-1][1]:
            if edge not in seen:
                assert edge
                seen.add(edge)
                stack.append((edge, iter(() if edge in targets else edge.edges)))
                break
        else:
            order.append(stack.pop()[0])
    return order[::-1]


def propagate(order: Sequence[Node], seed: Tensor, targets: Collection[Node], *, releases: bool) -> dict[Node, Any]:
    """The gradients of the targets, from that of the first node."""
    useful: set[Node | None] = set()
    for node in reversed(order):
        if node in targets or not useful.isdisjoint(node.edges):
            useful.add(node)
    gradients: dict[Node, Any] = {order[0]: seed}
    #: The nodes whose gradient so far is a sum that was made here, in C order, and that nothing else has seen.
    totals: set[Node] = set()
    for node in order:
        if node in targets or node not in gradients or node not in useful:
            continue
        gradient, edges = gradients.pop(node), node.edges
        if node.__class__ is ViewNode and edges[0] in totals and _added(node.add_rule, gradients[edges[0]], gradient):
            continue  # a loop over the rows of a tensor would otherwise make a tensor of zeros for each
        assert node.rule
        wanted = list(map(useful.__contains__, edges))
        for edge, g in zip(edges, _shares(node.rule, gradient, wanted, node.arguments())):
            if g is None:
                continue
            assert edge
            if edge.__class__ is not Junction and (g._array.shape != edge.shape or g._array.dtype is not edge.dtype):
                g = _fitted(g, edge.shape, edge.dtype)
            if edge in gradients:
                g = gradients[edge] + g
                if not is_recording.get():
                    totals.add(edge)
            gradients[edge] = g
        if releases:
            node.release()
    return gradients


@replayed
def _shares(rule: Rule, g: Any, wanted: Sequence[bool], saved: Sequence[Any]) -> Sequence[Tensor | None]:
    """The nodes that a replay makes share their rules, so these calls come to have replays too."""
    shares = rule(g, wanted, *saved)
    return [share if is_wanted else None for share, is_wanted in zip(shares, wanted)]


@replayed
def _added(rule: Callable[[Tensor, Tensor], bool], total: Tensor, g: Tensor) -> bool:
    return rule(total, g)


@replayed
def _fitted(g: Tensor, shape: Shape, dtype: NumpyType) -> Tensor:
    """A gradient in its node's own shape and dtype."""
    return movement.cast(g if g._array.shape == shape else reductions.sum_to(g, shape), dtype)


def owned(g: Tensor, taken: set[Any]) -> Tensor:
    """A gradient with memory of its own, in C order."""
    storage = g._storage
    if storage in taken or g._array.size != storage.root.size or not g._array.flags.c_contiguous:
        return movement.clone(g)
    taken.add(storage)
    return g if is_recording.get() else detach(g)
