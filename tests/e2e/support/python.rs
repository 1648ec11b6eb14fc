//! kpm's own wheel.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use super::{Run, build_command, files_under, kpm_program, repository, tool};

fn scratch(name: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    let _ = fs_err::remove_dir_all(&folder);
    folder
}

/// `$KPM_WHEEL`, or else a wheel of this checkout with the `kpm` that is under test.
pub(crate) fn kpm_wheel() -> Option<&'static Path> {
    static WHEEL: OnceLock<PathBuf> = OnceLock::new();
    let python = tool("PYTHON_TESTS")?;
    Some(WHEEL.get_or_init(|| {
        if let Some(given) = std::env::var_os("KPM_WHEEL") {
            return repository().join(given);
        }
        let (folder, inherited) = (scratch("wheel"), std::env::var_os("PATH").unwrap());
        let path =
            [python.parent().unwrap().into()].into_iter().chain(std::env::split_paths(&inherited));
        let mut pip = build_command(&python);
        pip.args(["-m", "pip", "wheel", "--no-build-isolation", "--no-index", "--wheel-dir"]);
        pip.arg(&folder).arg(repository()).env("PATH", std::env::join_paths(path).unwrap());
        pip.env("KPM_BUILD_PROFILE", "dev").env("KPM_BUILD_COMMAND", kpm_program());
        Run::of(&mut pip).succeeds();
        folder.join(files_under(&folder).remove(0))
    }))
}

/// A folder for `$PYTHONPATH` that has the module `kpm`.
pub(crate) fn kpm_site() -> Option<&'static Path> {
    static SITE: OnceLock<PathBuf> = OnceLock::new();
    let wheel = kpm_wheel()?;
    Some(SITE.get_or_init(|| {
        let site = scratch("site");
        zip::ZipArchive::new(fs_err::File::open(wheel).unwrap()).unwrap().extract(&site).unwrap();
        site
    }))
}
