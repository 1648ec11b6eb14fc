"""What Python programs pay: for one launch, and for starting a Triton model."""

import shutil
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from context import NAMESPACE, ROOT, Bench
from process import Command, Outcome
from results import Figure, Row, seconds
from rounds import interleave

PROGRAMS = ROOT / "tests/bench/programs"
LOOP = "for (int i = 0; i < n; i++) y[i] = a * x[i];"
MANIFEST = f"""
[package]
name = "{NAMESPACE}/launch"
version = "1.0.0"
[modules.scale]
source = "scale.c"
targets = ["x86-64"]
kernels.scale.arguments = ["n: i32", "a: f32", "x: *const f32[n]", "y: *f32[n]"]
"""
FOR_KPM = f"void scale(int n, float a, const float *x, float *y) {{ {LOOP} }}"
FOR_TVM = f"""
#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/function.h>
static void scale(int n, float a, tvm::ffi::TensorView from, tvm::ffi::TensorView to) {{
  float *x = (float *)from.data_ptr(), *y = (float *)to.data_ptr();
  {LOOP}
}}
TVM_FFI_DLL_EXPORT_TYPED_FUNC(scale, scale);
"""


def site(bench: Bench) -> Path:
    """A folder with the module `kpm`."""
    folder = bench.scratch()
    shutil.copytree(ROOT / "runtime/python/kpm", folder / "kpm")
    shutil.copy(bench.binaries / "libkpm_native.so", folder / "kpm/_native.abi3.so")
    return folder


def printed(label: str, outcomes: list[Outcome]) -> Figure:
    return Figure(label, "s", [float(outcome.stdout) for outcome in outcomes])


def launch(bench: Bench) -> Iterator[Row]:
    """a Python launch with two arrays, against a call through apache-tvm-ffi"""
    folder, home, tvm = bench.scratch(), bench.scratch(), bench.tool("TVM_FFI")
    for name, text in {"kpm.toml": MANIFEST, "scale.c": FOR_KPM, "peer.cpp": FOR_TVM}.items():
        (folder / name).write_text(text)
    bench.kpm(home, folder, "install", "--profile", "cpu").run()
    flags = [f"-I{tvm}/tvm_ffi/include", f"-L{tvm}/tvm_ffi/lib", "-ltvm_ffi", "-opeer.so"]
    Command(["c++", "-std=c++17", "-O2", "-shared", "-fPIC", "peer.cpp", *flags], folder).run()
    program = (bench.tool("PYTHON_WITH_TORCH"), PROGRAMS / "launch_cost.py")
    env: dict[str, str | Path] = {"KPM_HOME": home, "PYTHONPATH": f"{site(bench)}:{tvm}"}
    for framework in ("numpy", "torch"):
        callers = (Command([*program, it, framework], folder, env) for it in ("kpm", "./peer.so"))
        ours, theirs = interleave(bench.rounds(3), *(caller.run for caller in callers))
        title = f"A Python launch with two {framework} arrays"
        yield Row(title, printed("kpm", ours), printed("tvm-ffi", theirs), at_most=2)


def triton(bench: Bench) -> Iterator[Row]:
    """starting twenty Triton kernels on a stand-in driver, against a cold and a warm cache"""
    folder, app, warm = bench.scratch(), bench.scratch(), bench.scratch()
    driver = ("-shared", "-fPIC", "-o", "libcuda.so.1", ROOT / "tests/stand-ins/cuda.c")
    Command(["cc", *driver], folder).run()
    env: dict[str, str | Path] = {
        **bench.author(folder).env,
        "KPM_STORE": bench.scratch(),
        "LD_LIBRARY_PATH": folder,
        "TRITON_LIBCUDA_PATH": folder,
        "PYTHONPATH": f"{site(bench)}:{bench.tool('TRITON')}",
        "PYTHONPYCACHEPREFIX": bench.scratch(),
        "STAND_IN_CUDA_GPUS": "sm_90",
        "STAND_IN_CUDA_VERSION": "13.0",
        "STAND_IN_KERNELS": "",
    }
    kpm, program = bench.binaries / "kpm", (sys.executable, PROGRAMS / "triton_model.py")
    package = ("--name", f"{NAMESPACE}/model", "--version", "1.0.0", "-o", "model")
    Command([kpm, "record", *package, "--", *program], folder, env).run()
    Command([kpm, "pack", "-o", folder / "model.kpkg"], folder / "model", env).run()
    Command([kpm, "install", folder / "model.kpkg"], app, env).run()

    def start(cache: Path | None = None, **more: str) -> Outcome:
        cached = {"TRITON_CACHE_DIR": cache or bench.scratch()}
        return Command(program, app, {**env, **cached, **more}).run()

    served = {"TRITON_CACHE_MANAGER": "kpm.triton:CacheManager", "KPM_TRITON_ON_MISS": "error"}
    cases = (partial(start, None, **served), partial(start, warm))
    ours, cached = interleave(bench.rounds(11), *cases, warm_up=True)
    (cold,) = interleave(bench.rounds(3), start)
    figure = seconds("kpm", ours)
    title = "Start twenty Triton kernels"
    yield Row(title, figure, seconds("a cold cache", cold), at_most=0.1)
    yield Row("The same", figure, seconds("a warm cache", cached), at_most=1.1)
    title = "The same, without starting Python and importing Triton"
    yield Row(title, printed("kpm", ours), printed("a cold cache", cold))
