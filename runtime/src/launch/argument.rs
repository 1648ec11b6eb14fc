//! One argument, as a caller gives it.

use std::fmt;

use kpm_format::launch::{self, Scalar, Type};

use crate::driver::Value;

/// One argument of a launch, made with `into()` from a number, a `bool`, a slice that the kernel
/// reads, or a mutable slice that it writes. Slices are copied to a GPU and back.
pub struct Argument<'a>(pub(super) Given<'a>);

pub(super) enum Given<'a> {
    /// With the type of the number or of the buffer's elements, where the caller knows it.
    Value(Value<'a>, Option<Scalar>),
    Null,
    Fields(Vec<Argument<'a>>),
}

impl<'a> Argument<'a> {
    /// Memory that is on the CUDA or HIP device already. Its length cannot be checked.
    pub fn device_pointer(address: u64) -> Self {
        Self(Given::Value(Value::Pointer(address, None), None))
    }

    /// Like [`Self::device_pointer`], with a size in bytes, so that a declared length is checked.
    pub fn device_buffer(address: u64, size: usize) -> Self {
        Self(Given::Value(Value::Pointer(address, Some(size)), None))
    }

    /// Nothing, for a pointer that is declared optional.
    pub fn null() -> Self {
        Self(Given::Null)
    }

    /// A struct that is laid out already, or raw bytes such as a tensor map. They are copied.
    pub fn bytes(bytes: &[u8]) -> Self {
        Self(Given::Value(Value::Struct(bytes.to_vec(), Vec::new()), None))
    }

    /// A struct's fields or an array's elements, in order. kpm lays them out as declared.
    pub fn fields(fields: impl IntoIterator<Item = Self>) -> Self {
        Self(Given::Fields(fields.into_iter().collect()))
    }
}

impl fmt::Debug for Argument<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let value = match &self.0 {
            Given::Value(value, _) => value,
            Given::Null => return f.write_str("Argument(null)"),
            Given::Fields(fields) => return fields.fmt(f),
        };
        match value {
            Value::Scalar(kind, bytes) => write!(f, "Argument({}{kind})", kind.decode(bytes)),
            Value::Input(bytes) => write!(f, "Argument({} bytes to read)", bytes.len()),
            Value::Output(bytes) => write!(f, "Argument({} bytes to write)", bytes.len()),
            Value::Pointer(address, _) => write!(f, "Argument({address:#x} on the device)"),
            Value::Struct(bytes, _) => write!(f, "Argument({} bytes by value)", bytes.len()),
        }
    }
}

/// An argument from untyped bytes, as its declaration describes it.
pub fn argument_from_bytes<'a>(declared: &launch::Argument, bytes: &'a mut [u8]) -> Argument<'a> {
    match &declared.kind {
        Type::Number(kind) => number(*kind, bytes),
        Type::Pointer(pointer) if pointer.is_optional && bytes.is_empty() => Argument::null(),
        Type::Pointer(pointer) => argument_of(Value::Output(bytes), pointer.element),
        _ => Argument::bytes(bytes),
    }
}

/// An argument of any element type, including those that Rust lacks.
pub fn argument_of(value: Value<'_>, element: Scalar) -> Argument<'_> {
    Argument(Given::Value(value, Some(element)))
}

fn number(kind: Scalar, bytes: &[u8]) -> Argument<'static> {
    let padded = std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0));
    argument_of(Value::Scalar(kind, padded), kind)
}

impl From<bool> for Argument<'_> {
    fn from(flag: bool) -> Self {
        number(Scalar::Bool, &[flag.into()])
    }
}

macro_rules! arguments_from {
    ($($type:ty => $scalar:ident),+) => {$(
        impl From<$type> for Argument<'_> {
            fn from(value: $type) -> Self {
                number(Scalar::$scalar, &value.to_le_bytes())
            }
        }

        impl<'a> From<&'a [$type]> for Argument<'a> {
            fn from(slice: &'a [$type]) -> Self {
                argument_of(Value::Input(bytemuck::cast_slice(slice)), Scalar::$scalar)
            }
        }

        impl<'a> From<&'a mut [$type]> for Argument<'a> {
            fn from(slice: &'a mut [$type]) -> Self {
                argument_of(Value::Output(bytemuck::cast_slice_mut(slice)), Scalar::$scalar)
            }
        }
    )+};
}

arguments_from!(i8 => I8, i16 => I16, i32 => I32, i64 => I64);
arguments_from!(u8 => U8, u16 => U16, u32 => U32, u64 => U64);
arguments_from!(f32 => F32, f64 => F64);
