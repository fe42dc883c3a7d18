"""What follows from a schedule: its loops by role, its number of blocks, and the memory that it needs."""

from collections.abc import Callable
from math import prod

from einc.ir.index import Var
from einc.ir.kernels import Apply, Expression, Fold, FoldOrder, Kernel, Scan, free_variables

from ..llvm.accumulators import GROUP_LIMIT, accumulator
from ..llvm.builder import Size
from ..llvm.scalars import Scalars
from ..llvm.serial import RunningTotal
from .blocks import SPLIT_BYTES
from .machine import CACHE_LINE
from .stages import spread_loops

#: Reads a number of the kernel: as it is for the launcher, and as an argument for the emitter.
Reader = Callable[[int], Size]

#: So many instructions for an element take about as long as moving its bytes.
_COST_OF_MOVING = 8


def state_bytes(node: Fold | Scan) -> int:
    scalars = Scalars(native_half=False)
    return (accumulator(node, scalars) if isinstance(node, Fold) else RunningTotal(node, scalars)).state_bytes


def register_bytes(fold: Fold) -> int:
    return accumulator(fold, Scalars(native_half=False)).register_bytes


def scan_of(kernel: Kernel) -> Scan | None:
    return next((node for node in kernel.nodes if isinstance(node, Scan)), None)


def cost_of(kernel: Kernel) -> int:
    """About how many instructions the body takes for one vector."""
    return sum(node.op.cost for node in kernel.nodes if isinstance(node, Apply))


def work_of(kernel: Kernel) -> int:
    """The bytes that the loops handle, counting an element each time that it is read, and arithmetic as more."""
    steps = prod(loop.extent for loop in kernel.all_loops)
    if kernel.schedule and kernel.schedule.kind == "rows":
        steps = steps // prod(loop.extent for loop in spread_loops(kernel)) * len(kernel.folds)
    itemsize = max((access.dtype.itemsize for access in kernel.accesses[1:]), default=1)
    return steps * itemsize * (1 + cost_of(kernel) // _COST_OF_MOVING) + kernel.footprint(kernel.store)


def only_repeats(kernel: Kernel, loop: Var) -> bool:
    """Whether every step of a loop gives the same values."""
    return loop not in free_variables(kernel.value)[kernel.value]


def _ceil_div(a: Size, b: Size) -> Size:
    return (a + b - 1) // b


def _whole_lines(nbytes: Size) -> Size:
    return _ceil_div(nbytes, CACHE_LINE) * CACHE_LINE


class Geometry:
    """The launcher and the emitter share these formulas, so the memory that one gives is what the other uses."""

    def __init__(self, kernel: Kernel, read: Reader = int) -> None:
        assert kernel.schedule, "the kernel has no schedule"
        schedule, by_name = kernel.schedule, {loop.name: loop for loop in kernel.all_loops}
        self.kernel, self.read, self.options = kernel, read, schedule.options
        self.tile = {loop: schedule.tile.get(loop.name, 1) for loop in kernel.all_loops}
        self.block = {by_name[name]: read(size) for name, size in schedule.block.items()}
        self.arguments = {name: read(size) for name, size in schedule.arguments.items()}
        #: The parallel loops, in the order that blocks are visited.
        self.kept = [loop for loop in self.block if loop in kernel.loops]
        folded = kernel.inner_loops if kernel.folds else ()
        self.walked = folded[: len(folded) - self.options.get("unrolled", 0)]
        #: The fold's loops inside the tile: those with an accumulator for each step, and those taken in turn.
        self.joined = folded[len(self.walked) :] if self.options.get("joined") else ()
        self.unrolled = () if self.joined else folded[len(self.walked) :]
        #: The fold's loops that blocks cut.
        self.cut = self.walked if self.options.get("split") else ()
        #: Loops that only repeat a staged block, which is built once and copied out for each of their steps.
        rows = kernel.loops[: -self.options["staged"]] if self.options.get("staged") else ()
        self.repeats = [v for v in rows if self.tile[v] == 1 and only_repeats(kernel, v)]
        self.lanes = self.tile[self.walked[-1]] if self.walked else 1
        #: The nodes that read back what an earlier pass over their row has kept, each with the node that kept it.
        self.reuses = {
            node: kernel.nodes[self.options[f"reuse{n}"] - 1]
            for n, node in enumerate(kernel.nodes, 1)
            if f"reuse{n}" in self.options
        }
        #: The loads that need no prefetch of their own.
        self.followers = [load for n, load in enumerate(kernel.loads, 1) if f"follows{n}" in self.options]
        self._runs_once = kernel.in_place or bool(kernel.scatter)

    def slack(self, loop: Var) -> int:
        """Where blocks must not overlap, the last one takes up to so many more steps, which would not fill a tile."""
        return self.tile[loop] - 1 if self._runs_once else 0

    def blocks_along(self, loop: Var) -> Size:
        return _ceil_div(self.read(loop.extent) - self.slack(loop), self.block[loop])

    @property
    def kept_blocks(self) -> Size:
        return prod(map(self.blocks_along, self.kept))

    @property
    def pieces(self) -> Size:
        return prod(map(self.blocks_along, self.cut))

    @property
    def slot_bytes(self) -> int:
        """The wide state of one tile of outputs."""
        node = self.kernel.fold or scan_of(self.kernel)
        lanes = self.lanes * prod(self.tile[loop] for loop in (*self.kept, *self.joined))
        return state_bytes(node) * lanes if node else 0

    @property
    def strip_bytes(self) -> Size:
        """A slot for each tile of a block."""
        nbytes: Size = self.slot_bytes if self.options.get("strip") else 0
        for loop in self.kept if nbytes else ():
            nbytes = nbytes * _ceil_div(self.block[loop], self.tile[loop])
        return _whole_lines(nbytes)

    def stage_layout(self) -> tuple[dict[Var, Size], Size]:
        """The stride in the stage of each loop that is not part of a run, and the size of the stage.

        A run lies in the stage as it does in the output. Rows are an odd number of lines apart, so
        that a column of them falls in different sets of the cache.
        """
        count, loops = self.options.get("staged", 0), self.kernel.loops
        if not count:
            return {}, 0
        nbytes: Size = self.kernel.store.dtype.itemsize
        for loop in loops[-count:]:
            nbytes = nbytes * self.block[loop]
        nbytes = (_ceil_div(nbytes, CACHE_LINE) | 1) * CACHE_LINE
        strides: dict[Var, Size] = {}
        for loop in reversed(loops[:-count]):
            strides[loop], nbytes = (0, nbytes) if loop in self.repeats else (nbytes, nbytes * self.block[loop])
        return strides, nbytes

    def kept_layout(self, source: Expression | None) -> tuple[Size, dict[Var, Size]]:
        """Where in the workspace a node's values for one tile of rows start, and their strides. None is past all."""
        kernel, start, spread = self.kernel, self.stage_layout()[1], spread_loops(self.kernel)
        rows: dict[Var, Size] = {loop: self.tile[loop] for loop in kernel.loops if loop not in spread}
        along = {loop: self.read(loop.extent) for loop in kernel.inner_loops}
        for node in dict.fromkeys(self.reuses.values()):
            nbytes: Size = node.dtype.itemsize
            strides: dict[Var, Size] = {}
            for loop, size in reversed((along | rows if self.options.get("across") else rows | along).items()):
                strides[loop], nbytes = nbytes, nbytes * size
            if node is source:
                return start, strides
            start += _whole_lines(nbytes)
        return start, {}

    @property
    def workspace_bytes(self) -> Size:
        """What each thread needs: the stage, and then kept rows, or the strip unless that is in the shared scratch."""
        if self.reuses:
            return self.kept_layout(None)[0]
        return self.stage_layout()[1] + (0 if self.cut else self.strip_bytes)

    @property
    def scratch_bytes(self) -> Size:
        return self.kept_blocks * self.pieces * self.strip_bytes if self.cut else 0


def known(size: Size) -> int:
    assert isinstance(size, int), "only an emitter has run-time values"
    return size


def fold_order(kernel: Kernel) -> FoldOrder | None:
    """None for the schedules that `FoldOrder` cannot describe, which any large fold may have."""
    assert kernel.fold and kernel.schedule
    if kernel.schedule.kind == "rows":
        return None
    if prod(loop.extent for loop in kernel.all_loops) * kernel.fold.operand.dtype.itemsize >= SPLIT_BYTES:
        return None
    geometry = Geometry(kernel)
    group = known(geometry.arguments.get("group", GROUP_LIMIT))
    return None if geometry.cut or geometry.joined else FoldOrder(len(geometry.unrolled), geometry.lanes, group)


def describe(kernel: Kernel) -> str:
    assert kernel.schedule
    geometry = Geometry(kernel)
    tile = " x ".join(f"{size} {name}" for name, size in kernel.schedule.tile.items()) or "one element"
    blocks = known(geometry.kept_blocks * geometry.pieces)
    notes = [f"tiles of {tile}", f"{blocks} block{'s' * (blocks != 1)}"]
    if "cached" in geometry.options:
        notes.append("each built once and copied")
    elif geometry.options.keys() & {"staged", "streamed"}:
        notes.append("streaming stores")
    notes += [f"each output in {geometry.pieces} pieces"] * bool(geometry.cut)
    return f"{kernel.schedule.kind.replace('_', ' ')}: {', '.join(notes)}"
