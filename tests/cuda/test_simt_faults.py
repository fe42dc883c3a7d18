"""Each check at its boundary: a few lines of PTX that pass, and nearly the same lines that do not."""

import numpy as np
import pytest

from tests.cuda import simt
from tests.cuda.simt.harness import aligned, from_ptx, launch, run_ptx

STORE = "st.global.u32 [%out4], %r0;"
EXCHANGE = """
    st.shared.u32 [%tile4], %t; {barrier}
    xor.b32 %r1, %t, {distance}; mad.wide.u32 %d0, %r1, 4, %tile; ld.shared.u32 %r0, [%d0];
"""
# The low half of %r1 is defined, and the high half comes from unwritten shared memory.
HALF_DEFINED = "st.shared.u16 [%tile4], 7; ld.shared.u32 %r1, [%tile4];"

# A body with a gap marked @@, a filling that is right, one that is wrong, and the error.
CASES = {
    "load past the end": ("ld.global.u8 %h0, [%in+@@];", "4095", "4096", simt.OutOfBounds),
    "load before the start": ("ld.global.u8 %h0, [%in+@@];", "0", "-1", simt.OutOfBounds),
    "store past the end": ("st.global.u32 [%out4+@@], 1;", "0", "4", simt.OutOfBounds),
    "wild address": ("add.s64 %d0, %in, @@; ld.u32 %r0, [%d0];", "0", "0x8000000000000000", simt.OutOfBounds),
    "one shared variable into the next": (
        ".shared .align 4 .b8 next[64]; ld.shared.u32 %r0, [tile+@@];",
        *("4092", "4096", simt.OutOfBounds),
    ),
    "shared address used as generic": (
        "@@.u64 %d0, %tile4; st.u32 [%d0], 1;",
        *("cvta.shared", "mov", simt.OutOfBounds),
    ),
    "misaligned vector": ("ld.global.nc.v4.u32 {%r0, %r1, %r2, %r3}, [%in+@@];", "16", "8", simt.Misaligned),
    "shared variable declared with too little alignment": (
        ".shared .align @@ .b8 small[64]; ld.shared.v2.u64 {%d0, %d1}, [small];",
        *("16", "4", simt.Misaligned),
    ),
    "store to the input": ("st.global.u32 [@@], 1;", "%out4", "%in4", simt.ReadOnly),
    "lanes of a warp with no barrier": (
        EXCHANGE.format(barrier="@@", distance=1),
        *("bar.warp.sync -1;", "", simt.Race),
    ),
    "warps with only a warp barrier": (
        EXCHANGE.format(barrier="@@", distance=32),
        *("barrier.sync 0;", "bar.warp.sync -1;", simt.Race),
    ),
    "a byte of another thread's word": (
        "st.shared.u32 [%tile4], 1; ld.shared.u8 %h0, [%tile4+@@];",
        *("3", "5", simt.Race),
    ),
    "a writer that was the last of many readers": (
        "ld.shared.u32 %r0, [tile]; @@ setp.eq.u32 %p0, %t, 63; @%p0 st.shared.u32 [tile], 1;",
        *("bar.sync 0;", "", simt.Race),
    ),
    "global read and write in a block": (
        "ld.global.u32 %r0, [%out]; @@" + STORE,
        *("bar.sync 0;", "", simt.Race),
    ),
    "unwritten register": ("setp.lt.u32 %p0, %t, @@; @%p0 mov.u32 %r0, 1;" + STORE, "64", "63", simt.UndefinedValue),
    "undefined address": ("mov.u64 %d0, %in; ld.global.u32 %r0, [@@];", "%d0", "%d1", simt.UndefinedValue),
    "undefined branch": (HALF_DEFINED + "setp.eq.u32 %p0, @@, 0; @%p0 ret;", "%t", "%r1", simt.UndefinedValue),
    "undefined bytes permuted": (
        HALF_DEFINED + "prmt.b32 %r0, %r1, %t, @@;" + STORE,
        *("0x5410", "0x5420", simt.UndefinedValue),
    ),
    "undefined bits masked": (HALF_DEFINED + "and.b32 %r0, %r1, @@;" + STORE, "0xffff", "0x1ffff", simt.UndefinedValue),
    "undefined bits shifted": (HALF_DEFINED + "shl.b32 %r0, %r1, @@;" + STORE, "16", "15", simt.UndefinedValue),
    "undefined value selected": (
        "setp.lt.u32 %p0, %t, @@; selp.b32 %r0, %t, %r1, %p0;" + STORE,
        *("64", "63", simt.UndefinedValue),
    ),
    "undefined half of a pair": (
        HALF_DEFINED + "add.rn.f16x2 %r2, %r1, %r1; mov.b32 {%h0, %h1}, %r2; st.global.b16 [%out4], @@;",
        *("%h0", "%h1", simt.UndefinedValue),
    ),
    "undefined value through shared memory": (
        "st.shared.u32 [%tile4], @@; ld.shared.u32 %r0, [%tile4];" + STORE,
        *("%t", "%r1", simt.UndefinedValue),
    ),
    "division by zero": ("add.s32 %r1, %t, @@; div.u32 %r0, 5, %r1;" + STORE, "1", "0", simt.UndefinedValue),
    "barrier in one warp": ("setp.lt.u32 %p0, %t, @@; @%p0 bar.sync 0;", "64", "32", simt.Divergence),
    "barrier in a loop of uneven length": (
        "mov.u32 %r0, @@; again: bar.sync 0; add.s32 %r0, %r0, 32; setp.lt.u32 %p0, %r0, 64; @%p0 bra again;",
        *("0", "%t", simt.Divergence),
    ),
    "shuffle mask": (
        "setp.ge.u32 %p0, %t, 16; @%p0 ret; shfl.sync.bfly.b32 %r0, %t, 1, 31, @@;",
        *("0xffff", "-1", simt.Divergence),
    ),
    "thread outside its mask": ("bar.warp.sync @@;", "-1", "0x7fffffff", simt.Divergence),
    "masks that disagree": (
        "and.b32 %r1, %t, 16; shl.b32 %r2, 0xffff, %r1; or.b32 %r2, %r2, @@; bar.warp.sync %r2;",
        *("0", "1", simt.Divergence),
    ),
    "shuffle from outside the mask": (
        "setp.ge.u32 %p0, %t, 16; @%p0 ret; shfl.sync.bfly.b32 %r0, %t, @@, 31, 0xffff;" + STORE,
        *("8", "16", simt.UndefinedValue),
    ),
    "trap": ("setp.eq.u32 %p0, %t, @@; @%p0 trap;", "64", "63", simt.Trap),
    "endless loop": ("setp.eq.u32 %p0, %t, @@; again: @%p0 bra again;", "64", "63", simt.Runaway),
    "unknown opcode": ("@@.b32 %r0, %t;", "popc", "frobnicate", simt.Unsupported),
    "unknown modifier": ("add@@.s32 %r0, %t, 1;", "", ".sat", simt.Unsupported),
    "product that ptxas may fuse": ("mul@@.f32 %r0, %t, %t;", ".rn", "", simt.Unsupported),
    "approximation": ("sqrt.@@.f32 %r0, %t;", "rn", "approx", simt.Unsupported),
    "local memory": ("ld.@@.u32 %r0, [%in];", "global", "local", simt.Unsupported),
    "missing operand": ("add.s32 %r0, %t @@;", ", 1", "", simt.Unsupported),
    "register out of scope": (
        "{ .reg .b32 inner; mov.b32 inner, 1; } mov.b32 %r0, @@;",
        "%t",
        "inner",
        simt.Unsupported,
    ),
    "missing label": ("bra @@; end: ret;", "end", "elsewhere", simt.Unsupported),
}


@pytest.mark.parametrize(("body", "right", "wrong", "error"), CASES.values(), ids=CASES)
def test_fault(body, right, wrong, error):
    run_ptx(body.replace("@@", right), threads=64, instruction_limit=1000)
    with pytest.raises(error):
        run_ptx(body.replace("@@", wrong), threads=64, instruction_limit=1000)


def test_a_barrier_does_not_order_blocks_even_in_different_batches():
    body = """
        setp.eq.u32 %p0, %b, 0; @%p0 st.global.u32 [%out4], 1;
        bar.sync 0;
        setp.eq.u32 %p0, %b, 39; @%p0 ld.global.u32 %r0, [%out4];
    """
    run_ptx(body, threads=1024, grid=39)
    with pytest.raises(
        simt.Race, match=r"written by thread 0 of block 0 at line \d+.*\n.*read by thread 0 of block 39"
    ):
        run_ptx(body, threads=1024, grid=40)


def test_a_race_is_found_through_an_input_that_overlaps_the_output():
    kernel, data = from_ptx("ld.global.u32 %r0, [%in4];" + STORE), np.arange(33, dtype=np.uint32)
    launch(kernel, data[:32], data[:32])
    with pytest.raises(simt.Race):
        launch(kernel, data[1:], data[:32])


def test_strided_outputs():
    storage = aligned(np.zeros((32, 2), np.uint32))
    even = "mad.wide.u32 %d0, %t, 8, %out; st.global.u32 [%d0], 1;"

    def check(body, output):
        launch(from_ptx(body), storage, storage).check_outputs(output)

    check(even, storage[::-1, 0])
    with pytest.raises(simt.UnwrittenOutput, match=r"128 of 256 output bytes .* element \(0, 1\)"):
        check(even, storage)
    with pytest.raises(simt.UnwrittenOutput, match="64 of 128"):
        check(even.replace("global.u32", "global.u16"), storage[:, 0])
    with pytest.raises(simt.OutOfBounds, match="between the elements"):
        check(even.replace("global.u32", "global.u64"), storage[:, 0])


@pytest.mark.parametrize(
    ("directives", "right", "wrong"),
    [
        (".reqntid 32, 2", {"block": (32, 2, 1)}, {"block": 64}),
        (".maxntid 32, 2, 1", {"block": 64}, {"block": 65}),
        ("", {"block": 1024}, {"block": (32, 33)}),
        ("", {"grid": 1}, {"grid": 0}),
        ("", {"only_blocks": [0]}, {"only_blocks": [1]}),
        ("", {"shared_bytes": 45056}, {"shared_bytes": 45057}),
        ("", {"arguments": [-1, bytes(8)]}, {"arguments": [0, bytes(4)]}),
        ("", {"arguments": [0, 2**64 - 1]}, {"arguments": [0, 2**64]}),
        ("", {}, {"arguments": [0, 0.5]}),
        ("", {}, {"arguments": [0]}),
    ],
)
def test_bad_launch(directives, right, wrong):
    kernel, usual = from_ptx("ret;", directives), {"grid": 1, "block": 1, "arguments": [0, 0], "memory": []}
    kernel.launch(**usual | right)
    with pytest.raises(simt.BadLaunch):
        kernel.launch(**usual | wrong)


def test_threads_that_end_an_iteration_early_still_meet_the_others_at_the_next_barrier():
    body = """
        and.b32 %r1, %t, 1; setp.eq.u32 %p1, %r1, 1; mov.u32 %r0, 0; mov.u32 %r2, 0;
        again: bar.sync 0; add.s32 %r2, %r2, 1; setp.gt.u32 %p0, %r2, 3; @%p0 bra end;
        @%p1 bra again;
        add.s32 %r0, %r0, 1; bra again;
        end:
    """
    np.testing.assert_array_equal(run_ptx(body + STORE)[0], [3, 0] * 16)
