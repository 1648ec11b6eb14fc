"""A stand-in for a CUDA build of PyTorch, which Triton 3.7 asks for the device and the stream."""

import ctypes
import os
from types import SimpleNamespace

_gpu = os.environ.get("STAND_IN_CUDA_GPUS", "sm_0").removeprefix("sm_")
version = SimpleNamespace(hip=None)
cuda = SimpleNamespace(
    is_available=lambda: _gpu != "0" and ctypes.CDLL("libcuda.so.1").cuInit(0) == 0,
    get_device_capability=lambda _: divmod(int(_gpu), 10),
    current_device=lambda: 0,
    set_device=lambda _: None,
    current_stream=lambda _: SimpleNamespace(cuda_stream=0),
)


class Tensor:
    pass
