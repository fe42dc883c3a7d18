"""Values, dtypes, aliasing and gradients on PyTorch's tensors are einops', on every tier."""

import itertools

import einops
import numpy as np
import pytest

import einc
from einc.runtime import registry
from tests.api.test_new_shapes import TERMS
from tests.support.cases import Case, pick, random_case
from tests.support.counts import launches_of

from . import required

torch = required("torch")
assert_close = torch.testing.assert_close

REDUCTIONS = ["min", "max", "sum", "mean", "prod", "any", "all"]
DTYPES = ["bool", "uint8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64", "complex64"]
SWAP = Case("rearrange", "a b c -> (c a) b", (6, 5, 8), {})
POOL = Case("max", "a (b 2) (c 2) -> a b c", (3, 4, 8), {})
UPSAMPLE = Case("repeat", "a b c -> a (b 2) (c 3)", (3, 4, 5), {})


def tensor(rng, shape, dtype=torch.float64):
    """Few distinct values, so that maxima tie, in a random layout and at an offset."""
    order, step = rng.permutation(len(shape)) if rng.random() < 0.5 else np.arange(len(shape)), pick(rng, [1, 1, 2])
    whole = torch.from_numpy(rng.integers(-2, 3, [shape[d] * step + 1 for d in order])).to(dtype)
    x = whole[(slice(1, None, step),) * len(shape)]
    return (x.contiguous() if rng.random() < 0.4 else x).permute(np.argsort(order).tolist())


def shares_memory(result, x):
    return result.untyped_storage().data_ptr() == x.untyped_storage().data_ptr()


@pytest.mark.parametrize("operation", ["rearrange", "repeat"])
def test_movement_is_a_view_wherever_einops_gives_one(operation, every_jit_mode):
    rng = np.random.default_rng(0)
    for _ in range(25):
        case = random_case(rng, operation, 2000)
        x = tensor(rng, case.shape, getattr(torch, pick(rng, DTYPES)))
        expected = case.run(x, einops)
        for got in [case.run(x) for _ in range(80)][::79]:
            assert_close(got, expected, rtol=0, atol=0, msg=str(case))
            assert shares_memory(got, x) == shares_memory(expected, x), case
            assert got.is_contiguous() == expected.is_contiguous(), case


@pytest.mark.parametrize("jit", ["off", pytest.param("always", marks=pytest.mark.slow), "auto"])
@pytest.mark.parametrize("operation", REDUCTIONS)
def test_reductions_have_einops_values_and_dtypes(operation, jit):
    rng = np.random.default_rng(1)
    for dtype in [getattr(torch, name) for name in DTYPES]:
        case = random_case(rng, operation, 60)
        x = tensor(rng, case.shape, dtype)
        x = x.sign() if operation == "prod" and dtype.is_floating_point else x
        with einc.config(jit=jit):
            try:
                expected = case.run(x, einops)
            except NotImplementedError:
                if operation != "mean":
                    with pytest.raises(einc.EinopsError, match="cannot reduce"):
                        case.run(x)
                    continue
                expected = case.run(x.to(torch.complex64 if x.is_complex() else torch.float64), _Means)
            assert_close(case.run(x), expected, msg=f"{case} {dtype}")


class _Means:
    @staticmethod
    def reduce(x, pattern, _, **sizes):
        return einops.reduce(x, pattern, torch.mean, **sizes)


@pytest.mark.parametrize(
    "operation", ["var", "std", "argmin", "argmax", "logsumexp", "nansum", "nanmean", "nanmin", "nanmax"]
)
@pytest.mark.parametrize("jit", ["off", "always"])
def test_the_other_reductions_are_those_on_numpy(operation, jit):
    x = np.random.default_rng(2).random((4, 6, 5), "float32")
    x[1, 2, 3] = np.nan if operation.startswith("nan") else 7
    with einc.config(jit=jit):
        got = einc.reduce(torch.from_numpy(x), "a (b 2) c -> b a", operation)
    assert_close(got, torch.from_numpy(einc.reduce(x, "a (b 2) c -> b a", operation)))


@pytest.mark.parametrize("operation", ["rearrange", "repeat", "sum", "mean", "max", "min", "prod"])
@pytest.mark.parametrize("jit", ["off", "always"])
def test_gradients_are_einops_ties_included(operation, jit):
    rng = np.random.default_rng(3)
    for _ in range(6):
        case = random_case(rng, operation, 60 if operation == "prod" else 600)
        x = tensor(rng, case.shape).requires_grad_()
        expected = case.run(x, einops)
        incoming = tensor(rng, expected.shape) if expected.ndim else torch.tensor(3.0).double()
        with einc.config(jit=jit):
            got = torch.autograd.grad(case.run(x), x, incoming)
        assert_close(got, torch.autograd.grad(expected, x, incoming), msg=str(case))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_the_gradient_of_max_with_nans_infinities_and_zeros(dtype, kernels):
    nan, inf = float("nan"), float("inf")
    x = torch.tensor([[1, nan, 2], [inf, inf, 0], [0.0, -0.0, -1], [-inf] * 3, [1, 2, 3]], dtype=dtype)
    incoming = torch.tensor([1, 2, 3, 4, inf], dtype=dtype)
    x.requires_grad_()
    got, expected = (torch.autograd.grad(f(x, "a b -> a", "max"), x, incoming) for f in (einc.reduce, einops.reduce))
    assert_close(got, expected, equal_nan=True, rtol=0, atol=0)


@pytest.mark.parametrize("case", [SWAP, POOL, UPSAMPLE, Case("mean", POOL.pattern, POOL.shape, {})], ids=str)
def test_second_derivatives(case, kernels):
    x = torch.rand(case.shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0)).requires_grad_()
    assert type(case.run(x).grad_fn).__name__ == "PatternBackward"
    options = {"fast_mode": True, "check_batched_grad": True}
    assert torch.autograd.gradcheck(case.run, x, check_forward_ad=True, **options)
    assert torch.autograd.gradgradcheck(lambda x: case.run(x) ** 3, x, check_fwd_over_rev=True, **options)


@pytest.mark.parametrize("case", [SWAP, POOL, UPSAMPLE], ids=str)
def test_large_work_runs_kernels_forward_and_backward(case):
    x = torch.rand(40_000, *case.shape[1:]).repeat(2, 1, 1).requires_grad_()
    with einc.config(jit="auto"):
        result, forward = launches_of(lambda: case.run(x))
        _, backward = launches_of(lambda: result.backward(result.detach()))
    assert forward == 1 and (backward or case is SWAP)  # whose gradient is a view
    expected = case.run(x, einops)
    assert_close(result, expected)
    assert_close(x.grad, torch.autograd.grad(expected, x, expected.detach())[0])


def test_a_kernel_allocates_only_its_result(kernels):
    x = torch.rand(64, 32, 16).transpose(0, 1)
    SWAP.run(x)
    with torch.profiler.profile(profile_memory=True) as profile:
        result = SWAP.run(x)
    assert sum(max(event.self_cpu_memory_usage, 0) for event in profile.events()) == result.nbytes
    assert not [event.name for event in profile.events() if "copy" in event.name]


@pytest.mark.parametrize("operation", ["sum", "mean", "max", "repeat"])
@pytest.mark.parametrize("rows", [3, 700])
def test_the_bits_do_not_change_as_a_call_grows_hot(operation, rows):
    pattern = "a b c -> a b (c 7)" if operation == "repeat" else "a b (c 7) -> b c"
    case, x = Case(operation, pattern, (), {}), torch.randn(rows, 3, 14)
    leaf, incoming = x.clone().requires_grad_(), torch.randn_like(case.run(x))
    with einc.config(jit="auto"):
        runs = [(case.run(x), *torch.autograd.grad(case.run(leaf), leaf, incoming)) for _ in range(210)]
    assert_close(runs[-1], runs[0], rtol=0, atol=0)


@pytest.mark.parametrize("operation", ["min", "max", "sum", "mean"])
def test_a_first_reduction_has_the_bits_of_its_kernel(operation):
    rng, nan, inf = np.random.default_rng(4), float("nan"), float("inf")
    choices = [[1, 2, 3], [0.0, -0.0], [0.0, -0.0, -1, 1], [1] * 30 + [nan, -nan, inf, -inf], [2.0**60, -(2.0**60), 1]]
    dtypes = [torch.float32] + [torch.bfloat16] * (operation in ("min", "max"))
    for dtype, pattern in itertools.product(dtypes, ["a b c -> b", "a b c -> (c a)"]):
        tensors = [torch.tensor(rng.choice(values, (2, 5, 33))).to(dtype) for values in choices]
        with einc.config(jit="always"):
            expected = [einc.reduce(x, pattern, operation) for x in tensors]
        for x, bits in zip(tensors, expected):
            with einc.config(jit="auto"):  # which forgets the plans
                assert torch.equal(einc.reduce(x, pattern, operation).view(torch.uint8), bits.view(torch.uint8))


def test_the_routine_for_new_shapes_vouches_only_for_a_kernels_bits(kernels):
    rng, routine, vouched = np.random.default_rng(5), registry.host().dense_sum(), []
    for shape, operation in [((2, 75, 1), "sum"), ((3, 5, 1), "mean"), ((2, 6, 75), "mean"), ((1, 9, 3), "sum")]:
        for kind, terms in [*TERMS.items()] * 10:
            x, totals = terms(rng, shape).astype("f4"), np.empty(shape[::2], "f4")
            if routine(x.ctypes.data, totals.ctypes.data, *shape, 1 / shape[1] if operation == "mean" else 1):
                assert totals.tobytes() == einc.reduce(x, "a b c -> a c", operation).tobytes(), (shape, kind)
                vouched.append(kind)
    assert vouched.count("normal") == vouched.count("halfway totals") == 40


def test_lengths_that_keep_changing_are_not_compiled():
    def step(library, n):
        x = torch.arange(2.0 * n * 8).view(2, n, 8)
        heads = library.rearrange(x, "b n (h d) -> (b h) n d", h=2)
        rows = library.rearrange(x.view(-1, 8), "(b n) d -> n b d", n=n)
        return heads, rows, *[library.reduce(x, "b n d -> b d", name) for name in ("mean", "max")]

    with einc.config(jit="auto"):
        before = einc.stats().launches
        for n in range(1, 40):
            assert_close(step(einc, n), step(einops, n))
        assert einc.stats().launches == before
        for size in (-2, 0, 3, 2**70):
            with pytest.raises(einc.EinopsError):
                einc.rearrange(torch.ones(2, 50, 8), "b n (h d) -> (b h) n d", h=size)


def test_results_can_be_changed_in_place(kernels):
    x = torch.rand(SWAP.shape, requires_grad=True)
    SWAP.run(x).mul_(3).sum().backward()
    assert_close(x.grad, torch.full_like(x, 3))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        POOL.run(torch.rand(POOL.shape, requires_grad=True)).mul_(3).sum().backward()


def test_a_view_is_one_to_autograd_too(kernels):
    x, weight = torch.ones(2, 6), torch.ones(2, 6, requires_grad=True)
    product = x * weight
    einc.rearrange(x, "a (b c) -> c a b", c=2).zero_()
    assert not x.any()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.sum().backward()


def test_a_hot_call_still_checks_its_arguments():
    x = torch.rand(2, 6)
    for _ in range(300):
        einc.rearrange(x, "a (b c) -> c a b", c=2)
    assert einc.rearrange(x, "a (b c) -> c a b", c=3).shape == (3, 2, 2)
    assert einc.rearrange(x, "a (b c) -> c a b", b=2).shape == (3, 2, 2)
    assert_close(einc.rearrange(x[:1], "a (b c) -> c a b", c=2), x[:1].view(1, 3, 2).permute(2, 0, 1))
    for sizes in [{"c": 2.0}, {"c": 4}, {}, {"c": -2}, {"c": 2, "d": 1}]:
        with pytest.raises(einc.EinopsError):
            einc.rearrange(x, "a (b c) -> c a b", **sizes)
    for operation in ["median", None, ["sum"]]:
        with pytest.raises(einc.EinopsError):
            einc.reduce(x, "a (b c) -> c a b", operation, c=2)


def test_empty_and_scalar_tensors(every_jit_mode):
    assert einc.rearrange(torch.zeros(0, 6), "a (b c) -> c (b a)", c=2).shape == (2, 0)
    assert_close(einc.reduce(torch.zeros(2, 0), "a b -> a", "sum"), torch.zeros(2))
    assert_close(einc.reduce(torch.ones(2, 3), "a b ->", "sum"), torch.tensor(6.0))
    assert_close(einc.repeat(torch.tensor(2), " -> 2 (2 3)"), torch.full((2, 6), 2))
    assert_close(einc.rearrange(torch.ones(1, 1), "1 1 ->"), torch.tensor(1.0))
    assert einc.repeat(torch.ones(2), "a -> (a r)", r=0).shape == (0,)
    with pytest.raises(einc.EinopsError):
        einc.reduce(torch.zeros(2, 0), "a b -> a", "max")


def test_copy_and_out(every_jit_mode):
    x = torch.rand(4, 6)
    fresh = einc.rearrange(x, "a b -> b a", copy_=True)
    assert fresh.is_contiguous() and not shares_memory(fresh, x) and torch.equal(fresh, x.T)
    assert shares_memory(einc.rearrange(x, "a b -> (a b)", copy_=False), x)
    with pytest.raises(einc.EinopsError, match="cannot be a view"):
        einc.rearrange(x, "a b -> (b a)", copy_=False)
    assert einc.rearrange(x, "a b -> (b a)", out_=x.view(-1)).data_ptr() == x.data_ptr()
    assert torch.equal(x.view(6, 4), fresh)
    assert einc.contiguous(x) is x and einc.contiguous(x.T).is_contiguous()


@pytest.mark.parametrize("library", [einc, einc.compat], ids=["einc", "compat"])
def test_the_other_functions(library):
    def results(library, a, b):
        packed, shapes = library.pack([a, b, a[:, 0]], "n * c")
        return (
            library.einsum(a, b, "n i c, n ... c -> n i ..."),
            library.rearrange([a, a + 1], "s n i c -> n (i s) c"),
            library.reduce(a, "n i c -> i", lambda x, axes: x.logsumexp(axes)),
            *library.unpack(packed * 2, shapes, "n * c"),
            shapes,
            library.parse_shape(b, "n _ _ c"),
        )

    a, b = torch.rand(2, 3, 5), torch.rand(2, 4, 2, 5)
    for _ in range(3):
        assert_close(results(library, a, b), results(einops, a, b))
    with pytest.raises(einc.EinopsError, match="same shape"):
        library.rearrange([a, b], "s n i c -> n (i s) c")
    with pytest.raises(einc.EinopsError):
        library.pack([a, b[:1]], "n * c")
    np.testing.assert_array_equal(library.asnumpy(a.requires_grad_()), a.detach().numpy())
