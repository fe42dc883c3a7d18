"""The embedding examples of docs/examples, each run as its reader would."""

import os
import shutil
import sys
import tomllib

import numpy as np
import pytest

from tests.support.isolation import ROOT, finish, needs, start

from .support import needs_program

EXAMPLES = ROOT / "docs" / "examples"

DEMO = (
    "ListArray(items=[1.0, 4.0, 2.0, 5.0, 3.0, 6.0], shape=(3, 2))\n"
    + "ListArray(items=[-4.0, -2.0, 0.0, -4.0, -2.0, 0.0], shape=(2, 3))\n" * 2
)


def run(*command, cwd, path=()):
    return finish(start(*command, cwd=cwd, PYTHONPATH=os.pathsep.join(map(str, [ROOT, *path]))), quiet=False)


@needs_program("cc")
def test_a_c_program(tmp_path):
    folder = shutil.copytree(EXAMPLES / "from_c", tmp_path / "example")
    commands = (folder / "export.py").read_text().split('"""')[1].splitlines()[2:]
    prelude = f'set -e; python() {{ "{sys.executable}" "$@"; }}; einc() {{ python -m einc "$@" > /dev/null; }}'
    printed = run("sh", "-c", "\n".join([prelude, *commands]), cwd=folder)
    planes = (np.arange(100, 148).reshape(2, 2, 2, 2, 3) - [100, 110, 120]) / 2
    assert np.loadtxt(printed.splitlines()).tolist() == planes.max((1, 3)).reshape(4, 3).T.tolist()


@needs("numba")
@pytest.mark.slow
def test_a_numba_function(tmp_path):
    assert run(sys.executable, EXAMPLES / "from_numba.py", cwd=tmp_path) == "[ 0  5 10 15]\n"


def test_a_package_is_found_through_its_entry_point(tmp_path):
    project = tomllib.loads((EXAMPLES / "einc-lists" / "pyproject.toml").read_text())["project"]
    shutil.copytree(EXAMPLES / "einc-lists" / "einc_lists", tmp_path / "einc_lists")
    (metadata := tmp_path / "einc_lists-1.0.dist-info").mkdir()
    ((group, entries),) = project["entry-points"].items()
    (metadata / "METADATA").write_text(f"Name: {project['name']}\n")
    (metadata / "entry_points.txt").write_text("\n".join([f"[{group}]", *map(" = ".join, entries.items())]))
    assert run(sys.executable, shutil.copy(EXAMPLES / "einc-lists" / "demo.py", tmp_path), cwd=tmp_path) == DEMO


@pytest.mark.slow
def test_the_package_installs_with_pip(tmp_path):
    source, site = shutil.copytree(EXAMPLES / "einc-lists", tmp_path / "source"), tmp_path / "site"
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--target", site, source, cwd=tmp_path)
    assert run(sys.executable, shutil.copy(source / "demo.py", tmp_path), cwd=tmp_path, path=[site]) == DEMO
