//! This machine: its devices, its compilers, and the processes that kpm starts on it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use kpm_format::api::Api;
use kpm_format::api::devices::Devices;
use kpm_format::{Environment, Error, Result};
use kpm_runtime::internal::{LocalDevice, NoDevice, Selector, driver, probe};
use kpm_store::files::read_document;

use self::worker::{Job, Worker};
use crate::reporter::{Event, Level, Reporter};

pub mod child;
pub mod clang;
pub mod time_limit;
pub mod toolkits;
pub mod worker;

const DEVICES_FILE: &str = "devices.toml";

pub type Probed = Result<Vec<LocalDevice>, NoDevice>;

/// Asks each driver for its devices at most once, and only when they are needed.
pub struct Machine {
    environment: Environment,
    worker: PathBuf,
    home: Option<PathBuf>,
    own_devices: OnceLock<Result<Devices>>,
    reporter: Arc<dyn Reporter>,
    probed: [OnceLock<Probed>; Api::ALL.len()],
    reported: [AtomicBool; Api::ALL.len()],
}

impl Machine {
    pub(crate) fn new(
        environment: Environment,
        worker: PathBuf,
        home: Option<PathBuf>,
        reporter: Arc<dyn Reporter>,
    ) -> Self {
        let (own_devices, probed, reported) = Default::default();
        Self { environment, worker, home, own_devices, reporter, probed, reported }
    }

    /// The GPUs that the user described, in `$KPM_DEVICES` or else in the home's `devices.toml`.
    pub fn own_devices(&self) -> Result<&Devices> {
        let read = || match (self.environment.path("KPM_DEVICES"), &self.home) {
            (Some(path), _) => read_document(&path, Devices::parse)?.ok_or_else(|| {
                Error::new(format!(
                    "KPM_DEVICES is `{}`, and there is no such file",
                    path.display()
                ))
            }),
            (None, Some(home)) if home.join(DEVICES_FILE).is_file() => {
                Ok(read_document(&home.join(DEVICES_FILE), Devices::parse)?.unwrap_or_default())
            }
            _ => Ok(Devices::default()),
        };
        self.own_devices.get_or_init(read).as_ref().map_err(Clone::clone)
    }

    pub fn worker(&self) -> Worker {
        Worker::new(self.worker.clone(), self.environment.clone())
    }

    /// Probes in the background, since a driver can take longer to open than a download.
    pub(crate) fn start_probing(self: Arc<Self>, apis: BTreeSet<Api>) {
        // Without the thread, each driver is opened when it is needed.
        let _ = std::thread::Builder::new().spawn(move || self.probe(&apis).len());
    }

    /// Probes the drivers of these APIs in parallel.
    pub fn probe(&self, apis: &BTreeSet<Api>) -> BTreeMap<Api, &Probed> {
        std::thread::scope(|scope| {
            for api in apis.iter().skip(1) {
                scope.spawn(|| self.probe_one(*api));
            }
            apis.iter().map(|api| (*api, self.probe_one(*api))).collect()
        })
    }

    fn probe_one(&self, api: Api) -> &Probed {
        self.probed[api as usize].get_or_init(|| {
            let _span = tracing::debug_span!("probe", %api).entered();
            // Only a vendor's code needs a process of its own.
            if api == Api::Cpu || driver(api).is_none() {
                return probe(api);
            }
            let answer = self.worker().ask(&Job::Probe(api), &[]);
            let probed: Probed = answer.map_err(NoDevice::Failed)?.0;
            let mut devices = probed?;
            let own = self.own_devices().map_err(|error| NoDevice::Failed(error.message))?;
            devices.iter_mut().for_each(|it| it.profile = own.describe(it.profile.clone()));
            Ok(devices)
        })
    }

    /// The devices in order of preference. Failed probes and devices' warnings are reported once.
    pub fn devices(&self, apis: &BTreeSet<Api>) -> Vec<&LocalDevice> {
        let warn = |message| self.reporter.report(Event::Message(Level::Warning, message));
        let mut devices = Vec::new();
        for (api, probed) in self.probe(apis) {
            devices.extend(probed.iter().flatten());
            if self.reported[api as usize].swap(true, Ordering::Relaxed) {
                continue;
            }
            if let Err(failure @ NoDevice::Failed(_)) = probed {
                warn(format!("{api} devices are left out: {failure}"));
            }
            for LocalDevice { name, profile, warnings, .. } in probed.iter().flatten() {
                tracing::debug!(name, %profile, "found a device");
                warnings.iter().for_each(|warning| warn(format!("{name}: {warning}")));
            }
        }
        devices.sort_by_key(|device| device.class);
        devices
    }

    /// Like [`Self::devices`], with one device for each distinct profile.
    pub fn distinct_devices(&self, apis: &BTreeSet<Api>) -> Vec<&LocalDevice> {
        let mut seen = BTreeSet::new();
        self.devices(apis).into_iter().filter(|device| seen.insert(&device.profile)).collect()
    }

    /// The device that `cuda:1`, a UUID or a PCI address picks out. `None` for any other text.
    pub fn select(&self, text: &str) -> Option<Result<&LocalDevice>> {
        let selector = Selector::parse(text)?;
        let probed = self.probe(&selector.apis().into_iter().collect());
        let mut devices = probed.values().flat_map(|probed| probed.iter().flatten().enumerate());
        let found = devices.find(|(position, device)| selector.matches(device, *position));
        Some(found.map(|(_, device)| device).ok_or_else(|| {
            Error::new(format!("this machine has no device `{text}`"))
                .with_hint("`kpm device` lists its devices")
        }))
    }
}
