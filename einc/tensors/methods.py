"""PyTorch's methods that are written in other operations, or that spell a reduction."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Sequence
from math import inf, prod
from typing import TYPE_CHECKING, Any, NamedTuple

from ..errors import EinopsTypeError, EinopsValueError, brief
from ..ir.types import F64, Shape
from . import creation, graph, movement, reductions, tensor, views
from .dtypes import element_type, is_inexact, working
from .elementwise import apply, apply_in_place, binary, check_takes, documented
from .engines import compute
from .fused import ScaledReduce, Softmax
from .reductions import reduce
from .replay import replayed, replayed_with_numbers
from .views import Dimensions

if TYPE_CHECKING:
    from .tensor import Tensor


class Extremes(NamedTuple):
    values: Tensor
    indices: Tensor


def dim_or_axis(dim: Any, axis: Any, default: Any = None) -> Any:
    """PyTorch's name for it or the standard's."""
    if dim is not None and axis is not None:
        raise EinopsTypeError("give dim or axis, not both")
    return dim if dim is not None else default if axis is None else axis


def dimensions(x: Tensor, dim: Any, axis: Any) -> Any:
    """PyTorch's `dim` or NumPy's `axis`. To PyTorch, no dimensions mean all, and a single number has one."""
    if dim is None:
        return axis
    axes = views.axes_of(dim_or_axis(dim, axis), x._array.ndim or 1)
    return axes if axes and x._array.ndim else None


def reduction(name: str) -> Callable[..., Tensor]:
    @replayed
    def method(
        x: Tensor,
        dim: Dimensions | None = None,
        keepdim: bool = False,
        *,
        dtype: Any = None,
        axis: Dimensions | None = None,
        keepdims: bool = False,
        out: None = None,
    ) -> Tensor:
        if out is not None:  # it is there because np.sum(x) passes None
            raise EinopsTypeError(f"{name} takes no out")
        dims = dimensions(x, dim, axis)
        if name in ("any", "all") and dims is None and dim is not None:  # to these two, no dimensions mean none
            dims = ()
        if dtype is None:
            return reduce(name, x, dims, keepdim or keepdims)
        return movement.cast(reduce(name, movement.cast(x, dtype), dims, keepdim or keepdims), dtype)

    return documented(method, f"The {name} over `dim`, or over all. `keepdim` leaves them in, with length 1.")


def extreme(name: str) -> Callable[..., Any]:
    whole, positional = reduction(name), f"arg{name}"

    @replayed
    def method(x: Tensor, dim: Any = None, keepdim: bool = False, *, keepdims: bool = False, **more: Any) -> Any:
        if dim is None and list(more) == ["other"]:
            return apply(f"{name}imum", x, more["other"])
        if isinstance(dim, tensor.Tensor):
            return apply(f"{name}imum", x, dim)
        keepdim = keepdim or keepdims
        if dim is None:
            return whole(x, None, keepdim, **more)
        if more:
            raise EinopsTypeError(f"{name} with a dim takes no {' or '.join(more)}")
        if not x._array.ndim:
            return Extremes(*(views.squeeze(part) for part in method(views.unsqueeze(x, 0), dim)))
        axis = views.axis_of(dim, x._array.ndim)
        indices = reduce(positional, x, axis, keepdim)
        values = reduce(name, graph.detach(x), axis, keepdim)
        return Extremes(graph.record(values, (x,), _chosen_rule, axis, x.shape, indices), indices)

    return documented(method, f"The {name} of all, or with another tensor's. With `dim`, values and their indices.")


def _chosen_rule(g: Tensor, wanted: Sequence[bool], axis: int, shape: Shape, indices: Tensor) -> Sequence[Tensor]:
    kept = (*shape[:axis], 1, *shape[axis + 1 :])
    return movement.gather_rule(views.reshape(g, kept), wanted, axis, shape, views.view(indices, kept))


def spread(name: str) -> Callable[..., Tensor]:
    @replayed
    def method(
        x: Tensor,
        dim: Dimensions | None = None,
        unbiased: bool = True,
        keepdim: bool = False,
        *,
        correction: float | None = None,
        axis: Dimensions | None = None,
        keepdims: bool = False,
    ) -> Tensor:
        if dim.__class__ is bool:
            dim, unbiased = None, bool(dim)
        lost = int(unbiased) if correction is None else correction
        dims = dimensions(x, dim, axis)
        return deviation(name, x, dims, keepdim or keepdims, lost)

    return documented(method, f"The {name} over `dim`. The divisor is the count less `correction`, by default 1.")


def deviation(name: str, x: Tensor, dims: Dimensions | None, keepdims: bool, correction: float) -> Tensor:
    """The "var" or the "std" with the divisor `count - correction`."""
    if not correction:
        return reduce(name, x, dims, keepdims)
    correction = float(correction)
    axes = tuple(sorted(views.axes_of(dims, x.ndim)))
    count = prod(x.shape[axis] for axis in axes)
    factor = (count / (count - correction) if count > correction else inf) ** (1 if name == "var" else 0.5)
    if x._storage.is_tracked or x.dtype.kind != "f" or x.itemsize < 4:
        return apply("multiply", reduce(name, x, dims, keepdims), factor)
    return compute(ScaledReduce(name, axes, bool(keepdims)), x, creation.scalar(factor, x.dtype))


def running(name: str) -> Callable[..., Tensor]:
    @replayed
    def method(x: Tensor, dim: int | None = None, *, dtype: Any = None, axis: int | None = None) -> Tensor:
        if dim is None and axis is None:
            raise EinopsTypeError(f"cum{name} needs a dim")
        source = x if dtype is None else movement.cast(x, dtype)
        along = dim_or_axis(dim, axis)
        result = reductions.scan(name, source, along) if x.ndim else views.of_vector(method, source, along)
        return result if dtype is None else movement.cast(result, dtype)

    return documented(method, f"The running {name} along a dimension.")


def _softmax_rule(g: Tensor, wanted: Sequence[bool], primitive: Softmax, out: Tensor) -> Sequence[Tensor]:
    if primitive.is_logarithm:
        return [g - out.exp() * reduce("sum", g, primitive.axes, True)]
    return [out * (g - reduce("sum", g * out, primitive.axes, True))]


def _normalized(x: Tensor, dim: Dimensions, is_logarithm: bool) -> Tensor:
    primitive = Softmax(tuple(sorted(views.axes_of(dim, x.ndim or 1)))[: x.ndim], is_logarithm)
    return graph.record(compute(primitive, x), (x,), _softmax_rule, primitive, saves_result=True)


@replayed
def softmax(x: Tensor, dim: Dimensions, dtype: Any = None) -> Tensor:
    """Exponentials that add up to 1 along a dimension."""
    return _normalized(x if dtype is None else movement.cast(x, dtype), dim, False)


@replayed
def log_softmax(x: Tensor, dim: Dimensions, dtype: Any = None) -> Tensor:
    """The logarithm of `softmax`, with no overflow on the way."""
    return _normalized(x if dtype is None else movement.cast(x, dtype), dim, True)


def power(*, is_operator: bool) -> Callable[[Tensor, Any], Tensor]:
    general = binary("pow", is_operator=is_operator)

    @replayed
    def method(x: Tensor, exponent: Any) -> Tensor:
        """Each element to a power."""
        if exponent.__class__ in (int, float) and exponent == 2 and is_inexact(x._array.dtype):
            return apply("square", x)
        return general(x, exponent)

    return method


@replayed_with_numbers
def pow_(x: Tensor, exponent: Any) -> Tensor:
    """`pow` in place."""
    return apply_in_place("pow", x, exponent)


def scaled(name: str, *, is_in_place: bool = False) -> Callable[..., Tensor]:
    run: Callable[..., Tensor] = apply_in_place if is_in_place else apply
    with_alpha = f"{name}_scaled"

    # It looks at a number's value, so it leaves replaying to `run`, where one replay serves every `alpha`.
    def method(x: Tensor, other: Any, *, alpha: Any = 1) -> Tensor:
        if alpha.__class__ is int and alpha == 1:
            return run(name, x, other)
        return run(with_alpha, x, other, alpha)

    return documented(method, f"{name.title()} `alpha * other`{', in place' * is_in_place}.")


@replayed
def div(x: Tensor, other: Any, *, rounding_mode: str | None = None) -> Tensor:
    """The quotient, which "floor" rounds down and "trunc" towards zero."""
    if rounding_mode is None:
        return apply("divide", x, other)
    if rounding_mode not in ("floor", "trunc"):
        raise EinopsValueError(f"rounding_mode is None, 'floor' or 'trunc', not {brief(repr(rounding_mode))}")
    quotient = apply("floor_divide", x, other)
    if rounding_mode == "floor":
        return quotient
    return (
        apply("divide", x, other).trunc()
        if is_inexact(quotient.dtype)
        else quotient + ((quotient < 0) & (x % other != 0))
    )


@replayed
def div_(x: Tensor, other: Any, *, rounding_mode: str | None = None) -> Tensor:
    """`div` in place."""
    if rounding_mode is None:
        return apply_in_place("divide", x, other)
    return replace_with(x, div(movement.clone(x), other, rounding_mode=rounding_mode), "div")


@replayed
def round(x: Tensor, decimals: int = 0) -> Tensor:
    """To the nearest, and a tie to the even one."""
    element = element_type(x.dtype)
    if not decimals or (decimals > 0 and element.is_integral):
        return apply("round", x)
    scale, wide = (
        10.0 ** builtins.abs(decimals),
        movement.cast(x, (F64 if element.is_integral else working(element)).numpy),
    )
    rounded = apply("round", wide * scale) / scale if decimals > 0 else apply("round", wide / scale) * scale
    return movement.cast(rounded, x.dtype)


@replayed
def round_(x: Tensor, decimals: int = 0) -> Tensor:
    """`round` in place."""
    return movement.assign(x, round(x, decimals)) if decimals else apply_in_place("round", x)


def _clamping(low: Any, high: Any) -> tuple[str, tuple[Any, ...]]:
    if low is None and high is None:
        raise EinopsValueError("clamp needs min or max")
    return ("clamp_max", (high,)) if low is None else ("clamp_min", (low,)) if high is None else ("clamp", (low, high))


@replayed_with_numbers
def clamp(x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    """Each element moved into the range. One that lies on a bound keeps all of its gradient."""
    name, bounds = _clamping(min, max)
    return apply(name, x, *bounds)


@replayed_with_numbers
def clamp_(x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    """`clamp` in place."""
    name, bounds = _clamping(min, max)
    return apply_in_place(name, x, *bounds)


@replayed_with_numbers
def clamp_min(x: Tensor, min: Any) -> Tensor:
    """`clamp` from below."""
    return apply("clamp_min", x, min)


@replayed_with_numbers
def clamp_max(x: Tensor, max: Any) -> Tensor:
    """`clamp` from above."""
    return apply("clamp_max", x, max)


def replace_with(x: Tensor, result: Tensor, name: str) -> Tensor:
    """End an in-place operation that has no primitive of its own."""
    if result.shape != x.shape:
        raise EinopsValueError(f"the result of {name} has the shape {result.shape}, not {x.shape}")
    check_takes(x, element_type(result.dtype), name)
    return movement.assign(x, result)


@replayed_with_numbers
def where(x: Tensor, condition: Any, other: Any) -> Tensor:
    """This tensor's elements where the condition is true, and the other's elsewhere."""
    return apply("where", condition, x, other)
