//! Metal: the platform, and the version of its operating system.

use kpm_format::api::Api;
use kpm_format::api::metal::{MetalProfile, Platform};
use kpm_format::{Code, MajorMinor, Profile};

use super::{Fit, Form, Rules, Runtime, floors_from, v};
use crate::Rejection;
use crate::rules::rejection::Gap;

pub(crate) const NEWEST_KNOWN: MajorMinor = v(26, 0);

/// Why a metallib does not load on an Apple device.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum MetalRejection {
    #[error("built for {}, and this is {}", .code.title(), .device.title())]
    OtherPlatform { code: Platform, device: Platform },
    #[error("needs {} {needs} or later, and this is {runtime}", .platform.title())]
    OsTooNew { platform: Platform, needs: MajorMinor, runtime: MajorMinor },
}

impl MetalRejection {
    pub(crate) fn class(&self) -> (&'static str, Gap) {
        match self {
            Self::OtherPlatform { .. } => ("other-os", Gap::Architecture),
            Self::OsTooNew { .. } => ("os-too-new", Gap::Runtime),
        }
    }
}

fn first_with_metal(platform: Platform) -> MajorMinor {
    match platform {
        Platform::Macos => v(10, 11),
        Platform::Ios => v(8, 0),
        Platform::IosSimulator => v(13, 0),
    }
}

fn os_floor(code: &Code) -> Option<MajorMinor> {
    if let Code::Metallib(library) = code { library.os_version } else { None }
}

impl Rules for MetalProfile {
    fn check(&self, code: &Code) -> Result<(), Rejection> {
        let Code::Metallib(library) = code else { return Err(Rejection::NotLoadable) };
        let Self { arch: platform, runtime } = *self;
        if library.target != platform {
            Err(MetalRejection::OtherPlatform { code: library.target, device: platform }.into())
        } else if let Some(needs) = library.os_version.filter(|needs| *needs > runtime) {
            Err(MetalRejection::OsTooNew { platform, needs, runtime }.into())
        } else {
            Ok(())
        }
    }

    fn fit(&self, code: &Code) -> Fit {
        let floor = os_floor(code).unwrap_or(v(0, 0));
        let version = [0, floor.major, floor.minor].map(i32::from);
        Fit { form: Form::Ir, version, ..Fit::default() }
    }

    fn why_it_fits(&self, _: &Code) -> String {
        format!("built for this or an earlier {}", self.arch.title())
    }

    fn distance(&self, code: &Code) -> u32 {
        os_floor(code).map_or(0, |floor| floor.major.abs_diff(self.runtime.major).into())
    }

    fn shared_bytes(&self) -> Option<u32> {
        Api::Metal.guaranteed_shared_bytes()
    }

    fn runtimes(&self, codes: &[&Code]) -> Vec<Runtime> {
        let under = |runtime| Runtime {
            profile: Profile::Metal(Self { runtime, ..*self }),
            driver: None,
            advice: format!("update to {} {runtime} or later", self.arch.title()),
        };
        floors_from(first_with_metal(self.arch), codes, os_floor).map(under).collect()
    }

    fn describe(&self) -> String {
        format!("Metal on {} {}", self.arch.title(), self.runtime)
    }

    fn wanted_build(&self) -> String {
        format!("a metallib for {} {}", self.arch.title(), self.runtime)
    }

    fn specificity(&self) -> usize {
        0
    }
}
