"""One entry of a kernel as a thread sees it: who it is, where its elements are, and what it computes from them."""

from collections.abc import Hashable, Mapping, Sequence

from einc.ir.index import Var
from einc.ir.kernels import Access, Expression, Fold, Kernel

from ..llvm.accumulators import Accumulator, State, accumulator
from ..llvm.arguments import Arguments
from ..llvm.builder import INT32, INT64, VOID, Module, Size, Type, Value, integer
from ..llvm.scalars import Number, Scalars
from .geometry import (
    VECTOR_BYTES,
    Offsets,
    Tile,
    count_name,
    points,
    readers,
    run_of,
    schedule_of,
    stepped,
    tile_of,
    within,
)
from .launches import Launch, Parameter
from .packing import Raw, load_elements, store_elements

GLOBAL, SHARED = Type("ptr addrspace(1)", 64), Type("ptr addrspace(3)", 64)
_ADDRESS_BYTES = 8

#: A value for each loop.
Point = Mapping[Var, Size]


def shifted(point: Point, offsets: Offsets) -> Point:
    return {loop: point.get(loop, 0) + offsets.get(loop, 0) for loop in {**point, **offsets}}


class Thread:
    def __init__(self, module: Module, kernel: Kernel, launch: Launch, parameters: Sequence[Parameter]) -> None:
        self.kernel, self.tile, self.threads = kernel, tile_of(kernel), launch.block
        self.options = schedule_of(kernel).options
        self.index_type = integer(self.options["index_bits"])
        self.scalars = Scalars(native_half=True, native_fma=True)
        #: The place in `kernel.accesses` of each node that reads memory.
        self.access_numbers: dict[Expression, int] = {node: n for n, node in readers(kernel).items()}

        types = {f"p{n}": self.index_type if p.kind == "number" else GLOBAL for n, p in enumerate(parameters)}
        self.function = module.define(launch.entry, VOID, prefix="ptx_kernel", suffix="nounwind", **types)
        self._parameters = {(p.kind, p.name): value for p, value in zip(parameters, self.function.parameters)}
        self.numbers = Arguments({name: x for (kind, name), x in self._parameters.items() if kind == "number"})

        #: The thread's number in its block, as an `i32`, and the block's in the grid, as an index.
        self.number = self.function.call("llvm.nvvm.read.ptx.sreg.tid.x", INT32)
        self.block = self.index(self.function.call("llvm.nvvm.read.ptx.sreg.ctaid.x", INT32))

    def index(self, size: Size) -> Value:
        """A count that is not negative, in the type of the kernel's indices."""
        return self.function.value(size, self.index_type).resize(self.index_type)

    def argument(self, name: str) -> Value:
        return self.index(self.numbers.size(schedule_of(self.kernel).arguments[name]))

    def pointer(self, access: Access) -> Value:
        """The address of a buffer, or of the table of a listed one."""
        return self._parameters["buffer" if access.piece is None else "table", access.buffer]

    @property
    def scratch(self) -> Value:
        return self._parameters["scratch", "scratch"]

    @property
    def shared(self) -> Value:
        self.function.module.lines[f"@shared = external addrspace(3) global [0 x i8], align {VECTOR_BYTES}"] = None
        return Value(self.function, SHARED, "@shared")

    def barrier(self) -> None:
        self.function.call("llvm.nvvm.barrier0", VOID)

    # Finding a tile

    def divide(self, number: Value, divisor: str) -> tuple[Value, Value]:
        """The quotient and remainder by an argument that `geometry.divider` made."""
        bits = self.index_type.bits
        wide = integer(2 * bits)
        product = (number << 1).resize(wide) * self.argument(f"{divisor}_multiplier").resize(wide)
        quotient = (number + (product >> bits).resize(self.index_type)) >> self.argument(f"{divisor}_shift")
        return quotient, number - quotient * self.argument(divisor)

    def corner(self, number: Value, loops: Sequence[Var]) -> Point:
        """The first element of the tile of `loops` that has this number."""
        steps: dict[Var, Size] = dict.fromkeys(loops, 0)
        walked = stepped(loops, self.tile)
        for loop in reversed(walked[1:]):
            number, steps[loop] = self.divide(number, count_name(self.kernel, loop))
        steps |= dict.fromkeys(walked[:1], number)
        return {loop: step * self.tile.get(loop, 1) for loop, step in steps.items()}

    # Folds

    def accumulator(self, fold: Fold) -> Accumulator:
        return accumulator(fold, self.scalars)

    def finish(self, fold: Fold, total: State) -> Number:
        """The result of a fold, from the total of all its elements."""
        count = self.index(1)
        for loop in fold.loops:
            count *= self.numbers.size(loop.extent)
        return self.accumulator(fold).finish(total, count.resize(INT64))


class Cursor:
    """The addresses of an access around a corner. Making one touches no memory, so the corner may be out of bounds."""

    def __init__(self, thread: Thread, number: int, corner: Point) -> None:
        """`number` is the place of the access in `kernel.accesses`."""
        self.thread, self.corner = thread, corner
        self.access, self.width = thread.kernel.accesses[number], thread.options[f"width{number}"]
        self._start = self._bytes(thread.numbers.index(self.access.index, corner))
        self._first = thread.pointer(self.access) + self._start if self.access.piece is None else None

    def _bytes(self, index: Size) -> Size:
        return (index.resize(INT64, signed=True) if isinstance(index, Value) else index) * self.access.unit

    def at(self, offsets: Offsets) -> Value:
        thread, access, first = self.thread, self.access, self._first
        if first is None:
            assert access.piece is not None
            piece = thread.index(thread.numbers.index(access.piece, shifted(self.corner, offsets)))
            slot = thread.pointer(access) + piece.resize(INT64) * _ADDRESS_BYTES
            first = thread.function.load(GLOBAL, slot, _ADDRESS_BYTES) + self._start
        strides = {loop: thread.numbers.size(access.index.coefficient(loop)) for loop, step in offsets.items() if step}
        # Constant strides come last, where they become part of the instruction.
        for is_constant in (False, True):
            terms = [step * offsets[loop] for loop, step in strides.items() if isinstance(step, int) == is_constant]
            first += self._bytes(sum(terms[1:], terms[0])) if terms else 0
        return first

    def load_vector(self, offsets: Offsets, count: int = 1) -> list[Raw]:
        return load_elements(self.at(offsets), self.access.dtype, count, self.width)

    def store_vector(self, offsets: Offsets, elements: Sequence[Raw]) -> None:
        store_elements(self.at(offsets), self.access.dtype, elements, self.width)

    def _vectors(self, tile: Tile) -> list[list[Offsets]]:
        """The elements of a tile that the access tells apart, in groups that are one vector of memory."""
        run = run_of(self.access, tile)
        others = [loop for loop in tile if loop not in run and self.access.stride(loop) != 0]
        elements = list(points(within(tile, [*others, *reversed(run)])))
        lanes = max(self.width // self.access.dtype.itemsize, 1)
        return [elements[start : start + lanes] for start in range(0, len(elements), lanes)]

    def load(self, tile: Tile) -> list[Raw]:
        """The bytes of each of `points(tile)`."""
        found: dict[Hashable, Raw] = {}
        for vector in self._vectors(tile):
            found |= zip(map(self._key, vector), self.load_vector(vector[0], len(vector)))
        return [found[self._key(offsets)] for offsets in points(tile)]

    def store(self, tile: Tile, elements: Sequence[Raw]) -> None:
        """Store the bytes of each of `points(tile)`."""
        found = dict(zip(map(self._key, points(tile)), elements))
        for vector in self._vectors(tile):
            self.store_vector(vector[0], [found[self._key(offsets)] for offsets in vector])

    def _key(self, offsets: Offsets) -> Hashable:
        return frozenset(item for item in offsets.items() if self.access.stride(item[0]) != 0)
