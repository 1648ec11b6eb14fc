//! Patches: a blob's plain bytes, compressed against blobs of an earlier release.

use std::io::{self, Write};

use serde::{Deserialize, Serialize};
use zstd::zstd_safe::{self, CParameter, DCtx};

use super::{Blob, BlobError, decode};
use crate::{Digest, limits};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Patch {
    /// Its plain bytes are one zstd frame. The release lists it too.
    pub blob: Blob,
    /// Their plain bytes, joined, are that frame's prefix.
    pub bases: Vec<Blob>,
    /// If present, compressing the result at this level should give the stored bytes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub level: Option<i32>,
}

impl Patch {
    /// Its literals all come from `plain`, so it holds no byte that only the bases had.
    pub fn make(bases: &[u8], plain: &[u8], level: i32) -> io::Result<Vec<u8>> {
        let mut encoder = zstd::Encoder::with_ref_prefix(Vec::new(), level, bases)?;
        encoder.set_parameter(CParameter::EnableLongDistanceMatching(true))?;
        encoder.window_log(limits::ZSTD_WINDOW.max.ilog2())?;
        encoder.set_pledged_src_size(Some(plain.len() as u64))?;
        encoder.write_all(plain)?;
        encoder.finish()
    }

    pub fn base_bytes(&self) -> u64 {
        self.bases.iter().fold(0, |sum, base| sum.saturating_add(base.plain))
    }

    /// The most plain bytes among itself, its result and its bases.
    pub(crate) fn bytes(&self, patched: &Blob) -> u64 {
        self.base_bytes().max(patched.plain).max(self.blob.plain)
    }

    /// Whether it shows a reader of `patched` nothing that they may not see.
    pub(crate) fn suits(&self, patched: &Blob) -> bool {
        let is_restricted = patched.class.is_restricted();
        patched.content.is_some()
            && self.blob.class == patched.class
            && self.bases.iter().all(|base| is_restricted || !base.class.is_restricted())
    }
}

impl Blob {
    /// The verified plain bytes, from the plain bytes of its patch and of that patch's bases. It
    /// reuses the allocation of `plain`.
    pub fn patched(
        &self,
        patch: &[u8],
        bases: &[u8],
        mut plain: Vec<u8>,
    ) -> Result<Vec<u8>, BlobError> {
        plain.clear();
        plain.reserve_exact(self.plain.min(limits::PATCH_BYTES.max) as usize);
        let mut decoder = DCtx::create();
        let decoded = decoder.ref_prefix(bases).and_then(|_| decoder.decompress(&mut plain, patch));
        decoded.map_err(|code| self.invalid(zstd_safe::get_error_name(code)))?;
        self.verify_content(&plain).map(|()| plain)
    }

    /// Like [`Self::open_into`], for a copy that was patched and compressed on this machine.
    pub fn open_copy(&self, stored: &[u8], memory: Vec<u8>) -> Result<Vec<u8>, BlobError> {
        self.check_limits()?;
        let plain = decode(stored, self.plain, memory).map_err(|why| self.invalid(why))?;
        self.verify_content(&plain).map(|()| plain)
    }

    pub fn verify_content(&self, plain: &[u8]) -> Result<(), BlobError> {
        let expected =
            self.content.ok_or_else(|| self.invalid("its plain bytes have no digest"))?;
        match Digest::of(plain) {
            actual if actual == expected && plain.len() as u64 == self.plain => Ok(()),
            actual => Err(BlobError::WrongDigest { expected, actual }),
        }
    }
}
