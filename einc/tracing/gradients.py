"""A compiled call as one step of autograd, einc's or PyTorch's.

Its gradient is another jitted function, which runs the forward pass again. So nothing but the arguments is
saved, the two passes fuse, and the gradient can be differentiated in the same way.
"""

import sys
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from numpy import ndarray

from ..api.trees import Tree, flatten, unflatten
from ..errors import EinopsError, EinopsTypeError
from ..interop.pytorch import is_tensor
from ..tensors import Tensor, autograd, creation, elementwise, graph
from ..tensors.dtypes import is_inexact
from ..tensors.walk import owned
from . import arguments, kinds
from .arguments import Static
from .calls import Call
from .kinds import is_any_tensor, is_array

#: From the tensors among the arguments, to the arrays among the results.
Forward = Callable[..., Sequence[Any]]

#: From those tensors and the results' gradients, to the tensors' gradients.
#: A result that nothing used has None: zeros would turn an infinite slope of it into a NaN.
Backward = Callable[[list[Any], list[Any]], Sequence[Any]]


def is_wanted(leaf: Any) -> bool:
    if is_tensor(leaf):
        return bool(leaf.requires_grad and sys.modules["torch"].is_grad_enabled())
    return isinstance(leaf, Tensor) and graph.is_recording.get() and leaf.requires_grad


def differentiated(call: Call, leaves: Sequence[Any], wanted: tuple[int, ...], backwards: Callable[..., Any]) -> Any:
    """The call's result, on record. `backwards` takes the last three arguments of `pull_back`."""
    if any(isinstance(leaf, Tensor) for leaf in leaves) and any(map(is_tensor, leaves)):
        raise EinopsTypeError("gradients cannot pass between einc's tensors and PyTorch's. Pass one kind.")
    places, convert = [n for n, leaf in enumerate(leaves) if is_any_tensor(leaf)], kinds.converter_for(leaves)
    sources, versions = call.trace.leaves, [x._storage.version for x in call.trace.captured]
    rest = list(map(_kept, leaves))

    def forward(*operands: Any) -> list[Any]:
        inputs = [x for x in map(arguments.as_tensor, _replaced(leaves, places, operands)) if x is not None]
        return [x for x, source in zip(call.leaves(inputs, convert), sources) if not isinstance(source, Static)]

    def backward(operands: list[Any], gradients: list[Any]) -> list[Any]:
        if call.trace.unseen_no_grad:
            raise EinopsError(
                f"the gradient of a jitted function cannot follow torch.no_grad.\n{call.trace.unseen_no_grad}\n"
                "Use einc.no_grad or detach."
            )
        if versions != [x._storage.version for x in call.trace.captured]:
            raise EinopsError("a tensor that a jitted function captured has since been modified in place")
        found = dict(zip(wanted, backwards(_replaced(rest, places, operands), Static(wanted), gradients)))
        return [found.get(n) for n in places]

    operands = [leaves[n] for n in places]
    results = iter((_with_torch if is_tensor(operands[0]) else _with_einc)(forward, backward, operands))
    return unflatten(call.trace.tree, [x.value if isinstance(x, Static) else next(results) for x in sources])


def _kept(leaf: Any) -> Any:
    """Autograd saves the tensors. It would not see a later change to another array, so that is copied."""
    if is_any_tensor(leaf):
        return None
    return kinds.to_numpy(kinds.as_tensor(leaf)).copy() if isinstance(leaf, ndarray) or kinds.is_lent(leaf) else leaf


def _replaced(leaves: Sequence[Any], places: Sequence[int], values: Sequence[Any]) -> list[Any]:
    given = dict(zip(places, values))
    return [given.get(n, leaf) for n, leaf in enumerate(leaves)]


def pull_back(
    function: Callable[..., Any], tree: Tree, leaves: list[Any], wanted: tuple[int, ...], gradients: list[Any]
) -> list[Tensor]:
    """The gradients of the `wanted` leaves of `(args, kwargs)`, from those of the arrays that the function returns."""

    def projected(variables: list[Tensor]) -> Tensor:
        positional, keywords = unflatten(tree, _replaced(leaves, wanted, variables))
        results = map(creation.as_tensor, filter(is_array, flatten(function(*positional, **keywords))[0]))
        terms = [_inner_product(x, g) for x, g in zip(results, gradients) if g is not None and is_inexact(x.dtype)]
        return sum(terms[1:], terms[0]) if terms else creation.tensor(0.0)

    found: list[Tensor] = autograd.grad(projected)([leaves[n] for n in wanted])
    return found


def _inner_product(x: Tensor, g: Tensor) -> Tensor:
    total: Tensor = elementwise.apply("real", x * g.conj()).sum()
    return total


def _with_einc(forward: Forward, backward: Backward, operands: Sequence[Tensor]) -> Sequence[Any]:
    taken = {x._storage for x in operands}
    results = autograd.no_grad(lambda: [owned(x, taken) for x in forward(*operands)])()  # safe from Ctrl-C
    numbers = range(len(results))

    def rule(shares: graph.Shares, wanted: Sequence[bool], *saved: Tensor) -> Sequence[Any]:
        return backward(list(saved), list(map(shares.get, numbers)))

    junction = graph.Junction(results[0]._array, rule, graph.edges_of(operands) or (), operands)
    return [graph.attach(graph.detach(x), junction.port(n, x)) for n, x in enumerate(results)]


def _with_torch(forward: Forward, backward: Backward, operands: Sequence[Any]) -> Sequence[Any]:
    results: Sequence[Any] = _torch_function().apply(forward, backward, *operands)
    return results


@cache
def _torch_function() -> Any:
    def forward(context: Any, compute: Forward, rule: Backward, *operands: Any) -> tuple[Any, ...]:
        context.rule = rule
        context.set_materialize_grads(False)
        context.save_for_backward(*operands)
        memory = {x.untyped_storage().data_ptr() for x in operands}
        return tuple(x.clone() if x.untyped_storage().data_ptr() in memory else x for x in compute(*operands))

    def backward(context: Any, *gradients: Any) -> tuple[Any, ...]:
        return None, None, *context.rule(list(context.saved_tensors), list(gradients))

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return type("EincJit", (sys.modules["torch"].autograd.Function,), methods)
