"""The C function: behind an address, and in an object file."""

import ctypes
import gc
import os
import platform
import re
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import einc
from einc import EinopsError, Spec
from einc.api.lowering import Lowered
from einc.embedding.header import symbol_for
from einc.ir.reader import from_text
from tests.support.guards import guarded
from tests.support.marks import seeds

from . import support
from .support import NO_MEMORY, OK, OUT_OF_BOUNDS, assert_same, call_c, needs_program

X = np.arange(24, dtype=np.float32).reshape(4, 6)
STRICT = "-Wall", "-Wextra", "-Werror", "-pedantic"


@pytest.fixture(scope="module")
def model():
    return support.lowered_model().compile()


def flattening():
    return einc.compile("h w -> (w h)").lower(X).compile()


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def linked(folder, name):
    run("cc", "-shared", "-Wl,--no-undefined", f"{name}.o", "-o", f"{name}.so", cwd=folder)
    function = ctypes.CDLL(str(folder / f"{name}.so"))[name]
    return lambda *addresses: function(*map(ctypes.c_void_p, addresses))


def test_a_function_with_everything(model):
    arrays = [guarded(x, at_end=True) for x in support.model_arrays()]
    assert call_c(model.ctypes, arrays) == OK
    support.check_model_arrays(arrays)


@pytest.mark.parametrize("rows", [(0, 5), (-6, 0), (0, 1 << 62)])
def test_a_position_out_of_bounds_is_a_status_and_changes_no_argument(model, rows):
    arrays = support.model_arrays(rows)
    assert call_c(model.ctypes, arrays) == OUT_OF_BOUNDS
    assert arrays[4].tolist() == [1, 1, 1]


@pytest.mark.parametrize("seed", seeds(5, 80))
def test_random_programs(seed):
    case = support.random_case(seed)
    with einc.config(jit="off"):  # only the C function is to be compiled
        compiled = case.lowered.compile()
    arrays, results = case.arrays()
    assert call_c(compiled.ctypes, arrays) == OK
    assert_same(results, case.results)


@pytest.mark.parametrize(("pattern", "how"), [("a b ->", "sum"), ("a b -> b", "mean"), ("a b -> (b a)", "rearrange")])
def test_large_arrays_get_the_bits_of_a_python_call_from_many_threads_at_once(pattern, how):
    x = np.random.default_rng(0).random((2051, 2053), np.float32)
    compiled = einc.compile(pattern, how).lower(x).compile()
    results = [np.zeros_like(compiled(x)) for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda result: call_c(compiled.ctypes, [x, result]), results)) == [OK] * 4
    assert_same(results, [compiled(x)] * 4)


LARGE = {
    "softmax": lambda x: (
        (e := einc.xp.exp(x - einc.xp.max(x, axis=1, keepdims=True))) / einc.xp.sum(e, axis=1)[:, None]
    ),
    "columns": lambda x: (x - einc.xp.mean(x, axis=0)) / einc.xp.std(x, axis=0),
    "whole": lambda x: x / einc.xp.sum(x * x),
    "scan": lambda x: einc.xp.cumulative_sum(einc.xp.reshape(x, (-1,))),
    "cast": lambda x: einc.xp.astype(einc.rearrange(x, "a b -> (b a)") * 255, einc.xp.uint8),
    "concat": lambda x: einc.xp.concat([x.T, x.T + 1], axis=1),
    "gather": lambda x: x[einc.xp.argmax(x, axis=0)],
}


@pytest.mark.slow
@pytest.mark.parametrize("name", LARGE)
def test_every_class_of_kernel_at_any_alignment_on_a_small_stack(name):
    x = np.random.default_rng(0).random((2051, 2053), np.float32)
    compiled = einc.jit(LARGE[name]).lower(x).compile()
    want, function = compiled(x), compiled.ctypes
    odd = [np.ndarray(y.shape, y.dtype, bytearray(y.nbytes + 1), 1) for y in (x, want)]
    odd[0][...] = x
    for arrays in (odd, [guarded(y, at_end=True) for y in (x, np.zeros_like(want))]):
        thread, before = threading.Thread(target=call_c, args=(function, arrays)), threading.stack_size(128 << 10)
        thread.start()
        threading.stack_size(before)
        thread.join()
        assert_same(arrays[1], want)


def test_a_view_is_copied_and_a_list_is_a_table():
    result = np.zeros((6, 4), np.float32)
    assert call_c(einc.compile("h w -> w h").lower(X).compile().ctypes, [X, result]) == OK
    assert_same(result, X.T)
    pieces = [X, X + 1]
    table = np.array([x.ctypes.data for x in pieces], np.uintp)
    assert call_c(einc.compile("n h w -> w h", "sum").lower(pieces).compile().ctypes, [table, result]) == OK
    assert_same(result, (2 * X + 1).T)


def test_an_address_outlives_its_program_and_equal_programs_share_one():
    def address_for(bias):
        return einc.jit(lambda x: x + bias).lower(X).compile().address

    first, second, result = address_for(X + 1), address_for(X + 2), np.zeros_like(X)
    gc.collect()
    assert first != second == address_for(X + 2)
    assert call_c(ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p)(first), [X, result]) == OK
    assert_same(result, 2 * X + 1)


def test_no_memory_for_a_temporary_is_a_status():
    huge = f"f64[{1 << 56}]"
    text = f"tensor {{ %0 = fill 1.0 : {huge} %1 = scan sum %0 axis=0 : {huge} %2 = reduce max %1 axes=[0] : f64[] "
    with einc.config(jit="off"):
        compiled = Lowered(from_text(text + "return %2 }"), "cpu").compile()
    assert call_c(compiled.ctypes, [np.zeros(())]) == NO_MEMORY


def test_what_c_cannot_have_is_refused_by_name(tmp_path):
    compiled = einc.jit(lambda x: einc.xp.sort(x)).lower(X).compile()
    for ask in (lambda: compiled.address, lambda: compiled.export(tmp_path / "sorted")):
        with pytest.raises(EinopsError, match=r"calls \w*sort, which needs Python"):
            ask()
    with einc.config(jit="off"), pytest.raises(EinopsError, match="jit is off"):
        flattening().export(tmp_path / "flat")
    with pytest.raises(EinopsError, match="this one is for cuda"):
        assert einc.compile("h w -> (w h)").lower(X, "cuda").compile().address
    assert not list(tmp_path.iterdir())


@needs_program("cc")
def test_an_object_holds_its_constants_and_needs_only_the_c_library(model, tmp_path):
    assert model.export(tmp_path / "model") == [tmp_path / "model.o", tmp_path / "model.h"]
    arrays = support.model_arrays()
    assert call_c(linked(tmp_path, "model"), arrays) == OK
    support.check_model_arrays(arrays)
    declared = (
        "int32_t model(const float *in0, const float *in1, const int64_t *in2, const double *in3, float *in4, "
        "float *out0, float *out1);"
    )
    assert declared in (tmp_path / "model.h").read_text()


HOSTILE = ["max-pool", "2x2", "int", "class", "malloc", 'a"b', "*", "x;y", "$(id)", "größe", "%n\\", "a\nc", "INT8_MAX"]

THREADS = """
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
%s
static float x[24];
static void *work(void *errors) {
    int32_t (*functions[])(const float *, float *) = {%s};
    for (unsigned n = 0; n < 1000; n++) {
        unsigned which = n %% (sizeof functions / sizeof *functions);
        float y[24];
        *(int *)errors += functions[which](x, y) != EINC_OK || y[23] != 23 + 23 * which;
    }
    return NULL;
}
int main(void) {
    pthread_t threads[4];
    int errors[4] = {0};
    for (int n = 0; n < 24; n++) x[n] = (float)n;
    for (int n = 0; n < 4; n++) pthread_create(threads + n, NULL, work, errors + n);
    for (int n = 0; n < 4; n++) pthread_join(threads[n], NULL);
    printf("%%d\\n", errors[0] + errors[1] + errors[2] + errors[3]);
    return 0;
}
"""


@needs_program("cc")
@needs_program("c++")
def test_exports_of_any_name_link_into_one_program_with_threads(tmp_path):
    key = "*/ #error ??/\\\n/* é"
    for number, name in enumerate(HOSTILE):
        bias = X * number
        compiled = einc.jit(lambda given, bias=bias: {key: given[key] + bias}).lower({key: X}).compile()
        for path in compiled.export(tmp_path / name):
            path.rename(tmp_path / f"{number}{path.suffix}")
    includes = "".join(f'#include "{number}.h"\n' * 2 for number in range(len(HOSTILE)))
    objects = [f"{number}.o" for number in range(len(HOSTILE))]
    for compiler, standard, source in (("cc", "c99", "main.c"), ("c++", "c++11", "main.cpp")):
        (tmp_path / source).write_text(THREADS % (includes, ", ".join(map(symbol_for, HOSTILE))))
        run(compiler, f"-std={standard}", *STRICT, "-pthread", source, *objects, "-o", "program", cwd=tmp_path)
        assert run("./program", cwd=tmp_path) == "0\n"


@needs_program("cc")
def test_a_thread_that_python_never_saw_calls_an_address_while_the_gil_is_held(model, tmp_path):
    (tmp_path / "caller.c").write_text("""
        #include <pthread.h>
        static void *work(void *given) {
            void **p = given;
            return (void *)(long)((int (*)())p[0])(p[1], p[2], p[3], p[4], p[5], p[6], p[7]);
        }
        long call(void *given) {
            pthread_t thread;
            void *status;
            pthread_create(&thread, 0, work, given);
            pthread_join(thread, &status);
            return (long)status;
        }
    """)
    run("cc", "-std=gnu11", "-shared", "-fPIC", "-pthread", "caller.c", "-o", "caller.so", cwd=tmp_path)
    arrays = support.model_arrays()
    words = (ctypes.c_size_t * 8)(model.address, *(x.ctypes.data for x in arrays))
    assert ctypes.PyDLL(str(tmp_path / "caller.so")).call(words) == OK  # a PyDLL does not release the GIL
    support.check_model_arrays(arrays)


@needs_program("cc")
@pytest.mark.skipif(platform.machine() != "x86_64", reason="runs code for x86-64")
def test_export_for_other_cpus(configure, tmp_path):
    lowered = einc.jit(lambda x: einc.xp.floor(einc.xp.exp(x / 4)).half()).lower
    configure(cpu="x86-64")
    lowered(X).compile().export(tmp_path / "old")
    result = np.zeros(X.shape, np.float16)
    assert call_c(linked(tmp_path, "old"), [X, result]) == OK
    assert_same(result, np.floor(np.exp(X / 4)).astype(np.float16))
    configure(cpu="aarch64")
    code, header = lowered(X).compile().export(tmp_path / "arm")
    assert code.read_bytes()[18] == 183 and "aarch64" in header.read_text()  # ELF's number for that machine


def test_names_and_paths(tmp_path):
    compiled = flattening()
    assert [path.name for path in compiled.export(tmp_path / "flat.v2.o")] == ["flat.v2.o", "flat.v2.h"]
    assert re.search(r"int32_t flat_v2\(", (tmp_path / "flat.v2.h").read_text())
    for path in (f"{tmp_path}/", f"{tmp_path}/.", "", 3, "a\0b"):
        with pytest.raises(EinopsError):
            compiled.export(path)
    with pytest.raises(FileNotFoundError, match="missing"):
        compiled.export(tmp_path / "missing" / "flat")


@pytest.mark.parametrize("failing", [1, 2])
def test_a_failed_export_leaves_both_files_as_they_were(failing, tmp_path, monkeypatch):
    (tmp_path / "flat.h").write_text("old")
    compiled, calls, replace = flattening(), [], os.replace

    def faulty(*paths):
        calls.append(paths)
        if len(calls) == failing:
            raise OSError(28, "No space left on device")
        replace(*paths)

    monkeypatch.setattr(os, "replace", faulty)
    with pytest.raises(OSError, match="No space"):
        compiled.export(tmp_path / "flat")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"flat.h": "old"}


def test_no_elements():
    compiled = einc.jit(lambda x: (x + 1, einc.xp.sum(x, axis=0))).lower(Spec((0, 3), "float32")).compile()
    result = np.ones(3, np.float32)
    assert compiled.ctypes(None, None, result.ctypes.data) == OK
    assert result.tolist() == [0, 0, 0]
