"""PyTorch's modes, transforms, tracers and special tensors, met by calls that are as hot as they get.

A hot call has a plan that reads raw memory or strides, and each of these must keep it away.
"""

import io
import os
import threading
from contextlib import nullcontext

import einops
import pytest

import einc
from tests.support.isolation import isolated, on_linux

from . import required

torch = required("torch")
assert_close = torch.testing.assert_close

pytestmark = pytest.mark.filterwarnings("ignore:.*deprecated")

SHAPE = (4, 6, 8)


def movements(library, x):
    return (
        library.rearrange(x, "a b (h d) -> a h b d", h=2),
        library.rearrange(x, "a b c -> (c a) b"),
        library.repeat(x, "a b c -> a r b c", r=2),
        library.repeat(x, "a b c -> a (b 2) c"),
        library.reduce(x, "a b c -> c a", "sum"),
    )


def patterns(library, x):
    pool = "a (b 2) (c 2) -> a b c"
    return *movements(library, x), *[library.reduce(x, pool, name) for name in ("max", "mean", "prod")]


def model(library, x):
    packed, shapes = library.pack([x, library.rearrange([x, x], "s a b c -> a b s c")], "a * c")
    width = library.parse_shape(x, "_ b _")["b"]
    return (
        *patterns(library, x),
        library.einsum(x, x, "a i c, a j c -> a i j"),
        library.repeat(x, "a b c -> (a r) b c", r=width),
        *library.unpack(packed + 1, shapes, "a * c"),
    )


def loss(library, x):
    return sum(y.sin().sum() for y in model(library, x))


@pytest.fixture(scope="module", autouse=True)
def _hot():
    with einc.config(jit="always"):
        for requires_grad in (False, True):
            for _ in range(130):
                model(einc, torch.rand(SHAPE, requires_grad=requires_grad))
        yield


@pytest.fixture
def x():
    return torch.rand(SHAPE, generator=torch.Generator().manual_seed(0)) + 0.5


def assert_agree(function, **options):
    """`function` takes the library."""
    assert_close(function(einc), function(einops), **options)


@pytest.mark.parametrize("mode", [nullcontext, torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("requires_grad", [False, True])
def test_grad_modes(x, mode, requires_grad):
    x.requires_grad_(requires_grad)
    launches = einc.stats().launches
    with mode():
        got, expected = model(einc, x), model(einops, x)
    assert einc.stats().launches >= launches + 5
    assert_close(got, expected)
    assert [(y.requires_grad, y.is_inference()) for y in got] == [(y.requires_grad, y.is_inference()) for y in expected]


def test_inference_tensors_inside_the_mode_and_after_it(x):
    with torch.inference_mode():
        x = x.clone()
        assert_agree(lambda library: model(library, x))
    assert_agree(lambda library: model(library, x))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_autocast(x, dtype):
    x = x.to(dtype)
    with torch.autocast("cpu", torch.bfloat16):
        assert_agree(lambda library: model(library, x))


def test_bfloat16_runs_kernels(x):
    launches, x = einc.stats().launches, x.bfloat16()
    assert_close(patterns(einc, x)[:-1], patterns(einops, x)[:-1])
    assert einc.stats().launches >= launches + 5


@pytest.mark.parametrize("dimension", [0, 2])
def test_vmap(x, dimension):
    batch = torch.stack([x, x * 2, x + 1], dimension)
    assert_agree(lambda library: torch.vmap(lambda x: model(library, x), dimension)(batch))
    assert_agree(lambda library: torch.vmap(lambda y: y * loss(library, x))(torch.ones(2)))


def test_func_grad_jvp_and_their_compositions(x):
    func, batch = torch.func, torch.stack([x, x * 1.1])
    options = {"rtol": 1e-4, "atol": 1e-4}
    assert_agree(lambda library: func.grad(lambda x: loss(library, x))(x), **options)
    assert_agree(lambda library: func.jvp(lambda x: model(library, x), (x,), (x.cos(),)))
    assert_agree(lambda library: func.vmap(func.grad(lambda x: loss(library, x)))(batch), **options)
    assert_agree(lambda library: func.jvp(func.grad(lambda x: loss(library, x)), (x,), (x,)), rtol=1e-3, atol=1e-2)
    assert_agree(lambda library: func.functionalize(lambda x: model(library, x))(x))


def test_dual_tensors(x):
    forward_ad = torch.autograd.forward_ad
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x, x.cos().permute(2, 1, 0).contiguous().permute(2, 1, 0))
        assert_agree(lambda library: [tuple(forward_ad.unpack_dual(y)) for y in model(library, dual)])


@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing(x, reentrant):
    def gradient(library):
        leaf = x.clone().requires_grad_()
        required("torch.utils.checkpoint").checkpoint(loss, library, leaf, use_reentrant=reentrant).backward()
        return leaf.grad

    assert_agree(gradient, rtol=1e-4, atol=1e-4)


def test_conjugate_and_negative_views(x):
    z = torch.complex(x, x.cos())
    for plain, special in [(z, z.conj()), (z.imag, z.conj().imag), (x, x._neg_view())]:
        for _ in range(130):
            movements(einc, plain)
        assert special.is_conj() or special.is_neg()
        assert_close(movements(einc, special), movements(einops, special))


def test_complex_gradients(x):
    z = torch.complex(x, x.cos()).requires_grad_()
    assert_agree(lambda library: torch.autograd.grad(sum((y.conj() * 1j).real.sum() for y in movements(library, z)), z))


def test_meta_and_fake_tensors(x):
    expected = [(y.shape, y.dtype) for y in model(einops, x)]
    got = model(einc, x.to("meta").requires_grad_())
    assert [(y.shape, y.dtype) for y in got] == expected and all(y.is_meta for y in got)
    assert all(y.is_meta for y in model(einc, x.to("meta")))
    with torch._subclasses.FakeTensorMode(allow_non_fake_inputs=True) as mode:
        for source in (x, mode.from_tensor(x)):
            assert [(y.shape, y.dtype) for y in model(einc, source)] == expected


def test_another_default_device_and_dtype(x):
    expected = model(einops, x)
    with torch.device("meta"):
        assert_close(model(einc, x), expected)
    torch.set_default_dtype(torch.float64)
    try:
        assert_close(model(einc, x), expected)
    finally:
        torch.set_default_dtype(torch.float32)


def test_a_dispatch_mode_sees_every_operation(x):
    class Passing(required("torch.utils._python_dispatch").TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), options=None):
            assert "as_strided" not in str(function)
            return function(*arguments, **options or {})

    launches = einc.stats().launches
    with Passing():
        assert_agree(lambda library: model(library, x))
    assert einc.stats().launches == launches


def test_subclasses_keep_their_type(x):
    class Tagged(torch.Tensor):
        pass

    got = model(einc, x.as_subclass(Tagged))
    assert {type(y) for y in got} == {Tagged}
    assert_close([y.as_subclass(torch.Tensor) for y in got], model(einops, x))
    assert_agree(lambda library: model(library, torch.nn.Parameter(x)))


def test_a_subclass_sees_the_same_functions_in_every_call(x):
    seen = []

    class Watching(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, arguments=(), options=None):
            seen.append(function)
            return super().__torch_function__(function, types, arguments, options)

    for _ in range(3):
        model(einc, x.as_subclass(Watching))
    assert seen.count(torch.einsum) == seen.count(torch.stack) == seen.count(torch.cat) == 3


def test_a_subclass_that_wraps_other_tensors(x):
    pair = required("torch.testing._internal.two_tensor").TwoTensor(x, x + 1)
    got = model(einc, pair)
    assert_close([[y.a for y in got], [y.b for y in got]], [model(einops, x), model(einops, x + 1)])


def test_quantized_sparse_and_eight_bit_tensors(x):
    quantized = torch.quantize_per_tensor(x, 0.1, 0, torch.quint8)
    assert_agree(lambda library: library.rearrange(quantized, "a b c -> (c a) b").dequantize())
    assert_agree(lambda library: library.rearrange(x.to_sparse(), "a b c -> c a b").to_dense())
    for dtype in (torch.float8_e4m3fn, torch.uint16):
        assert_agree(lambda library, dtype=dtype: library.rearrange(x.to(dtype), "a b c -> (c a) b").float())


class Model(torch.nn.Module):
    def __init__(self, library):
        super().__init__()
        self.library = library

    def forward(self, x):
        return model(self.library, x)


both = pytest.mark.parametrize("library", [einc, einc.compat], ids=["einc", "compat"])


@both
def test_jit_trace_holds_for_other_shapes(x, library):
    stored, other = io.BytesIO(), torch.rand(3, 10, 4)
    torch.jit.save(torch.jit.trace(Model(library), x), stored)
    assert_close(torch.jit.load(io.BytesIO(stored.getvalue()))(other), model(einops, other))


@both
def test_fx_symbolic_trace(x, library):
    traced = torch.fx.symbolic_trace(Model(library))
    for source in (x, torch.rand(3, 10, 4)):
        assert_close(traced(source), model(einops, source))


@pytest.mark.parametrize("mode", ["real", pytest.param("symbolic", marks=pytest.mark.slow)])
def test_make_fx_records_no_strides(x, mode):
    traced = required("torch.fx.experimental.proxy_tensor").make_fx(lambda x: model(einc, x), tracing_mode=mode)(x)
    assert "as_strided" not in traced.code
    assert_close(traced(x + 1), model(einops, x + 1))


@pytest.mark.parametrize("library", [einc, pytest.param(einc.compat, marks=pytest.mark.slow)], ids=["einc", "compat"])
def test_compile_makes_one_graph_for_all_shapes(x, library):
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    torch.compiler.reset()
    compiled = torch.compile(Model(library), fullgraph=True, dynamic=True, backend=backend)
    for source in (x, torch.rand(5, 10, 12), torch.rand(7, 14, 20)):
        assert_close(compiled(source), model(einops, source))
    assert len(graphs) == 1


def test_compile_with_a_length_that_depends_on_the_data(x):
    torch.compiler.reset()
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        compiled = torch.compile(lambda x: movements(einc, x[x[:, 0, 0] > 0]), fullgraph=True, backend="eager")
        total = torch.compile(lambda x: einc.reduce(x[x > 1], "n ->", "sum"), fullgraph=True, backend="eager")
        assert_close((compiled(x), total(x)), (movements(einops, x), x[x > 1].sum()))


@pytest.mark.slow
def test_compiled_gradients(x):
    torch.compiler.reset()
    compiled = torch.compile(lambda x: loss(einc, x), fullgraph=True, dynamic=True, backend="aot_eager")
    for leaf in (x.requires_grad_(), torch.rand(5, 10, 12, requires_grad=True)):
        got, expected = (torch.autograd.grad(value, leaf) for value in (compiled(leaf), loss(einops, leaf)))
        assert_close(got, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("strict", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_export_with_a_dynamic_batch(x, strict):
    shapes = {"x": {0: torch.export.Dim("batch", min=2, max=99)}}
    exported = torch.export.export(Model(einc), (x,), dynamic_shapes=shapes, strict=strict).module()
    other = torch.rand(7, *SHAPE[1:])
    assert_close(exported(other), model(einops, other))


def test_threads_share_plans(x):
    expected, results = model(einops, x), []
    threads = [threading.Thread(target=lambda: results.extend(model(einc, x) for _ in range(50))) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert_close(results[::10], [expected] * 15)


class Patches(torch.utils.data.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, number):
        launches = einc.stats().launches
        x = torch.arange(2.0**18).view(512, 512) + number
        return einc.rearrange(x, "a b -> (b a)"), x.T.flatten(), einc.stats().launches - launches


@pytest.mark.parametrize("start", [pytest.param("fork", marks=on_linux), pytest.param("spawn", marks=pytest.mark.slow)])
@isolated(quiet=False, EINC_JIT="always", EINC_NUM_THREADS=2)
def test_data_loader_workers(start):
    torch.set_num_threads(2)
    for _ in range(130):
        Patches()[0]  # the parent's threads have worked, and its plans name them
    batches = list(torch.utils.data.DataLoader(Patches(), num_workers=2, multiprocessing_context=start, timeout=100))
    assert len(batches) == 4
    for got, expected, launches in batches:
        assert torch.equal(got, expected) and launches == 1


def busy_threads(call):
    """The threads of this process that did a fair part of the call's work."""

    def times():
        return {task: time_of(task) for task in os.listdir("/proc/self/task")}

    def time_of(task):
        with open(f"/proc/self/task/{task}/stat") as file:
            return sum(map(int, file.read().rpartition(")")[2].split()[11:13]))

    before = times()
    while sum(spent := [ticks - before.get(task, 0) for task, ticks in times().items()]) < 30:
        call()
    return sum(ticks > 1 for ticks in spent)


@on_linux
@isolated(EINC_NUM_THREADS=2, OMP_WAIT_POLICY="passive")
def test_kernels_run_on_pytorchs_threads_and_no_more():
    torch.set_num_threads(2)
    x = torch.rand(2048, 2048) + 1
    threads = set(os.listdir("/proc/self/task"))
    einc.rearrange(x, "a b -> (b a)")
    for count in (2, 1, 2):
        torch.set_num_threads(count)
        assert busy_threads(lambda: einc.rearrange(x, "a b -> (b a)")) == count
    assert set(os.listdir("/proc/self/task")) == threads
