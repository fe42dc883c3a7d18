"""Random functions give the eager result under jit: values, writes, aliasing and gradients."""

import operator

import numpy as np
import pytest

import einc
from einc.backends import reference
from einc.ir.reader import from_text
from einc.ir.tensors import TensorProgram
from einc.passes.pipeline import pipeline, remaining, trace
from einc.runtime import registry
from einc.runtime.executable import Executable
from tests.support.graphs import copies

from .programs import random_arguments, random_function


def outcome(function, seed):
    """The results and the arguments after a call, and which results share memory with which arguments."""
    *arrays, number = random_arguments(seed)
    first, rest = function(*map(einc.from_numpy, arrays), number)
    results = [first.numpy(), rest["other"].numpy()]
    return results + arrays, [np.shares_memory(result, x) for result in results for x in arrays]


def assert_same(found, expected):
    for x, y in zip(found, expected, strict=True):
        np.testing.assert_array_equal(x, y, strict=True)


def check(seed, mode):
    function = random_function(seed)
    with einc.config(jit="off"):
        expected, expected_sharing = outcome(function, seed)
    with einc.config(jit=mode):
        found, sharing = outcome(einc.jit(function), seed)
    assert_same(found, expected)
    assert sharing == expected_sharing


@pytest.mark.parametrize("seed", range(150))
def test_on_the_reference_backend(seed):
    check(seed, "off")


@pytest.mark.parametrize("seeds", [range(200, 230), pytest.param(range(230, 500), marks=pytest.mark.slow)])
def test_in_kernels(seeds):
    before = einc.stats().launches
    for seed in seeds:
        check(seed, "always")
    assert einc.stats().launches >= before + len(seeds) // 2


@pytest.mark.parametrize("seed", range(500, 560))
def test_a_compiled_function_shares_no_more_memory_than_the_eager_one(seed):
    def function(x, y, number):
        return random_function(seed, writes=False, most_steps=2)(x.clone() if seed % 2 else x, y, number)

    with einc.config(jit="off"):
        expected, expected_sharing = outcome(function, seed)
        *arrays, number = random_arguments(seed)
        found, sharing = outcome(einc.jit(function).lower(*map(einc.from_numpy, arrays), number).compile(), seed)
    assert_same(found, expected)
    assert all(map(operator.le, sharing, expected_sharing))


@pytest.mark.parametrize("seed", range(600, 640))
def test_the_reference_backend_agrees_after_every_pass(seed):
    function, (x, y, number) = random_function(seed, writes=False), random_arguments(seed)
    with einc.config(jit="off"):
        expected = outcome(function, seed)[0][:2]
    lowered = einc.jit(function).lower(x, y, number)
    program = from_text(lowered.text("tensor"))
    inputs = [x, y, np.asarray(number), *lowered._routine.constants]
    for _, stage in trace(program, remaining(pipeline(registry.host().schedule), program)):
        if isinstance(stage, TensorProgram):
            found = reference.evaluate(stage, copies(inputs))
        else:
            found = Executable(stage, reference.load).run(copies(inputs))
        assert_same(found[:2], expected)


@pytest.mark.parametrize("seed", range(700, 740))
def test_jit_and_grad_compose_either_way_round(seed):
    function, arguments = random_function(seed), random_arguments(seed)

    def loss(x, y, number):
        first, rest = function(x.clone(), y.clone(), number)
        return (first * first).sum() + rest["other"].sum()

    with einc.config(jit="off"):
        expected = einc.grad(loss, (0, 1))(*arguments)
        for composed in einc.jit(einc.grad(loss, (0, 1))), einc.grad(einc.jit(loss), (0, 1)):
            for found, wanted in zip(composed(*arguments), expected, strict=True):
                np.testing.assert_allclose(np.asarray(found), wanted.numpy(), rtol=1e-5, atol=1e-4, strict=True)
