"""Many callers at once, and the native threads that work for them."""

import ctypes
import ctypes.util
import os
import platform
import signal
import sys
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import einc
from tests.support.isolation import isolated, on_linux
from tests.support.marks import slow

from . import work

with_kernels = isolated(EINC_JIT="always", EINC_NUM_THREADS=3)


@with_kernels
def test_sixteen_threads_make_their_first_calls_at_once():
    sys.setswitchinterval(1e-5)
    barrier = threading.Barrier(16)

    def call(number):
        barrier.wait()
        for _ in range(4):
            (work.total if number % 2 else work.transpose)()

    with ThreadPoolExecutor(16) as executor:
        list(executor.map(call, range(16)))
    compilations, launches, disk_hits = einc.stats()
    assert (compilations + disk_hits, launches) == (2, 64), einc.stats()


@pytest.mark.parametrize("rounds", [30, slow(600)])
@with_kernels
def test_settings_change_and_code_is_evicted_while_kernels_run(rounds):
    from einc.backends.cpu import launch

    launch._codes.capacity = 1
    sys.setswitchinterval(1e-5)
    stop = threading.Event()

    def keep_calling(function, *arguments):
        while not stop.is_set():
            function(*arguments)

    calls = [(work.transpose,), (work.total,), (work.transpose, 1000, 1100), (work.transpose, 5, 7, "u1")]
    with ThreadPoolExecutor(4) as executor:
        futures = [executor.submit(keep_calling, *call) for call in calls]
        for number in range(rounds):
            einc.config(jit=["always", "always", "auto", "off"][number % 4], threads=1 + number % 3)
            launches = einc.stats().launches
            while number % 4 < 2 and einc.stats().launches < launches + 12 and not any(f.done() for f in futures):
                time.sleep(0.001)
        stop.set()
        for future in futures:
            future.result()
    assert einc.stats().disk_hits > len(calls)


@with_kernels
def test_a_call_that_overlaps_a_change_of_settings_does_not_outlast_it():
    from einc.runtime import dispatch

    x, offer = np.ones((600, 700), "f4"), dispatch.offer_kernel
    einc.rearrange(x, "a b -> (b a)")
    dispatch.offer_kernel = lambda *arguments, **options: (einc.config(threads=1), offer(*arguments, **options))
    einc.rearrange(x, "a b -> (b a)")
    assert not work.is_native(x, "a b -> (b a)")


@on_linux
@with_kernels
def test_idle_workers_sleep():
    others = work.thread_ids()
    for _ in range(5):
        work.transpose()
    workers = work.thread_ids() - others
    assert len(workers) == 2
    finished, asleep = list(map(work.activity, workers)), work.once_asleep(workers)
    assert all(later.ticks - earlier.ticks <= 2 for earlier, later in zip(finished, asleep))
    time.sleep(0.3)
    assert list(map(work.activity, workers)) == asleep


@on_linux
@pytest.mark.parametrize("cores", [1, 2])
@isolated(EINC_JIT="always")
def test_affinity_sets_the_thread_count(cores):
    from einc.runtime.settings import usable_cores

    cores = min(cores, usable_cores())
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    others = work.thread_ids()
    work.transpose()
    assert len(work.thread_ids() - others) == cores - 1


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "10000 100000"}, 1),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "9900000 100000"}, 64),
        ("0::/pod/job", {"pod/cpu.max": "400000 100000", "pod/job/cpu.max": "800000 100000"}, 4),
        ("0::/seen/from/the/host", {"cpu.max": "200000 100000"}, 2),
        ("4:cpu,cpuacct:/job", {"cpu/job/cpu.cfs_quota_us": "500000", "cpu/job/cpu.cfs_period_us": "100000"}, 5),
        ("4:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
        ("0::/", {"cpu.max": "100000 0"}, 64),
        ("nonsense", {}, 64),
    ],
)
def test_quotas_set_the_thread_count(groups, files, expected, tmp_path, monkeypatch):
    from einc.runtime import settings

    monkeypatch.setattr(settings, "usable_cores", partial(settings.usable_cores, tmp_path))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    for name, text in [("proc/self/cgroup", groups), *((f"sys/fs/cgroup/{n}", t) for n, t in files.items())]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert settings._from_environment().threads == expected


@on_linux
@pytest.mark.parametrize(
    ("pattern", "reduction"),
    [
        ("a b -> a", "max"),
        slow("a b ->", "sum"),
        slow("a b -> b", "var"),
        slow("a b ->", "argmax"),
    ],
)
@with_kernels
def test_ctrl_c_stops_hours_of_work(pattern, reduction):
    signal.signal(signal.SIGINT, signal.default_int_handler)

    def interrupt():
        while not einc.stats().launches:
            time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGINT)

    work.in_background(interrupt)
    with pytest.raises(KeyboardInterrupt):
        work.for_hours(pattern, reduction)
    work.transpose()


def test_releasing_a_result_runs_no_python_code_that_could_swallow_ctrl_c():
    result, calls = einc.repeat(np.ones(1 << 20), "a -> (a 2)"), []
    assert not result.flags.owndata
    sys.setprofile(lambda frame, event, _: calls.append(frame.f_code.co_name) if event == "call" else None)
    del result
    sys.setprofile(None)
    assert calls == []


@on_linux
@with_kernels
def test_workers_round_as_their_caller_does():
    x = np.random.default_rng(0).random((4000, 1000), "f4")
    nearest = einc.reduce(x, "a b -> a", "sum")
    upward = {"x86_64": 0x800, "aarch64": 0x400000}[platform.machine()]
    assert ctypes.CDLL(ctypes.util.find_library("m")).fesetround(upward) == 0
    results = [einc.reduce(x, "a b -> a", "sum") for _ in range(30)]
    einc.config(threads=1)
    alone = einc.reduce(x, "a b -> a", "sum")
    assert not np.array_equal(alone, nearest)
    assert all(np.array_equal(result, alone) for result in results)


@with_kernels
def test_workers_never_need_the_gil():
    """Python's allocators take it while tracemalloc runs, so this holds it throughout a job with a workspace."""
    from einc.backends.cpu import pool

    x = np.ones((2000, 4000), "f4")
    workers, kind = pool.pool(), ctypes.PYFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * 3, *[ctypes.c_int64] * 2)
    run_with_gil = kind(workers.run_address)

    def run(address, job, *arguments):
        job[pool.JOB.names.index("workspace_bytes")] += 1 << 16
        return run_with_gil(address, job, *arguments)

    workers.run = run
    tracemalloc.start()
    for _ in range(10):
        assert (einc.rearrange(x, "a b -> (b a)") == 1).all()
