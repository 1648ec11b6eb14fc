//! Whether one variant loads on one device. Each API has a file that implements [`Rules`].

pub(crate) mod cpu;
pub(crate) mod cuda;
pub(crate) mod d3d12;
pub(crate) mod hip;
pub(crate) mod metal;
pub(crate) mod opencl;
pub(crate) mod rejection;
pub(crate) mod vulkan;

use std::collections::BTreeSet;

use kpm_format::api::bitcode::Bitcode;
use kpm_format::{Code, Declared, DriverVersion, MajorMinor, Profile, Requirement};

use crate::Rejection;

/// What the resolver knows about the devices of one API. `code` is always of that API.
pub(crate) trait Rules {
    fn check(&self, code: &Code) -> Result<(), Rejection>;

    /// How well code that loads suits the device.
    fn fit(&self, code: &Code) -> Fit;

    /// Why a binary that loads suits the device, as one clause.
    fn why_it_fits(&self, code: &Code) -> String;

    /// How far the code's target is from the device. It only orders the misses in a report.
    fn distance(&self, code: &Code) -> u32;

    /// The most shared memory that a block can have, where that is known.
    fn shared_bytes(&self) -> Option<u32>;

    /// The subgroup sizes that a launch can ask for. `None` where the API leaves no such choice.
    fn subgroup_sizes(&self) -> Option<&BTreeSet<u32>> {
        None
    }

    /// The device under each runtime that supports it, oldest first, and under any later one that
    /// `codes` need.
    fn runtimes(&self, codes: &[&Code]) -> Vec<Runtime>;

    /// The device in its other modes, fewest changes first.
    fn modes(&self) -> Vec<Mode> {
        Vec::new()
    }

    /// The device and its runtime in words.
    fn describe(&self) -> String;

    /// The build to ask a publisher for, with any limits that the runtime sets.
    fn wanted_build(&self) -> String;

    /// How many details the profile specifies beyond its architecture and runtime.
    fn specificity(&self) -> usize;
}

/// Greater is better. Fields are compared in this order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Fit {
    pub(crate) form: Form,
    pub(crate) target: u16,
    pub(crate) specificity: usize,
    pub(crate) version: [i32; 3],
}

impl Fit {
    /// Ranks below IR that a driver accepts, as it needs clang. Older bitcode suits more clangs.
    fn of_bitcode(bitcode: &Bitcode) -> Self {
        let version = [-1, -i32::from(bitcode.llvm), bitcode.object_version.unwrap_or(0).into()];
        Self { form: Form::Ir, version, ..Self::default() }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Form {
    /// Code that kpm cannot be sure will load, so any other is the safer choice.
    UnconfirmedIr,
    UnconfirmedBinary,
    Ir,
    #[default]
    Binary,
}

/// A device under some runtime.
pub(crate) struct Runtime {
    pub(crate) profile: Profile,
    /// The first driver build that brings this runtime.
    pub(crate) driver: Option<DriverVersion>,
    /// How to upgrade to it from an older runtime.
    pub(crate) advice: String,
}

/// A device with some of its features set differently.
pub(crate) struct Mode {
    pub(crate) profile: Profile,
    pub(crate) features: Vec<&'static str>,
    pub(crate) advice: String,
}

/// Keeps the tables' rows short.
const fn v(major: u16, minor: u16) -> MajorMinor {
    MajorMinor::new(major, minor)
}

/// `oldest`, then each later version that one of `codes` needs. No other can change a choice.
fn floors_from(
    oldest: MajorMinor,
    codes: &[&Code],
    floor: fn(&Code) -> Option<MajorMinor>,
) -> impl Iterator<Item = MajorMinor> {
    let floors = codes.iter().filter_map(|code| floor(code)).filter(|floor| *floor > oldest);
    floors.chain([oldest]).collect::<BTreeSet<_>>().into_iter()
}

pub(crate) fn of(profile: &Profile) -> &dyn Rules {
    match profile {
        Profile::Cuda(device) => device,
        Profile::Hip(device) => device,
        Profile::OpenCl(device) => &**device,
        Profile::Vulkan(device) => device,
        Profile::D3d12(device) => device,
        Profile::Metal(device) => device,
        Profile::Cpu(device) => device,
    }
}

/// The same device and runtime under another driver build.
pub(crate) fn with_driver(profile: &Profile, driver: Option<DriverVersion>) -> Profile {
    let mut profile = profile.clone();
    match &mut profile {
        Profile::Cuda(device) => device.driver = driver,
        Profile::Hip(device) => device.driver = driver,
        Profile::OpenCl(device) => device.driver = driver,
        Profile::Vulkan(device) => device.driver = driver,
        Profile::D3d12(_) | Profile::Metal(_) | Profile::Cpu(_) => {}
    }
    profile
}

/// Whether the variant loads on the device. Policy plays no part in that.
pub fn check(requirement: &Requirement, profile: &Profile) -> Result<(), Rejection> {
    let code = &requirement.code;
    match (code, code.api()) {
        (Code::File(_), _) => Ok(()),
        (Code::Unknown(_), _) => Err(Rejection::Unknown),
        (_, None) => Err(Rejection::NotLoadable),
        (_, Some(api)) if api != profile.api() => {
            Err(Rejection::OtherApi { code: api, device: profile.api() })
        }
        _ => of(profile).check(code).and_then(|()| check_declared(&requirement.declared, profile)),
    }
}

fn check_declared(declared: &Declared, profile: &Profile) -> Result<(), Rejection> {
    if let Some(needed) = declared.static_shared_bytes
        && let Some(available) = profile.api().guaranteed_shared_bytes()
        && needed > available
    {
        return Err(Rejection::StaticSharedMemory { needed, available });
    }
    if let Some(needed) = declared.shared_bytes
        && let Some(available) = of(profile).shared_bytes()
        && needed > available
    {
        return Err(Rejection::SharedMemory { needed, available });
    }
    if let Some(needed) = declared.subgroup_size
        && let Some(offered) = of(profile).subgroup_sizes()
        && !offered.contains(&needed)
    {
        return Err(Rejection::SubgroupSize { needed, offered: offered.iter().copied().collect() });
    }
    if let Some(driver) = profile.driver()
        && let Some(range) = declared.avoid_drivers.iter().find(|range| range.contains(driver))
    {
        let range = Box::new(range.clone());
        return Err(Rejection::AvoidedDriver { range, driver: driver.clone() });
    }
    Ok(())
}
