//! Which of a library's entries some GPUs need.

use std::collections::BTreeMap;

use kpm_format::api::hip::AmdTarget;
use kpm_format::library::{ModuleSets, Modules};
use kpm_format::{Code, MajorMinor, Profile};

use crate::alternatives::VENDOR_APIS;
use crate::check;
use crate::library::judge;

/// Newer than any driver. A slim library must keep working when its driver is updated.
const ANY_DRIVER: MajorMinor = MajorMinor::new(u16::MAX, 0);

/// The GPUs, each with whether a container stays whole unless it has a binary for that GPU.
pub struct Slimming<'a>(Vec<(&'a Profile, bool)>);

impl<'a> Slimming<'a> {
    /// The way to slim this library that drops the most and changes no profile's verdict. A module
    /// that was emptied could no longer show that it is missing, or that it is for other GPUs.
    ///
    /// It keeps at least what each profile would keep alone, which is what a lockfile pins.
    pub fn of(library: &[Modules], profiles: &'a [Profile]) -> Option<Self> {
        let is_sound = |way: &Self| {
            let slim = way.apply(library);
            way.0.iter().all(|(it, _)| judge(&slim, it).status == judge(library, it).status)
        };
        let alone = |profile| {
            let mut ways = [false, true].into_iter().map(|is_cautious| (profile, is_cautious));
            ways.find(|way| is_sound(&Self(vec![*way])))
        };
        let gpus = || profiles.iter().filter(|it| VENDOR_APIS.contains(&it.api()));
        let each = Self(gpus().map(alone).collect::<Option<_>>()?);
        let cautious = Self(gpus().map(|profile| (profile, true)).collect());
        [each, cautious].into_iter().find(|way| !way.0.is_empty() && is_sound(way))
    }

    /// Which of one container's entries stay: all that a GPU could load, not only the best. The
    /// driver and the library choose among them when they run.
    pub fn keeps(&self, entries: &[Code]) -> Vec<bool> {
        let has_binary = |profile| entries.iter().any(|it| !it.is_ir() && could_load(it, profile));
        let stays_whole = self.0.iter().any(|(it, is_cautious)| *is_cautious && !has_binary(it));
        let is_wanted = |code| self.0.iter().any(|(profile, _)| could_load(code, profile));
        entries.iter().map(|code| stays_whole || code.api().is_none() || is_wanted(code)).collect()
    }

    /// Just what a survey of the slim file would say, sizes included, since verdicts depend on
    /// them. That is also why slimming it again chooses the same way.
    fn apply(&self, library: &[Modules]) -> Vec<Modules> {
        let mut slim = ModuleSets::default();
        for modules in library {
            let codes: Vec<_> =
                modules.variants.iter().map(|it| it.requirement.code.clone()).collect();
            let variants = modules.sized_variants().zip(self.keeps(&codes));
            let kept = variants.filter(|(_, is_kept)| *is_kept || !modules.is_registered);
            let kept: BTreeMap<_, _> = kept.map(|((it, size), _)| (it.clone(), size)).collect();
            if !kept.is_empty() {
                slim.add(modules.api, modules.is_registered, modules.count, kept);
            }
        }
        slim.finish()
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
