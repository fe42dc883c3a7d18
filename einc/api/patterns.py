"""`rearrange`, `reduce` and `repeat`.

Each is a real Python function, so that editors and torch.compile can read it. On a plain NumPy
array it first asks native dispatch, which finishes a hot call without returning to Python.
On anything else it asks for a plan that it has made for PyTorch.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar, overload

import numpy as np
from numpy import ndarray

from ..errors import EinopsError, EinopsValueError
from ..interop import is_on_gpu
from ..interop.dask import is_chunked
from ..interop.pytorch import fx_tracer, is_tensor
from ..locks import late
from ..pattern.check import CALLABLE, check_operation
from ..pattern.parse import require_text
from ..runtime import dispatch
from . import foreign, lists, plans, pytorch
from .copies import deliver
from .messages import add_context

Tensor = TypeVar("Tensor")
Reduction = str | Callable[[Any, tuple[int, ...]], Any]

#: For a class that plans patterns itself, as `einc.Tensor` does: its own `apply`, which also takes a list of them.
appliers: dict[type, Callable[..., Any]] = {}


@overload
def rearrange(tensor: list[Tensor] | tuple[Tensor, ...], pattern: str, **sizes: Any) -> Tensor: ...
@overload
def rearrange(tensor: Tensor, pattern: str, **sizes: Any) -> Tensor: ...
def rearrange(tensor: Any, pattern: str, *, copy_: bool | None = None, out_: Any = None, **sizes: Any) -> Any:
    """Transpose, split and merge axes. The result is a view wherever strides allow one.

        >>> images = np.zeros((8, 3, 32, 32))
        >>> einc.rearrange(images, "b c (h p) (w q) -> b (h w) (p q c)", p=4, q=4).shape
        (8, 64, 48)

    Args:
        tensor: An array, or a list of arrays of one shape, which stands for their stack.
        pattern: The input's axes, an arrow, and the result's. Brackets make one dimension of several axes.
        copy_: True gives a fresh, writable array in C order. False gives a view, or an error that says why not.
        out_: An array of the result's shape and dtype to write into. It may be strided, or overlap the input.
        **sizes: The lengths of axes that the shape does not determine.
    """
    if copy_ is None and out_ is None:
        result = (dispatch.lookup if type(tensor) is ndarray else pytorch.lookup)(tensor, pattern, "rearrange", sizes)
        if result is not None:
            return result
    return apply(tensor, pattern, "rearrange", sizes, copy_, out_)


@overload
def reduce(tensor: list[Tensor] | tuple[Tensor, ...], pattern: str, reduction: Reduction, **sizes: Any) -> Tensor: ...
@overload
def reduce(tensor: Tensor, pattern: str, reduction: Reduction, **sizes: Any) -> Tensor: ...
def reduce(
    tensor: Any, pattern: str, reduction: Reduction, *, copy_: bool | None = None, out_: Any = None, **sizes: Any
) -> Any:
    """Rearrange, and reduce the axes that the right side lacks.

        >>> einc.reduce(np.arange(8).reshape(2, 4), "h (w 2) -> h w", "max").tolist()
        [[1, 3], [5, 7]]

    Args:
        reduction: "min", "max", "sum", "mean", "prod", "any", "all", "var", "std", "argmin", "argmax",
            "logsumexp", "nansum", "nanmean", "nanmin" or "nanmax"; or a function of an array and a tuple of axes.

    The other arguments are those of `rearrange`.
    """
    if copy_ is None and out_ is None:
        result = (dispatch.lookup if type(tensor) is ndarray else pytorch.lookup)(tensor, pattern, reduction, sizes)
        if result is not None:
            return result
    return apply(tensor, pattern, reduction, sizes, copy_, out_)


@overload
def repeat(tensor: list[Tensor] | tuple[Tensor, ...], pattern: str, **sizes: Any) -> Tensor: ...
@overload
def repeat(tensor: Tensor, pattern: str, **sizes: Any) -> Tensor: ...
def repeat(tensor: Any, pattern: str, *, copy_: bool | None = None, out_: Any = None, **sizes: Any) -> Any:
    """Rearrange, and repeat along the axes that only the right side has.

        >>> einc.repeat(np.array([1, 2]), "w -> (w 3)").tolist()
        [1, 1, 1, 2, 2, 2]

    Where strides can express it, the result for a NumPy array is a read-only view: pass `copy_=True`
    to write to it. The arguments are those of `rearrange`.
    """
    if copy_ is None and out_ is None:
        result = (dispatch.lookup if type(tensor) is ndarray else pytorch.lookup)(tensor, pattern, "repeat", sizes)
        if result is not None:
            return result
    return apply(tensor, pattern, "repeat", sizes, copy_, out_)


def run(x: Any, pattern: str, how: Reduction, sizes: dict[str, Any]) -> Any:
    """`reduce` for a caller that has its sizes in a dict, and no options."""
    result = (dispatch.lookup if type(x) is ndarray else pytorch.lookup)(x, pattern, how, sizes)
    return apply(x, pattern, how, sizes, None, None) if result is None else result


def apply(x: Any, pattern: str, how: Reduction, sizes: dict[str, Any], copy: bool | None, out: Any) -> Any:
    """Any pattern on any input. `how` is "rearrange", "repeat" or a reduction."""
    require_text(pattern)
    if not callable(how):
        check_operation(how)
    if copy is not None and not isinstance(copy, (bool, np.bool_)):
        raise EinopsValueError(f"the copy option is True, False or None, not {type(copy).__name__}")
    if out is not None and copy is not None and not copy:
        raise EinopsValueError("a result that is written to the out array is a copy, so copy cannot be False")
    try:
        if (applier := appliers.get(type(x[0] if type(x) in (list, tuple) and x else x))) and not callable(how):
            return applier(x, pattern, how, sizes, copy, out)
        if isinstance(x, (list, tuple)):
            return _apply_to_list(x, pattern, how, sizes, copy, out)
        if not callable(how) and plans.takes(x, how):
            return plans.apply(x, pattern, how, sizes, copy, out)
        return _apply_to_other(x, pattern, how, sizes, copy, out)
    except EinopsError as error:
        add_context(error, CALLABLE if callable(how) else how, [x], sizes)
        raise


def _apply_to_other(x: Any, pattern: str, how: Reduction, sizes: dict[str, Any], copy: bool | None, out: Any) -> Any:
    if tracer := fx_tracer([x, *sizes.values()]):
        return _record(tracer, x, pattern, how, sizes, copy, out)
    if not callable(how) and (copy is None or copy) and (out is None or not is_on_gpu(x)):
        result = pytorch.apply(x, pattern, how, sizes, bool(copy) and out is None)
        if result is not None:
            return deliver(result, out)
    if is_on_gpu(x):
        return late("einc.api.gpu").apply(x, pattern, how, sizes, copy, out)
    if is_chunked(x):
        return late("einc.api.chunked").apply(x, pattern, how, sizes, copy, out)
    return foreign.apply(x, pattern, how, sizes, copy, out)


def _record(tracer: Any, x: Any, pattern: str, how: Any, sizes: dict[str, Any], copy: bool | None, out: Any) -> Any:
    function = rearrange if how == "rearrange" else repeat if how == "repeat" else reduce
    options = {name: option for name, option in (("copy_", copy), ("out_", out)) if option is not None}
    return tracer.create_proxy("call_function", function, (x, pattern, *[how] * (function is reduce)), sizes | options)


def _apply_to_list(
    pieces: Sequence[Any], pattern: str, how: Reduction, sizes: dict[str, Any], copy: bool | None, out: Any
) -> Any:
    if copy is not None and not copy:
        raise EinopsValueError("no view can span the separate arrays of a list. Allow a copy, or stack them first.")
    if pieces and type(pieces[0]) is not ndarray:
        if copy is None and out is None and is_tensor(pieces[0]) and not pieces[0].is_cuda:
            return run(_stacked(pieces), pattern, how, sizes)
        if tracer := fx_tracer([*pieces, *sizes.values()]):
            return _record(tracer, pieces, pattern, how, sizes, copy, out)
        if is_on_gpu(pieces[0]):
            return late("einc.api.gpu").apply_to_list(pieces, pattern, how, sizes, copy, out)
        if not isinstance(pieces[0], (ndarray, np.generic)):
            return _apply_to_other(_stacked(pieces), pattern, how, sizes, copy, out)
    if any(map(is_chunked, pieces)):  # NumPy's stack hands them to Dask, and the result stays lazy
        return _apply_to_other(_stacked(pieces), pattern, how, sizes, copy, out)
    if appliers and not callable(how) and (kinds := [type(x) for x in pieces if type(x) in appliers]):
        return appliers[kinds[0]](pieces, pattern, how, sizes, copy, out)
    pieces = lists.checked(pieces)
    if not callable(how) and lists.takes(pieces, how):
        return lists.apply(pieces, pattern, how, sizes, copy, out)
    return foreign.apply(foreign.stack(pieces), pattern, how, sizes, copy, out)


def _stacked(pieces: Sequence[Any]) -> Any:
    """The library compares the shapes, which may be symbols. Only if it objects is einc's own error looked for."""
    try:
        return foreign.stack(pieces)
    except Exception:
        lists.checked(pieces)
        raise
