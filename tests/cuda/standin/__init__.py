"""A GPU made of parts that need none: `libcuda.c` is the driver, and the SIMT interpreter runs what it launches.

`libraries` has the array libraries that live on it.
"""

import ctypes
import shutil
import subprocess
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from tests.support.marks import missing

from ..simt import Region, parse

SOURCE = Path(__file__).with_name("libcuda.c")

#: The devices, by what is special about each.
NEW, NO_POOLS, SPARE, TOO_OLD = range(4)

_LAUNCH_FAILED = 719
_LONGEST_TABLE = 64

_Callback = ctypes.CFUNCTYPE(c_int, c_char_p, c_char_p, c_uint, c_uint, c_uint, c_void_p, POINTER(c_void_p))
_CONTROLS = {
    "on_launch": (None, [_Callback]),
    "fault": (None, [c_char_p]),
    "finish": (None, []),
    "current_device": (c_int, []),
    "stream": (c_void_p, [c_int]),
    "set_stream": (None, [c_void_p, c_int, c_int]),
    "order": (None, [c_int, c_void_p, c_void_p]),
    "allocate": (c_uint64, [c_int, c_size_t]),
    "adopt": (None, [c_int, c_uint64, c_size_t]),
    "disown": (None, []),
    "release": (c_int, [c_int, c_void_p, c_uint64]),
    "touch": (c_int, [c_int, c_void_p, c_uint64, c_int]),
    "find": (c_int, [c_uint64, POINTER(c_uint64)]),
}

_parse = lru_cache(maxsize=64)(parse)


def run_compiler(*arguments):
    compiler = shutil.which("cc") or shutil.which("gcc") or shutil.which("clang") or missing("there is no C compiler")
    result = subprocess.run([compiler, *map(str, arguments)], capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    return result.stdout


class Launched(NamedTuple):
    entry: str
    device: int
    #: 1 for the default stream.
    stream: int
    ptx: str


class Gpu:
    """Each function `standin_name` of the C file is the method `name`."""

    def __init__(self, folder):
        self.path = str(folder / "libcuda-standin.so")
        # With -Bsymbolic it keeps to its own functions, even beside a real driver.
        run_compiler("-shared", "-fPIC", "-pthread", "-Wall", "-Wl,-Bsymbolic", "-o", self.path, SOURCE)
        self.library = ctypes.CDLL(self.path)
        for name, (result, parameters) in _CONTROLS.items():
            function = self.library[f"standin_{name}"]
            function.restype, function.argtypes = result, parameters
            setattr(self, name, function)
        self.launches, self._errors, self._streams = [], [], set()
        #: Launches succeed and do nothing.
        self.is_broken = False
        self._callback = _Callback(self._launch)
        self.on_launch(self._callback)

    def variable(self, name):
        return c_int.in_dll(self.library, f"standin_{name}")

    def new_stream(self, device=NEW):
        self._streams.add(stream := self.stream(device))
        return stream

    def faults(self):
        """What has gone wrong since the last call."""
        self.fault(message := ctypes.create_string_buffer(256))
        errors, self._errors = self._errors, []
        return [*filter(None, [message.value.decode()]), *map(repr, errors)]

    def _launch(self, ptx, entry, grid, block, shared_bytes, stream, parameters):
        try:
            device, kernel = self.current_device(), _parse(ptx.decode())[entry.decode()]
            self.launches.append(Launched(kernel.name, device, stream if stream in self._streams else 1, ptx.decode()))
            if self.is_broken:
                return 0
            raw = [ctypes.string_at(parameters[n], size) for n, size in enumerate(kernel.parameter_sizes)]
            values = [int.from_bytes(value, "little") for value in raw]
            regions = self._reachable(values)
            report = kernel.launch(grid, block, values, regions, shared_bytes=shared_bytes)
            statuses = [self.touch(device, stream, region.address, report.wrote(region)) for region in regions]
            return max(statuses)
        except Exception as error:
            self._errors.append(error)
            return _LAUNCH_FAILED

    def _reachable(self, values):
        """The allocations that the arguments point into, directly or through a table of addresses."""
        regions = set(map(self._region, values)) - {None}
        for region in list(regions):
            if region.size % 8 == 0 and region.size <= 8 * _LONGEST_TABLE:
                pieces = set(map(self._region, (c_uint64 * (region.size // 8)).from_address(region.address)))
                regions |= set() if None in pieces else pieces
        return list(regions)

    def _region(self, address):
        bounds = (c_uint64 * 2)()
        return Region(*bounds, writable=True) if self.find(address, bounds) else None
