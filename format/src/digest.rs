//! SHA-256, which names every variant, blob and signed document.

use std::str::FromStr;
use std::{fmt, io};

use sha2::{Digest as _, Sha256};

use crate::ParseError;

/// Each hex digit's value, and 255 for any other byte. Indexes and tables are mostly digests, and
/// a branch on each random digit would cost more than all the rest of parsing them.
const DIGIT_VALUES: [u8; 256] = {
    let (mut values, mut byte) = ([u8::MAX; 256], 0_u8);
    while byte.is_ascii() {
        if let Some(value) = (byte as char).to_digit(16) {
            values[byte as usize] = value as u8;
        }
        byte += 1;
    }
    values
};

/// A SHA-256 digest, written `sha256:<hex>`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest([u8; 32]);

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self(Sha256::digest(bytes).into())
    }

    pub fn of_reader(mut reader: impl io::Read) -> io::Result<Self> {
        let (mut hasher, mut buffer) = (Hasher::default(), vec![0; 256 << 10]);
        loop {
            match reader.read(&mut buffer)? {
                0 => return Ok(hasher.finish()),
                length => hasher.update(&buffer[..length]),
            }
        }
    }

    pub fn as_bytes(&self) -> &[u8; 32] {
        &self.0
    }

    pub fn from_hex(hex: &str) -> Option<Self> {
        let (pairs, _) = <&[u8; 64]>::try_from(hex.as_bytes()).ok()?.as_chunks::<2>();
        let (mut bytes, mut seen) = ([0; 32], 0);
        for (byte, pair) in bytes.iter_mut().zip(pairs) {
            let [high, low] = pair.map(|digit| DIGIT_VALUES[usize::from(digit)]);
            (*byte, seen) = (high << 4 | low, seen | high | low);
        }
        (seen < 16).then_some(Self(bytes))
    }

    /// The bare digits, as used in file names.
    pub fn hex(&self) -> String {
        self.digits(&mut [0; 64]).to_owned()
    }

    fn digits<'a>(&self, buffer: &'a mut [u8; 64]) -> &'a str {
        let written = hex::encode_to_slice(self.0, buffer).ok();
        written.and_then(|()| str::from_utf8(buffer).ok()).unwrap_or_default()
    }

    /// Its first eight bytes, as a big-endian number.
    pub fn prefix(&self) -> u64 {
        self.0[..8].iter().fold(0, |number, byte| number << 8 | u64::from(*byte))
    }

    /// Enough digits to tell digests apart in a message.
    pub fn short(&self) -> String {
        hex::encode(&self.0[..6])
    }
}

/// Computes a [`Digest`] incrementally.
#[derive(Default)]
pub struct Hasher(Sha256);

impl Hasher {
    pub fn update(&mut self, piece: &[u8]) {
        self.0.update(piece);
    }

    pub fn finish(self) -> Digest {
        Digest(self.0.finalize().into())
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sha256:{}", self.digits(&mut [0; 64]))
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Digest {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        text.trim()
            .split_once(':')
            .filter(|(algorithm, _)| algorithm.eq_ignore_ascii_case("sha256"))
            .and_then(|(_, hex)| Self::from_hex(hex))
            .ok_or_else(|| ParseError::new(text, "a digest", "write `sha256:` and 64 hex digits"))
    }
}

serde_as_text!(Digest);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_64_hex_digits_of_either_case_are_a_digest() {
        let (digest, hex) = (Digest::of(b""), Digest::of(b"").hex());
        assert!(hex.starts_with("e3b0c442") && digest.to_string() == format!("sha256:{hex}"));
        assert_eq!(Digest::from_hex(&hex.to_uppercase()), Some(digest));
        for start in ["", "0", "000", "0g", "/0", "0:", "é"] {
            assert_eq!(Digest::from_hex(&format!("{start}{}", &hex[2..])), None, "{start}");
        }
    }
}
