use std::fmt;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use kpm_format::api::Api;
use kpm_format::lockfile::Lockfile;
use kpm_format::{Profile, ProfileSpec};

use crate::driver::{self, LocalDevice, NoDevice};
use crate::error::{ErrorKind, Fault};
use crate::project::read_document;

/// What to choose code for: a device in this machine, or a profile that stands in for one.
/// It prints as its profile, such as `sm_90@12.4`.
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
        let mut devices: Vec<_> = Api::ALL
            .into_iter()
            .flat_map(|api| under(api).into_iter().flatten().cloned())
            .collect();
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

    pub(crate) fn from_text(text: &str, lock: &Lockfile) -> Result<Self, Fault> {
        let text = text.trim();
        if let Some(profile) = lock.profiles.get(text) {
            return Ok(device_with_profile(profile.clone(), Some(text.to_owned())));
        }
        match Selector::parse(text) {
            Some(selector) => selector.find(text),
            None => Ok(Self {
                spec: read_profile(text, lock.profiles.keys())?,
                named: None,
                local: None,
            }),
        }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.spec.fmt(f)
    }
}

static PROBED: [OnceLock<Result<Vec<Device>, NoDevice>>; Api::ALL.len()] =
    [const { OnceLock::new() }; Api::ALL.len()];

/// Whether this process has started the API's driver, and found a device.
pub fn is_started(api: Api) -> bool {
    PROBED[api as usize].get().is_some_and(Result::is_ok)
}

/// The devices under one API, probed once.
pub(crate) fn under(api: Api) -> Result<&'static [Device], &'static NoDevice> {
    let device = |local: LocalDevice| Device {
        spec: ProfileSpec::Complete(local.profile.clone()),
        named: None,
        local: Some(Arc::new(local)),
    };
    PROBED[api as usize]
        .get_or_init(|| Ok(driver::probe(api)?.into_iter().map(device).collect()))
        .as_deref()
}

/// Text that picks out a device in this machine.
pub enum Selector {
    /// `cuda:1`, in the driver's own numbering, or `cuda` for its first.
    Position(Api, usize),
    /// A UUID or a PCI address, which mean the same GPU to every tool.
    Identity(String),
}

impl Selector {
    pub fn parse(text: &str) -> Option<Self> {
        let lower = text.trim().to_ascii_lowercase();
        let (name, position) = lower.split_once(':').unwrap_or((&lower, "0"));
        if let (Some(api), Ok(position)) = (
            Api::ALL.into_iter().find(|api| api.as_str() == name && driver::driver(*api).is_some()),
            position.parse(),
        ) {
            return Some(Self::Position(api, position));
        }
        let bare = Self::canonical(&lower);
        let is_hex_with =
            |marks: &str| bare.chars().all(|c| c.is_ascii_hexdigit() || marks.contains(c));
        let is_pci = bare.contains(':') && bare.contains('.') && is_hex_with(":.");
        (is_pci || (bare.len() >= 16 && is_hex_with("-"))).then_some(Self::Identity(bare))
    }

    /// Tools differ in a UUID's prefix, and in how many zeros a PCI domain has.
    fn canonical(identity: &str) -> String {
        let lower = identity.to_ascii_lowercase();
        let bare = lower.trim_start_matches("gpu-").trim_start_matches("mig-");
        match bare.split_once(':').filter(|(_, rest)| rest.contains(':')) {
            Some((domain, rest)) if domain.trim_start_matches('0').is_empty() => rest.to_owned(),
            Some((domain, rest)) => format!("{}:{rest}", domain.trim_start_matches('0')),
            None => bare.to_owned(),
        }
    }

    /// The APIs under which the device may be.
    pub fn apis(&self) -> Vec<Api> {
        match self {
            Self::Position(api, _) => vec![*api],
            Self::Identity(_) => Api::ALL.into(),
        }
    }

    /// `position` is the device's place in its API's list.
    pub fn matches(&self, device: &LocalDevice, position: usize) -> bool {
        match self {
            Self::Position(api, wanted) => (device.profile.api(), position) == (*api, *wanted),
            Self::Identity(wanted) => device
                .uuid
                .iter()
                .chain(&device.pci)
                .any(|identity| Self::canonical(identity) == *wanted),
        }
    }

    fn find(&self, text: &str) -> Result<Device, Fault> {
        let mut devices = self
            .apis()
            .into_iter()
            .flat_map(|api| under(api).into_iter().flat_map(|devices| devices.iter().enumerate()));
        let found = devices.find(|(position, device)| {
            device.local.as_ref().is_some_and(|local| self.matches(local, *position))
        });
        found.map(|(_, device)| device.clone()).ok_or_else(|| {
            let why = if let Self::Position(api, _) = self {
                under(*api).err().map(|why| format!("\n{why}"))
            } else {
                None
            };
            Fault::new(
                ErrorKind::NotFound,
                format!("this machine has no device `{text}`{}", why.unwrap_or_default()),
            )
            .with_hint("`kpm device` lists its devices")
        })
    }
}

pub fn api_of(device: &Device) -> Api {
    device.spec.api()
}

pub fn device_with_profile(profile: Profile, named: Option<String>) -> Device {
    Device { spec: ProfileSpec::Complete(profile), named, local: None }
}

/// A spelled profile, or the path of a saved one. `names` are the project's, for suggestions.
pub fn read_profile<'a>(
    text: &str,
    names: impl IntoIterator<Item = &'a String>,
) -> Result<ProfileSpec, Fault> {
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
    if text.contains(['/', '\\'])
        || path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml"))
    {
        return Err(Fault::new(
            ErrorKind::InvalidArgument,
            format!("there is no saved profile at `{}`", path.display()),
        ));
    }
    let hint = match kpm_format::text::closest(text, names.into_iter().map(String::as_str)) {
        Some(near) => format!("did you mean the project's profile `{near}`?"),
        None => "a profile is TARGET@RUNTIME, such as `sm_90@12.4`, a name from [profiles], or a \
                 saved file"
            .into(),
    };
    Err(Fault::of(misspelled).with_hint(hint))
}
