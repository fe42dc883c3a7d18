"""The rows of the scalar op table on tensors and Python numbers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from math import inf
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from ..errors import EinopsTypeError, EinopsValueError
from ..interop.pytorch import is_tensor
from ..ir.types import BOOL, DType
from . import creation, derivatives, engines, graph, movement, tensor
from .dtypes import DEFAULTS, NumpyType, element_type, promote, working
from .engines import compute
from .primitives import Elementwise, broadcast_shapes
from .replay import replayed, replayed_with_numbers
from .rows import ROWS

if TYPE_CHECKING:
    from .tensor import Tensor

Method = TypeVar("Method", bound=Callable[..., Any])


@replayed_with_numbers
def apply(name: str, *operands: Any) -> Tensor:
    """A row on tensors, arrays and Python numbers, which are promoted and broadcast together."""
    if tensor.Tensor in map(type, operands) and any(isinstance(x, np.generic) for x in operands):
        return apply(name, *map(_beside_a_tensor, operands))  # which may have a replay
    primitive, tensors = _prepared(name, operands)
    result = compute(primitive, *tensors)
    if (edges := graph.edges_of(tensors)) is not None:
        tensors = [creation.held(x) if creation.is_borrowed(x) else made for x, made in zip(operands, tensors)]
        derivatives.derivative(name).record(result, edges, tensors)
    return result


def _beside_a_tensor(x: Any) -> Any:
    """A NumPy scalar is a number there, as it is to PyTorch."""
    return x._beside_a_tensor() if isinstance(x, tensor.Tensor) else x.item() if isinstance(x, np.generic) else x


def _prepared(name: str, operands: Sequence[Any]) -> tuple[Elementwise, list[Tensor]]:
    if tensor.Tensor in map(type, operands):
        operands = list(map(_beside_a_tensor, operands))
    defaults = list(map(creation.number_dtype, operands))
    given = [x if default else creation.as_tensor(x) for x, default in zip(operands, defaults)]
    weak = tuple([n for n, default in enumerate(defaults) if default])
    if not weak:
        return Elementwise(name), given
    primitive = Elementwise(name, weak)
    numbers, result = _types(primitive, *[default or element_type(x.dtype) for x, default in zip(given, defaults)])
    if result == BOOL and isinstance(given[weak[0]], tensor.Tensor) and np.can_cast(numbers[-1], np.int64):
        # A traced integer may lie beyond the other operand's range, so they are compared at full width.
        return Elementwise(name), [x if isinstance(x, tensor.Tensor) else creation.as_tensor(x) for x in given]
    try:
        return primitive, [creation.number(x, numbers[n]) if n in weak else x for n, x in enumerate(given)]
    except OverflowError:
        if result != BOOL or len(weak) != 1 or len(given) != 2:
            raise
    # An integer beyond a dtype's range still compares with its elements, as an infinity would.
    beyond = [(inf if x > 0 else -inf) if type(x) is int else x for x in given]
    return _prepared(name, beyond)


@cache
def _types(primitive: Elementwise, *dtypes: DType) -> tuple[list[NumpyType], DType]:
    """The dtype that each operand is given in if it is a Python number, and the result's."""
    converted, result = primitive.types(dtypes)
    if result == BOOL and converted[-1].is_inexact:  # a number equals the float16 that was made of it
        strong = [dtype for n, dtype in enumerate(dtypes) if n not in primitive.weak]
        return [promote(strong, converted).numpy] * len(dtypes), result
    return [working(dtype).numpy for dtype in converted], result


@replayed_with_numbers
def apply_in_place(name: str, target: Tensor, *others: Any) -> Tensor:
    """`target = row(target, *others)`, in the target's own memory."""
    result = _updated(name, target, *others)
    return target if result is target else movement.assign(target, result)


@replayed_with_numbers
def _updated(name: str, target: Tensor, *others: Any) -> Tensor:
    """The target after the write. If autograd must follow it, which no replay can through a view, its new values."""
    primitive, tensors = _prepared(name, (target, *others))
    _, result = _types(primitive, *[element_type(x._array.dtype) for x in tensors])
    check_takes(target, result, name)
    shape = target._array.shape
    if any(x._array.ndim > len(shape) for x in tensors):
        shapes = broadcast_shapes(*(x.shape for x in tensors))
        raise EinopsValueError(f"the result of {name} has the shape {shapes}, which the shape {shape} cannot take")
    if not movement.is_recorded_write(target, *tensors):
        return engines.run(primitive, tensors, target)[0]
    needed, operands = derivatives.derivative(name).needed(graph.edges_of(tensors) or ()), [target, *others]
    for n, x in enumerate(tensors):
        if needed[n] and x._storage is target._storage:  # the gradient needs what is about to be overwritten
            operands[n] = movement.clone(x)
    return apply(name, *operands)


def check_takes(target: Tensor, result: DType, name: str) -> None:
    """A result may be narrowed in place, but may not lose its kind."""
    own = element_type(target._array.dtype)
    if result is not own and promote([own], [result]) != own:
        raise EinopsTypeError(f"the result of {name} is {result.numpy}, which a tensor of {own.numpy} cannot take")


def documented(method: Method, doc: str) -> Method:
    method.__doc__ = doc
    return method


def unary(name: str) -> Callable[[Tensor], Tensor]:
    def method(x: Tensor, /) -> Tensor:
        return apply(name, x)

    return replayed(documented(method, f"`{name}` of each element."))


def binary(name: str, *, is_reflected: bool = False, is_operator: bool = True) -> Callable[[Tensor, Any], Tensor]:
    """An operator leaves an operand that is no number and no array to that operand's own class."""

    @replayed_with_numbers
    def method(x: Tensor, /, other: Any) -> Tensor:
        is_foreign = type(other) not in DEFAULTS and not isinstance(other, (tensor.Tensor, np.ndarray, np.generic))
        if is_operator and is_foreign and not is_tensor(other):
            return NotImplemented  # type: ignore[no-any-return]
        return apply(name, other, x) if is_reflected else apply(name, x, other)

    return documented(method, f"`{name}` of each pair of elements.")


def in_place(name: str) -> Callable[..., Tensor]:
    @replayed_with_numbers
    def of_two(x: Tensor, /, other: Any) -> Tensor:
        return apply_in_place(name, x, other)

    @replayed
    def of_one(x: Tensor, /) -> Tensor:
        return apply_in_place(name, x)

    return documented(of_two if ROWS[name].arity == 2 else of_one, f"`{name}` in place.")
