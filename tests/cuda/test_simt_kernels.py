"""Whole kernels compiled by LLVM: each is right as written, and is caught once a bug is put in."""

import mmap
import struct

import numpy as np
import pytest

from tests.cuda import simt
from tests.cuda.simt.harness import aligned, from_ir, launch

builds = pytest.mark.parametrize(("target", "optimise"), [("sm_75", False), ("sm_80", True)])

# Blocks of 32 x 8 threads take turns at the 32 x 32 tiles.
TRANSPOSE = """
@tile = internal addrspace(3) global [1056 x i32] undef, align 4
define ptx_kernel void @transpose(ptr noalias %in, ptr noalias %out, i32 %rows, i32 %columns) {
start:
  %x = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %y = call i32 @llvm.nvvm.read.ptx.sreg.tid.y()
  %block = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
  %blocks = call i32 @llvm.nvvm.read.ptx.sreg.nctaid.x()
  %padded = add i32 %columns, 31
  %across = udiv i32 %padded, 32
  br label %next_tile
next_tile:
  %number = phi i32 [%block, %start], [%following, %drained]
  %tile_row = udiv i32 %number, %across
  %tile_column = urem i32 %number, %across
  %top = mul i32 %tile_row, 32
  %left = mul i32 %tile_column, 32
  %more = icmp ult i32 %top, %rows
  br i1 %more, label %fill, label %done
fill:
  %i = phi i32 [%y, %next_tile], [%next_i, %keep]
  %row = add i32 %top, %i
  %column = add i32 %left, %x
  %row_ok = icmp ult i32 %row, %rows
  %column_ok = icmp ult i32 %column, %columns
  %inside = and i1 %row_ok, %column_ok
  br i1 %inside, label %load, label %keep
load:
  %row_start = mul i32 %row, %columns
  %index = add i32 %row_start, %column
  %from = getelementptr i32, ptr %in, i32 %index
  %element = load i32, ptr %from
  %slot = getelementptr [33 x i32], ptr addrspace(3) @tile, i32 %i, i32 %x
  store i32 %element, ptr addrspace(3) %slot
  br label %keep
keep:
  %next_i = add i32 %i, 8
  %filling = icmp ult i32 %next_i, 32
  br i1 %filling, label %fill, label %filled
filled:
  call void @llvm.nvvm.barrier0() ; filled
  br label %drain
drain:
  %j = phi i32 [%y, %filled], [%next_j, %skip]
  %turned = getelementptr [33 x i32], ptr addrspace(3) @tile, i32 %x, i32 %j
  %value = load i32, ptr addrspace(3) %turned
  %out_row = add i32 %left, %j
  %out_column = add i32 %top, %x
  %out_row_ok = icmp ult i32 %out_row, %columns
  %out_column_ok = icmp ult i32 %out_column, %rows
  %wanted = and i1 %out_row_ok, %out_column_ok
  br i1 %wanted, label %store, label %skip
store:
  %out_start = mul i32 %out_row, %rows
  %out_index = add i32 %out_start, %out_column
  %to = getelementptr i32, ptr %out, i32 %out_index
  store i32 %value, ptr %to
  br label %skip
skip:
  %next_j = add i32 %j, 8
  %draining = icmp ult i32 %next_j, 32
  br i1 %draining, label %drain, label %drained
drained:
  call void @llvm.nvvm.barrier0() ; drained
  %following = add i32 %number, %blocks
  br label %next_tile
done:
  ret void
}
"""


def transpose(kernel, rows, columns, grid):
    source = aligned(np.arange(rows * columns, dtype=np.int32).reshape(rows, columns))
    target = aligned(np.zeros((columns, rows), np.int32))
    report = launch(kernel, source, target, rows, columns, grid=grid, block=(32, 8))
    report.check_outputs(target)
    np.testing.assert_array_equal(target, source.T)
    return report


@builds
@pytest.mark.parametrize(("rows", "columns", "grid"), [(1, 1, 1), (67, 41, 4), (263, 257, 70)])
def test_transpose(target, optimise, rows, columns, grid):
    transpose(from_ir(TRANSPOSE, target, optimise), rows, columns, grid)


@builds
@pytest.mark.parametrize(
    ("right", "wrong", "error", "message"),
    [
        ("call void @llvm.nvvm.barrier0() ; filled", "", simt.Race, "shared tile"),
        ("call void @llvm.nvvm.barrier0() ; drained", "", simt.Race, "shared tile"),
        ("ult i32 %row, %rows", "ule i32 %row, %rows", simt.OutOfBounds, "global load"),
        ("ult i32 %out_row, %columns", "ule i32 %out_row, %columns", simt.OutOfBounds, "global store"),
        ("[1056 x i32]", "[1024 x i32]", simt.OutOfBounds, "shared store"),
        ("ult i32 %next_i, 32", "ult i32 %next_i, 24", simt.UndefinedValue, "stored to global"),
        ("ult i32 %next_j, 32", "ult i32 %next_j, 24", simt.UnwrittenOutput, r"element \(24, 0\)"),
        ("add i32 %number, %blocks", "add i32 %number, 1", simt.Race, "global address"),
        ("label %load, label %keep", "label %load, label %done", simt.Divergence, "of 256 threads"),
        ("i32, ptr %out,", "i32, ptr %in,", simt.ReadOnly, "read-only"),
        ("i32, ptr %in,", "i16, ptr %in,", simt.Misaligned, "4-byte global load"),
    ],
)
def test_transpose_with_a_bug(target, optimise, right, wrong, error, message):
    with pytest.raises(error, match=message):
        transpose(from_ir(TRANSPOSE.replace(right, wrong), target, optimise), 67, 41, grid=4)


@builds
@pytest.mark.parametrize(("pitch", "conflicts_per_row"), [(33, 0), (32, 31)])
def test_transpose_counters(target, optimise, pitch, conflicts_per_row):
    kernel = from_ir(TRANSPOSE.replace("[33 x i32]", f"[{pitch} x i32]"), target, optimise)
    report = transpose(kernel, 64, 96, grid=6)
    assert report.load_sectors == report.store_sectors == 64 * 96 * 4 // 32
    assert report.bank_conflicts == conflicts_per_row * 6 * 32


# Each warp sums one row of 32 floats and scales it.
ROW_SUM = (
    """
define ptx_kernel void @row_sum(ptr %in, ptr %out, float %scale) {
start:
  %lane = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %row = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
  %from = getelementptr [32 x float], ptr %in, i32 %row, i32 %lane
  %sum32 = load float, ptr %from
  %active = icmp ult i32 %lane, 32
  br i1 %active, label %reduce, label %done
reduce:
"""
    + "".join(
        f"""
  %other{step} = call float @llvm.nvvm.shfl.sync.down.f32(i32 -1, float %sum{2 * step}, i32 {step}, i32 31)
  %sum{step} = fadd float %sum{2 * step}, %other{step}"""
        for step in (16, 8, 4, 2, 1)
    )
    + """
  %first = icmp eq i32 %lane, 0
  br i1 %first, label %store, label %done
store:
  %to = getelementptr float, ptr %out, i32 %row
  %scaled = fmul float %sum1, %scale
  store float %scaled, ptr %to
  br label %done
done:
  ret void
}
"""
)


@builds
def test_row_sum(target, optimise):
    source, sums = np.arange(600 * 32, dtype=np.float32).reshape(600, 32), np.zeros(600, np.float32)

    def run(ir, block=32):
        launch(from_ir(ir, target, optimise), source, sums, 0.5, grid=600, block=block)

    run(ROW_SUM)
    np.testing.assert_array_equal(sums, source.sum(axis=1) / 2)
    with pytest.raises(simt.Divergence, match="lanes 0xc0000000"):
        run(ROW_SUM.replace("%lane, 32", "%lane, 30"))
    with pytest.raises(simt.Race, match="global address"):
        run(ROW_SUM.replace("eq i32 %lane, 0", "ult i32 %lane, 2"))
    with pytest.raises(simt.UndefinedValue):
        run(ROW_SUM, block=24)


@builds
@pytest.mark.parametrize(("element", "dtype"), [("i8", np.uint8), ("i16", np.uint16), ("float", np.float32)])
def test_vector_shuffles_through_dynamic_shared_memory(target, optimise, element, dtype):
    count, random = 16 // np.dtype(dtype).itemsize, np.random.default_rng(0)
    vector, order = f"<{count} x {element}>", random.permutation(2 * count)[:count]
    ir = f"""
    @staged = external addrspace(3) global [0 x i8], align 16
    define ptx_kernel void @mix(ptr %in, ptr %out) {{
      %t = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
      %from = getelementptr {vector}, ptr %in, i32 %t
      %mine = load {vector}, ptr %from, align 16
      %slot = getelementptr {vector}, ptr addrspace(3) @staged, i32 %t
      store {vector} %mine, ptr addrspace(3) %slot, align 16
      call void @llvm.nvvm.barrier0()
      %mirror = sub i32 63, %t
      %other_slot = getelementptr {vector}, ptr addrspace(3) @staged, i32 %mirror
      %other = load {vector}, ptr addrspace(3) %other_slot, align 16
      %mixed = shufflevector {vector} %mine, {vector} %other, <{count} x i32> <{", ".join(f"i32 {i}" for i in order)}>
      %to = getelementptr {vector}, ptr %out, i32 %t
      store {vector} %mixed, ptr %to, align 16
      ret void
    }}"""
    kernel, source = from_ir(ir, target, optimise), aligned(random.integers(0, 2**16, (64, count)).astype(dtype))
    mixed = aligned(np.zeros_like(source))
    launch(kernel, source, mixed, block=64, shared_bytes=1024)
    np.testing.assert_array_equal(mixed, np.hstack([source, source[::-1]])[:, order])
    with pytest.raises(simt.OutOfBounds, match="offset 1008 from the nearest allocation, of 1020 bytes"):
        launch(kernel, source, mixed, block=64, shared_bytes=1020)


@builds
def test_a_table_of_pointers_and_a_table_of_constants(target, optimise):
    ir = """
    @offsets = internal addrspace(4) constant [3 x i32] [i32 100, i32 -200, i32 300]
    define ptx_kernel void @gather(ptr byval([3 x ptr]) align 8 %table, ptr %out, i8 %bias) {
      %t = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
      %which = urem i32 %t, 3
      %index = udiv i32 %t, 3
      %entry = getelementptr ptr, ptr %table, i32 %which
      %in = load ptr, ptr %entry
      %from = getelementptr i32, ptr %in, i32 %index
      %value = load i32, ptr %from
      %offset_at = getelementptr i32, ptr addrspace(4) @offsets, i32 %which
      %offset = load i32, ptr addrspace(4) %offset_at
      %wide_bias = sext i8 %bias to i32
      %moved = add i32 %value, %offset
      %result = add i32 %moved, %wide_bias
      %to = getelementptr i32, ptr %out, i32 %t
      store i32 %result, ptr %to
      ret void
    }"""
    kernel, gathered = from_ir(ir, target, optimise), np.zeros((7, 3), np.int32)
    sources = [np.arange(7, dtype=np.int32) * factor for factor in (2, 3, 5)]
    arguments = [struct.pack("3Q", *(source.ctypes.data for source in sources)), gathered.ctypes.data, -4]
    memory = [simt.Region.of(gathered, writable=True), *map(simt.Region.of, sources)]
    assert kernel.parameter_sizes == (24, 8, 1)
    kernel.launch(1, 21, arguments, memory)
    np.testing.assert_array_equal(gathered, np.stack(sources, axis=1) + np.array([96, -204, 296]))
    with pytest.raises(simt.OutOfBounds, match="thread 2 of block 0"):
        kernel.launch(1, 21, arguments, memory[:-1])


@pytest.mark.parametrize(("index_mask", "last_block_is_right"), [(-1, True), (2**32 - 1, False)])
def test_sampled_blocks_of_a_launch_past_four_billion_elements(index_mask, last_block_is_right):
    ir = f"""
    define ptx_kernel void @copy(ptr %in, ptr %out) {{
      %t = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
      %b = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
      %wide_b = zext i32 %b to i64
      %block = and i64 %wide_b, {index_mask >> 8}
      %from = getelementptr i8, ptr %in, i32 %t
      %to = getelementptr [256 x i8], ptr %out, i64 %block, i32 %t
      %value = load i8, ptr %from
      store i8 %value, ptr %to
      ret void
    }}"""
    grid, source = 2**24 + 5, np.arange(256, dtype=np.uint8)
    target = np.frombuffer(mmap.mmap(-1, 256 * grid), np.uint8).reshape(grid, 256)
    report = launch(from_ir(ir), source, target, grid=grid, block=256, only_blocks=[0, grid - 1])
    assert report.store_sectors == 512 // 32
    assert np.array_equal(target[0], source)
    assert np.array_equal(target[-1], source) == last_block_is_right
