"""`einc.compat`: einops' behaviour where einc's differs, and einc in einops' place."""

import sys

import einops
import numpy as np
import pytest

import einc
from einc import compat
from tests.support.isolation import ROOT, finish, isolated, needs, on_linux, start

X = np.arange(24.0).reshape(2, 3, 4)


def test_it_has_einops_names():
    assert set(compat.__all__) == {*einops.__all__, "install"}


@pytest.mark.parametrize("pattern", ["a b c -> a r b c", "a b c -> a b (c r)", "a b c -> r c b a"])
@pytest.mark.parametrize("count", [1, 2])
def test_repeat_gives_a_copy_to_write_to(pattern, count, every_jit_mode):
    for _ in range(5):
        got = compat.repeat(X, pattern, r=count)
        assert got.flags.writeable and not np.shares_memory(got, X)
        np.testing.assert_array_equal(got, einops.repeat(X, pattern, r=count), strict=True)


@pytest.mark.parametrize(
    "call",
    [
        lambda library: library.rearrange((X, X), "n a b c -> a b c n"),
        lambda library: library.rearrange(X, "a b (c 2) -> 2 a b c"),
        lambda library: library.rearrange(X, "a b c -> c b a", copy_=True),
        lambda library: library.reduce(X, "a b c -> a", "var"),
        lambda library: library.reduce(X.astype(int), "a b c -> a", "mean"),
        lambda library: library.einsum(X, "a b c -> (a b)"),
        lambda library: library.einsum(X, "a b c -> a 1"),
    ],
)
def test_extensions_are_refused_with_einops_exception(call):
    call(einc)
    with pytest.raises(RuntimeError) as theirs:
        call(einops)
    with pytest.raises(compat.EinopsError if theirs.type is einops.EinopsError else theirs.type):
        call(compat)


def without_einops():
    """Make this process one that has no einops."""
    from einc.compat import aliases

    class NoFinder:
        find_spec = staticmethod(lambda name, path: None)

    aliases.PathFinder = NoFinder


@pytest.mark.parametrize("has_einops", [True, False])
@isolated()
def test_install(has_einops):
    if not has_einops:
        without_einops()
    compat.install()
    compat.install()
    import einops as installed
    import einops.array_api
    from einops.einops import rearrange
    from einops.packing import pack

    assert installed.__version__ == "0.8.2"
    assert all(getattr(installed, name) is getattr(compat, name) for name in installed.__all__)
    assert (rearrange, pack, einops.array_api.repeat) == (compat.rearrange, compat.pack, einc.repeat)
    assert not {"torch", "jax", "dask", "tensorflow", "cupy"} & set(sys.modules)
    if has_einops:
        from einops.einops import _enumerate_directions  # noqa: F401
        from einops.layers import RearrangeMixin  # noqa: F401
        from einops.parsing import ParsedExpression

        with pytest.raises(einc.EinopsError):
            ParsedExpression("a a")


@needs("torch")
@isolated(quiet=False)
def test_install_covers_pytorchs_layers_and_their_pickles():
    import pickle

    import torch
    from einops.layers.torch import EinMix, Rearrange, Reduce

    x, mix = torch.rand(2, 6), EinMix("b (h i) -> b (h o)", "h i o", "o", h=2, i=3, o=4)
    layers = torch.nn.Sequential(mix, Rearrange("b (h o) -> h b o", h=2), Reduce("h b o -> b o", "max"))
    stored, expected = pickle.dumps(layers), layers(x)
    compat.install()
    from einops._torch_specific import allow_ops_in_compiled_graph

    allow_ops_in_compiled_graph()
    loaded, ours = pickle.loads(stored), einc.layers.torch
    assert [type(layer) for layer in loaded] == [ours.EinMix, ours.Rearrange, ours.Reduce]
    torch.testing.assert_close(loaded(x), expected)


@pytest.mark.parametrize("way", [["script.py"], ["-m", "script"]], ids=" ".join)
def test_running_a_script(way, tmp_path):
    (tmp_path / "beside.py").write_text("from einops import rearrange")
    (tmp_path / "script.py").write_text(
        "import sys, beside; print(__name__, sys.argv[1:], beside.rearrange.__module__)"
    )
    process = start(sys.executable, "-m", "einc.compat", *way, "-m", "--help", cwd=tmp_path, PYTHONPATH=ROOT)
    assert finish(process) == "__main__ ['-m', '--help'] einc.compat.functions\n"


@pytest.mark.parametrize("method", ["spawn", pytest.param("forkserver", marks=on_linux)])
def test_spawned_processes_inherit_it(method, tmp_path):
    (tmp_path / "script.py").write_text(
        "import multiprocessing\n"
        "from einops.parsing import ParsedExpression\n"
        "from einops import rearrange\n"
        "def where():\n"
        "    print(rearrange.__module__, ParsedExpression.__module__)\n"
        "if __name__ == '__main__':\n"
        f"    multiprocessing.get_context({method!r}).Process(target=where).start()\n"
    )
    process = start(sys.executable, "-m", "einc.compat", "script.py", cwd=tmp_path, PYTHONPATH=ROOT)
    assert finish(process) == "einc.compat.functions einops.parsing\n"


def test_a_scripts_exit_status_and_a_missing_script(tmp_path):
    (tmp_path / "script.py").write_text("raise SystemExit(7)")
    for name, status, message in [("script.py", 7, ""), ("absent.py", 2, "there is no file")]:
        process = start(sys.executable, "-m", "einc.compat", tmp_path / name)
        assert message in process.communicate()[1] and process.returncode == status
