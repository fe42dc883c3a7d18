"""Colour for a terminal. Piped output is plain text, and rich is not even imported for it."""

import sys
from collections.abc import Iterable

from ..api.explanation import SUMMARY_STYLES
from ..ir.highlighting import STYLES


def print_code(code: str) -> None:
    _print("", code, STYLES)


def print_rows(rows: Iterable[tuple[str, str]]) -> None:
    """Labels and their values, in two columns."""
    for label, value in rows:
        _print(f"{label:<10} ", value + "\n", SUMMARY_STYLES)


def _print(label: str, text: str, styles: Iterable[tuple[str, str]]) -> None:
    if not sys.stdout.isatty():
        sys.stdout.write(label + text)
        return
    from rich.console import Console
    from rich.text import Text

    coloured = Text(text)
    for expression, style in styles:
        coloured.highlight_regex(expression, style)
    Console(soft_wrap=True).print(Text.assemble((label, "bold"), coloured), end="")
