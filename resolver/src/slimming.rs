//! Which of a library's entries some GPUs need.

use kpm_format::api::hip::AmdTarget;
use kpm_format::library::Modules;
use kpm_format::{Code, MajorMinor, Profile};

use crate::check;
use crate::library::judge;

/// Newer than any driver. A slim library must keep working when its driver is updated.
const ANY_DRIVER: MajorMinor = MajorMinor::new(u16::MAX, 0);

pub struct Slimming<'a> {
    profiles: &'a [Profile],
    /// Whether a container stays whole unless it has a binary for every profile.
    is_cautious: bool,
}

impl<'a> Slimming<'a> {
    /// The way to slim this library that drops the most and changes no profile's verdict. A module
    /// that was emptied could no longer show that it is missing, or that it is for other GPUs.
    pub fn of(library: &[Modules], profiles: &'a [Profile]) -> Option<Self> {
        let verdicts = |library: &[Modules]| -> Vec<_> {
            profiles.iter().map(|profile| judge(library, profile).status).collect()
        };
        let mut ways = [false, true].map(|is_cautious| Self { profiles, is_cautious }).into_iter();
        ways.find(|way| verdicts(&way.apply(library)) == verdicts(library))
    }

    /// Which of one container's entries stay: all that a GPU could load, not only the best. The
    /// driver and the library choose among them when they run.
    pub fn keeps(&self, entries: &[Code]) -> Vec<bool> {
        let has_binary = |profile| entries.iter().any(|it| !it.is_ir() && could_load(it, profile));
        let stays_whole = self.is_cautious && !self.profiles.iter().all(has_binary);
        let is_wanted = |code| self.profiles.iter().any(|profile| could_load(code, profile));
        entries.iter().map(|code| stays_whole || code.api().is_none() || is_wanted(code)).collect()
    }

    fn apply(&self, library: &[Modules]) -> Vec<Modules> {
        let mut library = library.to_vec();
        for modules in library.iter_mut().filter(|modules| modules.is_registered) {
            let codes: Vec<_> =
                modules.variants.iter().map(|it| it.requirement.code.clone()).collect();
            let mut kept = self.keeps(&codes).into_iter();
            modules.variants.retain(|_| kept.next().unwrap_or(true));
        }
        library.retain(|modules| !modules.variants.is_empty());
        library
    }
}

/// Under any driver, and in any mode that the GPU can be switched to.
fn could_load(code: &Code, profile: &Profile) -> bool {
    let (mut code, mut profile) = (code.clone(), profile.clone());
    match &mut code {
        Code::Cubin(cubin) => cubin.toolkit = ANY_DRIVER,
        Code::TileIr(ir) => ir.preview = false,
        Code::Hsaco(object) => {
            object.version = 5;
            object.target = AmdTarget { sramecc: None, xnack: None, ..object.target.clone() };
        }
        _ => {}
    }
    match &mut profile {
        Profile::Cuda(device) => device.runtime = ANY_DRIVER,
        Profile::Hip(device) => device.runtime = ANY_DRIVER,
        _ => {}
    }
    check(&code.into(), &profile).is_ok()
}
