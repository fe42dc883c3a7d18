"""Fold a tile's elements in registers: the part that the reduction classes and the rows class share.

Each lane of a tile has an accumulator. In an outer reduction the lanes are different outputs. In
an inner one they share an output, and are joined at the end. A tile may hold both kinds.
"""

from collections import Counter
from collections.abc import Sequence
from functools import cache, reduce
from itertools import accumulate, chain, pairwise
from math import prod

from einc.ir.index import Var
from einc.ir.kernels import Apply, Fold, operands_of, walk
from einc.passes.classify import main_load

from ..llvm.accumulators import Accumulator, State, accumulator
from ..llvm.builder import Carry, Size, Type, Value, integer
from ..llvm.scalars import Number
from .body import Body, Kept
from .nest import Corner, Nest, points_of
from .stages import folded_loads
from .vectors import Point

#: Registers can hold such a state twice, as it is before and after a step.
_SMALL_STATE_BYTES = 128


class StateCarry(Carry):
    """Carries a state in pieces of a length that LLVM keeps in vector registers."""

    def __init__(self, state: State) -> None:
        self._parts, self.state = len(state), state

    @property
    def state(self) -> State:
        each, function = len(self.values) // self._parts, self.values[0].function
        starts = range(0, len(self.values), each)
        return tuple(reduce(lambda a, b: function.concatenate([a, b]), self.values[n : n + each]) for n in starts)

    @state.setter
    def state(self, state: State) -> None:
        self.values = tuple(piece for vector in state for piece in vector.powers_of_two())


class Folding:
    """Some folds that take their steps together. A state holds those of all of them, one after another."""

    def __init__(self, nest: Nest, folds: Sequence[Fold], kept: Sequence[Var]) -> None:
        """`kept` are the parallel loops that have lanes."""
        self.nest, self.folds, self.function, self.geometry = nest, folds, nest.function, nest.geometry
        self._ascends = bool(self.geometry.options.get("ascending"))
        self.accumulators = [accumulator(f, nest.scalars, nest.kernel.value, ascending=self._ascends) for f in folds]
        #: What pays in a bare fold does not among the other work of a kernel of rows.
        self._is_bare = not nest.kernel.schedule or nest.kernel.schedule.kind != "rows"
        for each in self.accumulators:
            each.adds_by_fma = self._is_bare and nest.processor.is_zen and nest.processor.native_fma
        #: The innermost loop of the fold that is left for run time.
        self.walk = self.geometry.walked[-1] if self.geometry.walked else None
        # Lanes lie in the order of the input, so that loading them takes the fewest shuffles.
        loops = nest.slowest_first([*kept, *self.geometry.walked[-1:], *self.geometry.joined], main_load(nest.kernel))
        self.lanes = points_of({loop: self.geometry.tile[loop] for loop in loops})
        unrolled = points_of({loop: loop.extent for loop in self.geometry.unrolled})
        self.groups = [[{**lane, **point} for lane in self.lanes] for point in unrolled]
        #: The nodes whose values each step leaves in memory.
        self.keeps: Kept = {}
        #: The operands that more than one of the folds needs, to be computed once.
        needs = Counter(node for fold in folds for node in walk(fold.operand, into_folds=False))
        users = [*folds, *(node for node, count in needs.items() if count == 1 and not isinstance(node, Fold))]
        self._shared = [x for user in users for x in operands_of(user) if needs[x] > 1 and isinstance(x, Apply)]
        #: The loads that each step asks ahead for.
        self.prefetched = folded_loads(folds)

    def empty(self) -> State:
        return tuple(part for each in self.accumulators for part in each.empty(self.function, len(self.lanes)))

    def merge(self, a: State, b: State) -> State:
        return tuple(part for (each, x), (_, y) in zip(self._wide(a), self._wide(b)) for part in each.merge(x, y))

    def _wide(self, state: State) -> list[tuple[Accumulator, State]]:
        return self._apart(state, [len(each.identity) for each in self.accumulators])

    def _narrow(self, state: State) -> list[tuple[Accumulator, State]]:
        return self._apart(state, [len(each.group_identity) for each in self.accumulators])

    def _apart(self, state: State, lengths: Sequence[int]) -> list[tuple[Accumulator, State]]:
        bounds = pairwise(accumulate(lengths, initial=0))
        return [(each, state[start:stop]) for each, (start, stop) in zip(self.accumulators, bounds)]

    def group(self, body: Body, corner: Corner, start: Size, stop: Size) -> State:
        """The wide state of the walked loop's steps from `start` to `stop`."""
        state = self._steps(body.fork(), corner, start, stop)
        state = tuple(part for each, group in self._narrow(state) for part in each.widen(group))
        return (state[0], self._positions(body, corner, start, stop, state[1])) if self._ascends else state

    def _positions(self, body: Body, corner: Corner, start: Size, stop: Size, numbers: Value) -> Value:
        """For each lane, the fold's position at the group's step of that number."""
        position, lanes = self.folds[0].position, self.geometry.lanes
        assert position is not None and self.walk
        stride = self.nest.arguments.size(position.coefficient(self.walk))
        first, last, stride = (self.function.value(n).splat(len(self.lanes)) for n in (start, stop - lanes, stride))
        at = (first + numbers * lanes).intrinsic("smin", last)
        return body.index(position, corner | {self.walk: 0}, self.lanes) + at * stride

    def _steps(self, body: Body, corner: Corner, start: Size, stop: Size) -> State:
        function, walk, lanes = self.function, self.walk, self.geometry.lanes
        empty = tuple(part for each in self.accumulators for part in each.start(function, len(self.lanes)))
        if walk is None or self.nest.is_whole(walk):
            return self.step(empty, body, corner, start)
        body.hoist([fold.operand for fold in self.folds], corner, [walk])
        carry = StateCarry(empty)
        if lanes == 1:
            with function.loop(start, stop, carry=carry) as at:
                carry.state = self.step(carry.state, body, corner | {walk: at}, start)
            return carry.state
        # The last step moves back to stay inside the array, and its first lanes are then repeats.
        last, repeats_count = stop - lanes, not all(each.ignores_repeats for each in self.accumulators)
        if not self._is_bare and (not repeats_count or sum(part.type.nbytes for part in empty) <= _SMALL_STATE_BYTES):
            # A second copy of the body for that step would take as long to compile as the loop does.
            with function.loop(start, stop, lanes, carry) as at:
                before = carry.state
                carry.state = self.step(before, body, corner | {walk: function.minimum(at, last)}, start)
            return self._without_repeats(before, carry.state, stop - at) if repeats_count else carry.state
        ragged = function.value(stop) & lanes - 1
        with function.guarded_loop(start, stop - ragged, lanes, carry) as at:
            carry.state = self.step(carry.state, body.fork(), corner | {walk: at}, start)
        with function.when(ragged.differs(0), carry):
            before = carry.state
            carry.state = self._without_repeats(before, self.step(before, body, corner | {walk: last}, start), ragged)
        return carry.state

    def _without_repeats(self, before: State, after: State, count: Value) -> State:
        """`after` in the lanes of the last `count` steps. Each mask has its part's width, and needs no resizing."""
        assert self.walk
        from_end = [self.geometry.lanes - 1 - lane[self.walk] for lane in self.lanes]

        @cache
        def is_new(type: Type) -> Value:
            return self.function.constant(type, from_end) < count.resize(type[0]).splat(type.lanes)

        types = (integer(part.type.bits)[part.type.lanes] for part in after)
        return tuple(is_new(type).select(new, old) for type, old, new in zip(types, before, after))

    def step(self, state: State, body: Body, corner: Corner, start: Size) -> State:
        """Fold one tile of the group that begins at `start`: each point of its unrolled loops in turn."""
        self.nest.prefetch(corner, [point for points in self.groups for point in points], self.prefetched)
        for node, window in self.keeps.items():
            self.nest.vectors.store_groups(window(corner), self.groups, body.values(node, corner))
        for node in self._shared:
            body.values(node, corner)
        following: State = ()
        for fold, (each, group) in zip(self.folds, self._narrow(state)):
            for points, element in zip(self.groups, body.elements(fold, corner)):
                group = each.step(group, element, self._position(fold, body, corner, points, start))
            following += group
        return following

    def _position(self, fold: Fold, body: Body, corner: Corner, points: Sequence[Point], start: Size) -> Value | None:
        if self._ascends and self.walk:  # the number of the step, of which a ragged last one has moved back
            lanes = self.geometry.lanes
            return self.function.value(corner.get(self.walk, 0) - start + lanes - 1) >> lanes.bit_length() - 1
        return None if fold.position is None else body.index(fold.position, corner, points)

    def finish(self, state: State) -> tuple[list[Point], list[Number]]:
        """Join the lanes that share an output. Gives the outputs, and each fold's results."""
        lanes = self.lanes
        for loop in self.geometry.joined:
            lanes, state = self._join(lanes, state, loop, self.geometry.tile[loop], 1)
        half = self.geometry.lanes
        while (half := half // 2) and self.walk:
            lanes, state = self._join(lanes, state, self.walk, 2, half)
        count = self.function.value(prod(self.nest.arguments.size(loop.extent) for loop in self.folds[0].loops))
        return lanes, [each.finish(total, count) for each, total in self._wide(state)]

    def _join(self, lanes: list[Point], state: State, loop: Var, parts: int, steps: int) -> tuple[list[Point], State]:
        """Cut the lanes into parts of so many steps of a loop, and merge the parts in order."""
        groups = [[n for n, lane in enumerate(lanes) if lane[loop] // steps == part] for part in range(parts)]
        if len(lanes).bit_count() == 1 and list(chain(*groups)) == list(range(len(lanes))):
            states = zip(*(map(vector.shuffle, groups) for vector in state))
        else:
            states = zip(*(self.nest.vectors.regroup(vector, groups) for vector in state))
        return [lanes[n] for n in groups[0]], reduce(self.merge, states)

    def spread(self, outputs: Sequence[Point], total: Number, fold: Fold, points: Sequence[Point]) -> Number:
        """A fold's results, as `finish` gave them, with a lane for each of some other points."""
        loops = [loop for loop in self.nest.kernel.loops if loop in self.nest.free[fold]]
        lane = {tuple(point.get(loop, 0) for loop in loops): n for n, point in enumerate(outputs)}
        lanes = [lane[tuple(point.get(loop, 0) for loop in loops)] for point in points]
        return tuple(self.nest.vectors.regroup(part, [lanes])[0] for part in total)
