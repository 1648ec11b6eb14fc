//! `kpm bundle`: everything needed to load code for some profiles, without a store.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use kpm_format::blob::Blob;
use kpm_format::lockfile::{self, Lockfile};
use kpm_format::manifest::Binding;
use kpm_format::release::Release;
use kpm_format::{Error, ErrorKind, Profile, Result, ResultExt};
use kpm_store::Store;
use kpm_store::bundle::{DESCRIPTION, Description};
use kpm_store::bundle_writer::{Output, vacant_or_bundle};

use crate::devices::Requested;
use crate::install::{Selection, choose, fetch};
use crate::libraries::Supply;
use crate::lock::{Locker, Resolution};
use crate::sources::Sources;
use crate::{Context, Project};

pub struct Options {
    pub profiles: Vec<String>,
    pub no_ir: bool,
}

pub struct Bundled {
    pub lock: Lockfile,
    /// Each device, with the project's profile whose pin it gets.
    pub profiles: BTreeSet<(Profile, Option<String>)>,
    pub size: u64,
    pub fetched_bytes: u64,
}

pub fn bundle(
    cx: &Context,
    project: &Project,
    destination: &Path,
    options: &Options,
) -> Result<Bundled> {
    let destination = vacant_or_bundle(destination)?;
    let outdated = |reason: String| {
        Error::new(format!("a bundle needs a current kpm.lock\n{reason}"))
            .with_hint("run `kpm install`")
    };
    let lock = project.read_lock()?.ok_or_else(|| outdated("the project has none".into()))?;
    let sources = Sources::new(cx, project)?;
    sources.use_no_patches();
    sources.read_ahead(&lock);
    let resolution = Locker::new(&sources, &lock).reuse(project)?.map_err(outdated)?;
    let requested = Requested::parse_all(cx, &options.profiles, Some(project))?;
    let selections = choose::for_bundle(cx, project.manifest.policy, &resolution, &requested)?;
    if options.no_ir {
        selections.iter().try_for_each(|selection| refuse_fallback(&resolution, selection))?;
    }
    // Packages from folders have just been packed again.
    let mut lock = resolution.lock.clone();
    lock.packages.keys().try_for_each(|name| sources.check_may_leave(name))?;
    let (supply, mut of_libraries) = (Supply::Sources(&sources), Vec::new());
    for wanted in choose::libraries(&resolution, &selections, project.manifest.policy) {
        let release: &Release = wanted.release;
        for slim in wanted.all(supply, options.no_ir)? {
            // One of the profiles alone may need entries that all of them get from the original.
            let entries = slim
                .kept
                .iter()
                .flat_map(|id| &release.part(*id).frames)
                .map(|it| &release.blobs[*it]);
            of_libraries
                .push((&release.name, Vec::from_iter(slim.blobs().into_iter().chain(entries))));
        }
    }
    let _claim = sources.claim(&lock)?;
    let (mut fetched_bytes, left_out) = match options.no_ir {
        true => fetch::fetch_without_ir(&sources, &resolution, &selections)?,
        false => fetch::fetch_unless_withheld(&sources, &resolution, &selections)?,
    };
    for (name, blobs) in &of_libraries {
        fetched_bytes += supply.fetch(name, blobs.iter().copied())?;
    }
    // Loading needs to know which packages are drafts, and not where their folders were.
    lock.folders.values_mut().for_each(|folder| folder.path.clear());

    let store = &sources.store.store;
    let registries: Vec<_> = project.manifest.registries.values().map(Binding::from).collect();
    let mut documents = BTreeMap::new();
    for (name, locked) in lock.releases() {
        let found = store.trust_documents(name, locked, lock.bindings(name, &registries))?;
        documents.extend(found.ok_or_else(|| vanished(format!("`{name}`")))?);
    }
    let blobs: BTreeMap<PathBuf, &Blob> = choose::blobs(&resolution, &selections)
        .filter(|(_, blob)| !left_out.contains(&blob.digest))
        .map(|(_, blob)| blob)
        .chain(of_libraries.into_iter().flat_map(|(_, blobs)| blobs))
        .map(|blob| (store.blob_path(blob.digest), blob))
        .collect();
    let description = Description {
        policy: project.manifest.policy,
        registries,
        dependencies: project.manifest.wanted().into_keys().collect(),
        profiles: selections
            .iter()
            .filter_map(|selection| selection.assignment.pinned_by.clone())
            .collect(),
    };

    let (mut output, lock_text) = (Output::new(&destination)?, lock.render());
    output.add(DESCRIPTION, &description.to_stored(lock_text.as_bytes()))?;
    output.add(lockfile::FILE_NAME, lock_text.as_bytes())?;
    for (path, contents) in documents {
        output.add(&store.name_in_bundle(&path), &contents)?;
    }
    for (path, blob) in blobs {
        output.add(&store.name_in_bundle(&path), &stored(store, &path, blob)?)?;
    }
    let profiles =
        selections.into_iter().map(|selection| (selection.profile, selection.assignment.pinned_by));
    Ok(Bundled { lock, profiles: profiles.collect(), size: output.finish()?, fetched_bytes })
}

fn refuse_fallback(resolution: &Resolution, selection: &Selection) -> Result<()> {
    let Selection { package, profile, assignment, .. } = selection;
    let release = &resolution.releases[package];
    let mut codes = assignment.tables.iter().map(|id| &release.table(*id).requirement.code);
    let Some(code) = codes.find(|code| code.is_fallback()) else { return Ok(()) };
    let problem = format!("`--no-ir` leaves `{profile}` without code\n`{package}` gives it {code}");
    Err(Error::new(problem)
        .with_kind(ErrorKind::NothingFits)
        .with_hint("run `kpm freeze`, name the other profiles with `--profile`, or drop `--no-ir`"))
}

fn stored(store: &Store, path: &Path, blob: &Blob) -> Result<Vec<u8>> {
    let stored = store.read(path, blob.size.saturating_add(1))?;
    let stored = stored.ok_or_else(|| vanished(format!("blob {}", blob.digest)))?;
    blob.verify(&stored)
        .context(|| format!("cannot use `{}` from the store", path.display()))
        .map_err(|error| error.with_hint("run `kpm store verify`, then this command again"))?;
    Ok(stored)
}

fn vanished(what: String) -> Error {
    Error::new(format!("{what} left the store while it was in use"))
        .with_hint("run the command again")
}
