"""Show what a pattern compiles to: a view or a kernel, why, and the IR of each stage."""

import argparse
import json
import sys

from ..api.explanation import READABLE_STAGES, Explanation
from ..api.files import path_from, replacing
from ..api.page.markup import document
from . import arguments as shared
from .terminal import print_code, print_rows

#: As a path, the second leads to whatever file the shell has opened, which must not be replaced.
_STANDARD_OUTPUT = ("-", "/dev/stdout")


def configure(parser: argparse.ArgumentParser) -> None:
    shared.add_pattern(parser)
    shared.add_spec(parser)
    shared.add_target(parser)
    stages = (*READABLE_STAGES, "llvm", "asm", "ptx", "all")
    parser.add_argument("--emit", choices=stages, help="print one stage alone, to pipe it; or the summary and all")
    parser.add_argument("--json", action="store_true", help="print the summary and the stages as JSON")
    parser.add_argument("--html", metavar="FILE", help='also write a page with a picture; "-" prints the page alone')


def run(arguments: argparse.Namespace) -> None:
    op, spec = shared.op_of(arguments), shared.spec_of(arguments)
    explanation = Explanation(*op._solve(spec, arguments.target), arguments.target)
    lowered, emit = explanation._lowered, arguments.emit
    stages = lowered.stages if emit == "all" else [emit] if emit else explanation._readable
    texts = {stage: lowered.text(stage) for stage in stages}
    if arguments.html is not None:
        page = document(explanation._solved, explanation._summary(), {s: lowered.text(s) for s in lowered.stages})
        if arguments.html in _STANDARD_OUTPUT:
            sys.stdout.buffer.write(page.encode())
            return
        with replacing(path_from(arguments.html)) as partial:
            partial.write_text(page, encoding="utf-8")
    if arguments.json:
        print(json.dumps(explanation._facts() | {"stages": texts}, indent=2))
    elif emit in texts:
        print_code(texts[emit])
    else:
        print_rows(explanation._summary())
        for stage, text in texts.items():
            print_code("\n" + ("" if stage in READABLE_STAGES else f"// {stage}\n") + text)
