//! The Python environment that wheels are installed into.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use kpm_format::{Error, Result, text};
use kpm_store::files::{if_present, is_dir, is_file, list};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use uv_install_wheel::Layout;
use uv_normalize::PackageName;
use uv_pep440::Version;
use uv_pep508::MarkerEnvironment;
use uv_platform_tags::{Platform, Tags, TagsOptions};
use uv_pypi_types::Scheme;

use crate::Context;
use crate::machine::child;
use crate::machine::time_limit::TimeLimit;

/// As `interpreter.py` prints it.
#[derive(Deserialize)]
pub(crate) struct Python {
    executable: PathBuf,
    pub(super) prefix: PathBuf,
    scheme: Scheme,
    search_path: Vec<PathBuf>,
    /// Whether the system's package manager owns it.
    is_managed: bool,
    version: (u8, u8),
    implementation_version: (u8, u8),
    is_free_threaded: bool,
    is_debug: bool,
    platform: Platform,
    pub(super) markers: MarkerEnvironment,
}

/// The version of each distribution.
pub(super) type Held = BTreeMap<PackageName, Version>;

/// The environment that was named, else `$VIRTUAL_ENV`, else the project's `.venv`.
pub(crate) fn locate(cx: &Context, named: Option<&Path>, project: &Path) -> Option<PathBuf> {
    // After an error it counts as there, so that using it reports the cause.
    let own = || Some(project.join(".venv")).filter(|venv| is_dir(venv).unwrap_or(true));
    named.map(Path::to_owned).or_else(|| cx.environment.path("VIRTUAL_ENV")).or_else(own)
}

fn unusable(place: &Path, why: impl std::fmt::Display) -> Error {
    Error::new(format!("`{}` is no Python environment\n{why}", place.display())).with_hint(
        "make one with `uv venv` or `python3 -m venv .venv`, and name it with `--python`",
    )
}

/// Runs a script whose last line is JSON. `place` is an environment's folder, or its interpreter.
pub(crate) fn ask<T: DeserializeOwned>(
    cx: &Context,
    place: &Path,
    arguments: &[&str],
) -> Result<T> {
    let inside = ["bin/python", "bin/python3", "Scripts/python.exe", "python.exe"];
    let interpreter = match is_dir(place)? {
        true => inside.iter().map(|it| place.join(it)).find(|it| is_file(it).unwrap_or(true)),
        false => Some(place.to_owned()),
    };
    let interpreter = interpreter.ok_or_else(|| unusable(place, "it has no `bin/python`"))?;
    let mut command = child::command(&cx.environment, interpreter);
    let output = TimeLimit::for_asking(&cx.environment).output(command.arg("-B").args(arguments));
    let output = output.map_err(|error| unusable(place, error))?;
    let last_line = |bytes| {
        let text = String::from_utf8_lossy(bytes);
        text.lines().rfind(|line| !line.starts_with("hint: ")).unwrap_or("").to_owned()
    };
    serde_json::from_str(&last_line(&output.stdout)).map_err(|error| {
        match output.status.success() {
            true => unusable(place, format!("its answer cannot be read: {error}")),
            false => {
                let why = text::excerpt(&last_line(&output.stderr));
                Error::new(format!("the Python of `{}` failed\n{why}", place.display()))
            }
        }
    })
}

impl Python {
    pub(super) fn at(cx: &Context, place: &Path) -> Result<Self> {
        let python: Self = ask(cx, place, &["-I", "-c", include_str!("interpreter.py")])?;
        if python.is_managed {
            return Err(unusable(place, "it belongs to the system's package manager"));
        }
        Ok(python)
    }

    /// Such as `CPython 3.12 on Linux x86_64 (glibc 2.36)`.
    pub(super) fn describe(&self) -> String {
        let name = self.markers.platform_python_implementation();
        let (version, platform) = (self.markers.python_version(), &self.platform);
        format!("{name} {version} on {} {}", platform.os(), platform.arch())
    }

    pub(super) fn tags(&self) -> Result<Tags> {
        let options = TagsOptions {
            manylinux_compatible: true,
            gil_disabled: self.is_free_threaded,
            debug_enabled: self.is_debug,
            is_cross: false,
        };
        let (platform, name) = (self.platform.clone(), self.markers.implementation_name());
        Tags::from_env(platform, self.version, name, self.implementation_version, options)
            .map_err(Error::new)
    }

    pub(super) fn layout(&self) -> Layout {
        Layout {
            sys_executable: self.executable.clone(),
            python_version: self.version,
            os_name: self.markers.os_name().into(),
            scheme: self.scheme.clone(),
        }
    }

    /// All that it can import.
    pub(super) fn held(&self) -> io::Result<Held> {
        let mut held = Held::new();
        // Earlier folders win.
        for folder in self.search_path.iter().rev() {
            held.extend(distributions_in(folder)?.map(|(name, version, _)| (name, version)));
        }
        Ok(held)
    }

    /// The `.dist-info` folders that are its own.
    pub(super) fn dist_infos(&self) -> io::Result<Vec<(PackageName, PathBuf)>> {
        let real = |folder| if_present(fs_err::canonicalize(folder));
        let (mut folders, mut all) =
            (vec![real(&self.scheme.purelib)?, real(&self.scheme.platlib)?], Vec::new());
        folders.dedup();
        for folder in folders.iter().flatten() {
            all.extend(distributions_in(folder)?.map(|(name, _, path)| (name, path)));
        }
        Ok(all)
    }
}

fn distributions_in(
    folder: &Path,
) -> io::Result<impl Iterator<Item = (PackageName, Version, PathBuf)> + use<>> {
    Ok(list(folder)?.into_iter().filter_map(|path| {
        let stem = path.file_name()?.to_str()?.strip_suffix(".dist-info")?;
        let (name, version) = stem.rsplit_once('-')?;
        Some((name.parse().ok()?, version.parse().ok()?, path.clone()))
    }))
}
