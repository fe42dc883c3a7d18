"""A replay does what the call would have done, whatever was called before, and is found only by calls that it fits."""

import gc
import sys
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import count

import numpy as np
import pytest

import einc
from einc import xp
from einc.backends.cpu.replayer import NativeReplayer
from einc.tensors import cpu, graph, replay, script, shortcuts
from einc.tensors.graph import Node
from einc.tensors.walk import users_first
from tests.xp import calls

from .expressions import EVERY, FLOATS, arrays, listed, namespace

HOT = 4


@pytest.fixture
def python_steps(monkeypatch):
    """The primitives that Python has run, and the nodes that it has made."""
    seen = []

    def watch(owner, name):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *arguments: seen.append(arguments[0]) or original(*arguments))

    watch(cpu._Plan, "run"), watch(shortcuts, "library_function"), watch(Node, "__init__")
    return seen


def cold(function, *arguments):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(replay, "_enter", lambda function, _, arguments, keywords: function(*arguments, **keywords))
        return function(*arguments)


def facts(x, others):
    """All that can be told of a tensor."""
    layout = x.dtype, x.shape, x.stride(), x.storage_offset(), x._storage.version, x.requires_grad, x.is_leaf
    relations = [(x is other, x._storage is other._storage, x._base is other) for other in others]
    return x.detach().numpy().tobytes(), layout, relations


def outcome(function, operands):
    results = function(*operands)
    found = [facts(x, operands) for x in (*results, *operands)]
    if tracked := [x for x in results if x.requires_grad]:
        sum(abs(x * x).sum() for x in tracked).backward()
    return found, [x.grad is not None and facts(x.grad, operands) for x in operands]


def every(step):
    return pytest.mark.parametrize("step", [step, pytest.param(1, marks=pytest.mark.slow)])


@every(5)
@pytest.mark.parametrize("requires_grad", [False, True])
def test_methods_on_new_data(replays, python_steps, step, requires_grad):
    def run(text, seed):
        names = namespace(einc.tensor, arrays(seed), requires_grad)
        python_steps.clear()
        result, steps = eval(text, names), python_steps.copy()
        return outcome(lambda *_: [result], [names[name] for name in [*FLOATS, "i", "j", "mask"]]), steps

    for text in EVERY[requires_grad::step]:
        for seed in range(3):
            run(text, seed)
        found, steps = run(text, 3)
        needs_python = any(word in text for word in ("mask", "x > 0", "np."))
        assert needs_python or not steps, text
        assert found == cold(run, text, 3)[0], text


@every(6)
def test_functions_on_new_data(replays, step):
    def run(call, scale):
        given = calls.arrays_for(call)
        operands = [
            einc.tensor(x * scale, requires_grad=True) if x.dtype.kind in "fc" else einc.tensor(x) for x in given
        ]
        return outcome(calls.function_of(call), operands)

    for call in (calls.COMPILED + calls.BY_NUMPY + calls.NEURAL + calls.UNTRACEABLE)[::step]:
        if "xp.asarray" in call or "dlpack" in call:
            continue
        for _ in range(3):
            run(call, 1)
        assert run(call, 0.75) == cold(run, call, 0.75), call


def test_a_training_step_is_all_replays(replays, python_steps):
    w, x, labels = einc.tensor(np.eye(3), requires_grad=True), einc.tensor(np.eye(3)), einc.tensor([2, 0, 1])
    for turn in range(8):
        python_steps.clear()
        xp.cross_entropy((x @ w.T + w[0]).tanh(), labels).backward()
        with einc.no_grad():
            w.sub_(w.grad, alpha=1 / (turn + 2))
        w.grad = None
    assert not python_steps


#: Each is made hot with the operands as they come. Then one of `CHANGES` is made, which the key must notice.
CALLS = """
x.add_(y); x.copy_(y); x.mul_(y); x * y; x.T; x.exp_(); x.flip(0); xp.stack([x, y]); x.masked_fill_(y > 0.5, 1)
x.clone(); x.chunk(2)[1]; xp.vecdot(x, y); x.index_add_(0, einc.tensor([1, 0]), y)
"""
CHANGES = """
y = x; y = x.detach(); y = x.T; x = x.T; x, y = whole[0], whole[1]; x, y = whole[0], whole[0]; x = x.float()
x, y = whole.view(4, 2)[:2], whole.view(4, 2)[1:3]; x.requires_grad_(); y.requires_grad_(); x = leaf[0] * 1; x = leaf[1]
x = (leaf * 1)[1]; x, y = leaf[0], leaf[1]; x = y = leaf[0] * 1; x = einc.no_grad(leaf.select)(0, 0); y = y[:1]
x = einc.from_numpy(np.broadcast_to(np.eye(2), (2, 2))); y = np.eye(2); x = leaf[1].detach()
"""


@pytest.mark.parametrize("is_recording", [True, False])
def test_each_change_to_the_operands_is_noticed(replays, is_recording):
    def run(text, change):
        data = np.random.default_rng(0).random((4, 2, 2))
        names = {"einc": einc, "xp": xp, "np": np, "x": einc.tensor(data[0]), "y": einc.tensor(data[1])}
        names |= {"whole": einc.tensor(data[2:]), "leaf": einc.tensor(data[2:], requires_grad=True)}
        exec(change, names)
        operands = [x for x in names.values() if isinstance(x, einc.Tensor)]
        function = lambda *_: [eval(text, names)]  # noqa: E731
        try:
            return outcome(function if is_recording else einc.no_grad(function), operands)
        except einc.EinopsError as error:
            return str(error), [facts(x, operands) for x in operands]

    for text in listed(CALLS)[not is_recording :: 2 - is_recording]:
        for change in ["pass", *listed(CHANGES)]:
            assert [run(text, change) for _ in range(3)] == [cold(run, text, change)] * 3, (text, change)


@pytest.mark.parametrize("call", ["xp.linalg.cross(x, cube, axis=-2)", "xp.linalg.outer(v, z[:, 0])"])
def test_a_saved_view_keeps_its_node(replays, call):
    """With a node more, second derivatives are added up in another order."""

    def run():
        operands = [einc.tensor(x, requires_grad=True) for x in calls.arrays_for(call)]
        (result,) = calls.function_of(call)(*operands)
        abs(result).sum().backward(create_graph=True)
        return len(users_first(graph.node_of(sum(x.grad.sum() for x in operands))))

    assert [run() for _ in range(HOT)] == [cold(run)] * HOT


WRITES = """
x[0] = 2; x[1] = y[0]; x[1:, 0] = y[0, 1:]; x[...] = y; x[None, -1] = y[1]; x[0] = x[1]; x[1:] = x[:-1]; x[0] = x[0]
x[0] += y[1]; x[:, ::-1] = x; x[0] = [1.5, 2.5]; x[:0] = 1; x[0, 1] = x[1, 0] * x[0, 1]
"""


@pytest.mark.parametrize("text", listed(WRITES))
def test_a_write_to_a_part_of_a_recorded_tensor(replays, text):
    def run(change):
        data = np.random.default_rng(0).random((3, 2, 2))
        leaf = einc.tensor(data[1:], requires_grad=True)
        names = {"einc": einc, "leaf": leaf, "x": leaf[0] * 1, "y": einc.tensor(data[0])}
        exec(change, names)
        earlier = names["x"].mT
        try:
            return outcome(lambda *_: exec(text, names) or [names["x"], earlier], [leaf, names["y"]])
        except einc.EinopsError as error:
            return str(error)

    for change in listed("pass; y = leaf[1]; y = x; y = x.T; y = x.detach(); x = x.T; x = leaf; x = leaf[0].exp()"):
        assert [run(change) for _ in range(HOT)] == [cold(run, change)] * HOT, change


def test_a_write_that_did_nothing_is_not_taken_for_others(replays):
    x = einc.tensor([[1, 2], [3, 4]])
    for _ in range(HOT):
        x[0] = x[0]
    x[0] = x[1]
    assert x.tolist() == [[3, 4], [3, 4]]


def test_a_saved_value_is_checked_from_its_version_at_the_call(replays):
    w, x = einc.tensor([1.0, 2.0], requires_grad=True), einc.tensor([0.0, 0.0])
    for turn in range(1, HOT + 2):
        x += 1
        w.grad, (first, second) = None, (xp.vecdot(w, x), xp.vecdot(w, x))
        first.backward()
        assert w.grad.tolist() == [turn] * 2
    x += 1
    with pytest.raises(einc.EinopsError, match="modified by an in-place"):
        second.backward()


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float16", "float32", "float64", "complex64"])
def test_one_replay_serves_all_numbers(replays, dtype):
    def run(text, n):
        x = einc.tensor([0, 1], dtype)
        try:
            return facts(eval(text, {"x": x, "n": n, "xp": xp}), [x])
        except (ArithmeticError, TypeError, ValueError) as error:
            return type(error)

    numbers = [1, 1, 1, 2, 3, 0, -1, 300, 2**24 + 1, 2**60 + 2**36 + 1, -(2**63), 2**64 - 1, True]
    numbers += [0.5, 1.5, 2.5, -0.0, 0.1, 1e5, 1e300, -np.inf, np.nan, 1j, 2j, 3j, 1 + 3j, complex(-0.0, 1e300)]
    for text in listed("x * n; x < n; x.fill_(n); x.clamp(n, max=1); xp.full_like(x, n); x.add(x, alpha=n)"):
        assert [run(text, n) for n in numbers] == [cold(run, text, n) for n in numbers], text


def test_one_number_in_two_places_is_not_taken_for_one_argument(replays):
    x = einc.tensor([0, 5])
    for n in [1] * HOT + [0]:
        assert x.clamp(n, max=1).tolist() == x.clamp(n, 1).tolist() == [n, 1] and xp.add(1, n).item() == 1 + n


def test_new_numbers_need_no_new_replays(replays, python_steps):
    x = einc.tensor([1.0, 2.0])
    for n in range(8):
        python_steps.clear()
        assert (x * (n + 0.5)).clamp(n, 9.5).tolist() == [n + 0.5, min(2 * n + 1, 9.5)]
    assert not python_steps


def test_values_that_are_made_afresh_need_no_new_replays(replays):
    x = einc.tensor([[1.0, 2.0]])
    for n in range(4 * HOT):
        if n == HOT:
            known = set(replay._replays)
        assert (x * complex(n, 1)).tolist() == [[n + 1j, 2 * n + 2j]]
        assert x.rearrange(" ".join(["a", "b", "->", "b", "a"])).shape == (2, 1)
        assert x.index_select(1, range(n % 2, n % 2 + 1)).item() == 1 + n % 2
    assert set(replay._replays) == known


def test_strings_are_told_apart_by_every_letter(replays):
    x = einc.tensor([[1, 2]])
    for name in [*("b" * length for length in range(1, 9)), "\u00e9", "b" * 8170]:
        for _ in range(3):
            assert [x.rearrange(f"{name} c -> {end}").shape for end in (f"{name} c", f"c {name}")] == [(1, 2), (2, 1)]
    for _ in range(3):
        for text in ("\ud800 -> a", "b" * 50_000):
            with pytest.raises(einc.EinopsError):
                x.rearrange(text)


def test_equal_arguments_of_other_types_are_not_confused(replays):
    x = einc.tensor([[1, 2], [3, 4]])
    for _ in range(HOT):
        assert [x.pow(n).dtype for n in (2, 2.0)] == ["int64", "float32"]
        assert [x[key].shape for key in ([1, 0], ([1], 0), True, [True, False])] == [(2, 2), (1,), (1, 2, 2), (1, 2)]
        assert [x.sum(**{name: True}).shape for name in ("keepdim", "dim")] == [(1, 1), (2,)]


def test_what_can_change_is_read_at_each_call(replays):
    x, positions, array, k = einc.tensor([5, 6, 7]), [0], np.array([0]), einc.tensor(0)
    for turn in range(2 * HOT):
        n = positions[0] = array[0] = k[()] = turn // HOT
        assert x[positions].item() == x[array].item() == x.narrow(0, k, 1).item() == x.roll(-k)[0].item() == 5 + n
        assert (x + array)[0].item() == 5 + n


def test_each_result_that_is_made_of_a_list_has_its_own_memory(replays):
    for _ in range(HOT + 1):
        assert xp.reshape([1, 2], (2, 1)).add_(1).tolist() == [[2], [3]]


def test_each_call_draws_and_warns_afresh(replays):
    xp.seed(0)
    draws = [xp.rand(2).tolist() for _ in range(HOT + 2)]
    xp.seed(0)
    assert draws == [cold(xp.rand, 2).tolist() for _ in draws]
    for _ in range(HOT):
        with pytest.warns(UserWarning, match="every pair") as warned:
            xp.mse_loss(xp.zeros((2, 1)), xp.zeros(2))
        assert warned[0].filename == __file__


def test_a_graph_that_is_walked_often_takes_each_new_gradient(replays):
    w = einc.tensor([1.0, 2.0], requires_grad=True)
    result = einc.jit(lambda x: (x * x, x + 1))(w)[0] + xp.linspace(w[0], w[1], 2)
    for n in range(2 * HOT):
        w.grad = None
        result.backward(einc.tensor([n, 1.0]), retain_graph=True)
        assert w.grad.tolist() == [3 * n, 5]


def test_large_results_come_from_the_pool(kernels, python_steps):
    column, row = einc.tensor(np.ones((1024, 1))), einc.tensor(np.ones(1024))
    for _ in range(HOT):
        python_steps.clear()
        assert not (column + row)._array.flags.owndata
    assert not python_steps


def test_a_replay_that_finds_no_memory_asks_as_a_cold_call_does(replays, monkeypatch, python_steps):
    monkeypatch.setattr(NativeReplayer, "allocation", lambda *_: partial(np.empty, 1 << 59))
    for n in range(HOT):
        python_steps.clear()
        assert (einc.tensor([1.0]) + n).item() == 1 + n
    assert not python_steps


@pytest.mark.parametrize("work", ["x.add_(x)", "einc.jit(lambda y: y.mul_(2))(x)"])
def test_what_a_finalizer_does_meanwhile_is_not_replayed(replays, monkeypatch, work):
    def finalize(array):
        patch.undo()
        eval(work, {"x": x, "einc": einc})
        return wrap(array)

    x, wrap = einc.tensor([0.0]), cpu.wrap
    for _ in range(HOT):
        x.add_(x)
    x += 1
    x.neg()
    with monkeypatch.context() as patch:
        patch.setattr(cpu, "wrap", finalize)
        x.neg()
    assert [x.neg().item() for _ in range(HOT)] == [-2] * HOT


def test_an_interrupt_leaves_no_setting_changed(replays):
    """Python looks for signals after each call of a builtin. Here one comes after each that sets a variable."""

    def interrupt(frame, event, builtin):
        if event == "c_return" and builtin.__name__ == "set" and next(countdown) == 0:
            raise KeyboardInterrupt

    w = einc.tensor([1.0, 2.0], requires_grad=True)
    works = [lambda: (w * w).sum().backward(), partial(einc.grad(xp.sum), w), partial(einc.no_grad(xp.sum), w)]
    works.append(partial(einc.jit(xp.sum), w))
    works[-1]()
    for work in works:
        for turn in range(6):
            countdown = count(-turn)
            replay._replays.clear()
            with suppress(KeyboardInterrupt):
                sys.setprofile(interrupt)
                work()
            sys.setprofile(None)
            assert graph.is_recording.get() and replay.taping.get() is None


def test_a_rule_that_holds_a_tensor_is_not_shared():
    def unfinished():
        return (lambda: late) if x is not None else (late := 1)

    x = einc.tensor(1.0)
    assert not any(map(script._is_constant, [lambda: x, lambda y=x: y, lambda *, y={0: x}: y, partial(id, y=[x])]))
    assert script._is_constant(unfinished())


def test_jit_traces_a_hot_call(replays):
    def function(y):
        return y + xp.ones(2) * x.sum()

    x = einc.tensor([1.0, 2.0])
    for _ in range(HOT):
        function(x)
    jitted = einc.jit(function)
    assert jitted(x * 0).tolist() == [3, 3]
    x *= 2
    assert jitted(x * 0).tolist() == [6, 6]


def test_calls_that_are_too_large_for_a_key(replays):
    x, endless = einc.tensor([1.0]), []
    endless.append(endless)
    high = x.view((1,) * 64)
    for _ in range(3):
        assert xp.concat([high] * 20).shape[0] == 20 and xp.arange(2**70, 2**70 + 1, dtype=float).size == 1
        for given in (endless, [[[[[[[[[[1]]]]]]]]]], [1] * 5000, [None] * 5000):
            with pytest.raises((TypeError, ValueError)):
                x.view(given)
        with pytest.raises(AttributeError):
            object.__new__(einc.Tensor).exp()


def test_replays_keep_no_argument(replays):
    def work():
        x = einc.tensor([[1.0, 2.0], [3.0, 4.0]], requires_grad=True)
        (x[positions, 0] * rate).sum().backward()
        x.detach().add_(x.detach().T)
        with pytest.raises(IndexError):
            x.gather(0, outside)
        x.gather(0, inside)
        return weakref.ref(x), weakref.ref(x._array)

    positions, rate, inside, outside = [1, 0], 0.123, einc.tensor([[0, 1]]), einc.tensor([[0, 2]])
    for _ in range(2 * HOT):
        held = work()
        gc.collect(1)
        assert [reference() for reference in held] == [None, None]
    shared = (positions, rate, inside, inside._array, inside.dtype)
    before = list(map(sys.getrefcount, shared))
    for _ in range(20):
        work()
    gc.collect(1)
    assert list(map(sys.getrefcount, shared)) == before


def test_hits_and_misses_leak_no_memory(kernels):
    x = einc.tensor([[1.0, 2.0]])
    for turn in range(2000):
        if turn == 100:
            tracemalloc.start()
        x * turn, x.narrow(1, 0, 1), x.__add__("has no replay")
    grown = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert grown < 20_000


@pytest.mark.parametrize("processor", ["x86-64", "aarch64"])
def test_the_builtins_compile_for_other_processors(configure, processor):
    from einc.backends.cpu import machine, replayer
    from einc.backends.llvm import binding

    configure(cpu=processor)
    assert binding.object_code(replayer.emit_replayer(), machine.processor().machine)


def test_threads_share_replays_while_the_settings_change(kernels):
    def work(n):
        x = einc.tensor(np.full(20_000, n, "f4"))
        for turn in range(150):
            assert (x * turn).add_(x).amax().item() == n * (turn + 1)
            if turn % 50 == n:
                einc.config(threads=n)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, [1, 2, 3]))
