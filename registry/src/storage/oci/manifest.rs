//! A repository's files as OCI manifests: one index, over manifests whose layers are the files.

use std::collections::BTreeMap;

use bytes::Bytes;
use kpm_format::Digest;
use kpm_format::limits::{Limit, LimitError};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::Key;

pub(super) const INDEX: &str = "application/vnd.oci.image.index.v1+json";
pub(super) const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
const CONFIG: &str = "application/vnd.kpm.repository.v1+json";
const FILE: &str = "application/vnd.kpm.file.v1";
pub(super) const EMPTY_CONFIG: Bytes = Bytes::from_static(b"{}");
/// The most that Amazon's ECR allows.
const MAX_LAYERS: usize = 500;
const LAYERS: Limit = Limit::new("layers in an OCI manifest", MAX_LAYERS as u64);
const MANIFESTS: Limit = Limit::new("manifests in an OCI index", 10_000);

/// Each file's digest and size, by its path.
pub type Files = BTreeMap<String, (Digest, u64)>;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Descriptor {
    media_type: String,
    pub(super) digest: Digest,
    size: u64,
    #[serde(default)]
    annotations: Annotations,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Annotations {
    /// Of a file.
    #[serde(rename = "org.opencontainers.image.title", skip_serializing_if = "Option::is_none")]
    path: Option<String>,
    /// Of a manifest whose files' paths do not give their digests: the first of them.
    #[serde(rename = "kpm.first", skip_serializing_if = "Option::is_none")]
    first: Option<String>,
    /// Of the index.
    #[serde(rename = "kpm.format", skip_serializing_if = "Option::is_none")]
    pub(super) format: Option<String>,
}

/// An index or a manifest, as far as kpm reads it.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Listing {
    pub(super) manifests: Vec<Descriptor>,
    layers: Vec<Descriptor>,
    pub(super) annotations: Annotations,
}

impl Listing {
    pub fn parse(json: &[u8]) -> Result<Self, String> {
        let listing: Self = serde_json::from_slice(json).map_err(|error| error.to_string())?;
        (MANIFESTS
            .check(listing.manifests.len() as u64)
            .and(LAYERS.check(listing.layers.len() as u64)))
        .map_err(|limit| limit.to_string())?;
        Ok(listing)
    }

    /// Of a manifest.
    pub fn files(self) -> Files {
        let file = |it: Descriptor| Some((it.annotations.path?, (it.digest, it.size)));
        self.layers.into_iter().filter_map(file).collect()
    }

    /// Of an index: the manifest that would list a file that is not named by its digest.
    pub fn manifest_for(&self, path: &str) -> Option<Digest> {
        let starts_before =
            |it: &&Descriptor| it.annotations.first.as_deref().is_some_and(|it| it <= path);
        self.manifests.iter().rfind(starts_before).map(|manifest| manifest.digest)
    }
}

/// The digest of a file that is named after it.
pub(super) fn digest_in(key: &Key) -> Option<Digest> {
    let path = key.to_string();
    Digest::from_hex(path.rsplit('/').next()?).filter(|_| key.is_immutable())
}

fn descriptor(kind: &str, (digest, size): (Digest, u64), annotations: Annotations) -> Descriptor {
    Descriptor { media_type: kind.into(), digest, size, annotations }
}

pub(super) fn facts(bytes: &[u8]) -> (Digest, u64) {
    (Digest::of(bytes), bytes.len() as u64)
}

/// The manifests, and their index. Files that a reader must look up have manifests of their own.
pub fn of_files(files: &Files) -> Result<(Vec<Bytes>, Bytes), LimitError> {
    let is_named = |(path, _): &(&String, _)| Key::parse(path).is_some_and(|it| it.is_immutable());
    let (blobs, documents): (Vec<_>, Vec<_>) = files.iter().partition(is_named);
    let (mut manifests, mut entries) = (Vec::new(), Vec::new());
    for chunk in documents.chunks(MAX_LAYERS).chain(blobs.chunks(MAX_LAYERS)) {
        let layers = chunk.iter().map(|&(path, file)| {
            descriptor(FILE, *file, Annotations { path: Some(path.clone()), ..Default::default() })
        });
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": MANIFEST,
            "config": descriptor(CONFIG, facts(&EMPTY_CONFIG), Annotations::default()),
            "layers": Vec::from_iter(layers),
        });
        let manifest = Bytes::from(manifest.to_string());
        let first = (!is_named(&chunk[0])).then(|| chunk[0].0.clone());
        entries.push(descriptor(
            MANIFEST,
            facts(&manifest),
            Annotations { first, ..Default::default() },
        ));
        manifests.push(manifest);
    }
    MANIFESTS.check(manifests.len() as u64)?;
    let annotations = Annotations { format: Some("1".into()), ..Default::default() };
    let index = json!({
        "schemaVersion": 2,
        "mediaType": INDEX,
        "manifests": entries,
        "annotations": annotations,
    });
    Ok((manifests, index.to_string().into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_manifest_has_too_many_layers_and_documents_can_be_found() {
        let file = |n: u32| facts(&n.to_le_bytes());
        let blobs = (0..501).map(|n| (format!("trust/{}", file(n).0.hex()), file(n)));
        let files = blobs.chain((0..600).map(|n| (format!("log/{}", 1000 + n), file(n)))).collect();
        let (manifests, index) = of_files(&files).unwrap();
        let read = |json: &Bytes| serde_json::from_slice::<Listing>(json).unwrap();
        assert_eq!(
            Vec::from_iter(manifests.iter().map(|it| read(it).layers.len())),
            [500, 100, 500, 1]
        );
        let firsts = read(&index).manifests.into_iter().filter_map(|it| it.annotations.first);
        assert_eq!(Vec::from_iter(firsts), ["log/1000", "log/1500"]);
    }
}
