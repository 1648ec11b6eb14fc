//! Where ROCm is: installed on the system, or inside a Python environment's PyTorch.

use std::env;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use kpm_format::MajorMinor;
use kpm_store::files::read_at_most;

use super::environment::variable;
use crate::driver::system_path;
use crate::sync::lock;

/// Relative to `site-packages`. Newer builds of PyTorch get their runtime from the second.
const BUNDLED_LIBRARIES: [&str; 2] = ["torch/lib", "_rocm_sdk_core/lib"];

static PYTHON_PATH: Mutex<Option<Vec<PathBuf>>> = Mutex::new(None);

/// Where ROCm is, if it is installed.
pub fn rocm_folder() -> PathBuf {
    variable("ROCM_PATH").map_or_else(|| system_path("opt/rocm"), PathBuf::from)
}

/// Records this process's `sys.path`, which decides which PyTorch it would import.
pub fn set_python_path(folders: Vec<PathBuf>) {
    *lock(&PYTHON_PATH) = Some(folders);
}

/// The folders in which the environment's PyTorch may keep a HIP runtime.
pub(super) fn bundled_folders() -> Vec<PathBuf> {
    torch_site().iter().flat_map(|site| BUNDLED_LIBRARIES.map(|folder| site.join(folder))).collect()
}

/// The ROCm version read from files, for when there is no runtime to ask.
pub(super) fn stated_version() -> Option<MajorMinor> {
    let read = |path: PathBuf| String::from_utf8(read_at_most(&path, 4096).ok()?).ok();
    // Such as `6.2.4-139`.
    let parse = |text: &str| {
        let numbers: Vec<_> = text.split(['.', '-']).take(2).collect();
        numbers.join(".").parse().ok()
    };
    // The line is like `hip: Optional[str] = '6.2.41133-dd7f95766'`.
    let of_torch = || {
        let text = read(torch_site()?.join("torch/version.py"))?;
        parse(text.lines().find(|line| line.starts_with("hip"))?.split(['\'', '"']).nth(1)?)
    };
    of_torch().or_else(|| parse(&read(rocm_folder().join(".info/version"))?))
}

/// The folder in which `import torch` would find PyTorch.
fn torch_site() -> Option<PathBuf> {
    let given = lock(&PYTHON_PATH).clone();
    given.unwrap_or_else(likely_sites).into_iter().find(|site| site.join("torch").is_dir())
}

/// Outside Python: the `site-packages` of the active environment, this program and `python3`.
fn likely_sites() -> Vec<PathBuf> {
    let prefix_of = |program: PathBuf| Some(program.parent()?.parent()?.to_owned());
    let mut pythons = listed_in("PATH").into_iter().map(|folder| folder.join("python3"));
    let programs = [env::current_exe().ok(), pythons.find(|python| python.is_file())];
    let prefixes = (listed_in("VIRTUAL_ENV").into_iter())
        .chain(programs.into_iter().flatten().filter_map(prefix_of))
        .chain(listed_in("CONDA_PREFIX"));
    listed_in("PYTHONPATH").into_iter().chain(prefixes.flat_map(|it| sites_under(&it))).collect()
}

/// A relative folder is left out: it would load a library from whatever project is current.
fn listed_in(variable: &str) -> Vec<PathBuf> {
    let value = env::var_os(variable).unwrap_or_default();
    env::split_paths(&value).filter(|folder| folder.is_absolute()).collect()
}

fn sites_under(prefix: &Path) -> Vec<PathBuf> {
    let entries = ["lib", "local/lib"].map(|lib| std::fs::read_dir(prefix.join(lib)));
    let mut pythons: Vec<_> = (entries.into_iter().flatten().flatten().flatten())
        .filter(|entry| entry.file_name().to_string_lossy().starts_with("python3"))
        .map(|entry| entry.path())
        .collect();
    pythons.sort();
    let sites = |python: &PathBuf| ["site-packages", "dist-packages"].map(|it| python.join(it));
    pythons.iter().flat_map(sites).collect()
}
