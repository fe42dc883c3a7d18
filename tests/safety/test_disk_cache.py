"""Whatever happens to the cache on disk costs only speed."""

import ctypes
import os
import resource
from dataclasses import replace

import einc
from einc.runtime import disk
from tests.support.isolation import finish, isolated, on_linux, start_call

from . import work

pytestmark = on_linux
with_kernels = isolated(EINC_JIT="always")


def source_of_kernel(folder):
    """Run a kernel that is in no cache in memory, and say where its code came from."""
    from einc.backends.cpu import launch

    launch._codes.clear()
    with einc.config(cache_dir=folder):
        before = einc.stats()
        work.transpose(2, 3, "c16")
        after = einc.stats()
    counts = tuple(new - old for new, old in zip(after, before))
    return {(1, 1, 0): "compiled", (0, 1, 1): "disk"}[counts]


def sole_entry(folder):
    source_of_kernel(folder / "first")  # the runtime's own code is cached too, by the first kernel
    assert [source_of_kernel(folder / "cache") for _ in range(2)] == ["compiled", "disk"]
    (entry,) = (folder / "cache").iterdir()
    return entry


def when_released():
    einc.stats()  # loads the compiler
    print(flush=True)
    os.read(0, 1)
    work.transpose()
    work.total()
    print(*einc.stats())


def test_eight_processes_share_one_cold_cache(tmp_path):
    def run_together(count):
        processes = [start_call(when_released, EINC_JIT="always", EINC_CACHE_DIR=tmp_path) for _ in range(count)]
        for process in processes:
            process.stdout.readline()
        for process in processes:
            os.write(process.stdin.fileno(), b"\n")
        return [tuple(map(int, finish(process).split())) for process in processes]

    assert all(compiled + read == launches == 2 for compiled, launches, read in run_together(8))
    assert {path.suffix for path in tmp_path.iterdir()} == {".kernel"}
    assert run_together(1) == [(0, 2, 2)]


@with_kernels
def test_a_damaged_entry_is_a_miss_and_is_replaced(tmp_path):
    entry = sole_entry(tmp_path)
    good, other = entry.read_bytes(), max((tmp_path / "first").iterdir(), key=lambda path: path.name != entry.name)
    truncated = [good[:length] for length in (0, 31, 32, len(good) // 2, len(good) - 1)]
    altered = [good[:n] + bytes([good[n] ^ 1]) + good[n + 1 :] for n in (0, 32, len(good) // 2, len(good) - 1)]
    for damaged in [*truncated, *altered, good + b"\0", bytes(len(good)), other.read_bytes()]:
        entry.write_bytes(damaged)
        assert [source_of_kernel(entry.parent) for _ in range(2)] == ["compiled", "disk"]


@with_kernels
def test_an_entry_that_is_no_plain_file_is_a_miss(tmp_path):
    entry = sole_entry(tmp_path)
    for make in (os.mkfifo, lambda path: path.symlink_to(tmp_path / "first" / entry.name), os.mkdir):
        entry.unlink()
        make(entry)
        assert source_of_kernel(entry.parent) == "compiled"
    assert list(entry.parent.iterdir()) == [entry]


@with_kernels
def test_code_for_another_cpu_or_from_another_llvm_is_a_miss(tmp_path):
    from einc.backends.llvm import binding

    folder, host = sole_entry(tmp_path).parent, binding.host()
    for other in (replace(host, cpu="generic"), replace(host, features=host.features.partition(",")[2])):
        binding.host = lambda other=other: other
        binding.object_code = lambda text, _, generate=binding.object_code: generate(text, host)
        assert source_of_kernel(folder) == "compiled"
    binding.host = lambda: host
    assert source_of_kernel(folder) == "disk"
    binding.VERSION += ".1"
    assert source_of_kernel(folder) == "compiled"


@with_kernels
def test_code_that_others_can_write_is_never_loaded(tmp_path):
    entry = sole_entry(tmp_path)
    assert (entry.parent.stat().st_mode | entry.stat().st_mode) & 0o077 == 0
    for path, mode in [(entry.parent, 0o770), (entry.parent, 0o1777), (entry, 0o620), (entry, 0o602)]:
        path.chmod(mode)
        assert source_of_kernel(entry.parent) == "compiled"
        path.chmod(0o700)
        assert source_of_kernel(entry.parent) == "disk"
    if os.geteuid() == 0:
        os.chown(entry.parent, 12345, -1)
    else:
        os.geteuid = lambda: os.getuid() + 1
    assert source_of_kernel(entry.parent) == "compiled"


def obey_permissions():
    """Give up the capabilities with which root writes to a read-only folder."""
    header, nothing = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
    assert ctypes.CDLL(None).capset(header, nothing) == 0


@with_kernels
def test_a_read_only_full_or_missing_folder_costs_only_speed(tmp_path):
    def is_never_cached(folder):
        return [source_of_kernel(folder) for _ in range(2)] == ["compiled"] * 2

    entry, empty = sole_entry(tmp_path), tmp_path / "empty"
    empty.mkdir()
    obey_permissions()
    for folder in (entry.parent, empty):
        folder.chmod(0o500)
    assert source_of_kernel(entry.parent) == "disk"
    for folder in (empty, empty / "below", entry, entry / "below", "~no such user/cache", "null\0byte"):
        assert is_never_cached(folder), folder
    for folder in (entry.parent, empty):
        folder.chmod(0o700)

    os.chdir(empty)
    empty.rmdir()
    assert is_never_cached("below a folder that is gone")

    resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
    assert is_never_cached(empty)
    assert list(empty.iterdir()) == []


def test_the_folder_is_bounded_and_other_files_stay(tmp_path, monkeypatch):
    monkeypatch.setattr(disk, "MAX_ENTRIES", 50)
    (tmp_path / "notes.kernel").touch()
    with einc.config(cache_dir=tmp_path):
        for number in range(1000):
            disk.write(disk.key_for(str(number)), b"code")
        assert 10 < len(disk.entries()) < 150
    assert (tmp_path / "notes.kernel").exists()
