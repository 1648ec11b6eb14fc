//! A mirror in an OCI registry. Each file is a blob, and one tag lists them all.
//!
//! OCI has no conditional write, so there is one writer. It uploads files as they come, and moves
//! the tag last. Rights are for each repository, so IR has one of its own.
//!
//! A blob can be fetched for as long as the registry has it, whatever the tag lists. So the tag
//! also names the blobs that are still to be deleted, until a sync has seen them go.

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::path::Path;

use async_trait::async_trait;
use bytes::Bytes;
use jiff::Timestamp;
use kpm_format::document::{self, Document};
use kpm_format::{Digest, Environment};
use kpm_signing::TrustError;
use reqwest::Url;
use serde::{Deserialize, Serialize};
use tokio::sync::{MappedMutexGuard, Mutex, MutexGuard, OnceCell};

use super::{FileInfo, Sink, Source, Storage};
use crate::{Key, RegistryError};

pub mod manifest;
mod repository;

use manifest::{Descriptor, EMPTY_CONFIG, Files, INDEX, Listing, MANIFEST, digest_in};
use repository::Repository;
pub use repository::{Credentials, FindCredentials};

const TAG: &str = "kpm";
const DELETING: &str = ".kpm-deleting";
/// A longer list could pass the limit on a document. The rest get one attempt.
const MAX_DELETING: usize = 200_000;

pub struct Oci {
    main: Tagged,
    ir: Tagged,
}

/// The files under one repository's tag.
struct Tagged {
    repository: Repository,
    /// As it was first read, with its digest.
    index: OnceCell<Option<(Digest, Listing)>>,
    /// By each manifest's digest.
    read: Mutex<HashMap<Digest, Files>>,
    /// Every file, once a writer has asked.
    draft: Mutex<Option<Draft>>,
}

struct Draft {
    files: Files,
    deleting: Deleting,
    /// The digest of the index that the tag names.
    tagged: Option<Digest>,
}

#[derive(Default, Serialize, Deserialize)]
struct Deleting {
    blobs: BTreeSet<Digest>,
}

impl Document for Deleting {
    const NAME: &'static str = "list of blobs to delete";
}

impl Oci {
    pub fn new(
        origin: &Url,
        name: &str,
        is_for_writing: bool,
        credentials: &FindCredentials,
        environment: &Environment,
    ) -> Result<Self, RegistryError> {
        let actions = if is_for_writing { "pull,push" } else { "pull" };
        let open = |name| -> Result<_, RegistryError> {
            let repository =
                Repository::new(origin, name, actions, credentials.clone(), environment)?;
            let (index, read, draft) = Default::default();
            Ok(Tagged { repository, index, read, draft })
        };
        Ok(Self { main: open(name.into())?, ir: open(format!("{name}-ir"))? })
    }

    fn holder(&self, path: &str) -> &Tagged {
        if matches!(Key::parse(path), Some(Key::Ir(..))) { &self.ir } else { &self.main }
    }
}

impl Tagged {
    fn parse(&self, json: &[u8]) -> Result<Listing, RegistryError> {
        Listing::parse(json).map_err(|error| {
            self.repository.refused("read from", format!("a manifest is damaged: {error}"))
        })
    }

    async fn index(&self) -> Result<Option<&Listing>, RegistryError> {
        let read = || async {
            let Some(json) = self.repository.manifest(TAG).await? else { return Ok(None) };
            let (index, title) = (self.parse(&json)?, self.repository.title());
            let (problem, hint) = match index.annotations.format.as_deref() {
                Some("1") => return Ok(Some((Digest::of(&json), index))),
                Some(_) => (format!("a newer kpm wrote {title}"), document::UPGRADE),
                None => (format!("kpm did not write {title}:{TAG}"), "use another repository"),
            };
            Err(RegistryError::Setting { problem, hint: hint.into() })
        };
        Ok(self.index.get_or_try_init(read).await?.as_ref().map(|(_, index)| index))
    }

    async fn manifests(&self) -> Result<&[Descriptor], RegistryError> {
        Ok(self.index().await?.map_or(&[], |index| &index.manifests))
    }

    async fn files_in(
        &self,
        manifest: Digest,
    ) -> Result<MappedMutexGuard<'_, Files>, RegistryError> {
        let mut read = self.read.lock().await;
        let mut files = Files::new();
        if !read.contains_key(&manifest) {
            let json = self.repository.manifest(&manifest.to_string()).await?;
            let json = json.filter(|json| Digest::of(json) == manifest).ok_or_else(|| {
                self.repository.refused("read from", format!("it lacks the manifest {manifest}"))
            })?;
            files = self.parse(&json)?.files();
        }
        read.entry(manifest).or_insert(files);
        Ok(MutexGuard::map(read, |read| read.entry(manifest).or_default()))
    }

    async fn find(&self, path: &str) -> Result<Option<Digest>, RegistryError> {
        if let Some(draft) = &*self.draft.lock().await {
            return Ok(draft.files.get(path).map(|file| file.0));
        }
        let Some(manifest) = self.index().await?.and_then(|index| index.manifest_for(path)) else {
            return Ok(None);
        };
        Ok(self.files_in(manifest).await?.get(path).map(|file| file.0))
    }

    async fn draft(&self) -> Result<MappedMutexGuard<'_, Draft>, RegistryError> {
        let draft = self.draft.lock().await;
        let (mut files, mut deleting) = (Files::new(), Deleting::default());
        if draft.is_none() {
            for manifest in self.manifests().await? {
                files.extend(self.files_in(manifest.digest).await?.clone());
            }
            if let Some((digest, _)) = files.remove(DELETING) {
                let stored = self.repository.blob(digest).await?;
                let stored = stored.filter(|it| Digest::of(it) == digest).ok_or_else(|| {
                    self.repository.refused("read from", format!("it lacks the blob {digest}"))
                })?;
                deleting = Deleting::from_json(&stored).map_err(TrustError::from)?;
            }
        }
        let tagged = self.index.get().and_then(Option::as_ref).map(|(digest, _)| *digest);
        Ok(MutexGuard::map(draft, |it| it.get_or_insert(Draft { files, deleting, tagged })))
    }

    async fn commit(&self) -> Result<(), RegistryError> {
        let Some(draft) = &mut *self.draft.lock().await else { return Ok(()) };
        let mut files = draft.files.clone();
        files.values().for_each(|(digest, _)| _ = draft.deleting.blobs.remove(digest));
        let blobs = BTreeSet::from_iter(draft.deleting.blobs.iter().copied().take(MAX_DELETING));
        let deleting = (!blobs.is_empty()).then(|| Deleting { blobs }.to_json());
        files.extend(deleting.iter().map(|it| (DELETING.into(), manifest::facts(it))));
        let (manifests, index) = manifest::of_files(&files)
            .map_err(|limit| self.repository.refused("push to", limit.to_string()))?;
        let (before, after) = (draft.tagged, Digest::of(&index));
        if before.map_or(files.is_empty(), |before| before == after) {
            return Ok(());
        }
        for blob in deleting.map(Bytes::from).into_iter().chain([EMPTY_CONFIG]) {
            self.repository.put_blob(Digest::of(&blob), blob).await?;
        }
        for manifest in manifests {
            let digest = Digest::of(&manifest);
            if !self.manifests().await?.iter().any(|held| held.digest == digest) {
                self.repository.put_manifest(&digest.to_string(), MANIFEST, manifest).await?;
            }
        }
        if self.repository.manifest(TAG).await?.map(|json| Digest::of(&json)) != before {
            return Err(RegistryError::Setting {
                problem: format!("another sync changed {} meanwhile", self.repository.title()),
                hint: "run one at a time, and this one again".into(),
            });
        }
        self.repository.put_manifest(TAG, INDEX, index).await?;
        draft.tagged = Some(after);
        Ok(())
    }

    /// Returns how many blobs of deleted files the registry keeps.
    async fn delete_unused(&self) -> usize {
        let Some(Draft { deleting, .. }) = &mut *self.draft.lock().await else { return 0 };
        for digest in deleting.blobs.clone() {
            if self.repository.delete_blob(digest).await {
                deleting.blobs.remove(&digest);
            }
        }
        deleting.blobs.len()
    }
}

#[async_trait]
impl Source for Oci {
    async fn read(&self, key: &Key, limit: u64) -> Result<Option<Bytes>, RegistryError> {
        let mut bytes = Vec::new();
        Ok(self.copy(key, limit, &mut bytes).await?.then(|| bytes.into()))
    }

    async fn copy(
        &self,
        key: &Key,
        limit: u64,
        sink: &mut dyn Sink,
    ) -> Result<bool, RegistryError> {
        let (path, named) = (key.to_string(), digest_in(key));
        let holder = self.holder(&path);
        let found = if named.is_some() { named } else { holder.find(&path).await? };
        let Some(digest) = found else { return Ok(false) };
        holder.repository.copy_blob(key, digest, limit, sink).await
    }

    fn head_may_lag(&self) -> bool {
        false
    }
}

#[async_trait]
impl Storage for Oci {
    async fn create(&self, _: &Key, _: Bytes) -> Result<bool, RegistryError> {
        Err(RegistryError::OnlyAMirror(self.to_string()))
    }

    async fn replace(&self, key: &Key, contents: Bytes) -> Result<(), RegistryError> {
        self.replace_path(&key.to_string(), contents).await
    }

    async fn replace_from_file(&self, _: &Key, _: &Path) -> Result<(), RegistryError> {
        Err(RegistryError::OnlyAMirror(self.to_string()))
    }

    async fn delete(&self, key: &Key) -> Result<(), RegistryError> {
        self.delete_path(&key.to_string()).await
    }

    async fn list(&self, folder: &str) -> Result<Vec<FileInfo>, RegistryError> {
        let mut files = self.main.draft().await?.files.clone();
        // A mirror with no IR needs no such repository, and its absence may look like a refusal.
        match self.ir.draft().await {
            Err(RegistryError::Service { is_denied: true, .. }) => {}
            draft => files.extend(draft?.files.clone()),
        }
        let inside = files.into_iter().filter(|(path, _)| Path::new(path).starts_with(folder));
        Ok(inside
            .map(|(path, (_, size))| FileInfo { path, size, modified: Timestamp::MAX })
            .collect())
    }

    async fn read_path(&self, path: &str) -> Result<Option<Bytes>, RegistryError> {
        let Some(digest) = self.main.find(path).await? else { return Ok(None) };
        self.main.repository.blob(digest).await
    }

    async fn replace_path(&self, path: &str, contents: Bytes) -> Result<(), RegistryError> {
        let (holder, file) = (self.holder(path), (Digest::of(&contents), contents.len() as u64));
        holder.repository.put_blob(file.0, contents).await?;
        holder.draft().await?.files.insert(path.into(), file);
        Ok(())
    }

    async fn delete_path(&self, path: &str) -> Result<(), RegistryError> {
        let draft = &mut *self.holder(path).draft().await?;
        draft.deleting.blobs.extend(draft.files.remove(path).map(|file| file.0));
        Ok(())
    }

    async fn finish(&self) -> Result<usize, RegistryError> {
        self.ir.commit().await?;
        self.main.commit().await?;
        let kept = self.ir.delete_unused().await + self.main.delete_unused().await;
        self.ir.commit().await?;
        self.main.commit().await.map(|()| kept)
    }
}

impl fmt::Display for Oci {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.main.repository.title())
    }
}
