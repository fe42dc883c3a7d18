"""The public ways into the backward pass."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Collection, Generator, Sequence
from contextvars import ContextVar, Token
from functools import wraps
from inspect import isgeneratorfunction
from typing import TYPE_CHECKING, Any, TypeVar

from ..api.trees import flatten, unflatten
from ..errors import EinopsError, EinopsTypeError, EinopsValueError
from . import creation, graph, movement, tensor
from .dtypes import is_inexact
from .graph import Leaf, Node, detach, is_recording, node_of
from .storage import repeats_addresses
from .walk import owned, propagate, users_first

if TYPE_CHECKING:
    from .tensor import Tensor

Result = TypeVar("Result")

#: Threads that share a leaf take turns to add to its gradient. A forked child has no other thread to wait for.
_adding = [threading.RLock()]
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _adding.__setitem__(0, threading.RLock()))

#: What undoes the innermost `no_grad` of this thread, and then the others.
_entered: ContextVar[tuple[Token[bool], Any]] = ContextVar("entered")


def _with_recording(is_on: bool, function: Callable[..., Result], /, *arguments: Any, **keywords: Any) -> Result:
    """Ctrl-C can come between the steps of a `with`, and leave the setting changed. Here it cannot."""
    was_on = is_recording.get()
    try:
        is_recording.set(is_on)
        return function(*arguments, **keywords)
    finally:
        is_recording.set(was_on)


class _NoGrad:
    """A context manager or a decorator that turns recording off. Threads may share one."""

    __slots__ = ()

    def __enter__(self) -> None:
        _entered.set((is_recording.set(False), _entered.get(None)))

    def __exit__(self, *error: object) -> None:
        token, outer = _entered.get()
        _entered.set(outer)
        is_recording.reset(token)

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **keywords: Any) -> Any:
            return _with_recording(False, function, *arguments, **keywords)

        def generate(*arguments: Any, **keywords: Any) -> Generator[Any, Any, Any]:
            """The caller's own setting holds between the items."""
            steps = function(*arguments, **keywords)
            resume, given = steps.send, None
            while True:
                try:
                    item = _with_recording(False, resume, given)
                except StopIteration as end:
                    return end.value
                try:
                    resume, given = steps.send, (yield item)
                except BaseException as error:
                    resume, given = steps.throw, error

        return wraps(function)(generate if isgeneratorfunction(function) else call)


def no_grad(function: Callable[..., Any] | None = None, /) -> Any:
    """A context manager or a decorator under which this thread records nothing for autograd.

    >>> w = einc.tensor([1.0, 2.0], requires_grad=True)
    >>> with einc.no_grad():
    ...     w -= 0.5
    """
    if function is not None and not callable(function):
        raise EinopsTypeError(f"no_grad takes a function to decorate or nothing, not {type(function).__name__}")
    return _NoGrad() if function is None else _NoGrad()(function)


def set_requires_grad(x: Tensor, requires_grad: bool = True) -> Tensor:
    """Make this tensor a leaf whose gradient `backward` collects, or stop that."""
    node = node_of(x)
    if bool(requires_grad) == (node is not None):
        return x
    if not requires_grad:
        if not isinstance(node, Leaf):
            raise EinopsError("requires_grad can be turned off only for a leaf. Use detach() on a computed tensor.")
        x._node = None
        return x
    _check_differentiable(x)
    if repeats_addresses(x._array):
        raise EinopsValueError("a tensor whose elements share addresses cannot require grad. Use a clone of it.")
    x._base = None
    return graph.attach(x, Leaf(x._array, x))


def _check_differentiable(x: Tensor) -> None:
    if not is_inexact(x.dtype):
        raise EinopsTypeError(f"only floats and complex numbers have gradients, not {x.dtype}")


def _seed(x: Tensor, advice: str) -> Tensor:
    if x.size != 1 or not is_inexact(x.dtype) or x.dtype.kind == "c":
        raise EinopsValueError(
            f"a gradient is taken of one real float, not of {x.dtype} in the shape {x.shape}. {advice}"
        )
    return creation.full(x.shape, 1, x.dtype, x.device)


def backward(x: Tensor, gradient: Any = None, retain_graph: bool | None = None, create_graph: bool = False) -> None:
    """Add this tensor's gradient to the `grad` of each leaf that it was computed from.

    Args:
        gradient: The gradient of the final result by this tensor, which is needed if it has several elements.
        retain_graph: Keep the saved values for another pass.
        create_graph: Record this pass, so that the gradients can be differentiated.
    """
    if (root := node_of(x)) is None:
        raise EinopsError("this tensor does not require grad: no leaf with requires_grad=True went into it")
    seed = _seed(x, "Reduce it, or pass a gradient.") if gradient is None else creation.as_tensor(gradient)
    if seed._array.shape != root.shape:
        raise EinopsValueError(f"the gradient has the shape {seed.shape}, but the tensor has the shape {x.shape}")
    keeps = create_graph if retain_graph is None else retain_graph
    _with_recording(bool(create_graph), _add_to_leaves, root, seed, None if gradient is None else x.device, keeps)


def _add_to_leaves(root: Node, seed: Tensor, device: str | None, keeps: bool) -> None:
    """A seed that the caller gave is first copied to `device`: it may be a leaf's grad, which is about to change."""
    if device:
        seed = movement.to_device(movement.clone(seed, root.dtype), device)
    order = users_first(root)
    owners = {node: node.owner() for node in order if isinstance(node, Leaf) and node.owner}
    gradients = propagate(order, seed, owners, releases=not keeps)
    taken: set[Any] = set()
    with _adding[0]:
        for node, owner in owners.items():
            if owner is not None and isinstance(owner._node, Leaf) and node in gradients:
                _collect(owner, gradients[node], taken)


def _collect(leaf: Tensor, g: Tensor, taken: set[Any]) -> None:
    old = leaf.grad
    if old is None:
        leaf._grad = owned(g, taken)
    elif is_recording.get() or old._storage.is_tracked:
        leaf._grad = old + g
    else:
        old += g


def value_and_grad(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., tuple[Any, Any]]:
    """Like `grad`, but the new function returns the result too.

    >>> value, slope = einc.value_and_grad(lambda x: x**3)(2.0)
    >>> value.item(), slope.item()
    (8.0, 12.0)
    """
    numbers = (argnums,) if isinstance(argnums, int) else tuple(argnums)

    @wraps(function)
    def differentiated(*arguments: Any, **keywords: Any) -> tuple[Any, Any]:
        if any(not -len(arguments) <= n < len(arguments) for n in numbers):
            raise EinopsTypeError(f"argnums={argnums}, but the call has {len(arguments)} positional arguments")
        given = list(arguments)
        for n in {n % len(given) for n in numbers}:
            given[n] = _map_leaves(_variable, given[n])
        variables = [given[n] for n in numbers]
        targets = {x._node for x in flatten(variables)[0]}
        result = _with_recording(True, function, *given, **keywords)
        value = result[0] if has_aux and isinstance(result, (tuple, list)) and len(result) == 2 else result
        if not isinstance(value, tensor.Tensor) or (has_aux and value is result):
            expected = "a pair of a tensor and anything" if has_aux else "a tensor"
            raise EinopsTypeError(f"the function must return {expected}, not {type(result).__name__}")
        seed, root = _seed(value, "Reduce the function's result."), node_of(value)
        order = users_first(root, targets) if root else []
        is_nested = is_recording.get() and _depends_on_more(order, targets)
        gradients = _with_recording(is_nested, _gradients, order, seed, variables, targets)
        for target in targets:
            target.is_open = False
        result = _map_leaves(lambda x: _handed_out(x, targets), result) if not is_nested else result
        return result, gradients[0] if isinstance(argnums, int) else tuple(gradients)

    return differentiated


def grad(function: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Callable[..., Any]:
    """The function that gives the gradient of a function with one real result. It can be differentiated again.

        >>> einc.grad(einc.grad(lambda x: x**3))(2.0).item()
        12.0

    Args:
        argnums: The position of the argument, or several. One may be a tensor, an array or a float, or tuples,
            lists and dicts of them, and its gradient has the same form.
        has_aux: The function returns a pair, whose second half comes back beside the gradient.
    """
    both = value_and_grad(function, argnums, has_aux)

    @wraps(function)
    def gradient(*arguments: Any, **keywords: Any) -> Any:
        result, gradients = both(*arguments, **keywords)
        return (gradients, result[1]) if has_aux else gradients

    return gradient


def _gradients(order: Sequence[Node], seed: Tensor, variables: list[Any], targets: Collection[Node]) -> Any:
    """Nested as the variables are. One that the result does not depend on has zeros."""
    found, taken = propagate(order, seed, targets, releases=False) if order else {}, set[Any]()
    return _map_leaves(
        lambda x: owned(found[x._node], taken) if x._node in found else creation.full(x.shape, 0, x.dtype, x.device),
        variables,
    )


def _map_leaves(function: Callable[[Any], Any], nested: Any) -> Any:
    leaves, tree = flatten(nested)
    return unflatten(tree, map(function, leaves))


def _variable(argument: Any) -> Tensor:
    """The argument as a leaf of this differentiation, which passes gradients on to any that surrounds it."""
    x = creation.as_tensor(argument)
    _check_differentiable(x)
    if repeats_addresses(x._array):
        x = movement.clone(x)
    return graph.attach(detach(x), Leaf(x._array, None, node_of(x) if is_recording.get() else None))


def _depends_on_more(order: Sequence[Node], targets: Collection[Node]) -> bool:
    """Whether anything but this differentiation's own variables requires a gradient."""
    return any(bool(node.edges) if node in targets else isinstance(node, Leaf) and node.is_open for node in order)


def _handed_out(x: Any, targets: Collection[Node]) -> Any:
    if not isinstance(x, tensor.Tensor) or (node := node_of(x)) is None:
        return x
    return x if is_recording.get() and _depends_on_more(users_first(node, targets), targets) else detach(x)
