use std::collections::{BTreeMap, BTreeSet};

use kpm_format::lockfile::{Lockfile, PinnedTable};
use kpm_format::{PackageName, text};
use kpm_runtime::internal::{Fault, bundle};
use serde_json::json;

use crate::error::Result;
use crate::ops::project::{Project, bundle_to_read};
use crate::shell::{Shell, columns};

/// Show the locked packages, and what each profile gets
#[derive(clap::Args)]
pub(crate) struct Args {}

impl Args {
    pub(crate) fn run(self, shell: &Shell) -> Result<()> {
        let (lock, dependencies) = locked_and_direct()?;
        if let Some(name) = dependencies.iter().find(|name| !lock.packages.contains_key(name)) {
            shell.warn(format!("`{name}` is in kpm.toml and is not locked yet; run `kpm install`"));
        }
        let (mut packages, mut text) = (Vec::new(), String::new());
        for (name, locked) in &lock.packages {
            let direct = dependencies.contains(name);
            let (mut pins, mut rows) = (Vec::new(), Vec::new());
            for (profile_name, profile) in &lock.profiles {
                let Some(pin) = locked.pins.get(profile_name) else { continue };
                let counts = by_code(pin);
                let described = counts.iter().map(|(code, modules)| {
                    format!("{code} for {}", text::count(*modules, "module"))
                });
                rows.push([
                    format!("  {profile_name}"),
                    profile.to_string(),
                    text::join(described),
                ]);
                let tables: Vec<_> = pin.iter().map(|pinned| pinned.table).collect();
                pins.push(json!({ "name": profile_name, "profile": profile.to_string(), "tables": tables }));
            }
            text += &format!(
                "{name} {}{}\n{}",
                locked.version,
                if direct { "" } else { " (a dependency's)" },
                columns(&rows)
            );
            packages.push(json!({
                "name": name, "version": locked.version, "direct": direct, "registry": locked.registry,
                "publisher": locked.publisher, "release": locked.release, "pins": pins,
            }));
        }
        shell.report(&json!({ "packages": packages }), || text)
    }
}

/// A bundle shows only the profiles that it has the code of.
fn locked_and_direct() -> Result<(Lockfile, BTreeSet<PackageName>)> {
    let opened = bundle_to_read()?.map(kpm_runtime::Project::open).transpose();
    let opened = opened.map_err(Fault::from)?;
    if let Some((description, lock)) = opened.as_ref().and_then(bundle::bundle_of) {
        let mut lock = lock.clone();
        lock.profiles.retain(|name, _| description.profiles.contains(name));
        return Ok((lock, description.dependencies.clone()));
    }
    let project = Project::find()?;
    Ok((project.read_lock()?.unwrap_or_default(), project.manifest.wanted().into_keys().collect()))
}

fn by_code(pin: &[PinnedTable]) -> BTreeMap<&str, usize> {
    let mut counts = BTreeMap::<_, usize>::new();
    for pinned in pin {
        let count = counts.entry(pinned.code.as_str()).or_default();
        *count = count.saturating_add(pinned.modules);
    }
    counts
}
