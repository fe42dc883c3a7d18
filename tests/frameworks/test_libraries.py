"""JAX, an Array API library, Dask and TensorFlow give what NumPy does, through their own operations."""

import sys
from importlib.util import find_spec

import numpy as np
import pytest

import einc
from einc.ir.scalars import REDUCTIONS
from tests.support.cases import random_case
from tests.support.isolation import isolated

from . import required

CONVERTERS = {
    "array_api_strict": lambda library, x: library.asarray(x),
    "jax.numpy": lambda library, x: library.asarray(x),
    "dask.array": lambda library, x: library.from_array(x, chunks=[max(n // 2, 1) for n in x.shape]),
    "tensorflow": lambda library, x: library.constant(x),
}


def _installed():
    """TensorFlow is too large for CI, so it is tested only where it is found."""
    return [name for name in CONVERTERS if name != "tensorflow" or find_spec(name)]


@pytest.fixture(params=_installed())
def convert(request):
    library = required(request.param)
    return lambda x: CONVERTERS[request.param](library, x)


def assert_like_numpy(convert, function, *arrays):
    converted = list(map(convert, arrays))
    got, expected = function(*converted), function(*arrays)
    assert type(got) is type(converted[0])
    assert tuple(got.shape) == expected.shape and einc.asnumpy(got).dtype.kind == expected.dtype.kind
    np.testing.assert_allclose(einc.asnumpy(got), expected, rtol=2e-5, atol=1e-6)


@pytest.mark.parametrize("operation", ["rearrange", "repeat", "sum"])
def test_random_patterns(convert, operation):
    rng = np.random.default_rng(0)
    for _ in range(5):
        case = random_case(rng, operation, 200)
        assert_like_numpy(convert, case.run, rng.random(case.shape, "float32"))


@pytest.mark.filterwarnings("ignore:All-NaN", "ignore:Mean of empty", "ignore:invalid value")
@pytest.mark.parametrize("dtype", ["float32", pytest.param("int32", marks=pytest.mark.slow)])
def test_every_reduction(convert, dtype):
    for name in REDUCTIONS:
        x = (np.random.default_rng(1).permutation(48).reshape(2, 6, 4) / (20 if name == "prod" else 1)).astype(dtype)
        if name.startswith("nan") and dtype == "float32":
            x[0, 1, 2], x[1, 4:] = np.nan, np.nan
        assert_like_numpy(convert, lambda x, name=name: einc.reduce(x, "a (b 2) c -> b a", name), x)


def test_the_other_functions(convert):
    rng = np.random.default_rng(2)
    a, b = rng.random((2, 3, 4), "float32"), rng.random((2, 5, 3, 4), "float32")
    for function in [
        lambda a, b: einc.einsum(a, b, "n i c, n ... c -> n ... i"),
        lambda a, b: einc.einsum(a, b, a, "n i (h d), n j i (h d), n k e -> (n h) j k", h=2),
        lambda a, b: einc.einsum(a[:, :, :3], "n i i -> i"),
        lambda a, b: einc.rearrange([a, a + 1], "s n i c -> n (i s) c"),
        lambda a, b: einc.rearrange(a, "n i c -> c i n", copy_=True),
        lambda a, b: einc.compile("n ... -> n", "max")(b),
        lambda a, b: einc.pack([a, b], "n * c")[0],
        lambda a, b: einc.unpack(*einc.pack([a, b], "n * c"), "n * c")[1],
        lambda a, b: einc.repeat(a, "n i c -> n j i c", **einc.parse_shape(b, "_ j _ _")),
        lambda a, b: einc.compat.reduce(einc.compat.repeat(a, "n i c -> n i c 2"), "n i c r -> r", "mean"),
    ]:
        assert_like_numpy(convert, function, a, b)


def test_mistakes_are_einops_errors(convert):
    x = convert(np.ones((2, 6), "float32"))
    for call in [
        lambda: einc.rearrange(x, "a (b c) -> a b c", c=4),
        lambda: einc.rearrange(x, "a b c -> c b a"),
        lambda: einc.rearrange(x, "a b -> (b a)", copy_=False),
        lambda: einc.rearrange([x, x[:1, :]], "s a b -> a b s"),
        lambda: einc.pack([x, x[:1, :]], "a *"),
        lambda: einc.unpack(x, [[2], [2]], "a *"),
    ]:
        with pytest.raises(einc.EinopsError):
            call()


@pytest.mark.parametrize(("name", "maker"), [("jax.numpy", "asarray"), ("dask.array", "asarray"), ("torch", "tensor")])
def test_an_array_after_numpys_gives_einops_kind_of_result(name, maker):
    einops, x = required("einops"), np.arange(6.0).reshape(2, 3)
    other = getattr(required(name), maker)(x)
    for first in (x, x.astype("int8")):
        for call in [
            lambda library, a: library.pack([a, other], "a *")[0],
            lambda library, a: library.einsum(a, other, "a b, c b -> a c"),
        ]:
            got, expected = call(einc, first), call(einops, first)
            assert type(got) is type(expected)
            np.testing.assert_array_equal(np.asarray(got), np.asarray(expected), strict=True)


def test_a_tracer_may_follow_numpys_array_in_pack():
    packed = required("jax").jit(lambda y: einc.pack([np.zeros(1, "float32"), y], "*")[0])(np.ones(2, "float32"))
    assert packed.tolist() == [0, 1, 1]


@pytest.mark.parametrize("number", [True, 2, 2.5, 1j])
def test_a_python_number_is_an_operand_of_einsum_where_einops_takes_one(number):
    jnp, einops = required("jax.numpy"), required("einops")
    for x in (jnp.arange(6, dtype="float16").reshape(2, 3), np.ma.arange(6.0).reshape(2, 3)):
        expected = np.asarray(einops.einsum(x, number, "a b, -> a"))
        for got in (einc.einsum(x, number, "a b, -> a"), einc.einsum(x.ravel(), number, "(a b), -> a", a=2)):
            assert type(got) is type(x)
            np.testing.assert_array_equal(np.asarray(got), expected, strict=True)


def _loss(library, x):
    heads = library.rearrange(x, "b (h d) -> h b d", h=2)
    packed, shapes = library.pack([heads, library.repeat(heads, "h b d -> h b r d", r=3)], "h b *")
    scores = library.einsum(*library.unpack(packed**2, shapes, "h b *"), "h i d, h j r d -> h i j")
    return library.reduce(library.reduce(scores, "h i j -> h i", "max"), "h i ->", "mean")


@pytest.mark.parametrize("library", [einc, einc.compat], ids=["einc", "compat"])
def test_jax_transformations(library):
    jax, einops = required("jax"), required("einops")
    x = jax.numpy.asarray(np.random.default_rng(3).integers(3, size=(4, 3, 6)), "float32")  # with ties
    got, expected = (jax.jit(jax.vmap(jax.value_and_grad(lambda x, f=f: _loss(f, x))))(x) for f in (library, einops))
    np.testing.assert_allclose(got[0], expected[0], rtol=1e-6)
    np.testing.assert_allclose(got[1], expected[1], rtol=1e-6)
    np.testing.assert_allclose(jax.grad(lambda x: _loss(library, x))(x[0]), expected[1][0], rtol=1e-6)


def test_jax_random_keys():
    jax, einops = required("jax"), required("einops")
    keys = jax.random.split(jax.random.key(0), 6)
    for call in [
        lambda library: library.rearrange(keys, "(a b) -> b a", a=2),
        lambda library: library.repeat(keys, "a -> (a 2)"),
        lambda library: library.rearrange([keys, keys], "s a -> (a s)"),
        lambda library: library.pack([keys, keys], "a *")[0],
    ]:
        np.testing.assert_array_equal(jax.random.key_data(call(einc)), jax.random.key_data(call(einops)), strict=True)


def test_jax_exports_with_symbolic_shapes():
    jax = required("jax")
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 2 * d"), "float32")
    exported, x = jax.export.export(jax.jit(lambda x: _loss(einc, x)))(spec), np.arange(12, dtype="float32")
    for shape in [(3, 4), (2, 6)]:
        np.testing.assert_allclose(exported.call(x.reshape(shape)), _loss(einc, x.reshape(shape)), rtol=1e-6)


def test_arrays_stay_on_their_device():
    xp = required("array_api_strict")
    x = xp.ones((2, 3), dtype=xp.int32, device=xp.Device("device1"))
    assert all(einc.reduce(x, "a b -> b", name).device == x.device for name in REDUCTIONS)


if "tensorflow" in _installed():

    @pytest.mark.parametrize("library", [einc, einc.compat], ids=["einc", "compat"])
    def test_tensorflow_graphs_with_unknown_lengths(library):
        tf, einops = required("tensorflow"), required("einops")
        variable = tf.Variable(np.random.default_rng(4).random((3, 6), "float32"))
        graph = tf.function(lambda x: _loss(library, x), input_signature=[tf.TensorSpec([None, None])])
        with tf.GradientTape(persistent=True) as tape:
            losses = [_loss(einops, variable), _loss(library, variable), graph(variable)]
        for loss in losses[1:]:
            np.testing.assert_allclose(loss, losses[0], rtol=1e-5)
            np.testing.assert_allclose(tape.gradient(loss, variable), tape.gradient(losses[0], variable), rtol=1e-5)


@isolated(EINC_JIT="always")
def test_no_framework_is_imported_for_the_user():
    for library in (einc, einc.compat):
        _loss(library, np.ones((3, 4)))
        with pytest.raises(einc.EinopsError, match="unknown"):
            library.rearrange(range(3), "a -> a")
    assert einc.layers.__all__ == ["torch"]
    assert not {"torch", "jax", "dask", "tensorflow", "cupy", "array_api_strict"} & set(sys.modules)
