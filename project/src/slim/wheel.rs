//! Writing a slim wheel. Members that do not change are copied as they are stored.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::path::Path;

use kpm_format::{Digest, Error, Profile, Result, ResultExt, limits};
use kpm_library::record::{self, Changes, SLIM_FILE};
use kpm_library::zip_writer;
use kpm_store::atomic::Staged;
use zip::ZipArchive;
use zip::write::SimpleFileOptions;

use super::file::SlimFile;
use super::{Job, Slimmed, check_not_the_original};
use crate::inputs::{Contents, Cursor};

pub(super) fn slim(
    path: &Path,
    jobs: &[Job<'_>],
    profiles: &[Profile],
    folder: Option<&Path>,
    scratch: &Path,
) -> Result<Slimmed> {
    let wheel = Contents::open(path)?;
    let not_a_wheel = || {
        Error::new(format!("`{}` is an archive, and no wheel", path.display()))
            .with_hint("unpack it, and slim the folder")
    };
    let mut archive = ZipArchive::new(Cursor::new(&wheel)).map_err(|_| not_a_wheel())?;
    let names =
        (0..archive.len()).map(|index| Ok(archive.by_index_raw(index)?.name()?.into_owned()));
    let names = names.collect::<zip::result::ZipResult<Vec<_>>>().map_err(Error::new)?;
    let is_record = |name: &&String| record::folder_of_record(name).is_some();
    let record = names.iter().find(is_record).ok_or_else(not_a_wheel)?;
    let output = folder.map(|folder| folder.join(path.file_name().unwrap_or_default()));
    output.as_ref().map(|output| check_not_the_original(path, output)).transpose()?;

    let rows = read_record(&mut archive, record);
    let rows = rows.context(|| format!("cannot slim `{}`", path.display()))?;
    let staged = output.as_deref().map(Staged::new).transpose()?;
    let mut writer = staged.as_ref().map(|it| zip_writer(it.file()));
    let slim_file = format!("{}{SLIM_FILE}", record.trim_end_matches("RECORD"));
    let (mut changes, mut libraries) = (Changes::new(), Vec::new());
    let jobs = jobs.iter().filter(|job| !job.library.is_loose);
    let jobs: HashMap<_, _> = jobs.map(|job| (&*job.library.short_path, job)).collect();
    let mut write = || -> io::Result<()> {
        // A signature of `RECORD`, such as `RECORD.jws`, would no longer hold.
        let is_rewritten = |name: &str| name.starts_with(record) || name == slim_file;
        for (index, name) in names.iter().enumerate().filter(|(_, name)| !is_rewritten(name)) {
            if let Some(job) = jobs.get(&**name) {
                let mut member = archive.by_index(index)?;
                let (options, mut spool) = (options_of(&member), tempfile::tempfile_in(scratch)?);
                io::copy(&mut io::BufReader::with_capacity(1 << 20, &mut member), &mut spool)?;
                let contents = Contents::map(&spool)?;
                let slim = SlimFile::new(&contents, job.way.as_ref().ok());
                let slim = slim.map_err(|error| io::Error::other(error.message))?;
                libraries.push(job.outcome(slim.removed_bytes()));
                if let Some(writer) = writer.as_mut().filter(|_| slim.removed_bytes() > 0) {
                    writer.start_file(name, options)?;
                    let digest = slim.read(|chunk| writer.write_all(chunk))?;
                    changes.insert(name.clone(), (digest, contents.len() as u64));
                    continue;
                }
            }
            if let Some(writer) = &mut writer {
                writer.raw_copy_file(archive.by_index_raw(index)?)?;
            }
        }
        let Some(mut writer) = writer.take() else { return Ok(()) };
        let member = archive.by_name(record)?;
        let kept = record::slim_file(profiles);
        changes.insert(slim_file.clone(), (Digest::of(kept.as_bytes()), kept.len() as u64));
        let rows = record::updated(&rows, std::mem::take(&mut changes), |_| false);
        let rows = rows.map_err(|error| io::Error::other(error.message))?;
        for (name, bytes) in [(&slim_file, kept.as_bytes()), (record, &rows)] {
            writer.start_file(name, options_of(&member))?;
            writer.write_all(bytes)?;
        }
        writer.finish()?.flush()
    };
    write().context(|| format!("cannot slim `{}`", path.display()))?;
    drop(writer);
    staged.map(Staged::replace).transpose()?;
    Ok(Slimmed { libraries, output })
}

fn read_record(archive: &mut ZipArchive<Cursor<'_>>, name: &str) -> Result<Vec<u8>> {
    let (member, mut rows) = (archive.by_name(name).map_err(Error::new)?, Vec::new());
    limits::RECORD_BYTES.check(member.size())?;
    member.take(limits::RECORD_BYTES.max + 1).read_to_end(&mut rows)?;
    record::check_limits(&rows)?;
    Ok(rows)
}

/// The member's own time and mode, so that the same wheel always gives the same bytes.
fn options_of<R: Read>(member: &zip::read::ZipFile<'_, R>) -> SimpleFileOptions {
    SimpleFileOptions::default()
        .last_modified_time(member.last_modified().unwrap_or_default())
        .unix_permissions(member.unix_mode().unwrap_or(0o644))
        .large_file(member.size() >= u64::from(u32::MAX))
}
