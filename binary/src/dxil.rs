//! DXIL, in the container that LLVM's `DXContainer.rst` describes.

use kpm_format::api::d3d12::Dxil;
use kpm_format::kernel::Kernel;
use kpm_format::{Code, MajorMinor};

use super::bitcode::legacy;
use super::error::{BinaryError, Result};
use super::inspected::Inspected;
use super::region::Region;

pub(super) const MAGIC: &[u8] = b"DXBC";

const HEADER_BYTES: u64 = 32;
/// The bytes that fill the digest if no validator ran, or if the shader model is a preview.
const UNSIGNED: u8 = 0;
const PREVIEW: u8 = 2;
const BITCODE_HEADER_AT: u64 = 8;
const KIND_COMPUTE: u16 = 5;
const KIND_LIBRARY: u16 = 6;

pub(super) fn read(bytes: &[u8]) -> Result<Inspected> {
    let file = Region::new("DXIL", bytes, 0);
    let header = file.part("the header", 0, HEADER_BYTES)?;
    if header.u16(20)? != 1 {
        return Err(BinaryError::too_new(format!("DXIL container version {}", header.u16(20)?)));
    }
    let file = file.part("the container", 0, header.u32(24)?.into())?;
    let offsets = file.part("the list of parts", HEADER_BYTES, u64::from(header.u32(28)?) * 4)?;
    let (mut program, mut flags, mut block) = (None, 0, None);
    for at in (0..offsets.len()).step_by(4) {
        let start = u64::from(offsets.u32(at)?);
        let part = file.part("a part", start + 8, file.u32(start + 4)?.into())?;
        match file.part("a part's name", start, 4)?.bytes {
            b"DXIL" => program = Some(part),
            b"SFI0" => flags = part.u64(0)?,
            b"PSV0" => block = thread_group(part),
            _ => {}
        }
    }
    let program = program.ok_or_else(|| {
        BinaryError::unsupported(
            "Direct3D bytecode without DXIL",
            "compile it with `dxc -T cs_6_0`",
        )
    })?;
    if !matches!(program.u16(2)?, KIND_COMPUTE | KIND_LIBRARY) {
        let hint = "kpm ships compute shaders, as from `dxc -T cs_6_0`";
        return Err(BinaryError::unsupported("a DXIL graphics shader", hint));
    }
    let model = program.u16(0)? & 0xff;
    let shader_model = MajorMinor::new(model >> 4, model & 0xf);
    let features = (0..64).filter(|bit| flags >> bit & 1 == 1).collect();
    let digest = header.part("the digest", 4, 16)?.bytes;
    let unsigned = [UNSIGNED, PREVIEW].iter().any(|mark| digest == [*mark; 16]);
    let required_block = block.filter(|_| program.u16(2) == Ok(KIND_COMPUTE));
    let kernel = |name| Kernel { name, required_block, ..Kernel::default() };
    let kernels = entry_points(program).unwrap_or_default().into_iter().map(kernel).collect();
    Ok(Inspected::new(Code::Dxil(Dxil { shader_model, features, unsigned }), kernels, None))
}

/// Every call is inlined, and in a library all but compute shaders have mangled names.
fn entry_points(program: Region<'_>) -> Result<Vec<String>> {
    let start = BITCODE_HEADER_AT + u64::from(program.u32(BITCODE_HEADER_AT + 8)?);
    let bitcode =
        program.part("the bitcode", start, program.u32(BITCODE_HEADER_AT + 12)?.into())?;
    let mut functions = legacy::outline(bitcode)?.functions;
    functions.retain(|name| !name.starts_with(['\u{1}', '?']));
    Ok(functions)
}

/// `numthreads`, which validators since 1.6 record after the length of their runtime information.
fn thread_group(validation: Region<'_>) -> Option<[u32; 3]> {
    let info =
        validation.part("the runtime information", 4, validation.u32(0).ok()?.into()).ok()?;
    Some([info.u32(36).ok()?, info.u32(40).ok()?, info.u32(44).ok()?]).filter(|it| !it.contains(&0))
}
