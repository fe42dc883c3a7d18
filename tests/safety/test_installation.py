"""einc runs when it is installed, away from the checkout. The slow tests fetch packages with pip."""

import shutil
import sys
import tomllib

import pytest

from tests.support.isolation import ROOT, finish, start

FOLDERS = ("einc", "grammar", "backends")

SCRIPT = """
import numpy as np, einc
x = np.arange(6).reshape(2, 3)
print(einc.rearrange(x, "a b -> (b a)").tolist(), einc.stats().launches, einc.__file__, sep="\\n")
"""


def run(*command, cwd, **variables):
    return finish(start(*command, cwd=cwd, PYTHONPATH="", **variables), quiet=False)


@pytest.fixture
def source(tmp_path):
    """A copy of the project, so that building leaves nothing in the checkout."""
    folder = tmp_path / "source"
    for name in FOLDERS:
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    return folder


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("venv")
    run(sys.executable, "-m", "venv", folder, cwd=folder)
    return folder / "bin"


def from_wheel(source, pip):
    run(pip, "wheel", "--no-deps", "--wheel-dir", source.parent, source, cwd=source.parent)
    return list(source.parent.glob("einc-*.whl"))


def from_git(source, pip):
    git = "git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Add the project"]):
        run(*git, *arguments, cwd=source)
    return [f"git+{source.as_uri()}"]


def editable(source, pip):
    return ["--editable", source]


def test_every_package_is_listed():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = {path.parent.relative_to(ROOT) for name in FOLDERS for path in (ROOT / name).rglob("*.py")}
    assert {name.removeprefix("einc.") for name in listed} == {".".join(f.parts).removeprefix("einc.") for f in folders}


@pytest.mark.slow
@pytest.mark.parametrize("requirement", [from_wheel, from_git, editable])
def test_an_installed_copy_runs(requirement, source, programs, tmp_path):
    pip, elsewhere = programs / "pip", tmp_path / "elsewhere"
    elsewhere.mkdir()
    run(pip, "uninstall", "--yes", "einc", cwd=elsewhere)
    run(pip, "install", *requirement(source, pip), cwd=elsewhere)
    if requirement is not editable:
        shutil.rmtree(source)

    values, launches, origin = run(programs / "python", "-c", SCRIPT, cwd=elsewhere, EINC_JIT="always").splitlines()
    assert (values, launches) == ("[0, 3, 1, 4, 2, 5]", "1")
    assert origin.startswith(str(source if requirement is editable else programs.parent))
    explain = programs / "einc", "explain", "a b -> (b a)", "--shape", "64,48"
    assert "kernel" in run(*explain, cwd=elsewhere)
    assert ".entry" in run(*explain, "--target", "cuda", "--emit", "ptx", cwd=elsewhere)
