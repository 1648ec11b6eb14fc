//! The bodies of the server's API, which the server's `openapi.json` describes.
//!
//! Each may gain fields, so both sides ignore those that they do not know.

use kpm_format::Digest;
use kpm_signing::{Envelope, Publisher};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::RegistryError;

/// The body of every error response.
#[derive(Serialize, Deserialize)]
pub struct Refusal {
    pub error: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
}

/// A publisher's chain, in its stored form.
#[derive(Serialize, Deserialize)]
#[serde(transparent)]
pub struct Keysets(Value);

impl Keysets {
    pub fn of(publisher: &Publisher) -> Result<Self, RegistryError> {
        Ok(serde_json::from_slice(&publisher.to_json()).map_err(std::io::Error::from)?)
    }

    pub fn verify(&self) -> Result<Publisher, RegistryError> {
        Ok(Publisher::from_json(self.0.to_string().as_bytes())?)
    }
}

/// A release that is offered for publishing.
#[derive(Serialize, Deserialize)]
pub struct Offer {
    pub release: Envelope,
    pub keysets: Keysets,
    #[serde(default)]
    pub dry_run: bool,
}

/// The response to an [`Offer`]: the blobs to upload.
#[derive(Serialize, Deserialize)]
pub struct Wanted {
    pub new: bool,
    pub missing: Vec<Digest>,
}

#[derive(Serialize, Deserialize)]
pub struct Yank {
    pub yanked: bool,
    #[serde(default)]
    pub reason: String,
}

#[derive(Serialize, Deserialize)]
pub struct Committed {
    pub changed: bool,
}
