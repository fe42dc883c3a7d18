"""Each row's gradients, against finite differences and in the corners against PyTorch."""

import inspect
import itertools

import numpy as np
import pytest

from einc.ir.scalars import SCALAR_OPS
from einc.ir.types import C128, F64
from tests.support.isolation import needs

from .running import CASES, on_numpy, operand_types

STEP = 1e-6


def _operator(name, reflected=False):
    return lambda *operands: getattr(F, name)(*(operands[::-1] if reflected else operands))


class Term:
    """An array with only the operators that a gradient may use."""

    def __init__(self, array):
        self.array = array

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __lt__, __le__, __gt__, __ge__ = map(_operator, ("less", "less_equal", "greater", "greater_equal"))
    __and__, __or__ = _operator("logical_and"), _operator("logical_or")
    __neg__, __invert__ = _operator("negative"), _operator("logical_not")


class Rows:
    def __getattr__(self, name):
        def apply(*operands):
            model = next(x.array for x in reversed(operands) if isinstance(x, Term))
            arrays = [x.array if isinstance(x, Term) else np.full_like(model, x) for x in operands]
            return Term(on_numpy(SCALAR_OPS[name], *arrays))

        return apply


F = Rows()


def gradient(row, number, operands, g):
    known = {"g": g, "out": on_numpy(row, *operands), **dict(zip("xyz", operands))}
    rule = row.gradients[number]
    return rule(**{name: F if name == "f" else Term(known[name]) for name in inspect.signature(rule).parameters}).array


DIFFERENTIABLE = [
    (row, dtype)
    for row, dtype in CASES
    if dtype in (F64, C128) and row.result_type(operand_types(row, dtype)).is_inexact
]


def draw(rng, dtype, count=200):
    real, imaginary = rng.uniform(-2.5, 2.5, (2, count))
    return {"bool": real > 0, "float": real, "complex": real + 1j * imaginary}[dtype.kind]


@pytest.mark.parametrize(("row", "dtype"), DIFFERENTIABLE, ids=lambda x: x.name)
def test_against_finite_differences(row, dtype):
    """For a complex operand the gradient's parts are the slopes along the two axes."""
    rng, types = np.random.default_rng(0), operand_types(row, dtype)
    operands, g = [draw(rng, type) for type in types], draw(rng, row.result_type(types))
    defined = np.isfinite(on_numpy(row, *operands))
    for number, type in enumerate(types):
        if not type.is_inexact:
            assert row.gradients[number] is None
            continue

        def loss(step, number=number):
            moved = [x + step if n == number else x for n, x in enumerate(operands)]
            return (np.conj(g) * on_numpy(row, *moved))[defined].real

        axes = (1, 1j) if type.kind == "complex" else (1,)
        want = sum(axis * (loss(STEP * axis) - loss(-STEP * axis)) / (2 * STEP) for axis in axes)
        got = np.zeros_like(operands[number]) if row.gradients[number] is None else gradient(row, number, operands, g)
        assert got.dtype == type.numpy and defined.sum() > 30
        np.testing.assert_allclose(got[defined], want, rtol=1e-5, atol=1e-7)


CORNERS = ["abs", "sign", "relu", "maximum", "minimum", "pow", "copysign", "floor", "round", "sqrt", "hypot", "atan2"]


@needs("torch")
@pytest.mark.parametrize("name", [*CORNERS, "remainder", "nextafter", "logaddexp"])
def test_corners_are_pytorchs(name):
    import torch

    row = SCALAR_OPS[name]
    points = itertools.product([-2.0, -1.0, 0.0, 0.5, 1.0, 2.0], repeat=row.arity)
    operands = [np.array(column) for column in zip(*points)]
    leaves = [torch.tensor(x, requires_grad=True) for x in operands]
    getattr(torch, name)(*leaves).sum().backward()
    defined = np.isfinite(on_numpy(row, *operands))
    for number, leaf in enumerate(leaves):
        got = gradient(row, number, operands, np.ones_like(operands[0]))
        np.testing.assert_allclose(got[defined], leaf.grad.numpy()[defined], rtol=1e-14)
