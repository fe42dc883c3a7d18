"""A pool of native threads, itself written in LLVM IR, so that einc needs no C compiler.

The workers never touch Python. Each has a mailbox, and spins on it briefly after a job before it
sleeps on a lock, so a loop of short calls pays for no system call and an idle process uses no CPU.
The caller works too. Each thread starts on its own share of the blocks and then helps the others,
so a worker that wakes late, or never, delays nothing.

    IDLE --caller--> CALLED --worker--> WORKING --worker--> IDLE --worker--> ASLEEP --caller--> CALLED
                     CALLED --caller, having finished alone--> IDLE
"""

import ctypes
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from einc.locks import preparing
from einc.runtime.settings import MAX_THREADS

from ..llvm.builder import INT32, INT64, POINTER, VOID, Carry, Function, Module, Size, Value
from . import code
from .machine import CACHE_LINE, Processor, host_processor
from .records import Fields, Record, c_function

#: One launch of a kernel. A thread takes `grain` blocks at a time.
JOB = Record("entry", "arguments", "workspace_bytes", "grain", "threads")

_IMPORTS = ("malloc", "free", "yield", "PyThread_acquire_lock", "PyThread_release_lock")
_POOL = Record(*_IMPORTS, "busy", "workers", "job", "buffers", "threads", "float_mode")
_SEAT = Record("next", "end", "state", "lock", "pool", "number")
_IDLE, _CALLED, _WORKING, _ASLEEP = range(4)

#: Seats lie two lines apart, since some CPUs fetch lines in pairs. Seat 0 is the caller's.
_SEAT_BYTES = 2 * CACHE_LINE

#: How long an idle worker polls before it sleeps, and the caller before it yields its core: about 100 microseconds.
#: A poll takes from 3 to 150 cycles on x86, so there it is timed by the cycle counter.
_SPIN_CYCLES, _SPIN_POLLS = 250_000, 4000

#: A workspace up to this size is on the stack, and a larger one is allocated for the call.
_STACK_BYTES = 8 << 10

#: Code that mostly waits gains nothing from optimisation, and the first call of a process waits for its compilation.
_AS_WRITTEN = "nounwind noinline optnone"


def _seat(pool: Fields, number: Size) -> Fields:
    return _SEAT.at(pool.start + (number + 1) * _SEAT_BYTES)


@contextmanager
def _polling(function: Function, processor: Processor) -> Iterator[tuple[Value, list[Value]]]:
    """A busy loop. It gives whether its time is up, and the list for its condition."""
    started = function.call("llvm.readcyclecounter", INT64) if processor.is_x86 else None
    with function.repeat(polls := Carry([function.value(0)])) as again:
        polls.values = (polls.values[0] + 1,)
        if started is not None:
            function.call("llvm.x86.sse2.pause", VOID)
            yield (function.call("llvm.readcyclecounter", INT64) - started).compare("ugt", _SPIN_CYCLES), again
        else:
            if processor.architecture == "aarch64":
                function.call("llvm.aarch64.isb", VOID, function.constant(INT32, 15))
            yield polls.values[0] > _SPIN_POLLS, again


def _publish_float_mode(pool: Fields, processor: Processor) -> None:
    """Rounding, and whether subnormals count as zero, are set per thread. Workers must follow the caller."""
    if processor.is_x86:
        pool.function.call("llvm.x86.sse.stmxcsr", VOID, pool.address("float_mode"))
    elif processor.architecture == "aarch64":
        pool["float_mode"] = pool.function.call("llvm.aarch64.get.fpcr", INT64)


def _adopt_float_mode(pool: Fields, processor: Processor) -> None:
    if processor.is_x86:
        pool.function.call("llvm.x86.sse.ldmxcsr", VOID, pool.address("float_mode"))
    elif processor.architecture == "aarch64":
        pool.function.call("llvm.aarch64.set.fpcr", VOID, pool["float_mode"])


def _emit_work(module: Module) -> None:
    """Run blocks, starting with those of one's own seat. Returns 0 if there was no memory for a workspace."""
    function = module.define(
        "work",
        INT64,
        prefix="internal",
        pool=POINTER,
        job=POINTER,
        buffers=POINTER,
        seats=POINTER,
        count=INT64,
        own=INT64,
    )
    pool_address, job_address, buffers, seats, count, own = function.parameters
    pool, job = _POOL.at(pool_address), JOB.at(job_address)
    nbytes = job["workspace_bytes"] + CACHE_LINE
    allocated = nbytes > _STACK_BYTES
    with function.when(allocated, memory := Carry([function.stack(_STACK_BYTES)])):
        memory.values = (pool.call("malloc", POINTER, nbytes),)
    (start,) = memory.values
    with function.when(start.equals(0)):
        function.ret(0)
    workspace = start + (-start.convert("ptrtoint", INT64) & CACHE_LINE - 1)
    with function.loop(0, count) as turn:
        number = own + turn
        seat = _SEAT.at(seats + (number >= count).select(number - count, number) * _SEAT_BYTES)
        with function.repeat() as again:
            begin, end = seat.update("next", "add", job["grain"]), seat["end"]
            stop = (begin + job["grain"]).intrinsic("smin", end)
            with function.when(begin < end):
                job.call("entry", VOID, buffers, job.pointer("arguments"), begin, stop, workspace)
            again.append(stop < end)
    with function.when(allocated):
        pool.call("free", VOID, start)
    function.end(1)


def _emit_worker(module: Module, processor: Processor) -> None:
    function = module.define("einc_worker", VOID, suffix=_AS_WRITTEN, seat=POINTER)
    seat = _SEAT.at(function.parameters[0])
    pool = _POOL.at(seat.pointer("pool"))
    with function.repeat() as for_ever:
        with _polling(function, processor) as (timed_out, again):
            again.append(seat.read("state").equals(_IDLE) & ~timed_out)
        with function.when(timed_out), function.when(seat.replace("state", _IDLE, _ASLEEP)):
            pool.call("PyThread_acquire_lock", INT32, seat.pointer("lock"), function.constant(INT32, 1))
        with function.when(seat.replace("state", _CALLED, _WORKING)):
            _adopt_float_mode(pool, processor)
            job, buffers, seats = pool.pointer("job"), pool.pointer("buffers"), _seat(pool, 0).start
            function.call("work", INT64, pool.start, job, buffers, seats, pool["threads"], seat["number"])
            seat.update("state", "xchg", _IDLE)
        for_ever.append(function.value(0).equals(0))
    function.end()


def _emit_run(module: Module, processor: Processor) -> None:
    """Run the blocks from `begin` to `end`. Returns 0 for lack of memory."""
    function = module.define(
        "einc_run", INT64, suffix=_AS_WRITTEN, pool=POINTER, job=POINTER, buffers=POINTER, begin=INT64, end=INT64
    )
    pool_address, job, buffers, begin, end = function.parameters
    pool = _POOL.at(pool_address)
    threads = JOB.at(job)["threads"].intrinsic("smin", pool.read("workers") + 1)
    with function.when(threads > 1), function.when(pool.replace("busy", 0, 1)):
        pool["job"], pool["buffers"], pool["threads"] = job, buffers, threads
        _publish_float_mode(pool, processor)
        share = (end - begin + threads - 1) // threads
        with function.loop(0, threads) as number:
            _seat(pool, number)["next"] = begin + number * share
            _seat(pool, number)["end"] = (begin + (number + 1) * share).intrinsic("smin", end)
        with function.loop(1, threads) as number:
            seat = _seat(pool, number)
            with function.when(seat.update("state", "xchg", _CALLED).equals(_ASLEEP)):
                pool.call("PyThread_release_lock", VOID, seat.pointer("lock"))
        done = function.call("work", INT64, pool.start, job, buffers, _seat(pool, 0).start, threads, function.value(0))
        with function.loop(1, threads) as number:
            _wait_for(pool, _seat(pool, number), processor)
        pool.update("busy", "xchg", 0)
        function.ret(done)
    # Small work, or another thread has the pool: do it all here.
    alone = _SEAT.at(function.stack(_SEAT.nbytes))
    alone["next"], alone["end"] = begin, end
    function.end(function.call("work", INT64, pool.start, job, buffers, alone.start, *map(function.value, (1, 0))))


def _wait_for(pool: Fields, seat: Fields, processor: Processor) -> None:
    function = pool.function
    seat.replace("state", _CALLED, _IDLE)
    with _polling(function, processor) as (timed_out, again):
        with function.when(timed_out):
            pool.call("yield", INT32)
        again.append(seat.read("state").equals(_WORKING))


def emit_pool(processor: Processor) -> str:
    module = Module()
    _emit_work(module)
    _emit_worker(module, processor)
    _emit_run(module, processor)
    return str(module)


def _import_addresses() -> dict[str, int]:
    """Memory comes from the C library, because under `tracemalloc` even Python's raw allocator takes the GIL."""
    if sys.platform == "win32":
        library, give_way = ctypes.cdll.msvcrt, ctypes.windll.kernel32.SwitchToThread
    else:
        library = ctypes.CDLL(None)
        give_way = library.sched_yield
    functions = {"malloc": library.malloc, "free": library.free, "yield": give_way}
    addresses = {name: ctypes.cast(function, ctypes.c_void_p).value or 0 for name, function in functions.items()}
    return {name: addresses.get(name) or c_function(name) for name in _IMPORTS}


def _c_api(name: str, result: type, *parameters: type) -> Callable[..., int]:
    return ctypes.PYFUNCTYPE(result, *parameters)(c_function(name))


class Pool:
    """Its code and its memory are never freed, because the workers outlive the interpreter."""

    def __init__(self) -> None:
        processor = host_processor()
        library = code.load(emit_pool(processor), processor.machine, counted=False)
        self.run_address, self._worker = library.address("einc_run"), library.address("einc_worker")
        library.keep_for_ever()
        pointer, number = ctypes.c_void_p, ctypes.c_int64
        #: `run(pool, job, buffers, begin, end)`. ctypes releases the GIL around it.
        self.run = ctypes.CFUNCTYPE(number, pointer, pointer, pointer, number, number)(self.run_address)
        memory = _c_api("PyMem_RawCalloc", pointer, ctypes.c_size_t, ctypes.c_size_t)(MAX_THREADS + 2, _SEAT_BYTES)
        if not memory:
            raise MemoryError("no memory for the pool of threads")
        self.address = memory + -memory % _SEAT_BYTES
        self._workers = number.from_address(self.address + 8 * _POOL.names.index("workers"))
        self._imports = _import_addresses()
        self._reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        """Start with no workers. A forked child has none, whatever the parent's were doing."""
        ctypes.memmove(self.address, _POOL.pack(**self._imports), _POOL.nbytes)

    def provide(self, threads: int) -> None:
        """Start workers until `threads` can work at once."""
        if self._workers.value + 1 >= threads:
            return
        with preparing:
            for number in range(self._workers.value + 1, threads):
                lock = _c_api("PyThread_allocate_lock", ctypes.c_void_p)()
                if not lock:
                    return
                _c_api("PyThread_acquire_lock", ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(lock, 0)
                seat = self.address + (number + 1) * _SEAT_BYTES
                ctypes.memmove(seat, _SEAT.pack(lock=lock, pool=self.address, number=number), _SEAT.nbytes)
                # Count the seat first. After a refusal or Ctrl-C it is then empty, which is harmless, and never shared.
                self._workers.value = number
                _c_api("PyThread_start_new_thread", ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p)(self._worker, seat)


_pools: list[Pool] = []


def pool() -> Pool:
    if not _pools:
        with preparing:
            _pools[:] = _pools or [Pool()]
    return _pools[0]
