"""Check einc on a real GPU, and then measure it: `python -m tests.benchmarks.cuda`.

It needs an NVIDIA driver, PyTorch built for CUDA, and einops. CuPy is checked too if it is installed.
"""

import argparse
import multiprocessing
import sys
import time
import traceback
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import cache
from importlib.util import find_spec
from statistics import geometric_mean, median
from types import SimpleNamespace

import einops
import torch

import einc
from einc.backends import cuda
from einc.runtime.settings import usable_cores

from . import cuda_programs, workloads

DEVICE = "cuda"
CASES = [*workloads.MOVE, *workloads.REPEAT, *workloads.REDUCE]

#: Over 2^32 elements, with ragged tiles on both sides.
HUGE = (65_601, 65_603)

#: Written before each timed call. That empties the L2 cache, and keeps the GPU busy while the host enqueues the call.
FLUSH_BYTES = 1 << 30

#: The fraction of a device copy's bandwidth that large permutations and reductions should reach.
GOAL = 0.9

#: A process that runs torch.compile holds a context, the flush buffer and its cases' arrays on the GPU.
WORKER_BYTES = 4 << 30

#: A worker that takes longer than this to time one case has died.
ANSWER_SECONDS = 60

TRANSPOSE = "i j -> (j i)"


class Skipped(Exception):
    pass


def make_input(case):
    dtype = getattr(torch, case.dtype)
    if dtype.is_floating_point or dtype.is_complex:
        return torch.rand(case.shape, dtype=dtype, device=DEVICE)
    numbers = torch.randint(0, 128, case.shape, dtype=torch.int16, device=DEVICE)
    return numbers == 0 if dtype == torch.bool else numbers.to(dtype)


def with_einc(case):
    op = einc.compile(case.pattern, case.op, **case.sizes)
    return lambda x: op(x, copy=True)


def with_einops(case):
    if case.op in ("rearrange", "repeat"):
        return lambda x: getattr(einops, case.op)(x, case.pattern, **case.sizes).contiguous()
    return lambda x: einops.reduce(x, case.pattern, case.op, **case.sizes).contiguous()


def by_kernel(function, *arguments):
    """The result of a call that must be one of einc's kernels, and not PyTorch's own operations."""
    before = einc.stats().launches
    result = function(*arguments)
    assert einc.stats().launches == before + 1, "no kernel ran"
    return result


def transposed(x):
    return by_kernel(einc.rearrange, x, TRANSPOSE)


def matrix(device=None):
    return torch.rand((70, 132), device=device or DEVICE)


def assert_transposed(result, x):
    assert result.device == x.device and torch.equal(result, x.T.flatten()), "wrong elements"


# Checks


def check_case(case):
    x = make_input(case)
    result = by_kernel(with_einc(case), x)
    if case.op in ("sum", "mean"):
        expected = with_einops(case)(x.double()).to(result.dtype)
        ulp = torch.finfo(result.dtype).eps if result.is_floating_point() else 0
        torch.testing.assert_close(result, expected, rtol=max(2 * ulp, 1e-13), atol=0)
    else:
        assert torch.equal(result, with_einops(case)(x)), "wrong elements"
    assert torch.equal(result, with_einc(case)(x)), "a second call gave other bits"


def check_side_stream(wrap=lambda x: x, unwrap=lambda x: x):
    """The input is written late, so a kernel on any other stream would read zeros."""
    values = matrix()
    x = torch.zeros_like(values)
    transposed(wrap(x))  # compiling would outlast the stall
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(cuda_programs.STALL_CYCLES)
        x.copy_(values)
        result = unwrap(transposed(wrap(x))).clone()
        x.zero_()
    torch.cuda.synchronize()
    assert_transposed(result, values)


def check_dlpack():
    def wrap(x):
        return SimpleNamespace(__dlpack__=x.__dlpack__, __dlpack_device__=x.__dlpack_device__)

    check_side_stream(wrap, torch.from_dlpack)


def as_interface(x):
    stream = torch.cuda.current_stream().cuda_stream or 1
    interface = {"version": 3, "shape": x.shape, "typestr": "<f4", "data": (x.data_ptr(), False), "stream": stream}
    return SimpleNamespace(__cuda_array_interface__=interface, owner=x)


def check_array_interface():
    check_side_stream(as_interface, torch.from_dlpack)


def check_cupy():
    if not find_spec("cupy"):
        raise Skipped("CuPy is not installed")
    import cupy

    with cupy.cuda.Stream(non_blocking=True):
        x = cupy.arange(70 * 132, dtype="float32").reshape(70, 132)
        result = transposed(x)
        assert type(result) is cupy.ndarray and (result == x.T.ravel()).all(), "wrong elements"


def check_fresh_thread():
    """It has no context yet, even when einc asks the driver which device an address is on."""
    x = matrix()
    for source in (x, as_interface(x)):
        with ThreadPoolExecutor(1) as thread:
            result = thread.submit(transposed, source).result()
        assert_transposed(result if source is x else torch.from_dlpack(result), x)


def check_graph_capture():
    """A call that was a kernel must take PyTorch's operations here, and ask nothing that would end the capture."""
    x, graph = matrix(), torch.cuda.CUDAGraph()
    transposed(x)
    with torch.cuda.graph(graph):
        result = einc.rearrange(x, TRANSPOSE)
    graph.replay()
    assert_transposed(result, x)


def check_other_devices():
    if torch.cuda.device_count() < 2:
        raise Skipped("there is one device")
    for ordinal in range(1, torch.cuda.device_count()):
        x = matrix(f"{DEVICE}:{ordinal}")
        assert_transposed(transposed(x), x)


def check_list_and_overlap():
    pieces = [matrix(), matrix()]
    result = by_kernel(einc.rearrange, pieces, "n i j -> j i n")
    assert torch.equal(result, torch.stack(pieces).permute(2, 1, 0)), "wrong elements from a list"
    x = pieces[0].clone()
    assert_transposed(einc.rearrange(x, TRANSPOSE, out_=x.view(-1)), pieces[0])


def check_huge():
    if torch.cuda.mem_get_info()[0] < 2.3 * HUGE[0] * HUGE[1]:
        raise Skipped("it needs 10 GB of free memory")
    rows, columns = (torch.randint(0, 256, (n,), dtype=torch.uint8, device=DEVICE) for n in HUGE)
    x = rows[:, None] + columns
    sums, result = by_kernel(einc.reduce, x, "i j -> j", "sum"), transposed(x).view(HUGE[::-1])
    for start in range(0, HUGE[1], 512):
        band = slice(start, start + 512)
        expected = columns[band, None] + rows
        assert torch.equal(result[band], expected), f"wrong elements from column {start} on"
        assert torch.equal(sums[band], expected.sum(1)), f"wrong sums from column {start} on"


CHECKS = {
    "side stream": check_side_stream,
    "DLPack": check_dlpack,
    "array interface": check_array_interface,
    "CuPy": check_cupy,
    "fresh thread": check_fresh_thread,
    "graph capture": check_graph_capture,
    "other devices": check_other_devices,
    "list and overlap": check_list_and_overlap,
    "over 2^32 elements": check_huge,
}


def pattern_checks(cases):
    return {case.name: lambda case=case: check_case(case) for case in cases} | CHECKS


def run_checks(checks):
    """Whether none failed."""
    passed = True
    for name, check in checks.items():
        try:
            check()
            torch.cuda.synchronize()
            verdict = "ok"
        except Skipped as reason:
            verdict = f"skipped: {reason}"
        except Exception as error:
            traceback.print_exc()
            passed, verdict = False, f"FAILED: {type(error).__name__}: {error}"
        torch.cuda.empty_cache()
        print(f"{name:<22}{verdict}", flush=True)
    return passed


# Timings


@cache
def flush_buffer(nbytes):
    return torch.empty(nbytes, dtype=torch.uint8, device=DEVICE)


def measure(call, repeats):
    """The median seconds of a call on the device, and those that it takes the host to enqueue."""
    call()
    on_device, on_host = [], []
    for _ in range(repeats):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        flush_buffer(FLUSH_BYTES).zero_()
        start.record()
        began = time.perf_counter()
        call()
        on_host.append(time.perf_counter() - began)
        end.record()
        end.synchronize()
        on_device.append(start.elapsed_time(end) / 1e3)
    return median(on_device), median(on_host)


def measure_copy(nbytes, repeats):
    """The seconds of a device copy that reads and writes so many bytes in all."""
    source, target = (torch.empty(nbytes // 2, dtype=torch.uint8, device=DEVICE) for _ in range(2))
    return measure(lambda: target.copy_(source), repeats)[0]


def compiled(case):
    import torch._dynamo
    import torch._inductor.config

    # The cases share their code, and past this many versions of it PyTorch would run them eagerly.
    torch._dynamo.config.cache_size_limit = len(CASES)
    torch._inductor.config.compile_threads = 1
    return torch.compile(with_einops(case), dynamic=False)


#: In a worker: a call of each case that it has compiled.
_compiled_calls = {}


def prepare_compiled(case):
    function, x = compiled(case), make_input(case)
    function(x)
    torch.cuda.synchronize()
    _compiled_calls[case.name] = lambda: function(x)


def time_compiled(name, repeats):
    return measure(_compiled_calls.pop(name), repeats)[0]


def new_worker():
    return multiprocessing.get_context("spawn").Pool(1)


class Compilers:
    """torch.compile takes seconds for each case, so several processes run it while the checks go on."""

    def __init__(self, cases, seconds):
        self.deadline = time.monotonic() + seconds
        room = min(usable_cores() - 1, torch.cuda.mem_get_info()[0] // WORKER_BYTES)
        self.workers = [new_worker() for _ in cases[: max(room, 1)]]
        self.homes = {case.name: self.workers[number % len(self.workers)] for number, case in enumerate(cases)}
        self.jobs = {case.name: self.homes[case.name].apply_async(prepare_compiled, [case]) for case in cases}

    def settle(self):
        """Wait until the deadline, and stop any worker that is still busy: it would disturb the timings."""
        for job in self.jobs.values():
            job.wait(max(self.deadline - time.monotonic(), 0))
        busy = {self.homes[name] for name, job in self.jobs.items() if not job.ready()}
        for worker in busy:
            worker.terminate()
        self.homes = {name: worker for name, worker in self.homes.items() if worker not in busy}

    def seconds(self, case, repeats):
        if case.name not in self.homes:
            raise Skipped("not compiled in time")
        self.jobs[case.name].get()
        return self.homes[case.name].apply_async(time_compiled, [case.name, repeats]).get(ANSWER_SECONDS)

    def close(self):
        for worker in self.workers:
            worker.terminate()


def time_case(case, compilers, repeats):
    """Print one row, and return einc's fraction of a copy that moves as many bytes."""
    x, ours, eager = make_input(case), with_einc(case), with_einops(case)
    nbytes = x.nbytes + ours(x).nbytes
    copy, (seconds, host) = measure_copy(nbytes, repeats), measure(lambda: ours(x), repeats)
    cells, notes = [f"{nbytes / time / 1e9:.0f}" for time in (copy, seconds)], ""
    for rival in (lambda: measure(lambda: eager(x), repeats)[0], lambda: compilers.seconds(case, repeats)):
        try:
            cells.append(f"{nbytes / rival() / 1e9:.0f}")
        except Skipped:
            cells.append("-")
        except Exception as error:  # PyTorch lacks some operations for some dtypes, and torch.compile needs Triton
            cells.append("-")
            notes += f"  {type(error).__name__}"
    print_row(case.name, *cells, f"{copy / seconds:.2f}", f"{host * 1e6:.0f}{notes}")
    return copy / seconds


def print_row(name, *cells):
    print(f"{name:<22}" + "".join(f"{cell:>10}" for cell in cells), flush=True)


def print_timings(cases, compilers, repeats):
    compilers.settle()
    print("\nGB/s, read and written, with a cold cache")
    print_row("", "copy", "einc", "eager", "compiled", "einc/copy", "host us")
    fractions = [time_case(case, compilers, repeats) for case in cases]
    reached = sum(fraction >= GOAL for fraction in fractions)
    print(f"\n{reached} of {len(cases)} reach {GOAL} of a copy; geometric mean {geometric_mean(fractions):.2f}")


def time_race(race, repeats):
    """Print one row of microseconds. The copy moves as many bytes as the inputs and the result hold."""
    inputs = cuda_programs.inputs_of(race, DEVICE)
    ours, theirs = cuda_programs.with_einc(race, inputs), cuda_programs.with_torch(race, inputs)
    copy = measure_copy(sum(x.nbytes for x in inputs) + theirs().nbytes, repeats)
    (seconds, host), (rival, _) = measure(ours, repeats), measure(theirs, repeats)
    print_row(
        race.name, *(f"{x * 1e6:.0f}" for x in (copy, seconds, rival)), f"{rival / seconds:.2f}", f"{host * 1e6:.0f}"
    )


def print_races(races, repeats):
    print("\nMicroseconds on the device, with a cold cache")
    print_row("", "copy", "einc", "eager", "speed-up", "host us")
    for race in races:
        time_race(race, repeats)


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks.cuda", description=__doc__)
    parser.add_argument("--suite", choices=["patterns", "programs"], help="take only this one")
    parser.add_argument("--only", nargs="+", choices=[case.name for case in CASES], metavar="CASE")
    parser.add_argument("--repeats", type=int, default=25, help="timed calls for each figure (default: 25)")
    parser.add_argument("--no-timing", action="store_true", help="stop after the checks")
    parser.add_argument("--keep-going", action="store_true", help="time the cases even if a check fails")
    parser.add_argument(
        "--compile-seconds",
        type=float,
        default=600,
        help="how long torch.compile gets for all the cases; 0 leaves it out (default: 600)",
    )
    options = parser.parse_args(arguments)
    cases = [case for case in CASES if not options.only or case.name in options.only]
    has_patterns, has_programs = options.suite != "programs", options.suite != "patterns" and not options.only
    for name, fact in (cuda.facts() | {"torch": torch.__version__}).items():
        print(f"{name:<22}{fact}")
    if not torch.cuda.is_available():
        print("This command needs a GPU, and a PyTorch that is built for CUDA.", file=sys.stderr)
        return 2
    to_compile = [] if options.no_timing or not options.compile_seconds or not has_patterns else cases
    with (
        closing(Compilers(to_compile, options.compile_seconds)) as compilers,
        einc.config(jit="always"),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("error", "einc will use")  # a device that fails the known-answer check
        print()
        checks = pattern_checks(cases) if has_patterns else {}
        passed = run_checks(checks | (cuda_programs.checks(DEVICE) if has_programs else {}))
        if (passed or options.keep_going) and not options.no_timing:
            if has_patterns:
                print_timings(cases, compilers, options.repeats)
            if has_programs:
                print_races(cuda_programs.RACES, options.repeats)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
