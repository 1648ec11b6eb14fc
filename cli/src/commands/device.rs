use std::collections::BTreeSet;
use std::path::PathBuf;

use kpm_format::api::Api;
use kpm_format::text::columns;
use kpm_format::{Error, ErrorKind, Profile, Result, text};
use kpm_project::edit::profiles;
use kpm_project::{Context, devices};
use kpm_runtime::internal::{DeviceClass, LocalDevice, NoDevice, driver};
use serde::Serialize;

use super::flags::parse_api;
use crate::shell::Shell;

/// Show this machine's devices, or save one's profile for use elsewhere
#[derive(clap::Args)]
#[command(after_help = "Example: kpm device cuda:1 --save profiles/render.toml")]
pub(crate) struct Args {
    /// One device: `cuda:1`, a UUID or a PCI address
    device: Option<String>,
    /// Ask only this API's driver
    #[arg(long = "api", value_name = "API", value_parser = parse_api, value_delimiter = ',')]
    #[arg(conflicts_with = "device")]
    apis: Vec<Api>,
    /// Write the preferred device's profile to a file, for `--profile FILE`
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
}

#[derive(Default, Serialize)]
struct Report<'a> {
    devices: Vec<DeviceJson<'a>>,
    /// The APIs for which no device was found.
    unavailable: Vec<Unavailable>,
}

#[derive(Serialize)]
struct DeviceJson<'a> {
    id: String,
    api: Api,
    name: &'a str,
    profile: String,
    class: DeviceClass,
    uuid: Option<&'a str>,
    pci: Option<&'a str>,
    warnings: &'a [String],
    /// All that a saved profile holds.
    details: &'a Profile,
}

#[derive(Serialize)]
struct Unavailable {
    api: Api,
    /// Whether the probe failed, so that there may still be a device.
    failed: bool,
    reason: String,
}

impl Args {
    pub(crate) fn run(self, shell: &Shell, cx: &Context) -> Result<()> {
        self.save.as_deref().map(profiles::check_replaceable).transpose()?;
        let unknown = |text: &str| {
            Error::usage(format!("`{text}` does not name a device"))
                .with_hint("give `cuda:1` or the like, a UUID or a PCI address")
        };
        let select = |text: &str| cx.machine.select(text).unwrap_or_else(|| Err(unknown(text)));
        let only = self.device.as_deref().map(select).transpose()?;
        let apis: BTreeSet<_> = match only {
            Some(device) => [device.profile.api()].into(),
            None if self.apis.is_empty() => {
                Api::ALL.into_iter().filter(|api| driver(*api).is_some()).collect()
            }
            None => self.apis.iter().copied().collect(),
        };
        let (mut report, mut shown) = (Report::default(), Vec::new());
        for (api, probed) in cx.machine.probe(&apis) {
            for (position, device) in probed.iter().flatten().enumerate() {
                if only.is_none_or(|only| std::ptr::eq(only, device)) {
                    report.devices.push(DeviceJson::new(device, position));
                    shown.push(device);
                }
            }
            if let Err(why) = probed {
                report.unavailable.push(Unavailable {
                    api,
                    failed: matches!(why, NoDevice::Failed(_)),
                    reason: why.to_string(),
                });
            }
        }
        shell.print(&report, || describe(&report))?;
        let Some(path) = self.save else { return Ok(()) };
        let device = devices::preferred(shown)?.ok_or_else(|| {
            Error::new(format!("there is no {} device to save", text::join(&apis)))
                .with_kind(ErrorKind::NothingFits)
        })?;
        profiles::save(cx, device, &path)
    }
}

impl<'a> DeviceJson<'a> {
    fn new(device: &'a LocalDevice, position: usize) -> Self {
        let LocalDevice { name, profile, class, uuid, pci, warnings, .. } = device;
        let (api, uuid, pci) = (profile.api(), uuid.as_deref(), pci.as_deref());
        Self {
            id: format!("{}:{position}", api.as_str()),
            api,
            name,
            profile: profile.to_string(),
            class: *class,
            uuid,
            pci,
            warnings,
            details: profile,
        }
    }
}

fn describe(report: &Report) -> String {
    let row = |device: &DeviceJson| {
        let class = match device.class {
            DeviceClass::Integrated => Some("integrated".to_owned()),
            DeviceClass::Software => Some("software".to_owned()),
            DeviceClass::Discrete | DeviceClass::Cpu => None,
        };
        let facts = class
            .into_iter()
            .chain(device.details.driver_build().map(|build| format!("driver {build}")))
            .chain(device.pci.map(str::to_owned));
        let profile = shortened(&device.profile).unwrap_or_else(|| device.profile.clone());
        [device.id.clone(), profile, device.name.to_owned(), text::join(facts)]
    };
    let warnings = report.devices.iter().flat_map(|device| {
        let whole = shortened(&device.profile).map(|_| format!("in full, {}", device.profile));
        let notes = whole.into_iter().chain(device.warnings.iter().cloned());
        notes.map(|note| format!("{}: {note}\n", device.id))
    });
    let unavailable = report.unavailable.iter().map(|Unavailable { api, failed, reason }| {
        format!(
            "{api}: {}{}\n",
            if *failed { "" } else { "no device: " },
            reason.replace('\n', "\n  ")
        )
    });
    format!(
        "{}\n{}",
        columns(&report.devices.iter().map(row).collect::<Vec<_>>()),
        warnings.chain(unavailable).collect::<String>()
    )
}

/// A profile without its features, if listing them would make the row too wide.
fn shortened(profile: &str) -> Option<String> {
    const WIDEST: usize = 40;
    let (target, _) = profile.split_once('+').filter(|_| profile.len() > WIDEST)?;
    Some(format!("{target}+…@{}", profile.rsplit_once('@')?.1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_features_do_not_push_a_row_out_of_line() {
        let long = "x86-64-v4+amx-bf16+amx-int8+amx-tile+avx512bf16+avx512vnni+avxvnni@2.39";
        let details = &Profile::opencl(None, "3.0".parse().unwrap());
        let device = |(id, profile): (&str, &str)| DeviceJson {
            id: id.into(),
            api: Api::Cpu,
            name: "name",
            profile: profile.into(),
            class: DeviceClass::Cpu,
            uuid: None,
            pci: None,
            warnings: &[],
            details,
        };
        let devices = [("cuda:0", "sm_90@13.0"), ("cpu:0", long)].map(device).into();
        let rows = "cuda:0  sm_90@13.0        name\ncpu:0   x86-64-v4+…@2.39  name\n";
        let listing = describe(&Report { devices, ..Report::default() });
        assert_eq!(listing, format!("{rows}\ncpu:0: in full, {long}\n"));
    }
}
