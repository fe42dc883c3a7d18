"""One run of a function on traced tensors: its program, and where each of its results comes from."""

import gc
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..api.trees import Tree, flatten, paths, unflatten
from ..errors import EinopsTypeError
from ..ir import tensors as ir
from ..ir.index import fresh_variables
from ..ir.memory import address_of
from ..ir.tensors import TensorProgram, Value
from ..ir.types import Buffer, Shape
from ..passes.merge_duplicates import merge_duplicates
from ..tensors import Tensor, engines
from ..tensors.dtypes import is_inexact
from .arguments import Argument, Static
from .arrays import TracedArray
from .kinds import as_tensor, is_array
from .numbers import Number
from .tracer import TracedStorage, Tracer, is_traced


class Computed(NamedTuple):
    """One of the program's results."""

    number: int


class Viewed(NamedTuple):
    """A window on one of the arguments. The strides, and the offset from its first element, are in bytes."""

    argument: int
    shape: Shape
    strides: Shape
    offset: int


@dataclass(frozen=True, slots=True)
class Trace:
    #: Its inputs are the arguments and then the captured tensors. Its results are the computed ones, then the
    #: bounds checks, and then the new contents of the arguments that are changed.
    program: TensorProgram
    captured: Sequence[Tensor]
    #: The numbers of the arguments that the function changes in place. Its own order spares the most copies.
    changed: Sequence[int]
    #: The function's result, taken apart.
    leaves: Sequence[Computed | Viewed | Static]
    tree: Tree
    #: Whether all that it returns shares memory with its arguments. The program cannot tell a view from a copy.
    returns_views: bool
    #: See `Tracer`.
    unseen_no_grad: str

    @property
    def is_random(self) -> bool:
        """Whether a second run would give other values."""
        return any(isinstance(value.op, ir.Call) and not value.operands for value in self.program.values())


def trace(
    function: Callable[..., Any],
    tree: Tree,
    leaves: Sequence[Argument | Static],
    names: Sequence[str],
    device: str,
    *,
    is_detached: bool = False,
    is_torch_recording: bool = False,
) -> Trace:
    """`tree` is that of `(args, kwargs)`, and `names` has a name for each leaf.

    A program that `is_detached` is all that its user gets, so it computes even the results that are views.
    """
    tracer = Tracer(device, is_detached=is_detached, is_torch_recording=is_torch_recording)
    given = [_stand_in(tracer, leaf, name) for leaf, name in zip(leaves, names)]
    arguments = [x for x, leaf in zip(given, leaves) if isinstance(leaf, Argument)]
    positional, keywords = unflatten(tree, given)
    token = engines.recorder.set(tracer)
    try:
        returned, result_tree = flatten(function(*positional, **keywords))
        results: list[Value] = []
        sources = [_source(x, tracer, () if is_detached else arguments, results) for x in returned]
        tracer.check_hazards()
    finally:
        engines.recorder.reset(token)
        tracer.is_open = False

    results += _distinct(tracer.checks)
    taken = [buffer.name for buffer in tracer.inputs]
    fresh = fresh_variables(["out"] * len(results), [0] * len(results), taken)
    outputs = [Buffer.dense(variable.name, result.type) for variable, result in zip(fresh, results)]
    numbers = {x._storage: n for n, x in enumerate(arguments)}
    changed = [numbers[storage] for storage in tracer.written if storage in numbers]
    for n in changed:
        storage = arguments[n]._storage
        assert isinstance(storage, TracedStorage)
        results.append(storage.value)
        outputs.append(tracer.inputs[n])
    program = TensorProgram(tuple(tracer.inputs), tuple(results), tuple(outputs))
    returns_views = all(isinstance(x, Tensor) and x._storage in numbers for x in returned)
    return Trace(program, tracer.captured, changed, sources, result_tree, returns_views, tracer.unseen_no_grad)


def _distinct(checks: Sequence[Value]) -> Iterable[Value]:
    """`x[n] += 1` checks its position twice, and each check that stays is a result, which costs a kernel."""
    merged = merge_duplicates(TensorProgram((), tuple(checks))).results
    return dict(zip(merged, checks)).values()


def _stand_in(tracer: Tracer, leaf: Argument | Static, name: str) -> Any:
    if isinstance(leaf, Static):
        return leaf.value
    x = tracer.argument(name, leaf.shape, leaf.strides, leaf.dtype)
    if leaf.kind == "number":
        return Number.of(x)
    if leaf.kind != "tensor":
        return TracedArray.of(x, is_scalar=leaf.kind == "scalar")
    x._grad = tracer.unknown_gradient(x) if is_inexact(x.dtype) else None
    return x


def _source(x: Any, tracer: Tracer, arguments: Sequence[Tensor], results: list[Value]) -> Computed | Viewed | Static:
    """Only a view of an argument shares memory with anything, and that is where the eager function's would."""
    if not is_array(x):
        if any(map(is_traced, flatten(gc.get_referents(x))[0])):
            raise EinopsTypeError(
                f"a jitted function returns its arrays in tuples, lists and dicts, not in a {type(x).__name__}"
            )
        return Static(x)
    x = as_tensor(x) if not isinstance(x, Tensor) else x
    for number, argument in enumerate(arguments):
        if x._storage is argument._storage:
            offset = address_of(x._array) - address_of(argument._array) if x.size else 0
            return Viewed(number, x.shape, x._array.strides, offset)
    results.append(tracer.value_of(x))
    return Computed(len(results) - 1)


def leaf_names(tree: Tree, parameters: Sequence[str]) -> list[str]:
    """A name for each leaf of `(args, kwargs)` that the IR can print, such as `weights_bias`."""
    assert tree and tree.children[0] and tree.children[1]
    positional, keywords = tree.children[0], tree.children[1]
    roots = [*(parameters[n] if n < len(parameters) else "x" for n in range(len(positional.children))), *keywords.keys]
    found = (path for root, child in zip(roots, positional.children + keywords.children) for path in paths(child, root))
    return ["_".join(re.findall(r"\w+", path, re.ASCII))[:40] or "x" for path in found]
