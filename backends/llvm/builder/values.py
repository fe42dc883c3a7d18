"""SSA values, with Python's operators."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from .types import BIT, Type, integer

if TYPE_CHECKING:
    from .functions import Function


_SIGNED = {"<": "slt", "<=": "sle", ">": "sgt", ">=": "sge", "==": "eq", "!=": "ne"}
_ORDERED = {"<": "olt", "<=": "ole", ">": "ogt", ">=": "oge", "==": "oeq", "!=": "une"}

#: What addresses are made of, and cannot trap.
_HARMLESS = ("add", "sub", "mul", "and", "or")


class Value:
    """An SSA value or a constant. Comparisons are signed, and `//`, `%` and `>>` are unsigned."""

    __slots__ = ("depth", "function", "name", "type")

    def __init__(self, function: "Function", type: Type, name: str, depth: int = 0) -> None:
        self.function, self.type, self.name = function, type, name
        #: How many loops were open where it was computed.
        self.depth = depth

    def __str__(self) -> str:
        return f"{self.type.text} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("a run-time value cannot steer the emitter: use Function.when or select")

    def like(self, other: "Operand") -> "Value":
        """`other` as a value of this one's type."""
        return other if isinstance(other, Value) else self.function.constant(self.type, other)

    def binary(self, opcode: str, other: "Operand") -> "Value":
        other = self.like(other)
        text = f"{opcode} {self.type.text} {self.name}, {other.name}"
        if opcode in _HARMLESS or (opcode == "udiv" and other.name.isdecimal() and other.name != "0"):
            return self.function.movable(self.type, text, self, other)
        return self.function.instruction(self.type, text)

    def _arithmetic(self, opcode: str, other: "Operand", neutral: int) -> "Value":
        if self.type.is_float:
            return self.binary("f" + opcode, other)
        return self if not isinstance(other, Value) and other == neutral else self.binary(opcode, other)

    def __add__(self, other: "Operand") -> "Value":
        """For a pointer, `other` counts bytes."""
        if self.type.is_pointer:
            if not isinstance(other, Value) and other == 0:
                return self
            offset = self.function.value(other)
            return self.function.movable(self.type, f"getelementptr i8, {self}, {offset}", self, offset)
        return self._arithmetic("add", other, 0)

    def __sub__(self, other: "Operand") -> "Value":
        return self._arithmetic("sub", other, 0)

    def __mul__(self, other: "Operand") -> "Value":
        return self._arithmetic("mul", other, 1)

    def __rsub__(self, other: float) -> "Value":
        return self.like(other) - self

    def __neg__(self) -> "Value":
        return self.function.instruction(self.type, f"fneg {self}") if self.type.is_float else 0 - self

    def __truediv__(self, other: "Operand") -> "Value":
        return self.binary("fdiv", other)

    def __floordiv__(self, other: "Operand") -> "Value":
        return self._arithmetic("udiv", other, 1)

    def __rfloordiv__(self, other: int) -> "Value":
        return self.like(other) // self

    def __mod__(self, other: "Operand") -> "Value":
        return self.binary("urem", other)

    def __and__(self, other: "Operand") -> "Value":
        return self.binary("and", other)

    def __or__(self, other: "Operand") -> "Value":
        return self.binary("or", other)

    def __xor__(self, other: "Operand") -> "Value":
        return self.binary("xor", other)

    def __invert__(self) -> "Value":
        return self ^ -1

    def __lshift__(self, other: "Operand") -> "Value":
        return self.binary("shl", other)

    def __rshift__(self, other: "Operand") -> "Value":
        return self.binary("lshr", other)

    __radd__, __rmul__ = __add__, __mul__

    def compare(self, predicate: str, other: "Operand") -> "Value":
        """`predicate` is a Python operator, or one of LLVM's own such as `ult` or `uno`."""
        opcode, names = ("fcmp", _ORDERED) if self.type.is_float else ("icmp", _SIGNED)
        other = self.like(other)
        text = f"{opcode} {names.get(predicate, predicate)} {self}, {other.name}"
        return self.function.movable(BIT[self.type.lanes], text, self, other)

    def __lt__(self, other: "Operand") -> "Value":
        return self.compare("<", other)

    def __le__(self, other: "Operand") -> "Value":
        return self.compare("<=", other)

    def __gt__(self, other: "Operand") -> "Value":
        return self.compare(">", other)

    def __ge__(self, other: "Operand") -> "Value":
        return self.compare(">=", other)

    def equals(self, other: "Operand") -> "Value":
        return self.compare("==", other)

    def differs(self, other: "Operand") -> "Value":
        return self.compare("!=", other)

    def select(self, chosen: "Operand", otherwise: "Operand") -> "Value":
        """`chosen if self else otherwise`, lane by lane. Two plain numbers are taken as `i64`."""
        typed = next((x for x in (chosen, otherwise) if isinstance(x, Value)), None)
        model = self.function.value(chosen) if typed is None else typed
        chosen, otherwise = model.like(chosen), model.like(otherwise)
        return self.function.movable(model.type, f"select {self}, {chosen}, {otherwise}", self, chosen, otherwise)

    def convert(self, opcode: str, element: Type) -> "Value":
        """A conversion of each lane, such as `zext` or `fptrunc`."""
        type = element[self.type.lanes]
        return self if type == self.type else self.function.instruction(type, f"{opcode} {self} to {type}")

    def resize(self, element: Type, *, signed: bool = False) -> "Value":
        """An integer at another width."""
        return self.convert("trunc" if element.bits < self.type.bits else "sext" if signed else "zext", element)

    def bitcast(self, type: Type) -> "Value":
        return self if type == self.type else self.function.instruction(type, f"bitcast {self} to {type}")

    @property
    def bits(self) -> "Value":
        """The same bits as integers."""
        return self.convert("bitcast", integer(self.type.bits))

    def intrinsic(self, name: str, *others: "Operand") -> "Value":
        """An intrinsic whose operands and result all have this value's type, such as `smax` or `sqrt`."""
        return self.function.call(f"llvm.{name}.{self.type.suffix}", self.type, self, *map(self.like, others))

    def shuffle(self, lanes: Sequence[int | None], other: "Value | None" = None) -> "Value":
        """The given lanes of this vector followed by `other`. None is a lane that does not matter."""
        if list(lanes) == list(range(self.type.lanes)):
            return self
        mask = ", ".join(["i32 poison" if lane is None else f"i32 {lane}" for lane in lanes])
        second = "poison" if other is None else other.name
        text = f"shufflevector {self}, {self.type} {second}, <{len(lanes)} x i32> <{mask}>"
        return self.function.instruction(self.type[len(lanes)], text)

    def splat(self, lanes: int) -> "Value":
        """This scalar in every lane. With 0 lanes, the scalar itself."""
        if not lanes:
            return self
        vector = self.function.instruction(self.type[1], f"insertelement {self.type[1]} poison, {self}, i32 0")
        return vector.shuffle([0] * lanes)

    def powers_of_two(self) -> list["Value"]:
        """This vector in pieces whose lengths are powers of two. LLVM takes any other phi node apart lane by lane."""
        pieces, start = [], 0
        while start < self.type.lanes:
            length = 1 << (self.type.lanes - start).bit_length() - 1
            pieces.append(self.shuffle(range(start, start + length)))
            start += length
        return pieces

    def lane(self, number: int) -> "Value":
        return self.function.instruction(self.type[0], f"extractelement {self}, i32 {number}")


Operand = Value | int | float

#: An integer that is known either now or at run time. Python's operators work on both, and fold the first.
Size = Value | int
