"""Machine code for a program from a file stays inside its arrays, whatever the file and the arrays hold.

Only the tensor level is ever compiled from text. `tests/ir/test_tampering.py` holds every level to the verifier.
"""

from contextlib import suppress

import numpy as np
import pytest

import einc
from einc.backends import cpu
from einc.ir.printer import to_text
from einc.ir.reader import from_text
from einc.passes.pipeline import optimize, verify
from einc.runtime.executable import Executable
from tests.ir.test_tampering import tampered
from tests.support.graphs import Graph, random_graph
from tests.support.guards import guarded
from tests.support.isolation import isolated, on_linux
from tests.support.marks import seeds

pytestmark = on_linux

#: The ops whose addresses the text or the data decides.
OPS = Graph.OPS + ("slice", "update", "gather", "scatter") * 4


def accepted(rng):
    """Endless programs that differ from a real one and pass the verifier."""
    while True:
        text = to_text(random_graph(rng, OPS, 3)[0])
        for _ in range(5):
            with suppress(einc.EinopsError):
                verify(program := from_text(tampered(rng, text, mildly=True)))
                if to_text(program) != text:
                    yield optimize(program, cpu.schedule)
                    break


def wild(rng, buffer, at_end):
    """An array of random bits against a guard page."""
    low, high = buffer.span
    x = np.ndarray(buffer.type.shape, buffer.type.dtype.numpy, bytearray(rng.bytes(high - low)), -low, buffer.strides)
    return guarded(x, at_end) if x.size else x


@pytest.mark.parametrize("seed", seeds(1, 12))
@isolated()
def test_a_tampered_program_touches_no_guard_page(seed):
    rng, picks = np.random.default_rng(seed), 0
    for _, program in zip(range(25), accepted(rng)):
        executable, count = Executable(program, cpu.load), len(program.inputs)
        for at_end in (False, True):
            arrays = [wild(rng, buffer, at_end) for buffer in program.inputs + program.fresh_outputs]
            executable.run(arrays[:count], arrays[count:])
        picks += sum(len(kernel.picked) for kernel in program.kernels)
    assert picks >= 5
