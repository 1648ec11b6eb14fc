use std::collections::{BTreeMap, BTreeSet};

use kpm_format::lockfile::{Lockfile, PinnedTable};
use kpm_format::{Digest, PackageName, Result, text};
use serde::Serialize;

use super::json::ReleaseJson;
use crate::ops::project::{Project, bundle_to_read};
use crate::shell::{Shell, columns};

/// Show the locked packages, and what each profile gets
#[derive(clap::Args)]
pub(crate) struct Args {}

#[derive(Serialize)]
struct Report<'a> {
    packages: Vec<PackageJson<'a>>,
}

#[derive(Serialize)]
struct PackageJson<'a> {
    #[serde(flatten)]
    release: ReleaseJson<'a>,
    registry: Option<Digest>,
    direct: bool,
    profiles: Vec<ProfileJson<'a>>,
}

#[derive(Serialize)]
struct ProfileJson<'a> {
    profile: String,
    pinned_by: &'a str,
    tables: Vec<Digest>,
}

impl Args {
    pub(crate) fn run(self, shell: &Shell) -> Result<()> {
        let (lock, dependencies) = locked_and_direct()?;
        if let Some(name) = dependencies.iter().find(|name| !lock.packages.contains_key(name)) {
            shell.warn(format!("`{name}` is in kpm.toml and is not locked yet; run `kpm install`"));
        }
        let (mut packages, mut text) = (Vec::new(), String::new());
        for (name, locked) in &lock.packages {
            let direct = dependencies.contains(name);
            let (mut profiles, mut rows) = (Vec::new(), Vec::new());
            for (pinned_by, profile) in &lock.profiles {
                let Some(pin) = locked.pins.get(pinned_by) else { continue };
                let profile = profile.to_string();
                rows.push([format!("  {pinned_by}"), profile.clone(), describe(pin)]);
                let tables = pin.iter().map(|pinned| pinned.table).collect();
                profiles.push(ProfileJson { profile, pinned_by, tables });
            }
            let remark = if direct { "" } else { " (a dependency's)" };
            text += &format!("{name} {}{remark}\n{}", locked.version, columns(&rows));
            let release = ReleaseJson::of_locked(name, locked);
            packages.push(PackageJson { release, registry: locked.registry, direct, profiles });
        }
        shell.report(&Report { packages }, || text)
    }
}

/// A bundle shows only the profiles that it has the code of.
fn locked_and_direct() -> Result<(Lockfile, BTreeSet<PackageName>)> {
    let opened = bundle_to_read()?.map(kpm_runtime::Project::open).transpose();
    let opened = opened?;
    if let Some((description, lock)) = opened.as_ref().and_then(kpm_runtime::internal::bundle_of) {
        let mut lock = lock.clone();
        lock.profiles.retain(|name, _| description.profiles.contains(name));
        return Ok((lock, description.dependencies.clone()));
    }
    let project = Project::find_to_read()?;
    Ok((project.read_lock()?.unwrap_or_default(), project.manifest.wanted().into_keys().collect()))
}

fn describe(pin: &[PinnedTable]) -> String {
    let mut counts = BTreeMap::<_, usize>::new();
    for pinned in pin {
        let count = counts.entry(pinned.code.as_str()).or_default();
        *count = count.saturating_add(pinned.modules);
    }
    let describe = |(code, modules)| format!("{code} for {}", text::count(modules, "module"));
    text::join(counts.into_iter().map(describe))
}
