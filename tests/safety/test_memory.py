"""Memory stays bounded and private, and running out of it is an ordinary error."""

import gc
import itertools
import os
import resource
import sys
import tempfile
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import einc
from einc.ir.memory import address_of
from einc.runtime.buffers import POOLED_BYTES, allocate
from tests.support.isolation import isolated, on_linux

from . import work

pytestmark = on_linux
MB = 1 << 20


def growth(steps, warm_up, count):
    """The bytes and the mappings that `count` steps add, once every cache has filled."""
    marks = []
    for number in (warm_up, count):
        assert sum(1 for _ in itertools.islice(steps, number)) == number
        gc.collect()
        marks.append(np.array([work.memory(), work.mappings()]))
    return marks[1] - marks[0]


def distinct_shapes():
    data = np.arange(1 << 16, dtype="f4")
    for rows, columns in itertools.product(range(20, 170), repeat=2):
        x = data[: rows * columns].reshape(rows, columns)
        for _ in range(3):
            assert einc.rearrange(x, "a b -> (b a)")[1] == columns
        yield


@pytest.mark.slow
@pytest.mark.parametrize("jit", ["auto", "always"])
@isolated()
def test_twenty_thousand_shapes(jit):
    with tempfile.TemporaryDirectory() as folder, einc.config(jit=jit, cache_dir=folder):
        work.transpose(3000, 3000)  # LLVM's own memory is no growth
        nbytes, mappings = growth(distinct_shapes(), 3000, 17_000)
    assert nbytes < 10 * MB and mappings < 100, (nbytes, mappings)


def assert_kernels_are_unloaded(warm_up, count):
    # With kernels on disk the warm-up would compile nothing, and paging in LLVM would count as growth.
    with tempfile.TemporaryDirectory() as folder, einc.config(cache_dir=folder):
        nbytes, mappings = growth(work.distinct_kernels(), warm_up, count)
    assert nbytes < 20 * MB and mappings < count // 4, (nbytes, mappings)


@pytest.mark.slow
@isolated(EINC_JIT="always")
def test_thousands_of_kernels():
    assert_kernels_are_unloaded(1100, 1400)


@isolated(EINC_JIT="always")
def test_evicted_kernels_are_unloaded():
    from einc.backends.cpu import launch
    from einc.runtime import dispatch

    launch._codes.capacity = dispatch.plans.capacity = 4
    assert_kernels_are_unloaded(10, 40)


@isolated(EINC_JIT="always")
def test_native_dispatch_leaks_nothing():
    x, records, size = np.ones((4, 600), "f4"), np.zeros((4, 6), "i1,i2"), 300
    unknown, wrong = np.ones((5, 600), "f4"), np.int64(size)
    hits = [
        (x, "a (b c) -> c b a", "rearrange", {"c": size}),
        (x, "a b -> a r b", "repeat", {"r": size}),
        (records, "a b -> (b a)", "rearrange", {}),
        (x, "a b -> a", "argmax", {}),
        (x, "a b ->", "sum", {}),
    ]
    for array, pattern, operation, sizes in hits * 3:
        einc.compile(pattern, operation, **sizes)(array)
    misses = [(array, *hits[0][1:]) for array in (unknown, (x, size), (x,) * 9, ())]
    misses += [(*hits[0][:3], {"c": value}) for value in (wrong, -1, 1 << 70, "3")]
    from einc.runtime.dispatch import lookup

    def counts():
        watched = [x, records, unknown, wrong, size, "c", records.dtype, x.dtype, np.dtype("i8"), None]
        for _ in range(2000):
            assert all(lookup(*call) is not None for call in hits)
            assert all(lookup(*call) is None for call in misses)
        return np.array([sys.getallocatedblocks(), *map(sys.getrefcount, watched + [call[1] for call in hits])])

    before = counts()
    change = counts() - before
    assert abs(change).max() < 200, change

    view, owner = lookup(*hits[0]), weakref.ref(x)
    x = array = hits = misses = None
    assert owner() is view.base
    del view
    assert owner() is None


def pooled(value, nbytes=POOLED_BYTES):
    return einc.repeat(np.full(2, value, "u1"), "a -> (a r)", r=nbytes // 2)


KEEPERS = {
    "slice": lambda y: y[5:9],
    "view of a view": lambda y: y.view("i1").reshape(2, -1).T[3],
    "subclass": lambda y: y.view(np.recarray)[:4],
    "memoryview": lambda y: memoryview(y)[:4],
    "frombuffer": lambda y: np.frombuffer(y, "u1", 4),
    "as_strided": lambda y: np.lib.stride_tricks.as_strided(y, (4,), (0,)),
    "ctypes": lambda y: np.ctypeslib.as_ctypes(y[:4]),
    "dlpack": lambda y: np.from_dlpack(y[:4]),
    "tensor": lambda y: einc.from_numpy(y)[5:9],
    "einc": lambda y: [einc.rearrange(y, "(a b) -> b a", a=2) for _ in range(3)][-1][0],
}


@pytest.mark.parametrize("keep", KEEPERS.values(), ids=KEEPERS)
def test_a_buffer_is_reused_only_after_its_last_view(keep, kernels):
    result = pooled(1)
    address, view = address_of(result), keep(result)
    del result
    gc.collect()
    others = [pooled(2) for _ in range(3)]
    assert address not in map(address_of, others)
    assert np.all(np.asarray(view) == 1)
    del view
    gc.collect()
    assert address_of(pooled(3)) == address


@isolated(EINC_POOL_MB=48)
def test_threads_never_share_a_buffer():
    def fill(value):
        for number in range(500):
            array = allocate((POOLED_BYTES + number % 3 * 4 * MB,), np.dtype("u1"))[:: MB // 4]
            array[:] = value
            assert all(item == value for item in array)

    sys.setswitchinterval(1e-6)
    with ThreadPoolExecutor(6) as executor:
        list(executor.map(fill, range(6)))


@pytest.mark.parametrize(("limit", "least", "most"), [(100, 70, 110), (0, -10, 10)])
@isolated(EINC_JIT="off")
def test_the_pool_keeps_no_more_than_its_limit(limit, least, most):
    os.environ["EINC_POOL_MB"] = str(limit)
    pooled(0, 2)
    before = work.memory()
    results = [pooled(1, size * MB) for size in range(36, 43)]
    results.clear()
    assert least < (work.memory() - before) / MB < most


def allow_only(nbytes):
    _, hard = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (work.memory("VmSize") + nbytes, hard))


@isolated(EINC_NUM_THREADS=1)
def test_a_result_that_is_too_large_is_an_ordinary_error():
    for jit in ("always", "off"):
        einc.config(jit=jit)
        pooled(0)
        einc.jit(einc.xp.exp)(einc.tensor([1.0]))
    allow_only(400 * MB)
    for jit in ("always", "auto", "off"):
        einc.config(jit=jit)
        for nbytes in (450 * MB, 1 << 40, 1 << 62):
            with pytest.raises(MemoryError):
                pooled(1, nbytes)
        for sizes in ({"r": 1 << 62, "s": 1}, {"r": 1 << 32, "s": 1 << 32}, {"r": 1 << 64, "s": 1}):
            for pattern in ("a -> (a r s)", "a -> a r s"):
                with pytest.raises(einc.EinopsError):
                    einc.repeat(np.ones(2), pattern, **sizes)
        for shape, error in [((1 << 20,) * 2, MemoryError), ((1 << 32,) * 2, ValueError)]:
            for function in (einc.xp.exp, einc.jit(einc.xp.exp)):
                with pytest.raises(error):
                    function(einc.tensor([1.0]).expand(*shape))
        work.transpose()
    allow_only(400 * MB)
    pooled(1, 200 * MB)
    assert pooled(2, 280 * MB)[-1] == 2  # only if the pool gives way
