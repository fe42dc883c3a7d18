"""Random pattern strings, most of them wrong, through einc and einops side by side."""

import re
import warnings

import einops
import numpy as np
import pytest

import einc
from tests.support.cases import pick, random_case
from tests.support.marks import seeds
from tests.support.parity import assert_same, numbered

SEEDS = seeds(1, 8)
TOKENS = [*"abcd()()1123_,*.", "...", "...", "->", "()", "(...)", "ab", "é", "0", "01", "a_", "_a", "for", "²", "٢"]


def mutated(rng, text):
    tokens = re.findall(r"->|\S", text) if "..." not in text else text.split()
    for _ in range(rng.integers(3)):
        at = rng.integers(len(tokens) + 1)
        tokens[at : at + rng.integers(2)] = [pick(rng, TOKENS)] * (rng.random() < 0.8)
    if rng.random() < 0.3:
        name, substitute = pick(rng, "abc"), pick(rng, ["...", "...", "1", "2"])
        tokens = [substitute if token == name else token for token in tokens]
    return "".join(token + " " * (rng.random() < 0.95) for token in tokens)


def outcome(call, *arguments):
    with warnings.catch_warnings(action="ignore"):
        try:
            return call(*arguments)
        except Exception as error:
            return error


def agree(call, note, extension=False):
    """Whether the call works in einops. Fails unless einc does likewise, or `extension` lets it do more."""
    got, expected = outcome(call, einc), outcome(call, einops)
    if isinstance(expected, Exception):
        assert isinstance(got, einc.EinopsError) or (extension and not isinstance(got, Exception)), (
            note,
            got,
            expected,
        )
        return False
    assert not isinstance(got, Exception), (note, got)
    if isinstance(expected, dict):
        assert got == expected, note
    else:
        assert_same(got, expected, note)
    return True


@pytest.mark.parametrize("seed", SEEDS)
def test_rearrange_reduce_and_repeat(seed, configure):
    configure(jit="off")
    rng, worked = np.random.default_rng(seed), 0
    for _ in range(1500):
        case = random_case(rng, pick(rng, ["rearrange", "repeat", "sum", "max"]), most=48)
        case.pattern = mutated(rng, case.pattern)
        case.sizes = {name: n for name, n in case.sizes.items() if name in case.pattern and rng.random() < 0.97}
        x = numbered(*case.shape, dtype="i4")
        extension = case.operation == "rearrange" and re.search(r"([23]).*->.*\1", case.pattern)
        worked += agree(lambda library, case=case, x=x: case.run(x, library), case, extension)
    assert 250 < worked < 1250


@pytest.mark.parametrize("seed", SEEDS)
def test_einsum(seed, configure):
    configure(jit="off")
    rng, worked = np.random.default_rng(seed), 0
    for _ in range(1000):
        sides = [rng.choice(list("abc"), rng.integers(4)) for _ in range(rng.integers(1, 3))]
        result = rng.permutation(np.unique(np.concatenate(sides)))[: rng.integers(3)]
        pattern = mutated(rng, ",".join(map(" ".join, sides)) + "->" + " ".join(result))
        arrays = [numbered(*[2] * len(side), dtype="i8") for side in sides]
        extension = re.search(r"[(1]|\.\.\.", pattern)
        worked += agree(lambda library, p=pattern, a=arrays: library.einsum(*a, p), (pattern, sides), extension)
    assert 200 < worked < 900


@pytest.mark.parametrize("seed", SEEDS)
def test_parse_shape_and_pack(seed):
    rng, worked = np.random.default_rng(seed), 0
    for _ in range(1000):
        x = numbered(*rng.integers(1, 4, rng.integers(4)))
        side = mutated(rng, " ".join("abc"[: x.ndim]))
        worked += agree(lambda library, x=x, side=side: library.parse_shape(x, side), (side, x.shape))
        side = mutated(rng, pick(rng, ["*", "a *", "* a", "a * b"]))
        worked += agree(lambda library, x=x, side=side: library.pack([x, x], side)[0], (side, x.shape))
    assert 400 < worked < 1600


@pytest.mark.parametrize(
    "call",
    [
        lambda library: library.rearrange([], "a -> a"),
        lambda library: library.rearrange([np.ones(2), np.ones(3)], "n a -> a n"),
        lambda library: library.rearrange(np.ones(2), "a"),
        lambda library: library.rearrange(np.ones(6), "(w z) -> z w", w=2.5),
        lambda library: library.reduce(np.ones((2, 0)), "a b -> a", "min"),
        lambda library: library.einsum("a -> a"),
        lambda library: library.einsum(np.ones(2), np.ones(2)),
        lambda library: library.einsum(np.ones(2), "a"),
        lambda library: library.einsum(np.ones(2), np.ones(3), "a, a ->"),
        lambda library: library.pack([np.ones((2, 3)), np.ones((3, 3))], "a *"),
        lambda library: library.rearrange({}, "a -> a"),
    ],
)
def test_an_except_clause_written_for_einops_still_catches(call):
    got, expected = outcome(call, einc), outcome(call, einops)
    assert isinstance(got, einc.EinopsError) and isinstance(got, type(expected))
