"""Choose the cache block: the box of tiles that one thread finishes before it takes another."""

from collections.abc import Sequence
from math import prod

from einc.ir.index import Var

from .machine import CACHE_LINE, WAYS, cache_bytes
from .walks import Box, Walk, volume

#: Memory delivers its full speed only in runs about this long. Shorter ones end before the prefetchers start.
RUN_BYTES = 2048

#: How many rows can be read a little at a time, and all stay in the cache.
_MOST_ROWS = 128

#: Finding a block costs a division for each loop, which this many bytes of work make negligible.
_LEAST_BYTES = 4096

#: A reduction reads runs this long, so that it writes runs that are worth streaming.
_FOLD_RUN_BYTES = 16 << 10

#: Prefetches miss the start of a run and overshoot its end. From this length that hardly counts.
STEADY_RUN_BYTES = 128 << 10

#: The partial results of a block should stay in the first-level cache.
_STRIP_BYTES = 32 << 10

#: From this size a reduction with few outputs is cut into pieces. Never by the thread count: the bits must not vary.
#: Below it NumPy can follow a kernel's order, so a float sum needs no LLVM.
SPLIT_BYTES = 1 << 20

#: Up to this size a reduction's input is taken to come from the caches. The bits must not depend on their real size.
CACHED_BYTES = 24 << 20

#: Enough pieces to balance many threads, each large enough that joining them costs nothing.
_PIECES, _PIECE_BYTES = 64, 256 << 10

#: A piece should end within a fraction of a second, because Ctrl-C is seen only between pieces.
_LARGEST_PIECE_BYTES = 64 << 20

#: The strips of the pieces are written and read again, so they must stay a small part of the traffic.
_MOST_SCRATCH_BYTES, _SCRATCH_SHARE = 1 << 20, 128

#: Work that fits the caches is cut into at least this many blocks, so that threads can share it.
_LEAST_BLOCKS = 4

#: A staged block is copied out this many times before it is built again, which makes building it nearly free.
#: The larger number applies where that still leaves blocks to share.
_FEW_COPIES, _MANY_COPIES = 16, 64


def for_map(
    tile: Box, read: Walk, write: Walk, loops: Sequence[Var], repeats: Sequence[Var], *, staged: bool, copies: int = 1
) -> Box:
    """Lengthen whichever of the input's and the output's runs is shorter, while the block fits the cache.

    The input's run counts once for each time that it is written: along `repeats`, and in the block's `copies`.
    """
    itemsize, block = max(read.itemsize, write.itemsize), dict(tile)
    total = prod(loop.extent for loop in loops) * itemsize
    most = min(cache_bytes(2) * 3 // 8, 384 << 10) if staged else cache_bytes(1)
    most = min(most, max(total * copies // _LEAST_BLOCKS, 4 * _LEAST_BYTES))
    while volume(block) * itemsize <= most * 2 // 3:
        (in_run, in_loop), uses = read.lines(block), copies * prod(block.get(loop, 1) for loop in repeats)
        runs = [(covered, loop) for covered, loop in (write.lines(block), (in_run * uses, in_loop)) if loop]
        covered, loop = min(runs, key=lambda run: run[0], default=(RUN_BYTES, None))
        if loop is None or covered >= RUN_BYTES or (staged and _next_block_continues(block, read, write)):
            break
        _grow(block, loop)
    fill(block, loops, (_LEAST_BYTES if staged else most // 2) // itemsize)
    return block


def for_copies(repeats: Sequence[Var]) -> Box:
    """How many steps of each loop that only repeats a staged block are served by building it once."""
    copies: Box = {}
    wanted = min(max(prod(loop.extent for loop in repeats) // (2 * _LEAST_BLOCKS), _FEW_COPIES), _MANY_COPIES)
    for loop in reversed(repeats):
        parts = max(loop.extent * volume(copies) // wanted, 1)
        copies[loop] = -(-loop.extent // parts)
    return copies


def _next_block_continues(block: Box, read: Walk, write: Walk) -> bool:
    """Whether the next block carries on every run of this one, on both sides, so that short runs cost nothing.

    Rows whose distance is a multiple of a large power of two share a few sets of the cache, and would not last.
    """
    (read_run, loop), (write_run, write_loop) = read.lines(block), write.lines(block)
    rows = [row for row, stride in read.steps if stride >= read_run and block.get(row, 1) > 1]
    count = volume(block) * read.itemsize // read_run
    lasts = count <= WAYS or (count <= _MOST_ROWS and not any(map(read.is_crowded_along, rows)))
    is_long = loop is not None and loop.extent * read.itemsize >= 2 * RUN_BYTES
    return is_long and loop == write_loop and read_run >= CACHE_LINE and write_run >= RUN_BYTES and lasts


def for_fold(tile: Box, read: Walk, write: Walk, kept: Sequence[Var], folded: Sequence[Var], state_bytes: int) -> Box:
    """The fold's loops are whole. `state_bytes` is what each output keeps in memory between groups."""
    block = dict(tile) | {loop: loop.extent for loop in folded}
    count = prod(loop.extent for loop in folded)
    outputs = prod(loop.extent for loop in kept)
    most = min(_STRIP_BYTES // max(state_bytes, 1), 4 * _STRIP_BYTES // write.itemsize)
    nbytes, share = outputs * count * read.itemsize, max(outputs // _LEAST_BLOCKS, 1)
    if not state_bytes or nbytes < SPLIT_BYTES:  # then only the outputs can be shared out
        most = min(most, share)
    elif nbytes <= CACHED_BYTES:  # shorter runs cost less there than passing strips between cores does
        most = min(most, max(share, 2 * RUN_BYTES // read.itemsize))

    def size() -> int:
        return volume(block) // count

    def may_lengthen(run: int) -> bool:
        """Whether the fold jumps from run to run, and twice the strip would still let it be cut into many pieces."""
        jumps = [stride > run for loop, stride in read.steps if loop in folded]
        has_room = 0 < size() * state_bytes * _PIECES <= nbytes // _SCRATCH_SHARE
        return run < STEADY_RUN_BYTES and any(jumps) and not all(jumps) and has_room

    while 2 * size() <= most:
        (in_run, in_loop), (out_run, out_loop) = read.lines(block), write.lines(block)
        # The output's runs matter in proportion to its share of the traffic.
        if out_loop and out_run * count < min(in_run, RUN_BYTES):
            _grow(block, out_loop)
        elif in_loop and (in_run < _FOLD_RUN_BYTES or may_lengthen(in_run)):
            _grow(block, in_loop)
        elif out_loop and out_run * count < RUN_BYTES:
            _grow(block, out_loop)
        else:
            break
    fill(block, kept, count * min(most, _FOLD_RUN_BYTES // (count * read.itemsize)) // 2)
    return block


def split_fold(
    block: Box, tile: Box, kept: Sequence[Var], folded: Sequence[Var], nbytes: int, strip_bytes: int
) -> None:
    """Cut the fold's outer loops too, where the kept loops alone give too few blocks."""
    if nbytes < SPLIT_BYTES:
        return
    blocks = prod(-(-loop.extent // block.get(loop, 1)) for loop in kept)
    wanted = max(min(nbytes // _PIECE_BYTES, _PIECES), nbytes // _LARGEST_PIECE_BYTES)
    pieces = min(wanted, min(nbytes // _SCRATCH_SHARE, _MOST_SCRATCH_BYTES) // strip_bytes) // blocks
    for loop in folded:
        step = tile.get(loop, 1)
        steps = loop.extent // step
        if pieces <= 1 or step == loop.extent:
            return
        block[loop] = -(-steps // min(pieces, steps)) * step
        pieces //= -(-loop.extent // block[loop])


def _grow(block: Box, loop: Var) -> None:
    """Double the block along a loop, or take the whole loop rather than leave a sliver."""
    size = 2 * block.get(loop, 1)
    block[loop] = loop.extent if 2 * loop.extent <= 3 * size else size


def fill(block: Box, loops: Sequence[Var], least: int) -> None:
    for loop in reversed(loops):
        while volume(block) < least and block.get(loop, 1) < loop.extent:
            _grow(block, loop)
