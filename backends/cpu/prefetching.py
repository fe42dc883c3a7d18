"""Choose how far ahead a tile asks for its input. The hardware finds long runs, but not where the next row starts."""

from einc.ir.index import Var
from einc.ir.kernels import Access

from .machine import CACHE_LINE, cache_bytes
from .walks import Box, Walk, volume

#: How far ahead along a run: about the memory's latency times its speed.
AHEAD_BYTES = 4096

#: A reduction hardly writes, so it reads faster and must look further.
_FOLD_AHEAD_BYTES = 6144

#: But main memory is slower to an older core, which has under 1 MiB of its own cache. Along one run this is best there.
_OLDER_AHEAD_BYTES, _NEWER_CACHE_BYTES = 2048, 1 << 20

#: How much of the input is asked for ahead, where it lies in short rows.
_ROWS_AHEAD_BYTES = 8 << 10

#: Rows that together span no more than this are one run, and the next set of them is prefetched.
NEAR_BYTES = 16 << 10

#: The same from main memory, whose wait is worth prefetching more than the first-level cache holds.
_NEAR_IN_MEMORY_BYTES = 64 << 10

#: Rows that lie farther apart are separate runs, and each gets its share of the distance, or this.
_SHARED_AHEAD_BYTES = 768

#: A block up to this size is prefetched whole during the one before it.
_SMALL_BLOCK_BYTES = 32 << 10


def for_fold(read: Walk, at_once: Box, *, from_memory: bool, run_bytes: int) -> int:
    """`at_once` is what one visit to a tile of outputs reads.

    `run_bytes` is all that the fold loads if its lanes lie along the input and keep no positions, and otherwise 0.
    """
    spans = ((stride * at_once[loop], at_once[loop]) for loop, stride in read.steps if loop in at_once)
    span, rows = max(spans, default=(0, 1))
    if span > (_NEAR_IN_MEMORY_BYTES if from_memory else NEAR_BYTES):
        return max(_FOLD_AHEAD_BYTES // rows, _SHARED_AHEAD_BYTES)
    if span > _FOLD_AHEAD_BYTES:
        return span
    is_slow = cache_bytes(2) < _NEWER_CACHE_BYTES and run_bytes > cache_bytes(3)
    return _OLDER_AHEAD_BYTES if is_slow else _FOLD_AHEAD_BYTES


def in_output_order(read: Walk, write: Walk, block: Box) -> int:
    """A block may read its run of the input in any order, so only the next one is sure to lie ahead."""
    covered, along = read.lines(block)
    continues = [along] == write.unfinished(block)[:1] and covered <= _SMALL_BLOCK_BYTES
    return max(covered, AHEAD_BYTES) if continues else AHEAD_BYTES


def for_map(load: Access, read: Walk, tile: Box, block: Box, around: list[Var]) -> tuple[Var | None, dict[str, int]]:
    """The loop over rows if the prefetch runs along one, and the schedule's arguments.

    `around` are the loops outside the input's run, innermost first.
    """

    def step(loop: Var, box: Box) -> int:
        return box.get(loop, 1) * (load.stride(loop) or 0)

    covered, _ = read.lines(block)
    next_block = sum(step(loop, block) for loop in read.unfinished(block)[:1])
    if volume(block) * read.itemsize <= _SMALL_BLOCK_BYTES and next_block:
        return None, {"prefetch": next_block * (2 if abs(next_block) <= 2 * CACHE_LINE else 1)}
    rows = [loop for loop in around if block.get(loop, 1) > tile.get(loop, 1)]
    if not rows or covered >= _ROWS_AHEAD_BYTES:
        span = max((stride * tile.get(loop, 0) for loop, stride in read.steps if stride < covered), default=0)
        return None, {"prefetch": max(2 * span, AHEAD_BYTES)}
    # Some rows ahead. Past the block's last row, that is at the start of whatever is visited next.
    loop, following = rows[0], step(rows[1], tile) if len(rows) > 1 else next_block
    in_a_tile = covered * volume({row: tile.get(row, 1) for row, stride in read.steps if stride >= covered})
    ragged = block[loop] % tile.get(loop, 1)
    ahead = min(-(-_ROWS_AHEAD_BYTES // in_a_tile) * tile.get(loop, 1), block[loop] - ragged)
    # Rows past the block's end may be unmapped, and there a prefetch costs a walk of the page tables every time.
    wrap = step(loop, {loop: ahead + ragged - block[loop]}) + following
    return loop, {"prefetch": step(loop, {loop: ahead}), "turn": ahead + ragged, "wrap": wrap}
