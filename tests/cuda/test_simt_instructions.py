"""Instructions that the CPU cannot vouch for, against known answers and against exact arithmetic."""

from bisect import bisect_left
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from tests.cuda.simt.harness import from_ir, from_ptx, launch, run_ptx

STORE = "st.global.u32 [%out4], %r0;"
AS_WORD = "selp.u32 %r0, 1, 0, %p0;"
LOW_WORD = "mov.b64 {%r0, _}, %d0;"
HIGH_WORD = "mov.b64 {_, %r0}, %d0;"
LANE = np.arange(32)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("prmt.b32 %r0, 0x33221100, 0xf7665544, 0x8f52U;", 0x00FF5522),
        ("prmt.b32.f4e %r0, 0x33221100, 0x77665544, 1;", 0x44332211),
        ("prmt.b32.b4e %r0, 0x33221100, 0x77665544, 1;", 0x66770011),
        ("bfe.s32 %r0, 0x0a50, 4, 8;", 0xFFFFFFA5),
        ("bfe.s32 %r0, 0x80000000, 28, 8;", 0xFFFFFFF8),
        ("bfe.s32 %r0, -1, 4, 0;", 0),
        ("bfe.u32 %r0, -1, 28, 8;", 0xF),
        ("bfi.b32 %r0, 0xabc, 0x11111111, 8, 8;", 0x1111BC11),
        ("bfi.b32 %r0, 0xabc, 0x11111111, 0, 40;", 0xABC),
        ("shl.b32 %r0, 1, 32;", 0),
        ("shr.s32 %r0, -8, 300;", 0xFFFFFFFF),
        ("shf.r.clamp.b32 %r0, 1, 2, 33;", 2),
        ("shf.l.wrap.b32 %r0, 0x80000000, 2, 33;", 5),
        ("mul.hi.s64 %d0, -3, 0x4000000000000001;" + LOW_WORD, 0xFFFFFFFF),
        ("mad.wide.s16 %r0, -300, 300, 1;", 2**32 - 89999),
        ("add.cc.u32 %r1, -1, 1; addc.cc.u32 %r1, -1, 0; addc.u32 %r0, 5, 0;", 6),
        ("sub.cc.u32 %r1, 0, 1; subc.u32 %r0, 5, 1;", 3),
        ("cvt.s8.s32 %r0, 200;", 2**32 - 56),
        ("cvt.rni.s32.f32 %r0, 0f40200000;", 2),
        ("cvt.rpi.u8.f32 %r0, 0f47000000;", 255),
        ("cvt.rzi.s32.f32 %r0, 0f7FC00000;", 0),
        ("cvt.rzi.s32.f64 %r0, 0d7FF8000000000000;", 0x80000000),
        ("cvt.rz.f32.u32 %r0, 0xffffffff;", 0x4F7FFFFF),
        ("cvt.rn.f32.u64 %r0, 0x8000008000000001;", 0x5F000001),
        ("cvt.rz.f64.s64 %d0, 0x7fffffffffffffff;" + HIGH_WORD, 0x43DFFFFF),
        ("cvt.rm.f64.s64 %d0, -0x20000000000001;" + LOW_WORD, 1),
        ("cvt.rn.bf16x2.f32 %r0, 0f3F800000, 0fC0000000;", 0x3F80C000),
        ("rcp.rn.f32 %r0, 0f40400000;", 0x3EAAAAAB),
        ("min.f32 %r0, 0f00000000, 0f80000000;", 0x80000000),
        ("max.f32 %r0, 0f80000000, 0f00000000;", 0),
        ("max.f32 %r0, 0f3F800000, 0f7FC00000;", 0x3F800000),
        ("max.NaN.f32 %r0, 0f3F800000, 0f7FC00000;", 0x7FFFFFFF),
        ("setp.eq.u32 %p1, 0, 1; setp.lo.and.u32 %p2|%p0, 2, 1, !%p1;" + AS_WORD, 1),
        ("{ .reg .b16 %r1; mov.b16 %r1, 5; { .reg .b16 %r1; mov.b16 %r1, 6; } mov.b32 %r0, {%r1, 1}; }", 0x10005),
        ("shfl.sync.up.b32 %r0, %t, 3, 0, -1;", np.where(LANE >= 3, LANE - 3, LANE)),
        ("shfl.sync.up.b32 %r0, %t, 3, 0x1800, -1;", np.where(LANE % 8 >= 3, LANE - 3, LANE)),
        ("shfl.sync.down.b32 %r0, %t, 3, 0x181f, -1;", np.where(LANE % 8 < 5, LANE + 3, LANE)),
        ("shfl.sync.down.b32 %r1|%p0, %t, 3, 31, -1;" + AS_WORD, LANE < 29),
        ("shfl.sync.bfly.b32 %r0, %t, 5, 31, -1;", LANE ^ 5),
        ("shfl.sync.idx.b32 %r0, %t, 10, 0x181f, -1;", LANE // 8 * 8 + 2),
        ("setp.lt.u32 %p1, %t, 5; vote.sync.ballot.b32 %r0, !%p1, -1;", 0xFFFFFFE0),
        (
            "st.shared.u32 [%tile4], 99; cvta.shared.u64 %d0, %tile4;"
            "setp.lt.u32 %p0, %t, 5; selp.b64 %d0, %d0, %in4, %p0; ld.u32 %r0, [%d0];",
            np.where(LANE < 5, 99, LANE),
        ),
    ],
)
def test_known_answer(body, expected):
    np.testing.assert_array_equal(run_ptx(body + STORE)[0], expected)


@pytest.mark.parametrize("mode", ["rn", "rz", "rm", "rp"])
@pytest.mark.parametrize(("name", "dtype"), [("f16", np.float16), ("bf16", ml_dtypes.bfloat16)])
def test_narrowing_picks_the_right_neighbour(name, dtype, mode):
    infinity = int(np.array(np.inf, dtype).view(np.uint16))
    ladder = np.arange(infinity, dtype=np.uint16).view(dtype).astype(np.float64)
    ladder = np.append(ladder, 2 * ladder[-1] - ladder[-2])  # infinity rounds as if it were the next step
    random = np.random.default_rng(1)
    steps = np.concatenate([np.repeat([0, infinity - 1], 32), random.integers(0, infinity, 960)])
    fractions = random.choice([0, 2**-40, 0.5 - 2**-40, 0.5, 0.5 + 2**-40], 1024)
    numbers = (ladder[steps] + fractions * np.diff(ladder)[steps]) * random.choice([-1, 1], 1024)
    away = {
        "rn": (fractions > 0.5) | ((fractions == 0.5) & (steps % 2 == 1)),
        "rz": False,
        "rm": (fractions > 0) & (numbers < 0),
        "rp": (fractions > 0) & (numbers > 0),
    }[mode]
    kernel = from_ptx(f"""
        mad.wide.u32 %d0, %t, 8, %in; ld.global.f64 %d1, [%d0];
        cvt.{mode}.{name}.f64 %h0, %d1; st.global.b16 [%out4], %h0;
    """)
    results = np.zeros((1024, 2), np.uint16)
    launch(kernel, numbers, results, block=1024)
    np.testing.assert_array_equal(results[:, 0], steps + away + 0x8000 * np.signbit(numbers))


def nearest(exact, dtype):
    """Round a fraction by searching the bit patterns, which for positive floats are in order."""
    bits = np.dtype(f"u{np.dtype(dtype).itemsize}")

    def value(pattern):
        return Fraction(float(np.array(pattern, bits).view(dtype)))

    guess = int(np.array(abs(float(exact)), dtype).view(bits))
    candidates = range(max(guess - 2, 0), guess + 3)
    above = candidates[bisect_left(candidates, abs(exact), key=value)]
    best = min({max(above - 1, 0), above}, key=lambda pattern: (abs(value(pattern) - abs(exact)), pattern % 2))
    return float(value(best)) * (-1 if exact < 0 else 1)


@pytest.mark.parametrize(
    ("name", "dtype", "scale"),
    [
        *[("f16", np.float16, 1), ("bf16", ml_dtypes.bfloat16, 1), ("f32", np.float32, 1)],
        *[("f64", np.float64, 1), ("f64", np.float64, 2.0**-515)],
    ],
)
def test_fma_rounds_once(name, dtype, scale):
    random, size, digits = np.random.default_rng(2), np.dtype(dtype).itemsize, ml_dtypes.finfo(dtype).nmant
    # Many of these products fall halfway between two floats, so that a tiny addend decides the result.
    a = (1 + random.integers(0, 2**digits, 256) * 2.0**-digits) * scale
    b = np.where(random.random(256) < 0.5, 1.5, random.uniform(1, 2, 256)) * scale
    c = np.where(random.random(256) < 0.5, random.normal(size=256) * 2.0 ** -(3 * digits + 40) * scale**2, -a * b)
    operands, results = np.stack([a, b, c], axis=1).astype(dtype), np.zeros(256, dtype)
    kernel = from_ptx(f"""
        .reg .b{8 * size} a, b, c;
        mad.wide.u32 %d0, %t, {3 * size}, %in; mad.wide.u32 %d1, %t, {size}, %out;
        ld.b{8 * size} a, [%d0]; ld.b{8 * size} b, [%d0+{size}]; ld.b{8 * size} c, [%d0+{2 * size}];
        fma.rn.{name} a, a, b, c; st.b{8 * size} [%d1], a;
    """)
    launch(kernel, operands, results, block=256)
    exact = [Fraction(a) * Fraction(b) + Fraction(c) for a, b, c in operands.astype(np.float64).tolist()]
    assert results.astype(np.float64).tolist() == [nearest(number, dtype) for number in exact]


@pytest.mark.parametrize("target", ["sm_75", "sm_80"])
@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize(("element", "dtype"), [("half", np.float16), ("bfloat", ml_dtypes.bfloat16)])
def test_sixteen_bit_arithmetic_matches_numpy(element, dtype, count, target):
    type = f"<{count} x {element}>"
    ir = f"""
    define ptx_kernel void @arithmetic(ptr %in, ptr %out) {{
      %t = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
      %a_at = getelementptr [2 x {type}], ptr %in, i32 %t, i32 0
      %b_at = getelementptr [2 x {type}], ptr %in, i32 %t, i32 1
      %a = load {type}, ptr %a_at
      %b = load {type}, ptr %b_at
      %sum = fadd {type} %a, %b
      %product = fmul {type} %sum, %a
      %quotient = fdiv {type} %a, %b
      %negated = fneg {type} %quotient
      %larger = call {type} @llvm.maximum({type} %negated, {type} %b)
      %less = fcmp olt {type} %a, %b
      %result = select <{count} x i1> %less, {type} %product, {type} %larger
      %to = getelementptr {type}, ptr %out, i32 %t
      store {type} %result, ptr %to
      ret void
    }}"""
    operands = np.random.default_rng(3).integers(0, 2**16, (1024, 2, count), np.uint16).view(dtype)
    results, a, b = np.zeros((1024, count), dtype), operands[:, 0], operands[:, 1]
    launch(from_ir(ir, target), operands, results, block=1024)
    with np.errstate(all="ignore"):
        expected = np.where(a < b, (a + b) * a, np.maximum(-(a / b), b))
        np.testing.assert_array_equal(results.astype(np.float32), expected.astype(np.float32))
