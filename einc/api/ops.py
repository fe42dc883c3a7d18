"""`compile`: a pattern as a reusable object."""

from typing import Any

from numpy import ndarray

from ..errors import EinopsError, EinopsTypeError
from ..ir.patterns import ELLIPSIS, PatternProgram
from ..ir.types import Shape
from ..pattern.check import CALLABLE, check, check_operation
from ..pattern.parse import parse_pattern, require_text
from ..runtime import dispatch
from . import pytorch
from .lowering import Lowered, Passes, buffer_for
from .messages import add_context
from .patterns import Reduction, apply
from .solved import Solved, plain_sizes


def compile(pattern: str, operation: Reduction = "rearrange", /, **sizes: Any) -> "Op":
    """Check a pattern now, and return a function that applies it to arrays of any shape.

        >>> pool = einc.compile("c (h k) -> c h", "max", k=2)
        >>> pool(np.arange(8).reshape(2, 4)).tolist()
        [[1, 3], [5, 7]]

    Args:
        operation: "rearrange", "repeat", or a reduction as `reduce` takes it.
        **sizes: The lengths of axes that shapes will not determine.
    """
    return Op(pattern, operation, sizes)


def checked_ahead(pattern: str, operation: Reduction, sizes: dict[str, Any]) -> dict[str, int]:
    """Check all that needs no array, and return the sizes as plain integers in a dict of their own."""
    require_text(pattern)
    if not callable(operation):
        check_operation(operation)
    check(parse_pattern(pattern), CALLABLE if callable(operation) else operation, sizes)
    return dict(plain_sizes(pattern, sizes))


def _restore(pattern: str, operation: Reduction, sizes: dict[str, int]) -> "Op":
    """Pickles name this function, so its module and its arguments are a stored format."""
    return Op(pattern, operation, sizes)


class Op:
    """What `einc.compile` returns. It pickles as its pattern, operation and sizes."""

    __slots__ = ("_operation", "_pattern", "_sizes")

    def __init__(self, pattern: str, operation: Reduction, sizes: dict[str, Any]) -> None:
        self._pattern, self._operation, self._sizes = pattern, operation, checked_ahead(pattern, operation, sizes)

    def __call__(self, x: Any, *, out: Any = None, copy: bool | None = None) -> Any:
        """Apply the pattern. `out` and `copy` are the `out_` and `copy_` of `rearrange`."""
        if copy is None and out is None:
            lookup = dispatch.lookup if type(x) is ndarray else pytorch.lookup
            result = lookup(x, self._pattern, self._operation, self._sizes)
            if result is not None:
                return result
        return apply(x, self._pattern, self._operation, self._sizes, copy, out)

    @property
    def inverse(self) -> "Op":
        """The rearrangement that undoes this one. To split what this one merges, it needs the sizes."""
        if self._operation != "rearrange":
            raise parse_pattern(self._pattern).error("only a rearrangement has an inverse")
        pattern = parse_pattern(self._pattern)
        for group in pattern.output:
            if group.bracketed and any(axis.name == ELLIPSIS for axis in group.axes):
                raise pattern.error("merging an ellipsis has no inverse", group, advice="Name its axes.")
        left, right = self._pattern.split("->")
        return Op(f"{right.strip()} -> {left.strip()}", "rearrange", self._sizes)

    def lower(self, x: Any, /, target: str = "cpu", *, passes: Passes = ()) -> Lowered:
        """Take the pattern through the compiler for an array or a `Spec`. Nothing runs.

        Args:
            target: "cpu", "cuda" or the name of an installed backend.
            passes: Functions from the text of the tensor program to another, which run before einc's own.
        """
        return Lowered(self._solve(x, target)[1], target, passes=passes)

    def _solve(self, x: Any, target: str = "cpu") -> tuple[Solved, PatternProgram]:
        if callable(self._operation):
            raise EinopsTypeError("a reduction that is a Python function runs as it is, so there is nothing to compile")
        solved = self._solve_shape(x, buffer_for("x", x, opaque=True).type.shape)
        if 0 in solved.sizes and 0 not in solved.chain.merged:
            advice = "A call fills the result with the value for no elements, and runs no kernel."
            empty = [axis for axis, size in zip(solved.pattern.inputs[0].axes, solved.sizes) if not size]
            raise solved.pattern.error(
                "a reduced axis has length 0, so there is nothing to compile", *empty, advice=advice
            )
        source = buffer_for("x", x, opaque=not solved.reduces, target=target)
        return solved, PatternProgram(self._operation, parse_pattern(self._pattern), (source,), self._sizes)

    def _solve_shape(self, x: Any, shape: Shape) -> Solved:
        try:
            return Solved.of(self._pattern, str(self._operation), self._sizes, shape)
        except EinopsError as error:
            add_context(error, str(self._operation), [x], self._sizes)
            raise

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self._pattern, self._operation, self._sizes)

    def __repr__(self) -> str:
        sizes = "".join(f", {name}={size}" for name, size in self._sizes.items())
        return f"einc.compile({self._pattern!r}, {self._operation!r}{sizes})"
