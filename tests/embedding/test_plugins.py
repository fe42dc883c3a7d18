"""What other packages add: backends, array types and passes."""

from types import SimpleNamespace

import numpy as np
import pytest

import einc
from einc import EinopsError, interop
from einc.backends import reference
from einc.interop import ArrayAdapter
from einc.ir.reader import from_text

from . import support
from .support import assert_same

X = np.arange(6.0).reshape(2, 3)
TOTAL = einc.compile("a b -> a", "sum")


def compile(text):
    """This module is a backend."""
    program = from_text(text)
    return lambda *arrays: reference.evaluate(program, arrays)


def _refuse(text):
    raise NotImplementedError("no sums today")


refusing = SimpleNamespace(compile=_refuse)
misshapen = SimpleNamespace(compile=lambda text: lambda x: [x])
lazy = SimpleNamespace(compile=lambda text: None)


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install(package, **backends):
        (folder := tmp_path / f"{package}-1.dist-info").mkdir()
        (folder / "METADATA").write_text(f"Name: {package}\nVersion: 1\n")
        entries = "".join(f"{name} = {home}\n" for name, home in backends.items())
        (folder / "entry_points.txt").write_text(f"[einc.backends]\n{entries}")
        monkeypatch.syspath_prepend(tmp_path)

    return install


def test_a_backend_runs_a_function_with_everything(install, tmp_path):
    install("one", mine=__name__, broken="no_such_module")
    lowered = support.lowered_model("mine")
    assert lowered.stages == ("tensor",)
    support.check_model(lowered.compile())
    support.lowered_model().save(tmp_path / "model")
    support.check_model(einc.load(tmp_path / "model", "mine"))


@pytest.mark.parametrize("function", support.COPIES)
def test_a_copy_stays_a_copy_on_a_backend(install, function):
    install("one", mine=__name__)
    support.check_copies(einc.jit(function).lower(X, target="mine").compile(), function, X)


def test_a_backend_runs_patterns_and_gets_checked_arguments(install, einc_command):
    install("one", mine=__name__)
    assert_same(TOTAL.lower([X[0], X[1]], "mine").compile()([X[0], X[1]]), X.sum(1))
    compiled = TOTAL.lower(X, "mine").compile()
    for ask in (lambda: compiled(X.T), lambda: compiled(X > 0), lambda: compiled.address, lambda: compiled.export("x")):
        with pytest.raises(EinopsError, match=r"compiled for|for mine"):
            ask()
    assert "cpu, cuda, mine" in einc_command("info").out
    assert "tensor {" in einc_command("explain", "a b -> b a", "--shape", "2,3", "--target", "mine").out


@pytest.mark.parametrize(
    ("home", "words"),
    [
        ("no_such_module", "does not load from no_such_module"),
        ("json", "no function compile"),
        (f"{__name__}:refusing", "could not compile .* no sums today"),
        (f"{__name__}:lazy", "must compile to a function"),
        (f"{__name__}:misshapen", r"shapes \[\(2,\)\]"),
    ],
)
def test_a_faulty_backend_is_named(install, home, words):
    install("one", mine=home)
    with pytest.raises(EinopsError, match=f"'mine'.*{words}"):
        TOTAL.lower(X, "mine").compile()(X)


def test_names_of_backends(install):
    install("one", mine=__name__, cpu="no_such_module")
    install("two", mine="json")
    assert_same(TOTAL.lower(X).compile()(X), X.sum(1))
    with pytest.raises(EinopsError, match="several packages"):
        TOTAL.lower(X, "mine")
    with pytest.raises(EinopsError, match=r"The targets are: cpu, cuda, mine$"):
        TOTAL.lower(X, "tpu")


class Boxed:
    def __init__(self, array):
        self.array, self.shape, self.dtype = array, array.shape, array.dtype


class Mover(ArrayAdapter):
    def reshape(self, x, shape):
        return Boxed(x.array.reshape(shape))

    def transpose(self, x, order):
        return Boxed(x.array.transpose(order))

    def concatenate(self, arrays, axis):
        return Boxed(np.concatenate([x.array for x in arrays], axis))


class Copier(Mover):
    def to_numpy(self, x):
        return x.array.copy()

    def from_numpy(self, array, like):
        return Boxed(array)

    def assign(self, target, source):
        target.array[...] = source.array


@pytest.fixture
def register(monkeypatch):
    monkeypatch.setattr(interop, "_registry", list(interop._registry))
    return lambda adapter: interop.register(__name__, "Boxed", adapter)


def test_an_adapter_does_what_it_overrides_and_names_what_it_lacks(register):
    x = Boxed(X)
    with pytest.raises(EinopsError, match="Boxed"):
        einc.rearrange(x, "a b -> b a")
    register(Mover())
    assert_same(einc.rearrange([x, x], "n a b -> b (n a)").array, np.concatenate([X, X]).T)
    assert_same(einc.pack([x, x], "a *")[0].array, np.hstack([X, X]))
    for method, call in {
        "reduce": lambda: TOTAL(x),
        "broadcast": lambda: einc.repeat(x, "a b -> a b 2"),
        "einsum": lambda: einc.einsum(x, x, "a b, a b -> a"),
        "dense": lambda: einc.contiguous(x),
        "is_view_of": lambda: einc.rearrange(x, "a b -> b a", copy_=False),
        "to_numpy": lambda: TOTAL.lower(X).compile()(x),
    }.items():
        with pytest.raises(EinopsError, match=f"method {method}, which Mover does not"):
            call()
    with pytest.raises(EinopsError, match="an instance"):
        register(Mover)


def test_kernels_serve_an_array_that_lends_a_copy(register):
    register(Copier())
    (args, kwargs), (results, totals) = support.model_inputs(), support.model_outputs()
    got = support.lowered_model().compile()(*args, scale=0.5, totals=Boxed(kwargs["totals"]))
    assert_same((got["picked"].array, kwargs["totals"]), (results["picked"], totals))


def to_max(text):
    return text.replace("reduce sum", "reduce max")


def test_passes_run_in_order_for_every_target_and_are_saved(install, tmp_path):
    install("one", mine=__name__)
    passes = to_max, lambda text: text.replace("reduce max", "reduce min")
    for lower in (TOTAL.lower, einc.jit(lambda x: einc.xp.sum(x, axis=1)).lower):
        for target in ("cpu", "mine"):
            assert_same(lower(X, target=target, passes=passes).compile()(X), X.min(1))
        lower(X, target="cuda", passes=iter([to_max])).save(tmp_path / "saved")
        assert_same(einc.load(tmp_path / "saved")(X), X.max(1))


def test_a_pass_that_changes_nothing_keeps_a_function_with_everything():
    args, kwargs = support.model_inputs()
    support.check_model(support.model.lower(*args, passes=[str], **kwargs).compile())


@pytest.mark.parametrize(
    ("passes", "words"),
    [
        (to_max, "a list of functions"),
        (["fold-views"], "a pass is a function"),
        ([lambda text: None], "must return IR text"),
        ([lambda text: text[:-5]], "<lambda> returned a bad program"),
        ([lambda text: text.replace("axes=[1]", "axes=[0]")], "reduce cannot make"),
        ([lambda text: text.replace("%x : f64[2, 3]", "%x : f64[2, 3] strides [900, 1]")], "inputs or outputs"),
        ([lambda text: text.replace("return %1", "return %0")], "instead of"),
    ],
)
def test_a_faulty_pass_is_refused(passes, words):
    with pytest.raises(EinopsError, match=words):
        TOTAL.lower(X, passes=passes)
