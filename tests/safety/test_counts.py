"""einc loads and compiles only what a program's work repays."""

import sys

import einops
import numpy as np
import pytest

import einc
from tests.support import cases
from tests.support.isolation import finish, isolated, start
from tests.support.marks import slow

from .work import kernels_loaded


def test_import_loads_no_compiler():
    script = "import sys, einc; print(*sys.modules); print(); from einc import *; print(*sys.modules)"
    imported, used = (set(text.split()) for text in finish(start(sys.executable, "-c", script)).split("\n\n"))
    assert {name for name in imported if name.startswith("einc")} == {"einc", "einc.locks"}
    assert "einc.api.patterns" in used
    assert not used & {"lark", "llvmlite", "rich", "ml_dtypes", "opt_einsum", "platformdirs", "torch"}


@isolated()
def test_names_are_listed_before_they_load():
    assert set(einc.__all__) <= set(dir(einc))
    assert not hasattr(einc, "rearange")
    assert [getattr(einc, name).__name__ for name in einc.__all__] == einc.__all__
    assert set(einc.__all__) <= set(vars(einc))


@isolated()
def test_fifty_small_calls_compile_no_more_than_a_handful():
    rng = np.random.default_rng(0)
    for operation in ["rearrange", "repeat", "sum", "mean", "max", "rearrange", "prod", "min", "var", "argmax"] * 5:
        case = cases.random_case(rng, operation, most=4000)
        case.run(rng.random(case.shape).astype(cases.pick(rng, ["f4", "f8", "i4"])))
    assert kernels_loaded() <= 5, einc.stats()


SWEEPS = {
    "patches": ("b c (h 8) (w 8) -> b (h w) c", "mean", lambda n: (n, 3, 64, 64)),
    "channels last": ("b c h w -> b (h w c)", "rearrange", lambda n: (n, 3, 64, 64)),
    "heads": ("b h t d -> b t (h d)", "rearrange", lambda n: (4, 8, n, 64)),
    "keys": ("b t d -> b (d t)", "rearrange", lambda n: (8, n, 256)),
    "pooling": ("b t d -> b d", "mean", lambda n: (8, n, 256)),
    "scores": ("b d t -> b d", "max", lambda n: (8, 256, n)),
}


@pytest.mark.parametrize("name", [*list(SWEEPS)[:1], *map(slow, list(SWEEPS)[1:])])
@isolated()
def test_two_hundred_sizes_share_a_few_kernels(name):
    pattern, operation, shape = SWEEPS[name]
    op, data = einc.compile(pattern, operation), np.random.default_rng(0).random(np.prod(shape(200)), "f4")
    for n in range(1, 201):
        x = data[: np.prod(shape(n))].reshape(shape(n))
        results = [op(x) for _ in range(6)]
        if n % 40 == 1:
            expected = (
                einops.rearrange(x, pattern) if operation == "rearrange" else einops.reduce(x, pattern, operation)
            )
            np.testing.assert_allclose(results[-1], expected, rtol=1e-5)
    assert kernels_loaded() <= 6, einc.stats()
