"""Which tests run by default, and which must run in CI."""

import os

import pytest


def slow(*values):
    """A set of parameters that runs only under `--slow`."""
    return pytest.param(*values, marks=pytest.mark.slow)


def seeds(quick, count):
    """The numbers below `count`, of which only those below `quick` run by default."""
    return [*range(quick), *map(slow, range(quick, count))]


def missing(reason):
    """Skip for want of a tool, except in CI, which must have every one."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
