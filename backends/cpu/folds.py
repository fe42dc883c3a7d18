"""The skeleton of both reduction classes.

    for each block:
        for each group of steps of the fold:
            for each tile of outputs:
                fold the group in registers, and merge it into the tile's slot of the strip
        for each tile of outputs:
            join its lanes, finish and store

A fold of a single group needs no strip. Where lanes lie along the fold, the two inner loops change places, so that
each row is read to its end. An output meets its groups in the same order either way, which `FoldOrder` describes.
"""

from collections.abc import Sequence

from einc.ir.index import Var
from einc.ir.kernels import Fold

from ..llvm.accumulators import State
from ..llvm.builder import Value
from .body import Body
from .folding import Folding, StateCarry
from .nest import Corner, Nest
from .output import output_for
from .strips import load_state, slots, store_state


class FoldEmitter:
    def __init__(self, nest: Nest, fold: Fold) -> None:
        self.nest, self.fold, self.function, self.geometry = nest, fold, nest.function, nest.geometry
        self.folding, self.output = Folding(nest, [fold], nest.kernel.loops), output_for(nest)
        self.body, self.walk, self.empty = Body(nest, self.folding.groups), self.folding.walk, self.folding.empty()

    def emit(self) -> None:
        nest, geometry = self.nest, self.geometry
        strip_bytes, stage_bytes = geometry.strip_bytes, geometry.stage_layout()[1]
        with nest.blocks([*geometry.kept, *geometry.cut]) as number, self.output.block():
            if not geometry.options.get("strip"):
                with nest.tiles(nest.nesting, before=self._hoist) as corner:
                    span = (nest.start[self.walk], nest.stop[self.walk]) if self.walk else (0, 1)
                    self._store(corner, self.folding.group(self.body, corner, *span))
            elif geometry.cut:
                self._accumulate(nest.scratch + number * strip_bytes)
            else:
                self._accumulate(nest.workspace + stage_bytes)
                with slots(nest, nest.workspace + stage_bytes) as (corner, slot):
                    self._store(corner, load_state(self.empty, slot))
        self.output.close()

    def emit_join(self) -> None:
        """The second function of a split fold: merge the strips of each block's pieces, in order."""
        nest, pieces, strip_bytes = self.nest, self.geometry.pieces, self.geometry.strip_bytes
        with (
            nest.blocks(self.geometry.kept) as number,
            slots(nest, nest.scratch + number * pieces * strip_bytes) as (corner, slot),
        ):
            total = StateCarry(self.empty)
            with self.function.loop(0, pieces, carry=total) as piece:
                total.state = self.folding.merge(total.state, load_state(self.empty, slot + piece * strip_bytes))
            self._store(corner, total.state)
        self.output.close()

    def _hoist(self, corner: Corner, loops: Sequence[Var]) -> None:
        self.body.hoist([self.fold.operand], corner, [*loops, *self.fold.loops])

    def _accumulate(self, strip: Value) -> None:
        assert self.walk, "a fold with a strip has a loop to walk"
        nest, function = self.nest, self.function
        with slots(nest, strip) as (_, slot):
            store_state(self.empty, slot)
        span, stop = self.geometry.arguments["group"] * self.geometry.lanes, nest.stop[self.walk]

        def fold_group(corner: Corner, slot: Value, start: Value) -> None:
            group = self.folding.group(self.body, corner, start, function.minimum(start + span, stop))
            store_state(self.folding.merge(load_state(self.empty, slot), group), slot)

        with nest.tiles(self.geometry.walked[:-1]) as outer:
            if self.geometry.lanes > 1:
                with slots(nest, strip) as (corner, slot), function.loop(nest.start[self.walk], stop, span) as start:
                    fold_group(outer | corner, slot, start)
            else:
                with function.loop(nest.start[self.walk], stop, span) as start, slots(nest, strip) as (corner, slot):
                    fold_group(outer | corner, slot, start)

    def _store(self, corner: Corner, state: State) -> None:
        outputs, (total,) = self.folding.finish(state)
        body = Body(self.nest, [outputs], lambda fold, points: self.folding.spread(outputs, total, fold, points))
        body.known[self.fold] = [total]
        self.nest.vectors.store(self.output.window(corner), outputs, *body.results(self.nest.kernel.value, corner))
