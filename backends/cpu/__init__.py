"""The CPU target.

`schedule` picks a register tile and a cache block for each kernel (`tiles`, `blocks`). `emit` turns
that into explicit vector code (`maps`, `folds`, `rows` and `serial`, on top of `body`, `nest` and `vectors`).
`launch` compiles it and runs it on the native thread `pool`, and `dispatch` hands hot calls to a
native `builtin`, as `replayer` does for tensors. Scheduling needs no LLVM, so the modules that load it are
imported late.
"""

from einc.ir.kernels import Kernel
from einc.locks import preparing
from einc.runtime.registry import DenseSum, Dispatcher, Launcher

from .geometry import describe, fold_order
from .machine import facts, is_available
from .schedule import schedule

__all__ = [
    "ALIGNMENT",
    "CODE_STAGE",
    "dense_sum",
    "describe",
    "dispatcher",
    "emit",
    "facts",
    "fold_order",
    "is_available",
    "load",
    "schedule",
    "translate",
]

CODE_STAGE = "asm"

#: Kernels take any address.
ALIGNMENT = 1


def emit(kernel: Kernel) -> str:
    with preparing:
        from .machine import processor
        from .module import emit_kernel

    return emit_kernel(kernel, processor())


def translate(module: str) -> str:
    with preparing:
        from ..llvm.binding import assembly
        from .machine import processor

    return assembly(module, processor().machine)


def load(kernel: Kernel) -> Launcher:
    with preparing:
        from .launch import CompiledKernel

    return CompiledKernel(kernel)


def dense_sum() -> DenseSum:
    with preparing:
        from .unordered import load_dense_sum

        return load_dense_sum()


def dispatcher() -> Dispatcher | None:
    with preparing:
        from .dispatch import native_dispatcher

    return native_dispatcher()
