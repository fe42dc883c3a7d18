"""A child process can use einc, whatever its parent's threads were doing at the fork."""

import multiprocessing
import os
import signal
import sys
import threading
import time
import traceback

import numpy as np
import pytest

import einc
from einc.locks import preparing
from tests.support.isolation import isolated, needs, on_linux
from tests.support.marks import slow

from . import work

pytestmark = on_linux
with_kernels = isolated(EINC_JIT="always", EINC_NUM_THREADS=3)


def in_child(function):
    if not (child := os.fork()):
        signal.alarm(60)
        try:
            # This thread would pass a lock that it was left holding. A new one would pass that of a thread
            # of the parent whose identity it reuses. So both must load a kernel.
            work.transpose(2, 3, "u1")
            done = []
            work.in_background(lambda: done.append(function())).join()
            os._exit(0 if done else 1)
        finally:
            traceback.print_exc()
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status == 0, "the child hangs" if status == -signal.SIGALRM else f"the child ends with {status}"


def work_on_three_threads():
    threads, launches = work.thread_ids(), einc.stats().launches
    for _ in range(3):
        work.transpose()
    assert einc.stats().launches == launches + 3
    workers = work.thread_ids() - threads
    assert len(workers) == 2
    asleep = work.once_asleep(workers)
    work.transpose()
    assert work.once_asleep(workers) != asleep, "the workers are never called"


def work_and_compile():
    work_on_three_threads()
    work.total()


@with_kernels
def test_fork_before_and_after_kernels():
    in_child(work_and_compile)
    work_on_three_threads()
    in_child(lambda: (work_and_compile(), in_child(work_on_three_threads)))
    work.transpose()


class ImportSpy:
    def __init__(self, notice):
        self.notice = notice
        sys.meta_path.insert(0, self)

    def find_spec(self, name, path, target):
        self.notice(name)


@pytest.mark.parametrize("module", ["einc.ir.kernels", slow("lark.exceptions"), slow("llvmlite.binding.targets")])
@with_kernels
def test_fork_during_a_late_import(module):
    reached = threading.Event()

    def dawdle(event, arguments):
        if event == "import" and arguments[0] == module:
            reached.set()
            time.sleep(0.2)

    sys.addaudithook(dawdle)
    thread = work.in_background(work.transpose)
    assert reached.wait(60)
    in_child(work_and_compile)
    thread.join()


@isolated(EINC_JIT="always", EINC_CACHE_DIR="", XDG_CACHE_HOME=os.devnull)
def test_every_late_import_holds_the_lock():
    imports = {}
    ImportSpy(lambda name: imports.setdefault(name, preparing._is_owned()))
    x = np.ones((100, 100), "f4")
    for _ in range(3):
        einc.rearrange([x, x], "n a b -> (b a n)")
        einc.reduce(x, "a b -> a", "var")
        einc.einsum(x, x, x, "a b, b c, c d -> a d")
        einc.contiguous(x, dtype="bfloat16")
    for target, stage in [("cpu", "asm"), ("cuda", "ptx")]:
        einc.compile("a b -> (b a)").lower(x, target=target).text(stage)
    for pattern in ("a b -> (a", "a b -> a c"):
        try:
            einc.rearrange(x, pattern)
        except einc.EinopsError:
            continue
    for name in ("lark", "llvmlite", "ml_dtypes", "opt_einsum", "platformdirs"):
        assert name in imports, name
    assert all(imports.values()), [name for name, locked in imports.items() if not locked]


@with_kernels
def test_fork_while_another_library_is_inside_llvm():
    work.transpose()
    from llvmlite.binding import ffi

    reached = threading.Event()

    def stay_inside():
        with ffi.lib._lock:
            reached.set()
            time.sleep(0.2)

    work.in_background(stay_inside)
    reached.wait()
    in_child(work_and_compile)


@with_kernels
def test_fork_while_a_kernel_has_the_workers():
    work.in_background(work.for_hours, "a b -> a", "max")
    while not einc.stats().launches:
        time.sleep(0.01)
    in_child(work_on_three_threads)


@pytest.mark.parametrize("forks", [4, slow(100)])
@with_kernels
def test_fork_during_compilations_and_parallel_kernels(forks):
    work_and_compile()
    stop, x = threading.Event(), np.ones((2000, 2000), "f4")

    def keep(steps):
        while not stop.is_set():
            next(steps)

    kernels = (einc.rearrange(x, "a b -> (b a)") for _ in iter(int, 1))
    threads = [work.in_background(keep, steps) for steps in (work.distinct_kernels(), kernels)]
    for _ in range(forks):
        in_child(lambda: (work_on_three_threads(), work.transpose(dtype="i2")))
    stop.set()
    for thread in threads:
        thread.join()


@pytest.mark.parametrize("method", ["fork", "spawn", slow("forkserver")])
@with_kernels
def test_multiprocessing(method):
    op, batches = einc.compile("a b -> (b a)"), np.arange(4 * 420_000, dtype="f4").reshape(4, 600, 700)
    expected = [op(batch) for batch in batches]
    with multiprocessing.get_context(method).Pool(2) as pool:
        assert np.array_equal(pool.map(op, batches), expected)
        assert np.array_equal(pool.apply(einc.rearrange, (batches[0], "a b -> (b a)")), expected[0])


def patches(images):
    return einc.rearrange(images, "n (h p) (w q) -> n (h w) (p q)", p=4, q=4).copy()


@pytest.mark.slow
@needs("torch")
@with_kernels
def test_data_loader_workers():
    from torch.utils.data import DataLoader

    images = np.random.default_rng(0).random((12, 512, 512), "f4")
    expected = patches(images)
    loader = DataLoader(images, 3, num_workers=1, collate_fn=patches, multiprocessing_context="fork")
    for _ in range(2):
        assert np.array_equal(np.concatenate(list(loader)), expected)
