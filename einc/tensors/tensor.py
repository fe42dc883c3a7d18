"""The class `Tensor`: what it holds, and the table of its methods."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from inspect import isfunction, unwrap
from typing import Any

import numpy as np

from ..api.patterns import Reduction, apply
from ..errors import EinopsTypeError, EinopsValueError
from ..ir.memory import Array
from ..ir.types import BF16, BOOL, F16, F32, F64, I32, I64, DType
from ..locks import late
from . import (
    autograd,
    conveniences,
    creation,
    elementwise,
    exchange,
    graph,
    indexing,
    joins,
    methods,
    movement,
    products,
    views,
)
from .cpu import CPU
from .dtypes import element_type
from .elementwise import binary, documented, in_place, unary
from .replay import replayed
from .storage import Storage, byte_offset

#: The versions of the Array API standard that `einc.xp` satisfies.
API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")


_Operator = Callable[["Tensor", Any], "Tensor"]


def _operator(name: str) -> tuple[_Operator, _Operator, _Operator]:
    return binary(name), binary(name, is_reflected=True), in_place(name)


def _method(name: str) -> Any:
    return binary(name, is_operator=False)


def _converter(dtype: DType) -> Any:
    numpy = cache(lambda: dtype.numpy)  # not before it is needed, since bfloat16 takes long to import

    def method(x: Tensor) -> Tensor:
        return movement.cast(x, numpy())

    return documented(method, f"This tensor as {dtype.name}.")


@lru_cache(maxsize=256)
def _in_elements(strides: tuple[int, ...], itemsize: int) -> tuple[int, ...]:
    return tuple(stride // itemsize for stride in strides)


class Tensor:
    """A strided array with PyTorch's methods and autograd, whose operations are compiled kernels.

        >>> x = einc.tensor([[1.0, 2.0], [3.0, 4.0]], requires_grad=True)
        >>> (x.T[0] ** 2).sum().backward()
        >>> x.grad.tolist()
        [[2.0, 0.0], [6.0, 0.0]]

    `einc.tensor`, `einc.from_numpy` and the functions of `einc.xp` make one.
    """

    __module__ = "einc"
    __slots__ = ("__weakref__", "_array", "_base", "_grad", "_node", "_storage")

    #: The shape, strides, offset and dtype, and on the CPU the elements.
    _array: Array
    _storage: Storage
    #: The tensor that this is a view of, which is itself no view.
    _base: Tensor | None
    #: Read it through `graph.node_of`.
    _node: graph.Node | None
    #: Unset until there is one.
    _grad: Tensor | None

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        raise EinopsTypeError("make a tensor with einc.tensor, einc.from_numpy or a function of einc.xp")

    def _plain(self) -> Tensor:
        """The tensor that a subclass turns into as an operand. Those of `jit` stand for numbers and NumPy's arrays."""
        return self

    def _beside_a_tensor(self) -> Tensor:
        """The same in arithmetic with a real tensor, where one that stands for a NumPy scalar is a number."""
        return self

    # What it is

    @property
    def shape(self) -> tuple[builtins.int, ...]:
        return self._array.shape  # type: ignore[no-any-return]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._array.dtype  # type: ignore[no-any-return]

    @property
    def device(self) -> str:
        return self._storage.engine.device

    @property
    def ndim(self) -> builtins.int:
        return self._array.ndim

    @property
    def size(self) -> builtins.int:
        """The number of elements, as in the Array API. PyTorch's `size()` is `shape`."""
        return self._array.size

    @property
    def itemsize(self) -> builtins.int:
        return self._array.itemsize

    @property
    def nbytes(self) -> builtins.int:
        return self._array.nbytes

    def dim(self) -> builtins.int:
        return self._array.ndim

    def numel(self) -> builtins.int:
        return self._array.size

    def element_size(self) -> builtins.int:
        return self._array.itemsize

    def is_floating_point(self) -> builtins.bool:
        return element_type(self.dtype).kind == "float"

    def is_complex(self) -> builtins.bool:
        return self.dtype.kind == "c"

    def stride(self, dim: builtins.int | None = None) -> Any:
        """The step of each dimension in elements, or of one."""
        strides = _in_elements(self._array.strides, self._array.itemsize)
        return strides if dim is None else strides[views.axis_of(dim, self.ndim)]

    def storage_offset(self) -> builtins.int:
        """The elements of the storage that lie before element `[0, ..., 0]`."""
        return byte_offset(self._array, self._storage) // self.itemsize

    def is_contiguous(self) -> builtins.bool:
        return self._array.flags.c_contiguous

    def __len__(self) -> builtins.int:
        if not self._array.ndim:
            raise EinopsTypeError("a tensor with no dimensions has no length")
        return len(self._array)

    def __iter__(self) -> Iterator[Tensor]:
        return (self[n] for n in range(len(self)))

    def __contains__(self, element: Any) -> builtins.bool:
        return builtins.bool(elementwise.apply("equal", self, element).any())

    # Autograd

    @property
    def requires_grad(self) -> builtins.bool:
        return graph.node_of(self) is not None

    @requires_grad.setter
    def requires_grad(self, value: builtins.bool) -> None:
        autograd.set_requires_grad(self, value)

    @property
    def is_leaf(self) -> builtins.bool:
        """Whether it was not computed from anything that requires grad."""
        node = graph.node_of(self)
        return node is None or isinstance(node, graph.Leaf)

    @property
    def grad(self) -> Tensor | None:
        """The sum of the gradients that `backward` has found for this leaf. Set it to None to start again."""
        return getattr(self, "_grad", None)

    @grad.setter
    def grad(self, value: Tensor | None) -> None:
        if value is not None and not (
            isinstance(value, Tensor) and (value.shape, value.dtype) == (self.shape, self.dtype)
        ):
            raise EinopsValueError(f"grad must be None, or a tensor of {self.dtype} in the shape {self.shape}")
        self._grad = value

    @property
    def data(self) -> Tensor:
        """`detach()`. To set it is to copy elements in, unseen by autograd."""
        return graph.detach(self)

    @data.setter
    def data(self, value: Tensor) -> None:
        source = creation.as_tensor(value)
        own, given = (f"{x.dtype} in the shape {x.shape} on {x.device}" for x in (self, source))
        if given != own:  # PyTorch would change the tensor to match
            raise EinopsValueError(f"data must stay {own}, not become {given}. Use data.copy_ to convert the values.")
        graph.detach(self).copy_(graph.detach(source))

    requires_grad_ = autograd.set_requires_grad
    backward = autograd.backward
    detach = graph.detach

    # Views

    view = views.view
    reshape = views.reshape
    permute = views.permute
    transpose, swapaxes = views.transpose, views.swapaxes
    movedim = views.movedim
    t = views.t
    expand = views.expand
    squeeze = views.squeeze
    unsqueeze = views.unsqueeze
    flatten = views.flatten
    unflatten = views.unflatten
    select = views.select
    narrow = views.narrow
    diagonal = views.diagonal
    unfold = views.unfold
    split = views.split
    chunk = views.chunk
    unbind = views.unbind

    def ravel(self) -> Tensor:
        return views.flatten(movement.contiguous(self))

    def view_as(self, other: Tensor) -> Tensor:
        return views.view(self, other.shape)

    def reshape_as(self, other: Tensor) -> Tensor:
        return views.reshape(self, other.shape)

    def expand_as(self, other: Tensor) -> Tensor:
        return views.expand(self, other.shape)

    @property
    def T(self) -> Tensor:
        """The transpose of a matrix."""
        return views.t(self)

    @property
    def mT(self) -> Tensor:
        """The last two dimensions swapped."""
        return views.matrix_transpose(self)

    @property
    def real(self) -> Tensor:
        """Of complex numbers, a copy."""
        return elementwise.apply("real", self) if self.is_complex() else self

    @property
    def imag(self) -> Tensor:
        """A copy."""
        return elementwise.apply("imag", self)

    # Patterns

    def rearrange(self, pattern: str, /, *, copy_: Any = None, out_: Any = None, **sizes: Any) -> Tensor:
        """`einc.rearrange` of this tensor."""
        return apply(self, pattern, "rearrange", sizes, copy_, out_)  # type: ignore[no-any-return]

    def reduce(
        self, pattern: str, reduction: Reduction, /, *, copy_: Any = None, out_: Any = None, **sizes: Any
    ) -> Tensor:
        """`einc.reduce` of this tensor."""
        return apply(self, pattern, reduction, sizes, copy_, out_)  # type: ignore[no-any-return]

    # Copies and conversions

    contiguous = movement.contiguous
    flip = joins.flip
    repeat = joins.repeat
    to_device = movement.to_device
    tile, roll, repeat_interleave = joins.tile, joins.roll, conveniences.repeat_interleave
    tril, triu = conveniences.tril, conveniences.triu
    new_full = conveniences.new_full
    new_zeros, new_ones = conveniences.filled(0), conveniences.filled(1)

    @replayed
    def clone(self) -> Tensor:
        """A copy in C order."""
        return movement.clone(self)

    def type_as(self, other: Tensor) -> Tensor:
        return self.to(other)

    @replayed
    def to(
        self,
        *targets: Any,
        dtype: Any = None,
        device: Any = None,
        copy: builtins.bool = False,
        non_blocking: builtins.bool = False,
    ) -> Tensor:
        """With a dtype, on a device, or like another tensor. Without `copy`, it is this tensor if nothing changes."""
        for target in targets:
            if isinstance(target, Tensor):
                dtype, device = target.dtype, target.device
            elif str(target).startswith(("cpu", "cuda")):
                device = target
            else:
                dtype = target
        result = self if dtype is None else movement.cast(self, dtype)
        result = result if device is None else movement.to_device(result, device)
        return movement.clone(self) if copy and result is self else result

    def cuda(self, device: builtins.int | None = None, non_blocking: builtins.bool = False) -> Tensor:
        return movement.to_device(self, "cuda" if device is None else f"cuda:{device}")

    def cpu(self) -> Tensor:
        return self if self._storage.engine is CPU else movement.to_device(self, "cpu")

    # Indexing

    __getitem__ = indexing.get_item
    __setitem__ = indexing.set_item
    index_select = indexing.index_select
    index_add, index_add_ = indexing.index_add, indexing.index_add_
    take = indexing.take
    gather = indexing.gather
    scatter, scatter_ = indexing.scatter, indexing.scatter_
    scatter_add, scatter_add_ = indexing.scatter_add, indexing.scatter_add_
    masked_select = indexing.masked_select
    masked_fill, masked_fill_ = indexing.masked_fill, indexing.masked_fill_
    nonzero = indexing.nonzero
    where = methods.where
    sort, argsort, topk = conveniences.sort, conveniences.argsort, conveniences.topk
    uniform_, normal_ = conveniences.uniform_, conveniences.normal_

    def copy_(self, src: Any, non_blocking: builtins.bool = False) -> Tensor:
        """Take the elements of a tensor that broadcasts to this one."""
        if type(src) is not Tensor or src._storage.engine is not self._storage.engine:
            src = movement.to_device(creation.as_tensor(src), self.device)
        return movement.assign(self, src)

    fill_, zero_ = movement.fill_, movement.zero_

    # Operators

    __array_priority__ = 1000  # so that `array + tensor` is a tensor

    __add__, __radd__, __iadd__ = _operator("add")
    __sub__, __rsub__, __isub__ = _operator("subtract")
    __mul__, __rmul__, __imul__ = _operator("multiply")
    __truediv__, __rtruediv__, __itruediv__ = _operator("divide")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operator("floor_divide")
    __mod__, __rmod__, __imod__ = _operator("remainder")
    __and__, __rand__, __iand__ = _operator("bitwise_and")
    __or__, __ror__, __ior__ = _operator("bitwise_or")
    __xor__, __rxor__, __ixor__ = _operator("bitwise_xor")
    __lshift__, __rlshift__, __ilshift__ = _operator("bitwise_left_shift")
    __rshift__, __rrshift__, __irshift__ = _operator("bitwise_right_shift")
    __pow__, __rpow__, __ipow__ = methods.power(is_operator=True), binary("pow", is_reflected=True), in_place("pow")
    __matmul__ = products.matmul
    __neg__, __pos__, __invert__, __abs__ = unary("negative"), unary("positive"), unary("bitwise_invert"), unary("abs")
    __lt__, __le__, __gt__, __ge__ = binary("less"), binary("less_equal"), binary("greater"), binary("greater_equal")
    __eq__, __ne__ = binary("equal"), binary("not_equal")  # type: ignore[assignment]
    __hash__ = object.__hash__

    def __rmatmul__(self, other: Any) -> Tensor:
        return products.matmul(*creation.operands(other, self))

    def __imatmul__(self, other: Any) -> Tensor:  # type: ignore[misc]
        return methods.replace_with(self, products.matmul(movement.clone(self), other), "matmul")

    # Arithmetic

    add, add_ = methods.scaled("add"), methods.scaled("add", is_in_place=True)
    sub, sub_ = methods.scaled("subtract"), methods.scaled("subtract", is_in_place=True)
    mul, mul_ = _method("multiply"), in_place("multiply")
    div, div_ = methods.div, methods.div_
    addcmul_, addcdiv_ = conveniences.addcmul_, conveniences.addcdiv_
    pow, pow_ = methods.power(is_operator=False), methods.pow_
    maximum, minimum, atan2 = _method("maximum"), _method("minimum"), _method("atan2")
    floor_divide, remainder = _method("floor_divide"), _method("remainder")
    eq, ne, lt, le, gt, ge = map(_method, ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal"))
    logical_and, logical_or, logical_xor = map(_method, ("logical_and", "logical_or", "logical_xor"))
    equal, isclose, allclose = conveniences.equal, conveniences.isclose, conveniences.allclose
    clamp, clamp_ = clip, clip_ = methods.clamp, methods.clamp_
    clamp_min, clamp_max = methods.clamp_min, methods.clamp_max
    matmul = products.matmul
    dot, mm, bmm = conveniences.dot, conveniences.mm, conveniences.bmm
    neg, neg_ = unary("negative"), in_place("negative")
    abs, abs_ = unary("abs"), in_place("abs")
    sqrt, sqrt_ = unary("sqrt"), in_place("sqrt")
    exp, exp_ = unary("exp"), in_place("exp")
    log, log_ = unary("log"), in_place("log")
    floor, floor_ = unary("floor"), in_place("floor")
    ceil, ceil_ = unary("ceil"), in_place("ceil")
    trunc, trunc_ = unary("trunc"), in_place("trunc")
    round, round_ = methods.round, methods.round_
    relu, relu_ = unary("relu"), in_place("relu")
    tanh, tanh_ = unary("tanh"), in_place("tanh")
    sigmoid, sigmoid_ = unary("sigmoid"), in_place("sigmoid")
    frac, frac_ = unary("frac"), in_place("frac")
    square, reciprocal, rsqrt, sign, conj = map(unary, ("square", "reciprocal", "rsqrt", "sign", "conj"))
    log2, log10, log1p, expm1, erf = map(unary, ("log2", "log10", "log1p", "expm1", "erf"))
    sin, cos, tan, asin, acos, atan = map(unary, ("sin", "cos", "tan", "asin", "acos", "atan"))
    sinh, cosh = unary("sinh"), unary("cosh")
    isnan, isinf, isfinite, logical_not = map(unary, ("isnan", "isinf", "isfinite", "logical_not"))
    softmax, log_softmax = methods.softmax, methods.log_softmax

    # Reductions and scans

    sum, mean, prod = methods.reduction("sum"), methods.reduction("mean"), methods.reduction("prod")
    any, all, logsumexp = methods.reduction("any"), methods.reduction("all"), methods.reduction("logsumexp")
    amax, argmax, max = methods.reduction("max"), methods.reduction("argmax"), methods.extreme("max")
    amin, argmin, min = methods.reduction("min"), methods.reduction("argmin"), methods.extreme("min")
    nansum, nanmean, norm = methods.reduction("nansum"), methods.reduction("nanmean"), conveniences.norm
    count_nonzero = conveniences.count_nonzero
    var, std = methods.spread("var"), methods.spread("std")
    cumsum, cumprod = methods.running("sum"), methods.running("prod")

    # Exchange

    numpy = exchange.numpy
    tolist = exchange.tolist
    __array__ = exchange.as_array
    __dlpack__ = exchange.to_dlpack
    __dlpack_device__ = exchange.dlpack_device
    __reduce__ = exchange.reduce_for_pickle
    __deepcopy__ = exchange.deep_copy
    __index__ = exchange.as_index
    __repr__ = exchange.text
    __format__ = exchange.formatted

    def item(self) -> Any:
        """The one element, as a Python number."""
        return exchange.item(self, "item()")

    def __bool__(self) -> builtins.bool:
        return builtins.bool(exchange.item(self, "a truth value"))

    def __int__(self) -> builtins.int:
        return builtins.int(exchange.item(self, "int()"))

    def __float__(self) -> builtins.float:
        return builtins.float(exchange.item(self, "float()"))

    def __complex__(self) -> complex:
        return complex(exchange.item(self, "complex()"))

    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any:
        if api_version is not None and api_version not in API_VERSIONS:
            raise EinopsValueError(f"einc.xp has the Array API versions {', '.join(API_VERSIONS)}, not {api_version!r}")
        return late("einc.xp")

    # Last, since in this class they hide Python's own types
    double, float, half, bfloat16 = map(_converter, (F64, F32, F16, BF16))
    long, int, bool = map(_converter, (I64, I32, BOOL))


def _name_the_methods() -> None:
    """Python's messages show a function's own name, and a pickle finds a bound method by it."""
    for name, method in vars(Tensor).items():
        if isfunction(method) and vars(Tensor).get(method.__name__) is not method:
            method.__name__ = name
        if isfunction(method) and "<locals>" in method.__qualname__:
            method.__module__, method.__qualname__ = "einc", f"Tensor.{name}"
            unwrap(method).__qualname__ = method.__qualname__


_name_the_methods()

#: doctest passes over a class that names another module as its own.
__test__ = {"Tensor": Tensor}
