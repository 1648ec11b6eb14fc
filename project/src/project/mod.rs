//! The manifest and lockfile of the project that a command runs in.
//!
//! Edits stay in memory until [`Project::save`], so a command that fails changes nothing. A
//! command that saves runs inside [`Project::change`].

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use kpm_format::api::devices::Devices;
use kpm_format::lockfile::{self, Lockfile};
use kpm_format::manifest::{self, Manifest, Package, ProfileEntry};
use kpm_format::{Error, Profile, ProfileSpec, Result};
use kpm_store::atomic::{self, Staged};
use kpm_store::bundle;
use kpm_store::files::{find_upwards, read_document, read_lockfile};

use crate::Context;

mod drafts;
mod edit;
mod guard;

pub use guard::lock_folder;

const VARIABLE: &str = "KPM_PROJECT";

pub struct Project {
    pub dir: PathBuf,
    pub manifest: Manifest,
    /// The manifest as it will be saved.
    text: String,
    edited: bool,
    /// Saved profiles that the edited manifest refers to, by their relative paths.
    new_profiles: BTreeMap<String, Profile>,
    /// Other files that it refers to, likewise.
    new_files: BTreeMap<String, Vec<u8>>,
    /// What [`Self::change`] found on the disk.
    snapshot: Option<guard::Snapshot>,
}

/// The bundle that a read-only command should use instead of a project, if any.
pub fn bundle_to_read(cx: &Context) -> Result<Option<PathBuf>> {
    if let Some(named) = cx.environment.path(VARIABLE) {
        return Ok(bundle::is_bundle(&named).then_some(named));
    }
    let current = cx.folder()?;
    Ok(match nearest_project(&current) {
        Some(dir) => bundle::is_bundle(dir).then(|| dir.to_owned()),
        None => bundle::sole_bundle_in(&current),
    })
}

fn nearest_project(start: &Path) -> Option<&Path> {
    let is_project = |folder: &&Path| {
        [manifest::FILE_NAME, bundle::DESCRIPTION].iter().any(|name| folder.join(name).is_file())
    };
    start.ancestors().find(is_project)
}

fn refuse_bundle(cx: &Context) -> Result<()> {
    let dir = nearest_project(&cx.folder()?).map(Path::to_owned);
    let Some(path) =
        dir.or_else(|| cx.environment.path(VARIABLE)).filter(|path| bundle::is_bundle(path))
    else {
        return Ok(());
    };
    Err(Error::new(format!("`{}` is a bundle, which can only be read", path.display()))
        .with_hint("run this in the project that it was made from, then `kpm bundle` again"))
}

fn if_present<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}

impl Project {
    /// The project of the current folder or one above it.
    pub fn find(cx: &Context) -> Result<Self> {
        refuse_bundle(cx)?;
        Self::try_find(cx)?.ok_or_else(|| {
            Error::new("there is no kpm.toml in this folder or above it").with_hint(
                "`kpm registry add` or `kpm install ARCHIVE` starts a project, and `kpm new` a \
                 package",
            )
        })
    }

    /// For a command that only reads: the project that an application here would open.
    pub fn find_to_read(cx: &Context) -> Result<Self> {
        match cx.environment.path(VARIABLE).filter(|named| !bundle::is_bundle(named)) {
            None => Self::find(cx),
            Some(dir) if dir.join(manifest::FILE_NAME).is_file() => {
                Self::at(&std::path::absolute(dir)?)
            }
            Some(dir) => Err(Error::new(format!("there is no kpm.toml in `{}`", dir.display()))
                .with_hint("set KPM_PROJECT to a project's folder or a bundle, or unset it")),
        }
    }

    pub fn try_find(cx: &Context) -> Result<Option<Self>> {
        find_upwards(&cx.folder()?, manifest::FILE_NAME).map(|dir| Self::at(&dir)).transpose()
    }

    /// Starts an empty project in the current folder if there is none.
    pub fn find_or_start(cx: &Context) -> Result<Self> {
        refuse_bundle(cx)?;
        Self::try_find(cx)?.map_or_else(|| Self::at(&cx.folder()?), Ok)
    }

    pub fn at(dir: &Path) -> Result<Self> {
        let (manifest, text) =
            read_document(&dir.join(manifest::FILE_NAME), Manifest::parse)?.unwrap_or_default();
        Ok(Self {
            dir: dir.to_owned(),
            manifest,
            text,
            edited: false,
            new_profiles: BTreeMap::new(),
            new_files: BTreeMap::new(),
            snapshot: None,
        })
    }

    pub fn package(&self) -> Result<&Package> {
        self.manifest.package.as_ref().ok_or_else(|| {
            Error::new(format!(
                "`{}` describes no package",
                self.dir.join(manifest::FILE_NAME).display()
            ))
            .with_hint("add a [package] table with a name and a version")
        })
    }

    pub fn read_lock(&self) -> Result<Option<Lockfile>> {
        read_lockfile(&self.dir)
    }

    /// The manifest's profiles, with saved ones read from their files.
    pub fn profiles(&self) -> Result<BTreeMap<String, ProfileSpec>> {
        let spec = |name: &String, entry: &ProfileEntry| match entry {
            ProfileEntry::Text(spec) => match spec.check_possible(&Devices::default()) {
                Ok(()) => Ok(spec.clone()),
                Err(why) => Err(Error::new(format!("no machine can be `{spec}`\n{why}"))
                    .with_hint(format!("correct the profile `{name}` in kpm.toml"))),
            },
            ProfileEntry::File(path) => {
                let saved = match self.new_profiles.get(path) {
                    Some(unsaved) => Some(unsaved.clone()),
                    None => read_document(&self.dir.join(path), Profile::from_saved)?,
                };
                saved.map(ProfileSpec::Complete).ok_or_else(|| {
                    Error::new(format!("the file of profile `{name}`, `{path}`, is missing"))
                })
            }
        };
        self.manifest
            .profiles
            .iter()
            .map(|(name, entry)| Ok((name.clone(), spec(name, entry)?)))
            .collect()
    }

    /// A path that the user gave, as the manifest should hold it.
    pub fn path_for_manifest(&self, path: &Path) -> Result<String> {
        let absolute = std::path::absolute(path)?;
        let outside = path.is_absolute() && !absolute.starts_with(&self.dir);
        let relative =
            pathdiff::diff_paths(&absolute, &self.dir).filter(|_| !outside).unwrap_or(absolute);
        let text = relative
            .to_str()
            .ok_or_else(|| Error::new(format!("`{}` is not valid Unicode", path.display())))?;
        Ok(if text.is_empty() { ".".into() } else { text.replace(std::path::MAIN_SEPARATOR, "/") })
    }

    /// Adds or replaces a file when the project is saved.
    pub fn add_file(&mut self, path: &str, contents: Vec<u8>) {
        self.new_files.insert(path.to_owned(), contents);
    }

    /// Writes what changed. Everything is staged before anything is renamed.
    pub fn save(&self, lock: Option<&Lockfile>) -> Result<()> {
        let mut files: Vec<_> = self
            .new_profiles
            .iter()
            .map(|(path, profile)| (path.as_str(), profile.to_saved()))
            .collect();
        if self.edited {
            files.push((manifest::FILE_NAME, self.text.clone()));
        }
        if let Some(lock) = lock.map(Lockfile::without_drafts)
            && self.read_lock().ok().flatten().is_none_or(|saved| saved.without_drafts() != lock)
        {
            let stored = std::fs::read(self.dir.join(lockfile::FILE_NAME));
            Lockfile::check_replaceable(&stored.unwrap_or_default())?;
            files.push((lockfile::FILE_NAME, lock.render()));
        }

        // A command that is about to restart must not overwrite the other command's drafts.
        self.check_unchanged()?;
        lock.map(|lock| self.save_drafts(lock)).transpose()?;

        let mut staged = Vec::new();
        let others = self.new_files.iter().map(|(path, bytes)| (path.as_str(), &bytes[..]));
        for (name, contents) in
            others.chain(files.iter().map(|(path, text)| (*path, text.as_bytes())))
        {
            // If the path is a link, replace its target.
            let path = self.dir.join(name);
            let path = if_present(fs_err::canonicalize(&path))?.unwrap_or(path);
            let file = Staged::new(&path)?.with_contents(contents)?;
            if let Some(metadata) = if_present(fs_err::metadata(&path))? {
                let copied = file.file().set_permissions(metadata.permissions());
                copied.map_err(|error| atomic::cannot_write(&path, &error))?;
            }
            // Syncing takes long, so it comes before the check for other changes.
            file.file().sync_all().map_err(|error| atomic::cannot_write(&path, &error))?;
            staged.push((file, if_present(fs_err::read(&path))?, path));
        }
        self.check_unchanged()?;
        let _together = atomic::uninterrupted();
        let mut replaced: Vec<(Option<Vec<u8>>, PathBuf)> = Vec::new();
        for (file, before, path) in staged {
            replaced.push((before, path));
            if let Err(error) = file.replace() {
                for (before, path) in replaced {
                    // The first error is the one to report.
                    let _ = before.map_or_else(
                        || std::fs::remove_file(&path),
                        |before| atomic::write(&path, &before),
                    );
                }
                return Err(error.into());
            }
        }
        Ok(())
    }
}
