//! Whether a package from `kpm record` will serve the Triton that an environment has.

use std::path::{Path, PathBuf};

use kpm_format::release::Release;
use kpm_format::triton::{TritonBuild, architecture};
use kpm_format::{Error, Profile, Result, text};

use crate::Context;
use crate::libraries::python;

/// Computes Triton's keys. kpm's Python package holds the same file.
pub const KEY_MODULE: &str = include_str!("triton_key.py");

/// An environment that has Triton.
pub(crate) struct Environment {
    place: PathBuf,
    build: TritonBuild,
}

impl Environment {
    /// `None` if no release serves Triton, or there is no environment with it, as for an image.
    pub(crate) fn find<'a>(
        cx: &Context,
        mut releases: impl Iterator<Item = &'a Release>,
        named: Option<&Path>,
        project: &Path,
    ) -> Result<Option<Self>> {
        let Some(release) = releases.find(|release| !release.triton.is_empty()) else {
            return Ok(None);
        };
        let place = python::locate(cx, named, project);
        // The current folder comes off the path, since a recorded package has a `triton` in it.
        let script = format!(
            "import sys; sys.path[:] = filter(None, sys.path)\n{KEY_MODULE}\n\
             import importlib.util\n\
             print(json.dumps(importlib.util.find_spec('triton') and (check_version() or build())))"
        );
        let ask = |place: &PathBuf| python::ask::<Option<TritonBuild>>(cx, place, &["-c", &script]);
        let build = place.as_ref().map(ask).transpose().map_err(|error: Error| {
            error.context(format!("cannot tell whether {} serves its Triton", release.title()))
        })?;
        let found = place.zip(build.flatten()).map(|(place, build)| Self { place, build });
        if found.is_none() {
            cx.note(format!(
                "{} was recorded under {}\nto compare an environment with that, name it with `--python`",
                release.title(),
                describe_all(release)
            ));
        }
        Ok(found)
    }
}

/// Why Triton would compile on this device after all.
pub(crate) fn problem(
    release: &Release,
    environment: Option<&Environment>,
    device: &Profile,
) -> Option<String> {
    let is_used = |build: &&TritonBuild| environment.is_none_or(|it| it.build.id == build.id);
    let builds: Vec<_> = release.triton.iter().filter(is_used).collect();
    if builds.is_empty() {
        let Environment { place, build } = environment.filter(|_| !release.triton.is_empty())?;
        let (own, recorded) = (describe(build), describe_all(release));
        let other = if recorded.contains(&own) { "another build of " } else { "" };
        let place = place.display();
        return Some(format!("`{place}` has {other}{own}, and it was recorded under {recorded}"));
    }
    let (code, gpu) = (builds.iter().flat_map(|build| &build.code), device.architecture());
    let own = code.filter(|code| architecture(code).as_ref() == Some(&gpu));
    let verdicts: Vec<_> =
        own.map(|code| (code, kpm_resolver::check(&code.clone().into(), device))).collect();
    match verdicts.iter().min_by_key(|(_, verdict)| verdict.is_err()) {
        Some((code, verdict)) => verdict.as_ref().err().map(|why| format!("its {code} {why}")),
        None => {
            let is_gpu = release.apis().contains(&device.api());
            is_gpu.then(|| {
                format!("nothing was recorded for {gpu}, and Triton takes no other GPU's code")
            })
        }
    }
}

fn describe(build: &TritonBuild) -> String {
    format!("Triton {} for {}", build.version, build.python)
}

fn describe_all(release: &Release) -> String {
    text::join(release.triton.iter().map(describe))
}

pub(crate) fn as_error(release: &Release, device: &Profile, problem: &str) -> Error {
    let message = format!("{} will not serve Triton on {device}\n{problem}", release.title());
    Error::of_kind(kpm_format::ErrorKind::NothingFits, message)
        .with_hint("use the Triton, Python and driver that it needs, or run `kpm record` for these")
}
