"""The C header of an exported program. Nothing that a user wrote gets into it but as an identifier or in a comment."""

import re
import textwrap

from .. import __version__
from ..api.trees import paths
from ..ir.types import Buffer, DType, dense_strides
from ..runtime.registry import ObjectFile, Status
from .routine import Routine

#: The keywords of C and C++, the macros that compilers predefine, and what the object itself calls.
_TAKEN = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char class co_await co_return co_yield compl
    concept const const_cast consteval constexpr constinit continue decltype default delete do double dynamic_cast else
    enum explicit export extern false float for friend goto if inline int long mutable namespace new noexcept not not_eq
    nullptr operator or or_eq private protected public register reinterpret_cast requires restrict return short signed
    sizeof static static_assert static_cast std struct switch template this thread_local throw true try typedef typeid
    typename typeof typeof_unqual union unsigned using virtual void volatile while xor xor_eq
    linux unix main malloc free memcpy memmove memset
"""

#: Names that cannot start so, and those that <stdint.h> and this header may define.
_RESERVED = re.compile(r"[0-9_].*|.*_t|EINC_.*|[A-Z0-9_]+_(MIN|MAX|WIDTH|C)|")

_C_TYPES = {"bool": "uint8_t", "f16": "uint16_t", "bf16": "uint16_t", "f32": "float", "f64": "double"}


def symbol_for(name: str) -> str:
    """A file's name as an identifier of C, C++ and PTX: `max-pool` gives `max_pool`, and `2x2` gives `einc_2x2`."""
    symbol = re.sub(r"[^A-Za-z0-9_]", lambda found: "_" if found[0].isascii() else f"u{ord(found[0]):x}", name)
    return f"einc_{symbol}" if symbol in _TAKEN.split() or _RESERVED.fullmatch(symbol) else symbol


def header_for(routine: Routine, title: str, symbol: str, code: ObjectFile) -> str:
    inputs, outputs = routine.inputs, routine.parameters[len(routine.inputs) :]
    names = [f"in{number}" for number in range(len(inputs))] + [f"out{number}" for number in range(len(outputs))]
    returned = dict(zip(routine.program.outputs, paths(routine.results, "result")))
    labels = [*routine.labels, *(returned[output] for output in outputs)]
    rows = [
        f"  {name:<5} {_layout(buffer)}: {label}" + ", changed in place" * routine.is_changed(buffer)
        for name, buffer, label in zip(names, routine.parameters, labels)
    ]
    needs = f"It needs {code.triple} and a CPU with the instructions of {code.cpu}"
    needs += f": {' '.join(code.features)}." if code.features else "."
    comment = [
        f"Written by einc {__version__}" + (f" for: {title}" if title else "."),
        "",
        *rows,
        "",
        "Each pointer is that of element [0, ..., 0]. An array that is written must overlap no other.",
        "The function runs on the calling thread, keeps no state, and returns EINC_OK or an error.",
        "",
        *textwrap.wrap(f"{needs} To export for another CPU, set EINC_CPU.", 100, break_on_hyphens=False),
    ]
    parameters = [
        _declared(name, buffer, buffer in routine.program.outputs) for name, buffer in zip(names, routine.parameters)
    ]
    lines = [
        "/*",
        *(f" * {_as_comment(line)}".rstrip() for line in comment),
        " */",
        f"#ifndef EINC_{symbol}_H",
        f"#define EINC_{symbol}_H",
        "",
        "#include <stdint.h>",
        "",
        *(f"#define EINC_{status.name} {status.value}" for status in Status),
        "",
        "#ifdef __cplusplus",
        'extern "C"',
        "#endif",
        f"int32_t {symbol}({', '.join(parameters) or 'void'});",
        "",
        "#endif",
    ]
    return "\n".join(lines) + "\n"


def _as_comment(text: str) -> str:
    """Escape all that could end a comment or its line, trigraphs included, or that depends on an encoding."""
    return re.sub(r"[^ -~]|[*?\\]", lambda found: f"<U+{ord(found[0]):04X}>", text)


def _layout(buffer: Buffer) -> str:
    shape, strides, dtype = buffer.type.shape, buffer.strides, buffer.type.dtype
    start = f"{shape[0]} pointers, each to " if buffer.listed else ""
    shape, strides = shape[buffer.listed :], strides[buffer.listed :]
    order = "in C order" if strides == dense_strides(shape, dtype.itemsize) else f"with byte strides {list(strides)}"
    return f"{start}{dtype}{list(shape)} {order}" + ", bytes swapped" * buffer.swapped


def _c_type(dtype: DType) -> str:
    if dtype.kind in ("int", "uint"):
        return f"{dtype.kind}{8 * dtype.itemsize}_t"
    return _C_TYPES.get(dtype.name, "void")


def _declared(name: str, buffer: Buffer, is_written: bool) -> str:
    return f"{'const ' * (not is_written)}{_c_type(buffer.type.dtype)} *{'const *' * buffer.listed}{name}"
