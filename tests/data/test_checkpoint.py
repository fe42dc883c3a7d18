"""Checkpoints keep every bit and the nesting, are replaced whole, and travel to PyTorch and back."""

import json
import os
import pickle
import signal
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import einc
from einc.checkpoint import load, save
from tests.support.isolation import finish, needs, on_linux, start

DTYPES = [*"? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 c8".split(), ml_dtypes.bfloat16]  # noqa: SIM905


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def plain(x):
    """A tensor becomes its dtype's name and its values, which compare with `==`."""
    if isinstance(x, dict):
        return {key: plain(value) for key, value in x.items()}
    if isinstance(x, (list, tuple)):
        return type(x)(map(plain, x))
    return f"{x.dtype} {x.tolist()}" if hasattr(x, "dtype") else x


def every_kind_of_entry():
    return {
        "layers": [{"weight": np.arange(6, dtype="float32").reshape(2, 3)}, {"bias": np.ones(2, ml_dtypes.bfloat16)}],
        "moments": {0: (np.array(3, "int8"), None), "é.x": {}},
        "a.b": 1,
        "a": {"b": 2.5, "": [True, [], ()]},
        "__metadata__": -1,
    }


def test_the_nesting_comes_back(path):
    save(every_kind_of_entry(), path)
    found = load(str(path))
    assert repr(plain(found)) == repr(plain(every_kind_of_entry()))
    assert type(weight := found["layers"][0]["weight"]) is einc.Tensor and weight.add_(1)[0, 0] == 1
    assert load_file(path)["layers.0.weight"][0, 0] == 0


def test_format_1_stays_readable():
    found = load(Path(__file__).parents[1] / "fixtures" / "checkpoint_1.safetensors")
    assert repr(plain(found)) == repr(plain(every_kind_of_entry()))


@pytest.mark.parametrize("dtype", DTYPES, ids=lambda dtype: np.dtype(dtype).name)
def test_every_bit_is_kept_in_any_layout(dtype, path):
    dtype = np.dtype(dtype)
    x = (
        np.random.default_rng(0)
        .integers(0, 2 if dtype.kind == "b" else 256, (6, 16 * dtype.itemsize), "u1")
        .view(dtype)
    )
    views = [x, x, x.T, x[::-1, 3::2], x[2:], np.broadcast_to(x[0], (3, 16)), x[1, 1], x[:0]]
    save({"arrays": views, "tensors": [einc.from_numpy(np.asarray(view)) for view in views]}, path)
    for found in load(path).values():
        assert [(y.dtype, y.shape, y.numpy().tobytes()) for y in found] == [
            (dtype, v.shape, v.tobytes()) for v in views
        ]
        assert not np.shares_memory(found[0].numpy(), found[1].numpy())


def test_parameters_and_other_byte_orders_are_saved_by_value(path):
    save({"w": einc.tensor([1.0], requires_grad=True) * 2, "big": np.array([1, 2], ">i4")}, path)
    assert plain(load(path)) == {"w": "float32 [2.0]", "big": "int32 [1, 2]"} and not load(path)["w"].requires_grad


def test_loaded_tensors_do_not_depend_on_the_file(path):
    save({"x": np.ones(5000)}, path)
    x = load(path)["x"]
    path.write_bytes(b"")
    assert x.sum() == 5000


NESTED = {"net": {"a": 1, "ab": 2, "blocks": [{"w": 3}, {"w": 4}]}, "step": 5}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"pick": "step"}, {"step": 5}),
        ({"pick": []}, {}),
        ({"pick": ["net.a", "step"]}, {"net": {"a": 1}, "step": 5}),
        ({"pick": "net.blocks."}, {"net": {"blocks": [{"w": 3}, {"w": 4}]}}),
        ({"pick": "net.blocks.1"}, {"net": {"blocks": {1: {"w": 4}}}}),
        ({"pick": "net", "rename": {"net": ""}}, NESTED["net"]),
        ({"pick": "step", "rename": {"": "old.run"}}, {"old": {"run": {"step": 5}}}),
        ({"pick": ["net.a", "net.ab"], "rename": {"net": "m", "net.a": "x.y"}}, {"x": {"y": 1}, "m": {"ab": 2}}),
        (
            {"pick": "net.blocks", "rename": {"net.blocks.0": "net.blocks.1", "net.blocks.1": "net.blocks.0"}},
            {"net": {"blocks": [{"w": 4}, {"w": 3}]}},
        ),
        (
            {"pick": "net.blocks", "rename": {"net.blocks.0.w": "net.blocks.0.v"}},
            {"net": {"blocks": [{"v": 3}, {"w": 4}]}},
        ),
    ],
)
def test_pick_and_rename(options, expected, path):
    save(NESTED, path)
    assert load(path, **options) == expected


@pytest.mark.parametrize(
    ("rename", "expected"),
    [
        ({"new": "list.1"}, {"list": [{"w": 1}, {"w": 4}]}),
        ({"new": "tuple.1"}, {"tuple": ({"x": 2}, {"w": 4})}),
        ({"new": "dict.1"}, {"dict": {0: {"y": 3}, 1: {"w": 4}}}),
        ({"new.w": "list.1.v"}, {"list": [{"w": 1}, {"v": 4}]}),
        ({"list.0": "tuple.1"}, {"tuple": ({"x": 2}, {"w": 1})}),
        ({"list": "dict"}, {"dict": {0: {"w": 1, "y": 3}}}),
        ({"list": "tuple"}, {"tuple": {0: {"w": 1, "x": 2}}}),
    ],
)
def test_a_number_names_one_place_in_any_container(rename, expected, path):
    save({"list": [{"w": 1}], "tuple": ({"x": 2},), "dict": {0: {"y": 3}}, "new": {"w": 4}}, path)
    assert {key: load(path, rename=rename)[key] for key in expected} == expected


@pytest.mark.parametrize("other", [(2,), {0: 2}])
def test_an_item_of_a_list_never_overwrites_another(other, path):
    save({"a": [1], "b": other}, path)
    with pytest.raises(einc.EinopsError, match=r"both be at 'b\.0'"):
        load(path, rename={"a": "b"})


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({}, ["head.w", "module.a.w", "module.ab"]),
        ({"pick": "module.a"}, ["module.a.w"]),
        ({"rename": {"module.": "", "head.w": "out.weight"}}, ["out.weight", "a.w", "ab"]),
        ({"pick": "head", "rename": {"": "net"}}, ["net.head.w"]),
    ],
)
def test_the_files_of_other_programs_stay_flat(options, names, path):
    save_file(dict.fromkeys(["head.w", "module.a.w", "module.ab"], np.ones(1)), path)
    assert list(load(path, **options)) == names


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pick": "ne"}, "no entry is named 'ne'. There are: net.a, "),
        ({"pick": "net", "rename": {"step": "s"}}, "no entry is named 'step'"),
        ({"rename": {"net.a": "net.ab"}}, "both be at 'net.ab'"),
        ({"rename": {"step": "net"}}, "both be at 'net'"),
        ({"rename": {"net.a": "step.x"}}, "both be at 'step'"),
        ({"rename": {"step": "net.blocks.0"}}, "both be at 'net.blocks.0'"),
        ({"rename": {"step": ""}}, "no name"),
        ({"pick": [0]}, "names are strings"),
        ({"rename": str.upper}, "rename must be a dict"),
    ],
)
def test_no_entry_is_lost_to_a_wrong_name(options, message, path):
    save(NESTED, path)
    with pytest.raises(einc.EinopsError, match=message):
        load(path, **options)


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ([np.ones(1)], "takes a dict"),
        ({"a": {"b": "text"}}, "'a.b' is a str"),
        ({"a": np.ones(1, "complex128")}, "complex128"),
        ({"a": np.array([{}])}, "object"),
        ({"a": 2**70}, "64 bits"),
        ({"a": np.ma.array([1], mask=[True])}, "mask"),
        ({(1, 2): 3}, "keys are strings or integers"),
    ],
)
def test_what_cannot_be_stored_leaves_the_old_file(state, message, path):
    save({"old": 1}, path)
    with pytest.raises(einc.EinopsError, match=message):
        save(state, path)
    assert load(path) == {"old": 1} and list(path.parent.iterdir()) == [path]


@on_linux
@pytest.mark.parametrize("is_killed", [True, False], ids=["killed", "disk full"])
def test_a_write_that_stops_half_way_leaves_the_old_file(is_killed, path):
    """The system kills a process whose file outgrows its limit, or fails the write if that signal is ignored."""
    save({"old": 1}, path)
    script = f"""
import resource, signal, numpy, einc.checkpoint
signal.signal(signal.SIGXFSZ, signal.{"SIG_DFL" if is_killed else "SIG_IGN"})
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, 400_000))
einc.checkpoint.save({{"new": numpy.ones(100_000)}}, {str(path)!r})
"""
    errors = (process := start(sys.executable, "-c", script)).communicate()[1]
    assert load(path) == {"old": 1}
    if is_killed:
        assert process.returncode == -signal.SIGXFSZ
    else:
        assert "could not be written" in errors and list(path.parent.iterdir()) == [path]


def test_a_file_keeps_its_permissions_and_its_links(path):
    save({"x": 1}, path)
    path.chmod(0o640)
    (link := path.with_name("latest")).symlink_to(path)
    save({"x": 2}, link)
    assert load(path) == {"x": 2} and link.is_symlink() and path.stat().st_mode & 0o777 == 0o640


def test_a_pickle_is_never_run(path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(path.with_name("ran")),)

    path.write_bytes(pickle.dumps(MakesFolder()))
    with pytest.raises(einc.EinopsError, match="not a safetensors file"):
        load(path)
    assert list(path.parent.iterdir()) == [path]


def test_a_damaged_file_is_refused(path):
    save(every_kind_of_entry(), path)
    whole = path.read_bytes()
    for content in [*(whole[:length] for length in (0, 5, 40, len(whole) - 1)), whole + b"\n", b"\xff" * 8 + whole[8:]]:
        path.write_bytes(content)
        with pytest.raises(einc.EinopsError, match=r"model\.safetensors is damaged"):
            load(path)


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"version": 2}, "newer einc"),
        ([], "damaged"),
        ({"version": 1, "entries": [[["y"], "tensor", "y"]]}, "damaged"),
        ({"version": 1, "entries": [[[], "tensor", "x"]]}, "damaged"),
        ({"version": 1, "entries": [[[1.5], "tensor", "x"]]}, "damaged"),
        ({"version": 1, "entries": [[["x"], "number", "x"]]}, "damaged"),
    ],
)
def test_a_wrong_record_of_the_nesting_is_refused(record, message, path):
    save_file({"x": np.ones(2)}, path, {"einc": json.dumps(record)})
    with pytest.raises(einc.EinopsError, match=message):
        load(path)


@needs("torch")
def test_pytorch_reads_and_writes_the_same_files(path):
    import safetensors.torch
    import torch

    def model():
        return torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2)).bfloat16()

    first, second = model(), model()
    safetensors.torch.save_model(first, path)
    state = load(path)
    assert state["0.weight"].dtype == ml_dtypes.bfloat16 and state["0.weight"].tolist() == first[0].weight.tolist()
    save({0: dict(first[0].named_parameters()), 1: load(path, pick="1", rename={"1": ""})}, path)
    safetensors.torch.load_model(second, path)
    torch.testing.assert_close(second.state_dict(), first.state_dict(), rtol=0, atol=0)

    views = {"turned": torch.arange(6).reshape(2, 3).T, "conjugate": torch.tensor([1j]).conj()}
    save(views, path)
    torch.testing.assert_close(safetensors.torch.load_file(path), views)

    safetensors.torch.save_file({"small": torch.ones(2, dtype=torch.float8_e5m2), "x": torch.ones(1)}, path)
    with pytest.raises(einc.EinopsError, match="'small' has the dtype F8_E5M2"):
        load(path)
    assert plain(load(path, pick="x")) == {"x": "float32 [1.0]"}
    with pytest.raises(TypeError, match=r"the entry 'a\.b'"):
        save({"a": {"b": torch.ones(2).to_sparse()}}, path)
    for is_zip in (True, False):
        torch.save(views, pickled := path.with_suffix(".pt"), _use_new_zipfile_serialization=is_zip)
        with pytest.raises(einc.EinopsError, match="pickle, which einc never loads"):
            load(pickled)


def test_a_dict_that_holds_itself_is_refused(path):
    state = {}
    state["again"] = [state]
    with pytest.raises(einc.EinopsError, match="contain itself"):
        save(state, path)


def test_only_bfloat16_loads_its_library(path):
    save({"half": np.ones(1, ml_dtypes.bfloat16), "single": np.ones(1, "float32")}, path)
    script = f"""
import sys, einc
einc.checkpoint.save(einc.checkpoint.load({str(path)!r}, pick="single"), {str(path.with_name("copy"))!r})
print("ml_dtypes" in sys.modules, einc.checkpoint.load({str(path)!r})["half"].dtype)
"""
    assert finish(start(sys.executable, "-c", script)) == "False bfloat16\n"
