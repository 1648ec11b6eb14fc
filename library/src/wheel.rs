//! Making a valid wheel of unpacked files.

use std::io::{self, BufReader, Seek, Write};
use std::path::Path;

use kpm_format::{Digest, Error, Profile, Result, limits};
use zip::write::SimpleFileOptions;
use zip::{DateTime, System, ZipArchive};

use crate::record::{self, SLIM_FILE};
use crate::{Unpacked, Written, zip_writer};

const COMMENT: &str = "Written by kpm";
/// Deflate can make a member a little larger, so this is short of 4 GiB.
const ZIP64_FROM: u64 = 4_000_000_000;

impl Unpacked {
    /// The name of a wheel's `.dist-info` folder.
    pub fn dist_info(&self) -> Result<&str> {
        let found = self.files.iter().find_map(|file| record::folder_of_record(&file.path));
        found.ok_or_else(|| Error::new("the wheel has no `RECORD`"))
    }

    pub(crate) fn record_profiles(&mut self, profiles: &[Profile]) -> Result<()> {
        self.add_to_dist_info(SLIM_FILE, record::slim_file(profiles).as_bytes())
    }

    /// Adds a file to a wheel, and makes `RECORD` true of every file.
    pub fn add_to_dist_info(&mut self, name: &str, contents: &[u8]) -> Result<()> {
        let [added, record] =
            [name, "RECORD"].map(|it| Ok::<_, Error>(format!("{}/{it}", self.dist_info()?)));
        let (added, record) = (added?, record?);
        self.replace(&added, contents)?;
        // A signature of `RECORD`, such as `RECORD.jws`, would no longer hold.
        for signature in self.files.extract_if(.., |it| it.path.starts_with(&format!("{record}.")))
        {
            fs_err::remove_file(self.folder.join(signature.path))?;
        }
        let others = self.files.iter().filter(|file| file.path != record);
        let changes: record::Changes =
            others.map(|it| (it.path.clone(), (it.digest, it.size))).collect();
        let is_gone = |path: &str| path != record && !changes.contains_key(path);
        let path = self.folder.join(&record);
        limits::RECORD_BYTES.check(fs_err::metadata(&path)?.len())?;
        let rows = record::updated(&fs_err::read(path)?, changes.clone(), is_gone)?;
        Ok(self.replace(&record, &rows)?)
    }

    fn replace(&mut self, path: &str, contents: &[u8]) -> io::Result<()> {
        let mut file = fs_err::File::create(self.folder.join(path))?;
        file.write_all(contents)?;
        self.files.retain(|file| file.path != path);
        let (size, digest) = (contents.len() as u64, Digest::of(contents));
        self.files.push(Written {
            path: path.into(),
            size,
            digest,
            executable: false,
            is_slimmed: false,
        });
        file.file().set_modified(self.modified)
    }

    /// The same files always give the same bytes, since people lock a wheel by its hash.
    pub fn write_wheel(&self, output: impl Write + Seek) -> Result<()> {
        let dist_info = format!("{}/", self.dist_info()?);
        let mut files: Vec<_> = self.files.iter().collect();
        files.sort_by_key(|it| {
            (it.path.strip_prefix(&dist_info).map(|it| it == "RECORD"), &it.path)
        });
        let write = || -> io::Result<()> {
            let mut writer = zip_writer(output);
            writer.set_comment(COMMENT)?;
            for Written { path, size, executable, .. } in files {
                let options = SimpleFileOptions::default()
                    .compression_level(Some(6))
                    .last_modified_time(DateTime::default())
                    .system(System::Unix)
                    .unix_permissions(if *executable { 0o755 } else { 0o644 })
                    .large_file(*size >= ZIP64_FROM);
                writer.start_file(path, options)?;
                let file = fs_err::File::open(self.folder.join(path))?;
                io::copy(&mut BufReader::with_capacity(1 << 20, file), &mut writer)?;
            }
            writer.finish()?.flush()
        };
        Ok(write()?)
    }
}

pub fn is_written_by_kpm(wheel: &Path) -> bool {
    let archive = std::fs::File::open(wheel).ok().and_then(|file| ZipArchive::new(file).ok());
    archive.is_some_and(|archive| archive.comment() == COMMENT.as_bytes())
}
