//! Finding the devices in this machine.

use kpm_format::Profile;
use kpm_format::api::Api;

mod cpu;

#[derive(Clone, Debug)]
pub struct LocalDevice {
    pub name: String,
    pub profile: Profile,
}

/// The devices that this machine offers under `api`.
pub fn probe(api: Api) -> Vec<LocalDevice> {
    match api {
        Api::Cpu => cpu::probe().into_iter().collect(),
        Api::Cuda | Api::Hip => Vec::new(),
    }
}
