//! What a power cut could undo, worked out from the calls that were made.
//!
//! It assumes only what POSIX promises: a file's bytes last once the file is synced, and a name
//! once its folder is.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::disk::Call;
use super::scene::if_temporary;

/// Whether a path must survive once the command has succeeded.
pub(super) type Promise<'a> = &'a dyn Fn(&Path) -> bool;

#[derive(Default)]
pub(super) struct Unsynced {
    contents: BTreeSet<PathBuf>,
    names: BTreeSet<PathBuf>,
}

impl Unsynced {
    /// Fails at the first call that shows readers something which a power cut could spoil.
    pub(super) fn follow(&mut self, calls: &[Call], promise: Promise) -> Result<(), String> {
        for call @ Call { path, source, .. } in calls.iter().filter(|call| call.outcome == "ok") {
            match call.name() {
                "create" | "mkdir" => _ = self.names.insert(path.clone()),
                "write" => _ = self.contents.insert(path.clone()),
                "sync" => {
                    self.contents.remove(path);
                    self.names.retain(|name| folder_of(name) != path);
                }
                "syncfs" => *self = Self::default(),
                // What comes back into a store is collected again.
                "unlink" if path.iter().any(|part| part == "store") => _ = self.names.remove(path),
                "unlink" => _ = self.names.insert(path.clone()),
                // As with pip and uv, a Python environment is not synced.
                _ if path.iter().any(|part| part == ".venv") => {}
                // Unpacked files are hashed before they are used again.
                _ if path.iter().any(|part| part == "builds" || part == "files") => {}
                "rename" | "exchange" | "link" => {
                    let inside = self.names.iter().filter(|name| *name != source);
                    let mut unsynced = self.contents.iter().chain(inside);
                    if let Some(early) = unsynced.find(|it| it.starts_with(source)) {
                        return Err(format!("`{}` comes before {early:?} is synced", call.step));
                    }
                    let lost = self.at_risk(promise);
                    let mut needed = lost.iter().filter(|it| *it != path && !is_pointer(it));
                    if (is_pointer(path) || folder_of(path).ends_with("log"))
                        && let Some(needed) = needed.next()
                    {
                        return Err(format!("`{}` commits before {needed:?} is safe", call.step));
                    }
                    self.names.insert(path.clone());
                }
                _ => {}
            }
        }
        Ok(())
    }

    pub(super) fn at_risk(&self, promise: Promise) -> BTreeSet<PathBuf> {
        let lasting = |path: &&PathBuf| if_temporary(path).is_none() && promise(path);
        self.contents.iter().chain(&self.names).filter(lasting).cloned().collect()
    }
}

fn folder_of(path: &Path) -> &Path {
    kpm_store::atomic::folder_of(path)
}

/// Readers start from these, so all that they lead to must be safe first.
fn is_pointer(path: &Path) -> bool {
    ["head", "kpm.lock", "kpm.toml"].iter().any(|name| path.ends_with(name))
}
