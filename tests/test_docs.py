"""Every example in the README, the docs and the docstrings runs, and prints what it shows.

A `console` block is run by the shell in an empty folder, and `--regenerate` rewrites its output.
The examples for a GPU run on the CPU where there is none. `test_tour` has those that change einc itself.
Commands that install or test the project, or need a GPU, belong in `sh` blocks, which are not run.
"""

import doctest
import os
import re
import shlex
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import einc
from tests.support.golden import assert_golden
from tests.support.programs import passes

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def having(text, paths):
    found = [path for path in paths if text in path.read_text(encoding="utf-8")]
    return pytest.mark.parametrize("path", found, ids=lambda path: path.relative_to(ROOT).as_posix())


@having("```python", PAGES)
def test_python_examples(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, names = path.read_text(encoding="utf-8"), {"einc": einc, "np": np}
    with einc.config():
        for block in re.finditer(r"(?ms)^```python\n(.*?)^```", text):
            if not block[1].startswith(">>>"):
                exec(block[1], names)
                continue
            test = doctest.DocTestParser().get_doctest(
                block[1], names, path.name, str(path), text.count("\n", 0, block.start(1))
            )
            assert not doctest.DocTestRunner(verbose=False).run(test, clear_globs=False).failed
            names = test.globs


def test_gpu_examples():
    torch = pytest.importorskip("torch")
    device = '"cuda"' if torch.cuda.is_available() else '"cpu"'
    for block in re.findall(r"(?ms)^```py\n(.*?)^```", (ROOT / "docs/cuda.md").read_text(encoding="utf-8")):
        exec(block.replace('"cuda"', device), {"einc": einc, "torch": torch})


@having("```console", PAGES)
def test_console_examples(path, tmp_path, pytestconfig):
    python = shlex.quote(sys.executable)
    prelude = f'python() {{ {python} "$@"; }}; einc() {{ python -m einc "$@"; }}; exec 2>&1; '
    options = {"shell": True, "cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(ROOT)}, "encoding": "utf-8"}

    def transcript(block):
        commands = re.findall(r"(?m)^\$ (.*)", block[0])
        return "".join(
            f"$ {c}\n{subprocess.run(prelude + c, stdout=subprocess.PIPE, **options).stdout}" for c in commands
        )

    text = re.sub(r"(?ms)(?<=^```console\n).*?(?=^```)", transcript, path.read_text(encoding="utf-8"))
    assert "Traceback" not in text
    assert_golden(path, text, pytestconfig)


@having(">>> ", sorted((ROOT / "einc").rglob("*.py")))
def test_docstring_examples(path):
    module = import_module(".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"))
    outcome = doctest.testmod(module, extraglobs={"einc": einc, "np": np}, verbose=False)
    assert outcome.attempted and not outcome.failed


def test_the_table_of_passes_is_the_pipeline():
    rows = re.findall(
        r"(?m)^\| `([a-z-]+)` \| (pattern|tensor|kernel) \|", (ROOT / "docs" / "ir.md").read_text("utf-8")
    )
    assert rows == [(step.name, step.level) for step in passes()]
