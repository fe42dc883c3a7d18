"""A pattern on a Dask array: the same pattern on each chunk, by einc's kernels, wherever that chunk is.

    split       give each axis a dimension. A chunk must be a box in the axes of its group
    reduce      only where reduced axes span chunks: one partial result for each chunk, and then a tree
    finish      the rest of the pattern, in one pass over each chunk. The axes of a group must again form boxes

Dask's `rechunk` runs only where chunks are no such boxes.
"""

from collections.abc import Sequence
from functools import partial
from itertools import product
from math import prod
from typing import Any

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph

from ..errors import EinopsValueError
from ..interop import adapter_for
from ..ir.types import dtype_of
from ..pattern.check import CALLABLE
from ..runtime.teams import Team, working_with
from . import patterns
from .copies import deliver
from .foreign import reduce_last
from .solved import Solved, plain_sizes

#: The lengths of the chunks along one dimension, as Dask gives them.
Cuts = tuple[int, ...]
Groups = Sequence[Sequence[int]]

#: These reduce a chunk to a partial result, and the partial results to the whole. Dask has its own for the others.
_ASSOCIATIVE = ("min", "max", "sum", "mean", "prod", "any", "all", "logsumexp", "nansum", "nanmin", "nanmax")


def apply(x: Any, pattern: str, how: Any, sizes: dict[str, Any], copy: bool | None, out: Any) -> Any:
    if copy is not None and not copy:
        raise EinopsValueError("a Dask array has no memory to view, so copy cannot be False")
    given = plain_sizes(pattern, sizes)
    solved = Solved.of(pattern, CALLABLE if callable(how) else how, given, adapter_for(x).shape(x))
    solved.check_fits(x.dtype.itemsize)
    if solved.recipe.split == solved.recipe.merge and not solved.reduces:
        return deliver(x.copy() if copy else x, out)
    if 0 in x.shape:
        return deliver(da.asarray(patterns.run(np.empty(x.shape, x.dtype), pattern, how, given)), out)
    return deliver(_lazily(x, solved, how), out)


def _lazily(x: Any, solved: Solved, how: Any) -> Any:
    recipe, sizes = solved.recipe, solved.sizes
    axes = [axis for group in recipe.split for axis in group]
    x = _split(x, recipe.split, sizes)
    operation = "repeat" if recipe.added else how if solved.reduces else "rearrange"
    if solved.reduces and (callable(how) or any(x.numblocks[axis] > 1 for axis in recipe.reduced)):
        x, axes = x.transpose(recipe.kept + recipe.reduced), list(recipe.kept)
        last = tuple(range(len(axes), x.ndim))
        x, operation = how(x, last) if callable(how) else _tree(x, solved.text, how, len(last)), "rearrange"
    return _finish(x, axes, recipe.merge, sizes, operation)


def _split(x: Any, groups: Groups, sizes: Sequence[int]) -> Any:
    if all(len(group) == 1 for group in groups):
        return x
    cuts = [_split_cuts(own, [sizes[axis] for axis in group]) for own, group in zip(x.chunks, groups)]
    x = x.rechunk(tuple(map(_merged_cuts, cuts)))
    chunks = tuple(axis_cuts for group_cuts in cuts for axis_cuts in group_cuts)
    places = product(*map(range, x.numblocks))  # both grids list the same chunks in the same order
    tasks = [(partial(_reshaped, shape=shape), (x.name, *place)) for shape, place in zip(product(*chunks), places)]
    return _array("split", x, tasks, chunks, x.dtype)


def _split_cuts(cuts: Cuts, lengths: Sequence[int]) -> list[Cuts]:
    """The cuts of each axis of a group: those that the dimension has, if they make boxes, and else ones as long."""
    for cut_axis in range(len(lengths)):
        outer, inner = prod(lengths[:cut_axis]), prod(lengths[cut_axis + 1 :])
        own = tuple(length // inner for length in cuts[: len(cuts) // outer])
        found = _boxes(lengths, cut_axis, own)
        if len(cuts) >= outer and 0 not in own and _merged_cuts(found) == cuts:
            return found
    return _boxes_of_volume(lengths, max(cuts))


def _boxes(lengths: Sequence[int], cut_axis: int, cuts: Cuts) -> list[Cuts]:
    """A box is unbroken in its group if the axes before one are single elements, and those after it are whole."""
    return [*((1,) * length for length in lengths[:cut_axis]), cuts, *((length,) for length in lengths[cut_axis + 1 :])]


def _boxes_of_volume(lengths: Sequence[int], volume: int) -> list[Cuts]:
    """Boxes of at most twice the volume. The slack spares cutting an axis that nearly fits into very many chunks."""
    if not lengths:
        return []
    cut_axis = next(axis for axis in range(len(lengths)) if prod(lengths[axis + 1 :]) <= 2 * volume)
    step = max(round(volume / prod(lengths[cut_axis + 1 :])), 1)
    return _boxes(lengths, cut_axis, da.core.normalize_chunks(step, (lengths[cut_axis],))[0])


def _merged_cuts(cuts: Sequence[Cuts]) -> Cuts:
    return tuple(map(prod, product(*cuts)))


def _mergeable(cuts: Sequence[Cuts]) -> Sequence[Cuts]:
    """The cuts of a group's axes, if each chunk is unbroken once they merge, and else cuts that make it so."""
    last_cut = max((axis for axis, own in enumerate(cuts) if len(own) > 1), default=0)
    if all(max(own) == 1 for own in cuts[:last_cut]):
        return cuts
    return _boxes_of_volume([sum(own) for own in cuts], prod(map(max, cuts)))


def _finish(x: Any, axes: Sequence[int], groups: Groups, sizes: Sequence[int], operation: str) -> Any:
    """`axes` are the dimensions of `x`. Those that `groups` lacks are whole in every chunk."""
    outputs = [axis for group in groups for axis in group]
    added = [axis for axis in outputs if axis not in axes]
    if 0 in sizes:
        return da.empty([prod(sizes[axis] for axis in group) for group in groups], dtype=x.dtype)
    if operation == "rearrange" and [list(group) for group in groups] == [[axis] for axis in axes]:
        return x
    cuts = dict(zip(axes, x.chunks))
    if added:  # as long as Dask's own setting for the size of a chunk allows
        wanted, shape = (*x.chunks, *["auto"] * len(added)), (*x.shape, *(sizes[axis] for axis in added))
        cuts.update(zip(added, da.core.normalize_chunks(wanted, shape, dtype=f"V{x.dtype.itemsize}")[x.ndim :]))
    for group in groups:
        cuts.update(zip(group, _mergeable([tuple(filter(None, cuts[axis])) for axis in group])))
    x = x.rechunk(tuple(cuts[axis] for axis in axes))
    pattern = f"{_names(axes)} -> {' '.join(f'({_names(group)})' for group in groups)}"
    tasks = []
    for numbers in product(*(range(len(cuts[axis])) for axis in outputs)):
        place = dict(zip(outputs, numbers))
        given = {_names([axis]): cuts[axis][place[axis]] for axis in added}
        task = partial(_on_chunk, pattern=pattern, operation=operation, sizes=given)
        tasks.append((task, (x.name, *(place.get(axis, 0) for axis in axes))))
    chunks = tuple(_merged_cuts([cuts[axis] for axis in group]) for group in groups)
    dtype = x.dtype if operation in ("rearrange", "repeat") else _reduced_dtype(x.dtype, operation)
    return _array(operation, x, tasks, chunks, dtype, pattern, sorted(cuts.items()))


def _tree(x: Any, text: str, name: str, count: int) -> Any:
    """Reduce the last `count` dimensions, which span several chunks."""
    adapter, dtype, kept = adapter_for(x), _reduced_dtype(x.dtype, name), x.ndim - count
    x = x.rechunk(tuple(tuple(filter(None, cuts)) for cuts in x.chunks))
    if name.startswith("arg"):  # a position counts through the reduced axes as if they were one
        groups = [*([axis] for axis in range(kept)), range(kept, x.ndim)]
        return reduce_last(adapter, text, name, 1, _finish(x, range(x.ndim), groups, x.shape, "rearrange"))
    last, total = tuple(range(kept, x.ndim)), prod(x.shape[kept:])
    is_masked = isinstance(da.utils.meta_from_array(x), np.ma.MaskedArray)
    if dtype.kind == "m" and name in ("mean", "nanmean"):  # durations are whole numbers, so only the total may round
        return _tree(x, text, "sum", count) / (da.ma.count(x, last) if is_masked else total)
    # The terms of a mean are weighted by the sizes of their chunks, which a mask makes wrong.
    if name not in _ASSOCIATIVE or (name == "mean" and is_masked):
        return reduce_last(adapter, text, name, count, x.astype(_widest(x.dtype))).astype(dtype)
    is_narrow = dtype_of(dtype).is_inexact and name not in ("min", "max", "nanmin", "nanmax")
    wide = _widest(dtype) if is_narrow else dtype
    task = partial(_partial_result, name=name, count=count, dtype=wide, total=total)
    chunks = (*x.chunks[:kept], *((1,) * len(cuts) for cuts in x.chunks[kept:]))
    partials = x.map_blocks(task, chunks=chunks, meta=da.utils.meta_from_array(x, dtype=wide), token=f"einc-{name}")
    if dtype.kind == "m" and name in ("sum", "nansum"):  # Dask's own sum names the dtype, which NumPy refuses for these
        return da.reduction(partials, _total, _total, last, dtype=dtype, meta=da.utils.meta_from_array(x, kept))
    return reduce_last(adapter, text, "sum" if name == "mean" else name, count, partials).astype(dtype)


def _widest(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.promote_types(dtype, np.float64) if dtype.kind in "fc" else np.dtype(np.float64)


def _reduced_dtype(dtype: np.dtype[Any], name: str) -> np.dtype[Any]:
    """By trying it, so that a dtype that the reduction refuses is an error now and not on a worker."""
    result: np.dtype[Any] = patterns.run(np.ones((1, 1), dtype), "a b -> a", name, {}).dtype
    return result


def _names(axes: Sequence[int]) -> str:
    return " ".join(f"a{axis}" for axis in axes)


def _array(label: str, x: Any, tasks: Sequence[Any], chunks: Sequence[Cuts], dtype: Any, *facts: Any) -> Any:
    """An array with one task for each chunk of the result. Dask takes arrays of one name to be equal, so `facts` must
    hold whatever else the tasks depend on."""
    name = f"einc-{label}-{tokenize(x.name, chunks, facts)}"
    layer = {(name, *place): task for place, task in zip(product(*(range(len(cuts)) for cuts in chunks)), tasks)}
    meta = da.utils.meta_from_array(x, len(chunks), dtype)
    return da.Array(HighLevelGraph.from_collections(name, layer, dependencies=[x]), name, tuple(chunks), meta=meta)


# What runs on the workers


def _reshaped(chunk: Any, shape: tuple[int, ...]) -> Any:
    return adapter_for(chunk).reshape(chunk, shape)


def _on_chunk(chunk: Any, pattern: str, operation: str, sizes: dict[str, int]) -> Any:
    with working_with(Team(threads=1)):  # Dask has a task for every core
        return patterns.apply(chunk, pattern, operation, sizes, None, None)


def _partial_result(chunk: Any, name: str, count: int, dtype: np.dtype[Any], total: int) -> Any:
    """The reduced dimensions stay, with length 1. For a mean, this is the chunk's term of it."""
    if dtype != chunk.dtype and dtype_of(chunk.dtype).is_inexact and chunk.dtype.itemsize == 2:
        chunk = chunk.astype(np.float32)  # or a partial sum could overflow where the whole does not
    result = _on_chunk(chunk, f"... {_names(range(count))} -> ...{' 1' * count}", name, {}).astype(dtype, copy=False)
    return result * (dtype.type(prod(chunk.shape[-count:])) / total) if name == "mean" else result


def _total(chunk: Any, axis: tuple[int, ...], keepdims: bool) -> Any:
    return chunk.sum(axis, keepdims=keepdims)
