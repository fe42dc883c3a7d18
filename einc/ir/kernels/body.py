"""The body of a kernel: accesses to memory, and the scalar expressions between them."""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod

from ..index import Index, Var
from ..scalars import Reduction, ScalarOp
from ..types import I64, DType


@dataclass(frozen=True, slots=True)
class Access:
    """One element of `dtype`, at `index * unit` bytes from the address of a buffer."""

    buffer: str
    dtype: DType
    index: Index
    unit: int
    swapped: bool = False
    #: For a listed buffer, which array of the list.
    piece: Index | None = None

    def stride(self, loop: Var) -> int | None:
        """The bytes that one step of `loop` moves this access, or None if no one number says so."""
        if self.piece is not None and loop in self.piece.variables():
            return None
        if not self.index.is_linear and any(loop in q.numerator.variables() for q in self.index.quotients()):
            return None
        return self.index.terms.get(loop, 0) * self.unit

    def map_indices(self, change: Callable[[Index], Index]) -> "Access":
        piece = None if self.piece is None else change(self.piece)
        return Access(self.buffer, self.dtype, change(self.index), self.unit, self.swapped, piece)


# The body of a kernel is a graph of expressions, which are compared by identity.


@dataclass(frozen=True, slots=True, eq=False)
class Load:
    access: Access

    @property
    def dtype(self) -> DType:
        return self.access.dtype


@dataclass(frozen=True, slots=True, eq=False)
class Constant:
    dtype: DType
    #: The element's bytes, read as a little-endian number.
    bits: int


@dataclass(frozen=True, slots=True, eq=False)
class Iota:
    """The value of an index, as a number."""

    index: Index

    @property
    def dtype(self) -> DType:
        return I64


@dataclass(frozen=True, slots=True, eq=False)
class Gather:
    """A load whose index has one more `variable`. It takes the value of `position`, clamped to its range."""

    access: Access
    variable: Var
    position: "Expression"

    @property
    def dtype(self) -> DType:
        return self.access.dtype


@dataclass(frozen=True, slots=True, eq=False)
class Apply:
    op: ScalarOp
    operands: tuple["Expression", ...]
    dtype: DType


@dataclass(frozen=True, slots=True, eq=False)
class Fold:
    """A reduction of `operand` over inner loops. All the folds of a kernel have the same ones."""

    reduction: Reduction
    loops: tuple[Var, ...]
    operand: "Expression"
    dtype: DType
    #: The number that a positional reduction returns for each element. It survives any reordering of the loops.
    position: Index | None = None

    @property
    def count(self) -> int:
        return prod(loop.extent for loop in self.loops)


@dataclass(frozen=True, slots=True, eq=False)
class Scan:
    """The reduction of `operand` over the kernel's serial steps so far, this one included. Floats run in float64."""

    reduction: Reduction
    operand: "Expression"
    dtype: DType


Expression = Load | Constant | Iota | Gather | Apply | Fold | Scan


def operands_of(node: Expression) -> tuple[Expression, ...]:
    if isinstance(node, Apply):
        return node.operands
    if isinstance(node, (Fold, Scan)):
        return (node.operand,)
    return (node.position,) if isinstance(node, Gather) else ()


def walk(*roots: Expression, into_folds: bool = True) -> list[Expression]:
    """Every node of some expressions once, operands first."""
    order: dict[Expression, None] = {}

    def visit(node: Expression) -> None:
        if node not in order:
            for operand in operands_of(node) if into_folds or not isinstance(node, Fold) else ():
                visit(operand)
            order[node] = None

    for root in roots:
        visit(root)
    return list(order)


def free_variables(*roots: Expression) -> dict[Expression, set[Var]]:
    """For every node, the loops that change its value. A scan's serial loops are not counted."""
    free: dict[Expression, set[Var]] = {}
    for node in walk(*roots):
        found: set[Var] = set()
        for operand in operands_of(node):
            found |= free[operand]
        if isinstance(node, (Load, Gather)):
            own = node.access.index.variables() | (node.access.piece.variables() if node.access.piece else set())
            found |= own - {node.variable} if isinstance(node, Gather) else own
        elif isinstance(node, Iota):
            found = node.index.variables()
        elif isinstance(node, Fold):
            found -= set(node.loops)
        free[node] = found
    return free
