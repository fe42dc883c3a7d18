"""The public functions on each kind of GPU array, through the real launch code and the stand-in driver."""

import ml_dtypes
import numpy as np
import pytest

import einc
from einc.api import gpu as gpu_api
from einc.backends import cuda
from einc.interop.cuda.array import DeviceArray
from einc.ir.patterns import PatternProgram
from einc.ir.scalars import REDUCTIONS
from einc.passes.pipeline import optimize
from einc.pattern.parse import parse_pattern
from tests.support.counts import launches_of
from tests.support.marks import seeds

from .running import dense_buffer
from .standin import NO_POOLS
from .standin.libraries import (
    TORCH_DTYPES,
    CupyArray,
    DlpackArray,
    InterfaceArray,
    OldDlpackArray,
    OldInterfaceArray,
    StandardArray,
    Tensor,
    from_dlpack,
)

LIBRARIES = [CupyArray, Tensor, StandardArray]
BARE = [InterfaceArray, OldInterfaceArray, DlpackArray, OldDlpackArray]
WRITABLE = [kind for kind in LIBRARIES + BARE if kind is not OldDlpackArray]

X = np.arange(3 * 5 * 8, dtype=np.float32).reshape(3, 5, 8)
MERGE = "a b c -> (b a) c"
MERGED = X.transpose(1, 0, 2).reshape(15, 8)


def fetch(x):
    return einc.asnumpy(x) if isinstance(x, DeviceArray) else x.get()


def assert_equal(x, expected):
    np.testing.assert_array_equal(fetch(x), expected, strict=True)


def address(x):
    return x.__cuda_array_interface__["data"][0] if isinstance(x, DeviceArray) else x.host.ctypes.data


@pytest.mark.parametrize("kind", LIBRARIES + BARE)
def test_each_function_is_one_kernel_and_returns_the_same_kind(library, kind):
    x = kind.put(library, X)
    turned = x.viewed(lambda host: host.transpose(1, 0, 2))
    for call, expected in [
        (lambda: einc.rearrange(x, MERGE), MERGED),
        (lambda: einc.compile(MERGE)(x), MERGED),
        (lambda: einc.rearrange(x, "a b c -> b a c", copy_=True), X.transpose(1, 0, 2)),
        (lambda: einc.contiguous(turned), X.transpose(1, 0, 2)),
        (lambda: einc.reduce(x, "a b c -> a b", "sum"), X.sum(2)),
        (lambda: einc.repeat(x, "a b c -> (2 a) b c"), np.concatenate([X, X])),
        (lambda: einc.rearrange([x, kind.put(library, -X)], "n a b c -> (n a) b c"), np.concatenate([X, -X])),
    ]:
        result, launches = launches_of(call)
        assert (type(result), launches) == (kind if kind in LIBRARIES else DeviceArray, 1)
        assert_equal(result, expected)
    assert library.operations == []


@pytest.mark.parametrize("kind", LIBRARIES + BARE)
def test_views_stay_views(library, gpu, kind):
    x = kind.put(library, X)
    view = einc.rearrange(x, "a b (c d) -> d (a b) c", d=2)
    assert address(view) == address(x)
    assert_equal(view, X.reshape(15, 4, 2).transpose(2, 0, 1))
    assert einc.contiguous(x) is x
    assert einc.parse_shape(x, "a _ c") == {"a": 3, "c": 8}
    with pytest.raises(einc.EinopsError, match="axes b and a cannot merge"):
        einc.rearrange(x, MERGE, copy_=False)
    assert gpu.launches == library.operations == []


def test_calls_that_differ_in_one_thing_do_not_share_a_decision(library):
    x, pattern = CupyArray.put(library, X), "a b (c d) -> (a b) d c"
    turned = CupyArray.put(library, X.transpose(1, 0, 2).copy()).viewed(lambda host: host.transpose(1, 0, 2))
    out = CupyArray.put(library, np.zeros((15, 2, 4), np.float32))
    calls = [
        (x, {"d": 2}, 0),
        (x, {"d": 2, "copy_": True}, 1),
        (x, {"d": 2, "out_": out}, 1),
        (turned, {"d": 2}, 1),
        (turned, {"d": 4}, 1),
        (turned, {"c": 4}, 1),
        (CupyArray.put(library, X.astype(np.int32)), {"d": 2, "copy_": True}, 1),
    ]
    for source, options, count in calls * 2:
        result, launches = launches_of(lambda: einc.rearrange(source, pattern, **options))  # noqa: B023
        assert launches == count
        assert_equal(result, source.get().reshape(15, -1, options.get("d", 2)).transpose(0, 2, 1))
    with pytest.raises(einc.EinopsError, match="cannot merge"):
        einc.rearrange(turned, pattern, d=2, copy_=False)


@pytest.mark.parametrize("kind", WRITABLE)
def test_out_may_be_strided_or_overlap_the_input(library, kind):
    x, whole = kind.put(library, X), kind.put(library, np.zeros((15, 16), np.float32))
    out = whole.viewed(lambda host: host[:, 8:])
    assert einc.rearrange(x, MERGE, out_=out) is out
    assert_equal(whole, np.concatenate([0 * MERGED, MERGED], axis=1))
    _, launches = launches_of(lambda: einc.rearrange(x, MERGE, out_=x.viewed(lambda host: host.reshape(15, 8))))
    assert launches == 2
    assert_equal(x, MERGED.reshape(X.shape))


@pytest.mark.parametrize("kind", [CupyArray, Tensor, InterfaceArray])
def test_a_wrong_out_is_refused_and_left_alone(library, kind):
    x = kind.put(library, X)
    for values, message in [(np.ones((8, 15), np.float32), "has shape"), (np.ones((15, 8), np.int32), "has dtype")]:
        out = kind.put(library, values)
        with pytest.raises(einc.EinopsError, match=message):
            einc.rearrange(x, MERGE, out_=out)
        assert_equal(out, values)
    with pytest.raises(einc.EinopsError, match="GPU array of the same library"):
        einc.rearrange(x, MERGE, out_=MERGED.copy())


def test_a_bare_out_must_be_writable_and_on_the_same_device(library):
    x = InterfaceArray.put(library, X)
    frozen = InterfaceArray.put(library, MERGED)
    frozen.host.flags.writeable = False
    squashed = InterfaceArray.put(library, MERGED).viewed(lambda h: np.lib.stride_tricks.as_strided(h, strides=(0, 4)))
    for out, message in [
        (frozen, "read-only"),
        (OldDlpackArray.put(library, MERGED), "read-only"),
        (squashed, "overlap"),
        (InterfaceArray.put(library, MERGED, NO_POOLS), "one device"),
    ]:
        with pytest.raises(einc.EinopsError, match=message):
            einc.rearrange(x, MERGE, out_=out)


def test_the_plan_follows_the_alignment_of_the_pointer(library, gpu):
    storage = CupyArray.put(library, np.arange(260, dtype=np.float32))
    for start, vectors in [(0, True), (1, False), (4, True)]:
        x = storage[start : start + 256]
        assert_equal(einc.rearrange(x, "i -> i", copy_=True), x.get())
        assert any(f"ld.global.{width}" in gpu.launches[-1].ptx.replace(".nc", "") for width in ("v4", "v2")) == vectors


@pytest.mark.parametrize("kind", [CupyArray, InterfaceArray, DlpackArray])
def test_reversed_and_sliced_inputs(library, kind):
    x = kind.put(library, X).viewed(lambda host: host[::-1, 1:, ::2])
    assert_equal(einc.rearrange(x, MERGE), X[::-1, 1:, ::2].transpose(1, 0, 2).reshape(12, 4))
    np.testing.assert_array_equal(einc.asnumpy(x), X[::-1, 1:, ::2])


@pytest.mark.parametrize("name", REDUCTIONS)
def test_kernels_and_cupy_agree_with_numpy_on_every_reduction(library, name):
    values = (np.arange(24).reshape(3, 2, 4) * 5 % 7).astype(np.uint8)
    expected = einc.reduce(values, "a b c -> a", name)
    for jit, count in [("always", 1), ("off", 0)]:
        with einc.config(jit=jit):
            result, launches = launches_of(lambda: einc.reduce(CupyArray.put(library, values), "a b c -> a", name))
        assert launches == count
        np.testing.assert_allclose(result.get(), expected, rtol=1e-12, strict=True)


@pytest.mark.parametrize(
    ("dtype", "name", "expected"),
    [("uint8", "sum", "int64"), ("uint8", "any", "uint8"), ("int16", "all", "bool"), ("bfloat16", "max", "bfloat16")],
)
def test_reductions_of_tensors_have_torchs_dtypes(library, dtype, name, expected):
    values = (np.arange(24).reshape(3, 8) // 8 * 100).astype(TORCH_DTYPES[dtype].numpy)
    result = einc.reduce(Tensor.put(library, values), "a b -> a", name)
    assert_equal(result, getattr(values, name)(1).astype(TORCH_DTYPES[expected].numpy))


def test_a_type_with_no_arithmetic_is_moved_as_bytes(library):
    values = np.arange(120, dtype=np.uint8).reshape(X.shape)
    result = einc.rearrange(Tensor.put(library, values.view(ml_dtypes.float8_e4m3fn)), MERGE)
    assert result.dtype is TORCH_DTYPES["float8_e4m3fn"]
    np.testing.assert_array_equal(result.get().view(np.uint8), MERGED)


@pytest.mark.parametrize(
    ("kind", "dtype"), [(CupyArray, "int16"), (Tensor, TORCH_DTYPES["int16"]), (DlpackArray, "i2")]
)
def test_contiguous_converts(library, kind, dtype):
    assert_equal(einc.contiguous(kind.put(library, X), dtype=dtype), X.astype(np.int16))
    assert library.operations == []


def test_a_tensor_that_needs_gradients_takes_torchs_operations(library, gpu):
    x = Tensor.put(library, X)
    x.requires_grad = True
    assert_equal(einc.rearrange(x, MERGE), MERGED)
    assert (gpu.launches, library.operations) == ([], ["reshape"])


def test_writing_a_tensor_advances_its_version(library):
    assert einc.rearrange(Tensor.put(library, X), MERGE, out_=Tensor.put(library, 0 * MERGED)).version == 1


def test_size_alone_decides_between_a_kernel_and_the_library(library, monkeypatch):
    monkeypatch.setattr(gpu_api, "LEAST_BYTES", 2 * X.nbytes)
    with einc.config(jit="auto"):
        for kind, values, count in [(CupyArray, X, 1), (CupyArray, X[:2], 0), (InterfaceArray, X[:2], 1)]:
            assert launches_of(lambda: einc.rearrange(kind.put(library, values), MERGE))[1] == count  # noqa: B023


@pytest.mark.parametrize("kind", [CupyArray, InterfaceArray])
def test_a_list_of_unlike_arrays_is_stacked_first(library, kind):
    pieces = [kind.put(library, X), kind.put(library, -X.astype(np.float64))]
    assert_equal(einc.reduce(pieces, "n a b c -> n a b", "max"), np.stack([X, -X]).max(3).astype(np.float64))
    with pytest.raises(einc.EinopsError, match="one array library"):
        einc.rearrange([pieces[0], X], "n a b c -> a n b c")


@pytest.mark.parametrize("kind", [CupyArray, InterfaceArray, DlpackArray])
def test_pack_and_unpack(library, kind):
    packed, shapes = einc.pack([kind.put(library, X), kind.put(library, X[:, 0])], "a * c")
    assert_equal(packed, np.concatenate([X, X[:, :1]], axis=1))
    for source in (packed, kind.put(library, fetch(packed))):
        first, second = einc.unpack(source, shapes, "a * c")
        assert address(first) == address(source)
        assert_equal(first, X)
        assert_equal(second, X[:, 0])


@pytest.mark.parametrize("kind", [CupyArray, DlpackArray, StandardArray])
def test_einsum_is_a_kernel_only_where_there_is_no_library(library, gpu, kind):
    left, right = (np.arange(40 * 44, dtype=np.float32).reshape(40, 44) % n for n in (7, 5))
    result = einc.einsum(kind.put(library, left), kind.put(library, right), "i k, j k -> i j")
    assert_equal(result, left @ right.T)
    assert bool(gpu.launches) == (kind in BARE)


@pytest.mark.parametrize("kind", [CupyArray, InterfaceArray, DlpackArray])
def test_empty_arrays_launch_nothing(library, gpu, kind):
    x = kind.put(library, np.zeros((3, 0, 8), np.float32))
    assert_equal(einc.rearrange(x, MERGE, copy_=True), np.zeros((0, 8), np.float32))
    assert_equal(einc.reduce(x, "a b c -> a", "prod"), np.ones(3, np.float32))
    assert_equal(einc.reduce(x, "a b c -> b", "sum"), np.ones(0, np.float32))
    assert gpu.launches == []


def test_an_immutable_library_takes_its_result_by_dlpack(library):
    x = StandardArray.put(library, X)
    x.host.flags.writeable = False
    result = einc.rearrange(x, MERGE)
    assert (type(result), library.operations) == (StandardArray, ["from_dlpack"])
    assert_equal(result, MERGED)


@pytest.mark.parametrize("max_version", [None, (1, 0)])
def test_a_result_exports_its_strides_and_dtype(library, max_version):
    result = einc.rearrange(InterfaceArray.put(library, X.astype(np.complex64)), "a b c -> a b c", copy_=True)
    view = einc.rearrange(result, "a b c -> c a b")[::-2]
    expected = X.astype(np.complex64).transpose(2, 0, 1)[::-2]
    np.testing.assert_array_equal(from_dlpack(library, view, max_version), expected, strict=True)
    interface = view.__cuda_array_interface__
    assert (interface["shape"], interface["strides"], interface["typestr"]) == ((4, 3, 5), expected.strides, "<c8")


def test_a_repeat_that_is_a_view_is_read_only(library):
    view = einc.repeat(InterfaceArray.put(library, X), "a b c -> a 2 b c")
    assert view.__cuda_array_interface__["data"][1]
    assert not from_dlpack(library, view).flags.writeable


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"stream": 0}, "may not name the stream 0"),
        ({"mask": object()}, "no masks"),
        ({"typestr": "|O"}, "objects"),
        ({"strides": (4,)}, "and strides"),
        ({"shape": None}, "malformed"),
        ({"data": (X.ctypes.data, False)}, "not in the memory of any CUDA device"),
    ],
)
def test_a_bad_interface_is_refused(library, change, message):
    x = InterfaceArray.put(library, X)
    bad = type("Bad", (), {"__cuda_array_interface__": x.__cuda_array_interface__ | change})()
    with pytest.raises(einc.EinopsError, match=message):
        einc.rearrange(bad, MERGE)


def test_explain_shows_the_kernel_for_the_array_as_it_lies(library, gpu):
    x = CupyArray.put(library, np.zeros(260, np.float32))
    assert "16-byte loads" in str(einc.explain(x[:256], "i -> (2 i)", "repeat"))
    assert " 4-byte loads" in str(einc.explain(x[1:257], "i -> (2 i)", "repeat"))
    assert gpu.launches == []


def test_temporaries_are_as_aligned_as_the_output(library):
    pattern, matrix = "i j, j k, k l -> i l", np.arange(48 * 48, dtype=np.float32).reshape(48, 48) % 3
    inputs = tuple(dense_buffer(f"x{number}", matrix.shape, matrix.dtype) for number in range(3))
    program = optimize(PatternProgram("einsum", parse_pattern(pattern), inputs, {}), cuda.schedule, cuda.ALIGNMENT)
    assert program.temporaries and {buffer.align for buffer in (program.output, *program.temporaries)} == {16}
    assert_equal(einc.einsum(*[InterfaceArray.put(library, matrix)] * 3, pattern), matrix @ matrix @ matrix)


@pytest.mark.parametrize("seed", seeds(12, 100))
def test_random_calls_match_the_cpu(library, seed):
    random = np.random.default_rng(seed)
    kind, operation = WRITABLE[seed % len(WRITABLE)], random.choice(["rearrange", "repeat", "max", "any", "argmin"])
    steps = random.choice([1, 1, 2] + [-1] * (kind is not Tensor), 3)
    key = tuple(slice(random.choice([None, 1]), None, step) for step in steps)
    values = random.integers(0, 100, random.choice([2, 3, 8, 17], 3)).astype(random.choice(["i2", "f2", "f4", "i8"]))
    if kind is StandardArray and operation == "argmin":
        operation = "max"
    axes = {"rearrange": "abc", "repeat": "abc3"}.get(operation, "ac")
    pattern, count = f"a b c -> ({' '.join(random.permutation(list(axes)))})", random.integers(0, 3)
    x, host = kind.put(library, values).viewed(lambda host: host[key]), values[key]
    if count:
        x, host, pattern = [x] * count, [host] * count, "n " + pattern.replace("(", "(n ")
    op = einc.compile(pattern, str(operation))
    result, launches = launches_of(lambda: op(x, copy=True))
    assert launches == 1
    with einc.config(jit="off"):
        assert_equal(result, op(host))
