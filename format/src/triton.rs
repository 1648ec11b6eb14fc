//! What a release says of the Triton builds that its kernels were recorded under.

use serde::{Deserialize, Serialize};

use crate::{Code, text};

/// One Triton under one Python. Its kernels' keys match under no other.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TritonBuild {
    /// A digest of Triton's own files, and of `python`.
    #[serde(deserialize_with = "text::deserialize_line")]
    pub id: String,
    #[serde(deserialize_with = "text::deserialize_line")]
    pub version: String,
    /// As in the name of an extension module: `cpython-312-x86_64-linux-gnu`.
    #[serde(deserialize_with = "text::deserialize_line")]
    pub python: String,
    /// The kinds of binary that it compiled.
    #[serde(default)]
    pub code: Vec<Code>,
}

/// The GPU that Triton compiled this for, such as `sm_90` for an `sm_90a` cubin.
pub fn architecture(code: &Code) -> Option<String> {
    match code {
        Code::Cubin(cubin) => Some(cubin.target.sm.to_string()),
        Code::Hsaco(hsaco) => Some(hsaco.target.processor.clone()),
        _ => None,
    }
}
