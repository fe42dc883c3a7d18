"""A pattern on one NumPy array: a view where strides allow it, and otherwise a computation."""

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np

from ..interop.pytorch import untraced
from ..ir.kernels import KernelProgram
from ..ir.memory import Array, Storage, address_of, describe
from ..ir.patterns import PatternProgram
from ..ir.printer import Program
from ..ir.scalars import REDUCTIONS
from ..ir.types import F32, Buffer, Shape, dtype_of
from ..passes.pipeline import optimize
from ..pattern.check import MOVEMENTS
from ..pattern.direct import direct_program
from ..pattern.lower import refused_dtype
from ..pattern.parse import parse_pattern
from ..runtime import dispatch, registry
from ..runtime.buffers import allocate
from ..runtime.dense_sums import MOST_TOTALS, blocks_of, routine_if_due
from ..runtime.tiers import SHORTCUT_BYTES, Computation, Shortcut, is_exact
from .copies import as_bytes, assign, check_out, is_raw, is_safe_target
from .solved import Solved, plain_sizes


def takes(x: Any, operation: str) -> bool:
    """Whether this path is for `x`. Any dtype can be viewed, but only numbers are reduced here."""
    if type(x) not in (np.ndarray, np.memmap) and not isinstance(x, np.generic):
        return False
    return operation in MOVEMENTS or dtype_of(x.dtype).kind != "bits"


@untraced
def apply(x: Any, pattern: str, operation: str, sizes: dict[str, Any], copy: bool | None, out: Any) -> Any:
    given = plain_sizes(pattern, sizes)
    x = x if isinstance(x, np.ndarray) else np.asarray(x)
    key = (pattern, operation, x.shape, x.strides, x.dtype, *given.items())
    plan: Plan = dispatch.plans.get(key) or dispatch.plans.put(
        key, Plan(Solved.of(pattern, operation, given, x.shape), x.strides, x.dtype)
    )
    if out is not None:
        return plan.compute_into(x, out)
    plan.calls += 1
    call = x, pattern, operation, sizes
    if plan.is_view and not copy:
        result = plan.view(x)
        if type(x) is np.ndarray:
            dispatch.offer_view(call, plan.calls, result, read_only=bool(plan.solved.recipe.added))
        return result
    if copy is not None and not copy:
        raise plan.solved.no_view(x.strides, x.itemsize)
    result = plan.compute(x)
    if copy:
        return result
    if type(x) is np.memmap and not plan.solved.reduces:
        return result.view(np.memmap)  # as NumPy's own copies of one are
    outcome = result[()] if plan.solved.reduces and not result.ndim else result
    if computation := plan.computations.get(None):
        dispatch.offer_kernel(call, plan.calls, computation.hot, outcome, keeps_dtype=not plan.solved.reduces)
    return outcome


class Plan:
    """Everything that depends only on the pattern and on the input's shape, strides and dtype."""

    __slots__ = ("calls", "computations", "dtype", "is_view", "listed", "solved", "strides")

    def __init__(self, solved: Solved, strides: Shape, dtype: np.dtype[Any], *, listed: bool = False) -> None:
        solved.check_fits(self.result_dtype(solved, dtype).itemsize)
        self.solved, self.strides, self.dtype, self.listed, self.calls = solved, strides, dtype, listed, 0
        self.is_view = (
            not solved.reduces and solved.chain.view_strides(solved.shape, strides, dtype.itemsize) is not None
        )
        #: By the strides of the array that takes the result, or None for a fresh one.
        self.computations: dict[Shape | None, Computation] = {}

    @staticmethod
    def result_dtype(solved: Solved, dtype: np.dtype[Any]) -> np.dtype[Any]:
        if not solved.reduces:
            return dtype
        if not (result := REDUCTIONS[solved.operation].result_type(dtype_of(dtype))):
            raise refused_dtype(solved.pattern, solved.operation, dtype_of(dtype))
        return result.numpy

    def view(self, x: Array) -> Array:
        chain, recipe = self.solved.chain, self.solved.recipe
        if recipe.split == recipe.merge:
            return x
        x = (x if x.shape == chain.split else x.reshape(chain.split)).transpose(chain.order)
        if recipe.added:
            x = np.broadcast_to(x.reshape(chain.spread), chain.stretched, subok=True)
        return x if x.shape == chain.merged else x.reshape(chain.merged)

    def compute_into(self, x: Storage, out: Any) -> Any:
        check_out(out, self.solved.chain.merged, self.result_dtype(self.solved, self.dtype))
        if is_safe_target(out, [x] if isinstance(x, np.ndarray) else x):
            self.compute(x, np.asarray(out))
        else:
            assign(out, self.compute(x))
        return out

    def compute(self, x: Storage, out: Array | None = None) -> Array:
        key = None if out is None or out.flags.c_contiguous else out.strides
        if key not in self.computations:
            if 0 in self.solved.sizes or not is_raw(self.dtype):
                return _with_numpy(self.solved, [x], out)
            if len(self.computations) > 8:
                self.computations = {}
            computation = self.computations[key] = self._computation(key)
        else:
            computation = self.computations[key]
        result = computation([x], out)
        # Equal dtypes can differ in metadata, and a copy keeps its own input's.
        moved = not self.solved.reduces and isinstance(x, np.ndarray)
        return result.view(x.dtype) if moved and result.dtype is not x.dtype else result  # type: ignore[union-attr]

    def _computation(self, out_strides: Shape | None) -> Computation:
        solved, strides, dtype, listed = self.solved, self.strides, self.dtype, self.listed
        result_dtype, merged = self.result_dtype(solved, dtype), solved.chain.merged

        def plan() -> KernelProgram:
            source = describe("x", solved.shape, strides, dtype, opaque=not solved.reduces, listed=listed)
            target = describe("out", merged, out_strides, result_dtype, opaque=True)
            return optimize(starting_program(solved, source, target), registry.host().schedule)

        nbytes = prod(solved.shape) * dtype.itemsize + prod(merged) * result_dtype.itemsize
        family = solved.text, solved.operation, dtype
        return Computation(plan, result_dtype, nbytes, family, self._shortcut(result_dtype, nbytes))

    def _shortcut(self, result_dtype: np.dtype[Any], nbytes: int) -> Shortcut | None:
        """A way that needs no planning, if there is one that keeps a kernel's bits and makes no large temporary."""
        solved, is_small = self.solved, nbytes < SHORTCUT_BYTES
        if self.listed and not is_small:
            return None
        if not solved.reduces or (is_small and is_exact(REDUCTIONS[solved.operation], dtype_of(result_dtype))):
            return partial(_with_numpy, solved)
        if solved.operation in ("sum", "mean") and dtype_of(self.dtype) == F32:
            return partial(_sum_unplanned, solved) if prod(solved.chain.merged) <= MOST_TOTALS else None
        return None


def starting_program(solved: Solved, source: Buffer, target: Buffer) -> Program:
    if source.listed:
        return PatternProgram(solved.operation, parse_pattern(solved.text), (source,), solved.given, target)
    return direct_program(solved.chain, REDUCTIONS[solved.operation] if solved.reduces else None, source, target)


def _with_numpy(solved: Solved, inputs: Sequence[Storage], out: Array | None) -> Array:
    """Follow the chain with NumPy's own operations, which needs no IR."""
    x = _arranged(solved, inputs)
    if solved.reduces:
        x = registry.reference().reduce(solved.operation, x, len(solved.chain.reduced))
    return _merged(solved, x, out)


def _sum_unplanned(solved: Solved, inputs: Sequence[Storage], out: Array | None) -> Array | None:
    (x,), chain, is_mean = inputs, solved.chain, solved.operation == "mean"
    kept = len(chain.order) - len(chain.reduced)
    # The routine reads down columns, which is quick only from the caches.
    if isinstance(x, np.ndarray) and x.dtype.isnative and x.flags.c_contiguous and x.nbytes < SHORTCUT_BYTES:
        blocks = blocks_of(chain.split, chain.order[:kept], chain.order[kept:])
        if blocks and out is None and (routine := routine_if_due(x.nbytes)):
            result, scale = np.empty(chain.merged, np.float32), 1 / blocks[1] if is_mean else 1.0
            return result if routine(address_of(x), address_of(result), *blocks, scale) else None
    totals = registry.reference().sum_in_any_order(_arranged(solved, inputs), len(chain.reduced), mean=is_mean)
    return None if totals is None else _merged(solved, totals, out)


def _arranged(solved: Solved, inputs: Sequence[Storage]) -> Array:
    """The input with an axis for each of the pattern's, in the result's order, and the reduced ones last."""
    (x,) = inputs
    if not isinstance(x, np.ndarray):
        x = np.stack([as_bytes(piece) for piece in x]).view(x[0].dtype)
    return np.asarray(x).reshape(solved.chain.split).transpose(solved.chain.order)


def _merged(solved: Solved, x: Array, out: Array | None) -> Array:
    chain = solved.chain
    if solved.reduces and out is None:
        return x.reshape(chain.merged)
    out = allocate(chain.merged, x.dtype) if out is None else out
    as_bytes(out).reshape(chain.stretched)[...] = as_bytes(x).reshape(chain.spread)
    return out
