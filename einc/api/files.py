"""Files that are replaced whole or not at all, and .npy files that are mapped with no unpickling."""

import codecs
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import BinaryIO

import numpy as np

from ..errors import EinopsError, EinopsTypeError, EinopsValueError, IRError, brief
from ..ir.memory import Array
from ..limits import MAX_IR_LENGTH


def path_from(path: str | os.PathLike[str]) -> Path:
    try:
        found = Path(path)
    except TypeError:
        raise EinopsTypeError(f"expected a file's path, not {type(path).__name__}") from None
    if "\0" in str(found):
        raise EinopsValueError("a path cannot hold a null character")
    if os.fspath(path).endswith(("/", os.sep)):  # Path drops it, and a file would get the folder's name
        raise EinopsValueError(f"{path} is a folder. Add the name of a file.")
    return found


def read_ir(file: BinaryIO, name: str) -> str:
    data = file.read(MAX_IR_LENGTH + 1)
    if len(data) > MAX_IR_LENGTH:
        raise IRError(f"{name} is longer than the limit of {MAX_IR_LENGTH >> 20} MiB")
    try:  # PowerShell's `>` writes UTF-16
        return data.decode("utf-16" if data[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8")
    except UnicodeDecodeError as error:
        raise IRError(f"{name} is not text: byte {error.start} is not valid {error.encoding}") from None


@contextmanager
def replacing(destination: Path) -> Iterator[Path]:
    """A new file that takes the destination's place once it is complete and on disk, and otherwise vanishes."""
    if destination.exists() and not destination.is_file():
        raise EinopsError(f"{destination} is not a regular file")
    target = destination.resolve()  # write through a link, as the shell would
    partial = target.with_name(f".einc-{os.urandom(8).hex()}.partial")
    try:
        try:
            partial.touch(0o600 if target.exists() else 0o666, exist_ok=False)
            mode = (target if target.exists() else partial).stat().st_mode
            yield partial
            with partial.open("r+b") as file:  # opened only now, since a writer may have put another in its place
                os.fsync(file.fileno())
            partial.chmod(mode)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(destination)) from None


def map_npy(path: Path) -> Array:
    """The array of a .npy file, mapped read-only."""
    if path.exists() and not path.is_file():
        raise EinopsError(f"{path} is not a regular file, so it cannot be mapped")
    with path.open("rb") as file:
        start = file.read(len(np.lib.format.MAGIC_PREFIX))
    if start != np.lib.format.MAGIC_PREFIX:
        advice = " It is a zip archive, as .npz files are: unzip it first." if start.startswith(b"PK") else ""
        raise EinopsError(f"{path} is not a .npy file.{advice}")
    try:
        array: Array = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, TypeError, OverflowError, SyntaxError, RecursionError, TokenError) as error:
        if "Python objects" in str(error):
            raise EinopsError(f"{path} holds pickled Python objects, which einc never loads") from None
        reason = "it is shorter than its header says" if "mmap length" in str(error) else brief(error, 200)
        raise EinopsError(f"{path} is damaged: {reason}") from None
    return array
