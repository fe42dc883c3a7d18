"""What users do with tensors. Each scenario runs on a GPU and on the CPU's reference path, and the two must agree."""

import copy
import pickle
from functools import partial

import numpy as np

import einc
from einc import xp
from einc.tensors import engines, views
from einc.tensors.storage import byte_offset
from tests.tracing import writes
from tests.tracing.programs import random_arguments, random_function

from .graphs import assert_agrees, graph_of

#: Shapes at which the interpreter runs each of the benchmark's fused programs in a moment.
SMALL = {
    "preprocess": [(2, 32, 48, 3), (3,), (3,)],
    "layer_norm": [(2, 3, 768), (768,), (768,)],
    "softmax": [(1, 2, 5, 512)],
    "rotary": [(2, 3, 768), (3, 32), (3, 32)],
    "bias_relu_pool": [(2, 3, 12, 112), (3,)],
    "pairwise_nearest": [(50, 3), (256, 3)],
}


def _assigned(x, key, value):
    x = x.clone()
    x[key] = value
    return x


def _in_place(x, y):
    x = x.clone()
    x[1:] += x[:-1]
    x.T[::2].mul_(3).add_(y.T[::2])
    x *= x
    return x


def _gradient(x, y):
    def loss(weights):
        hidden = xp.gelu(x @ weights.T)[:, ::2]
        return xp.cross_entropy(hidden, _positions(x, hidden.shape[1])[:, 0]) + weights[[0, 1, 0]].amax(1).sum()

    return einc.grad(loss)(y / 8)


def _backward(x, y):
    leaf = x.cpu().clone().requires_grad_()
    (einc.reduce(leaf.to(y.device) * y, "i (j 2) -> j", "max") ** 2).sum().backward()
    return leaf.grad.to(y.device)


def _positions(x, size):
    return (x.abs() * 1000).long() % size


def _drawn(x, y):
    xp.seed(3)
    return xp.randn(*x.shape, device=x.device) + xp.rand(1, device=x.device)


#: Each takes two float32 matrices of one shape, with even lengths.
SCENARIOS = {
    "numbers": lambda x, y: (2.5 * x - y / 3 + 1, 2**x, x > 0, x + einc.tensor(4.0), xp.where(x < y, x, 0)),
    "maths": lambda x, y: (x.exp(), x.abs().log1p(), x.tanh(), y.double().sin(), x.erf(), x.half() * y.bfloat16()),
    "integers": lambda x, y: ((x * 9).int() // ((y * 9).int() | 1), (x * 9).long() % 7, (x > 0) ^ (y > 0)),
    "complex": lambda x, y: ((x + 1j * y) * (y - 2j), (x + 1j * y).abs(), (x + 1j * y).sum(0)),
    "views": lambda x, y: (x.T.contiguous(), x[::-1, 1::2] + y[:, ::2], x[0].expand(3, -1).clone(), x.flip(1), x[:, 1]),
    "reductions": lambda x, y: (x.sum(), x.mean(0), x.var(1), x.argmax(1), *x.min(0), x.logsumexp(1), (x > 2).any()),
    "softmax": lambda x, y: (x.softmax(1), x.softmax(0), x.T.log_softmax(-1)),
    "scans": lambda x, y: (x.cumsum(0), x.cumsum(1), (x > 0).flatten().cumsum(0), (1 + x / 64).cumprod(1)),
    "joins": lambda x, y: (xp.cat([x, y.T.T, x[:1]]), xp.stack([x, y], axis=-1), xp.roll(x, 3, axis=1), xp.tril(x)),
    "gathers": lambda x, y: (x[[2, -1, 0]], x.gather(1, _positions(y, x.shape[1])), x[:, _positions(y[0], 5)]),
    "scatters": lambda x, y: (x.scatter_add(0, _positions(y, len(x)), y), _assigned(x, [1, 1, -2], y[:3])),
    "masks": lambda x, y: (x[y > 1], _assigned(x, y > 0, 7), (y[:2] > 1).nonzero()),
    "in place": _in_place,
    "matmul": lambda x, y: (x @ y.T, x.T.double() @ y.double(), x @ y[0], (x * 9).int() @ (y * 9).int().T),
    "patterns": lambda x, y: (
        einc.rearrange([x, y], "n (i 2) j -> (j n) (2 i)"),
        einc.reduce(x, "(i 2) (j 2) -> j i", "max"),
        einc.repeat(x, "i j -> i (j 3)"),
        einc.einsum(x, y, "i k, j k -> j i"),
        einc.pack([x, y[:, 0]], "i *")[0],
        einc.contiguous(x.T),
    ),
    "creation": lambda x, y: (xp.arange(2, 40, 3, device=x.device), xp.eye(5, device=x.device), xp.ones_like(x)),
    "empty": lambda x, y: (x[:0] + 1, x[:0].sum(0), x[:, :0] @ y[:, :0].T, x[x > 99], xp.cat([x[:0], y])),
    "random": _drawn,
    "copies": lambda x, y: (pickle.loads(pickle.dumps(x.T)), copy.deepcopy(y), xp.from_dlpack(x[1:]) + 1),
    "gradient": _gradient,
    "backward": _backward,
}


def _as_tuple(result):
    return result if isinstance(result, tuple) else (result,)


def assert_close(got, want):
    """The two targets' maths, and their matrix products, round differently."""
    got, want = einc.asnumpy(got), einc.asnumpy(want)
    assert (got.shape, got.dtype) == (want.shape, want.dtype), (got.shape, got.dtype, want.shape, want.dtype)
    if want.dtype.kind in "biu":
        np.testing.assert_array_equal(got, want)
    else:
        tolerance = {2: 1e-2, 4: 2e-5}.get(want.real.itemsize, 1e-12)
        got, want = got.astype(np.complex128), want.astype(np.complex128)
        scale = np.abs(want[np.isfinite(want)]).mean() if np.isfinite(want).any() else 0
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance * scale)


def check_function(function, arrays, device, on_device=None):
    """Run a function of tensors on the reference path, and then it or `on_device` by kernels. Returns their count."""
    with einc.config(jit="off"):
        expected = _as_tuple(function(*map(einc.tensor, arrays)))
    arguments = [einc.tensor(x, device=device) for x in arrays]
    before = einc.stats().launches
    results = _as_tuple((on_device or function)(*arguments))
    launches = einc.stats().launches - before
    for got, want in zip(results, expected, strict=True):
        assert got.device == device, got.device
        assert_close(got, want)
    return launches


def check_scenario(name, shape, device):
    arrays = np.random.default_rng(0).standard_normal((2, *shape), np.float32)
    assert check_function(SCENARIOS[name], arrays, device), "no kernel ran"


def check_program(program, shapes, device):
    """One of the benchmark's fused programs is one kernel under `jit`, and gives the eager result."""
    rng, function = np.random.default_rng(0), partial(program.function, einc, xp)
    arrays = [
        (rng.integers(0, 256, shape) if dtype == "uint8" else rng.uniform(-2, 2, shape)).astype(dtype)
        for shape, (_, dtype) in zip(shapes, program.inputs, strict=True)
    ]
    assert check_function(function, arrays, device, einc.jit(function)) == 1


def check_graph(form, seed, device, most):
    """A tensor program, whose inputs the engine uploads with their strides."""
    program, arrays = graph_of(form, seed, most)
    loaded = engines.engine_for(device).load(program)
    assert_agrees(program, arrays, lambda inputs: list(map(einc.asnumpy, loaded(list(map(einc.from_numpy, inputs))))))


def _in_layout_of(array, device):
    """The values on a device, with the array's strides."""
    storage = einc.from_numpy(array)._storage
    root, offset = einc.tensor(storage.root, device=device), byte_offset(array, storage)
    return views.strided(root, array.shape, array.strides, offset).detach()


def check_random_function(seed, device, *, jitted):
    """The results, and the arguments after the call, are those of the eager function on the reference path."""

    def outcome(function, place):
        *arrays, number = random_arguments(seed)
        arguments = list(map(place, arrays))
        first, rest = function(*arguments, number)
        return list(map(einc.asnumpy, [first, rest["other"], *arguments]))

    function = random_function(seed)
    with einc.config(jit="off"):
        expected = outcome(function, einc.from_numpy)
    found = outcome(einc.jit(function) if jitted else function, partial(_in_layout_of, device=device))
    for got, want in zip(found, expected, strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


def check_random_writes(seed, device):
    writes.check(writes.random_writes(seed, library=abs), seed, place=partial(_in_layout_of, device=device))
