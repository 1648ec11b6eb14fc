//! A wheel's or a folder's files, copied into one scratch file so that they cannot change.

use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use indicatif::ProgressBar;
use kpm_format::library::{Link, Tree, check_path};
use kpm_format::{Digest, Error, Hasher, Result, ResultExt, limits, text};
use kpm_project::Context;
use kpm_project::inputs::{Contents, Cursor, check_zip_members};
use rayon::prelude::*;
use zip::ZipArchive;

use super::wheel::About;

const CHUNK_BYTES: u64 = 1 << 20;

pub(super) struct Source {
    pub(super) name: String,
    pub(super) wheel: Option<About>,
    /// By path.
    pub(super) members: Vec<Member>,
    pub(super) links: Vec<Link>,
    pub(super) empty_folders: Vec<String>,
    pub(super) contents: Contents,
}

pub(super) struct Member {
    pub(super) path: String,
    pub(super) executable: bool,
    pub(super) digest: Digest,
    place: Range<usize>,
}

/// A file before it is copied. `handle` is whatever opens it.
struct Listed<T> {
    path: String,
    size: u64,
    executable: bool,
    handle: T,
}

pub(super) fn name_of(path: &Path) -> String {
    let named = path
        .file_name()
        .map(Into::into)
        .or_else(|| Some(path.canonicalize().ok()?.file_name()?.to_owned()));
    named.map_or("build".into(), |name| name.to_string_lossy().into_owned())
}

fn unsafe_place(problem: String) -> Error {
    Error::new(problem)
        .with_hint("every file must lie inside it, and every link must be relative and lead there")
}

impl Source {
    pub(super) fn read(cx: &Context, path: &Path, scratch: &Path) -> Result<Self> {
        let copier = Copier {
            bar: cx.progress("Reading", 0),
            file: Mutex::new(tempfile::tempfile_in(scratch)?),
        };
        if path.is_dir() { Self::of_folder(path, copier) } else { Self::of_wheel(path, copier) }
    }

    pub(super) fn bytes(&self, member: &Member) -> &[u8] {
        &self.contents[member.place.clone()]
    }

    fn of_wheel(path: &Path, copier: Copier) -> Result<Self> {
        let wheel = Contents::map(fs_err::File::open(path)?.file())?;
        let damaged = |error| {
            Error::new(format!("it cannot be read as a wheel: {error}"))
                .with_hint("build or download it again")
        };
        check_zip_members(&wheel)
            .map_err(|limit| Error::from(limit).with_hint("split it into several wheels"))?;
        let mut archive = ZipArchive::new(Cursor::new(&wheel)).map_err(damaged)?;
        limits::FILES.check(archive.len() as u64)?;
        if archive.has_overlapping_files().map_err(damaged)? {
            return Err(Error::new("its members overlap"));
        }
        let mut listed = Vec::new();
        for index in 0..archive.len() {
            let mut member = archive.by_index(index).map_err(damaged)?;
            let path = member.name().map_err(damaged)?.into_owned();
            check_path(path.trim_end_matches('/')).map_err(unsafe_place)?;
            // Installers write a link as a file, but other tools that unpack a wheel do not.
            if member.is_symlink() {
                let mut target = String::new();
                member.by_ref().take(CHUNK_BYTES).read_to_string(&mut target)?;
                Link { path: path.clone(), target }.check().map_err(unsafe_place)?;
            }
            let executable = member.unix_mode().is_some_and(|mode| mode & 0o111 != 0);
            listed.extend((!member.is_dir()).then(|| Listed {
                path,
                size: member.size(),
                executable,
                handle: index,
            }));
        }
        let (digest, copied) = rayon::join(
            || Digest::of_reader(Cursor::new(&wheel)),
            || {
                copier.copy(listed, &[], &[], |index, take| {
                    take(&mut archive.clone().by_index(*index)?)
                })
            },
        );
        let ((members, contents), name) = (copied?, name_of(path));
        let member =
            |path: &str| Some(&contents[members.iter().find(|it| it.path == path)?.place.clone()]);
        let paths = members.iter().map(|member| &*member.path);
        let wheel = Some(About::read(&name, (digest?, wheel.len() as u64), paths, member)?);
        Ok(Self { name, wheel, members, links: Vec::new(), empty_folders: Vec::new(), contents })
    }

    fn of_folder(top: &Path, copier: Copier) -> Result<Self> {
        let (mut listed, mut links, mut empty_folders) = (Vec::new(), Vec::new(), Vec::new());
        let portable = |path: &Path| match path.to_str() {
            Some(path) => Ok(path.replace(std::path::MAIN_SEPARATOR, "/")),
            None => Err(Error::new(format!("`{}` is not valid Unicode", path.display()))),
        };
        for (count, entry) in (1..).zip(walkdir::WalkDir::new(top).min_depth(1).sort_by_file_name())
        {
            limits::FILES.check(count)?;
            let entry = entry.map_err(Error::new)?;
            let path = portable(entry.path().strip_prefix(top).unwrap_or(entry.path()))?;
            let metadata = entry.metadata().map_err(Error::new)?;
            if metadata.is_symlink() {
                links.push(Link { path, target: portable(&fs_err::read_link(entry.path())?)? });
            } else if metadata.is_dir() {
                empty_folders
                    .extend(fs_err::read_dir(entry.path())?.next().is_none().then_some(path));
            } else if metadata.is_file() {
                let (size, executable) = (metadata.len(), is_executable(&metadata));
                listed.push(Listed { path, size, executable, handle: entry.into_path() });
            } else {
                return Err(Error::new(format!(
                    "`{}` is neither a file, a folder nor a link",
                    text::excerpt(&path)
                )));
            }
        }
        if listed.is_empty() {
            return Err(Error::new("it holds no file"));
        }
        let (members, contents) = copier.copy(listed, &empty_folders, &links, |path, take| {
            take(&mut fs_err::File::open(path)?)
        })?;
        Ok(Self { name: name_of(top), wheel: None, members, links, empty_folders, contents })
    }
}

type Take<'a> = &'a dyn Fn(&mut dyn Read) -> io::Result<Digest>;

struct Copier {
    file: Mutex<std::fs::File>,
    bar: ProgressBar,
}

impl Copier {
    fn copy<T: Sync>(
        self,
        mut listed: Vec<Listed<T>>,
        folders: &[String],
        links: &[Link],
        open: impl Fn(&T, Take<'_>) -> io::Result<Digest> + Sync,
    ) -> Result<(Vec<Member>, Contents)> {
        listed.sort_by(|a, b| a.path.cmp(&b.path));
        let paths = listed.iter().map(|it| &it.path).chain(folders).map(String::as_str);
        Tree::check_places(paths, links).map_err(unsafe_place)?;
        let total = listed.iter().fold(0, |sum, it| it.size.saturating_add(sum));
        limits::PACKAGE_BYTES.check(total)?;
        self.bar.set_length(total);
        let starts = listed.iter().scan(0, |at, it| Some(std::mem::replace(at, *at + it.size)));
        let mut jobs: Vec<_> = starts.zip(&listed).collect();
        // One member is often half of all the bytes, and cannot be split between threads.
        jobs.sort_by_key(|(_, it)| std::cmp::Reverse(it.size));
        let copied = jobs.into_iter().par_bridge().map(
            |(start, Listed { path, size, executable, handle })| {
                let digest = open(handle, &|from| self.write(from, start..start + size));
                let digest = digest.context(|| format!("cannot read `{}`", text::excerpt(path)))?;
                Ok(Member {
                    path: path.clone(),
                    executable: *executable,
                    digest,
                    place: start as usize..(start + size) as usize,
                })
            },
        );
        let mut members = copied.collect::<Result<Vec<_>>>()?;
        members.sort_by(|a, b| a.path.cmp(&b.path));
        Ok((
            members,
            Contents::map(&self.file.into_inner().unwrap_or_else(PoisonError::into_inner))?,
        ))
    }

    fn write(&self, from: &mut dyn Read, place: Range<u64>) -> io::Result<Digest> {
        let (mut hasher, mut at) = (Hasher::default(), place.start);
        let mut chunk = Vec::with_capacity(CHUNK_BYTES.min(place.end - at) as usize);
        // Reading past the end is what checks a zip member's CRC.
        while from.take(CHUNK_BYTES).read_to_end(&mut chunk)? > 0
            && at + chunk.len() as u64 <= place.end
        {
            hasher.update(&chunk);
            let mut file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
            file.seek(SeekFrom::Start(at))?;
            file.write_all(&chunk)?;
            self.bar.inc(chunk.len() as u64);
            at += chunk.len() as u64;
            chunk.clear();
        }
        match at == place.end && chunk.is_empty() {
            true => Ok(hasher.finish()),
            false => Err(io::Error::other("it does not have its stated size")),
        }
    }
}

#[cfg(unix)]
fn is_executable(file: &std::fs::Metadata) -> bool {
    std::os::unix::fs::PermissionsExt::mode(&file.permissions()) & 0o111 != 0
}

#[cfg(not(unix))]
fn is_executable(_: &std::fs::Metadata) -> bool {
    false
}
