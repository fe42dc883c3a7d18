"""The seam between tensors and what runs them. Computations pass through `run`, and reads through `read`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from ..errors import EinopsValueError, brief
from ..ir.memory import Array, address_of
from ..locks import late
from .cpu import CPU
from .primitives import Copy, Primitive, Scatter
from .replay import abandon, replayed
from .storage import repeats_addresses

if TYPE_CHECKING:
    from .tensor import Tensor


class Engine(Protocol):
    """A device, or a tracer. A tensor on the CPU with no dimensions can be an operand of any."""

    #: What `Tensor.device` gives.
    device: str

    def run(self, primitive: Primitive, operands: Sequence[Tensor], out: Tensor | None) -> Sequence[Tensor]:
        """Each result in fresh storage, in C order, or the one result in `out`. `primitives.results_of` builds them.

        An operand either is `out` itself or does not overlap it, and no two elements of `out` have one address.
        """

    def download(self, x: Tensor, reason: str) -> Array:
        """The elements as a NumPy array. A tracer has none, and names `reason` in its error."""

    def upload(self, array: Array) -> Tensor:
        """A tensor with the elements of an array, which it may keep."""


class Recorder(Engine, Protocol):
    """A tracer. Indexing by a traced integer cannot give a view, so it follows what becomes of the copy."""

    def note_selected(self, x: Tensor, key: Any, result: Tensor) -> None: ...

    def note_assigned(self, x: Tensor, value: Any) -> None: ...


#: While this is set, it takes every computation, whatever the device of the operands.
recorder: ContextVar[Recorder | None] = ContextVar("recorder", default=None)


def engine_for(device: Any) -> Engine:
    """From "cpu", "cuda", "cuda:N" or a torch device. None is the CPU."""
    name = "cpu" if device is None else str(device)
    if name == "cpu":
        return CPU
    if not re.fullmatch(r"cuda(:[0-9]{1,4})?", name):
        raise EinopsValueError(f"a device is 'cpu', 'cuda' or 'cuda:N', not {brief(repr(device))}")
    engine: Engine = late("einc.tensors.cuda").engine_on(int(name.partition(":")[2] or 0))
    return engine


@replayed
def compute(primitive: Primitive, *operands: Tensor, engine: Engine = CPU) -> Tensor:
    """One fresh result. `engine` is for a primitive whose operands do not place it."""
    return (recorder.get() or _engine_of(operands, engine)).run(primitive, operands, None)[0]


@replayed
def run(primitive: Primitive, operands: Sequence[Tensor], out: Tensor | None = None) -> Sequence[Tensor]:
    """Compute, or record. Autograd sees none of it."""
    if out is None:
        return (recorder.get() or _engine_of(operands, CPU)).run(primitive, operands, None)
    check_writable(out)
    engine = out._storage.engine
    if recorder.get() is None and _engine_of(operands, engine) is not engine:
        raise EinopsValueError(f"a tensor on {engine.device} cannot take values from another device. Use `to`.")
    # A scatter writes other elements than the ones that it reads.
    in_step = 1 if isinstance(primitive, Scatter) else len(operands)
    operands = [out if n < in_step and is_same_view(x, out) else _apart(x, out) for n, x in enumerate(operands)]
    results = (recorder.get() or engine).run(primitive, operands, out)
    out._storage.version += 1
    return results


def read(x: Tensor, reason: str) -> Array:
    """The elements, for a result that depends on them. On the CPU this is the tensor's own memory."""
    return x._storage.engine.download(x, reason)


def check_writable(x: Tensor) -> None:
    if not x._array.flags.writeable:
        raise EinopsValueError("this tensor shares the memory of a read-only array. Write to a clone of it.")
    if repeats_addresses(x._array):
        raise EinopsValueError(
            "several elements of this tensor have one address, as after expand or unfold. Write to a clone of it."
        )


def is_same_view(x: Tensor, other: Tensor) -> bool:
    a, b = x._array, other._array
    if x is other or x._storage is not other._storage:
        return x is other
    if is_same := a is b or (a.shape == b.shape and a.strides == b.strides and address_of(a) == address_of(b)):
        abandon()
    return is_same


def _apart(x: Tensor, out: Tensor) -> Tensor:
    if x._storage.engine is out._storage.engine and np.may_share_memory(x._array, out._array):
        abandon()
        return compute(Copy(), x)
    return x


def _engine_of(operands: Sequence[Tensor], engine: Engine) -> Engine:
    for x in operands:
        if engine is CPU:
            engine = x._storage.engine
    if engine is not CPU and any(x._storage.engine not in (engine, engine if x._array.ndim else CPU) for x in operands):
        devices = sorted({engine.device, *(x.device for x in operands)})
        raise EinopsValueError(f"the operands are on different devices: {' and '.join(devices)}. Move them with `to`.")
    return engine
