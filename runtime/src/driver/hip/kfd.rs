//! Reads AMD GPUs from the topology of Linux's KFD driver. No vendor code runs.

use std::collections::HashMap;
use std::io::ErrorKind;

use kpm_store::files::read_at_most;

use crate::driver::{NoDevice, system_path};

const NODES: &str = "sys/devices/virtual/kfd/kfd/topology/nodes";
const PROPERTIES_BYTES: u64 = 16 * 1024;
const CAPABILITY_SRAMECC: u64 = 0x0400_0000; // HSA_CAP_SRAM_EDCSUPPORTED

/// The processors that exist only as integrated GPUs.
const INTEGRATED: &[&str] = &[
    "gfx700", "gfx703", "gfx705", "gfx801", "gfx810", "gfx902", "gfx909", "gfx90c", "gfx1013",
    "gfx1033", "gfx1035", "gfx1036", "gfx1103", "gfx1150", "gfx1151", "gfx1152", "gfx1153",
];

pub(super) struct Node {
    /// CPUs are nodes too, so this is not the GPU's number.
    pub(super) number: u32,
    /// Old Linux kernels do not report it.
    pub(super) processor: Option<String>,
    pub(super) sramecc: bool,
    pub(super) is_integrated: bool,
    pub(super) shared_bytes: Option<u32>,
    pub(super) uuid: Option<String>,
    pub(super) pci: String,
    render_device: String,
}

/// The stepping is the one part written in hexadecimal: 9.0.10 is `gfx90a`.
pub(super) fn processor_name(major: u64, minor: u64, stepping: u64) -> String {
    format!("gfx{major}{minor}{stepping:x}")
}

/// The GPUs that this process may use, in the runtime's order. Never an empty list.
pub(super) fn gpus() -> Result<Vec<Node>, NoDevice> {
    let folder = system_path(NODES);
    let entries = fs_err::read_dir(&folder).map_err(|error| match error.kind() {
        ErrorKind::NotFound => NoDevice::Absent("the amdgpu driver is not loaded".into()),
        _ => NoDevice::Failed(error.to_string()),
    })?;
    // A container's kernel refuses to describe the GPUs that it was not given.
    let read = |entry: fs_err::DirEntry| {
        let properties = read_at_most(&entry.path().join("properties"), PROPERTIES_BYTES).ok()?;
        Node::parse(
            entry.file_name().to_str()?.parse().ok()?,
            &String::from_utf8_lossy(&properties),
        )
    };
    let mut nodes: Vec<_> = entries.flatten().filter_map(read).collect();
    nodes.sort_by_key(|node| node.number);

    let mut refusal = NoDevice::Absent("the amdgpu driver lists no GPU".into());
    nodes.retain(|node| {
        let access = check_access("dev/kfd").and_then(|()| check_access(&node.render_device));
        access.map_err(|why| refusal = why).is_ok()
    });
    if nodes.is_empty() { Err(refusal) } else { Ok(nodes) }
}

fn check_access(device: &str) -> Result<(), NoDevice> {
    let opened = std::fs::File::options().read(true).write(true).open(system_path(device));
    opened.map(drop).map_err(|error| match error.kind() {
        ErrorKind::NotFound => NoDevice::Absent(format!(
            "the host has an AMD GPU, but there is no /{device}; \
             start a container with `--device /dev/kfd --device /dev/dri`"
        )),
        _ => NoDevice::Failed(format!(
            "cannot open /{device}: {error}; using an AMD GPU needs the `render` group"
        )),
    })
}

impl Node {
    /// `None` for a CPU. Each line holds a name and a decimal number.
    fn parse(number: u32, properties: &str) -> Option<Self> {
        let values: HashMap<&str, u64> = (properties.lines())
            .filter_map(|line| line.split_once(' '))
            .filter_map(|(name, value)| Some((name, value.trim().parse().ok()?)))
            .collect();
        let given = |name| values.get(name).copied().filter(|value| *value != 0);
        let value = |name| given(name).unwrap_or(0);
        given("simd_count")?;
        let processor = given("gfx_target_version")
            .map(|version| processor_name(version / 10_000, version / 100 % 100, version % 100));
        let location = value("location_id");
        let (bus, slot, function) = (location >> 8 & 0xff, location >> 3 & 0x1f, location & 7);
        Some(Self {
            number,
            sramecc: value("capability") & CAPABILITY_SRAMECC != 0,
            is_integrated: given("cpu_cores_count").is_some()
                || processor.as_deref().is_some_and(|name| INTEGRATED.contains(&name)),
            processor,
            shared_bytes: given("lds_size_in_kb")
                .and_then(|kib| kib.checked_mul(1024)?.try_into().ok()),
            uuid: given("unique_id").map(|id| format!("GPU-{id:016x}")),
            pci: format!("{:04x}:{bus:02x}:{slot:02x}.{function}", value("domain")),
            render_device: format!("dev/dri/renderD{}", value("drm_render_minor")),
        })
    }
}
