"""Arrays of other libraries go in through their adapters, and come back as their own kind."""

import importlib

import numpy as np

import einc
from einc.interop import ArrayAdapter, register
from tests.support.isolation import needs

X = np.arange(6, dtype="float32").reshape(2, 3)


class Nested:
    """Hashable, so that it could pass for a static argument. It lends only copies."""

    def __init__(self, array):
        self.rows, self.shape, self.dtype = array.tolist(), array.shape, array.dtype


class NestedAdapter(ArrayAdapter):
    def to_numpy(self, x):
        return np.array(x.rows, x.dtype)

    def from_numpy(self, array, like):
        return Nested(array)

    def assign(self, target, source):
        target.rows = source.rows


register(__name__, "Nested", NestedAdapter())


def test_a_registered_type_is_read_and_written():
    @einc.jit
    def step(x, y, rate):
        x -= rate * y
        return {"total": einc.reduce(x, "a b -> b", "sum"), "view": x.T}

    x = Nested(X)
    for times in (1, 2):
        result, expected = step(x, X, 0.25), X - times * X / 4
        assert x.rows == expected.tolist()
        assert (result["total"].rows, result["view"].rows) == (expected.sum(0).tolist(), expected.T.tolist())
    assert einc.jit(lambda x: -x).lower(x).compile()(x).rows == (-expected).tolist()


def test_it_can_stand_beside_a_tensor_that_requires_grad():
    w = einc.tensor(X, requires_grad=True)
    einc.jit(lambda x, w: (x * w).sum())(Nested(X), w).backward()
    assert w.grad.tolist() == X.tolist()


@needs("array_api_strict")
def test_an_array_api_library():
    x = importlib.import_module("array_api_strict").asarray(X)
    result = einc.jit(lambda x: x.__array_namespace__().sum(x * 2, axis=0))(x)
    assert type(result) is type(x) and einc.asnumpy(result).tolist() == [6, 10, 14]
