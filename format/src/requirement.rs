//! The facts that decide where a variant loads. They hold no conclusions: the resolver derives
//! driver ranges, so a wrong rule is mended without signing anything again.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Value};

use crate::api::Api;
use crate::api::bitcode::Bitcode;
use crate::api::cpu::SharedObject;
use crate::api::cuda::{Cubin, LtoIr, Ptx};
use crate::api::d3d12::Dxil;
use crate::api::hip::{AmdgcnSpirv, Hsaco};
use crate::api::metal::Metallib;
use crate::api::opencl::{DeviceBuild, OpenClSpirv, OpenClTarget, Zebin};
use crate::api::vulkan::VulkanSpirv;
use crate::document::is_default;
use crate::{DriverRange, Target};

/// What a variant's bytes are, and what the author adds that the bytes cannot say.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Requirement {
    pub code: Code,
    pub declared: Declared,
}

/// The kind of a variant, with the facts read from its bytes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Code {
    Cubin(Cubin),
    Ptx(Ptx),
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

/// An entry of a fat binary that kpm cannot read. It is carried, and never chosen.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Opaque {
    /// What its container says of it. Unique within a module.
    pub label: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NoFacts {}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Unknown {
    kind: String,
    json: String,
}

/// Limits and preferences from the manifest.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Declared {
    /// Shared memory that a block needs, static and dynamic together.
    #[serde(skip_serializing_if = "is_default")]
    pub shared_bytes: Option<u32>,
    /// Drivers known to run this code wrongly.
    #[serde(skip_serializing_if = "is_default")]
    pub avoid_drivers: Vec<DriverRange>,
    /// Among the variants that load, a higher priority wins before any other rule.
    #[serde(skip_serializing_if = "is_default")]
    pub priority: i32,
    /// The subgroup size that the code assumes.
    #[serde(skip_serializing_if = "is_default")]
    pub subgroup_size: Option<u32>,
}

impl Declared {
    const KEYS: &[&str] = &["shared_bytes", "avoid_drivers", "priority", "subgroup_size"];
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
            Self::Opaque(opaque) => opaque.label.clone(),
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

    /// Whether it is IR that stands in for a binary. Some APIs take nothing but IR.
    pub fn is_fallback(&self) -> bool {
        self.is_ir() && !matches!(self, Self::VulkanSpirv(_) | Self::Dxil(_) | Self::Metallib(_))
    }

    /// Whether kpm can read which kernels it holds. If not, the manifest says.
    pub fn lists_kernels(&self) -> bool {
        !matches!(self, Self::OpenClBinary(_) | Self::Dxil(_) | Self::Metallib(_))
    }

    pub fn is_file(&self) -> bool {
        matches!(self, Self::File(_))
    }

    /// The usual file name extension.
    pub fn extension(&self) -> &'static str {
        match self {
            Self::Cubin(_) => "cubin",
            Self::Ptx(_) => "ptx",
            Self::LtoIr(_) => "ltoir",
            Self::Hsaco(_) => "hsaco",
            Self::AmdgcnSpirv(_) => "spv",
            Self::OpenClSpirv(_) => "spv",
            Self::OpenClBinary(_) => "bin",
            Self::Zebin(_) => "zebin",
            Self::VulkanSpirv(_) => "spv",
            Self::Dxil(_) => "dxil",
            Self::Metallib(_) => "metallib",
            Self::Cpu(_) => "so",
            Self::Bitcode(_) => "bc",
            Self::Opaque(_) | Self::File(_) | Self::Unknown(_) => "bin",
        }
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let target = self.target_name();
        f.pad(&match self {
            Self::Cubin(cubin) => format!("cubin {target} (CUDA {})", cubin.toolkit),
            Self::Ptx(ptx) => format!("PTX {target} (ISA {})", ptx.isa),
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
        })
    }
}

impl From<Code> for Requirement {
    fn from(code: Code) -> Self {
        Self { code, declared: Declared::default() }
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shared = self.declared.shared_bytes.map(|bytes| format!("{bytes} B shared"));
        let subgroup = self.declared.subgroup_size.map(|size| format!("subgroups of {size}"));
        f.pad(&crate::text::join([Some(self.code.to_string()), shared, subgroup].iter().flatten()))
    }
}

impl Serialize for Requirement {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Flat<'a> {
            #[serde(flatten)]
            code: &'a Code,
            #[serde(flatten)]
            declared: &'a Declared,
        }
        match &self.code {
            Code::Unknown(unknown) => serde_json::from_str::<Value>(&unknown.json)
                .map_err(serde::ser::Error::custom)?
                .serialize(serializer),
            code => Flat { code, declared: &self.declared }.serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Requirement {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let all = Map::deserialize(deserializer)?;
        let (declared, facts): (Map<_, _>, Map<_, _>) =
            all.clone().into_iter().partition(|(key, _)| Declared::KEYS.contains(&key.as_str()));
        Ok(match (Code::deserialize(&facts), Declared::deserialize(&declared)) {
            (Ok(code), Ok(declared)) => Self { code, declared },
            _ => {
                let kind = all.get("kind").and_then(Value::as_str).unwrap_or("unknown").to_owned();
                Code::Unknown(Unknown { kind, json: Value::Object(all).to_string() }).into()
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn round_trip(json: &str) -> Requirement {
        let requirement: Requirement = serde_json::from_str(json).unwrap();
        let written = serde_json::to_value(&requirement).unwrap();
        assert_eq!(written, serde_json::from_str::<Value>(json).unwrap());
        requirement
    }

    #[test]
    fn facts_and_declarations_share_one_object() {
        let cubin =
            round_trip(r#"{"kind":"cubin","target":"sm_90a","toolkit":"12.9","shared_bytes":9}"#);
        assert_eq!(cubin.to_string(), "cubin sm_90a (CUDA 12.9), 9 B shared");
        assert!(round_trip(r#"{"kind":"file"}"#).code.is_file());
    }

    #[test]
    fn anything_unknown_is_kept_but_loads_nowhere() {
        for json in [
            r#"{"kind":"tileir","target":"sm_100"}"#,
            r#"{"kind":"cubin","target":"sm_90","toolkit":"12.9","clusters":2}"#,
            r#"{"kind":"cubin","target":"sm_140z","toolkit":"15.0"}"#,
            r#"{"kind":"file","os":"linux"}"#,
        ] {
            let code = round_trip(json).code;
            assert!(matches!(code, Code::Unknown(_)) && code.api().is_none(), "{json}");
        }
    }
}
