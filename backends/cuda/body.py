"""The body of a kernel at the points of a thread's tile. Every skeleton reads and computes through this."""

from collections.abc import Iterator, Sequence

from einc.ir.index import Var
from einc.ir.kernels import Expression, Fold, Gather, Iota, Load, walk

from ..llvm.accumulators import State
from ..llvm.builder import INT64, Value
from ..llvm.scalars import Number
from ..llvm.serial import clamp
from .geometry import Offsets, Tile, points, steady_part
from .packing import Raw, decode, encode
from .thread import Cursor, Point, Thread, shifted


def leaves_of(*roots: Expression) -> Iterator[Load | Gather | Iota]:
    """What some expressions read, apart from what their folds do. A gather comes after all that its position reads."""
    return (node for node in walk(*roots, into_folds=False) if isinstance(node, (Load, Gather, Iota)))


class Element:
    """One point of the loops, with what has been read there so far."""

    def __init__(self, thread: Thread, corner: Point, offsets: Offsets) -> None:
        self.thread, self.corner, self.offsets = thread, corner, offsets
        self.loaded: dict[Expression, Raw] = {}
        #: The results of folds, or the running result of a scan.
        self.totals: dict[Expression, Number] = {}

    def _leaves(self, root: Expression) -> dict[int, Number]:
        leaves = {id(node): number for node, number in self.totals.items()}
        for node in leaves_of(root):
            if isinstance(node, Iota):
                index = self.thread.numbers.index(node.index, shifted(self.corner, self.offsets))
                leaves[id(node)] = (self.thread.function.value(index).resize(INT64, signed=True),)
            elif node in self.loaded:
                leaves[id(node)] = decode(self.loaded[node], node.access)
        return leaves

    def number(self, node: Expression) -> Number:
        return self.thread.scalars.evaluate(node, self._leaves(node), function=self.thread.function)

    def stored(self, node: Expression) -> Raw:
        """The bytes to store for a node. A copied element passes as it is, even if it is opaque."""
        store = self.thread.kernel.store
        if isinstance(node, (Load, Gather)) and node.access.swapped == store.swapped:
            return self.loaded[node]
        return encode(self.thread.scalars.result(node, self._leaves(node), function=self.thread.function), store)

    def clamped(self, position: Expression, variable: Var) -> Value:
        """The value that a position gives its variable, as an index."""
        (number,), thread = self.number(position), self.thread
        extent = thread.index(thread.numbers.size(variable.extent)).resize(INT64)
        return clamp(number, extent).resize(thread.index_type)

    def folded_into(self, group: State, fold: Fold) -> State:
        thread, position = self.thread, None
        if fold.position is not None:
            index = thread.numbers.index(fold.position, shifted(self.corner, self.offsets))
            position = thread.index(index).resize(INT64)
        return thread.accumulator(fold).step(group, self.number(fold.operand), position)


class Elements:
    """The points of a tile, in the order of `geometry.points`."""

    def __init__(self, thread: Thread, corner: Point, tile: Tile) -> None:
        self.thread, self.corner, self.tile = thread, corner, tile
        self._elements = [Element(thread, corner, offsets) for offsets in points(tile)]

    def __iter__(self) -> Iterator[Element]:
        return iter(self._elements)

    def read(self, *roots: Expression) -> "Elements":
        """Load whatever some expressions need and is not here yet, in vectors where the schedule allows."""
        for node in leaves_of(*roots):
            if not isinstance(node, Iota) and node not in self._elements[0].loaded:
                for element, raw in zip(self._elements, self._load(node)):
                    element.loaded[node] = raw
        return self

    def _load(self, node: Load | Gather) -> Sequence[Raw]:
        thread, number = self.thread, self.thread.access_numbers[node]
        if isinstance(node, Load):
            return Cursor(thread, number, self.corner).load(self.tile)
        # One cursor serves all the elements that have the same position.
        steady = steady_part(self.tile, node)
        groups: dict[tuple[int, ...], list[Element]] = {}
        for element in self._elements:
            key = tuple(step for loop, step in element.offsets.items() if loop not in steady)
            groups.setdefault(key, []).append(element)
        found: dict[Element, Raw] = {}
        for group in groups.values():
            first = group[0]
            corner = {**shifted(self.corner, first.offsets), node.variable: first.clamped(node.position, node.variable)}
            found |= zip(group, Cursor(thread, number, corner).load(steady))
        return [found[element] for element in self._elements]

    def write(self) -> None:
        """Compute the kernel's value at each point, and store it."""
        value = self.thread.kernel.value
        Cursor(self.thread, 0, self.corner).store(self.tile, [element.stored(value) for element in self.read(value)])


#: A thread's tiles in one round of a pass along a row, each with whether it lies inside the row.
Round = list[tuple[Value, Elements]]
