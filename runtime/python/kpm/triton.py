"""Serves Triton's kernels from the project's packages, so that it compiles nothing.

Set `TRITON_CACHE_MANAGER=kpm.triton:CacheManager`, or call `enable()`.
"""

import contextlib
import functools
import importlib.machinery
import json
import math
import os
import pathlib
import sys
import warnings
from collections.abc import Mapping
from typing import Any

from . import _native, _project, _triton_key, _triton_miss
from ._errors import Error, NotFoundError, NothingFitsError, NotInstalledError

_triton_key.check_version()

from triton import knobs
from triton.compiler import compiler
from triton.runtime import autotuner, build, cache
from triton.runtime.errors import OutOfResources

__all__ = ["CacheManager", "MissError", "MissWarning", "enable"]

# Tells workers which project this process found, since they run no script of the user's.
_FOUND_PROJECT = "KPM_TRITON_PROJECT"
_NOT_RUN = [math.inf] * 3


class MissWarning(UserWarning):
    """No package has what Triton asked for, so Triton compiles it."""


class MissError(Error):
    """The same, under `KPM_TRITON_ON_MISS=error`."""


def enable(*, project: str | os.PathLike[str] | None = None) -> None:
    """Serves Triton in this process and in those that it starts. `project` is as for `kpm.load`."""
    if os.environ.get("KPM_RECORD"):
        return
    if project is not None:
        os.environ[_FOUND_PROJECT] = os.path.abspath(project)
        _catalog.cache_clear()
    _catalog()
    os.environ["TRITON_CACHE_MANAGER"] = f"{__name__}:CacheManager"


class _Catalog:
    """The project's packages for Triton."""

    def __init__(self) -> None:
        self.packages: list[_native.Package] = []
        self.problem = "the project has no package from `kpm record`"
        try:
            path: str | None
            if path := os.environ.get(_FOUND_PROJECT):
                project = _native.Project(path)
            else:
                project, path = _project.find(lambda found: bool(found.triton_packages()))
            self.packages = [project.package(name) for name in project.triton_packages()]
        except (NotFoundError, NotInstalledError) as error:
            self.problem = str(error)
        if self.packages and path:
            os.environ[_FOUND_PROJECT] = path
        self.files = [(package, name) for package in self.packages for name in package.files()]
        self._indexes: dict[str, list[tuple[_native.Package, Any]]] = {}

    def read(self, name: str) -> list[tuple[_native.Package, bytes]]:
        holders = (package for package, other in self.files if other == name)
        return [(package, package.module(name, None).contents()) for package in holders]

    def indexes(self, name: str) -> list[tuple[_native.Package, Any]]:
        if name not in self._indexes:
            found = [(package, json.loads(contents)) for package, contents in self.read(name)]
            if any(index["format"] > _triton_key.FORMAT for _, index in found):
                raise Error(f"a newer kpm recorded `{name}`\nhint: upgrade kpm")
            self._indexes[name] = found
        return self._indexes[name]

    def find(self, architecture: str, table: str, key: str) -> tuple[_native.Package, Any] | None:
        indexes = self.indexes(_triton_key.index_file(architecture))
        return next(((it, index[table][key]) for it, index in indexes if key in index[table]), None)

    def why_none_fit(self, architecture: str | None) -> str | None:
        """What keeps every kernel from being served, if anything does."""
        names = {name for _, name in self.files if name.startswith("triton/")}
        indexes = sorted(name for name in names if name.endswith(".json"))
        if not indexes:
            return self.problem
        own = _triton_key.build()
        gpus = [pathlib.PurePath(name).stem for name in indexes if f"/{own['id']}/" in name]
        if not gpus:
            recorded = (index["build"] for name in indexes for _, index in self.indexes(name))
            return _triton_miss.of_build(own, recorded)
        if architecture and architecture not in gpus:
            return f"the GPU differs: this is {architecture}, and it recorded {', '.join(gpus)}"
        return None


_catalog = functools.cache(_Catalog)
_warned: set[str] = set()


def _miss(subject: str | None, why: str) -> None:
    """`subject` is `None` if all of Triton's kernels miss for this reason."""
    mode = os.environ.get("KPM_TRITON_ON_MISS", "").strip().lower() or "warn"
    if mode not in ("warn", "error"):
        raise Error(f"KPM_TRITON_ON_MISS is {mode!r}\nhint: set it to `warn` or `error`")
    message = f"kpm cannot serve {subject or 'Triton'}: {why}"
    if "\nhint: " not in why:
        message += "\nhint: run `kpm record` for this case too, and install the result"
    if mode == "error":
        raise MissError(message)
    # Each of an autotuner's configurations misses, for what is one reason to the user.
    if (subject or why) not in _warned:
        _warned.add(subject or why)
        warnings.warn(message, MissWarning, stacklevel=2)


class _File(str):
    """Stands where Triton expects a path, and holds the verified bytes, so no disk is needed."""

    contents: bytes

    @property
    def suffix(self) -> str:
        return os.path.splitext(self)[1]

    def read_bytes(self) -> bytes:
        return self.contents

    def read_text(self) -> str:
        return self.contents.decode()


class CacheManager:
    """Triton makes one for each key. What no package has is left to Triton's own cache."""

    def __init__(self, key: str, override: bool = False, dump: bool = False) -> None:
        self.key, self._override, self._dump = key, override, dump

    @functools.cached_property
    def _local(self) -> Any:
        # It makes its folder at once, which a read-only root does not allow.
        return cache.FileCacheManager(self.key, override=self._override, dump=self._dump)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._local, name)

    def get_group(self, filename: str) -> Any:
        _leave_first_benchmark()
        request = _triton_key.Request.running()
        return (request and self._kernel(request, filename)) or self._local.get_group(filename)

    def get_file(self, filename: str) -> Any:
        module = filename.partition(".")[0]
        if module in _triton_key.HOST_MODULES and (path := _host_module(module)):
            return path
        if filename.endswith(".autotune.json") and _is_tuned(_running_tuner("check_disk_cache")):
            return None
        return self._local.get_file(filename)

    def put(self, data: Any, filename: str, binary: bool = True) -> Any:
        # Triton's own cache would give the result to any model of this architecture.
        if filename.endswith(".autotune.json") and _is_tuned(_running_tuner("check_disk_cache")):
            return None
        return self._local.put(data, filename, binary)

    def _kernel(self, request: _triton_key.Request, filename: str) -> dict[str, _File] | None:
        catalog, architecture = _catalog(), request.architecture
        if not (found := catalog.find(architecture, "kernels", request.key)):
            if why := catalog.why_none_fit(architecture):
                _miss(None, why)
                return None
            indexes = catalog.indexes(_triton_key.index_file(architecture))
            recorded = (it["parts"] for _, index in indexes for it in index["kernels"].values())
            _miss(f"`{request.source.name}`", _triton_miss.of_kernel(request.parts(), recorded))
            return None
        package, entry = found
        try:
            binary = package.triton_binary(entry["module"], architecture)
        except (NotFoundError, NothingFitsError, NotInstalledError) as error:
            _miss(None, str(error))
            return None
        if _triton_key.digest(binary) != entry["digest"]:
            _miss(f"`{request.source.name}`", "its binary was replaced after it was recorded")
            return None
        own = {"hash": request.hash, "extern_libs": request.options.extern_libs}
        metadata = json.dumps(entry["parts"]["options"] | entry["metadata"] | own).encode()
        binary_name = f"{filename.removesuffix('.json')}.{request.backend.binary_ext}"
        if "torch._inductor" in sys.modules:
            # Inductor's launcher reads Triton's folder itself, and manages without.
            with contextlib.suppress(OSError):
                self._local.put(binary, binary_name)
        files = {}
        for name, contents in ((filename, metadata), (binary_name, binary)):
            files[name] = _File(os.path.join(knobs.cache.dir, self.key, name))
            files[name].contents = contents
        return files


@functools.cache
def _host_module(module: str) -> str | None:
    found = _catalog().read(_triton_key.host_file(module))
    if not found:
        _miss(None, _catalog().why_none_fit(None) or f"its `{module}` was not recorded")
        return None
    contents = found[0][1]
    if module == "hip_utils":
        from triton.backends.amd.driver import _get_path_to_hip_runtime_dylib

        room = _triton_key.HIP_PATH.encode()
        path = os.fsencode(_get_path_to_hip_runtime_dylib())
        contents = contents.replace(room, path.ljust(len(room), b"\0"))
    # It stays open, since `dlopen` knows a library by its path.
    with open(descriptor := os.memfd_create(module), "wb", closefd=False) as file:
        file.write(contents)
    return _File(f"/proc/self/fd/{descriptor}")


def _load_module(name: str, path: str, original: Any = build._load_module_from_path) -> Any:
    if not isinstance(path, _File):
        return original(name, path)
    loader = importlib.machinery.ExtensionFileLoader(name, str(path))
    try:
        module = loader.create_module(importlib.machinery.ModuleSpec(name, loader, origin=str(path)))
    except ImportError as error:
        _miss(f"`{name}`", f"it does not load here: {error}")
        raise
    loader.exec_module(module)
    return module


def _winner(tuner: Any, keywords: Mapping[str, Any]) -> tuple[str, list[float]] | None:
    """The recorded best configuration and its times, if it is among today's candidates."""
    # `nargs` is new for each launch, and this is asked once for each of its configurations.
    launch, found = vars(tuner).get("_kpm_winner", (None, None))
    if launch is not tuner.nargs:
        architecture, key = _triton_key.tuning(tuner, tuner.nargs | keywords)
        _, result = _catalog().find(architecture, "tunings", key) or (None, None)
        is_usable = result and result["config"] in map(str, tuner.prune_configs(keywords))
        found = (result["config"], result["times"]) if result and is_usable else None
        tuner._kpm_winner = tuner.nargs, found
    return (found[0], found[1]) if found else None


def _running_tuner(method: str) -> Any:
    return next((it["self"] for it in _triton_key.callers(autotuner.__name__, method)), None)


def _is_tuned(tuner: Any) -> bool:
    runs = (it for it in _triton_key.callers(autotuner.__name__, "run") if it["self"] is tuner)
    return any(_winner(tuner, run["kwargs"]) for run in runs)


def _bench(tuner: Any, *args: Any, config: Any, **keywords: Any) -> Any:
    if not (winner := _winner(tuner, keywords)):
        return _benchmark(tuner, *args, config=config, **keywords)
    return winner[1] if str(config) == winner[0] else _NOT_RUN


def _leave_first_benchmark() -> None:
    """Triton imports this module from within its first benchmark, which began unpatched.

    That one counts as not run. If its configuration is the winner, it still wins, as the first of
    equals.
    """
    for call in _triton_key.callers(autotuner.__name__, "_bench"):
        if _winner(call["self"], call["meta"]):
            raise OutOfResources(0, 0, "time: kpm has the result")


# Triton has no hook for files that are not on a disk, or for results that depend on the model.
compiler.Path = lambda path: path if isinstance(path, _File) else pathlib.Path(path)
build._load_module_from_path = _load_module
_benchmark, autotuner.Autotuner._bench = autotuner.Autotuner._bench, _bench
