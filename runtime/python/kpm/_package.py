"""Packages, their modules, and those modules' kernels."""

from __future__ import annotations

import builtins
import os
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from . import _native, _project
from ._errors import ArgumentError

if TYPE_CHECKING:
    from typing_extensions import Self


def load(name: str, *, project: str | os.PathLike[str] | None = None) -> Package:
    """Opens a locked package, such as `acme/blas`, and verifies its signature.

    `project` is a project's folder or a bundle. It defaults to `$KPM_PROJECT`, or else the nearest
    one from the current folder upwards, or from the running script's folder.
    """
    return _open(name, None if project is None else os.path.abspath(project))


def _open(name: str, path: str | None) -> Package:
    _native.set_python_path([folder or "." for folder in sys.path if isinstance(folder, str)])
    if path is None:
        project, _ = _project.find(lambda found: name in found.packages())
    else:
        project = _native.Project(path)
    return Package(project.package(name), path)


def _module(package: Package, name: str, device: str | None) -> Module:
    return package.module(name, device=device)


class _Shared:
    """It never changes, so a copy is the thing itself. Unpickling loads it again."""

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, _: object) -> Self:
        return self


class Package(_Shared):
    """A verified package, from `load`. It keeps what it loads for each device in this machine."""

    def __init__(self, native: _native.Package, project: str | None) -> None:
        self._native, self._project = native, project
        self.name, self.version = native.identity()

    def module(self, name: str, *, device: str | None = None) -> Module:
        """Loads a module, or a data file by its path.

        `device` is one in this machine, such as `cuda:1` or `cpu`, or a profile, such as
        `sm_90@12.4`. It defaults to the first GPU that fits, or with no GPU here to the CPU.
        """
        return Module(self, self._native.module(name, device), device)

    def modules(self, *, device: str | None = None) -> tuple[str, ...]:
        """The names of the modules and data files a device gets, in the fastest load order."""
        return tuple(self._native.modules(device))

    def kernel(
        self, name: str, *, device: str | None = None, constants: Mapping[str, object] | None = None
    ) -> Kernel:
        """Finds a kernel by its name alone. `device` is as for `module`. Where several modules
        have the kernel, `constants` such as `{"BLOCK": 1024}` choose one."""
        if constants:
            name += "{" + ",".join(f"{key}={value}" for key, value in constants.items()) + "}"
        native, found = self._native.holder(name, device)
        return Module(self, native, device).kernel(found if name.endswith("}") else name)

    def __reduce__(self) -> tuple[Any, ...]:
        return _open, (self.name, self._project)

    def __repr__(self) -> str:
        return f"<kpm.Package {self.name} {self.version}>"


class Module(_Shared):
    """The variant of a module that was chosen for a device."""

    def __init__(self, package: Package, native: _native.Module, device: str | None) -> None:
        facts = native.facts()
        self._package, self._native, self._api = package, native, facts["api"]
        self._device = device
        self.name = facts["name"]
        self.kind = facts["kind"]
        self.target = facts["target"]
        self.digest = facts["digest"]
        self.is_ir = facts["is_ir"]
        self.reason = facts["reason"]
        self.kernels = tuple(facts["kernels"])

    @property
    def bytes(self) -> builtins.bytes:
        """The verified bytes, as their compiler wrote them."""
        return self._native.contents()

    def kernel(self, name: str) -> Kernel:
        """The kernel with this name."""
        return Kernel(self, name)

    def to_pyopencl(self, context: Any) -> Any:
        """A built `pyopencl.Program` for the devices of `context`."""
        cl = self._framework("pyopencl", "opencl")
        if self.is_ir:
            return cl.Program(context, self.bytes).build()
        return cl.Program(context, context.devices, [self.bytes] * len(context.devices)).build()

    def to_cupy(self) -> Any:
        """A CuPy module on CuPy's current device. Its `get_function` takes a kernel's `symbol`."""
        cupy = self._framework("cupy", "cuda", "hip")
        module = cupy.cuda.Module()
        module.load(self.bytes)
        return module

    def _framework(self, name: str, *apis: str) -> Any:
        if self._api not in apis:
            raise ArgumentError(
                f"{name} cannot take module `{self.name}` as {self.kind} for {self.target}"
                f'\nhint: load it with device="{apis[0]}"'
            )
        if name not in sys.modules:
            raise ArgumentError(f"kpm imports no framework\nhint: import {name} first")
        self._native.check_driver()
        return sys.modules[name]

    def __reduce__(self) -> tuple[Any, ...]:
        return _module, (self._package, self.name, self._device)

    def __repr__(self) -> str:
        return f"<kpm.Module {self.name}: {self.kind} for {self.target}>"


class Kernel(_native.Kernel, _Shared):
    """One kernel of a module. `kernel[grid, block](*arguments)` launches it."""

    def __new__(cls, module: Module, name: str) -> Self:
        return super().__new__(cls, module._package._native, module._native, name)

    def __init__(self, module: Module, name: str) -> None:
        facts = self._facts()
        self.module = module
        self.name = name
        self.symbol = facts["symbol"]
        self.arguments = None if facts["arguments"] is None else tuple(facts["arguments"])
        self.hidden_arguments = tuple(facts["hidden_arguments"])
        self.block = facts["block"]
        self.dynamic_shared_bytes = facts["dynamic_shared_bytes"]
        self.cluster = facts["cluster"]
        self.grid_multiplier = facts["grid_multiplier"]
        self.is_cooperative = facts["is_cooperative"]
        self.assumptions = tuple(facts["assumptions"])
        self.constants = facts["constants"]

    def __reduce__(self) -> tuple[Any, ...]:
        return Kernel, (self.module, self.name)

    def __repr__(self) -> str:
        arguments = "..." if self.arguments is None else ", ".join(self.arguments)
        return f"<kpm.Kernel {self.name}({arguments})>"
