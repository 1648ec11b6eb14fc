//! Archives and compressed files among data files. Each member is scanned like a data file.

use std::io::{self, Cursor, Read};

use kpm_format::limits;
use memchr::memmem;
use zip::ZipArchive;

use super::{Concern, Scan, data};

/// Formats that kpm recognises by their first bytes, but cannot read.
const CLOSED: &[(&[u8], &str)] = &[
    (b"\xfd7zXZ\0", "xz"),
    (b"\x5d\0\0\x80\0\xff\xff", "lzma"),
    (b"LZIP\x01", "lzip"),
    (b"7z\xbc\xaf\x27\x1c", "7z"),
    (b"Rar!\x1a\x07", "RAR"),
    (b"\x04\x22\x4d\x18", "LZ4"),
    (b"MSCF\0\0\0\0", "cabinet"),
    (b"hsqs", "SquashFS"),
    (b"\xed\xab\xee\xdb", "RPM"),
    (b"!<arch>\ndebian-binary", "Debian package"),
];
/// A zip archive's last record, with the longest comment.
const MAX_ZIP_TRAILER: usize = 22 + u16::MAX as usize;
/// What a member costs besides its bytes, so that empty ones are bounded too.
const MEMBER_COST: u64 = 512;

/// Whether `bytes` are an archive and nothing else.
pub(super) fn scan(scan: &mut Scan, name: &str, bytes: &[u8]) -> bool {
    let closed = |format| Err(io::Error::other(format!("kpm cannot open the {format} format")));
    let stem = name.rsplit_once('.').map_or(name, |(stem, _)| stem);
    let outcome = match bytes {
        [b'P', b'K', 3, 4, ..] => zip(scan, bytes),
        [0x1f, 0x8b, 8, ..] => read(scan, flate2::bufread::MultiGzDecoder::new(bytes))
            .map(|plain| data::file(scan, stem, &plain)),
        // The second is a skippable frame.
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            let plain = zstd::Decoder::with_buffer(bytes).and_then(|stream| read(scan, stream));
            plain.map(|plain| data::file(scan, stem, &plain))
        }
        [b'B', b'Z', b'h', _, 0x31, 0x41, 0x59, 0x26, ..] => closed("bzip2"),
        _ if is_tar(bytes) => tar(scan, bytes),
        _ => match CLOSED.iter().find(|(magic, _)| bytes.starts_with(magic)) {
            Some((_, format)) => closed(format),
            None => {
                // A zip archive may follow a script or a program.
                let tail = &bytes[bytes.len().saturating_sub(MAX_ZIP_TRAILER)..];
                if memmem::find(tail, b"PK\x05\x06").is_some()
                    && ZipArchive::new(Cursor::new(bytes)).is_ok()
                    && let Err(error) = zip(scan, bytes)
                {
                    scan.note(Concern::Unreadable, error);
                }
                return false;
            }
        },
    };
    if let Err(error) = outcome {
        scan.note(Concern::Unreadable, kpm_format::text::one_line(&error.to_string()));
    }
    true
}

/// Checks the first header's checksum, since the oldest tar format has no magic number.
fn is_tar(bytes: &[u8]) -> bool {
    let Some(block) = bytes.get(..512) else { return false };
    let summed = block[..148].iter().chain(&[b' '; 8]).chain(&block[156..]);
    let sum: u32 = summed.map(|byte| u32::from(*byte)).sum();
    tar::Header::from_byte_slice(block).cksum().is_ok_and(|stated| stated == sum)
}

fn tar(scan: &mut Scan, bytes: &[u8]) -> io::Result<()> {
    let mut archive = tar::Archive::new(bytes);
    // `cat` joins archives, and leaves the zeros between them.
    archive.set_ignore_zeros(true);
    for entry in archive.entries()? {
        let entry = entry?;
        let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        member(scan, &name, entry)?;
    }
    Ok(())
}

fn zip(scan: &mut Scan, bytes: &[u8]) -> io::Result<()> {
    let mut archive = ZipArchive::new(Cursor::new(bytes))?;
    // Of two members with one name, the reader shows only the last.
    let directory = bytes.get(archive.central_directory_start() as usize..).unwrap_or_default();
    if memmem::find_iter(directory, b"PK\x01\x02").count() > archive.len() {
        scan.note(Concern::Unreadable, "two members have one name");
    }
    for index in 0..archive.len() {
        // Keep scanning the other members if one is encrypted.
        match archive.by_index(index) {
            Ok(entry) if !scan.afford(entry.compressed_size()) => return Err(too_large()),
            Ok(entry) => {
                let name = String::from_utf8_lossy(entry.name_raw()).into_owned();
                member(scan, &name, entry)?;
            }
            Err(error) => scan.note(Concern::Unreadable, error),
        }
    }
    Ok(())
}

fn member(scan: &mut Scan, name: &str, contents: impl Read) -> io::Result<()> {
    let plain = read(scan, contents)?;
    scan.members.push(kpm_format::text::one_line(name));
    data::file(scan, name, &plain);
    scan.members.pop();
    Ok(())
}

fn read(scan: &mut Scan, stream: impl Read) -> io::Result<Vec<u8>> {
    let (mut plain, max) = (Vec::new(), scan.allowance.min(limits::VARIANT_BYTES.max));
    let outcome = stream.take(max + 1).read_to_end(&mut plain);
    let size = plain.len() as u64;
    if !scan.afford(size + MEMBER_COST) || size > max {
        return Err(too_large());
    }
    outcome.map(|_| plain)
}

fn too_large() -> io::Error {
    io::Error::other(super::TOO_LARGE)
}
