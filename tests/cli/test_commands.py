"""`explain`, `opt`, `bench`, `info` and `cache`."""

import json
import os
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

import einc
from einc.cli import bench

EXPLAIN = ("explain", "a b c -> (c a) b", "--shape", "2,3,4")


@pytest.mark.parametrize(
    "shape", ["2,3,4", "2x3x4", "(2, 3, 4)", "[2 3 4]", "2 X 3 X 4", "2,3,4,", "torch.Size([2, 3, 4])"]
)
def test_shapes_as_people_type_them(shape, einc_command):
    assert "f32[2, 3, 4]" in einc_command("explain", "... -> ...", "--shape", shape).out


def test_a_shape_typed_with_spaces_and_no_quotes(einc_command):
    assert "f32[2, 3, 4]" in einc_command("explain", "... -> ...", "--shape", "2,", "3,", "4").out
    assert "f32[2, 3, 4]" in einc_command("explain", "--shape", "2,3,4", "... -> ...").out


@pytest.mark.parametrize(
    "typed, name",
    [
        *((typed, "f32") for typed in ("f32", "float32", "FP32", "np.float32", "torch.float32", "Float32", "f4")),
        *[("bf16", "bf16"), ("bfloat16", "bf16"), ("half", "f16"), ("u8", "u8"), ("uint8", "u8"), ("c64", "c64")],
        *[("torch.float", "f32"), ("torch.int", "i32"), ("torch.cfloat", "c64"), ("float", "f64"), ("int", "i64")],
    ],
)
def test_dtypes_as_people_type_them(typed, name, einc_command):
    assert f"input      {name}[2, 3, 4]" in einc_command(*EXPLAIN, "--dtype", typed).out


@pytest.mark.parametrize(
    "sizes", [["-s", "p=2", "-s", "q=3"], ["-s", "p=2,q=3"], ["--size", "p = 2, q = 3"], ["-s", "p=2", "q=3"]]
)
def test_sizes(sizes, einc_command):
    assert "a=2, p=2, b=2, q=3" in einc_command("explain", "(a p) (b q) -> a b p q", "--shape", "4x6", *sizes).out


def test_explain_prints_what_the_function_returns(einc_command):
    outcome = einc_command(*EXPLAIN, "--strides", "-1,2,6")
    assert outcome == (0, f"{einc.explain(einc.Spec((2, 3, 4), 'f4', (-1, 2, 6)), EXPLAIN[1])}\n", "")


def test_json(einc_command):
    facts = json.loads(einc_command(*EXPLAIN, "--json").out)
    assert (facts["is_view"], facts["bytes_read"], facts["result"]["shape"]) == (False, 96, [8, 3])
    assert list(facts["stages"]) == ["pattern", "tensor", "kernel"]


@pytest.mark.parametrize("target, last", [("cpu", "asm"), ("cuda", "ptx")])
def test_each_stage_alone_and_piped_into_opt(target, last, einc_command):
    stages = ["pattern", "tensor", "kernel", "llvm", last]
    texts = {stage: einc_command(*EXPLAIN, "--target", target, "--emit", stage).out for stage in stages}
    everything = einc_command(*EXPLAIN, "--target", target, "--emit", "all").out
    assert all(text and text in everything for text in texts.values())
    for stage in stages[:3]:
        assert einc_command("opt", "-", "--target", target, stdin=texts[stage]) == (0, texts["kernel"], "")
        assert einc_command("opt", "-", "--passes", "", stdin=texts[stage]).out == texts[stage]


def test_opt_logs_each_pass(einc_command):
    text = einc_command(*EXPLAIN, "--emit", "pattern").out
    log = einc_command("opt", "-", "--passes", "solve-sizes,lower-pattern", "--print-after-all", stdin=text).out
    assert log.startswith("// after solve-sizes: unchanged\n// after lower-pattern\ntensor {")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_opt_reads_files_as_windows_saves_them(encoding, einc_command):
    text = einc_command(*EXPLAIN, "--emit", "kernel").out
    Path("k.ir").write_text(text, encoding=encoding, newline="\r\n")
    assert einc_command("opt", "k.ir").out == text


@pytest.mark.parametrize("options", [["--op", "mean", "--dtype", "u8"], ["--op", "max", "--strides", "1,-4"]])
def test_bench(options, einc_command, monkeypatch):
    monkeypatch.setattr(bench, "_ROUND_SECONDS", 0.001)
    outcome = einc_command("bench", "a b -> a", "--shape", "4,6", *options)
    assert re.findall(r"(?m)^(\w+) .* us .* GB/s", outcome.out) == ["einc", "numpy", "copy"]


def test_info(einc_command):
    assert einc_command("info").out.startswith(f"einc       {einc.__version__}\n")
    assert einc_command("--version").out == f"einc {einc.__version__}\n"


def test_cache_clear_removes_only_kernels(einc_command, configure, tmp_path):
    configure(cache_dir=tmp_path)
    for name in ("0" * 64 + ".kernel", "notes.txt"):
        Path(name).write_text("four")
    assert "1 file, 4 B" in einc_command("cache", "info").out
    assert einc_command("cache", "clear").status == 0 and os.listdir() == ["notes.txt"]


@pytest.mark.parametrize(
    "arguments, words",
    [
        ((), "COMMAND"),
        (("explian",), "invalid choice"),
        (EXPLAIN[:2], "--shape"),
        ((*EXPLAIN[:3], "2,three"), "whole numbers"),
        ((*EXPLAIN[:3], "2,-3,4"), "negative"),
        ((*EXPLAIN[:3], "2,3"), "expected 3 dims"),
        ((*EXPLAIN[:3], "99999999999,99999999999,9"), "overflows"),
        ((*EXPLAIN, "--dtype", "f33"), "not a dtype"),
        ((*EXPLAIN, "--dtype", "object"), "nothing to compile"),
        ((*EXPLAIN, "--dtype", "(2,)f4"), "not a dtype"),
        ((*EXPLAIN, "--strides", "1"), "needs 3 strides"),
        ((*EXPLAIN, "--op", "avg"), "Did you mean mean"),
        ((*EXPLAIN, "-s", "a"), "NAME=LENGTH"),
        ((*EXPLAIN, "-s", "a=2,a=3"), "two lengths"),
        ((*EXPLAIN, "--emit", "ptx"), "the stages are"),
        (("explain", "a -> a", "--shape", "3", "--emit", "asm"), "no kernel runs"),
        (("explain", "a (b -> a", "--shape", "3"), "never closed"),
        (("explain", "a", "b", "--shape", "3"), "in quotes"),
        (("bench", "a -> a", "--shape", str(2**58)), "allocate"),
        (("bench", "a b -> a", "--shape", "2,2", "--op", "sum", "--dtype", "M8[s]"), "no kernel"),
        (("opt", "missing.ir"), "missing.ir: No such file"),
        (("opt", "."), "directory"),
        (("opt", "-"), "ends too soon"),
        (("opt", "-", "--passes", "merge"), "no pass is named"),
        (("opt", sys.executable), "is "),
    ],
)
def test_bad_input(arguments, words, einc_command):
    einc_command(*arguments).assert_refused(words)


COMMAND = [sys.executable, "-m", "einc", *EXPLAIN]


def test_colour_on_a_terminal():
    reader, terminal = pytest.importorskip("pty").openpty()
    environment = {name: value for name, value in os.environ.items() if name != "NO_COLOR"} | {"TERM": "xterm"}
    with subprocess.Popen(COMMAND, stdout=terminal, env=environment), open(reader, "rb", 0) as screen:
        os.close(terminal)
        shown = b""
        with suppress(OSError):  # how Linux reports that the other end has closed
            while chunk := screen.read(4096):
                shown += chunk
    plain = re.sub(r"\x1b\[[0-9;]*m|\r", "", shown.decode())
    assert b"\x1b[" in shown and plain == f"{einc.explain(einc.Spec((2, 3, 4), 'f4'), EXPLAIN[1])}\n"


def test_a_closed_pipe_ends_it_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    outcome = subprocess.run(COMMAND, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (outcome.returncode, outcome.stderr) == (141, b"")
