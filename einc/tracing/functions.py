"""`jit`, and the function that it returns."""

import inspect
import sys
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cached_property, partial, update_wrapper
from types import MethodType
from typing import Any, overload

from numpy import ndarray

from ..api.lowering import Lowered, Passes
from ..api.trees import Tree, flatten, unflatten
from ..embedding.routine import by_position
from ..errors import EinopsError, EinopsTypeError, EinopsValueError, brief
from ..interop.pytorch import is_tensor, untraced
from ..pattern.parse import parse_pattern
from ..runtime.caches import BoundedCache
from ..runtime.tiers import jit_mode
from ..tensors import Tensor
from ..tensors.cpu import CPU
from ..tensors.engines import recorder
from ..tensors.graph import is_recording
from . import arguments, gradients, kinds, lowering
from .arguments import Static
from .calls import Call
from .numbers import NUMBERS
from .tracer import NeedsAutograd, is_traced
from .traces import leaf_names, trace

#: The kinds of call that one function remembers. Their kernels outlive them in the kernel cache.
_MOST_TRACES = 256

_FLAT = {ndarray, Tensor, *NUMBERS}


@overload
def jit(function: Callable[..., Any], /, *, static_argnames: str | Iterable[str] = ()) -> "Jitted": ...
@overload
def jit(*, static_argnames: str | Iterable[str] = ()) -> Callable[[Callable[..., Any]], "Jitted"]: ...
def jit(function: Callable[..., Any] | None = None, /, *, static_argnames: str | Iterable[str] = ()) -> Any:
    """Compile a function of patterns, operators and `einc.xp` calls into as few kernels as pay.

        >>> @einc.jit
        ... def centre(x):
        ...     return x - einc.reduce(x, "b d -> b 1", "mean")
        >>> centre(np.array([[1.0, 3.0]])).tolist()
        [[-1.0, 1.0]]

    The function runs once for each set of shapes, strides and dtypes, on tensors that have no elements. It takes
    NumPy arrays, einc tensors or PyTorch tensors, nested in tuples, lists and dicts, and returns the same kind.

    Args:
        static_argnames: Arguments that the function needs the values of, such as an axis or a flag. Each new value
            is a new trace. Other Python numbers reach the compiled code when it runs.
    """
    names = (static_argnames,) if isinstance(static_argnames, str) else tuple(static_argnames)
    return partial(jit, static_argnames=names) if function is None else Jitted(function, names)


class Jitted:
    """See `jit`."""

    def __init__(self, function: Callable[..., Any], static_names: tuple[str, ...]) -> None:
        if not callable(function):
            raise EinopsTypeError(f"jit takes a function, not {type(function).__name__}")
        update_wrapper(self, function, updated=())
        self._function, self._static_names = function, static_names
        self._parameters = _positional_names(function, static_names)
        self._calls: BoundedCache[Hashable, Call | None] = BoundedCache(_MOST_TRACES)
        _load_compiler()

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> Any:
        """As a decorator it has taken the function's name, which is how pickle finds it again."""
        found: Any = sys.modules.get(self.__module__)
        for part in (name := getattr(self, "__qualname__", "")).split("."):
            found = getattr(found, part, None)
        return name if found is self else (partial(jit, static_argnames=self._static_names), (self._function,))

    def __repr__(self) -> str:
        return f"einc.jit({self._function!r})"

    def lower(self, /, *args: Any, target: str = "cpu", passes: Passes = (), **kwargs: Any) -> Lowered:
        """The function at every stage of the compiler. An `einc.Spec` may stand for any array."""
        leaves, tree = self._flatten(args, kwargs)
        return lowering.lower(self._function, tree, leaves, leaf_names(tree, self._parameters), target, passes)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if recorder.get():  # it becomes a part of the function that is being traced
            return self._function(*args, **kwargs)
        if "torch._dynamo" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling():
            return _outside_torch_compile(self, args, kwargs)
        leaves: Sequence[Any]
        if kwargs or self._static_names or not _FLAT.issuperset(map(type, args)):
            leaves, tree = self._flatten(args, kwargs)
        else:
            leaves, tree = args, None

        # A tiny call's time is spent here, so what is common is written out.
        key: list[Any] = [tree, is_recording.get()]
        arrays, has_arrays, has_tensors, is_plain = [], False, False, True
        for leaf in leaves:
            kind = leaf.__class__
            if kind is ndarray:
                key += leaf.shape, leaf.strides, leaf.dtype
                arrays.append(leaf)
                has_arrays = True
            elif kind is Tensor and leaf._storage.engine is CPU and not (leaf._storage.is_tracked and key[1]):
                leaf = leaf._array
                key += kind, leaf.shape, leaf.strides, leaf.dtype
                arrays.append(leaf)
                has_tensors = True
            elif kind in NUMBERS:
                key.append(kind)
                arrays.append(arguments.number_array(leaf))
            elif kind is Static or not kinds.is_array(leaf):
                key.append(arguments.static_key(leaf))
            else:
                is_plain = False
        call = self._calls.get(tuple(key)) if is_plain else None
        as_tensors = has_tensors or not has_arrays
        is_plain_call = call and call.is_plain and not (call.hands_on and as_tensors)
        if call and is_plain_call and not (call.trace.captured and call.captures_gradients()):
            if not call.trace.changed:
                return call.plain(arrays, as_tensors=as_tensors)
            if call.may_change(arrays):
                result = call.plain(arrays, as_tensors=as_tensors)
                call.count_changes([leaf for leaf in leaves if leaf.__class__ in _FLAT])
                return result
        return self._call(leaves, tree or by_position(len(args)), tuple(key) if is_plain else None)

    def _flatten(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[list[Any], Tree]:
        if static := self._static_names:
            names = self._parameters + [""] * len(args)
            args = tuple([Static(x) if name in static else x for x, name in zip(args, names)])
            kwargs = {name: Static(x) if name in static else x for name, x in kwargs.items()}
        return flatten((args, kwargs))

    def _call(self, leaves: Sequence[Any], tree: Tree, plain_key: Hashable | None) -> Any:
        """Any call. `plain_key` is what `__call__` will look for next time."""
        if any(map(is_traced, leaves)):  # in a thread that the traced function started, or after its trace
            return self._run_function(leaves, tree)
        tensors = list(map(arguments.as_tensor, leaves))
        places = [n for n, x in enumerate(tensors) if x is not None]
        inputs = [x for x in tensors if x is not None]
        copied = {n for n, x in zip(places, inputs) if arguments.is_copy(x, leaves[n])}
        call = self._traced(leaves, tensors, tree)
        if call and plain_key and not copied:
            self._calls.put(plain_key, call)
        wanted = tuple(n for n in places if gradients.is_wanted(leaves[n]))
        if not call or call.captures_gradients() or (wanted and (call.trace.changed or call.trace.is_random)):
            if any(map(is_tensor, leaves)):
                raise EinopsError(
                    "PyTorch cannot differentiate a jitted function that changes its arguments, draws random numbers, "
                    "or uses an einc tensor that requires grad. Call it under torch.no_grad() and einc.no_grad()."
                )
            return self._eager(leaves, tree)
        if wanted and not all(type(x) is Static for x in call.trace.leaves):
            return gradients.differentiated(call, leaves, wanted, partial(self._pull_back, Static(tree)))
        changed = [places[n] for n in call.trace.changed]
        if copied.intersection(changed):
            raise EinopsValueError("the function changes an argument whose layout no tensor can share. Pass a copy.")
        if changed and call.overlaps(inputs):
            result = self._eager(leaves, tree)
        else:
            result = unflatten(call.trace.tree, call.leaves(inputs, kinds.converter_for(leaves)))
        for n in call.trace.changed:
            kinds.report_change(leaves[places[n]], inputs[n])
        return result

    def _traced(self, leaves: Sequence[Any], tensors: Sequence[Tensor | None], tree: Tree) -> Call | None:
        """None for a function that only autograd can run."""
        described = list(map(arguments.described, leaves, tensors))
        device = arguments.device_of([x for x in tensors if x is not None])
        parts = (arguments.static_key(x) if isinstance(x, Static) else x for x in described)
        has_torch = any(map(is_tensor, leaves))
        is_torch_recording = has_torch and sys.modules["torch"].is_grad_enabled()
        key = device, tree, is_recording.get(), is_torch_recording, *parts
        try:
            return self._calls[key]
        except KeyError:
            pass
        names = leaf_names(tree, self._parameters)
        try:
            traced = trace(self._function, tree, described, names, device, is_torch_recording=is_torch_recording)
        except NeedsAutograd:
            return self._calls.put(key, None)
        except TypeError as error:
            if has_torch and not isinstance(error, EinopsError):
                error.add_note("Under einc.jit a PyTorch tensor is an einc.Tensor. Use its methods, and einc.xp.")
            raise
        return self._calls.put(key, Call(traced, device, [x for x in described if not isinstance(x, Static)]))

    def _eager(self, leaves: Sequence[Any], tree: Tree) -> Any:
        """One operation at a time, for a call that no pure program stands for."""
        results, shape = flatten(self._run_function([kinds.as_tensor(x) if is_tensor(x) else x for x in leaves], tree))
        convert = kinds.converter_for(leaves)
        results = [kinds.as_tensor(x) if kinds.is_array(x) else x for x in results]
        return unflatten(shape, [convert(x) if isinstance(x, Tensor) and not x.requires_grad else x for x in results])

    def _run_function(self, leaves: Sequence[Any], tree: Tree) -> Any:
        positional, keywords = unflatten(tree, [x.value if type(x) is Static else x for x in leaves])
        return self._function(*positional, **keywords)

    @cached_property
    def _pull_back(self) -> "Jitted":
        return Jitted(partial(gradients.pull_back, self._function), ())


@untraced
def _load_compiler() -> None:
    """A jitted function always needs it, and start-up can better spare a tenth of a second than a first request."""
    parse_pattern("->")
    jit_mode()


@untraced
def _outside_torch_compile(function: Jitted, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    return function(*args, **kwargs)


def _positional_names(function: Callable[..., Any], static_names: Sequence[str]) -> list[str]:
    try:
        parameters = inspect.signature(function).parameters
    except ValueError:  # a builtin may have no signature
        return []
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    if unknown := [name for name in static_names if name not in parameters and not takes_any]:
        raise EinopsValueError(
            f"static_argnames has {brief(repr(unknown[0]))}, and the parameters are {', '.join(parameters)}"
        )
    return [name for name, p in parameters.items() if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
