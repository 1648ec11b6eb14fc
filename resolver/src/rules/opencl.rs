//! OpenCL: SPIR-V, program binaries and Intel's zebin.

use kpm_format::api::Api;
use kpm_format::api::opencl::{DeviceBuild, Feature, IntelGpu, OpenClProfile, OpenClSpirv, Zebin};
use kpm_format::text::one_line;
use kpm_format::{Code, MajorMinor, Profile};

use super::{Fit, Form, Rules, Runtime, v};
use crate::Rejection;
use crate::rules::rejection::Gap;

pub(crate) const NEWEST_KNOWN: MajorMinor = v(3, 1);
/// 2.x is left out: it guarantees more than 3.0, and drivers have moved on from it.
const RUNTIMES: [MajorMinor; 2] = [v(3, 0), NEWEST_KNOWN];

/// Why code does not load on an OpenCL device.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum OpenClRejection {
    #[error("this driver takes no SPIR-V")]
    NoSpirv,
    #[error("OpenCL {runtime} does not promise SPIR-V; a saved profile says if a device takes it")]
    SpirvNotPromised { runtime: MajorMinor },
    #[error("needs SPIR-V {needs}, and this driver takes up to {newest}")]
    SpirvTooNew { needs: MajorMinor, newest: MajorMinor },
    #[error("built for {code}-bit addresses, and this device's have {device}")]
    AddressBits { code: u8, device: u8 },
    #[error("uses {}, which needs {}", .0.name, .0.needs.join(" or "))]
    MissingFeature(Feature),
    #[error("uses {what}, which a profile given as text does not promise")]
    FeatureNotPromised { what: String },
    #[error("needs subgroups of {size}, which this device does not offer")]
    SubgroupSize { size: u32 },
    #[error("bound to one device and driver build, which only a saved profile names")]
    BuildUnknown,
    #[error("built for the device `{code}`, and this is `{device}`")]
    OtherDevice { code: String, device: String },
    #[error("built by driver `{code}`, and this is `{device}`")]
    OtherBuild { code: String, device: String },
    #[error("built for an Intel GPU, and this device reports no Intel IP version")]
    NotIntel,
    #[error("built for another Intel GPU or stepping than {device}")]
    OtherIntelGpu { device: IntelGpu },
}

impl OpenClRejection {
    pub(crate) fn class(&self) -> (&'static str, Gap) {
        match self {
            Self::NoSpirv | Self::SpirvNotPromised { .. } => ("no-spirv", Gap::Runtime),
            Self::SpirvTooNew { .. } => ("spirv-too-new", Gap::Runtime),
            Self::AddressBits { .. } => ("address-bits", Gap::Architecture),
            Self::MissingFeature(_) | Self::FeatureNotPromised { .. } => {
                ("missing-capability", Gap::Resources)
            }
            Self::SubgroupSize { .. } => ("subgroup-size", Gap::Resources),
            Self::BuildUnknown => ("build-unknown", Gap::Architecture),
            Self::OtherDevice { .. } => ("other-device", Gap::Architecture),
            Self::OtherBuild { .. } => ("other-driver-build", Gap::Runtime),
            Self::NotIntel | Self::OtherIntelGpu { .. } => ("other-intel-gpu", Gap::Architecture),
        }
    }
}

fn check_spirv(spirv: &OpenClSpirv, device: &OpenClProfile) -> Result<(), OpenClRejection> {
    let is_probed = device.build.is_some();
    // Some drivers list only their newest version.
    match device.spirv.last() {
        None if is_probed => return Err(OpenClRejection::NoSpirv),
        None => return Err(OpenClRejection::SpirvNotPromised { runtime: device.runtime }),
        Some(&newest) if spirv.version > newest => {
            return Err(OpenClRejection::SpirvTooNew { needs: spirv.version, newest });
        }
        Some(_) => {}
    }
    if spirv.address_bits != device.address_bits {
        let (code, device) = (spirv.address_bits, device.address_bits);
        return Err(OpenClRejection::AddressBits { code, device });
    }
    let capabilities = (spirv.capabilities.iter())
        .map(|&number| Feature::capability(number).ok_or_else(|| format!("capability {number}")));
    let extensions =
        spirv.extensions.iter().map(|name| Feature::extension(name).ok_or_else(|| one_line(name)));
    let offers = |needs: &[&str]| {
        needs.is_empty() || needs.iter().any(|needed| device.features.contains(*needed))
    };
    for feature in capabilities.chain(extensions) {
        match feature {
            Ok(known) if !offers(known.needs) => {
                return Err(OpenClRejection::MissingFeature(known));
            }
            Err(what) if !is_probed => return Err(OpenClRejection::FeatureNotPromised { what }),
            // Vendors accept much that no query reports, so leave it to the driver to decide.
            _ => {}
        }
    }
    match spirv.subgroup_sizes.difference(&device.subgroup_sizes).next() {
        Some(&size) => Err(OpenClRejection::SubgroupSize { size }),
        None => Ok(()),
    }
}

fn check_binary(built: &DeviceBuild, device: &OpenClProfile) -> Result<(), OpenClRejection> {
    let here = device.build.as_ref().ok_or(OpenClRejection::BuildUnknown)?;
    let differing = |field: fn(&DeviceBuild) -> &str| {
        (field(built) != field(here)).then(|| (one_line(field(built)), one_line(field(here))))
    };
    let driver = differing(|build| &build.driver_version);
    match (differing(|build| &build.device), driver) {
        (Some((code, device)), None) => Err(OpenClRejection::OtherDevice { code, device }),
        // An update can rename the device, so both drivers are named too.
        (Some(_), Some(_)) => {
            Err(OpenClRejection::OtherDevice { code: built.to_string(), device: here.to_string() })
        }
        (None, driver) => driver
            .or_else(|| differing(|build| &build.platform_version))
            .or_else(|| differing(|build| &build.device_version))
            .map_or(Ok(()), |(code, device)| Err(OpenClRejection::OtherBuild { code, device })),
    }
}

fn check_zebin(zebin: &Zebin, device: &OpenClProfile) -> Result<(), OpenClRejection> {
    let device = device.arch.ok_or(OpenClRejection::NotIntel)?;
    let loads = if zebin.family_only {
        device.family().is_some_and(|family| zebin.target.family() == Some(family))
            && zebin.steppings.is_none_or(|[low, high]| (low..=high).contains(&device.stepping))
    } else {
        zebin.target == device || device.also_runs() == Some(zebin.target)
    };
    if loads { Ok(()) } else { Err(OpenClRejection::OtherIntelGpu { device }) }
}

impl Rules for OpenClProfile {
    fn check(&self, code: &Code) -> Result<(), Rejection> {
        match code {
            Code::OpenClSpirv(spirv) => Ok(check_spirv(spirv, self)?),
            Code::OpenClBinary(built) => Ok(check_binary(built, self)?),
            Code::Zebin(zebin) => Ok(check_zebin(zebin, self)?),
            _ => Err(Rejection::NotLoadable),
        }
    }

    fn fit(&self, code: &Code) -> Fit {
        match code {
            Code::OpenClSpirv(spirv) => Fit {
                form: Form::Ir,
                target: 0,
                specificity: spirv.capabilities.len() + spirv.subgroup_sizes.len(),
                version: [0, spirv.version.major, spirv.version.minor].map(i32::from),
            },
            Code::Zebin(zebin) => {
                let specificity = (Some(zebin.target) == self.arch && !zebin.family_only).into();
                Fit { target: (!zebin.family_only).into(), specificity, ..Fit::default() }
            }
            _ => Fit { target: 2, ..Fit::default() },
        }
    }

    fn why_it_fits(&self, code: &Code) -> String {
        match code {
            Code::Zebin(zebin) if zebin.family_only => "built for this GPU's product family",
            Code::Zebin(zebin) if Some(zebin.target) != self.arch => {
                "built for a GPU whose code Intel's driver also runs on this one"
            }
            Code::Zebin(_) => "built for this GPU",
            _ => "built for this device by this driver build",
        }
        .into()
    }

    fn distance(&self, code: &Code) -> u32 {
        match code {
            Code::OpenClSpirv(spirv) => spirv.version.minor.into(),
            _ => u32::MAX,
        }
    }

    fn shared_bytes(&self) -> Option<u32> {
        let by_gpu = self.arch.map(|gpu| gpu.shared_bytes());
        let promised = by_gpu.or(Api::OpenCl.guaranteed_shared_bytes());
        // A probed CPU records no limit, since it reports a cache size. It is checked at launch.
        self.shared_bytes.or(promised.filter(|_| self.build.is_none()))
    }

    /// What another driver would offer a probed device cannot be known.
    fn runtimes(&self, _: &[&Code]) -> Vec<Runtime> {
        let under = |version| Runtime {
            profile: Profile::opencl(self.arch, version),
            driver: None,
            advice: format!("use a driver for OpenCL {version}"),
        };
        if self.build.is_some() { Vec::new() } else { RUNTIMES.map(under).into() }
    }

    fn describe(&self) -> String {
        match (&self.build, self.arch) {
            (Some(build), _) => format!("{build}, OpenCL {}", self.runtime),
            (None, Some(gpu)) => format!("Intel {gpu} GPU, OpenCL {}", self.runtime),
            (None, None) => format!("any device with OpenCL {}", self.runtime),
        }
    }

    fn wanted_build(&self) -> String {
        let binary = match self.arch {
            Some(gpu) => format!("a zebin for {gpu}"),
            None => "a program binary for the profile that `kpm device --save FILE` writes".into(),
        };
        match self.spirv.last() {
            Some(newest) => format!("OpenCL SPIR-V up to {newest}, or {binary}"),
            None => binary,
        }
    }

    fn specificity(&self) -> usize {
        self.build.is_some().into()
    }
}
