//! CPUs: shared objects and LLVM bitcode.

use std::collections::BTreeSet;

use kpm_format::api::bitcode::Bitcode;
use kpm_format::api::cpu::{CpuProfile, CpuTarget, Libc, Machine, Os, SharedObject};
use kpm_format::{Code, MajorMinor, Profile, text};

use super::{Fit, Form, Rules, Runtime, floors_from, v};
use crate::Rejection;
use crate::rules::rejection::Gap;

/// The oldest glibc used to fill in a profile's runtime. Rust supports none older.
const OLDEST_GLIBC: MajorMinor = v(2, 17);
pub(crate) const NEWEST_GLIBC: MajorMinor = v(2, 43);

/// A CPU with the first feature has the second, so a profile's text may leave the second out.
const IMPLIED_FEATURES: &[(&str, &str)] =
    &[("sve2", "sve"), ("amx-int8", "amx-tile"), ("amx-bf16", "amx-tile")];

/// Why a shared object does not load on a CPU.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CpuRejection {
    #[error("built for {code}, and this CPU is {device}")]
    OtherMachine { code: &'static str, device: &'static str },
    #[error("built for {}, and this is {}", os_name(*.code), os_name(*.device))]
    OtherOs { code: Os, device: Os },
    #[error("built for a higher level than this CPU's {device}")]
    LevelTooHigh { device: Machine },
    #[error("needs {}, which this CPU lacks", text::join(.missing))]
    MissingFeatures { missing: Vec<&'static str> },
    #[error("linked against {code}, and this system has {device}")]
    OtherLibc { code: Libc, device: Libc },
    #[error("needs glibc {needs} or later, and this system has {runtime}")]
    GlibcTooNew { needs: MajorMinor, runtime: MajorMinor },
}

impl CpuRejection {
    pub(crate) fn class(&self) -> (&'static str, Gap) {
        match self {
            Self::OtherMachine { .. } => ("other-machine", Gap::Architecture),
            Self::OtherOs { .. } => ("other-os", Gap::Architecture),
            Self::LevelTooHigh { .. } => ("cpu-level", Gap::Architecture),
            Self::MissingFeatures { .. } => ("cpu-features", Gap::Architecture),
            Self::OtherLibc { .. } => ("other-libc", Gap::Runtime),
            Self::GlibcTooNew { .. } => ("glibc-too-new", Gap::Runtime),
        }
    }
}

fn os_name(os: Os) -> &'static str {
    match os {
        Os::Linux => "Linux",
        Os::Macos => "macOS",
        Os::Windows => "Windows",
    }
}

fn level(machine: Machine) -> u8 {
    match machine {
        Machine::X86_64 { level } => level,
        Machine::Aarch64 => 0,
    }
}

fn all_features(target: &CpuTarget) -> BTreeSet<&'static str> {
    let implied = IMPLIED_FEATURES.iter().filter(|(by, _)| target.features.contains(by));
    target.features.iter().copied().chain(implied.map(|row| row.1)).collect()
}

fn glibc_floor(code: &Code) -> Option<MajorMinor> {
    match code {
        Code::Cpu(SharedObject { libc: Some(Libc::Glibc(floor)), .. }) => Some(*floor),
        _ => None,
    }
}

fn check_platform(family: &'static str, os: Os, device: &CpuProfile) -> Result<(), CpuRejection> {
    if family != device.arch.machine.family() {
        let device = device.arch.machine.family();
        return Err(CpuRejection::OtherMachine { code: family, device });
    }
    if os != device.os {
        return Err(CpuRejection::OtherOs { code: os, device: device.os });
    }
    Ok(())
}

fn check_object(object: &SharedObject, device: &CpuProfile) -> Result<(), CpuRejection> {
    let (built_for, machine) = (object.target.machine, device.arch.machine);
    check_platform(built_for.family(), object.os, device)?;
    if level(built_for) > level(machine) {
        return Err(CpuRejection::LevelTooHigh { device: machine });
    }
    let missing: Vec<_> =
        object.target.features.difference(&all_features(&device.arch)).copied().collect();
    if !missing.is_empty() {
        return Err(CpuRejection::MissingFeatures { missing });
    }
    match (object.libc, device.runtime) {
        (Some(Libc::Glibc(needs)), Libc::Glibc(runtime)) if needs > runtime => {
            Err(CpuRejection::GlibcTooNew { needs, runtime })
        }
        (None, _) | (Some(Libc::Glibc(_)), Libc::Glibc(_)) | (Some(Libc::Musl), Libc::Musl) => {
            Ok(())
        }
        (Some(code), device) => Err(CpuRejection::OtherLibc { code, device }),
    }
}

impl Rules for CpuProfile {
    fn check(&self, code: &Code) -> Result<(), Rejection> {
        match code {
            Code::Cpu(object) => Ok(check_object(object, self)?),
            Code::Bitcode(Bitcode { target, .. }) => {
                Ok(check_platform(target.family(), Os::Linux, self)?)
            }
            _ => Err(Rejection::NotLoadable),
        }
    }

    fn fit(&self, code: &Code) -> Fit {
        let object = match code {
            Code::Cpu(object) => object,
            Code::Bitcode(bitcode) => return Fit::of_bitcode(bitcode),
            _ => return Fit::default(),
        };
        let floor = glibc_floor(code).unwrap_or(v(0, 0));
        Fit {
            form: Form::Binary,
            target: level(object.target.machine).into(),
            specificity: all_features(&object.target).len(),
            version: [0, floor.major, floor.minor].map(i32::from),
        }
    }

    fn why_it_fits(&self, code: &Code) -> String {
        match code {
            Code::Cpu(object) if object.target != self.arch => {
                format!("built for {}, whose code this CPU also runs", object.target)
            }
            _ => "built for this architecture".into(),
        }
    }

    fn distance(&self, code: &Code) -> u32 {
        match code {
            Code::Cpu(object) if object.target.machine.family() == self.arch.machine.family() => {
                level(object.target.machine).abs_diff(level(self.arch.machine)).into()
            }
            _ => u32::MAX,
        }
    }

    fn shared_bytes(&self) -> Option<u32> {
        None
    }

    /// No table of glibc releases is needed: only the code's own minimum versions affect a choice.
    fn runtimes(&self, codes: &[&Code]) -> Vec<Runtime> {
        if self.runtime == Libc::Musl {
            return Vec::new();
        }
        let under = |version| Runtime {
            profile: Profile::Cpu(Self { runtime: Libc::Glibc(version), ..self.clone() }),
            driver: None,
            advice: format!("use a system or container with glibc {version} or later"),
        };
        floors_from(OLDEST_GLIBC, codes, glibc_floor).map(under).collect()
    }

    fn describe(&self) -> String {
        format!("{} CPU, {} with {}", self.arch, os_name(self.os), self.runtime)
    }

    fn wanted_build(&self) -> String {
        format!("an {} build for {} with {}", self.arch.machine, os_name(self.os), self.runtime)
    }

    fn specificity(&self) -> usize {
        self.arch.features.len()
    }
}
