//! A bundle: a description, the lockfile and part of a store, as a folder or as one tar file.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use kpm_format::document::Document;
use kpm_format::lockfile::{self, Lockfile};
use kpm_format::manifest::{Binding, Enforcement, Policy};
use kpm_format::{Digest, Error, ErrorKind, PackageName, Result, limits};
use serde::{Deserialize, Serialize};

use crate::files::{is_file, read_at_most};
use crate::reader::{BUNDLE_DAMAGE_HINT, Store};

const EXTENSION: &str = "kbundle";
/// The file that marks a folder as a bundle, and the first member of a single-file bundle.
pub const DESCRIPTION: &str = "kpm.bundle";

/// What a bundle keeps of the manifest.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Description {
    #[serde(deserialize_with = "StoredPolicy::deserialize")]
    pub policy: Policy,
    pub registries: Vec<Binding>,
    pub dependencies: BTreeSet<PackageName>,
    /// The lockfile's profiles whose code it holds.
    pub profiles: BTreeSet<String>,
}

/// Only kpm writes this, so an unknown key is from a newer kpm and not a typo.
#[derive(Deserialize)]
#[serde(remote = "Policy")]
struct StoredPolicy {
    fallback: Enforcement,
    unpinned: Enforcement,
}

impl Document for Description {
    const NAME: &'static str = "bundle's description";
}

impl Description {
    /// A checksum line, then JSON. This and `lock` are unsigned, so only that detects damage.
    pub fn to_stored(&self, lock: &[u8]) -> Vec<u8> {
        let json = self.to_json();
        [checksum(&json, lock).as_bytes(), b"\n", &json].concat()
    }

    pub fn read(store: &Store, dir: &Path) -> Result<(Self, Lockfile)> {
        let read = |name| store.read(&dir.join(name), limits::DOCUMENT_BYTES.max + 1);
        let stored = read(DESCRIPTION)?;
        let lock = read(lockfile::FILE_NAME)?;
        let (Some(stored), Some(lock)) = (stored, lock) else {
            return Err(damage(format!("it lacks {DESCRIPTION} or kpm.lock")));
        };
        limits::DOCUMENT_BYTES.check(stored.len().max(lock.len()) as u64)?;
        let mut lines = stored.splitn(2, |byte| *byte == b'\n');
        let (sum, json) = (lines.next().unwrap_or_default(), lines.next().unwrap_or_default());
        if sum.trim_ascii_end() != checksum(json, &lock).as_bytes() {
            return Err(damage(format!("{DESCRIPTION} or kpm.lock has been changed")));
        }
        Ok((Self::from_json(json)?, Lockfile::parse(&lock)?))
    }
}

/// Carriage returns do not count, since version control may add them.
fn checksum(json: &[u8], lock: &[u8]) -> String {
    let text: Vec<_> = json.iter().chain(lock).copied().filter(|byte| *byte != b'\r').collect();
    Digest::of(&text).hex()
}

fn damage(problem: String) -> Error {
    Error::of_kind(ErrorKind::Integrity, problem).with_hint(BUNDLE_DAMAGE_HINT)
}

/// Whether a project's path is to be opened as a bundle.
pub fn is_bundle(path: &Path) -> bool {
    path.join(DESCRIPTION).is_file()
        || (!path.is_dir() && has_extension(path))
        || is_packed(path).unwrap_or(false)
}

pub fn has_extension(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(EXTENSION))
}

/// Whether this is a file that starts like a bundle.
pub fn is_packed(path: &Path) -> io::Result<bool> {
    let start = [DESCRIPTION.as_bytes(), &[0]].concat();
    Ok(is_file(path)? && read_at_most(path, start.len() as u64)? == start)
}

/// The folder's only file that is named like a bundle.
pub fn sole_bundle_in(folder: &Path) -> Option<PathBuf> {
    let paths = std::fs::read_dir(folder).ok()?.flatten().map(|entry| entry.path());
    let mut bundles = paths.filter(|path| has_extension(path) && path.is_file());
    bundles.next().filter(|_| bundles.next().is_none())
}
