//! Whether a whole library runs on a device. `docs/concepts/verdicts.md` states the rule.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::sync::LazyLock;

use kpm_format::api::Api;
use kpm_format::api::cuda::{CudaTarget, Suffix};
use kpm_format::api::devices::DEVICES;
use kpm_format::api::metal::Platform;
use kpm_format::library::{Modules, Variant};
use kpm_format::{Code, MajorMinor, Profile, ProfileSpec, Target};

use crate::{Options, Rejection, check, newest, rules};

/// Code is a leftover if another GPU gets over this many times as much.
const LEFTOVER_RATIO: u64 = 20;
/// Modules for a few older generations are taken as tuned for them, up to one module in this many.
const TUNED_RATIO: usize = 4;

/// Every GPU in the table, and a device of each other API, under the newest driver.
static KNOWN_GPUS: LazyLock<Vec<Profile>> = LazyLock::new(|| {
    let nvidia = DEVICES.nvidia.iter().map(|row| ProfileSpec::Cuda(row.arch));
    let amd = DEVICES.amd.iter().filter_map(|row| row.usual_target().parse().ok());
    let others = [ProfileSpec::Vulkan, ProfileSpec::D3d12, ProfileSpec::Metal(Platform::Macos)];
    nvidia.chain(amd).chain(others).map(|spec| newest(&spec)).collect()
});

/// From worst to best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Status {
    CannotRun,
    Partial,
    Ir,
    Binary,
}

impl Status {
    pub fn runs(self) -> bool {
        self >= Self::Ir
    }

    pub fn suffices(self, options: Options) -> bool {
        self == Self::Binary || (self == Self::Ir && options.allow_ir)
    }

    /// As JSON output writes it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::CannotRun => "cannot-run",
            Self::Partial => "partial",
            Self::Ir => "ir",
            Self::Binary => "binary",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Verdict<'a> {
    pub status: Status,
    /// How many modules the device is meant to load.
    pub needed: usize,
    /// How many of those it has to compile.
    pub from_ir: usize,
    /// Those of them that do not load.
    pub missing: Vec<&'a Modules>,
    /// How many more the library has for other GPUs on purpose.
    pub for_other_gpus: usize,
}

impl Verdict<'_> {
    pub fn missing_count(&self) -> usize {
        count(self.missing.iter().copied())
    }
}

pub fn judge<'a>(library: &'a [Modules], profile: &Profile) -> Verdict<'a> {
    let modules: Vec<_> = library.iter().filter(|it| it.api == profile.api()).collect();
    let bytes =
        |several| weight(modules.iter().copied().filter(|it| (it.variants.len() > 1) == several));
    if modules.iter().any(|it| it.is_registered)
        || (!modules.is_empty() && bytes(true) >= bytes(false))
    {
        judge_each(&modules, profile)
    } else {
        judge_menu(&modules, profile)
    }
}

/// Every module must load, except those that are for other GPUs on purpose.
fn judge_each<'a>(modules: &[&'a Modules], profile: &Profile) -> Verdict<'a> {
    let purpose = Purpose::new(modules, profile);
    let (others, needed): (Vec<_>, Vec<_>) =
        modules.iter().copied().partition(|it| purpose.is_for_other_gpus(it));
    let with = |status| needed.iter().copied().filter(move |it| status_of(it, profile) == status);
    let (missing, from_ir) = (with(Status::CannotRun).collect::<Vec<_>>(), count(with(Status::Ir)));
    let loading = || with(Status::Binary).chain(with(Status::Ir));
    // Kernels for one chip's own instructions can outweigh all the rest, if the rest was meant.
    let is_meant =
        with(Status::Binary).count() > 0 || loading().any(|it| generations(it).len() > 1);
    let general: Vec<_> =
        modules.iter().copied().filter(|it| !is_meant || !is_specific(it)).collect();
    let loaded = weight(loading());
    if missing.len() == needed.len() || is_leftover(loaded, &general, profile.api(), Status::Ir) {
        return cannot_run(modules, profile);
    }
    let status = match (missing.is_empty(), from_ir) {
        (false, _) => Status::Partial,
        (true, 1..) => Status::Ir,
        (true, 0) => Status::Binary,
    };
    Verdict { status, needed: count(needed), from_ir, missing, for_other_gpus: count(others) }
}

/// The library picks among modules that are each for one target, so a fair share must load.
fn judge_menu<'a>(modules: &[&'a Modules], profile: &Profile) -> Verdict<'a> {
    for status in [Status::Binary, Status::Ir] {
        let loading = || modules.iter().copied().filter(|it| status_of(it, profile) >= status);
        let needed = count(loading());
        if needed > 0 && !is_leftover(weight(loading()), modules, profile.api(), status) {
            let from_ir = count(loading().filter(|it| status_of(it, profile) == Status::Ir));
            // Code for this GPU that needs a newer driver is not code for other GPUs.
            let gpu = Purpose::new(modules, profile).gpu;
            let is_too_new =
                |it: &&Modules| status_of(it, &gpu) >= status && !status_of(it, profile).runs();
            let mut missing: Vec<_> = modules.iter().copied().filter(is_too_new).collect();
            let has_drivers = matches!(profile.api(), Api::Cuda | Api::Hip);
            if !has_drivers || weight(missing.iter().copied()) <= weight(loading()) {
                missing.clear();
            }
            let status = if missing.is_empty() { status } else { Status::Partial };
            let needed = needed + count(missing.iter().copied());
            let for_other_gpus = count(modules.iter().copied()) - needed;
            return Verdict { status, needed, from_ir, missing, for_other_gpus };
        }
    }
    cannot_run(modules, profile)
}

fn cannot_run<'a>(modules: &[&'a Modules], profile: &Profile) -> Verdict<'a> {
    let missing = modules.iter().copied().filter(|it| !status_of(it, profile).runs()).collect();
    let needed = count(modules.iter().copied());
    Verdict { status: Status::CannotRun, needed, from_ir: 0, missing, for_other_gpus: 0 }
}

/// Whether some known GPU gets far more than `bytes`, of code that is at least this good.
fn is_leftover(bytes: u64, modules: &[&Modules], api: Api, status: Status) -> bool {
    let given = |gpu| weight(modules.iter().copied().filter(|it| status_of(it, gpu) >= status));
    known_gpus(api).any(|gpu| given(gpu) > bytes.saturating_mul(LEFTOVER_RATIO))
}

/// What a library's modules say of the GPUs that their builder had in mind.
struct Purpose<'a> {
    /// The device under the newest driver, since an old driver is no builder's intent.
    gpu: Profile,
    modules: &'a [&'a Modules],
    /// Each module may ask for these, and they take a pass over every pair of modules.
    has_tuned_sets: OnceCell<bool>,
    are_tuned_few: OnceCell<bool>,
}

impl<'a> Purpose<'a> {
    fn new(modules: &'a [&'a Modules], profile: &Profile) -> Self {
        let newest = rules::of(profile).runtimes(&[]).pop().map(|runtime| runtime.profile);
        let gpu = newest.filter(|it| it.runtime() > profile.runtime()).unwrap_or(profile.clone());
        Self { gpu, modules, has_tuned_sets: OnceCell::new(), are_tuned_few: OnceCell::new() }
    }

    fn all(&self) -> impl Iterator<Item = &'a Modules> + Clone {
        self.modules.iter().copied()
    }

    fn loading(&self, status: Status) -> impl Iterator<Item = &'a Modules> {
        self.all().filter(move |it| status_of(it, &self.gpu) >= status)
    }

    fn is_for_other_gpus(&self, modules: &Modules) -> bool {
        match status_of(modules, &self.gpu) {
            Status::Binary => false,
            // The library may well compile these, so it takes more to leave them out.
            Status::Ir if self.is_tuned(modules) => self.has_tuned_sets(),
            Status::Ir => {
                modules.bytes.saturating_mul(LEFTOVER_RATIO) <= weight(self.loading(Status::Binary))
                    && !generations(modules).is_empty()
                    && self.is_left_out(modules)
            }
            _ if is_specific(modules) => self.loading(Status::Ir).any(|it| !is_specific(it)),
            _ if self.is_left_out(modules) => true,
            _ => self.is_tuned(modules) && (self.has_tuned_sets() || self.are_tuned_few()),
        }
    }

    /// Whether their builder knew of this GPU and left it out, while other code runs on both.
    fn is_left_out(&self, modules: &Modules) -> bool {
        let (Some(latest), Profile::Cuda(gpu)) = (cuda_targets(modules).max(), &self.gpu) else {
            return false;
        };
        let theirs = newest(&ProfileSpec::Cuda(latest.sm));
        (latest.sm > gpu.arch || latest.suffix != Suffix::Plain)
            && self.loading(Status::Ir).any(|it| status_of(it, &theirs).runs())
    }

    /// Whether they span at most half the generations of a module that has a binary for this GPU.
    fn is_tuned(&self, modules: &Modules) -> bool {
        let own = generations(modules);
        let is_wider = |other: &Modules| match generations(other).len() {
            // AMD's processors of one generation share no code.
            1 if modules.api == Api::Hip => modules.variants.len() < other.variants.len(),
            span => own.len() * 2 <= span,
        };
        // IR alone is meant for every later GPU. Unlinked code, which cuDNN has, is meant for none.
        let is_ir_alone = own.is_empty() && codes(modules).any(|code| code.api().is_some());
        !is_ir_alone && self.loading(Status::Binary).any(is_wider)
    }

    /// Whether tuned modules come in sets that share no generation, so that the library must pick.
    fn has_tuned_sets(&self) -> bool {
        *self.has_tuned_sets.get_or_init(|| {
            let sets: BTreeSet<_> =
                self.all().filter(|it| self.is_tuned(it)).map(generations).collect();
            let sets = || sets.iter().filter(|set| !set.is_empty());
            sets().any(|one| sets().any(|other| one.is_disjoint(other)))
        })
    }

    fn are_tuned_few(&self) -> bool {
        *self.are_tuned_few.get_or_init(|| {
            let failing =
                self.all().filter(|it| !status_of(it, &self.gpu).runs() && self.is_tuned(it));
            count(failing) * TUNED_RATIO <= count(self.all())
        })
    }
}

fn known_gpus(api: Api) -> impl Iterator<Item = &'static Profile> {
    KNOWN_GPUS.iter().filter(move |gpu| gpu.api() == api)
}

fn codes(modules: &Modules) -> impl Iterator<Item = &Code> {
    modules.variants.iter().map(|variant| &variant.requirement.code)
}

fn cuda_targets(modules: &Modules) -> impl Iterator<Item = CudaTarget> {
    codes(modules).filter_map(|code| match code.target()? {
        Target::Cubin(target) | Target::Ptx(target) => Some(target),
        _ => None,
    })
}

/// Whether every target has the suffix `a` or `f`.
fn is_specific(modules: &Modules) -> bool {
    cuda_targets(modules).map(|target| target.suffix).min().is_some_and(|it| it != Suffix::Plain)
}

/// The generations of their binaries: `8` for sm_86, and `9` for gfx90a.
fn generations(modules: &Modules) -> BTreeSet<u16> {
    let generation = |code: &Code| match code {
        Code::Cubin(cubin) => Some(cubin.target.sm.major()),
        Code::Hsaco(object) => object.target.generation(),
        _ => None,
    };
    codes(modules).filter_map(generation).collect()
}

fn status_of(modules: &Modules, profile: &Profile) -> Status {
    let loading = modules.variants.iter().filter(|variant| check_variant(variant, profile).is_ok());
    let status =
        |it: &Variant| if it.requirement.code.is_fallback() { Status::Ir } else { Status::Binary };
    loading.map(status).max().unwrap_or(Status::CannotRun)
}

/// A package's variants reach the driver decompressed. A library's reach it as they are stored.
pub(crate) fn check_variant(variant: &Variant, profile: &Profile) -> Result<(), Rejection> {
    check(&variant.requirement, profile)?;
    let (needs, runtime) = match profile {
        Profile::Cuda(cuda) => (MajorMinor::new(12, 4), cuda.runtime),
        Profile::Hip(hip) => (MajorMinor::new(6, 2), hip.runtime),
        _ => return Ok(()),
    };
    if variant.has_new_compression && runtime < needs {
        return Err(Rejection::Compression { needs, runtime });
    }
    Ok(())
}

fn count<'a>(modules: impl IntoIterator<Item = &'a Modules>) -> usize {
    modules.into_iter().map(|it| it.count).sum()
}

fn weight<'a>(modules: impl IntoIterator<Item = &'a Modules>) -> u64 {
    modules.into_iter().fold(0, |sum, it| it.bytes.saturating_add(sum))
}
