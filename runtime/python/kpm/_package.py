"""Packages, their modules, and those modules' kernels."""

from __future__ import annotations

import builtins
import functools
import os
import sys
from collections.abc import Callable
from typing import Any

from . import _launch, _memory, _native
from ._errors import ArgumentError
from ._fork import gate

_Extent = int | tuple[int, ...] | list[int]


def load(name: str, *, project: str | os.PathLike[str] | None = None) -> Package:
    """Opens a locked package, such as `acme/blas`, and verifies its signature.

    `project` is a project's folder or a bundle. It defaults to `$KPM_PROJECT`, or else the nearest
    one from the current folder upwards.
    """
    with gate:
        _native.set_python_path([folder or "." for folder in sys.path if isinstance(folder, str)])
        native = _native.Package(name, None if project is None else os.fspath(project))
    return Package(native)


class Package:
    """A verified package, from `load`. It keeps what it loads for each device in this machine."""

    def __init__(self, native: _native.Package) -> None:
        self._native = native
        self.name, self.version = native.identity()

    def module(self, name: str, *, device: str | None = None) -> Module:
        """Loads a module, or a data file by its path.

        `device` is one in this machine, such as `cuda:1` or `cpu`, or a profile, such as
        `sm_90@12.4`. It defaults to the first GPU that fits, or with no GPU here to the CPU.
        """
        with gate:
            native = self._native.module(name, device)
        return Module(self, native)

    def modules(self, *, device: str | None = None) -> tuple[str, ...]:
        """The names of the modules and data files a device gets, in the fastest load order."""
        with gate:
            return tuple(self._native.modules(device))

    def kernel(self, name: str, *, device: str | None = None) -> Kernel:
        """Finds a kernel by its name alone. `device` is as for `module`."""
        with gate:
            native = self._native.holder(name, device)
        return Module(self, native).kernel(name)

    def __repr__(self) -> str:
        return f"<kpm.Package {self.name} {self.version}>"


class Module:
    """The variant of a module that was chosen for a device."""

    def __init__(self, package: Package, native: _native.Module) -> None:
        facts = native.facts()
        self._package, self._native, self._api = package, native, facts["api"]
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
        gate.check_driver(self._api)
        return sys.modules[name]

    def __repr__(self) -> str:
        return f"<kpm.Module {self.name}: {self.kind} for {self.target}>"


class Kernel:
    """One kernel of a module. `kernel[grid, block](*arguments)` launches it."""

    def __init__(self, module: Module, name: str) -> None:
        self._native = module._native.kernel(name)
        self._on_devices: dict[str, Kernel] = {}
        facts = self._native.facts()
        self.module = module
        self.name = name
        self.symbol = facts["symbol"]
        self.arguments = None if facts["arguments"] is None else tuple(facts["arguments"])
        self.hidden_arguments = tuple(facts["hidden_arguments"])
        self.block = facts["block"]
        self.dynamic_shared_bytes = facts["dynamic_shared_bytes"]

    def __getitem__(
        self, shape: tuple[_Extent, _Extent | None] | tuple[_Extent, _Extent | None, int]
    ) -> Callable[..., None]:
        """Takes the grid, the block and, optionally, the bytes of dynamic shared memory."""
        return functools.partial(self._run, _launch.shape_of(shape))

    def _run(self, shape: _launch.Shape, *values: object) -> None:
        try:
            device = _launch.sole_device(values)
            kernel = self._on(device) if device else self
            api = kernel.module._api
            gate.check_driver(api)
            stream = _memory.current_stream(values) if device else None
            bound = _launch.bind(kernel.arguments, values, api, device, stream)
        except ArgumentError as error:
            problem = ArgumentError(f"cannot launch `{self.name}`\n  {error}")
            raise problem from error.__cause__
        arguments = [(each.passing, each.element, each.word, each.size) for each in bound]
        with gate:
            kernel._native.launch(shape, stream, arguments)

    def _on(self, device: str) -> Kernel:
        if device not in self._on_devices:
            module = self.module._package.module(self.module.name, device=device)
            self._on_devices[device] = module.kernel(self.name)
        return self._on_devices[device]

    def __repr__(self) -> str:
        arguments = "..." if self.arguments is None else ", ".join(self.arguments)
        return f"<kpm.Kernel {self.name}({arguments})>"
