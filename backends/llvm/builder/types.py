"""LLVM's scalar and vector types."""

from functools import cache


class Type:
    """A scalar type, or with `lanes` a vector of them. `INT32[8]` is `<8 x i32>`, and `INT32[0]` is `i32`.

    Every instruction compares and prints some, so there is one object for each, which has its text ready.
    """

    __slots__ = ("bits", "element", "is_float", "is_pointer", "lanes", "text")

    element: str
    bits: int
    lanes: int
    is_float: bool
    is_pointer: bool
    text: str

    def __new__(cls, element: str, bits: int, lanes: int = 0) -> "Type":
        if known := _TYPES.get((element, lanes)):
            return known
        new = super().__new__(cls)
        new.element, new.bits, new.lanes = element, bits, lanes
        new.is_float, new.is_pointer = element in ("half", "float", "double"), element.startswith("ptr")
        new.text = f"<{lanes} x {element}>" if lanes else element
        return _TYPES.setdefault((element, lanes), new)

    def __getitem__(self, lanes: int) -> "Type":
        return _TYPES.get((self.element, lanes)) or Type(self.element, self.bits, lanes)

    def __str__(self) -> str:
        return self.text

    @property
    def nbytes(self) -> int:
        return self.bits // 8 * max(self.lanes, 1)

    @property
    def suffix(self) -> str:
        """How the name of an overloaded intrinsic spells this type."""
        return (f"v{self.lanes}" if self.lanes else "") + f"{'f' if self.is_float else 'i'}{self.bits}"


_TYPES: dict[tuple[str, int], Type] = {}


@cache
def integer(bits: int) -> Type:
    return Type(f"i{bits}", bits)


BIT, INT8, INT16, INT32, INT64 = map(integer, (1, 8, 16, 32, 64))
HALF, FLOAT, DOUBLE = Type("half", 16), Type("float", 32), Type("double", 64)
POINTER, VOID = Type("ptr", 64), Type("void", 0)
