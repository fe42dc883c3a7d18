"""Every use of `llvmlite.binding`. Importing this module loads LLVM, so callers import it when they need it.

No optimisation pipeline runs: the emitters write the vectors and loops that they want.
"""

import ctypes
import struct
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from einc import locks

VERSION = f"llvmlite {llvmlite.__version__}, LLVM {'.'.join(map(str, llvm.llvm_version_info))}"

#: What every process has. LLVM may call the first three on its own, and a whole program calls the others.
_LIBRARY_CALLS = {"memcpy", "memmove", "memset", "malloc", "free"}

# Other users of llvmlite, and the finalizer of an engine, take llvmlite's lock without einc's.
locks.inner.append(llvm.ffi.lib._lock._lock)


@dataclass(frozen=True, slots=True)
class Machine:
    """What to generate code for. `features` is a comma-separated list such as `+avx2,-avx512f`."""

    triple: str
    cpu: str
    features: str = ""
    #: The code is position independent, for the system's linker. Otherwise it is for the JIT.
    for_linker: bool = False


@cache
def host() -> Machine:
    """This machine, with every feature spelt out: a virtual machine may lack some that its CPU's name implies."""
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:
        return Machine(llvm.get_process_triple(), "generic")
    return Machine(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


def can_execute() -> bool:
    """Whether this process may map executable memory."""
    try:
        llvm.check_jit_execution()
    except OSError:
        return False
    return True


def _new_target_machine(machine: Machine) -> Any:
    if machine.triple == host().triple:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
    else:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    llvm.initialize_native_asmparser()
    target = llvm.Target.from_triple(machine.triple)
    if machine.triple.startswith("nvptx"):
        return target.create_target_machine(machine.cpu, machine.features, opt=3, codemodel="default")
    if machine.for_linker:
        return target.create_target_machine(machine.cpu, machine.features, opt=2, reloc="pic", codemodel="small")
    # Level 2 would schedule again after allocating registers, which takes a tenth longer and gains nothing.
    # "jitdefault" reaches any address from any other, and makes llvmlite choose ELF on Windows.
    return target.create_target_machine(machine.cpu, machine.features, opt=1, codemodel="jitdefault", jit=True)


_target_machine = lru_cache(maxsize=8)(_new_target_machine)

#: The engine of each live `Library`, by its id.
_engines: dict[int, Any] = {}

# Nothing is freed at exit, when threads may still run the code and llvmlite is half torn down.
ctypes.pythonapi.Py_IncRef(ctypes.py_object((_engines, _target_machine)))


def _generate(text: str, machine: Machine, method: str) -> Any:
    with locks.preparing, llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        target = _target_machine(machine)
        module.triple, module.data_layout = machine.triple, str(target.target_data)
        module.verify()
        return getattr(target, method)(module)


def link(parts: Mapping[str, str], caller: str = "") -> str:
    """Modules as one, each with its key before the names that it defines. A `caller` hides all names but its own."""
    with locks.preparing, llvm.create_context() as context, llvm.parse_assembly(caller, context) as whole:
        names = []
        for prefix, text in parts.items():
            part = llvm.parse_assembly(text, context)
            for symbol in (*part.functions, *part.global_variables):
                if not symbol.is_declaration:
                    symbol.name = prefix + symbol.name
                    names.append(symbol.name)
            whole.link_in(part)
        for symbol in (*whole.functions, *whole.global_variables) if caller else ():
            if symbol.name in names:
                symbol.linkage = "internal"
        return str(whole)


def assembly(text: str, machine: Machine) -> str:
    """LLVM IR text to assembly, or to PTX."""
    return str(_generate(text, machine, "emit_assembly"))


def object_code(text: str, machine: Machine) -> bytes:
    code: bytes = _generate(text, machine, "emit_object")
    if missing := _undefined_symbols(code) - _LIBRARY_CALLS:
        raise AssertionError(f"einc emitted calls to {sorted(missing)}, which the JIT would link to address 0")
    return code


def _undefined_symbols(code: bytes) -> set[str]:
    """The symbols that a 64-bit little-endian ELF object needs from outside. Other formats are not read."""
    if not code.startswith(b"\x7fELF\x02\x01"):
        return set()
    table, entry_size, count = struct.unpack_from("<Q10xHH", code, 0x28)
    sections = [struct.unpack_from("<4xI16xQQI", code, table + n * entry_size) for n in range(count)]
    names = set()
    for kind, start, size, link in sections:
        if kind == 2:  # SHT_SYMTAB
            for name, section in struct.iter_unpack("<I2xH16x", code[start : start + size]):
                if name and not section:
                    names.add(code[sections[link][1] + name :].partition(b"\0")[0].decode())
    return names - {"_GLOBAL_OFFSET_TABLE_"}


class Library:
    """Object code, loaded and executable for as long as this object lives."""

    def __init__(self, code: bytes) -> None:
        with locks.preparing:
            # An engine owns its target machine, so it cannot share the one that generates code.
            empty = llvm.parse_assembly("")
            self._engine = _engines[id(self)] = llvm.create_mcjit_compiler(empty, _new_target_machine(host()))
            self._engine.remove_module(empty)  # or the engine would compile it
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            self._engine.finalize_object()

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if not is_finalizing():
            _engines.pop(id(self), None)

    def address(self, name: str) -> int:
        with locks.preparing:
            address = int(self._engine.get_function_address(name))
        assert address, f"the object code does not define {name}"
        return address

    def keep_for_ever(self) -> None:
        """Never unload: native threads and builtins point into this code."""
        self._engine.detach()
