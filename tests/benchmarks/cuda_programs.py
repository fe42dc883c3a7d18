"""The hardware command's suite `programs`: tensors and `einc.jit` on a GPU, checked and raced against PyTorch."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from types import SimpleNamespace

import einops
import torch

import einc
from einc import xp
from tests.cuda import scenarios
from tests.cuda.graphs import FORMS

from .programs import FUSED, OTHERS

#: How long a side stream stalls before its input is written: some tens of milliseconds.
STALL_CYCLES = 100_000_000

_TORCH = SimpleNamespace(
    astype=torch.Tensor.to,
    stack=lambda pieces, axis: torch.stack(pieces, axis),
    **{name: getattr(torch, name) for name in ("float32", "exp", "log", "sqrt", "where")},
)


@dataclass(frozen=True)
class Race:
    """`function` is as in `programs`. An input of int64 holds positions in the first input's first dimension."""

    name: str
    function: Callable
    inputs: tuple
    is_jitted: bool = False


def _eager(name, function, *inputs):
    described = tuple(x if isinstance(x[0], tuple) else (x, "float32") for x in inputs)
    return Race(name, lambda ein, xp, *arrays: function(*arrays), described)


SQUARE, VECTOR, TABLE = (8192, 8192), (1 << 26,), (1 << 15, 768)

RACES = [
    *(Race(f"jit {program.name}", program.function, program.inputs, True) for program in FUSED + OTHERS),
    _eager("add", lambda x, y: x + y, SQUARE, SQUARE),
    _eager("add tiny", lambda x, y: x + y, (4, 4), (4, 4)),
    _eager("add transposed", lambda x, y: x + y.T, SQUARE, SQUARE),
    _eager("scale half", lambda x: x * 3, (SQUARE, "float16")),
    _eager("exp", lambda x: x.exp(), SQUARE),
    _eager("tanh", lambda x: x.tanh(), SQUARE),
    _eager("sin", lambda x: x.sin(), SQUARE),
    _eager("sum", lambda x: x.sum(), SQUARE),
    _eager("sum columns", lambda x: x.sum(0), SQUARE),
    _eager("variance", lambda x: x.var(1), SQUARE),
    _eager("argmax", lambda x: x.argmax(1), SQUARE),
    _eager("softmax long", lambda x: x.softmax(1), (2048, 1 << 15)),
    _eager("softmax rows", lambda x: x.softmax(1), (1 << 16, 1024)),
    _eager("cumsum rows", lambda x: x.cumsum(1), SQUARE),
    _eager("cumsum columns", lambda x: x.cumsum(0), SQUARE),
    _eager("cumsum vector", lambda x: x.cumsum(0), VECTOR),
    _eager("take rows", lambda x, at: x[at], TABLE, ((1 << 16,), "int64")),
    _eager("gather", lambda x, at: x.gather(1, at), SQUARE, (SQUARE, "int64")),
    _eager("mask", lambda x: x[x > 1], (1 << 24,)),
    _eager("scatter vector", lambda x, at, y: x.scatter_add(0, at, y), (1 << 20,), ((1 << 20,), "int64"), (1 << 20,)),
    _eager(
        "scatter rows",
        lambda x, at, y: x.scatter_add(0, at[:, None].expand(*y.shape), y),
        *(TABLE, ((8192,), "int64"), (8192, 768)),
    ),
    _eager("matmul", lambda x, y: x @ y, (4096, 4096), (4096, 4096)),
    _eager("matmul transposed", lambda x, y: x.T @ y.T, (1000, 1000), (1000, 1000)),
    _eager("matmul batched", lambda x, y: x @ y.mT, (96, 512, 64), (96, 512, 64)),
    _eager("matmul double", lambda x, y: x @ y, *[((2048, 2048), "float64")] * 2),
    _eager("matmul vector", lambda x, y: x @ y, SQUARE, (8192,)),
]


def shrunk(race):
    """At a size that the interpreter can run."""
    shapes = scenarios.SMALL.get(race.name.removeprefix("jit "))
    shapes = shapes or [tuple(min(size, 12) for size in shape) for shape, _ in race.inputs]
    return replace(race, inputs=tuple((shape, dtype) for shape, (_, dtype) in zip(shapes, race.inputs)))


def inputs_of(race, device):
    def drawn(shape, dtype):
        if dtype.is_floating_point:
            return torch.rand(shape, dtype=dtype, device=device) + 0.5
        return torch.randint(256 if dtype == torch.uint8 else race.inputs[0][0][0], shape, dtype=dtype, device=device)

    return [drawn(shape, getattr(torch, dtype)) for shape, dtype in race.inputs]


def with_einc(race, inputs):
    """A jitted function takes PyTorch's tensors, and any other takes einc's on the same memory."""
    function = partial(race.function, einc, xp)
    return partial(einc.jit(function), *inputs) if race.is_jitted else partial(function, *map(xp.from_dlpack, inputs))


def with_torch(race, inputs):
    return lambda: race.function(einops, _TORCH, *inputs).contiguous()


def check_race(race, device):
    """Against PyTorch in float64. A second call gives the same bits."""
    inputs = inputs_of(race, device)
    ours = with_einc(race, inputs)
    first, second = (x if isinstance(x, torch.Tensor) else torch.from_dlpack(x) for x in (ours(), ours()))
    expected = with_torch(race, [x.double() if x.is_floating_point() else x for x in inputs])()
    tolerance = {torch.float16: 1e-3, torch.float64: 1e-12}.get(first.dtype, 2e-5)
    torch.testing.assert_close(first, expected.to(first.dtype), rtol=tolerance, atol=tolerance)
    assert torch.equal(first, second), "a second call gave other bits"


def check_sharing(device):
    x = torch.zeros((70, 132), device=device)
    ours = xp.from_dlpack(x[1:, 1:])
    ours += 2
    assert (x.sum().item(), x[0].sum().item()) == (2 * 69 * 131, 0), "a write did not reach PyTorch's tensor"
    fresh = einc.tensor([1.0, 2.0], device=ours.device) * 2
    torch.from_dlpack(fresh).add_(1)
    assert fresh.tolist() == [3, 5], "PyTorch's write did not reach einc's tensor"


def check_jit_on_a_side_stream(device):
    """The input is written late and cleared at once, so a kernel that is ordered wrongly reads zeros."""
    function, values = einc.jit(lambda x, number: x.T * number), torch.rand((70, 132), device=device)
    function(x := torch.zeros_like(values), 2.0)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(STALL_CYCLES)
        x.copy_(values)
        result = function(x, 2.0).clone()
        x.zero_()
    torch.cuda.synchronize()
    assert torch.equal(result, values.T * 2), "wrong elements"


def check_jit_under_torchs_autograd(device):
    def function(x):
        return (x.softmax(1) * x).sum(0)

    x = torch.rand((10, 36), device=device, requires_grad=True)
    gradients = [torch.autograd.grad(f(x).square().sum(), x)[0] for f in (einc.jit(function), function)]
    torch.testing.assert_close(*gradients)


EXCHANGES = {
    "shared memory": check_sharing,
    "jit side stream": check_jit_on_a_side_stream,
    "jit autograd": check_jit_under_torchs_autograd,
}


def _each_seed(check, count):
    for seed in range(count):
        try:
            check(seed)
        except Exception as error:
            error.add_note(f"with the seed {seed}")
            raise


def checks_without_torch():
    """Against einc's reference backend, as the tests do in the interpreter, and at sizes that it could not run."""
    found = {name: partial(scenarios.check_scenario, name, (300, 520), "cuda:0") for name in scenarios.SCENARIOS}
    for form in ("any", *FORMS):
        check = partial(scenarios.check_graph, form, device="cuda:0", most=1 << 20)
        found[f"random {form}"] = partial(_each_seed, check, 40)
    check = partial(scenarios.check_random_function, device="cuda:0", jitted=True)
    writes = partial(scenarios.check_random_writes, device="cuda:0")
    return found | {"random jit": partial(_each_seed, check, 40), "random writes": partial(_each_seed, writes, 40)}


def checks(device):
    exchanges = {name: partial(check, device) for name, check in EXCHANGES.items()}
    return checks_without_torch() | exchanges | {race.name: partial(check_race, race, device) for race in RACES}
