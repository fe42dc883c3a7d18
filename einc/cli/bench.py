"""Time a pattern with einc and with NumPy, beside a plain copy of as many bytes."""

import argparse
import statistics
import time
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np

from ..api import foreign
from ..api.copies import contiguous
from ..api.explanation import size_text
from ..interop import adapter_for
from ..ir.memory import Array, window
from ..ir.types import Buffer
from ..runtime.settings import config, current
from . import arguments as shared
from .terminal import print_rows

_ROUNDS, _ROUND_SECONDS = 5, 0.04


def configure(parser: argparse.ArgumentParser) -> None:
    shared.add_pattern(parser)
    shared.add_spec(parser)


def run(arguments: argparse.Namespace) -> None:
    op, spec = shared.op_of(arguments), shared.spec_of(arguments)
    solved, program = op._solve(spec)
    op.lower(spec)  # refuses a layout or a dtype that cannot be, before any memory is taken
    x = _sample(program.inputs[0], spec.dtype)
    steps = foreign.steps_for(solved.text, solved.operation, x.shape, *solved.given.items())
    with_numpy = partial(foreign.follow, adapter_for(x), steps, solved.text, solved.operation, x)
    with config(jit="off" if current().jit == "off" else "always"), warnings.catch_warnings(action="ignore"):
        nbytes = x.nbytes + np.asarray(op(x)).nbytes
        source, target = np.ones(nbytes // 2, np.uint8), np.ones(nbytes // 2, np.uint8)
        calls: dict[str, Callable[[], object]] = {
            "einc": lambda: contiguous(op(x)),
            "numpy": lambda: np.ascontiguousarray(with_numpy()),
            "copy": lambda: np.copyto(target, source),
        }
        rounds = [{name: _seconds(call) for name, call in calls.items()} for _ in range(_ROUNDS)]
    seconds = {name: statistics.median(times[name] for times in rounds) for name in calls}
    rows = [("moves", f"{size_text(nbytes)} in and out; results are made contiguous; the copy uses one thread")]
    for name, taken in seconds.items():
        rate, ratio = nbytes / taken / 1e9, taken / seconds["einc"]
        rows.append((name, f"{taken * 1e6:12.1f} us {rate:8.2f} GB/s {ratio:8.2f}x einc's time"))
    print_rows(rows)


def _sample(buffer: Buffer, dtype: np.dtype[np.generic]) -> Array:
    low, high = buffer.span
    memory = np.ones((high - low) // dtype.itemsize + 1, dtype)
    return window(memory, -low, buffer.type.shape, buffer.strides, dtype)


def _seconds(call: Callable[[], object]) -> float:
    """The mean time of one call, over as many as fit in a round."""
    call()
    count, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < _ROUND_SECONDS or not count:
        call()
        count += 1
    return elapsed / count
