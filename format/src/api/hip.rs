//! AMD GPUs under HIP.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::devices::{Amd, DEVICES};
use crate::document::is_default;
use crate::{DriverVersion, MajorMinor, ParseError, text};

/// A target ID, such as `gfx90a:sramecc+:xnack-`.
///
/// A feature that is `None` means "any" in code, and "unknown or absent" on a device.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AmdTarget {
    pub processor: String,
    pub sramecc: Option<bool>,
    pub xnack: Option<bool>,
}

impl AmdTarget {
    pub fn is_generic(&self) -> bool {
        self.processor.ends_with("-generic")
    }

    /// 9 for gfx90a, and 11 for gfx1100 or gfx11-generic.
    pub fn generation(&self) -> Option<u16> {
        let number = self.processor.strip_prefix("gfx")?;
        let end = number.find('-').or(number.len().checked_sub(2))?;
        number.get(..end)?.parse().ok()
    }
}

/// Whether `name` could be a processor newer than the table: `gfx`, a major, a minor, a stepping.
fn is_future_processor(name: &str) -> bool {
    let number = name.strip_prefix("gfx").unwrap_or_default();
    let shaped = match number.strip_suffix("-generic") {
        Some(family) => {
            family.bytes().all(|b| b.is_ascii_digit() || b == b'-') && family.len() <= 4
        }
        None => number.len() == 4 && number.bytes().all(|b| b.is_ascii_hexdigit()),
    };
    let major = number.get(..2).and_then(|major| major.parse::<u8>().ok());
    shaped && major.is_some_and(|major| (11..30).contains(&major))
}

impl FromStr for AmdTarget {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let invalid = |why: String| ParseError::new(text, "an AMD target", why);
        let lower = text.trim().to_ascii_lowercase();
        let mut parts = lower.strip_prefix("amdgcn-amd-amdhsa--").unwrap_or(&lower).split(':');
        let name = parts.next().unwrap_or_default();
        let known = Amd::named(name);
        if known.is_none() && !is_future_processor(name) {
            let problem = text::did_you_mean(name, DEVICES.amd.iter().map(|row| &*row.name))
                .unwrap_or_else(|| "write it like `gfx1100` or `gfx90a:xnack-`".into());
            return Err(invalid(problem));
        }
        let mut target = Self { processor: name.to_owned(), sramecc: None, xnack: None };
        for part in parts {
            let feature = part.strip_suffix(['+', '-']).unwrap_or_default();
            let (setting, exists) = match feature {
                "sramecc" => (&mut target.sramecc, known.is_none_or(|p| p.sramecc)),
                "xnack" => (&mut target.xnack, known.is_none_or(|p| p.xnack)),
                _ => {
                    return Err(invalid(
                        "features are `sramecc` and `xnack`, with `+` or `-`".into(),
                    ));
                }
            };
            if !exists {
                return Err(invalid(format!("{name} has no {feature}")));
            }
            if setting.replace(part.ends_with('+')).is_some() {
                return Err(invalid(format!("{feature} is given twice")));
            }
        }
        Ok(target)
    }
}

impl fmt::Display for AmdTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.processor)?;
        for (feature, setting) in [("sramecc", self.sramecc), ("xnack", self.xnack)] {
            if let Some(on) = setting {
                write!(f, ":{feature}{}", if on { '+' } else { '-' })?;
            }
        }
        Ok(())
    }
}

serde_as_text!(AmdTarget);

/// A code object: machine code for one processor or generic target.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Hsaco {
    pub target: AmdTarget,
    /// The code object version, such as 5.
    pub version: u8,
    /// The revision of a generic target; 0 for a single processor.
    #[serde(default, skip_serializing_if = "is_default")]
    pub generic_version: u8,
}

/// SPIR-V in HIP's own dialect, which the runtime compiles for any GPU it knows.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AmdgcnSpirv {
    /// The SPIR-V version.
    pub version: MajorMinor,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct HipProfile {
    pub arch: AmdTarget,
    /// The ROCm version.
    pub runtime: MajorMinor,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub driver: Option<DriverVersion>,
    /// The LDS a workgroup may use. When absent, the processor decides.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shared_bytes: Option<u32>,
    /// The generic target that includes a processor which kpm's own table lacks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub generic: Option<String>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn target_ids_become_canonical() {
        let target: AmdTarget = "amdgcn-amd-amdhsa--GFX90A:xnack-:sramecc+".parse().unwrap();
        assert_eq!(target.to_string(), "gfx90a:sramecc+:xnack-");
    }

    #[test]
    fn invalid_ids_are_refused_and_future_processors_are_not() {
        for text in ["gfx1100:xnack+", "gfx90a:xnack", "gfx90a:xnack+:xnack-", "gfx9010", "gfx110X"]
        {
            assert!(text.parse::<AmdTarget>().is_err(), "{text}");
        }
        assert_eq!(
            "gxf1032".parse::<AmdTarget>().unwrap_err().problem(),
            "did you mean `gfx1032`?"
        );
        assert!("gfx1180".parse::<AmdTarget>().is_ok());
    }
}
