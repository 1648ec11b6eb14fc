//! Patches, and the filter for x86 code.

use kpm_format::Digest;
use kpm_format::blob::{Blob, Class, Patch};

use crate::checks::accepted;

const MAX_PLAIN_BYTES: usize = 1 << 20;
const BASES: &[u8] =
    b"ld.global.f32 %f1, [%rd1]; fma.rn.f32 %f3, %f1, %f2, %f3; st.global.f32 [%rd2], %f3;";

pub(super) fn seeds() -> Vec<Vec<u8>> {
    let calls = b"\xe8\x0b\0\0\0\x8d\x35\xf0\xff\xff\xff".repeat(3);
    let results = [[&BASES[20..], b"ret;", BASES].concat(), BASES.repeat(9), calls.clone()];
    let patches = results.map(|plain| Patch::make(BASES, &plain, 3).unwrap());
    [&patches[..], &[calls]].concat()
}

pub(super) fn run(input: &[u8]) -> bool {
    let (bases, plain) = input.split_at(input.len() / 2);
    let patch = Patch::make(bases, plain, 1).unwrap();
    assert!(blob_of(plain).patched(&patch, bases, Vec::new()).unwrap() == plain);

    let (blob, stored) = Blob::seal_host_code(Class::File, input.to_vec(), 1).unwrap();
    assert!(blob.open(&stored).unwrap() == input);
    apply(input)
}

fn blob_of(plain: &[u8]) -> Blob {
    let digest = Digest::of(plain);
    Blob { content: Some(digest), ..Blob::new(Class::File, digest, 0, plain.len() as u64) }
}

/// A patch gives what zstd itself makes of it, and only if the release says just that.
fn apply(patch: &[u8]) -> bool {
    let mut decoder = zstd::zstd_safe::DCtx::create();
    let mut plain = Vec::with_capacity(MAX_PLAIN_BYTES);
    let is_sound =
        decoder.ref_prefix(BASES).and_then(|_| decoder.decompress(&mut plain, patch)).is_ok();
    let blob = blob_of(&plain);
    // Memory is reused, and may have room for more than the stated size.
    let patched = |blob: &Blob| accepted(blob.patched(patch, BASES, vec![7; 300]));
    let made = patched(&blob);
    assert!(made.is_none_or(|made| is_sound && made == plain));
    assert!(patched(&Blob { plain: blob.plain + 1, ..blob.clone() }).is_none());
    assert!(
        patched(&Blob { content: Some(Digest::of(b"other")), ..blob.clone() }).is_none()
            || plain == b"other"
    );
    is_sound && patched(&blob).is_some()
}
