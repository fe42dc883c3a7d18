"""Choose the register tile: the small box of loops that one pass of a kernel's body covers.

One rule serves every pattern. The tile takes the loops that are fastest in the input until its
elements there fill whole vectors, and then does the same for the output. Short loops go in whole.
That makes a 4 x 4 transpose, an RGB split, 2 x 2 pooling and twenty axes of length 2 alike.
"""

from collections.abc import Sequence
from math import gcd, prod

from einc.ir.index import Var
from einc.ir.kernels import Fold, free_variables

from .blocks import CACHED_BYTES, SPLIT_BYTES, STEADY_RUN_BYTES
from .machine import CACHE_LINE, CHUNK, WAYS
from .walks import Box, Walk, volume

#: The most loads, or stores, in a tile. Compile time grows with it, and 32 is a 16 x 16 byte transpose twice over.
_MOST_CHUNKS = 32

#: The fewest stores in a tile that only copies. One that shuffles gets twice as many.
_LEAST_CHUNKS = 4

#: How many copies of a repeated input one tile writes.
_REUSES = 4

#: The most elements in a tile, for the same reason.
_MOST_ELEMENTS = 512

#: The most elements times instructions for each, which take about a tenth of a second to compile.
MOST_WORK, _LEAST_COSTLY_TILE = 8192, 64

#: A body of such a cost is one long chain of instructions, whose latency it takes so many elements to hide.
_CHAINED_COSTS, _LEAST_CHAINED_TILE = range(20, 64), 32

#: A loop up to this long is taken whole if a ragged last tile would redo much of its work.
_SHORT = 8

#: The most elements of a reduction that one output takes from one tile.
_MOST_UNROLLED = 16

#: Sixteen float64 lanes are four AVX registers: enough independent sums to hide the adder's latency.
_ACCUMULATOR_LANES, _ACCUMULATOR_BYTES = 16, 128

#: Up to this many elements per output, writing the output matters enough to shape the tile.
_FEW_ELEMENTS = 8

#: Up to this many, joining an output's lanes is a large part of the work.
_SHORT_ROW = 128

#: Along a row this long, an argmin or argmax takes a whole line in each step.
_LONG_ROW_BYTES = 12 << 10


def for_map(reads: Sequence[Walk], write: Walk, *, follow_input: bool, staged: bool) -> Box:
    """`reads[0]` is the main load."""
    read, walks = reads[0], [write, *reads]
    shared = write.steps[:1] == read.steps[:1]
    tile = _least_map_tile(reads, write, shared=shared, staged=staged)

    def take_lines(side: Walk) -> None:
        while side.run(tile)[0] < CACHE_LINE and _double(tile, side.unfinished(tile)[:1], walks):
            pass

    # Where an input is repeated, one shuffle can feed several stores. For the main one, a stage does that better.
    last = [loop for loop, _ in write.steps[:1]]
    shuffled = [x for x in reads[1:] if any(loop in last and stride != x.itemsize for loop, stride in x.steps)]
    for repeated in [read] * (not shared and not staged) + shuffled:
        loops = [loop for loop, _ in write.steps if loop not in dict(repeated.steps) and loop not in tile][:1]
        if loops:
            while tile.get(loops[0], 1) < _REUSES and _double(tile, loops, walks):
                pass
            break
    # A line on the side of the innermost loop, and a few chunks in all, keep the loops' own cost small.
    take_lines(read if follow_input else write)
    if not follow_input and any(map(read.is_crowded_along, write.unfinished(tile)[:1])):
        take_lines(read)  # rows that crowd each other out of the cache are gone by the next visit
    least = _LEAST_CHUNKS if shared else 2 * _LEAST_CHUNKS
    while write.chunks(tile) < least and _double(tile, [*write.unfinished(tile)[:1], *read.unfinished(tile)], walks):
        pass
    return tile


def within_budget(tile: Box, cost: int) -> Box:
    """Halve the tile of a costly body. Its arithmetic hides any shuffles, and each copy of it must be compiled."""
    tile = dict(tile)
    if len(tile) == 1 and volume(tile) == _LEAST_CHAINED_TILE // 2 and cost in _CHAINED_COSTS:
        return {loop: _LEAST_CHAINED_TILE if loop.extent >= _LEAST_CHAINED_TILE else n for loop, n in tile.items()}
    while volume(tile) > _LEAST_COSTLY_TILE and volume(tile) * cost > MOST_WORK:
        if not (loops := [loop for loop, size in tile.items() if size % 2 == 0]):
            break
        tile[max(loops, key=tile.__getitem__)] //= 2
    return tile


def _least_map_tile(reads: Sequence[Walk], write: Walk, *, shared: bool, staged: bool) -> Box:
    """Whole vectors on both sides, or narrower ones if that takes too many. `shared`: both have one fastest loop."""
    read = reads[0]
    # An element that is repeated over a whole line or more is loaded on its own, and spread across a vector.
    spreads = any(loop not in dict(read.steps) and loop.extent * step >= CACHE_LINE for loop, step in write.steps[:1])
    sides = [write] if spreads else [write, read]
    for width in (CHUNK, CHUNK // 2, CHUNK // 4, 1):
        tile = _filled(sides, width, short=0 if shared else _SHORT)
        if not staged and write.rows_in_one_set(tile) > WAYS:
            tile = _filled(sides, width, short=0)
        if _affordable(tile, [write, *reads]):
            break
    if shared and write.steps and (first := write.steps[0][0]).extent * write.itemsize < 2 * CHUNK:
        tile[first] = first.extent  # a loop of two overlapping moves costs more than the moves
    return tile


def for_fold(
    reads: Sequence[Walk], write: Walk, fold: Fold, register_bytes: int, *, may_join: bool
) -> tuple[Box, int, bool]:
    """The tile, how many of the fold's last loops it holds whole, and whether their steps are joined only at the end.

    Such loops are either transposed away in every step, so that each lane is an output, or they keep
    lanes of their own until the fold is done. The second pays where many steps come before the end.
    """
    read, lanes = reads[0], _wanted_lanes(register_bytes)
    if outputs := _outputs_that_share(reads, write, fold):
        return {outputs: min(2 * _ACCUMULATOR_LANES, 2 * lanes, 1 << outputs.extent.bit_length() - 1)}, 0, False
    if may_join and _joining_pays(fold, read, register_bytes):
        tile = _fold_tile(reads, fold, 1)
        if volume(tile) <= 4 * lanes and _affordable(tile, reads):
            return _with_lanes(tile, reads, write, fold.loops[:-1], lanes), 1, True
    for most in (_MOST_UNROLLED, 4, 1):
        unrolled = _unrolled(fold.loops, read, most)
        if _affordable(tile := _fold_tile(reads, fold, unrolled), reads):
            break
    else:
        tile = {}
        _fill_vectors(tile, read, CHUNK, short=0, walked=fold.loops)
        tile = tile if _affordable(tile, reads) else {}
    if fold.count <= _FEW_ELEMENTS:
        wider = dict(tile)
        _fill_vectors(wider, write, CHUNK, short=_SHORT)
        tile = wider if _affordable(wider, [write, *reads]) else tile
    walked = fold.loops[: len(fold.loops) - unrolled]
    each = fold.count // prod(loop.extent for loop in walked)
    a_line = min(CACHE_LINE // read.itemsize, 2 * _ACCUMULATOR_LANES)
    wanted, nbytes = max(lanes * each, a_line), prod(loop.extent for loop, _ in read.steps) * read.itemsize
    if walked and nbytes < SPLIT_BYTES and walked[-1].extent > WAYS and read.is_crowded_along(walked[-1]):
        wanted *= 2  # a line that two tiles share is gone before the second comes, so have fewer such lines
    tile = _with_lanes(tile, reads, write, walked, wanted)
    # Joining the lanes of a short row takes as long as folding it, and little longer for several rows at once.
    if walked and set(tile) == {walked[-1]}:
        # The caches deliver two rows side by side faster than one. Main memory does only if each is a long run.
        is_long = bool(write.steps) and walked[-1].extent * read.itemsize >= STEADY_RUN_BYTES
        rows = 4 if fold.count <= _SHORT_ROW else 2 if is_long or nbytes <= CACHED_BYTES else 1
        rows = min(rows, 2) if fold.position else rows  # positions take the registers of the others
        most = min(rows * lanes, 4 * volume(tile))
        if fold.position and walked[-1].extent * read.itemsize >= _LONG_ROW_BYTES:
            most = max(most, CACHE_LINE // read.itemsize)  # each step waits for the comparison before it
        side_by_side = [loop for loop, _ in write.steps[:1]] or walked[-1:]
        while volume(tile) < most and _double(tile, side_by_side, reads):
            pass
    return tile, unrolled, False


def _outputs_that_share(reads: Sequence[Walk], write: Walk, fold: Fold) -> Var | None:
    """A loop of outputs that all fold the same loads. With lanes along it, each element is loaded once and spread."""
    folded = [dict(read.steps) for read in reads if any(loop in fold.loops for loop, _ in read.steps)]
    changing = free_variables(fold)[fold]
    loops = (loop for loop, _ in write.steps[:1] if loop.extent >= _ACCUMULATOR_LANES and loop in changing)
    return next((loop for loop in loops if not any(loop in steps for steps in folded)), None)


def _wanted_lanes(register_bytes: int) -> int:
    """Enough accumulators to hide latency, and few enough to stay in registers."""
    if register_bytes >= CHUNK:
        return _ACCUMULATOR_LANES // 2
    return max(_ACCUMULATOR_LANES, _ACCUMULATOR_BYTES // register_bytes)


def _joining_pays(fold: Fold, read: Walk, register_bytes: int) -> bool:
    """Whether the input's fastest loop is a short one of the fold, with enough steps around it to repay one join."""
    if len(fold.loops) < 2 or not read.steps or read.steps[0][0] != fold.loops[-1]:
        return False
    least_steps = _FEW_ELEMENTS // 2 if register_bytes <= read.itemsize else _FEW_ELEMENTS
    return fold.loops[-1].extent <= 2 * _MOST_UNROLLED and fold.loops[-2].extent >= least_steps


def _filled(walks: Sequence[Walk], width: int, short: int) -> Box:
    tile: Box = {}
    for walk in walks:
        _fill_vectors(tile, walk, width, short=short)
    return tile


def _fold_tile(reads: Sequence[Walk], fold: Fold, whole: int) -> Box:
    walked = fold.loops[: len(fold.loops) - whole]
    tile = {loop: loop.extent for loop in fold.loops[len(walked) :]}
    _fill_vectors(tile, reads[0], CHUNK, short=_SHORT if whole else _ACCUMULATOR_LANES, walked=walked)
    return tile


def _with_lanes(tile: Box, reads: Sequence[Walk], write: Walk, walked: Sequence[Var], wanted: int) -> Box:
    """Grow the tile along the input to about `wanted` elements. More lanes hide latency, and cost registers."""
    while 2 * volume(tile) <= wanted * 3 // 2 and (loops := reads[0].unfinished(tile)[:1]):
        if loops[0] in walked:
            # Lanes that share an output are joined at the end, which takes about as long as two steps.
            size = 2 * tile.get(loops[0], 1)
            if loops[0] != walked[-1] or loops[0].extent < (2 if loops[0].extent % size == 0 else 4) * size:
                break
        if not _double(tile, loops, [write, *reads]):
            break
    return tile


def _unrolled(loops: Sequence[Var], read: Walk, most: int) -> int:
    """How many of a fold's last loops are short enough to transpose away."""
    count, elements = 0, 1
    for loop in reversed(loops):
        elements *= loop.extent
        stride = dict(read.steps).get(loop, 0)
        is_compact = stride * loop.extent < 2 * CHUNK or (stride < CHUNK and loop.extent <= _SHORT)
        if elements > (most if is_compact else min(most, 4)):
            break
        count += 1
    return count


def _affordable(tile: Box, walks: Sequence[Walk]) -> bool:
    return volume(tile) <= _MOST_ELEMENTS and all(walk.chunks(tile) <= _MOST_CHUNKS for walk in walks)


def _fill_vectors(tile: Box, walk: Walk, width: int, *, short: int, walked: Sequence[Var] = ()) -> None:
    """Grow the tile along an access until its run of memory is a whole number of `width` bytes.

    A ragged loop of fewer than `short` steps goes in whole. Of a fold's `walked` loops only the last
    can be in a tile, and with a power of two of its steps.
    """
    covered = walk.itemsize
    for loop, stride in walk.steps:
        if stride > max(covered, walk.reach) or stride % walk.itemsize or loop in walked[:-1]:
            return
        needed = width // gcd(width, stride)
        if loop in walked:
            tile[loop] = min(needed, 1 << loop.extent.bit_length() - 1)
            return
        ragged = loop.extent % needed and loop.extent < (short if walked else min(2 * needed, short))
        if loop.extent >= needed and not ragged and tile.get(loop) != loop.extent:
            if needed > tile.get(loop, 1):
                tile[loop] = needed
            return
        tile[loop], covered = loop.extent, stride * loop.extent
        if covered % width == 0:
            return


def _double(tile: Box, loops: Sequence[Var], walks: Sequence[Walk]) -> bool:
    """Double the tile along the first of these loops where a ragged last tile would redo little."""
    for loop in loops:
        size = 2 * tile.get(loop, 1)
        fits = loop.extent >= 4 * size or (loop.extent >= size and -loop.extent % size <= loop.extent // 6)
        # Up to one register, more elements cost nothing.
        fits |= loop.extent >= size and 2 * volume(tile) * max(walk.itemsize for walk in walks) <= 2 * CHUNK
        if fits and _affordable(tile | {loop: size}, walks):
            tile[loop] = size
            return True
    return False
