//! Little-endian fields, read with their bounds checked.

use super::error::{BinaryError, Result};

/// A byte slice with its offset in the file, so that every error has an offset.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Region<'a> {
    pub(crate) bytes: &'a [u8],
    pub(crate) offset: usize,
    format: &'static str,
}

impl<'a> Region<'a> {
    pub(crate) fn new(format: &'static str, bytes: &'a [u8], offset: usize) -> Self {
        Self { bytes, offset, format }
    }

    pub(crate) fn len(&self) -> u64 {
        self.bytes.len() as u64
    }

    pub(super) fn damaged(&self, at: u64, problem: impl ToString) -> BinaryError {
        let offset = self.offset + at.min(self.len()) as usize;
        BinaryError::Damaged { format: self.format, offset, problem: problem.to_string() }
    }

    /// The `length` bytes at `at`, which errors call `what`.
    pub(crate) fn part(&self, what: &str, at: u64, length: u64) -> Result<Self> {
        match at.checked_add(length).filter(|end| *end <= self.len()) {
            Some(end) => Ok(Self {
                bytes: &self.bytes[at as usize..end as usize],
                offset: self.offset + at as usize,
                format: self.format,
            }),
            None => {
                let remaining = self.len().saturating_sub(at);
                Err(self
                    .damaged(at, format!("{what} needs {length} bytes, but {remaining} remain")))
            }
        }
    }

    /// Everything from `at` on.
    pub(super) fn rest(&self, what: &str, at: u64) -> Result<Self> {
        self.part(what, at, self.len().saturating_sub(at))
    }

    fn array<const N: usize>(&self, at: u64) -> Result<[u8; N]> {
        let mut array = [0; N];
        array.copy_from_slice(self.part("a field", at, N as u64)?.bytes);
        Ok(array)
    }

    pub(super) fn u16(&self, at: u64) -> Result<u16> {
        self.array(at).map(u16::from_le_bytes)
    }

    pub(crate) fn u32(&self, at: u64) -> Result<u32> {
        self.array(at).map(u32::from_le_bytes)
    }

    pub(crate) fn u64(&self, at: u64) -> Result<u64> {
        self.array(at).map(u64::from_le_bytes)
    }
}

/// The text before the first NUL.
pub(crate) fn c_string(bytes: &[u8]) -> String {
    let end = memchr::memchr(0, bytes).unwrap_or(bytes.len());
    String::from_utf8_lossy(&bytes[..end]).into_owned()
}
