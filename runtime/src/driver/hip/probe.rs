//! Finding AMD GPUs. The HIP runtime's answer wins, since it is what will load the code. Without a
//! runtime, the KFD topology and ROCm's variables predict what it would report.

use kpm_format::api::hip::{AmdTarget, HipProfile};
use kpm_format::{DriverVersion, MajorMinor, Profile};

use super::api::Runtime;
use super::kfd::{self, Node};
use super::{environment, rocm};
use crate::driver::{DeviceClass, DriverError, LocalDevice, NoDevice, system_path};

pub(super) fn probe() -> Result<Vec<LocalDevice>, NoDevice> {
    // Windows and WSL reach the GPU without KFD.
    let has_topology = !cfg!(windows) && !system_path("dev/dxg").exists();
    let nodes = if has_topology { environment::visible(kfd::gpus()?)? } else { Vec::new() };
    // ROCm fails on a bad override too, but does not say why.
    let targets = nodes.iter().map(environment::expected_target).collect::<Result<Vec<_>, _>>()?;
    let gpus: Vec<_> = nodes.into_iter().zip(targets).collect();
    match Runtime::get() {
        Ok(runtime) => ask(runtime, &gpus),
        Err(NoDevice::Absent(why)) if has_topology => predict(&gpus, &why),
        Err(other) => Err(other),
    }
}

type Gpu = (Node, Option<AmdTarget>);

fn ask(runtime: &Runtime, gpus: &[Gpu]) -> Result<Vec<LocalDevice>, NoDevice> {
    let failed = |error: DriverError| NoDevice::Failed(error.0);
    let count = runtime.device_count().map_err(failed)?;
    if count == 0 {
        return Err(match gpus.first() {
            None => NoDevice::Absent("the HIP runtime sees no GPU".into()),
            Some((node, _)) => NoDevice::Failed(format!(
                "the HIP runtime does not see the GPU at {}; this ROCm may be too old for it",
                node.pci
            )),
        });
    }
    let (version, build) = runtime.version().map_err(failed)?;
    let describe = |ordinal| {
        let reported = runtime.describe(ordinal).map_err(failed)?;
        let gpu = gpus.iter().find(|(node, _)| node.pci == reported.pci);
        let arch =
            reported.target.or_else(|| gpu?.1.clone()).ok_or_else(|| unnamed(&reported.pci))?;
        let mut device = device(ordinal, gpu.map(|gpu| &gpu.0), arch, version, build.clone())?;
        if !reported.name.is_empty() {
            device.name = reported.name;
        }
        if reported.is_integrated {
            device.class = DeviceClass::Integrated;
        }
        Ok(LocalDevice { pci: Some(reported.pci), ..device })
    };
    (0..count).map(describe).collect()
}

/// An application may ship its own runtime, so a GPU without one counts if its ROCm is known.
fn predict(gpus: &[Gpu], why: &str) -> Result<Vec<LocalDevice>, NoDevice> {
    let version = rocm::stated_version();
    let describe = |(ordinal, (node, target)): (usize, &Gpu)| {
        let arch = target.clone().ok_or_else(|| unnamed(&node.pci))?;
        let version = version.ok_or_else(|| {
            NoDevice::Failed(format!(
                "the ROCm version for the {arch} at {} is unknown, since {why}; set ROCM_PATH, \
                 activate the environment that has PyTorch, or use `--profile {arch}@VERSION`",
                node.pci
            ))
        })?;
        let mut device = device(ordinal, Some(node), arch, version, None)?;
        device.warnings.push(format!("kpm cannot run code on it yet, since {why}"));
        Ok(device)
    };
    gpus.iter().enumerate().map(describe).collect()
}

fn unnamed(pci: &str) -> NoDevice {
    NoDevice::Failed(format!("the driver names no processor that kpm knows for the GPU at {pci}"))
}

fn device(
    ordinal: usize,
    node: Option<&Node>,
    arch: AmdTarget,
    runtime: MajorMinor,
    driver: Option<DriverVersion>,
) -> Result<LocalDevice, NoDevice> {
    let physical = node.and_then(|node| node.processor.as_ref()).unwrap_or(&arch.processor);
    let is_integrated = node.is_some_and(|node| node.is_integrated);
    let shared_bytes = node.and_then(|node| node.shared_bytes);
    Ok(LocalDevice {
        name: format!("AMD {physical}"),
        warnings: node.map_or(Ok(Vec::new()), |node| environment::warnings(node, &arch))?,
        profile: Profile::Hip(HipProfile { arch, runtime, driver, shared_bytes, generic: None }),
        class: if is_integrated { DeviceClass::Integrated } else { DeviceClass::Discrete },
        ordinal,
        uuid: node.and_then(|node| node.uuid.clone()),
        pci: node.map(|node| node.pci.clone()),
    })
}
