"""Work ahead of the consumer is parallel, ordered and bounded, and it ends with the iterator."""

import gc
import itertools
import os
import sys
import threading
import time
import traceback
import weakref

import numpy as np
import pytest

import einc
from einc.data import Dataset
from tests.support.isolation import finish, isolated, on_linux, start

from .support import values, wait_for, workers

#: Each applies a function on threads, and may have read so many elements more than it has delivered.
THREADED = {
    "map": (lambda data, function: data.map(function, 3), 3),
    "prefetch": (lambda data, function: data.map(function).prefetch(3), 3),
    "interleave": (lambda data, function: data.interleave(lambda x: Dataset.from_tensors(x).map(function), 3, 2, 3), 2),
    "chain": (lambda data, function: data.prefetch(1).map(function, 2).prefetch(2).map(same, 1), 6),
}
threaded = pytest.mark.parametrize("step", [step for step, _ in THREADED.values()], ids=THREADED)


def same(x):
    return x


@pytest.mark.parametrize("name", ["map", "interleave"])
def test_calls_overlap_and_results_keep_their_order(name):
    done = [threading.Event() for _ in range(3)]

    def last_first(x):
        assert x == 2 or done[x + 1].wait(60)
        done[x].set()
        return x

    assert values(THREADED[name][0](Dataset.range(3), last_first)) == [0, 1, 2]


@pytest.mark.parametrize(("step", "ahead"), THREADED.values(), ids=THREADED)
def test_reading_ahead_fills_the_buffers_and_goes_no_further(step, ahead):
    read = []
    iterator = iter(step(Dataset.from_generator(lambda: (read.append(n) or n for n in itertools.count())), same))
    for delivered in range(1, 4):
        next(iterator)
        wait_for(lambda: len(read) >= delivered + ahead)  # noqa: B023
        time.sleep(0.01)
        assert len(read) == delivered + ahead


@pytest.mark.parametrize(
    ("steps", "buffered"),
    [
        (lambda data: data.shuffle(10), 10),
        (lambda data: data.batch(10), 10),
        (lambda data: data.rebatch(10), 10),
        (lambda data: data.skip(100).shard(50, 3).filter(len).repeat(2), 0),
        (lambda data: data.map(same, 4).prefetch(6), 10),
        (lambda data: data.interleave(Dataset.from_tensor_slices, 5, 1, 2), 5),
    ],
)
def test_memory_holds_only_the_buffers(steps, buffered):
    alive, counts = set(), []

    def arrays():
        for number in range(300):
            counts.append(len(alive))
            alive.add(number)
            weakref.finalize(x := np.zeros(1), alive.discard, number)
            yield x

    gc.disable()  # a cycle would hold batches until the next collection, however large they are
    try:
        for _ in steps(Dataset.from_generator(arrays)):
            pass
    finally:
        gc.enable()
    assert len(counts) >= 300 and max(counts) <= buffered + 4  # a step may still name the element that it passed on


@threaded
@pytest.mark.parametrize("error", [KeyError("mine"), SystemExit(3)], ids=repr)
def test_an_exception_arrives_in_its_turn_with_its_traceback(step, error):
    def fails_at_five(x):
        if x == 5:
            raise error
        return x

    seen = []
    with pytest.raises(type(error)) as caught:
        seen.extend(step(Dataset.range(100), fails_at_five))
    assert caught.value is error and seen == [0, 1, 2, 3, 4] and workers() == []
    assert "fails_at_five" in "".join(traceback.format_tb(caught.tb))


@threaded
def test_a_failing_source_loses_none_of_its_earlier_elements(step):
    seen = []
    with pytest.raises(ZeroDivisionError):
        seen.extend(step(Dataset.from_generator(lambda: (6 // n for n in (3, 2, 1, 0))), same))
    assert seen == [2, 3, 6]


@pytest.mark.parametrize("step", [Dataset.map, Dataset.filter, Dataset.interleave, *(s for s, _ in THREADED.values())])
def test_a_stray_stop_iteration_does_not_pass_for_the_end(step):
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(step(Dataset.range(3), lambda x: next(iter(()))))


def endless(closed):
    """Numbers from a generator that notes when it is closed."""

    def numbers():
        try:
            yield from itertools.count()
        finally:
            closed.append(True)

    return Dataset.from_generator(numbers)


@threaded
@pytest.mark.parametrize("way", ["drop", "close", "cycle", "take"])
def test_an_abandoned_iterator_ends_its_threads_and_closes_its_source(step, way):
    closed = []
    data = step(endless(closed), same)
    holder = [iter(data.take(1) if way == "take" else data)]
    assert next(holder[0]) == 0 and workers()
    if way == "drop":
        holder.clear()
    elif way == "close":
        holder[0].close()
    elif way == "take":
        assert list(holder[0]) == []
    else:
        holder.append(holder)
        del holder
        gc.collect()
    assert workers() == [] and closed == [True]


def test_a_worker_in_an_endless_search_stops_too():
    assert values(Dataset.range(10**18).filter(lambda x: x == 0).prefetch(2).prefetch(2).take(1)) == [0]
    assert workers() == []


def test_a_worker_that_is_stopped_in_its_source_closes_it():
    closed = []
    gc.disable()
    try:
        assert values(endless(closed).shard(10**18, 0).prefetch(2).take(1)) == [0] and closed
    finally:
        gc.enable()


@pytest.mark.parametrize(
    "buffered",
    [Dataset.range(50).batch(50).unbatch(), Dataset.from_generator(lambda: range(50)).shuffle(50)],
    ids=["unbatch", "shuffle"],
)
def test_an_abandoned_worker_calls_nothing_on_what_a_buffer_still_holds(buffered):
    calls = []

    def only_the_first(x):
        calls.append(x)
        if len(calls) == 2:
            wait_for(lambda: einc.data.threads._employers.get()[0].is_closed)
        return len(calls) == 1

    iterator = iter(buffered.filter(only_the_first).prefetch(1))
    next(iterator)
    wait_for(lambda: len(calls) == 2)
    iterator.close()
    assert len(calls) == 2 and workers() == []


@pytest.mark.parametrize("size", [0, 2])
def test_another_iterator_outlives_the_worker_that_read_it(size):
    other = iter(Dataset.range(10**18).filter(lambda x: x % 1000 == 0).prefetch(size))
    data = Dataset.range(99).map(lambda _: next(other)).prefetch(2).take(3)
    seen = values(data.repeat(10))
    assert len(seen) == 30 and seen == sorted(set(seen))


def test_workers_see_the_consumers_no_grad():
    weight = einc.tensor(2.0, requires_grad=True)
    data = Dataset.range(2).map(lambda _: (weight * 2).requires_grad, 2)
    with einc.no_grad():
        assert list(data) == [False, False]
    assert list(data) == [True, True]


def test_a_process_exits_without_waiting_for_a_source_that_blocks():
    script = """
import threading, einc
def numbers():
    yield 1
    threading.Event().wait()
iterator = iter(einc.data.Dataset.from_generator(numbers).prefetch(2))
print(next(iterator))
einc.data.threads._PATIENCE_SECONDS = 10_000
"""
    assert finish(start(sys.executable, "-c", script)) == "1\n"


@on_linux
@isolated(PYTHONWARNINGS="ignore::DeprecationWarning")
def test_a_forked_child_is_told_that_the_threads_are_gone():
    data = Dataset.range(9).prefetch(2)
    next(iterator := iter(data))
    if not (child := os.fork()):
        try:
            next(iterator)
        except einc.EinopsError as error:
            os._exit("fork" not in str(error) or values(data) != list(range(9)))
        os._exit(1)
    assert os.waitpid(child, 0)[1] == 0 and values(iterator) == list(range(1, 9))


def test_a_jitted_map_runs_without_the_gil():
    """No thread is made to hand the GIL over here, so two can be inside the call at once only if it lets go."""
    root, inside, most = einc.jit(lambda x: (x * x + 1) ** 0.5), set(), []
    x = np.ones((1, 1 << 20), "float32")

    def counted(batch):
        inside.add(threading.get_ident())
        most.append(len(inside))
        result = root(batch)
        inside.remove(threading.get_ident())
        return result[0]

    interval, data = sys.getswitchinterval(), Dataset.from_tensor_slices(x)
    with einc.config(threads=1):
        list(data.repeat(20).map(counted))
        before = einc.stats()
        sys.setswitchinterval(100)
        try:
            wait_for(lambda: np.allclose(list(data.repeat(20).map(counted, 2)), 2**0.5) and max(most) == 2)
        finally:
            sys.setswitchinterval(interval)
    assert einc.stats().launches >= before.launches + 20 and einc.stats().compilations == before.compilations
