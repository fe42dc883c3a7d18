"""Without LLVM, native dispatch or threads, every call still gives its result."""

import resource
import sys
import threading
import warnings

import numpy as np
import pytest

import einc
from tests.support.isolation import isolated, needs, on_linux
from tests.support.marks import slow

from . import work


def call_everything():
    x = np.arange(2400 * 1000, dtype="f4").reshape(2400, 1000) % 7
    for _ in range(3):
        work.transpose()
        work.total()
    assert np.array_equal(einc.reduce(x, "a b -> b", "sum"), x.sum(0))
    assert np.allclose(einc.reduce(x, "a b -> a", "var"), x.var(1))
    assert np.array_equal(einc.repeat(x, "a b -> a (b 2)"), x.repeat(2, 1))
    assert np.array_equal(einc.rearrange([x, x], "n a b -> a b n"), np.stack([x, x], -1))
    assert np.array_equal(einc.einsum(x, x, "a b, a b -> a"), (x * x).sum(1))
    assert np.array_equal(einc.contiguous(x.T, dtype="f8"), x.T)
    assert np.array_equal(einc.pack([x, x], "a *")[0], np.hstack([x, x]))
    assert "kernel" in repr(einc.explain(x, "a b -> (b a)"))

    def energy(x):
        return (x * x).sum() / 2

    tensor = einc.from_numpy(x)
    assert np.array_equal((tensor.T + 1)[[3, 1]].cumsum(1), (x.T + 1)[[3, 1]].cumsum(1))
    assert np.array_equal(einc.jit(lambda x: x.T * 2 - 1)(x), x.T * 2 - 1)
    assert np.array_equal(einc.jit(einc.grad(energy))(tensor), x)
    assert np.array_equal(einc.compile("a b -> (b a)").lower(x).compile()(x), x.T.ravel())
    (batch,) = einc.data.Dataset.from_tensor_slices(x).shuffle(len(x), seed=0).batch(len(x))
    assert np.array_equal(np.sum(batch, 0), x.sum(0))


@isolated(EINC_JIT="off")
def test_jit_off_never_loads_llvm():
    call_everything()
    x = np.ones((2, 3))
    for _ in range(5000):
        einc.rearrange(x, "a b -> b a")
    assert "llvmlite" not in sys.modules


def refuse(*arguments):
    raise OSError("not permitted")


def remove_llvmlite():
    sys.modules["llvmlite"] = None


def break_its_library():
    sys.addaudithook(lambda event, arguments: event == "ctypes.dlopen" and "llvmlite" in str(arguments) and refuse())


def deny_executable_memory():
    import llvmlite.binding

    llvmlite.binding.check_jit_execution = refuse


@pytest.mark.parametrize(
    ("obstruct", "jit"),
    [(remove_llvmlite, "auto"), (break_its_library, "always"), slow(deny_executable_memory, "auto")],
)
@isolated()
def test_where_llvm_cannot_run(obstruct, jit):
    obstruct()
    einc.config(jit=jit)
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        call_everything()
    assert ["einc runs on NumPy" in str(warning.message) for warning in seen] == [True]
    assert einc.stats().launches == 0


@isolated(EINC_JIT="always")
def test_an_unknown_array_layout_turns_native_dispatch_off():
    from einc.backends.cpu import dispatch, records

    names = dispatch.ARRAY.names
    assert dispatch._layout_is_known()
    for field in names[1:]:  # as if each in turn had changed places with the reference count
        swapped = [field, *(names[0] if name == field else name for name in names[1:])]
        dispatch.ARRAY = records.Record(*swapped)
        assert not dispatch._layout_is_known(), field
    x = np.ones((600, 700), "f4")
    for _ in range(3):
        work.transpose()
        assert einc.rearrange(x, "a b -> b a").base is x
    assert einc.stats().launches == 3
    assert not work.is_native(x, "a b -> (b a)") and not work.is_native(x, "a b -> b a")


@on_linux
@isolated(EINC_JIT="always", EINC_NUM_THREADS=1)
def test_the_system_refuses_new_threads():
    work.transpose()
    threading.stack_size(1 << 30)
    resource.setrlimit(resource.RLIMIT_AS, (work.memory("VmSize") + (500 << 20),) * 2)
    others = work.thread_ids()
    einc.config(threads=4)
    for _ in range(3):
        work.transpose()
    assert work.thread_ids() == others


@pytest.mark.slow
@pytest.mark.parametrize("order", ["before", "after"])
@pytest.mark.parametrize("package", [pytest.param(name, marks=needs(name)) for name in ("numba", "torch")])
@isolated(EINC_JIT="always")
def test_beside_another_compiler(package, order, tmp_path):
    einc.config(cache_dir=tmp_path)
    if order == "after":
        work.transpose()
    library = __import__(package)
    kernels = work.distinct_kernels()
    thread = work.in_background(lambda: [next(kernels) for _ in range(20)])
    if package == "numba":
        assert library.njit(lambda x: (x * x).sum())(np.arange(4.0)) == 14
    else:
        assert library.arange(4.0).square().sum() == 14
    thread.join()
    work.total()
    assert einc.stats().compilations == 21 + (order == "after")
