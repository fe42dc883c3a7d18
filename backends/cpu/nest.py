"""The loops that every kernel shares: over blocks, and over the tiles of a block."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, reduce
from itertools import product
from operator import and_, or_

from einc.ir.index import Param, Var
from einc.ir.kernels import Access, Expression, Kernel, Scan, free_variables, walk

from ..llvm.arguments import Arguments
from ..llvm.builder import INT16, INT64, POINTER, VOID, Carry, Module, Size, Value
from ..llvm.scalars import Number, Scalars
from .geometry import Geometry
from .machine import Processor
from .vectors import Point, Row, Vectors, Window

#: The corner of a tile: the value of each loop around it, outermost first.
Corner = dict[Var, Size]

#: A body is evaluated on up to this many points at once. Longer vectors would hold all their registers at one time.
_MOST_LANES = 64


def points_of(box: Mapping[Var, int]) -> list[Point]:
    """The points of a box, with its last loop the fastest."""
    return [dict(zip(box, steps)) for steps in product(*map(range, box.values()))]


class Nest:
    """One function with the kernels' ABI, and what is known inside the block that it is working on.

        void name(void **buffers, int64_t *arguments, int64_t begin, int64_t end, void *workspace)

    It does the blocks from `begin` to `end`. `buffers` has the address of each of `kernel.buffers`,
    or for a list the address of a table of addresses, and then that of the scratch memory.
    """

    def __init__(self, module: Module, name: str, kernel: Kernel, processor: Processor) -> None:
        width = 8 * processor.vector_bytes
        attributes = f'nounwind "min-legal-vector-width"="{width}" "prefer-vector-width"="{width}"'
        self.function = function = module.define(
            name, VOID, suffix=attributes, buffers=POINTER, arguments=POINTER, begin=INT64, end=INT64, workspace=POINTER
        )
        function.hoists = True
        buffers, numbers, self.begin, self.end, self.workspace = function.parameters
        self.kernel, self.processor = kernel, processor
        self.arguments = Arguments(
            {p.name: function.load(INT64, numbers + 8 * n, 8) for n, p in enumerate(kernel.parameters)}
        )
        self.geometry = Geometry(kernel, self.arguments.size)
        self.bases = {name: function.load(POINTER, buffers + 8 * n, 8) for n, name in enumerate(kernel.buffers)}
        self.scratch = function.load(POINTER, buffers + 8 * len(self.bases), 8)
        self.vectors = Vectors(function, processor)
        self.scalars = Scalars(processor.native_half, processor.native_fma)
        #: The range of each loop in the current block.
        self.start: Corner = dict.fromkeys(kernel.all_loops, 0)
        self.stop: Corner = {loop: self.arguments.size(loop.extent) for loop in kernel.all_loops}
        #: For each open loop, how many steps of the current tile the one before it has done.
        self._overlaps: dict[Var, Value] = {}
        #: For each node, the loops that change its value.
        self.free = _changing_loops(kernel)

    def is_whole(self, loop: Var) -> bool:
        """Whether one tile holds the whole loop, so that it needs no code."""
        return not isinstance(loop.extent, Param) and self.geometry.tile[loop] == loop.extent

    def takes_one_step(self, loop: Var, size: int) -> bool:
        """Whether every block is known to hold just so much of a loop."""
        block = self.geometry.block[loop]
        may_grow = self.geometry.slack(loop) and not self.is_whole(loop)
        return isinstance(block, int) and block == size and not may_grow

    @contextmanager
    def blocks(self, loops: Sequence[Var]) -> Iterator[Value]:
        """Visit this call's blocks, whose numbers count through `loops` with the last the fastest."""
        function, geometry = self.function, self.geometry
        counts = {loop: geometry.blocks_along(loop) for loop in loops}
        counts = {loop: count for loop, count in counts.items() if isinstance(count, Value) or count > 1}
        with function.loop(self.begin, self.end) as number:
            rest = number
            for position, (loop, count) in reversed(list(enumerate(counts.items()))):
                outer = rest // count if position else rest
                start: Size = (rest - outer * count if position else rest) * geometry.block[loop]
                extent, rest = self.stop[loop], outer
                stop, size = function.value(start + geometry.block[loop]), geometry.tile[loop]
                # The last block holds a whole tile. It steps back for that, unless no point may run twice.
                if geometry.slack(loop):
                    self.start[loop], self.stop[loop] = start, (stop > extent - size).select(extent, stop)
                else:
                    steps_back = loop in self.kernel.loops and size > 1
                    self.start[loop] = function.minimum(start, extent - size) if steps_back else start
                    self.stop[loop] = function.minimum(stop, extent)
            yield number

    @contextmanager
    def tiles(
        self,
        loops: Sequence[Var],
        carry: Carry | None = None,
        before: Callable[[Corner, Sequence[Var]], None] | None = None,
    ) -> Iterator[Corner]:
        """Visit the block's tiles. A ragged last tile steps back, and does a few elements a second time.

        `before` is called ahead of each loop, with the corner so far and the loops that are still to open.
        """
        corner: Corner = {}
        with ExitStack() as stack:
            for position, loop in enumerate(loops):
                size = self.geometry.tile[loop]
                if self.takes_one_step(loop, size):
                    corner[loop] = self.start[loop]
                    continue
                if before:
                    before(corner, loops[position:])
                last = self.stop[loop] - size if size > 1 else None
                counter = stack.enter_context(self.function.loop(self.start[loop], self.stop[loop], size, carry))
                corner[loop] = counter if last is None else self.function.minimum(counter, last)
                if self.geometry.slack(loop):
                    self._overlaps[loop] = counter - corner[loop]
            yield corner

    def unless_done(self, points: Sequence[Point], new: Number, old: Number) -> Number:
        """`new`, but `old` at the points that the tile before this one has done.

        Only a last tile takes the branch. Without it LLVM makes every store a masked one, which is slow on AMD's CPUs.
        """
        if not self._overlaps:
            return new
        type = new[0].bits.type if new[0].type.bits > INT16.bits else INT16[len(points)]
        with self.function.when(reduce(or_, self._overlaps.values()).differs(0), chosen := Carry(new), unlikely=True):
            is_new = [
                self.function.constant(type, [point[loop] for point in points])
                >= overlap.resize(type[0]).splat(len(points))
                for loop, overlap in self._overlaps.items()
            ]
            chosen.values = tuple(reduce(and_, is_new).select(a, b) for a, b in zip(new, old))
        return tuple(chosen.values)

    def in_groups(self, points: Sequence[Point]) -> list[Sequence[Point]]:
        """The points in runs whose lengths are powers of two, but for a last one that is shorter than a chunk."""
        groups, rest = [], points
        while rest:
            count = min(_MOST_LANES, 1 << len(rest).bit_length() - 1) if len(rest) > 4 else len(rest)
            groups.append(rest[:count])
            rest = rest[count:]
        return groups

    @property
    def nesting(self) -> Sequence[Var]:
        """The parallel loops inside a block, outermost first."""
        kept = self.geometry.kept
        inner = kept[len(kept) - self.geometry.options.get("follow_input", 0) :]
        order = [loop for loop in self.kernel.loops if loop not in inner] + inner
        return [loop for loop in order if loop not in self.geometry.repeats]

    def fixed_strides(self, access: Access) -> dict[Var, int]:
        strides = {loop: access.stride(loop) for loop in self.kernel.all_loops}
        known = (loop for loop in strides if not isinstance(access.index.coefficient(loop), Param))
        return {loop: stride for loop in known if (stride := strides[loop]) is not None}

    def slowest_first(self, loops: Iterable[Var], access: Access) -> list[Var]:
        """The order in which an access has a tile's elements, as far as the machine code may know."""
        fixed = self.fixed_strides(access)
        return sorted(loops, key=lambda loop: abs(fixed.get(loop, 0)) or 1 << 64, reverse=True)

    def stride(self, access: Access, loop: Var) -> Size:
        return self.arguments.size(access.index.coefficient(loop)) * access.unit

    def address(self, access: Access, corner: Corner) -> Value:
        base = self.bases[access.buffer]
        if access.piece is not None:
            base = self.function.load(POINTER, base + self.arguments.index(access.piece, corner) * 8, 8)
        if not access.index.is_linear:
            return base + self.arguments.index(access.index, corner) * access.unit
        # One term at a time, outermost loop first, so that each loop computes only its own.
        base += self.arguments.size(access.index.offset) * access.unit
        for loop, at in corner.items():
            if loop in access.index.terms and (isinstance(at, Value) or at):
                base += at * self.stride(access, loop)
        return base

    def window(self, access: Access, corner: Corner) -> Window:
        """The tile at `corner`. A loop that is missing from it is at 0."""

        @cache
        def address(row: Row) -> Value:
            if not row or any(access.stride(loop) is None for loop, _ in row):
                return self.address(access, corner | {loop: corner.get(loop, 0) + n for loop, n in row})
            return address(()) + sum(self.stride(access, loop) * n for loop, n in row)

        return Window(access.dtype, access.swapped, self.fixed_strides(access), address)

    def prefetch(self, corner: Corner, points: Sequence[Point], loads: Sequence[Access]) -> None:
        arguments, rows = self.geometry.arguments, self.geometry.options.get("rows")
        if "prefetch" not in arguments:
            return
        ahead = self.function.value(arguments["prefetch"])
        if rows:
            loop = self.kernel.loops[rows - 1]
            turning = self.function.value(self.stop[loop] - arguments["turn"]) <= corner[loop]
            ahead = turning.select(arguments["wrap"], ahead)
        most = max((len(load.index.terms) for load in loads), default=0)
        for load in loads:
            # The others are read many times, and stay in the cache.
            if len(load.index.terms) == most and load not in self.geometry.followers:
                self.vectors.prefetch(self.window(load, corner), points, ahead)


def _changing_loops(kernel: Kernel) -> dict[Expression, set[Var]]:
    free = free_variables(kernel.value, *([kernel.scatter.position] if kernel.scatter else []))
    for node in kernel.nodes if kernel.serial and not kernel.scatter else ():
        if any(isinstance(below, Scan) for below in walk(node)):
            free[node] = free[node] | set(kernel.serial)
    return free
