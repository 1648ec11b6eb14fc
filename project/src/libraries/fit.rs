//! Whether a build fits a Python environment or a machine, whatever its GPUs.

use kpm_format::library::{Build, Wheel};
use kpm_format::{Code, Error, Profile, Result, text};
use uv_distribution_filename::{BuildTag, WheelFilename};
use uv_pep440::{Version, VersionSpecifiers};
use uv_pep508::{MarkerTree, Requirement, VersionOrUrl};
use uv_platform_tags::{IncompatibleTag, TagCompatibility, TagPriority, Tags};

use super::python::{Held, Python};

/// Greater is better.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rank {
    /// By the C library that it needs.
    Folder(Option<kpm_format::api::cpu::Libc>),
    Wheel(TagPriority, Version, Option<BuildTag>),
}

pub(super) fn file_name(build: &Build) -> Result<WheelFilename> {
    build.name.parse().map_err(Error::new)
}

pub(super) fn of_folder(build: &Build, cpu: &Profile) -> Result<Rank, String> {
    let Some(host) = &build.host else { return Ok(Rank::Folder(None)) };
    let fits = kpm_resolver::check(&Code::Cpu(host.clone()).into(), cpu);
    fits.map(|()| Rank::Folder(host.libc)).map_err(|why| format!("its host code {why}"))
}

pub(super) fn of_wheel(
    (build, wheel): (&Build, &Wheel),
    python: &Python,
    tags: &Tags,
    held: &Held,
) -> Result<Rank, String> {
    let name = file_name(build).map_err(|error| error.message)?;
    let priority = match name.compatibility(tags) {
        TagCompatibility::Compatible(priority) => priority,
        TagCompatibility::Incompatible(IncompatibleTag::Platform) => {
            return Err("it is for another CPU or system, or a newer C library".into());
        }
        TagCompatibility::Incompatible(_) => return Err("it is for another Python".into()),
    };
    let wanted = wheel.requires_python.as_ref().and_then(|it| it.parse::<VersionSpecifiers>().ok());
    let version = python.markers.python_full_version().version.only_release();
    if let Some(wanted) = wanted.filter(|wanted| !wanted.contains(&version)) {
        return Err(format!("it needs Python {wanted}"));
    }
    let conflicts =
        requirements(wheel, python).filter_map(|Requirement { name, version_or_url, .. }| {
            let VersionOrUrl::VersionSpecifier(wanted) = version_or_url? else { return None };
            let found = held.get(&name).filter(|found| !wanted.contains(found))?;
            Some(format!("it needs {name}{wanted}, and the environment has {found}"))
        });
    match text::join(conflicts) {
        none if none.is_empty() => {
            Ok(Rank::Wheel(priority, name.version.clone(), name.build_tag().cloned()))
        }
        conflicts => Err(conflicts),
    }
}

/// The requirements that the environment lacks, as pip takes them.
pub(super) fn missing(wheel: &Wheel, python: &Python, held: &Held) -> Vec<String> {
    let missing = requirements(wheel, python).filter(|it| !held.contains_key(&it.name));
    let plain =
        |it| Requirement { marker: MarkerTree::TRUE, ..it }.to_string().replace([' ', '\''], "");
    missing.map(plain).collect()
}

/// Those that apply to this Python, with none of the wheel's extras.
fn requirements(wheel: &Wheel, python: &Python) -> impl Iterator<Item = Requirement> {
    let all = wheel.requires.iter().filter_map(|line| line.parse::<Requirement>().ok());
    all.filter(|requirement| requirement.evaluate_markers(&python.markers, &[]))
}
