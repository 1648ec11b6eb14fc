use std::fmt;
use std::path::Path;

use kpm_format::lockfile::Lockfile;
use kpm_format::{Profile, ProfileSpec};

use crate::driver::LocalDevice;
use crate::error::{ErrorKind, Fault};
use crate::project::read_document;

/// What to choose code for. It prints as its profile, such as `sm_90@12.4`.
#[derive(Clone, Debug)]
pub struct Device {
    pub(crate) spec: ProfileSpec,
    /// The project's profile that the caller asked for, whose pin it must get.
    pub(crate) named: Option<String>,
}

impl Device {
    pub(crate) fn from_text(text: &str, lock: &Lockfile) -> Result<Self, Fault> {
        match lock.profiles.get(text.trim()) {
            Some(profile) => Ok(device_with_profile(profile.clone(), Some(text.trim().to_owned()))),
            None => Ok(Self { spec: read_profile(text, lock.profiles.keys())?, named: None }),
        }
    }

    pub(crate) fn local(device: &LocalDevice) -> Self {
        device_with_profile(device.profile.clone(), None)
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.spec.fmt(f)
    }
}

pub fn api_of(device: &Device) -> kpm_format::api::Api {
    device.spec.api()
}

pub fn device_with_profile(profile: Profile, named: Option<String>) -> Device {
    Device { spec: ProfileSpec::Complete(profile), named }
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
        None => "a profile is TARGET@RUNTIME, such as `sm_90@12.4`, a name from [profiles], or a saved file".into(),
    };
    Err(Fault::of(misspelled).with_hint(hint))
}
