"""A whole program on arrays in this process's memory, for `jit` and for `Lowered.compile`."""

from itertools import count
from typing import Any

from ..ir.kernels import KernelProgram
from ..ir.memory import Array
from . import dispatch, registry, settings
from .buffers import mapping_ahead
from .executable import Executable
from .tiers import jit_mode

#: How native dispatch knows a program's number from a pattern.
_PROGRAM = "<program>"
_NO_SIZES: dict[str, Any] = {}

_numbers = count()


class HostProgram:
    """Unlike a pattern, it is compiled however small its arrays are: that is what the user has asked for."""

    def __init__(self, program: KernelProgram) -> None:
        self._program = program
        self._key, self._calls = str(next(_numbers)), 0
        self._loaded: tuple[settings.Settings, Executable] | None = None

    def executable(self, *, to_run: bool = False) -> Executable:
        """A launcher has its number of threads fixed, so new settings need new launchers."""
        now, loaded = settings.current(), self._loaded
        if not loaded or loaded[0] is not now:
            load: Any = registry.reference().load if jit_mode() == "off" else registry.host().load
            fresh = (*self._program.fresh_outputs, *self._program.temporaries) if to_run else ()
            with mapping_ahead(buffer.type.nbytes for buffer in fresh):
                loaded = self._loaded = now, Executable(self._program, load)
        return loaded[1]

    def lookup(self, arrays: tuple[Any, ...]) -> Array | None:
        """The one result, if native dispatch has taken an offer for these very shapes, strides and dtypes."""
        result: Array | None = dispatch.lookup(arrays, self._key, _PROGRAM, _NO_SIZES)
        return result

    def offer(self, arrays: tuple[Any, ...], executable: Executable, result: Array) -> None:
        """Let native dispatch repeat a call, which it does if that is one kernel and has become hot."""
        if executable.is_one_kernel:
            self._calls += 1
            call = arrays, self._key, _PROGRAM, _NO_SIZES
            dispatch.offer_kernel(call, self._calls, executable, result, keeps_dtype=False)

    def run(self, arrays: tuple[Array, ...]) -> list[Array]:
        """For arrays that are known to have the layouts of the inputs."""
        if (result := dispatch.lookup(arrays, self._key, _PROGRAM, _NO_SIZES)) is not None:
            return [result]
        results = (executable := self.executable(to_run=True)).run(arrays)
        self.offer(arrays, executable, results[0])
        return results
