"""Load a tile from memory into vectors in any order of its elements, and store one back.

A tile's elements lie in a few runs of memory. Each run is moved in chunks that stay inside it, so
no byte outside an array is ever touched, and `shuffles` puts the lanes in order.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache, reduce
from math import gcd
from operator import or_

from einc.ir.index import Var
from einc.ir.types import DType

from ..llvm.builder import INT32, INT64, VOID, Function, Size, Value
from ..llvm.scalars import Number, element_type, part_count, swap_bytes
from .machine import CACHE_LINE, CHUNK, Processor
from .shuffles import Place, permute

#: An element of a tile: its steps from the tile's corner along each loop.
Point = Mapping[Var, int]

#: The steps along those loops whose strides are known only at run time. Each row has an address of its own.
Row = tuple[tuple[Var, int], ...]

#: Where one part of a number lies: a row, and an offset in bytes from its address.
Spot = tuple[Row, int]


@dataclass(frozen=True, slots=True)
class Window:
    """Where a tile lies in memory."""

    dtype: DType
    swapped: bool
    #: The strides, in bytes, that are constants.
    fixed: Mapping[Var, int]
    address: Callable[[Row], Value]
    #: The tile's runs are whole lines if its corner starts one. Tells whether those at an address skip the caches.
    streams: Callable[[Value], Value] | None = None

    def spots(self, points: Sequence[Point]) -> list[list[Spot]]:
        """For each part of the number, the spot of each point."""
        starts = [
            (
                tuple((loop, n) for loop, n in point.items() if n and loop not in self.fixed),
                sum(n * self.fixed.get(loop, 0) for loop, n in point.items()),
            )
            for point in points
        ]
        size = self.dtype.component.itemsize
        return [[(row, offset + part * size) for row, offset in starts] for part in range(part_count(self.dtype))]


def strided(corner: Callable[[], Value], strides: Mapping[Var, Size]) -> Callable[[Row], Value]:
    """The address of each row of a tile. Each is emitted once, when it is first needed."""

    @cache
    def address(row: Row) -> Value:
        return address(()) + sum(strides[loop] * n for loop, n in row) if row else corner()

    return address


def _runs(spots: Sequence[Spot], size: int, widest_step: int) -> Iterator[tuple[Row, list[int]]]:
    """The offsets of each stretch of a row in which neighbours are at most `widest_step` apart."""
    rows: dict[Row, set[int]] = defaultdict(set)
    for row, offset in spots:
        rows[row].add(offset)
    for row, offsets in rows.items():
        run: list[int] = []
        for offset in sorted(offsets):
            if run and (offset - run[-1] > widest_step or (offset - run[-1]) % size):
                yield row, run
                run = []
            run.append(offset)
        yield row, run


def _is_dense(spots: Sequence[Spot], window: Window) -> bool:
    """Whether the lanes lie side by side, in order, and are as many as LLVM moves well."""
    (row, first), count, size = spots[0], len(spots), window.dtype.component.itemsize
    return not count & count - 1 and all(spot == (row, first + n * size) for n, spot in enumerate(spots))


def _chunks(run: Sequence[int], size: int, chunk: int) -> Iterator[range]:
    """Cover a run. The last chunk steps back over the one before it rather than pass the run's end."""
    end, covered = run[-1] + size, run[0]
    width = min(chunk, 1 << (end - run[0]).bit_length() - 1)
    for offset in run:
        if offset >= covered:
            start = min(offset, end - width)
            covered = start + width
            yield range(start, covered, size)


def _in_chunks(vector: Value, chunk: int) -> list[Value]:
    """A vector of any length as whole chunks, the last one padded.

    It is cut by powers of two first. LLVM 22 picks the wrong lanes when it joins neighbouring chunks
    that come straight from a vector of another length.
    """
    count, width = vector.type.lanes, 8 * chunk // vector.type.bits
    padded = vector.shuffle([n if n < count else None for n in range(-(-count // width) * width)])
    return [
        piece.shuffle(range(start, start + width))
        for piece in padded.powers_of_two()
        for start in range(0, piece.type.lanes, width)
    ]


class Vectors:
    def __init__(self, function: Function, processor: Processor) -> None:
        self.function, self.processor, self.vector_bytes = function, processor, processor.vector_bytes

    def load(self, window: Window, groups: Sequence[Sequence[Point]]) -> list[Number]:
        """A number for each group of points, with a lane for each point."""
        wanted = [window.spots(points) for points in groups]
        if all(len(set(spots)) == 1 or _is_dense(spots, window) for parts in wanted for spots in parts):
            return [tuple(self._load_in_order(window, spots) for spots in parts) for parts in wanted]
        everywhere = [spot for parts in wanted for spots in parts for spot in spots]
        sources, places = self._read(window, everywhere, self._chunk(window, everywhere))
        vectors = iter(self._gather(sources, [[places[spot] for spot in spots] for parts in wanted for spots in parts]))
        return [tuple(next(vectors) for _ in parts) for parts in wanted]

    def _load_in_order(self, window: Window, spots: Sequence[Spot]) -> Value:
        """A run as it lies, or one element in every lane."""
        (row, offset), is_one = spots[0], spots[0] == spots[-1]
        type = element_type(window.dtype)
        loaded = self.function.load(type if is_one else type[len(spots)], window.address(row) + offset)
        loaded = swap_bytes(loaded) if window.swapped else loaded
        return loaded.splat(len(spots)) if is_one else loaded

    def store(self, window: Window, points: Sequence[Point], number: Number) -> None:
        self.store_groups(window, [points], [number])

    def store_groups(self, window: Window, groups: Sequence[Sequence[Point]], numbers: Sequence[Number]) -> None:
        parts = [part for points, number in zip(groups, numbers) for part in zip(number, window.spots(points))]
        if all(_is_dense(spots, window) for _, spots in parts):
            return self._put(window, [(vector, spots[0]) for vector, spots in parts])
        chunk = self._chunk(window, [spot for _, spots in parts for spot in spots])
        width = chunk // window.dtype.component.itemsize
        sources: list[Value] = []
        places: dict[Spot, Place] = {}
        for vector, spots in parts:
            places |= {spot: (len(sources) + lane // width, lane % width) for lane, spot in enumerate(spots)}
            sources += _in_chunks(vector, chunk)
        self._write(window, sources, places, chunk)

    def regroup(self, vector: Value, groups: Sequence[Sequence[int]]) -> list[Value]:
        """A vector for each list of lanes."""
        if all(len(set(lanes)) == 1 for lanes in groups):
            return [vector.lane(lanes[0]).splat(len(lanes)) for lanes in groups]
        size = vector.type.bits // 8
        sources = _in_chunks(vector, self._widest(size, min(map(len, groups)) * size))
        return self._gather(sources, [[divmod(lane, sources[0].type.lanes) for lane in lanes] for lanes in groups])

    def _gather(self, sources: Sequence[Value], wanted: Sequence[Sequence[Place]]) -> list[Value]:
        """`permute` for results of any length."""
        width = sources[0].type.lanes
        pieces = [[places[start : start + width] for start in range(0, len(places), width)] for places in wanted]
        vectors = iter(permute(sources, [piece for result in pieces for piece in result]))
        return [self.function.concatenate([next(vectors) for _ in result]) for result in pieces]

    def copy(self, source: Window, target: Window, points: Sequence[Point]) -> None:
        """`load` and then `store`, through one network and not two."""
        origins, goals = ([spot for part in window.spots(points) for spot in part] for window in (source, target))
        chunk = min(self._chunk(source, origins), self._chunk(target, goals))
        sources, places = self._read(source, origins, chunk)
        self._write(target, sources, {goal: places[origin] for origin, goal in zip(origins, goals)}, chunk)

    def prefetch(self, window: Window, points: Sequence[Point], ahead: Value) -> None:
        size = window.dtype.component.itemsize
        for row, run in _runs(window.spots(points)[0], size, CACHE_LINE):
            for offset in range(run[0], run[-1] + 1, CACHE_LINE):
                prefetch(window.address(row) + ahead + offset, write=False)

    def _chunk(self, window: Window, spots: Sequence[Spot]) -> int:
        """How many bytes a shuffle of these elements should take."""
        size = window.dtype.component.itemsize
        return self._widest(size, min(run[-1] + size - run[0] for _, run in _runs(spots, size, CHUNK)))

    def _widest(self, itemsize: int, nbytes: int) -> int:
        """A chunk, or where the CPU shuffles more at once, as much of that as `nbytes` fill."""
        most = self.vector_bytes if self.processor.permutes_whole_vectors(itemsize) else CHUNK
        return max(min(1 << nbytes.bit_length() - 1, most), CHUNK)

    def _read(self, window: Window, spots: Sequence[Spot], width: int) -> tuple[list[Value], dict[Spot, Place]]:
        type, size = element_type(window.dtype), window.dtype.component.itemsize
        sources: list[Value] = []
        places: dict[Spot, Place] = {}
        for row, run in _runs(spots, size, CHUNK):
            for chunk in _chunks(run, size, width):
                places = {(row, offset): (len(sources), lane) for lane, offset in enumerate(chunk)} | places
                vector = self.function.load(type[len(chunk)], window.address(row) + chunk.start)
                sources += _in_chunks(swap_bytes(vector) if window.swapped else vector, width)
        return sources, places

    def _write(self, window: Window, sources: Sequence[Value], places: Mapping[Spot, Place], width: int) -> None:
        size = window.dtype.component.itemsize
        runs = _runs(list(places), size, size)
        chunks = [(row, chunk) for row, run in runs for chunk in _chunks(run, size, width)]
        vectors = permute(sources, [[places[row, offset] for offset in chunk] for row, chunk in chunks])
        start, stores = 0, []
        while start < len(chunks):
            # Neighbouring chunks leave as one store of the CPU's full width.
            (row, first), count = chunks[start], self.vector_bytes // width
            while count > 1 and chunks[start : start + count] != [(row, _nth(first, n, width)) for n in range(count)]:
                count //= 2
            stores.append((self.function.concatenate(vectors[start : start + count]), (row, first.start)))
            start += count
        self._put(window, stores)

    def _put(self, window: Window, stores: Sequence[tuple[Value, Spot]]) -> None:
        function = self.function
        placed = [
            (swap_bytes(vector) if window.swapped else vector, window.address(row) + offset, gcd(offset, CACHE_LINE))
            for vector, (row, offset) in stores
        ]
        with ExitStack() as unless_streamed:
            if window.streams:
                rows = dict.fromkeys(row for _, (row, _) in stores)
                is_aligned = reduce(or_, (misalignment(window.address(row)) for row in rows)).equals(0)
                streams = is_aligned & window.streams(placed[0][1])
                with function.when(streams):
                    for vector, address, align in placed:
                        function.store(vector, address, align, streaming=True)
                unless_streamed.enter_context(function.when(~streams, unlikely=True))
            for vector, address, _ in placed:
                function.store(vector, address)


def _nth(first: range, number: int, width: int) -> range:
    """The full chunk that lies `number` chunks after `first`."""
    return range(first.start + number * width, first.start + (number + 1) * width, first.step)


def misalignment(address: Value) -> Value:
    return address.convert("ptrtoint", INT64) & CACHE_LINE - 1


def prefetch(address: Value, *, write: bool) -> None:
    """A hint, which never faults: the address may lie outside every array."""
    function = address.function
    flags = (function.constant(INT32, flag) for flag in (int(write), 3, 1))
    function.call("llvm.prefetch.p0", VOID, address, *flags)
