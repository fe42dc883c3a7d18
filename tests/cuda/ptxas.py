"""Finds NVIDIA's assembler, and holds kernels to it."""

import re
import shutil
import subprocess
from importlib import metadata

from einc.backends import cuda
from tests.support.marks import missing

#: Each GPU, and the text that einc gives it.
TEXTS = {"sm_75": "sm_75", "sm_80": "sm_80", "sm_90": "sm_80", "sm_100": "sm_80"}


def from_wheel(name, *files):
    """The paths of the files with these names in a wheel, if that is installed."""
    return [
        file.locate() for wheel in metadata.distributions(name=name) for file in wheel.files or [] if file.name in files
    ]


def find_ptxas():
    found = shutil.which("ptxas") or next(iter(from_wheel("nvidia-cuda-nvcc", "ptxas", "ptxas.exe")), None)
    return found or missing("ptxas is not on PATH, and the wheel nvidia-cuda-nvcc is not installed")


def check_assembles(ptxas, kernel, gpu, folder, divides=False):
    text, source = cuda.assemble(kernel, TEXTS[gpu]), folder / "kernel.ptx"
    assert f".target {TEXTS[gpu]}\n" in text
    assert not re.findall(r"\.local\b|\bcall\b|\.func\b|\batom\.|\bred\.", text)
    assert divides or not re.findall(r"\b(?:div|rem)\.[su]", text)
    source.write_text(text)
    command = [ptxas, "--verbose", "--warning-as-error", f"--gpu-name={gpu}", "-o", folder / "kernel.cubin", source]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode == 0, result.stderr
    usage = re.findall(r"(\d+) bytes stack frame, (\d+) bytes spill stores, (\d+) bytes spill loads", result.stderr)
    assert usage == [("0", "0", "0")] * len(cuda.launch_plan(kernel).launches), result.stderr
