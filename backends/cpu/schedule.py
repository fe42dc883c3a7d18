"""Give a kernel its CPU schedule.

| Entry                | Meaning                                                                          |
|----------------------|----------------------------------------------------------------------------------|
| `tile`               | The register tile.                                                               |
| `block`              | The cache block. Blocks are visited in the order of these entries.               |
| `follow_input=n`     | In a block the last n of them are innermost, inside the output's order.          |
| `staged=n`           | A block is built in a buffer and streamed out in runs of the last n loops.       |
| `cached=1`           | But by ordinary stores: the stage is there to be copied to several places.       |
| `streamed=1`         | Tiles write whole lines, and stream them out themselves if they are aligned.     |
| `spared=n`           | Of a streamed output, n stretches in eight still go through the caches.          |
| `unrolled=n`         | The fold's last n loops are inside the tile.                                     |
| `joined=1`           | Their steps have accumulators of their own, which are joined at the end.         |
| `strip=1`            | The fold takes several groups, and keeps a strip of partial results in memory.   |
| `split=1`            | Blocks cut the fold too, and a second function joins their strips.               |
| `ascending=1`        | Each lane of a real argmin or argmax meets its positions in rising order.        |
| `group=n`            | Steps of the fold between two visits to the strip.                               |
| `prefetch=n`         | Each tile asks for the input that lies n bytes further on.                       |
| `rows=n`             | But in the last `turn` steps of the nth loop, for that `wrap` bytes further on.  |
| `follows2=1`         | The 2nd load needs no prefetch: another one walks its lines.                     |
| `across=1`           | A kernel of rows has its lanes across the rows, and not along them.              |
| `groups=1`           | Its folds take several groups.                                                   |
| `reuse7=3`           | Its 7th node reads back the values that its 3rd had in an earlier pass.          |
| `sweep=1`            | Each serial step runs over a whole block. A scan then has a `strip`.             |

Nothing here depends on the instruction set, so a sum has the same bits on every CPU.
"""

from collections.abc import Mapping
from dataclasses import replace
from math import prod

from einc.ir.index import Index, Var, fresh_variables
from einc.ir.kernels import Fold, Kernel, Schedule
from einc.ir.types import Buffer
from einc.passes.classify import classify, distance, main_load

from ..llvm.accumulators import GROUP_LIMIT
from . import blocks, planning, prefetching, tiles
from .geometry import cost_of, only_repeats, register_bytes, state_bytes
from .machine import WAYS, cache_bytes
from .schedule_rows import schedule_rows
from .schedule_serial import schedule_serial
from .walks import Walk, volume


def schedule(kernel: Kernel, buffers: Mapping[str, Buffer]) -> Kernel:
    kind = classify(kernel)
    kernel = _in_halves(_forwards(kernel)) if kind.endswith("reduce") else kernel
    accesses = dict.fromkeys([main_load(kernel), *kernel.loads])
    reads = [Walk(access, kernel.all_loops, reading=True) for access in accesses]
    write = Walk(kernel.store, kernel.loops + kernel.serial, reading=False)
    if kind == "serial":
        plan = schedule_serial(kernel, reads, write)
    elif kind == "rows":
        plan = schedule_rows(kernel, reads, write)
    elif kernel.fold:
        plan = _schedule_fold(kernel, kernel.fold, reads, write)
    else:
        plan = _schedule_map(kernel, reads, write)
    return replace(kernel, schedule=plan)


def _schedule_map(kernel: Kernel, reads: list[Walk], write: Walk) -> Schedule:
    read, streams = reads[0], planning.streams(kernel)
    # The main load stands still along the first of these loops, and the whole body along the second.
    rereads = [loop for loop in kernel.loops if loop not in dict(read.steps)]
    repeats = [loop for loop in rereads if only_repeats(kernel, loop)]
    if not streams and (copied := _schedule_copies(kernel, reads, repeats)):
        return copied
    # A staged block can be written in any order, so it reads the input as it lies, unless a run holds repeats.
    follow_input = streams and all(distance(kernel.store, loop) >= blocks.RUN_BYTES for loop in rereads)
    follow_input &= bool(kernel.loads)
    tile = tiles.for_map(reads, write, follow_input=follow_input, staged=streams)
    tile = tiles.within_budget(tile, cost_of(kernel))
    block = blocks.for_map(tile, read, write, kernel.loops, repeats, staged=streams)
    options = planning.around_the_caches(kernel, write, tile, block) if streams else {}
    if options.get("staged"):
        rows = kernel.loops[: -options["staged"]]
        block |= blocks.for_copies([loop for loop in repeats if loop in rows and loop not in tile])
    if not follow_input:
        is_far = streams and planning.loaded_bytes(kernel) > cache_bytes(2)
        arguments = {"prefetch": prefetching.in_output_order(read, write, block)} if is_far else {}
        return planning.plan(kernel, tile, block, options, arguments)
    # Innermost are the loops of the input's run. Around them the output's order keeps the stage's lines in use.
    covered, _ = read.lines(block)
    run = [loop for loop, stride in read.steps if stride < covered] or [loop for loop, _ in read.steps[:1]]
    around = [loop for loop in reversed(kernel.loops) if loop not in run and loop not in rereads]
    along, arguments = prefetching.for_map(main_load(kernel), read, tile, block, around)
    options |= {"follow_input": len(run) + len(rereads), "rows": kernel.loops.index(along) + 1 if along else 0}
    return planning.plan(kernel, tile, block, options, arguments)


def _schedule_copies(kernel: Kernel, reads: list[Walk], repeats: list[Var]) -> Schedule | None:
    """Where long runs of the output are only repeated, build a block once and copy it to each of its places."""
    copied = [loop for loop in repeats if distance(kernel.store, loop) >= planning.LEAST_STAGED_RUN]
    is_few = prod(loop.extent for loop in copied) < planning.LEAST_COPIES
    if is_few or not kernel.loads or not planning.is_dense(kernel):
        return None
    others = [loop for loop in kernel.loops if loop not in copied]
    write, copies = Walk(kernel.store, others, reading=False), blocks.for_copies(copied)
    tile = tiles.within_budget(tiles.for_map(reads, write, follow_input=False, staged=True), cost_of(kernel))
    block = blocks.for_map(tile, reads[0], write, others, repeats, staged=False, copies=volume(copies))
    staged = planning.staged_loops(kernel, block)
    return planning.plan(kernel, tile, block | copies, {"staged": staged, "cached": 1}, {}) if staged else None


def _forwards(kernel: Kernel) -> Kernel:
    """Turn round the loops that read backwards. A reduction reads far more than it writes."""
    load = main_load(kernel)
    turned = {v: Index([(v, -1)], v.extent - 1) for v in kernel.all_loops if (load.stride(v) or 0) < 0}
    return kernel.with_replaced({}, lambda index: index.substitute(turned)) if turned else kernel


def _in_halves(kernel: Kernel) -> Kernel:
    """Read a lone run that exceeds the caches as two, side by side, which memory delivers faster."""
    if kernel.loops or not kernel.fold or kernel.fold.position or len(kernel.fold.loops) != 1:
        return kernel
    (loop,) = kernel.fold.loops
    if loop.extent % 2 or planning.loaded_bytes(kernel) <= blocks.CACHED_BYTES:
        return kernel
    taken = (variable.name for variable in kernel.variables if variable != loop)
    along, half = fresh_variables([loop.name, "half"], [loop.extent // 2, 2], taken)
    both = {loop: Index([(along, 1), (half, along.extent)])}
    return kernel.with_replaced({loop: (along, half)}, lambda index: index.substitute(both))


def _schedule_fold(kernel: Kernel, fold: Fold, reads: list[Walk], write: Walk) -> Schedule:
    read, state = reads[0], state_bytes(fold)
    nbytes = prod(loop.extent for loop in kernel.all_loops) * read.itemsize
    # A small sum of floats keeps to an order that `FoldOrder` can describe.
    may_join = nbytes >= blocks.SPLIT_BYTES or not (fold.reduction.rounds and fold.dtype.is_inexact)
    tile, unrolled, joined = tiles.for_fold(reads, write, fold, register_bytes(fold), may_join=may_join)
    walked = fold.loops[: len(fold.loops) - unrolled]
    each = fold.count // prod(loop.extent for loop in walked)
    lanes = tile.get(walked[-1], 1) if walked else 1
    group = GROUP_LIMIT if joined else GROUP_LIMIT // each
    if walked and lanes == 1 and nbytes >= blocks.SPLIT_BYTES:
        # Rows that are read side by side must lie close together, or be too few to evict each other.
        spares_strip = len(walked) == 1 and walked[0].extent <= 2 * WAYS and not read.is_crowded_along(walked[0])
        near = prefetching.NEAR_BYTES // max(distance(main_load(kernel), walked[-1]), 1)
        group = min(group, max(near, 2 * WAYS if spares_strip else WAYS))
    strip = len(walked) > 1 or (bool(walked) and walked[0].extent > group * lanes)
    state *= lanes * (each if joined else 1)
    block = blocks.for_fold(tile, read, write, kernel.loops, fold.loops, state * strip)
    if strip:
        blocks.split_fold(block, tile, kernel.loops, walked, nbytes, volume(block) // fold.count * state)
    split = any(block[loop] < loop.extent for loop in walked)
    streams = planning.streams(kernel) and not split
    options = {
        "follow_input": len(kernel.loops),
        **(planning.around_the_caches(kernel, write, tile, block) if streams else {}),
        "unrolled": unrolled,
        "joined": joined,
        "strip": strip,
        "split": split,
        "ascending": bool(walked) and not unrolled and _ascends(fold, walked[-1]),
    }
    arguments = {"group": group} if strip else {}
    at_once = tile | ({walked[-1]: min(group, walked[-1].extent)} if walked and lanes == 1 else {})
    # The hardware keeps up with a few runs, while they surely come from the last-level cache.
    loaded = planning.loaded_bytes(kernel)
    if planning.exceeds_caches(2 * loaded) if lanes > 1 else loaded > cache_bytes(2):
        from_memory, run_bytes = planning.exceeds_caches(loaded), loaded if lanes > 1 and not fold.position else 0
        arguments["prefetch"] = prefetching.for_fold(read, at_once, from_memory=from_memory, run_bytes=run_bytes)
    return planning.plan(kernel, tile, block, options, arguments)


def _ascends(fold: Fold, walk: Var) -> bool:
    position = fold.position
    return (
        bool(position and position.is_linear and position.coefficient(walk) > 0)
        and fold.operand.dtype.kind != "complex"
    )
