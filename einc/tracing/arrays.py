"""A NumPy array among a jitted function's arguments.

NumPy and tensors disagree in places: `x.std()` has another divisor, `x.transpose(0, 1)` swaps nothing, and integers
divide into float64. So that the function means what it means without `jit`, its stand-in has NumPy's operators and
methods. As with a real array, patterns keep the kind, and `einc.xp` or a tensor beside it turns it into a tensor.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from .. import xp
from ..api.patterns import appliers
from ..api.trees import flatten, unflatten
from ..errors import EinopsTypeError
from ..interop import register
from ..tensors import Tensor, creation, movement, patterns, views
from ..tensors.adapter import TensorAdapter
from .hazards import OF_COMPLEX
from .numpy_functions import apply_function, refusal_to_read, unsupported
from .tracer import TracedStorage, Tracer

#: The ufuncs that the Array API has renamed, but for `arcsin` and its like.
_RENAMED = {
    "absolute": "abs",
    "conjugate": "conj",
    "invert": "bitwise_invert",
    "left_shift": "bitwise_left_shift",
    "power": "pow",
    "right_shift": "bitwise_right_shift",
    "rint": "round",
}

#: What NumPy's methods take, and no traced one does.
_OPTIONS_OF_NUMPY = ("out", "where", "initial", "casting")

#: What a tensor and a NumPy array both have, and that means the same to them.
_ALIKE = ("conj", "diagonal", "item", "mT", "tolist")

_NUMBER_TYPES: dict[str, Any] = {"bool": np.dtype(bool), "int": int, "float": float, "complex": complex}


def _in_kind(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """Call a function of tensors. Its results are arrays, unless a real tensor went in."""
    leaves, tree = flatten((arguments, keywords))
    positional, named = unflatten(tree, [x.tensor if isinstance(x, TracedArray) else x for x in leaves])
    result = function(*positional, **named)
    if any(type(x) is Tensor for x in leaves):
        return result
    leaves, tree = flatten(result)
    return unflatten(tree, [_as_array(x) if type(x) is Tensor else x for x in leaves])


def _as_array(x: Tensor) -> "TracedArray":
    """What NumPy computes is a scalar if it has no dimensions."""
    return TracedArray.of(x, is_scalar=not x.ndim and x._base is None)


def _ufunc(ufunc: np.ufunc, function: Callable[..., Tensor], *operands: Any) -> Tensor:
    """With NumPy's promotion. Beside an array a number stays one: the array's dtype is then the right one for it."""
    defaults = list(map(creation.number_dtype, operands))
    given = [x if default or isinstance(x, Tensor) else np.asarray(x) for x, default in zip(operands, defaults)]
    kinds = [_NUMBER_TYPES[default.kind] if default else x.dtype for x, default in zip(given, defaults)]
    *dtypes, result = ufunc.resolve_dtypes((*kinds, None))
    converted = [x if default else xp.astype(x, to, copy=False) for x, default, to in zip(given, defaults, dtypes)]
    if all(defaults):
        converted = list(map(creation.number, given, dtypes))
    return movement.cast(function(*converted), result)


def apply_ufunc(x: Tensor, ufunc: np.ufunc, method: str, *operands: Any, out: Sequence[Any] = (), **more: Any) -> Any:
    """`__array_ufunc__`, through which NumPy's operators go as well."""
    name = _RENAMED.get(ufunc.__name__, ufunc.__name__.replace("arc", "a"))
    if method != "__call__" or more or not hasattr(xp, name):
        raise unsupported(ufunc.__name__ + f".{method}" * (method != "__call__") + " with options" * bool(more))
    function = Tensor.__pow__ if name == "pow" and isinstance(operands[0], TracedArray) else getattr(xp, name)
    if any(type(operand) is Tensor for operand in operands):
        result = _in_kind(function, *(x._beside_a_tensor() if isinstance(x, Tensor) else x for x in operands))
    else:
        result = _in_kind(partial(_ufunc, ufunc, function), *operands)
    if not out or getattr(out[0], "is_scalar", False):  # `total += 1` makes another scalar
        return result
    if not np.can_cast(result.dtype, out[0].dtype, "same_kind"):
        raise EinopsTypeError(f"the result of {name} is {result.dtype}, which an array of {out[0].dtype} cannot take")
    movement.assign(creation.as_tensor(out[0]), result)
    return out[0]


def _method(function: Callable[..., Any]) -> Callable[..., Any]:
    """NumPy's own functions pass `out=None`. A call with PyTorch's `dim` can only mean the tensor's method."""

    def method(x: "TracedArray", /, *arguments: Any, **keywords: Any) -> Any:
        for option in _OPTIONS_OF_NUMPY:
            if keywords.pop(option, None) is not None:
                raise unsupported(f"{option} argument")
        if "dim" in keywords or "keepdim" in keywords:
            return _in_kind(getattr(Tensor, function.__name__), x, *arguments, **keywords)
        return _in_kind(function, x, *arguments, **keywords)

    return method


def _reduction(name: str) -> Callable[..., Any]:
    def reduction(x: Tensor, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, **more: Any) -> Any:
        if name in ("var", "std"):
            more["correction"] = more.pop("ddof", 0)
        wide = np.float64 if name in ("mean", "var", "std") and x.dtype.kind in "biu" else x.dtype
        result = getattr(xp, name)(
            movement.cast(x, wide if dtype is None else dtype), axis=axis, keepdims=keepdims, **more
        )
        return result if dtype is None else movement.cast(result, dtype)

    reduction.__name__ = name
    return _method(reduction)


def _component(name: str) -> property:
    """Of complex numbers, NumPy's `real` and `imag` are views and a tensor's are copies."""

    def get(x: "TracedArray") -> Any:
        part = getattr(x.tensor, name)
        if x.dtype.kind == "c" and isinstance(tracer := x._storage.engine, Tracer):
            tracer.note_excerpt(x, part, OF_COMPLEX)
        return _as_array(part)

    return property(get)


def _check_order(order: str, known: str = "C") -> None:
    if order not in known:
        raise unsupported(f"order={order!r}")


def _along(x: Tensor, axis: int | None) -> tuple[Tensor, int]:
    """To NumPy, no axis means the flattened array."""
    return (xp.reshape(x, -1), 0) if axis is None else (x, axis)


class TracedArray(NDArrayOperatorsMixin, Tensor):
    __slots__ = ("is_scalar", "tensor")
    __hash__ = Tensor.__hash__

    tensor: Tensor
    #: It stands for a scalar such as `np.float32(1)`, which never changes and is no view.
    is_scalar: bool

    @staticmethod
    def of(x: Tensor, *, is_scalar: bool) -> "TracedArray":
        array = object.__new__(TracedArray)
        array.tensor, array._array, array._storage, array._base, array._node = x, x._array, x._storage, None, None
        array.is_scalar = is_scalar
        return array

    def _plain(self) -> Tensor:
        return self.tensor

    def _beside_a_tensor(self) -> Tensor:
        if not self.is_scalar:
            return self
        number = self.tensor.clone()
        assert isinstance(number._storage, TracedStorage)
        number._storage.is_weak = True
        return number

    __array_ufunc__, __array_function__ = apply_ufunc, apply_function

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        raise refusal_to_read(self)

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and hasattr(np.ndarray, name):
            raise unsupported(f"attribute {name}")
        raise AttributeError(f"a NumPy array has no attribute {name!r}")

    def __getitem__(self, key: Any) -> Any:
        parts = key if isinstance(key, tuple) else (key,)
        result = self.tensor[key]
        is_scalar = not result.ndim and not any(part is ... for part in parts)
        return TracedArray.of(result.clone() if is_scalar else result, is_scalar=is_scalar)

    def __setitem__(self, key: Any, value: Any) -> None:
        self.tensor[key] = value

    sum, prod, mean, var, std = map(_reduction, ("sum", "prod", "mean", "var", "std"))
    min, max, argmin, argmax, any, all = map(_reduction, ("min", "max", "argmin", "argmax", "any", "all"))
    real, imag = map(_component, ("real", "imag"))

    @_method
    def astype(x: Tensor, dtype: Any, order: str = "K", *, copy: bool = True) -> Tensor:
        _check_order(order, "CK")
        return xp.astype(x, np.dtype(dtype), copy=copy)

    @_method
    def copy(x: Tensor, order: str = "C") -> Tensor:
        _check_order(order, "CK")
        return x.clone()

    @_method
    def reshape(x: Tensor, *shape: Any, order: str = "C") -> Tensor:
        _check_order(order)
        return x.reshape(*shape)

    @_method
    def ravel(x: Tensor, order: str = "C") -> Tensor:
        _check_order(order)
        return x.contiguous().view(x.size)

    @_method
    def flatten(x: Tensor, order: str = "C") -> Tensor:
        _check_order(order)
        return x.clone().view(x.size)

    @_method
    def transpose(x: Tensor, *axes: Any) -> Tensor:
        return x.permute(tuple(range(x.ndim))[::-1] if axes in ((), (None,)) else views.integers(axes))

    @_method
    def swapaxes(x: Tensor, axis1: int, axis2: int) -> Tensor:
        return x.transpose(axis1, axis2)

    @_method
    def squeeze(x: Tensor, axis: Any = None) -> Tensor:
        return x.squeeze() if axis is None else xp.squeeze(x, axis)

    @_method
    def cumsum(x: Tensor, axis: int | None = None, dtype: Any = None) -> Tensor:
        x, axis = _along(x, axis)
        return xp.cumulative_sum(x, axis=axis, dtype=dtype)

    @_method
    def cumprod(x: Tensor, axis: int | None = None, dtype: Any = None) -> Tensor:
        x, axis = _along(x, axis)
        return xp.cumulative_prod(x, axis=axis, dtype=dtype)

    @_method
    def round(x: Tensor, decimals: int = 0) -> Tensor:
        if x.dtype.kind in "biu" and decimals < 0:
            raise unsupported("rounding of integers")
        return x.clone() if x.dtype.kind in "biu" else x.round(decimals=decimals)

    def clip(self, min: Any = None, max: Any = None, out: Any = None) -> Any:
        raised = self.copy() if min is None else np.maximum(self, min)
        return np.positive(raised, out=out) if max is None else np.minimum(raised, max, out=out)

    T = property(transpose)


def _inherited(name: str) -> property:
    """A tensor's attribute works on the tensor, unless NumPy has one of that name that means something else."""

    def get(x: TracedArray) -> Any:
        if hasattr(np.ndarray, name) and name not in _ALIKE:
            raise unsupported(f"method {name}")
        if callable(getattr(Tensor, name)):
            return partial(_in_kind, getattr(Tensor, name), x)
        return _in_kind(lambda tensor: getattr(tensor, name), x)

    return property(get)


for _name in set(dir(Tensor)) - {*vars(TracedArray), "device", "dtype", "itemsize", "nbytes", "ndim", "shape", "size"}:
    if not _name.startswith("_"):
        setattr(TracedArray, _name, _inherited(_name))


class _Adapter(TensorAdapter):
    """The tensors' adapter, but what it makes of arrays is an array."""

    def einsum(self, arrays: Sequence[Any], inputs: Sequence[Sequence[int]], output: Sequence[int]) -> Any:
        if Tensor not in map(type, arrays):
            dtype = np.result_type(*(x.dtype for x in arrays))
            arrays = [x.astype(dtype, copy=False) for x in arrays]
        return _in_kind(super().einsum, arrays, inputs, output)


def _keeping_kind(name: str) -> Callable[..., Any]:
    return lambda adapter, *arguments, **keywords: _in_kind(
        getattr(TensorAdapter, name), adapter, *arguments, **keywords
    )


for _name in ("reshape", "transpose", "broadcast", "reduce", "stack", "concatenate", "dense", "assign"):
    setattr(_Adapter, _name, _keeping_kind(_name))

register(__name__, "TracedArray", _Adapter())
appliers[TracedArray] = partial(_in_kind, patterns.apply)
