"""Arguments that change are compared with their neighbours in memory, and not with every other."""

from itertools import permutations

import numpy as np
import pytest

import einc
from einc.embedding.overlaps import crowded, range_of


@pytest.mark.parametrize("seed", range(30))
def test_the_crowded_arrays_are_those_that_numpy_suspects(seed):
    rng, line = np.random.default_rng(seed), np.zeros(60)
    arrays = [line[rng.integers(60) :: rng.choice([1, 1, -1, 3, -2])][: rng.integers(12)] for _ in range(6)]
    expected = {n for (n, x), (_, y) in permutations(enumerate(arrays), 2) if np.may_share_memory(x, y)}
    assert crowded(map(range_of, arrays)) == expected


@pytest.mark.parametrize("is_lowered", [False, True])
def test_many_arguments_are_not_compared_in_pairs(is_lowered, monkeypatch):
    @einc.jit
    def step(rows):
        for row in rows:
            row += 1

    rows, compared = list(x := np.zeros((30, 2))), []
    function = step.lower(rows).compile() if is_lowered else step
    function(rows)
    monkeypatch.setattr(np, "may_share_memory", lambda *arguments: compared.append(arguments) or False)
    function(rows)
    assert len(compared) <= len(rows) and (x == 2).all()
