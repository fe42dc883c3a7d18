"""IR text that has been tampered with meets only einc's own errors, and what is accepted stays inside its buffers."""

import re
from contextlib import suppress
from inspect import signature
from itertools import chain
from math import prod

import numpy as np
import pytest

import einc
from einc.backends import cpu, reference
from einc.errors import IRError
from einc.ir import library, tensors
from einc.ir.kernels import Kernel, KernelProgram, MatMulCall
from einc.ir.printer import to_text
from einc.ir.reader import from_text
from einc.ir.scalars import REDUCTIONS
from einc.ir.tensors import TensorProgram
from einc.ir.types import BOOL, I64, TensorType
from einc.passes.pipeline import passes_of_any_target, pipeline, remaining, trace
from einc.runtime.executable import Executable
from tests.support.cases import pick
from tests.support.graphs import Graph, random_graph
from tests.support.programs import random_program

SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 4))]
TOKEN = re.compile(r'"[^"]*"|[%$]?\w+|->|\S')
MOST_STEPS, MOST_BYTES = 1 << 16, 1 << 20
FENCE, FILLER = 256, 0xA5


def with_a_call(program):
    x = tensors.cast(program.results[0], I64)
    ends = [tensors.reduce(x, REDUCTIONS[name], range(len(x.type.shape))) for name in ("min", "max")]
    checked = tensors.call("check_bounds", ends, [TensorType(BOOL, ())], size=99, wraps=1)
    return TensorProgram(program.inputs, (*program.results, *checked))


def texts(rng, count):
    """Patterns and programs of every tensor op, at every stage."""
    rng = np.random.default_rng(rng.integers(1 << 32))  # the caller's draws depend on schedules, and so on the CPU
    ops = Graph.OPS + ("gather", "scatter") * 4 + ("iota", "scan", "concat", "update")
    for n in range(count):
        program, _ = random_graph(rng, ops, 3) if n % 3 else random_program(rng)
        program = with_a_call(program) if n % 6 == 1 else program
        stages = trace(program, remaining(pipeline(cpu.schedule), program))
        yield from dict.fromkeys([to_text(program), *(to_text(stage) for _, stage in stages)])


def tampered(rng, text, *, mildly=False):
    """Mild changes are to numbers alone, and small, so that more of them get past the reader."""
    tokens = TOKEN.findall(text)
    numbers = [n for n, token in enumerate(tokens) if token.isdecimal()]
    for _ in range(1 if mildly else rng.integers(1, 3)):
        if numbers and (mildly or rng.random() < 0.3):
            at = pick(rng, numbers)
            old = int(tokens[at]) if tokens[at].isdecimal() else 0
            huge = [2**62, 2**63 - 1, 10**19 - 1] * (not mildly)
            tokens[at] = str(pick(rng, [0, 1, 2, old + 1, abs(old - 1), 2 * old, *huge]))
        else:
            at = rng.integers(len(tokens))
            alike = [token for token in tokens if token[:1].isalpha() == tokens[at][:1].isalpha()]
            alike = [token for token in tokens if token[:1] == "%"] if tokens[at][:1] == "%" else alike
            tokens[at] = pick(rng, ["", "...", pick(rng, tokens), pick(rng, alike), pick(rng, alike)])
    return " ".join(tokens)


@pytest.mark.parametrize("seed", SEEDS)
def test_tampered_text_meets_only_eincs_errors(seed):
    rng, survived, seen = np.random.default_rng(seed), 0, set()
    for text in texts(rng, 60):
        seen.update(TOKEN.findall(text))
        for _ in range(3):
            with suppress(einc.EinopsError):
                program = from_text(tampered(rng, text))
                for _, stage in trace(program, remaining(pipeline(cpu.schedule), program)):
                    to_text(stage)
                survived += 1
    assert survived > 30
    assert seen >= {"fill", "iota", "scan", "concat", "update", "gather", "scatter", "call", "serial", "temporary"}


def reaches(step):
    """For each access and alias: its buffer, the offset of every element that it can touch, and their size."""
    if isinstance(step, Kernel):
        grid = dict(zip(step.variables, np.indices([variable.extent for variable in step.variables], sparse=True)))
        return [(x.buffer, x.index.evaluate(grid) * x.unit, x.dtype.itemsize) for x in step.accesses]
    aliases = (step.left, step.right, step.result) if isinstance(step, MatMulCall) else step.operands + step.results
    return [reach_of(alias) for alias in aliases if alias and alias.type.size]


def reach_of(alias):
    grid = np.indices(alias.type.shape, sparse=True)
    return (
        alias.buffer,
        sum(n * stride for n, stride in zip(grid, alias.strides)) + alias.offset,
        alias.type.dtype.itemsize,
    )


def accepted(rng, count):
    """Tampered programs that the verifier lets through, lowered, and small enough to run."""
    for text in [text for text in texts(rng, count) if not text.startswith("pattern")] * 2:
        with suppress(einc.EinopsError):
            program = from_text(tampered(rng, text, mildly=True))
            rest = [] if isinstance(program, KernelProgram) else remaining(passes_of_any_target(), program)
            *_, program = [program, *(stage for _, stage in trace(program, rest))]
            if all(prod(loop.extent for loop in kernel.all_loops) <= MOST_STEPS for kernel in program.kernels):
                yield from [program] * all(high - low <= MOST_BYTES for low, high in (x.span for x in program.buffers))


def fenced(rng, buffer):
    """An array of random bits, so that positions are wild, and the memory on either side of it."""
    low, high = buffer.span
    memory = np.full(FENCE + high - low + FENCE, FILLER, np.uint8)
    memory[FENCE:-FENCE] = rng.integers(256, size=high - low)
    x = np.ndarray(buffer.type.shape, buffer.type.dtype.numpy, memory, FENCE - low, buffer.strides)
    return x, [memory[:FENCE], memory[-FENCE:]]


@pytest.mark.parametrize("seed", SEEDS)
def test_what_the_verifier_accepts_stays_inside_its_buffers(seed):
    rng, picks = np.random.default_rng(seed), 0
    for program in accepted(rng, 150):
        spans = {buffer.name: buffer.span for buffer in program.buffers}
        returned = [reach_of(alias) for alias in program.results if alias.type.size]
        for name, offsets, size in chain(returned, *map(reaches, program.steps)):
            assert spans[name][0] <= np.min(offsets) and np.max(offsets) + size <= spans[name][1], to_text(program)
        picks += sum(len(kernel.picked) for kernel in program.kernels)
        if not any(buffer.listed for buffer in program.inputs):
            arrays, fences = zip(*(fenced(rng, buffer) for buffer in program.inputs + program.fresh_outputs))
            with suppress(einc.EinopsError, IndexError if "check_bounds" in to_text(program) else ()):
                Executable(program, reference.load).run(arrays[: len(program.inputs)], arrays[len(program.inputs) :])
            assert (np.array(fences) == FILLER).all(), to_text(program)
    assert picks > 10


@pytest.mark.parametrize("function", library.FUNCTIONS)
def test_a_library_function_refuses_any_operands_in_eincs_words(function):
    rng = np.random.default_rng(0)
    parameters = signature(library.FUNCTIONS[function]).parameters.values()
    names = [parameter.name for parameter in parameters if parameter.kind == parameter.KEYWORD_ONLY]

    def array():
        return np.ones(pick(rng, [(), (0,), (2,), (2, 2), (2, 3)]), pick(rng, ["?", "i8", "f2", "f4", "c8", "V3"]))

    for _ in range(60):
        operands = [array() for _ in range(len(parameters) - len(names) + (rng.random() < 0.1))]
        options = [(name, pick(rng, [0, 1, 2, 2, -1, 7, 1 << 63])) for name in names]
        with suppress(IRError, np.linalg.LinAlgError, IndexError if function == "check_bounds" else ()):
            library.deliver(function, library.call(function, operands, options), rng.integers(2), array())
    with pytest.raises(IRError, match=f"{function} cannot be called"):
        library.call(function, [], [("unknown", 1)])
