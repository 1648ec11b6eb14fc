//! The facts that decide where a variant loads. They hold no conclusions: the resolver derives
//! driver ranges, so a wrong rule can be fixed without signing anything again.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Value};

use crate::api::Api;
use crate::api::cuda::Suffix;
use crate::code::Unknown;
use crate::document::is_default;
use crate::kernel::Kernel;
use crate::{Code, DriverRange, text};

/// What a variant's bytes are, and what the author adds that the bytes cannot say.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Requirement {
    pub code: Code,
    pub declared: Declared,
}

/// Limits and preferences from the manifest, and the kernels' need for shared memory.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Declared {
    /// Shared memory that a block needs, static and dynamic together.
    #[serde(skip_serializing_if = "is_default")]
    pub shared_bytes: Option<u32>,
    /// The static part of that, where it is more than CUDA allows the target.
    #[serde(skip_serializing_if = "is_default")]
    pub static_shared_bytes: Option<u32>,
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
    const KEYS: &[&str] =
        &["shared_bytes", "static_shared_bytes", "avoid_drivers", "priority", "subgroup_size"];
}

impl Requirement {
    /// Adds the shared memory that the variant's kernels need, where some device may lack it.
    ///
    /// Each distinct size creates a group of modules, so a static size is rounded up to whole KiB,
    /// like device limits. A size that the author declared is kept, unless the static size is more.
    pub fn add_shared_memory(&mut self, kernels: &[Kernel]) {
        let Some(everywhere) = self.code.api().and_then(Api::guaranteed_shared_bytes) else {
            return;
        };
        let fixed = |kernel: &Kernel| {
            kernel.shared_bytes.unwrap_or(0).saturating_sub(kernel.reserved_shared_bytes)
        };
        let max_static = kernels.iter().map(fixed).max().filter(|bytes| *bytes > everywhere);
        let rounded = max_static.map(|bytes| bytes.checked_next_multiple_of(1024).unwrap_or(bytes));
        // Past 48 KiB a declared launch always counts, since it also ranks variants of one target.
        let max_launched = (kernels.iter())
            .filter(|kernel| kernel.launch.dynamic_shared_bytes > 0)
            .map(|kernel| fixed(kernel).saturating_add(kernel.launch.dynamic_shared_bytes))
            .max()
            .filter(|bytes| *bytes > everywhere.min(48 << 10));
        let declared = &mut self.declared;
        if declared.shared_bytes.is_none() || declared.shared_bytes < max_static {
            declared.shared_bytes = rounded.max(max_launched);
        }
        // A cubin exists only if ptxas accepted its static size.
        if matches!(&self.code, Code::Ptx(ptx) if ptx.target.suffix != Suffix::Exact) {
            declared.static_shared_bytes = rounded;
        }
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
        f.pad(&text::join([Some(self.code.to_string()), shared, subgroup].iter().flatten()))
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
                let kind = all.get("kind").and_then(Value::as_str).unwrap_or("unknown");
                let kind = text::escape_controls(kind).into_owned();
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
    fn shared_memory_is_recorded_only_past_what_every_device_of_the_api_has() {
        let vulkan = r#""kind":"vulkan-spirv","version":"1.0","capabilities":[1]"#;
        let declared = &format!(r#"{vulkan},"shared_bytes":20000"#);
        let opencl = r#""kind":"opencl-spirv","version":"1.0","address_bits":64,"capabilities":[]"#;
        let hsaco = r#""kind":"hsaco","target":"gfx950","version":5"#;
        let ptx = r#""kind":"ptx","target":"sm_90","isa":"8.0""#;
        let exact = r#""kind":"ptx","target":"sm_90a","isa":"8.0""#;
        for (facts, fixed, dynamic, expected) in [
            (vulkan, 16384, 0, [None, None]),
            (vulkan, 16388, 0, [Some(17408), None]),
            (vulkan, u32::MAX, 0, [Some(u32::MAX), None]),
            (declared, 20000, 0, [Some(20000), None]),
            (declared, 65536, 0, [Some(65536), None]),
            (opencl, 32768, 0, [None, None]),
            (opencl, 32768, 8, [Some(32776), None]),
            (hsaco, 65536, 0, [None, None]),
            (hsaco, 65537, 0, [Some(66560), None]),
            (ptx, 49152, 0, [None, None]),
            (ptx, 49152, 49152, [Some(98304), None]),
            (ptx, 65536, 0, [Some(65536), Some(65536)]),
            (exact, 65536, 0, [Some(65536), None]),
        ] {
            let mut kernel = Kernel { shared_bytes: Some(fixed), ..Kernel::default() };
            kernel.launch.dynamic_shared_bytes = dynamic;
            let mut requirement = round_trip(&format!("{{{facts}}}"));
            requirement.add_shared_memory(&[Kernel::default(), kernel]);
            let stored = round_trip(&serde_json::to_string(&requirement).unwrap()).declared;
            assert_eq!([stored.shared_bytes, stored.static_shared_bytes], expected, "{facts}");
        }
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
