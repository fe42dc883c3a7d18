"""How `form-kernels` computes an array's new value where the old one lies.

Values never change, so an update first copies its operand, and an input's new value gets a twin of the input's
buffer. The steps then show which version they read. Where none could tell the difference, the two become one buffer.

    Before: %t = copy(%x);  %t[0] = %a;  %x_1 = copy(%t);  %x_1[1] += %b;  %out = sum(%x_1)
    After:  %x[0] = %a;  %x[1] += %b;  %out = sum(%x)
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ..ir.kernels import Kernel, KernelProgram, LibraryCall, Load, Step, buffers_of
from ..ir.tensors import Input, Reshape, Scatter, TensorProgram, Update, Value

#: The library functions that take any elements. Another may refuse them, and no input may have changed by then.
_NEVER_REFUSE = {"sort", "argsort", "searchsorted", "isin", "fft", "ifft", "rfft", "irfft"}


def changes_last(program: TensorProgram) -> list[Value]:
    """The computed values, with each change of an input put off, so that checks and other readers come first."""
    values = [value for value in program.values() if not isinstance(value.op, Input)]
    inputs, late = set(program.inputs), set[Value]()
    for value, output in zip(program.results, program.outputs):
        while output in inputs and not isinstance(value.op, Input):
            late.add(value)
            if not isinstance(value.op, (Update, Scatter, Reshape)):
                break
            value = value.operands[0]
    for value in values:
        if not late.isdisjoint(value.operands):
            late.add(value)
    return sorted(values, key=late.__contains__)


def reads_only_its_own(step: Step, name: str) -> bool:
    """Whether each point reads no element of this buffer but the one at the address that it writes in its own."""
    if not isinstance(step, Kernel) or step.folds or step.serial:
        return name not in buffers_of(step)[0]
    return all(access == replace(step.store, buffer=name) for access in step.accesses[1:] if access.buffer == name)


def _copied(step: Step) -> str | None:
    """The buffer whose elements a step only copies, each to the same address in another."""
    match step:
        case Kernel(store=store, value=Load(access), scatter=None) if access == replace(store, buffer=access.buffer):
            return access.buffer
    return None


class Uses:
    """When each buffer is read and written, as numbers of steps."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self.steps = steps
        self.reads, self.writes = defaultdict[str, list[int]](list), defaultdict[str, list[int]](list)
        for n, step in enumerate(steps):
            for names, turns in zip(buffers_of(step), (self.reads, self.writes)):
                for name in names:
                    turns[name].append(n)
        calls = [n for n, x in enumerate(steps) if isinstance(x, LibraryCall) and x.function not in _NEVER_REFUSE]
        self._last_check = max(calls, default=-1)

    def can_replace(self, new: str, old: str, *, is_input: bool) -> bool:
        """Whether nothing reads `old` once `new` has come to differ from it. An input must also survive any error."""
        first = next((n for n in self.writes[new] if _copied(self.steps[n]) != old), None)
        if first is None:
            return True
        last_need = max([*self.reads[old][-1:], self._last_check if is_input else -1])
        return last_need <= first and reads_only_its_own(self.steps[first], old)


def without_copies_of_temporaries(program: KernelProgram) -> KernelProgram:
    """Compute a temporary in the buffer that starts as a copy of it, if that one can take its place from then on."""
    if not program.temporaries:
        return program
    uses, temporaries = Uses(program.steps), {buffer.name: buffer for buffer in program.temporaries}
    inputs, homes = {buffer.name for buffer in program.inputs}, dict[str, str]()
    for step in reversed(program.steps):
        if isinstance(step, Kernel) and (old := _copied(step)) in temporaries and old not in homes:
            new, is_whole = step.store.buffer, step.footprint(step.store) == temporaries[old].type.nbytes
            is_read_later = uses.reads[old][-1] > uses.writes[new][-1]  # when a copy of `new` may have changed it
            if is_whole and new not in inputs and not is_read_later and uses.can_replace(new, old, is_input=False):
                homes[old] = homes.get(new, new)
    return merged(program, homes)


def merged(program: KernelProgram, homes: Mapping[str, str]) -> KernelProgram:
    """With each of these buffers in another's place, and no step that then copies a buffer to itself."""
    if not homes:
        return program
    program = program.renamed(homes)
    steps = tuple(step for step in program.steps if [_copied(step)] != buffers_of(step)[1])
    return replace(program, steps=steps, temporaries=tuple(x for x in program.temporaries if x.name not in homes))
