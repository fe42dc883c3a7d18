"""A jitted function as a step of einc's autograd, and of PyTorch's."""

import numpy as np
import pytest

import einc
from einc import xp
from tests.support.isolation import needs

X = np.linspace(-1, 2, 6).reshape(2, 3)


def energy(x, scale):
    return (xp.sin(x) * einc.reduce(x * x, "a b -> a 1", "sum")).sum() * scale


def test_second_derivatives_at_any_depth_of_jit():
    def curvature(outer, inner):
        return outer(einc.grad(lambda x: (outer(einc.grad(inner(energy)))(x, 0.5) ** 2).sum()))(X)

    expected = curvature(lambda f: f, lambda f: f).numpy()
    for outer, inner in [(einc.jit, einc.jit), (lambda f: f, einc.jit), (einc.jit, lambda f: f)]:
        np.testing.assert_allclose(np.asarray(curvature(outer, inner)), expected, rtol=1e-12)


def test_backward_reaches_arguments_and_captured_tensors():
    x, w = (einc.tensor(X, requires_grad=True) for _ in range(2))
    result, positions, view = einc.jit(lambda x: (x * x, x.argmax(), x.T))(x)
    (result.sum() + view[0].sum() + einc.jit(lambda y: y * w)(X).sum()).backward()
    assert not positions.requires_grad
    np.testing.assert_allclose(x.grad.numpy(), 2 * X + [1, 0, 0])
    np.testing.assert_allclose(w.grad.numpy(), X)


@pytest.mark.parametrize("changed", [0, 1])
def test_changing_what_the_gradient_needs_is_an_error(changed):
    tensors = [einc.tensor(X), einc.tensor(X)]
    result = einc.jit(lambda w, x: (w * x * tensors[1]).sum())(einc.tensor(X, requires_grad=True), tensors[0])
    einc.jit(lambda x: x.add_(1))(tensors[changed])
    with pytest.raises(einc.EinopsError, match="modified"):
        result.backward()


def test_an_array_beside_a_tensor_keeps_its_meaning_and_its_values_for_the_gradient():
    x, data = einc.tensor(X, requires_grad=True), X.copy()
    result = einc.jit(lambda data, x: x * data.std())(data, x)
    data[:] = 0
    result.sum().backward()
    np.testing.assert_allclose(x.grad.numpy(), np.full(X.shape, X.std()))


def with_its_roots(x):
    return x.sum(), x.sqrt()


def test_the_infinite_slope_of_a_result_that_is_not_used_does_no_harm():
    assert einc.grad(lambda x: einc.jit(with_its_roots)(x)[0])(np.zeros(2)).tolist() == [1, 1]


@pytest.mark.parametrize("use", [lambda w: w.sub_(0.1 * w.grad), lambda w: w.grad.zero_(), lambda w: w.grad[0]])
def test_the_grad_of_an_argument_is_not_quietly_missing(use):
    w = einc.tensor(X, requires_grad=True)
    w.sum().backward()
    with einc.no_grad(), pytest.raises(einc.EinopsError, match="does not know the grad"):
        einc.jit(lambda w: None if w.grad is None else use(w))(w)


def test_a_function_may_return_no_tensor():
    assert einc.jit(lambda x: x.shape)(einc.tensor(X, requires_grad=True)) == (2, 3)


def test_a_random_function_is_differentiated_with_the_numbers_that_it_drew():
    x = einc.tensor(np.ones(5), requires_grad=True)
    result = einc.jit(lambda x: x * xp.rand(x.shape))(x)
    result.sum().backward()
    assert x.grad.tolist() == result.tolist()


def test_an_update_under_no_grad_changes_a_leaf():
    w = einc.tensor([1.0, 2.0], requires_grad=True)
    step = einc.jit(lambda w, rate: w.sub_(w * rate))
    with einc.no_grad():
        step(w, 0.5)
    assert w.tolist() == [0.5, 1.0] and w.is_leaf
    with pytest.raises(einc.EinopsError, match="leaf"):
        step(w, 0.5)


@needs("torch")
class TestPyTorch:
    @pytest.fixture
    def torch(self):
        return __import__("torch")

    @pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int64", "complex64"])
    def test_tensors_come_back_as_tensors(self, torch, dtype):
        x = torch.arange(6).reshape(2, 3).to(getattr(torch, dtype))
        total, view = einc.jit(lambda x: (x.T + x.T, x[1]))(x)
        assert torch.equal(total, x.T * 2) and total.dtype == x.dtype and view.data_ptr() == x[1].data_ptr()

    def test_first_and_second_derivatives(self, torch):
        x, f = torch.tensor(X, requires_grad=True), einc.jit(energy)
        assert torch.autograd.gradcheck(f, (x, 0.5)) and torch.autograd.gradgradcheck(f, (x, 0.5))

    def test_the_infinite_slope_of_a_result_that_is_not_used_does_no_harm(self, torch):
        x = torch.zeros(2, requires_grad=True)
        einc.jit(with_its_roots)(x)[0].backward()
        assert x.grad.tolist() == [1, 1]

    def test_its_no_grad_inside_the_function_never_gives_a_wrong_gradient(self, torch):
        @einc.jit
        def scaled(x, no_grad):
            with no_grad():
                scale = x * x
            return scale * x

        x = torch.tensor(2.0, requires_grad=True)
        assert torch.autograd.grad(scaled(x, einc.no_grad), x) == (4,)
        with torch.no_grad():
            scaled(x, torch.no_grad)
        result = scaled(x, torch.no_grad)
        with pytest.raises(einc.EinopsError, match=r"torch.no_grad.\n.*\n *scale = x \* x"):
            result.backward()

    def test_a_write_is_seen_by_autograd(self, torch):
        w, x = torch.ones(3, requires_grad=True), torch.ones(3)
        loss = (w * x).sum()
        einc.jit(lambda x: x.mul_(2))(x)
        assert x.tolist() == [2, 2, 2]
        with pytest.raises(RuntimeError, match="inplace"):
            loss.backward()

    def test_a_captured_parameter_never_loses_its_gradient_silently(self, torch):
        w = torch.full((3,), 2.0)
        assert einc.jit(lambda x: x * w)(torch.ones(3)).tolist() == [2, 2, 2]
        w.requires_grad_()
        with pytest.raises(einc.EinopsError, match="argument"):
            einc.jit(lambda x: xp.multiply(x, w))(torch.ones(3))

    def test_what_cannot_be_traced_is_explained(self, torch):
        with pytest.raises(TypeError, match="a PyTorch tensor is an einc"):
            einc.jit(lambda x: torch.exp(x))(torch.ones(3))
        with pytest.raises(einc.EinopsError, match="float8"):
            einc.jit(abs)(torch.ones(3).to(torch.float8_e4m3fn))

    def test_inside_torch_compile(self, torch):
        f = einc.jit(lambda x: x * 2)
        assert torch.compile(lambda x: f(x + 1) - 1, backend="eager")(torch.ones(2)).tolist() == [3, 3]
