//! ROCm's environment variables. The Linux kernel's topology does not reflect them.

use kpm_format::api::devices::Amd;
use kpm_format::api::hip::AmdTarget;
use kpm_format::text;

use super::kfd::{Node, processor_name};
use crate::driver::NoDevice;

const OVERRIDE: &str = "HSA_OVERRIDE_GFX_VERSION";

/// An empty variable counts as unset.
pub(super) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}

fn switch(name: &str) -> Option<bool> {
    match variable(name)?.trim() {
        "0" => Some(false),
        "1" => Some(true),
        _ => None,
    }
}

/// A request to treat a GPU as another processor.
struct Override {
    /// As `NAME=VALUE`.
    setting: String,
    processor: String,
}

impl Override {
    fn of(node: &Node) -> Result<Option<Self>, NoDevice> {
        let names = [format!("{OVERRIDE}_{}", node.number), OVERRIDE.into()];
        let Some((name, value)) = names.iter().find_map(|name| Some((name, variable(name)?)))
        else {
            return Ok(None);
        };
        let setting = format!("{name}={}", text::excerpt(&value));
        let numbers: Result<Vec<u64>, _> = value.trim().split('.').map(str::parse).collect();
        let processor = match numbers.as_deref() {
            Ok(&[major, minor @ ..10, stepping @ ..16]) => processor_name(major, minor, stepping),
            _ => String::new(),
        };
        if processor.parse::<AmdTarget>().is_err() {
            return Err(NoDevice::Failed(format!(
                "`{setting}` names no processor; write it like `10.3.0`, or `9.0.10` for gfx90a"
            )));
        }
        Ok(Some(Self { setting, processor }))
    }
}

/// The target that ROCm would give a GPU, if that can be predicted without asking ROCm.
pub(super) fn expected_target(node: &Node) -> Result<Option<AmdTarget>, NoDevice> {
    let processor = Override::of(node)?.map(|o| o.processor).or_else(|| node.processor.clone());
    Ok(processor.and_then(|name| {
        let known = Amd::named(&name);
        let sramecc = switch("HSA_ENABLE_SRAMECC").unwrap_or(node.sramecc);
        Some(AmdTarget {
            sramecc: known.is_some_and(|known| known.sramecc).then_some(sramecc),
            // The default mode depends on how the kernel was started.
            xnack: switch("HSA_XNACK").filter(|_| known.is_some_and(|known| known.xnack)),
            ..name.parse().ok()?
        })
    }))
}

/// Warnings for when the `effective` target differs from the hardware's.
pub(super) fn warnings(node: &Node, effective: &AmdTarget) -> Result<Vec<String>, NoDevice> {
    let mut warnings = Vec::new();
    if let Some(physical) = node.processor.as_ref().filter(|name| **name != effective.processor) {
        let cause =
            Override::of(node)?.map_or("the HIP runtime".into(), |o| format!("`{}`", o.setting));
        warnings.push(format!(
            "{cause} makes this {physical} count as {}; nothing checks that it can run that code",
            effective.processor
        ));
    }
    if let Some(on) = switch("HSA_ENABLE_SRAMECC")
        && on != node.sramecc
        && effective.sramecc == Some(on)
    {
        let sign = |on| if on { '+' } else { '-' };
        let (value, physical, effective) = (u8::from(on), sign(node.sramecc), sign(on));
        warnings.push(format!(
            "`HSA_ENABLE_SRAMECC={value}` makes this sramecc{physical} GPU count as \
             sramecc{effective}"
        ));
    }
    if switch("HSA_XNACK") == Some(true) && effective.xnack == Some(false) {
        warnings.push("`HSA_XNACK=1` asks for xnack, and the driver left it off".into());
    }
    Ok(warnings)
}

/// ROCr filters and reorders the GPUs, and HIP does the same to what is left.
pub(super) fn visible(mut nodes: Vec<Node>) -> Result<Vec<Node>, NoDevice> {
    // An empty list is not an unset one: it hides every GPU.
    let listed = |name| Some((name, std::env::var(name).ok()?));
    let rocr = listed("ROCR_VISIBLE_DEVICES");
    let hip = listed("HIP_VISIBLE_DEVICES").or_else(|| listed("CUDA_VISIBLE_DEVICES"));
    for (name, list) in rocr.into_iter().chain(hip) {
        nodes = select(nodes, &list);
        if nodes.is_empty() {
            let list = text::excerpt(&list);
            return Err(NoDevice::Absent(format!("`{name}={list}` hides every AMD GPU")));
        }
    }
    Ok(nodes)
}

/// The list holds indexes and UUID prefixes. It ends at an item that is invalid or repeated.
fn select(nodes: Vec<Node>, list: &str) -> Vec<Node> {
    let uuids: Vec<_> =
        nodes.iter().map(|node| node.uuid.as_deref().map(str::to_lowercase)).collect();
    let position = |item: String| {
        if !item.starts_with("gpu-") {
            return item.parse().ok();
        }
        let is_named = |at: &usize| uuids[*at].as_ref().is_some_and(|uuid| uuid.starts_with(&item));
        let mut named = (0..uuids.len()).filter(is_named);
        named.next().filter(|_| named.next().is_none())
    };
    let mut left: Vec<_> = nodes.into_iter().map(Some).collect();
    list.split(',')
        .map_while(|item| left.get_mut(position(item.trim().to_lowercase())?)?.take())
        .collect()
}
