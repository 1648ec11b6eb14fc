//! What a variant says about each of its kernels. A fact that its kind does not record is `None`.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::document::is_default;
use crate::launch::LaunchFacts;
use crate::{Digest, ParseError};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Kernel {
    #[serde(deserialize_with = "crate::text::deserialize_line")]
    pub name: String,
    /// Its entry point, if that differs from its name: GLSL calls every one `main`.
    #[serde(skip_serializing_if = "is_default")]
    pub symbol: Option<String>,
    /// A hash of its own instructions, without the constants and functions that they refer to.
    #[serde(skip_serializing_if = "is_default")]
    pub code: Option<Fingerprint>,
    /// In order, without those that the runtime fills in.
    #[serde(skip_serializing_if = "is_default")]
    pub parameters: Option<Vec<Parameter>>,
    /// Registers for each thread; on AMD, vector registers.
    #[serde(skip_serializing_if = "is_default")]
    pub registers: Option<u32>,
    /// AMD's scalar registers.
    #[serde(skip_serializing_if = "is_default")]
    pub scalar_registers: Option<u32>,
    /// Bytes of registers spilled to memory, for each thread. A cubin records only that it spills,
    /// so there this is the whole stack frame, an upper bound.
    #[serde(skip_serializing_if = "is_default")]
    pub spill_bytes: Option<u32>,
    /// Stack or scratch memory for each thread: spills and local arrays.
    #[serde(skip_serializing_if = "is_default")]
    pub stack_bytes: Option<u32>,
    /// Static shared memory for each block, as the vendor's tools print it.
    #[serde(skip_serializing_if = "is_default")]
    pub shared_bytes: Option<u32>,
    /// The part of `shared_bytes` that NVIDIA reserves for itself, from sm_90 on.
    #[serde(skip_serializing_if = "is_default")]
    pub reserved_shared_bytes: u32,
    /// The most threads that a block may have.
    #[serde(skip_serializing_if = "is_default")]
    pub max_threads: Option<u32>,
    /// The one block size that it can be launched with.
    #[serde(skip_serializing_if = "is_default")]
    pub required_block: Option<[u32; 3]>,
    /// The one cluster size that it can be launched with.
    #[serde(skip_serializing_if = "is_default")]
    pub required_cluster: Option<[u32; 3]>,
    /// Whether it must be launched in clusters.
    #[serde(skip_serializing_if = "is_default")]
    pub needs_cluster: bool,
    /// Whether it waits for its whole grid, which takes a cooperative launch.
    #[serde(skip_serializing_if = "is_default")]
    pub syncs_grid: bool,
    /// The wavefront or subgroup size it was compiled for.
    #[serde(skip_serializing_if = "is_default")]
    pub subgroup_size: Option<u32>,
    /// Named barriers in use.
    #[serde(skip_serializing_if = "is_default")]
    pub barriers: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub launch: LaunchFacts,
}

impl Kernel {
    /// The shared memory that a block uses: static and declared dynamic, without NVIDIA's reserve.
    pub fn block_shared_bytes(&self) -> Option<u64> {
        let own = self.shared_bytes?.saturating_sub(self.reserved_shared_bytes);
        Some(u64::from(own) + u64::from(self.launch.dynamic_shared_bytes))
    }

    pub fn cluster(&self) -> Option<[u32; 3]> {
        self.required_cluster.or(self.launch.cluster)
    }

    pub fn is_cooperative(&self) -> bool {
        self.syncs_grid || self.launch.cooperative
    }

    pub fn symbol(&self) -> &str {
        self.symbol.as_deref().unwrap_or(&self.name)
    }
}

/// A digest prefix. It detects a changed kernel, but gives no security. Whole digests do not
/// compress, and would make up most of the stored details.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fingerprint(u64);

impl Fingerprint {
    pub fn of(bytes: &[u8]) -> Self {
        Self(Digest::of(bytes).prefix())
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl FromStr for Fingerprint {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let mut bytes = [0; 8];
        hex::decode_to_slice(text, &mut bytes)
            .map_err(|_| ParseError::new(text, "a fingerprint", "write 16 hex digits"))?;
        Ok(Self(u64::from_be_bytes(bytes)))
    }
}

serde_as_text!(Fingerprint);

/// Where one argument lies in a kernel's argument buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parameter {
    pub offset: u32,
    pub size: u32,
}
