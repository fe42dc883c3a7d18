"""A program of the kernel level: its buffers, and the kernels and library calls that fill them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from ..types import Buffer, Shape, TensorType
from .body import Access
from .kernel import Kernel


@dataclass(frozen=True, slots=True)
class Alias:
    """A strided window on a buffer. `offset` and `strides` are in bytes."""

    buffer: str
    type: TensorType
    strides: Shape
    offset: int = 0

    @staticmethod
    def of(buffer: Buffer) -> "Alias":
        return Alias(buffer.name, buffer.type, buffer.strides)


@dataclass(frozen=True, slots=True)
class MatMulCall:
    """`result = left @ right`, by a library."""

    left: Alias
    right: Alias
    result: Alias


@dataclass(frozen=True, slots=True)
class LibraryCall:
    """`results = function(*operands, **options)`, for a function in `library.FUNCTIONS`."""

    function: str
    options: tuple[tuple[str, int], ...]
    operands: tuple[Alias, ...]
    #: None for a result that nothing reads.
    results: tuple[Alias | None, ...]


Step = Kernel | MatMulCall | LibraryCall


def buffers_of(step: Step) -> tuple[list[str], list[str]]:
    """The buffers that a step reads, and those that it writes."""
    if isinstance(step, Kernel):
        return [access.buffer for access in step.accesses[1:]], [step.store.buffer]
    if isinstance(step, MatMulCall):
        return [step.left.buffer, step.right.buffer], [step.result.buffer]
    return [alias.buffer for alias in step.operands], [alias.buffer for alias in step.results if alias]


@dataclass(frozen=True, slots=True)
class KernelProgram:
    """Allocate the outputs and the temporaries, run the steps in order, and return `results`."""

    inputs: tuple[Buffer, ...]
    #: One that is also an input is changed in place.
    outputs: tuple[Buffer, ...]
    temporaries: tuple[Buffer, ...]
    steps: tuple[Step, ...]
    results: tuple[Alias, ...]

    @property
    def fresh_outputs(self) -> tuple[Buffer, ...]:
        """Those that are not inputs."""
        inputs = {buffer.name: buffer for buffer in self.inputs}
        return tuple(output for output in self.outputs if inputs.get(output.name) != output)

    @property
    def buffers(self) -> tuple[Buffer, ...]:
        """Each buffer once."""
        return self.inputs + self.fresh_outputs + self.temporaries

    @property
    def result(self) -> Alias:
        (result,) = self.results
        return result

    @property
    def output(self) -> Buffer | None:
        """That of a program with one result, unless the result is a view."""
        assert len(self.results) == 1
        return self.outputs[0] if self.outputs else None

    @property
    def kernels(self) -> list[Kernel]:
        return [step for step in self.steps if isinstance(step, Kernel)]

    @property
    def is_view(self) -> bool:
        return not self.outputs and all(any(x.name == alias.buffer for x in self.inputs) for alias in self.results)

    def map_kernels(self, change: Callable[[Kernel], Kernel]) -> "KernelProgram":
        steps = tuple([change(step) if isinstance(step, Kernel) else step for step in self.steps])
        return KernelProgram(self.inputs, self.outputs, self.temporaries, steps, self.results)

    def renamed(self, names: Mapping[str, str]) -> "KernelProgram":
        """With steps and results that use other buffers in the place of some."""

        def alias(old: Alias) -> Alias:
            return replace(old, buffer=names.get(old.buffer, old.buffer))

        def access(old: Access) -> Access:
            return replace(old, buffer=names.get(old.buffer, old.buffer))

        def step(old: Step) -> Step:
            if isinstance(old, Kernel):
                return old.with_loops(old.loops, old.inner_loops, change_access=access)
            if isinstance(old, MatMulCall):
                return MatMulCall(*map(alias, (old.left, old.right, old.result)))
            results = tuple(x and alias(x) for x in old.results)
            return replace(old, operands=tuple(map(alias, old.operands)), results=results)

        return replace(self, steps=tuple(map(step, self.steps)), results=tuple(map(alias, self.results)))
