//! Garbage collection of what no known project uses. It takes no lock, so installs keep running.
//!
//! Files are first moved to this run's trash folder, where loading still finds them. Only those
//! that are still unused on a second check are deleted. A disk too full for that folder is also too
//! full for an install's claim, so there the first files are deleted in place.

use std::cmp::Reverse;
use std::io;
use std::path::{Path, PathBuf};

use kpm_format::Result;

use super::builds::remove_empty_folders;
use super::usage::{Usage, is_gone, projects};
use super::{StoreWriter, files_under, is_stale, named_by_digest, size_of, unless_gone};
use crate::atomic::{create_folders, folder_of, is_staged};

pub struct Summary {
    pub location: String,
    pub bytes: u64,
    pub projects: Vec<String>,
}

#[derive(Default)]
pub struct Collected {
    pub files: usize,
    pub bytes: u64,
    /// Why some project's needs are unknown, in which case everything was kept.
    pub unreadable: Vec<kpm_format::Error>,
}

impl Collected {
    fn add(&mut self, file: &Path) {
        self.files += 1;
        self.bytes += size_of(file);
    }

    fn remove(&mut self, file: &Path) -> io::Result<()> {
        let bytes = size_of(file);
        if unless_busy(fs_err::remove_file(file).map(|()| true))? {
            self.files += 1;
            self.bytes += bytes;
        }
        Ok(())
    }
}

impl StoreWriter {
    pub fn summary(&self) -> Result<Summary> {
        let known = projects(&self.store)?.into_iter().filter_map(|(_, folder)| folder);
        let mut projects: Vec<_> = known
            .filter(|folder| !is_gone(folder))
            .map(|folder| folder.display().to_string())
            .collect();
        projects.sort();
        Ok(Summary {
            location: folder_of(self.store.dir()).display().to_string(),
            bytes: files_under(self.store.dir())?.iter().map(|file| size_of(file)).sum(),
            projects,
        })
    }

    pub fn collect(&self, dry_run: bool) -> Result<Collected> {
        let is_undone = dry_run || unless_full(self.undo_other_collections())?.is_some();
        let usage = Usage::read(&self.store)?;
        let mut unused = self.collectable()?;
        unused.retain(|file| !usage.keeps(file));

        let mut collected = Collected { unreadable: usage.unreadable, ..Collected::default() };
        for file in self.leftovers()? {
            match dry_run {
                true => collected.add(&file),
                false => collected.remove(&file)?,
            }
        }
        if dry_run {
            unused.iter().for_each(|file| collected.add(file));
        } else {
            unused.sort_by_cached_key(|file| Reverse(size_of(file)));
            self.remove_if_still_unused(&unused, &mut collected)?;
            let builds = named_by_digest(&self.store.builds_folder())?.into_iter().map(|it| it.1);
            let usage = Usage::read(&self.store)?;
            builds.filter(|it| !usage.keeps(it)).for_each(|it| remove_empty_folders(&it));
        }
        if !is_undone {
            self.undo_other_collections()?;
        }
        Ok(collected)
    }

    fn collectable(&self) -> Result<Vec<PathBuf>> {
        let store = &self.store;
        let mut files = self.compiled_files()?;
        files.extend(files_under(&store.files_folder())?);
        files.extend(files_under(&store.builds_folder())?);
        for folder in [
            store.blobs_folder(),
            store.copies_folder(),
            store.releases_folder(),
            store.projects_folder(),
            store.views_folder(),
        ] {
            files.extend(named_by_digest(&folder)?.into_iter().map(|(_, path)| path));
        }
        Ok(files)
    }

    /// What killed processes left.
    fn leftovers(&self) -> Result<Vec<PathBuf>> {
        let is_temporary = |file: &Path| {
            file.ancestors().take_while(|it| *it != self.store.dir()).any(is_staged)
                || file.starts_with(self.store.claims_folder())
        };
        let mut files = files_under(self.store.dir())?;
        files.retain(|file| is_temporary(file) && is_stale(file));
        Ok(files)
    }

    fn remove_if_still_unused(
        &self,
        mut files: &[PathBuf],
        collected: &mut Collected,
    ) -> Result<()> {
        // Delete only enough in place to make room. Batches double, as each rereads the projects.
        let mut in_place: usize = 1;
        while !files.is_empty() {
            let mut done = self.remove_through_trash(files, collected)?;
            if done == 0 {
                (done, in_place) = (in_place.min(files.len()), in_place.saturating_mul(2));
                let usage = Usage::read(&self.store)?;
                let mut unused = files[..done].iter().filter(|file| !usage.keeps(file));
                unused.try_for_each(|file| collected.remove(file))?;
            }
            files = &files[done..];
        }
        Ok(())
    }

    /// Returns how many of the files there was room to move to the trash.
    fn remove_through_trash(&self, files: &[PathBuf], collected: &mut Collected) -> Result<usize> {
        let parent = self.store.trash_folder();
        let made = create_folders(&parent).and_then(|()| tempfile::tempdir_in(&parent));
        // Never deleted on drop: after an error it may hold files that are in use.
        let Some(trash) = unless_full(made)?.map(tempfile::TempDir::keep) else { return Ok(0) };
        // Give the trash the store's permissions, so that the same users can load from it.
        fs_err::set_permissions(&trash, fs_err::metadata(self.store.dir())?.permissions())?;
        let aside = |file: &Path| trash.join(self.store.relative(file));
        let mut moved = 0;
        while let Some(file) = files.get(moved)
            && unless_full(move_file(file, &aside(file)))?.is_some()
        {
            moved += 1;
        }
        let usage = Usage::read(&self.store)?;
        for file in &files[..moved] {
            if usage.keeps(file) {
                move_file(&aside(file), file)?;
            } else {
                collected.remove(&aside(file))?;
            }
        }
        unless_busy(fs_err::remove_dir_all(trash))?;
        Ok(moved)
    }

    /// Putting a file back is always safe, whether that run was killed or is still going.
    fn undo_other_collections(&self) -> io::Result<()> {
        for trash in self.store.trashes() {
            for file in files_under(&trash)? {
                let relative = file.strip_prefix(&trash).unwrap_or(&file);
                move_file(&file, &self.store.dir().join(relative))?;
            }
            if is_stale(&trash) {
                unless_busy(fs_err::remove_dir_all(trash))?;
            }
        }
        Ok(())
    }
}

fn move_file(from: &Path, to: &Path) -> io::Result<()> {
    create_folders(folder_of(to))?;
    unless_busy(fs_err::rename(from, to))
}

/// `None` if the disk had no room.
fn unless_full<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    use io::ErrorKind::{QuotaExceeded, StorageFull};
    match outcome {
        Err(error) if matches!(error.kind(), StorageFull | QuotaExceeded) => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// NFS keeps a file that is open elsewhere, and its folder. The next collection removes them.
fn unless_busy<T: Default>(outcome: io::Result<T>) -> io::Result<T> {
    use io::ErrorKind::{DirectoryNotEmpty, ResourceBusy};
    match outcome {
        Err(error) if matches!(error.kind(), ResourceBusy | DirectoryNotEmpty) => Ok(T::default()),
        outcome => unless_gone(outcome),
    }
}
