"""Seeded random functions that change their arguments. Their data are small whole numbers, so results are exact."""

from random import Random

import numpy as np

import einc
from einc import xp

SIDE = 12


def arguments(seed=0):
    """Two matrices of whole numbers in any layout, and a row's number."""
    rng, choose = np.random.default_rng(seed), Random(seed).choice
    layouts = [lambda x: x, lambda x: x, lambda x: x.T, lambda x: x[::-1], lambda x: np.repeat(x, 2, 1)[:, ::2]]
    x, y = (choose(layouts if seed else layouts[:1])(rng.integers(-4, 5, (SIDE, SIDE)).astype("f8")) for _ in "xy")
    return x, y, int(rng.integers(-SIDE, SIDE))


def check(function, seed=0, mode="always", place=einc.from_numpy):
    """Under jit, the results and the arguments after the call are those of the eager function."""

    def outcome(function, place):
        *arrays, n = arguments(seed)
        x, y = map(place, arrays)
        return list(map(einc.asnumpy, [*(function(x, y, n) or ()), x, y]))

    with einc.config(jit="off"):
        expected = outcome(function, einc.from_numpy)
    with einc.config(jit=mode):
        found = outcome(einc.jit(function), place)
    for a, b in zip(found, expected, strict=True):
        np.testing.assert_array_equal(a, b, strict=True)


def random_writes(seed, library=xp.sort):
    """A function that reads and writes parts of a few matrices, in any order, and calls `library`."""

    def function(x, y, n):
        rng, arrays, results = Random(seed), [x, y, x * 2 - y], []

        def part(kind, array):
            i = rng.randrange(SIDE - 1)
            whole = [array, array, array.T, array[::-1]]
            lines = [array[i], array[:, i], array[0], array.diagonal()]
            return rng.choice([whole, lines, [array[i : i + 2], array[:2]]][kind])

        def value(kind):
            a, b = (part(kind, rng.choice(arrays)) for _ in "ab")
            whole = rng.choice(arrays)
            choices = [a, a, a - b, a - b.amax(0), b.cumsum(0), a @ whole, library(a), xp.concat([a[1:], b[:1]])]
            return rng.choice([*choices, whole[n] + 0 * a]).clamp(-9, 9) if rng.random() < 0.7 else a

        for _ in range(rng.randint(2, 7)):
            kind, array = rng.randrange(3), rng.choice(arrays)
            match rng.randrange(8):
                case 0 | 1:
                    part(kind, array)[...] = value(kind)
                case 2 | 3:
                    part(kind, array).add_(value(kind))
                case 4:
                    array[rng.choice([n, [0, 2], (..., n)])] += 1 + value(1).sum()
                case 5:
                    array[n] = value(1)
                case 6:
                    arrays.append(value(0).clone())
                case 7:
                    results.append(value(kind).clone())
        return [*results, *rng.sample(arrays, rng.randrange(3))]

    return function
