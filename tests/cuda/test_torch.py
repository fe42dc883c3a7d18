"""The real PyTorch, with its CPU tensors passed off as the stand-in GPU's."""

import time
from contextlib import nullcontext
from multiprocessing.pool import ThreadPool
from threading import Event as Signal
from types import SimpleNamespace

import pytest

import einc
from einc.ir.scalars import REDUCTIONS
from tests.benchmarks.workloads import Case
from tests.support.counts import launches_of

from .standin.libraries import relabel

torch = pytest.importorskip("torch")

MERGE = "a b c -> (b a) c"


@pytest.fixture
def disguise(gpu, monkeypatch):
    def data_ptr(x):
        storage = x.untyped_storage()
        gpu.adopt(0, storage.data_ptr(), storage.nbytes())
        return torch._C.TensorBase.data_ptr(x)

    monkeypatch.setattr(torch.Tensor, "is_cuda", property(lambda x: True), raising=False)
    monkeypatch.setattr(torch.Tensor, "get_device", lambda x: 0, raising=False)
    monkeypatch.setattr(torch.Tensor, "data_ptr", data_ptr, raising=False)
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda device: 0, raising=False)
    yield
    gpu.disown()


def numbers(dtype=torch.float32):
    return (torch.arange(120).reshape(3, 5, 8) % 3).to(dtype)


def merged(x):
    return einc.rearrange(x, MERGE)


@pytest.mark.parametrize("name", REDUCTIONS)
@pytest.mark.parametrize(
    "dtype", ["uint8", *(pytest.param(name, marks=pytest.mark.slow) for name in ("bool", "int32", "bfloat16"))]
)
def test_a_kernel_gives_what_torchs_operations_do(disguise, name, dtype):
    x = numbers(getattr(torch, dtype))
    result, launches = launches_of(lambda: einc.reduce(x, "a b c -> a b", name))
    with einc.config(jit="off"):
        torch.testing.assert_close(result, einc.reduce(x, "a b c -> a b", name))
    assert launches == 1


class Subclass(torch.Tensor):
    pass


def forward_gradient(x):
    with torch.autograd.forward_ad.dual_level():
        return torch.autograd.forward_ad.unpack_dual(merged(torch.autograd.forward_ad.make_dual(x, x))).tangent


def exported(x):
    from torch.fx.experimental.proxy_tensor import make_fx

    return make_fx(merged)(0 * x)(x)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "call",
    [
        pytest.param(lambda x: merged(x.requires_grad_()), id="gradient"),
        pytest.param(lambda x: merged(x.as_subclass(Subclass)), id="subclass"),
        pytest.param(lambda x: merged((-1j * x).conj().imag), id="negative bit"),
        pytest.param(lambda x: merged((-1j * x).conj()).imag, id="conjugate bit"),
        pytest.param(lambda x: torch.vmap(merged)(x[None])[0], id="vmap"),
        pytest.param(forward_gradient, id="forward mode", marks=pytest.mark.slow),
        pytest.param(lambda x: torch.jit.trace(merged, 0 * x, check_trace=False)(x), id="jit.trace"),
        pytest.param(exported, id="make_fx", marks=pytest.mark.slow),
        pytest.param(
            lambda x: torch.compile(merged, backend="eager", fullgraph=True)(x), id="compile", marks=pytest.mark.slow
        ),
    ],
)
def test_what_torch_must_see_takes_torchs_operations(disguise, call):
    result, launches = launches_of(lambda: call(numbers()))
    assert launches == 0
    assert torch.equal(result, numbers().transpose(0, 1).flatten(0, 1))


def test_a_repeated_call_still_asks_torch_what_it_is_doing(disguise, monkeypatch):
    def launches(x):
        return launches_of(lambda: einc.reduce(x, "a b c -> a", "sum"))[1]

    assert [launches(x) for x in (numbers(), numbers().requires_grad_(), numbers())] == [1, 0, 1]
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda: True)
    assert launches(numbers()) == 0


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_kernels_run_where_no_gradient_is_recorded(disguise, mode):
    x = numbers().requires_grad_()
    with mode():
        assert launches_of(lambda: merged(x))[1] == 1


def test_autograd_notices_a_write_to_a_saved_tensor(disguise):
    saved = torch.ones(15, 8)
    loss = (torch.ones(15, 8, requires_grad=True) * saved).sum()
    assert launches_of(lambda: einc.rearrange(numbers(), MERGE, out_=saved))[1] == 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


class Event:
    def __init__(self, enable_timing):
        self.synchronize = lambda: None

    def record(self):
        self.time = time.perf_counter()

    def elapsed_time(self, end):
        return 1e3 * (end.time - self.time)


@pytest.fixture
def command(disguise, gpu, monkeypatch):
    """The hardware command, on small arrays and with PyTorch's own CUDA functions doing nothing."""
    from tests.benchmarks import cuda as command

    def export(x, stream, max_version):
        x.data_ptr()
        relabel(capsule := torch._C._to_dlpack_versioned(x), True, (2, 0))
        return capsule

    def from_dlpack(x):
        relabel(capsule := x.__dlpack__(stream=1, max_version=(1, 0)), True, (1, 0))
        return torch._C._from_dlpack(capsule)

    answers = {"is_available": True, "device_count": 1, "mem_get_info": (1 << 30,) * 2, "stream": nullcontext()}
    answers |= {"graph": nullcontext(), "CUDAGraph": SimpleNamespace(replay=lambda: None)}
    for name in [*answers, "Stream", "_sleep", "synchronize", "empty_cache"]:
        monkeypatch.setattr(torch.cuda, name, lambda *_, name=name: answers.get(name))
    monkeypatch.setattr(torch.cuda, "Event", Event)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda: SimpleNamespace(cuda_stream=0))
    monkeypatch.setattr(command, "new_worker", lambda: ThreadPool(1))
    monkeypatch.setattr(command, "compiled", command.with_einops)
    monkeypatch.setattr(torch, "from_dlpack", from_dlpack)
    monkeypatch.setattr(torch.Tensor, "__dlpack__", export)
    monkeypatch.setattr(torch.Tensor, "__dlpack_device__", lambda x: (2, 0))
    cases = [
        Case("move", "rearrange", "b n (h d) -> b h n d", (2, 4, 96), "complex64", {"h": 3}),
        Case("binning", "sum", "(h 4) (w 4) -> h w", (16, 32), "uint16"),
        Case("mean", "mean", "n d -> d", (20, 32), "float16"),
        Case("mask", "any", "h (w 8) -> h w", (4, 64), "bool"),
    ]
    settings = {"DEVICE": "cpu", "CASES": cases, "HUGE": (21, 530), "FLUSH_BYTES": 64, "find_spec": lambda name: None}
    for name, value in settings.items():
        monkeypatch.setattr(command, name, value)
    return command


def test_the_hardware_command_checks_and_then_times(command, capsys):
    status, text = command.main(["--suite", "patterns", "--repeats", "1"]), capsys.readouterr().out
    assert (status, text.count(" ok\n"), text.count("skipped")) == (0, 11, 2), text
    assert "of 4 reach 0.9 of a copy" in text
    assert compiled_cell(text).isdecimal()


def test_the_hardware_command_checks_and_times_programs(command, monkeypatch, capsys):
    programs = command.cuda_programs
    races = [programs.shrunk(race) for race in programs.RACES if race.name in ("add", "jit softmax")]
    monkeypatch.setattr(programs, "RACES", races)
    monkeypatch.setattr(programs, "checks_without_torch", dict)
    status, text = command.main(["--suite", "programs", "--repeats", "1"]), capsys.readouterr().out
    assert (status, text.count(" ok\n"), text.count("jit softmax")) == (0, 2 + len(programs.EXCHANGES), 2), text


def test_jit_orders_its_kernels_with_torchs_current_stream(disguise, gpu, monkeypatch):
    stream, x = gpu.new_stream(), numbers()
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda device: stream)
    monkeypatch.setattr(torch.Tensor, "data_ptr", torch._C.TensorBase.data_ptr)
    gpu.adopt(0, x.data_ptr(), x.nbytes)
    gpu.touch(0, stream, x.data_ptr(), True)

    @einc.jit
    def double(x):
        x *= 2

    double(x)
    assert gpu.touch(0, stream, x.data_ptr(), True) == 0 and torch.equal(x, 2 * numbers())
    gpu.set_stream(stream, True, False)
    with pytest.raises(einc.EinopsError, match="CUDA graph"):
        double(x)


def compiled_cell(text):
    return text.partition("GB/s")[2].splitlines()[2].split()[4]


@pytest.mark.parametrize("seconds", ["0", "0.01"])
def test_the_hardware_command_does_not_wait_for_a_slow_compiler(command, monkeypatch, capsys, seconds):
    monkeypatch.setattr(command, "CHECKS", {})
    finish = Signal()
    monkeypatch.setattr(command, "compiled", lambda case: finish.wait(30))
    status = command.main(["--only", "move", "--repeats", "1", "--compile-seconds", seconds])
    finish.set()
    assert (status, compiled_cell(capsys.readouterr().out)) == (0, "-")


@pytest.mark.parametrize("flags", [[], ["--keep-going"]])
def test_the_hardware_command_fails_on_wrong_results(command, gpu, monkeypatch, capsys, flags):
    merged(numbers())  # the device passes its first check, and breaks afterwards
    monkeypatch.setattr(gpu, "is_broken", True)
    status, printed = command.main(["--only", "move", "--repeats", "1", *flags]), capsys.readouterr()
    assert status == 1 and "FAILED" in printed.out and "Traceback" in printed.err
    assert ("GB/s" in printed.out) == bool(flags)
