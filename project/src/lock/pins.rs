//! What the lockfile fixes for one release: its publisher, and its tables for each profile.

use std::collections::{BTreeMap, HashMap};

use kpm_format::api::Api;
use kpm_format::lockfile::{LockedPackage, PinnedTable};
use kpm_format::{Code, Digest, Error, ErrorKind, Profile, Result};
use kpm_resolver::builds;
use kpm_signing::VerifiedRelease;

use super::Locker;
use crate::Project;

impl Locker<'_> {
    pub(super) fn lock_package(
        &self,
        project: &Project,
        release: &VerifiedRelease,
        profiles: &BTreeMap<String, Profile>,
    ) -> Result<LockedPackage> {
        let registry = self.sources.registry_id(&release.name)?;
        self.check_publisher(release, registry)?;
        if let Some(original) = &release.original {
            self.sources.cx.warn(format!(
                "`{}` is a supplement of `{}`, and applies only under [supplements] in kpm.toml",
                release.name, original.name
            ));
        }
        let mut pins = BTreeMap::new();
        for (name, profile) in profiles {
            if let Some(pin) = self.kept_pin(project, release, name, profile) {
                pins.insert(name.clone(), pin);
            } else if kpm_resolver::serves(release, profile.api()) {
                let options = project.manifest.policy.into();
                let tables = kpm_resolver::plan(release, profile, options)?.into_iter();
                let parts = builds::pin(release, profile, options).into_iter();
                let tables = tables.map(|id| PinnedTable::new(release, id));
                pins.insert(
                    name.clone(),
                    tables.chain(parts.map(|id| PinnedTable::of_part(release, id))).collect(),
                );
            } else if release.has_builds() && profile.api() == Api::Cpu {
                // The CPU only says which build is wanted.
            } else if !(self.old.profiles.contains_key(name)
                && self.old.packages.contains_key(&release.name))
            {
                self.sources.cx.warn(format!(
                    "`{}` has no {} code, so profile `{name}` goes without it",
                    release.name,
                    profile.api()
                ));
            }
        }
        Ok(LockedPackage {
            version: release.version.clone(),
            registry,
            publisher: release.publisher,
            release: release.digest(),
            host_code: release.has_builds(),
            triton: !release.triton.is_empty(),
            dependencies: release.dependencies.keys().cloned().collect(),
            pins,
            supplements: self.sources.locked_supplements(release)?,
        })
    }

    /// A pin stays as long as its release and profile do, even if a newer kpm would rank otherwise.
    /// The only change is that a supplement's binary may replace its IR.
    pub(super) fn kept_pin(
        &self,
        project: &Project,
        release: &VerifiedRelease,
        name: &str,
        profile: &Profile,
    ) -> Option<Vec<PinnedTable>> {
        let locked = self
            .old
            .packages
            .get(&release.name)
            .filter(|locked| locked.release == release.digest())?;
        let pin = locked.pins.get(name).filter(|_| self.old.profiles.get(name) == Some(profile))?;
        if release.has_builds() {
            let parts: HashMap<_, _> =
                release.parts().map(|id| (release.part_digest(id), id)).collect();
            let is_allowed = |pinned: &PinnedTable| {
                let is_fallback = |code: &Code| code.is_fallback() && code.api().is_some();
                parts.get(&pinned.table).is_some_and(|id| {
                    project.manifest.policy.allows_ir()
                        || !release.part(*id).codes().all(is_fallback)
                })
            };
            let is_covered =
                kpm_resolver::plan(release, profile, project.manifest.policy.into()).is_ok();
            return (is_covered && pin.iter().all(is_allowed)).then(|| pin.clone());
        }
        let keep = |pinned: &PinnedTable| match release.find_table(pinned.table) {
            // Its supplement was removed, or else the lockfile is damaged and will fail later.
            None => locked.supplements.is_empty().then(|| pinned.clone()),
            Some(ir) if release.table(ir).requirement.code.is_fallback() => {
                let frozen = kpm_resolver::frozen_from(release, ir, profile);
                let as_it_is = project.manifest.policy.allows_ir().then(|| pinned.clone());
                frozen.map(|id| PinnedTable::new(release, id)).or(as_it_is)
            }
            Some(_) => Some(pinned.clone()),
        };
        pin.iter().map(keep).collect()
    }

    /// An archive's publisher is pinned in the manifest, and a registry package's here.
    fn check_publisher(&self, release: &VerifiedRelease, registry: Option<Digest>) -> Result<()> {
        let (name, offered) = (&release.name, release.publisher);
        match self.old.packages.get(name).filter(|_| !self.old.folders.contains_key(name)) {
            Some(locked)
                if registry.is_some()
                    && locked.publisher != offered
                    && self.accepted != Some(offered) =>
            {
                Err(Error::new(format!(
                    "`{name}` {} is from another publisher than kpm.lock pins\npinned:  \
                     {}\noffered: {offered}",
                    release.version, locked.publisher
                ))
                .with_kind(ErrorKind::Integrity)
                .with_hint(format!(
                    "if the change is genuine, run `kpm update {name} --publisher {offered}`"
                )))
            }
            _ => Ok(()),
        }
    }
}
