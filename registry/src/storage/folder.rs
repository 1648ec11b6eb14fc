use std::collections::BTreeSet;
use std::fmt;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use bytes::Bytes;
use jiff::Timestamp;
use kpm_format::limits;
use kpm_store::atomic::{self, Staged, folder_of};

use super::{
    FileInfo, Object, Source, Storage, blocking, is_in_layout, page_cache, pieces, within,
};
use crate::{Key, RegistryError};

const PIECE_BYTES: usize = 256 << 10;
const NO_JEKYLL: &str = ".nojekyll";

/// A repository on a local or network disk.
#[derive(Clone)]
pub struct Folder {
    dir: PathBuf,
}

impl Folder {
    pub fn new(dir: PathBuf) -> Self {
        Self { dir }
    }

    pub(crate) fn path(&self, key: &Key) -> PathBuf {
        self.dir.join(key.to_string())
    }
}

impl dyn Storage {
    /// Makes these files, or their absence, survive a power cut. Each write syncs itself, but a
    /// file that already existed may come from a writer that was killed before it synced.
    pub async fn settle(&self, keys: &[Key]) -> io::Result<()> {
        let paths = keys.iter().filter_map(|key| self.local_path(key));
        let folders: BTreeSet<_> = paths.map(|path| folder_of(&path).to_owned()).collect();
        if folders.is_empty() { Ok(()) } else { blocking(|| atomic::sync_folders(folders)).await }
    }
}

/// Removes the staged files that killed writers left in one package's folders.
fn remove_staged(package: &Path) -> io::Result<()> {
    for folder in fs_err::read_dir(package)? {
        for entry in if_present(fs_err::read_dir(folder?.path()))?.into_iter().flatten() {
            let path = entry?.path();
            if atomic::is_staged(&path) {
                if_present(atomic::remove(&path))?;
            }
        }
    }
    Ok(())
}

fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    use io::ErrorKind::{NotADirectory, NotFound};
    match result {
        Err(error) if matches!(error.kind(), NotFound | NotADirectory) => Ok(None),
        result => result.map(Some),
    }
}

fn files_under(dir: &Path, top: String) -> io::Result<Vec<FileInfo>> {
    let (mut files, mut folders) = (Vec::new(), vec![top]);
    while let Some(folder) = folders.pop() {
        for entry in if_present(fs_err::read_dir(dir.join(&folder)))?.into_iter().flatten() {
            let entry = entry?;
            let path = format!("{folder}/{}", entry.file_name().to_string_lossy());
            let path = path.trim_start_matches('/').to_owned();
            if entry.file_type()?.is_dir() {
                // Other folders, such as `lost+found`, may be unreadable.
                if is_in_layout(&path) {
                    folders.push(path);
                }
            } else if let Some(metadata) = if_present(entry.metadata())? {
                let modified = Timestamp::try_from(metadata.modified()?).unwrap_or(Timestamp::MAX);
                files.push(FileInfo { path, size: metadata.len(), modified });
            }
        }
    }
    Ok(files)
}

#[async_trait]
impl Source for Folder {
    async fn read(&self, key: &Key, limit: u64) -> Result<Option<Bytes>, RegistryError> {
        match if_present(page_cache::read(self.path(key), limit).await)? {
            Some(bytes) if bytes.len() as u64 > limit => {
                Err(RegistryError::TooLong { location: self.to_string(), key: key.clone(), limit })
            }
            found => Ok(found.map(Bytes::from)),
        }
    }

    async fn open(
        &self,
        key: &Key,
        range: Option<Range<u64>>,
    ) -> Result<Option<Object>, RegistryError> {
        let path = self.path(key);
        let opened = blocking(move || {
            let mut file = fs_err::File::open(path)?;
            let size = file.metadata()?.len();
            let Range { start, end } = within(range, size);
            file.seek(SeekFrom::Start(start))?;
            let piece_bytes = (end - start).clamp(1, PIECE_BYTES as u64) as usize;
            Ok(Object { size, stream: pieces(file.take(end - start), piece_bytes) })
        });
        Ok(if_present(opened.await)?)
    }
}

#[async_trait]
impl Storage for Folder {
    async fn create(&self, key: &Key, contents: Bytes) -> Result<bool, RegistryError> {
        let path = self.path(key);
        Ok(blocking(move || Staged::new(&path)?.with_contents(&contents)?.create()).await?)
    }

    async fn replace(&self, key: &Key, contents: Bytes) -> Result<(), RegistryError> {
        // GitHub Pages leaves out `_index` unless it finds this file.
        if *key == Key::Head && !self.dir.join(NO_JEKYLL).exists() {
            self.replace_path(NO_JEKYLL, Bytes::new()).await?;
        }
        self.replace_path(&key.to_string(), contents).await
    }

    async fn replace_from_file(&self, key: &Key, file: &Path) -> Result<(), RegistryError> {
        let (path, file) = (self.path(key), file.to_owned());
        let copy = move || {
            let (mut file, mut staged) = (fs_err::File::open(file)?, Staged::new(&path)?);
            io::copy(&mut io::BufReader::with_capacity(PIECE_BYTES, &mut file), &mut staged)?;
            staged.replace()
        };
        Ok(blocking(copy).await?)
    }

    async fn delete(&self, key: &Key) -> Result<(), RegistryError> {
        let (path, is_release) = (self.path(key), matches!(key, Key::Release(..)));
        let delete = move || {
            // Not even a partial copy of a purged or pruned release's blobs may stay.
            if is_release {
                remove_staged(folder_of(folder_of(&path)))?;
            }
            atomic::remove(&path)
        };
        if_present(blocking(delete).await)?;
        Ok(())
    }

    async fn list(&self, folder: &str) -> Result<Vec<FileInfo>, RegistryError> {
        let (dir, folder) = (self.dir.clone(), folder.to_owned());
        Ok(blocking(move || files_under(&dir, folder)).await?)
    }

    async fn read_path(&self, path: &str) -> Result<Option<Bytes>, RegistryError> {
        let read = page_cache::read(self.dir.join(path), limits::METADATA_BYTES.max).await;
        Ok(if_present(read)?.map(Bytes::from))
    }

    async fn replace_path(&self, path: &str, contents: Bytes) -> Result<(), RegistryError> {
        let path = self.dir.join(path);
        Ok(blocking(move || atomic::write(&path, &contents)).await?)
    }

    async fn delete_path(&self, path: &str) -> Result<(), RegistryError> {
        let path = self.dir.join(path);
        if_present(blocking(move || fs_err::remove_file(path)).await)?;
        Ok(())
    }

    fn local_path(&self, key: &Key) -> Option<PathBuf> {
        Some(self.path(key))
    }
}

impl fmt::Display for Folder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.dir.display().fmt(f)
    }
}
