"""Sector and bank counters, on access patterns whose answers can be worked out on paper."""

import pytest

from tests.cuda.simt.harness import run_ptx

LOADS = {1: "u8 %h0", 2: "u16 %h0", 4: "u32 %r0", 8: "u64 %d1", 16: "v4.u32 {%r0, %r1, %r2, %r3}"}


@pytest.mark.parametrize(
    ("size", "stride", "offset", "sectors"),
    [(4, 4, 0, 8), (4, 4, 4, 10), (1, 1, 0, 2), (4, 0, 0, 2), (4, 64, 0, 64), (16, 16, 0, 32)],
)
def test_load_sectors_of_two_warps(size, stride, offset, sectors):
    _, report = run_ptx(f"mad.wide.u32 %d0, %t, {stride}, %in; ld.global.{LOADS[size]}, [%d0+{offset}];", threads=64)
    assert (report.load_requests, report.load_sectors, report.store_sectors) == (2, sectors, 0)


def test_each_store_pays_for_its_own_sectors():
    _, report = run_ptx("st.global.u16 [%out4], 1; st.global.u16 [%out4+2], 1;", threads=40)
    assert (report.store_requests, report.store_sectors) == (4, 10)


def test_warps_do_not_span_blocks():
    _, report = run_ptx("ld.global.u32 %r0, [%in];", threads=8, grid=4)
    assert report.load_requests == 4


@pytest.mark.parametrize(
    "detour",
    [
        "and.b32 %r1, %t, 1; setp.eq.u32 %p0, %r1, 0; @%p0 bra away; back: LOAD ret; away: bra back;",
        "mov.u32 %r1, 0; bra test; out: LOAD ret; test: setp.ge.u32 %p0, %r1, %t; @%p0 bra out;"
        "add.s32 %r1, %r1, 1; bra test;",
    ],
)
def test_a_warp_that_diverged_makes_one_request_once_its_paths_join(detour):
    _, report = run_ptx(detour.replace("LOAD", "ld.global.u32 %r0, [%in4];"))
    assert (report.load_requests, report.load_sectors) == (1, 4)


@pytest.mark.parametrize(
    ("size", "stride", "conflicts"),
    [
        *[(4, 4, 0), (4, 0, 0), (4, 8, 1), (4, 12, 0), (4, 128, 31), (4, 132, 0)],
        *[(1, 1, 0), (2, 2, 0), (1, 32, 7), (2, 64, 15)],
        *[(8, 8, 0), (8, 16, 2), (8, 24, 0), (8, 128, 30)],
        *[(16, 16, 0), (16, 32, 4), (16, 48, 0), (16, 128, 28)],
    ],
)
def test_bank_conflicts_of_one_warp(size, stride, conflicts):
    body = f"mov.u32 %r4, dynamic; mad.lo.u32 %r4, %t, {stride}, %r4; ld.shared.{LOADS[size]}, [%r4];"
    _, report = run_ptx(body, shared_bytes=8192)
    assert (report.shared_requests, report.bank_conflicts) == (1, conflicts)


def test_wide_accesses_conflict_within_a_quarter_warp_even_if_the_warp_uses_every_bank_evenly():
    _, report = run_ptx("""
        and.b32 %r4, %t, 3; shr.u32 %r5, %t, 2; mad.lo.u32 %r4, %r4, 8, %r5;
        mad.wide.u32 %d0, %r4, 16, %tile; st.shared.v4.u32 [%d0], {%t, %t, %t, %t};
    """)
    assert report.bank_conflicts == 4 * 3
