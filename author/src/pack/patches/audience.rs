//! Who fetches each blob. A patch is of use only if its bases went to the same installs.

use std::collections::BTreeSet;

use kpm_format::Code;
use kpm_format::blob::BlobIndex;
use kpm_format::library::Build;
use kpm_format::release::Release;

/// Pairs of a build and a kind of code. `None` stands for every device.
#[derive(Clone, Default)]
pub(super) struct Audience(BTreeSet<(String, Option<String>)>);

impl Audience {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether all who fetch `new` are likely to have fetched this.
    pub(super) fn includes(&self, new: &Self) -> bool {
        new.0.iter().all(|it| self.0.contains(it) || self.0.contains(&(it.0.clone(), None)))
    }
}

/// One for each blob. It is empty for those that no install fetches.
pub(super) fn of(release: &Release, has_one_build: bool) -> Vec<Audience> {
    let mut all = vec![Audience::default(); release.blobs.len()];
    let mut add = |blobs: &[BlobIndex], build: &str, code: Option<String>| {
        blobs.iter().for_each(|&blob| _ = all[blob].0.insert((build.into(), code.clone())));
    };
    // Without the toolkit, which may change from one release to the next.
    let name = |code: &Code| format!("{} {}", code.kind(), code.target_name());
    add(&[release.directory], "", None);
    for (_, table) in release.tables() {
        let code = Some(&table.requirement.code).filter(|code| !code.is_file()).map(name);
        add(&[&[table.table][..], &table.details, &table.frames].concat(), "", code);
    }
    for build in &release.builds {
        let platform = if has_one_build { String::new() } else { platform_of(build) };
        add(&[&[build.tree][..], &build.frames].concat(), &platform, None);
        for group in build.libraries.iter().flat_map(|it| &release.library_code[it.code].groups) {
            for part in &group.parts {
                add(&part.frames, &platform, Some(part.codes().map(name).collect()));
            }
            let whole = group.parts.iter().flat_map(|part| part.codes()).map(name).collect();
            add(&group.originals, &platform, Some(whole));
        }
    }
    all
}

/// What is left of a build's name without its version: `+cu124-cp312-cp312-linux_x86_64.whl`.
fn platform_of(build: &Build) -> String {
    let rest = build.name.split_once('-').filter(|_| build.wheel.is_some());
    let tags = rest.and_then(|(_, rest)| Some(&rest[rest.find(['+', '-'])?..]));
    tags.unwrap_or(&build.name).into()
}
