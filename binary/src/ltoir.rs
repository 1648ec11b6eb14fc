//! NVIDIA's link-time IR. Only its header is readable: the rest is scrambled bitcode.

use kpm_format::Code;
use kpm_format::api::cuda::LtoIr;

use super::error::Result;
use super::inspected::Inspected;
use super::region::Region;

pub(super) const MAGIC: &[u8] = b"\xed\x43\x4e\x7f";

/// The field that holds the architecture: 900 for sm_90.
const TAG_ARCHITECTURE: u16 = 1;

/// After the fixed header come fields of a 16-bit tag and a 16-bit value.
pub(super) fn read(bytes: &[u8]) -> Result<Inspected> {
    let file = Region::new("LTO IR", bytes, 0);
    let (start, end) = (u64::from(file.u16(12)?), u64::from(file.u32(16)?));
    let fields = file.part("the header", start, end.saturating_sub(start))?;
    for at in (0..fields.len()).step_by(4) {
        if fields.u16(at)? == TAG_ARCHITECTURE
            && let Ok(target) = (fields.u16(at + 2)? / 10).to_string().parse()
        {
            return Ok(Inspected::new(Code::LtoIr(LtoIr { target }), Vec::new(), None));
        }
    }
    Err(fields.damaged(0, "the header names no architecture"))
}
