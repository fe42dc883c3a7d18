"""What einc costs besides its kernels: importing, compiling, calling, and meeting new shapes.

    python -m tests.benchmarks.overheads

Each measurement that depends on a cold start runs in a fresh process with an empty kernel cache.
Python's bytecode is cached, as it is for any installed package.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
from functools import partial
from math import prod

import einops
import numpy as np

import einc

from .timing import race
from .workloads import MERGE_HEADS, PATCHIFY, POOL, SUITES

#: An operation, a pattern, its sizes, and the shape for each n from 1 to 200.
FAMILIES = {
    "patchify, batch n": ("rearrange", PATCHIFY, {"p": 16, "q": 16}, lambda n: (n, 3, 96, 96)),
    "max pool, batch n": ("max", POOL, {}, lambda n: (n, 8, 32, 32)),
    "merge heads, length 16n": ("rearrange", MERGE_HEADS, {}, lambda n: (4, 12, 16 * n, 64)),
    "merge heads, length n": ("rearrange", MERGE_HEADS, {}, lambda n: (4, 12, n, 64)),
    "token mean, length 16n": ("mean", "b n d -> b d", {}, lambda n: (8, 16 * n, 384)),
    "token mean, length n": ("mean", "b n d -> b d", {}, lambda n: (8, n, 384)),
}


def python(*arguments, **settings):
    """What a new process prints, read as JSON."""
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""} | settings
    return json.loads(subprocess.check_output([sys.executable, *arguments], env=environment))


def fresh(*arguments):
    """Run a function of this module in a new process."""
    with tempfile.TemporaryDirectory() as folder:
        return python("-m", __spec__.name, *arguments, EINC_CACHE_DIR=folder)


def family(name, library, state):
    operation, pattern, sizes, shape = FAMILIES[name]
    memory, reduce = np.ones(prod(shape(200)), "f4"), {"einc": einc, "einops": einops}[library].reduce
    if state == "loaded":
        with einc.config(jit="always"):
            einc.reduce(np.ones(3, "i2"), "a ->", "any")
    before, start = einc.stats().compilations, time.perf_counter()
    for n in range(1, 201):
        reduce(memory[: prod(shape(n))].reshape(shape(n)), pattern, operation, **sizes)
    return time.perf_counter() - start, einc.stats().compilations - before


def compile_times():
    """The first call of each workload, less a later one: planning, emitting, LLVM and loading."""
    einc.config(jit="always")
    einc.reduce(np.ones(3), "a ->", "sum")  # loads lark and LLVM
    times = []
    for case in (case for cases in SUITES.values() for case in cases):
        x, op = np.ones(case.shape, case.dtype), einc.compile(case.pattern, case.op, **case.sizes)
        with einc.config(jit="off"):
            out = op(x, copy=True)
        before, marks = einc.stats().compilations, [time.perf_counter()]
        for _ in range(2):
            op(x, out=out)
            marks.append(time.perf_counter())
        if einc.stats().compilations > before:
            times.append((marks[1] - marks[0]) - (marks[2] - marks[1]))
    return times


def import_seconds():
    program = "from time import perf_counter as t; a = t(); import numpy; b = t(); import einc; c = t(); "
    program += "einc.rearrange(numpy.ones((2, 3)), 'a b -> b a'); print([b - a, c - b, t() - c])"
    runs = [python("-c", program) for _ in range(7)]
    return [statistics.median(column) for column in zip(*runs)]


def view_call():
    x = np.ones((2, 3, 4, 4), "f4")
    calls = {"einc": lambda: einc.rearrange(x, "b c h w -> b h w c"), "bare": lambda: x.transpose(0, 2, 3, 1)}
    for _ in range(1000):
        calls["einc"]()
    return race(calls, rounds=9)


def growth(operation, pattern):
    """The time of a call on 1.6 GB over that on 160 MB, which no cache holds either, and the memory of each."""
    figures = []
    for rows in (10_000, 100_000):
        x = np.ones((rows, 4001), "f4")
        call = partial(einc.reduce, x, pattern, operation, out_=einc.reduce(x, pattern, operation))
        seconds = race({"einc": call})["einc"]
        tracemalloc.start()
        call()
        figures.append((seconds, tracemalloc.get_traced_memory()[1]))
        tracemalloc.stop()
    return figures[1][0] / figures[0][0], [extra for _, extra in figures]


def main():
    numpy, own, first = import_seconds()
    print(f"import: numpy {numpy * 1e3:.0f} ms, then einc {own * 1e3:.1f} ms; the first call {first * 1e3:.0f} ms")
    times = fresh("compile_times")
    median, most = statistics.median(times) * 1e3, max(times) * 1e3
    print(f"compiling {len(times)} kernels: median {median:.0f} ms, most {most:.0f} ms")
    view = view_call()
    print(f"a view: {view['einc'] * 1e6:.2f} us, {view['einc'] / view['bare']:.1f}x the bare method")
    for name in FAMILIES:
        runs = [("einops", "cold"), ("einc", "cold"), ("einc", "loaded")]
        (theirs, _), (cold, compilations), (loaded, _) = (
            statistics.median_low(fresh("family", name, *run) for _ in range(3)) for run in runs
        )
        ours = f"{cold:5.2f} s, or {loaded:.2f} s with lark and LLVM loaded"
        print(f"{name:26} einops {theirs:5.2f} s, einc {ours}; {compilations} compilations")
    for operation, pattern in (("rearrange", "i j -> (j i)"), ("sum", "i j -> j"), ("max", "i j -> i")):
        ratio, extra = growth(operation, pattern)
        print(f"{operation} {pattern} at ten times the size: {ratio:.1f}x the time; bytes besides the result: {extra}")


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps({"family": family, "compile_times": compile_times}[sys.argv[1]](*sys.argv[2:])))
    else:
        main()
