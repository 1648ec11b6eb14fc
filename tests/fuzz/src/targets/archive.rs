//! The subset of tar, archives, bundles of one file, and blobs.

use std::io::Cursor;

use kpm_format::archive::Archive;
use kpm_format::blob::{Blob, Class};
use kpm_format::{Digest, tarball};
use kpm_runtime::Project;
use kpm_signing::{Authority, Envelope, Publisher};

use crate::checks::accepted;
use crate::forgery::{Forgery, bomb, tar};
use crate::seeds::files;

const BLOCK: usize = 512;
const MAX_PLAIN_BYTES: usize = 1 << 20;

pub(super) fn seeds() -> Vec<Vec<u8>> {
    let package = Forgery::with_files(&["include/gemm.h"]);
    let small = tar(&[("a/b".into(), b"contents".into()), ("c".into(), Vec::new())]);
    let made = vec![tar(&package.archive()), tar(&package.bundle()), small, bomb(b"", b"ab", 999)];
    let kept = ["runtime/doc/*.kbundle", "tests/golden/**/*.kpkg", "tests/golden/**/*.kbundle"];
    [made, package.stored, kept.into_iter().flat_map(files).collect()].concat()
}

pub(super) fn run(input: &[u8]) -> bool {
    let is_blob = blob(input);
    let file = with_checksums(input);
    let Some(members) = accepted(tarball::members(&mut Cursor::new(&file))) else { return is_blob };
    let mut end = 0;
    for member in &members {
        assert_eq!(member.offset, end + BLOCK as u64);
        assert!(member.name.split(['/', '\\']).all(|part| !["", ".", ".."].contains(&part)));
        assert_eq!(member.read(&mut Cursor::new(&file)).unwrap().len() as u64, member.size);
        end = (member.offset + member.size).next_multiple_of(BLOCK as u64);
    }
    assert!(file[end as usize..].iter().all(|byte| *byte == 0));
    archive(&file).is_some() || load_all(file) > 0
}

/// No fuzzer guesses a header's checksum. One that is blank stays wrong.
pub(super) fn with_checksums(input: &[u8]) -> Vec<u8> {
    let mut file = input.to_vec();
    let mut at = 0_usize;
    while let Some(block) = file.get_mut(at..).and_then(|rest| rest.get_mut(..BLOCK)) {
        let mut header = tar::Header::from_byte_slice(block).clone();
        let (Ok(size), Ok(_)) = (header.entry_size(), header.cksum()) else { break };
        header.set_cksum();
        block.copy_from_slice(header.as_bytes());
        at += BLOCK + (size as usize).min(input.len()).next_multiple_of(BLOCK);
    }
    file
}

/// Whatever opens as a blob is what zstd itself makes of it, and opens at no other size.
fn blob(stored: &[u8]) -> bool {
    if !stored.starts_with(&[0x28, 0xb5]) && !stored.starts_with(&[0x50, 0x2a]) {
        return false;
    }
    let expected = zstd::bulk::decompress(stored, MAX_PLAIN_BYTES).ok();
    let open = |plain: usize| {
        let (digest, size, plain) = (Digest::of(stored), stored.len() as u64, plain as u64);
        accepted(Blob::new(Class::File, digest, size, plain).open(stored))
    };
    let length = expected.as_ref().map_or(100, Vec::len);
    let opened = open(length);
    assert!(opened.is_none() || opened == expected);
    assert!(open(length + 1).is_none() && (length == 0 || open(length - 1).is_none()));
    opened.is_some()
}

fn archive(file: &[u8]) -> Option<()> {
    let mut archive = accepted(Archive::open(Cursor::new(file)))?;
    let envelope = accepted(Envelope::from_json(&archive.release))?;
    // The signatures come last, as they take longest.
    let release = accepted(envelope.peek_release())?;
    accepted(archive.expect_blobs_of(&release))?;
    for blob in &release.blobs {
        let plain = accepted(blob.open(&archive.read(blob).unwrap()))?;
        assert_eq!(plain.len() as u64, blob.plain);
    }
    let publisher = accepted(Publisher::from_json(&archive.keysets))?;
    let verified = accepted(Authority { publisher: &publisher, roots: None }.verify(envelope))?;
    assert_eq!(*verified, release);
    Some(())
}

/// Loads what it can from a bundle, as an application would, and says how many modules that was.
pub(super) fn load_all(bundle: Vec<u8>) -> usize {
    let Ok(project) = Project::from_bytes(bundle) else { return 0 };
    let mut loaded = 0;
    for package in project.packages().filter_map(|name| project.package(name).ok()) {
        for device in ["sm_90@12.4", "aarch64"].map(|it| project.device(it).unwrap()) {
            let names = package.modules_for(&device).unwrap_or_default();
            for module in names.iter().filter_map(|name| package.module_for(name, &device).ok()) {
                assert_eq!(module.digest(), Digest::of(module.bytes()).to_string());
                assert!(module.kernels().all(|kernel| module.kernel(kernel.name()).is_ok()));
                loaded += 1;
            }
            let missing = package.kernel_for("\0", &device).err();
            assert!(missing.is_none_or(|error| !error.to_string().is_empty()));
        }
    }
    loaded
}
