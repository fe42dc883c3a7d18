"""A trace made ready to run on real arrays."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..api.trees import unflatten
from ..embedding.overlaps import crowded, range_of
from ..ir.memory import Array
from ..passes.pipeline import optimize
from ..runtime import registry
from ..runtime.host_program import HostProgram
from ..tensors import Tensor, engines, views
from ..tensors.cpu import wrap
from ..tensors.graph import is_recording
from ..tensors.storage import overlaps_itself
from .arguments import Argument
from .traces import Computed, Trace, Viewed


class Call:
    """A trace, compiled for a device."""

    def __init__(self, trace: Trace, device: str, arguments: Sequence[Argument]) -> None:
        self.trace = trace
        self._captured = [x._array for x in trace.captured]
        is_on_host = device == "cpu" and trace.program.results
        self._host = HostProgram(optimize(trace.program, registry.host().schedule)) if is_on_host else None
        engine: Any = engines.engine_for(device)
        self._device = None if device == "cpu" else engine.load(trace.program)
        whole = [Viewed(n, x.shape, x.strides, 0) for n, x in enumerate(arguments)]
        #: It returns an argument as it came, as a pipeline's map does with labels. `plain` hands on no tensor.
        self.hands_on = any(x in whole for x in trace.leaves if type(x) is Viewed)
        is_simple = all(type(x) is Computed or (type(x) is Viewed and x in whole) for x in trace.leaves)
        repeats = any(overlaps_itself(arguments[n].shape, arguments[n].strides) for n in trace.changed)
        #: It runs on the CPU, and otherwise returns fresh arrays alone. `plain` can make such a call.
        self.is_plain = bool(self._host) and is_simple and not repeats

    def may_change(self, arrays: Sequence[Array]) -> bool:
        """Whether the arguments that it changes are writable, and lie clear of all other inputs."""
        changed, near = self.trace.changed, crowded(map(range_of, (*arrays, *self._captured)))
        return near.isdisjoint(changed) and all(arrays[n].flags.writeable for n in changed)

    def count_changes(self, arguments: Sequence[Any]) -> None:
        for n in self.trace.changed:
            if isinstance(x := arguments[n], Tensor):
                x._storage.version += 1

    def plain(self, arrays: list[Array], *, as_tensors: bool) -> Any:
        assert self._host
        results: Sequence[Any] = self._host.run((*arrays, *self._captured))
        if self.hands_on:
            sources: Any = self.trace.leaves
            results = [results[x.number] if type(x) is Computed else arrays[x.argument] for x in sources]
        if self.trace.tree is None:
            return wrap(results[0]) if as_tensors else results[0]
        return unflatten(self.trace.tree, map(wrap, results) if as_tensors else results)

    def leaves(self, arguments: Sequence[Tensor], convert: Callable[[Tensor], Any]) -> list[Any]:
        """Any call. The arguments that it changes share memory with no others."""
        trace, results = self.trace, list[Any]()
        for n in trace.changed:
            engines.check_writable(arguments[n])
        if self._host:
            results += map(wrap, self._host.run((*(x._array for x in arguments), *self._captured)))
        elif self._device:
            results += self._device([*arguments, *trace.captured])
        self.count_changes(arguments)

        def leaf(source: Any) -> Any:
            if isinstance(source, Viewed):
                return convert(_view(arguments[source.argument], source))
            return convert(results[source.number]) if isinstance(source, Computed) else source.value

        return list(map(leaf, trace.leaves))

    def captures_gradients(self) -> bool:
        """Whether a captured tensor has come to require grad since the trace."""
        return is_recording.get() and any(x._storage.is_tracked and x.requires_grad for x in self.trace.captured)

    def overlaps(self, arguments: Sequence[Tensor]) -> bool:
        """Whether a changed argument shares memory with another input. The trace took them to be apart."""
        inputs = [*arguments, *self.trace.captured]
        near = crowded(range_of(x._array) for x in inputs)
        pairs = ((inputs[n], inputs[k]) for n in near.intersection(self.trace.changed) for k in near if k != n)
        return any(x.device == other.device and np.may_share_memory(x._array, other._array) for x, other in pairs)


def _view(x: Tensor, window: Viewed) -> Tensor:
    is_whole = (window.shape, window.strides, window.offset) == (x.shape, x._array.strides, 0)
    return x if is_whole else views.strided(x, window.shape, window.strides, window.offset)
