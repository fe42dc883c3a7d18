"""Time einc beside its peers and beside the memory bus, in one run.

    python -m tests.benchmarks.scoreboard [SUITE-or-CASE ...] [--json FILE] [--rounds N] [--peers torch,xla]

It times einops on NumPy, and on PyTorch (eager and torch.compile) and JAX (XLA,
jitted) where they are installed. torch.compile adds minutes until its disk cache is warm.
Every contender allocates its own result and may use all cores.
Each result is checked against einops on NumPy before it is timed.

"vs best" is the fastest peer's time over einc's: above 1, einc is ahead.
"of bus" is the time that all cores need to stream the same bytes through memory that
is already mapped, over einc's time: 1 is the limit, give or take the caches.
"""

import argparse
import importlib
import json
import statistics
from functools import partial

import einops
import numpy as np

import einc

from .timing import bus, race
from .workloads import SUITES, permutations

PEERS = ("numpy", "torch", "xla", "inductor")
STREAMED = ("move", "repeat", "reduce", "permutations")


def optional(name):
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name != name:
            raise
        return None


torch, jax = optional("torch"), optional("jax")
if jax:
    jax.config.update("jax_enable_x64", True)


def sample(shape, dtype, rng):
    kind = np.dtype(dtype).kind
    if kind == "b":
        return rng.random(shape, dtype="float32") < 0.01
    if kind in "iu":
        return rng.integers(0, min(np.iinfo(dtype).max, 1 << 15), shape, dtype=dtype)
    x = rng.random(shape, dtype="float32") + 0.5
    return (x + 1j / x if kind == "c" else x).astype(dtype)


def bind(case, library):
    """The case as a function of its array."""
    pattern, op, sizes = case.pattern, case.op, case.sizes
    if op in ("rearrange", "repeat"):
        function = getattr(library, op)
        return lambda x: function(x, pattern, **sizes)
    return lambda x: library.reduce(x, pattern, op, **sizes)


def contenders(case, x, dense, peers):
    """Name -> a call that takes no argument. With `dense`, results are made contiguous."""

    def call(function, finish, array):
        return (lambda: finish(function(array))) if dense else partial(function, array)

    theirs = bind(case, einops)
    found = {"numpy": call(theirs, np.ascontiguousarray, x)}
    if torch and "torch" in peers:
        found["torch"] = call(theirs, torch.Tensor.contiguous, torch.from_numpy(x))
    if torch and "inductor" in peers:
        torch.compiler.reset()
        found["inductor"] = partial(torch.compile(lambda t: theirs(t).contiguous(), dynamic=False), torch.from_numpy(x))
    if jax and "xla" in peers:
        jitted, placed = jax.jit(theirs), jax.device_put(x)
        found["xla"] = lambda: jitted(placed).block_until_ready()
    return found | {"einc": call(bind(case, einc), einc.contiguous, x)}


def check(case, x, got, plain):
    """`plain` is einops' result. Where arithmetic rounds, the expected values are computed in float64."""
    assert (got.shape, got.dtype) == (plain.shape, plain.dtype), f"{case.name}: {got.shape} {got.dtype}"
    if case.op in ("sum", "mean") and x.dtype.kind == "f":
        exact, tolerance = bind(case, einops)(x.astype("float64")), {2: 2e-3, 4: 3e-7, 8: 1e-12}[x.itemsize]
        np.testing.assert_allclose(got, exact, rtol=tolerance, err_msg=case.name)
    else:
        assert np.array_equal(got, plain), case.name


def measure(suite, case, rounds, peers):
    x = sample(case.shape, case.dtype, np.random.default_rng(0))
    calls = contenders(case, x, suite != "call", peers)
    plain = calls["numpy"]()
    check(case, x, np.asarray(calls["einc"]()), plain)
    for name in [name for name in calls if name in PEERS[1:]]:
        try:
            calls[name]()
        except Exception as error:
            print(f"  ({name} cannot run {case.name}: {type(error).__name__})")
            del calls[name]
    for call in list(calls.values()) * (0 if suite in STREAMED else 300):
        call()  # small work leaves Python only after hundreds of calls, which a short race may never reach
    if suite in STREAMED:
        calls["bus"] = bus(x.nbytes, plain.nbytes)
    row = race(calls, rounds)
    row["best"] = min(row[name] for name in PEERS if name in row)
    return row


def ratios(row):
    found = {"vs numpy": row["numpy"] / row["einc"], "vs best": row["best"] / row["einc"]}
    return found | ({"of bus": row["bus"] / row["einc"]} if "bus" in row else {})


def run(suites, rounds, peers):
    """Print a table for each suite, and return {suite: {case: {column: figure}}}."""
    columns, results = (*PEERS, "bus", "einc"), {}
    for suite, cases in suites.items():
        headings = "".join(f"{heading:>10}" for heading in (*columns, "vs numpy", "vs best", "of bus"))
        print(f"\n{suite + ' (us)':22}{headings}")
        rows = results[suite] = {}
        for case in cases:
            row = measure(suite, case, rounds, peers)
            rows[case.name] = row | ratios(row)
            cells = "".join(f"{row[c] * 1e6:10.1f}" if c in row else f"{'-':>10}" for c in columns)
            print(f"{case.name:22}{cells}" + "".join(f"{r:10.2f}" for r in ratios(row).values()), flush=True)
        means = [statistics.geometric_mean(r[k] for r in rows.values()) for k in ratios(row)]
        print(f"{'geometric mean':{22 + 10 * len(columns)}}" + "".join(f"{m:10.2f}" for m in means))
    return results


def main():
    suites = SUITES | {"permutations": permutations()}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", help=f"suites ({', '.join(suites)}) or cases; default: all")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--peers", default=",".join(PEERS), help="those to time beside NumPy; default: all")
    parser.add_argument("--json", help="also write the figures to this file")
    args = parser.parse_args()
    wanted = set(args.names or suites)
    chosen = {name: [case for case in cases if {name, case.name} & wanted] for name, cases in suites.items()}
    if not any(chosen.values()):
        parser.error(f"no suite or case is named {' or '.join(args.names)}")
    results = run({name: cases for name, cases in chosen.items() if cases}, args.rounds, args.peers.split(","))
    if args.json:
        with open(args.json, "w") as file:
            json.dump(results, file, indent=1)


if __name__ == "__main__":
    main()
