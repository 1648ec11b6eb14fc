//! The limits on archives, whose readers would otherwise take whatever an archive asks for.

use std::cell::Cell;
use std::io::{self, Read};

use kpm_format::limits::{self, Limit, LimitError};
use lzma_rust2::XzReader;
use memchr::memmem;

const UNPACK: &str = "unpack it, and name the folder or the libraries";

pub(super) const MEMBERS: Limit =
    Limit::new("members in an archive", limits::FILES.max).with_hint(UNPACK);
pub(super) const NAME_BYTES: Limit = Limit::new("bytes in a member's name", 4096).with_hint(UNPACK);
pub(super) const HELD_BYTES: Limit =
    Limit::new("bytes in a member that is read into memory", 8 << 30).with_hint(UNPACK);
const HEADER_BYTES: Limit = Limit::new("bytes in a tar member's headers", 1 << 20);
/// `xz -9` asks for a quarter of this.
const XZ_DICTIONARY_MIB: u32 = 256;

/// The magic number and length of the record that counts a large zip file's members.
const ZIP64_END: &[u8] = b"PK\x06\x06\x2c\0\0\0\0\0\0\0";
const ZIP64_COUNT_AT: usize = 32;
/// That record, the two after it, and the longest comment.
const ZIP_TRAILER_BYTES: usize = 56 + 20 + 22 + u16::MAX as usize;

/// Goes by the count that a zip file states, since opening it reads every member's record.
pub fn check_zip_members(zip: &[u8]) -> Result<(), LimitError> {
    let trailer = &zip[zip.len().saturating_sub(ZIP_TRAILER_BYTES)..];
    let count = memmem::rfind(trailer, ZIP64_END)
        .and_then(|at| trailer.get(at + ZIP64_COUNT_AT..)?.first_chunk());
    MEMBERS.check(count.map_or(0, |count| u64::from_le_bytes(*count)))
}

/// Stops a tar reader, which holds a long name or a PAX header in memory whatever its size.
#[derive(Default)]
pub(super) struct TarMeter {
    contents: Cell<u64>,
    read: Cell<u64>,
}

impl TarMeter {
    /// Says that a member of this size comes next, and then the headers of another.
    pub(super) fn expect(&self, contents: u64) {
        self.contents.set(contents);
        self.read.set(0);
    }

    pub(super) fn wrap(&self, stream: impl Read) -> impl Read {
        Metered(self, stream)
    }
}

struct Metered<'a, R>(&'a TarMeter, R);

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Self(TarMeter { contents, read }, stream) = self;
        HEADER_BYTES.check(read.get().saturating_sub(contents.get())).map_err(io::Error::other)?;
        stream.read(buffer).inspect(|length| read.update(|it| it + *length as u64))
    }
}

/// An xz stream says how much memory its reader needs.
pub(super) fn xz(stream: impl Read) -> impl Read {
    // The rest of the decoder takes under 1 MiB.
    Xz(XzReader::new_mem_limit(stream, true, (XZ_DICTIONARY_MIB + 1) << 10))
}

struct Xz<R: Read>(XzReader<R>);

impl<R: Read> Read for Xz<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(|error| match error.kind() {
            io::ErrorKind::OutOfMemory => io::Error::other(format!(
                "its xz dictionary is past the limit of {XZ_DICTIONARY_MIB} MiB"
            )),
            _ => error,
        })
    }
}
