//! A kernel's declared arguments, and where a C compiler puts their fields.

use std::fmt;
use std::str::FromStr;

use super::tokens::{self, Result, Tokens};
use super::{Expression, Scalar};
use crate::{ParseError, text};

/// The most that CUDA passes to a kernel.
pub(super) const MAX_SIZE: usize = 32_764;
const MAX_ALIGN: u32 = 4096;
const MAX_DIMENSIONS: usize = 4;
/// On every supported device.
const POINTER_BYTES: usize = 8;

/// Written `NAME: TYPE`. A struct's fields are written the same way.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Argument {
    pub name: String,
    pub kind: Type,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Type {
    /// `f32`
    Number(Scalar),
    /// `*const f32[m * k]?`
    Pointer(Pointer),
    /// `i32[3]`
    Array(Box<Self>, u32),
    /// `{x: f32, y: f32} align(8)`
    Struct { fields: Vec<Argument>, align: u32 },
    /// `bytes[128] align(64)`
    Bytes { size: u32, align: u32 },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pointer {
    pub element: Scalar,
    pub is_written: bool,
    /// The fewest elements that the buffer may have.
    pub length: Option<Expression>,
    /// Whether it may be null.
    pub is_optional: bool,
}

impl Type {
    pub fn size(&self) -> usize {
        let end = match self {
            Self::Number(scalar) => scalar.size(),
            Self::Pointer(_) => POINTER_BYTES,
            Self::Array(element, count) => element.size().saturating_mul(*count as usize),
            Self::Struct { .. } => self.members().last().map_or(0, |(at, last)| at + last.size()),
            Self::Bytes { size, .. } => *size as usize,
        };
        end.next_multiple_of(self.align())
    }

    pub fn align(&self) -> usize {
        match self {
            Self::Number(scalar) => scalar.size(),
            Self::Pointer(_) => POINTER_BYTES,
            Self::Array(element, _) => element.align(),
            Self::Struct { fields, align } => {
                fields.iter().map(|field| field.kind.align()).fold(*align as usize, usize::max)
            }
            Self::Bytes { align, .. } => *align as usize,
        }
    }

    /// A struct's fields or an array's elements, each with its offset.
    pub fn members(&self) -> Vec<(usize, &Self)> {
        match self {
            Self::Array(element, count) => {
                let size = element.size();
                (0..*count as usize).map(|index| (index * size, &**element)).collect()
            }
            Self::Struct { fields, .. } => {
                let mut end = 0_usize;
                let place = |kind| {
                    let offset = end.next_multiple_of(Self::align(kind));
                    end = offset + Self::size(kind);
                    (offset, kind)
                };
                fields.iter().map(|field| &field.kind).map(place).collect()
            }
            _ => Vec::new(),
        }
    }

    /// The numbers, pointers and raw bytes that it is made of, each with its offset.
    pub fn leaves(&self) -> Vec<(usize, &Self)> {
        if !matches!(self, Self::Array(..) | Self::Struct { .. }) {
            return vec![(0, self)];
        }
        let of_member = |(start, member)| {
            Self::leaves(member).into_iter().map(move |(offset, leaf)| (start + offset, leaf))
        };
        self.members().into_iter().flat_map(of_member).collect()
    }

    /// A field by its name, or an element by its index.
    pub(super) fn member(&self, name: &str) -> Option<(usize, &Self)> {
        match self {
            Self::Struct { fields, .. } => {
                let index = fields.iter().position(|field| field.name == name)?;
                self.members().get(index).copied()
            }
            Self::Array(element, count) => {
                let index = name.parse::<u32>().ok().filter(|index| index < count)?;
                Some((index as usize * element.size(), element))
            }
            _ => None,
        }
    }

    /// The pointers that are written in it. An array's count once.
    pub(super) fn pointers(&self) -> Vec<&Pointer> {
        match self {
            Self::Pointer(pointer) => vec![pointer],
            Self::Array(element, _) => element.pointers(),
            Self::Struct { fields, .. } => {
                fields.iter().flat_map(|it| it.kind.pointers()).collect()
            }
            _ => Vec::new(),
        }
    }

    fn read(tokens: &mut Tokens<'_>) -> Result<Self> {
        if tokens.eat("*") {
            return Pointer::read(tokens).map(Self::Pointer);
        }
        let element = if tokens.eat("{") {
            let fields = tokens.nested(read_fields, "}")?;
            Self::Struct { fields, align: read_align(tokens)? }
        } else if tokens.keyword("bytes") {
            tokens.expect("[")?;
            let (size, align) = (tokens.nested(Tokens::count, "]")?, read_align(tokens)?);
            if !size.is_multiple_of(align) {
                return Err(format!("{size} bytes are not a multiple of the alignment"));
            }
            Self::Bytes { size, align }
        } else {
            Self::Number(read_scalar(tokens)?)
        };
        let mut counts = Vec::new();
        while counts.len() < MAX_DIMENSIONS && tokens.eat("[") {
            let hint = |why| format!("{why}; a buffer is a pointer, like `*f32[n]`");
            counts.push(tokens.nested(Tokens::count, "]").map_err(hint)?);
        }
        let array = |element: Self, count| Self::Array(element.into(), count).within_limit();
        counts.into_iter().rev().try_fold(element.within_limit()?, array)
    }

    fn within_limit(self) -> Result<Self> {
        match self.size() {
            ..=MAX_SIZE => Ok(self),
            size => Err(format!("it has {size} bytes, and a kernel takes at most {MAX_SIZE}")),
        }
    }
}

impl Pointer {
    fn read(tokens: &mut Tokens<'_>) -> Result<Self> {
        let is_written = tokens.keyword("mut") || !tokens.keyword("const");
        let element = read_scalar(tokens)?;
        let length = tokens.eat("[").then(|| tokens.nested(Expression::read, "]")).transpose()?;
        Ok(Self { element, is_written, length, is_optional: tokens.eat("?") })
    }
}

fn read_scalar(tokens: &mut Tokens<'_>) -> Result<Scalar> {
    Scalar::named(&tokens.word().to_ascii_lowercase())
        .ok_or_else(|| format!("the types are {}", text::join(Scalar::ALL)))
}

fn read_fields(tokens: &mut Tokens<'_>) -> Result<Vec<Argument>> {
    let mut fields = vec![Argument::read(tokens)?];
    while tokens.eat(",") {
        let field = Argument::read(tokens)?;
        if fields.iter().any(|other| other.name == field.name) {
            return Err(format!("it has two fields named `{}`", field.name));
        }
        fields.push(field);
    }
    Ok(fields)
}

fn read_align(tokens: &mut Tokens<'_>) -> Result<u32> {
    if !tokens.keyword("align") {
        return Ok(1);
    }
    tokens.expect("(")?;
    Some(tokens.nested(Tokens::count, ")")?)
        .filter(|align| align.is_power_of_two() && *align <= MAX_ALIGN)
        .ok_or_else(|| format!("an alignment is a power of two, up to {MAX_ALIGN}"))
}

impl Argument {
    fn read(tokens: &mut Tokens<'_>) -> Result<Self> {
        let name = tokens.word();
        if name.is_empty() || name.contains('.') || !tokens.eat(":") {
            return Err("write it like `n: i32`, `x: *const f32[n]` or `y: *f32`".into());
        }
        Ok(Self { name: name.into(), kind: Type::read(tokens)? })
    }

    /// Its size in a kernel's parameters.
    pub fn size(&self) -> usize {
        self.kind.size()
    }

    pub fn pointer(&self) -> Option<&Pointer> {
        if let Type::Pointer(pointer) = &self.kind { Some(pointer) } else { None }
    }
}

impl FromStr for Argument {
    type Err = ParseError;

    fn from_str(text: &str) -> std::result::Result<Self, ParseError> {
        tokens::parse(text, "an argument", Self::read)
    }
}

impl fmt::Display for Argument {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.name, self.kind)
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let aligned = |align: u32| if align > 1 { format!(" align({align})") } else { "".into() };
        match self {
            Self::Number(scalar) => scalar.fmt(f),
            Self::Pointer(Pointer { element, is_written, length, is_optional }) => {
                write!(f, "*{}{element}", if *is_written { "" } else { "const " })?;
                length.iter().try_for_each(|length| write!(f, "[{length}]"))?;
                f.write_str(if *is_optional { "?" } else { "" })
            }
            Self::Array(..) => {
                let (mut element, mut counts) = (self, String::new());
                while let Self::Array(inner, count) = element {
                    (element, counts) = (inner, format!("{counts}[{count}]"));
                }
                write!(f, "{element}{counts}")
            }
            Self::Struct { fields, align } => {
                write!(f, "{{{}}}{}", text::join(fields), aligned(*align))
            }
            Self::Bytes { size, align } => write!(f, "bytes[{size}]{}", aligned(*align)),
        }
    }
}

serde_as_text!(Argument);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arguments_have_one_canonical_spelling() {
        for (typed, canonical) in [
            ("n:int", "n: i32"),
            ("x : * const FP16", "x: *const f16"),
            ("y: *mut float [ M*(k+1) ] ?", "y: *f32[M * (k + 1)]?"),
            ("p:{a:Bool,b:int[2][3]}ALIGN(16)", "p: {a: bool, b: i32[2][3]} align(16)"),
            ("map: bytes[128]align(64)", "map: bytes[128] align(64)"),
        ] {
            assert_eq!(typed.parse::<Argument>().unwrap().to_string(), canonical);
        }
    }

    #[test]
    fn mistakes_and_giants_are_refused() {
        let deep = format!("{}i8{}", "a: {".repeat(2000), "}".repeat(2000));
        for text in [
            "float *y",
            "x: f32[n]",
            "p: {}",
            "p: {a: i8, a: i8}",
            "p: bytes[12] align(8)",
            "p: {a: i8} align(3)",
            "p: f64[4294967295][4294967295][4294967295]",
            &deep,
        ] {
            assert!(text.parse::<Argument>().is_err(), "{text}");
        }
    }

    #[test]
    fn fields_lie_where_c_puts_them() {
        let text = "p: {a: bool, b: f64, c: i16[3], d: {e: i8} align(16), f: *f32}";
        let kind = text.parse::<Argument>().unwrap().kind;
        let offsets: Vec<_> = kind.leaves().iter().map(|(offset, _)| *offset).collect();
        assert_eq!((offsets, kind.size()), (vec![0, 8, 16, 18, 20, 32, 48], 64));
    }
}
