//! A registry's root: its owners, its index keys, and who may publish where.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use kpm_format::document::{Document, is_default};
use kpm_format::{Digest, Namespace};
use serde::{Deserialize, Serialize};

use crate::chain::Linked;
use crate::envelope::Signed;
use crate::{Chain, Link, PublicKey};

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
        }
    }

    pub fn grants(&self, namespace: &Namespace, publisher: Digest) -> bool {
        self.grants.get(namespace).is_some_and(|publishers| publishers.contains(&publisher))
    }
}

/// A registry's chain of roots.
pub type Roots = Chain<Root>;

impl Roots {
    /// A former grantee's releases stay valid.
    pub(crate) fn ever_granted(&self, namespace: &Namespace, publisher: Digest) -> bool {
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
}
