"""Arguments that several commands share, read as people type them."""

import argparse
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..api.copies import numpy_dtype
from ..api.lowering import Spec
from ..api.ops import Op
from ..errors import EinopsError, EinopsValueError, brief
from ..ir.types import DTYPES, Shape

_INTEGER = r"[-+]?[0-9][0-9_]{0,30}"

_ALIASES = {"fp16": "f16", "fp32": "f32", "fp64": "f64", "bfloat": "bf16", "boolean": "bool"}

#: Names that NumPy lacks, or has for a type twice as wide.
_TORCH_NAMES = {"torch.float": "f32", "torch.int": "i32", "torch.cfloat": "c64"}

#: For each option whose value people type as several words: what a further word looks like.
_NUMBERS = r"[-\d\s,x()\[\]]*\d[-\d\s,x()\[\]]*"
_CONTINUATIONS = {"--shape": _NUMBERS, "--strides": _NUMBERS, "--size": r"\w+=\d+,?"}


def rejoined(words: Sequence[str]) -> list[str]:
    """`--shape 2, 3` and `-s p=2 q=3` as one word each. So too `--strides -1,4`, which argparse takes for an option."""
    joined: list[str] = []
    for word in words:
        option, _, value = joined[-1].partition("=") if joined else ("", "", "")
        option = "--size" if option == "-s" else option
        if option in _CONTINUATIONS and re.fullmatch(_CONTINUATIONS[option], word):
            joined[-1] = f"{option}={value} {word}"
        else:
            joined.append(word)
    return joined


def integers(text: str) -> Shape:
    """`2,3,4`, `2x3x4`, `(2, 3, 4)`, `[2 3 4]` or `torch.Size([2, 3, 4])`."""
    inside = text.strip().removeprefix("torch.Size").strip()
    while inside[:1] + inside[-1:] in ("()", "[]"):
        inside = inside[1:-1].strip()
    parts = re.split(r"\s*[,xX*\N{MULTIPLICATION SIGN}]\s*|\s+", inside.removesuffix(",").strip()) if inside else []
    if not all(re.fullmatch(_INTEGER, part) for part in parts):
        raise argparse.ArgumentTypeError(
            f"{brief(text.strip())!r} is not a list of whole numbers, such as 2,3,4 or 2x3x4"
        )
    return tuple(int(part.replace("_", "")) for part in parts)


def dtype(text: str) -> np.dtype[Any]:
    """The IR's names, which count bits (`f32`, `u8`), or NumPy's (`float32`, `uint8`, `>f4`)."""
    name = _TORCH_NAMES.get(text.strip()) or re.sub(r"^(np|numpy|torch|jnp)\.", "", text.strip())
    short = _ALIASES.get(name.lower(), name.lower())
    if short in DTYPES:
        return DTYPES[short].numpy
    try:
        return numpy_dtype(name.lower() if name.isalnum() and len(name) > 3 else name)
    except EinopsError:
        raise argparse.ArgumentTypeError(f"{brief(text)!r} is not a dtype. Try {', '.join(DTYPES)}.") from None


def _sizes(text: str) -> list[tuple[str, int]]:
    pairs = re.findall(entry := rf"(\w+)\s*=\s*({_INTEGER})", text)
    if not pairs or re.sub(entry, "", text).strip(", "):
        raise argparse.ArgumentTypeError(f"{brief(text)!r} is not NAME=LENGTH, such as p=16 or p=16,q=16")
    return [(name, int(size.replace("_", ""))) for name, size in pairs]


def add_pattern(parser: argparse.ArgumentParser, alternative: str = "") -> None:
    parser.add_argument("pattern", help='such as "b c h w -> b h w c", in quotes' + alternative)
    parser.add_argument("--op", default="rearrange", help="rearrange (the default), repeat, or a reduction such as max")
    sizes = "the length of an axis; repeat it, or write p=16,q=16"
    parser.add_argument("-s", "--size", type=_sizes, action="append", default=[], metavar="NAME=N", help=sizes)


def add_spec(parser: argparse.ArgumentParser, *, required: bool = True) -> None:
    parser.add_argument("--shape", type=integers, required=required, help="the input's shape: 2,3,4 or 2x3x4")
    parser.add_argument("--dtype", type=dtype, help="such as f32, float32 or uint8 (default: f32)")
    parser.add_argument("--strides", type=integers, help="in elements (default: C order)")


def add_target(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--target", default="cpu", help="cpu (the default), cuda, or a backend that `einc info` lists")


def op_of(arguments: argparse.Namespace) -> Op:
    sizes: dict[str, int] = {}
    for name, size in (pair for pairs in arguments.size for pair in pairs):
        if sizes.setdefault(name, size) != size:
            raise EinopsValueError(f"{name} is given two lengths, {sizes[name]} and {size}")
    return Op(arguments.pattern, arguments.op, sizes)


def spec_of(arguments: argparse.Namespace) -> Spec:
    return Spec(arguments.shape, "float32" if arguments.dtype is None else arguments.dtype, arguments.strides)
