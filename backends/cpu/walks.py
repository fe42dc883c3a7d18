"""How an access runs through memory, in the terms that choosing tiles and blocks needs."""

from collections.abc import Iterable, Mapping
from math import prod

from einc.ir.index import Var
from einc.ir.kernels import Access
from einc.passes.classify import distance
from einc.passes.parameterize import reach_of_run

from .machine import CACHE_LINE, CHUNK, WAY_BYTES

#: A box of the iteration space: how many steps of each loop it holds. The default is 1.
Box = dict[Var, int]


def volume(box: Mapping[Var, int]) -> int:
    return prod(box.values())


class Walk:
    """The loops that move one access, from the smallest stride to the largest."""

    def __init__(self, access: Access, loops: Iterable[Var], *, reading: bool) -> None:
        self.itemsize = access.dtype.itemsize
        self.reach = reach_of_run(access, gaps=reading)
        strides = ((loop, distance(access, loop)) for loop in loops)
        self.steps = sorted(((loop, stride) for loop, stride in strides if stride), key=lambda step: step[1])

    def run(self, box: Mapping[Var, int], gap: int = 0) -> tuple[int, Var | None]:
        """The bytes that a box covers without a gap wider than `gap`, and the loop that would lengthen them."""
        covered = self.itemsize
        for loop, stride in self.steps:
            if stride > max(covered + gap, self.reach):
                break
            taken = box.get(loop, 1)
            covered = max(covered + stride * (taken - 1), stride * taken if taken > 1 else 0)
            if taken < loop.extent:
                return covered, loop
        return covered, None

    def unfinished(self, box: Mapping[Var, int]) -> list[Var]:
        """The loops that a box does not hold whole, fastest first."""
        return [loop for loop, _ in self.steps if box.get(loop, 1) < loop.extent]

    def lines(self, box: Mapping[Var, int]) -> tuple[int, Var | None]:
        """`run` as the caches see it: a gap within a line does not end it."""
        return self.run(box, CACHE_LINE - 1)

    def is_crowded_along(self, loop: Var) -> bool:
        """Whether the steps of a loop all fall in a few sets of the cache."""
        return any(moving == loop and stride % (WAY_BYTES // 4) == 0 for moving, stride in self.steps)

    def rows_in_one_set(self, box: Mapping[Var, int]) -> int:
        """How many of a box's rows compete for the same few places in the cache."""
        return prod(box.get(loop, 1) for loop, stride in self.steps if stride % WAY_BYTES == 0)

    def chunks(self, box: Mapping[Var, int]) -> int:
        """About how many loads or stores of at most one chunk cover a tile."""
        covered, _ = self.run(box)
        apart = prod(box.get(loop, 1) for loop, stride in self.steps if stride >= covered)
        return apart * -(-covered // CHUNK)
