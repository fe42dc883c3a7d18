"""Every class of kernel, and the runtime, also compile for processors that this machine may not have."""

import re
from dataclasses import replace

import numpy as np
import pytest

import einc
from einc.backends.cpu import builtin, emit, machine, pool, schedule
from einc.backends.llvm import binding
from einc.ir.scalars import REDUCTIONS
from einc.passes.pipeline import optimize
from einc.runtime import settings
from tests.support import cases, graphs
from tests.support.isolation import isolated

#: Each with the name of a vector register.
CPUS = {"x86-64-v4": "zmm", "aarch64": "q"}

CLASSES = {
    "stream": ("a b c -> (b a c)", "rearrange"),
    "transpose": ("a b c -> (c a b)", "rearrange"),
    "inner reduce": ("a b c -> a b", "sum"),
    "outer reduce": ("a b c -> b c", "max"),
}

#: The classes that only whole programs have.
PROGRAMS = {
    "rows": lambda x: einc.xp.softmax(x, axis=-1),
    "serial": lambda x: einc.xp.cumulative_sum(x, axis=0),
}


def choose(cpu):
    settings.install(replace(settings.current(), cpu=cpu))


def assemble(op, x):
    """Object code is generated too, since that step refuses a call to a helper that the JIT lacks."""
    lowered = op.lower(x)
    if lowered.kernel_count:
        assert binding.object_code(lowered.text("llvm"), machine.processor().machine)
    return lowered


@pytest.mark.parametrize(("target", "last"), [("cpu", "asm"), ("cuda", "ptx")])
def test_several_kernels_are_one_module(target, last):
    function = einc.jit(lambda x: (x.sum(0), x.sum(1), einc.xp.exp(x), einc.xp.cumulative_sum(x, axis=1)))
    lowered = function.lower(einc.Spec((700, 900), "f4"), target=target)
    assert lowered.kernel_count == 4
    binding.link({"": lowered.text("llvm")})  # which parses it
    labels = re.findall(r"^[\w.$]+:|^\.version|\.entry \w+", lowered.text(last), re.MULTILINE)
    assert len(set(labels)) == len(labels)
    assert all(any(f"kernel{n}_" in label for label in labels) for n in range(4))


@pytest.mark.parametrize("cpu", CPUS)
@isolated()
def test_every_class_compiles_to_vector_code(cpu):
    choose(cpu)
    for name, (pattern, operation) in CLASSES.items():
        op, spec = einc.compile(pattern, operation), einc.Spec((300, 200, 520), "f4")
        assert name in repr(einc.explain(spec, pattern, operation)), name
        assert re.search(rf"\b{CPUS[cpu]}\d", assemble(op, spec).text("asm")), name
    for name, function in PROGRAMS.items():
        lowered = assemble(einc.jit(function), spec)
        assert f"schedule cpu {name}" in lowered.text("kernel"), name
        assert re.search(rf"\b{CPUS[cpu]}\d", lowered.text("asm")), name
    for text in (pool.emit_pool(machine.processor()), builtin.emit_dispatch()):
        assert binding.object_code(text, machine.processor().machine)


@pytest.mark.slow
@pytest.mark.parametrize("cpu", CPUS)
@isolated()
def test_random_kernels_compile(cpu):
    choose(cpu)
    rng = np.random.default_rng(0)
    for operation in [*REDUCTIONS, *["rearrange", "repeat"] * 6] * 5:
        case = cases.random_case(rng, operation, most=cases.pick(rng, [20_000, 3_000_000]))
        dtype = cases.pick(rng, [t for t in cases.NUMBERS if t.kind != "c" or operation != "logsumexp"])
        x = cases.in_layout(rng, np.zeros(case.shape, dtype), cases.pick(rng, cases.LAYOUTS + ["c"] * 8))
        assemble(einc.compile(case.pattern, operation, **case.sizes), x)
    for _ in range(100):
        for kernel in optimize(graphs.random_graph(rng)[0], schedule).kernels:
            assert binding.object_code(emit(kernel), machine.processor().machine)
