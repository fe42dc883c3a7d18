"""Random contractions against einops."""

from math import prod

import einops
import numpy as np
import pytest

import einc
from tests.support import cases
from tests.support.marks import seeds
from tests.support.parity import assert_same, numbered

SEEDS = seeds(1, 5)


def small_numbers(rng, shape, dtype):
    """Halves, so that fractions are tested and yet every order of a sum is exact in float32."""
    x = rng.integers(-2, 3, shape) / 2 if dtype.kind not in "biu" else rng.integers(0, 4, shape) // 2
    return np.asarray(x + 1j * rng.integers(-1, 2, shape) if dtype.kind == "c" else x).astype(dtype)


def random_contraction(rng, dtype):
    """Arrays and a pattern that einops takes, with diagonals, ellipses and broadcasting."""
    most, lengths = cases.pick(rng, [300, 40_000]), {}
    for name in "abcde"[: rng.integers(1, 6)]:
        lengths[name] = cases.pick(rng, [n for n in (1, 2, 3, 5, 12, 17, 33) if n * prod(lengths.values()) <= most])
    batch, sides, arrays = [2, 3][: rng.integers(3) * (rng.random() < 0.3)], [], []
    for _ in range(rng.integers(1, 6)):
        side = rng.choice(list(lengths), rng.integers(min(len(lengths), 3) + 1), replace=rng.random() < 0.2).tolist()
        own = {name: 1 if rng.random() < 0.1 else length for name, length in lengths.items()}
        lead = batch[rng.integers(len(batch) + 1) :]
        x = small_numbers(rng, [*lead, *map(own.get, side)], dtype)
        arrays.append(cases.in_layout(rng, x, cases.pick(rng, cases.LAYOUTS + ["c"] * 10)) if x.ndim else x)
        sides.append(["..."] * bool(batch) + side)
    names = sorted({name for side in sides for name in side})
    result = [name for name in rng.permutation(names).tolist() if name == "..." or rng.random() < 0.5]
    return arrays, f"{', '.join(map(' '.join, sides))} -> {' '.join(result)}"


def expected_of(arrays, pattern):
    dtype = np.result_type(*arrays)
    if dtype not in cases.FLOATS[:2]:
        return einops.einsum(*arrays, pattern)
    return einops.einsum(*(x.astype("f4") for x in arrays), pattern).astype(dtype)  # NumPy would round at every step


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("dtype", cases.NUMBERS, ids=str)
def test_random_contractions(dtype, seed, every_jit_mode):
    rng = np.random.default_rng([seed, cases.NUMBERS.index(dtype), len(every_jit_mode)])
    for _ in range(12 if seed else 2 if every_jit_mode == "always" else 7):
        arrays, pattern = random_contraction(rng, dtype)
        got, expected = einc.einsum(*arrays, pattern), expected_of(arrays, pattern)
        note = pattern, [(x.shape, x.strides, x.dtype) for x in arrays]
        assert_same(got.astype(dtype), expected.astype(dtype), note)
        assert got.dtype.newbyteorder("=") == expected.dtype.newbyteorder("="), note


@pytest.mark.parametrize("size", [3, 40])
@pytest.mark.parametrize(
    "dtypes", [("f4", "f8"), ("i4", "f4"), ("bool", "u1"), ("i1", "u1"), ("c8", "f8"), ("O", "i8")]
)
def test_dtypes_promote_as_in_numpy(dtypes, size, every_jit_mode):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(0, 5, (size, size)).astype(dtype) for dtype in dtypes)
    assert_same(einc.einsum(a, b, "i k, k j -> j i"), einops.einsum(a, b, "i k, k j -> j i"))


@pytest.mark.parametrize("tokens", [2, 24])
@pytest.mark.parametrize("kind", [np.asarray, np.ma.array])
def test_groups_units_and_sizes(tokens, kind, every_jit_mode):
    rng = np.random.default_rng(0)
    q, k = (small_numbers(rng, (2, tokens, 24), np.dtype("f4")) for _ in range(2))
    scores = np.einsum("bihd,bjhd->bhij", *(x.reshape(2, tokens, 3, 8) for x in (q, k)))
    got = einc.einsum(kind(q), k[:, None], "b i (h d), b 1 j (h d) -> (b h) i 1 j", h=3)
    assert_same(got, kind(scores.reshape(6, tokens, 1, tokens)))
    assert_same(einc.einsum(kind(q), np.ones(8, "f4"), "b i (h d), d -> h"), kind(q.reshape(-1, 3, 8).sum((0, 2))))


def test_a_transpose_or_a_diagonal_is_a_view(every_jit_mode):
    x = numbered(3, 3, 2)
    for pattern in ("a b c -> c b a", "a a c -> c a", "a b c -> a b c"):
        assert einc.einsum(x, pattern).__array_interface__ == einops.einsum(x, pattern).__array_interface__


def test_empty_operands(every_jit_mode):
    for shapes in [((2, 0), (0, 3)), ((0, 2), (2, 3))]:
        arrays = list(map(np.ones, shapes))
        assert_same(einc.einsum(*arrays, "i k, k j -> i j"), np.matmul(*arrays))


def test_a_large_product_goes_to_blas_and_a_thin_one_is_a_kernel(kernels):
    a, before = numbered(64, 64) % 3, einc.stats().launches
    assert_same(einc.einsum(a, a, a, "i j, j k, k l -> i l"), a @ a @ a)
    assert einc.stats().launches == before
    assert_same(einc.einsum(a, a, "i j, i j -> i"), (a * a).sum(1))
    assert einc.stats().launches == before + 1


@pytest.mark.parametrize(
    ("m", "k", "n", "dtype", "is_kernel"),
    [
        (8, 8, 8, "f4", True),
        (16, 16, 16, "f4", False),
        (3, 500, 3, "f4", True),
        (3, 128, 128, "f4", False),
        (1, 1024, 1024, "f8", True),
        (1, 1024, 1024, "f4", False),
    ],
)
def test_a_batch_of_small_or_thin_matrices_is_a_kernel(kernels, m, k, n, dtype, is_kernel):
    batch = (1 << 20) // (m * k * n)
    a, b = ((numbered(batch, *shape) % 3).astype(dtype) for shape in [(m, k), (k, n)])
    before = einc.stats().launches
    assert_same(einc.einsum(a, b, "b i j, b j k -> b i k"), a @ b)
    assert einc.stats().launches == before + is_kernel
