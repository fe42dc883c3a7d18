"""The index algebra: integer expressions over loop variables.

An `Index` is a constant plus multiples of atoms, and an atom is a variable or a floor quotient.
There is no remainder: `e % m` is `e - m * (e // m)`, so splitting an axis and merging it again
cancels by ordinary addition. All simplification happens in `Index.__floordiv__`.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import gcd
from typing import Any, NamedTuple, cast

from .types import dense_strides


class Param(int):
    """A number that compiled code receives as an argument.

    It is still an `int`, so analyses need not know about it; only printers and emitters look at `name`.
    """

    name: str

    def __new__(cls, value: int, name: str) -> "Param":
        param = super().__new__(cls, value)
        param.name = name
        return param


class Var(NamedTuple):
    """A loop variable in `range(extent)`. It is a tuple because planning spends much of its time hashing these."""

    name: str
    extent: int


@dataclass(frozen=True, slots=True)
class Quot:
    """`numerator // divisor`, where the numerator is never negative. Made only by `Index.__floordiv__`."""

    numerator: "Index"
    divisor: int


Atom = Var | Quot


class Index:
    """`offset + sum(coefficient * atom)`. No coefficient is zero. Immutable."""

    __slots__ = ("is_linear", "offset", "terms")

    def __init__(self, terms: Iterable[tuple[Atom, int]] = (), offset: int = 0) -> None:
        merged: dict[Atom, int] = {}
        for atom, coefficient in terms:
            merged[atom] = merged[atom] + coefficient if atom in merged else coefficient
        self.terms: Mapping[Atom, int] = {a: c for a, c in merged.items() if c} if 0 in merged.values() else merged
        self.offset = offset
        self.is_linear = Quot not in map(type, self.terms)

    @staticmethod
    def of(variable: Var) -> "Index":
        return Index([(variable, 1)])

    @staticmethod
    def dot(indices: Iterable["Index"], weights: Iterable[int], offset: int = 0) -> "Index":
        """`offset + sum(weight * index)`."""
        terms: list[tuple[Atom, int]] = []
        offset = int(offset)
        for index, weight in zip(indices, weights):
            for atom, coefficient in index.terms.items():
                terms.append((atom, coefficient * weight))
            offset += index.offset * weight
        return Index(terms, offset)

    def __add__(self, other: "Index | int") -> "Index":
        if isinstance(other, int):
            return Index(self.terms.items(), self.offset + other)
        return Index.dot((self, other), (1, 1))

    def __sub__(self, other: "Index | int") -> "Index":
        return self + other * -1

    def __mul__(self, factor: int) -> "Index":
        return Index.dot((self,), (factor,))

    def __floordiv__(self, divisor: int) -> "Index":
        if divisor == 1:
            return self
        # 1. Move multiples of the divisor out. A variable that is always 0 goes with them.
        whole = Index(((atom, c // divisor) for atom, c in self.terms.items()), self.offset // divisor)
        rest = Index(((atom, c % divisor) for atom, c in self.terms.items() if _top(atom)), self.offset % divisor)
        # 2. If what remains lies within one period, it adds nothing.
        if rest.bounds[1] < divisor:
            return whole
        # The same with remainders that keep their signs, for a reversed slice.
        signed = [(atom, c % divisor if c > 0 else -(-c % divisor)) for atom, c in self.terms.items()]
        low, high = Index(signed, self.offset).bounds
        if low // divisor == high // divisor:
            return Index(((atom, (self.terms[atom] - c) // divisor) for atom, c in signed), low // divisor)
        # 3. Divide by a common factor first, where the terms too small to have it cannot carry into it.
        factor = divisor
        for coefficient in sorted(rest.terms.values(), reverse=True):
            factor = gcd(factor, coefficient)
            carry = rest.offset % factor + sum(c % factor * _top(atom) for atom, c in rest.terms.items())
            if factor > 1 and carry < factor:
                reduced = Index(((atom, c // factor) for atom, c in rest.terms.items()), rest.offset // factor)
                return whole + reduced // (divisor // factor)
        # 4. `(e // a) // d` is `e // (a * d)`.
        match list(rest.terms.items()):
            case [(Quot(numerator, inner), 1)]:
                return whole + (numerator + rest.offset * inner) // (inner * divisor)
        return whole + Index([(Quot(rest, divisor), 1)])

    def __mod__(self, divisor: int) -> "Index":
        return self - (self // divisor) * divisor

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Index) and self.offset == other.offset and self.terms == other.terms

    def __hash__(self) -> int:
        return hash((frozenset(self.terms.items()), self.offset))

    def __repr__(self) -> str:
        return f"Index({list(self.terms.items())}, {self.offset})"

    def coefficient(self, variable: Var) -> int:
        return self.terms.get(variable, 0)

    @property
    def bounds(self) -> tuple[int, int]:
        """A lowest and a highest value. They are exact if the index is linear, and safe otherwise."""
        low = high = self.offset
        for atom, coefficient in self.terms.items():
            if coefficient > 0:
                high += coefficient * _top(atom)
            else:
                low += coefficient * _top(atom)
        return low, high

    def quotients(self) -> Iterator[Quot]:
        """Every quotient, those inside a numerator first."""
        for atom in () if self.is_linear else self.terms:
            if isinstance(atom, Quot):
                yield from atom.numerator.quotients()
                yield atom

    def variables(self) -> set[Var]:
        if self.is_linear:
            return set(cast("Iterable[Var]", self.terms))
        sums = (self, *(quotient.numerator for quotient in self.quotients()))
        return {atom for index in sums for atom in index.terms if isinstance(atom, Var)}

    def substitute(self, values: Mapping[Var, "Index"]) -> "Index":
        """This index with each variable in `values` replaced."""
        terms: list[tuple[Atom, int]] = []
        offset = int(self.offset)
        for atom, weight in self.terms.items():
            new = atom.numerator.substitute(values) // atom.divisor if isinstance(atom, Quot) else values.get(atom)
            if new is None:
                terms.append((atom, int(weight)))
            else:
                terms += [(part, coefficient * weight) for part, coefficient in new.terms.items()]
                offset += new.offset * weight
        return Index(terms, offset)

    def evaluate(self, values: Mapping[Var, Any]) -> Any:
        """The value at a point. The coordinates may be anything with `+`, `*` and `//`, such as arrays."""
        total: Any = self.offset
        for atom, coefficient in self.terms.items():
            value = atom.numerator.evaluate(values) // atom.divisor if isinstance(atom, Quot) else values[atom]
            total = value * coefficient + total
        return total


def _top(atom: Atom) -> int:
    """The highest value of an atom. The lowest is 0."""
    return max(atom.extent - 1, 0) if isinstance(atom, Var) else atom.numerator.bounds[1] // atom.divisor


def ravel(coordinates: Sequence[Index], shape: Sequence[int]) -> Index:
    """The row-major position of the element at `coordinates`."""
    return Index.dot(coordinates, dense_strides(shape))


def unravel(position: Index, shape: Sequence[int]) -> list[Index]:
    """The coordinates of the element at a row-major `position`, which must lie within `shape`."""
    coordinates = []
    for size in reversed(shape[1:]):
        outer = position // size
        coordinates.append(Index.dot((position, outer), (1, -size)))
        position = outer
    return [position, *reversed(coordinates)] if shape else []


def fresh_variables(names: Iterable[str], extents: Iterable[int], taken: Iterable[str] = ()) -> tuple[Var, ...]:
    """A variable for each extent, under its own name where that is free and under a numbered one elsewhere."""
    names, used = list(names), set(taken)
    reserved, variables = used | set(names), []
    for name, extent in zip(names, extents):
        if not name or name in used:
            stem = name or "i"
            name = next(f"{stem}{n}" for n in range(len(reserved) + 1) if f"{stem}{n}" not in reserved)
        used.add(name)
        reserved.add(name)
        variables.append(Var(name, extent))
    return tuple(variables)
