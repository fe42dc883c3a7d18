"""What a jitted function takes, what it returns, and when it is traced again."""

import copy
import pickle
import subprocess
import sys
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

import numpy as np
import pytest

import einc
from einc import xp
from einc.ir.memory import address_of
from einc.runtime import buffers

X = np.arange(6, dtype="float32").reshape(2, 3)


@einc.jit
def doubled(x):
    """Twice x."""
    return x * 2


def counted(function, **options):
    """The jitted function, and a list that grows each time it is traced."""
    traces = []
    return einc.jit(lambda *args, **kwargs: traces.append(1) or function(*args, **kwargs), **options), traces


def test_the_result_is_the_arguments_kind(every_jit_mode):
    for _ in range(40):  # into native dispatch
        assert type(doubled(X)) is np.ndarray and type(doubled(einc.tensor(X))) is einc.Tensor
        assert doubled(X).tolist() == doubled(einc.tensor(X)).tolist() == (X * 2).tolist()
    assert type(einc.jit(lambda a, b: a + b)(X, einc.tensor(X))) is einc.Tensor


def test_arguments_and_results_nest():
    Pair = namedtuple("Pair", "left right")
    f = einc.jit(lambda p, *, extra: {"sum": [p["a"].left + p["a"].right, None], "rest": (extra[0] * 1, "text", 3)})
    result = f({"a": Pair(X, 1.5)}, extra=[X[0]])
    np.testing.assert_equal(result, {"sum": [X + 1.5, None], "rest": (X[0], "text", 3)})


def test_numbers_arrive_when_the_program_runs():
    f, traces = counted(lambda x, scale, shift: x * scale + shift)
    for scale, shift in [(0.5, 1), (-2.0, 7), (1e30, 0)]:
        np.testing.assert_array_equal(f(X, scale, shift), X * scale + shift, strict=True)
    assert len(traces) == 1


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int32"])
@pytest.mark.parametrize(
    "function",
    [
        lambda x, a, n: x * (a / 3 + 0.1**n),
        lambda x, a, n: x + n // 2 - n % 3 + n**2 + (n > 2),
        lambda x, a, n: x * (n / 7) + n**-1 + abs(-a),
        lambda x, a, n: x * xp.sqrt(a),
        lambda x, a, n: xp.where(x > a, n, x),
        lambda x, a, n: xp.full_like(x, n) + xp.asarray(a, dtype=xp.float64),
        lambda x, a, n: xp.clip(x, 1, n) + xp.maximum(x, n),
        lambda x, a, n: x.masked_fill(x == n, n).clamp(max=n) ** n,
    ],
)
def test_a_traced_number_promotes_and_rounds_as_pythons_does(function, dtype):
    x = einc.tensor(X, dtype=dtype)
    with einc.config(jit="off"):
        np.testing.assert_array_equal(einc.jit(function)(x, 0.1, 3).numpy(), function(x, 0.1, 3).numpy(), strict=True)


def test_a_traced_integer_compares_beyond_the_tensors_range():
    assert einc.jit(lambda x, n: x < n)(np.array([100], "int8"), 300).all()


def test_a_number_is_never_changed_in_place():
    def f(x, n):
        m = n
        m += 1
        return x * m + n

    assert einc.jit(f)(X, 2).tolist() == (X * 3 + 2).tolist()


def test_static_arguments_trace_again_for_each_value():
    f = einc.jit(lambda x, axes, scale=1: x.sum(axes) * (scale if scale > 0 else 0), static_argnames=["axes", "scale"])
    assert f(X, 0).tolist() == [3, 5, 7] and f(X, axes=1, scale=2).tolist() == [6, 24] and f(X, (0, 1), -1) == 0
    signs = einc.jit(lambda x, zero: 1 / (x * zero), static_argnames="zero")
    assert signs(X[1], 0.0)[0] == np.inf and signs(X[1], -0.0)[0] == -np.inf


def test_each_layout_has_its_own_trace_and_shares_its_kernel(kernels):
    f, traces = counted(lambda x: x.exp().sum(-1))
    for rows in [100, 101, 100, 101]:
        before = einc.stats().compilations
        assert f(np.zeros((rows, 300), "float32")).tolist() == [300] * rows
    assert len(traces) == 2 and einc.stats().compilations == before


@pytest.mark.parametrize(
    "x",
    [
        X.T,
        X[::-1, ::2],
        X[:0],
        X.astype(">f4"),
        np.float32(3),
        np.broadcast_to(X[0], (4, 3)),
        np.lib.stride_tricks.sliding_window_view(X.ravel(), 3),
        np.zeros(3, "i1,f4")["f1"],
        np.frombuffer(bytes(1) + X.tobytes(), "float32", offset=1),
    ],
)
def test_any_layout(x, every_jit_mode):
    for _ in range(3):
        np.testing.assert_array_equal(doubled(x), x * 2)


def test_only_a_view_shares_its_arguments_memory():
    x = X.copy()
    same, view, computed, cloned = einc.jit(lambda x: (x, x.T[1:], x + 0, x.clone()))(x)
    assert [np.shares_memory(x, y) for y in (same, view, computed, cloned)] == [True, True, False, False]
    first, second = einc.jit(lambda x: (x + 1, x + 1))(x)
    assert not np.shares_memory(first, second)


def test_a_write_reaches_the_argument_even_where_arguments_overlap(every_jit_mode):
    @einc.jit
    def add(target, source):
        target += source
        return source * 1

    x = np.arange(5.0)
    assert add(x[:2], x[3:]).tolist() == [3, 4] and x.tolist() == [3, 5, 2, 3, 4]
    assert add(x[1:3], x[:2]).tolist() == [3, 8] and x.tolist() == [3, 8, 7, 3, 4]
    with pytest.raises(einc.EinopsError, match="read-only"):
        add(np.broadcast_to(x[:2], 2), x[3:])


def test_a_failed_bounds_check_leaves_the_argument_as_it_was(every_jit_mode):
    @einc.jit
    def clear(x, positions):
        x[positions] = 0

    x = np.ones(3)
    with pytest.raises(IndexError):
        clear(x, np.array([0, 3]))
    assert x.tolist() == [1, 1, 1]


def test_a_captured_array_is_read_at_each_call():
    weights = np.ones(3, "float32")
    f = einc.jit(lambda x: x * weights)
    assert f(X).tolist() == X.tolist()
    weights[:] = 2
    assert f(X).tolist() == (X * 2).tolist()


def test_a_tensor_that_the_function_makes_is_new_at_each_call():
    def f(x):
        total = einc.tensor([1.0, 2.0, 3.0])
        total += x[1]
        return total

    assert [einc.jit(f)(X).tolist() for _ in range(2)] == [[4, 6, 8]] * 2


def test_random_numbers_are_drawn_at_each_call():
    f = einc.jit(lambda x: (x + xp.rand(x.shape), x + xp.rand(x.shape)))
    assert len({draw.tobytes() for _ in range(2) for draw in f(X)}) == 4


def test_methods_nesting_pickling_and_threads():
    class Model:
        scale = 3

        @einc.jit
        def apply(self, x):
            return doubled(x) * self.scale

    assert Model().apply(X).tolist() == (X * 6).tolist()
    assert pickle.loads(pickle.dumps(doubled)) is copy.deepcopy(doubled) is doubled and doubled.__doc__ == "Twice x."
    assert pickle.loads(pickle.dumps(einc.jit(abs)))(-X).tolist() == X.tolist()
    f = einc.jit(lambda x: x.sum())
    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(lambda n: f(np.ones(n % 5)), range(200))) == [n % 5 for n in range(200)]


@pytest.mark.parametrize(
    "function",
    [
        lambda x, n: x if x.sum() > 0 else -x,
        lambda x, n: x * float(x[0, 0]),
        lambda x, n: x[x > 0],
        lambda x, n: np.asarray(x),
        lambda x, n: x.tolist(),
        lambda x, n: x if n else -x,
        lambda x, n: x.sum(n),
        lambda x, n: x.reshape(n, -1),
        lambda x, n: einc.rearrange(x, "(a b) c -> a b c", a=n),
        lambda x, n: x[:n],
        lambda x, n: [x for _ in range(n)],
        lambda x, n: x * 2**n,
    ],
)
def test_needing_a_value_is_an_error_that_names_the_line(function):
    with pytest.raises(
        einc.EinopsError, match=rf'test_calls.py", line {function.__code__.co_firstlineno}, in .*\n +lam'
    ):
        einc.jit(function)(X, 1)


def test_other_mistakes_are_explained():
    outside, escaped = einc.tensor(X), []
    with pytest.raises(einc.EinopsError, match="Pass this tensor as an argument"):
        einc.jit(lambda x: outside.add_(x))(X)
    einc.jit(lambda x: escaped.append(x + 1))(X)
    with pytest.raises(einc.EinopsError, match="has no elements"):
        escaped[0] + 1
    with pytest.raises(ValueError, match="'axes'"):
        einc.jit(lambda x, axis: x, static_argnames="axes")
    with pytest.raises(TypeError, match="cannot be static"):
        einc.jit(lambda x: x, static_argnames="x")(X)
    with pytest.raises(TypeError, match="takes a function"):
        einc.jit(3)
    with pytest.raises(TypeError, match="<U1"):
        doubled(np.array(["a"]))
    assert outside.tolist() == X.tolist()


@pytest.mark.parametrize("threads", [1, 2])
def test_another_thread_maps_large_results_while_a_function_compiles(threads, configure, monkeypatch):
    configure(threads=threads)
    touched, touch = [], buffers._touch

    def touch_slowly(blocks, stop):
        stop.wait(60)
        touched.extend(map(address_of, blocks))
        touch(blocks, Event())

    monkeypatch.setattr(buffers, "_touch", touch_slowly)
    buffers._pool.cache_clear()
    result = einc.jit(lambda x: x + 1)(np.broadcast_to(np.float32(1), buffers.POOLED_BYTES // 4))
    assert touched == [address_of(result)] * (threads > 1) and (result == 2).all()


def test_a_first_call_does_not_import_ml_dtypes():
    """It takes longer than tracing and compiling together."""
    code = "import einc, sys; einc.jit(einc.xp.exp)(einc.xp.ones(3)).sum().item(); print('ml_dtypes' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True, cwd=Path(__file__).parents[2]) == "False\n"


@pytest.mark.parametrize("mode", ["auto", "off"])
def test_the_compiler_loads_with_the_function_unless_it_is_off(mode):
    code = f"import einc, sys; einc.config(jit={mode!r}); einc.jit(abs); print('llvmlite' in sys.modules)"
    printed = subprocess.check_output([sys.executable, "-c", code], text=True, cwd=Path(__file__).parents[2])
    assert printed == f"{mode != 'off'}\n"
