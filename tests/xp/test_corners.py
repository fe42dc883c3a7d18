"""What a comparison with NumPy does not show: dtypes, sharing, ties, random numbers and bad input."""

import array
import math

import numpy as np
import pytest

import einc
from einc import EinopsError, xp

from .calls import ARRAYS, BY_NUMPY, COMPILED, NEURAL, arrays_for, function_of, tensors_for

X = einc.tensor(ARRAYS["x"])


def test_a_tensor_names_the_namespace():
    assert X.__array_namespace__() is X.__array_namespace__(api_version=xp.__array_api_version__) is xp


def test_python_numbers_give_the_default_dtypes():
    info = xp.__array_namespace_info__()
    defaults = info.default_dtypes()
    assert xp.asarray(1.0).dtype == xp.zeros(1).dtype == xp.arange(2.0).dtype == defaults["real floating"] == xp.float32
    assert xp.full(1, 1j).dtype == xp.linspace(0, 1j, 2).dtype == defaults["complex floating"] == xp.complex64
    assert xp.arange(2).dtype == xp.argmax(X).dtype == defaults["indexing"] == xp.int64
    assert list(info.dtypes(kind=("bool", "real floating"))) == ["bool", "float32", "float64"]
    assert xp.zeros((1,) * info.capabilities()["max dimensions"]).device == info.default_device() == info.devices()[0]


def test_questions_about_dtypes():
    assert (xp.finfo(xp.bfloat16).eps, xp.finfo(xp.float16).max, xp.iinfo(xp.arange(1)).bits) == (2**-7, 65504, 64)
    assert xp.finfo(xp.complex64).dtype == xp.float32
    assert xp.isdtype(xp.bfloat16, "real floating") and not xp.isdtype(xp.bool, ("numeric", xp.int8))
    assert xp.result_type(xp.int8, xp.uint8, 1) == xp.int16 and xp.result_type(X, 1j) == xp.complex128
    assert xp.can_cast(xp.uint8, xp.int16) and not xp.can_cast(xp.uint64, xp.int64) and not xp.can_cast(X, xp.float32)
    assert xp.broadcast_shapes((3, 1), (0,), ()) == (3, 0)


SINGLE = [call for call in COMPILED + BY_NUMPY + NEURAL if {x.dtype.name for x in arrays_for(call)} == {"float64"}]


@pytest.mark.parametrize("dtype", [xp.float16, xp.bfloat16], ids=str)
def test_16_bit_floats_keep_their_dtype_and_most_of_their_digits(dtype):
    for call in SINGLE:
        if any(word in call for word in ("nextafter", "rank", "astype", "eig", "-2)", "xp.asarray")):
            continue  # a small change of the input changes these a lot
        narrow = [x.to(dtype) for x in tensors_for(call)]
        for found, exact in zip(function_of(call)(*narrow), function_of(call)(*(x.double() for x in narrow))):
            wanted = {"f": xp.float32 if "fft(" in call or "fftn(" in call else dtype, "c": xp.complex64}
            assert found.dtype == wanted.get(exact.dtype.kind, exact.dtype), call
            error = np.abs(found.to(exact.dtype).numpy() * 1 - exact.numpy()).max(initial=0)
            assert error <= 4 * xp.finfo(dtype).eps * np.abs(exact.numpy()).max(initial=0), call


@pytest.mark.parametrize("shape", [(0, 3, 3), (2, 0, 0), (3, 0), (0, 3)])
@pytest.mark.parametrize("name", ["pinv", "qr", "svd", "svdvals", "matrix_rank", "matrix_norm", "det", "inv", "eigh"])
def test_matrices_may_be_empty(name, shape):
    if name in ("det", "inv", "eigh"):
        shape = (*shape[:-2], *[min(shape[-2:])] * 2)
    found = function_of(f"xp.linalg.{name}(x)")(xp.zeros(shape))
    expected = (
        [np.zeros(shape[:-2])] if name == "matrix_rank" else function_of(f"xp.linalg.{name}(x)", np)(np.zeros(shape))
    )
    assert [x.tolist() for x in found] == [x.tolist() for x in expected]


def shares(x, other):
    return np.shares_memory(np.asarray(x), np.asarray(other))


def test_asarray_shares_memory_unless_told_not_to():
    numbers, buffer = np.arange(4.0), array.array("h", [1, 2])
    assert shares(xp.asarray(numbers, copy=False), numbers) and shares(xp.from_dlpack(numbers), numbers)
    assert shares(xp.asarray(buffer), buffer) and xp.asarray(buffer).dtype == xp.int16
    assert xp.asarray(X) is X is xp.astype(X, X.dtype, copy=False)
    assert not shares(xp.asarray(numbers, copy=True), numbers) and not shares(xp.astype(X, X.dtype), X)
    assert xp.asarray(numbers.astype(">f8")).tolist() == numbers.tolist()
    for source, options in ([1], {}), (numbers, {"dtype": xp.int8}), (numbers.astype(">f8"), {}):
        with pytest.raises(ValueError, match="copy=False"):
            xp.asarray(source, copy=False, **options)


@pytest.mark.parametrize(
    "call",
    [
        "xp.roll(x, 0)",
        "xp.tile(x, ())",
        "xp.repeat(x, 1, axis=0)",
        "xp.diff(x, n=0)",
        "xp.clip(x)",
        "xp.concat([x])",
        "xp.sum(x, axis=())",
        "xp.reshape(x, (15,), copy=True)",
        "xp.linalg.matrix_power(square, 1)",
        "xp.fft.fftn(z, axes=())",
    ],
)
def test_a_result_that_changes_nothing_is_still_a_copy(call):
    (x,) = tensors_for(call)
    (result,) = function_of(call)(x)
    assert not shares(result, x) and result.reshape(-1).tolist() == x.reshape(-1).tolist()


def test_ranges_are_exact_at_their_ends():
    top = 2**64 - 1
    assert xp.arange(top, 0, -(2**63), dtype=xp.uint64).tolist() == [top, 2**63 - 1]
    assert xp.arange(-(2**63), 2**63, 2**63).tolist() == [-(2**63), 0]
    assert xp.linspace(-1.7e308, 1.7e308, 3, dtype=xp.float64).tolist() == [-1.7e308, 0, 1.7e308]
    assert xp.linspace(0.1, 0.7, 50, dtype=xp.float64)[::49].tolist() == [0.1, 0.7]
    assert [xp.linspace(2, 3, n).tolist() for n in (0, 1)] == [[], [2]]
    assert xp.linspace(0, 30, 31, dtype=xp.int8).tolist() == list(range(31))


def test_a_descending_sort_keeps_equal_elements_in_order():
    x = xp.asarray([0.0, 1.0, -0.0, math.nan, 1.0] * 9)
    order = sorted(range(x.size), key=lambda n: -2 if n % 5 == 3 else -x[n].item())
    assert xp.argsort(x, descending=True).tolist() == order
    assert xp.sort(x, descending=True).numpy().tobytes() == x.numpy()[order].tobytes()


def test_a_python_number_is_compared_as_arithmetic_would():
    assert xp.isin(0.1, xp.asarray([0.1], dtype=xp.float16)).item()
    assert xp.searchsorted(xp.asarray([2**24, 2**24 + 1, 2**24 + 2]), 2**24 + 1.5).item() == 2
    assert xp.searchsorted(xp.asarray([2**63 - 2, 2**63 - 1], dtype=xp.uint64), 2**63 - 1).item() == 1
    assert not xp.isin(300, xp.asarray([44], dtype=xp.uint8)).item()


def test_too_few_elements_have_no_variance():
    assert math.isnan(xp.var(xp.asarray([1.0, 2.0]), correction=2).item())


def test_an_empty_mask_fits_any_length():
    assert X[xp.zeros(0, dtype=xp.bool)].shape == (0, 5) and X[xp.zeros((3, 0), dtype=xp.bool)].shape == (0,)


def test_large_scores_do_not_overflow():
    scores = xp.asarray([[1e4, 0.0, -math.inf]])
    assert xp.softmax(scores).tolist() == [[1, 0, 0]] and xp.cross_entropy(scores, [1]).item() == 1e4
    assert xp.mse_loss(xp.asarray([300.0, 0.0], dtype=xp.float16), xp.zeros(2, dtype=xp.float16)).item() == 44992


def test_one_hot_counts_the_classes_itself():
    assert xp.one_hot(np.array([2, 0], np.uint8)).tolist() == [[0, 0, 1], [1, 0, 0]]


def test_numbers_may_be_traced():
    def function(x, a):
        made = xp.full(5, a), xp.linspace(0, a, 5), xp.asarray([a, 1]), xp.full_like(x, a), xp.clip(x, max=a)
        return *made, xp.cross_entropy(x, [0, 1, 2], label_smoothing=a), xp.linalg.pinv(x, rtol=a), xp.isin(a, x)

    jitted = einc.jit(function)
    for a in 0.1, 0.9:
        for found, expected in zip(jitted(X, a), function(X, a), strict=True):
            np.testing.assert_allclose(found.numpy(), expected.numpy(), rtol=1e-14, strict=True)


@pytest.mark.parametrize("target", ["cpu", "cuda"])
@pytest.mark.parametrize(
    "call",
    [
        "xp.softmax(x)",
        "xp.log_softmax(x)",
        "xp.gelu(x, approximate='tanh')",
        "xp.mse_loss(x, y)",
        "xp.cross_entropy(x, y, reduction='none')",
        "(x - xp.mean(x, axis=1, keepdims=True)) / xp.std(x, axis=1, keepdims=True)",
        "x / xp.linalg.vector_norm(x, axis=1, keepdims=True)",
        "xp.tril(x) + xp.eye(30, 200) * xp.arange(200)",
    ],
)
def test_it_fuses_into_one_kernel(call, target):
    specs = [einc.Spec((30, 200), "float32") for _ in arrays_for(call)]
    assert einc.jit(function_of(call)).lower(*specs, target=target).kernel_count == 1


def test_cross_entropy_and_its_gradient_store_no_array_of_scores():
    specs = einc.Spec((30, 200), "float32"), einc.Spec((30,), "int64")
    text = einc.jit(einc.value_and_grad(lambda x, y: xp.cross_entropy(x, y))).lower(*specs).text("kernel")
    temporaries = [line for line in text.splitlines() if line.lstrip().startswith("temporary")]
    assert temporaries and not any("200" in line for line in temporaries)


def test_a_seed_repeats_the_numbers():
    def draw(seed):
        xp.seed(seed)
        return xp.rand(3).tolist(), xp.randn((2, 2)).tolist()

    assert draw(1) == draw(1) != draw(2) and draw(None) != draw(None)


@pytest.mark.parametrize("dtype", [xp.float16, xp.bfloat16, xp.float32, xp.float64], ids=str)
def test_the_distributions(dtype):
    xp.seed(0)
    uniform, normal = xp.rand(200, 100, dtype=dtype), xp.randn(20000, dtype=dtype, requires_grad=True)
    assert uniform.dtype == normal.dtype == dtype and normal.is_leaf and normal.requires_grad
    assert 0 <= uniform.min().item() < 0.01 and 0.99 < uniform.max().item() < 1
    assert [x.item() for x in (uniform.mean(), normal.mean(), normal.std())] == pytest.approx([0.5, 0, 1], abs=0.03)


@pytest.mark.usefixtures("every_jit_mode")
def test_under_jit_every_draw_is_fresh():
    def noise(x):
        kept = xp.rand(5)
        return x * 0 + xp.rand(5) - xp.rand(5), xp.stack([kept, kept])

    jitted = einc.jit(noise)
    draws = [jitted(X) for _ in range(40)]
    assert len({difference[0, 0].item() for difference, _ in draws}) == 40
    assert all(kept[0].tolist() == kept[1].tolist() for _, kept in draws)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        ("xp.arange(0, 5, 0)", ValueError, "in steps of 0"),
        ("xp.arange(xp.inf)", ValueError, "cannot go"),
        ("xp.arange(300, dtype=xp.uint8)", OverflowError, "do not fit in uint8"),
        ("xp.arange(10**30)", (ValueError, OverflowError), "fit|large"),
        ("xp.linspace(0, 1, -1)", ValueError, "num must be at least 0"),
        ("xp.zeros((2, -1))", ValueError, "negative"),
        ("xp.zeros(2.0)", TypeError, "integers"),
        ("xp.ones(2, device='tpu')", ValueError, "a device is"),
        ("xp.asarray('abc')", (TypeError, ValueError), "no tensor"),
        ("xp.from_dlpack([1])", AttributeError, "__dlpack__"),
        ("xp.meshgrid(v, indexing='yx')", ValueError, "indexing is one of"),
        ("xp.tril(v)", ValueError, "takes matrices"),
        ("xp.finfo(xp.int8)", ValueError, "not int8"),
        ("xp.isdtype(xp.int8, 'whole')", ValueError, "a kind of dtype"),
        ("xp.squeeze(x, 0)", ValueError, "length of 1"),
        ("xp.expand_dims(x, 3)", IndexError, "out of range"),
        ("xp.broadcast_to(x, (-1, 5))", ValueError, "negative"),
        ("xp.reshape(x.T, (15,), copy=False)", ValueError, "no strides"),
        ("xp.moveaxis(x, (0, 1), 0)", ValueError, "as many"),
        ("xp.roll(x, (1, 2, 3), axis=(0, 1))", ValueError, "one shift"),
        ("xp.repeat(x, -1)", ValueError, "copies"),
        ("xp.repeat(x, [1, 2], axis=0)", ValueError, "one count or one each"),
        ("xp.repeat(x, 1.5)", TypeError, "integers"),
        ("xp.cat([x], dim=0, axis=0)", TypeError, "not both"),
        ("xp.cumulative_sum(x)", ValueError, "needs an axis"),
        ("xp.take(v, [5])", IndexError, "out of bounds"),
        ("xp.take(v, [True] * 5)", IndexError, "integers"),
        ("xp.take_along_axis(x, j + 3)", IndexError, "out of bounds"),
        ("xp.searchsorted(v, v, sorter=[0, 1, 2, 3, 9])", IndexError, "out of bounds"),
        ("xp.searchsorted(j[0], xp.astype(j, xp.uint64))", TypeError, "no integer type"),
        ("xp.linspace(0, 1j, 2, dtype=xp.float32)", TypeError, "complex"),
        ("xp.linalg.vector_norm(x, ord='fro')", TypeError, "is a number"),
        ("xp.vecdot(x, x[:, :1])", ValueError, "one length"),
        ("xp.tensordot(x, x[:1], axes=2)", ValueError, "do not match"),
        ("xp.linalg.cross(v, v)", ValueError, "length 3"),
        ("xp.linalg.inv(x)", ValueError, "square matrices"),
        ("xp.linalg.inv(square * 0)", np.linalg.LinAlgError, "Singular"),
        ("xp.linalg.solve(square, v)", ValueError, "do not fit"),
        ("xp.linalg.svd(x / 0)", np.linalg.LinAlgError, "finite"),
        ("xp.linalg.matrix_norm(x, ord=3)", ValueError, "ord is one of"),
        ("xp.fft.fft(x, n=0)", ValueError, "at least 1"),
        ("xp.fft.rfft(z)", TypeError, "real numbers"),
        ("xp.fft.fft(x, norm='none')", ValueError, "norm is one of"),
        ("xp.one_hot(j, 2)", IndexError, "index 2 is out of bounds"),
        ("xp.cross_entropy(x, [0, 1, 5])", IndexError, "index 5 is out of bounds"),
        ("xp.cross_entropy(x, [0, 1, -1])", IndexError, "index -1 is out of bounds"),
        ("xp.cross_entropy(x, [0.0, 1.0, 2.0])", ValueError, "take integer classes"),
        ("xp.cross_entropy(x, x, reduction='avg')", ValueError, "reduction is one of"),
        ("xp.rand(2, dtype=xp.int8)", TypeError, "real floats"),
        ("xp.seed(-1)", ValueError, "at least 0"),
    ],
)
def test_bad_input_gets_a_clear_error(call, error, message):
    with pytest.raises(error, match=message):
        function_of(call)(*tensors_for(call))


def test_seed_is_refused_under_jit():
    with pytest.raises(EinopsError, match="first call only"):
        einc.jit(lambda x: xp.seed(0) or x)(X)


def test_mse_loss_warns_where_it_compares_every_pair():
    with pytest.warns(UserWarning, match=r"every pair from the shapes \(2, 1\) and \(2,\)"):
        assert xp.mse_loss(xp.asarray([[0.0], [2.0]]), xp.asarray([0.0, 2.0])).item() == 2


def test_hot_creation_gives_fresh_tensors_of_the_right_numbers():
    with einc.config(jit="always"):
        for n in range(4):
            made = [xp.zeros(2), xp.ones(2), xp.full(2, n + 0.5), xp.full(2, -0.0), xp.arange(2), xp.zeros(())]
            assert str([x.tolist() for x in made]) == str(
                [[0.0] * 2, [1.0] * 2, [n + 0.5] * 2, [-0.0] * 2, [0, 1], 0.0]
            )
            for x in made:
                x += 7
        with pytest.raises(TypeError, match="expected integers"):
            xp.zeros(2.0)


@pytest.mark.parametrize("mode", ["auto", "always"])
def test_joins_give_c_order_from_any_layout(mode):
    a = np.arange(24, dtype="f2").reshape(2, 3, 4).T[::-1]
    texts = "concat([a, a[:, :1]], axis=1); stack([a, a, a], axis=-2); stack([a[0, 0, 0, ...]] * 2); roll(a, -5)"
    for text in [*texts.split("; "), "roll(a, (1, 25), axis=(0, 1))", "roll(a[:0], 1)", "roll(a[0, 0, 0, ...], 1)"]:
        with einc.config(jit=mode):
            found = eval(f"xp.{text}", {"xp": xp, "a": a})
        assert np.array_equal(found, eval(f"np.{text}")) and found.is_contiguous(), text
        assert not np.shares_memory(found.numpy(), a), text


@pytest.mark.parametrize("kind", [bool, int, float, complex])
def test_a_python_type_is_numpys_dtype(kind):
    x = xp.asarray([0.1], dtype=xp.float64)
    made = [
        x.to(kind),
        xp.astype(x, kind),
        xp.zeros(2, dtype=kind),
        xp.full(2, 1, dtype=kind),
        xp.asarray(1, dtype=kind),
    ]
    assert {y.dtype for y in made} == {np.dtype(kind)}
    assert xp.full(2, kind(1)).dtype == xp.asarray(kind(1)).dtype
