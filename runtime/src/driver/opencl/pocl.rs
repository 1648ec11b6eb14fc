//! Making PoCL's CPU program binaries load without recompiling.

use crate::driver::DriverError;

pub(super) const MAGIC: &[u8] = b"poclbin\0";

/// A PoCL binary holds files. Each file's name is prefixed with its length.
const IR_FILE: &[u8] = b"\x0b\0\0\0/program.bc";

/// Hides the IR, so that PoCL runs the machine code. If PoCL 7 finds the IR, it compiles and links
/// again for each work-group size, in every process whose own cache is cold.
pub(super) fn machine_code_only(mut binary: Vec<u8>) -> Result<Vec<u8>, DriverError> {
    let find = |part: &[u8]| binary.windows(part.len()).position(|bytes| bytes == part);
    // PoCL reports success even where it could not link.
    if find(b"\x7fELF").is_none() {
        return Err(DriverError("PoCL made no machine code; it needs `ld` on PATH".into()));
    }
    // Renaming the file moves no offset, so it needs no knowledge of the rest of the format.
    if let Some(start) = find(IR_FILE) {
        binary[start + IR_FILE.len() - 1] = b'_';
    }
    Ok(binary)
}
