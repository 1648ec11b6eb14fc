//! Packages that are signed as they should be, whatever they hold.

use std::sync::LazyLock;

use base64::Engine;
use kpm_format::blob::{Blob, BlobIndex, Class};
use kpm_format::document::Document;
use kpm_format::kernel::Kernel;
use kpm_format::release::{Group, Release, TableRef};
use kpm_format::{Code, Digest, Requirement};
use kpm_signing::{Envelope, PrivateKey, Publisher};
use kpm_store::bundle::Description;
use serde_json::{Map, Value, json};

pub static KEY: LazyLock<PrivateKey> = LazyLock::new(|| PrivateKey::from_seed(&[7; 32]));
pub(crate) static PUBLISHER: LazyLock<Publisher> =
    LazyLock::new(|| Publisher::of_key(&KEY).unwrap());

/// The names and contents of a tar file's members.
pub type Members = Vec<(String, Vec<u8>)>;

/// `acme/gemm` 1.0.0.
#[derive(Clone)]
pub struct Forgery {
    pub release: Release,
    /// The stored bytes of each of the release's blobs.
    pub stored: Vec<Vec<u8>>,
    directory: Vec<Vec<String>>,
}

impl Forgery {
    pub(crate) fn empty() -> Self {
        let (blob, stored) = Blob::seal(Class::Meta, br#"{"format":1,"groups":[]}"#, 1).unwrap();
        let (name, version) = ("acme/gemm".parse().unwrap(), "1.0.0".parse().unwrap());
        let release = Release::new(name, version, PUBLISHER.id(), blob);
        Self { release, stored: vec![stored], directory: Vec::new() }
    }

    /// The module `gemm` for sm_90, and data files of these names.
    pub fn with_files(names: &[&str]) -> Self {
        let cubin = json!({ "kind": "cubin", "target": "sm_90", "toolkit": "12.4" });
        let kernel = Kernel { name: "gemm".into(), registers: Some(32), ..Kernel::default() };
        Self::empty()
            .with_group(&["gemm"], [(serde_json::from_value(cubin).unwrap(), vec![kernel])])
            .with_group(names, [(Code::file().into(), Vec::new())])
    }

    pub(crate) fn with_group(
        mut self,
        names: &[&str],
        variants: impl IntoIterator<Item = (Requirement, Vec<Kernel>)>,
    ) -> Self {
        let for_each = |value: Value| -> Map<_, _> {
            names.iter().map(|name| (name.to_string(), value.clone())).collect()
        };
        let mut tables = Vec::new();
        for (requirement, kernels) in variants {
            // No two blobs of a release may be equal.
            let own = format!("variant {}", self.stored.len());
            let (digest, length) = (Digest::of(own.as_bytes()), own.len());
            let modules =
                for_each(json!({ "digest": digest, "frame": 0, "offset": 0, "length": length }));
            let table = json!({ "format": 1, "requirement": requirement, "modules": modules });
            let modules = for_each(json!({ "compiler": own, "kernels": kernels }));
            let details = json!({ "format": 1, "modules": modules });
            let table = self.add(Class::Meta, table.to_string().as_bytes());
            let (class, details) = match requirement.code.is_file() {
                true => (Class::File, Vec::new()),
                false => (Class::Ir, vec![self.add(Class::Meta, details.to_string().as_bytes())]),
            };
            let frames = vec![self.add(class, own.as_bytes())];
            tables.push(TableRef { requirement, table, details, frames, replaces: None });
        }
        self.release.groups.push(Group { modules: names.len(), optional: false, tables });
        self.directory.push(names.iter().map(ToString::to_string).collect());
        self.directory.last_mut().unwrap().sort();
        let directory = json!({ "format": 1, "groups": self.directory });
        self.set_plain(self.release.directory, directory.to_string().as_bytes());
        self
    }

    pub fn add(&mut self, class: Class, plain: &[u8]) -> BlobIndex {
        let (blob, stored) = Blob::seal(class, plain, 1).unwrap();
        self.release.blobs.push(blob);
        self.stored.push(stored);
        self.stored.len() - 1
    }

    pub fn plain(&self, index: BlobIndex) -> Vec<u8> {
        self.release.blobs[index].open(&self.stored[index]).unwrap()
    }

    pub fn set_plain(&mut self, index: BlobIndex, plain: &[u8]) {
        self.set_stored(index, zstd::bulk::compress(plain, 1).unwrap(), plain.len() as u64);
    }

    /// Vouches for any bytes, as holding `plain` bytes.
    pub fn set_stored(&mut self, index: BlobIndex, stored: Vec<u8>, plain: u64) {
        let blob = &mut self.release.blobs[index];
        (blob.digest, blob.size, blob.plain) = (Digest::of(&stored), stored.len() as u64, plain);
        self.stored[index] = stored;
    }

    pub fn envelope(&self) -> Envelope {
        signed(Release::NAME, &self.release.to_json())
    }

    pub fn archive(&self) -> Members {
        let documents = [
            ("release.json".into(), self.envelope().to_json()),
            ("keysets.json".into(), PUBLISHER.to_json()),
        ];
        documents.into_iter().chain(self.blobs_in("blobs/sha256")).collect()
    }

    pub fn lockfile(&self) -> String {
        let (Release { name, version, publisher, .. }, json) =
            (&self.release, self.release.to_json());
        format!(
            "format = 1\n[packages.\"{name}\"]\nversion = \"{version}\"\n\
             publisher = \"{publisher}\"\nrelease = \"{}\"\n",
            Digest::of(&json)
        )
    }

    /// What an install would have put in the store.
    pub fn store(&self) -> Members {
        let (envelope, publisher) = (self.envelope(), PUBLISHER.id().hex());
        let documents = [
            (format!("v1/publishers/{publisher}/archives/{:020}", 1), PUBLISHER.to_json()),
            (format!("v1/releases/{}", envelope.digest().hex()), envelope.to_json()),
        ];
        documents.into_iter().chain(self.blobs_in("v1/blobs")).collect()
    }

    pub fn bundle(&self) -> Members {
        let lock = self.lockfile().into_bytes();
        let description = Description::from_json(DESCRIPTION).unwrap().to_stored(&lock);
        let documents = [("kpm.bundle".into(), description), ("kpm.lock".into(), lock)];
        documents.into_iter().chain(self.store()).collect()
    }

    fn blobs_in(&self, folder: &str) -> impl Iterator<Item = (String, Vec<u8>)> {
        let names =
            self.release.blobs.iter().map(move |it| format!("{folder}/{}", it.digest.hex()));
        names.zip(self.stored.iter().cloned())
    }
}

pub(crate) const DESCRIPTION: &[u8] = br#"{"format":1,"dependencies":["acme/gemm"],
"policy":{"fallback":"warn","unpinned":"warn"},"registries":[],"profiles":[]}"#;

/// Any payload, signed as a document of this name.
pub(crate) fn signed(name: &str, payload: &[u8]) -> Envelope {
    let envelope = json!({
        "payloadType": format!("application/vnd.kpm.{name}.v1+json"),
        "payload": base64::engine::general_purpose::STANDARD.encode(payload),
        "signatures": [],
    });
    serde_json::from_value::<Envelope>(envelope).unwrap().signed_by(std::slice::from_ref(&KEY))
}

pub fn tar(members: &[(String, Vec<u8>)]) -> Vec<u8> {
    tar_with(members, |_, _| {})
}

/// A tar file with any names, whose headers `edit` may change by their position.
pub fn tar_with(members: &[(String, Vec<u8>)], edit: impl Fn(usize, &mut tar::Header)) -> Vec<u8> {
    let mut file = Vec::new();
    for (position, (name, contents)) in members.iter().enumerate() {
        let mut header = tar::Header::new_ustar();
        if header.set_path(name).is_err() || *header.path_bytes() != *name.as_bytes() {
            header = tar::Header::new_ustar();
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        }
        header.set_entry_type(tar::EntryType::Regular);
        header.set_size(contents.len() as u64);
        edit(position, &mut header);
        header.set_cksum();
        file.extend_from_slice(header.as_bytes());
        file.extend_from_slice(contents);
        file.resize(file.len().next_multiple_of(512), 0);
    }
    file.resize(file.len() + 1024, 0);
    file
}

/// A zstd frame of `start`, then `unit` again and again, that does not state its size.
pub fn bomb(start: &[u8], unit: &[u8], times: usize) -> Vec<u8> {
    use std::io::Write;
    let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
    encoder.write_all(start).unwrap();
    (0..times).for_each(|_| encoder.write_all(unit).unwrap());
    encoder.finish().unwrap()
}

/// A fat binary of entries for sm_75, each a kind, flags, a payload and its stated plain size.
pub fn fatbin(entries: &[(u16, u64, &[u8], u64)]) -> Vec<u8> {
    let mut body = Vec::new();
    for &(kind, flags, payload, plain) in entries {
        let stored = payload.len() as u64;
        let header = [u64::from(kind) | 64 << 32, stored, stored, 75 << 32, 0, flags, 0, plain];
        body.extend(header.map(u64::to_le_bytes).concat());
        body.extend(payload);
    }
    [&b"\x50\xed\x55\xba\x01\0\x10\0"[..], &(body.len() as u64).to_le_bytes(), &body].concat()
}
