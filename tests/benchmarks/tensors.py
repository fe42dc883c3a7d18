"""Time eager tensor operations: large ones beside NumPy and PyTorch, and tiny ones beside PyTorch.

python -m tests.benchmarks.tensors [cached|large|tiny] [text that a case's name must hold ...]
"""

import statistics
import sys
import timeit
from functools import partial
from itertools import count

import numpy as np
import torch

import einc

from .timing import race

#: Each is Python text for PyTorch and einc alike, with NumPy's after it where that differs.
LARGE = [
    "x + y",
    "x * 2.5",
    "x / y",
    "x + row",
    "x * column",
    "x.T + y",
    "x > y",
    "d + d",
    "i * i",
    ("x.add_(y)", "np.add(x, y, out=x)"),
    ("x.add_(y, alpha=0.5)", "np.add(x, y * 0.5, out=x)"),
    ("x.abs()", "np.abs(x)"),
    ("y.sqrt()", "np.sqrt(y)"),
    ("x.exp()", "np.exp(x)"),
    ("d.exp()", "np.exp(d)"),
    ("y.log()", "np.log(y)"),
    ("x.tanh()", "np.tanh(x)"),
    ("x.sin()", "np.sin(x)"),
    ("x.sigmoid()", "1 / (1 + np.exp(-x))"),
    "y ** 1.7",
    ("x.relu()", "np.maximum(x, 0)"),
    ("x.clamp(-1, 1)", "x.clip(-1, 1)"),
    ("x.where(mask, y)", "np.where(mask, x, y)"),
    ("x.double()", "x.astype('f8')"),
    ("x.T.contiguous()", "x.T.copy()"),
    "x.sum()",
    "x.sum(0)",
    "x.sum(1)",
    "d.sum()",
    "x.mean(1)",
    ("x.amax(0)", "x.max(0)"),
    ("x.amax(1)", "x.max(1)"),
    "x.argmax(1)",
    ("x.var(1)", "x.var(1, ddof=1)"),
    ("x.softmax(1)", "(e := np.exp(x - x.max(1, keepdims=True))) / e.sum(1, keepdims=True)"),
    "x.cumsum(0)",
    "x.cumsum(1)",
    "x[picks]",
    "x[mask]",
    ("x.gather(1, places)", "np.take_along_axis(x, places, 1)"),
    ("x.masked_fill(mask, 0)", "np.where(mask, 0, x)"),
]

TINY = """
x + y; x * 2.5; 1 - x; x / y; x > y; -x; x ** 2; y ** 1.7; y.sqrt(); x.exp(); x.relu(); x.sigmoid(); x.round(); x.frac()
x.clamp(-1, 1); x.where(mask, y); x.masked_fill(mask, 0); x.softmax(1); x.double(); x.clone(); x.T.contiguous()
x.flip(0); z.add_(y); z.mul_(1.0); z.add_(y, alpha=0.5); z.copy_(y); z.zero_(); z[0] = 1.0; z[1:, 0] = row[1:]
z[mask] = 0.0; x.sum(); x.sum(1); x.mean(1, keepdim=True); x.amax(0); x.argmax(1); x.max(1); x.var(1); x.cumsum(1)
x.sum().item(); x @ y; x.view(16); x.reshape(2, 8); x.T; x.permute(1, 0); x.transpose(0, 1); x.unsqueeze(0)
column.squeeze(1); x.flatten(); row.expand(4, 4); x.narrow(1, 1, 2); x.diagonal(); x.unfold(1, 2, 1); x.split(2)
x.chunk(2); x.unbind(); x[1]; x[1:, :2]; x[picks]; x[:, picks]; x[picks, picks]; x[mask]; x.index_select(1, picks)
x.gather(1, places); x.scatter_add(1, places, y); w + y; w * 2.5; w * w; w.exp(); w.sum(); w.view(16); w[1]; w[1] * 2
w @ y; (w * w).sum().backward(); (y @ w + w[0]).relu().mean().backward()
lib.zeros((4, 4)); lib.ones((4, 4)); lib.full((4, 4), 2.5); lib.arange(16); lib.zeros_like(x); lib.full_like(x, 2.5)
lib.cat([x, y], 1); lib.stack([x, y]); lib.where(mask, x, y); x.roll(1, 0); lib.eye(4); lib.linalg.vecdot(x, y)
functional.mse_loss(x, y); functional.cross_entropy(x, picks)
x * next(rates); z.add_(y, alpha=next(rates)); d.tanh(); i.float(); half + half; row.dot(row); batch.bmm(batch)
batch.mean((1, 2)); x.norm(); x.repeat(2, 1); x[mask[0]]; z[0] += 1; z[picks] = y; lib.stack([row] * 16); w.softmax(1)
w.T @ w; (w * 1).relu_(); (w * 1)[0] = 0; functional.cross_entropy(x @ w, picks).backward(); top.tensor([1.0, 2.0])
x.tril(); x.equal(y); x.equal(copy); mask.nonzero(); x.sort(); lib.randn(4, 4)
"""


def operands(side):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((side, side), "f4")
    y = rng.random((side, side), "f4") + np.float32(0.5)
    arrays = dict(x=x, y=y, z=x, w=x, row=x[0], column=x[:, :1], d=x.astype("f8"), i=(x * 100).astype("i4"), mask=x > 0)
    return {**arrays, "picks": rng.integers(0, side, side), "places": rng.integers(0, side, (side, side))}


def spaces(arrays):
    """A namespace for each library, with its own copy of the operands. `w` requires grad, and `rates` never repeats."""
    found = {"numpy": {"np": np, **{name: x.copy() for name, x in arrays.items()}}}
    for library, make in (("torch", torch.tensor), ("einc", einc.tensor)):
        found[library] = {name: make(x, requires_grad=name == "w") for name, x in arrays.items()}
    found["torch"] |= {"top": torch, "lib": torch, "functional": torch.nn.functional, "rates": count(0.001, 1e-7)}
    found["einc"] |= {"top": einc, "lib": einc.xp, "functional": einc.xp, "rates": count(0.001, 1e-7)}
    return found


def large(side, words):
    print(f"{f'{side} x {side} (ms)':24}{'numpy':>9}{'torch':>9}{'einc':>9}{'vs best':>9}")
    arrays, ratios = operands(side), []
    names = spaces(arrays)
    for case in LARGE:
        ours, theirs = (case, case) if isinstance(case, str) else case
        if not words or any(word in ours for word in words):
            calls = {name: eval(f"lambda: {theirs if name == 'numpy' else ours}", names[name]) for name in names}
            expected, found = calls["torch"]().numpy(), calls["einc"]().numpy()
            assert found.dtype == expected.dtype and np.allclose(found, expected, rtol=1e-4, atol=1e-3), ours
            times = race(calls, budget=0.03)
            ratios.append(min(times["numpy"], times["torch"]) / times["einc"])
            print(f"{ours:24}{''.join(f'{time * 1e3:9.2f}' for time in times.values())}{ratios[-1]:8.2f}x", flush=True)
            for space in names.values():
                space["x"][...] = space["z"]
    return ratios


def tiny(words):
    print(f"{'4 x 4 (us)':42}{'torch':>9}{'einc':>9}{'vs torch':>9}")
    arrays = operands(4)
    arrays |= {"half": arrays["x"].astype("f2"), "batch": np.stack([arrays["x"]] * 2), "copy": arrays["x"]}
    names, ratios = spaces(arrays), []
    for case in TINY.strip().replace("\n", "; ").split("; "):
        if not words or any(word in case for word in words):
            timers = [timeit.Timer(case, globals=names[library]) for library in ("torch", "einc")]
            rounds = [[timer.timeit(500) * 2e3 for timer in timers] for _ in range(11)][2:]  # the first are warm-up
            theirs, ours = map(statistics.median, zip(*rounds))
            ratios.append(theirs / ours)
            print(f"{case:42}{theirs:9.2f}{ours:9.2f}{ratios[-1]:8.2f}x", flush=True)
    return ratios


def main(arguments):
    suites = {"cached": partial(large, 2048), "large": partial(large, 4096), "tiny": tiny}
    chosen = [name for name in suites if name in arguments] or list(suites)
    for name in chosen:
        if ratios := suites[name]([word for word in arguments if word not in suites]):
            print(f"geometric mean {statistics.geometric_mean(ratios):.2f}x, worst {min(ratios):.2f}x\n")


if __name__ == "__main__":
    main(sys.argv[1:])
