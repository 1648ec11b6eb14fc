//! Coverage and pins.

use kpm_format::ErrorKind;
use kpm_format::api::Api;
use kpm_format::lockfile::{LockedPackage, Lockfile, PinnedTable};
use kpm_format::manifest::{Enforcement, Policy};

use super::*;
use crate::{AssignError, assign, plan, serves};

const WARN: Policy = Policy { fallback: Enforcement::Warn, unpinned: Enforcement::Warn };
const PINNED_ONLY: Policy = Policy { unpinned: Enforcement::Deny, ..WARN };

/// The group and table of each choice.
fn planned(release: &Release, profile: &str) -> Option<Vec<(usize, usize)>> {
    let tables = plan(release, &device(profile), ANY).ok()?;
    Some(tables.iter().map(|id| (id.group, id.table)).collect())
}

#[test]
fn a_module_is_required_only_under_the_apis_it_has() {
    let release = release(&[
        "cubin:sm_80@12.4 cubin:sm_90@12.4 hsaco:gfx942@5",
        "ptx:sm_86@8.0",
        "?cubin:sm_90a@12.4",
        "file",
    ]);
    assert_eq!(planned(&release, "sm_90@12.4").unwrap(), [(0, 1), (1, 0), (2, 0), (3, 0)]);
    assert_eq!(planned(&release, "sm_86@12.4").unwrap(), [(0, 0), (1, 0), (3, 0)]);
    assert_eq!(planned(&release, "gfx942@6.2").unwrap(), [(0, 2), (3, 0)]);
    assert_eq!(planned(&release, "sm_80@12.4"), None);
    assert_eq!(planned(&release, "x86-64@2.36"), None);
    assert!(serves(&release, Api::Hip) && !serves(&release, Api::Cpu));
}

#[test]
fn supports_keeps_a_stub_of_ptx_from_covering_every_gpu() {
    let mut release = release(&["?cubin:sm_80@12.4", "?ptx:sm_52@7.0"]);
    assert_eq!(planned(&release, "sm_120@13.0").unwrap(), [(1, 0)]);
    release.supports = vec!["sm_80".into()];
    assert_eq!(planned(&release, "sm_120@13.0"), None);
    assert_eq!(planned(&release, "sm_86@12.4").unwrap(), [(0, 0), (1, 0)]);
}

#[test]
fn no_code_covers_everything_and_unreadable_code_nothing() {
    assert_eq!(planned(&release(&[]), "sm_90@12.4").unwrap(), []);
    assert_eq!(planned(&release(&["file"]), "gfx942@6.2").unwrap(), [(0, 0)]);
    assert!(serves(&release(&["file"]), Api::Cpu));
    assert_eq!(planned(&release(&["future", "file"]), "sm_90@12.4"), None);
}

struct Project {
    release: Release,
    lock: Lockfile,
    locked: LockedPackage,
}

impl Project {
    fn locked(module: &str, profiles: &[(&str, &str)]) -> Self {
        let release = release(&[module]);
        let profiles = profiles.iter().map(|(name, p)| (name.to_string(), device(p))).collect();
        let lock = Lockfile { profiles, ..Lockfile::default() };
        let pins = lock.profiles.iter().filter_map(|(name, profile)| {
            let tables = plan(&release, profile, ANY).ok()?;
            Some((name.clone(), tables.iter().map(|&id| PinnedTable::new(&release, id)).collect()))
        });
        let locked = LockedPackage {
            host_code: false,
            triton: false,
            supplements: Default::default(),
            version: release.version.clone(),
            registry: None,
            publisher: release.publisher,
            release: Digest::of(b"release"),
            dependencies: Vec::new(),
            pins: pins.collect(),
        };
        Self { release, lock, locked }
    }

    /// `PROFILE: TARGET`
    fn get(&self, on: &str, named: Option<&str>, policy: Policy) -> Result<String, AssignError> {
        let got = assign(&self.lock, &self.locked, &self.release, &device(on), named, policy)?;
        let target = self.release.table(got.tables[0]).requirement.code.target_name();
        Ok(format!("{}: {target}", got.pinned_by.as_deref().unwrap_or("unpinned")))
    }
}

const MODULE: &str = "cubin:sm_80@12.4 cubin:sm_86@13.0 ptx:sm_90@8.4";

#[test]
fn a_driver_update_keeps_the_pin() {
    let project = Project::locked(MODULE, &[("a-new", "sm_86@13.0"), ("old", "sm_86@12.4")]);
    assert_eq!(project.get("sm_86@13.1", None, WARN).unwrap(), "old: sm_80");
    assert_eq!(project.get("sm_86@13.1", Some("a-new"), WARN).unwrap(), "a-new: sm_86");
    assert_eq!(project.get("sm_89@13.1", None, WARN).unwrap(), "unpinned: sm_86");
}

#[test]
fn among_equally_old_profiles_the_most_specific_wins() {
    let profiles = [("a", "gfx90a@6.2"), ("b", "gfx90a:xnack-@6.2"), ("c", "gfx90a:xnack-@6.2")];
    let project = Project::locked("hsaco:gfx90a@5 hsaco:gfx90a:xnack-@5", &profiles);
    assert_eq!(project.get("gfx90a:xnack-@7.0", None, WARN).unwrap(), "b: gfx90a:xnack-");
    assert_eq!(project.get("gfx90a:xnack+@7.0", None, WARN).unwrap(), "a: gfx90a");
}

#[test]
fn refusals_say_why() {
    let mut project = Project::locked(MODULE, &[("new", "sm_86@13.0"), ("train", "sm_90@12.4")]);
    let no_ir = Policy { fallback: Enforcement::Deny, ..WARN };
    let mut errors = vec![
        project.get("sm_86@12.4", None, PINNED_ONLY),
        project.get("sm_89@12.4", None, PINNED_ONLY),
        project.get("sm_86@12.4", Some("new"), WARN),
        project.get("sm_90@12.4", None, no_ir),
        project.get("sm_90@12.4", Some("trian"), WARN),
    ];
    project.locked.pins.get_mut("new").unwrap()[0].table = Digest::of(b"edited");
    errors.push(project.get("sm_86@13.0", None, WARN));
    let errors: Vec<_> = errors.into_iter().map(Result::unwrap_err).collect();
    let kinds: Vec<_> = errors.iter().map(Diagnostic::kind).collect();
    assert_eq!(kinds[..4], [ErrorKind::NothingFits; 4]);
    assert_eq!(kinds[4..], [ErrorKind::Usage, ErrorKind::Integrity]);
    insta::assert_snapshot!(errors.iter().map(|e| screen(e)).collect::<Vec<_>>().join("\n\n"));
}

#[test]
fn a_device_that_nothing_fits_is_not_told_to_add_a_profile() {
    let project = Project::locked(MODULE, &[("old", "sm_75@12.4")]);
    assert!(matches!(project.get("sm_75@12.4", None, PINNED_ONLY), Err(AssignError::NoMatch(_))));
}
