//! Profiles as people have them: a product's name for the target, or a driver's number for the
//! runtime.

use super::{Profile, ProfileSpec};
use crate::api::devices::{Amd, CudaDriver, DEVICES, Devices, Nvidia};
use crate::{DriverVersion, MajorMinor, ParseError};

/// Smaller numbers are CUDA versions.
const LOWEST_BRANCH: u16 = 100;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TypedProfile {
    pub spec: ProfileSpec,
    /// The driver's whole number, if that was typed. A project does not record it.
    pub driver: Option<DriverVersion>,
}

impl TypedProfile {
    /// `own` is the user's table of GPUs, which adds to kpm's.
    pub fn parse(text: &str, own: &Devices) -> Result<Self, ParseError> {
        let (name, runtime) = match text.split_once('@') {
            Some((name, runtime)) => (name, Some(runtime.trim())),
            None => (text, None),
        };
        let product = own.product_in(name).or_else(|| DEVICES.product_in(name));
        let target = product.as_deref().unwrap_or(name);
        let parse = ProfileSpec::of_target_and_runtime;
        let (spec, driver) = match (runtime, parse(target)) {
            (None, spec) => (own.complete(spec?), None),
            (Some(runtime), Ok(ProfileSpec::Cuda(arch))) if branch_of(runtime).is_some() => {
                let cuda = cuda_version_of(runtime, own).ok_or_else(|| {
                    ParseError::new(text, "a profile", "kpm knows no driver that old")
                })?;
                let driver = runtime.parse().ok().filter(|_| runtime.contains('.'));
                (ProfileSpec::Complete(Profile::cuda(arch, cuda)), driver)
            }
            (Some(runtime), _) => (parse(&format!("{target}@{runtime}"))?, None),
        };
        let spec = match spec {
            ProfileSpec::Complete(profile) => ProfileSpec::Complete(own.describe(profile)),
            spec => spec,
        };
        Ok(Self { spec, driver })
    }
}

/// The 535 of `535.104.05`, `r535` or `535`.
fn branch_of(runtime: &str) -> Option<u16> {
    let number = runtime.strip_prefix(['r', 'R']).unwrap_or(runtime);
    number.parse::<DriverVersion>().ok()?;
    number.split('.').next()?.parse().ok().filter(|branch| *branch >= LOWEST_BRANCH)
}

/// A branch that the tables lack, as on Windows, runs what the branch before it does.
fn cuda_version_of(runtime: &str, own: &Devices) -> Option<MajorMinor> {
    let branch = branch_of(runtime)?;
    let drivers = DEVICES.cuda.iter().chain(&own.cuda);
    drivers.filter(|driver| driver.branch <= branch).map(|driver| driver.version).max()
}

impl Devices {
    /// Adds what these rows say of a GPU that kpm's own table lacks.
    pub fn describe(&self, profile: Profile) -> Profile {
        let mut described = profile.clone();
        match &mut described {
            Profile::Cuda(cuda) if let Some(row) = self.nvidia_row(cuda.arch) => {
                cuda.shared_bytes = Some(row.shared_kib.saturating_mul(1024));
                cuda.tegra = row.tegra;
            }
            Profile::Hip(hip) if let Some(row) = self.amd_row(&hip.arch.processor) => {
                hip.shared_bytes = row.shared_kib.map(|kib| kib.saturating_mul(1024));
                hip.generic.clone_from(&row.generic);
            }
            _ => {}
        }
        profile.described_by(&described)
    }

    /// A GPU that only these rows describe gets its first runtime, if it names none.
    fn complete(&self, spec: ProfileSpec) -> ProfileSpec {
        let profile = match &spec {
            ProfileSpec::Cuda(arch) if Nvidia::of(*arch).is_none() => {
                self.nvidia_row(*arch).map(|row| Profile::cuda(*arch, row.first))
            }
            ProfileSpec::Hip(arch) if Amd::named(&arch.processor).is_none() => {
                let first = self.amd_row(&arch.processor).and_then(|row| row.first);
                first.map(|first| Profile::hip(arch.clone(), first))
            }
            _ => None,
        };
        profile.map_or(spec, ProfileSpec::Complete)
    }
}

impl ProfileSpec {
    /// Refuses a driver that cannot run the GPU. The error is a clause that names one that can.
    pub fn check_possible(&self, own: &Devices) -> Result<(), String> {
        let driver = |version| match CudaDriver::of(version) {
            Some(CudaDriver { first_build: Some(build), .. }) => {
                format!("{build} (CUDA {version})")
            }
            Some(CudaDriver { branch, .. }) => format!("r{branch} (CUDA {version})"),
            None => format!("the one for CUDA {version}"),
        };
        match self {
            Self::Complete(Profile::Cuda(cuda)) => {
                let (arch, runtime) = (cuda.arch, cuda.runtime);
                match Nvidia::of(arch).or_else(|| own.nvidia_row(arch)) {
                    Some(&Nvidia { first, tegra: true, .. }) if runtime < first => {
                        Err(format!("the oldest JetPack that runs {arch} has CUDA {first}"))
                    }
                    Some(&Nvidia { first, .. }) if runtime < first => {
                        Err(format!("the oldest driver that runs {arch} is {}", driver(first)))
                    }
                    Some(&Nvidia { last: Some(last), .. }) if runtime > last => {
                        Err(format!("the last driver that runs {arch} is for CUDA {last}"))
                    }
                    _ => Ok(()),
                }
            }
            Self::Complete(Profile::Hip(hip)) => {
                let name = &hip.arch.processor;
                let first = Amd::named(name).or_else(|| own.amd_row(name)).and_then(|it| it.first);
                // A `first` of X.0 can be late: not every release of the major before was checked.
                let is_too_old = |first: &MajorMinor| match first.minor {
                    0 => hip.runtime.major + 1 < first.major,
                    _ => hip.runtime < *first,
                };
                first.filter(is_too_old).map_or(Ok(()), |first| {
                    Err(format!("the oldest ROCm known to run {name} is {first}"))
                })
            }
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OWN: &str = r#"
        cuda = [{ version = "14.0", ptx = "10.0", branch = 650 }]
        [[nvidia]]
        arch = "sm_131"
        first = "14.0"
        shared_kib = 64
        tegra = true
        products = ["Jetson Next"]
        [[amd]]
        name = "gfx1180"
        generic = "gfx11-7-generic"
        products = ["rx11800"]
    "#;

    fn canonical(typed: &str) -> String {
        typed.parse::<ProfileSpec>().map_or_else(|error| error.to_string(), |it| it.to_string())
    }

    #[test]
    fn a_drivers_number_stands_for_its_cuda_version() {
        for (driver, cuda) in [
            ("535.104.05", "12.2"),
            ("r535", "12.2"),
            ("R550", "12.4"),
            ("570", "12.8"),
            ("566.36", "12.7"),
            ("537.13", "12.2"),
            ("999.1", "13.5"),
        ] {
            assert_eq!(canonical(&format!("h100@{driver}")), format!("sm_90@{cuda}"));
        }
        assert!(canonical("k80@390.48").contains("no driver that old"));
    }

    #[test]
    fn names_are_read_as_the_vendors_tools_print_them() {
        for (name, target) in [
            ("NVIDIA H100 80GB HBM3", "sm_90"),
            ("NVIDIA-H100-80GB-HBM3", "sm_90"),
            ("NVIDIA H20-3e", "sm_90"),
            ("NVIDIA A800-SXM4-80GB", "sm_80"),
            ("A100-SXM4-40GB MIG 1g.5gb", "sm_80"),
            ("Tesla V100S-PCIE-32GB", "sm_70"),
            ("NVIDIA A10G", "sm_86"),
            ("NVIDIA RTX A6000", "sm_86"),
            ("Quadro RTX 6000", "sm_75"),
            ("NVIDIA RTX 6000 Ada Generation", "sm_89"),
            ("NVIDIA RTX PRO 6000 Blackwell Server Edition", "sm_120"),
            ("NVIDIA GeForce RTX 3080 Ti Laptop GPU", "sm_86"),
            ("NVIDIA GB10", "sm_121"),
            ("Orin (nvgpu)", "sm_87"),
            ("AMD Instinct MI250X/MI250", "gfx90a:sramecc+:xnack-"),
            ("Aqua Vanjaram [Instinct MI300X]", "gfx942:sramecc+:xnack-"),
            ("Navi 31 [Radeon RX 7900 XT/7900 XTX]", "gfx1100"),
            ("AMD Radeon 8060S Graphics", "gfx1151"),
        ] {
            assert_eq!(canonical(name), target, "{name}");
        }
    }

    #[test]
    fn text_that_only_holds_a_name_is_no_profile() {
        for text in [
            "RTX 6000",
            "h100,a100",
            "h100 a100",
            "h100.toml",
            "h100-12.4",
            "NVIDIA H100 12.4",
            "h100-node",
        ] {
            assert!(text.parse::<ProfileSpec>().is_err(), "{text}");
        }
    }

    #[test]
    fn an_impossible_profile_names_a_driver_that_runs_the_gpu() {
        let check = |text: &str| text.parse::<ProfileSpec>().unwrap().check_possible(&DEVICES);
        assert!(check("b200@12.2").unwrap_err().contains("570.26 (CUDA 12.8)"));
        assert!(check("v100@r590").unwrap_err().contains("CUDA 13.0"));
        assert!(check("mi300x@5.2").unwrap_err().contains("5.7"));
        for possible in ["b200@570", "v100@13.0", "mi355x@6.4", "sm_130@12.0", "b200"] {
            assert_eq!(check(possible), Ok(()), "{possible}");
        }
    }

    #[test]
    fn the_users_rows_end_up_in_the_profile() {
        let own = Devices::parse(OWN.as_bytes()).unwrap();
        let saved = |text| match TypedProfile::parse(text, &own).unwrap().spec {
            ProfileSpec::Complete(profile) => profile.for_lockfile().to_saved(),
            spec => spec.to_string(),
        };
        assert_eq!(saved("NVIDIA Jetson Next 64GB@r650"), saved("sm_131"));
        assert!(saved("sm_131").contains("tegra = true") && saved("sm_131").contains("65536"));
        assert!(saved("rx11800@7.9").contains("generic = \"gfx11-7-generic\""));
        assert_eq!(saved("h100"), "sm_90");
    }
}
