"""A batch is a view, one gather or one pattern, on the arrays of any library."""

import sys
from collections import OrderedDict, UserDict, defaultdict
from functools import partial
from types import MappingProxyType

import numpy as np
import pytest

import einc
from einc.data import Dataset
from tests.frameworks import required
from tests.support.counts import launches_of

from .support import values

IMAGES = np.arange(40 * 5 * 7 * 3).astype("uint8").reshape(40, 5, 7, 3)


def read(data):
    return launches_of(lambda: list(data))


@pytest.mark.parametrize("source", [Dataset.from_tensor_slices, Dataset.from_sequence])
def test_evenly_spaced_slices_are_a_view(source, kernels):
    batches, launches = read(source(IMAGES).skip(2).shard(3, 1).take(12).batch(4).repeat(2).rebatch(2))
    assert launches == 0 and all(np.shares_memory(batch, IMAGES) for batch in batches)
    assert np.array_equal(np.concatenate(batches), np.concatenate([IMAGES[3::3][:12]] * 2))


@pytest.mark.parametrize("x", [IMAGES, IMAGES[::-1, ::2].transpose(0, 3, 1, 2), IMAGES[:, 0, 0, 0].astype("complex64")])
def test_shuffled_slices_are_one_gather_from_each_array(x, kernels):
    batches, launches = read(Dataset.from_tensor_slices((x, np.arange(40))).shuffle(40).batch(20))
    assert launches == 2 * 2 and all(np.array_equal(batch, x[numbers]) for batch, numbers in batches)


@pytest.mark.parametrize("mode", ["auto", "off"])
@pytest.mark.parametrize("step", [1, 2])
def test_large_batches_do_not_share_recycled_memory(mode, step):
    x = np.repeat(np.arange(6, dtype="uint8")[:, None], step << 22, axis=1)[:, ::step]
    with einc.config(jit=mode):
        batches = list(Dataset.from_tensor_slices((x, np.arange(6))).shuffle(6).batch(2))
    assert all(np.array_equal(batch, x[numbers]) for batch, numbers in batches)


def test_no_python_runs_for_each_slice():
    def calls(size):
        data, events = Dataset.from_tensor_slices(np.zeros((4 * size, 2))).shuffle(size).batch(size), []
        sys.setprofile(lambda *_: events.append(None))
        try:
            assert len(list(data)) == 4
        finally:
            sys.setprofile(None)
        return len(events)

    calls(10)
    assert calls(1000) < calls(10) + 100


def test_other_elements_are_stacked_by_one_kernel(kernels):
    batches, launches = read(Dataset.from_generator(lambda: IMAGES).batch(20))
    assert launches == 2 and np.array_equal(batches, IMAGES.reshape(2, 20, 5, 7, 3))


def test_python_values_are_batched():
    data = Dataset.from_sequence([(1, 0.5, True, "a", b"x\0", [1, 2]), (2, 1, False, "bc", b"", [3, 4])]).batch(2)
    assert values(data) == [([1, 2], [0.5, 1], [True, False], ["a", "bc"], [b"x\0", b""], [[1, 2], [3, 4]])]


def test_the_keys_of_a_dict_may_come_in_any_order():
    data = Dataset.from_sequence([{"a": 1, "b": 2}, {"b": 4, "a": 3}])
    assert values(data.batch(2)) == values(data.batch(1).rebatch(2)) == [{"a": [1, 3], "b": [2, 4]}]


@pytest.mark.parametrize(
    ("odd", "message"),
    [
        ({"x": np.ones((2, 4)), "y": 1}, r"element 5 has shape \(2, 4\) at \['x'\], but element 4 has shape \(2, 3\)"),
        ({"x": np.ones((2, 3)), "y": [1]}, r"element 5 has shape \(1,\) at \['y'\], but element 4 has shape \(\)"),
        (None, r"element 5 holds nothing, but element 4 holds"),
        ({"x": np.ones((2, 3))}, r"element 5 holds \['x'\], but element 4 holds \['x'\], \['y'\]"),
    ],
)
def test_an_element_that_does_not_fit_is_named(odd, message):
    batches = iter(Dataset.from_sequence([{"x": np.ones((2, 3)), "y": 1}] * 5 + [odd]).batch(4))
    assert next(batches)["x"].shape == (4, 2, 3)
    with pytest.raises(einc.EinopsError, match=message):
        next(batches)


def test_a_batch_that_does_not_fit_is_named():
    with pytest.raises(einc.EinopsError, match=r"batch 1 has shape \(1, 4\), but batch 0 has shape \(2, 3\)"):
        list(Dataset.from_sequence([np.ones((2, 3)), np.ones((1, 4))]).rebatch(3))


@pytest.mark.parametrize(
    "library", ["einc.xp", "torch", "array_api_strict", "dask.array", pytest.param("jax.numpy", marks=pytest.mark.slow)]
)
def test_batches_are_of_the_library_of_their_elements(library):
    x = required(library).asarray(IMAGES[:6])
    data = Dataset.from_tensor_slices((x, np.arange(6)))
    for batches in (data.batch(4), data.shuffle(6).batch(4), data.cache().batch(4), data.batch(4).rebatch(3)):
        assert {type(batch) for batch, _ in batches} == {type(x)}
        for batch, numbers in batches.as_numpy_iterator():
            assert type(batch) is np.ndarray and np.array_equal(batch, IMAGES[numbers])


@pytest.mark.parametrize("convert", [np.asarray, einc.tensor])
def test_a_jitted_map_hands_labels_on_untouched(convert):
    labels = convert(np.arange(40))
    scale = einc.jit(lambda x, y: {"y": y, "x": x + x, "again": y})
    batches = list(Dataset.from_tensor_slices((IMAGES, labels)).batch(4).map(scale))
    labels += 1
    assert all(type(batch["y"]) is type(batch["x"]) is type(labels) for batch in batches)
    assert np.array_equal(np.concatenate([batch["x"] for batch in batches]), IMAGES + IMAGES)
    assert [n for batch in batches for n in batch["again"].tolist()] == list(range(1, 41))


@pytest.mark.parametrize("row", [(3072,), (8, 8, 3), (5, 40)])
@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_a_gather_of_rows_walks_along_them(row, target):
    gather = einc.jit(lambda x, positions: x[positions])
    lowered = gather.lower(einc.Spec((1000, *row), "uint8"), einc.Spec((64,), "int64"), target=target)
    assert "transpose" not in lowered.text("kernel")


def test_large_shuffled_batches_reach_a_kernel_unasked():
    x = np.arange(8 << 20, dtype="int32").reshape(8, -1)
    with einc.config(jit="auto"):
        batches, launches = read(Dataset.from_tensor_slices((x, np.arange(8))).shuffle(8).batch(4))
    assert launches == 2 and all(np.array_equal(batch, x[numbers]) for batch, numbers in batches)


@pytest.mark.parametrize("mapping", [UserDict, MappingProxyType, OrderedDict, partial(defaultdict, list)])
def test_any_mapping_is_a_dict(mapping):
    """Tokenizers return a `UserDict`, which NumPy would take for the sequence of its keys."""
    rows = Dataset.from_sequence([mapping({"ids": [n, n], "label": n}) for n in range(2)])
    expected = {"ids": [[0, 0], [1, 1]], "label": [0, 1]}
    assert values(rows.batch(2)) == values(Dataset.from_tensor_slices(mapping(expected)).batch(2)) == [expected]
    assert values(rows.map(lambda row: [row, 1]).batch(2)) == [(expected, [1, 1])]


@pytest.mark.parametrize("numbers", [[5, 2**63 + 1], [-1, 2**63 + 1], [1, 2**64 + 1], [[5], [2**64 - 1]]])
def test_no_integer_is_rounded(numbers):
    assert values(Dataset.from_sequence(numbers).batch(2)) == [numbers] == [values(Dataset.from_tensor_slices(numbers))]
