"""Writes what Triton compiles and tunes into `$KPM_RECORD`, where `kpm record` collects it.

Each process writes whole files as it goes, so one that is killed loses nothing.
"""

import functools
import importlib
import json
import math
import os
import pathlib
import re
import sys
import tempfile
import threading
import types
from typing import Any

import triton

keys = importlib.import_module("kpm_triton_key")
FOLDER = pathlib.Path(os.environ["KPM_RECORD"])
# Triton sets these from the target, so they do not tell specialisations apart.
TARGET_OPTIONS = re.compile("arch|base_arch|warp_size|extern_libs|max_num_imprecise.*|.*_dtypes|.*_precisions")
# While `target` is set, this thread compiles for a GPU that is not here.
absent = threading.local()


def write(name: str, contents: bytes | dict[str, Any]) -> None:
    path = FOLDER / name
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=FOLDER, delete=False) as file:
        file.write(contents if isinstance(contents, bytes) else json.dumps(contents).encode())
    os.replace(file.name, path)


def report(kind: str, text: str) -> None:
    write(f"{kind}/{keys.digest(text)}", text.encode())


def start() -> None:
    try:
        keys.check_version()
    except RuntimeError as error:
        report("errors", str(error))
        raise
    for owner, name, wrapper in (
        (triton.compiler.CompiledKernel, "__init__", compiled),
        (triton.runtime.JITFunction, "run", launch),
        (triton.runtime.Autotuner, "run", tune),
    ):
        setattr(owner, name, wrap(getattr(owner, name), wrapper))
    config = type(triton.runtime.driver)
    config.active = property(wrap(config.active.fget, active_driver))


def wrap(original: Any, wrapper: Any) -> Any:
    return functools.wraps(original)(lambda *given, **named: wrapper(original, *given, **named))


@functools.cache
def targets() -> list[Any]:
    def target(name: str) -> Any:
        make = triton.backends.compiler.GPUTarget
        if name.startswith("sm_"):
            return make("cuda", int(name.removeprefix("sm_")), 32)
        return make("hip", name, 64 if name.startswith("gfx9") else 32)

    return [target(name) for name in os.environ["KPM_RECORD_TARGETS"].split()]


@functools.cache
def has_gpu() -> bool:
    found = any(backend.driver.is_active() for backend in triton.backends.backends.values())
    if not found and not targets():
        report("errors", "Triton finds no GPU\nhint: name some with `--profile`, such as h100")
    return found


def is_compiling_only() -> bool:
    return triton.runtime.driver._active is None and not has_gpu() and bool(targets())


def active_driver(original: Any, config: Any) -> Any:
    target = getattr(absent, "target", None) or (is_compiling_only() and targets()[0])
    if not target:
        return original(config)
    return types.SimpleNamespace(
        # A function keeps its compiled kernels by device, so each target is one.
        get_current_device=lambda: target,
        get_current_stream=lambda _: 0,
        get_current_target=lambda: target,
    )


def launch(original: Any, function: Any, /, *given: Any, warmup: bool, **named: Any) -> Any:
    local = None if is_compiling_only() else triton.runtime.driver.active.get_current_target()
    # A failure would otherwise be compiled again at every launch.
    failed = vars(function).setdefault("_kpm_failed", set())
    kernels, failure = [], None
    for target in (target for target in targets() if target != local):
        attempt = (target, *(it for it in named.values() if isinstance(it, (int, str))))
        if local and attempt in failed:
            continue
        absent.target = target
        try:
            kernels.append(original(function, *given, warmup=True, **named))
        except Exception as error:  # noqa: BLE001 (it may use what only some GPUs have)
            failed.add(attempt)
            failure, lines = error, str(error).strip().splitlines() or [type(error).__name__]
            where = f"`{function.__name__}` does not compile for {keys.architecture(target)}"
            report("warnings", f"{where}: {lines[-1]}")
        finally:
            absent.target = None
    if local:
        return original(function, *given, warmup=warmup, **named)
    if not warmup:
        report("notes", "there is no GPU here, so kernels were compiled, and neither run nor tuned")
    if failure and not kernels:
        raise failure
    return kernels[0]


def tune(original: Any, tuner: Any, /, *given: Any, **named: Any) -> Any:
    if is_compiling_only():
        tuner.do_bench = lambda call, quantiles: call() or [0.0] * len(quantiles)
        return original(tuner, *given, **named)
    known, before = len(tuner.cache), vars(tuner).get("configs_timings")
    result = original(tuner, *given, **named)
    timings = vars(tuner).get("configs_timings")
    if len(tuner.cache) > known and timings is not before:
        architecture, key = keys.tuning(tuner, dict(zip(tuner.arg_names, given, strict=False)) | named)
        best = timings[tuner.best_config]
        times = [float(time) for time in (best if isinstance(best, (list, tuple)) else [best])]
        if all(map(math.isfinite, times)):
            entry = {"config": str(tuner.best_config), "times": times}
            where = {"build": keys.build(), "architecture": architecture, "key": key}
            write(f"tunings/{keys.build()['id']}-{key}.json", where | {"entry": entry})
    return result


def compiled(original: Any, kernel: Any, /, *given: Any, **named: Any) -> None:
    original(kernel, *given, **named)
    request = keys.Request.running()
    if not request or (FOLDER / f"kernels/{keys.build()['id']}-{request.key}.json").exists():
        return
    build_host_module("cuda_utils" if request.backend.binary_ext == "cubin" else "hip_utils")
    parts = request.parts()
    metadata = keys.without_paths(json.loads(json.dumps(kernel.metadata._asdict(), default=vars)))
    options = {key: it for key, it in parts["options"].items() if not TARGET_OPTIONS.fullmatch(key)}
    identity = [keys.build(), parts["source"], parts["arguments"], options, parts["environment"]]
    same = [key for key, it in parts["options"].items() if metadata.get(key) == it]
    record = {
        "build": keys.build(),
        "architecture": request.architecture,
        "key": request.key,
        "identity": keys.digest(json.dumps(identity)),
        "metadata": metadata,
        "entry": {
            "parts": parts,
            "metadata": {key: it for key, it in metadata.items() if key not in (*same, "hash")},
        },
        **signature(request, metadata, parts["arguments"]),
    }
    name = f"kernels/{keys.build()['id']}-{request.key}"
    write(f"{name}.bin", kernel.kernel)
    write(f"{name}.json", record)


def signature(request: Any, metadata: dict[str, Any], shown: dict[str, str]) -> dict[str, Any]:
    """The launch facts that Triton's metadata lacks, as a manifest spells them."""
    arguments, assumes, constants = [], [], {"triton": triton.__version__}
    for name, path, kind in request.leaves():
        if kind == "constexpr" or path in request.source.constants:
            constants[name] = shown[name]
        elif kind.startswith("tensordesc") and metadata.get("tensordesc_meta"):
            axes = range(kind.partition("[")[2].partition("]")[0].count(",") + 1)
            arguments.append(f"{name}: bytes[128] align(64)")
            arguments += [f"{name}_shape_{axis}: i32" for axis in axes]
            arguments += [f"{name}_stride_{axis}: i64" for axis in axes]
        else:
            kind = re.sub(r"\b[iu]1$", "bool", re.sub("fp8.*", "u8", kind.replace("*k", "*const ")))
            arguments.append(f"{name}: {kind}")
            for fact, value in request.source.attrs.get(path) or ():
                if fact == "tt.divisibility":
                    assumes.append(f"{name} % {value} == 0")
                elif fact == "tt.pointer_range":
                    assumes.append(f"sizeof({name}) < {2 ** (value - 1)}")
    return {"arguments": arguments, "assumes": assumes, "constants": constants}


@functools.cache
def build_host_module(module: str) -> None:
    """Builds it as Triton would, but with no path of this machine and no need of a driver."""
    if (FOLDER / keys.host_file(module)).exists():
        return
    from triton.runtime.build import _build

    original = pathlib.Path(keys.host_source(module))
    with tempfile.TemporaryDirectory() as scratch:
        source = pathlib.Path(scratch, "driver.c")
        flags = ["-s", "-DNDEBUG", f"-ffile-prefix-map={scratch}=."]
        try:
            if module == "cuda_utils":
                source.write_text("")
                stub = _build("stub", str(source), scratch, [], [], [], ["-Wl,-soname,libcuda.so.1"])
                flags += ["-Wl,--no-as-needed", stub]
            text = original.read_text().replace("/*py_libhip_search_path*/", keys.HIP_PATH, 1)
            source.write_text(text)
            headers = [str(original.parent / "include")]
            built = _build(module, str(source), scratch, [], headers, [], flags)
        except Exception as error:
            hint = f"hint: recording takes a C compiler, and the headers of {sys.executable}"
            report("errors", f"cannot build Triton's `{module}`: {error}\n{hint}")
            raise
        write(keys.host_file(module), pathlib.Path(built).read_bytes())
