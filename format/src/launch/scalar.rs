//! The numbers that kernels take, and their bytes.

use std::fmt;

use half::{bf16, f16};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scalar {
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    F16,
    Bf16,
    F32,
    F64,
    Bool,
}

/// A number from a manifest, or an element read from a buffer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    Integer(i128),
    Float(f64),
}

impl Number {
    pub fn as_f64(self) -> f64 {
        match self {
            Self::Integer(integer) => integer as f64,
            Self::Float(float) => float,
        }
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Integer(integer) => integer.fmt(f),
            // The shorter form, where it loses nothing.
            Self::Float(float) if f64::from(*float as f32) == *float => {
                write!(f, "{:?}", *float as f32)
            }
            Self::Float(float) => write!(f, "{float:?}"),
        }
    }
}

impl Scalar {
    pub(crate) const ALL: [Self; 13] = [
        Self::I8,
        Self::I16,
        Self::I32,
        Self::I64,
        Self::U8,
        Self::U16,
        Self::U32,
        Self::U64,
        Self::F16,
        Self::Bf16,
        Self::F32,
        Self::F64,
        Self::Bool,
    ];

    /// Also accepts C's and Triton's type names.
    pub fn named(name: &str) -> Option<Self> {
        let name = match name {
            "int" => "i32",
            "unsigned" | "uint" => "u32",
            "half" | "fp16" => "f16",
            "float" | "fp32" => "f32",
            "double" | "fp64" => "f64",
            name => name,
        };
        Self::ALL.into_iter().find(|scalar| scalar.to_string() == name)
    }

    pub fn size(self) -> usize {
        match self {
            Self::I8 | Self::U8 | Self::Bool => 1,
            Self::I16 | Self::U16 | Self::F16 | Self::Bf16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
        }
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::Bf16 | Self::F32 | Self::F64)
    }

    pub(crate) fn is_signed(self) -> bool {
        matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    /// Little-endian bytes and then zeros, or `None` if an integer type cannot hold the number.
    pub fn encode(self, number: Number) -> Option<[u8; 8]> {
        let float = number.as_f64();
        let bits = match (self, number) {
            (Self::F16, _) => f16::from_f64(float).to_bits().into(),
            (Self::Bf16, _) => bf16::from_f64(float).to_bits().into(),
            (Self::F32, _) => (float as f32).to_bits().into(),
            (Self::F64, _) => float.to_bits(),
            (Self::Bool, Number::Integer(2..)) | (_, Number::Float(_)) => return None,
            (_, Number::Integer(integer)) => integer as u64 & (u64::MAX >> (64 - 8 * self.size())),
        };
        Some(bits.to_le_bytes()).filter(|bytes| self.is_float() || self.decode(bytes) == number)
    }

    /// Reads one element from the start of `bytes`.
    pub fn decode(self, bytes: &[u8]) -> Number {
        let mut wide = [0; 8];
        wide.iter_mut().zip(bytes).take(self.size()).for_each(|(to, from)| *to = *from);
        let (bits, unused) = (u64::from_le_bytes(wide), 64 - 8 * self.size());
        match self {
            Self::F16 => Number::Float(f16::from_bits(bits as u16).to_f64()),
            Self::Bf16 => Number::Float(bf16::from_bits(bits as u16).to_f64()),
            Self::F32 => Number::Float(f32::from_bits(bits as u32).into()),
            Self::F64 => Number::Float(f64::from_bits(bits)),
            _ if self.is_signed() => Number::Integer(((bits << unused) as i64 >> unused).into()),
            _ => Number::Integer(bits.into()),
        }
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_round_trip_or_are_refused() {
        for scalar in Scalar::ALL {
            assert_eq!(scalar.decode(&scalar.encode(Number::Integer(1)).unwrap()).as_f64(), 1.0);
        }
        assert_eq!(
            Scalar::I16.decode(&Scalar::I16.encode(Number::Integer(-2)).unwrap()),
            Number::Integer(-2)
        );
        assert_eq!(Scalar::U8.encode(Number::Integer(256)), None);
        assert_eq!(Scalar::Bool.encode(Number::Integer(2)), None);
        assert_eq!(Scalar::U32.encode(Number::Integer(-1)), None);
        assert_eq!(Scalar::I32.encode(Number::Float(1.5)), None);
    }
}
