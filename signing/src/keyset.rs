//! A publisher's keys. A key that a later version leaves out is retired: what it signed stays
//! valid, and it cannot publish.

use std::collections::BTreeSet;

use kpm_format::document::Document;
use kpm_format::release::Release;
use serde::{Deserialize, Serialize};

use crate::chain::Linked;
use crate::envelope::Signed;
use crate::{Chain, Envelope, Link, PrivateKey, PublicKey, TrustError};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Keyset {
    #[serde(flatten)]
    pub link: Link,
}

/// A publisher is identified by their chain of keysets.
pub type Publisher = Chain<Keyset>;

impl Publisher {
    /// Version 1 depends on the key alone, so a key in CI needs nothing else to give the same ID.
    pub fn of_key(key: &PrivateKey) -> Result<Self, TrustError> {
        Self::start(&Keyset { link: Link::first(key.public()) }, key)
    }

    /// Whether a release's signatures would meet a threshold, had `key` not been revoked.
    pub fn accepted_with(&self, key: &PublicKey, release: &Envelope) -> bool {
        let mut signers = release.signers::<Release>().unwrap_or_default();
        signers.retain(|signer| signer == key || !self.revokes_key(signer));
        signers.contains(key) && self.ever_met_by(&signers)
    }

    /// Whether the keys meet the threshold of any keyset, current or not.
    pub(crate) fn ever_met_by(&self, signers: &BTreeSet<PublicKey>) -> bool {
        self.history().any(|(_, keyset)| keyset.link.quorum.is_met_by(signers))
    }
}

impl Document for Keyset {
    const NAME: &'static str = "keyset";

    fn validate(&self) -> Result<(), String> {
        self.link.validate()
    }
}

impl Signed for Keyset {}

impl Linked for Keyset {
    fn link(&self) -> &Link {
        &self.link
    }

    fn link_mut(&mut self) -> &mut Link {
        &mut self.link
    }
}
