"""The pass `reuse-buffers`."""

from bisect import bisect_left, insort
from collections import defaultdict
from dataclasses import replace
from heapq import heappop, heappush
from itertools import chain

from ..ir.kernels import KernelProgram, buffers_of
from ..ir.types import Buffer, DType


def reuse_buffers(program: KernelProgram) -> KernelProgram:
    """Let a temporary take the memory of one that nothing will read again. That memory is likely in the cache, too.

    Before: %t0 = f(%x);  %t1 = g(%t0);  %t2 = h(%t1);  %out = k(%t2)
    After:  %t0 = f(%x);  %t1 = g(%t0);  %t0 = h(%t1);  %out = k(%t0)
    """
    if len(program.temporaries) < 2:
        return program
    first: dict[str, int] = {}
    last: dict[str, int] = {}
    for turn, step in enumerate(program.steps):
        for name in chain(*buffers_of(step)):
            first[name], last[name] = first.get(name, turn), turn
    last |= {result.buffer: len(program.steps) for result in program.results}

    kept: dict[str, Buffer] = {}
    homes: dict[str, str] = {}
    busy: list[tuple[int, str]] = []  # a heap, by the turn of the last use
    free: defaultdict[tuple[DType, int], list[tuple[int, str]]] = defaultdict(list)  # each sorted by size
    for buffer in sorted(program.temporaries, key=lambda buffer: first.get(buffer.name, -1)):
        while busy and busy[0][0] < first.get(buffer.name, -1):
            old = kept[heappop(busy)[1]]
            insort(free[old.type.dtype, old.align], (old.type.size, old.name))
        alike = free[buffer.type.dtype, buffer.align]
        if (smallest := bisect_left(alike, (buffer.type.size, ""))) < len(alike):
            home = kept[alike.pop(smallest)[1]]
            homes[buffer.name] = home.name
            reasons = dict.fromkeys(filter(None, [*home.reason.split("; then "), buffer.reason]))
            kept[home.name] = replace(home, reason="; then ".join(reasons))
        else:
            kept[buffer.name] = home = buffer
        heappush(busy, (last.get(buffer.name, -1), home.name))
    return replace(program, temporaries=tuple(kept.values())).renamed(homes) if homes else program
