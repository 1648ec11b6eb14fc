//! Which tables a device gets from a locked release: the pinned ones, if it matches a profile.

use std::cmp::Reverse;
use std::fmt;

use kpm_format::lockfile::{LockedPackage, Lockfile, PinnedTable};
use kpm_format::manifest::Policy;
use kpm_format::release::{Release, TableId};
use kpm_format::{Diagnostic, Digest, ErrorKind, Profile, text};

use crate::coverage::covers;
use crate::{NoMatch, Rejection, check, plan, rules};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assignment {
    /// The profile whose pin this is. `None` means the best choice for a device that matches none.
    pub pinned_by: Option<String>,
    pub tables: Vec<TableId>,
    /// For an unpinned device, the profiles that it would match if their pins loaded.
    pub near: Vec<NearMatch>,
}

/// A profile whose pin does not load on the device.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NearMatch {
    profile: String,
    code: String,
    reason: Rejection,
}

impl fmt::Display for NearMatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "profile `{}` pins {}: {}", self.profile, self.code, self.reason)
    }
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum AssignError {
    #[error(transparent)]
    NoMatch(#[from] Box<NoMatch>),
    #[error(
        "{package} is not pinned for {device}, and the policy is `unpinned = \"deny\"`{}",
        unpinned_evidence(.pinned, .near)
    )]
    Unpinned { package: String, device: Box<Profile>, pinned: Vec<String>, near: Vec<NearMatch> },
    #[error("the pin of {package} does not load on {device}\n{near}")]
    PinDoesNotLoad { package: String, device: Box<Profile>, near: Box<NearMatch> },
    #[error(
        "{package} is pinned to IR, and the policy is `fallback = \"deny\"`\n\
         profile `{profile}` pins {code}"
    )]
    PinnedIr { package: String, profile: String, code: String },
    #[error("kpm.lock pins a table that {package} does not have\nprofile `{profile}` pins {table}")]
    UnknownTable { package: String, profile: String, table: Digest },
    #[error("kpm.lock has no profile `{name}`")]
    UnknownProfile { name: String, known: Vec<String> },
}

fn unpinned_evidence(pinned: &[String], near: &[NearMatch]) -> String {
    if near.is_empty() && !pinned.is_empty() {
        return format!("\nit is pinned for {}", text::join(pinned));
    }
    near.iter().map(|near| format!("\n{near}")).collect()
}

impl Diagnostic for AssignError {
    fn kind(&self) -> ErrorKind {
        match self {
            Self::UnknownTable { .. } => ErrorKind::Integrity,
            Self::UnknownProfile { .. } => ErrorKind::Usage,
            _ => ErrorKind::NothingFits,
        }
    }

    fn hint(&self) -> Option<String> {
        Some(match self {
            Self::NoMatch(no_match) => return no_match.hint(),
            Self::Unpinned { device, .. } => format!(
                "pin it with `kpm profile add NAME{}`\n\
                 or allow unpinned devices: set `unpinned = \"warn\"` under [policy]",
                device.as_argument(" ")
            ),
            Self::PinDoesNotLoad { device, .. } => {
                format!(
                    "name another profile, or add one with `kpm profile add NAME{}`",
                    device.as_argument(" ")
                )
            }
            Self::PinnedIr { .. } => "run `kpm install` to lock again under this policy\n\
                 or allow IR: set `fallback = \"warn\"` under [policy]"
                .into(),
            Self::UnknownTable { .. } => {
                "restore kpm.lock from version control, or delete it and run `kpm install`".into()
            }
            Self::UnknownProfile { known, .. } if known.is_empty() => {
                "add it with `kpm profile add`".into()
            }
            Self::UnknownProfile { known, .. } => format!("its profiles are {}", text::join(known)),
        })
    }
}

/// The tables that `device` gets from `release`, which is the one that `locked` names.
///
/// A device that matches a profile gets exactly its pin, even where it could load something that
/// ranks higher. `named` selects the profile explicitly.
pub fn assign(
    lock: &Lockfile,
    locked: &LockedPackage,
    release: &Release,
    device: &Profile,
    named: Option<&str>,
    policy: Policy,
) -> Result<Assignment, AssignError> {
    let device = &lock.describe(device);
    let mut near = Vec::new();
    for name in candidates(lock, device, named)? {
        let Some(pin) = locked.pins.get(name) else { continue };
        if release.has_builds() && !covers(release, device, policy.into()) {
            break;
        }
        // A library's pin names its parts, and it has no tables.
        let tables = find_tables(release, name, if release.has_builds() { &[] } else { pin })?;
        match first_refusal(release, name, &tables, device) {
            None => return accept_pin(release, name, tables, policy),
            Some(refusal) if named.is_some() => {
                let (package, device) = (release.title(), Box::new(device.clone()));
                return Err(AssignError::PinDoesNotLoad { package, device, near: refusal.into() });
            }
            Some(refusal) => near.push(refusal),
        }
    }
    // Report "no match" first: if nothing loads, adding a profile would not help.
    let tables = plan(release, device, policy.into())?;
    if !policy.allows_unpinned() {
        let profiles = lock.profiles.iter().filter(|(name, _)| locked.pins.contains_key(*name));
        let pinned = profiles.map(|(name, profile)| format!("`{name}` ({profile})")).collect();
        let (package, device) = (release.title(), Box::new(device.clone()));
        return Err(AssignError::Unpinned { package, device, pinned, near });
    }
    Ok(Assignment { pinned_by: None, tables, near })
}

/// The names of the profiles that the device may match, in order of preference.
fn candidates<'a>(
    lock: &'a Lockfile,
    device: &Profile,
    named: Option<&'a str>,
) -> Result<Vec<&'a str>, AssignError> {
    if let Some(name) = named {
        if !lock.profiles.contains_key(name) {
            let known = lock.profiles.keys().cloned().collect();
            return Err(AssignError::UnknownProfile { name: text::excerpt(name), known });
        }
        return Ok(vec![name]);
    }
    let is_alike =
        |it: &Profile| it.api() == device.api() && it.architecture() == device.architecture();
    let mut alike: Vec<_> = lock.profiles.iter().filter(|(_, it)| is_alike(it)).collect();
    alike.sort_by_key(|&(name, profile)| {
        // musl has no version, and is neither older nor newer than a glibc.
        let unlike_runtime = profile.runtime().is_some() != device.runtime().is_some();
        let specificity = Reverse(rules::of(profile).specificity());
        // Different devices can share an architecture, as under OpenCL, so prefer an exact match.
        (unlike_runtime, profile.runtime(), specificity, profile != device, name)
    });
    Ok(alike.into_iter().map(|(name, _)| name.as_str()).collect())
}

fn find_tables(
    release: &Release,
    profile: &str,
    pin: &[PinnedTable],
) -> Result<Vec<TableId>, AssignError> {
    let by_digest = release.tables_by_digest();
    let find = |&PinnedTable { table, .. }| {
        by_digest.get(&table).copied().ok_or_else(|| AssignError::UnknownTable {
            package: release.title(),
            profile: profile.into(),
            table,
        })
    };
    pin.iter().map(find).collect()
}

fn first_refusal(
    release: &Release,
    profile: &str,
    tables: &[TableId],
    device: &Profile,
) -> Option<NearMatch> {
    tables.iter().find_map(|&id| {
        let requirement = &release.table(id).requirement;
        let reason = check(requirement, device).err()?;
        Some(NearMatch { profile: profile.into(), code: requirement.to_string(), reason })
    })
}

fn accept_pin(
    release: &Release,
    profile: &str,
    tables: Vec<TableId>,
    policy: Policy,
) -> Result<Assignment, AssignError> {
    let mut codes = tables.iter().map(|&id| &release.table(id).requirement.code);
    match codes.find(|code| code.is_fallback()) {
        Some(code) if !policy.allows_ir() => Err(AssignError::PinnedIr {
            package: release.title(),
            profile: profile.into(),
            code: code.to_string(),
        }),
        _ => Ok(Assignment { pinned_by: Some(profile.into()), tables, near: Vec::new() }),
    }
}
