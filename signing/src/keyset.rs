//! A publisher's keys. A key that a later version leaves out is retired: what it signed stays
//! valid, and it cannot publish.

use kpm_format::document::Document;
use serde::{Deserialize, Serialize};

use crate::chain::Linked;
use crate::envelope::Signed;
use crate::{Chain, Link, PrivateKey, TrustError};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Keyset {
    #[serde(flatten)]
    pub link: Link,
}

/// A publisher is their chain of keysets.
pub type Publisher = Chain<Keyset>;

impl Publisher {
    /// Version 1 depends on the key alone, so a key in CI needs nothing else to give the same ID.
    pub fn of_key(key: &PrivateKey) -> Result<Self, TrustError> {
        Self::start(&Keyset { link: Link::first(key.public()) }, key)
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
