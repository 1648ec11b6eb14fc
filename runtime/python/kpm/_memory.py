"""Finds an array's memory through the buffer protocol, DLPack or PyTorch."""

import ctypes
import math
import sys
from collections.abc import Sequence
from ctypes import (
    c_char_p,
    c_int,
    c_int32,
    c_int64,
    c_ssize_t,
    c_uint64,
    c_void_p,
    py_object,
)
from typing import Any, NamedTuple

from ._errors import ArgumentError

# DLPack's device types. Pinned memory is the host's, and managed memory is the GPU's.
_APIS = {1: None, 2: "cuda", 3: None, 10: "hip", 11: None, 13: "cuda"}
_DLPACK_KINDS = {0: "i", 1: "u", 2: "f", 4: "bf"}
_FORMAT_KINDS = dict.fromkeys("bhilqn", "i") | dict.fromkeys("BHILQN", "u")
_FORMAT_KINDS |= dict.fromkeys("efd", "f")
# DLPack's flags: writes to a copy would be lost.
_READ_ONLY_OR_COPIED = 0b11


class Memory(NamedTuple):
    address: int
    size: int
    item_size: int
    element: str
    is_contiguous: bool
    is_writable: bool
    owner: object
    """Keeps the address valid."""


class _Buffer(ctypes.Structure):
    """`Py_buffer`. The stable ABI of Python 3.10 leaves it out, so Rust cannot ask for one."""

    _fields_ = (("address", c_void_p), ("rest", c_ssize_t * 15))


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device", c_int32 * 2),
        ("ndim", c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(c_int64)),
        ("strides", ctypes.POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class _VersionedTensor(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", c_void_p * 2),
        ("flags", c_uint64),
        ("tensor", _Tensor),
    )


def _python_function(name: str, *types: Any) -> Any:
    return ctypes.PYFUNCTYPE(*types)((name, ctypes.pythonapi))


_get_buffer = _python_function("PyObject_GetBuffer", c_int, py_object, c_void_p, c_int)
_release_buffer = _python_function("PyBuffer_Release", None, c_void_p)
_capsule_name = _python_function("PyCapsule_GetName", c_char_p, py_object)
_capsule_pointer = _python_function("PyCapsule_GetPointer", c_void_p, py_object, c_char_p)


def _is_from(framework: str, kind: str, value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get(framework), kind, ()))


def device_of(value: Any) -> str | None:
    """Such as `cuda:1`, or `None` for whatever is on the host."""
    if not hasattr(value, "__dlpack_device__"):
        return None
    kind, ordinal = value.__dlpack_device__()
    if kind not in _APIS:
        raise ArgumentError(f"kpm cannot launch on tensors of DLPack device type {kind}")
    return f"{_APIS[kind]}:{ordinal}" if _APIS[kind] else None


def current_stream(values: Sequence[Any]) -> int | None:
    """The stream that the tensors' framework is queueing its work on, if it says."""
    for value in values:
        if _is_from("torch", "Tensor", value):
            return int(sys.modules["torch"].cuda.current_stream(value.device).cuda_stream)
    for value in values:
        if _is_from("cupy", "ndarray", value):
            with value.device:
                return int(sys.modules["cupy"].cuda.get_current_stream().ptr)
    return None


def memory_of(value: Any, device: str | None, stream: int | None) -> Memory:
    if _is_from("torch", "Tensor", value):
        return _of_torch(value)
    if device:
        # DLPack calls CUDA's default stream 1, and HIP's 0.
        return _of_dlpack(value, stream=stream or int(device.startswith("cuda")))
    try:
        view = memoryview(value)
    except TypeError:
        if not hasattr(value, "__dlpack__"):
            raise
        return _of_dlpack(value)
    return _of_buffer(view)


def _of_torch(tensor: Any) -> Memory:
    """PyTorch's DLPack export refuses parameters, and tensors not on the current device."""
    element = str(tensor.dtype).removeprefix("torch.")
    element = element.replace("float", "f").replace("uint", "u").replace("int", "i")
    item_size, is_contiguous = tensor.element_size(), tensor.is_contiguous()
    size = tensor.numel() * item_size
    return Memory(tensor.data_ptr(), size, item_size, element, is_contiguous, True, tensor)


def _of_buffer(view: memoryview) -> Memory:
    kind = _FORMAT_KINDS.get(view.format.lstrip("@=<"))
    element = f"{kind}{view.itemsize * 8}" if kind else f"the buffer format `{view.format}`"
    buffer = _Buffer()
    if view.c_contiguous:
        _get_buffer(view, ctypes.byref(buffer), 0)
        _release_buffer(ctypes.byref(buffer))
    address, is_writable = buffer.address or 0, not view.readonly
    return Memory(
        address, view.nbytes, view.itemsize, element, view.c_contiguous, is_writable, view
    )


def _of_dlpack(value: Any, **options: int) -> Memory:
    """The capsule is left unconsumed, so dropping it releases the tensor."""
    try:
        capsule = value.__dlpack__(max_version=(1, 0), **options)
    except TypeError:
        capsule = value.__dlpack__(**options)
    name = _capsule_name(capsule)
    if name == b"dltensor":
        tensor, flags = _Tensor.from_address(_capsule_pointer(capsule, name)), 0
    else:
        versioned = _VersionedTensor.from_address(_capsule_pointer(capsule, b"dltensor_versioned"))
        if versioned.version[0] != 1:
            raise BufferError(f"it is of DLPack {versioned.version[0]}, and kpm reads DLPack 1")
        tensor, flags = versioned.tensor, versioned.flags
    shape = tensor.shape[: tensor.ndim]
    count, is_contiguous = math.prod(shape), True
    if count and tensor.strides:
        is_contiguous = all(
            extent == 1 or tensor.strides[axis] == math.prod(shape[axis + 1 :])
            for axis, extent in enumerate(shape)
        )
    kind = _DLPACK_KINDS.get(tensor.code) if tensor.lanes == 1 else None
    element = f"{kind}{tensor.bits}" if kind else f"DLPack type {tensor.code}"
    address, item_size = (tensor.data or 0) + tensor.byte_offset, tensor.bits // 8
    size, is_writable = count * item_size, not flags & _READ_ONLY_OR_COPIED
    return Memory(address, size, item_size, element, is_contiguous, is_writable, capsule)
