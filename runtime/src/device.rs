//! The device that code is chosen for, and how it is parsed from text.

use std::fmt;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use kpm_format::api::Api;
use kpm_format::lockfile::Lockfile;
use kpm_format::{Error, ErrorKind, Profile, ProfileSpec, Result};
use kpm_store::files::read_document;

use crate::driver::{self, LocalDevice, NoDevice};
use crate::selector::Selector;

/// What to choose code for: a device in this machine, or a profile that describes one. It prints as
/// its profile, such as `sm_90@12.4`.
#[derive(Clone, Debug)]
pub struct Device {
    pub(crate) spec: ProfileSpec,
    /// The project's profile that the caller asked for, whose pin it must get.
    pub(crate) named: Option<String>,
    pub(crate) local: Option<Arc<LocalDevice>>,
}

impl Device {
    /// Every device in this machine, in order of preference. One GPU appears once for each API.
    ///
    /// This opens each installed driver, in this process, the first time.
    pub fn local() -> Vec<Self> {
        let of_api = |api| under(api).unwrap_or_default();
        let mut devices: Vec<_> = Api::ALL.into_iter().flat_map(of_api).collect();
        devices.sort_by_key(|device| device.local.as_ref().map(|local| local.class));
        devices
    }

    /// `cuda`, `hip`, `opencl`, `vulkan` or `cpu`, among others.
    pub fn api(&self) -> &'static str {
        self.spec.api().as_str()
    }

    /// The product's name, for a device in this machine.
    pub fn name(&self) -> Option<&str> {
        Some(&self.local.as_ref()?.name)
    }

    /// What [`Project::device`](crate::Project::device) takes for a device in this machine, such
    /// as `cuda:1`.
    pub fn id(&self) -> Option<String> {
        let (local, here) = (self.local.as_ref()?, under(self.spec.api()).ok()?);
        let position = here.iter().position(|other| other.local.as_ref() == Some(local))?;
        Some(format!("{}:{position}", self.api()))
    }

    pub(crate) fn from_text(text: &str, lock: &Lockfile) -> Result<Self> {
        let text = text.trim();
        if let Some(profile) = lock.profiles.get(text) {
            return Ok(device_with_profile(profile.clone(), Some(text.to_owned())));
        }
        if let Some(selector) = Selector::parse(text) {
            return selected(&selector, text);
        }
        Ok(Self { spec: read_profile(text, lock.profiles.keys())?, named: None, local: None })
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.spec.fmt(f)
    }
}

static PROBED: [OnceLock<Vec<Device>>; Api::ALL.len()] =
    [const { OnceLock::new() }; Api::ALL.len()];

/// Whether this process has started the API's driver, and found a device.
pub fn is_started(api: Api) -> bool {
    PROBED[api as usize].get().is_some()
}

/// The devices under one API. Only a driver's own answer is cached: a driver that is missing now
/// may be loaded later, as when PyTorch loads HIP.
pub(crate) fn under(api: Api) -> Result<Vec<Device>, NoDevice> {
    let kept = &PROBED[api as usize];
    if let Some(devices) = kept.get() {
        return Ok(devices.clone());
    }
    let device = |local: LocalDevice| Device {
        spec: ProfileSpec::Complete(local.profile.clone()),
        named: None,
        local: Some(Arc::new(local)),
    };
    let found = driver::probe(api)?;
    let is_predicted = found.iter().any(LocalDevice::is_predicted);
    let devices = found.into_iter().map(device).collect();
    Ok(if is_predicted { devices } else { kept.get_or_init(|| devices).clone() })
}

/// The device in this machine that `selector`, which was typed as `text`, picks out.
fn selected(selector: &Selector, text: &str) -> Result<Device> {
    let is_selected = |(position, device): &(usize, Device)| {
        device.local.as_ref().is_some_and(|local| selector.matches(local, *position))
    };
    let numbered = |api| under(api).unwrap_or_default().into_iter().enumerate();
    if let Some((_, device)) = selector.apis().into_iter().flat_map(numbered).find(is_selected) {
        return Ok(device);
    }
    let mut message = format!("this machine has no device `{text}`");
    if let Selector::Position(api, _) = selector
        && let Err(why) = under(*api)
    {
        message += &format!("\n{why}");
    }
    Err(Error::of_kind(ErrorKind::NotFound, message).with_hint("`kpm device` lists its devices"))
}

/// The API that the device is used through.
pub fn api_of(device: &Device) -> Api {
    device.spec.api()
}

/// A device that need not be here. `named` is the project's name for the profile, if it has one.
pub fn device_with_profile(profile: Profile, named: Option<String>) -> Device {
    Device { spec: ProfileSpec::Complete(profile), named, local: None }
}

/// Reads a profile's text form or a saved file. `names` are the project's profiles, for hints.
pub fn read_profile<'a>(
    text: &str,
    names: impl IntoIterator<Item = &'a String>,
) -> Result<ProfileSpec> {
    let path = Path::new(text.trim());
    let misspelled = match text.parse() {
        Ok(spec) => return Ok(spec),
        Err(error) => error,
    };
    if path.is_file()
        && let Some(profile) = read_document(path, Profile::from_saved)?
    {
        return Ok(ProfileSpec::Complete(profile));
    }
    let has_extension = |known| path.extension().is_some_and(|it| it.eq_ignore_ascii_case(known));
    if has_extension("csv") && !path.exists() {
        return Err(Error::usage(format!("there is no file `{}`", path.display())));
    }
    if has_extension("toml") || text.contains(['/', '\\']) {
        let message = format!("there is no saved profile at `{}`", path.display());
        return Err(Error::usage(message));
    }
    let hint = match kpm_format::text::closest(text, names.into_iter().map(String::as_str)) {
        Some(near) => format!("did you mean the project's profile `{near}`?"),
        None => "a profile is TARGET@RUNTIME, such as `sm_90@12.4`, a name from [profiles], or a \
                 saved file"
            .into(),
    };
    Err(Error::from(misspelled).with_hint(hint))
}
