//! What each SPIR-V capability and extension requires of a device: the Vulkan specification's
//! appendix "Vulkan Environment for SPIR-V".

use super::tables::{CAPABILITIES, EXTENSIONS, GUARANTEES};
use crate::MajorMinor;

/// A capability or extension that a module declares, and the Vulkan features that provide it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Need {
    pub(crate) name: &'static str,
    /// A device needs one of these. If empty, every device supports it.
    pub any_of: &'static [&'static str],
}

pub(super) const LOCAL_SIZE_ID: Need = Need { name: "LocalSizeId", any_of: &["maintenance4"] };
pub const SPIRV_1_4: Need = Need { name: "SPIR-V 1.4", any_of: &["VK_KHR_spirv_1_4"] };

pub(super) fn capability(number: u32) -> Option<Need> {
    let row = CAPABILITIES.iter().find(|row| row.0 == number);
    row.map(|&(_, name, any_of)| Need { name, any_of })
}

pub(super) fn extension(name: &str) -> Option<Need> {
    EXTENSIONS.iter().find(|row| row.0 == name).map(|&(name, any_of)| Need { name, any_of })
}

/// Every Vulkan name that can decide whether a module loads.
pub(super) fn names() -> impl Iterator<Item = &'static str> + Clone {
    let rows = CAPABILITIES.iter().map(|row| row.2).chain(EXTENSIONS.iter().map(|row| row.1));
    rows.chain([LOCAL_SIZE_ID.any_of, SPIRV_1_4.any_of]).flatten().copied()
}

/// Whether this feature or extension can decide whether a module loads.
pub fn is_known(name: &str) -> bool {
    names().any(|known| known == name)
}

/// Whether every device of this Vulkan version has the feature or extension.
pub fn guaranteed(name: &str, version: MajorMinor) -> bool {
    let since = |minor| version >= MajorMinor::new(1, minor);
    GUARANTEES.iter().any(|&(minor, names)| since(minor) && names.contains(&name))
}
