//! Launch facts that no binary holds. The author declares them, and `pack` checks them against
//! whatever the binary does say.

use std::fmt;
use std::str::FromStr;

use half::{bf16, f16};
use serde::{Deserialize, Serialize};

use crate::document::is_default;
use crate::{ParseError, text};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "StoredFacts")]
pub struct LaunchFacts {
    /// What a caller passes, in order.
    #[serde(skip_serializing_if = "is_default")]
    pub arguments: Option<Vec<Argument>>,
    /// Arguments that follow those, and are passed as zero or null.
    #[serde(skip_serializing_if = "is_default")]
    pub hidden_arguments: Vec<Argument>,
    /// The block size to use when the caller gives none.
    #[serde(skip_serializing_if = "is_default")]
    pub block: Option<[u32; 3]>,
    #[serde(skip_serializing_if = "is_default")]
    pub dynamic_shared_bytes: u32,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct StoredFacts {
    arguments: Option<Vec<String>>,
    hidden_arguments: Vec<String>,
    block: Option<[u32; 3]>,
    dynamic_shared_bytes: u32,
}

/// If a newer kpm wrote an unknown type, all arguments count as undeclared and the module loads.
impl From<StoredFacts> for LaunchFacts {
    fn from(stored: StoredFacts) -> Self {
        let StoredFacts { arguments, hidden_arguments, block, dynamic_shared_bytes } = stored;
        let parse = |list: Vec<String>| -> Result<Vec<Argument>, _> {
            list.iter().map(|argument| argument.parse()).collect()
        };
        let (arguments, hidden_arguments) =
            match (arguments.map(parse).transpose(), parse(hidden_arguments)) {
                (Ok(arguments), Ok(hidden)) => (arguments, hidden),
                _ => (None, Vec::new()),
            };
        Self { arguments, hidden_arguments, block, dynamic_shared_bytes }
    }
}

/// Written `n: i32`, `x: *const f32` or `y: *f32`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Argument {
    pub name: String,
    pub element: Scalar,
    pub passing: Passing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Passing {
    Value,
    /// A buffer that the kernel only reads.
    Input,
    /// A buffer that the kernel may write.
    Output,
}

impl Argument {
    /// Its size in a kernel's parameters. Pointers have 64 bits on every supported device.
    pub fn size(&self) -> usize {
        if self.passing == Passing::Value { self.element.size() } else { 8 }
    }
}

impl FromStr for Argument {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let invalid = |why: &str| ParseError::new(text, "an argument", why);
        let is_name =
            |name: &str| !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || c == '_');
        let (name, kind) = text
            .split_once(':')
            .filter(|(name, _)| is_name(name.trim()))
            .ok_or_else(|| invalid("write it like `n: i32`, `x: *const f32` or `y: *f32`"))?;
        let kind = kind.trim().to_ascii_lowercase();
        let (passing, element) = match kind.strip_prefix('*').map(str::trim) {
            None => (Passing::Value, kind.as_str()),
            Some(rest) => match rest.strip_prefix("const ") {
                Some(element) => (Passing::Input, element),
                None => (Passing::Output, rest.strip_prefix("mut ").unwrap_or(rest)),
            },
        };
        let element = Scalar::named(element.trim())
            .ok_or_else(|| invalid(&format!("the types are {}", text::join(Scalar::ALL))))?;
        Ok(Self { name: name.trim().to_owned(), element, passing })
    }
}

impl fmt::Display for Argument {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pointer = match self.passing {
            Passing::Value => "",
            Passing::Input => "*const ",
            Passing::Output => "*",
        };
        write!(f, "{}: {pointer}{}", self.name, self.element)
    }
}

serde_as_text!(Argument);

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
    pub(crate) const ALL: [Self; 12] = [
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
            Self::I8 | Self::U8 => 1,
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

    /// Little-endian bytes, or `None` if an integer type cannot hold the number.
    pub fn encode(self, number: Number) -> Option<Vec<u8>> {
        let float = number.as_f64();
        match (self, number) {
            (Self::F16, _) => Some(f16::from_f64(float).to_le_bytes().into()),
            (Self::Bf16, _) => Some(bf16::from_f64(float).to_le_bytes().into()),
            (Self::F32, _) => Some((float as f32).to_le_bytes().into()),
            (Self::F64, _) => Some(float.to_le_bytes().into()),
            (_, Number::Integer(integer)) => Some(integer.to_le_bytes()[..self.size()].to_vec())
                .filter(|bytes| self.decode(bytes) == number),
            (_, Number::Float(_)) => None,
        }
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
    fn arguments_have_one_canonical_spelling() {
        for (typed, canonical) in [
            ("n:int", "n: i32"),
            ("x : * const FP16", "x: *const f16"),
            ("y: *mut float", "y: *f32"),
        ] {
            assert_eq!(typed.parse::<Argument>().unwrap().to_string(), canonical);
        }
        assert!("float *y".parse::<Argument>().is_err());
    }

    #[test]
    fn numbers_round_trip_or_are_refused() {
        for scalar in Scalar::ALL {
            assert_eq!(
                scalar.decode(&scalar.encode(Number::Integer(100)).unwrap()).as_f64(),
                100.0
            );
        }
        assert_eq!(
            Scalar::I16.decode(&Scalar::I16.encode(Number::Integer(-2)).unwrap()),
            Number::Integer(-2)
        );
        assert_eq!(Scalar::U8.encode(Number::Integer(256)), None);
        assert_eq!(Scalar::U32.encode(Number::Integer(-1)), None);
        assert_eq!(Scalar::I32.encode(Number::Float(1.5)), None);
    }
}
