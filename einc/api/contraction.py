"""`einsum`."""

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np
from numpy import ndarray

from ..errors import EinopsError, EinopsTypeError, EinopsValueError
from ..interop import as_factor, common_adapter
from ..interop.dask import is_chunked
from ..interop.pytorch import fx_tracer, untraced
from ..ir.memory import Array, describe
from ..ir.patterns import Pattern, PatternProgram
from ..ir.types import dtype_of
from ..passes.pipeline import optimize
from ..pattern import einsum as front
from ..pattern.check import check
from ..pattern.ellipsis import expand_ellipsis, unbracket_ellipses
from ..pattern.parse import parse_pattern
from ..runtime import dispatch, registry
from ..runtime.tiers import Computation
from . import pytorch
from .foreign import constant_under_tracing
from .lists import common_dtype
from .messages import add_context
from .patterns import appliers
from .solved import check_fits, plain_sizes

#: The labels that NumPy's and PyTorch's own einsum have.
_LETTERS = 52

#: How native dispatch knows this function. No caller of `reduce` would pass it as a reduction.
_EINSUM = "<einsum>"

#: Whether a pattern has groups or sizes, and a number for each axis of each input and of the result.
_Labels = tuple[bool, tuple[tuple[int, ...], ...]]


def einsum(*tensors_and_pattern: Any, **sizes: Any) -> Any:
    """Multiply arrays along their named axes, and sum over the axes that the result lacks. The pattern comes last.

        >>> q, k = np.ones((2, 5, 12)), np.ones((2, 7, 12))
        >>> einc.einsum(q, k, "b i (h d), b j (h d) -> b h i j", h=3).shape
        (2, 3, 5, 7)

    Large contractions go to BLAS, two operands at a time in a cheap order, and thin ones are kernels.

    Args:
        **sizes: The lengths of axes in groups that the shapes do not determine.
    """
    arrays = tensors_and_pattern[:-1]
    if arrays and type(arrays[0]) is ndarray:
        result = dispatch.lookup(arrays, tensors_and_pattern[-1], _EINSUM, sizes)
        if result is not None:
            return result
    elif arrays and not sizes:
        result = pytorch.lookup_many(arrays, tensors_and_pattern[-1], "ndim")
        if result is not None:
            return result
    if not arrays or not isinstance(pattern := tensors_and_pattern[-1], str):
        raise EinopsValueError("einsum takes the arrays and then the pattern, as in einsum(a, b, 'i k, k j -> i j')")
    try:
        return _einsum(arrays, pattern, sizes)
    except EinopsError as error:
        add_context(error, "einsum", arrays, sizes)
        raise


def _einsum(arrays: Sequence[Any], pattern: str, sizes: dict[str, Any]) -> Any:
    if not isinstance(arrays[0], (ndarray, np.generic)):
        if tracer := fx_tracer([*arrays, *sizes.values()]):
            return tracer.create_proxy("call_function", einsum, (*arrays, pattern), sizes)
        return _with_library(arrays, pattern, sizes)
    stays_numpy = appliers.keys().isdisjoint(map(type, arrays)) and not any(map(is_chunked, arrays))
    return (_with_plan if stays_numpy else _with_library)(arrays, pattern, sizes)


@untraced
def _with_plan(arrays: Sequence[Any], pattern: str, sizes: dict[str, Any]) -> Any:
    given = plain_sizes(pattern, sizes)
    operands = [
        x if type(x) is ndarray else np.asarray(x) if type(x) is np.memmap else np.asanyarray(x) for x in arrays
    ]
    key = (pattern, *[(type(x), x.shape, x.strides, x.dtype) for x in operands], *given.items())
    plan: _Plan | None = dispatch.plans.get(key)
    if plan is None:
        if any(type(x) is not ndarray or not x.size or dtype_of(x.dtype).kind == "bits" for x in operands):
            return _with_library(operands, pattern, given)
        plan = dispatch.plans.put(key, _Plan(operands, pattern, given))
    result = plan.computation(operands)
    plan.calls += 1
    call = arrays, pattern, _EINSUM, sizes
    if not result.ndim:
        result = result[()]
    elif plan.is_view:
        dispatch.offer_view(call, plan.calls, result, read_only=False)
    dispatch.offer_kernel(call, plan.calls, plan.computation.hot, result, keeps_dtype=False)
    return result


def _expanded(text: str, ranks: tuple[int, ...], given: tuple[str, ...]) -> Pattern:
    pattern = unbracket_ellipses(parse_pattern(text))
    check(pattern, "einsum", given)
    return expand_ellipsis(pattern, ranks)


class _Plan:
    __slots__ = ("calls", "computation", "is_view")

    def __init__(self, arrays: Sequence[Array], text: str, given: dict[str, int]) -> None:
        pattern = _expanded(text, tuple([x.ndim for x in arrays]), tuple(given))
        sizes = front.solve(pattern, [x.shape for x in arrays], given)
        moves = len(arrays) == 1 and not front.sums(pattern)
        dtype = arrays[0].dtype if moves else common_dtype(arrays)
        shape = front.merged_shape(pattern, sizes)
        check_fits(text, shape, dtype.itemsize)
        inputs = tuple(describe(f"x{n}", x.shape, x.strides, x.dtype, opaque=moves) for n, x in enumerate(arrays))
        # A sum over axes of length 1 reads each element once, but it is no view: NumPy returns a copy.
        output = None if moves else describe("out", shape, None, dtype, opaque=False)
        program = optimize(PatternProgram("einsum", pattern, inputs, given, output), registry.host().schedule)
        nbytes = sum(prod(loop.extent for loop in kernel.all_loops) for kernel in program.kernels) * dtype.itemsize
        self.calls, self.is_view = 0, program.is_view
        self.computation = Computation(lambda: program, dtype, nbytes, (text, dtype))


@constant_under_tracing
def _labels(text: str, given: tuple[str, ...], *ranks: int) -> _Labels:
    return _cached_labels(text, given, ranks)


@lru_cache(maxsize=512)
def _cached_labels(text: str, given: tuple[str, ...], ranks: tuple[int, ...]) -> _Labels:
    pattern = _expanded(text, ranks, given)
    sides = (*pattern.inputs, pattern.output)
    names = list(dict.fromkeys(axis.name for side in sides for axis in side.axes))
    if len(names) > _LETTERS:
        raise pattern.error(f"Too many axes in einsum: for these arrays the limit is {_LETTERS}")
    grouped = bool(given) or any(len(group.axes) != 1 for side in sides for group in side)
    return grouped, tuple(tuple(names.index(axis.name) for axis in side.axes) for side in sides)


def _with_library(arrays: Sequence[Any], text: str, sizes: dict[str, Any]) -> Any:
    arrays = [as_factor(x, arrays[0]) for x in arrays]
    adapter = common_adapter(arrays, "the inputs of einsum")
    ranks = [len(x.shape) for x in arrays]
    grouped, (*inputs, output) = _labels(text, tuple(sizes), *ranks)
    if not grouped and not isinstance(arrays[0], (ndarray, np.generic)):
        pytorch.plan_einsum(arrays, text, inputs, output)
        return adapter.einsum(arrays, inputs, output)
    pattern = _expanded(text, tuple(ranks), tuple(sizes))
    lengths = front.solve(pattern, [tuple(x.shape) for x in arrays], plain_sizes(text, sizes))
    split = [adapter.reshape(x, front.split_shape(side, x.shape, lengths)) for x, side in zip(arrays, pattern.inputs)]
    try:
        result = adapter.einsum(split, inputs, output)
    except TypeError as error:
        raise pattern.error("einsum cannot multiply these dtypes", advice=str(error), kind=EinopsTypeError) from None
    merges = any(len(group.axes) != 1 for group in pattern.output)
    return adapter.reshape(result, front.merged_shape(pattern, lengths)) if merges else result
