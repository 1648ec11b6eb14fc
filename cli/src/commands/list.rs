use std::collections::BTreeMap;

use kpm_format::lockfile::PinnedTable;
use kpm_format::text;
use serde_json::json;

use crate::error::Result;
use crate::ops::project::Project;
use crate::shell::{Shell, columns};

/// Show the locked packages, and what each profile gets
#[derive(clap::Args)]
pub(crate) struct Args {}

impl Args {
    pub(crate) fn run(self, shell: &Shell) -> Result<()> {
        let project = Project::find()?;
        let lock = project.read_lock()?.unwrap_or_default();
        if let Some(name) =
            project.manifest.dependencies.keys().find(|name| !lock.packages.contains_key(name))
        {
            shell.warn(format!("`{name}` is in kpm.toml and is not locked yet; run `kpm install`"));
        }
        let (mut packages, mut text) = (Vec::new(), String::new());
        for (name, locked) in &lock.packages {
            let direct = project.manifest.dependencies.contains_key(name);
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

fn by_code(pin: &[PinnedTable]) -> BTreeMap<&str, usize> {
    let mut counts = BTreeMap::<_, usize>::new();
    for pinned in pin {
        let count = counts.entry(pinned.code.as_str()).or_default();
        *count = count.saturating_add(pinned.modules);
    }
    counts
}
