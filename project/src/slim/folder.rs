//! Slimming an environment in place.
//!
//! A distribution's profiles are recorded first, then its files are replaced, then its `RECORD`.
//! Each step is a rename, and running again repeats whichever did not happen.

use std::path::Path;

use kpm_format::{Digest, Profile, Result, ResultExt, limits};
use kpm_library::record::{self, Changes, SLIM_FILE};
use kpm_store::atomic;
use kpm_store::files::{is_file, read_within};
use rayon::prelude::*;

use super::file::SlimFile;
use super::{Job, Outcome};
use crate::Context;
use crate::inputs::Contents;

pub(super) fn slim(
    cx: &Context,
    folder: &Path,
    mut jobs: Vec<Job<'_>>,
    profiles: &[Profile],
    dry_run: bool,
) -> Result<Vec<Outcome>> {
    let top = fs_err::canonicalize(folder)?;
    for job in &mut jobs {
        if let Some(reason) = reason_to_leave(job, &top)? {
            job.way = Err(reason);
        }
    }
    let progress = cx.progress("Slimming", 0);
    let mut outcomes = Vec::new();
    for jobs in jobs.chunk_by(|a, b| a.library.distribution == b.library.distribution) {
        let open = |job: &Job<'_>| Contents::open(job.library.path.as_ref());
        let (wanted, left): (Vec<_>, Vec<_>) = jobs.iter().partition(|job| job.way.is_ok());
        let contents = wanted.iter().map(|job| open(job)).collect::<Result<Vec<_>>>()?;
        let files = wanted.par_iter().zip(&contents).map(|(job, contents)| {
            let file = SlimFile::new(contents, job.way.as_ref().ok());
            Ok((
                *job,
                file.context(|| format!("cannot slim `{}`", job.library.path))?,
                contents.len(),
            ))
        });
        let files = files.collect::<Result<Vec<_>>>()?;
        let bytes = files.iter().map(|(.., size)| *size as u64).sum();
        progress.inc_length(bytes);
        if !dry_run {
            replace(&files, profiles)?;
        }
        progress.inc(bytes);
        outcomes.extend(files.iter().map(|(job, file, _)| job.outcome(file.removed_bytes())));
        outcomes.extend(left.iter().map(|job| job.outcome(0)));
    }
    Ok(outcomes)
}

fn reason_to_leave(job: &Job<'_>, top: &Path) -> Result<Option<&'static str>> {
    let (library, path) = (job.library, Path::new(&job.library.path));
    Ok(if library.distribution.as_ref().is_some_and(|it| it.is_proprietary) {
        Some("its licence is proprietary")
    } else if library.is_loose {
        Some("kernel files, which the library may read itself")
    } else if !is_file(path)? {
        Some("inside an archive")
    } else {
        let is_inside = fs_err::canonicalize(atomic::folder_of(path))?.starts_with(top);
        (!is_inside).then_some("reached through a link to another folder")
    })
}

/// `files` are those of one distribution, or of none.
fn replace(files: &[(&Job<'_>, SlimFile<'_>, usize)], profiles: &[Profile]) -> Result<()> {
    let distribution = files.first().and_then(|(job, ..)| job.library.distribution.as_ref());
    let python = distribution.and_then(|it| Some((it, it.dist_info.as_ref()?)));
    let was_begun = python.is_some_and(|(it, _)| !it.slimmed_for.is_empty());
    if !was_begun && files.iter().all(|(_, file, _)| file.removed_bytes() == 0) {
        return Ok(());
    }
    let mut changes = Changes::new();
    if let Some((distribution, dist_info)) = python {
        let (name, text) = (format!("{dist_info}/{SLIM_FILE}"), record::slim_file(profiles));
        write_if_changed(&Path::new(&distribution.place).join(&name), text.as_bytes())?;
        changes.insert(name, (Digest::of(text.as_bytes()), text.len() as u64));
    }
    let folders = files.iter().map(|(job, ..)| atomic::folder_of(job.library.path.as_ref()));
    folders.clone().for_each(remove_staged);
    let written = files.par_iter().map(|(job, file, size)| {
        let path = Path::new(&job.library.path);
        let digest = match file.removed_bytes() {
            1.. => file.save(path, &fs_err::metadata(path)?)?,
            // A run that was killed may have replaced it, and not its row.
            0 if job.library.looks_slimmed && python.is_some() => file.read(|_| Ok(()))?,
            0 => return Ok(None),
        };
        Ok(Some((job.library.short_path.clone(), (digest, *size as u64))))
    });
    let written = written.collect::<Result<Vec<_>>>()?;
    // A run that was killed may not have synced what it renamed.
    atomic::sync_folders(folders)?;
    let Some((distribution, dist_info)) = python else { return Ok(()) };
    changes.extend(written.into_iter().flatten());
    let path = Path::new(&distribution.place).join(dist_info).join("RECORD");
    let updated = record::updated(&read_within(&path, limits::RECORD_BYTES)?, changes, |_| false);
    write_if_changed(&path, &updated.context(|| format!("cannot update `{}`", path.display()))?)
}

fn write_if_changed(path: &Path, contents: &[u8]) -> Result<()> {
    remove_staged(atomic::folder_of(path));
    if std::fs::read(path).is_ok_and(|old| old == contents) {
        return Ok(atomic::sync_folders([atomic::folder_of(path)])?);
    }
    Ok(atomic::write(path, contents)?)
}

/// What a killed run left would otherwise stay for ever, and can be large.
fn remove_staged(folder: &Path) {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    for path in entries.map(|entry| entry.path()).filter(|path| atomic::is_staged(path)) {
        let _ = std::fs::remove_file(path);
    }
}
