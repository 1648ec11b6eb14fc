//! Host code runs with all of a user's rights, so an update never brings it unasked.

use kpm_format::lockfile::{LockedPackage, Lockfile};
use kpm_format::manifest::Manifest;
use kpm_format::{Error, Result};

use super::stale::reachable;

fn has_host_code(locked: &LockedPackage) -> bool {
    locked.host_code || locked.triton
}

pub(super) fn check_none_gained(manifest: &Manifest, old: &Lockfile, new: &Lockfile) -> Result<()> {
    let is_gained = |name: &&_| {
        let is_asked_for =
            !old.packages.contains_key(*name) && manifest.dependencies.contains_key(*name);
        new.packages.get(*name).is_some_and(has_host_code)
            && !old.packages.get(*name).is_some_and(has_host_code)
            && !is_asked_for
    };
    for (name, before) in old.packages.iter().filter(|(_, locked)| !has_host_code(locked)) {
        let Some(after) = new.packages.get(name) else { continue };
        let Some(gained) = reachable(new, vec![name]).iter().find(is_gained).cloned() else {
            continue;
        };
        let through = if gained == *name { String::new() } else { format!(" through `{gained}`") };
        return Err(Error::new(format!(
            "`{name}` {} has host code{through}, and {} had none\n\
             host code runs on the CPU with all of your rights",
            after.version, before.version
        ))
        .with_hint(format!(
            "if you trust it, add `--allow-host-code`\nor keep the old one: `kpm install {name}@={}`",
            before.version
        )));
    }
    Ok(())
}
