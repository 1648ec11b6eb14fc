//! The members of wheels, conda and Debian packages, and zip and tar files.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::io::{self, Read, Write};

use kpm_binary::library::FileKind;
use kpm_format::{Error, Result, ResultExt, limits, text};
use kpm_library::record::SLIM_FILE;
use object::read::archive::ArchiveFile;
use rayon::prelude::*;
use zip::ZipArchive;

use super::bounds::{HELD_BYTES, MEMBERS, NAME_BYTES, TarMeter, check_zip_members, xz};
use super::distribution::SLIM_FILE_BYTES;
use super::{Contents, Cursor, Distribution, Input, Origin, Reader, Visited, Visitor};

const TAR_MAGIC_AT: usize = 257;

#[derive(Clone, Copy)]
pub(super) enum Archive {
    Zip,
    Debian,
    /// Or any other file that is compressed in the same way.
    Tar,
}

/// Whether its name says that it is installed as a whole.
pub(super) fn is_package(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    [".whl", ".conda", ".deb"].iter().any(|extension| name.ends_with(extension))
}

impl Archive {
    pub(super) fn of(start: &[u8]) -> Option<Self> {
        if start.starts_with(b"PK\x03\x04") {
            Some(Self::Zip)
        } else if start.starts_with(b"!<arch>\ndebian-binary") {
            Some(Self::Debian)
        } else {
            (is_tar(start) || Compression::of(start).is_some()).then_some(Self::Tar)
        }
    }

    /// `None` for a zstd file that holds no tar archive, since it may hold a GPU binary.
    pub(super) fn visit<T: Send>(
        self,
        reader: &Reader<'_>,
        bytes: &Contents,
        shown: &str,
        visitor: Visitor<'_, T>,
    ) -> Result<Option<Visited<T>>> {
        let distribution = Distribution::of_archive(shown);
        let members = Members { reader, distribution, visitor };
        Ok(Some(match self {
            Self::Zip => members.of_zip(bytes)?,
            Self::Debian => members.of_tar(debian_data(bytes)?)?,
            Self::Tar => {
                let mut start = Vec::new();
                decompressed(&bytes[..])?
                    .take(512)
                    .read_to_end(&mut start)
                    .map_err(damaged("compressed"))?;
                if !is_tar(&start) {
                    return Ok(None);
                }
                members.of_tar(Cursor::new(bytes))?
            }
        }))
    }
}

fn is_tar(start: &[u8]) -> bool {
    start.get(TAR_MAGIC_AT..).is_some_and(|magic| magic.starts_with(b"ustar"))
}

enum Compression {
    Gzip,
    Bzip2,
    Xz,
    Zstd,
}

impl Compression {
    fn of(start: &[u8]) -> Option<Self> {
        match start {
            [0x1f, 0x8b, ..] => Some(Self::Gzip),
            [b'B', b'Z', b'h', b'1'..=b'9', ..] => Some(Self::Bzip2),
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Some(Self::Xz),
            [0x28, 0xb5, 0x2f, 0xfd, ..] => Some(Self::Zstd),
            _ => None,
        }
    }
}

fn decompressed<'a>(stream: impl Read + 'a) -> Result<Box<dyn Read + 'a>> {
    let mut stream = io::BufReader::new(stream);
    Ok(match Compression::of(io::BufRead::fill_buf(&mut stream)?) {
        Some(Compression::Gzip) => Box::new(flate2::bufread::MultiGzDecoder::new(stream)),
        Some(Compression::Bzip2) => Box::new(bzip2::bufread::MultiBzDecoder::new(stream)),
        Some(Compression::Xz) => Box::new(xz(stream)),
        Some(Compression::Zstd) => Box::new(zstd::Decoder::with_buffer(stream)?),
        None => Box::new(stream),
    })
}

fn debian_data(bytes: &[u8]) -> Result<&[u8]> {
    for member in ArchiveFile::parse(bytes).map_err(damaged("Debian"))?.members() {
        let member = member.map_err(damaged("Debian"))?;
        if member.name().starts_with(b"data.tar") {
            return member.data(bytes).map_err(damaged("Debian"));
        }
    }
    Err(damaged("Debian")("it has no `data.tar`"))
}

fn damaged<E: Display>(kind: &'static str) -> impl Fn(E) -> Error {
    move |problem| {
        Error::new(format!("the {kind} archive cannot be read: {problem}"))
            .with_hint("download it again, or unpack it and name the libraries")
    }
}

struct Members<'a, T> {
    reader: &'a Reader<'a>,
    distribution: Distribution,
    visitor: Visitor<'a, T>,
}

impl<T: Send> Members<'_, T> {
    fn of_zip(mut self, bytes: &Contents) -> Result<Visited<T>> {
        check_zip_members(bytes)?;
        let mut archive = ZipArchive::new(Cursor::new(bytes)).map_err(damaged("zip"))?;
        MEMBERS.check(archive.len() as u64)?;
        if archive.has_overlapping_files().map_err(damaged("zip"))? {
            return Err(damaged("zip")("its members overlap"));
        }
        let (mut members, mut wheels, mut total) = (Vec::new(), BTreeSet::new(), 0_u64);
        for index in 0..archive.len() {
            let member = archive.by_index_raw(index).map_err(damaged("zip"))?;
            let name = member.name().map_err(damaged("zip"))?.into_owned();
            if name.starts_with(['/', '\\']) || name.split(['/', '\\']).any(|part| part == "..") {
                return Err(damaged("zip")(format!("`{}` lies outside it", text::excerpt(&name))));
            }
            let top = name.split('/').next().unwrap_or_default();
            wheels.extend(Distribution::of_dist_info(top, &self.distribution.place));
            if member.is_file() && member.size() > 0 {
                total = total.saturating_add(member.size());
                members.push((index, name));
            }
        }
        limits::PACKAGE_BYTES.check(total)?;
        // A zipped environment has several, and is no wheel.
        if let Some(wheel) = wheels.pop_first().filter(|_| wheels.is_empty()) {
            self.distribution = wheel;
        }
        let slim_file = self.distribution.dist_info.as_ref().map(|it| format!("{it}/{SLIM_FILE}"));
        if let Some(Ok(member)) = slim_file.map(|name| archive.by_name(&name)) {
            SLIM_FILE_BYTES.check(member.size())?;
            let mut profiles = Vec::new();
            member.take(SLIM_FILE_BYTES.max).read_to_end(&mut profiles)?;
            self.distribution.read_slim_file(&profiles);
        }
        let is_conda_payload = |name: &str| name.starts_with("pkg-") && name.ends_with(".tar.zst");
        if let Some((index, name)) = members.iter().find(|(_, name)| is_conda_payload(name)) {
            let place = self.distribution.place;
            self.distribution = Distribution { place, ..Distribution::of_archive(&name[4..]) };
            return self.of_tar(archive.by_index(*index).map_err(damaged("zip"))?);
        }
        let each = members.par_iter().with_max_len(1).map(|(index, name)| {
            let mut archive = archive.clone();
            let member = archive.by_index(*index).map_err(damaged("zip"));
            let visited = member.and_then(|member| self.member(name, member.size(), member));
            visited.unwrap_or_else(|error| Visited::failing(&self.shown(name), error))
        });
        Ok(each.reduce(Visited::nothing, Visited::and))
    }

    /// Damage ends a tar archive, and leaves the members before it.
    fn of_tar(&self, stream: impl Read) -> Result<Visited<T>> {
        let mut visited = Visited::nothing();
        let read = || -> Result<()> {
            let (meter, mut total) = (TarMeter::default(), 0_u64);
            let mut archive = tar::Archive::new(meter.wrap(decompressed(stream)?));
            for (count, member) in (1..).zip(archive.entries()?) {
                let member = member.map_err(damaged("tar"))?;
                MEMBERS.check(count)?;
                // A sparse member's size counts its holes.
                let is_sparse = member.header().entry_type().is_gnu_sparse();
                meter.expect(if is_sparse { member.header().entry_size()? } else { member.size() });
                total = total.saturating_add(member.size());
                limits::PACKAGE_BYTES.check(total)?;
                if member.header().entry_type().is_file() && member.size() > 0 {
                    let name = String::from_utf8_lossy(&member.path_bytes()).into_owned();
                    let next = self.member(name.trim_start_matches("./"), member.size(), member)?;
                    visited = std::mem::replace(&mut visited, Visited::nothing()).and(next);
                }
            }
            Ok(())
        };
        let failure = read().err().map(|error| (self.distribution.place.clone(), error));
        visited.unreadable.extend(failure);
        Ok(visited)
    }

    fn shown(&self, name: &str) -> String {
        format!("{}/{name}", self.distribution.place)
    }

    fn member(&self, name: &str, size: u64, mut stream: impl Read) -> Result<Visited<T>> {
        let failed = || format!("cannot unpack `{}`", text::excerpt(name));
        NAME_BYTES.check(name.len() as u64).context(failed)?;
        let mut start = Vec::new();
        stream
            .by_ref()
            .take(FileKind::START_BYTES as u64)
            .read_to_end(&mut start)
            .context(failed)?;
        if let Some(what) = self.reader.reason_to_skip(&start, name) {
            return Ok(Visited::passing_over(what));
        }
        let contents = self.unpack(size, start.chain(stream)).context(failed)?;
        let (shown, origin) = (&self.shown(name), Origin::Member(&self.distribution));
        Ok(Visited::one((self.visitor)(&Input { shown, origin, contents: &contents })))
    }

    /// Unpacks into memory or an unnamed temporary file, so a member's name is never a path.
    fn unpack(&self, size: u64, stream: impl Read) -> Result<Contents> {
        // Each byte is counted as it is unpacked, and again as it is searched.
        self.reader.progress.inc_length(2 * size);
        // Reading one byte past the end is what checks a zip member's CRC.
        let mut stream = self.reader.progress.wrap_read(stream.take(size + 1));
        let contents = match self.reader.scratch {
            Some(scratch) => {
                let mut spool =
                    io::BufWriter::with_capacity(1 << 20, tempfile::tempfile_in(scratch)?);
                io::copy(&mut stream, &mut spool)?;
                spool.flush()?;
                Contents::map(spool.get_ref())?
            }
            None => {
                HELD_BYTES.check(size)?;
                let mut bytes = Vec::new();
                bytes.try_reserve_exact(size as usize + 1).map_err(Error::new)?;
                stream.read_to_end(&mut bytes)?;
                Contents::Held(bytes)
            }
        };
        if contents.len() as u64 != size {
            return Err(
                Error::new("it does not have its stated size").with_hint("download it again")
            );
        }
        Ok(contents)
    }
}
