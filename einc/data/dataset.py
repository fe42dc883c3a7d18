"""`Dataset`: the sources and the steps, with their arguments checked."""

from __future__ import annotations

import builtins
import itertools
import operator
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..api.copies import numpy_dtype
from ..api.files import map_npy, path_from
from ..api.shapes import asnumpy
from ..errors import EinopsTypeError, EinopsValueError, brief
from ..runtime.settings import usable_cores
from . import elements, positions, streams
from .elements import Slices, map_leaves
from .positions import Dice, Run
from .threads import Stream, closing, independent, map_ahead, prefetched, stop_if_abandoned, watched

#: For `num_parallel_calls` or `prefetch`: as many as there are cores.
AUTOTUNE = -1

#: tf.data's default is the number of cores. A constant gives the same order on every machine.
_CYCLE_LENGTH = 16

#: The length of a dataset that repeats for ever.
_ENDLESS = -1

_Path = str | os.PathLike[str]


class Dataset:
    """A lazy sequence of elements, each an array or tuples and dicts of arrays. Every step returns a new dataset.

    >>> data = einc.data.Dataset.from_tensor_slices((np.arange(5), np.arange(5) * 10))
    >>> [(x.tolist(), y.tolist()) for x, y in data.skip(1).batch(3)]
    [([1, 2, 3], [10, 20, 30]), ([4], [40])]
    """

    #: Begins one pass. With a table, the pass gives runs of positions in that table, and otherwise elements.
    _start: Callable[[], Stream]
    _table: Any
    #: None if only a pass can tell.
    _length: int | None

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        raise EinopsTypeError("make a dataset with Dataset.from_tensor_slices, or another of its sources")

    # Sources

    @staticmethod
    def from_tensor_slices(tensors: Any) -> Dataset:
        """The slices of nested arrays along their first dimension. Nothing is copied, and a list is one array."""
        return Dataset.from_sequence(Slices.of(tensors, "tensors").frozen())

    @staticmethod
    def from_tensors(tensors: Any) -> Dataset:
        """One element."""
        element = map_leaves(elements.as_leaf, tensors)
        return _dataset(lambda: watched([element]), 1)._then(streams.frozen, 1)

    @staticmethod
    def range(*args: int, output_type: Any = "int64") -> Dataset:
        """The numbers of Python's `range`, as NumPy scalars."""
        bounds = [_whole("a range's argument", number, -sys.maxsize - 1) for number in args]
        if not 1 <= len(bounds) <= 3 or bounds[2:] == [0]:
            raise EinopsValueError(f"range takes a stop, or a start, a stop and a step that is not 0, not {bounds}")
        return Dataset.from_sequence(elements.Numbers(builtins.range(*bounds), numpy_dtype(output_type)))

    @staticmethod
    def from_generator(generator: Callable[..., Iterable[Any]], *, args: Sequence[Any] | None = None) -> Dataset:
        """What `generator(*args)` yields. Each pass calls it again."""
        _check_callable("generator", generator)

        def start() -> Stream:
            # `yield from` would close a generator that its owner keeps. Any other closes as it is dropped.
            for item in generator(*(() if args is None else args)):  # noqa: UP028
                yield item

        return _dataset(start, None)._then(watched, None)

    @staticmethod
    def from_text_lines(paths: _Path | Iterable[_Path], encoding: str | None = None) -> Dataset:
        """The lines of one file or several, without their ends. The default encoding is UTF-8, or the BOM's."""
        try:
            "".encode(encoding or "utf-8")
        except (LookupError, TypeError):
            raise EinopsValueError(f"{brief(repr(encoding))} is not an encoding of text, such as 'cp1252'") from None
        is_several = isinstance(paths, Iterable) and not isinstance(paths, (str, bytes))
        files: Any = paths if is_several else [paths]
        return Dataset.from_generator(streams.lines, args=(list(map(path_from, files)), encoding))

    @staticmethod
    def from_npy(paths: Any) -> Dataset:
        """The slices of a .npy file, or of a tuple or dict of them. The files are mapped, so they may exceed memory."""
        if isinstance(paths, list):
            raise EinopsTypeError(
                "from_npy takes a path, or a tuple or dict of files to slice side by side. For one file after "
                "another, use Dataset.from_sequence(paths).interleave(Dataset.from_npy, cycle_length=1)."
            )
        return Dataset.from_sequence(Slices.of(map_leaves(lambda path: map_npy(path_from(path)), paths), "paths"))

    @staticmethod
    def from_sequence(sequence: Any) -> Dataset:
        """The items of anything with `__len__` and `__getitem__`. An item is read only when a step needs it."""
        if elements.is_array(sequence):
            return Dataset.from_tensor_slices(sequence)
        if not (hasattr(sequence, "__len__") and hasattr(sequence, "__getitem__")):
            raise EinopsTypeError(f"a {type(sequence).__name__} lacks __len__ or __getitem__. Try from_generator.")
        if isinstance(sequence, Mapping) and sequence and 0 not in sequence:
            raise EinopsTypeError("a dict has no items by position. from_tensor_slices slices a dict of arrays.")
        length = len(sequence)
        return _dataset(lambda: watched([builtins.range(length)] if length else []), length, sequence)

    # Steps that choose and order elements, and read none of a table's

    def shuffle(
        self, buffer_size: int, seed: int | None = None, reshuffle_each_iteration: bool | None = True
    ) -> Dataset:
        """Draw elements at random from a buffer that the next ones refill. A seed fixes the order of every pass."""
        size = _whole("buffer_size", buffer_size, 1)
        key = int.from_bytes(os.urandom(8)) if seed is None else _whole("seed", seed, None) % 2**64
        epochs = itertools.count(step=1 if reshuffle_each_iteration or reshuffle_each_iteration is None else 0)
        shuffle: Any = streams.shuffled if self._table is None else positions.shuffled
        return self._reordered(lambda items: shuffle(items, size, Dice(key, next(epochs))), self._length)

    def repeat(self, count: int | None = None) -> Dataset:
        """`count` passes in a row, or passes without end for None or -1."""
        times = None if count is None or _whole("count", count, -1) == -1 else int(count)
        if times == 0 or self._length == 0:
            return self.take(0)
        length = self._length and (_ENDLESS if times is None or self._length == _ENDLESS else self._length * times)
        return _dataset(lambda: streams.repeated(self._start, times), length, self._table)

    def take(self, count: int) -> Dataset:
        """At most the first `count` elements, or all for -1."""
        return self if (stop := _whole("count", count, -1)) == -1 else self._sliced(0, stop, 1)

    def skip(self, count: int) -> Dataset:
        """All but the first `count` elements, or none for -1."""
        return self.take(0) if (start := _whole("count", count, -1)) == -1 else self._sliced(start, None, 1)

    def shard(self, num_shards: int, index: int) -> Dataset:
        """Every `num_shards`-th element, from number `index` on."""
        step, start = _whole("num_shards", num_shards, 1), _whole("index", index, 0)
        if start >= step:
            raise EinopsValueError(f"index must be less than num_shards, which is {step}, not {start}")
        return self._sliced(start, None, step)

    # Steps on elements

    def map(self, map_func: Callable[..., Any], num_parallel_calls: int | None = None) -> Dataset:
        """The function's result for each element, in order. A tuple is passed as separate arguments."""
        call, threads = _applied("map_func", map_func), _threads(num_parallel_calls)

        def function(element: Any) -> Any:
            return tuple(result) if elements.is_several(result := call(element)) else result

        if threads:
            return self._then(lambda items: map_ahead(items, function, threads), self._length)
        return self._then(lambda items: (function(item) for item in items), self._length)

    def filter(self, predicate: Callable[..., Any]) -> Dataset:
        """The elements for which the function is true."""
        holds = _applied("predicate", predicate)
        return self._then(lambda items: (item for item in items if holds(item)), None)

    def interleave(
        self,
        map_func: Callable[..., Dataset],
        cycle_length: int | None = None,
        block_length: int | None = 1,
        num_parallel_calls: int | None = None,
    ) -> Dataset:
        """Make a dataset of each element, and take `block_length` elements from `cycle_length` of them in turn."""
        call, threads = _applied("map_func", map_func), _threads(num_parallel_calls)
        width = _CYCLE_LENGTH if cycle_length in (None, AUTOTUNE) else _whole("cycle_length", cycle_length, 1)
        block = 1 if block_length is None else _whole("block_length", block_length, 1)

        def expand(element: Any) -> Stream:
            if not isinstance(result := call(element), Dataset):
                raise EinopsTypeError(f"interleave's map_func must return a Dataset, not a {type(result).__name__}")
            return result._elements()

        return self._then(lambda items: streams.interleaved(items, expand, width, block, threads), None)

    def batch(self, batch_size: int, drop_remainder: bool = False) -> Dataset:
        """Stack elements along a new first dimension. A batch of slices is a view, or one gather from each array."""
        size, length, table = _whole("batch_size", batch_size, 1), self._length, self._table
        if length and length != _ENDLESS:
            length = length // size if drop_remainder else -(-length // size)
        if not isinstance(table, (Slices, elements.Numbers)):
            return self._then(lambda items: streams.batched(items, size, drop_remainder), length)

        def batches(runs: Iterator[Run]) -> Stream:
            for group in watched(positions.regrouped(runs, itertools.repeat(size), drop_remainder)):
                yield table.batch(positions.joined([part for _, part in group]))

        return _dataset(_chained(self._start, batches), length)

    def unbatch(self) -> Dataset:
        """The slices of each element along its first dimension."""
        return self._then(streams.unbatched, None)

    def rebatch(self, batch_size: int | Sequence[int], drop_remainder: bool = False) -> Dataset:
        """`unbatch` and `batch` with at most one copy. Several sizes are used in turn."""
        sizes = [_whole("batch_size", size, 1) for size in np.ravel(batch_size).tolist() or [0]]
        return self._then(lambda items: streams.rebatched(items, sizes, drop_remainder), None)

    def cache(self) -> Dataset:
        """Keep the elements in memory, once a pass has run to its end. Later passes run no earlier step."""
        kept: list[list[Any]] = []

        def start() -> Stream:
            if kept:
                yield from watched(kept[0])
                return
            seen = []
            with closing(self._elements()) as items:
                for item in items:
                    seen.append(item)
                    yield item
            kept[:] = kept or [seen]

        return _dataset(start, self._length)._then(streams.frozen, self._length)

    def prefetch(self, buffer_size: int) -> Dataset:
        """Run the earlier steps on a thread, up to `buffer_size` elements ahead of the consumer."""
        size = _whole("buffer_size", buffer_size, AUTOTUNE)
        size = usable_cores() if size == AUTOTUNE else size
        return self._then(lambda items: prefetched(items, size), self._length) if size else self

    # Reading

    def __iter__(self) -> Iterator[Any]:
        return independent(self._elements())

    def as_numpy_iterator(self) -> Iterator[Any]:
        """A pass in which the arrays of every library are NumPy's."""

        def converted(x: Any) -> Any:
            return asnumpy(x) if elements.is_array(x) and not isinstance(x, np.generic) else x

        return iter(self._then(lambda items: (map_leaves(converted, item) for item in items), None))

    def __len__(self) -> int:
        if self._length is None or self._length == _ENDLESS:
            reason = "it is endless" if self._length else "only a pass over it can tell"
            raise EinopsTypeError(f"this dataset has no length: {reason}")
        return self._length

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        length = "unknown" if self._length is None else "endless" if self._length == _ENDLESS else self._length
        return f"<einc.data.Dataset, length {length}>"

    def _elements(self) -> Stream:
        if (table := self._table) is None:
            return self._start()
        return _chained(self._start, lambda runs: (table[n] for n in watched(positions.each(runs))))()

    def _then(self, step: Callable[[Stream], Iterable[Any]], length: int | None) -> Dataset:
        return _dataset(_chained(self._elements, step), length)

    def _reordered(self, step: Callable[[Stream], Iterable[Any]], length: int | None) -> Dataset:
        return _dataset(_chained(self._start, step), length, self._table)

    def _sliced(self, start: int, stop: int | None, step: int) -> Dataset:
        length = self._length
        if length == _ENDLESS:
            length = length if stop is None else stop
        elif length is not None:
            length = max(0, -((start - (length if stop is None else min(length, stop))) // step))
        cut: Any = itertools.islice if self._table is None else positions.sliced
        return self._reordered(lambda items: cut(items, start, stop, step), length)


def _dataset(start: Callable[[], Stream], length: int | None, table: Any = None) -> Dataset:
    dataset = object.__new__(Dataset)
    dataset._start, dataset._length, dataset._table = start, length, table
    return dataset


def _chained(start: Callable[[], Stream], step: Callable[[Stream], Iterable[Any]]) -> Callable[[], Stream]:
    """However a step ends, it closes the one before it, and so on up to the source."""

    def start_both() -> Stream:
        with closing(start()) as items:
            yield from step(items)

    return start_both


def _whole(name: str, value: Any, least: int | None) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise EinopsTypeError(f"{name} must be an integer, not {brief(repr(value))}") from None
    if least is not None and not least <= number <= sys.maxsize:
        raise EinopsValueError(f"{name} must be from {least} to {sys.maxsize}, not {brief(number)}")
    return number


def _threads(count: int | None) -> int:
    return 0 if count is None else usable_cores() if count == AUTOTUNE else _whole("num_parallel_calls", count, 1)


def _check_callable(name: str, function: Any) -> None:
    if not callable(function):
        raise EinopsTypeError(f"{name} must be a function, not a {type(function).__name__}")


def _applied(name: str, function: Callable[..., Any]) -> Callable[[Any], Any]:
    _check_callable(name, function)

    def call(element: Any) -> Any:
        stop_if_abandoned()  # a buffer may feed this step long after the source was last read
        return function(*element) if type(element) is tuple else function(element)

    return call
