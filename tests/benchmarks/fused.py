"""Time `einc.jit` beside XLA and torch.compile on whole functions.

    python -m tests.benchmarks.fused [NAME ...] [--json FILE] [--peers xla,inductor] [--fresh]

"first" is the first call with an empty kernel cache, after one other function has loaded each compiler.
With --fresh it is timed alone, in a new process that has imported the library and wrapped the function.
"tiny" is a warm call on a few elements. Results are checked against NumPy in float64.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial

import einops
import numpy as np

import einc

from .programs import FUSED, OTHERS
from .scoreboard import jax, sample, torch
from .timing import race


class TorchNamespace:
    """The Array API's names for what PyTorch spells otherwise."""

    def __getattr__(self, name):
        return getattr(torch, name)

    def astype(self, x, dtype):
        return x.to(dtype)


def contenders(program, arrays, peers):
    found = {"einc": partial(einc.jit(partial(program.function, einc, einc.xp)), *arrays)}
    if jax and "xla" in peers:
        jitted, placed = jax.jit(partial(program.function, einops, jax.numpy)), jax.device_put(arrays)
        found["xla"] = lambda: jax.block_until_ready(jitted(*placed))
    if torch and "inductor" in peers:
        torch.compiler.reset()
        compiled = torch.compile(
            lambda *xs: program.function(einops, TorchNamespace(), *xs).contiguous(), dynamic=False
        )
        found["inductor"] = partial(compiled, *map(torch.from_numpy, arrays))
    return found


def first_call(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def measure(program, peers):
    rng = np.random.default_rng(0)
    arrays = [sample(shape, dtype, rng) for shape, dtype in program.inputs]
    calls = contenders(program, arrays, peers)
    row = {f"first {name}": first_call(call) for name, call in calls.items()}
    exact = program.function(einops, np, *(x.astype("float64") if x.dtype.kind == "f" else x for x in arrays))
    np.testing.assert_allclose(calls["einc"](), exact, rtol=1e-4, atol=1e-5, err_msg=program.name)
    row |= race(calls)
    row["kernels"] = calls["einc"].func.lower(*arrays).kernel_count
    row["vs best"] = min(row[name] for name in calls if name != "einc") / row["einc"]
    return row


FRESH = """
import functools, gc, os, sys, time, numpy as np
from tests.benchmarks.programs import FUSED
program, os.environ["EINC_CACHE_DIR"] = FUSED[int(sys.argv[1])], sys.argv[3]
arrays = [np.ones(shape, dtype) for shape, dtype in program.inputs]
began = time.perf_counter()
if sys.argv[2] == "xla":
    import einops as patterns, jax as library, jax.numpy as xp
else:
    import einc as patterns, einc as library, einc.xp as xp
function = library.jit(functools.partial(program.function, patterns, xp))
gc.collect()  # or the full collection that the imports have made due may fall into either side's call
start = time.perf_counter()
np.asarray(function(*arrays))
print(time.perf_counter() - start, start - began)
"""


def fresh_first_call(number, library):
    """The seconds of the call, and of importing and wrapping before it."""
    with tempfile.TemporaryDirectory() as empty:
        printed = subprocess.check_output([sys.executable, "-c", FRESH, str(number), library, empty])
    return list(map(float, printed.split()))


def print_fresh_first_calls():
    for number, program in enumerate(FUSED):
        rounds = [[fresh_first_call(number, library) for library in ("xla", "einc")] for _ in range(5)]
        xla, ours = np.median(rounds, axis=0) * 1e3
        print(f"{program.name:20} xla {xla[0]:.0f} ms after {xla[1]:.0f}, einc {ours[0]:.0f} ms after {ours[1]:.0f}")


def tiny():
    program = next(program for program in FUSED if program.name == "layer_norm")
    arrays = [np.ones(shape, "float32") for shape in [(1, 2, 16), 16, 16]]
    calls = contenders(program, arrays, ["xla"])
    for call in list(calls.values()) * 100:
        call()
    return race(calls)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", help="fused, others, or single programs; default: all")
    parser.add_argument("--peers", default="xla,inductor")
    parser.add_argument("--json", help="also write the figures to this file")
    parser.add_argument("--fresh", action="store_true", help="time only first calls, each in a new process")
    args = parser.parse_args()
    if args.fresh:
        return print_fresh_first_calls()
    results, columns = {}, ["xla", "inductor", "einc", "first xla", "first einc"]
    with tempfile.TemporaryDirectory() as empty, einc.config(cache_dir=empty):
        print("tiny (us):", ", ".join(f"{name} {seconds * 1e6:.2f}" for name, seconds in tiny().items()))
        for suite, programs in {"fused": FUSED, "others": OTHERS}.items():
            if chosen := [program for program in programs if not args.names or {suite, program.name} & {*args.names}]:
                print(f"\n{suite + ' (ms)':20}" + "".join(f"{c:>11}" for c in [*columns, "kernels", "vs best"]))
                rows = results[suite] = {}
                for program in chosen:
                    row = rows[program.name] = measure(program, args.peers.split(","))
                    cells = "".join(f"{row[c] * 1e3:11.2f}" if c in row else f"{'-':>11}" for c in columns)
                    print(f"{program.name:20}{cells}{row['kernels']:11}{row['vs best']:11.2f}", flush=True)
                print(f"{'geometric mean':86}{statistics.geometric_mean(r['vs best'] for r in rows.values()):11.2f}")
    if args.json:
        with open(args.json, "w") as file:
            json.dump(results, file, indent=1)


if __name__ == "__main__":
    main()
