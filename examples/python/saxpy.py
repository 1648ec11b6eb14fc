"""Runs example/blas's saxpy on NumPy arrays, in a project that has installed it."""

import kpm
import numpy as np

n = 100_000
x, y = np.arange(n, dtype=np.float32), np.ones(n, dtype=np.float32)

saxpy = kpm.load("example/blas").kernel("saxpy")
saxpy[(n + 255) // 256, 256](n, 2.0, x, y)

assert (y == 2 * x + 1).all()
print(f"saxpy on {saxpy.module.target}: all {n} results are right")
