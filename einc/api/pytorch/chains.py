"""A pattern's steps as calls of PyTorch's own methods.

A model may meet a new sequence length at every step, so all that the rank alone decides is done once.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from operator import methodcaller
from typing import Any

import torch

from ...interop import adapter_for
from ...limits import MAX_RANK, MAX_SIZE
from ..foreign import reduce_last
from ..steps import Groups, cached_route, shape_from
from . import Runner, is_plain

_REDUCTIONS = {"sum": "sum", "mean": "mean", "max": "amax", "min": "amin"}
FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


class Chains:
    """For tensors of the type, dtype and rank of `x`, and sizes of these names."""

    def __init__(self, x: Any, pattern: str, how: str, names: tuple[str, ...], copy: bool) -> None:
        self.recipe, steps = cached_route(pattern, how, x.ndim, names)
        self.reduces = any(name == "reduce" for name, _ in steps)
        self._given = [(name, self.recipe.names.index(name)) for name in names]
        known = {axis for axis, name in enumerate(self.recipe.names) if not name or name in names}
        #: For each dimension, the axes whose lengths the call gives, and the others.
        self._dimensions = [
            ([axis for axis in group if axis in known], [axis for axis in group if axis not in known])
            for group in self.recipe.split
        ]
        #: A call, or the name of a method that takes a shape and the groups of that shape.
        self._calls: list[Runner | tuple[str, Groups]] = []
        order: tuple[int, ...] = ()
        for name, numbers in steps:
            if name == "transpose":
                self._calls.append(methodcaller("permute", *numbers))  # loose numbers are read faster than a tuple
            elif name != "reduce":
                self._calls.append(("reshape" if name == "reshape" else "expand", numbers))
            elif how not in _REDUCTIONS or not is_plain.get(type(x)) or x.dtype not in FLOATS:
                self._calls.append(partial(reduce_last, adapter_for(x), pattern, how, len(numbers)))
            elif order and list(kept := order[: numbers[0]]) == sorted(kept):  # reduce the axes where they stand
                self._calls[-1] = methodcaller(_REDUCTIONS[how], order[numbers[0] :])
            else:
                self._calls.append(methodcaller(_REDUCTIONS[how], numbers))
            order = numbers if name == "transpose" else ()
        self._calls += [methodcaller("clone", memory_format=torch.contiguous_format)] * copy
        self.is_identity = not self._calls

    def lengths(self, shape: Sequence[int], given: Mapping[str, int]) -> list[int] | None:
        """`recipe.solve` in under half its time.

        None leaves mistakes, empty reductions and very long patterns to `foreign.apply`.
        """
        lengths: list[Any] = list(self.recipe.literals)
        for name, axis in self._given:
            lengths[axis] = given[name]
            if not 0 <= lengths[axis] <= MAX_SIZE:
                return None
        for (known, unknown), length in zip(self._dimensions, shape):
            divisor = 1
            for axis in known:
                divisor *= lengths[axis]
            if len(unknown) == 1 and divisor == 1:
                lengths[unknown[0]] = length
            elif len(unknown) == 1 and divisor and not length % divisor:
                lengths[unknown[0]] = length // divisor
            elif unknown or length != divisor:
                return None
        return None if len(lengths) > MAX_RANK or (self.reduces and 0 in lengths) else lengths

    def chain(self, lengths: Sequence[int]) -> Runner:
        calls = [
            methodcaller(call[0], *(shape_from(call[1], lengths) or [()])) if isinstance(call, tuple) else call
            for call in self._calls
        ]
        if len(calls) == 1:
            return calls[0]
        if len(calls) == 2:
            first, second = calls
            return lambda x: second(first(x))
        return partial(_follow, calls)


def _follow(calls: Sequence[Runner], x: Any) -> Any:
    for call in calls:
        x = call(x)
    return x
