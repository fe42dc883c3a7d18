"""Runs a kernel program on arrays in this process's memory."""

from collections.abc import Callable, Sequence
from itertools import starmap
from typing import Any

import numpy as np

from ..ir import library
from ..ir.kernels import Alias, Kernel, KernelProgram, LibraryCall, MatMulCall, Step
from ..ir.memory import Array, Storage, window
from .buffers import allocate
from .registry import Launcher

#: An overflow or a NaN is a value like any other, as it is in a kernel.
_quiet_matmul: Callable[..., Any] = np.errstate(all="ignore")(np.matmul)


class Executable:
    """A verified program with a launcher for each kernel. The caller vouches that its arrays match the buffers."""

    def __init__(
        self, program: KernelProgram, load: Callable[[Kernel], Launcher], dtype: np.dtype[Any] | None = None
    ) -> None:
        """`dtype` is NumPy's type of a sole result, which says more than the IR's where that is opaque."""
        self.program = program
        self._number = {buffer.name: number for number, buffer in enumerate(program.buffers)}
        self._whole = set(map(Alias.of, program.buffers))
        self._outputs = [
            (output.type.shape, output.type.dtype.numpy if dtype is None else dtype) for output in program.fresh_outputs
        ]
        self._temporaries = [(buffer.type.shape, buffer.type.dtype.numpy) for buffer in program.temporaries]
        #: For each kernel, its launcher and the numbers of its buffers in `program.buffers`.
        self.launches = [(load(kernel), [self._number[name] for name in kernel.buffers]) for kernel in program.kernels]
        self._launches = dict(zip(map(id, program.kernels), self.launches))
        #: It only fills one fresh result with one kernel.
        self.is_one_kernel = (
            len(program.steps) == len(self.launches) == len(program.results) == len(self._outputs) == 1
            and not program.temporaries
        )
        self._steps = list(map(self._step, program.steps))
        self._results = list(map(self._window, program.results))

    def __call__(self, inputs: Sequence[Storage], out: Array | None = None) -> Array:
        """Run a program with one result."""
        return self.run(inputs, None if out is None or not self._outputs else [out])[0]

    def run(self, inputs: Sequence[Storage], outputs: Sequence[Array] | None = None) -> list[Array]:
        """`outputs` leaves out those that are inputs. Without it they are allocated, and must be in C order."""
        arrays = [*inputs, *(starmap(allocate, self._outputs) if outputs is None else outputs)]
        arrays += starmap(allocate, self._temporaries)
        for step in self._steps:
            step(arrays)
        return [result(arrays) for result in self._results]

    def _step(self, step: Step) -> Callable[[list[Storage]], None]:
        if isinstance(step, Kernel):
            return self._kernel(step)
        return self._matmul(step) if isinstance(step, MatMulCall) else self._library(step)

    def _kernel(self, kernel: Kernel) -> Callable[[list[Storage]], None]:
        launch, numbers = self._launches[id(kernel)]
        return lambda arrays: launch([arrays[number] for number in numbers])

    def _matmul(self, call: MatMulCall) -> Callable[[list[Storage]], None]:
        left, right, result = map(self._window, (call.left, call.right, call.result))
        return lambda arrays: _quiet_matmul(left(arrays), right(arrays), result(arrays))

    def _library(self, call: LibraryCall) -> Callable[[list[Storage]], None]:
        operands = list(map(self._window, call.operands))
        targets = {number: self._window(alias) for number, alias in enumerate(call.results) if alias}

        def run(arrays: list[Storage]) -> None:
            results = library.call(call.function, [operand(arrays) for operand in operands], call.options)
            for number, target in targets.items():
                library.deliver(call.function, results, number, target(arrays))

        return run

    def _window(self, alias: Alias) -> Callable[[list[Any]], Array]:
        number, offset, shape, strides = self._number[alias.buffer], alias.offset, alias.type.shape, alias.strides
        if alias in self._whole:
            return lambda arrays: arrays[number]
        return lambda arrays: window(arrays[number], offset, shape, strides, arrays[number].dtype)
