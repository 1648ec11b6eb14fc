//! Chains of roots or keysets. Version 1's digest is the chain's ID. Each later version names its
//! predecessor, and its signatures must meet both the old and the new threshold.

use std::collections::BTreeSet;

use kpm_format::document::{Document, is_default};
use kpm_format::{Digest, limits};
use serde::{Deserialize, Serialize};

use crate::envelope::Signed;
use crate::{Envelope, PrivateKey, PublicKey, TrustError};

/// A set of keys, and how many of them must sign.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Quorum {
    pub keys: BTreeSet<PublicKey>,
    pub threshold: usize,
}

impl Quorum {
    pub fn single(key: PublicKey) -> Self {
        Self { keys: [key].into(), threshold: 1 }
    }

    pub(crate) fn is_met_by(&self, signers: &BTreeSet<PublicKey>) -> bool {
        self.keys.intersection(signers).count() >= self.threshold
    }

    /// The error for signers who do not meet it.
    pub(crate) fn shortfall(
        &self,
        signers: &BTreeSet<PublicKey>,
        document: &'static str,
    ) -> TrustError {
        let valid = self.keys.intersection(signers).count();
        TrustError::TooFewSignatures { document, valid, threshold: self.threshold }
    }

    pub(crate) fn require(
        &self,
        signers: &BTreeSet<PublicKey>,
        document: &'static str,
    ) -> Result<(), TrustError> {
        if self.is_met_by(signers) { Ok(()) } else { Err(self.shortfall(signers, document)) }
    }
}

/// What one version revokes. Revocations accumulate along a chain, and cannot be undone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Revocations {
    #[serde(skip_serializing_if = "is_default")]
    pub keys: BTreeSet<PublicKey>,
    #[serde(skip_serializing_if = "is_default")]
    pub releases: BTreeSet<Digest>,
}

/// The fields that roots and keysets share.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Link {
    version: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    previous: Option<Digest>,
    #[serde(flatten)]
    pub quorum: Quorum,
    #[serde(default, skip_serializing_if = "is_default")]
    pub revoked: Revocations,
}

impl Link {
    pub(crate) fn first(key: PublicKey) -> Self {
        Self {
            version: 1,
            previous: None,
            quorum: Quorum::single(key),
            revoked: Revocations::default(),
        }
    }

    pub(crate) fn validate(&self) -> Result<(), String> {
        let Quorum { keys, threshold } = &self.quorum;
        if (1..=keys.len()).contains(threshold) {
            return Ok(());
        }
        Err(format!(
            "its threshold is {threshold}, and must be between 1 and the number of keys, {}",
            keys.len()
        ))
    }
}

/// A document that forms a chain.
pub trait Linked: Signed + Clone {
    fn link(&self) -> &Link;
    fn link_mut(&mut self) -> &mut Link;

    /// Clears the fields that accumulate along a chain, which the next version does not repeat.
    fn clear_additions(&mut self) {
        self.link_mut().revoked = Revocations::default();
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Version<T> {
    pub(crate) document: T,
    pub(crate) digest: Digest,
    pub(crate) signers: BTreeSet<PublicKey>,
    envelope: Envelope,
}

/// A whole chain, verified from version 1 on. It is never empty.
#[derive(Clone, Debug)]
pub struct Chain<T> {
    pub(crate) versions: Vec<Version<T>>,
}

/// A chain as it is stored.
#[derive(Serialize, Deserialize)]
pub(crate) struct StoredChain {
    versions: Vec<Envelope>,
}

impl Document for StoredChain {
    const NAME: &'static str = "chain of signed documents";
}

/// How a chain or head relates to one seen before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Succession {
    Same,
    Newer,
    Older,
    /// Neither extends the other.
    Conflict,
}

impl<T: Linked> Chain<T> {
    pub fn start(first: &T, key: &PrivateKey) -> Result<Self, TrustError> {
        Self { versions: Vec::new() }.push(Envelope::sign(first, std::slice::from_ref(key)))
    }

    /// Verifies a stored chain. This does not check whose it is: see [`Self::expect_id`].
    pub fn from_json(bytes: &[u8]) -> Result<Self, TrustError> {
        limits::DOCUMENT_BYTES.check(bytes.len() as u64)?;
        Self::from_stored(StoredChain::from_json(bytes).map_err(TrustError::in_wrapper)?)
    }

    pub(crate) fn from_stored(stored: StoredChain) -> Result<Self, TrustError> {
        if stored.versions.is_empty() {
            return Err(TrustError::BrokenChain { document: T::NAME, version: 1 });
        }
        stored.versions.into_iter().try_fold(Self { versions: Vec::new() }, Self::push)
    }

    pub(crate) fn to_stored(&self) -> StoredChain {
        StoredChain {
            versions: self.versions.iter().map(|version| version.envelope.clone()).collect(),
        }
    }

    pub fn to_json(&self) -> Vec<u8> {
        self.to_stored().to_json()
    }

    pub fn expect_id(self, id: Digest) -> Result<Self, TrustError> {
        if self.id() == id {
            Ok(self)
        } else {
            Err(TrustError::WrongId { document: T::NAME, expected: id, found: self.id() })
        }
    }

    /// Signs the next version, which `edit` makes from the latest.
    pub fn extend(
        &self,
        keys: &[PrivateKey],
        edit: impl FnOnce(&mut T),
    ) -> Result<Self, TrustError> {
        self.last().envelope.check_rewritable(self.latest())?;
        let mut next = self.successor();
        edit(&mut next);
        self.clone().push(Envelope::sign(&next, keys))
    }

    /// Like [`Self::extend`], but signs nothing if `edit` changes nothing.
    pub fn amend(&self, keys: &[PrivateKey], edit: impl FnOnce(&mut T)) -> Result<Self, TrustError>
    where
        T: PartialEq,
    {
        let mut edited = self.successor();
        edit(&mut edited);
        if edited == self.successor() {
            return Ok(self.clone());
        }
        self.extend(keys, |next| *next = edited)
    }

    /// The next version, before any change.
    fn successor(&self) -> T {
        let mut next = self.latest().clone();
        next.clear_additions();
        let link = next.link_mut();
        link.version += 1;
        link.previous = Some(self.last().digest);
        next
    }

    pub(crate) fn push(mut self, envelope: Envelope) -> Result<Self, TrustError> {
        let signers = envelope.signers::<T>()?;
        match self.versions.last() {
            Some(last) => last.document.link().quorum.require(&signers, T::NAME)?,
            // Version 1 lists its own keys, so before parsing, only check that it is signed.
            None if signers.is_empty() => return Err(TrustError::unsigned(T::NAME)),
            None => {}
        }
        let document: T = envelope.parse()?;
        let link = document.link();
        let version = self.versions.len() as u64 + 1;
        let previous = self.versions.last().map(|last| last.digest);
        if link.version != version || link.previous != previous {
            return Err(TrustError::BrokenChain { document: T::NAME, version });
        }
        link.quorum.require(&signers, T::NAME)?;
        let is_revoked =
            |key: &&PublicKey| link.revoked.keys.contains(key) || self.revokes_key(key);
        if let Some(key) = link.quorum.keys.iter().find(is_revoked) {
            return Err(TrustError::RevokedKey { document: T::NAME, key: key.clone() });
        }
        self.versions.push(Version { document, digest: envelope.digest(), signers, envelope });
        Ok(self)
    }

    /// The registry ID or publisher ID.
    pub fn id(&self) -> Digest {
        self.versions[0].digest
    }

    pub fn version(&self) -> u64 {
        self.versions.len() as u64
    }

    pub fn latest(&self) -> &T {
        &self.last().document
    }

    fn last(&self) -> &Version<T> {
        &self.versions[self.versions.len() - 1]
    }

    /// The chain as it was at `version`, or at the nearest one that it has.
    pub fn up_to(&self, version: u64) -> Self
    where
        T: Clone,
    {
        let count = version.clamp(1, self.version()) as usize;
        Self { versions: self.versions[..count].to_vec() }
    }

    pub fn compare(&self, seen: &Self) -> Succession {
        let mut pairs = self.versions.iter().zip(&seen.versions);
        if pairs.any(|(ours, theirs)| ours.digest != theirs.digest) {
            return Succession::Conflict;
        }
        self.version().cmp(&seen.version()).into()
    }

    /// Each version with its digest, oldest first.
    pub fn history(&self) -> impl Iterator<Item = (Digest, &T)> {
        self.versions.iter().map(|version| (version.digest, &version.document))
    }

    fn links(&self) -> impl Iterator<Item = &Link> {
        self.versions.iter().map(|version| version.document.link())
    }

    /// Whether the key is current, or was in an earlier version.
    pub fn ever_listed(&self, key: &PublicKey) -> bool {
        self.links().any(|link| link.quorum.keys.contains(key))
    }

    pub fn revokes_key(&self, key: &PublicKey) -> bool {
        self.links().any(|link| link.revoked.keys.contains(key))
    }

    pub fn revokes_release(&self, release: Digest) -> bool {
        self.links().any(|link| link.revoked.releases.contains(&release))
    }
}

impl From<std::cmp::Ordering> for Succession {
    fn from(ordering: std::cmp::Ordering) -> Self {
        match ordering {
            std::cmp::Ordering::Less => Self::Older,
            std::cmp::Ordering::Equal => Self::Same,
            std::cmp::Ordering::Greater => Self::Newer,
        }
    }
}
