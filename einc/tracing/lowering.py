"""A function traced for `Lowered`, whose program is used apart from it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from ..api.lowering import Lowered, Passes, Spec
from ..api.solved import why_too_large
from ..api.trees import Tree, flatten, unflatten
from ..embedding.routine import Routine
from ..errors import EinopsTypeError, EinopsValueError
from ..ir.tensors import Input, base_of
from ..ir.types import dense_strides
from ..runtime import registry
from ..tensors.dtypes import element_type
from . import arguments
from .arguments import Argument, Static
from .strides import Strided
from .traces import trace


def lower(
    function: Callable[..., Any], tree: Tree, leaves: Sequence[Any], names: Sequence[str], target: str, passes: Passes
) -> Lowered:
    described = [_of_spec(x) if isinstance(x, Spec) else arguments.described(x, arguments.as_tensor(x)) for x in leaves]
    traced = trace(function, tree, described, names, "cpu", is_detached=True)
    if other := [leaf.value for leaf in traced.leaves if isinstance(leaf, Static)]:
        raise EinopsTypeError(f"a lowered function returns arrays alone, not a {type(other[0]).__name__}")
    program = Routine.of(traced.program, None, None).aligned(registry.alignment(target)).program
    if traced.returns_views and all(isinstance(base_of(x).op, Input) for x in program.results) and not traced.changed:
        program = replace(program, outputs=())
    constants = [x.detach().cpu().numpy() for x in traced.captured]
    given = _without_statics(tree, described)
    return Lowered(program, target, arguments=given, results=traced.tree, passes=passes, constants=constants)


def _of_spec(spec: Spec) -> Argument:
    size = element_type(spec.dtype).itemsize
    if problem := why_too_large(spec.shape, size):
        raise EinopsValueError(problem)
    strides = dense_strides(spec.shape) if spec.strides is None else spec.strides
    if 0 not in spec.shape and not Strided(spec.shape, strides, 0).is_nested:
        raise EinopsValueError(f"the dimensions of {spec} interleave, so a function needs a copy of such an array")
    return Argument(spec.shape, tuple(stride * size for stride in strides), spec.dtype, "array")


def _without_statics(tree: Tree, leaves: Sequence[Argument | Static]) -> Tree:
    """The compiled function does not take what its code has built in."""
    positional, keywords = unflatten(tree, [x if isinstance(x, Static) else ... for x in leaves])
    kept = [x for x in positional if not isinstance(x, Static)]
    leaves, tree = flatten((tuple(kept), {name: x for name, x in keywords.items() if not isinstance(x, Static)}))
    if other := [leaf.value for leaf in leaves if isinstance(leaf, Static)]:
        raise EinopsTypeError(f"to be lowered, a function must take a {type(other[0]).__name__} as a static argument")
    return tree
