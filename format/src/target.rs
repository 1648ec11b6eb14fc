//! Targets and their text form. Manifests, profiles and flags all go through this parser.

use std::fmt;
use std::str::FromStr;

use crate::api::Api;
use crate::api::bitcode::BitcodeTarget;
use crate::api::cpu::CpuTarget;
use crate::api::cuda::CudaTarget;
use crate::api::devices::DEVICES;
use crate::api::hip::AmdTarget;
use crate::api::metal::Platform;
use crate::api::opencl::OpenClTarget;
use crate::{ParseError, text};

/// What code is compiled for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Target {
    /// `sm_90a`
    Cubin(CudaTarget),
    /// `compute_80`
    Ptx(CudaTarget),
    /// `tileir`
    TileIr,
    /// `gfx90a:xnack-`
    Hsaco(AmdTarget),
    /// `amdgcnspirv`
    AmdgcnSpirv,
    /// `spirv64`, `dg2`
    OpenCl(OpenClTarget),
    /// `vulkan`
    Vulkan,
    /// `d3d12`
    D3d12,
    /// `macos`
    Metal(Platform),
    /// `x86-64-v3`
    Cpu(CpuTarget),
    /// `llvm-amdgcn`
    Bitcode(BitcodeTarget),
}

impl Target {
    pub fn api(&self) -> Api {
        match self {
            Self::Cubin(_) | Self::Ptx(_) | Self::TileIr => Api::Cuda,
            Self::Hsaco(_) | Self::AmdgcnSpirv => Api::Hip,
            Self::OpenCl(_) => Api::OpenCl,
            Self::Vulkan => Api::Vulkan,
            Self::D3d12 => Api::D3d12,
            Self::Metal(_) => Api::Metal,
            Self::Cpu(_) => Api::Cpu,
            Self::Bitcode(target) => target.api(),
        }
    }
}

impl FromStr for Target {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let lower = text.trim().to_ascii_lowercase();
        let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| lower.starts_with(prefix));
        let product = lower.replace([' ', '-', '_'], "");
        if let Some(target) = DEVICES.product(&product) {
            target.parse()
        } else if lower == "vulkan" {
            Ok(Self::Vulkan)
        } else if lower == "d3d12" {
            Ok(Self::D3d12)
        } else if let Some(platform) = Platform::named(&lower) {
            Ok(Self::Metal(platform))
        } else if product == "tileir" {
            Ok(Self::TileIr)
        } else if lower == "amdgcnspirv" {
            Ok(Self::AmdgcnSpirv)
        } else if OpenClTarget::is_meant_by(&lower) {
            text.parse().map(Self::OpenCl)
        } else if let Some(number) = lower.strip_prefix("compute") {
            let whole = |error: ParseError| ParseError::new(text, "a PTX target", error.problem());
            number.parse().map(Self::Ptx).map_err(whole)
        } else if starts(&["sm", "cc"]) || lower.starts_with(|c: char| c.is_ascii_digit()) {
            text.parse().map(Self::Cubin)
        } else if starts(&["gf", "gx", "amdgcn-"]) {
            text.parse().map(Self::Hsaco)
        } else if starts(&["x86", "amd64", "aarch64", "arm"]) {
            text.parse().map(Self::Cpu)
        } else if starts(&["llvm"]) {
            text.parse().map(Self::Bitcode)
        } else {
            let products = DEVICES.products();
            let examples = "write it like `sm_90`, `compute_80`, `gfx942`, `x86-64-v3` or `h100`";
            let problem =
                text::did_you_mean(&product, products.chain(["vulkan", "d3d12", "macos"]))
                    .unwrap_or_else(|| examples.into());
            Err(ParseError::new(text, "a target", problem))
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cubin(target) => target.fmt(f),
            Self::Ptx(target) => f.write_str(&target.virtual_name()),
            Self::Hsaco(target) => target.fmt(f),
            Self::TileIr => f.write_str("tileir"),
            Self::AmdgcnSpirv => f.write_str("amdgcnspirv"),
            Self::OpenCl(target) => target.fmt(f),
            Self::Vulkan => f.write_str("vulkan"),
            Self::D3d12 => f.write_str("d3d12"),
            Self::Metal(platform) => platform.fmt(f),
            Self::Cpu(target) => target.fmt(f),
            Self::Bitcode(target) => target.fmt(f),
        }
    }
}

serde_as_text!(Target);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn products_stand_for_their_targets() {
        assert!(DEVICES.products().all(|name| name.parse::<Target>().is_ok()));
        assert_eq!("MI300X".parse::<Target>().unwrap().to_string(), "gfx942:sramecc+:xnack-");
        assert_eq!("RTX 4090".parse::<Target>().unwrap().to_string(), "sm_89");
    }

    #[test]
    fn a_typo_gets_a_suggestion() {
        assert_eq!("mi30x".parse::<Target>().unwrap_err().problem(), "did you mean `mi300x`?");
    }
}
