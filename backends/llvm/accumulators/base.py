"""What every accumulator does, and the types of its state."""

from abc import ABC, abstractmethod

from einc.ir.types import C128, F64, DType

from ..builder import Function, Type, Value
from ..scalars import Number, Scalars

State = tuple[Value, ...]

#: Types and values of an empty state.
Identity = list[tuple[Type, float]]


class Accumulator(ABC):
    #: Where the adders also convert to float64, as on AMD's CPUs, x * 1 + total gives a sum's bits on idle units.
    adds_by_fma = False
    #: Taking an element a second time changes nothing.
    ignores_repeats = False

    def __init__(self, name: str, dtype: DType, result: DType, scalars: Scalars) -> None:
        self.name, self.dtype, self.result, self.scalars = name, dtype, result, scalars

    @property
    @abstractmethod
    def identity(self) -> Identity:
        """The wide state of no elements."""

    @property
    def group_identity(self) -> Identity:
        return self.identity

    @property
    def state_bytes(self) -> int:
        """The size of one lane of a wide state."""
        return sum(type.nbytes for type, _ in self.identity)

    @property
    def register_bytes(self) -> int:
        """What one lane needs at most, as a group or as a wide state."""
        return max(self.state_bytes, sum(type.nbytes for type, _ in self.group_identity))

    def start(self, function: Function, lanes: int = 0) -> State:
        return tuple(function.constant(type[lanes], number) for type, number in self.group_identity)

    def empty(self, function: Function, lanes: int = 0) -> State:
        return tuple(function.constant(type[lanes], number) for type, number in self.identity)

    @abstractmethod
    def step(self, group: State, x: Number, position: Value | None) -> State:
        """Add one element. `position` is an `i64` for a positional reduction, and None for the others."""

    def widen(self, group: State) -> State:
        return group

    @abstractmethod
    def merge(self, a: State, b: State) -> State: ...

    @abstractmethod
    def finish(self, total: State, count: Value) -> Number:
        """`count` is the number of elements, as a scalar `i64`."""

    def _as(self, x: Number, dtype: DType) -> Number:
        return self.scalars.cast(x, self.dtype, dtype)

    def _rounded(self, parts: Number) -> Number:
        """A result that was computed in float64, in its own type."""
        return self.scalars.cast(parts, C128 if len(parts) == 2 else F64, self.result)

    @property
    def _wide(self) -> DType:
        return C128 if self.dtype.kind == "complex" else F64
