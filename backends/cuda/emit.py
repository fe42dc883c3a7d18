"""A scheduled kernel to LLVM IR: an entry for each of its launches."""

from collections.abc import Sequence

from einc.ir.kernels import Kernel

from ..llvm.builder import Module
from .allowed import check_allowed
from .emit_matmul import emit_matmul
from .emit_reduce import emit_finish, emit_reduce
from .emit_rows import emit_rows
from .emit_scan import emit_scan, emit_scan_totals
from .emit_scatter import emit_scatter
from .emit_staged import emit_staged
from .emit_stream import emit_stream
from .launches import Launch, launch_plan
from .thread import Thread

_EMITTERS = {
    "stream": emit_stream,
    "staged": emit_staged,
    "reduce": emit_reduce,
    "finish": emit_finish,
    "rows": emit_rows,
    "totals": emit_scan_totals,
    "scan": emit_scan,
    "scatter": emit_scatter,
    "matmul": emit_matmul,
}


def emit(kernel: Kernel) -> str:
    """The LLVM IR of a scheduled kernel. It is the same for all kernels with one `code_key`."""
    module, plan = Module('target triple = "nvptx64-nvidia-cuda"'), launch_plan(kernel)
    for launch in plan.launches:
        thread = Thread(module, kernel, launch, plan.parameters)
        _EMITTERS[launch.skeleton](thread)
        thread.function.end()
    text = str(module) + _launch_bounds(plan.launches)
    check_allowed(text)
    return text


def _launch_bounds(launches: Sequence[Launch]) -> str:
    """Tells ptxas the size of each block, and that one resident block will do.

    Without the first it may give a large block more registers than a GPU has, and without the second it spills to make
    room for more blocks. This is metadata because LLVM 20 ignores the attributes that later versions turn it into.
    """
    nodes = [
        f'!{number} = !{{ptr @{launch.entry}, !"reqntidx", i32 {launch.block}, !"minctasm", i32 1}}\n'
        for number, launch in enumerate(launches)
    ]
    return f"!nvvm.annotations = !{{{', '.join(f'!{number}' for number in range(len(nodes)))}}}\n{''.join(nodes)}"
