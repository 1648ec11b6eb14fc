//! The device used when the caller names none. A GPU failure is an error, and never causes a
//! fallback to the CPU.

use std::cell::LazyCell;
use std::collections::BTreeSet;

use kpm_format::api::Api;
use kpm_format::release::Release;
use kpm_format::{Error, ErrorKind, Result};

use crate::device::{self, Device};
use crate::driver::{DeviceClass, NoDevice};

/// Tries the devices under `apis` in order of preference. If nothing fits one GPU, it tries the
/// next. `pinned` has the APIs of the profiles that the project pins the release for.
pub(crate) fn first_fitting<T>(
    release: &Release,
    mut apis: BTreeSet<Api>,
    pinned: &BTreeSet<Api>,
    attempt: impl Fn(&Device) -> Result<T>,
) -> Result<T> {
    // Every machine has a CPU. Data files load on it, and code of an unknown API gets an error.
    if apis.is_empty() {
        apis.insert(Api::Cpu);
    }
    let has_cpu_code = apis.contains(&Api::Cpu);
    // A draft may lack the GPU code that its manifest asks for. But if it has some GPU code, a
    // module with none is meant for the CPU.
    let is_gpu = |api: &Api| *api != Api::Cpu;
    let is_for_gpus = apis.iter().any(is_gpu) || !release.apis().iter().any(is_gpu);
    let is_unbuilt = |api: &Api| {
        is_for_gpus && is_gpu(api) && release.unbuilt.iter().any(|it| it == api.as_str())
    };
    let unbuilt: BTreeSet<_> = Api::ALL.into_iter().filter(is_unbuilt).collect();

    // Lazily, so that an API's driver is opened only if no earlier one has a GPU that fits.
    let probe = |&api| (api, LazyCell::new(move || device::under(api)));
    let probed: Vec<_> = apis.union(&unbuilt).map(probe).collect();
    let of_class = |class| {
        let devices = probed.iter().flat_map(|(_, devices)| devices.iter().flatten());
        devices.filter(move |it| it.local.as_ref().is_some_and(|local| local.class == class))
    };
    let first_of = |devices: &mut dyn Iterator<Item = &Device>| {
        let mut first_no_match = None;
        for device in devices {
            let outcome = match apis.contains(&device.spec.api()) {
                true => attempt(device),
                false => Err(not_built(release, device)),
            };
            match outcome {
                Err(error) if error.kind == ErrorKind::NothingFits => {
                    first_no_match.get_or_insert(Err(error));
                }
                outcome => return Some(outcome),
            }
        }
        first_no_match
    };
    let offer_cpu = |error: Error| match error.hint.clone() {
        Some(hint) if has_cpu_code && error.kind != ErrorKind::Integrity => error
            .with_hint(format!("{hint}\nor, if the CPU is meant, load it for the device `cpu`")),
        _ => error,
    };

    let mut gpus = [DeviceClass::Discrete, DeviceClass::Integrated].into_iter().flat_map(of_class);
    if let Some(outcome) = first_of(&mut gpus) {
        return outcome.map_err(offer_cpu);
    }
    let is_broken = probed.iter().any(|(_, devices)| matches!(**devices, Err(NoDevice::Failed(_))));
    let is_chosen = |device: &&Device| {
        let api = device.spec.api();
        apis.contains(&api) && (probed.len() == 1 || pinned.is_empty() || pinned.contains(&api))
    };
    let others = [DeviceClass::Cpu, DeviceClass::Software].into_iter().flat_map(of_class);
    if !is_broken && let Some(outcome) = first_of(&mut others.filter(is_chosen)) {
        return outcome;
    }

    let why_not = |(api, devices): &(Api, LazyCell<Result<_, NoDevice>, _>)| match &**devices {
        Err(why) => format!("\n{api}: {why}"),
        Ok(_) if is_broken => String::new(),
        Ok(_) => format!("\n{api}: the project has no profile for it"),
    };
    let reasons: String = probed.iter().map(why_not).collect();
    let message = format!("this machine has no device for `{}`{reasons}", release.name);
    let hint = match is_broken {
        true => "fix the driver; `kpm device` shows what it finds",
        false => "name a profile, such as `sm_90@12.4`, to load for another machine",
    };
    Err(offer_cpu(Error::of_kind(ErrorKind::NothingFits, message).with_hint(hint)))
}

fn not_built(release: &Release, device: &Device) -> Error {
    let (title, api) = (release.title(), device.spec.api());
    let message = format!(
        "{title} has no code for this machine's {device}\n\
         it was built from its folder on a machine with no {api} compiler or device"
    );
    Error::of_kind(ErrorKind::NothingFits, message)
        .with_hint("run `kpm install` in the project on this machine, which builds it again")
}
