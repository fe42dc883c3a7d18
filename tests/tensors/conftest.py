import pytest

import einc
from einc.runtime import registry
from einc.tensors import cpu


@pytest.fixture
def no_compiling():
    """For tests of many operations, each of which would take longer to compile than the whole test takes."""
    with einc.config(jit="off"):
        yield


@pytest.fixture(params=["numpy", pytest.param("kernels", marks=pytest.mark.slow)])
def replays(request, monkeypatch):
    """A call's second run is taped, and later ones are replayed. To spare compiling, NumPy may run their kernels."""
    if request.param == "numpy":
        monkeypatch.setattr(registry.host(), "load", registry.reference().load)
    with einc.config(jit="always"):
        yield


@pytest.fixture
def sizes(monkeypatch):
    """Those of the results that Python has computed."""
    seen, wrap = [], cpu.wrap
    monkeypatch.setattr(cpu, "wrap", lambda array: seen.append(array.size) or wrap(array))
    return seen
