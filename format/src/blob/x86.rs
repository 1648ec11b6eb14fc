//! A filter that makes x86 code compress better: references to one place become equal bytes.

use memchr::memchr2;

const CALL: u8 = 0xe8;
const LEA: u8 = 0x8d;
/// Operands of up to 29 bits are converted, which reaches across the largest libraries.
const SPARE_BITS: u32 = 3;
/// Machine code has a call in every few dozen bytes, and random bytes seem to in two thousand.
const MAX_BYTES_PER_CALL: usize = 200;

/// Filters the bytes if they look like machine code, and returns whether it did.
pub(super) fn apply(bytes: &mut [u8]) -> bool {
    let is_code = convert(bytes, i32::wrapping_add) * MAX_BYTES_PER_CALL > bytes.len();
    if !is_code {
        undo(bytes);
    }
    is_code
}

pub(super) fn undo(bytes: &mut [u8]) {
    convert(bytes, i32::wrapping_sub);
}

/// Returns how many operands it changed. Every operand is skipped, so both directions agree.
fn convert(bytes: &mut [u8], shift: impl Fn(i32, i32) -> i32) -> usize {
    let (mut at, mut count) = (0, 0);
    let narrowed = |value: i32| value << SPARE_BITS >> SPARE_BITS;
    while let Some(skipped) = memchr2(CALL, LEA, &bytes[at..]) {
        at += skipped + 1;
        if bytes[at - 1] == LEA {
            let is_relative = bytes.get(at).is_some_and(|mode| mode & 0xc7 == 0x05);
            if !is_relative {
                continue;
            }
            at += 1;
        }
        let Some(operand) = bytes[at..].first_chunk_mut::<4>() else { break };
        at += 4;
        let value = i32::from_le_bytes(*operand);
        if narrowed(value) == value {
            *operand = narrowed(shift(value, at as i32)).to_le_bytes();
            count += 1;
        }
    }
    count
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Digest;

    #[test]
    fn calls_to_one_place_become_equal_and_any_bytes_come_back() {
        let mut calls = [CALL, 0x0b, 0, 0, 0, LEA, 0x35, 0x05, 0, 0, 0, CALL, 1];
        assert!(apply(&mut calls));
        assert_eq!(calls, [CALL, 0x10, 0, 0, 0, LEA, 0x35, 0x10, 0, 0, 0, CALL, 1]);

        let letters = [CALL, LEA, 0, 0xff, 0x0d, 0xf0, 0x10, 0xef];
        let noise = (0..2000_u32).flat_map(|seed| *Digest::of(&seed.to_le_bytes()).as_bytes());
        let original = Vec::from_iter(noise.map(|byte| letters[usize::from(byte) % 8]));
        let mut bytes = original.clone();
        assert!(apply(&mut bytes) && bytes != original);
        undo(&mut bytes);
        assert_eq!(bytes, original);
    }
}
