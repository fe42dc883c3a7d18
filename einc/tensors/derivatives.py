"""The gradients of the scalar op table's rows, as nodes of the graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, partial
from inspect import signature
from typing import TYPE_CHECKING, Any

from . import elementwise, graph, movement
from .dtypes import element_type, is_inexact, promote
from .rows import ROWS

if TYPE_CHECKING:
    from .graph import Node
    from .tensor import Tensor

_OPERANDS = ("x", "y", "z")


class _Rows:
    """The `f` of the table's formulas. On real numbers it skips the rows that would only copy."""

    def __getattr__(self, name: str) -> Callable[..., Tensor]:
        self.__dict__[name] = row = partial(elementwise.apply, name)
        return row

    def conj(self, x: Tensor) -> Tensor:
        return elementwise.apply("conj", x) if x._array.dtype.kind == "c" else x

    def real(self, x: Tensor) -> Tensor:
        return elementwise.apply("real", x) if x._array.dtype.kind == "c" else x

    def widen(self, x: Tensor, like: Tensor) -> Tensor:
        return movement.cast(x, like.dtype) if like.dtype.kind == "c" else x


rows = _Rows()


class Derivative:
    """A row's gradient formulas, and the values that each of them reads."""

    def __init__(self, name: str) -> None:
        self._name, self._formulas = name, ROWS[name].gradients
        self._parameters = [tuple(signature(formula).parameters) if formula else () for formula in self._formulas]
        self._operands, self._rule = _OPERANDS[: len(self._formulas)], self.rule

    def needed(self, edges: Sequence[Any]) -> list[bool]:
        """Whether the gradients read each operand, and then whether they read the result."""
        names = {name for edge, parameters in zip(edges, self._parameters) if edge for name in parameters}
        return [name in names for name in (*self._operands, "out")]

    def record(self, result: Tensor, edges: tuple[Node | None, ...], operands: Sequence[Tensor]) -> None:
        if is_inexact(result._array.dtype):
            *needed, needs_result = self.needed(edges)
            saved = tuple(x if is_needed else None for x, is_needed in zip(operands, needed)) if any(needed) else ()
            node = graph.Node(result._array, self._rule, edges, saved)
            node.results = (graph.detach(result),) if needs_result else ()
            graph.attach(result, node)

    def rule(self, g: Tensor, wanted: Sequence[bool], *saved: Any) -> Sequence[Tensor | None]:
        known: dict[str, Any] = {"f": rows, "g": g, "out": saved[-1] if saved else None}
        for name, x in zip(self._operands, saved):
            if x is not None:
                known[name] = x if x._array.dtype is g._array.dtype else self._beside(name, x, g)
        gradients = []
        for formula, parameters, is_wanted in zip(self._formulas, self._parameters, wanted):
            gradients.append(formula(*map(known.__getitem__, parameters)) if is_wanted and formula else None)
        return gradients

    def _beside(self, name: str, x: Tensor, g: Tensor) -> Tensor:
        """An operand as the row saw it, after promotion."""
        if name == "x" and self._name == "where":
            return x
        return movement.cast(x, promote([element_type(x.dtype), element_type(g.dtype)]).numpy)


derivative = cache(Derivative)
