//! Metal libraries. Apple does not publish the layout, so it is MetalLibraryArchive's reading.

use kpm_format::api::metal::{Metallib, Platform};
use kpm_format::kernel::Kernel;
use kpm_format::{Code, MajorMinor, text};

use super::bitcode::legacy;
use super::error::{BinaryError, Result};
use super::inspected::Inspected;
use super::region::{Region, c_string};

pub(super) const MAGIC: &[u8] = b"MTLB";

const HEADER_BYTES: u64 = 88;
const FUNCTIONS_AT: u64 = 24;
const BITCODE_AT: u64 = 72;
const TYPE_KERNEL: &[u8] = &[2];
const PLATFORMS: &str = "kpm knows macOS, iOS and its simulator";

pub(super) fn read(bytes: &[u8]) -> Result<Inspected> {
    let file = Region::new("metallib", bytes, 0);
    let header = file.part("the header", 0, HEADER_BYTES)?;
    let file = file.part("the library", 0, header.u64(16)?)?;
    // Older compilers leave the system and its version out of the header, but not the triple.
    let triple = triple(file).unwrap_or_default();
    let system = triple.split_once("-apple-").map(|(_, system)| system);
    let target = match (header.bytes[11], system, header.u16(4)?) {
        (0x81, ..) | (0, None, 0x8001) => Platform::Macos,
        (0x82, ..) | (0, None, 0x0001) => Platform::Ios,
        (0x87, ..) => Platform::IosSimulator,
        (0, Some(system), _) => platform_of(system)?,
        (os, _, family) => {
            let what = format!("a metallib for system {os:#x} of family {family:#x}");
            return Err(BinaryError::unsupported(what, PLATFORMS));
        }
    };
    let stated = Some(MajorMinor::new(header.u16(12)?, header.u16(14)?)).filter(|it| it.major > 0);
    let digits = system.and_then(|it| it.trim_start_matches(char::is_alphabetic).split('-').next());
    let os_version = stated.max(digits.and_then(|digits| digits.parse().ok()));
    Ok(Inspected::new(Code::Metallib(Metallib { target, os_version }), kernels(file)?, None))
}

/// From the end of a triple, such as `ios14.0.0-simulator`.
fn platform_of(system: &str) -> Result<Platform> {
    match (system.starts_with("ios"), system.split_once('-')) {
        (false, None) if system.starts_with("macos") => Ok(Platform::Macos),
        (true, None) => Ok(Platform::Ios),
        (true, Some((_, "simulator"))) => Ok(Platform::IosSimulator),
        _ => {
            let what = format!("a metallib for `{}`", text::excerpt(system));
            Err(BinaryError::unsupported(what, PLATFORMS))
        }
    }
}

/// Each function is a module of bitcode, in a wrapper that gives its offset and length.
fn triple(file: Region<'_>) -> Result<String> {
    let wrapper = file.part("the bitcode", file.u64(BITCODE_AT)?, file.u64(BITCODE_AT + 8)?)?;
    let module = wrapper.part("a module", wrapper.u32(8)?.into(), wrapper.u32(12)?.into())?;
    Ok(legacy::outline(module)?.triple)
}

/// A count, and then each function's length and tags. A tag has a name, a length and a value.
fn kernels(file: Region<'_>) -> Result<Vec<Kernel>> {
    let (start, length) = (file.u64(FUNCTIONS_AT)?, file.u64(FUNCTIONS_AT + 8)?);
    if length == 0 {
        return Ok(Vec::new());
    }
    let list = file.rest("the list of functions", start)?;
    let (mut kernels, mut at) = (Vec::new(), 4);
    for _ in 0..list.u32(0)? {
        let (mut name, mut is_kernel) = (None, false);
        at += 4;
        while let tag = list.part("a tag", at, 4)?.bytes
            && tag != b"ENDT"
        {
            let value = list.part("a tag's value", at + 6, list.u16(at + 4)?.into())?;
            match tag {
                b"NAME" => name = Some(c_string(value.bytes)),
                b"TYPE" => is_kernel = value.bytes == TYPE_KERNEL,
                _ => {}
            }
            at += 6 + value.len();
        }
        at += 4;
        kernels.extend(name.filter(|_| is_kernel).map(|name| Kernel { name, ..Kernel::default() }));
    }
    Ok(kernels)
}
