//! Saved profiles, and what the resolver makes of them.

use kpm_format::Profile;
use kpm_format::api::Api;
use kpm_format::lockfile::Lockfile;

use crate::checks::{accepted, as_utf16};
use crate::choosing;
use crate::seeds::{DEVICES, files};

pub(super) fn seeds() -> Vec<Vec<u8>> {
    let probed = |device: &Profile| {
        let saved = device.to_saved();
        let has_driver = !matches!(device.api(), Api::D3d12 | Api::Metal | Api::Cpu);
        let more = ["driver = '550.54.14'", "shared_bytes = 65536"].into_iter();
        let more = more.filter(|line| has_driver && !saved.contains(&line[..6]));
        more.fold(saved.clone(), |text, line| format!("{line}\n{text}"))
    };
    let saved = DEVICES.iter().flat_map(|device| [device.to_saved(), probed(device)]);
    saved.map(String::into_bytes).chain(files("tests/golden/**/*.toml")).collect()
}

pub(super) fn run(input: &[u8]) -> bool {
    let Some(profile) = accepted(Profile::from_saved(input)) else { return false };
    assert_eq!(Profile::from_saved(&as_utf16(&profile.to_saved())).unwrap(), profile);
    assert!(profile.is_same_hardware(&profile));
    assert!(profile.with_driver_build().starts_with(&profile.to_string()));

    let recorded = profile.for_lockfile();
    assert_eq!(recorded.for_lockfile(), recorded);
    assert_eq!(profile.as_argument("").is_empty(), !recorded.has_text_form());
    let lock = Lockfile { profiles: [("gpu".into(), recorded)].into(), ..Lockfile::default() };
    assert_eq!(Lockfile::parse(lock.render().as_bytes()).unwrap(), lock);
    choosing::device(&profile);
    true
}
