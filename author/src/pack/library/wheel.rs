//! What wheels say of themselves, and the package that they make.

use std::path::PathBuf;

use kpm_format::library::Wheel;
use kpm_format::limits::{self, Limit};
use kpm_format::{Digest, Error, Namespace, PackageName, Result, text};
use kpm_library::record;
use semver::{Prerelease, Version};
use uv_distribution_filename::WheelFilename;
use uv_pep440::{PrereleaseKind, VersionSpecifiers};
use uv_pypi_types::Metadata23;

use super::source::name_of;

pub(super) struct About {
    pub(super) wheel: Wheel,
    pub(super) summary: Option<String>,
    pub(super) license: Option<String>,
    pub(super) readme: Option<String>,
}

/// The name of one of the wheels, once all agree. `None` if they are all folders.
pub(super) fn identity(paths: &[PathBuf]) -> Result<Option<WheelFilename>> {
    let mut wheels = Vec::new();
    for path in paths {
        if !fs_err::metadata(path)?.is_dir() {
            wheels.push(name_of(path).parse::<WheelFilename>().map_err(|error| {
                Error::usage(format!("`{}` is neither a wheel nor a folder\n{error}", path.display()))
                    .with_hint("name the wheels alone, as in `dist/*.whl`, under the names that they were built with")
            })?);
        }
    }
    if let Some(pair) = paths.windows(2).find(|pair| name_of(&pair[0]) == name_of(&pair[1])) {
        let message =
            format!("`{}` and `{}` have the same name", pair[0].display(), pair[1].display());
        return Err(Error::usage(message).with_hint("a build is known by its name; rename a folder, or give a wheel a local version, such as `1.0+cu124`"));
    }
    let Some(first) = wheels.first() else { return Ok(None) };
    let public =
        |wheel: &WheelFilename| (wheel.name.clone(), wheel.version.clone().without_local());
    if let Some(other) = wheels.iter().find(|wheel| public(wheel) != public(first)) {
        let message = format!("one release cannot hold both of these\n{first}\n{other}");
        return Err(Error::usage(message).with_hint(
            "name the wheels of one version; the others may be left from earlier builds",
        ));
    }
    if wheels.len() < paths.len() {
        return Err(Error::usage("a release holds wheels or folders, and not both")
            .with_hint("make a package of each"));
    }
    Ok(wheels.into_iter().next())
}

/// `acme/ops` for the distribution `acme-ops` or `ops`.
pub(super) fn package_name(
    wheel: &WheelFilename,
    namespace: Option<Namespace>,
) -> Result<PackageName> {
    let name = wheel.name.as_str();
    let Some(namespace) = namespace else {
        let (namespace, short) = name.split_once('-').unwrap_or(("acme", name));
        return Err(Error::usage("the package has no name").with_hint(format!(
            "give `--name {namespace}/{short}`, or put it under [package] in kpm.toml"
        )));
    };
    let short = name.strip_prefix(&format!("{namespace}-")).unwrap_or(name);
    Ok(format!("{namespace}/{short}").parse()?)
}

/// The wheel's version, which must agree with the manifest's where it has a counterpart.
pub(super) fn package_version(wheel: &WheelFilename, stated: Option<Version>) -> Result<Version> {
    match (counterpart(&wheel.version), stated) {
        (Some(own), Some(stated)) if own != stated => Err(Error::new(format!(
            "kpm.toml has version {stated}, and the wheels have {}",
            wheel.version
        ))
        .with_hint("correct the version, or build the wheels again")),
        (own, stated) => own.or(stated).ok_or_else(|| {
            Error::usage(format!("no kpm version sorts as Python's {} does", wheel.version))
                .with_hint("choose one with `--version`; the wheel keeps its own")
        }),
    }
}

/// The SemVer version that sorts the same way. The local part, after `+`, tells builds apart.
fn counterpart(version: &uv_pep440::Version) -> Option<Version> {
    let numbers = version.release();
    let number = |position: usize| numbers.get(position).copied().unwrap_or(0);
    if version.epoch() > 0 || version.is_post() || numbers.iter().skip(3).any(|it| *it > 0) {
        return None;
    }
    let pre = match (version.pre(), version.dev()) {
        (None, None) => String::new(),
        // A number sorts before any word.
        (None, Some(dev)) => format!("0.dev.{dev}"),
        (Some(pre), None) => match pre.kind {
            PrereleaseKind::Alpha => format!("alpha.{}", pre.number),
            PrereleaseKind::Beta => format!("beta.{}", pre.number),
            PrereleaseKind::Rc => format!("rc.{}", pre.number),
        },
        (Some(_), Some(_)) => return None,
    };
    Some(Version {
        pre: Prerelease::new(&pre).ok()?,
        ..Version::new(number(0), number(1), number(2))
    })
}

impl About {
    /// Refuses what an installer would. `member` gives a file of the wheel.
    pub(super) fn read<'a>(
        name: &str,
        (digest, size): (Digest, u64),
        paths: impl Iterator<Item = &'a str>,
        member: impl Fn(&str) -> Option<&'a [u8]>,
    ) -> Result<Self> {
        let tops = paths.filter_map(|path| Some(path.split_once('/')?.0));
        let folders =
            std::collections::BTreeSet::from_iter(tops.filter(|it| it.ends_with(".dist-info")));
        let invalid = |why: String| {
            Error::new(format!("it is no valid wheel: {why}")).with_hint("build it again")
        };
        let [folder] = Vec::from_iter(folders)[..] else {
            return Err(invalid("it needs exactly one `.dist-info` folder".into()));
        };
        let read = |file: &str, limit: Limit| {
            let bytes = member(&format!("{folder}/{file}"))
                .ok_or_else(|| invalid(format!("it has no `{file}`")))?;
            limit.check(bytes.len() as u64)?;
            Ok::<_, Error>(bytes)
        };
        let (tags, rows) =
            (read("WHEEL", limits::WHEEL_METADATA_BYTES)?, read("RECORD", limits::RECORD_BYTES)?);
        uv_install_wheel::WheelFile::parse(&String::from_utf8_lossy(tags))
            .map_err(|it| invalid(it.to_string()))?;
        record::check_limits(rows)?;
        uv_install_wheel::read_record(rows).map_err(|it| invalid(it.to_string()))?;
        let metadata = Metadata23::parse(read("METADATA", limits::WHEEL_METADATA_BYTES)?)
            .map_err(|it| invalid(it.to_string()))?;
        let named: WheelFilename = name.parse().map_err(Error::new)?;
        let version = metadata.version.parse::<uv_pep440::Version>().ok();
        let versions = [named.version.clone(), named.version.clone().without_local()].map(Some);
        if metadata.name.parse().ok() != Some(named.name) || !versions.contains(&version) {
            let stated = text::excerpt(&format!("{} {}", metadata.name, metadata.version));
            return Err(invalid(format!("its `METADATA` says {stated}, and its name does not")));
        }
        for line in &metadata.requires_dist {
            limits::REQUIREMENT_BYTES.check(line.len() as u64)?;
            line.parse::<uv_pep508::Requirement>()
                .map_err(|it| invalid(format!("`Requires-Dist`: {it}")))?;
        }
        let requires_python = metadata.requires_python;
        let wanted = requires_python.as_deref().map(str::parse::<VersionSpecifiers>).transpose();
        wanted.map_err(|it| invalid(format!("`Requires-Python`: {it}")))?;
        let within = |text: Option<String>, limit: Limit| {
            text.filter(|it| !it.trim().is_empty() && it.len() as u64 <= limit.max)
        };
        Ok(Self {
            wheel: Wheel { digest, size, requires_python, requires: metadata.requires_dist },
            summary: within(metadata.summary, limits::DESCRIPTION_BYTES),
            license: within(
                metadata.license_expression.or(metadata.license),
                limits::LICENSE_BYTES,
            ),
            readme: within(metadata.description, limits::README_BYTES),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_keep_their_order_or_have_no_counterpart() {
        let mapped = |python: &str| counterpart(&python.parse().unwrap());
        let rising = [
            ("1.2.dev3", "1.2.0-0.dev.3"),
            ("1.2a1", "1.2.0-alpha.1"),
            ("1.2.0-BETA.2", "1.2.0-beta.2"),
            ("1.2c1", "1.2.0-rc.1"),
            ("1.2rc10", "1.2.0-rc.10"),
            ("v1.2.0.0+cu124.torch2.14", "1.2.0"),
            ("2026.01", "2026.1.0"),
        ];
        rising
            .iter()
            .for_each(|(python, kpm)| assert_eq!(mapped(python).unwrap().to_string(), *kpm));
        assert!(rising.is_sorted_by_key(|(python, _)| mapped(python)));
        for python in ["1.2.post1", "1.2.3.4", "1!1.0", "1.2a1.dev1"] {
            assert_eq!(mapped(python), None, "{python}");
        }
    }
}
