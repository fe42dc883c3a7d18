"""The body of a kernel on the points of a tile. Every skeleton reads and computes through this."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache, partial

from einc.ir.index import Index, Var
from einc.ir.kernels import Access, Apply, Constant, Expression, Fold, Gather, Iota, Load, Scan, operands_of
from einc.ir.scalars import CAST
from einc.ir.types import U8, U16

from ..llvm.builder import INT64, Value
from ..llvm.quotients import as_product
from ..llvm.scalars import Number
from ..llvm.serial import clamp
from .nest import Corner, Nest
from .vectors import Point, Row, Window

#: Where a node's value has been put for the tile at a corner.
Kept = Mapping[Expression, Callable[[Corner], Window]]

#: The results of folds, for any points.
Totals = Callable[[Fold, Sequence[Point]], Number]


class Body:
    """A tile's points come in groups. A node has a number for each group, with a lane for each point."""

    def __init__(
        self, nest: Nest, groups: Sequence[Sequence[Point]], totals: Totals | None = None, kept: Kept | None = None
    ) -> None:
        self.nest, self.groups, self.totals, self.kept = nest, groups, totals, kept or {}
        self.known: dict[Expression, list[Number]] = {}

    def fork(self) -> "Body":
        """For code that may be skipped or is emitted twice: what it learns is not known outside it."""
        body = Body(self.nest, self.groups, self.totals, self.kept)
        body.known = dict(self.known)
        return body

    def hoist(self, roots: Sequence[Expression], corner: Corner, loops: Collection[Var]) -> None:
        """Compute now whatever the loops that are about to open do not change."""
        varying = {loop for loop in loops if not self.nest.is_whole(loop)}
        for node in self._down_to(roots, lambda node: varying.isdisjoint(self.nest.free[node])):
            if varying.isdisjoint(self.nest.free[node]) and not isinstance(node, Constant):
                self.values(node, corner)

    def values(self, node: Expression, corner: Corner) -> list[Number]:
        if node not in self.known:
            self.known[node] = self._evaluate(self.nest.scalars.evaluate, node, corner)
        return self.known[node]

    def elements(self, fold: Fold, corner: Corner) -> list[Number]:
        """What a fold takes in."""
        return self._evaluate(partial(self.nest.scalars.evaluate, any_nan=True), fold.operand, corner)

    def results(self, node: Expression, corner: Corner) -> list[Number]:
        """The values as they are stored."""
        return self._evaluate(self.nest.scalars.result, node, corner)

    def _evaluate(self, how: Callable[..., Number], root: Expression, corner: Corner) -> list[Number]:
        leaves = [node for node in self._down_to([root], lambda node: False) if not isinstance(node, Constant)]
        for node in leaves:
            if node not in self.known:
                self.known[node] = self._read(node, corner)
        return [
            how(root, {id(node): self.known[node][n] for node in leaves}, len(points), self.nest.function)
            for n, points in enumerate(self.groups)
        ]

    def _down_to(self, roots: Sequence[Expression], is_far_enough: Callable[[Expression], bool]) -> list[Expression]:
        """The nodes where a descent from the roots ends: at the latest, those that are known or are read."""
        seen, ends, pending = set[Expression](), [], list(reversed(roots))
        while pending:
            if (node := pending.pop()) not in seen:
                seen.add(node)
                is_read = isinstance(node, (Gather, Fold, Scan)) or node in self.kept or not operands_of(node)
                if is_read or node in self.known or is_far_enough(node) or self._as_product(node):
                    ends.append(node)
                else:
                    pending += reversed(operands_of(node))
        return ends

    def _as_product(self, node: Expression) -> tuple[Expression, float, float] | None:
        return as_product(node) if self.nest.processor.native_fma else None

    def _read(self, node: Expression, corner: Corner) -> list[Number]:
        nest = self.nest
        if node in self.kept:
            return nest.vectors.load(self.kept[node](corner), self.groups)
        if product := self._as_product(node):
            operand, high, low = product
            return [(x.intrinsic("fma", high, x * low),) for (x,) in self.values(operand, corner)]
        match node:
            case Load(access):
                return nest.vectors.load(nest.window(access, corner), self.groups)
            case Gather(access, variable, position):
                return nest.vectors.load(self.picked(access, variable, position, corner), self.groups)
            case Iota(index):
                return [(self.index(index, corner, points),) for points in self.groups]
        assert isinstance(node, Fold) and self.totals, "a skeleton gives the results of its folds and its scan"
        return [self.totals(node, points) for points in self.groups]

    def index(self, index: Index, corner: Corner, points: Sequence[Point]) -> Value:
        """The value of an index at some points, as a vector."""
        function, arguments, type = self.nest.function, self.nest.arguments, INT64[len(points)]
        if not index.is_linear:
            steps = {loop: function.constant(type, [p.get(loop, 0) for p in points]) for loop in index.variables()}
            loops = (loop for loop in self.nest.kernel.all_loops if loop in steps)
            at = {loop: steps[loop] + function.value(corner.get(loop, 0)).splat(len(points)) for loop in loops}
            vector: Value = index.evaluate(at)
            return vector
        vector = function.value(arguments.index(index, corner)).splat(len(points))
        for loop in self.nest.kernel.all_loops:
            if loop in index.terms and any(offsets := [point.get(loop, 0) for point in points]):
                stride = function.value(arguments.size(index.terms[loop])).splat(len(points))
                vector += stride * function.constant(type, offsets)
        return vector

    def picked(self, access: Access, variable: Var, position: Expression, corner: Corner) -> Window:
        """The tile of a gather or a scatter. Points that have one position still lie together, and move as vectors."""
        nest, moving = self.nest, self.nest.free[position]
        extent = nest.function.value(nest.arguments.size(variable.extent))
        if _is_short_number(position):  # each is read quicker than a vector of them is taken apart

            def at(row: Row) -> Value:
                return clamp(Body(nest, [[dict(row)]]).values(position, corner)[0][0].lane(0), extent)

        else:
            positions = [clamp(x, extent.splat(x.type.lanes)) for (x,) in self.values(position, corner)]
            places = [(point, x, n) for points, x in zip(self.groups, positions) for n, point in enumerate(points)]
            lanes = {_along(moving, point): partial(vector.lane, n) for point, vector, n in reversed(places)}

            def at(row: Row) -> Value:
                return lanes[row]()

        @cache
        def start(row: Row) -> Callable[[Row], Value]:
            return nest.window(access, corner | {variable: at(row)}).address

        fixed = {loop: stride for loop, stride in nest.fixed_strides(access).items() if loop not in moving}
        return Window(access.dtype, access.swapped, fixed, lambda row: start(_along(moving, dict(row)))(row))


def _is_short_number(position: Expression) -> bool:
    """Whether it is an unsigned number of one or two bytes straight from memory, as a table's index is."""
    match position:
        case Apply(op, (Load() as load,)):
            return op is CAST and load.dtype in (U8, U16)
    return False


def _along(loops: Collection[Var], point: Point) -> Row:
    return tuple(sorted((loop, n) for loop, n in point.items() if n and loop in loops))
