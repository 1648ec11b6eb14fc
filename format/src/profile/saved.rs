//! Profiles that are saved to a file.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::Profile;
use crate::api::Api;
use crate::document::Header;
use crate::toml_file::{self, TextOr, TomlError, canonical_key, parse};
use crate::{Diagnostic, text};

const FORMAT: u32 = 1;

impl Profile {
    /// Reads a saved profile.
    pub fn from_saved(bytes: &[u8]) -> Result<Self, TomlError> {
        #[derive(Deserialize)]
        struct Tag {
            api: Api,
        }
        let text = toml_file::decode(bytes)?;
        parse::<Header>(&text)?
            .check("saved profile", FORMAT, &[])
            .map_err(|error| TomlError::new(&error, error.hint()))?;
        // People edit these files, so an unknown key is a mistake. A tagged enum's error would have
        // no line number, so `TextOr` reads the file as a map, as for OpenCL's profile.
        macro_rules! with_keys {
            ($($key:ident),*) => {{
                #[derive(Deserialize)]
                #[serde(deny_unknown_fields)]
                #[expect(dead_code, reason = "only the names count")]
                struct Keys {
                    format: IgnoredAny,
                    api: IgnoredAny,
                    runtime: Option<IgnoredAny>,
                    $($key: Option<IgnoredAny>,)*
                    critical: Option<IgnoredAny>,
                    /// A table for what a newer kpm adds, and this one may ignore.
                    optional: Option<BTreeMap<String, IgnoredAny>>,
                }
                parse::<TextOr<Keys>>(&text)?;
                parse(&text)?
            }};
        }
        let profile = match parse::<Tag>(&text)?.api {
            Api::Cuda => Self::Cuda(with_keys!(arch, driver, shared_bytes, tegra)),
            Api::Hip => Self::Hip(with_keys!(arch, driver, shared_bytes, generic)),
            #[rustfmt::skip]
            Api::OpenCl => Self::OpenCl(with_keys!(
                arch, driver, shared_bytes, address_bits, spirv, features, subgroup_sizes,
                device, device_version, driver_version, platform_version
            )),
            Api::Vulkan => Self::Vulkan(with_keys!(driver, shared_bytes, features, subgroup_sizes)),
            Api::D3d12 => Self::D3d12(with_keys!(features)),
            Api::Metal => Self::Metal(with_keys!(arch)),
            Api::Cpu => Self::Cpu(with_keys!(arch, os)),
        };
        // An incomplete build would otherwise be dropped silently.
        if matches!(&profile, Self::OpenCl(opencl) if opencl.build.is_none()) {
            let keys = parse::<BTreeMap<String, IgnoredAny>>(&text)?;
            let build = ["device", "device_version", "driver_version", "platform_version"];
            let (given, missing): (Vec<_>, Vec<_>) =
                build.into_iter().partition(|key| keys.keys().any(|it| canonical_key(it) == *key));
            if let Some(key) = given.first() {
                let problem = match missing.first() {
                    Some(missing) => format!("`{key}` is given without `{missing}`"),
                    None => format!("each of {} must be text in quotes", text::join(build)),
                };
                let hint = "`kpm device --api opencl --save FILE` writes the whole profile";
                return Err(TomlError::new(problem, Some(hint.into())));
            }
        }
        profile.check_runtime().map_err(|meaning| {
            let typed = profile.runtime().map(|it| it.to_string()).unwrap_or_default();
            let hint = "a driver's own number goes under `driver`, where the API has that key";
            TomlError::new(format!("`runtime` is {meaning}, not {typed}"), Some(hint.into()))
        })?;
        Ok(profile)
    }

    pub fn to_saved(&self) -> String {
        format!("format = {FORMAT}\n{}", toml_file::render_fields(self))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ProfileSpec;

    const DEVICES: [&str; 7] = [
        "sm_90@12.4",
        "gfx90a@6.2",
        "dg2@3.0",
        "vulkan@1.3",
        "d3d12@6.6",
        "macos@14.0",
        "x86-64@2.28",
    ];

    fn saved(spelling: &str) -> String {
        let Ok(ProfileSpec::Complete(profile)) = spelling.parse() else { unreachable!() };
        profile.to_saved()
    }

    fn refusal(text: &str) -> String {
        Profile::from_saved(text.as_bytes()).unwrap_err().to_string()
    }

    #[test]
    fn an_unknown_key_is_an_error_except_under_optional() {
        for device in DEVICES {
            let text = saved(device);
            let problem = refusal(&format!("{text}shared_byte = 2048"));
            assert!(problem.contains("unknown key `shared_byte`"), "{problem}");
            let grown = format!("{text}[optional]\nnovelty = 1");
            assert_eq!(Profile::from_saved(grown.as_bytes()).unwrap().to_string(), device);
        }
        assert!(refusal(&(saved("dg2@3.0") + "driver_version = '24.1'")).contains("`device`"));
        let loose = Profile::from_saved((saved("sm_90@12.4") + "sharedBytes = 9").as_bytes());
        assert!(loose.unwrap().to_saved().contains("shared_bytes = 9"));
    }

    #[test]
    fn a_drivers_number_is_no_runtime() {
        for device in DEVICES {
            let (target, runtime) = device.split_once('@').unwrap();
            let problem = refusal(&saved(device).replace(runtime, "470.57.02"));
            assert!(problem.contains("`runtime`") && problem.contains("470.57"), "{problem}");
            let typed = format!("{target}@470.57.02").parse::<ProfileSpec>();
            assert_eq!(typed.is_ok(), target == "sm_90", "{target}");
        }
    }
}
