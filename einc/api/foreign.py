"""A pattern as the shortest chain of an array library's own operations.

torch.compile traces this file, so lengths may be symbols, and parsing hides behind a function
that is marked as constant.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, TypeVar, cast

import numpy as np

from ..errors import EinopsTypeError
from ..interop import adapter_for, is_symbol, shape_of
from ..interop.adapter import Adapter
from ..interop.pytorch import is_traced
from ..limits import MAX_RANK
from ..pattern.check import CALLABLE
from ..pattern.parse import parse_pattern
from ..pattern.recipe import Misfit, Recipe, explain_misfit
from .copies import deliver
from .solved import Solved, check_fits, plain_sizes
from .steps import Step, cached_route, lengths_of, shape_from

Function = TypeVar("Function", bound=Callable[..., Any])


def constant_under_tracing(function: Function) -> Function:
    """What `torch.compiler.assume_constant_result` does, without importing torch: call it, do not trace it."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def remembered(function: Function) -> Function:
    """`lru_cache` for a function of lengths, which steps aside where they are symbols."""
    cached = lru_cache(maxsize=1024)(function)

    def call(*arguments: Any) -> Any:
        if not is_traced():
            try:
                return cached(*arguments)
            except TypeError:
                pass
        return function(*arguments)

    return cast(Function, call)


@constant_under_tracing
def _route(text: str, operation: str, rank: int, units: tuple[int, ...], *given: str) -> tuple[Any, ...]:
    recipe, steps = cached_route(text, operation, rank, given, units)
    return steps, *recipe


def symbolic_sizes(pattern: str, sizes: dict[str, Any]) -> dict[str, Any]:
    """`plain_sizes`, except that a tracer's symbols pass as they are."""
    given = sizes
    for name, size in sizes.items():
        if not (type(size) is int and size >= 0) and not is_symbol(size):
            given = {**given, **plain_sizes(pattern, {name: size})}
    return given


def stack(pieces: Sequence[Any]) -> Any:
    return adapter_for(pieces[0]).stack(pieces)


@remembered
def steps_for(pattern: str, operation: str, shape: tuple[Any, ...], *sizes: tuple[str, Any]) -> Sequence[Step]:
    """The chain for one shape, in which "reshape" and "broadcast" have lengths for their groups."""
    given = dict(sizes)
    steps, *fields = _route(pattern, operation, len(shape), (), *given)
    recipe = Recipe(*fields)
    try:
        lengths = lengths_of(recipe, shape, given)
    except Misfit as error:
        raise explain_misfit(error, parse_pattern(pattern), shape, given) from None
    # Under torch.compile a length that depends on the data passes for an int, and cannot be compared.
    if recipe.reduced and not is_traced() and all(isinstance(n, int) for n in lengths) and 0 in lengths:
        Solved.of(pattern, operation, given, shape)  # raises if the reduction needs elements
    if len(lengths) > MAX_RANK and operation != CALLABLE:
        units = tuple([axis for axis, length in enumerate(lengths) if isinstance(length, int) and length == 1])
        steps = _route(pattern, operation, len(shape), units, *given)[0]
    return [(name, how if name in ("transpose", "reduce") else shape_from(how, lengths)) for name, how in steps]


def apply(x: Any, pattern: str, how: Any, sizes: dict[str, Any], copy: bool | None, out: Any) -> Any:
    adapter, operation = adapter_for(x), CALLABLE if callable(how) else how
    given, shape = symbolic_sizes(pattern, sizes), tuple(shape_of(x, adapter))
    steps = steps_for(pattern, operation, shape, *given.items())
    if isinstance(x, (np.ndarray, np.generic)):
        for name, argument in steps:
            if name in ("reshape", "broadcast"):
                check_fits(pattern, argument, x.itemsize)
    result = follow(adapter, steps, pattern, how, x)
    if copy is not None and not copy and not adapter.is_view_of(result, x):
        raise Solved.of(pattern, operation, given, shape).no_view(adapter.strides(x), 1)
    return deliver(adapter.dense(result, copy=True) if copy and out is None else result, out)


def follow(adapter: Adapter, steps: Sequence[Step], pattern: str, how: Any, x: Any) -> Any:
    for name, argument in steps:
        if name != "reduce":
            x = getattr(adapter, name)(x, argument)
        else:
            x = how(x, argument) if callable(how) else reduce_last(adapter, pattern, how, len(argument), x)
    return x


def reduce_last(adapter: Adapter, pattern: str, name: str, count: int, x: Any) -> Any:
    try:
        return adapter.reduce(x if count else adapter.reshape(x, (*shape_of(x, adapter), 1)), name, max(count, 1))
    except (TypeError, NotImplementedError) as error:
        headline = f"{name} cannot reduce elements of type {x.dtype}"
        raise parse_pattern(pattern).error(headline, advice=str(error), kind=EinopsTypeError) from None
