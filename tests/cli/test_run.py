"""`einc run`: a .npy file in, a .npy file out, and nothing in between left behind."""

import errno
import io
import os
import signal
from pathlib import Path
from types import SimpleNamespace

import einops
import numpy as np
import pytest

import einc
from einc.api.ops import Op
from einc.backends.cpu import launch
from einc.cli import run
from tests.support.isolation import on_linux
from tests.support.parity import assert_same, numbered

RUN = ("run", "a b -> (b a)", "in.npy", "-o", "out.npy")
X = numbered(6, 4)


def saved(x, save=np.save):
    save(file := io.BytesIO(), x)
    return file.getvalue()


@pytest.mark.parametrize(
    "x",
    [X, np.asfortranarray(X), X.astype(">f4"), X[:0], X.astype("U3"), X.astype("M8[s]"), X.astype("i2,f4")],
    ids=["c", "fortran", "big-endian", "empty", "strings", "dates", "records"],
)
def test_files_of_every_kind(x, einc_command, every_jit_mode):
    np.save("in.npy", x)
    assert einc_command(*RUN) == (0, "", "")
    assert_same(np.load("out.npy"), x.T.ravel())
    assert sorted(os.listdir()) == ["in.npy", "out.npy"]


@pytest.mark.parametrize("pattern, op", [("(a k) b -> b a", "sum"), ("(a k) b ->", "max"), ("a b -> k a b", "repeat")])
def test_other_operations(pattern, op, einc_command):
    np.save("in.npy", X.astype("u1"))
    assert einc_command("run", pattern, *RUN[2:], "--op", op, "-s", "k=2").status == 0
    assert_same(np.load("out.npy"), np.asarray(einops.reduce(X.astype("u1"), pattern, op, k=2)))


def test_the_output_may_be_the_input_or_a_link_to_it(einc_command):
    np.save("in.npy", X)
    os.chmod("in.npy", 0o640)
    os.symlink("in.npy", "link.npy")
    assert einc_command("run", "a b -> b a", "in.npy", "-o", "link.npy").status == 0
    assert_same(np.load("in.npy"), X.T)
    assert os.path.islink("link.npy") and os.stat("in.npy").st_mode & 0o777 == 0o640


@pytest.mark.parametrize("files", [("in.npy", "-o", "-"), ("-", "-o", "out.npy")])
def test_a_dash_is_not_taken_for_a_files_name(files, einc_command):
    np.save("in.npy", X)
    outcome = einc_command(*RUN[:2], *files)
    assert outcome.status == 1 and "mapped" in outcome.err and os.listdir() == ["in.npy"]


class LeavesATrace:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


@pytest.mark.parametrize(
    "content, words",
    [
        (b"", "not a .npy file"),
        (b"1,2\n3,4\n", "not a .npy file"),
        (saved(X, np.savez), "unzip"),
        (saved(X)[:-1], "shorter than its header"),
        (saved(X)[:7], "damaged"),
        (saved(X)[:40], "damaged"),
        (saved(X).replace(b"<f4", b"<z4"), "damaged"),
        (saved(X).replace(b"(6, 4)", b"(6, 4("), "damaged"),
        (saved(X).replace(b"(6, 4)", b"(-6,4)"), "damaged"),
        (saved(X).replace(b"(6, 4), }" + b" " * 17, b"(%d, 4), }" % 10**17), "shorter than its header"),
        (saved(X[0]), "expected 2 dims"),
        (saved(np.array([[LeavesATrace()]])), "never loads"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_leaves_the_output_as_it_was(content, words, einc_command):
    Path("in.npy").write_bytes(content)
    Path("out.npy").write_text("precious")
    einc_command(*RUN).assert_refused(words)
    assert Path("out.npy").read_text() == "precious" and sorted(os.listdir()) == ["in.npy", "out.npy"]


@pytest.mark.parametrize(
    "source, target, words",
    [
        ("no.npy", "out.npy", "no.npy: No such"),
        (".", "out.npy", "regular"),
        ("in.npy", "no/out.npy", "no/out.npy: No such"),
        ("in.npy", ".", "regular"),
    ],
)
def test_bad_paths(source, target, words, einc_command):
    np.save("in.npy", X)
    einc_command(*RUN[:2], source, "-o", target).assert_refused(words)
    assert os.listdir() == ["in.npy"]


@on_linux
def test_a_pipe_is_refused_as_what_it_is(einc_command):
    np.save("in.npy", X)
    reader, writer = os.pipe()
    with open(reader), open(writer):
        einc_command(*RUN[:4], f"/dev/fd/{writer}").assert_refused("not a regular file")


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_a_signal_leaves_no_partial_file(name, einc_command, monkeypatch):
    number = getattr(signal, name)

    def signal_midway(op, x, out):
        assert len(os.listdir()) == 2 and signal.getsignal(number) is signal.default_int_handler
        signal.raise_signal(number)

    np.save("in.npy", X)
    monkeypatch.setattr(Op, "__call__", signal_midway)
    previous = signal.signal(number, signal.default_int_handler if name == "SIGINT" else signal.SIG_DFL)
    try:
        assert einc_command(*RUN) == (130, "", "einc: interrupted\n")
    finally:
        signal.signal(number, previous)
    assert os.listdir() == ["in.npy"]


def test_a_long_job_shows_its_progress(einc_command, monkeypatch, configure):
    configure(jit="always", threads=1)
    monkeypatch.setattr(run, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(launch, "_SLICE_BYTES", 1)
    np.save("in.npy", numbered(2000, 2000))
    outcome = einc_command(*RUN)
    percents = [int(line.removeprefix("out.npy: ").removesuffix("%")) for line in outcome.err.splitlines()]
    assert 2 <= len(percents) <= 10 and percents == sorted(set(percents)) and not outcome.out


@pytest.mark.parametrize(("free", "words"), [(5, "it needs 24 B, and the disk has 5 B free"), (99, "over quota")])
def test_a_result_that_has_no_room_is_refused(free, words, einc_command, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "over quota")

    monkeypatch.setattr(os, "posix_fallocate", refuse, raising=False)
    monkeypatch.setattr(run.shutil, "disk_usage", lambda _: SimpleNamespace(free=free))
    np.save("in.npy", X.astype("uint8"))
    einc_command(*RUN).assert_refused(f"out.npy: {words}")
    assert os.listdir() == ["in.npy"]


def test_no_file_takes_the_name_of_a_folder(tmp_path, einc_command):
    x, folder = np.ones(2), f"{tmp_path}/new/"
    np.save(tmp_path / "x.npy", x)
    for write in einc.compile("a -> a 2", "repeat").lower(x).save, lambda path: einc.checkpoint.save({"x": x}, path):
        with pytest.raises(einc.EinopsError, match="is a folder"):
            write(folder)
    assert "is a folder" in einc_command("run", "a -> a", f"{tmp_path}/x.npy", "-o", folder).err
    assert "is a folder" in einc_command("explain", "a -> a", "--shape", "2", "--html", folder).err
    assert [path.name for path in tmp_path.iterdir()] == ["x.npy"]
