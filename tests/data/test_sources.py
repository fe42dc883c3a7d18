"""Where a dataset's elements come from."""

import codecs
import sys
from collections import namedtuple

import numpy as np
import pytest

import einc
from einc.data import Dataset
from tests.support.isolation import finish, start

from .support import values


def test_the_layers_load_on_first_use_and_the_core_never_loads_them():
    script = """
import sys, numpy, einc
einc.explain(einc.rearrange(einc.tensor([[1.0]]), "a b -> b a").numpy(), "a b -> b a")
print([name for name in sys.modules if name.startswith(("einc.data", "einc.checkpoint", "safetensors"))])
print(einc.data.Dataset.__name__, einc.checkpoint.save.__name__, {"data", "checkpoint"} <= set(dir(einc)))
"""
    assert finish(start(sys.executable, "-c", script)) == "[]\nDataset save True\n"


def test_slices_keep_their_nesting():
    data = Dataset.from_tensor_slices({"x": np.arange(4).reshape(2, 2), "more": ([0.5, 1.5], {"name": ["a", "bcd"]})})
    assert values(data) == [{"x": [0, 1], "more": (0.5, {"name": "a"})}, {"x": [2, 3], "more": (1.5, {"name": "bcd"})}]
    assert values(data.batch(2)) == [{"x": [[0, 1], [2, 3]], "more": ([0.5, 1.5], {"name": ["a", "bcd"]})}]


def test_a_tuple_is_spread_over_a_function_and_a_named_one_is_not():
    pair = namedtuple("Pair", "left right")([1, 2], [10, 20])
    assert values(Dataset.from_tensor_slices(tuple(pair)).map(lambda a, b: a + b)) == [11, 22]
    assert values(Dataset.from_tensor_slices(pair).batch(2).map(lambda p: p.left + p.right)) == [[11, 22]]


def test_a_list_is_one_array_unless_map_returns_arrays_in_it():
    assert values(Dataset.from_tensor_slices([[1, 2], [3, 4]])) == [[1, 2], [3, 4]]
    assert values(Dataset.range(2).map(lambda x: [x, 7, {"a": x}]).batch(2)) == [([0, 1], [7, 7], {"a": [0, 1]})]
    assert values(Dataset.from_sequence(["a b", "c d"]).map(str.split).batch(2)) == [[["a", "b"], ["c", "d"]]]


def test_from_tensors_is_one_element():
    data = Dataset.from_tensors(([1, 2, 3], {"a": 4}))
    assert values(data) == [([1, 2, 3], {"a": 4})] and len(data) == 1


@pytest.mark.parametrize("leaf", ["a.txt", b"a\0", 3, 0.5, True])
def test_a_lone_value_is_what_a_slice_would_be(leaf):
    (whole,), (part,) = Dataset.from_tensors(leaf), Dataset.from_tensor_slices([leaf])
    assert type(whole) is type(part) and whole == part == leaf


@pytest.mark.parametrize(
    "source",
    [
        lambda x: Dataset.from_tensor_slices({"x": x}),
        lambda x: Dataset.from_tensors({"x": x}),
        lambda x: Dataset.from_sequence([{"x": x}]).cache(),
    ],
)
def test_one_epoch_cannot_spoil_the_next(source):
    data = source(x := np.ones((1, 2)))
    for _ in range(2):
        (element,) = data
        with pytest.raises(ValueError, match="read-only"):
            element.pop("x")[0] = 5
    assert x.flags.writeable and x.tolist() == [[1, 1]]


def test_one_epoch_cannot_spoil_a_cached_list():
    data = Dataset.from_sequence([{"words": ["a"], "rows": [[1], [np.ones(1)]]}]).cache()
    for _ in range(2):
        (element,) = data
        assert element["words"].pop() == "a" and element["rows"][0].pop() == 1
        assert not element["rows"][1][0].flags.writeable


@pytest.mark.parametrize("bounds", [(5,), (2, 5), (1, 9, 3), (5, 1, -2), (5, 1), (-(2**63), 2**63 - 1, 2**62)])
def test_range(bounds):
    data = Dataset.range(*bounds)
    assert values(data) == values(data.batch(3).unbatch()) == list(range(*bounds))
    assert all(x.dtype == np.int64 for x in data)


def test_a_range_stores_nothing():
    data = Dataset.range(10**18, output_type="float64").skip(10**15).shard(4, 1).batch(2)
    assert next(iter(data)).tolist() == [1e15 + 1, 1e15 + 5] and len(data) == (10**18 - 10**15) // 8


def test_a_generator_is_called_afresh_for_each_pass_and_not_before():
    calls = []
    data = Dataset.from_generator(lambda n: calls.append(n) or range(n), args=(2,)).repeat(2)
    assert calls == [] and values(data) == [0, 1, 0, 1] and calls == [2, 2]


def test_a_generator_that_its_owner_keeps_is_left_open():
    numbers = (number for number in range(9))
    assert values(Dataset.from_generator(lambda: numbers).batch(2).take(1).repeat(3)) == [[0, 1], [2, 3], [4, 5]]


def test_a_sequence_is_read_only_where_a_step_needs_it():
    class Squares:
        def __len__(self):
            return 1000

        def __getitem__(self, number):
            assert type(number) is int
            read.append(number)
            return number**2

    read = []
    squares = values(Dataset.from_sequence(Squares()).shuffle(1000).skip(100).shard(2, 1).take(3))
    assert squares == [number**2 for number in read] and len(read) == 3


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("last", [True, False])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_text_reads_the_same_however_it_was_saved(ending, last, encoding, tmp_path):
    lines = ["é, 1 ", "", "a\x0cb\u2028c", "x" * 8185, "\tend"]
    mark = codecs.BOM_UTF16_BE * (encoding == "utf-16-be")
    (path := tmp_path / "a.txt").write_bytes(mark + (ending.join(lines) + ending * last).encode(encoding))
    assert list(Dataset.from_text_lines([path, str(path)])) == lines * 2


@pytest.mark.parametrize(("content", "lines"), [(b"", []), (codecs.BOM_UTF8, []), (codecs.BOM_UTF8 + b"\r\n", [""])])
def test_text_with_nothing_in_it(content, lines, tmp_path):
    (path := tmp_path / "a.txt").write_bytes(content)
    assert list(Dataset.from_text_lines(path)) == list(Dataset.from_text_lines(path, "utf-8")) == lines


def test_another_encoding_must_be_named(tmp_path):
    (path := tmp_path / "a.txt").write_bytes("café\n".encode("cp1252"))
    with pytest.raises(einc.EinopsError, match=r"a\.txt is not utf-8 text.*encoding="):
        list(Dataset.from_text_lines(path))
    assert list(Dataset.from_text_lines(path, encoding="cp1252")) == ["café"]


@pytest.mark.parametrize("dtype", ["u1", ">f4", "U3", "i2,f8", "M8[s]"])
@pytest.mark.parametrize("order", "CF")
def test_npy_files_side_by_side(dtype, order, tmp_path, every_jit_mode):
    x = np.arange(30).reshape(5, 3, 2).astype(dtype, order=order)
    np.save(tmp_path / "x.npy", x)
    np.save(tmp_path / "y.npy", np.arange(5))
    data = Dataset.from_npy((tmp_path / "x.npy", str(tmp_path / "y.npy")))
    for batches in (data.batch(5), data.shuffle(5).batch(5), data.map(lambda *pair: pair).batch(5)):
        ((found, numbers),) = batches
        assert type(found) is np.ndarray and np.array_equal(found, x[numbers]) and sorted(numbers) == list(range(5))


def test_an_npy_file_is_mapped_and_not_read(tmp_path):
    written = np.lib.format.open_memmap(path := tmp_path / "x.npy", "w+", "uint8", (4, 2))
    data = Dataset.from_npy(path)
    written[3] = 9
    assert values(data.skip(3)) == [[9, 9]]


def test_bad_npy_files_are_named(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([{}]))
    np.save(tmp_path / "scalar.npy", 3)
    np.savez(tmp_path / "zip.npz", a=[1])
    (tmp_path / "cut.npy").write_bytes((tmp_path / "scalar.npy").read_bytes()[:-1])
    for name, why in [
        ("objects.npy", "pickled"),
        ("scalar.npy", "no dimension"),
        ("zip.npz", "zip"),
        ("cut.npy", "short"),
    ]:
        with pytest.raises(einc.EinopsError, match=why):
            Dataset.from_npy(tmp_path / name)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Dataset([1]), "from_tensor_slices"),
        (lambda: Dataset.from_tensor_slices({"a": [1, 2], "b": ([1],)}), r"\['b'\]\[0\] has 1 slices.*\['a'\] has 2"),
        (lambda: Dataset.from_tensor_slices((np.ones(2), 3)), r"tensors\[1\] has no dimension"),
        (lambda: Dataset.from_tensor_slices(()), "no array"),
        (lambda: Dataset.from_tensor_slices([[1], [2, 3]]), "differ in shape"),
        (lambda: Dataset.from_tensor_slices([{"a": 1}]), "from_sequence"),
        (lambda: Dataset.from_generator(iter([1])), "must be a function"),
        (lambda: Dataset.from_sequence({1}), "__getitem__"),
        (lambda: Dataset.from_sequence({"a": [1]}), "from_tensor_slices"),
        (lambda: Dataset.from_text_lines(0), "path"),
        (lambda: Dataset.from_text_lines("a.txt", "hex"), "not an encoding"),
        (lambda: Dataset.range(), "takes a stop"),
        (lambda: Dataset.range(0, 5, 0), "not 0"),
        (lambda: Dataset.range(300, output_type="uint8"), "does not fit uint8"),
        (lambda: Dataset.range(70_000, output_type="float16"), "does not fit float16"),
        (lambda: Dataset.range(3, output_type="U3"), "dtype of numbers"),
        (lambda: Dataset.from_npy(["a.npy"]), "interleave"),
        (lambda: Dataset.range(2**64), "argument must be from"),
        (lambda: Dataset.range(1.5), "argument must be an integer"),
        (lambda: Dataset.range(3, output_type="int65"), "not a dtype"),
    ],
)
def test_bad_sources_are_refused_at_once(make, message):
    with pytest.raises(einc.EinopsError, match=message):
        make()
