//! A registry's root: its owners, its index keys, and who may publish where.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use kpm_format::document::{Document, is_default};
use kpm_format::{Digest, Namespace};
use serde::{Deserialize, Serialize};

use crate::chain::Linked;
use crate::envelope::Signed;
use crate::{Chain, Link, PublicKey, Revocations, TrustError};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Root {
    /// Its keys are the owners'.
    #[serde(flatten)]
    pub link: Link,
    /// Any one of these may sign a head.
    pub index_keys: BTreeSet<PublicKey>,
    /// The publishers who may publish in each namespace.
    pub grants: BTreeMap<Namespace, BTreeSet<Digest>>,
    /// Keysets that stay trusted although a key that this registry revokes signed them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub endorsed: BTreeSet<Digest>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub expires: Option<Timestamp>,
    /// In seconds. When set, every head must expire within it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub max_head_age: Option<u32>,
    /// The releases that this version purges, by digest. Like revocations, they accumulate.
    #[serde(default, skip_serializing_if = "is_default")]
    pub purged: BTreeMap<Digest, Tombstone>,
}

/// What is left of a purged release. It names no package, since every reader sees the root.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tombstone {
    #[serde(default, skip_serializing_if = "is_default")]
    pub reason: String,
    /// The blobs that the release listed.
    pub blobs: BTreeSet<Digest>,
}

impl Root {
    pub fn first(
        owner: PublicKey,
        index_key: PublicKey,
        grants: BTreeMap<Namespace, BTreeSet<Digest>>,
    ) -> Self {
        Self {
            link: Link::first(owner),
            index_keys: [index_key].into(),
            grants,
            endorsed: BTreeSet::new(),
            expires: None,
            max_head_age: None,
            purged: BTreeMap::new(),
        }
    }

    pub(crate) fn grants(&self, namespace: &Namespace, publisher: Digest) -> bool {
        self.grants.get(namespace).is_some_and(|publishers| publishers.contains(&publisher))
    }
}

/// A registry's chain of roots.
pub type Roots = Chain<Root>;

impl Roots {
    /// `None` unless the release was purged.
    pub fn tombstone(&self, release: Digest) -> Option<&Tombstone> {
        self.versions.iter().find_map(|version| version.document.purged.get(&release))
    }

    pub fn check_not_purged(&self, release: Digest) -> Result<(), TrustError> {
        let purged = |tombstone: &Tombstone| TrustError::Purged(tombstone.reason.clone());
        self.tombstone(release).map(purged).map_or(Ok(()), Err)
    }

    pub fn ever_granted_anything(&self, publisher: Digest) -> bool {
        let mut grants = self.versions.iter().flat_map(|version| version.document.grants.values());
        grants.any(|publishers| publishers.contains(&publisher))
    }

    /// A former grantee's releases stay valid.
    pub fn ever_granted(&self, namespace: &Namespace, publisher: Digest) -> bool {
        self.versions.iter().any(|version| version.document.grants(namespace, publisher))
    }
}

impl Document for Root {
    const NAME: &'static str = "root";

    fn validate(&self) -> Result<(), String> {
        if self.index_keys.is_empty() {
            return Err("it lists no index key".into());
        }
        self.link.validate()
    }
}

impl Signed for Root {}

impl Linked for Root {
    fn link(&self) -> &Link {
        &self.link
    }

    fn link_mut(&mut self) -> &mut Link {
        &mut self.link
    }

    fn clear_additions(&mut self) {
        self.link.revoked = Revocations::default();
        self.purged.clear();
    }
}
