//! What a caller gives to a launch, and checking it against what the kernel declares.

use std::ffi::c_void;
use std::{fmt, ptr};

use kpm_format::api::Api;
use kpm_format::kernel::Kernel;
use kpm_format::launch::{self, LaunchFacts, Passing, Scalar};
use kpm_format::{Error, Result, text};

use crate::driver::{Call, Value};

/// The shape of one launch. What it leaves out comes from the kernel's declaration.
#[derive(Clone, Copy, Debug)]
#[must_use = "each setter returns a new `Launch`, and leaves the old one as it was"]
pub struct Launch {
    grid: [u32; 3],
    block: Option<[u32; 3]>,
    dynamic_shared_bytes: Option<u32>,
    /// Its address, which keeps a launch `Send` and `Sync`.
    stream: Option<usize>,
}

impl Launch {
    /// A launch of this many blocks. A CPU kernel is called once, whatever the grid.
    pub fn grid(grid: [u32; 3]) -> Self {
        Self { grid, block: None, dynamic_shared_bytes: None, stream: None }
    }

    /// Sets the threads in each block.
    pub fn block(self, block: [u32; 3]) -> Self {
        Self { block: Some(block), ..self }
    }

    /// Sets the dynamic shared memory of each block.
    pub fn dynamic_shared_bytes(self, bytes: u32) -> Self {
        Self { dynamic_shared_bytes: Some(bytes), ..self }
    }

    /// Queues the kernel on a CUDA or HIP stream. Unless an argument is a slice, the launch then
    /// returns without waiting.
    pub fn stream(self, stream: *mut c_void) -> Self {
        Self { stream: Some(stream.expose_provenance()), ..self }
    }
}

/// One argument of a launch, made with `into()` from a number, a slice that the kernel reads, or
/// a mutable slice that it writes. Slices are copied to a GPU and back.
pub struct Argument<'a> {
    value: Value<'a>,
    /// What a buffer holds, where the caller knows.
    element: Option<Scalar>,
}

impl Argument<'_> {
    /// Memory that is on the CUDA or HIP device already.
    pub fn device_pointer(address: u64) -> Self {
        Self { value: Value::Pointer(address), element: None }
    }
}

impl fmt::Debug for Argument<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.value {
            Value::Scalar(kind, bytes) => write!(f, "Argument({}{kind})", kind.decode(bytes)),
            Value::Input(bytes) => write!(f, "Argument({} bytes to read)", bytes.len()),
            Value::Output(bytes) => write!(f, "Argument({} bytes to write)", bytes.len()),
            Value::Pointer(address) => write!(f, "Argument({address:#x} on the device)"),
        }
    }
}

/// An argument from untyped bytes, as its declaration describes it.
pub fn argument_from_bytes<'a>(declared: &launch::Argument, bytes: &'a mut [u8]) -> Argument<'a> {
    let value = match declared.passing {
        Passing::Value => scalar(declared.element, bytes),
        Passing::Input => Value::Input(bytes),
        Passing::Output => Value::Output(bytes),
    };
    argument_of(value, declared.element)
}

/// An argument of any element type, including those that Rust lacks.
pub fn argument_of(value: Value<'_>, element: Scalar) -> Argument<'_> {
    Argument { value, element: Some(element) }
}

fn scalar(kind: Scalar, bytes: &[u8]) -> Value<'static> {
    Value::Scalar(kind, std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0)))
}

macro_rules! arguments_from {
    ($($type:ty => $scalar:ident),+) => {$(
        impl From<$type> for Argument<'_> {
            fn from(number: $type) -> Self {
                argument_of(scalar(Scalar::$scalar, &number.to_le_bytes()), Scalar::$scalar)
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

/// Checks a launch against everything that is known of the kernel, and adds its hidden arguments.
pub fn bind<'k, 'a>(
    kernel: &'k Kernel,
    api: Api,
    launch: Launch,
    given: Vec<Argument<'a>>,
) -> Result<Call<'k, 'a>> {
    let invalid = |problem: String| {
        let message = format!("cannot launch `{}`\n{problem}", kernel.name);
        Error::usage(message)
    };
    let arguments = all_values(&kernel.launch, given).map_err(invalid)?;
    check_sizes(kernel, &arguments).map_err(invalid)?;
    let declared_shared_bytes = kernel.launch.dynamic_shared_bytes;
    Ok(Call {
        kernel,
        grid: launch.grid,
        block: block_size(kernel, api, launch).map_err(invalid)?,
        dynamic_shared_bytes: launch.dynamic_shared_bytes.unwrap_or(declared_shared_bytes),
        stream: launch.stream.map(ptr::with_exposed_provenance_mut),
        arguments,
    })
}

/// The given arguments as the kernel declares them, then its hidden ones.
fn all_values<'a>(facts: &LaunchFacts, given: Vec<Argument<'a>>) -> Result<Vec<Value<'a>>, String> {
    let mut values: Vec<_> = match &facts.arguments {
        Some(declared) if declared.len() != given.len() => {
            let count = text::count(declared.len(), "argument");
            let (declared, given) = (text::join(declared), given.len());
            return Err(format!("it takes {count} ({declared}), and got {given}"));
        }
        Some(declared) => {
            let pairs = declared.iter().zip(given);
            pairs.map(|(declared, given)| conform(declared, given)).collect::<Result<_, _>>()?
        }
        None => given.into_iter().map(|argument| argument.value).collect(),
    };
    values.extend(facts.hidden_arguments.iter().map(|hidden| match hidden.passing {
        Passing::Value => scalar(hidden.element, &[]),
        Passing::Input | Passing::Output => Value::Pointer(0),
    }));
    Ok(values)
}

/// Checks the arguments against the parameters that the binary itself records.
fn check_sizes(kernel: &Kernel, arguments: &[Value<'_>]) -> Result<(), String> {
    let Some(parameters) = &kernel.parameters else { return Ok(()) };
    let expected = parameters.iter().map(|parameter| parameter.size as usize);
    let given = arguments.iter().map(|value| match value {
        Value::Scalar(kind, _) => kind.size(),
        _ => size_of::<u64>(),
    });
    if expected.clone().eq(given.clone()) {
        return Ok(());
    }
    let (expected, given) = (text::join(expected), text::join(given));
    Err(format!("its parameters have {expected} bytes, and the arguments have {given}"))
}

fn conform<'a>(declared: &launch::Argument, given: Argument<'a>) -> Result<Value<'a>, String> {
    // Rust has no 16-bit floats, so their bits are passed as `u16`.
    let as_bits = matches!(declared.element, Scalar::F16 | Scalar::Bf16)
        && given.element == Some(Scalar::U16);
    if let Some(element) = given.element.filter(|element| *element != declared.element && !as_bits)
    {
        return Err(format!("`{declared}` was given {element}"));
    }
    match (declared.passing, given.value) {
        (Passing::Value, Value::Scalar(_, bytes)) => Ok(Value::Scalar(declared.element, bytes)),
        (Passing::Value, _) => Err(format!("`{declared}` was given a buffer")),
        (_, Value::Scalar(..)) => Err(format!("`{declared}` was given a number")),
        (Passing::Output, Value::Input(_)) => {
            Err(format!("`{declared}` is written to, and was given a read-only buffer"))
        }
        (Passing::Input, Value::Output(buffer)) => Ok(Value::Input(buffer)),
        (_, buffer) => Ok(buffer),
    }
}

fn block_size(kernel: &Kernel, api: Api, launch: Launch) -> Result<[u32; 3], String> {
    if api == Api::Cpu {
        return Ok([1; 3]);
    }
    let block = launch
        .block
        .or(kernel.launch.block)
        .or(kernel.required_block)
        .ok_or("it declares no block size, and none was given")?;
    let threads = block.iter().map(|size| u128::from(*size)).product::<u128>();
    match (kernel.required_block, kernel.max_threads) {
        _ if threads == 0 || launch.grid.contains(&0) => {
            Err("the grid and the block must have no size of zero".into())
        }
        (Some(required), _) if required != block => {
            Err(format!("it requires the block {required:?}, and was given {block:?}"))
        }
        (_, Some(max)) if threads > max.into() => {
            Err(format!("it takes at most {max} threads in a block, and was given {threads}"))
        }
        _ => Ok(block),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(arguments: Vec<Argument>) -> String {
        let mut kernel = Kernel { name: "scale".into(), ..Kernel::default() };
        kernel.launch.arguments =
            Some(["a: f32", "y: *f32"].map(|text| text.parse().unwrap()).into());
        let error = bind(&kernel, Api::Cuda, Launch::grid([1; 3]), arguments).err().unwrap();
        error.to_string().replace("cannot launch `scale`\n", "")
    }

    #[test]
    fn arguments_are_checked_before_any_driver_sees_them() {
        let mut y = [0f32; 4];
        assert_eq!(refusal(vec![1f32.into()]), "it takes 2 arguments (a: f32, y: *f32), and got 1");
        assert_eq!(refusal(vec![1f64.into(), (&mut y[..]).into()]), "`a: f32` was given f64");
        assert_eq!(
            refusal(vec![1f32.into(), y[..].into()]),
            "`y: *f32` is written to, and was given a read-only buffer"
        );
        assert_eq!(
            refusal(vec![1f32.into(), (&mut y[..]).into()]),
            "it declares no block size, and none was given"
        );
    }
}
