"""Where a block's results go: into the caches, or around them, either at once or through a stage.

An ordinary store first reads the line that it is about to overwrite. A streaming store does not,
which saves a third of a copy's traffic, but it is fast only for whole, aligned lines. A tile of
such lines streams them itself, and memory works while the next tile is computed. Other tiles write
into a small buffer that stays in the cache, and its rows then leave as long runs. Such a stage also
serves an output that fits the caches, if a block is repeated: it is built once, and copied many times.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from einc.ir.index import Var

from ..llvm.builder import BIT, INT32, INT64, VOID, Size, Value
from .machine import CACHE_LINE
from .nest import Corner, Nest
from .vectors import Window, misalignment, prefetch, strided

#: A stretch is 256 KiB, so few lines lie between two that are written in different ways.
_STRETCH_BITS = 18

#: From about this length, the processor's own copy instruction writes lines without reading them first.
_LONG_RUN_BYTES = 8 << 10

_LINE = INT32[CACHE_LINE // 4]


class Output:
    """Stores tiles directly."""

    def __init__(self, nest: Nest) -> None:
        self.nest = nest

    @contextmanager
    def block(self) -> Iterator[None]:
        yield

    def window(self, corner: Corner) -> Window:
        return self.nest.window(self.nest.kernel.store, corner)

    def close(self) -> None:
        self.nest.function.end()


class StreamedOutput(Output):
    def window(self, corner: Corner) -> Window:
        return replace(super().window(corner), streams=self._streams)

    def _streams(self, address: Value) -> Value:
        """Some stretches go through the caches, where they have room. Memory and the caches then work at once."""
        if "spared" not in self.nest.geometry.arguments:
            return self.nest.function.constant(BIT, 1)
        return (address.convert("ptrtoint", INT64) >> _STRETCH_BITS & 7) >= self.nest.geometry.arguments["spared"]

    def close(self) -> None:
        """Streaming stores are not ordered with others, so finish them before anyone is told that they are done."""
        if self.nest.processor.is_x86:
            self.nest.function.call("llvm.x86.sse.sfence", VOID)
        else:
            self.nest.function.statement("fence seq_cst")
        super().close()


class StagedOutput(Output):
    """Builds a block in the workspace, and then copies each of its runs out."""

    def __init__(self, nest: Nest) -> None:
        super().__init__(nest)
        store, loops = nest.kernel.store, nest.kernel.loops
        self.rows, _ = nest.geometry.stage_layout()
        self.run = [loop for loop in loops if loop not in self.rows]
        self.strides: dict[Var, Size] = self.rows | {loop: nest.stride(store, loop) for loop in self.run}

    def _address(self, corner: Corner) -> Value:
        address = self.nest.workspace + sum(self.nest.start[loop] * self.strides[loop] * -1 for loop in corner)
        for loop, at in corner.items():
            address += at * self.strides[loop]
        return address

    def window(self, corner: Corner) -> Window:
        store = self.nest.kernel.store
        fixed = {loop: stride for loop, stride in self.nest.fixed_strides(store).items() if loop in self.run}
        return Window(store.dtype, store.swapped, fixed, strided(lambda: self._address(corner), self.strides))

    @contextmanager
    def _rows(self) -> Iterator[tuple[Value, Value, Value]]:
        """Visit each run of the block: where it is in the stage, where it belongs, and its size in bytes."""
        nest, outermost = self.nest, self.run[0]
        nbytes = nest.function.value((nest.stop[outermost] - nest.start[outermost]) * self.strides[outermost])
        with ExitStack() as stack:
            corner: Corner = {
                loop: nest.start[loop]
                if nest.takes_one_step(loop, 1)
                else stack.enter_context(nest.function.loop(nest.start[loop], nest.stop[loop]))
                for loop in nest.kernel.loops
                if loop in self.rows
            }
            corner[outermost] = nest.start[outermost]
            yield self._address(corner), nest.address(nest.kernel.store, corner), nbytes

    @contextmanager
    def block(self) -> Iterator[None]:
        yield
        with self._rows() as (source, target, nbytes):
            self._send(source, target, nbytes)

    def _send(self, source: Value, target: Value, nbytes: Value) -> None:
        """A run of middling length goes in whole lines, between two that overlap them."""
        function, last = self.nest.function, nbytes - CACHE_LINE
        by_memcpy = (last < 0) | (nbytes >= _LONG_RUN_BYTES) if self.nest.processor.has_fast_memcpy else last < 0
        with function.when(by_memcpy):
            _copy(source, target, nbytes)
        with function.when(~by_memcpy):
            function.store(function.load(_LINE, source), target)
            with function.guarded_loop(-misalignment(target) & CACHE_LINE - 1, last, CACHE_LINE) as offset:
                function.store(function.load(_LINE, source + offset), target + offset, CACHE_LINE)
            function.store(function.load(_LINE, source + last), target + last)


class StreamedStage(StagedOutput, StreamedOutput):
    @property
    def streams_edges(self) -> bool:
        return self.nest.processor.streams_partial_lines and self.nest.kernel.store.unit % INT32.nbytes == 0

    @contextmanager
    def block(self) -> Iterator[None]:
        if not self.streams_edges:  # then the lines at the ends of a run are read first, so ask for them early
            with self._rows() as (_, target, nbytes):
                for edge in (target, target + nbytes):
                    with self.nest.function.when(misalignment(edge).differs(0)):
                        prefetch(edge, write=True)
        with super().block():
            yield

    def _send(self, source: Value, target: Value, nbytes: Value) -> None:
        if "spared" not in self.nest.geometry.arguments:
            return self._stream(source, target, nbytes)
        with self.nest.function.when(streams := self._streams(target)):
            self._stream(source, target, nbytes)
        with self.nest.function.when(~streams):
            super()._send(source, target, nbytes)

    def _stream(self, source: Value, target: Value, nbytes: Value) -> None:
        """No line may get both kinds of store: that flushes it twice, and is ten times slower."""
        function = self.nest.function
        head = function.value(function.minimum(-misalignment(target) & CACHE_LINE - 1, nbytes))
        tail = (nbytes - head) & CACHE_LINE - 1

        def copy_partial_line(start: Size, count: Value) -> None:
            if self.streams_edges:
                words = count & -INT32.nbytes  # all of it, unless the array is unaligned
                with function.guarded_loop(start, words + start, INT32.nbytes) as offset:
                    function.store(function.load(INT32, source + offset), target + offset, INT32.nbytes, streaming=True)
                start, count = words + start, count - words
            with function.when(count.differs(0)):
                _copy(source + start, target + start, count)

        copy_partial_line(0, head)
        with function.guarded_loop(head, nbytes - tail, CACHE_LINE) as offset:
            function.store(function.load(_LINE, source + offset), target + offset, CACHE_LINE, streaming=True)
        copy_partial_line(nbytes - tail, tail)


def _copy(source: Value, target: Value, nbytes: Value) -> None:
    volatile = source.function.constant(BIT, 0)
    source.function.call("llvm.memcpy.p0.p0.i64", VOID, target, source, nbytes, volatile)


def output_for(nest: Nest) -> Output:
    options = nest.geometry.options
    if options.get("staged"):
        return (StagedOutput if options.get("cached") else StreamedStage)(nest)
    return (StreamedOutput if options.get("streamed") else Output)(nest)
