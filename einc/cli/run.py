"""Apply a pattern to a .npy file. Both files are mapped, so they may be larger than memory."""

import argparse
import errno
import os
import shutil
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from ..api.explanation import size_text
from ..api.files import map_npy, path_from, replacing
from ..api.plans import Plan, takes
from ..api.solved import Solved
from ..errors import EinopsTypeError, EinopsValueError
from ..runtime import progress
from . import arguments as shared

#: A job that ends sooner shows no progress.
_QUIET_SECONDS = 0.5


def configure(parser: argparse.ArgumentParser) -> None:
    shared.add_pattern(parser)
    parser.add_argument("input", type=Path, metavar="IN.npy")
    parser.add_argument("-o", "--output", required=True, metavar="OUT.npy", help="may be the input")


def run(arguments: argparse.Namespace) -> None:
    output = path_from(arguments.output)
    if Path("-") in (arguments.input, output):
        raise EinopsValueError('both files are mapped, so neither can be "-". Name a file.')
    op, x = shared.op_of(arguments), map_npy(arguments.input)
    if not takes(x, arguments.op):
        raise EinopsTypeError(f"{arguments.op} has no kernel for elements of type {x.dtype}")
    solved = op._solve_shape(x, x.shape)
    with _signals_as_interrupts(), replacing(output) as partial:
        out = _map_output(partial, solved, x.dtype)
        with _progress_bar(output.name) as show, progress.watching(show):
            op(x, out=out)
        out.flush()
        del out


def _map_output(path: Path, solved: Solved, input_dtype: np.dtype[Any]) -> np.memmap[Any, Any]:
    dtype = Plan.result_dtype(solved, input_dtype)
    solved.check_fits(dtype.itemsize)
    try:
        out: np.memmap[Any, Any] = np.lib.format.open_memmap(path, "w+", dtype, solved.chain.merged)
        _claim_space(path)
    except OSError as error:
        path.write_bytes(b"")  # gives back what was claimed
        nbytes, free = prod(solved.chain.merged) * dtype.itemsize, shutil.disk_usage(path).free
        if nbytes <= free:
            raise
        raise OSError(errno.ENOSPC, f"it needs {size_text(nbytes)}, and the disk has {size_text(free)} free") from error
    return out


def _claim_space(path: Path) -> None:
    """Writing to a mapping on a full disk kills the process. Claimed beforehand, a lack of space is only an error."""
    if hasattr(os, "posix_fallocate"):
        with path.open("r+b") as file:
            try:
                os.posix_fallocate(file.fileno(), 0, path.stat().st_size)
            except OSError as error:
                if error.errno not in (errno.EOPNOTSUPP, errno.EINVAL):
                    raise


@contextmanager
def _signals_as_interrupts() -> Iterator[None]:
    """`kill` and a closed terminal unwind as Ctrl-C does. A signal that `nohup` has turned off stays off."""
    with ExitStack() as restore:
        for name in ("SIGTERM", "SIGHUP"):
            if (number := getattr(signal, name, None)) and signal.getsignal(number) == signal.SIG_DFL:
                restore.callback(signal.signal, number, signal.signal(number, signal.default_int_handler))
        yield


@contextmanager
def _progress_bar(label: str) -> Iterator[Callable[[float], None]]:
    """A bar on a terminal, and elsewhere a line for each tenth. It appears only once the job proves long."""
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    bar = Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty())
    task, started, tenths = bar.add_task(escape(label), total=1.0), time.monotonic(), {0}

    def show(fraction: float) -> None:
        if time.monotonic() - started < _QUIET_SECONDS:
            return
        bar.update(task, completed=fraction)
        bar.start()
        if bar.disable and int(10 * fraction) not in tenths:
            tenths.add(int(10 * fraction))
            print(f"{label}: {fraction:.0%}", file=sys.stderr, flush=True)

    try:
        yield show
    finally:
        if bar.live.is_started:
            bar.stop()
