"""Emits a kernel of rows: one pass of a team over its row for each fold, and a last one that writes.

Every thread of a block takes every step, because they shuffle. One that has no element there takes the
last again and drops it. A kernel with a fold is never in place, so that is harmless.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from einc.ir.index import Var
from einc.ir.kernels import Expression, Fold
from einc.passes.classify import row_loops

from ..llvm.accumulators import State
from ..llvm.builder import Carry, Value
from ..llvm.scalars import Number
from .body import Elements, Round
from .geometry import WARP, WORD_BYTES, readers, within
from .schedule_rows import written_loops
from .teams import Team, chosen, word_count
from .thread import Thread


def emit_rows(thread: Thread) -> None:
    row, shared = _Row(thread), thread.shared
    for fold in thread.kernel.folds:
        state = row.fold(fold)
        row.totals[fold] = thread.finish(fold, row.team.total(state, thread.accumulator(fold).merge, shared))
        shared += row.team.size // WARP * word_count(state) * WORD_BYTES
    row.write()


class _Row:
    def __init__(self, thread: Thread) -> None:
        self.thread, self.team = thread, Team.of(thread, thread.options["team"])
        number, rows = self.team.in_grid(thread.block), thread.argument("tiles")
        self.exists = number < rows
        self.corner = thread.corner(number.intrinsic("smin", rows - 1), row_loops(thread.kernel))
        self.totals: dict[Expression, Number] = {}
        #: The only round of the folds, if the row is held.
        self.held: Round = []

    @contextmanager
    def rounds(self, loops: Sequence[Var], count: Value, unroll: int, carry: Carry | None = None) -> Iterator[Round]:
        """A pass over `count` tiles of some loops."""
        thread, size = self.thread, self.team.size

        def round_from(first: Value) -> Round:
            steps = [first + turn * size for turn in range(unroll)]
            corners = (thread.corner(step.intrinsic("smin", count - 1), loops) for step in steps)
            tiles = [Elements(thread, {**self.corner, **at}, within(thread.tile, loops)) for at in corners]
            return [(step < count, elements) for step, elements in zip(steps, tiles)]

        member = thread.index(self.team.member)
        if "held" in thread.options:
            yield round_from(member)
        else:
            with thread.function.guarded_loop(member, count, unroll * size, carry) as first:
                yield round_from(first)

    def read(self, tiles: Round, root: Expression) -> None:
        for _, elements in tiles:
            for element in elements:
                element.totals |= self.totals
            elements.read(root)

    def fold(self, fold: Fold) -> State:
        """This thread's share of a fold."""
        thread, accumulator = self.thread, self.thread.accumulator(fold)
        total = Carry(accumulator.empty(thread.function))
        with self.rounds(fold.loops, thread.argument("steps"), thread.options["unroll"], total) as tiles:
            if "held" in thread.options:
                tiles = self.held = self.held or tiles
            self.read(tiles, fold.operand)
            group = accumulator.start(thread.function)
            for inside, elements in tiles:
                grown = group
                for element in elements:
                    grown = element.folded_into(grown, fold)
                group = chosen(inside, grown, group)
            wide = accumulator.widen(group)
            total.values = wide if self.held else accumulator.merge(total.values, wide)
        return total.values

    def write(self) -> None:
        thread, kernel = self.thread, self.thread.kernel
        with self.rounds(written_loops(kernel), thread.argument("writes"), thread.options["write_unroll"]) as tiles:
            self._reuse_held(tiles)
            self.read(tiles, kernel.value)
            for inside, elements in tiles:
                with thread.function.when(self.exists & inside):
                    elements.write()

    def _reuse_held(self, tiles: Round) -> None:
        """LLVM then sees that what a fold computed from these registers need not be computed again."""
        loads = readers(self.thread.kernel)
        for number, load in loads.items():
            if twin := self.thread.options.get(f"twin{number}"):
                for (_, elements), (_, held) in zip(tiles, self.held):
                    for element, original in zip(elements, held):
                        element.loaded[load] = original.loaded[loads[twin]]
