"""The rules that einc chooses itself, spelt out, and the corners that random operands do not find."""

import itertools
import pickle
from functools import partial
from math import inf, nan, pi
from pathlib import Path

import numpy as np
import pytest
from mpmath import mp

from einc.backends.cpu.machine import host_processor
from einc.ir import tensors
from einc.ir.scalars import CAST, REDUCTIONS, SCALAR_OPS
from einc.ir.types import BF16, BOOL, C64, DTYPES, F16, F32, F64, I32, TensorType, bits, bits_of
from tests.passes.test_graphs import spread as broadcast_reduction

from . import fitting
from .oracles import assert_within_bound, by_mpmath, precise
from .running import call, on_cpu, on_gpu, on_numpy
from .samples import corners, spread

C = complex

#: A row and a dtype -> operands and then the result, for each case.
RULES = {
    ("floor_divide", "i1"): [(7, 0, 0), (-128, -1, -128), (-7, 2, -4), (7, -2, -4)],
    ("remainder", "i8"): [(7, 0, 0), (-(2**63), -1, 0), (-7, 2, 1), (7, -2, -1)],
    ("pow", "i4"): [(2, -1, 0), (1, -5, 1), (-1, -5, -1), (-1, -4, 1), (0, -1, 0), (0, 0, 1), (2, 32, 0)],
    ("bitwise_left_shift", "i2"): [(1, 16, 0), (1, -1, 0), (1, 15, -32768)],
    ("bitwise_right_shift", "i2"): [(-5, 16, -1), (5, 16, 0), (-5, -1, -1)],
    ("floor_divide", "f8"): [(1, 0.1, 9), (inf, 2, inf), (1, -inf, -0.0), (-1, 0, -inf), (inf, inf, nan)],
    ("maximum", "f4"): [(0.0, -0.0, 0.0), (-0.0, 0.0, 0.0), (nan, 1, nan), (1, nan, nan)],
    ("minimum", "f4"): [(0.0, -0.0, -0.0), (-0.0, 0.0, -0.0), (nan, 1, nan), (1, nan, nan)],
    ("pow", "f4"): [(-inf, 0.5, inf), (-0.0, 0.5, 0.0), (-0.0, -3, -inf), (nan, 0, 1), (-1, inf, 1), (-2, 0.5, nan)],
    ("gelu", "f4"): [(-inf, -0.0), (inf, inf), (-0.0, -0.0), (0.0, 0.0), (nan, nan)],
    ("erfc", "f8"): [(0.0, 1), (inf, 0.0), (-inf, 2)],
    ("sigmoid", "f4"): [(0.0, 0.5), (inf, 1), (-inf, 0.0)],
    ("cos", "f4"): [(0.0, 1), (inf, nan)],
    ("exp", "f4"): [(0.0, 1), (-inf, 0.0)],
    ("divide", "c16"): [(1 + 2j, 3 - 4j, -0.2 + 0.4j), (1e300 + 1e300j, 1e300j, 1 - 1j), (1 - 1j, 0, C(inf, -inf))],
    ("pow", "c8"): [(0, 0, 1), (0, 2.5, 0), (1j, 2, -1), (C(nan, nan), 0, 1)],
    ("sign", "c8"): [(0, 0), (-3j, C(-0.0, -1)), (C(inf, 1), 1), (C(nan, inf), C(nan, nan))],
    ("expm1", "c16"): [
        (C(-0.0, 0), 0),
        (C(1, inf), C(nan, nan)),
        (C(inf, 0), C(inf, 0)),
        (C(-inf, 1), -1),
        (C(-inf, nan), -1),
        (C(inf, inf), C(inf, nan)),
        (C(nan, 0), C(nan, 0)),
    ],
    ("log1p", "c16"): [(-1, -inf), (C(1, inf), C(inf, pi / 2)), (C(-inf, 1), C(inf, pi)), (C(nan, inf), C(inf, nan))],
    ("tanh", "c16"): [(C(inf, 2), 1), (C(inf, nan), 1), (C(0, inf), C(0, nan)), (C(1, inf), C(nan, nan))],
}


@pytest.mark.parametrize(("name", "dtype"), RULES)
def test_chosen_rules(name, dtype):
    *operands, want = (np.array(column, dtype) for column in zip(*RULES[name, dtype]))
    for got in on_numpy(SCALAR_OPS[name], *operands), on_cpu(partial(call, name), operands):
        assert repr(got.tolist()) == repr(want.tolist())


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_power_or_a_logarithm_that_a_float_can_hold_is_exact(dtype):
    limit = 2 ** (np.finfo(dtype).nmant + 1)
    cases = [(x, y, x**y) for x in range(-300, 300) for y in range(30) if abs(x**y) < limit]
    cases += [(x * x, 0.5, x) for x in range(2000)] + [(2, y, 2.0**y) for y in range(-149, 128)]
    x, y, want = (np.array(column, dtype) for column in zip(*cases))
    np.testing.assert_array_equal(on_cpu(partial(call, "pow"), [x, y]), want)
    for name, base, powers in ("log2", 2.0, range(-149, 128)), ("log10", 10.0, range(11)):
        assert on_cpu(partial(call, name), [np.array([base**n for n in powers], dtype)]).tolist() == list(powers)


@mp.workprec(1300)
def hardest_angles(dtype):
    """For each exponent, the float nearest to a multiple of pi / 2 that a continued fraction finds."""
    limits, angles = np.finfo(dtype), []
    for exponent in [*range(-limits.nmant, 0), *range(0, limits.maxexp - limits.nmant, 1 if dtype == "f4" else 9)]:
        rest, before, best = mp.frac(mp.ldexp(2 / mp.pi, exponent)), 0, 1
        while (following := int(1 / rest) * best + before) < 2 ** (limits.nmant + 1):
            rest, before, best = mp.frac(1 / rest), best, following
        angles.append(best * 2.0**exponent)
    return np.array(angles + [6381956970095103 * 2.0**797] * (dtype == "f8"), dtype)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("target", ["host", "x86-64", "cuda"])
def test_angles_next_to_a_quarter_turn_keep_their_digits(dtype, target, configure):
    if target == "x86-64":
        configure(cpu=target if host_processor().is_x86 else "")
    row, angles = SCALAR_OPS["tan"], hardest_angles(dtype)
    got = (on_gpu if target == "cuda" else on_cpu)(partial(call, "tan"), [angles])
    assert_within_bound(row, [angles], got, by_mpmath(row, angles))


@pytest.mark.parametrize("dtype", [F32, F64], ids=str)
@pytest.mark.parametrize("target", ["", "x86-64"])
def test_exp_below_a_maximum_has_the_bits_of_any_other(dtype, target, configure):
    configure(cpu=target if host_processor().is_x86 else "")
    rng = np.random.default_rng(0)
    ties = (np.arange(1100) + 0.5) * np.log(2)
    sizes = [corners(dtype), spread(rng, dtype, 9000), ties, rng.uniform(0, 140, 9000), rng.uniform(700, 1100, 9000)]
    gaps = -np.abs(np.concatenate(sizes, dtype=dtype.numpy))
    pairs = np.stack([gaps, np.zeros_like(gaps)] * 8, axis=1)

    def least(x, below):
        terms = call("exp", call("subtract", x, broadcast_reduction(x, "max", 1)) if below else x)
        return tensors.reduce(terms, REDUCTIONS["min"], [1])

    below, plain = (on_cpu(partial(least, below=below), [pairs]) for below in (True, False))
    assert below.tobytes() == plain.tobytes()


def test_fusing_changes_no_bit_of_a_nan():
    """inf - inf is a negative NaN on x86, and a payload survives most arithmetic."""
    x = np.array([0x7F80_0000, 0xFFC0_1234, 0x7F80_0001, 0x3F80_0000], np.uint32).view(np.float32)

    def formula(f, x):
        computed = f("subtract", x, x)
        return f("where", f("signbit", x), x, f("copysign", f("negative", computed), f("negative", computed)))

    want = [0xFFC0_0000, 0xFFC0_1234, 0xFFC0_0000, 0x8000_0000]
    assert formula(lambda name, *xs: on_numpy(SCALAR_OPS[name], *xs), x).view(np.uint32).tolist() == want
    for run in on_cpu, on_gpu:
        assert run(partial(formula, call), [x]).view(np.uint32).tolist() == want


@pytest.mark.parametrize("dtype", [BOOL, I32, BF16, F64, C64], ids=str)
def test_a_constant_keeps_its_bits(dtype):
    x, pattern = corners(dtype)[:2], int.from_bytes(b"\x01\x00\xc0\xff\x02\x00\xf8\xff"[: dtype.itemsize], "little")
    chosen = np.array([True, False])

    def build(chosen, x):
        return call("where", chosen, tensors.fill(TensorType(dtype, (2,)), pattern), x)

    for run in on_cpu, on_gpu:
        assert run(build, [chosen, x]).tobytes() == pattern.to_bytes(dtype.itemsize, "little") + x[1:].tobytes()


def test_any_byte_but_zero_is_true():
    x, y = (np.array(column, np.uint8).view(bool) for column in zip(*itertools.product([0, 1, 2, 128], repeat=2)))
    for name in "equal", "less", "logical_and", "logical_xor", "add", "bitwise_and":
        want = on_numpy(SCALAR_OPS[name], x.view(np.uint8) != 0, y.view(np.uint8) != 0)
        assert on_cpu(partial(call, name), [x, y]).tobytes() == want.tobytes()


def test_types_that_are_refused():
    add, where = SCALAR_OPS["add"], SCALAR_OPS["where"]
    for dtypes in [F32], [F32, F64], [F16, F16], [bits(4), bits(4)], [F32, F32, F32]:
        assert add.result_type(dtypes) is None
    assert where.result_type([BOOL, bits(4), bits(4)]) == bits(4) and where.result_type([I32, F32, F32]) is None
    assert where.result_type([BOOL, bits(3), bits(3)]) is None
    assert all(CAST.accepts([a], b) for a in DTYPES.values() for b in DTYPES.values())
    assert not CAST.accepts([bits(4)], F32) and not CAST.accepts([F32], bits(4)) and CAST.result_type([F32]) is None


def test_a_row_pickles_as_itself():
    assert all(pickle.loads(pickle.dumps(row)) is row for row in SCALAR_OPS.values())


@pytest.mark.slow
def test_the_coefficients_are_those_that_the_fit_gives():
    assert fitting.source() == fitting.TARGET.read_text()


@pytest.mark.parametrize("dtype", [F32, F64], ids=str)
@pytest.mark.parametrize("exponent", [2, 3, 1, 0.5, -0.5, -1, 1.5, -2])
def test_a_common_exponent_gives_the_same_bits_as_a_constant_alone_and_among_others(exponent, dtype):
    row, rng = SCALAR_OPS["pow"], np.random.default_rng(0)
    x = np.concatenate([corners(dtype), spread(rng, dtype, 2000)])
    alone = np.full_like(x, exponent)
    want = on_cpu(partial(call, "pow"), [x, alone])
    assert_within_bound(row, [x, alone], want, precise(row, x, alone))
    constant = on_cpu(lambda x: call("pow", x, tensors.fill(x.type, bits_of(exponent, dtype))), [x])
    assert constant.tobytes() == want.tobytes()
    mixed = np.where(rng.random(x.size) < 0.5, alone, rng.choice([2, 0.5, 0.3, 4], x.size).astype(x.dtype))
    assert on_cpu(partial(call, "pow"), [x, mixed])[mixed == alone].tobytes() == want[mixed == alone].tobytes()


def bounds_table():
    """Rows with the same bounds share a line."""
    groups = {}
    for row in SCALAR_OPS.values():
        if row.ulps or row.complex_ulps:
            groups.setdefault((row.ulps, row.complex_ulps), []).append(f"`{row.name}`")
    lines = [
        f"| {', '.join(names)} | {real or 'exact'} | {complex or '-'} |"
        for (real, complex), names in sorted(groups.items())
    ]
    return "\n".join(["| Functions | Real | Complex |", "|---|---|---|", *lines])


def test_the_docs_give_the_bounds_of_the_table():
    assert bounds_table() in (Path(__file__).parents[2] / "docs/maths.md").read_text(encoding="utf-8")
