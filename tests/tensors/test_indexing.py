"""Indexing, assignment and overlap against NumPy, and the bounds checks."""

import operator
import random

import numpy as np
import pytest

import einc
from einc.runtime import registry
from einc.tensors import movement

SHAPE = (3, 4, 2, 5)


def random_key(rng):
    key, axis = [], 0
    while axis < len(SHAPE) and rng.random() < 0.85:
        size, kind = SHAPE[axis], rng.randrange(9)
        positions = np.array(rng.choices(range(-size, size), k=2))
        choices = [
            rng.randrange(-size, size),
            slice(None),
            slice(rng.randint(-6, 6), rng.choice([None, 2, -1]), rng.choice([None, 2, -1, -2])),
            positions,
            positions.astype(rng.choice(["i1", "i4"]))[:, None],
            positions.tolist(),
        ]
        if kind < len(choices):
            key, axis = [*key, choices[kind]], axis + 1
        elif kind == 6:
            sizes = SHAPE[axis : axis + rng.randint(1, 2)]
            mask = np.zeros(sizes, bool)
            mask.flat[rng.sample(range(mask.size), 2)] = True
            key, axis = [*key, mask], axis + len(sizes)
        elif kind == 7:
            key.append(rng.choice([None, True]))
        elif not any(part is ... for part in key):
            key, axis = [*key, ...], len(SHAPE) - 1
            return (*key, rng.choice([0, slice(1, None), np.array([4, -5])]))
    return tuple(key)


def with_tensors(key):
    key = tuple(einc.tensor(part) if isinstance(part, np.ndarray) else part for part in key)
    return key[0] if len(key) == 1 else key


def check_key(seed):
    rng = random.Random(seed)
    array = np.arange(2 * np.prod(SHAPE), dtype="f4").reshape(*SHAPE[::-1], 2)[..., 0].T
    array = array.copy() if rng.random() < 0.5 else array
    x, key = einc.from_numpy(array), random_key(rng)
    expected = array[key]
    for given in (key, with_tensors(key)):
        np.testing.assert_array_equal(x[given].numpy(), expected, strict=True, err_msg=str(key))
    if expected.ndim:
        assert np.shares_memory(x[key].numpy(), array) == np.shares_memory(expected, array), key
    values = -np.arange(expected.size, dtype="f4").reshape(expected.shape)
    value, changed = rng.choice([0.5, values, values[(0,) * min(values.ndim, values.size, 1)]]), array.copy()
    changed[key] = value
    x[with_tensors(key)] = einc.tensor(value) if isinstance(value, np.ndarray) else value
    np.testing.assert_array_equal(array, changed, err_msg=str(key))


@pytest.mark.parametrize("seeds", [range(150), pytest.param(range(150, 400), marks=pytest.mark.slow)], ids=str)
def test_random_keys(no_compiling, seeds):
    for seed in seeds:
        check_key(seed)


@pytest.mark.parametrize("seeds", [range(5), pytest.param(range(5, 60), marks=pytest.mark.slow)], ids=str)
def test_random_keys_with_kernels(kernels, seeds):
    before = einc.stats().launches
    for seed in seeds:
        check_key(seed)
    assert einc.stats().launches - before >= len(seeds)


OVERLAPS = [
    (lambda x: x[1:], lambda x: x[:-1]),
    (lambda x: x[:-1], lambda x: x[1:]),
    (lambda x: x, lambda x: x.T),
    (lambda x: x, lambda x: x[::-1]),
    (lambda x: x, lambda x: x[2]),
    (lambda x: x, lambda x: x[0, :1]),
    (lambda x: x, lambda x: x),
    (lambda x: x[:, ::2], lambda x: x[:, 1::2]),
]


@pytest.mark.parametrize("write", [operator.iadd, lambda x, y: x.__setitem__(..., y)], ids=["add", "assign"])
def test_overlapping_operands_give_numpys_result(every_jit_mode, write):
    for target, source in OVERLAPS:
        expected = np.arange(64.0).reshape(8, 8) + 1
        x, apart = einc.tensor(expected), einc.tensor(expected)
        for _ in range(4):  # so that these shapes and strides have a replay
            write(target(einc.tensor(expected)), source(apart))
        write(target(expected), source(expected))
        write(target(x), source(x))
        assert x.tolist() == expected.tolist()


def test_overlap_is_found_between_tensors_on_one_array(no_compiling):
    array = np.arange(6)
    einc.from_numpy(array[1:]).add_(einc.from_numpy(array[:-1]))
    assert array.tolist() == [0, 1, 3, 5, 7, 9]
    x = einc.tensor([2, 0, 1])
    x[x] = x
    assert x.tolist() == [0, 1, 2]


#: Each has the position `i` for a dimension of length 4, and whether -1 is the last.
POSITIONS = {
    "x[i]": True,
    "x[:, i]": True,
    "x[good, i]": True,
    "x[0, None, i]": True,
    "x[0].take(i)": True,
    "x[i] = 7": True,
    "x[good, i] = 7": True,
    "x.index_select(1, i)": False,
    "x.gather(1, i.view(1, 2))": False,
    "x[0].gather(0, i)": False,
    "x[0].scatter_(0, i, 7.0)": False,
    "x[0].scatter_add_(0, i, x[1, :2])": False,
    "x.index_add_(0, i, x[:2])": False,
}


@pytest.mark.parametrize("mode", ["off", "always"])
def test_positions_are_checked_before_anything_is_written(mode):
    with einc.config(jit=mode):
        for text, wraps in POSITIONS.items():
            names = {"x": einc.tensor(np.ones((4, 4))), "good": einc.tensor([0, 1])}
            for _ in range(4):
                exec(text, names | {"i": einc.tensor([3, 0])})
            before = names["x"].tolist()
            for bad in [4, -5, 2**63 - 1, -(2**63), *[-1] * (not wraps)]:
                with pytest.raises(IndexError, match=f"index {bad} is out of bounds for an axis of length 4"):
                    exec(text, names | {"i": einc.tensor([0, bad])})
            assert names["x"].tolist() == before


def test_a_negative_position_counts_from_the_end_once_the_call_is_hot(kernels):
    x = einc.tensor([10, 11, 12])
    assert [x[einc.tensor([n])].item() for n in (0, 1, 2, 0, -1, -3)] == [10, 11, 12, 10, 12, 10]


def test_many_positions_and_unsigned_ones_are_checked(no_compiling):
    x, positions = einc.tensor([1.0, 2.0]), np.zeros(100_000, "i8")
    positions[77_777] = 2
    for index in (positions, np.array([2**64 - 1], "u8")):
        with pytest.raises(IndexError, match="out of bounds"):
            x[einc.tensor(index)]


def test_new_lengths_reuse_the_kernel_that_gathers(kernels):
    def compilations(lengths):
        for n in lengths:
            assert einc.tensor(np.arange(n))[[-1] * 5].tolist() == [n - 1] * 5
        return einc.stats().compilations

    assert compilations([100]) == compilations(range(101, 106))


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        ("x[2]", IndexError, "out of bounds"),
        ("x[0, 0, 0]", IndexError, "too many indices"),
        ("x[i, i, i]", IndexError, "too many indices"),
        ("x[1.0]", IndexError, "an index is an integer"),
        ("x[x]", IndexError, "integers or bools"),
        ("x[[True, False, True]]", IndexError, "does not match"),
        ("x[i, [0, 1, 2]]", IndexError, "do not broadcast"),
        ("x[:0][i]", IndexError, "out of bounds"),
        ("x[i] = x.T", ValueError, "do not broadcast"),
        ("x[0] = x", ValueError, "do not broadcast"),
        ("x.gather(0, i)", ValueError, "does not lie within"),
        ("x.index_select(0, i[None])", IndexError, "vector"),
        ("x.index_select(0, x[0])", IndexError, "must be integers"),
        ("x.masked_fill(x, 0)", TypeError, "bool"),
        ("x[0].masked_fill_(x > 0, 0)", ValueError, "does not broadcast"),
        ("x.masked_select(x)", TypeError, "bool"),
    ],
)
def test_bad_indices_are_refused(text, error, message):
    names = {"x": einc.tensor(np.ones((2, 3))), "i": einc.tensor([0, 1])}
    with pytest.raises(error, match=message):
        exec(text, names)
    assert names["x"].tolist() == [[1] * 3] * 2


@pytest.mark.parametrize("seeds", [range(150), pytest.param(range(150, 400), marks=pytest.mark.slow)], ids=str)
def test_random_keys_that_are_located_in_memory(no_compiling, monkeypatch, seeds):
    monkeypatch.setattr(movement, "_COST_TO_LOCATE", 0)
    for seed in seeds:
        check_key(seed)


@pytest.mark.parametrize("text", ["x[i, :, j]", "x[0].T[i, j]", "x[::-1, 1, :-3][i, j]"])
def test_a_few_elements_of_dimensions_that_do_not_merge_need_no_copy(kernels, sizes, text):
    expected = np.arange(50 * 7 * 60.0).reshape(50, 7, 60)
    x = einc.from_numpy(expected.copy())
    for turn in range(5):  # the last are replayed
        i, j = np.array([turn, -2, 6]), np.array([-1, turn, 3])
        names, arrays = {"x": x, "i": einc.tensor(i), "j": einc.tensor(j)}, {"x": expected, "i": i, "j": j}
        assert eval(text, names).tolist() == eval(text, arrays).tolist()
        for write in (f"{text} = {turn}", f"{text} = {text}[::-1] + 0.5"):
            exec(write, names), exec(write, arrays)
            np.testing.assert_array_equal(x.numpy(), expected)
    assert max(sizes) <= 3 * 7
    with pytest.raises(ValueError, match="have one address"):
        x[:, :1].expand(50, 7, 60)[i, :, j] = 0


def test_a_scatter_that_autograd_follows_makes_no_copy(no_compiling, sizes):
    x, w = einc.xp.zeros((100, 3)), einc.xp.ones((2, 3)).requires_grad_()
    sizes.clear()
    x[[5, 7]] = w
    x.index_add_(0, [7, 7], w)
    assert max(sizes, default=0) <= w.size
    x[7].sum().backward()
    assert w.grad.tolist() == [[1] * 3, [2] * 3]


def test_a_scatter_on_numpy_keeps_what_another_thread_writes_meanwhile(no_compiling, monkeypatch):
    array, evaluate = np.zeros(4), registry.reference().evaluate

    def interrupted(*arguments):
        results = evaluate(*arguments)
        array[0] = 5
        return results

    monkeypatch.setattr(registry.reference(), "evaluate", interrupted)
    einc.from_numpy(array)[[-1, 2]] = 1
    assert array.tolist() == [5, 0, 1, 1]
