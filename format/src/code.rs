//! The kinds of variant, each with the facts read from its bytes.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::api::Api;
use crate::api::bitcode::Bitcode;
use crate::api::cpu::SharedObject;
use crate::api::cuda::{Cubin, LtoIr, Ptx, TileIr};
use crate::api::d3d12::Dxil;
use crate::api::hip::{AmdgcnSpirv, Hsaco};
use crate::api::metal::Metallib;
use crate::api::opencl::{DeviceBuild, OpenClSpirv, OpenClTarget, Zebin};
use crate::api::vulkan::VulkanSpirv;
use crate::{Target, text};

/// The kind of a variant, with the facts read from its bytes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Code {
    Cubin(Cubin),
    Ptx(Ptx),
    TileIr(TileIr),
    LtoIr(LtoIr),
    Hsaco(Hsaco),
    AmdgcnSpirv(AmdgcnSpirv),
    #[serde(rename = "opencl-spirv")]
    OpenClSpirv(OpenClSpirv),
    #[serde(rename = "opencl-binary")]
    OpenClBinary(DeviceBuild),
    Zebin(Zebin),
    #[serde(rename = "vulkan-spirv")]
    VulkanSpirv(VulkanSpirv),
    Dxil(Dxil),
    Metallib(Metallib),
    Cpu(SharedObject),
    Bitcode(Bitcode),
    Opaque(Opaque),
    /// A data file. Every device gets it, and it never counts toward coverage.
    File(NoFacts),
    /// A kind, key or value from a newer kpm. It rejects this variant and nothing else.
    #[serde(skip)]
    Unknown(Unknown),
}

/// A fat binary entry that kpm cannot read. It is packaged, but never chosen.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Opaque {
    /// Its label in the container. Unique within a module.
    pub label: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NoFacts {}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Unknown {
    pub(crate) kind: String,
    /// The whole requirement, so that it is written back as it was read.
    pub(crate) json: String,
}

impl Code {
    pub fn file() -> Self {
        Self::File(NoFacts {})
    }

    /// The `kind` in stored documents and JSON output.
    pub fn kind(&self) -> &str {
        match self {
            Self::Cubin(_) => "cubin",
            Self::Ptx(_) => "ptx",
            Self::TileIr(_) => "tileir",
            Self::LtoIr(_) => "ltoir",
            Self::Hsaco(_) => "hsaco",
            Self::AmdgcnSpirv(_) => "amdgcnspirv",
            Self::OpenClSpirv(_) => "opencl-spirv",
            Self::OpenClBinary(_) => "opencl-binary",
            Self::Zebin(_) => "zebin",
            Self::VulkanSpirv(_) => "vulkan-spirv",
            Self::Dxil(_) => "dxil",
            Self::Metallib(_) => "metallib",
            Self::Cpu(_) => "cpu",
            Self::Bitcode(_) => "bitcode",
            Self::Opaque(_) => "opaque",
            Self::File(_) => "file",
            Self::Unknown(unknown) => &unknown.kind,
        }
    }

    /// The API that can load it, if any can.
    pub fn api(&self) -> Option<Api> {
        self.target().map(|target| target.api())
    }

    /// The target, for code that a device can load.
    pub fn target(&self) -> Option<Target> {
        match self {
            Self::Cubin(cubin) => Some(Target::Cubin(cubin.target)),
            Self::Ptx(ptx) => Some(Target::Ptx(ptx.target)),
            Self::TileIr(_) => Some(Target::TileIr),
            Self::Hsaco(hsaco) => Some(Target::Hsaco(hsaco.target.clone())),
            Self::AmdgcnSpirv(_) => Some(Target::AmdgcnSpirv),
            Self::OpenClSpirv(spirv) => {
                Some(Target::OpenCl(OpenClTarget::Spirv { address_bits: spirv.address_bits }))
            }
            Self::OpenClBinary(_) => Some(Target::OpenCl(OpenClTarget::Device)),
            Self::Zebin(zebin) => Some(Target::OpenCl(OpenClTarget::Intel(zebin.target))),
            Self::VulkanSpirv(_) => Some(Target::Vulkan),
            Self::Dxil(_) => Some(Target::D3d12),
            Self::Metallib(library) => Some(Target::Metal(library.target)),
            Self::Cpu(object) => Some(Target::Cpu(object.target.clone())),
            Self::Bitcode(bitcode) => Some(Target::Bitcode(bitcode.target)),
            Self::LtoIr(_) | Self::Opaque(_) | Self::File(_) | Self::Unknown(_) => None,
        }
    }

    /// The `target` in JSON output.
    pub fn target_name(&self) -> String {
        match self {
            Self::LtoIr(ir) => ir.target.to_string().replace("sm_", "lto_"),
            Self::Opaque(opaque) => text::escape_controls(&opaque.label).into_owned(),
            Self::File(_) => "any".into(),
            _ => self.target().map_or("unknown".into(), |target| target.to_string()),
        }
    }

    /// Whether it may reveal more than machine code does. What kpm cannot read counts as IR.
    pub fn is_ir(&self) -> bool {
        !matches!(
            self,
            Self::Cubin(_)
                | Self::Hsaco(_)
                | Self::OpenClBinary(_)
                | Self::Zebin(_)
                | Self::Cpu(_)
                | Self::File(_)
        )
    }

    /// Whether it is IR that is used when no binary fits. False for APIs that accept only IR.
    pub fn is_fallback(&self) -> bool {
        self.is_ir() && !matches!(self, Self::VulkanSpirv(_) | Self::Dxil(_) | Self::Metallib(_))
    }

    /// Whether kpm can always read its list of kernels. Where it finds none, the manifest lists them.
    pub fn lists_kernels(&self) -> bool {
        !matches!(self, Self::OpenClBinary(_) | Self::TileIr(_) | Self::Dxil(_) | Self::Metallib(_))
    }

    pub fn is_file(&self) -> bool {
        matches!(self, Self::File(_))
    }

    /// The usual file name extension.
    pub fn extension(&self) -> &'static str {
        match self {
            Self::Cubin(_) => "cubin",
            Self::Ptx(_) => "ptx",
            Self::TileIr(_) => "tilebc",
            Self::LtoIr(_) => "ltoir",
            Self::Hsaco(_) => "hsaco",
            Self::AmdgcnSpirv(_) | Self::OpenClSpirv(_) | Self::VulkanSpirv(_) => "spv",
            Self::Zebin(_) => "zebin",
            Self::Dxil(_) => "dxil",
            Self::Metallib(_) => "metallib",
            Self::Cpu(_) => "so",
            Self::Bitcode(_) => "bc",
            Self::OpenClBinary(_) | Self::Opaque(_) | Self::File(_) | Self::Unknown(_) => "bin",
        }
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let target = self.target_name();
        f.pad(&text::escape_controls(&match self {
            Self::Cubin(cubin) => format!("cubin {target} (CUDA {})", cubin.toolkit),
            Self::Ptx(ptx) => format!("PTX {target} (ISA {})", ptx.isa),
            Self::TileIr(TileIr { version, preview: false }) => format!("Tile IR {version}"),
            Self::TileIr(TileIr { version, .. }) => format!("Tile IR {version} (preview)"),
            Self::LtoIr(_) => format!("LTO IR {target}"),
            Self::Hsaco(hsaco) => format!("code object {target} (v{})", hsaco.version),
            Self::AmdgcnSpirv(_) => format!("SPIR-V {target}"),
            Self::OpenClSpirv(spirv) => format!("SPIR-V {target} (v{})", spirv.version),
            Self::OpenClBinary(build) => format!("program binary ({build})"),
            Self::Zebin(_) => format!("zebin {target}"),
            Self::VulkanSpirv(spirv) => spirv.to_string(),
            Self::Dxil(dxil) => dxil.to_string(),
            Self::Metallib(library) => library.to_string(),
            Self::Cpu(SharedObject { libc: Some(libc), .. }) => format!("CPU {target} ({libc})"),
            Self::Cpu(_) => format!("CPU {target}"),
            Self::Bitcode(Bitcode { llvm, object_version: Some(version), .. }) => {
                format!("bitcode {target} (LLVM {llvm}, v{version})")
            }
            Self::Bitcode(bitcode) => format!("bitcode {target} (LLVM {})", bitcode.llvm),
            Self::Opaque(_) => format!("opaque {target}"),
            Self::File(_) => "data file".into(),
            Self::Unknown(unknown) => format!("{} (from a newer kpm)", unknown.kind),
        }))
    }
}
