"""What the schedules of all classes share: when to write around the caches, and how choices become a `Schedule`."""

from collections import defaultdict
from collections.abc import Sequence
from math import gcd, prod

from einc.ir.index import Var
from einc.ir.kernels import Access, Kernel, Schedule
from einc.passes.classify import classify, distance, fastest_first, main_load

from .geometry import only_repeats
from .machine import CACHE_LINE, CHUNK, WAY_BYTES, WAYS, cache_bytes
from .walks import Box, Walk, volume

#: Shorter runs of output are mostly partial lines, which streaming stores cannot write and a copy writes slowly.
LEAST_STAGED_RUN = 4 * CACHE_LINE

#: With fewer copies of a block than this, a stage costs more than it saves.
LEAST_COPIES = 4

#: A tile that writes more runs than this would be slow if the output turned out to be unaligned.
_MOST_STREAMS = 4

#: An input this many times smaller than the output hardly disturbs it.
_SMALL_SHARE = 4


def _room() -> int:
    """The last-level cache is shared with other work, so only a part of it is counted."""
    return min(cache_bytes(3) * 3 // 4, 32 << 20)


def exceeds_caches(nbytes: int) -> bool:
    return nbytes >= _room()


def _spared_eighths(kernel: Kernel) -> int:
    """How much of a streamed output, up to half, fits the room that the input leaves in the cache.

    A spared line that misses costs more than one that hits gains, so some of the room stays free.
    """
    left = _room() * 5 // 6 - loaded_bytes(kernel)
    return min(max(8 * left // kernel.footprint(kernel.store), 0), 4)


def loaded_bytes(kernel: Kernel) -> int:
    """What the loads and gathers take from memory. Those of one buffer take no more than they span."""
    by_buffer = defaultdict(list)
    for access in kernel.accesses[1:]:
        by_buffer[access.buffer].append(access)
    total = 0
    for accesses in by_buffer.values():
        ends = [end * access.unit for access in accesses for end in access.index.bounds]
        touched = sum(kernel.footprint(access) * _spacing(kernel, access) for access in accesses)
        span = max(ends) - min(ends) + accesses[0].dtype.itemsize
        total += touched if accesses[0].piece is not None else min(touched, span)
    return total


def _spacing(kernel: Kernel, access: Access) -> int:
    """How many elements come from memory for each one that is wanted, since whole lines do."""
    least = min(filter(None, (distance(access, loop) for loop in kernel.all_loops)), default=0)
    return max(least // access.dtype.itemsize, 1) if least <= CACHE_LINE else 1


def is_dense(kernel: Kernel) -> bool:
    """Whether the last loop writes neighbouring elements, which a stage needs."""
    store = kernel.store
    return bool(kernel.loops) and store.stride(kernel.loops[-1]) == store.dtype.itemsize and store.index.is_linear


def streams(kernel: Kernel) -> bool:
    """Whether to write the output around the caches, which spares reading each line before it is overwritten."""
    if kernel.in_place or not is_dense(kernel):  # in place, the line has just been read
        return False
    loaded, written = loaded_bytes(kernel), kernel.footprint(kernel.store)
    # Memory that is walked in order bears the caches' overflowing better than any reordering does.
    in_step = fastest_first(kernel.loops, main_load(kernel)) == list(reversed(kernel.loops))
    in_order = not kernel.folds and (in_step or loaded * _SMALL_SHARE <= written)
    return exceeds_caches(min((loaded + written) * (3 if in_order else 5) // 5, 4 * written))


def around_the_caches(kernel: Kernel, write: Walk, tile: Box, block: Box) -> dict[str, int]:
    """The option for an output that `streams`. Tiles stream it themselves if they write whole lines."""
    covered, along = write.run(tile)
    steps = [stride for _, stride in write.steps if stride >= covered]
    whole = all(nbytes % CACHE_LINE == 0 for nbytes in (covered, *steps))
    # A ragged last tile steps back by a part of a line. That is slow, so it may happen only once.
    ragged = along is not None and along != write.steps[-1][0] and along.extent * dict(write.steps)[along] % CACHE_LINE
    is_few = volume(tile) * write.itemsize <= _MOST_STREAMS * covered
    copies = prod(loop.extent / tile.get(loop, 1) for loop in kernel.loops if only_repeats(kernel, loop))
    if whole and is_few and not ragged and copies < LEAST_COPIES:
        return {"streamed": 1}
    return {"staged": staged_loops(kernel, block)}


def staged_loops(kernel: Kernel, block: Box) -> int:
    """How many of the last loops make one dense run of a block's output, or 0 if that run is too short."""
    run, count = kernel.store.dtype.itemsize, 0
    for loop in reversed(kernel.loops):
        if kernel.store.stride(loop) != run or (block.get(loop, 1) == 1 and only_repeats(kernel, loop)):
            break
        if run % LEAST_STAGED_RUN == 0 and _needs_padding(kernel, loop, block.get(loop, 1)):
            break
        run, count = run * block.get(loop, 1), count + 1
        if block.get(loop, 1) < loop.extent:
            break
    return count if run >= LEAST_STAGED_RUN else 0


def _needs_padding(kernel: Kernel, loop: Var, rows: int) -> bool:
    """Whether the stage is filled column by column along this loop, and dense rows would evict each other."""
    load, inner = main_load(kernel), kernel.loops[kernel.loops.index(loop) + 1 :]
    in_one_set = rows * gcd(distance(kernel.store, loop), WAY_BYTES) // WAY_BYTES
    return in_one_set >= WAYS and any(0 < distance(load, loop) < distance(load, other) for other in inner)


def input_order(loops: Sequence[Var], kernel: Kernel) -> list[Var]:
    """Slowest first. A loop that only repeats the input comes last, to find it still in the cache."""
    load = main_load(kernel)
    return sorted(loops, key=lambda loop: distance(load, loop), reverse=True)


def _follows(load: Access, loads: Sequence[Access]) -> bool:
    """Whether another load walks the same lines just ahead of this one, as in a stencil."""
    alike = (x for x in loads if (x.buffer, x.index.terms, x.piece) == (load.buffer, load.index.terms, load.piece))
    return any(0 < (other.index.offset - load.index.offset) * load.unit < CHUNK for other in alike)


def plan(kernel: Kernel, tile: Box, block: Box, options: dict[str, int], arguments: dict[str, int]) -> Schedule:
    # Where stores go through the caches, blocks go in the output's order, so that threads do not write the same lines.
    streams_stage = options.get("staged") and not options.get("cached")
    follows_input = options.get("follow_input") or streams_stage
    if (streams_stage or options.get("streamed")) and (spared := _spared_eighths(kernel)):
        arguments = arguments | {"spared": spared}
    order = [*(input_order(kernel.loops, kernel) if follows_input else kernel.loops), *kernel.inner_loops]
    if "prefetch" in arguments:
        options = options | {f"follows{n}": _follows(load, kernel.loads) for n, load in enumerate(kernel.loads, 1)}
    return Schedule(
        "cpu",
        classify(kernel),
        {loop.name: tile[loop] for loop in kernel.all_loops if tile.get(loop, 1) > 1},
        {loop.name: block.get(loop, 1) for loop in order},
        {name: int(value) for name, value in options.items() if value},
        arguments,
    )
