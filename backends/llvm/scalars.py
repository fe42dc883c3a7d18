"""The scalar body of a kernel: casts and arithmetic, on scalars or on vectors of any length.

A `Number` is one value, or two for a complex type. A bool is a byte, true if not 0. The 16-bit
floats are integers that hold their bits, and arithmetic on them happens in float32.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from einc.ir.kernels import Apply, Constant, Expression, Fold, Scan
from einc.ir.scalars import CAST, ScalarOp
from einc.ir.types import BF16, BOOL, F16, F32, F64, DType, from_bits

from .builder import DOUBLE, FLOAT, HALF, INT8, INT16, INT32, INT64, Function, Type, Value, integer
from .formulas import Number as Number
from .formulas import Rows, Term
from .maths import Maths
from .maths.exponentials import exp_up_to_zero
from .maths.tools import INFINITY_BITS as INFINITY_BITS

_QUIET_NAN_BITS = {F16: 0x7E00, BF16: 0x7FC0}

#: The rows that can make a number out of the bits of a NaN.
_READ_SIGNS = ("copysign", "signbit")


def element_type(dtype: DType) -> Type:
    """The type of each part of a number."""
    return {F32: FLOAT, F64: DOUBLE}.get(dtype.component) or integer(8 * dtype.itemsize)


def part_count(dtype: DType) -> int:
    return 2 if dtype.kind == "complex" else 1


def magnitude_bits(x: Value) -> Value:
    return x.bits & (1 << x.type.bits - 1) - 1


def is_nan(number: Number, dtype: DType) -> Value:
    flags = [x.compare("uno", x) if x.type.is_float else magnitude_bits(x) > INFINITY_BITS[dtype] for x in number]
    return flags[0] if len(flags) == 1 else flags[0] | flags[1]


def swap_bytes(x: Value) -> Value:
    return x if x.type.bits == 8 else x.bits.intrinsic("bswap").convert("bitcast", x.type[0])


def with_quiet_nans(number: Number, dtype: DType) -> Number:
    """Give every NaN the same bits. Which operand's payload survives depends on the order of operations."""
    if not dtype.is_inexact:
        return number
    part = dtype.component
    return tuple(is_nan((x,), part).select(_QUIET_NAN_BITS.get(part, math.nan), x) for x in number)


@dataclass(frozen=True, slots=True)
class Scalars:
    """Emits scalar ops for one target."""

    #: The target converts between float16 and float32 itself. Elsewhere LLVM would call a helper that may be missing.
    native_half: bool
    #: The target has a fused multiply-add, and rounds floats to integers itself.
    native_fma: bool = False

    def evaluate(
        self,
        expression: Expression,
        leaves: Mapping[int, Number],
        lanes: int = 0,
        function: Function | None = None,
        *,
        any_nan: bool = False,
    ) -> Number:
        """The value of an expression. `leaves` has that of each load and fold, by the `id` of its node.

        Constants take the lanes and the function of the leaves. An expression with no leaf must be given both.
        With `any_nan` the caller will not look at the bits of a NaN, as no reduction does.
        """
        for number in leaves.values():
            lanes, function = number[0].type.lanes, number[0].function
        rows = Rows(maths := Maths(self.native_fma))
        terms: dict[tuple[int, bool], Term] = {}

        def term(node: Expression, *, any_nan: bool = True) -> Term:
            is_exact = isinstance(node, Apply) and node.op.keeps_nans and (not any_nan or node.op.name in _READ_SIGNS)
            if (id(node), is_exact) not in terms:
                terms[id(node), is_exact] = compute(node, settled if is_exact else term)
            return terms[id(node), is_exact]

        def settled(node: Expression) -> Term:
            """As if it had been stored, so that fusing changes no bit of a NaN."""
            if not (_computes_nans(node) and node.dtype.is_inexact):
                return term(node, any_nan=False)
            return Term(rows, with_quiet_nans(term(node).number, node.dtype), node.dtype)

        def compute(node: Expression, operand: Callable[[Expression], Term]) -> Term:
            if id(node) in leaves:
                return Term(rows, leaves[id(node)], node.dtype)
            if not isinstance(node, Apply):
                assert function and isinstance(node, Constant)
                return Term(rows, _constant(function, node.dtype, node.bits, lanes), node.dtype)
            if node.op is CAST:
                (source,) = map(term, node.operands)
                return Term(rows, self.cast(source.number, source.dtype, node.dtype), node.dtype)
            if node.op.name == "exp" and _is_below_peak(node.operands[0]):
                return Term(rows, (exp_up_to_zero(maths, *operand(node.operands[0]).number),), node.dtype)
            return rows.apply(node.op, [*map(operand, node.operands)])

        return term(expression, any_nan=any_nan).stored

    def result(
        self, expression: Expression, leaves: Mapping[int, Number], lanes: int = 0, function: Function | None = None
    ) -> Number:
        """What a kernel stores: a copied element as it is, and a computed one with its NaNs made alike."""
        number = self.evaluate(expression, leaves, lanes, function)
        return with_quiet_nans(number, expression.dtype) if _computes_nans(expression) else number

    def apply(self, op: ScalarOp, operands: Sequence[Number], dtype: DType) -> Number:
        """One row on operands that all have this dtype."""
        rows = Rows(Maths(self.native_fma))
        return rows.apply(op, [Term(rows, number, dtype) for number in operands]).stored

    def cast(self, number: Number, source: DType, target: DType) -> Number:
        if source == target:
            return number
        if target == BOOL:
            return (truth(number, source).resize(INT8),)
        parts = [self._cast_part(x, source.component, target.component) for x in number[: part_count(target)]]
        return (*parts, parts[0].like(0.0)) if len(parts) < part_count(target) else tuple(parts)

    def _cast_part(self, x: Value, source: DType, target: DType) -> Value:
        if source == BOOL:
            x = (x if x.type.bits == 1 else x.differs(0)).resize(INT8)
        elif source in (F16, BF16):
            x, source = self._from_half(x) if source == F16 else (x.resize(INT32) << 16).convert("bitcast", FLOAT), F32
        if target.is_integral:
            if source.kind == "float":
                return _truncate(x, target)
            return x.resize(element_type(target), signed=source.kind == "int")
        wide = DOUBLE if target == F64 else FLOAT
        if source.is_integral:
            signed = source.kind == "int"
            if x.type.bits < 32:
                x, signed = x.resize(INT32, signed=signed), True
            x = x.convert("sitofp" if signed else "uitofp", wide)
        elif source == F64 and target == F16:
            x = _round_to_odd(x)
        else:
            x = x.convert("fpext" if wide == DOUBLE else "fptrunc", wide)
        return self._to_half(x) if target == F16 else _to_bfloat(x) if target == BF16 else x

    def _from_half(self, x: Value) -> Value:
        if self.native_half:
            return x.convert("bitcast", HALF).convert("fpext", FLOAT)
        wide = x.resize(INT32)
        shifted = (wide & 0x7FFF) << 13
        # Read as float32 the exponent is 112 too small, and a multiplication mends subnormals too.
        finite = (shifted.convert("bitcast", FLOAT) * 2.0**112).bits
        magnitude = (shifted >= 0x7C00 << 13).select(shifted | 0x7F80_0000, finite)
        return (magnitude | (wide & 0x8000) << 16).convert("bitcast", FLOAT)

    def _to_half(self, x: Value) -> Value:
        if self.native_half:
            return x.convert("fptrunc", HALF).bits
        magnitude = magnitude_bits(x)
        normal = (magnitude - (112 << 23) + 0xFFF + (magnitude >> 13 & 1)) >> 13
        # Adding 0.5 leaves a subnormal result in the low bits, rounded to nearest even by the adder.
        subnormal = (magnitude.convert("bitcast", FLOAT) + 0.5).bits - 0x3F00_0000
        result = (magnitude < 113 << 23).select(subnormal, normal)
        result = (magnitude >= 143 << 23).select((magnitude > 0x7F80_0000).select(x.bits.like(0x7E00), 0x7C00), result)
        return (result | x.bits >> 16 & 0x8000).resize(INT16)


def truth(number: Number, dtype: DType) -> Value:
    """Whether a number is not zero. NaN is true."""
    flags = [(magnitude_bits(x) if dtype.is_inexact else x).differs(0) for x in number]
    return flags[0] if len(flags) == 1 else flags[0] | flags[1]


def _computes_nans(node: Expression) -> bool:
    return isinstance(node, Fold | Scan) or (isinstance(node, Apply) and not node.op.keeps_nans)


def _is_below_peak(node: Expression) -> bool:
    """Whether it is `x - max(x)`, which is how every softmax keeps its exponentials in range."""
    match node:
        case Apply(op, (x, Fold(reduction, _, operand)), dtype) if op.name == "subtract" and dtype.kind == "float":
            return reduction.name == "max" and operand is x
    return False


def _constant(function: Function, dtype: DType, bits: int, lanes: int) -> Number:
    type = element_type(dtype)
    if dtype in (F32, F64) and not math.isnan(number := float(from_bits(bits, dtype))):
        return (function.constant(type[lanes], number),)  # as a number, so that `pow` can see it
    words = (
        function.constant(integer(type.bits)[lanes], bits >> part * type.bits) for part in range(part_count(dtype))
    )
    return tuple(word.bitcast(type[lanes]) for word in words)


def _to_bfloat(x: Value) -> Value:
    rounded = (x.bits + 0x7FFF + (x.bits >> 16 & 1)) >> 16
    return x.compare("uno", x).select(0x7FC0, rounded).resize(INT16)


def _round_to_odd(x: Value) -> Value:
    """float64 to float32 in a way that a second rounding to float16 cannot tell from a single one."""
    near = x.convert("fptrunc", FLOAT)
    back = near.convert("fpext", DOUBLE)
    overshot = (back.intrinsic("fabs") > x.intrinsic("fabs")).resize(INT32)
    return (near.bits - overshot | back.compare("one", x).resize(INT32)).convert("bitcast", FLOAT)


def _truncate(x: Value, target: DType) -> Value:
    """A float to an integer, through int32 or int64. NaN and what does not fit become that type's lowest value."""
    through = INT32 if target.itemsize < 4 or (target.kind, target.itemsize) == ("int", 4) else INT64
    limit = 2.0 ** (through.bits - 1)
    if (target.kind, target.itemsize) == ("uint", 8):
        x = (x >= limit).select(x - 2 * limit, x)
    x = ((x >= -limit) & (x < limit)).select(x, -limit)
    return x.convert("fptosi", through).resize(element_type(target))
