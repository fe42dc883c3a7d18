"""Reads PTX text into entries, variables and instructions, without asking what an instruction means."""

import math
import re
from dataclasses import dataclass, field

from .datatypes import DATA, TYPES, Type
from .errors import Unsupported

_TOKEN = re.compile(r'//[^\n]*|/\*.*?\*/|"[^"]*"|[\w$%.]+(?:::[\w.]+)*|\n|\S', re.DOTALL)
_LINKAGES = (".visible", ".extern", ".weak")
_SPACES = (".shared", ".const", ".global")


@dataclass(frozen=True)
class Register:
    """`scope` tells apart registers of one name in different pairs of braces."""

    name: str
    type: Type = field(compare=False)
    scope: int = 0


@dataclass(frozen=True)
class Immediate:
    """An integer, or the bits of a float of `float_size` bytes."""

    bits: int
    float_size: int | None = None


@dataclass(frozen=True)
class Name:
    """A label, a variable, a special register such as `%tid.x`, or the sink `_`."""

    text: str


@dataclass(frozen=True)
class Address:
    """`[base+offset]`"""

    base: object
    offset: int


@dataclass(frozen=True)
class Vector:
    """`{a, b}`"""

    elements: tuple


@dataclass(frozen=True)
class Pair:
    """The two results in `a|b`."""

    first: object
    second: object


@dataclass(frozen=True)
class Negated:
    """`!predicate`"""

    predicate: Register


@dataclass(frozen=True)
class Instruction:
    opcode: str
    modifiers: tuple
    operands: tuple
    guard: Register | Negated | None
    line: int
    text: str

    def __str__(self):
        return f"line {self.line}: {self.text}"


@dataclass(frozen=True)
class Variable:
    """A parameter or a variable. Dynamic shared memory has size 0."""

    name: str
    space: str
    type: Type
    size: int
    alignment: int
    initial: bytes


@dataclass
class Entry:
    """`body` holds instructions and, as strings, labels. `directives` maps `.reqntid` and its like to numbers."""

    name: str
    variables: list
    parameters: list = field(default_factory=list)
    directives: dict = field(default_factory=dict)
    body: list = field(default_factory=list)


def read_entries(text):
    """Return the entries of a module."""
    return _Parser(text).module()


class _Parser:
    def __init__(self, text):
        self.lines = text.split("\n")
        self.tokens, self.line_numbers = [], []
        line = 1
        for token in _TOKEN.findall(text):
            if not token.startswith(("\n", "//", "/*")):
                self.tokens.append(token)
                self.line_numbers.append(line)
            line += token.count("\n")
        self.position = 0
        self.scopes = []

    def peek(self):
        return self.tokens[self.position] if self.position < len(self.tokens) else ""

    def take(self):
        token = self.peek()
        if not token:
            raise Unsupported("the text ends in the middle of a statement")
        self.position += 1
        return token

    def accept(self, *choices):
        return self.take() if self.peek() in choices else None

    def expect(self, token):
        if self.take() != token:
            raise self.unexpected(repr(token))

    def unexpected(self, wanted):
        """An error about the token just taken."""
        token, line = self.tokens[self.position - 1], self.line_numbers[self.position - 1]
        return Unsupported(f"expected {wanted}, found {token!r}\n  line {line}: {self.lines[line - 1].strip()}")

    def commas(self, item):
        items = [item()]
        while self.accept(","):
            items.append(item())
        return items

    def until(self, closer, item):
        if self.accept(closer):
            return []
        items = self.commas(item)
        self.expect(closer)
        return items

    def module(self):
        entries, variables = [], []
        while self.peek():
            token = self.take()
            if token in (".version", ".target"):
                self.commas(self.take)
            elif token == ".address_size":
                self.expect("64")
            elif token == ".pragma":
                self.until(";", self.take)
            elif token in _SPACES:
                variables.append(self.variable(token))
                self.expect(";")
            elif token == ".entry":
                entries.append(self.entry(variables))
            elif token not in _LINKAGES:
                raise self.unexpected("an entry or a variable")
        return entries

    def type(self, choices):
        type = choices.get(self.take()[1:])
        if type is None:
            raise self.unexpected("a type")
        return type

    def variable(self, space):
        alignment = self.integer() if self.accept(".align") else None
        type = self.type(DATA)
        if self.accept(".ptr"):
            self.accept(*_SPACES)
            if self.accept(".align"):
                self.integer()
        name, shape, values = self.take(), [], []
        while self.accept("["):
            shape += self.until("]", self.integer) or [0]
        if self.accept("="):
            values = self.until("}", self.integer) if self.accept("{") else [self.integer()]
        initial = b"".join((value % 2**type.width).to_bytes(type.size, "little") for value in values)
        return Variable(name, space[1:], type, type.size * math.prod(shape), alignment or type.size, initial)

    def parameter(self):
        self.expect(".param")
        return self.variable(".param")

    def entry(self, module_variables):
        entry = Entry(self.take(), variables=[])
        self.expect("(")
        entry.parameters = self.until(")", self.parameter)
        while directive := self.accept(".maxntid", ".reqntid", ".minnctapersm", ".maxnreg", ".pragma"):
            if directive == ".pragma":
                self.until(";", self.take)
            else:
                entry.directives[directive] = tuple(self.commas(self.integer))
        self.expect("{")
        start = self.position
        self.scope(entry)
        mentioned = set(self.tokens[start : self.position])
        entry.variables += [variable for variable in module_variables if variable.name in mentioned]
        return entry

    def scope(self, entry):
        self.scopes.append({})
        while not self.accept("}"):
            if self.accept("{"):
                self.scope(entry)
            elif self.accept(".reg"):
                self.registers()
            elif self.accept(".pragma"):
                self.until(";", self.take)
            elif space := self.accept(*_SPACES):
                entry.variables.append(self.variable(space))
                self.expect(";")
            elif self.tokens[self.position + 1 : self.position + 2] == [":"]:
                entry.body.append(self.take())
                self.expect(":")
            else:
                entry.body.append(self.instruction())
        self.scopes.pop()

    def registers(self):
        type, scope = self.type(TYPES), self.position
        for names in self.until(";", self.register_names):
            self.scopes[-1].update({name: Register(name, type, scope) for name in names})

    def register_names(self):
        name = self.take()
        if not self.accept("<"):
            return [name]
        count = self.integer()
        self.expect(">")
        return [f"{name}{number}" for number in range(count)]

    def instruction(self):
        guard = self.operand() if self.accept("@") else None
        opcode, *modifiers = self.take().split(".")
        if not opcode.isalnum():
            raise self.unexpected("an instruction")
        line = self.line_numbers[self.position - 1]
        operands = self.until(";", self.operand)
        text = " ".join(self.lines[line - 1].split())
        return Instruction(opcode, tuple(modifiers), tuple(operands), guard, line, text)

    def operand(self):
        if self.accept("{"):
            return Vector(tuple(self.until("}", self.operand)))
        if self.accept("!"):
            return Negated(self.operand())
        if self.accept("["):
            base = self.operand()
            offset = self.integer() if self.accept("+") or self.peek() == "-" else 0
            self.expect("]")
            return Address(base, offset)
        if re.match(r"[-\d]", self.peek()):
            return self.immediate()
        name = self.take()
        operand = next((scope[name] for scope in reversed(self.scopes) if name in scope), None) or Name(name)
        return Pair(operand, self.operand()) if self.accept("|") else operand

    def immediate(self):
        sign = -1 if self.accept("-") else 1
        token = self.take()
        if sign == 1 and re.fullmatch(r"0f[0-9a-f]{8}|0d[0-9a-f]{16}", token, re.IGNORECASE):
            return Immediate(int(token[2:], 16), float_size=len(token[2:]) // 2)
        try:
            return Immediate(sign * int(token.removesuffix("U"), 0))
        except ValueError:
            raise self.unexpected("an integer or a hexadecimal float") from None

    def integer(self):
        return self.immediate().bits
