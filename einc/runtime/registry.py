"""Backends by name. The core never imports one by statement, so it depends on none of them.

einc's own generate code for kernels. A third party's is found by its entry point, and is handed a program's text.
"""

from collections.abc import Callable, Mapping, Sequence
from enum import IntEnum
from functools import cache
from typing import Any, NamedTuple, Protocol, cast

from ..errors import EinopsError, EinopsValueError, brief
from ..ir.kernels import FoldOrder, Kernel, KernelProgram
from ..ir.memory import Array, Storage
from ..ir.scalars import ScalarOp
from ..ir.tensors import TensorProgram
from ..ir.types import Buffer, DType, Shape
from ..locks import late, preparing

#: Runs one kernel on the arrays in `kernel.buffers`.
Launcher = Callable[[Sequence[Storage]], None]

#: The inputs whose values are a part of the program, each with an array in C order.
Constants = Mapping[Buffer, Array]

TARGETS = ("cpu", "cuda")

_ENTRY_POINTS = "einc.backends"


class Target(Protocol):
    """A backend that generates code. None of this needs the hardware that the code is for."""

    #: The name of the last stage: "asm" or "ptx".
    CODE_STAGE: str
    #: What a kernel may assume that the address of a fresh allocation is a multiple of.
    ALIGNMENT: int

    def schedule(self, kernel: Kernel, buffers: Mapping[str, Buffer]) -> Kernel: ...

    def describe(self, kernel: Kernel) -> str:
        """One line for a person on how a scheduled kernel runs."""

    def emit(self, kernel: Kernel) -> str:
        """The LLVM IR of a scheduled kernel."""

    def translate(self, module: str) -> str:
        """A module of LLVM IR as the text of the last stage."""


class Replayer(Protocol):
    """Makes the builtins of `einc.tensors.replay`. Each trusts that its arrays have the layouts it was made for."""

    def entrance(self, **objects: Any) -> Callable[..., Any]:
        """Finds the replay of a call and runs it. `backends/cpu/keys.py` names the objects that it needs."""

    def allocation(self, shape: Shape, dtype: DType) -> Callable[[], Array]: ...

    def number(self, dtype: DType) -> Callable[[float], Array] | None:
        """Converts a float, or an int of 64 bits. Only float32 and float64, which take any, have one."""

    def view(self, like: Array, offset: int) -> Callable[[Array], Array]:
        """Gives this shape and these strides, so many bytes on from an array's first element."""

    def launch(self, launcher: Launcher, count: int) -> Callable[..., None]:
        """Takes the kernel's buffers, of which there are `count`."""

    def within(self, count: int, bounds: range) -> Callable[[Array], bool]:
        """Tells whether an array of so many int64 in C order lies within the bounds."""

    def apart(self, first: Array, second: Array) -> Callable[[Array, Array], bool]:
        """Tells whether two such arrays lie in separate stretches of memory."""

    def equal(self) -> Callable[[Array, Array], bool | None]:
        """Compares two arrays of any layout. It gives None unless they are small, dense and of one common dtype."""

    def coordinates(self) -> Callable[[Array], Array | None]:
        """Gives a row for each true element of any array, or None unless it is small, dense and of bools."""

    def draw(self, function: str, shape: Shape, dtype: DType, general: Callable[[], Array]) -> Callable[[], Array]:
        """Gives the numbers that `general` would, which is `rand` or `randn` of `ir.library` and has run before."""


class Dispatcher(Protocol):
    """Runs hot calls in native code. `arrays` is one array or a tuple of them."""

    def lookup(self, arrays: Any, pattern: str, operation: Any, sizes: dict[str, Any]) -> Any:
        """The result of a call that has been added, or None."""

    def add_view(self, call: tuple[Any, ...], result: Array, *, read_only: bool) -> None: ...

    def add_kernel(
        self, call: tuple[Any, ...], launcher: Launcher, buffers: Sequence[int], result: Any, *, keeps_dtype: bool
    ) -> None:
        """`buffers` numbers the kernel's among the call's arrays, after which comes the fresh result."""

    def replayer(self) -> Replayer: ...

    def clear(self) -> None: ...


#: `(source, target, outer, count, inner, scale)` stores the scaled sums over the middle axis of dense float32. No
#: length is 0, and `count` is at most 2**22. It returns 0 unless every order of the terms gives the bits it stored.
DenseSum = Callable[[int, int, int, int, int, float], int]


class Host(Target, Protocol):
    """The target for this process's own memory."""

    def is_available(self) -> bool: ...

    def load(self, kernel: Kernel) -> Launcher: ...

    def fold_order(self, kernel: Kernel) -> FoldOrder | None: ...

    def dispatcher(self) -> Dispatcher | None: ...

    def dense_sum(self) -> DenseSum: ...

    def facts(self) -> dict[str, str]:
        """What `einc info` prints."""


class Reference(Protocol):
    def load(self, kernel: Kernel, order: FoldOrder | None = None) -> Launcher | None: ...

    def evaluate(self, program: TensorProgram, inputs: Sequence[Storage]) -> list[Array]: ...

    def reduce(self, name: str, x: Array, count: int) -> Array: ...

    def sum_in_any_order(self, x: Array, count: int, *, mean: bool) -> Array | None: ...

    def apply(self, op: ScalarOp, operands: Sequence[Array], dtype: DType) -> Array: ...

    def convert(self, x: Array, target: DType) -> Array: ...


class Status(IntEnum):
    """What the C function of a program returns. Other programs compare with these numbers."""

    OK = 0
    NO_MEMORY = 1
    OUT_OF_BOUNDS = 2


class ObjectFile(NamedTuple):
    data: bytes
    triple: str
    cpu: str
    features: list[str]


class Native(Protocol):
    """Makes a C function of a whole program. `parameters` are the buffers that its caller provides."""

    def address(self, program: KernelProgram, parameters: Sequence[Buffer], constants: Constants) -> int:
        """That of the function in this process, which is never unloaded."""

    def can_run(self) -> bool:
        """Whether this machine has the CPU that code is generated for."""

    def object_file(
        self, program: KernelProgram, parameters: Sequence[Buffer], constants: Constants, name: str
    ) -> ObjectFile: ...


class PtxWriter(Protocol):
    def ptx_file(
        self, program: KernelProgram, parameters: Sequence[Buffer], constants: Constants, name: str
    ) -> str: ...


class Plugin(Protocol):
    """A third party's backend. This is public, and `docs/embedding.md` says what is promised."""

    def compile(self, text: str, /) -> Callable[..., Sequence[Any]]: ...


@cache
def _backend(name: str) -> Any:
    return late(f"einc.backends.{name}")


def target(name: str) -> Target:
    if name not in TARGETS:
        plugin(name)
        raise EinopsValueError(f"the backend {name!r} takes whole programs, so einc makes no kernels for it")
    return cast(Target, _backend(name))


def alignment(name: str) -> int:
    """That of a fresh allocation, for any backend."""
    return target(name).ALIGNMENT if name in TARGETS else 1


def _entry_points() -> list[Any]:
    """Only metadata is read. No package can take the name of one of einc's own targets."""
    with preparing:
        found = late("importlib.metadata").entry_points(group=_ENTRY_POINTS)
    return [entry for entry in found if entry.name not in TARGETS]


def plugin_names() -> list[str]:
    return sorted({entry.name for entry in _entry_points()})


def plugin(name: str) -> Plugin:
    """A package is imported only when its backend is asked for, so a broken one harms nothing else."""
    entries = {entry.value: entry for entry in _entry_points() if entry.name == name}
    if not entries:
        names = ", ".join([*TARGETS, *plugin_names()])
        raise EinopsValueError(f"unknown target {brief(repr(name))}. The targets are: {names}")
    if len(entries) > 1:
        raise EinopsError(
            f"several packages offer the backend {name!r}: {', '.join(sorted(entries))}. Remove all but one."
        )
    ((home, entry),) = entries.items()
    try:
        with preparing:
            backend = entry.load()
    except (Exception, SystemExit) as error:
        reason = f"{type(error).__name__}: {brief(error, 400)}"
        raise EinopsError(f"the backend {name!r} does not load from {home}. {reason}") from error
    if not callable(getattr(backend, "compile", None)):
        raise EinopsError(f"the backend {name!r} is {home}, which has no function compile(text)")
    return cast(Plugin, backend)


def native() -> Native:
    """This loads LLVM."""
    return cast(Native, _backend("cpu.entry"))


def ptx_writer() -> PtxWriter:
    return cast(PtxWriter, _backend("cuda.export"))


def host() -> Host:
    return cast(Host, _backend("cpu"))


def reference() -> Reference:
    return cast(Reference, _backend("reference"))
