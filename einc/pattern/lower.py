"""The passes of the pattern level, and its verifier."""

from dataclasses import replace

from ..errors import EinopsError, EinopsTypeError, EinopsValueError
from ..ir import tensors
from ..ir.patterns import Pattern, PatternProgram
from ..ir.scalars import REDUCTIONS
from ..ir.tensors import TensorProgram, Value
from ..ir.types import DType
from ..ir.verifier import verify_buffers
from . import einsum, ellipsis
from .check import check, check_operation
from .parse import checked_side
from .recipe import Misfit, Recipe, explain_misfit, make_chain, make_recipe, solve


def verify_pattern_program(program: PatternProgram) -> None:
    verify_buffers([*program.inputs, *filter(None, [program.output])])
    for side in (*program.pattern.inputs, program.pattern.output):
        checked_side(side, program.pattern.text)
    if program.operation != "einsum":
        check_operation(program.operation)
    check(program.pattern, program.operation, program.sizes)
    solve_sizes(program)


def expand_ellipsis(program: PatternProgram) -> PatternProgram:
    """Replace each ellipsis with named axes."""
    ranks = [len(buffer.type.shape) for buffer in program.inputs]
    return replace(program, pattern=ellipsis.expand_ellipsis(program.pattern, ranks))


def solve_sizes(program: PatternProgram) -> PatternProgram:
    """Find the length of every named axis."""
    program = expand_ellipsis(program)
    if program.operation == "einsum":
        shapes = [buffer.type.shape for buffer in program.inputs]
        return replace(program, sizes=einsum.solve(program.pattern, shapes, program.sizes))
    recipe, sizes = solved_recipe(program)
    return replace(program, sizes={name: size for name, size in zip(recipe.names, sizes) if name})


def lower_pattern(program: PatternProgram) -> TensorProgram:
    """Spell the pattern out as reshapes, transposes, reductions and broadcasts."""
    program = expand_ellipsis(program)
    result = einsum.lower(solve_sizes(program)) if program.operation == "einsum" else _lower_single(program)
    return TensorProgram.of(program.inputs, result, program.output)


def solved_recipe(program: PatternProgram) -> tuple[Recipe, list[int]]:
    recipe, shape = make_recipe(program.pattern, program.operation), program.inputs[0].type.shape
    try:
        return recipe, solve(recipe, shape, program.sizes)
    except Misfit as error:
        raise explain_misfit(error, program.pattern, shape, program.sizes) from None


def reduces(operation: str, recipe: Recipe) -> bool:
    """Whether the operation applies its reduction. einops skips its own where no axis disappears."""
    return bool(recipe.reduced) or (operation in REDUCTIONS and not REDUCTIONS[operation].in_einops)


def empty_reduction(pattern: Pattern, operation: str, recipe: Recipe, sizes: list[int]) -> EinopsError | None:
    """The error for a reduction that has no value because one of its axes is empty."""
    empty = [pattern.inputs[0].axes[axis] for axis in recipe.reduced if sizes[axis] == 0]
    if not empty or operation not in REDUCTIONS or not REDUCTIONS[operation].needs_elements:
        return None
    headline = f"zero-size array to reduction operation {operation} which has no identity"
    advice = f"Axis {empty[0].name} has length 0. Keep it in the result, or handle the empty case first."
    return pattern.error(headline, *empty, advice=advice, kind=EinopsValueError)


def refused_dtype(pattern: Pattern, operation: str, dtype: DType) -> EinopsError:
    advice = "Convert the array to a dtype that it supports."
    elements = "that are not plain numbers" if dtype.kind == "bits" else f"of type {dtype}"
    return pattern.error(f"{operation} has no kernel for elements {elements}", advice=advice, kind=EinopsTypeError)


def _lower_single(program: PatternProgram) -> Value:
    recipe, sizes = solved_recipe(program)
    chain, names = make_chain(recipe, sizes), recipe.names
    x = tensors.reshape(tensors.read(program.inputs[0]), chain.split, names[: len(chain.split)])
    if reduces(program.operation, recipe):
        reduction = REDUCTIONS[program.operation]
        if error := empty_reduction(program.pattern, program.operation, recipe, sizes):
            raise error
        if not reduction.result_type(x.type.dtype):
            raise refused_dtype(program.pattern, program.operation, x.type.dtype)
        x = tensors.reduce(x, reduction, recipe.reduced)
    survivors = sorted(recipe.kept)
    x = tensors.transpose(x, [survivors.index(axis) for axis in recipe.kept])
    if recipe.added:
        x = tensors.reshape(x, chain.spread, [names[axis] for group in recipe.merge for axis in group])
        x = tensors.broadcast(x, chain.stretched)
    return tensors.reshape(x, chain.merged, [names[group[0]] if len(group) == 1 else "" for group in recipe.merge])
