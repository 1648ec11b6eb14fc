//! Changing the profiles that a project is locked for, and saving a device's to a file.

use std::path::Path;

use kpm_format::api::Api;
use kpm_format::{Error, Profile, ProfileSpec, Result, text};
use kpm_runtime::internal::LocalDevice;
use kpm_store::atomic;
use kpm_store::files::read_document;

use crate::devices::Requested;
use crate::lock::{Locker, budgets, choices_in};
use crate::sources::Sources;
use crate::spec::is_plain_name;
use crate::{Context, Project, devices};

/// Adds or replaces a profile, and pins every package for it.
pub fn add(
    cx: &Context,
    mut project: Project,
    name: &str,
    typed: Option<String>,
) -> Result<Project> {
    if !is_plain_name(name) {
        return Err(Error::usage(format!("`{name}` is not a profile name")).with_hint(
            "use letters, digits, `-` and `_`, as in `kpm profile add train sm_90@12.4`",
        ));
    }
    let old = project.read_lock()?.unwrap_or_default();
    let sources = Sources::new(cx, &project)?;
    let locker = Locker::new(&sources, &old);
    let spec = match &Requested::parse_all(cx, typed.as_slice(), Some(&project))?[..] {
        [] => ProfileSpec::Complete(this_machine(cx, name)?),
        [first, others @ ..] if others.iter().all(|it| it.spec == first.spec) => first.spec.clone(),
        several => {
            let specs = text::join(several.iter().map(|requested| &requested.spec));
            return Err(Error::usage(format!("a profile is one device, and the file has {specs}"))
                .with_hint("add each under a name of its own"));
        }
    };
    let mut specs = project.profiles()?;
    let replaced = specs.insert(name.to_owned(), spec.clone());
    let profile = devices::complete(cx, &spec, &choices_in(&locker.solve(&project, &specs)?.0));
    project.set_profile(name, &profile)?;
    let resolution = locker.lock(&project)?;
    budgets::enforce(&sources, &project.manifest, &old, &resolution)?;
    project.save(Some(&resolution.lock))?;
    cx.status(
        if replaced.is_some() { "Replaced" } else { "Added" },
        format!("profile `{name}`; `kpm install --profile {name}` fetches its code"),
    );
    Ok(project)
}

/// The preferred device, unless `name` is itself another device's profile. Someone who types
/// `profile add h100` on a laptop forgot the name, and does not mean the laptop.
fn this_machine(cx: &Context, name: &str) -> Result<Profile> {
    let device = devices::preferred(cx.machine.distinct_devices(&Api::ALL.into()))?
        .ok_or_else(|| Error::usage("this machine has no device that kpm knows"))?;
    let (profile, api) = (&device.profile, device.profile.api().as_str());
    match name.parse().map(|spec| kpm_resolver::newest(&spec)) {
        Ok(spelled) if name != api && !spelled.is_same_hardware(profile) => {
            let problem = format!("`{name}` is the name of another device than this `{profile}`");
            let hint = format!(
                "for that device, run `kpm profile add {name} {name}`\n\
                 for this machine's, choose another name"
            );
            Err(Error::usage(problem).with_hint(hint))
        }
        _ => Ok(profile.for_lockfile()),
    }
}

pub fn remove(cx: &Context, mut project: Project, name: &str) -> Result<Project> {
    if !project.manifest.profiles.contains_key(name) {
        return Err(Error::new(format!("kpm.toml has no profile `{name}`"))
            .with_known(project.manifest.profiles.keys()));
    }
    project.remove_profile(name)?;
    let mut lock = project.read_lock()?;
    if let Some(lock) = &mut lock {
        lock.profiles.remove(name);
        lock.packages.values_mut().for_each(|locked| drop(locked.pins.remove(name)));
    }
    project.save(lock.as_ref())?;
    cx.status("Removed", format!("profile `{name}`"));
    Ok(project)
}

/// Only a saved profile may be overwritten, so that a mistake like `--save kpm.toml` loses nothing.
pub fn check_replaceable(path: &Path) -> Result<()> {
    let is_empty = path.metadata().is_ok_and(|file| file.len() == 0);
    if !path.is_file() || is_empty || read_document(path, Profile::from_saved).is_ok() {
        return Ok(());
    }
    Err(Error::new(format!("`{}` exists, and is not a saved profile", path.display()))
        .with_hint("name another file, or delete that one"))
}

pub fn save(cx: &Context, device: &LocalDevice, path: &Path) -> Result<()> {
    let LocalDevice { name, profile, .. } = device;
    let text = format!("# {}\n{}", name.replace(char::is_control, " "), profile.to_saved());
    atomic::write(path, text.as_bytes())?;
    cx.status("Saved", format!("the profile of {name} ({profile}) to {}", path.display()));
    Ok(())
}
