//! The devices that a command works for: this machine's, or those that `--profile` describes.

use std::collections::BTreeSet;
use std::path::Path;

use kpm_format::api::Api;
use kpm_format::lockfile::Lockfile;
use kpm_format::release::Release;
use kpm_format::{
    DriverVersion, Error, ErrorKind, Fleet, Profile, ProfileSpec, Requirement, Result, ResultExt,
    TypedProfile, limits, text,
};
use kpm_resolver::Choices;
use kpm_runtime::internal::{DeviceClass, LocalDevice, Selector, read_profile};
use kpm_store::files::read_at_most;

use crate::{Context, Project};

#[derive(Clone)]
pub struct Device {
    pub profile: Profile,
    /// The project's profile that was asked for by name.
    pub named: Option<String>,
    pub local: Option<LocalDevice>,
}

impl Device {
    pub fn stand_in(profile: &Profile, named: Option<&String>) -> Self {
        Self { profile: profile.clone(), named: named.cloned(), local: None }
    }
}

impl From<&LocalDevice> for Device {
    fn from(local: &LocalDevice) -> Self {
        Self { profile: local.profile.clone(), named: None, local: Some(local.clone()) }
    }
}

/// A `--profile`, which may still lack its runtime.
#[derive(Clone)]
pub struct Requested {
    pub spec: ProfileSpec,
    /// The project's profile that was asked for by name.
    pub named: Option<String>,
    /// What the user calls it.
    pub label: String,
    driver: Option<DriverVersion>,
}

impl Requested {
    pub fn named(name: String, spec: ProfileSpec) -> Self {
        Self { spec, named: Some(name.clone()), label: name, driver: None }
    }

    fn unnamed(label: &str, TypedProfile { spec, driver }: TypedProfile) -> Self {
        Self { spec, named: None, label: text::excerpt(label.trim()), driver }
    }

    /// A fleet's file gives one for each kind of GPU and driver in it.
    pub fn parse_all(
        cx: &Context,
        typed: &[String],
        project: Option<&Project>,
    ) -> Result<Vec<Self>> {
        let profiles = project.map(Project::profiles).transpose()?.unwrap_or_default();
        let mut all = Vec::new();
        for typed in typed {
            match profiles.get_key_value(typed.trim()) {
                Some((name, spec)) => all.push(Self::named(name.clone(), spec.clone())),
                None => all.extend(Self::parse(cx, typed, profiles.keys())?),
            }
        }
        Ok(all)
    }

    fn parse<'a>(
        cx: &Context,
        typed: &str,
        names: impl IntoIterator<Item = &'a String>,
    ) -> Result<Vec<Self>> {
        let own = cx.machine.own_devices()?;
        let one = |spec| Ok(vec![Self::unnamed(typed, TypedProfile { spec, driver: None })]);
        if let Some(device) = cx.machine.select(typed) {
            return one(ProfileSpec::Complete(device?.profile.for_lockfile()));
        }
        let is_path = typed.contains(['.', '/', '\\'])
            && !typed.contains('@')
            && Path::new(typed.trim()).is_file();
        if !is_path && let Ok(parsed) = TypedProfile::parse(typed, own) {
            parsed.spec.check_possible(own).map_err(|why| impossible(typed, &why))?;
            return Ok(vec![Self::unnamed(typed, parsed)]);
        }
        // A shell's `<(COMMAND)` is no regular file, and can be read only once.
        let path = Path::new(typed.trim());
        if !path.exists() || path.is_dir() {
            return one(read_profile(typed, names)?);
        }
        let bytes = read_at_most(path, limits::DOCUMENT_BYTES.max + 1)?;
        let unreadable = || format!("cannot read `{}`", path.display());
        if !Fleet::is_meant_by(&bytes) {
            return one(ProfileSpec::Complete(Profile::from_saved(&bytes).context(unreadable)?));
        }
        let Fleet(gpus) = Fleet::parse(&bytes, own).context(unreadable)?;
        Ok(gpus.into_iter().map(|(label, parsed)| Self::unnamed(&label, parsed)).collect())
    }

    /// Adds the driver's number, if that was typed, for the variants that avoid some drivers.
    pub fn with_driver(&self, mut profile: Profile) -> Profile {
        if let (Profile::Cuda(cuda), Some(driver)) = (&mut profile, &self.driver) {
            cuda.driver = Some(driver.clone());
        }
        profile
    }

    pub fn complete(&self, cx: &Context, choices: &Choices<'_>) -> Device {
        Device::stand_in(&complete(cx, &self.spec, choices), self.named.as_ref())
    }
}

fn impossible(profile: &str, why: &str) -> Error {
    Error::usage(format!("no machine can be `{}`\n{why}", text::excerpt(profile)))
        .with_hint("after `@` comes the driver's number or CUDA version, or ROCm's version")
}

/// Fills in a missing runtime, and tells the user which one it chose.
pub fn complete(cx: &Context, spec: &ProfileSpec, choices: &Choices<'_>) -> Profile {
    let profile = kpm_resolver::complete(spec, choices);
    if !matches!(spec, ProfileSpec::Complete(_)) {
        cx.note(format!(
            "taking `{spec}` as `{profile}`, the oldest runtime that gets the same code as the \
             newest"
        ));
    }
    profile
}

pub fn apis_of<'a>(releases: impl IntoIterator<Item = &'a Release>) -> BTreeSet<Api> {
    releases.into_iter().flat_map(Release::apis).collect()
}

/// The first device in order of preference, unless another kind of device ties with it.
pub fn preferred(mut devices: Vec<&LocalDevice>) -> Result<Option<&LocalDevice>> {
    let rank = |device: &LocalDevice| (device.class, device.profile.api());
    devices.sort_by_key(|device| rank(device));
    let Some(&first) = devices.first() else { return Ok(None) };
    match devices.iter().find(|other| rank(other) == rank(first) && other.profile != first.profile)
    {
        Some(other) => Err(Error::usage(format!(
            "this machine has more than one kind of device\n{} ({})\n{} ({})",
            first.name, first.profile, other.name, other.profile
        ))
        .with_hint("name one as `kpm device` lists it, such as `cuda:1`")),
        None => Ok(Some(first)),
    }
}

pub type Covered<'a, T> = Vec<(&'a LocalDevice, T)>;

/// Splits the attempts into covered devices and the errors of the rest. If a GPU is covered,
/// software devices are dropped from both, unless they were asked for.
pub fn partition_covered<'a, T>(
    attempts: impl IntoIterator<Item = (&'a LocalDevice, Result<T>)>,
    software: bool,
) -> Result<(Covered<'a, T>, Vec<Error>)> {
    let attempts: Vec<_> = attempts.into_iter().collect();
    let has_gpu = attempts.iter().any(|(device, outcome)| device.class.is_gpu() && outcome.is_ok());
    let (mut covered, mut refusals) = (Vec::new(), Vec::new());
    for (device, outcome) in attempts {
        match outcome {
            _ if device.class == DeviceClass::Software && has_gpu && !software => {}
            Ok(value) => covered.push((device, value)),
            Err(error) if error.kind == ErrorKind::NothingFits => refusals.push(error),
            Err(error) => return Err(error),
        }
    }
    Ok((covered, refusals))
}

/// The GPU APIs that a release has code for, or that a draft skipped for lack of a compiler.
pub fn gpu_apis(release: &Release) -> BTreeSet<Api> {
    let is_unbuilt = |api: &Api| release.unbuilt.iter().any(|name| name == api.as_str());
    let apis = release.apis().into_iter().chain(Api::ALL.into_iter().filter(is_unbuilt));
    apis.filter(|api| *api != Api::Cpu).collect()
}

/// Whether it is for GPUs, and the lockfile pins it for CPUs alone.
pub fn is_pinned_for_cpus_only(lock: &Lockfile, release: &Release) -> bool {
    let pins = lock.packages.get(&release.name).into_iter().flat_map(|locked| locked.pins.keys());
    let pinned: BTreeSet<_> =
        pins.filter_map(|name| Some(lock.profiles.get(name)?.api())).collect();
    pinned == [Api::Cpu].into() && !gpu_apis(release).is_empty()
}

/// A GPU to show in a hint: one that the release has a binary for, if there is any.
pub fn example_gpu(release: &Release) -> String {
    let api = gpu_apis(release).first().copied();
    let targets = release.requirements().into_iter().flatten().filter_map(|it| it.code.target());
    let targets: BTreeSet<_> = targets.filter(|target| Some(target.api()) == api).collect();
    let mut spellings = targets.iter().rev().map(ToString::to_string);
    // As a profile, plain `vulkan` would select a device in this machine.
    let is_gpu = |it: &String| it.parse::<ProfileSpec>().is_ok() && Selector::parse(it).is_none();
    spellings.find(is_gpu).unwrap_or_else(|| {
        String::from(match api {
            Some(Api::Hip) => "gfx942@6.4",
            Some(Api::OpenCl) => "opencl@3.1",
            Some(Api::Vulkan) => "vulkan@1.3",
            _ => "sm_90@12.4",
        })
    })
}

/// The error for code that no device in this machine could load, whatever its target.
pub fn none_here<'a>(
    cx: &Context,
    subject: &str,
    requirements: impl IntoIterator<Item = &'a Requirement>,
) -> Error {
    let targets: BTreeSet<_> =
        requirements.into_iter().filter_map(|requirement| requirement.code.target()).collect();
    let apis: BTreeSet<_> = targets.iter().map(kpm_format::Target::api).collect();
    let evidence = cx.machine.probe(&apis).into_iter().map(|(api, probed)| {
        let why = probed.as_ref().err().map_or(String::new(), ToString::to_string);
        format!(
            "\n{api} ({}): {why}",
            text::join(targets.iter().filter(|target| target.api() == api))
        )
    });
    let example = targets
        .iter()
        .rev()
        .map(ToString::to_string)
        .find(|target| target.parse::<ProfileSpec>().is_ok());
    Error::new(format!(
        "this machine has no device that {subject} has code for{}",
        evidence.collect::<String>()
    ))
    .with_kind(ErrorKind::NothingFits)
    .with_hint(format!(
        "name the device that will run it, as in `--profile {}`",
        example.as_deref().unwrap_or("sm_90@12.4")
    ))
}
