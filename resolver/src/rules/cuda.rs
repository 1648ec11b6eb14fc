//! NVIDIA GPUs: cubins, PTX and Tile IR.

use std::collections::BTreeSet;

use kpm_format::api::cuda::{Cubin, CudaProfile, CudaTarget, Ptx, Sm, Suffix, TileIr};
use kpm_format::api::devices::{DEVICES, Nvidia};
use kpm_format::{Code, MajorMinor, Profile};

use super::{Fit, Form, Rules, Runtime, v};
use crate::Rejection;
use crate::rules::rejection::Gap;

/// The newest driver in the table.
pub(crate) fn newest_known() -> MajorMinor {
    DEVICES.cuda.last().map_or(v(0, 0), |driver| driver.version)
}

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
    #[error(
        "PTX {isa} needs a driver newer than CUDA {}, and this one is {runtime}",
        newest_known()
    )]
    PtxPastTable { isa: MajorMinor, runtime: MajorMinor },
    #[error("Tile IR {version} needs a CUDA {needs} driver on this GPU, and this one is {runtime}")]
    TileIrTooNew { version: MajorMinor, needs: MajorMinor, runtime: MajorMinor },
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
            Self::TileIrTooNew { .. } => ("tile-ir-too-new", Gap::Runtime),
        }
    }
}

pub(crate) fn last_runtime(sm: Sm) -> Option<MajorMinor> {
    Nvidia::of(sm)?.last
}

fn is_tegra(sm: Sm) -> bool {
    Nvidia::of(sm).is_some_and(|row| row.tegra)
}

fn is_tegra_device(device: &CudaProfile) -> bool {
    device.tegra || is_tegra(device.arch)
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
fn check_generation(target: CudaTarget, profile: &CudaProfile) -> Result<(), CudaRejection> {
    let device = profile.arch;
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
    } else if is_tegra_device(profile) {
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
    let needs = match check_generation(cubin.target, device) {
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
        check_generation(ptx.target, device)?;
    } else if ptx.target.sm > device.arch {
        return Err(CudaRejection::LaterArchitecture { device: device.arch }.into());
    }
    let (isa, runtime) = (ptx.isa, device.runtime);
    match DEVICES.cuda.iter().find(|driver| driver.ptx >= isa).map(|driver| driver.version) {
        Some(needs) if runtime < needs => {
            Err(CudaRejection::PtxTooNew { isa, needs, runtime }.into())
        }
        None if runtime <= newest_known() => {
            Err(CudaRejection::PtxPastTable { isa, runtime }.into())
        }
        // Where both are newer than the table, only the driver can tell.
        _ => Ok(()),
    }
}

/// NVIDIA brought Tile IR to one generation after another.
fn check_tile_ir(ir: &TileIr, device: &CudaProfile) -> Result<(), Rejection> {
    let first = match device.arch.major() {
        _ if ir.preview => return Err(Rejection::NotLoadable),
        ..8 => return Err(CudaRejection::LaterArchitecture { device: device.arch }.into()),
        8 => v(13, 2),
        9 => v(13, 3),
        _ => v(13, 1),
    };
    let (version, needs, runtime) = (ir.version, ir.version.max(first), device.runtime);
    if runtime < needs {
        return Err(CudaRejection::TileIrTooNew { version, needs, runtime }.into());
    }
    Ok(())
}

fn under_runtime(device: &CudaProfile, runtime: MajorMinor) -> Runtime {
    let renamed = device.arch == OLD_THOR && runtime >= THOR_RENAMED;
    let arch = if renamed { THOR } else { device.arch };
    let build = DEVICES
        .cuda
        .iter()
        .find(|row| row.version == runtime)
        .and_then(|row| row.first_build.clone());
    // Jetson drivers come with the board's system image, and are numbered differently.
    let build = build.filter(|_| !is_tegra_device(device));
    let advice = match &build {
        Some(build) => format!("update the NVIDIA driver to {build} or later (CUDA {runtime})"),
        None if is_tegra_device(device) => {
            format!("update JetPack to CUDA {runtime} or later, if the board has such a release")
        }
        None => format!("update the NVIDIA driver to one for CUDA {runtime} or later"),
    };
    Runtime {
        profile: Profile::Cuda(CudaProfile { arch, runtime, driver: None, ..*device }),
        driver: build,
        advice,
    }
}

impl Rules for CudaProfile {
    fn check(&self, code: &Code) -> Result<(), Rejection> {
        match code {
            Code::Cubin(cubin) => Ok(check_cubin(cubin, self)?),
            Code::Ptx(ptx) => check_ptx(ptx, self),
            Code::TileIr(ir) => check_tile_ir(ir, self),
            _ => Err(Rejection::NotLoadable),
        }
    }

    fn fit(&self, code: &Code) -> Fit {
        let (target, form, version) = match code {
            Code::Cubin(Cubin { target, toolkit }) => {
                let borrowed = is_tegra_device(self) && target.sm != self.arch;
                let form = if borrowed { Form::UnconfirmedBinary } else { Form::Binary };
                // Prefer the newest toolkit that is not newer than the driver, or else the oldest.
                let sign = if *toolkit <= self.runtime { 1 } else { -1 };
                (target, form, [1, toolkit.major, toolkit.minor].map(|n| sign * i32::from(n)))
            }
            // The oldest is the likeliest to load.
            Code::Ptx(Ptx { target, isa })
                if DEVICES.cuda.iter().all(|driver| driver.ptx < *isa) =>
            {
                (target, Form::UnconfirmedIr, [0, isa.major, isa.minor].map(|n| -i32::from(n)))
            }
            Code::Ptx(Ptx { target, isa }) => {
                (target, Form::Ir, [0, isa.major, isa.minor].map(i32::from))
            }
            Code::TileIr(TileIr { version, .. }) => {
                let version = [0, version.major, version.minor].map(i32::from);
                return Fit { form: Form::Ir, version, ..Fit::default() };
            }
            _ => return Fit::default(),
        };
        Fit { form, target: target.sm.0, specificity: target.suffix as usize, version }
    }

    fn why_it_fits(&self, code: &Code) -> String {
        match target_of(code) {
            Some(target) if target.sm != self.arch && is_tegra_device(self) => {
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
        let first = Nvidia::of(self.arch).map_or(newest_known(), |row| row.first);
        let last = last_runtime(self.arch);
        let asked_for = codes.iter().filter_map(|code| match code {
            Code::Cubin(cubin) => Some(oldest_runtime_for(cubin)),
            Code::TileIr(ir) => Some(ir.version),
            _ => None,
        });
        let versions: BTreeSet<_> =
            DEVICES.cuda.iter().map(|row| row.version).chain(asked_for).collect();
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
            major if major < newest_known().major => format!(" from CUDA {major}.x or older"),
            _ => String::new(),
        };
        format!("an {} cubin{limit}", self.arch)
    }

    fn specificity(&self) -> usize {
        usize::from(self.driver.is_some()) + usize::from(self.shared_bytes.is_some())
    }
}
