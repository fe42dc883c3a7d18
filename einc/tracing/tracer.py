"""The engine that computes nothing, and writes down what it is asked for as tensor IR.

A storage holds the value that it has now. A write through any view gives it a new one, so every
other view sees the change, and the program stays pure.
"""

import sys
from collections.abc import Sequence
from itertools import count
from typing import Any

import numpy as np

from ..errors import EinopsError, EinopsValueError
from ..ir import tensors as ir
from ..ir.memory import Array, address_of, describe
from ..ir.tensors import Value
from ..ir.types import Buffer, Shape, TensorType, bits_of, dense_strides
from ..tensors import Tensor, graph
from ..tensors.cpu import wrap
from ..tensors.dtypes import element_type
from ..tensors.primitives import CheckBounds, Primitive, results_of
from ..tensors.storage import Layout, Storage, byte_offset, reach, restrided
from . import strides
from .hazards import BY_INTEGER, Capture, Cause, Excerpt, user_line
from .strides import Strided


class NeedsAutograd(BaseException):
    """The function uses a tensor from outside that requires grad, which only its eager form can follow."""


class TracedStorage(Storage):
    __slots__ = ("base", "engine", "is_weak", "value")

    #: Where `value` lies.
    base: Strided
    value: Value


class Tracer:
    """See `einc.tensors.engines.Recorder`."""

    def __init__(self, device: str, *, is_detached: bool, is_torch_recording: bool) -> None:
        """A program that `is_detached` will be used apart from the function, and what it captures will be copied."""
        self.device, self.is_open, self._is_detached = device, True, is_detached
        self._watches_autograd = graph.is_recording.get() and not is_detached
        self._is_torch_recording = is_torch_recording
        #: The first line that ran under a `torch.no_grad` of the function's own, which einc's autograd does not see.
        self.unseen_no_grad = ""
        self.inputs: list[Buffer] = []
        #: The tensors that the function found elsewhere than in its arguments. Their inputs come last.
        self.captured: list[Tensor] = []
        #: Values that nothing reads, and that raise if a position is out of bounds.
        self.checks: list[Value] = []
        #: The storages that have changed, in the order of their last writes.
        self.written: dict[Storage, None] = {}
        self._captures: dict[tuple[object, ...], Value] = {}
        self._watched: dict[tuple[object, ...], Capture] = {}
        self._excerpts: dict[Storage, Excerpt] = {}
        self._gradients: set[Storage] = set()

    def argument(self, name: str, shape: Shape, steps: Shape, dtype: np.dtype[Any]) -> Tensor:
        """A new input. `steps` are its strides in bytes, so that it can be viewed wherever the real one can."""
        return self._tensor(self._input(name, shape, steps, dtype), steps)

    def unknown_gradient(self, x: Tensor) -> Tensor:
        """An argument's `grad`, which raises when it is used. With None, an optimizer would quietly skip its step."""
        gradient = self._tensor(ir.fill(TensorType(element_type(x.dtype), x.shape), 0))
        self._gradients.add(gradient._storage)
        return gradient

    def run(self, primitive: Primitive, operands: Sequence[Tensor], out: Tensor | None) -> Sequence[Tensor]:
        if not self.is_open:
            raise _escaped()
        if self._is_torch_recording and graph.is_recording.get() and not sys.modules["torch"].is_grad_enabled():
            self.unseen_no_grad = self.unseen_no_grad or user_line()
        values = [self.value_of(x) for x in operands]
        if out is not None:
            self._write(out, results_of(primitive, values, TensorType(element_type(out.dtype), out.shape))[0])
            return [out]
        results = results_of(primitive, values)
        if isinstance(primitive, CheckBounds) and not _cannot_reach(operands[0].dtype, primitive.size):
            self.checks += results
        return [self._tensor(value) for value in results]

    def upload(self, array: Array) -> Tensor:
        """A constant of the function's own making, which it may go on to change."""
        if array.size != 1:
            return self._tensor(self.value_of(wrap(array)))
        dtype = element_type(array.dtype)
        return self._tensor(ir.fill(TensorType(dtype, array.shape), bits_of(array, dtype)))

    def download(self, x: Tensor, reason: str) -> Array:
        if not self.is_open:
            raise _escaped()
        is_number = x._storage.is_weak
        subject = "a number among its arguments" if is_number else "a traced tensor"
        advice = (
            "Name that argument in static_argnames." if is_number else "Use xp.where, or do this outside the function."
        )
        raise EinopsError(
            f"{reason} needs the value of {subject}, which einc.jit does not know.\n{user_line()}\n{advice}"
        )

    def note_selected(self, x: Tensor, key: Any, result: Tensor) -> None:
        if all(map(_gives_view, key if isinstance(key, tuple) else (key,))):
            self.note_excerpt(x, result, BY_INTEGER)

    def note_excerpt(self, whole: Tensor, part: Tensor, cause: Cause) -> None:
        self._excerpts[part._storage] = Excerpt.of(whole, part, cause)

    def note_assigned(self, x: Tensor, value: Any) -> None:
        """This is how `x[n] += 1` ends."""
        excerpt = self._excerpts.get(value._storage) if isinstance(value, Tensor) else None
        if excerpt and excerpt.whole is x._storage:
            excerpt.versions = excerpt.whole.version, excerpt.part.version

    def check_hazards(self) -> None:
        for capture in self._watched.values():
            capture.check()
        for excerpt in self._excerpts.values():
            excerpt.check_stored()

    def value_of(self, x: Tensor) -> Value:
        storage = x._storage
        if not isinstance(storage, TracedStorage):
            return self._capture(x)
        self._check_known(storage)
        if storage in self._excerpts:
            self._excerpts[storage].check_current()
        return strides.read(storage.value, storage.base, _window(x._array, storage))

    def _write(self, target: Tensor, value: Value) -> None:
        storage = target._storage
        if not isinstance(storage, TracedStorage):
            headline = "under einc.jit a function can change its arguments and its own tensors, and no others."
            advice = "Pass this tensor as an argument, or make it in the function with einc.xp."
            raise EinopsValueError(f"{headline}\n{user_line()}\n{advice}")
        self._check_known(storage)
        storage.value = strides.write(storage.value, storage.base, _window(target._array, storage), value)
        self.written[storage] = self.written.pop(storage, None)

    def _check_known(self, storage: TracedStorage) -> None:
        if storage.engine is not self:
            raise _escaped()
        if storage in self._gradients:
            advice = "Pass it as another argument, or use einc.grad."
            raise EinopsError(f"einc.jit does not know the grad of an argument.\n{user_line()}\n{advice}")

    def _capture(self, x: Tensor) -> Value:
        if self._watches_autograd and x.requires_grad and graph.is_recording.get():
            raise NeedsAutograd
        if x.device not in (self.device, "cpu") and not self._is_detached:
            raise EinopsValueError(
                f"the arguments are on {self.device}, but this tensor is on {x.device}.\n{user_line()}"
            )
        array = x._array
        key = x.device, address_of(array), array.shape, array.strides, array.dtype
        if key not in self._captures:
            self._captures[key] = self._input("captured", array.shape, array.strides, array.dtype)
            self.captured.append(x)
            if x.device == "cpu":
                self._watched[key] = Capture(array)
        elif key in self._watched:
            self._watched[key].check()
        return self._captures[key]

    def _input(self, name: str, shape: Shape, steps: Shape, dtype: np.dtype[Any]) -> Value:
        taken = {buffer.name for buffer in self.inputs}
        name = next(new for n in count() if (new := f"{name}_{n}" if n else name) not in taken)
        self.inputs.append(describe(name, shape, steps, dtype, opaque=False))
        return ir.read(self.inputs[-1])

    def _tensor(self, value: Value, steps: Shape | None = None) -> Tensor:
        """A tensor on a new storage, which holds the value in C order or with these strides."""
        shape, dtype = value.type.shape, value.type.dtype.numpy
        steps = dense_strides(shape, dtype.itemsize) if steps is None else steps
        low, high = reach(shape, steps) if value.type.size else (0, 0)
        storage = TracedStorage(Layout.dense(((high - low) // dtype.itemsize + 1,), dtype))
        array = restrided(storage.root, storage, shape, steps, -low)
        storage.engine, storage.is_weak, storage.value, storage.base = self, False, value, _window(array, storage)
        return graph.assemble(array, storage)


def _cannot_reach(dtype: np.dtype[Any], size: int) -> bool:
    """Whether every number of this type is a position in an axis of this size, as a byte is in a table of 256."""
    return dtype.kind == "u" and np.iinfo(dtype).max < size


def _gives_view(part: Any) -> bool:
    """Whether this part of a key does, or stands for an integer, which would."""
    if isinstance(part, Tensor):
        return part._storage.is_weak or getattr(part, "is_scalar", False)
    return not isinstance(part, (np.ndarray, list, tuple, range, bool))


def is_traced(x: Any) -> bool:
    return isinstance(x, Tensor) and isinstance(x._storage, TracedStorage)


def _window(array: Array, storage: Storage) -> Strided:
    size = array.itemsize
    return Strided(array.shape, tuple(stride // size for stride in array.strides), byte_offset(array, storage) // size)


def _escaped() -> EinopsError:
    return EinopsError("this tensor was traced by einc.jit and has no elements. Return it from the function instead.")
