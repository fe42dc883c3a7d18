"""Patterns on Dask's arrays are lazy, go chunk by chunk, and survive what a cluster does to them."""

import os
import signal
import time

import numpy as np
import pytest

import einc
from einc.ir.scalars import REDUCTIONS
from tests.support.cases import Case, random_case
from tests.support.counts import launches_of
from tests.support.isolation import isolated, on_linux

from . import required

dask, da = required("dask"), required("dask.array")


@pytest.fixture(autouse=True)
def _in_this_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def random_cuts(rng, length):
    """Uneven, and now and then with an empty chunk."""
    return tuple(np.diff([0, *sorted(rng.integers(length + 1, size=rng.integers(3))), length]).tolist())


def steps(x):
    return {name.rpartition("-")[0] for name in x.dask.layers}


@pytest.mark.parametrize("operation", ["rearrange", "repeat", *REDUCTIONS])
def test_any_chunks_give_numpys_result(operation):
    rng = np.random.default_rng(0)
    for dtype in ["float64", "int16", "float32"] * (1 if operation in REDUCTIONS else 8):
        case = random_case(rng, operation, 200)
        x = (rng.integers(1, 4, case.shape) * (1 if dtype == "int16" else 0.6)).astype(dtype)
        got, expected = case.run(da.from_array(x, [random_cuts(rng, n) for n in x.shape])), case.run(x)
        assert (got.shape, got.dtype) == (expected.shape, expected.dtype), case
        np.testing.assert_allclose(got.compute(), expected, rtol=1e-5, atol=1e-7, err_msg=str(case), strict=True)
        blocks = dask.compute(*got.to_delayed().ravel())
        assert [np.shape(block) for block in blocks] == [block.shape for block in got.blocks.ravel()] or not got.ndim


def test_nothing_is_computed_until_it_is_asked_for():
    def unreadable(chunk):
        raise OSError("read")

    x = da.ones((4, 6, 8), chunks=2).map_blocks(unreadable, meta=np.ones((0, 0, 0)))
    results = [einc.reduce(x, "a (b 2) c -> b", name) for name in REDUCTIONS]
    results += [einc.repeat([x, x], "s a b c -> (c s 2) (b a)"), einc.einsum(x, x, "a b c, a b d -> c d")]
    results += einc.unpack(*einc.pack([x, x], "a *"), "a *")
    for result in results:
        assert isinstance(result, da.Array)
    with pytest.raises(OSError, match="read"):
        results[0].compute()


@pytest.mark.parametrize(
    "case, chunks, rechunks",
    [
        (Case("rearrange", "b (h p) (w q) -> b h w (p q)", (4, 8, 8), {"p": 2, "q": 2}), (1, 4, 4), False),
        (Case("rearrange", "a b c -> c (a b)", (4, 8, 8), {}), (2, 8, 3), False),
        (Case("rearrange", "a b c -> (a b) c", (4, 8, 8), {}), (1, 3, 3), False),
        (Case("repeat", "a b c -> (a 2) b (c 3)", (4, 8, 8), {}), (3, 3, 3), False),
        (Case("max", "a (b 2) c -> b", (4, 8, 8), {}), (3, 4, 3), False),
        (Case("rearrange", "a (b p) c -> a b p c", (4, 8, 8), {"p": 2}), (4, 3, 8), True),
        (Case("rearrange", "a b c -> (b a) c", (4, 8, 8), {}), (2, 8, 8), True),
    ],
    ids=lambda value: getattr(value, "pattern", ""),
)
def test_only_a_split_or_a_merge_rechunks(case, chunks, rechunks):
    result = case.run(da.ones(case.shape, chunks=chunks))
    assert any("rechunk" in step for step in steps(result)) == rechunks
    assert result.npartitions > 1


def test_each_chunk_is_one_kernel(kernels):
    x = np.random.default_rng(1).random((8, 16, 16))
    got, launches = launches_of(einc.reduce(da.from_array(x, (2, 8, 16)), "a (b 2) (c 2) -> c a b", "max").compute)
    assert launches == 8
    np.testing.assert_array_equal(got, x.reshape(8, 8, 2, 8, 2).max((2, 4)).transpose(2, 0, 1))


def test_a_long_reduction_is_an_accurate_tree():
    total = einc.reduce(da.full((3000, 2), 200.7, dtype="float32", chunks=(10, 2)), "n c -> c", "mean")
    dependencies, _ = dask.core.get_deps(dict(total.dask))
    assert max(map(len, dependencies.values())) <= 16
    assert total.compute().tolist() == [np.float32(200.7)] * 2


@pytest.mark.parametrize("dtype", ["m8[ns]", "M8[ns]", "longdouble"])
def test_dtypes_that_have_no_kernel_keep_their_precision_across_chunks(dtype):
    x = (np.random.default_rng(2).integers(1 << 40, size=(7, 2)) + (1 << 58)).astype(dtype)
    x[3, 1] = np.nan if dtype == "longdouble" else "NaT"
    for name in ["sum", "nansum", "mean", "nanmean", "min", "nanmax"][4 * (dtype == "M8[ns]") :]:
        got, expected = (einc.reduce(source, "a b -> b", name) for source in (da.from_array(x, 2), x))
        assert got.dtype == expected.dtype
        if dtype == "longdouble":
            np.testing.assert_allclose(got.compute(), expected, rtol=4 * np.finfo(dtype).eps, err_msg=name)
        else:
            np.testing.assert_array_equal(got.compute(), expected, name, strict=True)


def test_a_list_with_one_chunked_array_stays_lazy():
    x = np.arange(6.0).reshape(2, 3)
    for pieces in ([x, da.from_array(x + 1, 2)], [da.from_array(x, 2), x + 1]):
        result = einc.rearrange(pieces, "n a b -> b (n a)")
        assert isinstance(result, da.Array)
        np.testing.assert_array_equal(result.compute(), np.concatenate([x, x + 1]).T)


def test_results_that_differ_have_different_names():
    x = da.from_array(np.arange(12).reshape(2, 6), chunks=(2, 6))
    cases = [Case("repeat", "a b -> a (r b s)", (), {"r": r, "s": 6 // r}) for r in (2, 3)]
    cases += [Case("rearrange", "a (b c) -> a (c b)", (), {"c": c}) for c in (2, 3)]
    for case, got in zip(cases, dask.compute(*[case.run(x) for case in cases])):
        np.testing.assert_array_equal(got, case.run(x.compute()))


def test_unknown_and_zero_lengths():
    x = da.arange(6, chunks=2)
    with pytest.raises(einc.EinopsError, match="compute_chunk_sizes"):
        einc.rearrange(x[x > 1], "(a b) -> a b", b=2)
    assert einc.repeat(x, "a -> (a r)", r=0).compute().shape == (0,)
    assert einc.reduce(da.ones((2, 0)), "a b -> a", "sum").compute().tolist() == [0, 0]


FRAMES, SIDE, MEMORY_LIMIT = 512, 1024, 400e6


def frames(numbers, marks):
    """Frame n is n + row. Each chunk leaves a mark that says which process made it."""
    (marks / f"{numbers[0]}-{os.getpid()}").touch()
    return (numbers[:, None, None] + np.arange(SIDE)[:, None]).astype("float32").repeat(SIDE, 2)


@pytest.mark.slow
@on_linux
@isolated(quiet=False)
def test_a_cluster_with_too_little_memory_loses_a_worker(tmp_path):
    distributed = required("distributed")
    chunks = ((2,) * (FRAMES // 2), SIDE, SIDE)
    x = da.arange(FRAMES, chunks=2).map_blocks(
        frames, tmp_path, chunks=chunks, new_axis=[1, 2], meta=np.ones((0,) * 3, "f4")
    )
    assert x.nbytes > 2 * 2 * MEMORY_LIMIT
    patches = einc.rearrange(x, "n (h p) (w q) -> n (h w) (q p)", p=16, q=16)
    means = einc.reduce(patches, "n (h w) (q p) -> (h p)", "mean", h=SIDE // 16, p=16)
    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": str(tmp_path / "spill")}
    options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, memory_limit=MEMORY_LIMIT, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        victim, survivor = client.run(os.getpid).values()
        future = client.compute(means)
        while len(list(tmp_path.glob(f"*-{victim}"))) < 10 and not future.done():
            time.sleep(0.01)
        assert not future.done()
        os.kill(victim, signal.SIGKILL)
        np.testing.assert_array_equal(future.result(), np.arange(SIDE) + (FRAMES - 1) / 2)
        launches = dict(client.run(lambda: (os.getpid(), einc.stats().launches)).values())
    assert launches[survivor] > 10 and einc.stats().launches == 0
    assert len(list(tmp_path.glob("*-*"))) > FRAMES // 2  # what the victim had made was made again


@pytest.mark.parametrize("operation", ["sum", "mean", "max", "var"])
def test_masked_elements_do_not_count(operation):
    x = np.ma.array(np.arange(12.0).reshape(4, 3), mask=np.arange(12) % 5 == 0)
    got = einc.reduce(da.from_array(x, chunks=2, asarray=False), "a b -> b", operation).compute()
    np.testing.assert_allclose(got, getattr(x, operation)(0))
