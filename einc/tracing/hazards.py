"""Where a traced program would quietly differ from the function. Each is an error instead."""

import linecache
import sys
import zlib
from dataclasses import dataclass
from types import FrameType
from typing import NamedTuple

from ..errors import EinopsError
from ..ir.memory import Array
from ..tensors import Tensor
from ..tensors.storage import Storage

#: A larger captured array is judged by a sample, so that tracing does not read all of a model's weights.
_MOST_COMPARED = 1 << 16


def user_line() -> str:
    """The innermost line of the stack that is neither einc's nor NumPy's."""
    frame: FrameType | None = sys._getframe()
    while frame and str(frame.f_globals.get("__name__")).partition(".")[0] in ("einc", "numpy"):
        frame = frame.f_back
    if frame is None:
        return ""
    path, number = frame.f_code.co_filename, frame.f_lineno
    source = linecache.getline(path, number, frame.f_globals).strip()
    return f'  File "{path}", line {number}, in {frame.f_code.co_name}' + f"\n    {source}" * bool(source)


class Capture:
    """An array from outside. The program reads it when it runs, so a change that NumPy makes meanwhile is missed."""

    def __init__(self, array: Array) -> None:
        self._array, self._line = array, user_line()
        self._digest = self._current_digest()

    def _current_digest(self) -> int:
        return zlib.crc32(self._array.flat[:: self._array.size // _MOST_COMPARED | 1].tobytes())

    def check(self) -> None:
        if self._current_digest() != self._digest:
            raise EinopsError(
                f"the function changes a NumPy array after using it here, which einc.jit cannot follow.\n{self._line}\n"
                "Make it with einc.xp, or use a copy of it."
            )


class Cause(NamedTuple):
    """What makes an excerpt, and how to write to the array without one."""

    operation: str
    advice: str


BY_INTEGER = Cause(
    "indexing by a traced integer", "assign to the array, as in x[n, 0] = 1, or name the integer in static_argnames"
)
OF_COMPLEX = Cause("real or imag of complex numbers", "assign to the array, as in z[...] = a + 1j * b")


@dataclass(slots=True)
class Excerpt:
    """A view in the function and a copy in the program, such as `x[n]`. The two agree until either is changed."""

    whole: Storage
    part: Storage
    #: Their versions when they last agreed.
    versions: tuple[int, int]
    cause: Cause
    line: str

    @staticmethod
    def of(whole: Tensor, part: Tensor, cause: Cause) -> "Excerpt":
        versions = whole._storage.version, part._storage.version
        return Excerpt(whole._storage, part._storage, versions, cause, user_line())

    def check_current(self) -> None:
        if self.whole.version != self.versions[0]:
            raise self._error("it is used after the array has changed")

    def check_stored(self) -> None:
        if self.part.version != self.versions[1]:
            raise self._error("a write to it would not reach the array")

    def _error(self, fault: str) -> EinopsError:
        return EinopsError(
            f"under einc.jit, {self.cause.operation} makes no view, and {fault}.\n{self.line}\n"
            f"To read it, copy it. To write, {self.cause.advice}."
        )
