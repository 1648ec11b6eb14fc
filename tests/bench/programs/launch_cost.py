"""Prints the seconds that one call takes. usage: launch_cost.py kpm|LIBRARY numpy|torch"""

import sys
import timeit

caller, framework = sys.argv[1:]
arrays = __import__(framework)
x, y = arrays.ones(4, dtype=arrays.float32), arrays.zeros(4, dtype=arrays.float32)
if caller == "kpm":
    import kpm

    kernel, statement = kpm.load("bench/launch").kernel("scale"), "kernel[1, 1](4, 2.0, x, y)"
else:
    import tvm_ffi

    module = tvm_ffi.load_module(caller)
    kernel, statement = module["scale"], "kernel(4, 2.0, x, y)"

CALLS = 20_000
print(min(timeit.repeat(statement, number=CALLS, repeat=5, globals=globals())) / CALLS)
assert y.tolist() == [2] * 4
