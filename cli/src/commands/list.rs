use std::collections::BTreeMap;

use kpm_format::lockfile::PinnedTable;
use kpm_format::text::columns;
use kpm_format::{Digest, Result, text};
use kpm_project::Context;
use kpm_project::analyze::listing::locked_and_direct;
use serde::Serialize;

use super::json::ReleaseJson;
use crate::shell::Shell;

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
    pub(crate) fn run(self, shell: &Shell, cx: &Context) -> Result<()> {
        let (lock, dependencies) = locked_and_direct(cx)?;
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
        shell.print(&Report { packages }, || text)
    }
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
