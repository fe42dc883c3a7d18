"""Reductions of floats that give a kernel's bits with no planning, until compiling is worth its cost."""

from collections.abc import Sequence
from functools import partial
from math import inf, prod
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from ...interop.pytorch import TorchAdapter, numpy_dtype_of
from ...ir.memory import Array
from ...pattern.recipe import Recipe
from ...runtime import registry
from ...runtime.dense_sums import MOST_TOTALS, blocks_of, routine_if_due
from ..steps import shape_from
from . import Runner
from .chains import FLOATS


def has_stand_in(how: str, dtype: Any) -> bool:
    return (how in ("min", "max") and dtype in FLOATS) or (how in ("sum", "mean") and dtype is torch.float32)


def stand_in(how: str, recipe: Recipe, lengths: Sequence[int], chain: Runner) -> Runner | None:
    """It gives None for numbers whose sum depends on their order."""
    if how in ("min", "max"):
        return partial(_extreme, how, recipe, lengths, chain)
    is_small = prod([lengths[axis] for axis in recipe.kept]) <= MOST_TOTALS
    return _Sum(how, recipe, lengths) if is_small else None


def _extreme(how: str, recipe: Recipe, lengths: Sequence[int], chain: Runner, x: Any) -> Any:
    """PyTorch's is the kernel's, unless it is a NaN, or a zero that the other zero would beat. 1 / it shows both."""
    result = chain(x)
    if result.reciprocal().min().item() > -inf if how == "max" else result.reciprocal().max().item() < inf:
        return result.contiguous()
    exact = registry.reference().reduce(how, _arranged(x, recipe, lengths), len(recipe.reduced))
    return TorchAdapter().from_numpy(exact.reshape(result.shape), x).clone()


class _Sum:
    """A sum or a mean of float32. NumPy's takes ten times as long as PyTorch's, and the host's routine does not."""

    def __init__(self, how: str, recipe: Recipe, lengths: Sequence[int]) -> None:
        self._is_mean, self._recipe, self._lengths = how == "mean", recipe, lengths
        self._shape = shape_from(recipe.merge, lengths)
        self._blocks = blocks_of(lengths, recipe.kept, recipe.reduced)

    def __call__(self, x: Any) -> Any:
        if self._blocks and x.is_contiguous() and (routine := routine_if_due(x.nbytes, eager=True)):
            result, scale = x.new_empty(self._shape), 1 / self._blocks[1] if self._is_mean else 1.0
            return result if routine(x.data_ptr(), result.data_ptr(), *self._blocks, scale) else None
        terms = _arranged(x, self._recipe, self._lengths)
        totals = registry.reference().sum_in_any_order(terms, len(self._recipe.reduced), mean=self._is_mean)
        # A tensor on NumPy's memory could not be resized.
        return None if totals is None else torch.from_numpy(totals.reshape(self._shape)).clone()


def _arranged(x: Any, recipe: Recipe, lengths: Sequence[int]) -> Array:
    """The reduced axes come last. It is valid while `x` lives: `x.numpy()` would forbid resizing `x` ever after."""
    dtype = numpy_dtype_of(x.dtype)
    interface = {
        "version": 3,
        "data": (x.data_ptr(), True),
        "shape": tuple(x.shape),
        "strides": tuple([stride * dtype.itemsize for stride in x.stride()]),
        "typestr": f"i{dtype.itemsize}",
    }
    array = np.asarray(SimpleNamespace(__array_interface__=interface)).view(dtype)
    return array.reshape(lengths).transpose(recipe.kept + recipe.reduced)
