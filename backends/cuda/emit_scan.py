"""Emits a scan. In each round, a thread totals its consecutive steps, learns what comes before them, and runs on.

A split scan takes two launches. The first leaves the total of each split in scratch memory, and in
the second each split starts from the totals before it. The order follows from the schedule alone.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce

from ..llvm.accumulators import State
from ..llvm.builder import Carry, Value
from ..llvm.serial import RunningTotal
from .body import Elements, Round
from .geometry import WORD_BYTES, schedule_of
from .schedule_serial import scan_of
from .teams import Team, chosen, load_state, store_state, word_count, words_from
from .thread import Thread


def emit_scan_totals(thread: Thread) -> None:
    scanner = _Scanner(thread)
    total = Carry(scanner.empty)
    with scanner.rounds(total) as tiles:
        total.values = scanner.advance(total.values, scanner.terms(tiles))[1]
    with thread.function.when(scanner.exists & scanner.team.member.equals(0)):
        store_state(total.values, scanner.total_of(scanner.split))


def emit_scan(thread: Thread) -> None:
    scanner = _Scanner(thread)
    carried = Carry(scanner.start() if scanner.is_split else scanner.empty)
    with scanner.rounds(carried) as tiles:
        terms = scanner.terms(tiles)
        state, carried.values = scanner.advance(carried.values, terms)
        remaining = iter(terms)
        for inside, elements in tiles:
            for element in elements:
                state = scanner.running.step(state, next(remaining))
                element.totals[scanner.scan] = scanner.running.narrow(scanner.running.total(state))
            with thread.function.when(scanner.exists & inside):
                elements.write()


class _Scanner:
    """A team with no row takes the last again and stores nothing, because all the threads of a warp must shuffle."""

    def __init__(self, thread: Thread) -> None:
        self.thread, self.team = thread, Team.of(thread, thread.options["team"])
        self.scan = scan_of(thread.kernel)
        self.running = RunningTotal(self.scan, thread.scalars)
        self.empty = self.running.start(thread.function)
        self.is_split = "splits" in schedule_of(thread.kernel).arguments
        number, teams = self.team.in_grid(thread.block), thread.argument("tiles")
        teams *= thread.argument("splits") if self.is_split else 1
        self.exists, number = number < teams, number.intrinsic("smin", teams - 1)
        self.split, self.row = thread.divide(number, "tiles") if self.is_split else (thread.index(0), number)

    @contextmanager
    def rounds(self, carry: Carry) -> Iterator[Round]:
        thread, kernel, unroll = self.thread, self.thread.kernel, self.thread.options["unroll"]
        corner, steps = thread.corner(self.row, kernel.loops), thread.argument("steps")
        length = thread.argument("length") if self.is_split else steps
        first = self.split * length + thread.index(self.team.member) * unroll
        with thread.function.loop(0, length, self.team.size * unroll, carry) as done:
            numbers = [first + done + turn for turn in range(unroll)]
            corners = (thread.corner(number.intrinsic("smin", steps - 1), kernel.serial) for number in numbers)
            tiles = [Elements(thread, {**corner, **inner}, thread.tile).read(self.scan.operand) for inner in corners]
            yield [(number < steps, elements) for number, elements in zip(numbers, tiles)]

    def terms(self, tiles: Round) -> list[State]:
        """Each element by itself. Wherever a scan may be regrouped, a term and a state have one form."""
        return [
            chosen(inside, self.running.widen(element.number(self.scan.operand)), self.empty)
            for inside, elements in tiles
            for element in elements
        ]

    def advance(self, carried: State, terms: Sequence[State]) -> tuple[State, State]:
        """The state before this thread's terms, and that after the whole round."""
        merge = self.running.step
        if self.team.size == 1:
            return carried, reduce(merge, terms, carried)
        return self.team.prefix(carried, reduce(merge, terms), merge, self.thread.shared)

    def total_of(self, split: Value) -> list[Value]:
        """Where the total of a split of this row lies."""
        place = split * self.thread.argument("tiles") + self.row
        return words_from(self.thread.scratch + place * (word_count(self.empty) * WORD_BYTES), self.empty)

    def start(self) -> State:
        """The total of the splits before this one."""
        thread, team, total = self.thread, self.team, Carry(self.empty)
        with thread.function.guarded_loop(thread.index(team.member), self.split, team.size, total) as split:
            total.values = self.running.step(total.values, load_state(self.empty, self.total_of(split)))
        return self.advance(self.empty, [total.values])[1]
