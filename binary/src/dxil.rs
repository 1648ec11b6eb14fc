//! DXIL, in the container that LLVM's `DXContainer.rst` describes.

use kpm_format::api::d3d12::Dxil;
use kpm_format::{Code, MajorMinor};

use super::error::{BinaryError, Result};
use super::inspected::Inspected;
use super::region::Region;

pub(super) const MAGIC: &[u8] = b"DXBC";

const HEADER_BYTES: u64 = 32;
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
    let (mut program, mut flags) = (None, 0);
    for at in (0..offsets.len()).step_by(4) {
        let start = u64::from(offsets.u32(at)?);
        let part = file.part("a part", start + 8, file.u32(start + 4)?.into())?;
        match file.part("a part's name", start, 4)?.bytes {
            b"DXIL" => program = Some(part),
            b"SFI0" => flags = part.u64(0)?,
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
    Ok(Inspected::new(Code::Dxil(Dxil { shader_model, features }), Vec::new(), None))
}
