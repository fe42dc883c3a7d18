"""What the rest of einc relies on: shared code, launch plans, IR text and refusals."""

import re
import subprocess
import sys
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import einc
from einc.backends import cuda
from einc.backends.cuda.geometry import divider
from einc.backends.llvm.formulas import Rows
from einc.errors import EinopsError
from einc.ir.printer import to_text
from einc.ir.reader import from_text
from einc.passes.parameterize import code_key
from einc.passes.pipeline import pipeline
from einc.runtime import registry

from .running import CASES, dense_buffer, kernel_of, lower

BY_NAME = {case.name: case for case in CASES}


def test_the_target_is_registered():
    target = registry.target("cuda")
    assert target.CODE_STAGE == "ptx"
    assert ".target sm_75\n" in target.assemble(kernel_of(BY_NAME["merge_heads"]))


def test_scheduling_does_not_load_llvm():
    program = (
        "import sys; sys.modules['llvmlite'] = None\n"
        "from einc.backends import cuda\n"
        "from einc.ir.reader import from_text\n"
        "from einc.passes.pipeline import optimize\n"
        "print(cuda.describe(*optimize(from_text(sys.stdin.read()), cuda.schedule).kernels))"
    )
    text = to_text(lower("sum", "i j -> j", [dense_buffer("x", (4096, 64), "float32")]))
    root = Path(__file__).parents[2]
    result = subprocess.run([sys.executable, "-c", program], input=text, capture_output=True, text=True, cwd=root)
    assert result.stdout.startswith("outer_reduce: "), result.stderr


@pytest.mark.parametrize(
    "name", ["vit_patchify", "nchw_to_nhwc", "merge_heads", "grouped_kv", "max_pool", "global_pool", "pixel_stats"]
)
def test_a_new_batch_size_reuses_the_code(name):
    case = BY_NAME[name]
    kernels = [kernel_of(case, (batch, *case.shape[1:])) for batch in (7, 32, 100)]
    assert len(set(map(code_key, kernels))) == len(set(map(cuda.emit, kernels))) == 1
    assert len({cuda.launch_plan(kernel).parameters for kernel in kernels}) == 3


@pytest.mark.parametrize("op", ["rearrange", "repeat", "mean", "argmax"])
def test_equal_keys_mean_equal_text_whatever_the_names_and_strides(op):
    generator, texts = np.random.default_rng(5), defaultdict(list)
    patterns = {"rearrange": ["a b c -> a c b", "a b c -> b a c"], "repeat": ["a b c -> a b 2 c", "a b c -> c b a 2"]}
    for trial in range(60):
        pattern = generator.choice(patterns.get(op, ["a b c -> b", "a b c -> a c"]))
        pattern = pattern.translate(str.maketrans("abc", "zyx")) if trial % 2 else str(pattern)
        shape = [int(generator.choice(lengths)) for lengths in ([130, 600], [3, 192, 201, 640], [4, 256, 300, 1001])]
        padded = dense_buffer(f"input{trial}", [length + trial % 3 * 4 for length in shape], "float32")
        (kernel,) = lower(op, pattern, [replace(padded, type=replace(padded.type, shape=tuple(shape)))]).kernels
        plan = cuda.launch_plan(kernel)
        fixed = tuple((launch.entry, launch.block, launch.shared_bytes) for launch in plan.launches)
        texts[code_key(kernel)].append((cuda.emit(kernel), fixed))
    assert sum(len(found) - 1 for found in texts.values()) >= 15, "too few kernels share a key to show anything"
    assert all(len(set(found)) == 1 for found in texts.values())


def test_no_name_of_the_user_reaches_the_code():
    (kernel,) = lower("sum", "größe tally -> tally", [dense_buffer("secret", (4096, 64), "float32")]).kernels
    text = cuda.emit(kernel)
    assert [launch.entry for launch in cuda.launch_plan(kernel).launches] == ["einc_outer_reduce", "einc_finish"]
    assert not any(name in text for name in ("größe", "tally", "secret"))


@pytest.mark.parametrize(
    ("op", "pattern", "shape"),
    [("rearrange", "b i j -> b j i", (9, 1 << 15, 70_000)), ("argmin", "b i j -> i", (100, 3, 5000))],
)
def test_a_schedule_survives_ir_text(op, pattern, shape):
    program = lower(op, pattern, [dense_buffer("x", shape, "int16")])
    (kernel,), (again,) = program.kernels, from_text(to_text(program)).kernels
    assert (cuda.emit(again), cuda.launch_plan(again)) == (cuda.emit(kernel), cuda.launch_plan(kernel))
    # And so does one that `parameterize` has not seen yet.
    scheduled = next(step for step in pipeline(cuda.schedule) if step.name == "schedule").run(program)
    assert to_text(from_text(to_text(scheduled))) == to_text(scheduled)
    assert from_text(to_text(scheduled)).kernels[0].schedule == scheduled.kernels[0].schedule


def test_every_entry_tells_ptxas_its_block_even_in_a_linked_module():
    """ptxas may otherwise give 512 threads more registers than a GPU has, and only a real launch would fail."""
    function = einc.jit(lambda x: (x.softmax(1), x.sum()))
    text = function.lower(einc.Spec((64, 1 << 13), "f4"), target="cuda").text("ptx")
    assert re.findall(r"\.reqntid (\d+)", text) == ["512", "256", "256"]
    assert text.count(".minnctapersm 1") == text.count(".entry") == 3


def test_describe_shows_each_launch():
    assert cuda.describe(kernel_of(BY_NAME["transpose_pow2"])) == (
        "transpose: 8192 blocks of 128 threads with 8304 shared bytes; a tile of j=64 i=32 for each block; "
        "16-byte loads, 16-byte stores, 32-bit indices"
    )
    assert ", then 1 block of 256 threads" in cuda.describe(kernel_of(BY_NAME["pixel_stats"]))


@pytest.mark.parametrize("bits", [32, 64])
def test_multipliers_divide_exactly(bits):
    top, generator = (1 << bits - 1) - 1, np.random.default_rng(bits)
    near_powers = [(1 << n) + step for n in range(1, bits - 1) for step in (-1, 0, 1)]
    for divisor in [*near_powers, top, *map(int, generator.integers(1, top, 200) >> generator.integers(0, 20, 200))]:
        _, multiplier, shift = divider("d", divisor, bits).values()
        assert 0 <= multiplier <= top
        for number in (0, divisor - 1, divisor, top - top % divisor - 1, top - top % divisor, top):
            assert (number + (2 * number * multiplier >> bits)) >> shift == number // divisor


@pytest.mark.parametrize(
    ("name", "emit"),
    [("llvm.pow.f32", lambda a, b: a.intrinsic("pow", b)), ("frem", lambda a, b: a.binary("frem", b))],
)
def test_an_operation_that_llvm_cannot_lower_is_refused(monkeypatch, name, emit):
    inputs = [dense_buffer(buffer, (100,), "float32") for buffer in "xy"]
    (kernel,) = lower("einsum", "i, i -> i", inputs).kernels
    monkeypatch.setattr(Rows, "_emit", lambda rows, op, terms: (emit(*(term.number[0] for term in terms)),))
    with pytest.raises(EinopsError, match=f"no code for {name}"):
        cuda.assemble(kernel)


def test_other_architectures_and_schedules_are_refused():
    kernel = kernel_of(BY_NAME["merge_heads"])
    with pytest.raises(EinopsError, match="sm_75 and sm_80"):
        cuda.assemble(kernel, "sm_130")
    for schedule in (None, replace(kernel.schedule, target="cpu"), replace(kernel.schedule, kind="größe")):
        with pytest.raises(EinopsError, match="no schedule for the cuda target"):
            cuda.assemble(replace(kernel, schedule=schedule))


def test_a_grid_that_is_too_large_is_refused():
    (kernel,) = lower("repeat", "i -> r i", [dense_buffer("x", (1 << 20,), "uint8")], {"r": (1 << 30) + 1}).kernels
    with pytest.raises(EinopsError, match="a CUDA grid holds"):
        cuda.launch_plan(kernel)
