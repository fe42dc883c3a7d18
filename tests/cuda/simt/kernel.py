"""Parses a module, and launches its kernels one batch of blocks at a time."""

import math
import numbers

import numpy as np

from . import races
from .decode import decode
from .errors import BadLaunch, Runaway, SimtError, UndefinedValue
from .memory import GlobalMemory, Region, SharedLayout, SharedMemory
from .report import Report
from .state import Batch, Threads, launch_constants, padded
from .syntax import read_entries

# Enough lanes to hide Python's cost per instruction, and few enough that values stay in the CPU's cache.
LANES_PER_BATCH = 16_384
# What a block may use unless the host raises the function's limit.
SHARED_LIMIT = 48 * 1024


def parse(text):
    """Map the name of each entry in PTX text to its `Kernel`. Raises `Unsupported` for anything unknown."""
    return {entry.name: Kernel(entry) for entry in read_entries(text)}


class Kernel:
    """An entry that is ready to launch, any number of times.

    `parameter_sizes` has the bytes of each parameter, and `static_shared_bytes` the shared memory that it declares.
    """

    def __init__(self, entry):
        self.name = entry.name
        self.parameter_sizes = tuple(parameter.size for parameter in entry.parameters)
        self._entry = entry
        self._shared = [variable for variable in entry.variables if variable.space == "shared"]
        self.static_shared_bytes = sum(variable.size for variable in self._shared)
        self._routines = decode(entry)

    def launch(self, grid, block, arguments, memory, *, shared_bytes=0, only_blocks=None, instruction_limit=2_000_000):
        """Run the kernel and return its `Report`, or raise at the first fault.

        grid: the number of blocks.
        block: the threads in each, as a number or as up to three lengths.
        arguments: an int, a float or bytes for each parameter. A float becomes the IEEE format of that size.
        memory: the `Region`s that make up global memory.
        shared_bytes: the dynamic shared memory of each block.
        only_blocks: the indices of the blocks to run, if not all.
        instruction_limit: how many instructions a batch may run before it is taken to loop forever.
        """
        block_shape = _three_lengths(block)
        self._check_launch(grid, block_shape, shared_bytes)
        block_indices = range(grid) if only_blocks is None else sorted(set(only_blocks))
        if block_indices and not 0 <= block_indices[0] <= block_indices[-1] < grid:
            raise BadLaunch(f"only_blocks names a block outside the grid of {grid}")

        buffers = self._constant_buffers(arguments)
        global_memory = GlobalMemory([*memory, *map(Region.of, buffers.values())])
        layout = SharedLayout(self._shared, shared_bytes)
        constants = launch_constants(grid, block_shape, shared_bytes) | layout.addresses
        constants |= {name: buffer.ctypes.data for name, buffer in buffers.items()}
        report = Report(global_memory.log)

        blocks_per_batch = LANES_PER_BATCH // padded(math.prod(block_shape))
        for start in range(0, len(block_indices), blocks_per_batch):
            indices = np.array(block_indices[start : start + blocks_per_batch], np.int64)
            shared_memory = SharedMemory(layout, len(indices))
            batch = Batch(indices, block_shape, constants, global_memory, shared_memory, report)
            try:
                with np.errstate(all="ignore"):
                    self._run(batch, instruction_limit)
            except UndefinedValue:
                races.check_shared(shared_memory.log, layout.describe)  # a race would be the cause
                raise
            races.check_shared(shared_memory.log, layout.describe)
        races.check_global(global_memory.log)
        return report

    def _check_launch(self, grid, block_shape, shared_bytes):
        threads, directives = math.prod(block_shape), self._entry.directives
        if not 1 <= grid < 2**31:
            raise BadLaunch(f"a grid has from 1 to 2**31 - 1 blocks, not {grid}")
        if len(block_shape) > 3 or min(block_shape) < 1 or threads > 1024 or block_shape[2] > 64:
            raise BadLaunch(f"no block can have the shape {block_shape}")
        if _three_lengths(directives.get(".reqntid", block_shape)) != block_shape:
            raise BadLaunch(f"the block is {block_shape}, but .reqntid is {directives['.reqntid']}")
        if threads > math.prod(directives.get(".maxntid", block_shape)):
            raise BadLaunch(f"the block has {threads} threads, but .maxntid is {directives['.maxntid']}")
        if not 0 <= shared_bytes <= SHARED_LIMIT - self.static_shared_bytes:
            raise BadLaunch(
                f"{self.static_shared_bytes} static and {shared_bytes} dynamic bytes of shared memory "
                f"do not fit in {SHARED_LIMIT}"
            )

    def _constant_buffers(self, arguments):
        """Read-only host memory for each parameter and initialised variable, by name."""
        parameters = self._entry.parameters
        if len(arguments) != len(parameters):
            raise BadLaunch(f"{self.name} takes {len(parameters)} arguments, not {len(arguments)}")
        contents = [(parameter, _encode(argument, parameter)) for parameter, argument in zip(parameters, arguments)]
        contents += [(variable, variable.initial) for variable in self._entry.variables if variable.space != "shared"]
        return {variable.name: _allocate(variable, data) for variable, data in contents}

    def _run(self, batch, instruction_limit):
        """Run the earliest routine that has threads waiting, until none has."""
        waiting = {0: [np.flatnonzero(batch.exists)]}
        executed = 0
        while waiting:
            position = min(waiting)
            routine, groups = self._routines[position], waiting.pop(position)
            lanes = groups[0] if len(groups) == 1 else np.sort(np.concatenate(groups), kind="stable")
            executed += len(routine.steps) + 1
            if executed > instruction_limit:
                raise Runaway(f"{self.name} is still running after {instruction_limit} instructions")
            threads = Threads(batch, lanes)
            try:
                successors = _run_routine(routine, threads)
            except SimtError as error:
                where = f"in {self.name}, {threads.describe(error.culprit)}, {threads.instruction}"
                raise type(error)(f"{error}\n  {where}") from None
            for target, group in successors:
                if target is not None and len(group):
                    waiting.setdefault(target, []).append(group)


def _run_routine(routine, threads):
    """Run a routine, and pair each of its targets with the lanes that go there."""
    for instruction, run in routine.steps:
        threads.instruction = instruction
        run(threads)
    threads.save(routine.saved)
    if routine.selector is None:
        return [(routine.targets[0], threads.lanes)]
    threads.instruction = routine.branch
    choice = routine.selector(threads).require("a branch condition or a guard")
    lowest, highest = int(choice.min()), int(choice.max())
    if lowest == highest:
        return [(routine.targets[lowest], threads.lanes)]
    return [(target, threads.lanes[choice == index]) for index, target in enumerate(routine.targets)]


def _three_lengths(shape):
    lengths = (shape,) if isinstance(shape, numbers.Integral) else tuple(shape)
    return tuple(map(int, lengths)) + (1,) * (3 - len(lengths))


def _encode(argument, parameter):
    size = parameter.size
    if isinstance(argument, numbers.Integral) and not parameter.type.is_float:
        if -(2 ** (8 * size - 1)) <= int(argument) < 2 ** (8 * size):
            return (int(argument) % 2 ** (8 * size)).to_bytes(size, "little")
    elif isinstance(argument, numbers.Real):
        if size in (2, 4, 8) and (parameter.type.is_float or parameter.type.name.startswith("b")):
            return np.array(argument, f"f{size}").tobytes()
    elif len(bytes(argument)) == size:
        return bytes(argument)
    raise BadLaunch(f"{argument!r} does not fit {parameter.name}, a .{parameter.type.name} parameter of {size} bytes")


def _allocate(variable, data):
    storage = np.zeros(variable.size + variable.alignment, np.uint8)
    buffer = storage[-storage.ctypes.data % variable.alignment :][: variable.size]
    buffer[: len(data)] = np.frombuffer(data, np.uint8)
    return buffer
