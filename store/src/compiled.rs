//! IR that an install compiled for a local device. It is a cache: unsigned, reported as IR, and
//! never put in a bundle. A damaged entry is a miss.

use std::path::{Path, PathBuf};

use kpm_format::document::{self, Document};
use kpm_format::{Code, Digest, Profile, limits};
use serde::{Deserialize, Serialize};

use crate::reader::Store;

#[derive(Clone, Debug)]
pub struct Compiled {
    pub key: CompileKey,
    pub bytes: Vec<u8>,
}

/// What a binary was compiled from, for, and by.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CompileKey {
    pub ir: Digest,
    /// With the full target and the driver's build.
    pub profile: Profile,
    pub compiler: String,
    /// The kind of the compiled binary.
    pub code: Code,
}

impl Document for CompileKey {
    const NAME: &'static str = "compiled IR";
}

impl Compiled {
    /// The compiler is not part of the path, since loading cannot ask one for its version. An
    /// install compares it, and replaces the entry when it differs.
    pub fn path(store: &Store, ir: Digest, profile: &Profile) -> PathBuf {
        store.compiled_folder().join(ir.hex()).join(Digest::of(&document::to_json(profile)).hex())
    }

    pub fn find(store: &Store, ir: Digest, profile: &Profile) -> Option<Self> {
        if store.is_bundle() {
            return None;
        }
        Self::read(store, &Self::path(store, ir, profile))
            .filter(|found| found.key.ir == ir && found.key.profile == *profile)
    }

    pub fn read(store: &Store, path: &Path) -> Option<Self> {
        let file = store.read(path, limits::VARIANT_BYTES.max).ok()??;
        let (checksum, rest) = split_line(&file)?;
        let (key, bytes) =
            split_line(rest).filter(|_| checksum == Digest::of(rest).hex().as_bytes())?;
        Some(Self { key: CompileKey::from_json(key).ok()?, bytes: bytes.to_vec() })
    }

    /// A line with the digest of the rest, a line of JSON, then the binary.
    pub fn to_stored(&self) -> Vec<u8> {
        let rest = [&self.key.to_json()[..], b"\n", &self.bytes].concat();
        [Digest::of(&rest).hex().as_bytes(), b"\n", &rest].concat()
    }
}

fn split_line(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let end = bytes.iter().position(|byte| *byte == b'\n')?;
    Some((&bytes[..end], &bytes[end + 1..]))
}
