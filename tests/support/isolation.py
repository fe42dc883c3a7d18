"""Runs a test in an interpreter of its own, where a crash or a hang fails that test alone."""

import functools
import importlib
import importlib.util
import os
import pickle
import signal
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

#: Only a hang takes this long, even on a busy machine.
TIMEOUT = 300

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and /proc")


def needs(package):
    """Skip where an optional package is missing, except in CI, which must have it."""
    missing = importlib.util.find_spec(package) is None
    return pytest.mark.skipif(missing and not os.environ.get("CI"), reason=f"needs {package}")


def start(*command, cwd=ROOT, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    return subprocess.Popen(
        list(map(str, command)),
        cwd=cwd,
        env=environment | {name: str(value) for name, value in variables.items()},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def finish(process, *, quiet=True):
    """The output of a process that must succeed. A `quiet` one may not even report an ignored exception."""
    try:
        output, errors = process.communicate(timeout=TIMEOUT)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        pytest.fail(f"the process hangs\n{process.communicate()[1]}", pytrace=False)
    if process.returncode or (quiet and errors):
        pytest.fail(f"exit status {process.returncode}\n{output}{errors}", pytrace=False)
    return output


def start_call(function, arguments=None, **variables):
    """Call a function of a test module in a new interpreter, with these environment variables added."""
    call = pickle.dumps((function.__module__, function.__name__, arguments or {})).hex()
    return start(sys.executable, "-X", "faulthandler", "-m", __name__, call, **variables)


def isolated(*, quiet=True, **variables):
    """A decorator for a test whose arguments can be pickled."""

    def decorate(test):
        @functools.wraps(test)
        def run(**arguments):
            finish(start_call(test, arguments, **variables), quiet=quiet)

        return run

    return decorate


if __name__ == "__main__":
    module, name, arguments = pickle.loads(bytes.fromhex(sys.argv[1]))
    function = getattr(importlib.import_module(module), name)
    getattr(function, "__wrapped__", function)(**arguments)
