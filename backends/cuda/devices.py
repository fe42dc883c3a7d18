"""A GPU, through the primary context that every library in the process shares: its streams, events and copies."""

import ctypes
from collections import deque
from collections.abc import Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress

from einc.ir.kernels import Kernel
from einc.locks import preparing
from einc.runtime.caches import BoundedCache
from einc.runtime.devices import CudaError

from . import driver
from .driver import Constant
from .launcher import Launcher
from .memory import Memory
from .modules import MOST_MODULES, Module

#: The first driver with stream-ordered allocation: CUDA 11.2.
_POOLS_VERSION = 11020

_ALREADY_CURRENT = nullcontext()


class Device:
    """See `einc.runtime.devices.Device`."""

    def __init__(self, ordinal: int) -> None:
        self.ordinal, self.driver = ordinal, driver.load()
        if not 0 <= ordinal < (count := self.driver.ask("cuDeviceGetCount")):
            raise CudaError(f"there is no CUDA device {ordinal}: the driver finds {count}, numbered from 0")
        handle = self.driver.ask("cuDeviceGet", ordinal)
        capability = _capability(handle)
        if capability < (7, 5):
            found = ".".join(map(str, capability))
            raise CudaError(f"CUDA device {ordinal} has compute capability {found}, and einc's kernels need 7.5")
        self.architecture = "sm_80" if capability >= (8, 0) else "sm_75"
        self.has_pools = self.driver.ask("cuDriverGetVersion") >= _POOLS_VERSION and bool(
            self.driver.ask("cuDeviceGetAttribute", Constant.CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, handle)
        )
        # It is never released: dropping the last reference would destroy every allocation in it.
        self._context = self.driver.ask("cuDevicePrimaryCtxRetain", handle)
        self.modules: BoundedCache[Hashable, Module] = BoundedCache(MOST_MODULES)
        #: Events, each with what must live until it has happened. Only atomic methods touch it.
        self._held: deque[tuple[int, object]] = deque()

    def current(self) -> AbstractContextManager[None]:
        """A thread may have another device's context, or none. It gets back whichever it had."""
        context = ctypes.c_void_p()
        self.driver.cuCtxGetCurrent(context)
        return _ALREADY_CURRENT if context.value == self._context else self._pushed()

    @contextmanager
    def _pushed(self) -> Iterator[None]:
        self.driver.cuCtxPushCurrent_v2(self._context)
        try:
            yield
        finally:
            self.driver.ask("cuCtxPopCurrent_v2")

    def load(self, kernel: Kernel, *, counted: bool = True) -> Launcher:
        return Launcher(self, kernel, counted)

    def allocate(self, nbytes: int, stream: int) -> Memory:
        self._release_finished()
        return Memory(self, nbytes, stream)

    def upload(self, address: int, data: bytes, stream: int) -> None:
        """Drivers usually copy pageable memory before they return, but NVIDIA does not promise it."""
        with self.current():
            self.driver.cuMemcpyHtoDAsync_v2(address, data, len(data), stream)
            self.hold(data, stream)

    def download(self, address: int, nbytes: int, stream: int) -> bytearray:
        data = bytearray(nbytes)
        with self.current():
            self.driver.cuMemcpyDtoHAsync_v2((ctypes.c_char * nbytes).from_buffer(data), address, nbytes, stream)
        self.synchronize(stream)
        return data

    def order(self, first: int, then: int) -> None:
        if first != then:
            with self.current():
                event = self._record(first)
                try:
                    self.driver.cuStreamWaitEvent(then, event, 0)
                finally:
                    self.driver.cuEventDestroy_v2(event)

    def synchronize(self, stream: int) -> None:
        with self.current():
            self.driver.cuStreamSynchronize(stream)
        self._release_finished()

    def hold(self, objects: object, stream: int) -> None:
        self._release_finished()
        with self.current():
            self._held.append((self._record(stream), objects))

    def is_capturing(self, stream: int) -> bool:
        status = ctypes.c_int()
        with self.current():
            return bool(self.driver.cuStreamIsCapturing(stream, status) or status.value)

    def _record(self, stream: int) -> int:
        event = self.driver.ask("cuEventCreate", Constant.CU_EVENT_DISABLE_TIMING)
        self.driver.cuEventRecord(event, stream)
        return event

    def _release_finished(self) -> None:
        with suppress(IndexError):
            while self._held:
                event, objects = self._held.popleft()
                with self.current():
                    if self.driver.cuEventQuery(event) == Constant.CUDA_ERROR_NOT_READY:
                        self._held.appendleft((event, objects))
                        return
                    self.driver.cuEventDestroy_v2(event)


_devices: dict[int, Device] = {}


def device(ordinal: int) -> Device:
    if ordinal not in _devices:
        with preparing:
            _devices[ordinal] = _devices.get(ordinal) or Device(ordinal)
    return _devices[ordinal]


def ordinal_of(address: int) -> int:
    """The device that some memory belongs to."""
    cuda, ordinal = driver.load(), ctypes.c_int()
    try:
        cuda.cuPointerGetAttribute(ctypes.byref(ordinal), Constant.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address)
    except CudaError as error:
        raise CudaError(f"the address {address:#x} is not in the memory of any CUDA device: {error}") from None
    return ordinal.value


def _capability(handle: int) -> tuple[int, int]:
    ask = driver.load().ask
    major = ask("cuDeviceGetAttribute", Constant.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, handle)
    return major, ask("cuDeviceGetAttribute", Constant.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, handle)


def facts() -> dict[str, str]:
    """The driver and its devices. This creates no context, which would take memory on each."""
    try:
        cuda = driver.load()
        version = cuda.ask("cuDriverGetVersion")
        found = {"cuda": f"driver for CUDA {version // 1000}.{version % 1000 // 10}"}
        for ordinal in range(cuda.ask("cuDeviceGetCount")):
            handle, name = cuda.ask("cuDeviceGet", ordinal), ctypes.create_string_buffer(256)
            cuda.cuDeviceGetName(name, len(name), handle)
            (major, minor), memory = _capability(handle), cuda.ask("cuDeviceTotalMem_v2", handle)
            found[f"cuda:{ordinal}"] = f"{name.value.decode()}, sm_{major}{minor}, {memory / 2**30:.0f} GiB"
    except CudaError as error:
        return {"cuda": str(error)}
    return found
