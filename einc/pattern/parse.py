"""Pattern text to syntax trees, and syntax errors that say what to write instead."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from ..errors import EinopsError, EinopsTypeError, EinopsValueError, Span, brief, pointed
from ..ir.parsers import parser
from ..ir.patterns import ELLIPSIS, Axis, Pattern, Side, side_from_tree
from ..limits import MAX_AXES, MAX_PATTERN_LENGTH

_WORD = re.compile(r"[\w.…*]+")


@lru_cache(maxsize=512)
def parse_pattern(text: str) -> Pattern:
    """`inputs -> output`."""
    *inputs, output = (checked_side(side_from_tree(side, text), text) for side in _parse(text, "pattern").children)
    return Pattern(text, tuple(inputs), output)


@lru_cache(maxsize=256)
def parse_side(text: str) -> Pattern:
    """The dimensions of one array, as the only input of a pattern with no output."""
    return Pattern(text, (checked_side(side_from_tree(_parse(text, "side"), text), text),), Side(()))


@lru_cache(maxsize=256)
def parse_packing(text: str) -> tuple[Axis, ...]:
    """The names and the `*` of a pattern for `pack` or `unpack`."""
    axes = tuple(Axis(str(token), (token.start_pos, token.end_pos)) for token in _parse(text, "packing").children)
    _check_names([axis for axis in axes if axis.name != "*"], text)
    return axes


def require_text(pattern: object) -> None:
    """Call this before a parse function, whose cache would fail on an unhashable argument."""
    if not isinstance(pattern, str):
        advice = ". The array comes first, and then the pattern." if hasattr(pattern, "shape") else ""
        raise EinopsTypeError(
            f"a pattern is a string such as 'b c h w -> b h w c', not {type(pattern).__name__}{advice}"
        )


def _parse(text: str, start: str) -> Any:
    if len(text) > MAX_PATTERN_LENGTH:
        raise EinopsError(f"the pattern has {len(text)} characters, and the limit is {MAX_PATTERN_LENGTH}")
    grammar = parser("pattern.lark", "pattern", "side", "packing", has_keywords=False)
    from lark import UnexpectedInput, UnexpectedToken

    try:
        return grammar.parse(text, start=start)
    except UnexpectedInput as error:
        ended = isinstance(error, UnexpectedToken) and error.token.type == "$END"
        position = len(text) if ended else error.pos_in_stream or 0
    # Raised out here, it has no context. Dask pickles an error with its context, and lark's errors do not pickle.
    headline, span, advice = _diagnose(text, position, start)
    kind = EinopsValueError if start == "pattern" and text.count("->") != 1 else EinopsError
    raise kind(pointed(headline, text, [span], advice))


def _diagnose(text: str, position: int, start: str) -> tuple[str, Span, str]:
    """A headline, a span and some advice for a parse that stopped at `position`."""
    before, rest, here = text[:position], text[position:], (position, position + 1)
    opening = before.rfind("(") if before.rfind("(") > before.rfind(")") else None
    word = _WORD.match(rest)
    if start == "packing":
        span = (position, position + (word.end() if word else 1))
        return f"Invalid axis name {brief(text[slice(*span)])}", span, "Use names and one *, with spaces between them."
    if word:
        span, found = (position, position + word.end()), word.group()
        if "*" in found:
            return "Unknown character '*'", span, "Write (a b) for a product of axes, or ... for any number of axes."
        if "." in found.replace(ELLIPSIS, ""):
            return "dots are allowed only in an ellipsis", span, "An ellipsis is exactly three dots: ..."
        return (
            f"Invalid axis identifier: {brief(found)}",
            span,
            "Put a space between axes. A name starts with a letter.",
        )
    if opening is not None and rest.startswith("("):
        return "brackets inside brackets are not allowed", here, "Write one flat group: (a (b c)) is (a b c)."
    if opening is not None and (not rest or rest.startswith((",", "->"))):
        return (
            "this bracket is never closed",
            (opening, opening + 1),
            "Add ) after its last axis, with no commas inside.",
        )
    if rest.startswith(")"):
        return "this bracket closes nothing", here, "Add ( before the first axis of the group."
    if not rest:
        return "the pattern has no '->'", here, "Write the input's axes, an arrow, then the result's: 'a b -> b a'."
    if rest.startswith("->"):
        advice = "A pattern has exactly one." if start == "pattern" else "This pattern describes only one array."
        return "unexpected '->'", (position, position + 2), advice
    if rest.startswith("-1"):
        return (
            "Unknown character '-'",
            (position, position + 2),
            "Write (a b) to merge axes, or (...) to merge the rest.",
        )
    if rest[0] in "[]{}":
        return f"Unknown character {rest[0]!r}", here, "Group axes with round brackets."
    arrow_like = rest[0] in "-=<>→⟶\N{EN DASH}\N{EM DASH}"
    advice = "The arrow is written ->, with no space inside." if arrow_like else "Separate axes with spaces."
    return f"Unknown character {rest[0]!r}", here, advice


def checked_side(side: Side, text: str) -> Side:
    if len(side.groups) > MAX_AXES:
        raise EinopsError(f"the pattern has {len(side.groups)} dimensions on one side, and the limit is {MAX_AXES}")
    _check_names(side.axes, text)
    ellipses = [axis.span for axis in side.axes if axis.name == ELLIPSIS]
    if len(ellipses) > 1:
        raise EinopsError(
            pointed("only one ellipsis is allowed for each array", text, ellipses, "Name the other axes.")
        )
    return side


def _check_names(axes: Iterable[Axis], text: str) -> None:
    for number, axis in enumerate(axes):
        name = axis.name
        if number == MAX_AXES:
            raise EinopsError(pointed(f"the pattern has more axes than the limit of {MAX_AXES}", text, [axis.span]))
        if name in (ELLIPSIS, "_") or name.isdecimal():
            continue
        if not name.isidentifier() or "_" in (name[0], name[-1]):
            advice = "A name is a Python identifier that neither starts nor ends with an underscore."
            raise EinopsError(pointed(f"Invalid axis identifier: {brief(name)}", text, [axis.span], advice))
