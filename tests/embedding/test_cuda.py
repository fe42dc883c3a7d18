"""Programs for cuda: exported PTX in the interpreter, and calls through the stand-in driver."""

import subprocess

import numpy as np
import pytest

import einc
from einc import EinopsError
from einc.api.trees import flatten, unflatten
from tests.cuda.standin.libraries import CupyArray
from tests.support.marks import seeds

from . import support
from .support import assert_same, run_ptx

X = np.arange(24, dtype=np.float32).reshape(4, 6)


def exported(lowered, folder):
    (path,) = lowered.compile().export(folder / "my kernel")
    assert path.name == "my kernel.ptx"
    return path.read_text()


@pytest.fixture(scope="module")
def model_ptx(tmp_path_factory):
    return exported(support.lowered_model("cuda"), tmp_path_factory.mktemp("ptx"))


def test_the_description_is_enough_to_run_a_function_with_everything(model_ptx):
    arrays = support.model_arrays()
    assert run_ptx(model_ptx, arrays) == [1]
    support.check_model_arrays(arrays)
    roles = [buffer["role"] for buffer in support.description_of(model_ptx)["buffers"]]
    assert roles[:9] == [*["input"] * 4, "inout", "output", "output", "constant", "check"]


@pytest.mark.parametrize(("rows", "verdict"), [((0, 5), 0), ((-6, 0), 0), ((-5, 4), 1)])
def test_a_bounds_check_leaves_its_verdict(model_ptx, rows, verdict):
    assert run_ptx(model_ptx, support.model_arrays(rows)) == [verdict]


def test_ptxas_takes_the_file(model_ptx, ptxas, tmp_path):
    (tmp_path / "model.ptx").write_text(model_ptx)
    assert subprocess.run([ptxas, "-arch=sm_80", "model.ptx"], cwd=tmp_path).returncode == 0


@pytest.mark.parametrize("seed", seeds(4, 40))
def test_random_programs(seed, tmp_path):
    case = support.random_case(seed, "cuda")
    arrays, results = case.arrays()
    run_ptx(exported(case.lowered, tmp_path), arrays)
    assert_same(results, case.results)


def test_a_reduction_in_two_launches_has_scratch_memory(tmp_path):
    x, total = np.arange(100_000, dtype=np.int64), np.zeros((), np.int64)
    ptx = exported(einc.compile("n ->", "sum").lower(x, "cuda"), tmp_path)
    run_ptx(ptx, [x, total])
    assert total == x.sum() and len(support.description_of(ptx)["launches"]) == 2


def test_a_library_call_is_refused_by_name():
    with pytest.raises(EinopsError, match="sort has no GPU form"):
        einc.jit(lambda x: einc.xp.sort(x)).lower(X, target="cuda").compile()


def test_a_call_of_a_function_with_everything(library):
    compiled, (results, totals) = support.lowered_model("cuda").compile(), support.model_outputs()

    def on_gpu(rows):
        leaves, tree = flatten(support.model_inputs(rows))
        return unflatten(tree, [CupyArray.put(library, x) if np.ndim(x) else x for x in leaves])

    args, kwargs = on_gpu((0, 5))
    with pytest.raises(IndexError):
        compiled(*args, **kwargs)
    assert kwargs["totals"].get().tolist() == [1, 1, 1]
    with library.using(0, library.gpu.stream(0)):
        args, kwargs = on_gpu((4, -1))
        leaves, tree = flatten(compiled(*args, **kwargs))
        assert_same((unflatten(tree, [x.get() for x in leaves]), kwargs["totals"].get()), (results, totals))


def test_arguments_are_checked_and_laid_out(library):
    compiled = einc.compile("h w -> w", "sum").lower(X, "cuda").compile()
    wide = CupyArray.put(library, np.arange(48, dtype=np.float32).reshape(4, 12))
    shifted = wide.viewed(lambda host: host.ravel()[1:25].reshape(4, 6))
    for x in (wide[:, ::-2], shifted):
        assert_same(compiled(x).get(), x.get().sum(0))
    for x, words in ((X, "not on a GPU"), (wide, "shape"), (CupyArray.put(library, X.astype("i4")), "dtype")):
        with pytest.raises(EinopsError, match=words):
            compiled(x)
    with pytest.raises(EinopsError, match="is on a GPU"):
        einc.compile("h w -> w", "sum").lower(X).compile()(shifted)


def test_einc_tensors(gpu):
    def step(x, y):
        y += x
        return x * 2

    x, y = einc.tensor(X, device="cuda"), einc.tensor(X.T.copy(), device="cuda").T
    compiled = einc.jit(step).lower(X, X, target="cuda").compile()
    result = compiled(x, y)
    assert result.device == x.device
    assert result.tolist() == y.tolist() == (2 * X).tolist()
    with pytest.raises(EinopsError, match="is on a GPU"):
        einc.jit(step).lower(X, X).compile()(x, y)
    with pytest.raises(EinopsError, match="requires grad"):
        compiled(x.requires_grad_(), y)
