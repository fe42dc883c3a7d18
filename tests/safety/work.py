"""Calls that check their own results, and a look at the process that makes them."""

import os
import random
import threading
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

import einc


def transpose(rows=600, columns=700, dtype="f4"):
    """At its default size, this is work for several threads, and is still small enough for native dispatch."""
    x = np.arange(rows * columns).astype(dtype).reshape(rows, columns)
    assert np.array_equal(einc.rearrange(x, "a b -> (b a)"), x.T.ravel())


def total(rows=600, columns=700):
    x = np.arange(rows * columns).reshape(rows, columns)
    assert np.array_equal(einc.reduce(x, "a b -> a", "sum"), x.sum(1))


def for_hours(pattern, reduction):
    n = 1 << 22
    einc.reduce(np.lib.stride_tricks.sliding_window_view(np.ones(2 * n - 1, "f4"), n), pattern, reduction)


def kernels_loaded():
    return einc.stats().compilations + einc.stats().disk_hits


def distinct_kernels():
    """Makes endless random calls, and pauses after each that needed new code."""
    rng = random.Random(0)
    while True:
        shape, order = rng.choices([2, 3, 4, 5, 7, 20], k=4), rng.sample(range(4), 4)
        x = np.arange(np.prod(shape)).astype(rng.choice(["u1", "i2", "f4", "i8", "c16"])).reshape(shape)
        before = kernels_loaded()
        result = einc.rearrange(x, "a b c d -> " + " ".join("abcd"[n] for n in order), copy_=True)
        assert np.array_equal(result, x.transpose(order))
        if kernels_loaded() > before:
            yield


def is_native(x, pattern, operation="rearrange", **sizes):
    """Whether native dispatch knows this call."""
    from einc.runtime import dispatch

    return dispatch.lookup(x, pattern, operation, sizes) is not None


def in_background(function, *arguments):
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread


def thread_ids():
    return set(os.listdir("/proc/self/task"))


class Activity(NamedTuple):
    is_asleep: bool
    #: Its time on a core, in hundredths of a second.
    ticks: int
    #: How often it has left its core.
    switches: int


def activity(thread):
    fields = Path(f"/proc/self/task/{thread}/stat").read_text().rpartition(")")[2].split()
    counts = [line for line in Path(f"/proc/self/task/{thread}/status").read_text().splitlines() if "ctxt" in line]
    return Activity(fields[0] == "S", sum(map(int, fields[11:13])), sum(int(line.split()[1]) for line in counts))


def once_asleep(threads):
    """The activity of each thread, when all of them are asleep."""
    while not all(activity(thread).is_asleep for thread in threads):
        time.sleep(0.01)
    return list(map(activity, threads))


def memory(field="VmRSS"):
    """In bytes."""
    return int(Path("/proc/self/status").read_text().partition(f"{field}:")[2].split()[0]) << 10


def mappings():
    return len(Path("/proc/self/maps").read_text().splitlines())
