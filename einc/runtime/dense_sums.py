"""When a float32 sum of a new shape goes to the host's one routine for dense arrays, which needs no planning.

Until then NumPy finds a kernel's bits, in three to five times as long.
"""

from collections.abc import Sequence
from math import prod

from . import counters, registry, settings
from .registry import DenseSum
from .tiers import LARGE_BYTES, jit_mode

#: NumPy's way keeps a few float64 numbers for each output.
MOST_TOTALS = 1 << 16

#: Beside the data, a sum on NumPy costs as much as this many bytes do.
_CALL_BYTES = 256 << 10

#: After this much, NumPy has lost about as much time as loading LLVM takes.
_BYTES_TO_LOAD = 512 << 20

_summed = 0
_loaded: list[DenseSum] = []


def blocks_of(lengths: Sequence[int], kept: Sequence[int], reduced: Sequence[int]) -> tuple[int, int, int] | None:
    """The lengths before, of and after the reduced axes, if those are neighbours and the others keep their order."""
    first, stop = (reduced[0], reduced[-1] + 1) if reduced else (0, 0)
    if tuple(kept) != (*range(first), *range(stop, len(lengths))):
        return None
    return prod(lengths[:first]), prod(lengths[first:stop]), prod(lengths[stop:])


def routine_if_due(nbytes: int, *, eager: bool = False) -> DenseSum | None:
    """Count a sum of `nbytes`. `eager` is for a process that has loaded far more than LLVM."""
    global _summed
    if settings.current().jit == "off":
        return None
    if not _loaded:
        _summed += nbytes + _CALL_BYTES
        is_cheap = eager or counters.compilations.value or counters.disk_hits.value
        if _summed < (LARGE_BYTES if is_cheap else _BYTES_TO_LOAD) or jit_mode() == "off":
            return None
        _loaded[:] = [registry.host().dense_sum()]
    return _loaded[0]
