"""The binding and the stand-in agree with NVIDIA's `cuda.h`, and the stand-in catches what it is there to catch."""

import ctypes
import os
import re
from pathlib import Path

import pytest

import einc
from einc.backends import cuda
from einc.backends.cuda import driver
from einc.backends.cuda.devices import Device
from einc.backends.cuda.driver import PROTOTYPES, Constant
from tests.support.marks import missing

from .ptxas import from_wheel
from .standin import NEW, NO_POOLS, SOURCE, run_compiler
from .standin.libraries import CupyArray, InterfaceArray
from .test_arrays import MERGE, X


@pytest.fixture(scope="module")
def header():
    found = [Path(root, "include/cuda.h") for root in (os.environ.get("CUDA_HOME"), "/usr/local/cuda") if root]
    found += from_wheel("nvidia-cuda-runtime", "cuda.h")
    reason = "cuda.h is not on this machine, and the wheel nvidia-cuda-runtime is not installed"
    return next((path for path in found if path.exists()), None) or missing(reason)


def assertions_for(name, declarations):
    """C that compiles only if each parameter has the size and the kind that the binding gives it."""
    (parameters,) = re.findall(rf"CUresult\s+{name}\s*\(([^)]*)\)", declarations)
    types = [re.sub(r"\w+\s*$", "", parameter) for parameter in parameters.split(",") if parameter != "void"]
    assert len(types) == len(PROTOTYPES[name]), name
    for declared, bound in zip(types, PROTOTYPES[name]):
        pointee = bound._type_ if issubclass(bound, ctypes._Pointer) else None
        is_pointer = bool(pointee) or bound in (ctypes.c_void_p, ctypes.c_char_p)
        yield f"sizeof({declared}) == {ctypes.sizeof(bound)}"
        yield f"(__builtin_classify_type(({declared})0) == __builtin_classify_type((void *)0)) == {int(is_pointer)}"
        if pointee:
            yield f"sizeof(*({declared})0) == {ctypes.sizeof(pointee)}"


def test_prototypes_and_constants_are_those_of_the_header(header, tmp_path):
    declarations = run_compiler("-E", "-P", "-x", "c", header)
    checks = [(name, check) for name in PROTOTYPES for check in assertions_for(name, declarations)]
    checks += [(constant.name, f"{constant.name} == {constant.value}") for constant in Constant]
    source = tmp_path / "check.c"
    source.write_text("".join(f'_Static_assert({check}, "{name}");\n' for name, check in checks))
    run_compiler("-fsyntax-only", "-include", header, source)


def test_each_symbol_is_the_one_that_c_code_would_call(header, tmp_path):
    source = tmp_path / "names.c"
    source.write_text(" ".join(name.removesuffix("_v2") for name in PROTOTYPES))
    assert run_compiler("-E", "-P", "-imacros", header, source).split() == list(PROTOTYPES)


def test_the_stand_in_defines_what_the_header_declares(header, gpu):
    run_compiler("-fsyntax-only", "-D_GNU_SOURCE=", "-include", header, SOURCE)
    assert all(hasattr(gpu.library, name) for name in PROTOTYPES)


def test_the_stand_in_catches_a_wrong_stream(library, gpu):
    einc.rearrange(CupyArray.put(library, X), MERGE)
    with library.using(NEW, gpu.new_stream()):
        x = CupyArray.put(library, X)
    with pytest.raises(einc.EinopsError, match="cuLaunchKernel failed"):
        einc.rearrange(x, MERGE)
    assert gpu.faults() == ["touch: no wait for another stream's write"]
    gpu.finish()


def test_the_stand_in_catches_a_missing_wait(library, gpu, monkeypatch):
    monkeypatch.setattr(Device, "order", lambda self, first, then: None)
    with library.using(NEW, gpu.new_stream()):
        result = einc.rearrange(InterfaceArray.put(library, X), MERGE)
    with pytest.raises(einc.EinopsError, match="cuMemcpyDtoHAsync_v2 failed"):
        einc.asnumpy(result)
    assert gpu.faults() == ["touch: no wait for another stream's write"]
    gpu.finish()


def test_the_stand_in_catches_a_wrong_context(gpu):
    stream = gpu.new_stream(NO_POOLS)
    with pytest.raises(einc.EinopsError):
        driver.load().cuStreamSynchronize(stream)
    assert gpu.faults() == ["cuStreamSynchronize: no context is current"]
    with pytest.raises(einc.EinopsError):
        cuda.device(NEW).synchronize(stream)
    assert gpu.faults() == ["cuStreamSynchronize: the stream belongs to another context"]


def test_the_stand_in_catches_a_use_after_free(library, gpu):
    stale = CupyArray.put(library, X).host
    x = CupyArray.put(library, X).viewed(lambda _: stale)
    with pytest.raises(einc.EinopsError, match="cuLaunchKernel failed"):
        einc.rearrange(x, MERGE)
    assert gpu.faults() == ["touch: use after free"]
