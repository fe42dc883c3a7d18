"""Which temporaries are computed in the buffer that would start as their copy."""

import numpy as np
import pytest

from einc.backends import reference
from einc.ir.reader import from_text
from einc.passes.overwrites import without_copies_of_temporaries
from einc.runtime.executable import Executable


def step(target, source, op="", count=4):
    """`target[:count] = op(source[:count])`"""
    result = f"%1 = map {op} %0 : i64\n store i64 %{target}[i], %1" if op else f"store i64 %{target}[i], %0"
    return f"parallel (i < {count}) {{\n %0 = load i64 %{source}[i]\n {result}\n }}"


FILL, OTHER = step("a", "x", "negative"), step("other", "x", "square")


@pytest.mark.parametrize(
    ("steps", "kept"),
    [
        pytest.param(
            [FILL, step("b", "a"), step("b", "a", "square", 2), step("out", "b"), step("out", "x", "", 1), OTHER],
            [],
            id="a chain of updates",
        ),
        pytest.param(
            [FILL, step("b", "a"), step("b", "x", "", 2), step("other", "a", "square"), step("out", "b", "square")],
            ["a", "b"],
            id="read after its copy changes",
        ),
        pytest.param(
            [FILL, step("b", "a"), step("out", "b"), step("out", "x", "", 2), step("other", "a", "square")],
            ["a"],
            id="read after the copy of its copy changes",
        ),
        pytest.param(
            [FILL, step("b", "x", "square"), step("b", "a"), step("out", "b", "square"), OTHER],
            ["a", "b"],
            id="copied over what was written meanwhile",
        ),
        pytest.param(
            [FILL, step("b", "a", "", 2), step("out", "b", "square", 2), OTHER], ["a", "b"], id="copied in part"
        ),
    ],
)
def test_a_temporary_keeps_its_buffer_only_if_it_must(steps, kept):
    roles = {"x": "input", "out": "output", "other": "output", "a": "temporary", "b": "temporary"}
    buffers = (f"{role} %{name} : i64[4]" for name, role in roles.items())
    before = from_text("\n".join(["kernel {", *buffers, *steps, "return %out, %other", "}"]))
    after = without_copies_of_temporaries(before)
    assert [buffer.name for buffer in after.temporaries] == kept
    expected, found = (
        Executable(program, reference.load).run([np.arange(2, 6)], list(np.zeros((2, 4), np.int64)))
        for program in (before, after)
    )
    np.testing.assert_array_equal(found, expected)
