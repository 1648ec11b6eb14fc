//! Finding NVIDIA's programs, such as ptxas and nvcc, wherever people install them.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fmt};

use kpm_format::{Environment, MajorMinor, text};
use rayon::prelude::*;

use crate::machine::child;
use crate::machine::time_limit::TimeLimit;

/// Where [`installed`] looks, for messages.
pub const PLACES: &str = "on PATH, in $CUDA_HOME, in NVIDIA's wheels or in conda";

/// Where Python keeps packages under a prefix.
const SITE_PACKAGES: [&str; 2] = ["lib/python3*/*-packages", "Lib/site-packages"];

/// One program of a CUDA toolkit.
#[derive(Clone)]
pub struct Tool {
    pub path: PathBuf,
    name: &'static str,
    /// Such as `12.9.86`.
    version: semver::Version,
    pub environment: Environment,
}

impl Tool {
    /// Asks the program for its version. The error is a phrase such as "cannot be run".
    pub fn at(environment: &Environment, name: &'static str, path: &Path) -> Result<Self, String> {
        let (path, printed) =
            ask_version(environment, path, |environment, path| child::command(environment, path))?;
        let version = version_of(name, &printed).ok_or_else(|| {
            let first = printed.lines().next().unwrap_or_default();
            format!("is not {name}: its version is `{}`", text::excerpt(first))
        })?;
        Ok(Self { path, name, version, environment: environment.clone() })
    }

    pub fn toolkit(&self) -> MajorMinor {
        MajorMinor::new(self.version.major as u16, self.version.minor as u16)
    }
}

/// `ptxas 12.9.86`
impl fmt::Display for Tool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.name, self.version)
    }
}

/// A path to the program that works from any folder, and its `--version` output. The error is a
/// phrase such as "cannot be run".
pub fn ask_version(
    environment: &Environment,
    program: &Path,
    command: fn(&Environment, &Path) -> Command,
) -> Result<(PathBuf, String), String> {
    let program = match program.components().count() {
        1 => program.to_owned(),
        _ => {
            std::path::absolute(program).map_err(|error| format!("is not a valid path: {error}"))?
        }
    };
    let output =
        TimeLimit::for_asking(environment).output(command(environment, &program).arg("--version"));
    let output = output.map_err(|error| format!("cannot be run: {error}"))?;
    Ok((program, String::from_utf8_lossy(&output.stdout).into_owned()))
}

fn version_of(name: &str, printed: &str) -> Option<semver::Version> {
    let (_, rest) = printed.strip_prefix(name)?.split_once(", V")?;
    rest.split_whitespace().next()?.parse().ok()
}

/// Every working copy of the program `name` on this machine, in the order of [`PLACES`].
pub fn installed(environment: &Environment, name: &'static str) -> Vec<Tool> {
    let file = format!("{name}{}", env::consts::EXE_SUFFIX);
    let mut seen = HashSet::new();
    let mut paths: Vec<_> = folders(environment).iter().map(|folder| folder.join(&file)).collect();
    paths.retain(|path| path.canonicalize().is_ok_and(|real| seen.insert(real)));
    paths.par_iter().filter_map(|path| Tool::at(environment, name, path).ok()).collect()
}

/// The command that installs the newest toolkit's ptxas of the same major version as `cuda`.
pub fn install_command(cuda: MajorMinor) -> String {
    match cuda.major {
        major @ ..=12 => format!("pip install nvidia-cuda-nvcc-cu{}", major.max(11)),
        major => format!("pip install \"nvidia-cuda-nvcc=={major}.*\""),
    }
}

fn folders(environment: &Environment) -> Vec<PathBuf> {
    let listed_in =
        |names: &[&str]| Vec::from_iter(names.iter().flat_map(|name| environment.folders(name)));
    let path = listed_in(&["PATH"]);
    let mut prefixes = listed_in(&["VIRTUAL_ENV", "CONDA_PREFIX"]);
    prefixes.extend(path.iter().filter_map(|folder| folder.parent()).map(Path::to_owned));
    prefixes.extend(listed_in(&["HOME"]).iter().map(|home| home.join(".local")));
    let mut sites = listed_in(&["PYTHONPATH"]);
    sites.extend(prefixes.iter().flat_map(|p| SITE_PACKAGES.map(|site| under(p, site))).flatten());

    let bins_of = |variables| listed_in(variables).into_iter().map(|prefix| prefix.join("bin"));
    (path.into_iter())
        .chain(bins_of(&["CUDA_HOME", "CUDA_PATH"]))
        .chain(sites.iter().flat_map(|site| under(site, "nvidia/*/bin")))
        .chain(bins_of(&["CONDA_PREFIX"]))
        .chain(under(Path::new("/usr/local"), "cuda*/bin"))
        .collect()
}

fn under(folder: &Path, pattern: &str) -> Vec<PathBuf> {
    let pattern = format!("{}/{pattern}", glob::Pattern::escape(&folder.to_string_lossy()));
    glob::glob(&pattern).into_iter().flatten().flatten().collect()
}
