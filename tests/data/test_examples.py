"""The training examples run as a user would run them."""

import re
import runpy
import sys

import pytest

import einc
from tests.support.isolation import ROOT, finish, needs, start

EXAMPLES = ROOT / "docs" / "examples"


def test_linear_regression_finds_the_plane(capsys):
    runpy.run_path(str(EXAMPLES / "linear_regression.py"))
    assert capsys.readouterr().out.endswith("weights 2.00 -3.00 0.50 bias 4.00\n")


@pytest.mark.slow
@needs("sklearn")
def test_the_mixer_resumes_exactly_and_reads_95_digits_in_100(tmp_path):
    def train(epochs, name):
        command = sys.executable, EXAMPLES / "digits.py", "--epochs", epochs, "--checkpoint", tmp_path / name
        return finish(start(*command, PYTHONPATH=ROOT, OPENBLAS_NUM_THREADS=1))

    def weights(name):
        return {key: x.tolist() for key, x in einc.checkpoint.load(tmp_path / name)["model"].items()}

    unbroken, stopped, resumed = train(10, "a"), train(4, "b"), train(10, "b")
    assert "Resuming" not in stopped and "Resuming after epoch 4" in resumed and "Epoch 10" in resumed
    assert weights("a") == weights("b")
    assert float(re.search(r"360 held-out digits: ([\d.]+)%", unbroken)[1]) >= 95
