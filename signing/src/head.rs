//! The head: the signed top of a registry's index.

use jiff::{SignedDuration, Timestamp};
use kpm_format::blob::{Blob, Class};
use kpm_format::document::{Document, is_default};
use kpm_format::{Digest, limits};
use serde::{Deserialize, Serialize};

use crate::chain::StoredChain;
use crate::envelope::Signed;
use crate::{Envelope, PrivateKey, Quorum, Roots, Succession, TrustError};

/// How far a signer's clock may be ahead of ours.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_mins(10);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Head {
    pub registry: Digest,
    pub root_version: u64,
    pub sequence: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub expires: Option<Timestamp>,
    /// The lifetime in seconds of this head and the next, unless the root sets one. 0 means no
    /// expiry, and so does `None` until a server sets its default.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lifetime: Option<u32>,
    /// The chain of roots, each publisher's chain, and each namespace's index.
    pub blobs: Vec<Blob>,
}

impl Head {
    /// Parses a head without verifying it. Use it only to prefetch.
    pub fn unchecked(envelope: &Envelope) -> Result<Self, TrustError> {
        envelope.parse()
    }

    /// Reads a head without verifying it. Use it only to find the roots that verify it and the log
    /// entry that follows it.
    pub fn peek(envelope: &Envelope) -> Result<(Blob, u64), TrustError> {
        if envelope.signers::<Self>()?.is_empty() {
            return Err(TrustError::unsigned(Self::NAME));
        }
        let head: Self = envelope.parse()?;
        let roots = head.blobs.into_iter().find(|blob| blob.class == Class::Root);
        Ok((roots.ok_or(TrustError::BrokenChain { document: "root", version: 1 })?, head.sequence))
    }
}

impl Document for Head {
    const NAME: &'static str = "head";
}

impl Signed for Head {}

/// A head signed by an index key that its root lists, with the chain that leads to that root.
#[derive(Clone, Debug)]
pub struct VerifiedHead {
    head: Head,
    envelope: Envelope,
    roots: Roots,
}

/// A head with its roots, as a client remembers it.
#[derive(Serialize, Deserialize)]
struct Remembered {
    head: Envelope,
    roots: StoredChain,
}

impl Document for Remembered {
    const NAME: &'static str = "registry state";
}

impl VerifiedHead {
    pub fn verify(envelope: Envelope, roots: Roots) -> Result<Self, TrustError> {
        let mut signers = envelope.signers::<Head>()?;
        signers.retain(|key| !roots.revokes_key(key));
        Quorum { keys: roots.latest().index_keys.clone(), threshold: 1 }
            .require(&signers, Head::NAME)?;
        let head: Head = envelope.parse()?;
        if head.registry != roots.id() {
            return Err(TrustError::mismatch("registry in the head", roots.id(), head.registry));
        }
        if head.root_version != roots.version() {
            let what = "root version in the head";
            return Err(TrustError::mismatch(what, roots.version(), head.root_version));
        }
        Ok(Self { head, envelope, roots })
    }

    /// Signs a head over `blobs`, which must include the stored form of `roots`.
    pub fn sign(
        roots: Roots,
        sequence: u64,
        blobs: Vec<Blob>,
        key: &PrivateKey,
        now: Timestamp,
    ) -> Result<Self, TrustError> {
        Self::sign_with_lifetime(roots, sequence, blobs, None, key, now)
    }

    /// Like [`Self::sign`], with a [`Head::lifetime`].
    pub fn sign_with_lifetime(
        roots: Roots,
        sequence: u64,
        blobs: Vec<Blob>,
        lifetime: Option<u32>,
        key: &PrivateKey,
        now: Timestamp,
    ) -> Result<Self, TrustError> {
        let expires = effective_lifetime(&roots, lifetime).map(|life| later(now, duration(life)));
        let (registry, root_version) = (roots.id(), roots.version());
        let head = Head { registry, root_version, sequence, expires, lifetime, blobs };
        Self::verify(Envelope::sign(&head, std::slice::from_ref(key)), roots)
    }

    pub fn from_json(bytes: &[u8], registry: Digest) -> Result<Self, TrustError> {
        limits::METADATA_BYTES.check(bytes.len() as u64)?;
        let Remembered { head, roots } =
            Remembered::from_json(bytes).map_err(TrustError::in_wrapper)?;
        Self::verify(head, Roots::from_stored(roots)?.expect_id(registry)?)
    }

    pub fn to_json(&self) -> Vec<u8> {
        Remembered { head: self.envelope.clone(), roots: self.roots.to_stored() }.to_json()
    }

    pub fn head(&self) -> &Head {
        &self.head
    }

    pub fn envelope(&self) -> &Envelope {
        &self.envelope
    }

    pub fn roots(&self) -> &Roots {
        &self.roots
    }

    /// Heads are ordered by root version, then by sequence.
    pub fn compare(&self, seen: &Self) -> Succession {
        match self.roots.compare(&seen.roots) {
            Succession::Same
                if self.head.sequence == seen.head.sequence && self.head != seen.head =>
            {
                Succession::Conflict
            }
            Succession::Same => self.head.sequence.cmp(&seen.head.sequence).into(),
            by_root => by_root,
        }
    }

    /// Refuses if the next head would drop a field that a newer kpm put in this one.
    pub fn check_rewritable(&self) -> Result<(), TrustError> {
        self.envelope.check_rewritable(&self.head)
    }

    /// The lifetime of this registry's heads in seconds, if it is limited.
    pub fn lifetime(&self) -> Option<u32> {
        effective_lifetime(&self.roots, self.head.lifetime)
    }

    /// Whether to renew this head: heads expire, and it is not in the first half of its lifetime.
    pub fn is_due(&self, now: Timestamp) -> bool {
        let Some(seconds) = self.lifetime() else { return false };
        let life = duration(seconds);
        let young = later(now, life / 2)..=later(now, life + CLOCK_SKEW);
        !self.head.expires.is_some_and(|expires| young.contains(&expires))
    }

    /// Expiry blocks new resolution only: what is locked still installs.
    pub fn check_fresh(&self, now: Timestamp) -> Result<(), TrustError> {
        let root = self.roots.latest();
        for (document, expires) in [("root", root.expires), ("head", self.head.expires)] {
            if let Some(expires) = expires.filter(|expires| *expires < now) {
                return Err(TrustError::Expired { document, expires, now });
            }
        }
        let Some(seconds) = root.max_head_age else { return Ok(()) };
        let latest_allowed = later(now, duration(seconds) + CLOCK_SKEW);
        match self.head.expires {
            Some(expires) if expires <= latest_allowed => Ok(()),
            _ => Err(TrustError::HeadLivesTooLong { seconds, now }),
        }
    }
}

fn effective_lifetime(roots: &Roots, chosen: Option<u32>) -> Option<u32> {
    roots.latest().max_head_age.or(chosen.filter(|seconds| *seconds > 0))
}

fn duration(seconds: u32) -> SignedDuration {
    SignedDuration::from_secs(seconds.into())
}

fn later(now: Timestamp, duration: SignedDuration) -> Timestamp {
    now.checked_add(duration).unwrap_or(Timestamp::MAX)
}
