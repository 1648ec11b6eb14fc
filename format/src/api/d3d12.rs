//! Direct3D 12: DXIL. kpm packages and resolves it, but does not run it.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::document::is_default;
use crate::{MajorMinor, ParseError, text};

/// The bits of the `SFI0` part that compute shaders set, by LLVM's names for them.
const FEATURES: &[(u8, &str)] = &[
    (0, "Doubles"),
    (3, "Max64UAVs"),
    (4, "MinimumPrecision"),
    (5, "DX11_1_DoubleExtensions"),
    (6, "DX11_1_ShaderExtensions"),
    (8, "TiledResources"),
    (11, "TypedUAVLoadAdditionalFormats"),
    (14, "WaveOps"),
    (15, "Int64Ops"),
    (18, "NativeLowPrecision"),
    (20, "Raytracing_Tier_1_1"),
    (21, "SamplerFeedback"),
    (22, "AtomicInt64OnTypedResource"),
    (23, "AtomicInt64OnGroupShared"),
    (25, "ResourceDescriptorHeapIndexing"),
    (26, "SamplerDescriptorHeapIndexing"),
    (28, "AtomicInt64OnHeapResource"),
    (29, "AdvancedTextureOps"),
    (30, "WriteableMSAATextures"),
];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Dxil {
    pub shader_model: MajorMinor,
    /// The numbers of the bits that are set in `SFI0`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub features: BTreeSet<u8>,
    /// The validator did not write its digest.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unsigned: bool,
}

impl Dxil {
    /// A bit with no known name is written `bit` and its number, here and in profiles.
    pub fn feature_names(&self) -> Vec<String> {
        let name = |&bit| match FEATURES.iter().find(|row| row.0 == bit) {
            Some(row) => row.1.to_owned(),
            None => format!("bit{bit}"),
        };
        self.features.iter().map(name).collect()
    }
}

impl fmt::Display for Dxil {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let model = format!("shader model {}", self.shader_model);
        let unsigned = self.unsigned.then(|| "unsigned".into());
        let facts = [model].into_iter().chain(self.feature_names()).chain(unsigned);
        write!(f, "DXIL ({})", text::join(facts))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct D3d12Profile {
    /// The highest shader model.
    pub runtime: MajorMinor,
    #[serde(default, skip_serializing_if = "is_default")]
    pub features: BTreeSet<String>,
}

impl D3d12Profile {
    pub fn new(runtime: MajorMinor) -> Self {
        Self { runtime, features: BTreeSet::new() }
    }

    /// From the parts of `d3d12+WaveOps@6.6`.
    pub(crate) fn from_text(extras: &[&str], runtime: &str) -> Result<Self, ParseError> {
        let model: MajorMinor = runtime.parse()?;
        let feature = |extra: &&str| match extra.strip_prefix("bit").map(str::parse::<u8>) {
            Some(Ok(bit)) => Ok(format!("bit{bit}")),
            _ => super::feature(extra, "a Direct3D feature", FEATURES.iter().map(|row| row.1)),
        };
        Ok(Self { runtime: model, features: extras.iter().map(feature).collect::<Result<_, _>>()? })
    }
}

impl fmt::Display for D3d12Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("d3d12")?;
        self.features.iter().try_for_each(|name| write!(f, "+{}", name.escape_debug()))?;
        write!(f, "@{}", self.runtime)
    }
}
