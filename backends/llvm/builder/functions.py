"""Modules and functions: constants, memory and control flow."""

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count

from .types import FLOAT, INT64, POINTER, VOID, Type
from .values import Operand, Size, Value


def _literal(type: Type, number: float) -> str:
    """For one lane."""
    if type.is_pointer:
        return f"inttoptr (i64 {number} to {type.element})" if number else "null"
    if type.is_float:
        rounded = struct.unpack("f", struct.pack("f", number))[0] if type[0] == FLOAT else number
        return "0x" + struct.pack(">d", rounded).hex()
    half = 1 << type.bits - 1
    return str((int(number) + half) % (2 * half) - half)


class Carry:
    """Values that a loop or a branch updates. Assign to `values` inside it, and read them after it."""

    def __init__(self, values: Sequence[Value]) -> None:
        self.values = tuple(values)


class Module:
    def __init__(self, header: str = "") -> None:
        self.header = header
        self.functions: list[Function] = []
        #: Declarations, globals and metadata, each one once.
        self.lines: dict[str, None] = {}

    def define(
        self, name: str, result: Type, *, prefix: str = "", suffix: str = "nounwind", **types: Type
    ) -> "Function":
        """A new function, whose parameters are the keywords. `name` must be einc's own, never a user's text."""
        function = Function(self, name, result, types, prefix, suffix)
        self.functions.append(function)
        return function

    def __str__(self) -> str:
        return "\n".join([*filter(None, [self.header]), *map(str, self.functions), *self.lines, ""])


class Function:
    def __init__(
        self, module: Module, name: str, result: Type, types: dict[str, Type], prefix: str, suffix: str
    ) -> None:
        self.module, self.name, self.result = module, name, result
        self.parameters = [Value(self, type, f"%{parameter}") for parameter, type in types.items()]
        signature = f"{result} @{name}({', '.join(map(str, self.parameters))})"
        self.lines = [" ".join(filter(None, ["define", prefix, signature, suffix, "{"])), "entry:"]
        self.block = "entry"
        self._numbers = count()
        #: Compute addresses outside the loops that do not change them. LLVM would not, once registers run short.
        self.hoists = False
        #: For each open loop, the lines that will come just before it, and the scope that they are in.
        self._entries: list[tuple[list[str], dict[str, Value]]] = []
        #: For the function and each open loop or branch, the movable instructions that it holds, by their text.
        self._scopes: list[dict[str, Value]] = [{}]

    def __str__(self) -> str:
        return "\n".join([*self.lines, "}", ""])

    # Values

    def instruction(self, type: Type, text: str) -> Value:
        name = f"%v{next(self._numbers)}"
        self.lines.append(f"  {name} = {text}")
        return Value(self, type, name, len(self._entries))

    def movable(self, type: Type, text: str, *operands: Value) -> Value:
        """An instruction that may run as soon as its operands are known, and need run only once."""
        if type.lanes or not self.hoists:
            return self.instruction(type, text)
        for scope in self._scopes:
            if text in scope:
                return scope[text]
        if (depth := max([operand.depth for operand in operands])) >= len(self._entries):
            return self._scopes[-1].setdefault(text, self.instruction(type, text))
        name, (hoisted, scope) = f"%v{next(self._numbers)}", self._entries[depth]
        hoisted.append(f"  {name} = {text}")
        return scope.setdefault(text, Value(self, type, name, depth))

    def statement(self, text: str) -> None:
        self.lines.append(f"  {text}")

    def constant(self, type: Type, number: float | list[int] | list[float]) -> Value:
        """One number for every lane, or a number for each."""
        if isinstance(number, list):
            return Value(self, type, f"<{', '.join([f'{type.element} {_literal(type, n)}' for n in number])}>")
        literal = _literal(type, number)
        return Value(self, type, f"splat ({type.element} {literal})" if type.lanes else literal)

    def value(self, size: Operand, type: Type = INT64) -> Value:
        return size if isinstance(size, Value) else self.constant(type, size)

    def minimum(self, a: Size, b: Size) -> Size:
        if isinstance(a, Value):
            return a.intrinsic("smin", b)
        return b.intrinsic("smin", a) if isinstance(b, Value) else min(a, b)

    def concatenate(self, vectors: Sequence[Value]) -> Value:
        """One vector with the lanes of several, by halves, which LLVM takes apart again at no cost."""
        if len(vectors) == 1:
            return vectors[0]
        half = 1 << (len(vectors) - 1).bit_length() - 1
        low, high = self.concatenate(vectors[:half]), self.concatenate(vectors[half:])
        width = max(low.type.lanes, high.type.lanes)
        lanes = [*range(low.type.lanes), *range(width, width + high.type.lanes)]
        low, high = (x.shuffle([n if n < x.type.lanes else None for n in range(width)]) for x in (low, high))
        return low.shuffle(lanes, high)

    # Memory. Arrays may be unaligned, so nothing is assumed unless `align` says so.

    def load(self, type: Type, pointer: Value, align: int = 1, *, order: str = "") -> Value:
        return self.instruction(
            type, f"load {'atomic ' * bool(order)}{type}, {pointer}{order and ' ' + order}, align {align}"
        )

    def store(self, value: Value, pointer: Value, align: int = 1, *, order: str = "", streaming: bool = False) -> None:
        hint = ", !nontemporal !{i32 1}" * streaming
        self.statement(f"store {'atomic ' * bool(order)}{value}, {pointer}{order and ' ' + order}, align {align}{hint}")

    def stack(self, nbytes: int) -> Value:
        """Memory that lasts until the function returns."""
        name = f"%v{next(self._numbers)}"
        self.lines[1] += f"\n  {name} = alloca i8, i32 {nbytes}, align 16"
        return Value(self, POINTER, name)

    # Control flow

    def call(self, callee: str | Value, result: Type, *arguments: Value) -> Value:
        """Call a function pointer, or a function by name. One that the module does not define is declared."""
        if isinstance(callee, str) and all(function.name != callee for function in self.module.functions):
            self.module.lines[f"declare {result} @{callee}({', '.join([a.type.text for a in arguments])})"] = None
        target = f"@{callee}" if isinstance(callee, str) else callee.name
        text = f"call {result} {target}({', '.join(map(str, arguments))})"
        if result != VOID:
            return self.instruction(result, text)
        self.statement(text)
        return Value(self, VOID, "")

    def ret(self, value: Operand | None = None) -> None:
        """Return. Code emitted after this, to the end of the enclosing block, is never reached."""
        self.end(value)
        self._enter(self._label("dead"))

    def end(self, value: Operand | None = None) -> None:
        """The function's last statement."""
        self.statement("ret void" if value is None else f"ret {self.value(value, self.result)}")

    def _label(self, stem: str) -> str:
        return f"{stem}{next(self._numbers)}"

    def _enter(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self.block = label

    def _join(self, label: str, carry: Carry, *arrivals: tuple[str, Sequence[Value]]) -> None:
        self._enter(label)
        carry.values = tuple(
            self.instruction(
                value.type, f"phi {value.type} " + ", ".join(f"[{vs[n].name}, %{b}]" for b, vs in arrivals)
            )
            for n, value in enumerate(carry.values)
        )

    @contextmanager
    def when(self, condition: Value, carry: Carry | None = None, *, unlikely: bool = False) -> Iterator[None]:
        """Run the body only if `condition` holds. An `unlikely` body is kept out of the way of the code around it."""
        carry, body, after = carry or Carry(()), self._label("then"), self._label("join")
        skipped = self.block, carry.values
        weights = ', !prof !{!"branch_weights", i32 1, i32 2000}' * unlikely
        self.statement(f"br {condition}, label %{body}, label %{after}{weights}")
        self._enter(body)
        self._scopes.append({})
        yield
        self._scopes.pop()
        self.statement(f"br label %{after}")
        self._join(after, carry, skipped, (self.block, carry.values))

    @contextmanager
    def repeat(self, carry: Carry | None = None) -> Iterator[list[Value]]:
        """A do-while loop. The body appends one condition to the list it is given, and runs again if that holds."""
        carry, body, after = carry or Carry(()), self._label("loop"), self._label("done")
        before, initial, jump = self.block, carry.values, len(self.lines)
        self._entries.append(([], self._scopes[-1]))
        self._scopes.append({})
        self.statement(f"br label %{body}")
        self._enter(body)
        first_phi = len(self.lines)
        carry.values = phis = tuple(self.instruction(value.type, "") for value in initial)
        again: list[Value] = []
        yield again
        self.lines[jump] = "\n".join([*self._entries.pop()[0], self.lines[jump]])
        self._scopes.pop()
        for line, (start, phi, last) in enumerate(zip(initial, phis, carry.values), first_phi):
            self.lines[line] += f"phi {phi.type} [{start.name}, %{before}], [{last.name}, %{self.block}]"
        self.statement(f"br {again[0]}, label %{body}, label %{after}")
        self._enter(after)

    @contextmanager
    def loop(self, start: Size, stop: Size, step: Size = 1, carry: Carry | None = None) -> Iterator[Value]:
        """`for i in range(start, stop, step)`, where the range is known not to be empty."""
        type = next((x.type for x in (start, stop, step) if isinstance(x, Value)), INT64)
        carry = carry or Carry(())
        state = Carry((self.value(start, type), *carry.values))
        with self.repeat(state) as again:
            counter, carry.values = state.values[0], state.values[1:]
            yield counter
            following = counter + step
            state.values = (following, *carry.values)
            again.append(following < stop)

    @contextmanager
    def guarded_loop(self, start: Size, stop: Size, step: Size = 1, carry: Carry | None = None) -> Iterator[Value]:
        """`loop` for a range that may be empty."""
        type = next((x.type for x in (start, stop, step) if isinstance(x, Value)), INT64)
        with self.when(self.value(start, type) < stop, carry), self.loop(start, stop, step, carry) as counter:
            yield counter
