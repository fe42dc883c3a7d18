"""A program as its caller sees it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..api.trees import Branch, Tree, paths
from ..ir import tensors
from ..ir.memory import Array
from ..ir.tensors import Input, TensorProgram, Value
from ..ir.types import Buffer


def by_position(count: int) -> Branch:
    """The tree of `(args, kwargs)` for so many plain arguments."""
    return Branch(tuple, (), (Branch(tuple, (), (None,) * count), Branch(dict, (), ())))


@dataclass(frozen=True, eq=False)
class Routine:
    """The inputs of `program` are the leaves of `arguments`, a tree of `(args, kwargs)`, and then the `constants`.

    The leaves of `results` are its first results. Any other is a bounds check, or the new value of an input.
    """

    program: TensorProgram
    arguments: Branch
    results: Tree
    #: Read-only, and in C order.
    constants: tuple[Array, ...] = ()

    @staticmethod
    def of(program: TensorProgram, arguments: Tree, results: Tree, constants: Sequence[Array] = ()) -> "Routine":
        """With no tree of arguments, each input is a positional one. The constants are copied as they are now."""
        count = len(program.inputs) - len(constants)
        fixed = program.inputs[count:]
        copies = tuple(np.array(x, buffer.type.dtype.numpy, order="C") for x, buffer in zip(constants, fixed))
        for copy, buffer in zip(copies, fixed):
            assert copy.shape == buffer.type.shape and buffer not in program.outputs
            copy.flags.writeable = False
        routine = Routine(program, arguments or by_position(count), results, copies)
        return routine.with_buffers(lambda x: Buffer.dense(x.name, x.type) if x in fixed else x) if fixed else routine

    @cached_property
    def labels(self) -> list[str]:
        """What a message calls each of the caller's inputs, such as `argument 0` or `argument 'weights'[1]`."""
        positional, named = self.arguments.children
        assert positional and named
        keyed = [*enumerate(positional.children), *zip(named.keys, named.children)]
        return [label for key, tree in keyed for label in paths(tree, f"argument {key!r}")]

    @cached_property
    def inputs(self) -> tuple[Buffer, ...]:
        """Those that the caller provides."""
        return self.program.inputs[: len(self.labels)]

    @cached_property
    def constant_buffers(self) -> dict[Buffer, Array]:
        return dict(zip(self.program.inputs[len(self.labels) :], self.constants))

    @cached_property
    def returned(self) -> int:
        """How many results the caller gets."""
        return len(paths(self.results))

    @cached_property
    def changes(self) -> dict[str, int]:
        """For the name of each input that changes in place, the number of the result that is its new value."""
        inputs = set(self.program.inputs)
        return {output.name: n for n, output in enumerate(self.program.outputs) if output in inputs}

    def is_changed(self, buffer: Buffer) -> bool:
        return buffer.name in self.changes

    @cached_property
    def parameters(self) -> tuple[Buffer, ...]:
        """The arrays of a native entry, for a routine that is `stored`: the caller's inputs, and then the results."""
        outputs = self.program.outputs[: self.returned]
        return self.inputs + tuple(output for output in outputs if not self.is_changed(output))

    @property
    def pure(self) -> TensorProgram:
        """What a third party's backend gets: it has no outputs, and says nothing about the layout of its inputs."""
        return replace(self.with_buffers(lambda buffer: Buffer.dense(buffer.name, buffer.type)).program, outputs=())

    def stored(self, align: int) -> "Routine":
        """With an output for each result, so that none is a view."""
        program = self.program
        if program.outputs:
            return self
        stem = "out"
        while any(buffer.name.startswith(stem) for buffer in program.inputs):
            stem += "_"
        numbers = range(len(program.results)) if len(program.results) > 1 else [""]
        outputs = (Buffer.dense(f"{stem}{n}", result.type, align) for n, result in zip(numbers, program.results))
        return replace(self, program=replace(program, outputs=tuple(outputs)))

    def aligned(self, align: int) -> "Routine":
        return self.with_buffers(lambda buffer: replace(buffer, align=align))

    def with_buffers(self, change: Callable[[Buffer], Buffer]) -> "Routine":
        def reread(value: Value) -> Value | None:
            return tensors.read(change(value.op.buffer)) if isinstance(value.op, Input) else None

        program = self.program.rewrite(reread)
        inputs, outputs = tuple(map(change, program.inputs)), tuple(map(change, program.outputs))
        return replace(self, program=TensorProgram(inputs, program.results, outputs))
