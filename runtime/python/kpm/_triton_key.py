"""Triton's cache keys, and what they are made of.

`kpm record` and `kpm check` run this file too, where kpm's wheel may not be installed.
"""

import ctypes
import functools
import hashlib
import json
import os
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from typing import Any

OLDEST = (3, 7)
FORMAT = 1
LINE_INFO = "TRITON_DISABLE_LINE_INFO"
# Triton's AMD host module holds the path of the HIP runtime. This keeps room for any.
HIP_PATH = "kpm-hip-runtime".ljust(4096, "_")
HOST_MODULES = {"cuda_utils": "nvidia", "hip_utils": "amd"}


def digest(data: str | bytes) -> str:
    return hashlib.sha256(data.encode() if isinstance(data, str) else data).hexdigest()


def check_version() -> None:
    import triton

    if tuple(map(int, triton.__version__.split(".")[:2])) < OLDEST:
        raise RuntimeError(
            f"kpm needs Triton {OLDEST[0]}.{OLDEST[1]} or later, and this is {triton.__version__}"
            "\nhint: upgrade Triton; older ones compile a launcher in C for every signature"
        )


@functools.cache
def build() -> dict[str, str]:
    import triton
    from triton.runtime.cache import triton_key

    python = sysconfig.get_config_var("EXT_SUFFIX").split(".")[1]
    name = digest(triton_key() + python)[:16]
    return {"id": name, "version": triton.__version__, "python": python}


def host_source(module: str) -> str:
    import triton

    return os.path.join(triton.__path__[0], "backends", HOST_MODULES[module], "driver.c")


def host_file(module: str) -> str:
    """Triton's key does not cover the host module's source."""
    return f"triton/{build()['id']}/{module}.{_file_digest(host_source(module))[:16]}.so"


def index_file(architecture: str) -> str:
    return f"triton/{build()['id']}/{architecture}.json"


def architecture(target: Any) -> str:
    return f"sm_{target.arch}" if target.backend == "cuda" else str(target.arch)


def callers(module: str, function: str) -> Iterator[Mapping[str, Any]]:
    """The variables of each running call of one of Triton's functions, the innermost first."""
    frame = sys._getframe().f_back
    while frame:
        if frame.f_code.co_name == function and frame.f_globals.get("__name__") == module:
            yield frame.f_locals
        frame = frame.f_back


class Request:
    """What the running `triton.compile` wants. Triton gives a cache manager only the hash."""

    def __init__(self, variables: Mapping[str, Any]) -> None:
        self.source, self.options = variables["src"], variables["options"]
        self.backend, self.hash = variables["backend"], variables["hash"]
        self.architecture = architecture(variables["target"])
        self.environment = _with_no_line_info(variables["env_vars"])
        # Triton's own key, but for two parts: kpm ships no line information, and up to 3.8 AMD's
        # options name the device libraries by their paths.
        options = vars(self.options) | {
            "extern_libs": [(name, _file_digest(path)) for name, path in self.options.extern_libs]
        }
        key = variables["key"].replace(self.options.hash(), str(sorted(options.items())))
        environments = (str(sorted(it.items())) for it in (variables["env_vars"], self.environment))
        before, _, after = key.rpartition(next(environments))
        self.key = digest(before + next(environments) + after)

    @classmethod
    def running(cls) -> "Request | None":
        """`None` for IR that the caller gave by its path, which no package could answer."""
        for variables in callers("triton.compiler.compiler", "compile"):
            is_plain = not variables["ir_source"] and not variables["options"].__dict__.get(
                "ir_override"
            )
            return cls(variables) if is_plain else None
        return None

    def parts(self) -> dict[str, Any]:
        """What the key is made of, in a form that can be compared and published."""
        function = self.source.fn
        arguments = {}
        for name, path, kind in self.leaves():
            facts = [f"{fact}={value}" for fact, value in self.source.attrs.get(path) or ()]
            constant = self.source.constants.get(path)
            constant = getattr(constant, "cache_key", constant)
            arguments[name] = str(constant) if path in self.source.constants else " ".join([kind, *facts])
        parts = {
            "name": self.source.name,
            "source": function.cache_key[:16],
            "text": digest(function.src)[:16],
            "line": function.starting_line_number,
            "backend": digest(self.backend.hash())[:16],
            "arguments": arguments,
            "options": vars(self.options),
            "environment": self.environment,
        }
        return dict(without_paths(json.loads(json.dumps(parts, default=str))))

    def leaves(self) -> Iterator[tuple[str, tuple[int, ...], str]]:
        """Each argument's name, its position and its type, with tuples taken apart."""

        def walk(name: str, path: tuple[int, ...], kind: Any) -> Iterator[Any]:
            if not isinstance(kind, tuple):
                yield name, path, str(kind)
                return
            for index, member in enumerate(kind):
                yield from walk(f"{name}_{index}", (*path, index), member)

        for position, name in enumerate(self.source.fn.arg_names):
            yield from walk(name, (position,), self.source.signature.get(name, "constexpr"))


def without_paths(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: without_paths(item) for key, item in value.items()}
    if isinstance(value, list):
        return [without_paths(item) for item in value]
    return os.path.basename(value) if isinstance(value, str) and os.path.isabs(value) else value


def tuning(tuner: Any, arguments: Mapping[str, Any]) -> tuple[str, str]:
    """This GPU's architecture, and the key of an autotuner's result for these arguments.

    Unlike Triton's own key it has the GPU's model, since the fastest choice differs between them.
    """
    from triton._C.libtriton import get_cache_invalidating_env_vars
    from triton.runtime import JITFunction, driver

    function = tuner.fn
    while not isinstance(function, JITFunction):
        function = function.fn
    arguments = {name: it for name, it in arguments.items() if name in tuner.arg_names}
    target = driver.active.get_current_target()
    parts = [
        _gpu_model(target.backend, driver.active.get_current_device()),
        function.cache_key,
        sorted(_with_no_line_info(get_cache_invalidating_env_vars()).items()),
        [arguments[name] for name in tuner.keys if name in arguments],
        [str(value.dtype) for value in arguments.values() if hasattr(value, "dtype")],
        [str(config) for config in tuner.configs],
    ]
    return architecture(target), digest(str(parts))


@functools.cache
def _gpu_model(backend: str, ordinal: int) -> str:
    if backend != "cuda":
        return str(sys.modules["torch"].cuda.get_device_name(ordinal))
    cuda, device, name = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.create_string_buffer(256)
    if cuda.cuDeviceGet(ctypes.byref(device), ordinal) or cuda.cuDeviceGetName(name, 256, device):
        raise RuntimeError(f"the CUDA driver does not name GPU {ordinal}")
    return name.value.decode(errors="replace")


def _with_no_line_info(environment: Mapping[str, str]) -> dict[str, str]:
    return {LINE_INFO: "true", **environment}


@functools.cache
def _file_digest(path: str) -> str:
    with open(path, "rb") as file:
        return digest(file.read())
