"""When work runs on NumPy and when on a compiled kernel.

Compiling takes tens of milliseconds, so under `EINC_JIT=auto` work starts on NumPy and moves to a
kernel once it is large or hot. It may move only where both give the same bits. Elsewhere its size
alone picks the path, so that a result never depends on what ran before.
"""

from collections.abc import Callable, Hashable, Sequence
from math import prod
from time import perf_counter
from typing import Any

import numpy as np

from ..ir.kernels import Kernel, KernelProgram
from ..ir.memory import Array, Storage
from ..ir.scalars import Reduction
from ..ir.types import DType
from . import registry, settings
from .caches import BoundedCache
from .executable import Executable
from .registry import Launcher

#: Work that moves this much is compiled at once.
LARGE_BYTES = 16 << 20

#: So is work of this size that has no shortcut. None is offered from here on where it would need temporaries.
SHORTCUT_BYTES = 2 << 20

#: Smaller work is hot once it has taken this long on NumPy, in enough calls that one slow call cannot decide it.
_HOT_SECONDS, _HOT_CALLS = 0.005, 4

#: Tiny work is hot after this many calls, since most of what it costs is the call itself.
_MANY_CALLS = 200

#: A new shape of a pattern that is hot gets a kernel at once if NumPy would take longer than preparing one.
_HOT_FAMILY_SECONDS = 0.02

#: What a new shape costs when its code is already compiled. Only a shortcut can spare the planning.
_PLANNING_SECONDS, _LOADING_SECONDS = 0.0012, 0.0003

#: A call that took longer than these seconds allow was loading something, or was interrupted. That is no heat.
_SLOWEST_CALL, _SLOWEST_BYTE = 0.002, 50e-9

#: Where NumPy cannot follow a kernel's order, a reduction that rounds runs on NumPy below this size, and never from it.
_UNORDERED_BYTES = 64 << 10

#: Does the work with NumPy and no planning, and gives the bits that a kernel would, or None if it is not sure to.
Shortcut = Callable[[Sequence[Storage], Array | None], Array | None]


class _Heat:
    """What some work has cost on NumPy so far, without its slowest call, which may have been loading something."""

    __slots__ = ("_slowest", "calls", "nbytes", "seconds")

    def __init__(self) -> None:
        self.calls, self.nbytes, self.seconds = 0, 0, 0.0
        self._slowest = 0.0, 0

    def add(self, nbytes: int, seconds: float) -> None:
        (seconds, nbytes), self._slowest = sorted([(seconds, nbytes), self._slowest])
        self.calls, self.nbytes, self.seconds = self.calls + 1, self.nbytes + nbytes, self.seconds + seconds


_families: BoundedCache[Hashable, _Heat] = BoundedCache(1024)


def is_exact(reduction: Reduction, result: DType) -> bool:
    """Whether every order of the elements gives the same bits. Complex numbers can tie with unequal zeros."""
    return not result.is_inexact or not (reduction.rounds or result.kind == "complex")


def jit_mode() -> str:
    """The setting, or "off" where LLVM cannot run. Calling this may load LLVM."""
    mode = settings.current().jit
    return mode if mode == "off" or registry.host().is_available() else "off"


class Computation:
    """One program for one set of shapes and strides, which moves up a tier as it runs."""

    __slots__ = (
        "_cold",
        "_dtype",
        "_family",
        "_heat",
        "_nbytes",
        "_plan",
        "_program",
        "_shortcut",
        "_unordered_bytes",
        "hot",
    )

    def __init__(
        self,
        plan: Callable[[], KernelProgram],
        dtype: np.dtype[Any],
        nbytes: int,
        family: Hashable,
        shortcut: Shortcut | None = None,
        unordered_bytes: int = _UNORDERED_BYTES,
    ) -> None:
        """`nbytes` is what one call moves. Computations of one `family` differ only in their sizes."""
        self._unordered_bytes = unordered_bytes
        self._plan, self._dtype, self._nbytes, self._shortcut = plan, dtype, nbytes, shortcut
        self._heat, self._family = _Heat(), _families.get(family) or _families.put(family, _Heat())
        self._program: KernelProgram | None = None
        self._cold: Shortcut | None = None
        self.hot: Executable | None = None

    def __call__(self, inputs: Sequence[Storage], out: Array | None = None) -> Array:
        if self.hot:
            return self.hot(inputs, out)
        if self._is_worth_compiling() and jit_mode() != "off":
            self.hot = self._load(hot=True)
            return self.hot(inputs, out)
        run = self._cold = self._cold or self._shortcut or self._load(hot=False)
        start = perf_counter()
        result = run(inputs, out)
        if result is None:
            self._cold = self._shortcut = None
            return self(inputs, out)
        seconds = min(perf_counter() - start, _SLOWEST_CALL + self._nbytes * _SLOWEST_BYTE)
        self._heat.add(self._nbytes, seconds)
        self._family.add(self._nbytes, seconds)
        return result

    def _is_worth_compiling(self) -> bool:
        own, family = self._heat, self._family
        if self._nbytes >= (LARGE_BYTES if self._shortcut else SHORTCUT_BYTES) or settings.current().jit == "always":
            return True
        if own.calls >= _MANY_CALLS or (own.calls >= _HOT_CALLS and own.seconds >= _HOT_SECONDS):
            return True
        is_hot = family.calls >= _HOT_CALLS and family.seconds >= _HOT_FAMILY_SECONDS
        preparing = _LOADING_SECONDS + (_PLANNING_SECONDS if self._shortcut else 0)
        return is_hot and self._nbytes * family.seconds >= preparing * family.nbytes

    def _load(self, *, hot: bool) -> Executable:
        self._program = program = self._program or self._plan()
        load, unordered_bytes = registry.host().load, self._unordered_bytes
        return Executable(program, lambda kernel: _on_numpy(kernel, hot, unordered_bytes) or load(kernel), self._dtype)


def _on_numpy(kernel: Kernel, hot: bool, unordered_bytes: int) -> Launcher | None:
    """The reference backend's launcher, or None where the kernel is to be compiled."""
    reference, mode = registry.reference(), settings.current().jit
    fold = next((fold for fold in kernel.folds if not is_exact(fold.reduction, fold.dtype)), None)
    if mode == "auto" and fold:
        nbytes = prod(loop.extent for loop in kernel.all_loops) * fold.operand.dtype.itemsize
        order = registry.host().fold_order(kernel)
        if order and (follower := reference.load(kernel, order)):
            return None if hot else follower
        hot = nbytes >= unordered_bytes and jit_mode() != "off"
    return None if hot else reference.load(kernel)
