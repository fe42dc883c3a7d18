"""Streams, contexts, memory, caches and the first-use check, against the stand-in driver."""

import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import einc
from einc.backends import cuda
from einc.backends.cuda import devices, driver
from einc.cli import main
from einc.runtime import admission, dispatch
from einc.runtime.caches import BoundedCache

from .standin import NEW, NO_POOLS, SPARE, TOO_OLD
from .standin.libraries import CupyArray, DlpackArray, InterfaceArray, Tensor, from_dlpack
from .test_arrays import BARE, LIBRARIES, MERGE, MERGED, X, assert_equal

#: Long enough for a sum in two launches, with scratch memory between them.
LONG = np.arange(1 << 15, dtype=np.float32) % 13


@pytest.fixture
def ready(library, gpu):
    """The devices have passed their check, whose wait would hide a missing one."""
    for device in (NEW, NO_POOLS):
        einc.rearrange(CupyArray.put(library, X, device), MERGE)
    gpu.launches.clear()


@pytest.mark.parametrize("device", [NEW, NO_POOLS])
@pytest.mark.parametrize("kind", LIBRARIES + BARE)
def test_work_is_ordered_with_a_side_stream(library, gpu, ready, kind, device):
    stream = gpu.new_stream(device)
    with library.using(device, stream):
        x = kind.put(library, LONG)
        total = einc.reduce(x, "i ->", "sum")
        x.set(0)
        del x
        assert (total.get() if kind in LIBRARIES else from_dlpack(library, total)) == LONG.sum()
        del total
    joins = kind in (CupyArray, Tensor, InterfaceArray)
    assert [(launch.device, launch.stream) for launch in gpu.launches] == [(device, stream if joins else 1)] * 2


@pytest.mark.parametrize("kind", [CupyArray, Tensor, InterfaceArray])
def test_the_host_does_not_wait_for_a_stream_that_is_known(library, gpu, ready, kind):
    with library.using(NEW, gpu.new_stream()):
        x, waits = kind.put(library, LONG), gpu.variable("waits").value
        einc.reduce([x, x], "n i ->", "sum")
        assert gpu.variable("waits").value == waits


def test_arrays_on_several_streams_are_all_waited_for(library, gpu, ready):
    other = type(library)(gpu)
    with library.using(NEW, gpu.new_stream()), other.using(NEW, gpu.new_stream()):
        x, out = InterfaceArray.put(library, X), InterfaceArray.put(other, 0 * MERGED)
        einc.rearrange(x, MERGE, out_=out)
        assert_equal(out, MERGED)


def test_a_result_outlives_the_stream_that_made_it(library, gpu, ready):
    with library.using(NEW, stream := gpu.new_stream()):
        result = einc.rearrange(InterfaceArray.put(library, X), MERGE)
    gpu.set_stream(stream, False, True)
    assert_equal(einc.rearrange(result, "i c -> (c i)"), MERGED.T.ravel())


def test_a_producer_lives_until_its_kernel_has_run(library, gpu, ready):
    x = InterfaceArray.put(library, X)
    result, alive = einc.rearrange(x, MERGE), weakref.ref(x)
    del x
    einc.rearrange(result, "i c -> (c i)")
    assert alive()
    einc.asnumpy(result)
    assert not alive()


def test_uploaded_bytes_live_until_the_copy_has_run(gpu):
    device, data = cuda.device(NEW), X.tobytes()
    memory, unheld = device.allocate(len(data), 1), sys.getrefcount(data)
    device.upload(memory.address, data, 1)
    assert sys.getrefcount(data) > unheld
    device.synchronize(1)
    assert sys.getrefcount(data) == unheld


@pytest.mark.parametrize("device", [NEW, NO_POOLS])
def test_memory_and_events_are_given_back(library, gpu, ready, device):
    def live():
        gpu.finish()
        cuda.device(device).synchronize(1)
        return gpu.variable("live_allocations").value, gpu.variable("live_events").value

    before = live()
    with library.using(device, gpu.new_stream(device)):
        seen = from_dlpack(library, einc.reduce(InterfaceArray.put(library, LONG), "i ->", "sum"))
    assert live() == (before[0] + 1, before[1])
    del seen
    assert live() == before


@pytest.mark.parametrize("kind", [CupyArray, Tensor, DlpackArray])
def test_the_arrays_device_is_used_whichever_is_current(library, gpu, ready, kind):
    x = kind.put(library, X, NO_POOLS)
    with cuda.device(NEW).current():
        assert_equal(einc.rearrange(x, MERGE), MERGED)
        assert gpu.current_device() == NEW
    (launch,) = gpu.launches
    assert launch.device == NO_POOLS and ".target sm_75" in launch.ptx


def test_fresh_threads_launch_at_once(library, gpu, ready):
    def work(number):
        with library.using(number % 2, gpu.new_stream(number % 2)):
            result = einc.rearrange(CupyArray.put(library, X + number), MERGE).get()
        return np.array_equal(result, MERGED + number) and gpu.current_device() == -1

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(8)))
    assert len(gpu.launches) == 8


def test_a_captured_stream_takes_the_librarys_operations(library, gpu):
    with library.using(NEW, stream := gpu.new_stream()):
        gpu.set_stream(stream, True, False)
        assert_equal(einc.rearrange(Tensor.put(library, X), MERGE), MERGED)
    assert gpu.launches == []


def test_code_is_compiled_once_and_then_comes_from_disk(library, gpu, ready, monkeypatch, tmp_path):
    def counts(rows):
        before = einc.stats()
        einc.rearrange(CupyArray.put(library, np.zeros((rows, 64), np.int8)), "i j -> i j", copy_=True)
        return tuple(np.subtract(einc.stats(), before))

    with einc.config(cache_dir=tmp_path):
        monkeypatch.setattr(cuda.device(NEW), "modules", BoundedCache(4))
        assert [counts(5), counts(5), counts(9)] == [(1, 1, 0), (0, 1, 0), (0, 1, 0)]
        cuda.device(NEW).modules.clear()
        assert counts(7) == (0, 1, 1)


def test_a_module_is_unloaded_once_no_cache_has_it(library, gpu, ready, monkeypatch):
    monkeypatch.setattr(cuda.device(NEW), "modules", BoundedCache(1))
    x, before = CupyArray.put(library, X), gpu.variable("live_modules").value
    for name in ("min", "max"):
        einc.reduce(x, "a b c -> a b", name)
    assert_equal(einc.reduce(x, "a b c -> a b", "min"), X.min(2))
    dispatch.plans.clear()
    assert gpu.variable("live_modules").value == before + 1


@pytest.fixture
def unchecked(gpu, monkeypatch):
    monkeypatch.setattr(admission, "_failures", {})
    monkeypatch.setattr(devices, "_devices", {})


def test_the_check_runs_each_skeleton_once_and_is_not_counted(library, gpu, unchecked):
    before = einc.stats().launches
    for _ in range(2):
        einc.rearrange(CupyArray.put(library, X, SPARE), MERGE)
    assert einc.stats().launches == before + 2
    entries = [launch.entry for launch in gpu.launches[:-2]]
    assert entries == ["einc_stream", "einc_transpose", "einc_inner_reduce", "einc_finish"]


@pytest.mark.parametrize(
    ("trouble", "message"),
    [
        ("wrong answers", "gave a wrong result"),
        ("refused PTX", r"CUDA_ERROR_INVALID_PTX \(218\)\nptxas fatal"),
        ("old device", "compute capability 7.0"),
    ],
)
def test_a_failed_check_warns_once_and_leaves_the_work_to_the_library(
    library, gpu, unchecked, monkeypatch, recwarn, trouble, message
):
    device = TOO_OLD if trouble == "old device" else SPARE
    monkeypatch.setattr(gpu, "is_broken", trouble == "wrong answers")
    monkeypatch.setattr(gpu.variable("refuses_ptx"), "value", trouble == "refused PTX")
    with pytest.warns(RuntimeWarning, match=message):
        assert_equal(einc.rearrange(CupyArray.put(library, X, device), MERGE), MERGED)
    assert_equal(einc.rearrange(Tensor.put(library, X, device), MERGE), MERGED)
    assert (len(recwarn), library.operations) == (0, ["reshape"] * 2)
    with pytest.raises(einc.EinopsError, match=message):
        einc.rearrange(InterfaceArray.put(library, X, device), MERGE)


def test_info_lists_the_driver_and_its_devices(gpu, capsys):
    main(["info"])
    text = capsys.readouterr().out
    assert "driver for CUDA 12.4" in text and "Stand-in 1, sm_75, 16 GiB" in text


@pytest.fixture
def no_driver(monkeypatch):
    monkeypatch.setattr(driver, "LIBRARY", "libcuda-that-is-not-there.so")
    driver.load.cache_clear()


def test_with_no_driver_cuda_is_a_clear_error(no_driver, capsys):
    interface = {"version": 3, "shape": (2, 3), "typestr": "<f4", "data": (256, False)}
    with pytest.raises(einc.EinopsError, match="no CUDA driver was found"):
        einc.rearrange(type("Array", (), {"__cuda_array_interface__": interface})(), "a b -> (b a)")
    main(["info"])
    assert "no CUDA driver was found" in capsys.readouterr().out


def test_ptx_and_its_launch_shape_need_no_driver(no_driver, capsys):
    text = einc.compile("i j -> (j i)").lower(einc.Spec((512, 512), "float32"), target="cuda").text("ptx")
    heading = text.splitlines()[0]
    assert heading.startswith("// transpose: 128 blocks of 128 threads") and "16-byte loads, 16-byte stores" in heading
    main(["explain", "i j -> (j i)", "--shape", "512,512", "--target", "cuda", "--emit", "ptx"])
    assert capsys.readouterr().out.strip() == text.strip()


def test_numpy_calls_import_nothing_for_cuda():
    program = """
import sys, einc, numpy as np
x = np.ones((2, 3))
einc.rearrange([x, x], "n a b -> (b a n)"), einc.contiguous(np.ma.array(x.T))
einc.pack([x], "*"), einc.explain(x, "a b -> b a")
print([name for name in sys.modules if name.startswith("einc") and name.endswith(("cuda", "gpu", "devices", "queues"))])
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "[]\n"
