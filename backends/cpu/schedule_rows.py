"""The schedule of a kernel of rows."""

from collections.abc import Sequence
from math import prod

from einc.ir.index import Var
from einc.ir.kernels import Kernel, Schedule
from einc.passes.classify import main_load, row_loops

from ..llvm.accumulators import GROUP_LIMIT
from . import planning, prefetching
from .blocks import fill
from .geometry import cost_of
from .machine import cache_bytes
from .stages import reuses, spread_loops
from .tiles import MOST_WORK
from .walks import Box, Walk, volume

#: The lanes of a tile: enough independent sums to hide the adder's latency.
_LANES = 16

#: A row up to this long is transposed in registers. Joining its lanes would take longer than folding it.
_SHORT_ROW = 15

#: Up to this length several rows go together, and share the wait for their lanes to be joined.
_MIDDLING_ROW = 256

#: The elements in a tile of several rows. The float64 sums of more would not stay in registers.
_POINTS = 32

#: Where the rows are columns of memory, each step reads so much of them. Single lines would come too slowly.
_COLUMNS_BYTES = 256

#: A block of output that a stage can hold in the first-level cache, beside the rows that are read.
_BLOCK_BYTES = 8 << 10

#: Where the output's row is this many times longer than the fold's, blocks may cut it and fold the row again.
_REFOLDS = 16


def schedule_rows(kernel: Kernel, reads: Sequence[Walk], write: Walk) -> Schedule:
    read, rows, spread, inner = reads[0], row_loops(kernel), spread_loops(kernel), kernel.inner_loops
    count = prod(loop.extent for loop in inner)
    fastest = [loop for loop, _ in read.steps if loop not in spread][:1]
    lanes_row = next((loop for loop, _ in read.steps if loop in rows), None)
    is_short = count <= _SHORT_ROW and count * _LANES * cost_of(kernel) <= 2 * MOST_WORK
    unrolled = len(inner) if is_short and not set(fastest) & set(rows) else 0
    across = bool(lanes_row) and (bool(unrolled) or fastest == [lanes_row])
    tile: Box = {loop: loop.extent for loop in inner} if unrolled else {}
    if across and lanes_row:
        side_by_side = _LANES if count <= _SHORT_ROW // 2 else _LANES // 2  # longer rows would fill the registers
        tile[lanes_row] = _lanes(lanes_row, side_by_side if unrolled else _COLUMNS_BYTES // max(read.itemsize, 4))
    elif inner and not unrolled and spread and write.steps and write.steps[0][0] in rows:
        # The output is transposed, and takes whole lines of several rows.
        lanes_row = write.steps[0][0]
        tile = {lanes_row: _lanes(lanes_row, _LANES)}
        tile |= {loop: _lanes(loop, _LANES // 4) for loop in (inner[-1], spread[-1])}
    elif inner and not unrolled:
        tile = _along_rows(inner[-1], lanes_row if count <= _MIDDLING_ROW else None, cost_of(kernel))
    if prod(loop.extent for loop in spread) <= _SHORT_ROW and unrolled:
        tile |= {loop: loop.extent for loop in spread}
    elif spread and not across and spread[-1] not in tile:
        tile[spread[-1]] = _lanes(spread[-1], _LANES)
    block = tile | {loop: loop.extent for loop in inner} | _outputs_of_block(kernel, tile, write.itemsize)
    walked = inner[: len(inner) - unrolled]
    numbers = {node: n for n, node in enumerate(kernel.nodes, 1)}
    written = {loop: size for loop, size in tile.items() if loop not in inner}
    options = {
        **(planning.around_the_caches(kernel, write, written, block) if planning.streams(kernel) else {}),
        "across": across,
        "unrolled": unrolled,
        "groups": len(walked) > 1 or any(loop.extent > GROUP_LIMIT * tile.get(loop, 1) for loop in walked),
    }
    reused = {f"reuse{numbers[node]}": numbers[source] for node, source in reuses(kernel).items()}
    arguments = {}
    if lanes_row and planning.loaded_bytes(kernel) > cache_bytes(2):
        following = (main_load(kernel).stride(lanes_row) or 0) * tile.get(lanes_row, 1)
        arguments["prefetch"] = following if count * read.itemsize <= cache_bytes(2) // 4 else prefetching.AHEAD_BYTES
    return planning.plan(kernel, tile, block, options | dict(sorted(reused.items())), arguments)


def _along_rows(along: Var, rows: Var | None, cost: int) -> Box:
    """Lanes along a row, and on several of `rows` unless the body is costly."""
    # Fewer lanes waste less in a ragged last step, and leave fewer to join.
    lanes = _LANES // 2 if along.extent < 4 * _LANES else _LANES
    tile = {along: _lanes(along, lanes)}
    if rows and _POINTS * cost <= MOST_WORK:
        tile[rows] = _lanes(rows, _POINTS // lanes)
    return tile


def _outputs_of_block(kernel: Kernel, tile: Box, itemsize: int) -> Box:
    """Whole rows unless they may be cut, and then as many of them as fill a stage."""
    spread, count = spread_loops(kernel), prod(loop.extent for loop in kernel.inner_loops)
    outputs = {loop: tile.get(loop, 1) for loop in kernel.loops}
    fill(outputs, spread, max(_REFOLDS * count, _BLOCK_BYTES // itemsize) * volume(outputs))
    along = prod(outputs[loop] for loop in spread)
    fill(outputs, row_loops(kernel), _BLOCK_BYTES // itemsize * along // max(along, count) // 2)
    return outputs


def _lanes(loop: Var, most: int) -> int:
    return min(most, 1 << loop.extent.bit_length() - 1)
