//! The wheel, installed in a clean virtual environment. Its own tests are `runtime/python/tests`.

use crate::launching::install_launch_package;
use crate::support::{Run, World, kpm_site, kpm_wheel, repository, tool};

#[test]
fn the_wheel_installs_loads_and_launches() {
    let (Some(python), Some(pocl)) = (tool("PYTHON_TESTS"), tool("POCL_7")) else { return };
    let user = World::empty().env("PYTHONDONTWRITEBYTECODE", "1");
    let (wheel, venv) = (kpm_wheel().unwrap(), user.path("../venv"));
    let (kpm, clean_python) = (venv.join("bin/kpm"), venv.join("bin/python"));
    Run::of(user.command(&python).args(["-m", "venv", "--without-pip"]).arg(&venv)).succeeds();
    let mut pip = user.command(&python);
    pip.args(["-m", "pip", "--python"]).arg(&clean_python);
    Run::of(pip.args(["install", "--no-index"]).arg(wheel)).succeeds();

    let blas = repository().join("examples/blas");
    Run::of(user.command("cp").arg("-R").arg(blas).arg("../blas")).succeeds();
    Run::of(user.command(&kpm).args(["key", "new"])).succeeds();
    Run::of(user.cd("../blas").command(&kpm).args(["pack", "-o", "../blas.kpkg"])).succeeds();
    let machine = user.with_nvidia("sm_80 sm_90", "13.0", "580.65.06").env("OCL_ICD_VENDORS", pocl);
    Run::of(machine.command(&kpm).args(["install", "../blas.kpkg"])).succeeds();
    Run::of(machine.command(&kpm).args(["install", "--locked", "--profile", "opencl"])).succeeds();
    let other = machine.cd("../other");
    let Some(ptx) = install_launch_package(&other, "-p cuda:1 -p cpu") else { return };

    // NumPy, PyOpenCL and pytest are borrowed from the tools, which hold no kpm.
    let site = "import sysconfig; print(sysconfig.get_path('purelib'), end='')";
    let site = Run::of(user.command(&python).args(["-c", site])).succeeds().stdout;
    let mut example = user.env("PYTHONPATH", &site).command(&clean_python);
    Run::of(example.arg(repository().join("examples/python/saxpy.py")))
        .succeeds()
        .prints("all 100000 results are right");
    let mut pytest = machine.env("PYTHONPATH", &site).env("LAUNCH_PTX", ptx).command(&clean_python);
    pytest.env("LAUNCH_PROJECT", other.path(""));
    pytest.args(["-m", "pytest", "-p", "no:cacheprovider", "--ignore"]);
    let tests = repository().join("runtime/python/tests");
    Run::of(pytest.arg(tests.join("test_torch.py")).arg(tests)).succeeds().prints(" passed");
}

#[test]
fn kernels_are_pytorch_operators() {
    let (Some(python), Some(site)) = (tool("PYTHON_WITH_TORCH"), kpm_site()) else { return };
    let user = World::empty().env("PYTHONDONTWRITEBYTECODE", "1").env("PYTHONPATH", site);
    let Some(_) = install_launch_package(&user, "-p cpu") else { return };
    let mut pytest = user.command(&python);
    pytest.args(["-m", "pytest", "-p", "no:cacheprovider"]);
    Run::of(pytest.arg(repository().join("runtime/python/tests/test_torch.py")))
        .succeeds()
        .prints(" passed");
}
