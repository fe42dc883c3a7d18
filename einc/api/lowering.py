"""`Spec`, and a program lowered for one: every stage of the compiler, with no data and no hardware."""

import operator
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from ..embedding.routine import Routine
from ..errors import EinopsTypeError, EinopsValueError, brief
from ..interop import adapter_for, is_on_gpu, is_own_tensor
from ..interop.pytorch import is_tensor, numpy_dtype_of
from ..ir.kernels import Kernel, KernelProgram, MatMulCall
from ..ir.memory import Array, describe
from ..ir.patterns import PatternProgram
from ..ir.printer import Program, to_text
from ..ir.tensors import TensorProgram
from ..ir.types import Buffer, Shape
from ..limits import MAX_AXES, MAX_SIZE
from ..locks import late, preparing
from ..passes.pipeline import level_of, passes_of_any_target, pipeline, remaining, trace, verify
from ..runtime import registry
from .copies import is_raw, numpy_dtype
from .trees import Tree

if TYPE_CHECKING:
    from ..embedding.compiled import Compiled

#: A user's own passes, each from the text of a tensor program to another.
Passes = Iterable[Callable[[str], str]]


@dataclass(frozen=True, init=False)
class Spec:
    """The shape, dtype and strides of an array, which is all that the compiler needs of it.

        >>> einc.Spec((2, 3), "float32", strides=(1, 2))
        Spec(shape=(2, 3), dtype=dtype('float32'), strides=(1, 2))

    Strides count elements, and None means C order.
    """

    shape: Shape
    dtype: np.dtype[Any]
    strides: Shape | None

    def __init__(self, shape: Sequence[int], dtype: Any, strides: Sequence[int] | None = None) -> None:
        object.__setattr__(self, "shape", _integers("shape", shape))
        object.__setattr__(self, "dtype", numpy_dtype(dtype))
        object.__setattr__(self, "strides", None if strides is None else _integers("strides", strides))
        if any(length < 0 for length in self.shape):
            raise EinopsValueError(f"the shape {brief(self.shape)} has a negative length")
        if self.strides is not None and len(self.strides) != len(self.shape):
            raise EinopsValueError(
                f"the shape {brief(self.shape)} needs {len(self.shape)} strides, not {len(self.strides)}"
            )


def _integers(name: str, values: Sequence[int]) -> Shape:
    try:
        numbers = tuple(map(operator.index, values))
    except TypeError:
        raise EinopsTypeError(f"{name} must be a sequence of integers, not {brief(repr(values))}") from None
    if len(numbers) > MAX_AXES:
        raise EinopsValueError(f"{name} has {len(numbers)} entries, and the limit is {MAX_AXES}")
    if too_large := [number for number in numbers if abs(number) > MAX_SIZE]:
        raise EinopsValueError(f"{name} holds {brief(too_large[0])}, which overflows 64 bits")
    return numbers


def buffer_for(name: str, x: Any, *, opaque: bool, target: str = "cpu") -> Buffer:
    """The buffer that a `Spec`, an array or a list of like arrays describes.

    A GPU array has its own alignment. Anything else is taken to have that of a fresh allocation on the target.
    """
    if is_on_gpu(x):
        return late("einc.api.gpu").view_of(x).buffer(name, opaque=opaque)  # type: ignore[no-any-return]
    strides: Shape | None
    if isinstance(x, (list, tuple)) and x and all(isinstance(piece, np.ndarray) for piece in x):
        if len({(piece.shape, piece.strides, piece.dtype) for piece in x}) > 1:
            raise EinopsValueError("a list is one program only if its arrays share a shape, strides and dtype")
        shape, strides, dtype = (len(x), *x[0].shape), (0, *x[0].strides), x[0].dtype
    elif isinstance(x, Spec):
        shape, strides, dtype = x.shape, x.strides and tuple(stride * x.dtype.itemsize for stride in x.strides), x.dtype
    elif type(x) in (np.ndarray, np.memmap) or isinstance(x, np.generic):
        shape, strides, dtype = x.shape, x.strides, x.dtype
    elif is_tensor(x) and x.layout == sys.modules["torch"].strided and not x.is_nested:
        shape, strides, dtype = tuple(x.shape), adapter_for(x).strides(x), numpy_dtype_of(x.dtype)
    elif is_own_tensor(x):
        shape, strides, dtype = x.shape, adapter_for(x).strides(x), x.dtype
    elif isinstance(x, np.ndarray):
        raise EinopsTypeError(f"a {type(x).__name__} takes its own operations, so there is nothing to compile")
    else:
        raise EinopsTypeError(f"expected an einc.Spec(shape, dtype) or an array with strides, not {type(x).__name__}")
    if not is_raw(dtype):
        raise EinopsTypeError(f"elements of type {dtype} take NumPy's own operations, so there is nothing to compile")
    buffer = describe(name, shape, strides, dtype, opaque=opaque, listed=isinstance(x, (list, tuple)))
    return replace(buffer, align=registry.alignment(target))


class Lowered:
    """A program at every stage of its way to machine code."""

    def __init__(
        self,
        program: PatternProgram | TensorProgram,
        target: str,
        *,
        arguments: Tree = None,
        results: Tree = None,
        passes: Passes = (),
        constants: Sequence[Array] = (),
    ) -> None:
        """`arguments` is the tree of a function's `(args, kwargs)`, and `results` that of what it returns.

        `constants` are the values of the last inputs, which no caller provides.
        """
        self._target, self._title = target, ""
        self._levels: dict[str, Program] = {}
        source = self._through_pattern_level(program) if isinstance(program, PatternProgram) else program
        verify(source)
        if passes != ():
            source = late("einc.embedding.rewriting").rewritten(source, passes)
        self._routine = Routine.of(source, arguments, results, constants)
        if isinstance(program, TensorProgram):  # a function's arrays are taken to be aligned as fresh ones are
            self._routine = self._routine.aligned(registry.alignment(target))
        source = self._routine.program
        if target not in registry.TARGETS:
            registry.plugin(target)
            self._levels["tensor"] = self._routine.pure
            return
        backend = registry.target(target)
        self._levels["tensor"] = source
        for _, stage in trace(source, remaining(pipeline(backend.schedule, backend.ALIGNMENT), source)):
            self._levels[level_of(stage)] = stage

    @staticmethod
    def _of(routine: Routine, target: str) -> "Lowered":
        arguments, results = routine.arguments, routine.results
        return Lowered(routine.program, target, arguments=arguments, results=results, constants=routine.constants)

    def _through_pattern_level(self, program: PatternProgram) -> TensorProgram:
        self._title = f"{program.operation} {' '.join(program.pattern.text.split())}"
        for _, stage in trace(program, [step for step in passes_of_any_target() if step.level == "pattern"]):
            self._levels[level_of(stage)] = stage
        assert isinstance(stage, TensorProgram)
        return stage

    @property
    def _program(self) -> KernelProgram | None:
        """None for a third party's backend, which takes over at the tensor level."""
        program = self._levels.get("kernel")
        return program if isinstance(program, KernelProgram) else None

    @property
    def stages(self) -> tuple[str, ...]:
        """The names that `text` takes, in order. A program with no kernel ends at "kernel"."""
        return (*self._levels, *(("llvm", registry.target(self._target).CODE_STAGE) if self.kernel_count else ()))

    @property
    def is_view(self) -> bool:
        """Whether the result is the input seen through other strides."""
        return bool(self._program and self._program.is_view)

    @property
    def kernel_count(self) -> int:
        """On the cpu a matmul is a call of BLAS, and on a GPU one more kernel."""
        kinds = (Kernel, MatMulCall) if self._target == "cuda" else Kernel
        return sum(isinstance(step, kinds) for step in self._program.steps) if self._program else 0

    def text(self, stage: str) -> str:
        """One stage as text. The first three read back into `einc opt`, and the others are one module each."""
        if stage not in self.stages:
            reason = "no kernel runs, so " * bool(self._program and not self.kernel_count)
            raise EinopsValueError(
                f"there is no stage {brief(repr(stage))}: {reason}the stages are {', '.join(self.stages)}"
            )
        if stage in self._levels:
            return to_text(self._levels[stage])
        assert self._program
        backend, kernels = registry.target(self._target), self._program.kernels
        if self._target == "cuda":
            steps = late("einc.runtime.device_executable").device_kernels(self._program)
            kernels = [step for step in steps if isinstance(step, Kernel)]
        modules = {f"kernel{number}_": backend.emit(kernel) for number, kernel in enumerate(kernels)}
        module = late("einc.backends.llvm.binding").link(modules) if len(modules) > 1 else modules["kernel0_"]
        if stage == "llvm":
            return module
        launches = (f"// {backend.describe(kernel)}\n" for kernel in kernels if stage == "ptx")  # PTX has no grid
        return "".join(launches) + backend.translate(module)

    def compile(self) -> "Compiled":
        """A callable for these shapes and dtypes, which is also a C function and can be exported.

        >>> total = einc.compile("h w -> h", "sum").lower(einc.Spec((2, 3), "int64")).compile()
        >>> total(np.arange(6).reshape(2, 3)).tolist()
        [3, 12]
        """
        with preparing:
            from ..embedding.compiled import Compiled

        return Compiled(self._routine, self._target, self._program, self._title)

    def __repr__(self) -> str:
        return f"<einc program lowered for {self._target}, with the stages {', '.join(self.stages)}>"

    def __reduce__(self) -> NoReturn:
        raise EinopsTypeError("a lowered program does not pickle. Pickle its compile(), or save() it.")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the program as text for `einc.load`, on any machine and for any target."""
        late("einc.embedding.saved").save(self._routine, late("einc.api.files").path_from(path))


def load(path: str | os.PathLike[str], target: str = "cpu") -> "Compiled":
    """Compile a program that `Lowered.save` wrote. Nothing in the file is run, imported or unpickled."""
    return Lowered._of(late("einc.embedding.saved").load(late("einc.api.files").path_from(path)), target).compile()
