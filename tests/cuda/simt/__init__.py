"""A SIMT interpreter: it runs PTX text on host memory, and reports what a GPU would let pass in silence.

    kernel = parse(ptx)["transpose"]
    report = kernel.launch(
        grid=12,
        block=(32, 8),
        arguments=[source.ctypes.data, target.ctypes.data, rows, columns],
        memory=[Region.of(source), Region.of(target, writable=True)],
    )
    report.check_outputs(target)
    assert report.bank_conflicts == 0

`parse` returns a `Kernel` for each entry; keep it, since a launch does no parsing. `Kernel.launch` documents its
options, `Kernel.parameter_sizes` says how many bytes each argument takes, and `Report` lists the counters.
Pointers are real host addresses, so kernels work in place. Every error is a `SimtError`; `errors` lists them.

Each thread is one element of a NumPy array, so one NumPy call runs an instruction for many blocks. In reading order:

    syntax        text to instructions          state         the threads and registers of a batch of blocks
    flow          basic blocks, in run order    memory        regions, bounds and alignment
    decode        instructions to closures      transfers     loads and stores
    operands      reading and writing them      datatypes     PTX's types
    operations    the form of a pure opcode     collectives   barriers, shuffles and votes
    integers      integer and bit opcodes       definedness   which bits come from unwritten storage
    floats        floating-point opcodes        races         conflicts in a log of accesses
    conversions   cvt                           report        sectors, bank conflicts and output coverage
    rounding      exact rounding and fma        kernel        the launch

Undefined bits may pass through registers and shared memory. They are a fault once they reach global memory, an address
or a branch.

The interpreter is stricter than hardware in these ways:

- All threads of a block must meet at the same barrier instruction, and all lanes of a mask at the same shuffle.
  A thread that has exited counts as missing.
- Two unordered stores to one byte are a race even if they store the same value.
- `bar.warp.sync` orders memory only if its mask names the whole warp.

It refuses atomics, local memory, calls, `.approx` and `.ftz`, and float arithmetic (other than `cvt`) that is not
marked `.rn`. It has no model of time, caches or NaN payloads.
"""

from .errors import (
    BadLaunch,
    Divergence,
    Misaligned,
    OutOfBounds,
    Race,
    ReadOnly,
    Runaway,
    SimtError,
    Trap,
    UndefinedValue,
    Unsupported,
    UnwrittenOutput,
)
from .kernel import Kernel, parse
from .memory import Region
from .report import Report

__all__ = [
    "BadLaunch",
    "Divergence",
    "Kernel",
    "Misaligned",
    "OutOfBounds",
    "Race",
    "ReadOnly",
    "Region",
    "Report",
    "Runaway",
    "SimtError",
    "Trap",
    "UndefinedValue",
    "Unsupported",
    "UnwrittenOutput",
    "parse",
]
