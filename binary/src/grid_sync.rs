//! Whether NVIDIA code calls `grid.sync()`. No attribute says so, but the barrier lies in memory
//! whose address a cooperative launch puts in the registers `%envreg1` and `%envreg2`.

use kpm_format::api::cuda::Sm;
use memchr::memmem;

/// From sm_70 on. Older code is not read: there `grid.sync()` traps under a plain launch.
const INSTRUCTION_BYTES: usize = 16;
const LOAD_UNIFORM_CONSTANT: u64 = 0x7ac;

pub(super) fn in_ptx(body: &[u8]) -> bool {
    let reads = |register: &str| {
        let is_whole = |at| !body.get(at + register.len()).is_some_and(u8::is_ascii_digit);
        memmem::find_iter(body, register).any(is_whole)
    };
    reads("%envreg1") && reads("%envreg2")
}

/// In machine code the registers are two words of constant bank 0, at offsets taken from ptxas.
pub(super) fn in_sass(code: &[u8], sm: Sm) -> bool {
    let first = match sm.0 {
        ..70 => return false,
        70..90 => 0x8c,
        90..100 => 0x44,
        100.. => 0x254,
    };
    let (instructions, _) = code.as_chunks::<INSTRUCTION_BYTES>();
    let reads = |offset| instructions.iter().any(|it| constant_read_by(it) == Some(offset));
    reads(first) && reads(first + 4)
}

/// The offset in bank 0 that an instruction has as an operand.
fn constant_read_by(instruction: &[u8; INSTRUCTION_BYTES]) -> Option<u64> {
    let word = u128::from_le_bytes(*instruction) as u64;
    let (opcode, operand_form, bank) = (word & 0xfff, (word >> 9) & 7, (word >> 54) & 0x1f);
    let shift = if opcode == LOAD_UNIFORM_CONSTANT { 37 } else { 38 };
    (matches!(operand_form, 3 | 5) && bank == 0).then_some((word >> shift) & 0xffff)
}
