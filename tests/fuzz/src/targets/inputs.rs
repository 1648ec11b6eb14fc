//! What `kpm check` opens: wheels, conda and Debian packages, and zip and tar files.

use std::io::Read;
use std::path::Path;

use kpm_format::{Digest, text};
use kpm_project::inputs::{Input, Origin, Reader};
use zip::CompressionMethod::{Deflated, Stored};

use super::archive::with_checksums;
use crate::checks::explained;
use crate::forgery::{tar, tar_with};
use crate::libraries::zip;
use crate::seeds::files;

pub(super) fn seeds() -> Vec<Vec<u8>> {
    let members = [("a.so", &b"\x7fELF"[..]), ("a-1.dist-info/KPM_SLIM", b"sm_90@12.4\n")];
    let plain = tar(&[("./lib/a.so".into(), b"\x7fELF".into())]);
    let mut gzip = Vec::new();
    flate2::read::GzEncoder::new(&plain[..], Default::default()).read_to_end(&mut gzip).unwrap();
    let zstd = zstd::bulk::compress(&plain, 1).unwrap();
    let member = |name: &str, bytes: &[u8]| {
        [format!("{name:48}{:<10}`\n", bytes.len()).as_bytes(), bytes].concat()
    };
    let debian =
        [b"!<arch>\n".into(), member("debian-binary", b"2.0\n"), member("data.tar", &plain)];
    let extended = |kind, header: &[u8]| {
        let members = [("@".into(), header.into()), ("a".into(), b"\x7fELF".into())];
        tar_with(&members, |at, it| it.set_entry_type([kind, tar::EntryType::Regular][at]))
    };
    let made = [
        zip(&members, Stored),
        zip(&members, Deflated),
        zip(&[("pkg-a-1-0.tar.zst", &zstd)], Stored),
        extended(tar::EntryType::GNULongName, b"lib/long.so\0"),
        extended(tar::EntryType::XHeader, b"13 path=b.so\n10 size=4\n"),
        debian.concat(),
    ];
    [&made[..], &[plain, gzip, zstd], &files("tests/fuzz/seeds/*.tar.*")].concat()
}

/// Members are the same in memory and in a scratch folder, where none gets a name.
pub(super) fn run(input: &[u8]) -> bool {
    let scratch = tempfile::tempdir().unwrap();
    let path = scratch.path().join("a-1-0.whl");
    fs_err::write(&path, with_checksums(input)).unwrap();
    let held = members(&path, None);
    assert_eq!(members(&path, Some(scratch.path())), held);
    assert_eq!(fs_err::read_dir(scratch.path()).unwrap().count(), 1);
    !held.is_empty()
}

fn members(path: &Path, scratch: Option<&Path>) -> Vec<(String, Digest)> {
    let visitor = |input: &Input<'_>| {
        let Origin::Member(distribution) = input.origin else { return None };
        assert!(!distribution.to_string().contains(text::is_control));
        let name = input.shown.strip_prefix(path.to_str().unwrap()).unwrap();
        Some((name.to_owned(), Digest::of(input.contents)))
    };
    let reader = Reader { scratch, every_file: true, progress: &indicatif::ProgressBar::hidden() };
    let visited = reader.visit(&[path.into()], &visitor).unwrap();
    visited.unreadable.into_iter().for_each(|(_, error)| _ = explained::<()>(Err(error)));
    visited.results.into_iter().flatten().collect()
}
