//! The signed documents in a store, and verifying a locked release against them.
//!
//! The stored state of a registry or publisher only moves forward. Each state is a file named by
//! its position, and the highest wins, so this needs no lock.

use std::path::{Path, PathBuf};
use std::{fs, io};

use kpm_format::blob::{Blob, Class};
use kpm_format::document::Document;
use kpm_format::index::{self, NamespaceIndex};
use kpm_format::lockfile::LockedPackage;
use kpm_format::manifest::Binding;
use kpm_format::{Diagnostic, Digest, Error, Namespace, PackageName, Result, limits};
use kpm_signing::{Authority, Envelope, Publisher, VerifiedHead, VerifiedRelease};

use super::{Medium, Store};

/// A release's envelope with the documents that vouch for it, not yet checked against each other.
struct Evidence {
    envelope: Envelope,
    publisher: Publisher,
    /// The registry under which `publisher` is remembered.
    scope: Option<Digest>,
    head: Option<VerifiedHead>,
}

/// Files for a bundle, by their paths in the store.
type Documents = Vec<(PathBuf, Vec<u8>)>;

impl Store {
    /// The envelope stored under this digest, not yet verified.
    pub fn release(&self, digest: Digest) -> Result<Option<Envelope>> {
        self.parse(&self.release_path(digest), limits::DOCUMENT_BYTES.max, Envelope::from_json)
    }

    pub fn publisher(&self, id: Digest, registry: Option<Digest>) -> Result<Option<Publisher>> {
        self.newest(&self.keysets_folder(id, registry), |bytes| {
            Publisher::from_json(bytes)?.expect_id(id)
        })
    }

    pub fn head(&self, registry: Digest) -> Result<Option<VerifiedHead>> {
        self.newest(&self.registries_folder().join(registry.hex()), |bytes| {
            VerifiedHead::from_json(bytes, registry)
        })
    }

    /// The release that a lockfile names, merged with its supplements.
    pub fn locked_release(
        &self,
        name: &PackageName,
        locked: &LockedPackage,
        registries: &[Binding],
    ) -> Result<Option<VerifiedRelease>> {
        let verified = |name, locked| {
            let evidence = self.evidence(name, locked, registries)?;
            evidence.map(|evidence| self.verify(name, locked, &evidence)).transpose()
        };
        let Some(mut release) = verified(name, locked)? else { return Ok(None) };
        for (name, locked) in &locked.supplements {
            let Some(supplement) = verified(name, locked)? else { return Ok(None) };
            release = release.with_supplement(supplement)?;
        }
        Ok(Some(release))
    }

    /// All that [`Self::locked_release`] reads for one release, if that verifies.
    pub fn trust_documents(
        &self,
        name: &PackageName,
        locked: &LockedPackage,
        registries: &[Binding],
    ) -> Result<Option<Documents>> {
        let Some(evidence) = self.evidence(name, locked, registries)? else { return Ok(None) };
        self.verify(name, locked, &evidence)?;
        let Evidence { envelope, publisher, scope, head } = evidence;
        let mut documents = vec![
            (self.release_path(locked.release), envelope.to_json()),
            (self.publisher_path(&publisher, scope), publisher.to_json()),
        ];
        documents.extend(head.map(|head| (self.head_path(&head), head.to_json())));
        Ok(Some(documents))
    }

    fn evidence(
        &self,
        name: &PackageName,
        locked: &LockedPackage,
        registries: &[Binding],
    ) -> Result<Option<Evidence>> {
        let head = match locked.registry {
            Some(id) => self.head(id)?,
            None => self.head_over_archive(name.namespace(), registries)?,
        };
        if locked.registry.is_some() && head.is_none() {
            return Ok(None);
        }
        let mut scope = head.as_ref().map(|head| head.head().registry);
        let mut publisher = self.publisher(locked.publisher, scope)?;
        // The archive was installed before its namespace was bound.
        if publisher.is_none() && locked.registry.is_none() {
            (scope, publisher) = (None, self.publisher(locked.publisher, None)?);
        }
        let found = self.release(locked.release)?.zip(publisher);
        Ok(found.map(|(envelope, publisher)| Evidence { envelope, publisher, scope, head }))
    }

    fn head_over_archive(
        &self,
        namespace: &Namespace,
        registries: &[Binding],
    ) -> Result<Option<VerifiedHead>> {
        let Some(bound) = registries.iter().find(|bound| bound.takes(namespace, registries)) else {
            return Ok(None);
        };
        let head = self.head(bound.id)?;
        Ok(head.filter(|head| bound.speaks_for(namespace, &head.roots().latest().grants)))
    }

    fn verify(
        &self,
        name: &PackageName,
        locked: &LockedPackage,
        Evidence { envelope, publisher, head, .. }: &Evidence,
    ) -> Result<VerifiedRelease> {
        let release = Authority { publisher, roots: head.as_ref().map(VerifiedHead::roots) }
            .verify(envelope.clone())
            .and_then(|release| release.expect(name, &locked.version, locked.release))
            .map_err(|error| match error {
                kpm_signing::TrustError::NotGranted { .. } => Error::from(error),
                _ if error.is_revocation() => Error::from(error),
                _ => self.damaged(&self.release_path(locked.release), error),
            })?;
        match head {
            Some(head) if release.needs_listing() && self.knows_unlisted(head, &release)? => {
                Err(Error::from(release.unlisted()))
            }
            _ => Ok(release),
        }
    }

    /// Whether the stored indexes lack the release. If they are missing, as in a bundle and some
    /// stores, this uses the result that the install recorded.
    pub fn knows_unlisted(&self, head: &VerifiedHead, release: &VerifiedRelease) -> Result<bool> {
        let name = &release.name;
        let found = index::find(&head.head().blobs, &Class::Namespace, name.namespace().as_str());
        let Some(blob) = found else { return Ok(true) };
        if let Some(namespace) = self.index::<NamespaceIndex>(blob)? {
            let found = index::find(&namespace.blobs, &Class::Package, name.short_name());
            let Some(blob) = found else { return Ok(true) };
            if let Some(package) = self.index(blob)? {
                return Ok(!release.is_listed_in(&package));
            }
        }
        let mark = self.unlisted_path(head.head().registry, release.digest());
        Ok(self.read(&mark, 0)?.is_some())
    }

    /// An index is only cached here, so a damaged one counts as absent.
    pub fn index<T: Document>(&self, blob: &Blob) -> Result<Option<T>> {
        let stored = self.read(&self.blob_path(blob.digest), blob.size)?;
        Ok(stored.and_then(|stored| blob.open_document(&stored).ok()))
    }

    /// The states in one registry's or publisher's folder, oldest first.
    pub fn states(&self, folder: &Path) -> Result<Vec<PathBuf>> {
        let mut states = match &self.medium {
            Medium::BundleFile(packed) => packed.children(folder),
            _ => match fs_err::read_dir(folder) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
                entries => {
                    entries.and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect())?
                }
            },
        };
        states.retain(|path| {
            let name = path.file_name().unwrap_or_default().as_encoded_bytes();
            name.iter().all(|byte| byte.is_ascii_digit() || *byte == b'-')
        });
        states.sort();
        Ok(states)
    }

    fn newest<T, E: Diagnostic>(
        &self,
        folder: &Path,
        verify: impl Fn(&[u8]) -> Result<T, E>,
    ) -> Result<Option<T>> {
        while let Some(path) = self.states(folder)?.pop() {
            match self.parse(&path, limits::METADATA_BYTES.max, &verify)? {
                // An install replaced it between the listing and the read.
                None if fs::symlink_metadata(&path).is_err() => {}
                state => return Ok(state),
            }
        }
        Ok(None)
    }
}
