"""tests/e2e/python.rs runs these, with the wheel installed and a project that has example/blas.

The machine has PoCL, and a mock libcuda with an sm_80 and an sm_90.
"""

import os
from pathlib import Path

import kpm
import pytest


@pytest.fixture
def blas():
    return kpm.load("example/blas")


@pytest.fixture
def driver_log():
    """What the mock driver has done since the test began."""
    log = Path(os.environ["STAND_IN_LOG"])
    log.write_text("")
    return lambda: log.read_text().splitlines()
