"""The public functions stay Python functions, which editors and torch.compile can read."""

import inspect

import einops
import numpy as np
import pytest

import einc
from tests.support.isolation import isolated, needs

from . import work


def load_native_dispatch():
    x = np.ones((2, 3))
    for _ in range(3):
        einc.rearrange(x, "a b -> (b a)")
    assert work.is_native(x, "a b -> (b a)")


@pytest.mark.parametrize("name", ["rearrange", "reduce", "repeat", "einsum", "pack", "unpack", "parse_shape"])
def test_signatures_and_docstrings_outlast_native_dispatch(name, kernels):
    def positional(function):
        parameters = inspect.signature(function).parameters.values()
        return [p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.VAR_POSITIONAL)]

    load_native_dispatch()
    function = getattr(einc, name)
    assert inspect.isfunction(function)
    assert f"einc.{name}(" in function.__doc__
    assert positional(function) == positional(getattr(einops, name))


def model(library, x):
    heads = library.rearrange(x, "b t (h d) -> b h t d", h=2)
    scores = library.einsum(heads, heads, "b h i d, b h j d -> b h i j")
    pooled = library.reduce(scores, "b h i j -> b i", "max")
    packed, shapes = library.pack([x, library.repeat(pooled, "b t -> b t r", r=x.shape[0])], "b t *")
    first, second = library.unpack(packed, shapes, "b t *")
    return library.rearrange([first, first], "n b t c -> (n b) c t"), second * library.parse_shape(x, "_ t _")["t"]


def assert_traces(dynamic):
    import torch

    torch.compiler.reset()
    graphs = []
    eager = torch._dynamo.lookup_backend("eager")

    def backend(graph, inputs):
        graphs.append(graph)
        return eager(graph, inputs)

    compiled = torch.compile(lambda x: model(einc, x), fullgraph=True, dynamic=dynamic, backend=backend)
    for shape in [(3, 5, 8), (7, 9, 12)][: 1 + dynamic]:
        x = torch.rand(shape)
        torch.testing.assert_close(compiled(x), model(einops, x))
    assert len(graphs) == 1


@pytest.mark.slow
@needs("torch")
@isolated(EINC_JIT="always")
def test_tensors_trace_as_one_graph():
    assert "rearrange" not in vars(einc)  # so the first trace loads the compiler too
    assert_traces(dynamic=False)
    load_native_dispatch()
    assert_traces(dynamic=False)
    assert_traces(dynamic=True)


@pytest.mark.slow
@needs("torch")
@pytest.mark.parametrize("jit", ["auto", "always"])
@isolated(quiet=False)
def test_numpy_arrays_inside_a_compiled_function(jit):
    import torch

    einc.config(jit=jit)
    compiled = torch.compile(lambda x: (*model(einc, x), einc.contiguous(x.T)), backend="eager")
    data = np.arange(120.0).reshape(3, 5, 8)
    for x in (data, data[::-1], np.asfortranarray(data)):
        for _ in range(3):
            for got, expected in zip(compiled(x), (*model(einops, x), x.T), strict=True):
                np.testing.assert_array_equal(got, expected, strict=True)
    assert einc.stats().launches > 0 or jit == "auto"
