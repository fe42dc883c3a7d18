import platform

import pytest

from einc.backends.cpu import blocks, launch, machine

IS_X86 = platform.machine() in ("x86_64", "AMD64")
BASELINE = "x86-64" if IS_X86 else "aarch64"


@pytest.fixture(params=["host", "host, as if large", "baseline", "baseline, as if large", "avx2, as if large"])
def target(request, configure, monkeypatch):
    """ "As if large" shrinks every size threshold, so small arrays get threads, streaming stores and split folds."""
    name, large = request.param.partition(",")[0], "large" in request.param
    if name == "avx2" and machine.host_processor().vector_bytes <= 32:
        pytest.skip("the host is no wider")
    cpu = {"host": "", "baseline": BASELINE, "avx2": "x86-64-v3"}[name]
    configure(jit="always", threads=3 if large else 1, cpu=cpu)
    if large:
        monkeypatch.setattr(machine, "_cache_sizes", lambda: {1: 2048, 2: 16384, 3: 1})
        monkeypatch.setattr(blocks, "CACHED_BYTES", 64)
        monkeypatch.setattr(launch, "_BYTES_PER_THREAD", 1)
        monkeypatch.setattr(launch, "_SLICE_BYTES", 8192)
        for name, value in [("SPLIT_BYTES", 1), ("_PIECE_BYTES", 1024), ("_STRIP_BYTES", 1024), ("_SCRATCH_SHARE", 1)]:
            monkeypatch.setattr(blocks, name, value)
    return request.param
