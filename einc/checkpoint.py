"""Nested tensors in safetensors files, which hold no code and which PyTorch reads and writes too.

The format has only flat names, so an entry's name is its keys joined by dots. The nesting is kept beside them, in the
metadata under "einc", as JSON: `{"version": 1, "entries": [[path, kind, name], ...]}`. A step of a path is a dict's
key, or `["list", n]` or `["tuple", n]`.
"""

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from .api.copies import contiguous
from .api.files import path_from, replacing
from .api.shapes import asnumpy
from .errors import EinopsError, EinopsTypeError, EinopsValueError, brief
from .ir.memory import Array
from .ir.types import dtype_of
from .locks import late
from .tensors import Tensor, creation, engines

__all__ = ["load", "save"]

_VERSION = 1

#: Far more nesting than any model has, and far less than Python's stack bears.
_MOST_LEVELS = 100

#: The kinds of entry that have no tensor, and how each is made.
_EMPTY: dict[str, Any] = {"none": type(None), "dict": dict, "list": list, "tuple": tuple}

#: The format's names for the dtypes that a tensor can have.
_READABLE = {"BOOL", "I8", "I16", "I32", "I64", "U8", "U16", "U32", "U64", "BF16", "F16", "F32", "F64", "C64"}


class _Place(NamedTuple):
    """A step into a list or a tuple."""

    kind: str
    number: int


_Step = str | int | _Place
_Path = tuple[_Step, ...]


class _Entry(NamedTuple):
    path: _Path
    #: "tensor", "number" for one of Python's, or a key of `_EMPTY`.
    kind: str
    #: Of its tensor in the file.
    name: str | None


def save(tensors: Mapping[Any, Any], path: str | os.PathLike[str]) -> None:
    """Write a dict of tensors or arrays. The file is replaced whole, or not at all.

        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     einc.checkpoint.save({"layer": {"bias": np.ones(2, "float32")}, "step": 7}, f"{folder}/a.safetensors")
        ...     einc.checkpoint.load(f"{folder}/a.safetensors")
        {'layer': {'bias': tensor([1., 1.])}, 'step': 7}

    Args:
        tensors: May nest dicts, lists and tuples, and hold Python numbers and None. A key is a string or an integer.
    """
    if not isinstance(tensors, Mapping):
        raise EinopsTypeError(f"save takes a dict of tensors and then a path, not a {type(tensors).__name__} first")
    entries, arrays = [], dict[str, Array]()
    for steps, kind, value in _walk(tensors, ()):
        name = None if kind in _EMPTY else _dotted(steps)
        if name is not None:
            while name in arrays or name == "__metadata__":  # as {"a.b": x, "a": {"b": y}} would need
                name += "_"
            arrays[name] = _storable(value, name)
        entries.append(_Entry(steps, kind, name))
    # Hugging Face's loaders refuse metadata that does not name a framework.
    metadata = {"format": "pt", "einc": json.dumps({"version": _VERSION, "entries": entries})}
    with replacing(path_from(path)) as partial:
        try:
            save_file(arrays, str(partial), metadata)
        except SafetensorError as error:
            raise EinopsError(f"{path} could not be written: {error}") from None


def load(
    path: str | os.PathLike[str], *, pick: str | Iterable[str] | None = None, rename: Mapping[str, str] | None = None
) -> dict[Any, Any]:
    """Read a safetensors file as einc tensors, nested as `save` was given them. Other programs' files are flat.

    Args:
        pick: The dotted names to read. "encoder" also stands for every name that starts with "encoder.".
        rename: From such names to new ones, applied after `pick`. The longest match wins. "" stands for no prefix.
    """
    is_several = isinstance(pick, Iterable) and not isinstance(pick, str)
    picked: list[Any] = [] if pick is None else list(pick) if is_several else [pick]
    if not isinstance(rename := {} if rename is None else rename, Mapping):
        raise EinopsTypeError(f"rename must be a dict from old names to new ones, not a {type(rename).__name__}")
    if odd := [name for name in [*picked, *rename, *rename.values()] if not isinstance(name, str)]:
        raise EinopsTypeError(f"names are strings such as 'layers.0', not {brief(repr(odd[0]))}")
    with path_from(path).open("rb") as raw:  # which reports a missing file as Python does
        is_pickle = raw.read(4).startswith((b"PK\x03\x04", b"\x80\x02\x8a\x0a"))
    try:
        with safe_open(path, "numpy") as file:
            entries = _entries(path, (file.metadata() or {}).get("einc"), file.keys())
            is_flat = all(len(entry.path) == 1 for entry in entries)
            entries = _renamed(entries if pick is None else _picked(entries, picked), rename, is_flat)
            return _nested((entry.path, _read(path, file, entry)) for entry in entries)
    except SafetensorError as error:
        reason = "It looks like .npz or torch.save's pickle, which einc never loads." if is_pickle else str(error)
        raise EinopsError(f"{path} is damaged, or not a safetensors file. {reason}") from None


def _key(step: _Step) -> str | int:
    return step.number if isinstance(step, _Place) else step


def _dotted(path: _Path) -> str:
    return ".".join(str(_key(step)) for step in path)


def _walk(value: Any, path: _Path) -> Iterator[tuple[_Path, str, Any]]:
    if len(path) > _MOST_LEVELS:
        raise EinopsValueError(f"{brief(_dotted(path))} lies over {_MOST_LEVELS} levels deep. Does it contain itself?")
    kind = "dict" if isinstance(value, Mapping) else "list" if isinstance(value, list) else "tuple"
    if not isinstance(value, (Mapping, list, tuple)):
        yield path, "none" if value is None else "number" if type(value) in (bool, int, float) else "tensor", value
    elif path and not value:
        yield path, kind, None
    elif isinstance(value, Mapping):
        for key, child in value.items():
            if not isinstance(key, (str, int)):
                raise EinopsTypeError(f"a checkpoint's keys are strings or integers, not {brief(repr(key))}")
            yield from _walk(child, (*path, key))
    else:
        for number, child in enumerate(value):
            yield from _walk(child, (*path, _Place(kind, number)))


def _storable(value: Any, name: str) -> Array:
    if type(value) is int and not -(2**63) <= value < 2**64:
        raise EinopsValueError(f"{name!r} is {brief(value)}, which does not fit in 64 bits")
    try:
        if isinstance(value, Tensor):
            array = engines.read(value, "a checkpoint")
        else:
            array = np.asarray(value) if type(value) in (bool, int, float) else asnumpy(value)
    except EinopsTypeError:
        raise EinopsTypeError(
            f"{name!r} is a {type(value).__name__}, but a checkpoint holds arrays and real numbers"
        ) from None
    except Exception as error:  # such as PyTorch's, for a sparse tensor
        error.add_note(f"This is the entry {name!r} of the checkpoint.")
        raise
    dtype = array.dtype.newbyteorder("=")
    if dtype_of(dtype).kind == "bits" or dtype == np.complex128 or np.ma.is_masked(value):
        what = "a mask" if np.ma.is_masked(value) else f"the dtype {dtype}"
        raise EinopsTypeError(f"{name!r} has {what}, which a checkpoint cannot store")
    dense: Array = contiguous(np.asarray(array), dtype=dtype)  # the library would write a view's raw memory
    return dense


def _entries(path: object, record: str | None, names: list[str]) -> list[_Entry]:
    """Those of the metadata, and then the tensors that it does not list."""
    try:
        layout: Any = json.loads(record) if record else {"version": _VERSION, "entries": []}
        if layout["version"] > _VERSION:
            raise EinopsError(
                f"{path} was saved in format {brief(layout['version'])} by a newer einc. Upgrade to load it."
            )
        entries = [
            _Entry(tuple(step if isinstance(step, (str, int)) else _Place(*step) for step in steps), kind, name)
            for steps, kind, name in layout["entries"]
        ]
        listed = {entry.name for entry in set(entries) if entry.kind not in _EMPTY}
        if not listed <= set(names) or not all(0 < len(entry.path) <= _MOST_LEVELS for entry in entries):
            raise ValueError
    except (KeyError, RecursionError, TypeError, ValueError):
        raise _mismatch(path) from None
    return entries + [_Entry((name,), "tensor", name) for name in names if name not in listed]


def _mismatch(path: object) -> EinopsError:
    return EinopsError(f"{path} is damaged: its record of the nesting does not match its tensors")


def _read(path: object, file: Any, entry: _Entry) -> Any:
    if entry.kind in _EMPTY:
        return _EMPTY[entry.kind]()
    if (dtype := file.get_slice(entry.name).get_dtype()) not in _READABLE:
        raise EinopsTypeError(f"{entry.name!r} has the dtype {dtype}, which no tensor can have. Pick the others.")
    if dtype == "BF16":
        late("ml_dtypes")  # it teaches NumPy the name "bfloat16", which safetensors asks for
    array = file.get_tensor(entry.name)
    if entry.kind == "number" and array.ndim:
        raise _mismatch(path)
    return array.item() if entry.kind == "number" else creation.from_numpy(array)


def _matches(entries: list[_Entry], prefixes: Iterable[str]) -> list[str | None]:
    """For each entry, the longest prefix that names it. A prefix that names nothing is a mistake."""
    names, longest = [_dotted(entry.path) for entry in entries], dict[int, str]()
    under = defaultdict[str, list[int]](list)
    for number, name in enumerate(names):
        for start in accumulate((f"{part}." for part in name.split(".")), initial=""):
            under[start].append(number)
    for prefix in sorted(prefixes, key=len):
        if not (found := under[prefix and prefix.removesuffix(".") + "."]):
            raise EinopsValueError(f"no entry is named {brief(prefix)!r}. There are: {brief(', '.join(names), 400)}")
        longest |= dict.fromkeys(found, prefix)
    return [longest.get(number) for number in range(len(names))]


def _picked(entries: list[_Entry], prefixes: list[str]) -> list[_Entry]:
    return [entry for entry, prefix in zip(entries, _matches(entries, prefixes)) if prefix is not None]


def _renamed(entries: list[_Entry], names: Mapping[str, str], is_flat: bool) -> list[_Entry]:
    # A new name that leads into a container of the file goes there, be that a list or a dict with integers for keys.
    known = {_dotted(entry.path): entry.path for entry in entries}
    known |= {_dotted(path[:end]) + ".": path[:end] for path in known.values() for end in range(1, len(path))}
    numbered = {path[:-1]: path[-1] for path in known.values() if not isinstance(path[-1], str)}
    return [
        entry if old is None else entry._replace(path=_moved(entry.path, old, names[old], known, numbered, is_flat))
        for entry, old in zip(entries, _matches(entries, names))
    ]


def _moved(
    path: _Path, old: str, new: str, known: Mapping[str, _Path], numbered: Mapping[_Path, _Step], is_flat: bool
) -> _Path:
    """Rewrite the steps that `old` names. Dots in `new` nest, unless the file is flat or the key had some."""
    old, new = old.removesuffix("."), new.removesuffix(".")
    if not old:
        return (f"{new}.{path[0]}",) if is_flat and new else (*filter(None, new.split(".")), *path)
    end = next(end for end in range(1, len(path) + 1) if len(_dotted(path[:end])) >= len(old))
    name, last = (new + _dotted(path[:end])[len(old) :]).removeprefix("."), path[end - 1]
    parts = name.split(".")
    starts = [name + ".", name, *(".".join(parts[:count]) + "." for count in range(len(parts) - 1, 0, -1))]
    start = next((start for start in starts if start in known), "")
    container, rest = known.get(start, ()), name[len(start) :]
    middle: _Path = (rest,) if rest and (is_flat or "." in _dotted((last,))) else tuple(filter(None, rest.split(".")))
    # Digits become a step like the others in their container, or failing that like the one that they replace.
    model = numbered.get(container, last if len(middle) == 1 else "")
    if (digits := _dotted(middle[:1])).isdecimal() and not isinstance(model, str):
        middle = (model._replace(number=int(digits)) if isinstance(model, _Place) else int(digits), *middle[1:])
    if not (moved := (*container, *middle, *path[end:])):
        raise EinopsValueError(f"renaming {old!r} leaves an entry with no name")
    return moved


class _Branch(dict[Any, Any]):
    """A container while it is filled, as opposed to an entry that is an empty dict."""

    def __init__(self) -> None:
        self._steps: set[_Step] = set()

    def key_for(self, step: _Step) -> str | int:
        """After a rename, steps of several kinds may lead to one key."""
        self._steps.add(step)
        return _key(step)

    def finished(self, *, is_root: bool = False) -> Any:
        """A list that has lost some of its items becomes a dict, so that the rest keep their numbers."""
        items = {key: value.finished() if isinstance(value, _Branch) else value for key, value in self.items()}
        for kind in () if is_root else ("list", "tuple"):
            if self._steps == {_Place(kind, number) for number in range(len(items))}:
                return _EMPTY[kind](items[number] for number in range(len(items)))
        return items


def _nested(values: Iterable[tuple[_Path, Any]]) -> dict[Any, Any]:
    root = _Branch()
    for path, value in values:
        branch = root
        for step in path[:-1]:
            branch = branch.setdefault(branch.key_for(step), _Branch()) if isinstance(branch, _Branch) else branch
        if not isinstance(branch, _Branch) or (key := branch.key_for(path[-1])) in branch:
            raise EinopsValueError(f"two entries would both be at {_dotted(path)!r}")
        branch[key] = value
    result: dict[Any, Any] = root.finished(is_root=True)
    return result
