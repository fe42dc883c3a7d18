"""NumPy's functions on the stand-in for an array. A few are traced, and the rest are refused by name."""

from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from inspect import signature
from typing import Any

import numpy as np

from .. import xp
from ..errors import EinopsError
from ..tensors import Tensor, creation, movement
from .hazards import user_line


def unsupported(what: str, advice: str = "Use a function of einc.xp.") -> EinopsError:
    return EinopsError(f"einc.jit cannot trace NumPy's {what}.\n{user_line()}\n{advice}")


def _in_common(operands: Iterable[Any], *, numbers_give_way: bool = False) -> list[Tensor]:
    """In the dtype that NumPy would join them in."""
    given = [x if isinstance(x, Tensor) or creation.number_dtype(x) else np.asarray(x) for x in operands]
    defaults = list(map(creation.number_dtype, given))
    zeros = [default.numpy.type().item() if default else np.zeros((), x.dtype) for x, default in zip(given, defaults)]
    dtype = np.result_type(*(zeros if numbers_give_way else map(np.asarray, zeros)))
    return [
        creation.number(x, dtype) if default else movement.cast(creation.as_tensor(x), dtype)
        for x, default in zip(given, defaults)
    ]


def _where(condition: Any, x: Any, y: Any, /) -> Tensor:
    flags = movement.cast(creation.as_tensor(condition), np.dtype(bool))
    return xp.where(flags, *_in_common([x, y], numbers_give_way=True))


def _stack(arrays: Iterable[Any], axis: int = 0) -> Tensor:
    return xp.stack(_in_common(arrays), axis=axis)


def _concatenate(arrays: Iterable[Any], /, axis: int | None = 0) -> Tensor:
    return xp.concat(_in_common(arrays), axis=axis)


_FUNCTIONS: dict[Any, Callable[..., Tensor]] = {np.where: _where, np.stack: _stack, np.concatenate: _concatenate}

#: While a function of NumPy's runs: the stand-ins that it has tried to read. `array_equal` would hide their errors.
_read: ContextVar[list[Tensor]] = ContextVar("einc.read_by_numpy")


def _needs_real_array(name: str) -> EinopsError:
    what, (home, _, last) = f"{name}, which needs a real array", name.rpartition(".")
    namesake = hasattr(getattr(xp, home, None) if home else xp, last)
    return unsupported(what, f"Write einc.xp.{name}.") if namesake else unsupported(what)


def refusal_to_read(x: Tensor) -> EinopsError:
    _read.get([]).append(x)
    return _needs_real_array("asarray")


def apply_function(x: Any, function: Any, types: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
    """`TracedArray.__array_function__`. Many of NumPy's own implementations only call a method."""
    if traced := _FUNCTIONS.get(function):
        try:
            signature(traced).bind(*arguments, **keywords)
        except TypeError:
            raise unsupported(f"{function.__name__} with these arguments") from None
        return x.of(traced(*arguments, **keywords), is_scalar=False)
    token = _read.set(read := _read.get([]))
    try:
        return function._implementation(*arguments, **keywords)
    finally:
        _read.reset(token)
        if read:
            raise _needs_real_array(f"{function.__module__}.{function.__name__}".removeprefix("numpy.")) from None
