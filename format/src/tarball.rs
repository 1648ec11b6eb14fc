//! The strict subset of tar that kpm writes and reads: regular files with ustar headers.
//! Nothing is ever unpacked by its name in the file.

use std::io::{self, Read, Seek, SeekFrom, Write};

use tar::{EntryType, Header};

use crate::limits::Limit;
use crate::{Diagnostic, ErrorKind, ModuleName, ParseError, text};

const BLOCK: u64 = 512;
/// Tools pad a tar file to their record size, which is far less than this.
const TRAILER: Limit = Limit::new("bytes after the end of a tar file", 1 << 20);

/// Writes entries that depend only on their names and contents.
pub struct Writer<W: Write>(tar::Builder<W>);

impl<W: Write> Writer<W> {
    pub fn new(output: W) -> Self {
        Self(tar::Builder::new(output))
    }

    pub fn append(&mut self, name: &str, contents: &[u8]) -> io::Result<()> {
        let mut header = Header::new_ustar();
        header.set_path(name)?;
        header.set_entry_type(EntryType::Regular);
        header.set_size(contents.len() as u64);
        header.set_mode(0o644);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(0);
        header.set_cksum();
        self.0.append(&header, contents)
    }

    pub fn finish(self) -> io::Result<W> {
        self.0.into_inner()
    }
}

/// Where one file's bytes lie.
#[derive(Clone, Debug)]
pub struct Member {
    pub name: String,
    pub offset: u64,
    pub size: u64,
}

impl Member {
    /// The caller bounds `size` first.
    pub fn read(&self, input: &mut (impl Read + Seek)) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; self.size as usize];
        input.seek(SeekFrom::Start(self.offset))?;
        input.read_exact(&mut bytes)?;
        Ok(bytes)
    }
}

/// Lists the files, and checks every byte that is not part of one. Names must be safe, distinct
/// paths: kpm never uses them as paths, but someone may unpack the file with `tar`.
pub fn members(input: &mut (impl Read + Seek)) -> Result<Vec<Member>, TarError> {
    let length = input.seek(SeekFrom::End(0))?;
    let (mut members, mut names) = (Vec::new(), Vec::new());
    let mut offset = input.seek(SeekFrom::Start(0))?;
    loop {
        let damaged = |problem: &str| TarError::Damaged { offset, problem: problem.to_owned() };
        if length - offset < BLOCK {
            return Err(damaged("the file ends too soon"));
        }
        let mut header = Header::new_old();
        input.read_exact(header.as_mut_bytes())?;
        if header.as_bytes().iter().all(|byte| *byte == 0) {
            let trailer = length - offset - BLOCK;
            TRAILER.check(trailer).map_err(|limit| damaged(&limit.to_string()))?;
            if trailer < BLOCK || !is_zero(input, trailer)? {
                return Err(damaged("the end marker is cut short, or data follows it"));
            }
            ModuleName::check_distinct(names.iter())
                .and_then(|()| ModuleName::check_folders(names.iter(), names.iter()))
                .map_err(|clash| damaged(&clash))?;
            return Ok(members);
        }
        let (name, size) = describe(&header).map_err(|problem| damaged(&problem))?;
        let start = offset + BLOCK;
        let padded =
            size.checked_next_multiple_of(BLOCK).filter(|padded| *padded <= length - start);
        let padded = padded.ok_or_else(|| damaged("the file ends inside this entry"))?;
        input.seek(SeekFrom::Start(start + size))?;
        if !is_zero(input, padded - size)? {
            return Err(damaged("this entry's padding is not zero"));
        }
        members.push(Member { name: name.to_string(), offset: start, size });
        names.push(name);
        offset = start + padded;
    }
}

fn describe(header: &Header) -> Result<(ModuleName, u64), String> {
    let mut summed = header.clone();
    summed.set_cksum();
    if header.cksum().ok() != summed.cksum().ok() {
        return Err("the header's checksum is wrong".into());
    }
    let name = String::from_utf8_lossy(&header.path_bytes()).into_owned();
    if header.entry_type() != EntryType::Regular {
        return Err(format!("`{}` is not a regular file", text::excerpt(&name)));
    }
    let refuse =
        |why: ParseError| format!("`{}` is no safe name: {}", text::excerpt(&name), why.problem());
    Ok((name.parse().map_err(refuse)?, header.entry_size().map_err(|error| error.to_string())?))
}

fn is_zero(input: &mut impl Read, length: u64) -> io::Result<bool> {
    let mut bytes = vec![0; length as usize];
    input.read_exact(&mut bytes)?;
    Ok(bytes.iter().all(|byte| *byte == 0))
}

#[derive(Debug, thiserror::Error)]
pub enum TarError {
    #[error("it is damaged at byte {offset}: {problem}")]
    Damaged { offset: u64, problem: String },
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Diagnostic for TarError {
    fn kind(&self) -> ErrorKind {
        if matches!(self, Self::Io(_)) { ErrorKind::Failure } else { ErrorKind::Integrity }
    }

    fn hint(&self) -> Option<String> {
        matches!(self, Self::Damaged { .. }).then(|| "get a fresh copy of the file".into())
    }
}
