"""Builds the lark parser for a grammar file. lark is slow to import, so this waits for first use."""

from functools import cache
from typing import TYPE_CHECKING

from ..locks import preparing

if TYPE_CHECKING:
    from lark import Lark


@cache
def parser(grammar: str, *starts: str, has_keywords: bool = True) -> "Lark":
    """Where a keyword may also be a name, each state needs a lexer of its own, which takes a millisecond to make."""
    with preparing:
        from pkgutil import get_data  # lark loads this anyway, and not `importlib.resources`

        from lark import Lark

        text = get_data("einc.grammar", grammar)
        assert text, "the grammars are installed with the package"
        return Lark(text.decode(), parser="lalr", lexer="contextual" if has_keywords else "basic", start=list(starts))
