"""The names and signatures that have been released. Add to them, and change none."""

import inspect
import pickle

import kpm

RELEASED = """
ArgumentError(Error, ValueError)
DriverError(Error)
Error(Exception)
IntegrityError(Error)
Kernel.__getitem__(key, /)
Kernel.arguments
Kernel.assumptions
Kernel.block
Kernel.cluster
Kernel.constants
Kernel.dynamic_shared_bytes
Kernel.grid_multiplier
Kernel.hidden_arguments
Kernel.is_cooperative
Kernel.module
Kernel.name
Kernel.symbol
Module.bytes
Module.digest
Module.is_ir
Module.kernel(name)
Module.kernels
Module.kind
Module.name
Module.reason
Module.target
Module.to_cupy()
Module.to_pyopencl(context)
NotFoundError(Error, LookupError)
NotInstalledError(Error)
NothingFitsError(Error)
Package.kernel(name, *, device=None, constants=None)
Package.module(name, *, device=None)
Package.modules(*, device=None)
Package.name
Package.version
install(*packages, profile=(), project=None)
load(name, *, project=None)
"""


def public(holder):
    return [name for name in dir(holder) if not name.startswith("_") or name == "__getitem__"]


def spelled(name, value):
    if inspect.isclass(value):
        return f"{name}({', '.join(base.__name__ for base in value.__bases__)})"
    if not inspect.isroutine(value):
        return name
    parameters = inspect.signature(value).parameters.values()
    return name + str(inspect.Signature([it.replace(annotation=it.empty) for it in parameters]))


def test_the_public_names_are_those_that_were_released(blas):
    kernel = blas.kernel("saxpy", device="cpu")
    instances = {type(it).__name__: it for it in (blas, kernel.module, kernel)}
    found = [spelled(name, getattr(kpm, name)) for name in public(kpm) if name not in instances]
    for kind, it in instances.items():
        assert type(it) is getattr(kpm, kind)
        found += [spelled(f"{kind}.{name}", getattr(it, name)) for name in public(it)]
    assert sorted(found) == RELEASED.strip().splitlines()
    assert sorted(kpm.__all__) == public(kpm) and kpm.__version__.count(".") == 2


def test_an_error_is_pickled_under_its_public_name():
    pickled = pickle.dumps(kpm.NotFoundError("no such kernel"))
    assert b"_errors" not in pickled and type(pickle.loads(pickled)) is kpm.NotFoundError
