//! Whether a release may be trusted.

use std::collections::BTreeSet;
use std::ops::Deref;
use std::sync::Arc;

use kpm_format::document::Document;
use kpm_format::index::PackageIndex;
use kpm_format::release::Release;
use kpm_format::{Digest, PackageName};
use semver::Version;

use crate::{Envelope, PublicKey, Publisher, Roots, TrustError};

/// A release that its publisher signed and nobody revoked. Only [`Authority`] makes one.
#[derive(Clone, Debug)]
pub struct VerifiedRelease {
    release: Arc<Release>,
    digest: Digest,
    envelope: Arc<Envelope>,
    supplements: Vec<VerifiedRelease>,
    has_current_keys: bool,
    /// `None` if no registry has authority over it.
    has_current_grant: Option<bool>,
}

impl VerifiedRelease {
    pub fn digest(&self) -> Digest {
        self.digest
    }

    pub fn envelope(&self) -> &Envelope {
        &self.envelope
    }

    pub fn shared(&self) -> Arc<Release> {
        Arc::clone(&self.release)
    }

    /// Whether it could not be published today, and so is valid only if its registry lists it.
    /// Nothing else shows that it was signed while its keys and grant were current.
    pub fn needs_listing(&self) -> bool {
        self.has_current_grant.is_some_and(|is_granted| !(is_granted && self.has_current_keys))
    }

    pub fn is_listed_in(&self, index: &PackageIndex) -> bool {
        index.get(&self.version).is_some_and(|entry| entry.release == self.digest)
    }

    /// The error for a release that [needs a listing](Self::needs_listing) and has none.
    pub fn unlisted(&self) -> TrustError {
        let signer = match self.has_current_keys {
            true => "a publisher whose grant has ended",
            false => "keys that are retired, or too few today",
        };
        TrustError::Unlisted { release: self.title(), signer }
    }

    /// The supplements whose tables and blobs this view holds beside the publisher's own.
    pub fn supplements(&self) -> &[VerifiedRelease] {
        &self.supplements
    }

    /// Whether this is a supplement of exactly that release.
    pub fn supplements_release(&self, original: &Self) -> bool {
        self.original.as_ref().is_some_and(|named| named.release == original.digest)
    }

    /// The merged view of this release and a supplement of it. It keeps the original's name, digest
    /// and envelope, and the original's table and blob indexes stay valid.
    pub fn with_supplement(mut self, supplement: VerifiedRelease) -> Result<Self, TrustError> {
        crate::supplement::merge(Arc::make_mut(&mut self.release), self.digest, &supplement)?;
        self.supplements.push(supplement);
        Ok(self)
    }

    /// Checks that it is the release that was asked for, which a valid signature does not show.
    pub fn expect(
        self,
        name: &PackageName,
        version: &Version,
        digest: Digest,
    ) -> Result<Self, TrustError> {
        if (&self.name, &self.version) != (name, version) {
            let found = format!("{} {}", self.name, self.version);
            return Err(TrustError::mismatch("package", format!("{name} {version}"), found));
        }
        if self.digest != digest {
            return Err(TrustError::mismatch("release", digest, self.digest));
        }
        Ok(self)
    }
}

impl Deref for VerifiedRelease {
    type Target = Release;

    fn deref(&self) -> &Release {
        &self.release
    }
}

impl Envelope {
    /// Reads a release without verifying it. Use it only to find its files in a store.
    pub fn peek_release(&self) -> Result<Release, TrustError> {
        self.parse()
    }
}

/// Who vouches for a release: its publisher and, if it is in a registry, that registry's owners.
#[derive(Clone, Copy)]
pub struct Authority<'a> {
    pub publisher: &'a Publisher,
    pub roots: Option<&'a Roots>,
}

impl<'a> Authority<'a> {
    /// Verifies a release that exists already. Retired keys and former grantees still count, so
    /// unless it was found in the index, see [`VerifiedRelease::needs_listing`].
    pub fn verify(self, envelope: Envelope) -> Result<VerifiedRelease, TrustError> {
        if let Some(roots) = self.roots {
            roots.check_not_purged(envelope.digest())?;
        }
        let publisher = self.trusted_keysets();
        let signers = self.check_signers(&publisher, &envelope)?;

        let (release, digest) = (envelope.parse::<Release>()?, envelope.digest());
        if release.publisher != publisher.id() {
            let what = "publisher in the release";
            return Err(TrustError::mismatch(what, publisher.id(), release.publisher));
        }
        if let Some(by) = self.revoker(digest) {
            return Err(TrustError::RevokedRelease { release: release.title(), by });
        }
        let (namespace, id) = (release.name.namespace(), release.publisher);
        if self.roots.is_some_and(|roots| !roots.ever_granted(namespace, id)) {
            return Err(not_granted(&release));
        }
        Ok(VerifiedRelease {
            has_current_keys: publisher.latest().link.quorum.is_met_by(&signers),
            has_current_grant: self.roots.map(|roots| roots.latest().grants(namespace, id)),
            release: Arc::new(release),
            digest,
            envelope: Arc::new(envelope),
            supplements: Vec::new(),
        })
    }

    /// Verifies a release that is to be published, which needs current keys and a current grant.
    pub fn verify_new(self, envelope: Envelope) -> Result<VerifiedRelease, TrustError> {
        let release = self.verify(envelope)?;
        if !release.has_current_keys {
            return Err(TrustError::RetiredKeys);
        }
        if release.has_current_grant == Some(false) {
            return Err(not_granted(&release));
        }
        Ok(release)
    }

    /// The signers that nobody revoked must meet the threshold of one of the keysets. Returns them.
    fn check_signers(
        self,
        publisher: &Publisher,
        envelope: &Envelope,
    ) -> Result<BTreeSet<PublicKey>, TrustError> {
        let signers = envelope.signers::<Release>()?.into_iter();
        let (revoked, live): (BTreeSet<_>, _) =
            signers.partition(|key| self.revokes(publisher, key));
        if publisher.ever_met_by(&live) {
            return Ok(live);
        }
        Err(match revoked.first().or_else(|| self.key_that_disowns(publisher, &live)) {
            Some(key) => TrustError::RevokedKey { document: Release::NAME, key: key.clone() },
            None => publisher.latest().link.quorum.shortfall(&live, Release::NAME),
        })
    }

    /// The revoked key that cut the chain down to `trusted`, if `signers` are valid only after the
    /// cut. So what a thief signed after rotating keys is reported as revoked, and not as damaged.
    fn key_that_disowns(
        self,
        trusted: &Publisher,
        signers: &BTreeSet<PublicKey>,
    ) -> Option<&'a PublicKey> {
        let first_cut = self.publisher.versions.get(trusted.versions.len())?;
        let revoked = first_cut.signers.iter().find(|key| self.revokes(trusted, key));
        revoked.filter(|_| self.publisher.ever_met_by(signers))
    }

    /// Who revoked the release, if anyone did.
    pub fn revoker(self, release: Digest) -> Option<&'static str> {
        let withdraws =
            |roots: &Roots| roots.revokes_release(release) || roots.tombstone(release).is_some();
        if self.roots.is_some_and(withdraws) {
            return Some("the registry's owner");
        }
        self.trusted_keysets().revokes_release(release).then_some("its publisher")
    }

    fn revokes(self, publisher: &Publisher, key: &PublicKey) -> bool {
        publisher.revokes_key(key) || self.roots.is_some_and(|roots| roots.revokes_key(key))
    }

    /// The keysets before the first one that needed a key which the root revokes. Otherwise a thief
    /// could escape the revocation by rotating to a key of their own.
    pub fn trusted_keysets(self) -> Publisher {
        let mut publisher = self.publisher.clone();
        let Some(roots) = self.roots else { return publisher };
        let versions = &self.publisher.versions;
        let endorsed =
            versions.iter().rposition(|version| roots.latest().endorsed.contains(&version.digest));
        let first_untrusted = (endorsed.unwrap_or(0) + 1..versions.len()).find(|&index| {
            let mut signers = versions[index].signers.clone();
            signers.retain(|key| !roots.revokes_key(key));
            !versions[index - 1].document.link.quorum.is_met_by(&signers)
        });
        publisher.versions.truncate(first_untrusted.unwrap_or(versions.len()));
        publisher
    }
}

fn not_granted(release: &Release) -> TrustError {
    let namespace = release.name.namespace().clone();
    TrustError::NotGranted { namespace, publisher: release.publisher }
}
