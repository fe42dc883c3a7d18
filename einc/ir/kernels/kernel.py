"""A kernel: a nest of loops around one store."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from math import prod

from ..index import Index, Param, Var
from .body import Access, Apply, Constant, Expression, Fold, Gather, Iota, Load, Scan, walk
from .schedules import Schedule


@dataclass(frozen=True, slots=True)
class Scatter:
    """A store's index has one more `variable`, as a gather's has. With `adds` the value is added to what is there."""

    variable: Var
    position: Expression
    adds: bool


@dataclass(frozen=True, slots=True)
class Kernel:
    """For every point of `loops` in any order, and inside them of `serial` in order: store `value` to `store`."""

    loops: tuple[Var, ...]
    store: Access
    value: Expression
    schedule: Schedule | None = None
    #: Only a scan and a scatter have these, and neither has a fold.
    serial: tuple[Var, ...] = ()
    scatter: Scatter | None = None

    # Every pass asks for these, so they are found once.
    nodes: list[Expression] = field(init=False, repr=False, compare=False)
    folds: list[Fold] = field(init=False, repr=False, compare=False)
    loads: list[Access] = field(init=False, repr=False, compare=False)
    gathers: list[Gather] = field(init=False, repr=False, compare=False)
    #: The parallel loops, then those of the folds or the serial ones.
    all_loops: tuple[Var, ...] = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        nodes = walk(self.scatter.position, self.value) if self.scatter else walk(self.value)
        folds = [node for node in nodes if isinstance(node, Fold)]
        object.__setattr__(self, "nodes", nodes)
        object.__setattr__(self, "folds", folds)
        object.__setattr__(self, "loads", [node.access for node in nodes if isinstance(node, Load)])
        object.__setattr__(self, "gathers", [node for node in nodes if isinstance(node, Gather)])
        object.__setattr__(self, "all_loops", self.loops + (folds[0].loops if folds else self.serial))

    @property
    def fold(self) -> Fold | None:
        """The first fold, which needs no other."""
        return self.folds[0] if self.folds else None

    @property
    def inner_loops(self) -> tuple[Var, ...]:
        return self.all_loops[len(self.loops) :]

    @property
    def picked(self) -> tuple[Var, ...]:
        """The variables whose values come from the data."""
        return tuple(dict.fromkeys(node.variable for node in (*self.gathers, self.scatter) if node))

    @property
    def variables(self) -> tuple[Var, ...]:
        return self.all_loops + self.picked if self.gathers or self.scatter else self.all_loops

    @property
    def accesses(self) -> list[Access]:
        """The store, then the loads and gathers in the order of the body."""
        return [self.store, *(node.access for node in self.nodes if isinstance(node, (Load, Gather)))]

    @property
    def buffers(self) -> list[str]:
        """The buffers in the order that compiled code receives them: the output first."""
        return list(dict.fromkeys(access.buffer for access in self.accesses))

    @property
    def in_place(self) -> bool:
        """Each point reads the element that it writes, so no point may run twice."""
        return self.store in self.loads

    @property
    def indices(self) -> list[Index]:
        found: list[Index | None] = []
        for access in self.accesses:
            found += [access.index, access.piece]
        found += [fold.position for fold in self.folds]
        found += [node.index for node in self.nodes if isinstance(node, Iota)]
        return [index for index in found if index is not None]

    @property
    def parameters(self) -> list[Param]:
        """The run-time arguments, in the order that compiled code receives them."""
        variables = self.variables
        numbers = [variable.extent for variable in variables]
        for index in self.indices:
            numbers += [*map(index.coefficient, variables), index.offset]
        if self.schedule:
            numbers += [*self.schedule.block.values(), *self.schedule.arguments.values()]
        return list({number.name: number for number in numbers if isinstance(number, Param)}.values())

    def footprint(self, access: Access) -> int:
        """The bytes that an access touches, if it touches none twice along the loops that move it."""
        picks = not access.index.terms.keys().isdisjoint(self.picked) if self.gathers or self.scatter else False
        moving = (loop.extent for loop in self.all_loops if picks or access.stride(loop) != 0)
        return access.dtype.itemsize * prod(moving)

    def with_loops(
        self,
        loops: tuple[Var, ...],
        inner: tuple[Var, ...],
        change: Callable[[Index], Index] | None = None,
        *,
        change_access: Callable[[Access], Access] | None = None,
        picked: Mapping[Var, Var] | None = None,
    ) -> "Kernel":
        """This kernel over other loops, with `change` applied to every index, or `change_access` to every access."""
        index, renamed = change or (lambda index: index), picked or {}
        access = change_access or (lambda access: access.map_indices(change) if change else access)
        new: dict[Expression, Expression] = {}
        for node in self.nodes:
            match node:
                case Load():
                    new[node] = Load(access(node.access))
                case Apply():
                    new[node] = Apply(node.op, tuple(new[operand] for operand in node.operands), node.dtype)
                case Fold():
                    position = node.position and index(node.position)
                    new[node] = Fold(node.reduction, inner, new[node.operand], node.dtype, position)
                case Scan():
                    new[node] = Scan(node.reduction, new[node.operand], node.dtype)
                case Gather():
                    variable = renamed.get(node.variable, node.variable)
                    new[node] = Gather(access(node.access), variable, new[node.position])
                case Iota():
                    new[node] = Iota(index(node.index))
                case Constant():
                    new[node] = node
        if scatter := self.scatter:
            scatter = Scatter(renamed.get(scatter.variable, scatter.variable), new[scatter.position], scatter.adds)
        return Kernel(loops, access(self.store), new[self.value], self.schedule, () if self.folds else inner, scatter)

    def with_replaced(self, old: Mapping[Var, tuple[Var, ...]], change: Callable[[Index], Index]) -> "Kernel":
        """This kernel with each loop in `old` giving its place to zero or more others."""

        def swap(loops: tuple[Var, ...]) -> tuple[Var, ...]:
            return tuple(new for loop in loops for new in old.get(loop, (loop,)))

        return self.with_loops(swap(self.loops), swap(self.inner_loops), change)
