//! The JSON shapes that several commands share. Like every command's own, they are listed in
//! `docs/reference/json.md` and stable: fields may be added, but never changed.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use kpm_format::library::PartId;
use kpm_format::lockfile::LockedPackage;
use kpm_format::release::{Release, TableId};
use kpm_format::{Code, Digest, PackageName, Requirement, text};
use kpm_project::sources::ListedVariant;
use kpm_project::variants::modules_by_code;
use kpm_signing::VerifiedRelease;
use semver::Version;
use serde::Serialize;

#[derive(Serialize)]
pub(super) struct ReleaseJson<'a> {
    name: &'a PackageName,
    version: &'a Version,
    publisher: Digest,
    release: Digest,
}

impl<'a> From<&'a VerifiedRelease> for ReleaseJson<'a> {
    fn from(release: &'a VerifiedRelease) -> Self {
        Self {
            name: &release.name,
            version: &release.version,
            publisher: release.publisher,
            release: release.digest(),
        }
    }
}

impl<'a> ReleaseJson<'a> {
    pub(super) fn of_locked(name: &'a PackageName, locked: &'a LockedPackage) -> Self {
        Self {
            name,
            version: &locked.version,
            publisher: locked.publisher,
            release: locked.release,
        }
    }
}

/// A release, with a command's result for each profile.
#[derive(Serialize)]
pub(super) struct PackageJson<'a, Profile> {
    #[serde(flatten)]
    pub(super) release: ReleaseJson<'a>,
    pub(super) profiles: Vec<Profile>,
}

#[derive(Serialize)]
pub(super) struct CodeJson<'a> {
    kind: &'a str,
    target: String,
    ir: bool,
}

impl<'a> From<&'a Code> for CodeJson<'a> {
    fn from(code: &'a Code) -> Self {
        Self { kind: code.kind(), target: code.target_name(), ir: code.is_ir() }
    }
}

#[derive(Serialize)]
pub(super) struct VariantJson<'a> {
    #[serde(flatten)]
    code: CodeJson<'a>,
    digest: Digest,
    size: u64,
    /// In its stored form.
    requirement: &'a Requirement,
    file: Option<Cow<'a, str>>,
}

impl<'a> From<&'a ListedVariant> for VariantJson<'a> {
    fn from(ListedVariant { requirement, digest, size, file, .. }: &'a ListedVariant) -> Self {
        let (code, file) = ((&requirement.code).into(), file.as_deref().map(Path::to_string_lossy));
        Self { code, digest: *digest, size: *size, requirement, file }
    }
}

/// How many modules use one kind of code.
#[derive(Serialize)]
pub(super) struct CodeCount<'a> {
    #[serde(flatten)]
    code: CodeJson<'a>,
    pub(super) module_count: usize,
    #[serde(skip)]
    pub(super) label: String,
}

/// The code in these tables and parts, not counting data files.
pub(super) fn count_code<'a>(
    release: &'a Release,
    tables: impl IntoIterator<Item = TableId>,
    parts: &BTreeSet<PartId>,
) -> Vec<CodeCount<'a>> {
    let kinds = modules_by_code(release, tables).into_iter().filter(|(code, _)| !code.is_file());
    let mut entries = BTreeMap::new();
    for part in parts.iter().map(|id| release.part(*id)) {
        part.codes().for_each(|code| {
            entries.entry(code.target_name()).or_insert((code, 0)).1 += part.entries
        });
    }
    // An entry's label does not say which toolkit built it.
    let entries = entries.into_iter().map(|(target, (code, count))| (code, count, target));
    let all = kinds.map(|(code, count)| (code, count, code.to_string())).chain(entries);
    all.map(|(code, module_count, label)| CodeCount { code: code.into(), module_count, label })
        .collect()
}

pub(super) fn describe_code(counts: &[CodeCount]) -> String {
    let describe = |CodeCount { label, module_count, .. }: &CodeCount| {
        format!("{label} for {}", text::count(*module_count, "module"))
    };
    text::join(counts.iter().map(describe))
}
