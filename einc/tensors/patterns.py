"""A pattern on tensors: a view where strides allow one, and otherwise one primitive on a view."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ..api import lists
from ..api.copies import check_out
from ..api.plans import Plan
from ..api.solved import Solved, plain_sizes
from ..errors import EinopsTypeError
from ..ir.memory import Array
from ..runtime import dispatch
from . import creation, engines, graph, joins, movement, reductions, tensor, views
from .cpu import CPU, wrap
from .primitives import Reduce
from .replay import replayed

if TYPE_CHECKING:
    from .tensor import Tensor


class _Plan:
    """A pattern for one shape, strides and dtype."""

    __slots__ = ("chain", "dtype", "is_view", "reduction", "solved")

    def __init__(self, solved: Solved, array: Array) -> None:
        plan = Plan(solved, array.strides, array.dtype)
        self.solved, self.chain, self.is_view = solved, solved.chain, plan.is_view
        self.dtype = plan.result_dtype(solved, array.dtype)
        self.reduction = Reduce(solved.operation, self.chain.reduced, False) if solved.reduces else None

    def arranged(self, x: Tensor) -> Tensor:
        """A view with a dimension for each axis, in the result's order, and the reduced ones last."""
        chain = self.chain
        view = views.view_of(x, x._array.reshape(chain.split).transpose(chain.order))
        return (
            view if chain.spread == chain.stretched else views.expand(views.view(view, chain.spread), chain.stretched)
        )

    def compute(self, x: Tensor) -> Tensor:
        source = self.arranged(x)
        if self.reduction:
            result = reductions.reduce(self.reduction.name, source, self.reduction.axes)
        else:
            result = movement.clone(source)
        return result if result._array.shape == self.chain.merged else views.view(result, self.chain.merged)

    def compute_into(self, x: Tensor, out: Tensor) -> None:
        source = self.arranged(x)
        if not out._array.size:
            return
        target = views.view(out, self.chain.stretched)  # it only splits dimensions
        if self.reduction and not movement.is_recorded_write(target, source):
            engines.run(self.reduction, [source], target)
        else:
            movement.assign(target, views.view(self.compute(x), target.shape) if self.reduction else source)


@replayed
def apply(x: Any, pattern: str, operation: str, sizes: dict[str, Any], copy: bool | None, out: Any) -> Any:
    """`api.patterns.apply` for a tensor or a list that starts with one."""
    given = plain_sizes(pattern, sizes) if sizes else sizes
    if out is not None and not isinstance(out, tensor.Tensor):
        if not hasattr(out, "__dlpack__"):
            raise EinopsTypeError(f"out must be a tensor or an array, not {type(out).__name__}")
        apply(x, pattern, operation, given, copy, creation.from_numpy(out))
        return out
    if type(x) is not tensor.Tensor:
        return _apply_to_list(lists.checked(list(map(creation.as_tensor, x))), pattern, operation, given, out)
    array = x._array
    key = (_Plan, pattern, operation, array.shape, array.strides, array.dtype, *given.items())
    plan: _Plan | None = dispatch.plans.get(key)
    if plan is None:
        plan = dispatch.plans.put(key, _Plan(Solved.of(pattern, operation, given, array.shape), array))
    chain = plan.chain
    if out is not None:
        check_out(out, chain.merged, plan.dtype)
        plan.compute_into(x, out)
        return out
    if plan.is_view and not copy:
        if chain.spread != chain.stretched:
            return views.view(plan.arranged(x), chain.merged)
        return views.view_of(x, array.reshape(chain.split).transpose(chain.order).reshape(chain.merged))
    if copy is not None and not copy:
        raise plan.solved.no_view(array.strides, array.itemsize)
    return plan.compute(x)


def _apply_to_list(
    given: Sequence[Any], pattern: str, operation: str, sizes: dict[str, int], out: Tensor | None
) -> Any:
    """The kernels that read a list are for the CPU and have no gradient. Elsewhere the tensors are stacked first."""
    pieces = list(map(creation.as_tensor, given))
    involved = pieces if out is None else [*pieces, out]
    is_plain = all(x._storage.engine is CPU for x in involved) and len({x.dtype for x in pieces}) == 1
    if not is_plain or engines.recorder.get() or graph.edges_of(involved):
        return apply(joins.stack(pieces), pattern, operation, sizes, None, out)
    arrays = [engines.read(x, "a pattern") for x in pieces]
    if out is None:
        return wrap(lists.apply(arrays, pattern, operation, sizes, True, None))
    movement.is_recorded_write(out)
    engines.check_writable(out)
    lists.apply(arrays, pattern, operation, sizes, True, out._array)
    out._storage.version += 1
    return out
