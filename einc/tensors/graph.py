"""The record of how each tensor was computed, which autograd walks backwards.

A view has no history of its own. Its node is made on demand from its base's, so taking a view costs nothing, and a
write through one view reaches the gradients of all the others.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from ..errors import EinopsError
from ..ir.memory import Array
from ..ir.types import Shape
from . import tensor, windows
from .dtypes import NumpyType, is_inexact
from .storage import Storage

if TYPE_CHECKING:
    from .tensor import Tensor

#: Takes the result's gradient, which operands want one, and what was saved. Returns a gradient or None for each
#: operand. One that has the result's broadcast shape or promoted dtype is brought back to the operand's.
Rule = Callable[..., Sequence[Any]]

is_recording: ContextVar[bool] = ContextVar("is_recording", default=True)

_new = object.__new__


class Node:
    """One step of a computation."""

    __slots__ = ("dtype", "edges", "results", "rule", "saved", "shape", "version")

    def __init__(self, like: Array, rule: Rule | None, edges: tuple[Node | None, ...], saved: Sequence[Any] = ()):
        self.shape: Shape = like.shape
        self.dtype: NumpyType = like.dtype
        self.rule, self.edges = rule, edges
        #: None once a backward pass has released it.
        self.saved: Sequence[Any] | None = saved
        #: The results that the rule needs. They are held without their nodes, which would make a cycle.
        self.results: Sequence[Tensor] = ()
        #: The sum of the versions of what is saved. Any write raises it.
        self.version = 0
        for x in saved:
            if isinstance(x, tensor.Tensor):
                self.version += x._storage.version

    def arguments(self) -> Sequence[Any]:
        """What the rule takes after the gradient."""
        if self.saved is None:
            raise EinopsError(
                "a backward pass has already released the values that this gradient needs. "
                "Pass retain_graph=True to the first one."
            )
        if not self.saved and not self.results:
            return ()
        held = [x for x in (*self.saved, *self.results) if isinstance(x, tensor.Tensor)]
        if sum([x._storage.version for x in held]) != self.version:
            shapes = " or ".join(dict.fromkeys(str(x.shape) for x in held if x._storage.version))
            raise EinopsError(
                f"a tensor of shape {shapes} that a gradient needs has since been modified by an in-place operation. "
                "Write to a clone of it, or use the form that returns a new tensor."
            )
        return [*self.saved, *[assemble(x._array, x._storage, self) for x in self.results]]

    def release(self) -> None:
        if self.saved or self.results:
            self.saved, self.results = None, ()


class Leaf(Node):
    """A tensor that gradients are taken with respect to. Its `owner`, if it has one, collects them in `grad`."""

    __slots__ = ("is_open", "owner")

    def __init__(self, like: Array, owner: Tensor | None, outer: Node | None = None) -> None:
        super().__init__(like, _pass_on if outer else None, (outer,) if outer else ())
        self.owner = None if owner is None else weakref.ref(owner)
        #: False once the call of `grad` that made it has returned.
        self.is_open = True


class ViewNode(Node):
    """The step from a base to a view of it."""

    __slots__ = ("add_rule",)

    def __init__(self, view: Array, base: Array, source: Node) -> None:
        self.rule, _, self.add_rule = windows.rules_of(view, base)
        self.shape, self.dtype, self.edges = view.shape, view.dtype, (source,)
        self.saved, self.results, self.version = (), (), 0


class Shares(dict[int, "Tensor"]):
    """The gradients of a step with several results, by their numbers."""

    def __add__(self, other: Shares) -> Shares:
        return Shares(self | {n: self[n] + g if n in self else g for n, g in other.items()})


class Junction(Node):
    """A step with several results. Each has a node of its own, which leads here."""

    __slots__ = ()

    def port(self, number: int, result: Tensor) -> Node | None:
        """The node of one of the results."""
        if not is_inexact(result.dtype):
            return None
        return Node(result._array, lambda g, wanted: [Shares({number: g})], (self,))


def _pass_on(g: Tensor, wanted: Sequence[bool]) -> Sequence[Tensor]:
    return (g,)


class _Unrecorded(Node):
    """A class of its own, since that is all of a node that the key of a replay holds."""


#: Marks a view that was taken under `no_grad`, and so does not follow its base.
UNRECORDED: Node = _new(_Unrecorded)


def assemble(array: Array, storage: Storage, node: Node | None = None) -> Tensor:
    """A tensor that is its own base."""
    x = _new(tensor.Tensor)
    x._array, x._storage, x._node = array, storage, node
    x._base = None
    return x


def detach(x: Tensor) -> Tensor:
    """The same memory, cut off from autograd."""
    return assemble(x._array, x._storage)


def node_of(x: Tensor) -> Node | None:
    """None if `x` requires no gradient."""
    node, base = x._node, x._base
    if base is None:
        return None if node is UNRECORDED else node
    source = base._node
    if source is None or source is UNRECORDED:
        return None
    if node is None or node.edges[0] is not source:
        node = x._node = ViewNode(x._array, base._array, source)
    return node


def edges_of(operands: Sequence[Any]) -> tuple[Node | None, ...] | None:
    """The operands' nodes, or None if there is nothing to record."""
    edges = [node_of(x) if isinstance(x, tensor.Tensor) and x._storage.is_tracked else None for x in operands]
    return tuple(edges) if any(edges) and is_recording.get() else None


def attach(result: Tensor, node: Node | None) -> Tensor:
    result._node, result._storage.is_tracked = node, True
    return result


def record(result: Tensor, operands: Sequence[Tensor], rule: Rule, *saved: Any, saves_result: bool = False) -> Tensor:
    """Note how a fresh result was computed. After `saved`, the rule takes the result if it is saved."""
    if not is_recording.get():
        return result
    edges = (node_of(operands[0]),) if len(operands) == 1 else tuple(map(node_of, operands))
    if any(edges) and is_inexact(result._array.dtype):
        node = result._node = Node(result._array, rule, edges, saved)
        result._storage.is_tracked = True
        if saves_result:
            node.results = (detach(result),)
    return result
