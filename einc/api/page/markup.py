"""The HTML around the picture. Whatever came from the user passes through `escape`."""

import re
from collections.abc import Mapping, Sequence
from html import escape
from itertools import groupby

from ...ir.highlighting import STYLES
from ..explanation import SUMMARY_STYLES
from ..solved import Solved
from .miniature import MAX_CELLS
from .picture import legend, picture

#: Stages with more lines than this start folded.
_OPEN_LINES = 40

# Every rule sits under one class, so that none reaches the notebook around it. Colours are mixed with the
# inherited colour of the text, so that they follow a light or a dark theme, however the notebook sets it.
_CSS = """
& { font: 14px/1.5 system-ui, sans-serif; text-align: left; max-width: 1500px; }
& * { box-sizing: border-box; }
& .pattern { font: 600 19px/1.4 ui-monospace, Menlo, Consolas, "DejaVu Sans Mono", monospace; overflow-wrap: anywhere; }
& .pattern span { display: inline-block; }
& .label { opacity: .68; font-weight: 400; }
& .facts { display: grid; grid-template-columns: max-content minmax(0, 1fr); gap: 2px 18px; margin: 12px 0 18px; }
& .facts > * { overflow-wrap: anywhere; }
& .panels { display: flex; flex-wrap: wrap; gap: 14px; align-items: flex-start; }
& .picture, & details { border: 1px solid #8884; border-radius: 8px; background: #8888880d; }
& .picture { flex: 0 1 auto; min-width: 0; padding: 16px; }
& .grids { overflow-x: auto; }
& .grids svg { display: block; max-width: max(100%, 520px); height: auto; color: inherit; cursor: default; }
& .legend { width: 0; min-width: 100%; margin-top: 14px; font-size: 13px; opacity: .75; overflow-wrap: anywhere; }
& .stages { flex: 1 1 540px; min-width: 0; display: flex; flex-direction: column; gap: 8px; }
& summary { display: list-item; padding: 6px 12px; cursor: pointer; font-weight: 600; }
& details pre { margin: 0; padding: 0 14px 12px; max-height: 640px; overflow: auto; white-space: pre-wrap; border: 0;
  background: none; color: inherit; font: 12.5px/1.5 ui-monospace, Menlo, Consolas, "DejaVu Sans Mono", monospace;
  text-indent: 8ch hanging each-line; }
& .bold { font-weight: 600; }
& .dim { opacity: .62; }
& .cyan { color: color-mix(in srgb, #00a3b8 70%, currentColor); }
& .magenta { color: color-mix(in srgb, #cf4fd6 70%, currentColor); }
& .green { color: color-mix(in srgb, #23a84a 70%, currentColor); }
& .blue { color: color-mix(in srgb, #3d85ff 75%, currentColor); }
& .yellow { color: color-mix(in srgb, #dd8a00 75%, currentColor); }
"""

#: Pointing at a cell outlines all that hold the same element.
_HOVER = ",".join(f"& svg:has(.e{number}:hover) .e{number} rect" for number in range(MAX_CELLS))

_STYLE = f"{_CSS}{_HOVER} {{ stroke: currentColor; stroke-width: 2; }}\n".replace("&", ".einc-explanation")


def fragment(solved: Solved, summary: Sequence[tuple[str, str]], stages: Mapping[str, str]) -> str:
    """One element, for a notebook's cell. The first row of the summary is the operation and its pattern."""
    (operation, pattern), *rows = summary
    facts = "".join(
        f'<div class="label">{escape(label)}</div><div>{_highlighted(text, SUMMARY_STYLES)}</div>\n'
        for label, text in rows
    )
    sides = " ".join(f"<span>{escape(side)}</span>" for side in re.split(" (?=->)", pattern))  # where a line may break
    if 0 in solved.sizes:
        drawing = "There are no elements to draw."
    else:
        drawing = f'<div class="grids">{picture(solved)}</div><div class="legend">{escape(legend(solved))}</div>'
    return (
        f'<div class="einc-explanation tex2jax_ignore mathjax_ignore">\n<style>{_STYLE}</style>\n'
        f'<div class="pattern"><span class="label">{escape(operation)}</span> {sides}</div>\n'
        f'<div class="facts">\n{facts}</div>\n<div class="panels">\n<div class="picture">\n{drawing}</div>\n'
        f'<div class="stages">\n{"".join(map(_stage, stages, stages.values()))}</div>\n</div>\n</div>\n'
    )


def document(solved: Solved, summary: Sequence[tuple[str, str]], stages: Mapping[str, str]) -> str:
    """A whole page, light or dark as the reader's system is."""
    return (
        '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f'<meta name="color-scheme" content="light dark">\n<title>{escape(": ".join(summary[0]))}</title>\n</head>\n'
        f'<body style="margin: 24px">\n{fragment(solved, summary, stages)}</body>\n</html>\n'
    )


def _stage(name: str, text: str) -> str:
    lines = len(text.splitlines())
    opening, note = ("<details open>", "") if lines <= _OPEN_LINES else ("<details>", f"{lines} lines")
    heading = f'<summary>{escape(name)} <span class="label">{note}</span></summary>'
    return f"{opening}{heading}<pre>{_highlighted(text.rstrip(), STYLES)}</pre></details>\n"


def _highlighted(text: str, rules: Sequence[tuple[str, str]]) -> str:
    styles = [""] * len(text)
    for expression, style in rules:
        for match in re.finditer(expression, text):
            styles[match.start() : match.end()] = [style] * len(match[0])
    pieces = []
    for style, run in groupby(zip(styles, text), key=lambda pair: pair[0]):
        piece = escape("".join(character for _, character in run))
        pieces.append(f'<span class="{style}">{piece}</span>' if style else piece)
    return "".join(pieces)
