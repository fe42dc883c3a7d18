"""Calls on arrays in a GPU's memory."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from ..errors import EinopsError, EinopsTypeError
from ..interop import is_on_gpu
from ..interop.cuda import adopt, kind_of
from ..ir.types import Buffer
from ..passes.pipeline import optimize
from ..runtime.admission import obstacle_to_kernels
from ..runtime.device_executable import DeviceExecutable, device_kernels
from ..runtime.devices import CudaError, DeviceView, Memory, cuda
from ..runtime.queues import Queue, copying, table_of
from . import arguments
from .lending import is_gpu_tensor, run_on_gpu_tensors
from .overlaps import crowded
from .routine import Routine


class DeviceRunner:
    """Enqueues a program on the stream of its arguments. Its kernels are loaded on a device at the first call there."""

    def __init__(self, routine: Routine) -> None:
        self._routine = routine.stored(cuda().ALIGNMENT)
        self._program = optimize(self._routine.program, cuda().schedule, cuda().ALIGNMENT)
        self._loaded: dict[int, tuple[DeviceExecutable, list[Memory]]] = {}
        device_kernels(self._program)  # which refuses a library call
        for output in self._program.outputs:
            if output not in self._program.inputs and output != Buffer.dense(output.name, output.type, output.align):
                raise EinopsError(f"a GPU's results are in C order, and %{output.name} is not")

    def __call__(self, leaves: Sequence[Any]) -> Sequence[Any]:
        has_tensors = any(map(is_gpu_tensor, leaves))
        return run_on_gpu_tensors(self._routine, self._run, leaves) if has_tensors else self._run(leaves)

    def _run(self, leaves: Sequence[Any]) -> Sequence[Any]:
        routine, program = self._routine, self._program
        given = [self._pieces(*entry) for entry in zip(leaves, program.inputs, routine.labels)]
        changed = [pieces[0] for pieces, buffer in zip(given, program.inputs) if routine.is_changed(buffer)]
        queue, *others = _queues([x for pieces in given for x, _, _ in pieces], [x for x, _, _ in changed])
        views = [[_checked_view(queue, *piece) for piece in pieces] for pieces in given]
        near = _crowded([view for pieces in views for view in pieces if view]) if changed else []
        for x, _, label in changed:
            view = queue.view(x)
            sharing = sum(map(view.may_overlap, near))
            arguments.check_changeable(view.writable, sharing > 1 or view.may_overlap_itself, label)
        with queue, ExitStack() as stack:
            for other in others:
                stack.enter_context(other)
            placed = [[_placed(queue, *p, view) for p, view in zip(pieces, seen)] for pieces, seen in zip(given, views)]
            executable, constants = self._load(queue)
            addresses = [
                table_of(queue, [x.address for x in pieces]) if buffer.listed else pieces[0].address
                for buffer, pieces in zip(program.inputs, placed)
            ]
            addresses += [memory.address for memory in constants]
            fresh = {x.name: _empty(queue, x, given) for x in routine.parameters[len(routine.inputs) :]}
            addresses += [
                queue.view(fresh[x.name]).address if x.name in fresh else queue.scratch(x.type.nbytes or 1)
                for x in program.outputs
                if not routine.is_changed(x)
            ]
            executable.run(addresses, queue.stream, queue.scratch)
            for buffer, pieces, seen in zip(program.inputs, placed, views):
                if routine.is_changed(buffer) and seen[0] and pieces[0] is not seen[0]:
                    _copy(queue, pieces[0], seen[0])
        arrays = {buffer.name: x for buffer, x in zip(program.inputs, leaves)}
        arrays |= {name: queue.returned(x) for name, x in fresh.items()}
        return [arrays[output.name] for output in routine.program.outputs[: routine.returned]]

    def _pieces(self, x: Any, buffer: Buffer, label: str) -> list[tuple[Any, Buffer, str]]:
        """Only a number may come from the host."""
        layout = arguments.piece_of(buffer) if buffer.listed else buffer
        pieces = []
        for piece, name in arguments.pieces_of(x, buffer, label) if buffer.listed else [(x, label)]:
            is_number = _is_on_host(piece) and not piece.ndim
            if not is_on_gpu(piece) and (not is_number or self._routine.is_changed(buffer)):
                raise EinopsTypeError(f"{name} is not on a GPU, and this program was compiled for cuda")
            pieces.append((piece if is_number else adopt(piece), layout, name))
        return pieces

    def _load(self, queue: Queue) -> tuple[DeviceExecutable, list[Memory]]:
        """The kernels and the constants, on the queue's device."""
        if queue.ordinal not in self._loaded:
            device, constants = queue.device, []
            for x in self._routine.constants:
                constants.append(memory := device.allocate(x.nbytes or 1, queue.stream))
                memory.exported = True  # later calls read it on any stream
                device.upload(memory.address, x.tobytes() or b"\0", queue.stream)
            if constants:
                device.synchronize(queue.stream)
            self._loaded.setdefault(queue.ordinal, (DeviceExecutable(device, self._program), constants))
        return self._loaded[queue.ordinal]


def _is_on_host(x: Any) -> bool:
    return isinstance(x, (np.ndarray, np.generic))


def _crowded(views: Sequence[DeviceView]) -> list[DeviceView]:
    return [views[n] for n in crowded((x.address + x.span[0], x.address + x.span[1]) for x in views)]


def _queues(given: Sequence[Any], changed: Sequence[Any]) -> list[Queue]:
    """The first takes the work. There is one for each array that changes, since a queue tells its library of one."""
    arrays = [x for x in given if not _is_on_host(x)]
    if len(set(map(kind_of, arrays))) != 1:
        raise EinopsTypeError("a program for cuda needs at least one GPU array, and all from one array library")
    queues = []
    for out in changed or [None]:
        if not (queue := kind_of(arrays[0]).for_arrays(arrays, out)):
            raise EinopsTypeError("no kernel takes arrays that are empty, on two devices, traced or need gradients")
        queues.append(queue)
    if obstacle := obstacle_to_kernels(queues[0]):
        raise CudaError(f"einc cannot run a CUDA kernel: {obstacle}")
    return queues


def _checked_view(queue: Queue, x: Any, buffer: Buffer, label: str) -> DeviceView | None:
    """None for a number on the host."""
    view = None if _is_on_host(x) else queue.view(x)
    arguments.check_shape((view or x).shape, buffer, label)
    arguments.check_dtype((view or x).dtype, buffer, label)
    return view


def _placed(queue: Queue, x: Any, buffer: Buffer, label: str, view: DeviceView | None) -> DeviceView:
    """The array itself if it has the layout and the alignment that the kernels were planned for, or else a copy."""
    if view and arguments.has_layout(view.strides, view.dtype, buffer) and view.address % buffer.align == 0:
        return view
    if view and not arguments.has_layout(view.strides, view.dtype, buffer):
        arguments.check_copyable(view.strides, buffer, label)
    (low, high), dtype = buffer.span, arguments.element_type(buffer, [(view or x).dtype])
    lead = -low + low % buffer.align
    copy = DeviceView(queue.ordinal, queue.scratch(lead + high or 1) + lead, buffer.type.shape, buffer.strides, dtype)
    if not view:
        queue.device.upload(copy.address, np.asarray(x, dtype).tobytes(), queue.stream)
    elif arguments.has_layout(view.strides, view.dtype, buffer) and view.may_overlap_itself:
        raw = DeviceView(queue.ordinal, 0, (high - low,), (1,), np.dtype(np.uint8))
        _copy(queue, raw._replace(address=view.address + low), raw._replace(address=copy.address + low))
    else:
        _copy(queue, view, copy)
    return copy


def _copy(queue: Queue, source: DeviceView, target: DeviceView) -> None:
    if source.nbytes:
        queue.run_apart("copy", copying, [source], target, moves=source.dtype == target.dtype)


def _empty(queue: Queue, buffer: Buffer, given: Sequence[Sequence[tuple[Any, Buffer, str]]]) -> Any:
    if buffer.type.dtype.kind == "bits":  # only the library has a name for what was moved
        for x, layout, _ in (piece for pieces in given for piece in pieces):
            if layout.type.dtype == buffer.type.dtype and not _is_on_host(x):
                return queue.empty(buffer.type.shape, x.dtype)
    return queue.empty_of(buffer.type.shape, buffer.type.dtype.numpy)
