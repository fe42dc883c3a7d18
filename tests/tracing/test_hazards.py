"""Where a program cannot do what the function does, the call fails and says why."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest

import einc
from einc import xp

X = np.arange(6, dtype="float32").reshape(2, 3)


def reused_scratch(x):
    scratch, total = np.zeros(3, "float32"), 0
    for n in range(3):
        scratch[:] = n
        total = total + x * scratch
    return total


def changed_and_restored(x):
    scratch = np.ones(3)
    first = x * scratch
    scratch[0] = 2
    second = x * scratch
    scratch[0] = 1
    return first + second


def changed_after_its_last_use(x):
    scratch = np.ones((1000, 3))
    result = xp.asarray(scratch) * x[0]
    scratch += 1
    return result


@pytest.mark.parametrize("function", [reused_scratch, changed_and_restored, changed_after_its_last_use])
def test_an_array_that_numpy_changes_during_the_trace(function):
    for call in (einc.jit(function), einc.jit(function).lower):
        with pytest.raises(einc.EinopsError, match=rf"changes a NumPy array .*\n.*in {function.__name__}"):
            call(X)


def written_through(x, n):
    x[n][0] = 9
    x[0] = 1


def updated_through(x, n):
    column = x[:, n]
    column += 1


def read_after_a_write(x, n):
    row = x[n]
    x[...] = 0
    return row * 2


@pytest.mark.parametrize("function", [written_through, updated_through, read_after_a_write])
@pytest.mark.parametrize("kind", [np.array, einc.tensor])
@pytest.mark.parametrize("n", [1, np.int64(1)])
def test_a_traced_index_that_must_be_a_view(function, kind, n):
    with pytest.raises(einc.EinopsError, match=rf"makes no view.*\n.*in {function.__name__}"):
        einc.jit(function)(kind(X), n)
    found, expected = kind(X), kind(X)
    einc.jit(function, static_argnames="n")(found, n), function(expected, n)
    assert found.tolist() == expected.tolist() != X.tolist()


@pytest.mark.parametrize("kind", [np.array, einc.tensor])
def test_a_traced_index_that_need_not_be_one(kind):
    def f(x, n):
        x[n] += 1
        x[:, n] *= x[n - 1, :2] + 2
        rows = x[[0, 1]]
        rows += x[n]
        x[n - 1] = x[n]
        return rows

    found, expected = kind(X), kind(X)
    assert einc.jit(f)(found, 1).tolist() == f(expected, 1).tolist() and found.tolist() == expected.tolist()


def written_to_real(z):
    z.real[0] = 9


def imag_read_after_a_write(z):
    part = z.imag
    z *= 2
    return part + 1


@pytest.mark.parametrize("function", [written_to_real, imag_read_after_a_write])
def test_a_part_of_complex_numbers_that_must_be_a_view(function):
    with pytest.raises(einc.EinopsError, match=rf"real or imag .* makes no view.*\n.*in {function.__name__}"):
        einc.jit(function)(X * 1j)


def test_a_part_of_complex_numbers_that_need_not_be_one():
    def f(z, x):
        z[...] = z.imag + 1j * z.real
        x.real[0] = z.real[1]

    found, expected = ([X * 1j, X.copy()] for _ in range(2))
    einc.jit(f)(*found), f(*expected)
    np.testing.assert_array_equal(found, expected)


@dataclass(slots=True)
class Box:
    contents: object


@pytest.mark.parametrize("function", [Box, lambda x: SimpleNamespace(all=[x + 1])])
def test_a_result_in_an_unknown_container(function):
    with pytest.raises(TypeError, match="tuples, lists and dicts, not in a"):
        einc.jit(function)(X)


@pytest.mark.parametrize("kind", [np.array, einc.tensor])
def test_no_kernel_reads_a_traced_tensor(kind):
    doubled, escaped = einc.jit(lambda x: x * 2), []
    with ThreadPoolExecutor(1) as thread:
        f = einc.jit(lambda x: escaped.append(x) or thread.submit(doubled, x).result())
        assert f(kind(X)).tolist() == (X * 2).tolist()
    with pytest.raises(einc.EinopsError, match="has no elements"):
        doubled(escaped[0])


@pytest.mark.parametrize(
    "argument, message", [(2**63, "does not fit int64"), (np.ma.array(X), "MaskedArray"), (X.view(np.matrix), "matrix")]
)
def test_an_argument_that_no_program_takes(argument, message):
    with pytest.raises(einc.EinopsError, match=message):
        einc.jit(lambda x: x * x)(argument)
