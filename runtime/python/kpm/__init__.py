"""Load and launch the compute kernels that `kpm install` fetched.

saxpy = kpm.load("example/blas").kernel("saxpy")
saxpy[grid, block](n, a, x, y)
"""

from . import _native
from ._command import install
from ._errors import (
    ArgumentError,
    DriverError,
    Error,
    IntegrityError,
    NotFoundError,
    NothingFitsError,
    NotInstalledError,
)
from ._package import Kernel, Module, Package, load

__all__ = [
    "ArgumentError",
    "DriverError",
    "Error",
    "IntegrityError",
    "Kernel",
    "Module",
    "NotFoundError",
    "NotInstalledError",
    "NothingFitsError",
    "Package",
    "install",
    "load",
]
__version__: str = _native.VERSION

# Tracebacks and pickles name each by its module, and only this one is stable.
for _name in __all__:
    globals()[_name].__module__ = __name__


def __getattr__(name: str) -> object:
    """`kpm.torch` and `kpm.triton` import their frameworks, so each loads at its first use."""
    if name not in ("torch", "triton"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return __import__(name, globals(), level=1)
