"""GPU operations on arrays of floats."""

from __future__ import annotations

import ctypes
from array import array
from pathlib import Path

_library = ctypes.CDLL(str(Path(__file__).with_name("libacme_ops.so")))
_library.acme_scale.argtypes = [ctypes.c_char, ctypes.c_void_p, ctypes.c_int, ctypes.c_double]


def scale(numbers: array[float], factor: float) -> None:
    """Multiplies the numbers in place."""
    status = _library.acme_scale(numbers.typecode.encode(), *numbers.buffer_info(), factor)
    if status != 0:
        raise RuntimeError(f"CUDA error {status}")
