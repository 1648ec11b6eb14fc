//! Asking each driver for its devices, in parallel, and once for each command.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use kpm_format::api::Api;
use kpm_format::{Error, Result};
use kpm_runtime::internal::{LocalDevice, NoDevice, Selector, driver, probe};

use crate::ops::worker::{Job, Worker};
use crate::shell::Shell;

pub(crate) type Probed = Result<Vec<LocalDevice>, NoDevice>;

static PROBED: [OnceLock<Probed>; Api::ALL.len()] = [const { OnceLock::new() }; Api::ALL.len()];

/// Starts probes that will be needed later. A driver can take longer to open than a download.
pub(crate) fn start(apis: BTreeSet<Api>) {
    // Without the thread, they are only made when they are needed.
    let _ = std::thread::Builder::new().spawn(move || under(&apis).len());
}

/// Other APIs' drivers stay unopened.
pub(crate) fn under(apis: &BTreeSet<Api>) -> BTreeMap<Api, &'static Probed> {
    std::thread::scope(|scope| {
        for api in apis.iter().skip(1) {
            scope.spawn(|| one(*api));
        }
        apis.iter().map(|api| (*api, one(*api))).collect()
    })
}

fn one(api: Api) -> &'static Probed {
    PROBED[api as usize].get_or_init(|| {
        // Only a vendor's code needs a process of its own.
        if api == Api::Cpu || driver(api).is_none() {
            return probe(api);
        }
        Worker::default()
            .ask(&Job::Probe(api), &[])
            .map_or_else(|problem| Err(NoDevice::Failed(problem)), |(probed, _)| probed)
    })
}

/// The devices in order of preference. Failed probes and devices' warnings are shown once.
pub(crate) fn devices(shell: &Shell, apis: &BTreeSet<Api>) -> Vec<&'static LocalDevice> {
    static SHOWN: [AtomicBool; Api::ALL.len()] = [const { AtomicBool::new(false) }; Api::ALL.len()];
    let mut devices = Vec::new();
    for (api, probed) in under(apis) {
        devices.extend(probed.iter().flatten());
        match probed {
            _ if SHOWN[api as usize].swap(true, Ordering::Relaxed) => {}
            Err(failure @ NoDevice::Failed(_)) => {
                shell.warn(format!("{api} devices are left out: {failure}"))
            }
            _ => probed.iter().flatten().for_each(|device| {
                device
                    .warnings
                    .iter()
                    .for_each(|warning| shell.warn(format!("{}: {warning}", device.name)))
            }),
        }
    }
    devices.sort_by_key(|device| device.class);
    devices
}

/// The device that `cuda:1`, a UUID or a PCI address picks out. `None` for any other text.
pub(crate) fn select(text: &str) -> Option<Result<&'static LocalDevice>> {
    let selector = Selector::parse(text)?;
    let probed = under(&selector.apis().into_iter().collect());
    let mut devices = probed.values().flat_map(|probed| probed.iter().flatten().enumerate());
    let found = devices.find(|(position, device)| selector.matches(device, *position));
    Some(found.map(|(_, device)| device).ok_or_else(|| {
        Error::new(format!("this machine has no device `{text}`"))
            .with_hint("`kpm device` lists its devices")
    }))
}
