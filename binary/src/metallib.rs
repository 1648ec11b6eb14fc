//! Metal libraries. Apple does not publish the layout, so only the header is read.

use kpm_format::api::metal::{Metallib, Platform};
use kpm_format::{Code, MajorMinor};

use super::error::{BinaryError, Result};
use super::inspected::Inspected;
use super::region::Region;

pub(super) const MAGIC: &[u8] = b"MTLB";

const HEADER_BYTES: u64 = 88;

pub(super) fn read(bytes: &[u8]) -> Result<Inspected> {
    let file = Region::new("metallib", bytes, 0);
    let header = file.part("the header", 0, HEADER_BYTES)?;
    file.part("the library", 0, header.u64(16)?)?;
    // Older compilers leave the operating system at zero, and give only its family.
    let target = match (header.bytes[11], header.u16(4)?) {
        (0x81, _) | (0, 0x8001) => Platform::Macos,
        (0x82, _) | (0, 0x0001) => Platform::Ios,
        (0x87, _) => Platform::IosSimulator,
        (os, family) => {
            let what = format!("a metallib for system {os:#x} of family {family:#x}");
            return Err(BinaryError::unsupported(what, "kpm knows macOS, iOS and its simulator"));
        }
    };
    let version = MajorMinor::new(header.u16(12)?, header.u16(14)?);
    let os_version = (version.major > 0).then_some(version);
    Ok(Inspected::new(Code::Metallib(Metallib { target, os_version }), Vec::new(), None))
}
