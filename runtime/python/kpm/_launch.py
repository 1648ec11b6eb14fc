"""Checks a launch's shape and arguments, and converts them for the native layer."""

import ctypes
import itertools
import numbers
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from . import _native
from ._errors import ArgumentError
from ._memory import Memory, device_of, memory_of

Shape = tuple[list[int], list[int] | None, int | None]


class Bound(NamedTuple):
    passing: str
    element: str
    word: int
    size: int = 0
    owner: object = None


def shape_of(key: object) -> Shape:
    if not isinstance(key, tuple) or len(key) not in (2, 3):
        raise ArgumentError(
            "a launch is written kernel[grid, block](...)"
            "\nhint: a block of None is the one that the kernel declares"
        )
    return (
        _extent("grid", key[0]),
        None if key[1] is None else _extent("block", key[1]),
        _count("shared memory", key[2], 0) if len(key) == 3 else None,
    )


def _extent(what: str, given: object) -> list[int]:
    sizes = given if isinstance(given, (tuple, list)) else [given]
    if not 1 <= len(sizes) <= 3:
        raise ArgumentError(f"the {what} has one to three sizes, and was given {len(sizes)}")
    return [_count(what, size, 1) for size in sizes] + [1] * (3 - len(sizes))


def _count(what: str, given: Any, least: int) -> int:
    if isinstance(given, numbers.Integral) and least <= int(given) < 2**32:
        return operator.index(given)
    raise ArgumentError(f"the {what} takes integers from {least} to 2**32 - 1, not {given!r}")


def sole_device(values: Sequence[object]) -> str | None:
    """The GPU that holds the tensors, or `None` if they are on the host."""
    devices = {device_of(value) for value in values if _is_array(value)}
    if len(devices) > 1:
        listed = " and ".join(sorted(device or "the host" for device in devices))
        raise ArgumentError(f"its arrays are on {listed}\nhint: move them all to one device")
    return devices.pop() if devices else None


def _is_array(value: object) -> bool:
    return value is not None and not isinstance(value, numbers.Number)


def bind(
    declared: Sequence[str] | None,
    values: Sequence[object],
    api: str | None,
    device: str | None,
    stream: int | None,
) -> list[Bound]:
    if declared is not None and len(declared) != len(values):
        raise ArgumentError(
            f"it takes ({', '.join(declared)}), which is {len(declared)}, and got {len(values)}"
        )
    bound = []
    for index, value in enumerate(values):
        label = f"`{declared[index]}`" if declared else f"argument {index + 1}"
        kind = declared[index].partition(": ")[2] if declared else None
        try:
            if _is_array(value):
                memory = memory_of(value, device, stream)
                bound.append(_array(kind, memory, is_copied=not device and api != "cpu"))
            else:
                bound.append(_number(kind, value))
        except ArgumentError as problem:
            raise ArgumentError(f"{label} {problem}") from None
        except (TypeError, ValueError, BufferError) as error:
            raise ArgumentError(f"{label} was given {type(value).__name__}: {error}") from error
    _refuse_overlap([copy for copy in bound if copy.passing in ("input", "output") and copy.size])
    return bound


def _number(kind: str | None, value: object) -> Bound:
    if value is None:
        raise ArgumentError("was given None")
    if kind is None:
        if not hasattr(value, "dtype"):
            raise ArgumentError("has no declared type\nhint: give one, as in numpy.int32(7)")
        memory = memory_of(value, None, None)
        bits = int.from_bytes(ctypes.string_at(memory.address, min(memory.size, 8)), "little")
        return Bound("value", memory.element, bits)
    if kind.startswith("*"):
        raise ArgumentError("was given a number")
    word = _native.encode(kind, value) if isinstance(value, numbers.Real) else None
    if word is None:
        raise ArgumentError(f"cannot hold {value!r}")
    return Bound("value", kind, word)


def _array(kind: str | None, memory: Memory, is_copied: bool) -> Bound:
    is_written = memory.is_writable
    if kind is not None:
        if not kind.startswith("*"):
            raise ArgumentError("was given an array")
        is_written, element = not kind.startswith("*const "), kind.lstrip("*").split()[-1]
        # NumPy has no bfloat16, so its bits may come as uint16.
        if memory.element != element and (element, memory.element) != ("bf16", "u16"):
            raise ArgumentError(f"was given an array of {memory.element}")
    if not memory.is_contiguous:
        raise ArgumentError("was given an array that is not contiguous in row-major order")
    if not is_copied and memory.size and memory.address % memory.item_size:
        raise ArgumentError("was given an array that is not aligned for its type")
    if is_written and not memory.is_writable:
        raise ArgumentError("is written to, and was given a read-only array")
    passing = ("output" if is_written else "input") if is_copied else "pointer"
    return Bound(passing, memory.element, memory.address, memory.size, memory.owner)


def _refuse_overlap(copies: list[Bound]) -> None:
    for a, b in itertools.combinations(copies, 2):
        overlap = a.word < b.word + b.size and b.word < a.word + a.size
        if overlap and "output" in (a.passing, b.passing):
            raise ArgumentError(
                "an array that it writes overlaps another, and each is copied to the device apart"
            )
