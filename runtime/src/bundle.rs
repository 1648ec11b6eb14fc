//! A bundle: a description, the lockfile and part of a store, as a folder or as one tar file.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::{fmt, io};

use kpm_format::document::Document;
use kpm_format::lockfile::{self, Lockfile};
use kpm_format::manifest::{Binding, Enforcement, Policy};
use kpm_format::tarball::{self, Member};
use kpm_format::{Digest, Error, ErrorKind, PackageName, Result, limits};
use serde::{Deserialize, Serialize};

use crate::files::{is_file, read_at_most};
use crate::store::Store;

const EXTENSION: &str = "kbundle";
/// The file that makes a folder a bundle, and the first in a bundle of one file.
pub const DESCRIPTION: &str = "kpm.bundle";
pub(crate) const DAMAGE_HINT: &str = "get a fresh copy of the bundle, or run `kpm bundle` again";

/// What a bundle keeps of the manifest.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Description {
    #[serde(deserialize_with = "StoredPolicy::deserialize")]
    pub policy: Policy,
    pub registries: Vec<Binding>,
    pub dependencies: BTreeSet<PackageName>,
    /// The lockfile's profiles that it has the code of.
    pub profiles: BTreeSet<String>,
}

/// Nobody types this one, so an unknown key in it is a newer kpm's and not a slip.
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
    /// A line with a checksum, then JSON. Neither file is signed, so only this shows damage.
    pub fn to_stored(&self, lock: &[u8]) -> Vec<u8> {
        let json = self.to_json();
        [checksum(&json, lock).as_bytes(), b"\n", &json].concat()
    }

    pub(crate) fn read(store: &Store, root: &Path) -> Result<(Self, Lockfile)> {
        let read = |name| store.read(&root.join(name), limits::DOCUMENT_BYTES.max + 1);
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
    Error::of_kind(ErrorKind::Integrity, problem).with_hint(DAMAGE_HINT)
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

/// Whether this is a file that starts as a bundle does.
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

/// A bundle of one file. Its members go by the paths that they would have if it were a folder.
pub(crate) struct Packed {
    input: Input,
    members: BTreeMap<PathBuf, Member>,
}

enum Input {
    File(std::fs::File),
    Memory(Cow<'static, [u8]>),
}

impl Packed {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let mut file = fs_err::File::open(path)?;
        let members = tarball::members(&mut file)?;
        Ok(Self::new(path, Input::File(file.into_parts().0), members))
    }

    pub(crate) fn from_bytes(root: &Path, bytes: Cow<'static, [u8]>) -> Result<Self> {
        let members = tarball::members(&mut io::Cursor::new(&*bytes))?;
        Ok(Self::new(root, Input::Memory(bytes), members))
    }

    fn new(root: &Path, input: Input, listed: Vec<Member>) -> Self {
        let members = listed.into_iter().map(|member| (root.join(&member.name), member));
        Self { input, members: members.collect() }
    }

    pub(crate) fn read(&self, path: &Path, limit: u64) -> io::Result<Option<Vec<u8>>> {
        let Some(member) = self.members.get(path) else { return Ok(None) };
        let part = Member { size: member.size.min(limit), ..member.clone() };
        match &self.input {
            Input::File(file) => read_in_place(file, &part),
            Input::Memory(bytes) => part.read(&mut io::Cursor::new(&**bytes)),
        }
        .map(Some)
    }

    pub(crate) fn children(&self, folder: &Path) -> Vec<PathBuf> {
        self.members.keys().filter(|path| path.parent() == Some(folder)).cloned().collect()
    }
}

/// A forked process shares the file's position, so this never uses it.
#[cfg(unix)]
fn read_in_place(file: &std::fs::File, member: &Member) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; member.size as usize];
    std::os::unix::fs::FileExt::read_exact_at(file, &mut bytes, member.offset).map(|()| bytes)
}

#[cfg(not(unix))]
fn read_in_place(mut file: &std::fs::File, member: &Member) -> io::Result<Vec<u8>> {
    static POSITION: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let _held = crate::sync::lock(&POSITION);
    member.read(&mut file)
}

impl fmt::Debug for Packed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Packed").field("members", &self.members.len()).finish_non_exhaustive()
    }
}
