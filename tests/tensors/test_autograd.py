"""Gradients against finite differences, and the rules of the graph."""

import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import einc
from tests.support.isolation import isolated

from . import chains
from .expressions import DIFFERENTIABLE, FLOATS, arrays, namespace

pytestmark = pytest.mark.usefixtures("no_compiling")

PATTERNS = [
    "einc.rearrange(x, 'a b (c d) -> d (b a) c', d=2)",
    "einc.rearrange([x, y], 'n a b c -> a (b n) c')",
    "einc.repeat(m, 'a b -> b 2 a')",
    "einc.repeat(m, 'a b -> (b 2) a')",
    *(f"x.reduce('a b (c 2) -> c a', '{name}')" for name in ("max", "mean", "prod", "var", "logsumexp")),
    "einc.reduce(x, 'a b c -> c', 'sum', out_=v * 0)",
    "einc.rearrange(m, 'a b -> b a', out_=(y * 1)[1].T)",
    "einc.einsum(x, y, m, 'a b c, a d c, b e -> d e')",
    "einc.einsum(m[:, :3], v, 'i i, j -> j')",
    "einc.einsum(x, v, 'a b (c d), (d c) -> b c', d=2)",
    "einc.pack([x, m.T[:2], s.expand(2)], 'a *')[0]",
    "einc.unpack(x, [(), (1, 3)], 'a b *')[1]",
]


def leaf(data):
    return einc.tensor(data, "float64", requires_grad=True)


def slope(function, points, directions, step=1e-6):
    ahead, behind = (function([x + sign * step * d for x, d in zip(points, directions)]) for sign in (1, -1))
    return (ahead - behind) / (2 * step)


def along(gradients, directions):
    return sum((g * d).sum() for g, d in zip(gradients, directions) if g is not None)


def test_first_and_second_derivatives_match_finite_differences():
    rng, fixed = np.random.default_rng(0), namespace(einc.tensor, arrays()) | {"einc": einc}
    points = [fixed[name] for name in FLOATS]
    directions = [einc.tensor(rng.standard_normal(x.shape)) for x in points]
    for text in [text for text in DIFFERENTIABLE if "float()" not in text] + PATTERNS:

        def loss(points, text=text):
            result = eval(text, fixed | dict(zip(FLOATS, points))).flatten()
            return (result * result * np.linspace(0.5, 1.5, result.size)).sum()

        def first(points):
            return along(einc.grad(loss)(points), directions)

        found, second = einc.value_and_grad(first)(points)
        assert found.item() == pytest.approx(slope(loss, points, directions).item(), rel=1e-5, abs=1e-5), text
        expected = slope(first, points, directions).item()
        assert along(second, directions).item() == pytest.approx(expected, rel=1e-5, abs=1e-5), text


def test_a_random_chain_gives_the_right_gradient_or_an_error():
    refused = 0
    for seed in range(1000, 1060):
        lines, points = chains.program(seed), chains.inputs(seed)
        leaves, directions = list(map(leaf, points)), chains.inputs(seed + 1)
        try:
            chains.loss(lines, einc.tensor, leaves).backward()
        except einc.EinopsError as error:
            assert "modified by an in-place operation" in str(error)
            refused += 1
            continue
        expected = slope(
            lambda p, lines=lines: chains.loss(lines, einc.tensor, map(einc.tensor, p)), points, directions
        )
        assert along([x.grad for x in leaves], directions).item() == pytest.approx(expected.item(), abs=1e-6), lines
    assert 0 < refused < 40


WRITES = [
    "h += 1",
    "h.mul_(h)",
    "h.neg_()",
    "h.zero_()",
    "h.clamp_(0, 1)",
    "h.add_(other, alpha=2)",
    "h.copy_(other)",
    "h[0] = 5",
    "h.T[1].fill_(5)",
    "h.view(4)[i] = 5",
    "h[other > 0] = 5",
    "h.masked_fill_(other > 0, 5)",
    "h[0].scatter_add_(0, i, other[0])",
    "h.data = other",
    "einc.rearrange(other, 'a b -> b a', out_=h)",
    "einc.reduce(other, 'a b -> b', 'max', out_=h[0])",
    "einc.rearrange(list(other), 'a b -> b a', out_=h)",
    "einc.contiguous(other.T, out=h)",
]


@pytest.mark.parametrize("mode", ["off", "always"])
def test_every_kind_of_write_to_a_saved_value_is_an_error(mode):
    with einc.config(jit=mode):
        for text in WRITES:
            for turn in range(4):  # the last is replayed
                w, h = leaf([[1, 2], [3, 4]]), einc.tensor([[1, 2], [3, 4]], "float64")
                result = w * h
                exec(text, {"h": h.detach() if turn else h, "other": h + 1, "i": einc.tensor([1, 0]), "einc": einc})
                with pytest.raises(einc.EinopsError, match=r"shape \(2, 2\) that a gradient needs has since been"):
                    result.backward(h)
                assert w.grad is None


@pytest.mark.parametrize(
    "text",
    [
        "y = w.exp(); y[0] = 1",
        "y = w.softmax(0); y += 1",
        "y = w[i]; i[0] = 0",
        "y = w.gather(0, i); i.zero_()",
        "mask = i > 0; y = w.masked_fill(mask, 0); mask[0] = False",
        "y, i = w.view(2, 1).max(1); i += 0",
        "h = w * 1; y = h @ h; h.detach().zero_()",
        "h = w * 1; y = einc.einsum(h, w, 'i, j -> i'); h[:1] *= 2",
        "y = w * w; w.data -= 1",
    ],
)
def test_results_positions_and_masks_are_saved_values_too(text):
    exec(text, names := {"w": leaf([1, 2]), "i": einc.tensor([1, 0]), "einc": einc})
    with pytest.raises(einc.EinopsError, match="modified by an in-place operation"):
        names["y"].sum().backward()


@pytest.mark.parametrize("text", ["w * a", "a * w", "w @ a", "a @ w", "w[a]", "einc.einsum(w, a, 'i, i ->')"])
def test_a_later_change_to_a_numpy_operand_does_not_reach_the_gradient(text):
    w, a = leaf([5, 7]), np.array([0, 2] if text != "w[a]" else [1, 1])
    result = eval(text, {"w": w, "a": a, "einc": einc})
    a[:] = 0
    result.sum().backward()
    assert w.grad.tolist() == [0, 2]


def test_a_write_through_a_view_reaches_the_gradients_of_its_base_and_the_other_views():
    w, base = leaf([1, 2]), einc.tensor(np.ones((2, 2)))
    row = base[0]
    assert not row.requires_grad
    base.T[1] = w * w
    assert row.requires_grad and not row.is_leaf
    (3 * row).sum().backward()
    assert w.grad.tolist() == [6, 0]


def test_a_leaf_changes_only_under_no_grad():
    w = leaf([1, 2])
    for write in (lambda: w.add_(1), lambda: w[0].zero_(), lambda: w.__setitem__(w > 1, 0), lambda: w.copy_(w * 2)):
        with pytest.raises(einc.EinopsError, match="leaf tensor that requires grad"):
            write()
    with einc.no_grad():
        w -= 1
        view = (w * 1)[0], w[0]
    assert w.tolist() == [0, 1] and w.is_leaf and w.requires_grad and not view[0].requires_grad
    with pytest.raises(einc.EinopsError, match="taken under no_grad"):
        view[1].add_(1)


def test_gradients_add_up_in_memory_of_their_own():
    a, b, seed = leaf([1, 2]), leaf([3, 4]), einc.tensor([1, 10], "float64")
    (a + b).backward(seed)
    first = a.grad
    (a + b).backward(a.grad)
    a.sum().backward()
    assert a.grad is first and (a.grad.tolist(), b.grad.tolist(), seed.tolist()) == ([3, 21], [2, 20], [1, 10])


def test_a_gradient_has_its_leafs_dtype_and_shape():
    w = einc.tensor([[1.0], [2.0]], "float16", requires_grad=True)
    (w * einc.tensor([1, 2, 3], "float64")).sum().backward()
    assert (w.grad.dtype, w.grad.tolist()) == (np.float16, [[6], [6]])


def test_the_saved_values_are_released_unless_the_graph_is_retained():
    w = leaf([1, 2])
    h = w * 2
    held, total = weakref.ref(h), (h * h).sum()
    del h
    total.backward(retain_graph=True)
    assert held() is not None
    total.backward()
    assert held() is None and w.grad.tolist() == [16, 32]
    with pytest.raises(einc.EinopsError, match="retain_graph=True"):
        total.backward()


def test_a_graph_that_saved_no_tensor_can_be_walked_again():
    w = leaf([1, 2])
    total = (w + w).sum()
    total.backward()
    total.backward()
    assert w.grad.tolist() == [4, 4]


def test_a_loop_over_rows_makes_no_zeros_for_each(monkeypatch):
    from einc.tensors import creation

    w, sizes, full = leaf(np.ones((50, 3))), [], creation.full
    total = sum((row * n).sum() for n, row in enumerate(w))
    monkeypatch.setattr(creation, "full", lambda shape, *rest: sizes.append(np.prod(shape)) or full(shape, *rest))
    total.backward()
    assert w.grad.tolist() == [[n] * 3 for n in range(50)] and sizes.count(150) == 2


def test_no_grad_as_a_context_and_as_a_decorator():
    w, context = leaf(1), einc.no_grad()
    for decorate in (einc.no_grad, einc.no_grad()):
        assert not decorate(lambda: w * 2)().requires_grad

    @einc.no_grad()
    def generate():
        yield (w * 2).requires_grad
        yield (w * 2).requires_grad

    assert [(inside, (w * 2).requires_grad) for inside in generate()] == [(False, True)] * 2
    with pytest.raises(ZeroDivisionError), context, context:
        assert not (w * 2).requires_grad
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(lambda: (w * 2).requires_grad).result()
        raise ZeroDivisionError
    assert (w * 2).requires_grad


def test_threads_that_share_a_leaf_lose_no_gradient():
    w, barrier = leaf(np.ones(20_000)), threading.Barrier(4)

    def work(n):
        barrier.wait()
        for _ in range(25):
            (w * n).sum().backward()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, [1, 2, 3, 4]))
    assert set(w.grad.tolist()) == {250}


def test_grad_takes_nested_arguments_and_leaves_them_alone():
    def loss(weights, x, scale=1):
        return (weights["a"] * weights["b"][0] * x).sum() * scale, "note"

    weights = {"a": leaf([1, 2]), "b": [np.array([3.0, 4.0]), 5.0]}
    (value, note), (found, by_x) = einc.value_and_grad(loss, (0, 1), has_aux=True)(weights, 2.0, scale=10)
    assert (value.item(), note, by_x.item()) == (220, "note", 110)
    assert (found["a"].tolist(), found["b"][0].tolist(), found["b"][1].item()) == ([60, 80], [20, 40], 0)
    assert weights["a"].grad is None


def test_nested_derivatives_keep_their_variables_apart():
    assert einc.grad(lambda x: x * einc.grad(lambda y: x + y)(x))(3.0).item() == 1
    assert einc.grad(einc.grad(einc.grad(lambda x: x**4)))(2.0).item() == 48
    w = leaf(3)
    einc.grad(lambda x: x * x * w)(leaf(2).detach()).backward()
    assert w.grad.item() == 4


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("w.backward()", "Reduce it, or pass a gradient"),
        ("w.backward(w[:1])", "the gradient has the shape"),
        ("w.detach().sum().backward()", "does not require grad"),
        ("w.long().requires_grad_()", "only floats"),
        ("(w * 2).requires_grad_(False)", "only for a leaf"),
        ("w.grad = w[:1]", "grad must be None"),
        ("einc.grad(lambda x: x)(w)", "one real float"),
        ("einc.grad(lambda x: 1.0)(w)", "must return a tensor"),
        ("einc.grad(sum, 1)(w)", "argnums=1"),
        ("w.numpy()", "detach"),
    ],
)
def test_misuse_is_explained(text, message):
    with pytest.raises(einc.EinopsError, match=message):
        exec(text, {"w": leaf([1, 2]), "einc": einc})


@isolated()
def test_a_long_chain_is_built_differentiated_and_freed_on_a_small_stack():
    def work():
        w, one = leaf([1, 2]), einc.tensor([1, 1], "float64")
        for differentiates in (True, False):  # the backward pass releases what the other chain must free by itself
            x = w * 1
            first = weakref.ref(x)
            for _ in range(50_000):
                x = x * one if differentiates else x * w
                x = x + w
            if differentiates:
                x.sum().backward()
            del x
            assert first() is None
        return w.grad.tolist()

    gc.disable()
    threading.stack_size(4 << 20)  # Python 3.13 frees any nested objects 10,000 deep before it defers, in over 1 MiB
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(work).result() == [50_001] * 2


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_gradients_that_scatter_add_16_bit_floats_in_float32(every_jit_mode, dtype):
    table = einc.xp.zeros((2, 3), dtype=dtype).requires_grad_()
    table[einc.tensor([1] * 4096)].sum().backward()  # in 16 bits, the total would stop growing at 2048 or 256
    assert table.grad.tolist() == [[0] * 3, [4096] * 3]


def test_a_matrix_times_a_batch_of_columns_makes_no_gradient_for_each(sizes):
    rng = np.random.default_rng(0)
    a, b, g = (rng.integers(-3, 4, shape).astype(float) for shape in [(7, 11), (3, 5, 11, 2), (3, 5, 7, 2)])
    w, x = leaf(a), leaf(b)
    (result := w @ x).backward(g)
    assert max(sizes) <= b.size and result.is_contiguous() and result.tolist() == (a @ b).tolist()
    assert w.grad.tolist() == (g @ b.mT).sum((0, 1)).tolist() and x.grad.tolist() == (a.T @ g).tolist()


def test_a_leaf_that_was_frozen_for_a_while_gets_the_gradients_from_before():
    w = leaf([1, 2])
    earlier = (w * 2).sum()
    w.requires_grad_(False)
    earlier.backward(retain_graph=True)
    assert w.grad is None
    w.requires_grad_()
    (earlier + w.sum()).backward()
    assert w.grad.tolist() == [3, 3]
