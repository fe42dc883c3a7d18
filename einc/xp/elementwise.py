"""The functions of each element. All but `clip` are rows of the scalar op table, which promote and broadcast."""

from collections.abc import Callable
from typing import Any, TypeVar

from ..tensors import Tensor, graph, methods, movement
from ..tensors.creation import as_tensor, held
from ..tensors.dtypes import element_type
from ..tensors.elementwise import apply
from ..tensors.replay import replayed, replayed_with_numbers
from .data_types import iinfo

Function = TypeVar("Function", bound=Callable[..., Tensor])


def _named(function: Function, name: str, doc: str) -> Function:
    function.__name__, function.__qualname__, function.__doc__ = name, name, doc
    function.__module__ = "einc.xp"
    return function


def _unary(name: str, doc: str) -> Callable[[Any], Tensor]:
    def function(x: Any, /) -> Tensor:
        return apply(name, x)

    return replayed(_named(function, name, doc))


def _binary(name: str, doc: str) -> Callable[[Any, Any], Tensor]:
    def function(x1: Any, x2: Any, /) -> Tensor:
        return apply(name, x1, x2)

    return replayed_with_numbers(_named(function, name, doc))


add = _binary("add", "`x1 + x2`.")
subtract = _binary("subtract", "`x1 - x2`.")
multiply = _binary("multiply", "`x1 * x2`.")
divide = _binary("divide", "`x1 / x2`. Integers give float32.")
floor_divide = _binary("floor_divide", "`x1 // x2`.")
remainder = _binary("remainder", "`x1 % x2`, which has the sign of `x2`.")
pow = _binary("pow", "`x1 ** x2`.")
maximum = _binary("maximum", "The greater of each pair, or NaN if either is.")
minimum = _binary("minimum", "The lesser of each pair, or NaN if either is.")
copysign = _binary("copysign", "The magnitude of `x1` with the sign of `x2`.")
nextafter = _binary("nextafter", "The float that follows `x1` on the way to `x2`.")
positive = _unary("positive", "`+x`, a copy.")
negative = _unary("negative", "`-x`.")
abs = _unary("abs", "The magnitude.")
sign = _unary("sign", "`x / abs(x)`, and 0 at 0.")
square = _unary("square", "`x * x`.")
reciprocal = _unary("reciprocal", "`1 / x`.")

floor = _unary("floor", "Rounded down.")
ceil = _unary("ceil", "Rounded up.")
trunc = _unary("trunc", "Rounded towards zero.")
round = _unary("round", "Rounded to the nearest integer, and a tie to the even one.")

real = _unary("real", "The real part.")
imag = _unary("imag", "The imaginary part of complex numbers.")
conj = _unary("conj", "The complex conjugate.")

sqrt = _unary("sqrt", "The principal square root.")
hypot = _binary("hypot", "`sqrt(x1**2 + x2**2)`, with no overflow on the way.")
exp = _unary("exp", "`e ** x`.")
expm1 = _unary("expm1", "`exp(x) - 1`, accurate near 0.")
log = _unary("log", "The natural logarithm.")
log1p = _unary("log1p", "`log(1 + x)`, accurate near 0.")
log2 = _unary("log2", "The logarithm to base 2.")
log10 = _unary("log10", "The logarithm to base 10.")
logaddexp = _binary("logaddexp", "`log(exp(x1) + exp(x2))`, with no overflow on the way.")

sin = _unary("sin", "The sine of radians.")
cos = _unary("cos", "The cosine of radians.")
tan = _unary("tan", "The tangent of radians.")
asin = _unary("asin", "The inverse sine.")
acos = _unary("acos", "The inverse cosine.")
atan = _unary("atan", "The inverse tangent.")
atan2 = _binary("atan2", "The angle of the point `(x2, x1)`, from -pi to pi.")
sinh = _unary("sinh", "The hyperbolic sine.")
cosh = _unary("cosh", "The hyperbolic cosine.")
tanh = _unary("tanh", "The hyperbolic tangent.")
asinh = _unary("asinh", "The inverse hyperbolic sine.")
acosh = _unary("acosh", "The inverse hyperbolic cosine.")
atanh = _unary("atanh", "The inverse hyperbolic tangent.")

erf = _unary("erf", "The error function.")
relu = _unary("relu", "`maximum(x, 0)`, whose gradient at 0 is 0.")
sigmoid = _unary("sigmoid", "`1 / (1 + exp(-x))`.")

equal = _binary("equal", "`x1 == x2`.")
not_equal = _binary("not_equal", "`x1 != x2`.")
less = _binary("less", "`x1 < x2`.")
less_equal = _binary("less_equal", "`x1 <= x2`.")
greater = _binary("greater", "`x1 > x2`.")
greater_equal = _binary("greater_equal", "`x1 >= x2`.")
isnan = _unary("isnan", "Whether it, or either part of a complex number, is NaN.")
isinf = _unary("isinf", "Whether it, or either part of a complex number, is infinite.")
isfinite = _unary("isfinite", "Whether it is neither infinite nor NaN.")
signbit = _unary("signbit", "Whether the sign bit is set, as it is for -0.0.")

logical_and = _binary("logical_and", "Whether both are true.")
logical_or = _binary("logical_or", "Whether either is true.")
logical_xor = _binary("logical_xor", "Whether exactly one is true.")
logical_not = _unary("logical_not", "Whether it is false.")
bitwise_and = _binary("bitwise_and", "`x1 & x2`.")
bitwise_or = _binary("bitwise_or", "`x1 | x2`.")
bitwise_xor = _binary("bitwise_xor", "`x1 ^ x2`.")
bitwise_invert = _unary("bitwise_invert", "`~x`.")
bitwise_left_shift = _binary("bitwise_left_shift", "`x1 << x2`.")
bitwise_right_shift = _binary("bitwise_right_shift", "`x1 >> x2`, which keeps the sign.")


@replayed
def clip(x: Any, /, min: Any = None, max: Any = None) -> Tensor:
    """Each element moved into the range. Bounds of the same kind as `x` leave its dtype as it is."""
    source: Tensor = held(x) if graph.edges_of((min, max)) else as_tensor(x)
    if source.dtype.kind in "iu":  # a bound that the dtype cannot reach does nothing
        limits = iinfo(source)
        min = None if type(min) is int and min <= limits.min else min
        max = None if type(max) is int and max >= limits.max else max
    if min is None and max is None:
        return movement.clone(source)
    result = methods.clamp(source, min, max)
    is_same_kind = element_type(result.dtype).is_inexact == element_type(source.dtype).is_inexact
    return movement.cast(result, source.dtype) if is_same_kind and source.dtype.kind != "b" else result
