"""How each reduction accumulates, on scalars or vectors, for every target.

Accumulation has two tiers. A *group* of at most `GROUP_LIMIT` elements is folded with `step`,
in the cheapest state that is accurate for so few. `widen` turns that into a state that `merge`
can combine with any number of others, in any tree. `finish` gives the result.

    group = start();  for x in elements: group = step(group, x, position)
    total = merge(total, widen(group))      # from `empty()`
    result = finish(total, count)
"""

from einc.ir.kernels import Apply, Expression, Fold
from einc.ir.scalars import CAST
from einc.ir.types import F32, F64

from ..scalars import Scalars
from .arithmetic import FloatSum, IntegerSum, Product, WrappingSum
from .base import Accumulator, State
from .extremes import DoubleExtreme, Extreme, Logical, SingleExtreme
from .picks import AscendingFloatPick, AscendingPick, Pick
from .statistics import LogSumExp, Variance

__all__ = ["GROUP_LIMIT", "Accumulator", "State", "accumulator"]

#: Adding 64 float64 in a row errs by under 1e-14, and 64 bytes cannot overflow 16 bits.
GROUP_LIMIT = 64

_KINDS: dict[str, type[Accumulator]] = {
    "prod": Product,
    "any": Logical,
    "all": Logical,
    "argmin": Pick,
    "argmax": Pick,
    "var": Variance,
    "std": Variance,
    "logsumexp": LogSumExp,
}


def accumulator(
    fold: Fold, scalars: Scalars, user: Expression | None = None, *, ascending: bool = False
) -> Accumulator:
    """`user` is the expression around the fold, which may need less than its whole result. See `AscendingPick` too."""
    name, dtype = fold.reduction.name, fold.operand.dtype
    if not dtype.is_inexact:
        name = name.removeprefix("nan")
    plain = name.removeprefix("nan")
    kind: type[Accumulator]
    if plain in ("sum", "mean"):
        kind = IntegerSum if dtype.is_integral and (plain == "sum" or dtype.itemsize < 8) else FloatSum
        is_cast_back = isinstance(user, Apply) and (user.op, user.operands, user.dtype) == (CAST, (fold,), dtype)
        if plain == "sum" and dtype.kind in ("int", "uint") and is_cast_back:
            kind = WrappingSum
    elif plain in ("min", "max"):
        kind = Pick if dtype.kind == "complex" else Extreme
        if name == plain and dtype in (F32, F64):
            kind = SingleExtreme if dtype == F32 else DoubleExtreme
    elif ascending:
        kind = AscendingFloatPick if dtype in (F32, F64) else AscendingPick
    else:
        kind = _KINDS[name]
    return kind(name, dtype, fold.dtype, scalars)
