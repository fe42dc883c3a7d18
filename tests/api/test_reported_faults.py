"""Faults that users of einops and NumPy have reported, each tested for its whole kind.

Those about accuracy are in test_accuracy.py, and those about masks in test_array_kinds.py.
"""

import einops
import numpy as np
import pytest

import einc
from einc import EinopsError
from einc.errors import brief
from tests.support.cases import INTEGERS
from tests.support.parity import assert_same, numbered

each_mode = pytest.mark.usefixtures("every_jit_mode")


@each_mode
@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_einsum_keeps_an_integer_type_and_reduce_widens_it(dtype):
    x = np.full(3, 100).astype(dtype)
    assert_same(einc.einsum(x, "i ->"), einops.einsum(x, "i ->"))
    assert_same(einc.reduce(x, "i ->", "sum"), x.sum())


@each_mode
def test_float16_einsum_keeps_fractions():
    v = np.array([0.25, 1.5], "f2")
    assert_same(einc.einsum(v, v, "i, i ->"), np.float16(2.3125))
    assert_same(einc.einsum(v, np.ones((3, 2), "f2"), "i, j i ->"), np.float16(5.25))


@each_mode
def test_a_length_of_one_broadcasts_between_operands_but_not_on_a_diagonal():
    for shapes in [((2, 1), (3,)), ((2, 3), (1,)), ((2, 1), (0,))]:
        arrays = [numbered(*shape) + 1 for shape in shapes]
        for pattern in ("a k, k -> a", "a k, k -> k a"):
            assert_same(einc.einsum(*arrays, pattern), einops.einsum(*arrays, pattern))
    for shape in [(1, 3), (3, 1), (2, 3)]:
        with pytest.raises(ValueError, match=r"diagonal k|Shape mismatch"):
            einc.einsum(np.ones(shape), "k k ->")


@each_mode
@pytest.mark.parametrize("shape", [(3,), (2, 3), (2, 5, 3)])
def test_einsum_sums_an_ellipsis_away(shape):
    x = numbered(*shape)
    assert_same(einc.einsum(x, "... k -> k"), x.reshape(-1, 3).sum(0))


@pytest.mark.parametrize("count, pattern", [(1, "kk->k"), (2, "ij,jk->ik"), (1, "ij->ji"), (1, "ij->"), (2, "ij,ij->")])
def test_numpy_style_subscripts_get_a_hint(count, pattern):
    with pytest.raises(EinopsError, match="spaces"):
        einc.einsum(*[np.eye(2)] * count, pattern)


@each_mode
@pytest.mark.parametrize("length", [1, 2])
@pytest.mark.parametrize("pattern", ["c -> k c", "c -> c k", "c -> (c k)", "c -> (k c)"])
def test_writing_to_a_repeat_never_changes_two_elements(length, pattern):
    x = np.zeros(length)
    for result in (einc.repeat(x, pattern, k=3), einc.repeat(x, pattern, k=3, copy_=True)):
        assert result.flags.writeable != np.shares_memory(result, x)
        if result.flags.writeable:
            result.flat[0] = 7
            assert (result.sum(), x.sum()) == (7, 0)


@each_mode
def test_one_shape_in_two_layouts_gets_two_plans():
    c = numbered(2, 3)
    for x in [c, np.asfortranarray(c)] * 3:
        result = einc.rearrange(x, "a b -> (a b)")
        assert_same(result, c.ravel())
        assert np.shares_memory(result, x) == (x is c)


@each_mode
@pytest.mark.parametrize("shape", [(0, 6), (6, 0), (0, 0)])
def test_axes_of_length_zero(shape):
    x = np.zeros(shape)
    for pattern, sizes in [("a b -> b a", {}), ("a b -> (b a)", {}), ("(a k) b -> k (b a)", {"k": 3})]:
        assert_same(einc.rearrange(x, pattern, **sizes), einops.rearrange(x, pattern, **sizes))
    assert_same(einc.repeat(x, "a b -> (b 2) a"), einops.repeat(x, "a b -> (b 2) a"))
    assert einc.repeat(np.ones(2), "a -> (a k)", k=0).shape == (0,)


@each_mode
def test_pack_takes_an_empty_batch():
    packed, shapes = einc.pack([np.zeros((0, 2)), np.zeros((0, 3, 2))], "n *")
    assert packed.shape == (0, 8)
    assert [x.shape for x in einc.unpack(packed, shapes, "n *")] == [(0, 2), (0, 3, 2)]


def _calls(x, **sizes):
    """Every way to hand a size to a pattern."""
    return [
        lambda: einc.rearrange(x, "(p q) -> q p", **sizes),
        lambda: einc.reduce(x, "(p q) -> q", "max", **sizes),
        lambda: einc.reduce(x, "(p q) -> q", np.max, **sizes),
        lambda: einc.repeat(x, "(p q) -> q p 2", **sizes),
        lambda: einc.rearrange(np.ma.array(x), "(p q) -> q p", **sizes),
        lambda: einc.rearrange([x], "1 (p q) -> q p", **sizes),
        lambda: einc.einsum(x, "(p q) -> q", **sizes),
        lambda: einc.compile("(p q) -> q p", **sizes)(x),
    ]


@each_mode
def test_a_length_of_zero_determines_nothing():
    for call in _calls(np.zeros(0), p=0):
        with pytest.raises(EinopsError, match="Could not infer sizes for q"):
            call()


@each_mode
@pytest.mark.parametrize("bad", [2.0, np.float32(2), "2", None, [2], -1, -2, 0, np.int64(5), 2**63, 10**400], ids=brief)
def test_a_bad_length_is_refused_whatever_ran_before(bad):
    x = numbered(6)
    for wrong, right in zip(_calls(x, p=bad), _calls(x, p=2)):
        for _ in range(3):
            with pytest.raises(EinopsError):
                wrong()
            assert len(right()) == 3


@each_mode
@pytest.mark.parametrize("two", [np.int64(2), np.uint8(2), np.array(2)], ids=repr)
def test_numpy_integers_are_lengths(two):
    for call in _calls(numbered(600), p=two):
        assert len(call()) == 300


@pytest.mark.parametrize(
    "shapes", [[[3], [-1], [4]], [[3], [3]], [[4]], [[-1], [-1]], [[-2], [7]], [[2, -1]], [[0, -1]]]
)
def test_unpack_refuses_shapes_that_do_not_add_up(shapes):
    with pytest.raises(EinopsError):
        einc.unpack(np.arange(5), shapes, "*")


@each_mode
def test_a_full_reduction_is_an_input():
    total = einc.reduce(np.ones(3), "a ->", "sum")
    assert_same(einc.repeat(total, " -> k", k=2), np.full(2, 3.0))
    assert_same(einc.rearrange(total, " -> 1"), np.full(1, 3.0))
    assert_same(einc.rearrange([total, total], "n -> n"), np.full(2, 3.0))
    assert_same(einc.einsum(total, np.ones(2), ", k -> k"), np.full(2, 3.0))
    assert_same(einc.pack([total, np.full(1, 3.0)], "*")[0], np.full(2, 3.0))
    assert einc.parse_shape(total, "") == {}


@each_mode
def test_the_added_reductions_apply_even_to_no_axes():
    x = np.array([3.0, np.nan])
    expected = {"std": [0, np.nan], "var": [0, np.nan], "argmax": [0, 0], "nansum": [3, 0], "logsumexp": x}
    for operation, values in expected.items():
        np.testing.assert_array_equal(einc.reduce(x, "a ... -> a", operation), values)


@each_mode
@pytest.mark.parametrize("dtype", ["c8", "c16", ">f2", ">f4", ">f8", ">c8", "i1", "u8", "bool"])
def test_mean_takes_every_kind_of_number(dtype):
    x = (numbered(2, 4) * (1 + 1j if "c" in dtype else 1)).astype(dtype)
    assert_same(einc.reduce(x, "a b -> a", "mean"), x.mean(1))


@pytest.mark.parametrize("pattern", ["a", "a -> a -> a", "a - > a", "a => a", "a → a", "a > a", ""])
def test_an_arrow_mistake_has_a_position(pattern):
    with pytest.raises(ValueError, match=r"\^") as caught:
        einc.rearrange(np.zeros(2), pattern)
    assert isinstance(caught.value, EinopsError)
