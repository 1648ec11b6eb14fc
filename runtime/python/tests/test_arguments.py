"""The kernels of tests/fixtures/launch."""

import ctypes
import dataclasses
import os
import re
import struct
from pathlib import Path

import kpm
import numpy as np
import pytest

PARAMS = {"flag": True, "weight": 1.5, "shape": [2, -3, 4], "padded": (5,), "count": 2}


@dataclasses.dataclass
class Vec3:
    z: float
    y: float
    x: float


class Mixed(ctypes.Structure):
    _fields_ = (("a", ctypes.c_int32), ("b", ctypes.c_float), ("c", ctypes.c_double))


def kernel(name, device="cpu"):
    return kpm.load("test/launch", project=os.environ["LAUNCH_PROJECT"]).kernel(name, device=device)


@pytest.fixture
def launches(driver_log, monkeypatch):
    monkeypatch.setenv("STAND_IN_KERNELS", "")
    return lambda: [it[7:].removesuffix(" on GPU 1") for it in driver_log() if it[:6] == "launch"]


def test_structs_come_as_dicts_tuples_dataclasses_and_ctypes():
    out, data = np.zeros(14), np.array([7, 8], np.float32)
    launch = kernel("structs")[1, 1]
    launch(Vec3(3, 2, 1), Mixed(-4, 5, 6), PARAMS | {"data": data}, np.True_, out)
    assert list(out) == [1, 2, 3, -4, 5, 6, 1, 1.5, 2, 4, 5, 8, 1, -1]
    record = np.array([(9, 0, 0)], "f4,f4,f4")[0]
    launch(record, (0, 0, 0), out=out, bias=data, flag=False, p=PARAMS | {"data": data})
    assert (out[0], *out[-2:]) == (9, 0, 7)


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"v": (1, 2)}, "was given 2 values"),
        ({"v": bytes(8)}, "has 12 bytes, and was given 8"),
        ({"v": {"x": 1, "y": 2, "w": 3}}, "has no `w`"),
        ({"p": PARAMS | {"data": np.ones(1, "f")}}, "needs 2 elements, and was given 1\n  p.count is 2"),
        ({"p": PARAMS | {"shape": [1, 2, 2**15]}}, "cannot hold 32768"),
        ({"flag": 2}, "cannot hold 2"),
        ({"out": None}, "is not optional"),
        ({"bais": None}, "has no `bais`"),
    ],
)
def test_mistakes_are_named(changes, problem):
    right = {"v": (1, 2, 3), "m": (4, 5, 6), "p": PARAMS, "flag": True, "out": np.zeros(14)}
    with pytest.raises(kpm.ArgumentError, match=problem):
        kernel("structs")[1, 1](**right | changes)


def test_assumptions_are_checked_and_an_empty_grid_does_nothing():
    memory, fill = np.zeros(1100, np.float32), kernel("fill")
    y = memory[-memory.ctypes.data % 16 // 4 :]
    with pytest.raises(kpm.ArgumentError, match="assumes `n % 16 == 0`, and n is 1001"):
        fill[1, 1](1001, y)
    with pytest.raises(kpm.ArgumentError, match="assumes `y % 16 == 0`, and y is at 0x"):
        fill[1, 1](1024, y[1:])
    fill[(4, 0), 1](1024, y)
    assert not y.any()
    fill[1, 1](1024, y)
    assert y.sum() == 1024


def test_packed_bytes_are_those_of_nvcc(launches, monkeypatch):
    ptx = Path(os.environ["LAUNCH_PTX"]).read_text()
    size, numbers = re.search(r"expected\[(\d+)\] = \{(.*)\}", ptx).groups()
    expected = bytes(map(int, numbers.split(","))).ljust(int(size), b"\0")
    monkeypatch.setenv("STAND_IN_KERNELS", f"12 {size}")
    packed = kernel("packed", "cuda:1")[1, None]
    packed((1, 2, 3), PARAMS | {"count": 0}, np.zeros(1))
    packed((1, 2, 3), PARAMS | {"data": np.ones(2, "f")}, np.zeros(1))
    first, second = (line.split()[-2:] for line in launches())
    assert first == [struct.pack("3f", 1, 2, 3).hex(), expected.hex()]
    # A buffer inside a struct is copied to the device, whose addresses have bit 62 set.
    assert bytes.fromhex(second[1])[-1] == 0x40


def test_clusters_cooperative_launches_raw_bytes_and_templates(launches, monkeypatch):
    out = np.zeros(32, np.int32)
    for name in ("clustered", "synced", "numbered"):
        kernel(name, "cuda:1")[4, None](out)
    kernel("ranked", "cuda:1")[32, None, None, 16](out)
    kernel("ranked", "cuda:1")[0, None](out)
    with pytest.raises(kpm.ArgumentError, match=r"requires the cluster \[2, 1, 1\]"):
        kernel("clustered", "cuda:1")[4, None, None, 4](out)
    kernel("doubled<float>", "cuda:1")[1, None](np.ones(1, "f"))
    kernel("doubled<int>", "cuda:1")[1, 1](out)
    monkeypatch.setenv("STAND_IN_KERNELS", "4 128")
    kernel("mapped", "cuda:1")[1, None](1, bytes(range(128)), np.zeros(1))
    assert launches() == [
        "clustered <<<4x1x1, 1x1x1, 0, 0>>>",
        "synced <<<4x1x1, 1x1x1, 0, 0>>> cooperative",
        "numbered <<<4x1x1, 1x1x1, 0, 0>>>",
        "ranked <<<32x1x1, 1x1x1, 0, 0>>> cluster 16x1x1",
        "_Z7doubledIfEvPT_ <<<1x1x1, 1x1x1, 0, 0>>>",
        "_Z7doubledIiEvPT_ <<<1x1x1, 1x1x1, 0, 0>>>",
        f"mapped <<<1x1x1, 1x1x1, 0, 0>>> 01000000 {bytes(range(128)).hex()}",
    ]
