"""What `lowered.compile()` returns, called from Python."""

import pickle
from collections import namedtuple

import ml_dtypes
import numpy as np
import pytest

import einc
from einc import EinopsError, Spec
from tests.support.graphs import copies
from tests.support.isolation import needs

from .support import COPIES, assert_same, check_copies, check_model, lowered_model, model_inputs, random_case

X = np.arange(24, dtype=np.float32).reshape(4, 6)


def total():
    return einc.compile("h w -> w", "sum").lower(Spec((4, 6), "float32")).compile()


@einc.jit
def add_to(x, y):
    x += y


def test_a_function_with_everything(every_jit_mode):
    check_model(lowered_model().compile())


def test_lowering_needs_no_data_and_runs_nothing():
    before, spec = einc.stats(), Spec((1 << 20, 1 << 20), "float32")
    for target, last in (("cpu", "asm"), ("cuda", "ptx")):
        lowered = einc.jit(lambda x, s: einc.reduce(x * s, "a b -> a", "max")).lower(spec, 1.0, target=target)
        assert lowered.stages == ("tensor", "kernel", "llvm", last) and lowered.kernel_count == 1
        assert all(map(lowered.text, lowered.stages))
    assert einc.stats() == before


@pytest.mark.parametrize("seed", range(10))
def test_random_programs(seed):
    case = random_case(seed)
    with einc.config(jit="off"):
        assert_same(case.lowered.compile()(*(arguments := copies(case.arguments))), case.results)
    assert_same(arguments[0], case.results[0] if case.in_place else case.arguments[0])


def test_any_layout_is_copied_into_the_compiled_one():
    compiled = total()
    for x in (np.asfortranarray(X), X[::-1, ::-1], X.astype(">f4"), np.broadcast_to(X[0], X.shape)):
        assert_same(compiled(x), x.astype("f4").sum(0))
    backwards = einc.compile("h w -> (w h)").lower(Spec((4, 6), "float32", (-1, 8))).compile()
    assert_same(backwards(X), X.T.ravel())


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((X[:3],), r"shape \(3, 6\), and was compiled for shape \(4, 6\)"),
        ((X.T,), "shape"),
        ((X.view("i4"),), "dtype int32, and was compiled for dtype float32"),
        ((X.astype(object),), "dtype object"),
        ((X.tolist(),), "is a list"),
        ((np.ma.array(X),), "MaskedArray"),
        ((None,), "NoneType"),
        ((1.0,), "Python float"),
        ((), "takes 1 positional argument,"),
        ((X, X), "given 2"),
    ],
)
def test_a_hot_program_still_refuses_other_arguments(arguments, words, kernels):
    compiled = total()
    for _ in range(4):
        assert_same(compiled(X), X.sum(0))
    assert compiled._shortcut((X,)) is not None
    with pytest.raises(EinopsError, match=words):
        compiled(*arguments)


def test_a_hot_program_copies_another_layout_every_time(kernels):
    compiled = einc.jit(lambda x, y: y - x * X).lower(X, X).compile()
    for x in [np.asfortranarray(X), X] * 4:
        assert_same(compiled(x, X + 1), X + 1 - X * X)


def test_nested_arguments_are_named_in_errors():
    compiled, ((batch, rows), kwargs) = lowered_model().compile(), model_inputs()
    for given, words in [
        (batch | {"shift": [X]}, r"argument 0\['shift'\]\[0\] has shape"),
        (batch | {"shift": []}, r"argument 0\['shift'\] must be a tuple or list of 1"),
        ({"x": X}, "must be a dict with the keys"),
    ]:
        with pytest.raises(EinopsError, match=words):
            compiled(given, rows, **kwargs)
    with pytest.raises(EinopsError, match="keywords"):
        compiled(batch, rows)
    with pytest.raises(EinopsError, match="'scale' is a Python complex"):
        compiled(batch, rows, **kwargs | {"scale": 1j})
    assert compiled(dict(reversed(batch.items())), rows, **dict(reversed(kwargs.items())))


def test_numbers_of_each_type_and_static_arguments():
    def function(x, flag, count, turn, axis):
        return einc.xp.sum(einc.xp.where(flag, x * count, x), axis=axis) * turn

    compiled = einc.jit(function, static_argnames="axis").lower(X, True, 1, 1j, axis=1).compile()
    assert_same(compiled(X, True, 3, 2j), (X * 3).sum(1) * 2j)
    assert_same(compiled(X, False, True, 2), X.sum(1) * (2 + 0j))
    with pytest.raises(EinopsError, match="does not fit i64"):
        compiled(X, True, 1 << 63, 1j)


def test_a_position_out_of_bounds_changes_no_argument(every_jit_mode):
    args, kwargs = model_inputs(rows=(0, 5))
    with pytest.raises(IndexError, match="index 5"):
        lowered_model().compile()(*args, **kwargs)
    assert kwargs["totals"].tolist() == [1, 1, 1]


def test_arguments_that_change():
    compiled, x = add_to.lower(X, X).compile(), np.asfortranarray(X)
    assert compiled(x, X) is None
    assert_same(x, 2 * X)
    for arguments, words in [((x, x[::-1]), "may share memory"), ((np.broadcast_to(X, X.shape), x), "read-only")]:
        with pytest.raises(EinopsError, match=words):
            compiled(*arguments)
    assert_same(x, 2 * X)


def test_captured_arrays_are_taken_as_they_are_at_lowering():
    bias = np.ones(6, np.float32)
    compiled = einc.jit(lambda x: (x + bias, einc.tensor(bias))).lower(X).compile()
    bias[:] = 5
    compiled(X)[1][:] = 7
    assert_same(compiled(X), (X + 1, np.ones(6, np.float32)))


def test_no_caller_can_write_to_a_captured_array():
    bias = einc.xp.ones((2, 3))
    compiled = einc.jit(lambda: bias.T).lower().compile()
    compiled()[:] = 7
    assert_same(compiled(), np.ones((3, 2), np.float32))


@pytest.mark.parametrize("function", COPIES)
def test_a_copy_stays_a_copy(function, tmp_path):
    lowered = einc.jit(function).lower(X)
    lowered.save(tmp_path / "copy")
    for compiled in lowered.compile(), einc.load(tmp_path / "copy"), pickle.loads(pickle.dumps(lowered.compile())):
        check_copies(compiled, function, X)


def test_a_view_stays_a_view_and_a_repeat_is_read_only():
    assert np.shares_memory(einc.compile("h w -> w h").lower(X).compile()(X), X)
    assert all(np.shares_memory(x, X) for x in einc.jit(lambda x: (x.T, x[1:])).lower(X).compile()(X))
    assert not einc.compile("h w -> h w 2", "repeat").lower(X).compile()(X).flags.writeable


@pytest.mark.parametrize("dtype", ["M8[s]", ">i2", "i1,f4", ml_dtypes.bfloat16])
def test_movement_keeps_any_dtype(dtype):
    x = np.frombuffer(bytes(range(6 * np.dtype(dtype).itemsize)), dtype).reshape(2, 3)
    result = einc.compile("h w -> (w h)").lower(x).compile()(x)
    assert (result.dtype, result.tobytes()) == (x.dtype, x.T.tobytes())


def test_a_list_of_arrays():
    compiled = einc.compile("n h w -> h (w n)").lower([X, X]).compile()
    assert_same(compiled([X, np.asfortranarray(-X)]), np.stack([X, -X], -1).reshape(4, 12))
    with pytest.raises(EinopsError, match="list of 2"):
        compiled([X])


def test_a_library_call():
    assert_same(einc.jit(lambda x: einc.xp.sort(-x) + 1).lower(X).compile()(X), np.sort(-X) + 1)


def test_einc_tensors():
    x = einc.tensor(X)
    assert einc.compile("h w -> (w h)").lower(x.T).is_view
    result = total()(x)
    assert isinstance(result, einc.Tensor) and result.tolist() == X.sum(0).tolist()
    add_to.lower(X, X).compile()(x, X)
    assert x.tolist() == (2 * X).tolist()
    with pytest.raises(EinopsError, match="requires grad"):
        total()(x.requires_grad_())
    with einc.no_grad():
        assert total()(x).tolist() == (2 * X).sum(0).tolist()


@needs("torch")
def test_torch_tensors():
    import torch

    x = torch.tensor(X)
    assert einc.compile("h w -> (w h)").lower(x.T).is_view
    assert torch.equal(total()(x), x.sum(0))
    assert torch.equal(einc.compile("h w -> (w h)").lower(x.bfloat16()).compile()(x.bfloat16()), x.bfloat16().T.ravel())
    add_to.lower(X, X).compile()(x, X)
    assert x.tolist() == (2 * X).tolist() and x._version
    with pytest.raises(EinopsError, match="requires grad"):
        total()(x.requires_grad_())


def test_it_pickles():
    check_model(pickle.loads(pickle.dumps(lowered_model().compile())))
    with pytest.raises(TypeError, match="Pickle its compile"):
        pickle.dumps(lowered_model())


def test_a_named_tuple_comes_back():
    pair = namedtuple("pair", "low high")
    assert einc.jit(lambda x: pair(x - 1, x + 1)).lower(X).compile()(X).high[0, 0] == 1
