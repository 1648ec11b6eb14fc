//! NVIDIA GPUs: cubins and PTX.

use std::collections::BTreeSet;

use kpm_format::api::cuda::{Cubin, CudaProfile, CudaTarget, Ptx, Sm, Suffix};
use kpm_format::api::devices::Nvidia;
use kpm_format::{Code, MajorMinor, Profile};

use super::{Fit, Form, Rules, Runtime, v};
use crate::Rejection;
use crate::rules::rejection::Gap;

/// A driver's CUDA version, the newest PTX it reads, and its first Linux build where confirmed.
/// No arithmetic gives the second from the first: 12.6 to 12.9 break the pattern.
const DRIVERS: &[(MajorMinor, MajorMinor, Option<&str>)] = &[
    (v(10, 0), v(6, 3), None),
    (v(10, 1), v(6, 4), None),
    (v(10, 2), v(6, 5), None),
    (v(11, 0), v(7, 0), Some("450.51.05")),
    (v(11, 1), v(7, 1), Some("455.23")),
    (v(11, 2), v(7, 2), Some("460.27.03")),
    (v(11, 3), v(7, 3), Some("465.19.01")),
    (v(11, 4), v(7, 4), Some("470.42.01")),
    (v(11, 5), v(7, 5), Some("495.29.05")),
    (v(11, 6), v(7, 6), Some("510.39.01")),
    (v(11, 7), v(7, 7), Some("515.43.04")),
    (v(11, 8), v(7, 8), Some("520.61.05")),
    (v(12, 0), v(8, 0), Some("525.60.13")),
    (v(12, 1), v(8, 1), Some("530.30.02")),
    (v(12, 2), v(8, 2), Some("535.54.03")),
    (v(12, 3), v(8, 3), Some("545.23.06")),
    (v(12, 4), v(8, 4), Some("550.54.14")),
    (v(12, 5), v(8, 5), Some("555.42.02")),
    (v(12, 6), v(8, 5), Some("560.28.03")),
    (v(12, 7), v(8, 6), None),
    (v(12, 8), v(8, 7), Some("570.26")),
    (v(12, 9), v(8, 8), Some("575.51.03")),
    (v(13, 0), v(9, 0), Some("580.65.06")),
    (v(13, 1), v(9, 1), Some("590.44.01")),
    (v(13, 2), v(9, 2), Some("595")),
    (v(13, 3), v(9, 3), Some("610.43.02")),
    (v(13, 4), v(9, 4), None),
    (v(13, 5), v(9, 5), None),
];

pub(crate) const NEWEST_KNOWN: MajorMinor = DRIVERS[DRIVERS.len() - 1].0;
const NEWEST_KNOWN_PTX: MajorMinor = DRIVERS[DRIVERS.len() - 1].1;
/// From here on, a driver loads cubins from any toolkit of its own major version.
const MINOR_COMPATIBILITY: MajorMinor = v(11, 0);
const FIRST_FAMILY_TARGETS: MajorMinor = v(12, 9);

/// Thor is one chip with two numbers: 10.1 before CUDA 13, and 11.0 since.
const OLD_THOR: Sm = Sm(101);
const THOR: Sm = Sm(110);
const THOR_RENAMED: MajorMinor = v(13, 0);

/// Orin takes other sm_8x cubins once both the toolkit and the driver are this new.
const ORIN: Sm = Sm(87);
const ORIN_OPENED: MajorMinor = v(13, 2);

/// Why a cubin or PTX file does not load on an NVIDIA GPU.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CudaRejection {
    #[error("built for a later architecture than {device}")]
    LaterArchitecture { device: Sm },
    #[error("built for an earlier generation than {device}")]
    EarlierGeneration { device: Sm },
    #[error("runs only on that exact architecture, not on {device}")]
    ExactArchitecture { device: Sm },
    #[error("built for a Jetson chip, and {device} is not that chip")]
    TegraCode { device: Sm },
    #[error("{device} is a Jetson chip, which takes only its own cubins, or plain PTX")]
    TegraDevice { device: Sm },
    #[error("needs a CUDA {needs} driver, and this one is {runtime}")]
    ToolkitTooNew { needs: MajorMinor, runtime: MajorMinor },
    #[error("PTX {isa} needs a CUDA {needs} driver, and this one is {runtime}")]
    PtxTooNew { isa: MajorMinor, needs: MajorMinor, runtime: MajorMinor },
    #[error("PTX {isa} needs a driver newer than CUDA {NEWEST_KNOWN}, and this one is {runtime}")]
    PtxPastTable { isa: MajorMinor, runtime: MajorMinor },
}

impl CudaRejection {
    pub(crate) fn class(&self) -> (&'static str, Gap) {
        match self {
            Self::LaterArchitecture { .. } => ("later-architecture", Gap::Architecture),
            Self::EarlierGeneration { .. } => ("earlier-generation", Gap::Architecture),
            Self::ExactArchitecture { .. } => ("exact-architecture", Gap::Architecture),
            Self::TegraCode { .. } => ("tegra-code", Gap::Architecture),
            Self::TegraDevice { .. } => ("tegra-device", Gap::Architecture),
            Self::ToolkitTooNew { .. } => ("toolkit-too-new", Gap::Runtime),
            Self::PtxTooNew { .. } | Self::PtxPastTable { .. } => ("ptx-too-new", Gap::Runtime),
        }
    }
}

pub(crate) fn last_runtime(sm: Sm) -> Option<MajorMinor> {
    Nvidia::of(sm)?.last
}

fn is_tegra(sm: Sm) -> bool {
    Nvidia::of(sm).is_some_and(|row| row.tegra)
}

fn is_same_chip(code: Sm, device: Sm) -> bool {
    code == device || [code, device].iter().all(|sm| [OLD_THOR, THOR].contains(sm))
}

fn target_of(code: &Code) -> Option<CudaTarget> {
    match code {
        Code::Cubin(Cubin { target, .. }) | Code::Ptx(Ptx { target, .. }) => Some(*target),
        _ => None,
    }
}

/// The rule for code that runs only within one generation: cubins, and PTX with a suffix.
fn check_generation(target: CudaTarget, device: Sm) -> Result<(), CudaRejection> {
    if is_same_chip(target.sm, device) {
        Ok(())
    } else if target.sm > device {
        Err(CudaRejection::LaterArchitecture { device })
    } else if target.suffix == Suffix::Exact {
        Err(CudaRejection::ExactArchitecture { device })
    } else if target.sm.major() != device.major() {
        Err(CudaRejection::EarlierGeneration { device })
    } else if is_tegra(target.sm) {
        Err(CudaRejection::TegraCode { device })
    } else if is_tegra(device) {
        Err(CudaRejection::TegraDevice { device })
    } else {
        Ok(())
    }
}

fn oldest_runtime_for(cubin: &Cubin) -> MajorMinor {
    let by_toolkit = match cubin.toolkit {
        toolkit if toolkit < MINOR_COMPATIBILITY => toolkit,
        toolkit => v(toolkit.major, 0),
    };
    match cubin.target.suffix {
        Suffix::Family => by_toolkit.max(FIRST_FAMILY_TARGETS),
        Suffix::Plain | Suffix::Exact => by_toolkit,
    }
}

fn check_cubin(cubin: &Cubin, device: &CudaProfile) -> Result<(), CudaRejection> {
    let needs = match check_generation(cubin.target, device.arch) {
        Ok(()) => oldest_runtime_for(cubin),
        Err(CudaRejection::TegraDevice { device: ORIN }) if cubin.toolkit >= ORIN_OPENED => {
            oldest_runtime_for(cubin).max(ORIN_OPENED)
        }
        Err(reason) => return Err(reason),
    };
    if device.runtime < needs {
        return Err(CudaRejection::ToolkitTooNew { needs, runtime: device.runtime });
    }
    Ok(())
}

fn check_ptx(ptx: &Ptx, device: &CudaProfile) -> Result<(), Rejection> {
    if ptx.target.suffix != Suffix::Plain {
        check_generation(ptx.target, device.arch)?;
    } else if ptx.target.sm > device.arch {
        return Err(CudaRejection::LaterArchitecture { device: device.arch }.into());
    }
    let (isa, runtime) = (ptx.isa, device.runtime);
    match DRIVERS.iter().find(|(_, reads, _)| *reads >= isa) {
        Some(&(needs, ..)) if runtime < needs => {
            Err(CudaRejection::PtxTooNew { isa, needs, runtime }.into())
        }
        None if runtime <= NEWEST_KNOWN => Err(CudaRejection::PtxPastTable { isa, runtime }.into()),
        // Where both are newer than the table, only the driver can tell.
        _ => Ok(()),
    }
}

fn under_runtime(device: &CudaProfile, runtime: MajorMinor) -> Runtime {
    let renamed = device.arch == OLD_THOR && runtime >= THOR_RENAMED;
    let arch = if renamed { THOR } else { device.arch };
    let build = DRIVERS.iter().find(|row| row.0 == runtime).and_then(|row| row.2);
    // Jetson drivers come with the board's system image, and are numbered differently.
    let build = build.filter(|_| !is_tegra(arch));
    let advice = match build {
        Some(build) => format!("update the NVIDIA driver to {build} or later (CUDA {runtime})"),
        None if is_tegra(arch) => {
            format!("update JetPack to CUDA {runtime} or later, if the board has such a release")
        }
        None => format!("update the NVIDIA driver to one for CUDA {runtime} or later"),
    };
    Runtime {
        profile: Profile::Cuda(CudaProfile { arch, runtime, driver: None, ..*device }),
        driver: build.and_then(|build| build.parse().ok()),
        advice,
    }
}

impl Rules for CudaProfile {
    fn check(&self, code: &Code) -> Result<(), Rejection> {
        match code {
            Code::Cubin(cubin) => Ok(check_cubin(cubin, self)?),
            Code::Ptx(ptx) => check_ptx(ptx, self),
            _ => Err(Rejection::NotLoadable),
        }
    }

    fn fit(&self, code: &Code) -> Fit {
        let (target, form, version) = match code {
            Code::Cubin(Cubin { target, toolkit }) => {
                let borrowed = is_tegra(self.arch) && target.sm != self.arch;
                let form = if borrowed { Form::UnconfirmedBinary } else { Form::Binary };
                // Prefer the newest toolkit that is not newer than the driver, or else the oldest.
                let sign = if *toolkit <= self.runtime { 1 } else { -1 };
                (target, form, [1, toolkit.major, toolkit.minor].map(|n| sign * i32::from(n)))
            }
            // The oldest is the likeliest to load.
            Code::Ptx(Ptx { target, isa }) if *isa > NEWEST_KNOWN_PTX => {
                (target, Form::UnconfirmedIr, [0, isa.major, isa.minor].map(|n| -i32::from(n)))
            }
            Code::Ptx(Ptx { target, isa }) => {
                (target, Form::Ir, [0, isa.major, isa.minor].map(i32::from))
            }
            _ => return Fit::default(),
        };
        Fit { form, target: target.sm.0, specificity: target.suffix as usize, version }
    }

    fn why_it_fits(&self, code: &Code) -> String {
        match target_of(code) {
            Some(target) if target.sm != self.arch && is_tegra(self.arch) => {
                format!("{} should run {target} code, though that is unconfirmed", self.arch)
            }
            Some(target) if target.sm != self.arch => {
                format!("built for {target}, whose code {} also runs", self.arch)
            }
            _ => "built for this architecture".into(),
        }
    }

    fn distance(&self, code: &Code) -> u32 {
        target_of(code).map_or(u32::MAX, |target| target.sm.0.abs_diff(self.arch.0).into())
    }

    fn shared_bytes(&self) -> Option<u32> {
        self.shared_bytes.or_else(|| Nvidia::of(self.arch).map(|row| row.shared_kib * 1024))
    }

    fn runtimes(&self, codes: &[&Code]) -> Vec<Runtime> {
        let first = Nvidia::of(self.arch).map_or(NEWEST_KNOWN, |row| row.first);
        let last = last_runtime(self.arch);
        let asked_for = codes.iter().filter_map(|code| match code {
            Code::Cubin(cubin) => Some(oldest_runtime_for(cubin)),
            _ => None,
        });
        let versions: BTreeSet<_> = DRIVERS.iter().map(|row| row.0).chain(asked_for).collect();
        versions
            .range(first..)
            .filter(|&&runtime| last.is_none_or(|last| runtime <= last))
            .map(|&runtime| under_runtime(self, runtime))
            .collect()
    }

    fn describe(&self) -> String {
        let build = self.driver.as_ref().map_or(String::new(), |build| format!(" {build}"));
        let is_last = last_runtime(self.arch) == Some(self.runtime);
        let note = if is_last { " (the last that runs this GPU)" } else { "" };
        format!("NVIDIA {}, driver{build} for CUDA {}{note}", self.arch, self.runtime)
    }

    fn wanted_build(&self) -> String {
        // Toolkits drop an architecture before drivers do. The previous major is always safe.
        let last_toolkit = last_runtime(self.arch).map_or(u16::MAX, |last| last.major - 1);
        let limit = match self.runtime.major.min(last_toolkit) {
            _ if self.runtime < MINOR_COMPATIBILITY => {
                format!(" from CUDA {} or older", self.runtime)
            }
            major if major < NEWEST_KNOWN.major => format!(" from CUDA {major}.x or older"),
            _ => String::new(),
        };
        format!("an {} cubin{limit}", self.arch)
    }

    fn specificity(&self) -> usize {
        usize::from(self.driver.is_some()) + usize::from(self.shared_bytes.is_some())
    }
}
