//! AMD GPUs: code objects, `amdgcnspirv` and LLVM bitcode.

use std::collections::BTreeSet;

use kpm_format::api::devices::Amd;
use kpm_format::api::hip::{AmdTarget, HipProfile, Hsaco};
use kpm_format::{Code, MajorMinor, Profile};

use super::{Fit, Form, Mode, Rules, Runtime, v};
use crate::Rejection;
use crate::rules::rejection::Gap;

/// Each code object version, with the first ROCm that loads it.
const OBJECT_VERSIONS: &[(u8, MajorMinor)] =
    &[(2, v(0, 0)), (3, v(0, 0)), (4, v(4, 1)), (5, v(5, 2)), (6, v(6, 3))];

const FIRST_GENERIC_TARGETS: MajorMinor = v(6, 4);
const FIRST_SPIRV: MajorMinor = v(6, 4);
pub(crate) const NEWEST_KNOWN: MajorMinor = v(7, 2);

/// Why a code object or SPIR-V module does not load on an AMD GPU.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum HipRejection {
    #[error("built for another processor than {device}")]
    OtherProcessor { device: String },
    #[error("a generic target that does not include {device}")]
    OutsideGeneric { device: String },
    #[error("needs {feature} {}, and the device has it {}", on_off(*.needs), on_off(!*.needs))]
    FeatureMismatch { feature: &'static str, needs: bool },
    #[error("needs {feature} {}, and the profile does not say how it is set", on_off(*.needs))]
    FeatureUnknown { feature: &'static str, needs: bool },
    #[error("code object v{version} needs ROCm {needs} or later, and this is {runtime}")]
    ObjectTooNew { version: u8, needs: MajorMinor, runtime: MajorMinor },
    #[error("generic targets need ROCm {FIRST_GENERIC_TARGETS} or later, and this is {runtime}")]
    GenericTooNew { runtime: MajorMinor },
    #[error("SPIR-V needs ROCm {FIRST_SPIRV} or later, and this is {runtime}")]
    SpirvTooNew { runtime: MajorMinor },
}

impl HipRejection {
    pub(crate) fn class(&self) -> (&'static str, Gap) {
        match self {
            Self::OtherProcessor { .. } => ("other-processor", Gap::Architecture),
            Self::OutsideGeneric { .. } => ("outside-generic-target", Gap::Architecture),
            Self::FeatureMismatch { .. } => ("feature-mismatch", Gap::Mode),
            Self::FeatureUnknown { .. } => ("feature-unknown", Gap::Mode),
            Self::ObjectTooNew { .. } => ("code-object-too-new", Gap::Runtime),
            Self::GenericTooNew { .. } => ("generic-target-too-new", Gap::Runtime),
            Self::SpirvTooNew { .. } => ("spirv-too-new", Gap::Runtime),
        }
    }
}

fn on_off(setting: bool) -> &'static str {
    if setting { "on" } else { "off" }
}

fn features(target: &AmdTarget) -> [(&'static str, Option<bool>); 2] {
    [("sramecc", target.sramecc), ("xnack", target.xnack)]
}

fn features_set(target: &AmdTarget) -> usize {
    features(target).iter().filter(|(_, setting)| setting.is_some()).count()
}

fn check_processor(object: &Hsaco, profile: &HipProfile) -> Result<(), HipRejection> {
    let (name, device) = (object.target.processor.as_str(), &profile.arch);
    if object.target.is_generic() {
        // Every member so far joined its generic target at revision 1.
        let known = Amd::named(&device.processor).and_then(|row| row.generic.as_deref());
        if known.or(profile.generic.as_deref()) != Some(name) || object.generic_version == 0 {
            return Err(HipRejection::OutsideGeneric { device: device.processor.clone() });
        }
    } else if name != device.processor {
        return Err(HipRejection::OtherProcessor { device: device.processor.clone() });
    }
    Ok(())
}

fn check_features(code: &AmdTarget, device: &AmdTarget) -> Result<(), HipRejection> {
    let mut unknown = Ok(());
    for ((feature, needs), (_, has)) in features(code).into_iter().zip(features(device)) {
        match (needs, has) {
            (Some(needs), Some(has)) if needs != has => {
                return Err(HipRejection::FeatureMismatch { feature, needs });
            }
            (Some(needs), None) => unknown = Err(HipRejection::FeatureUnknown { feature, needs }),
            _ => {}
        }
    }
    unknown
}

fn check_object(object: &Hsaco, device: &HipProfile) -> Result<(), Rejection> {
    check_processor(object, device)?;
    check_features(&object.target, &device.arch)?;
    let runtime = device.runtime;
    if object.target.is_generic() && runtime < FIRST_GENERIC_TARGETS {
        return Err(HipRejection::GenericTooNew { runtime }.into());
    }
    check_object_version(object.version, runtime)
}

fn check_object_version(version: u8, runtime: MajorMinor) -> Result<(), Rejection> {
    let &(_, needs) =
        OBJECT_VERSIONS.iter().find(|row| row.0 == version).ok_or(Rejection::Unknown)?;
    if runtime < needs {
        return Err(HipRejection::ObjectTooNew { version, needs, runtime }.into());
    }
    Ok(())
}

/// The device with the features of `arch`, and how a user gets there.
fn mode(device: &HipProfile, arch: AmdTarget) -> Mode {
    let pairs = || features(&device.arch).into_iter().zip(features(&arch));
    let features = pairs().filter(|(old, new)| old != new).map(|(old, _)| old.0).collect();
    let mut steps = Vec::new();
    if let (Some(old), Some(new)) = (device.arch.xnack, arch.xnack)
        && old != new
    {
        steps.push(format!("turn xnack {} with `HSA_XNACK={}`", on_off(new), u8::from(new)));
    }
    if features_set(&arch) > features_set(&device.arch) {
        steps.push(format!("spell the features as `rocminfo` prints them (`{arch}` would fit)"));
    }
    let profile = Profile::Hip(HipProfile { arch, ..device.clone() });
    Mode { profile, features, advice: steps.join(", and ") }
}

impl Rules for HipProfile {
    fn check(&self, code: &Code) -> Result<(), Rejection> {
        match code {
            Code::Hsaco(object) => check_object(object, self),
            Code::AmdgcnSpirv(_) if self.runtime >= FIRST_SPIRV => Ok(()),
            Code::AmdgcnSpirv(_) => Err(HipRejection::SpirvTooNew { runtime: self.runtime }.into()),
            Code::Bitcode(bitcode) => (bitcode.object_version)
                .map_or(Ok(()), |version| check_object_version(version, self.runtime)),
            _ => Err(Rejection::NotLoadable),
        }
    }

    fn fit(&self, code: &Code) -> Fit {
        match code {
            Code::Hsaco(object) => Fit {
                form: Form::Binary,
                target: u16::from(!object.target.is_generic()),
                specificity: features_set(&object.target),
                version: [0, object.version, object.generic_version].map(i32::from),
            },
            Code::AmdgcnSpirv(spirv) => {
                let version = [0, spirv.version.major, spirv.version.minor].map(i32::from);
                Fit { form: Form::Ir, version, ..Fit::default() }
            }
            Code::Bitcode(bitcode) => Fit::of_bitcode(bitcode),
            _ => Fit::default(),
        }
    }

    fn why_it_fits(&self, code: &Code) -> String {
        match code {
            Code::Hsaco(object) if object.target.is_generic() => {
                format!("built for a generic target that includes {}", self.arch.processor)
            }
            _ => "built for this architecture".into(),
        }
    }

    fn distance(&self, code: &Code) -> u32 {
        let number = |target: &AmdTarget| {
            u32::from_str_radix(target.processor.trim_start_matches("gfx"), 16).ok()
        };
        match code {
            Code::Hsaco(object) => (number(&object.target).zip(number(&self.arch)))
                .map_or(u32::MAX, |(code, device)| code.abs_diff(device)),
            _ => u32::MAX,
        }
    }

    fn shared_bytes(&self) -> Option<u32> {
        self.shared_bytes.or_else(|| Some(Amd::named(&self.arch.processor)?.shared_kib? * 1024))
    }

    /// Only the releases at which some rule changes.
    fn runtimes(&self, _: &[&Code]) -> Vec<Runtime> {
        let first =
            Amd::named(&self.arch.processor).and_then(|row| row.first).unwrap_or(NEWEST_KNOWN);
        let others = [first, FIRST_GENERIC_TARGETS, FIRST_SPIRV, NEWEST_KNOWN];
        let versions: BTreeSet<_> = OBJECT_VERSIONS.iter().map(|row| row.1).chain(others).collect();
        let under = |&runtime| Runtime {
            profile: Profile::Hip(Self { runtime, driver: None, ..self.clone() }),
            driver: None,
            advice: format!("update ROCm to {runtime} or later"),
        };
        versions.range(first..).map(under).collect()
    }

    /// xnack is set per process. sramecc is a board setting, so it can only be named in a profile.
    fn modes(&self) -> Vec<Mode> {
        let known = Amd::named(&self.arch.processor);
        let sramecc = match self.arch.sramecc {
            None if known.is_none_or(|p| p.sramecc) => vec![None, Some(true), Some(false)],
            fixed => vec![fixed],
        };
        let xnack = match self.arch.xnack {
            Some(on) => vec![Some(on), Some(!on)],
            None if known.is_none_or(|p| p.xnack) => vec![None, Some(false), Some(true)],
            None => vec![None],
        };
        let mut modes: Vec<_> = (sramecc.iter())
            .flat_map(|&sramecc| xnack.iter().map(move |&xnack| (sramecc, xnack)))
            .map(|(sramecc, xnack)| mode(self, AmdTarget { sramecc, xnack, ..self.arch.clone() }))
            .filter(|mode| !mode.features.is_empty())
            .collect();
        modes.sort_by_key(|mode| mode.features.len());
        modes
    }

    fn describe(&self) -> String {
        let build = self.driver.as_ref().map_or(String::new(), |build| format!(", driver {build}"));
        format!("AMD {}, ROCm {}{build}", self.arch, self.runtime)
    }

    fn wanted_build(&self) -> String {
        let object = format!("a {} code object", self.arch.processor);
        // Compilers write the newest version unless told otherwise.
        match OBJECT_VERSIONS.iter().rfind(|(_, needs)| *needs <= self.runtime) {
            Some(loads) if Some(loads) != OBJECT_VERSIONS.last() => {
                format!("{object} built with `-mcode-object-version={}`", loads.0)
            }
            _ => object,
        }
    }

    fn specificity(&self) -> usize {
        features_set(&self.arch)
            + usize::from(self.driver.is_some())
            + usize::from(self.shared_bytes.is_some())
    }
}
