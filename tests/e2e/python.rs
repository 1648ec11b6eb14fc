//! The wheel, installed in a clean virtual environment. Its own tests are `runtime/python/tests`.

use std::path::{Path, PathBuf};

use crate::support::{Run, World, build_command, files_under, kpm_program, repository, tool};

/// `$KPM_WHEEL`, or else a wheel of this checkout with the `kpm` that is under test.
fn wheel(python: &Path, folder: &Path) -> PathBuf {
    if let Some(given) = std::env::var_os("KPM_WHEEL") {
        return repository().join(given);
    }
    let inherited = std::env::var_os("PATH").unwrap();
    let path =
        [python.parent().unwrap().into()].into_iter().chain(std::env::split_paths(&inherited));
    let mut pip = build_command(python);
    pip.args(["-m", "pip", "wheel", "--no-build-isolation", "--no-index", "--wheel-dir"]);
    pip.arg(folder).arg(repository()).env("PATH", std::env::join_paths(path).unwrap());
    pip.env("KPM_BUILD_PROFILE", "dev").env("KPM_BUILD_COMMAND", kpm_program());
    Run::of(&mut pip).succeeds();
    folder.join(files_under(folder).remove(0))
}

#[test]
fn the_wheel_installs_loads_and_launches() {
    let (Some(python), Some(pocl)) = (tool("PYTHON_TESTS"), tool("POCL_7")) else { return };
    let user = World::empty().env("PYTHONDONTWRITEBYTECODE", "1");
    let (wheel, venv) = (wheel(&python, &user.path("../wheels")), user.path("../venv"));
    let (kpm, clean_python) = (venv.join("bin/kpm"), venv.join("bin/python"));
    Run::of(user.command(&python).args(["-m", "venv", "--without-pip"]).arg(&venv)).succeeds();
    let mut pip = user.command(&python);
    pip.args(["-m", "pip", "--python"]).arg(&clean_python);
    Run::of(pip.args(["install", "--no-index"]).arg(wheel)).succeeds();

    let blas = repository().join("examples/blas");
    Run::of(user.command("cp").arg("-R").arg(blas).arg("../blas")).succeeds();
    Run::of(user.command(&kpm).args(["key", "new"])).succeeds();
    Run::of(user.cd("../blas").command(&kpm).args(["pack", "-o", "../blas.kpkg"])).succeeds();
    let machine =
        user.with_nvidia("sm_80 sm_90", "12.8", "570.124.06").env("OCL_ICD_VENDORS", pocl);
    Run::of(machine.command(&kpm).args(["install", "../blas.kpkg"])).succeeds();
    Run::of(machine.command(&kpm).args(["install", "--locked", "--profile", "opencl"])).succeeds();

    // NumPy, PyOpenCL and pytest are borrowed from the tools, which hold no kpm.
    let site = "import sysconfig; print(sysconfig.get_path('purelib'), end='')";
    let site = Run::of(user.command(&python).args(["-c", site])).succeeds().stdout;
    let mut example = user.env("PYTHONPATH", &site).command(&clean_python);
    Run::of(example.arg(repository().join("examples/python/saxpy.py")))
        .succeeds()
        .prints("all 100000 results are right");
    let mut pytest = machine.env("PYTHONPATH", &site).command(&clean_python);
    pytest.args(["-m", "pytest", "-p", "no:cacheprovider"]);
    Run::of(pytest.arg(repository().join("runtime/python/tests"))).succeeds().prints(" passed");
}
