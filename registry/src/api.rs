//! The bodies of the server's API, which `server/openapi.json` describes.

use serde::{Deserialize, Serialize};

/// The body of every answer that is not a success.
#[derive(Serialize, Deserialize)]
pub(crate) struct Refusal {
    pub(crate) error: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) hint: Option<String>,
}
