"""The pass `form-kernels`: choose which values get a buffer, and build the steps that fill each.

Long runs of operations are cut first (`cuts`). Then it works from the results back to the inputs.
A kernel first inlines all that it can (`inlining`).
Where that does not pay (`fusion`), the value gets a buffer, and whatever inlined it is built again.
An input that changes is written in place where that is safe (`overwrites`).
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise, zip_longest

from ..ir import tensors
from ..ir.index import Index, fresh_variables, ravel, unravel
from ..ir.kernels import Alias, Kernel, KernelProgram, LibraryCall, MatMulCall, Scan, Scatter, Step
from ..ir.tensors import Input, Reshape, TensorProgram, Value, ViewOp
from ..ir.types import Buffer, TensorType
from .agenda import Agenda
from .cuts import cuts
from .fusion import check_fusion
from .inlining import ASSEMBLED, Body, MustStore
from .overwrites import Uses, changes_last, merged, reads_only_its_own, without_copies_of_temporaries
from .places import Place, suits_blas
from .split_loops import split_loops

#: A chain of views that needs more quotients than this is not going to cancel into strides.
_MOST_QUOTIENTS = 256


def form_kernels(program: TensorProgram, align: int = 1) -> KernelProgram:
    """Leave the tensor level. Without outputs, a result is an alias of an input wherever strides allow.

    The buffers that this adds are fresh allocations, which the target aligns to `align`.
    """
    inputs = set(program.inputs)
    overwritten = [output for output in program.outputs if output in inputs]
    while True:
        former = _Former(program, align, overwritten)
        formed = without_copies_of_temporaries(former.run())
        if not overwritten:
            return formed
        uses = Uses(formed.steps)
        safe = {name for twin, name in former.twins.items() if uses.can_replace(twin, name, is_input=True)}
        if len(safe) == len(overwritten):
            return merged(formed, former.twins)
        overwritten = [buffer for buffer in overwritten if buffer.name in safe]


class _Former:
    def __init__(self, program: TensorProgram, align: int, overwritten: Sequence[Buffer]) -> None:
        """The inputs in `overwritten` get twins. Any other that changes does so by a copy, after everything else."""
        self.align = align
        self.values = values = program.values()
        computed = [value for value in values if not isinstance(value.op, Input)]
        #: The number that the tensor level prints for each value. A temporary is named after it.
        self.number = {value: n for n, value in enumerate(computed)}
        self.turn: dict[Value, float] = dict(self.number)
        self.uses = Counter([*program.results, *(operand for value in values for operand in value.operands)])
        self.places = {value: Place(value.op.buffer) for value in values if isinstance(value.op, Input)}
        self.inputs = set(program.inputs)
        if not self.inputs.isdisjoint(program.outputs):  # a copy of an input needs a turn before that input changes
            results = tuple(self.copy_of(x) if isinstance(x.op, Input) else x for x in program.results)
            program = replace(program, results=results)
            self.turn = {value: n for n, value in enumerate(changes_last(program))}
        self.program = program
        self.names = {buffer.name for buffer in (*program.inputs, *program.outputs)}
        self.repeats: Counter[str] = Counter()
        self.twins = {self.fresh_name(buffer.name): buffer.name for buffer in overwritten}
        self.temporaries: dict[Value, Buffer] = {}
        self.copies: dict[Value, Value] = {}
        self.agenda = Agenda(self.turn)
        #: For each value with a place, the steps that fill it.
        self.steps: dict[Value, list[Step]] = {}

    def run(self) -> KernelProgram:
        program, given = self.program, iter(self.program.outputs)
        views = [None if program.outputs else self.window(result) for result in program.results]
        outputs = {
            n: next(given, None) or Buffer.dense(self.fresh_name("out"), result.type, self.align)
            for n, result in enumerate(program.results)
            if not views[n]
        }
        twin_of = {name: twin for twin, name in self.twins.items()}
        for n in sorted(outputs, key=lambda n: (outputs[n] in self.inputs, outputs[n].name not in twin_of)):
            output = outputs[n]
            output = replace(output, name=twin_of[output.name]) if output.name in twin_of else output
            self.deliver(program.results[n], Place(output))
        for value in cuts(self.values):
            self.store(value, "the kernel is full")
        while latest := self.agenda.take():
            self.build(latest)
        temporaries = tuple(self.temporaries[value] for value in sorted(self.temporaries, key=self.turn.__getitem__))
        aliases = tuple((view or Place(outputs[n])).alias for n, view in enumerate(views))
        return KernelProgram(program.inputs, tuple(outputs.values()), temporaries, self.ordered_steps(), aliases)

    # Where values go

    def fresh_name(self, stem: str) -> str:
        name = stem
        while name in self.names:
            self.repeats[stem] += 1
            name = f"{stem}_{self.repeats[stem]}"
        self.names.add(name)
        return name

    def copy_of(self, value: Value, turn: float | None = None) -> Value:
        """A new value that can have another place. By default its turn is right after the original's."""
        copy = Value(Reshape(), (value,), value.type)
        self.turn[copy] = self.turn.get(value, -1) + 0.5 if turn is None else turn
        self.number[copy] = self.number.get(value, 0)
        self.uses[value] += 1
        return copy

    def deliver(self, result: Value, place: Place) -> None:
        if place.layout in self.inputs:
            self.store(result, "its output is still being read")
        self.place(result if self.fits(result, place) else self.copy_of(result, len(self.turn)), place)

    def fits(self, value: Value, place: Place) -> bool:
        """Whether a value can be computed right there."""
        if isinstance(value.op, (tensors.MatMul, tensors.Call, tensors.Scatter)) and place.layout.swapped:
            return False
        return value not in self.places and (not isinstance(value.op, tensors.MatMul) or suits_blas(place.alias))

    def store(self, value: Value, reason: str) -> Place:
        if value not in self.places:
            buffer = Buffer.dense(self.fresh_name(f"t{self.number[value]}"), value.type, self.align)
            self.temporaries[value] = replace(buffer, reason=reason)
            self.place(value, Place(buffer))
        return self.places[value]

    def place(self, value: Value, place: Place) -> None:
        """An operand that nothing else reads, and that would be copied here as it is, is computed here instead."""
        self.places[value] = place
        placed = [value]
        for whole in placed:
            self.agenda.add(whole)
            for n, (operand, part) in enumerate(self.parts(whole, self.places[whole])):
                if self.uses[operand] > 1 or not self.fits(operand, part):
                    if not isinstance(whole.op, tensors.Concat):
                        continue
                    operand = self.copy_of(operand, self.turn[whole] - 1 / (n + 3))  # each piece is built alone
                self.places[operand] = part
                placed.append(operand)

    def parts(self, value: Value, place: Place) -> Iterator[tuple[Value, Place]]:
        """The operands that a value holds unchanged, each with where."""
        op, operands = value.op, value.operands
        if isinstance(op, tensors.Concat):
            starts = accumulate((piece.type.shape[op.axis] for piece in operands), initial=0)
            yield from ((piece, place.part(piece.type, op.axis, start)) for piece, start in zip(operands, starts))
        elif isinstance(op, (tensors.Update, tensors.Scatter)):
            yield operands[0], place
        elif isinstance(op, Reshape) and isinstance(operands[0].op, ASSEMBLED):
            yield from ((operands[0], part) for part in [place.reshaped(operands[0].type)] if part)

    def window(self, value: Value) -> Place | None:
        """The value as strides over a buffer that exists anyway, if there are any."""
        chain = [value]
        while isinstance(chain[-1].op, ViewOp) and chain[-1] not in self.places:
            chain.append(chain[-1].operands[0])
        place = self.places.get(chain[-1])
        if not place or place.layout.listed or place.layout.swapped or not value.type.size:
            return None
        while len(chain) > 1 and isinstance(chain[0].op, Reshape):
            del chain[0]
        axes = fresh_variables(chain[0].type.labels, chain[0].type.shape)
        coordinates: Sequence[Index] = [Index.of(axis) for axis in axes]
        for view, operand in pairwise(chain):
            assert isinstance(view.op, ViewOp)
            coordinates = view.op.source(coordinates, view.type.shape, operand.type.shape)
            if sum(1 for at in coordinates for _ in at.quotients()) > _MOST_QUOTIENTS:
                return None
        access = place.access(coordinates)
        strides = tuple(access.index.coefficient(axis) * access.unit for axis in axes)
        seen = place.seen_as(chain[0].type, strides, access.index.offset * access.unit)
        return seen.reshaped(value.type) if access.index.is_linear else None

    # The steps that put them there

    def build(self, value: Value) -> None:
        try:
            self.steps[value] = list(self.fill(value, self.places[value]))
        except MustStore as need:
            self.store(need.value, need.reason)
            self.agenda.add(value)
            self.agenda.add_users_of(need.value)

    def fill(self, value: Value, place: Place) -> Iterator[Step]:
        op, operands = value.op, value.operands
        if isinstance(op, tensors.Call):
            windows = tuple(self.whole(x, "a library reads it").alias for x in operands)
            yield LibraryCall(op.function, op.options, windows, (*[None] * op.result, place.alias))
        elif not value.type.size or isinstance(op, tensors.Concat):  # its pieces have places of their own
            return
        elif isinstance(op, tensors.MatMul):
            left, right = (self.whole(x, "a matmul reads it", suits_blas) for x in operands)
            yield MatMulCall(left.alias, right.alias, place.alias)
        elif isinstance(op, tensors.Scan):
            yield self.scan(value, op, place)
        elif isinstance(op, ASSEMBLED) or any(self.places.get(x) == part for x, part in self.parts(value, place)):
            for operand, part in self.parts(value, place):
                if operand.type.size and self.places.get(operand) != part:
                    yield self.kernel(value, operand, part)
            if isinstance(op, tensors.Update) and operands[1].type.size:
                yield self.apart(value, self.kernel(value, operands[1], place, op.view))
            elif isinstance(op, tensors.Scatter) and operands[1].type.size:
                yield self.apart(value, self.scatter(value, op, place))
        else:
            yield self.kernel(value, value, place)

    def apart(self, value: Value, kernel: Kernel) -> Kernel:
        """The kernel of an update or a scatter. Storing what it reads of its array is cheaper than copying that."""
        array, written = value.operands[0], value.operands[-1]
        if array in self.places and written not in self.places and written.type.size < array.type.size:
            name = self.places[array].layout.name
            if (array in self.temporaries or name in self.twins.values()) and not reads_only_its_own(kernel, name):
                raise MustStore(written, "read from the array that it is written to")
        return kernel

    def whole(self, value: Value, reason: str, suits: Callable[[Alias], bool] | None = None) -> Place:
        """A value that is needed all at once: a window if one will do, and otherwise a temporary."""
        source = value
        while isinstance(source.op, ViewOp) and source not in self.places:
            (source,) = source.operands
        if isinstance(source.op, ASSEMBLED):
            self.store(source, f"the result of a {type(source.op).__name__.lower()}")
        if (window := self.window(value)) and (not suits or suits(window.alias)):
            return window
        if value in self.places and value not in self.temporaries:
            value = self.copies.get(value) or self.copies.setdefault(value, self.copy_of(value))
        return self.store(value, reason)

    def kernel(self, owner: Value, value: Value, place: Place, view: tensors.View | None = None) -> Kernel:
        """Loops over the shape before a trailing reshape need no division: both addresses are linear."""
        inner = value
        while isinstance(inner.op, Reshape) and (inner is owner or inner not in self.places):
            (inner,) = inner.operands

        def over(space: TensorType) -> tuple[Kernel, Body]:
            body = Body(self, owner, space)
            position = ravel(body.coordinates, space.shape)
            at: Sequence[Index] = unravel(position, value.type.shape)
            store = place.access(view.source(at, value.type.shape, owner.type.shape) if view else at)
            coordinates = body.coordinates if space is inner.type else unravel(position, inner.type.shape)
            return Kernel(body.loops, store, body.element(inner, coordinates)), body

        kernel, body = over(inner.type)
        # A reduction that stays the same along a part of a loop, as in a group norm, has rows once that loop is split.
        if kernel.folds and kernel.value is not kernel.fold and (loops := split_loops(kernel).loops) != kernel.loops:
            names, shape = zip(*loops)
            kernel, body = over(TensorType(inner.type.dtype, shape, names))
        return self.checked(kernel, body)

    def scan(self, value: Value, op: tensors.Scan, place: Place) -> Kernel:
        body = Body(self, value, value.type)
        running = Scan(op.reduction, body.element(value.operands[0], body.coordinates), value.type.dtype)
        return self.serial(Kernel(body.loops, place.access(body.coordinates), running), op.axis, body)

    def scatter(self, value: Value, op: tensors.Scatter, place: Place) -> Kernel:
        body = Body(self, value, value.operands[1].type)
        position, stored = (body.element(x, body.coordinates) for x in value.operands[1:])
        (variable,) = body.variables(["p"], [value.type.shape[op.axis]])
        store = place.access([Index.of(variable) if d == op.axis else at for d, at in enumerate(body.coordinates)])
        return self.serial(
            Kernel(body.loops, store, stored, scatter=Scatter(variable, position, op.adds)), op.axis, body
        )

    def serial(self, kernel: Kernel, axis: int, body: Body) -> Kernel:
        loops = kernel.loops
        return self.checked(replace(kernel, loops=loops[:axis] + loops[axis + 1 :], serial=(loops[axis],)), body)

    def checked(self, kernel: Kernel, body: Body) -> Kernel:
        if body.inlined:
            check_fusion(kernel, body.inlined, body.root, self.agenda.inlined)
            self.agenda.record(body.root, (entry.value for entry in body.inlined))
        return kernel

    def ordered_steps(self) -> tuple[Step, ...]:
        """The results of one library call come from one step, at the turn of the first."""
        steps: dict[object, Step] = {}
        for value in sorted(self.steps, key=self.turn.__getitem__):
            for step in self.steps[value]:
                key = (step.function, step.options, value.operands) if isinstance(step, LibraryCall) else len(steps)
                if isinstance(step, LibraryCall) and isinstance(first := steps.get(key), LibraryCall):
                    if any(a and b for a, b in zip(first.results, step.results)):
                        key = len(steps)
                    else:
                        step = replace(
                            first, results=tuple(a or b for a, b in zip_longest(first.results, step.results))
                        )
                steps[key] = step
        return tuple(steps.values())
