import copy
import hashlib
import os
import pickle
import subprocess
import sys
from pathlib import Path

import kpm
import numpy as np
import pyopencl as cl
import pytest


def test_a_module_gives_its_bytes_and_facts(blas):
    module = blas.module("saxpy", device="cuda:1")
    assert (blas.name, blas.version) == ("example/blas", "1.0.0")
    assert (module.kind, module.target, module.is_ir) == ("cubin", "sm_90", False)
    assert module.digest == "sha256:" + hashlib.sha256(module.bytes).hexdigest()
    assert "sm_90" in module.reason and module.kernels == ("saxpy",)
    names = {"block_sums", "matmul", "saxpy"}
    assert set(blas.modules()) == set(blas.modules(device="cpu")) == names
    kernel = module.kernel("saxpy")
    assert kernel.arguments == ("n: i32", "a: f32", "x: *const f32[n]", "y: *f32[n]")
    assert (kernel.symbol, kernel.block, kernel.dynamic_shared_bytes) == ("saxpy", (256, 1, 1), 0)


def test_errors_are_typed_and_explain(blas, tmp_path, monkeypatch):
    with pytest.raises(kpm.NotFoundError, match="did you mean `saxpy`"):
        blas.kernel("saxpi")
    with pytest.raises(kpm.NotFoundError, match=r"no kpm\.lock"):
        kpm.load("example/blas", project=tmp_path)
    with pytest.raises(kpm.NothingFitsError, match="sm_60"):
        blas.module("saxpy", device="sm_60@12.4")
    with pytest.raises(kpm.ArgumentError, match='device="opencl"'):
        blas.module("saxpy", device="cpu").to_pyopencl(None)
    monkeypatch.setenv("KPM_STORE", str(tmp_path))
    with pytest.raises(kpm.NotInstalledError, match="kpm install --locked"):
        kpm.load("example/blas")


def test_no_framework_is_imported():
    script = "import kpm, sys; assert not {'numpy', 'torch', 'cupy', 'pyopencl'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_pyopencl_takes_a_module_in_one_call(blas):
    context = cl.create_some_context(interactive=False)
    queue, y = cl.CommandQueue(context), np.ones(256, np.float32)
    flags = cl.mem_flags.COPY_HOST_PTR
    buffers = [cl.Buffer(context, flags, hostbuf=y) for _ in range(2)]
    program = blas.module("saxpy", device="opencl").to_pyopencl(context)
    program.saxpy(queue, (256,), (256,), np.int32(256), np.float32(2), *buffers)
    cl.enqueue_copy(queue, y, buffers[1])
    assert (y == 3).all()


def test_a_kernel_is_copied_and_pickled(blas):
    kernel, y = blas.kernel("saxpy", device="cpu"), np.ones(1, np.float32)
    assert copy.deepcopy([kernel])[0] is copy.copy(kernel) is kernel
    restored = pickle.loads(pickle.dumps(kernel))
    restored[1, 1](1, 2.0, y, y)
    assert y == 3 and restored.module.digest == kernel.module.digest


def test_the_module_is_the_command_and_installs(tmp_path, tmp_path_factory, capsys):
    version = subprocess.check_output([sys.executable, "-m", "kpm", "--version"], text=True)
    assert version == f"kpm {kpm.__version__}\n"
    with pytest.raises(kpm.NothingFitsError, match="sm_60"):
        kpm.install(Path("../blas.kpkg").resolve(), profile="sm_60@12.4", project=tmp_path)
    kpm.install(Path("../blas.kpkg").resolve(), project=tmp_path)
    assert "example/blas 1.0.0" in capsys.readouterr().out

    # The project beside a script is found, from a folder that has none or has another.
    other = tmp_path_factory.mktemp("other")
    kpm.install(Path(os.environ["LAUNCH_PTX"]).with_name("launch.kpkg"), profile="cpu", project=other)
    (tmp_path / "script.py").write_text("import kpm; kpm.load('example/blas')")
    for folder in ("/", other):
        subprocess.run([sys.executable, tmp_path / "script.py"], cwd=folder, check=True)
