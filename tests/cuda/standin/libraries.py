"""Stand-ins for the libraries that own GPU arrays. Each keeps its real model's rules on streams and memory.

Their own operations are NumPy's, run as a step of the current stream, so the driver sees them race with a kernel.
"""

import ctypes
import threading
from contextlib import contextmanager
from types import SimpleNamespace

import ml_dtypes
import numpy as np


class Library(threading.local):
    """Each thread has a current device, and a current stream for each device."""

    def __init__(self, gpu):
        self.gpu, self.device, self.streams, self.operations = gpu, 0, {}, []

    def stream(self, device=None):
        return self.streams.get(self.device if device is None else device, 0)

    @contextmanager
    def using(self, device, stream=None):
        before = self.device, self.streams
        self.device, self.streams = device, self.streams | ({} if stream is None else {device: stream})
        try:
            yield
        finally:
            self.device, self.streams = before


class Block:
    """Memory from a caching allocator: it returns to the stream that it was allocated for, with no wait."""

    def __init__(self, library, device, nbytes):
        self.library, self.device, self.stream = library, device, library.stream(device)
        self.address = library.gpu.allocate(device, max(nbytes, 1))
        self.bytes = (ctypes.c_char * nbytes).from_address(self.address)
        self.touch(writes=True)

    def touch(self, writes):
        self.library.gpu.touch(self.device, self.library.stream(self.device), self.address, writes)

    def __del__(self):
        self.library.gpu.release(self.device, self.stream, self.address)


class Array:
    """A NumPy view of a block. It has only what the tests need: `put`, `get`, `set` and `viewed`."""

    def __init__(self, block, host):
        self.block, self.host = block, host

    @classmethod
    def blank(cls, library, shape, dtype, device=None):
        nbytes = int(np.prod(shape)) * np.dtype(dtype).itemsize
        block = Block(library, library.device if device is None else device, nbytes)
        return cls(block, np.ndarray(shape, dtype, block.bytes))

    @classmethod
    def put(cls, library, values, device=None):
        x = cls.blank(library, np.shape(values), values.dtype, device)
        x.set(values)
        return x

    def get(self):
        self.block.touch(writes=False)
        return self.host.copy()

    def set(self, values):
        self.block.touch(writes=True)
        self.host[...] = values

    def viewed(self, change):
        return type(self)(self.block, change(self.host))


class Computing(Array):
    """An array with operations of its own."""

    shape = property(lambda self: self.host.shape)
    ndim = property(lambda self: self.host.ndim)

    def computed(self, name, values):
        self.block.library.operations.append(name)
        return self.put(self.block.library, np.asarray(values), self.block.device)

    def reshape(self, shape):
        host = self.host.reshape(shape)
        if host.size and not np.may_share_memory(host, self.host):
            return self.computed("reshape", self.get().reshape(shape))
        return type(self)(self.block, host)

    def __getitem__(self, key):
        return self.viewed(lambda host: host[key])


def _broadcast_to(x, shape):
    return x.viewed(lambda host: np.broadcast_to(host, shape))


def _numpy_function(name):
    def function(*arguments, **options):
        arrays = []

        def fetch(x):
            arrays.extend([x] * isinstance(x, Array))
            return x.get() if isinstance(x, Array) else list(map(fetch, x)) if isinstance(x, list) else x

        values = getattr(np, name)(*map(fetch, arguments), **options)
        return arrays[0].computed(name, values)

    return function


# Exchange protocols


class InterfaceArray(Array):
    """Only `__cuda_array_interface__`, version 3."""

    @property
    def __cuda_array_interface__(self):
        stream = self.block.library.stream(self.block.device) or 1
        interface = self.host.__array_interface__ | {"stream": stream}
        return interface if self.host.size else interface | {"data": (0, False)}


class OldInterfaceArray(Array):
    """Version 2, which names no stream: the producer has finished its work, and may go on anywhere."""

    @property
    def __cuda_array_interface__(self):
        self.block.library.gpu.finish()
        return self.host.__array_interface__ | {"version": 2}


class _Keeper(np.ndarray):
    """An array that keeps its block alive for as long as a capsule does."""


_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def relabel(capsule, versioned, device):
    """Change the `DLDevice` in a capsule and return the old one, so that NumPy can write and read the capsules."""
    tensor = (
        _capsule_pointer(capsule, b"dltensor_versioned") + 32 if versioned else _capsule_pointer(capsule, b"dltensor")
    )
    field = (ctypes.c_int32 * 2).from_address(tensor + 8)
    old, field[:] = tuple(field), device
    return old


class DlpackArray(Array):
    """Only DLPack."""

    def __dlpack_device__(self):
        return 2, self.block.device

    def __dlpack__(self, *, stream=None, max_version=None):
        assert stream != 0
        library, device = self.block.library, self.block.device
        library.gpu.order(device, library.stream(device), stream or 1)
        keeper = self.host.view(_Keeper)
        keeper.block = self.block
        capsule = keeper.__dlpack__(max_version=max_version) if max_version else keeper.__dlpack__()
        relabel(capsule, bool(max_version), (2, device))
        return capsule


class OldDlpackArray(DlpackArray):
    def __dlpack__(self, *, stream=None):
        return super().__dlpack__(stream=stream)


def from_dlpack(library, x, max_version=(1, 0)):
    """What a consumer on the library's current stream sees, as a NumPy array on the same memory."""
    _, device = x.__dlpack_device__()
    capsule = x.__dlpack__(stream=library.stream(device) or 1, max_version=max_version)
    assert relabel(capsule, bool(max_version), (1, 0)) == (2, device)
    host = np.from_dlpack(SimpleNamespace(__dlpack__=lambda **_: capsule, __dlpack_device__=lambda: (1, 0)))
    if host.size:
        library.gpu.touch(device, library.stream(device), host.ctypes.data, False)
    return host


# An Array API library


class StandardArray(Computing, DlpackArray):
    dtype = property(lambda self: self.host.dtype)
    device = property(lambda self: self.block.device)

    def __array_namespace__(self):
        library = self.block.library

        def imported(x):
            library.operations.append("from_dlpack")
            host = from_dlpack(library, x)
            return self.put(library, host, x.__dlpack_device__()[1])

        return SimpleNamespace(
            bool=np.dtype(bool),
            empty=lambda shape, *, dtype, device: self.blank(library, shape, dtype, device),
            from_dlpack=imported,
            reshape=Computing.reshape,
            permute_dims=lambda x, order: x.viewed(lambda host: host.transpose(order)),
            broadcast_to=_broadcast_to,
            matmul=_numpy_function("matmul"),
            sum=_numpy_function("sum"),
        )


# CuPy


class CupyArray(Computing):
    dtype = property(lambda self: self.host.dtype)
    size = property(lambda self: self.host.size)
    strides = property(lambda self: self.host.strides)
    device = property(lambda self: SimpleNamespace(id=self.block.device))
    data = property(lambda self: SimpleNamespace(ptr=self.host.ctypes.data))

    def transpose(self, order):
        return self.viewed(lambda host: host.transpose(order))

    def astype(self, dtype, order="K", copy=True):
        if not copy and dtype == self.dtype and self.host.flags.c_contiguous:
            return self
        return self.computed("astype", self.get().astype(dtype))

    def __setitem__(self, key, source):
        self.block.library.operations.append("assign")
        self[key].set(source.get())

    def __sub__(self, other):
        return _numpy_function("subtract")(self, other)

    def __add__(self, other):
        return _numpy_function("add")(self, other)


def cupy_module(library):
    names = "min max sum mean prod any all var std argmin argmax nansum nanmean nanmin nanmax stack concatenate einsum"
    return SimpleNamespace(
        ndarray=CupyArray,
        empty=lambda shape, dtype: CupyArray.blank(library, shape, dtype),
        reshape=Computing.reshape,
        broadcast_to=_broadcast_to,
        cuda=SimpleNamespace(
            Device=library.using,
            get_current_stream=lambda: SimpleNamespace(ptr=library.stream()),
            runtime=SimpleNamespace(is_hip=False),
        ),
        **{name: _numpy_function(name) for name in [*names.split(), "exp", "log", "where", "isfinite", "zeros_like"]},
    )


# PyTorch


class TorchDtype:
    def __init__(self, name):
        self.numpy = np.dtype(getattr(ml_dtypes, name, name))
        self.name, self.itemsize = name, self.numpy.itemsize

    def __repr__(self):
        return f"torch.{self.name}"


_NAMES = "bool uint8 int16 int32 int64 float16 bfloat16 float32 float64 complex64 float8_e4m3fn"
TORCH_DTYPES = {name: TorchDtype(name) for name in _NAMES.split()}


class Tensor(Computing):
    is_cuda, layout, version = True, "strided", 0
    requires_grad = is_nested = is_quantized = False
    is_conj = is_neg = is_inference = _is_zerotensor = staticmethod(lambda: False)
    dtype = property(lambda self: TORCH_DTYPES[self.host.dtype.name])

    def get_device(self):
        return self.block.device

    def data_ptr(self):
        return self.host.ctypes.data if self.host.size else 0

    def stride(self):
        return tuple(stride // self.host.itemsize for stride in self.host.strides)

    def new_empty(self, shape, *, dtype):
        return self.blank(self.block.library, shape, dtype.numpy, self.block.device)

    def reshape(self, *shape):
        return super().reshape(shape if len(shape) > 1 else shape[0])

    def permute(self, order):
        return self.viewed(lambda host: host.transpose(order))

    expand = _broadcast_to


def torch_module(library):
    def never():
        return False

    def increment_version(x):
        x.version += 1

    return SimpleNamespace(
        Tensor=Tensor,
        dtype=TorchDtype,
        strided="strided",
        version=SimpleNamespace(hip=None),
        # The second keeps away the plans for real tensors, which test_torch.py covers.
        compiler=SimpleNamespace(is_compiling=never, is_dynamo_compiling=lambda: True),
        jit=SimpleNamespace(is_tracing=never),
        autograd=SimpleNamespace(
            forward_ad=SimpleNamespace(_current_level=-1), graph=SimpleNamespace(increment_version=increment_version)
        ),
        _C=SimpleNamespace(
            _cuda_getCurrentRawStream=library.stream,
            _are_functorch_transforms_active=never,
            _len_torch_dispatch_stack=never,
            _is_torch_function_mode_enabled=never,
            _has_storage=lambda x: True,
        ),
        _is_functional_tensor=lambda x: False,
        is_grad_enabled=lambda: True,
        is_autocast_enabled=never,
        **TORCH_DTYPES,
    )
