import array
import contextlib
import ctypes
import gc
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import kpm
import numpy as np
import pytest


def ones(count=8):
    return np.ones(count, np.float32)


class Tensor:
    """A DLPack tensor on the mock GPU, whose addresses are the host's with bit 62 set."""

    def __init__(self, host, gpu):
        self.host, self.gpu, self.streams = host, gpu, []

    def __dlpack_device__(self):
        return 2, self.gpu

    def __dlpack__(self, *, stream, max_version=None):
        self.streams.append(stream)
        capsule = self.host.__dlpack__(max_version=max_version)
        signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        name, offset = (b"dltensor_versioned", 32) if max_version else (b"dltensor", 0)
        start = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name)
        ctypes.c_uint64.from_address(start + offset).value ^= 1 << 62
        (ctypes.c_int32 * 2).from_address(start + offset + 8)[:] = 2, self.gpu
        return capsule


class UnversionedTensor(Tensor):
    def __dlpack__(self, *, stream):
        return super().__dlpack__(stream=stream)


@pytest.mark.parametrize("device", ["cpu", "opencl", "cuda:1"])
def test_host_buffers_run_everywhere(blas, device):
    x, y = np.frombuffer(ones().tobytes(), np.float32), array.array("f", [1] * 8)
    blas.kernel("saxpy", device=device)[1, None](np.int64(8), 2, x, y)
    assert list(y) == [3] * 8


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ((8, 2.0, ones()), "got no `y`"),
        ((2**31, 2.0, ones(), ones()), "`n: i32` cannot hold 2147483648"),
        ((2**200, 2.0, ones(), ones()), "`n: i32` cannot hold"),
        ((1.5, 2.0, ones(), ones()), "`n: i32` cannot hold 1.5"),
        ((8, 1e60, ones(), ones()), "`a: f32` cannot hold"),
        ((8, ones(), ones(), ones()), "was given an array"),
        ((8, 2.0, 0, ones()), "was given a number"),
        ((8, 2.0, np.float32(1), ones()), "was given a number"),
        ((9, 2.0, ones(9), ones()), "needs 9 elements, and was given 8"),
        ((8, 2.0, [1.0], ones()), "was given list"),
        ((8, 2.0, None, ones()), "is not optional"),
        ((8, 2.0, np.frombuffer(bytes(33), "f", offset=1), ones()), "not aligned"),
        ((8, 2.0, np.ones(8), ones()), "was given f64"),
        ((8, 2.0, ones().astype(">f4"), ones()), "buffer format"),
        ((4, 2.0, ones()[::2], ones()), "not contiguous"),
        ((4, 2.0, Tensor(ones()[::2], 0), Tensor(ones(), 0)), "not contiguous"),
        ((8, 2.0, ones(), np.frombuffer(bytes(32), np.float32)), "read-only"),
        ((8, 2.0, Tensor(ones(), 0), Tensor(np.frombuffer(bytes(32), "f"), 0)), "read-only"),
        ((8, 2.0, ones(), Tensor(ones(), 0)), "on cuda:0 and the host"),
        ((8, 2.0, Tensor(ones(), 1), Tensor(ones(), 0)), "on cuda:0 and cuda:1"),
    ],
)
def test_arguments_are_checked(blas, arguments, problem):
    with pytest.raises(kpm.ArgumentError, match=problem):
        blas.kernel("saxpy", device="cpu")[1, 1](*arguments)


@pytest.mark.parametrize("shape", [4, (-1, 1), (1, 0), (1, 2**32), ((1, 1, 1, 1), 1), (1.0, 1), (1, 1, -1)])
def test_shapes_are_checked(blas, shape):
    with pytest.raises(kpm.ArgumentError):
        blas.kernel("saxpy", device="cpu")[shape]


def test_copies_may_not_overlap(blas):
    y = ones()
    with pytest.raises(kpm.ArgumentError, match="overlaps"):
        blas.kernel("saxpy", device="cuda")[1, None](8, 2.0, y, y)


@pytest.mark.parametrize("kind", [Tensor, UnversionedTensor])
def test_tensors_choose_the_device(blas, driver_log, kind):
    saxpy = blas.kernel("saxpy", device="cpu")
    for gpu in (1, 0, 1):
        y = kind(ones(), gpu)
        saxpy[1, 256](8, 2.0, kind(ones(), gpu), y)
        assert (y.host == 3).all() and y.streams == [1]
    assert driver_log() == [
        "load sm_90 on GPU 1",
        "launch saxpy on GPU 1",
        "load sm_80 on GPU 0",
        "launch saxpy on GPU 0",
        "launch saxpy on GPU 1",
    ]


def test_a_framework_s_stream_is_used_and_not_waited_for(blas, monkeypatch):
    saxpy, x, y = blas.kernel("saxpy"), Tensor(ones(), 0), Tensor(ones(), 0)
    monkeypatch.setenv("STAND_IN_FAULT", "cuStreamSynchronize:700")
    with pytest.raises(kpm.DriverError, match="700"):
        saxpy[1, 256](8, 2.0, x, y)

    cuda = SimpleNamespace(get_current_stream=lambda: SimpleNamespace(ptr=0xABC))
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(ndarray=Tensor, cuda=cuda))
    x.device = contextlib.nullcontext()
    saxpy[1, 256](8, 2.0, x, y)
    assert y.streams == [1, 0xABC]


def test_a_module_outlasts_a_kernel_that_is_still_queued(driver_log, monkeypatch):
    x, y = Tensor(ones(), 0), Tensor(ones(), 0)
    cuda = SimpleNamespace(get_current_stream=lambda: SimpleNamespace(ptr=0xABC))
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(ndarray=Tensor, cuda=cuda))
    x.device = contextlib.nullcontext()
    gc.collect()
    monkeypatch.setenv("STAND_IN_TRACE", "1")
    kpm.load("example/blas").kernel("saxpy")[(1, 2), (8, 4), 512](8, 2.0, x, y)
    assert driver_log()[1:] == [
        "queue <<<1x2x1, 8x4x1, 512, 0xabc>>> on GPU 0",
        "launch saxpy on GPU 0",
        "wait for device on GPU 0",
        "unload module on GPU 0",
    ]


def test_a_stand_in_for_a_pytorch_tensor_on_a_gpu_gives_its_stream(blas, monkeypatch):
    class TorchTensor(Tensor):
        requires_grad, __dlpack__ = False, None

    def to_dlpack(tensor):
        return Tensor.__dlpack__(tensor, stream=None)

    written = []
    core = SimpleNamespace(_to_dlpack=to_dlpack, _cuda_getCurrentRawStream=lambda _: 0xDEF)
    autograd = SimpleNamespace(graph=SimpleNamespace(increment_version=written.append))
    torch = SimpleNamespace(Tensor=TorchTensor, _C=core, autograd=autograd)
    monkeypatch.setitem(sys.modules, "torch", torch)
    x, y = Tensor(ones(), 1), TorchTensor(ones(), 1)
    blas.kernel("saxpy")[1, 256](8, 2.0, x, y)
    assert (y.host == 3).all() and x.streams == [0xDEF] and written == [y]


def test_threads_share_a_package(blas):
    def work(index):
        y, device = ones(), ["cpu", "cuda:0", "cuda:1"][index % 3]
        blas.kernel("saxpy", device=device)[1, 8](8, index, ones(), y)
        return y[7]

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(60))) == list(range(1, 61))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_runs_cpu_kernels_and_is_refused_the_gpu(blas):
    on_gpu, done = blas.kernel("saxpy", device="cuda"), threading.Event()

    def on_cpu():
        y = ones()
        blas.kernel("saxpy", device="cpu")[1, 1](8, 2.0, ones(), y)
        assert (y == 3).all()

    def keep_busy():
        while not done.is_set():
            on_cpu()

    def in_child():
        # A deadlock then ends the child, and fails the test.
        signal.alarm(60)
        on_cpu()
        with pytest.raises(kpm.DriverError, match="spawn"):
            on_gpu[1, 8](8, 2.0, ones(), ones())
        os._exit(0)

    with ThreadPoolExecutor(2) as pool:
        busy = [pool.submit(keep_busy) for _ in range(2)]
        try:
            for _ in range(10):
                if not (child := os.fork()):
                    try:
                        in_child()
                    finally:
                        os._exit(1)
                assert os.waitpid(child, 0)[1] == 0
        finally:
            done.set()
    for thread in busy:
        thread.result()
    on_gpu[1, 8](8, 2.0, ones(), ones())
