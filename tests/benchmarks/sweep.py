"""Look for cliffs: random patterns, sizes, item sizes and layouts, against NumPy and the memory bus.

    python -m tests.benchmarks.sweep [--cases 300] [--least 1e3] [--most 1e9] [--seed 0] [--extensions] [--only N ...]

Each case is timed once it is hot, and ends in a contiguous result. One that is less than 1.25 times as fast as NumPy
is timed again for longer, and that figure stands. The cases that are slowest against NumPy, and those over 32 MB that
are furthest from the bus, are listed at the end.
"""

import argparse
import statistics
from dataclasses import replace
from math import prod

import einops
import numpy as np

import einc
from tests.support.cases import Case, pick

from .timing import bus, race

DTYPES = ["u1", "u1", "i2", "f2", "f4", "f4", "f4", "i4", "f8", "i8", "c8", "c16"]
ODD_ITEMS = ["V3", "V5", "V6", "V7", "V12", "V15"]
REDUCTIONS = ["sum", "sum", "mean", "mean", "max", "min", "any", "prod"]
#: The reductions that einops lacks, as functions of an array and its last axes.
EXTENSIONS = {
    **{name: getattr(np, name) for name in ("var", "std", "nansum", "nanmean", "nanmin", "nanmax")},
    "argmax": lambda x, axes: x.reshape(*x.shape[: x.ndim - len(axes)], -1).argmax(-1),
    "argmin": lambda x, axes: x.reshape(*x.shape[: x.ndim - len(axes)], -1).argmin(-1),
}
LAYOUTS = ["c"] * 6 + ["fortran", "cropped", "stepped", "reversed"]
LARGE_BYTES = 32e6
CLOSE = 1.25


def next_prime(n):
    return next(p for p in range(max(n, 2), 2 * n + 3) if all(p % d for d in range(2, int(p**0.5) + 1)))


def random_lengths(rng, count, elements):
    """Some short lengths, and others that are all primes, all powers of two or as they come."""
    lengths = [pick(rng, [2, 3, 4, 5, 7, 8]) for _ in range(count - 1) if rng.random() < 0.3]
    style = pick(rng, [next_prime, lambda n: 1 << max(round(np.log2(n)), 1), int])
    for left in range(count - len(lengths), 0, -1):
        share = max(elements / prod(lengths), 2) ** (min(rng.uniform(0.6, 1.4) / left, 1) if left > 1 else 1)
        lengths.append(style(max(round(share), 2)))
    return rng.permutation(lengths).tolist()


def random_work(rng, nbytes, extensions=False):
    operation = pick(rng, ["rearrange", "rearrange", "repeat", pick(rng, REDUCTIONS), pick(rng, REDUCTIONS)])
    operation = pick(rng, list(EXTENSIONS)) if extensions else operation
    dtypes = DTYPES + ODD_ITEMS * (rng.random() < 0.3) if operation in ("rearrange", "repeat") else DTYPES
    dtype = np.dtype(pick(rng, [t for t in dtypes if operation != "mean" or t[0] == "f"]))
    names = list("abcdef"[: rng.integers(2, 7 if nbytes > 1e5 else 5)])
    lengths = dict(zip(names, random_lengths(rng, len(names), nbytes / dtype.itemsize)))
    left, right = list(names), list(names)
    if operation == "repeat":
        left.remove(pick(rng, names))
    elif operation != "rearrange":
        right = [name for name in names if name != pick(rng, names) and rng.random() < 0.75][: len(names) - 1]
    if operation == "rearrange" or rng.random() < 0.3:
        right = rng.permutation(right).tolist()
        right = right[::-1] if right == left else right
    sizes = {name: lengths[name] for name in right if name not in left}
    case = Case(operation, f"{' '.join(left)} -> {' '.join(right)}", tuple(lengths[name] for name in left), sizes)
    return case, dtype, pick(rng, LAYOUTS)


def sample(shape, dtype, layout):
    *outer, last = shape
    if layout == "cropped":
        return np.ones((*outer, last + 1), dtype)[..., 1:]
    if layout == "stepped":
        return np.ones((*outer, 2 * last), dtype)[..., ::2]
    x = np.ones(shape, dtype, order="F" if layout == "fortran" else "C")
    return x[..., ::-1] if layout == "reversed" else x


def measure(case, dtype, layout):
    x = sample(case.shape, dtype, layout)
    theirs = replace(case, operation=EXTENSIONS.get(case.operation, case.operation))
    calls = {
        "einc": lambda: einc.contiguous(case.run(x)),
        "numpy": lambda: np.ascontiguousarray(theirs.run(x, einops)),
    }
    result = calls["einc"]()
    if np.may_share_memory(result, x):
        return None
    read, written = x.nbytes * (2 if layout == "stepped" else 1), result.nbytes
    del result
    if read + written >= LARGE_BYTES:
        calls["bus"] = bus(read, written)
    else:
        for _ in range(40):
            calls["einc"]()
    times = race(calls, rounds=1 if "bus" in calls else 3, budget=0.008, pause=0.001)
    is_close = times["numpy"] < CLOSE * times["einc"]
    return race(calls, rounds=15, budget=0.008, pause=0.001) if is_close else times


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cases", type=int, default=300)
    parser.add_argument("--least", type=float, default=1e3, help="bytes")
    parser.add_argument("--most", type=float, default=1e9, help="bytes")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--extensions", action="store_true", help="only the reductions that einops lacks")
    parser.add_argument("--only", type=int, nargs="+", help="the numbers of cases from an earlier run")
    parser.add_argument("--show", type=int, default=12)
    arguments = parser.parse_args()
    einc.config(jit="always")
    np.seterr(all="ignore")
    rows = []
    for number in arguments.only or range(arguments.cases):
        rng = np.random.default_rng([arguments.seed, number])
        nbytes = np.exp(rng.uniform(*np.log([arguments.least, arguments.most])))
        case, dtype, layout = random_work(rng, nbytes, arguments.extensions)
        if times := measure(case, dtype, layout):
            ratios = {name: times[name] / times["einc"] for name in times if name != "einc"}
            figures = f"{times['einc'] * 1e6:9.0f} us" + "".join(f" {r:6.2f}x {name}" for name, r in ratios.items())
            text = f"{case.operation} {case.pattern!r} {case.shape} {case.sizes or ''} {dtype.str[1:]} {layout}"
            rows.append((ratios, f"{number:4} {figures}  {text}"))
    for name in ("numpy", "bus"):
        if ranked := sorted((ratios[name], text) for ratios, text in rows if name in ratios):
            mean, behind = statistics.geometric_mean(r for r, _ in ranked), sum(r < 1 for r, _ in ranked)
            print(f"\nAgainst {name}: {len(ranked)} cases, geometric mean {mean:.2f}, {behind} behind. The worst:")
            print("\n".join(text for _, text in ranked[: arguments.show]))


if __name__ == "__main__":
    main()
