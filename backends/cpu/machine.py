"""The processor that code is generated for, and the sizes of the host's caches."""

import warnings
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from einc.errors import EinopsValueError, brief
from einc.locks import preparing
from einc.runtime import settings

if TYPE_CHECKING:
    from ..llvm.binding import Machine

CACHE_LINE = 64

#: A first-level cache holds about `WAYS` lines whose addresses differ by multiples of `WAY_BYTES`.
WAYS, WAY_BYTES = 8, 4096

#: Shuffles stay within 16 bytes, the width at which they are cheap on SSE, AVX and NEON alike.
CHUNK = 16

_X86, _ARM = "x86_64", "aarch64"
_V2 = "+sse3,+ssse3,+sse4.1,+sse4.2,+popcnt"
_V3 = f"{_V2},+avx,+avx2,+bmi,+bmi2,+f16c,+fma,+lzcnt,+movbe"
_V4 = f"{_V3},+avx512f,+avx512bw,+avx512cd,+avx512dq,+avx512vl"

#: What EINC_CPU may name. LLVM aborts the process on a CPU that it does not know, so nothing else is passed on.
_KNOWN = {
    "x86-64": (_X86, "x86-64", ""),
    "x86-64-v2": (_X86, "x86-64-v2", _V2),
    "x86-64-v3": (_X86, "x86-64-v3", _V3),
    "x86-64-v4": (_X86, "x86-64-v4", _V4),
    "aarch64": (_ARM, "generic", "+neon"),
}


@cache
def _enabled(features: str) -> frozenset[str]:
    return frozenset(feature[1:] for feature in features.split(",") if feature.startswith("+"))


@dataclass(frozen=True, slots=True)
class Processor:
    machine: "Machine"

    @property
    def features(self) -> frozenset[str]:
        return _enabled(self.machine.features)

    @property
    def architecture(self) -> str:
        return self.machine.triple.partition("-")[0].replace("arm64", _ARM)

    @property
    def is_x86(self) -> bool:
        return self.architecture == _X86

    @property
    def is_zen(self) -> bool:
        return self.machine.cpu.startswith("znver")

    @property
    def vector_bytes(self) -> int:
        return 64 if "avx512bw" in self.features else 32 if "avx2" in self.features else 16

    def permutes_whole_vectors(self, itemsize: int) -> bool:
        """Whether one instruction takes any lanes of this size from two vectors of the full width."""
        return ("avx512vbmi" if itemsize == 1 else "avx512bw") in self.features

    @property
    def streams_partial_lines(self) -> bool:
        """Whether streaming a part of a line is known to beat reading the line first. It does on AMD's CPUs."""
        return self.is_zen

    @property
    def has_fast_memcpy(self) -> bool:
        """Whether to leave long runs to `memcpy`. It is twice as fast as a loop on Zen 5, and slower on Zen 3."""
        return self.machine.cpu not in ("znver1", "znver2", "znver3", "znver4")

    @property
    def native_half(self) -> bool:
        return "f16c" in self.features or self.architecture == _ARM

    @property
    def native_fma(self) -> bool:
        return "fma" in self.features or self.architecture == _ARM


def host_processor() -> Processor:
    with preparing:
        from ..llvm.binding import host

    return _without_sse4a(host())


@cache
def _without_sse4a(machine: "Machine") -> Processor:
    """LLVM would shuffle with `insertq`, which has no AVX encoding and stalls for tens of cycles amid AVX code."""
    return Processor(replace(machine, features=machine.features.replace("+sse4a", "-sse4a")))


def processor() -> Processor:
    """The host, or the CPU that EINC_CPU names."""
    with preparing:
        from ..llvm.binding import Machine

    name, host = settings.current().cpu, host_processor()
    if name in ("", "host", "native"):
        return host
    if name not in _KNOWN:
        raise EinopsValueError(f"EINC_CPU must be one of {', '.join(_KNOWN)}, not {brief(repr(name))}")
    architecture, cpu, features = _KNOWN[name]
    triple = host.machine.triple if architecture == host.architecture else f"{architecture}-unknown-linux-gnu"
    return Processor(Machine(triple, cpu, features))


def runnable_processor() -> Processor:
    """`processor`, after checking that the host has every instruction that its code may use."""
    chosen, host = processor(), host_processor()
    if chosen.architecture != host.architecture or (chosen.is_x86 and chosen.features - host.features):
        name = settings.current().cpu
        raise EinopsValueError(f"this machine cannot run code for EINC_CPU={name}; `einc explain` can still show it")
    return chosen


@cache
def is_available() -> bool:
    """Whether LLVM loads here and may map executable memory. If not, warn once: NumPy does all the work."""
    try:
        with preparing:
            from ..llvm.binding import can_execute

        problem = "" if can_execute() else "executable memory is denied"
    except (ImportError, OSError) as error:
        problem = f"LLVM does not load ({brief(error)})"
    if problem:
        warnings.warn(f"einc runs on NumPy, because {problem}. EINC_JIT=off silences this.", RuntimeWarning, 2)
    return not problem


def cache_bytes(level: int) -> int:
    return _cache_sizes()[level]


@cache
def _cache_sizes() -> dict[int, int]:
    """The size of the data cache at each level as Linux reports it, or a common size elsewhere."""
    sizes = {1: 32 << 10, 2: 1 << 20, 3: 16 << 20}
    for folder in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        match [word for name in ("level", "type", "size") for word in settings.read_words(folder / name)]:
            case ["1" | "2" | "3" as level, "Data" | "Unified", size] if size.removesuffix("K").isdecimal():
                sizes[int(level)] = max(int(size.removesuffix("K")), 16) << 10
    return sizes


def facts() -> dict[str, str]:
    caches = ", ".join(f"L{level} {cache_bytes(level) >> 10} KiB" for level in (1, 2, 3))
    if settings.current().jit == "off" or not is_available():
        return {"llvm": "not loaded", "caches": caches}
    from ..llvm.binding import VERSION

    chosen = processor()
    cpu = f"{chosen.machine.cpu} ({chosen.architecture}), {8 * chosen.vector_bytes}-bit vectors"
    return {"llvm": VERSION, "cpu": cpu, "caches": caches}
