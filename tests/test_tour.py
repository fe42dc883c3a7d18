"""The architecture tour's op, pass and backend work when they are added to a copy of the tree as it says."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]

SCRIPT = """
import einc, einc.cli
x = einc.tensor([-1.0, 3.0, 7.0])
assert einc.xp.relu6(x).tolist() == [0, 3, 6] and einc.stats().launches
assert einc.grad(lambda x: einc.xp.relu6(x).sum())(x).tolist() == [0, 1, 0]
assert "relu6" in einc.jit(einc.xp.relu6).lower(x).text("kernel")
assert einc.jit(einc.xp.relu6).lower(x, target="cuda").text("ptx")
assert "negative" not in einc.jit(lambda x: -(-x) + x).lower(x).text("kernel")
assert not einc.cli.main(["explain", "h w -> (w h)", "--shape", "64,64", "--target", "plain", "--emit", "asm"])
"""


def test_an_op_a_pass_and_a_backend(tmp_path):
    for name in ("einc", "grammar", "backends"):
        shutil.copytree(ROOT / name, tmp_path / name)
    tour = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    row, function, step, target = re.findall(r"(?ms)^```(?:text|py)\n(.*?)^```", tour)

    def insert(name, place, text):
        edited, count = re.subn(place, lambda _: text, (tmp_path / name).read_text(encoding="utf-8"))
        assert count == 1, place
        (tmp_path / name).write_text(edited, encoding="utf-8")

    insert("einc/ir/scalars/arithmetic.py", r"(?<=\nROWS = \()", row)
    insert("einc/xp/elementwise.py", r"\Z", function)
    insert("einc/xp/__init__.py", r"\Z", "from .elementwise import relu6\n")
    (tmp_path / "einc/passes/cancel_negations.py").write_text(step, encoding="utf-8")
    insert("einc/passes/pipeline.py", r"(?=from \.form_kernels)", "from .cancel_negations import cancel_negations\n")
    insert("einc/passes/pipeline.py", r'(?=Pass\("form-kernels")', re.findall(r"`(Pass\(.*?\))`", tour)[0] + ",")
    (tmp_path / "backends/plain.py").write_text(target, encoding="utf-8")
    insert("einc/runtime/registry.py", r"(?<=\nTARGETS = \()", '"plain", ')

    environment = os.environ | {"PYTHONPATH": str(tmp_path), "EINC_JIT": "always"}
    subprocess.run([sys.executable, "-c", SCRIPT], cwd=tmp_path, env=environment, check=True)
