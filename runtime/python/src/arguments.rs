//! From Python's values to the runtime's arguments.

#![expect(unsafe_code)]

use std::collections::BTreeSet;
use std::{ptr, slice};

use kpm_format::api::Api;
use kpm_format::launch::{self, Number, Pointer, Scalar, Type};
use kpm_format::text;
use kpm_runtime::internal::{Value, argument_of};
use kpm_runtime::{Argument, ErrorKind};
use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyList, PyTuple};

use crate::frameworks::{self, Framework};
use crate::memory::{Gpu, Memory, has_buffer};
use crate::raise;

/// Why a launch is refused, and the exception behind it.
pub(crate) struct Problem(String, Option<PyErr>);

type Result<T> = std::result::Result<T, Problem>;

fn refuse<T>(text: impl Into<String>) -> Result<T> {
    Err(Problem(text.into(), None))
}

impl Problem {
    fn given(value: &Bound<'_, PyAny>, error: PyErr) -> Self {
        Self(format!("was given {}: {}", type_name(value), error.value(value.py())), Some(error))
    }

    fn of(self, declared: Option<&[launch::Argument]>, position: usize) -> Self {
        match declared {
            Some(declared) => Self(format!("`{}` {}", declared[position], self.0), self.1),
            None => Self(format!("argument {} {}", position + 1, self.0), self.1),
        }
    }

    pub(crate) fn into_error(self, py: Python<'_>, kernel: &str) -> PyErr {
        match self {
            Self(_, Some(interrupt)) if !interrupt.is_instance_of::<PyException>(py) => interrupt,
            Self(text, cause) => {
                let message = format!("cannot launch `{kernel}`\n  {text}");
                let error = raise(ErrorKind::InvalidArgument, message);
                error.set_cause(py, cause);
                error
            }
        }
    }
}

enum Given {
    Ready(Argument<'static>),
    /// The next of the arrays.
    Array,
    Fields(Vec<Given>),
}

struct Array<'k, 'py> {
    value: Bound<'py, PyAny>,
    declared: Option<&'k Pointer>,
    /// Of the argument that it is, or is in.
    position: usize,
    framework: Option<Framework<'py>>,
    gpu: Option<Gpu>,
    /// DLPack gives it only once the stream is known.
    memory: Option<Memory<'py>>,
}

pub(crate) struct Arguments<'k, 'py> {
    declared: Option<&'k [launch::Argument]>,
    given: Vec<Given>,
    arrays: Vec<Array<'k, 'py>>,
}

impl<'k, 'py> Arguments<'k, 'py> {
    pub(crate) fn read(
        declared: Option<&'k [launch::Argument]>,
        positional: &Bound<'py, PyTuple>,
        keywords: Option<&Bound<'py, PyDict>>,
    ) -> Result<Self> {
        let mut all = Self { declared, given: Vec::new(), arrays: Vec::new() };
        let rest = match declared {
            Some(declared) => by_name(declared, positional.len(), keywords, positional.py())?,
            None if keywords.is_some_and(|it| !it.is_empty()) => {
                return refuse("it declares no names for its arguments");
            }
            None => Vec::new(),
        };
        all.given.reserve(positional.len() + rest.len());
        for (position, value) in positional.iter().chain(rest).enumerate() {
            let given = all.read_one(declared.map(|it| &it[position].kind), value);
            all.given.push(given.map_err(|problem| problem.of(declared, position))?);
        }
        Ok(all)
    }

    fn read_one(&mut self, declared: Option<&'k Type>, value: Bound<'py, PyAny>) -> Result<Given> {
        let members = match declared {
            _ if value.is_none() => return Ok(Given::Ready(Argument::null())),
            Some(Type::Number(kind)) => return number(*kind, &value).map(Given::Ready),
            Some(Type::Pointer(pointer)) => return self.read_array(Some(pointer), value),
            None => match undeclared(&value)? {
                Some(argument) => return Ok(Given::Ready(argument)),
                None => return self.read_array(None, value),
            },
            Some(kind) if has_buffer(&value) && !matches!(kind, Type::Array(..)) => {
                let memory = Memory::of_buffer(&value).map_err(|it| Problem::given(&value, it))?;
                let Some(bytes) = memory.to_vec() else { return refuse(NOT_CONTIGUOUS) };
                return Ok(Given::Ready(Argument::bytes(&bytes)));
            }
            Some(kind) => kind.members().into_iter().zip(members_of(kind, &value)?),
        };
        let fields = members.map(|((_, kind), value)| self.read_one(Some(kind), value));
        fields.collect::<Result<_>>().map(Given::Fields)
    }

    fn read_array(
        &mut self,
        declared: Option<&'k Pointer>,
        value: Bound<'py, PyAny>,
    ) -> Result<Given> {
        let failed = |error| match is_number(&value) {
            true => Problem("was given a number".into(), None),
            false => Problem::given(&value, error),
        };
        let framework = Framework::of(&value).map_err(failed)?;
        let has_dlpack = || value.hasattr("__dlpack__").unwrap_or(false);
        let memory = match &framework {
            Some(Framework::Torch(torch)) => {
                if frameworks::needs_gradient(torch, &value).map_err(failed)? {
                    return refuse(NEEDS_GRADIENT);
                }
                Some(frameworks::torch_memory(torch, &value).map_err(failed)?)
            }
            Some(Framework::Cupy(_)) => None,
            None => match Memory::of_buffer(&value) {
                Ok(memory) if memory.is_zero_dimensional && is_number(&value) => {
                    return refuse("was given a number");
                }
                Err(_) if has_dlpack() => None,
                memory => Some(memory.map_err(failed)?),
            },
        };
        let gpu = match &memory {
            Some(memory) => memory.gpu,
            None => (value.call_method0("__dlpack_device__"))
                .and_then(|device| device.extract())
                .and_then(|(kind, ordinal)| Gpu::of_dlpack(kind, ordinal))
                .map_err(failed)?,
        };
        let position = self.given.len();
        self.arrays.push(Array { value, declared, position, framework, gpu, memory });
        Ok(Given::Array)
    }

    /// The GPU that holds the arrays, or `None` if they are on the host.
    pub(crate) fn gpu(&self) -> Result<Option<Gpu>> {
        let first = self.arrays.first().and_then(|array| array.gpu);
        if self.arrays.iter().all(|array| array.gpu == first) {
            return Ok(first);
        }
        let name = |array: &Array| array.gpu.map_or("the host".into(), |gpu| gpu.to_string());
        let places = Vec::from_iter(self.arrays.iter().map(name).collect::<BTreeSet<_>>());
        refuse(format!(
            "its arrays are on {}\nhint: move them all to one device",
            places.join(" and ")
        ))
    }

    /// The stream that the arrays' framework is using, if it says. PyTorch's comes first.
    pub(crate) fn stream(&self, gpu: Gpu) -> PyResult<Option<usize>> {
        let known = self.arrays.iter().filter_map(|it| Some((it.framework.as_ref()?, &it.value)));
        let first = known.min_by_key(|(framework, _)| matches!(framework, Framework::Cupy(_)));
        first.map(|(framework, array)| framework.stream(array, gpu)).transpose()
    }

    /// # Safety
    /// The result borrows the arrays' memory, so it must not outlive `self`.
    pub(crate) unsafe fn values(
        &mut self,
        api: Api,
        stream: Option<usize>,
    ) -> Result<Vec<Argument<'static>>> {
        let (mut buffers, mut copies) = (Vec::with_capacity(self.arrays.len()), Vec::new());
        for array in &mut self.arrays {
            let is_copied = array.gpu.is_none() && api != Api::Cpu;
            let checked = array.check(is_copied, stream);
            let (address, size, element) =
                checked.map_err(|it| it.of(self.declared, array.position))?;
            if !is_copied {
                buffers.push(argument_of(Value::Pointer(address as u64, Some(size)), element));
                continue;
            }
            let (end, is_written) = (address + size, array.is_written());
            let clashes = |other: &(usize, usize, bool)| {
                address.max(other.0) < end.min(other.1) && (is_written || other.2)
            };
            if copies.iter().any(clashes) {
                return refuse(OVERLAP);
            }
            copies.push((address, end, is_written));
            let start = match size {
                0 => ptr::dangling_mut(),
                _ => ptr::with_exposed_provenance_mut::<u8>(address),
            };
            // SAFETY: `self` holds the memory. One that is written is writable and overlaps none.
            let value = unsafe {
                match is_written {
                    true => Value::Output(slice::from_raw_parts_mut(start, size)),
                    false => Value::Input(slice::from_raw_parts(start, size)),
                }
            };
            buffers.push(argument_of(value, element));
        }
        Ok(fill(std::mem::take(&mut self.given), &mut buffers.into_iter()))
    }

    pub(crate) fn mark_written(&self) -> PyResult<()> {
        self.arrays.iter().try_for_each(|array| match &array.framework {
            Some(Framework::Torch(torch)) if array.is_written() => {
                frameworks::raise_version(torch, &array.value)
            }
            _ => Ok(()),
        })
    }
}

const NOT_CONTIGUOUS: &str = "was given an array that is not contiguous in row-major order";
const OVERLAP: &str =
    "an array that it writes overlaps another, and each is copied to the device apart";
const NEEDS_GRADIENT: &str = "was given a tensor that requires gradients, and autograd cannot see \
    a launch\nhint: give the kernel a backward with `kpm.torch.op`, or use `torch.no_grad()`";

impl Array<'_, '_> {
    fn is_written(&self) -> bool {
        let is_writable = || self.memory.as_ref().is_some_and(|memory| memory.is_writable);
        self.declared.map_or_else(is_writable, |pointer| pointer.is_written)
    }

    /// Gives its address, its size and its elements' type.
    fn check(&mut self, is_copied: bool, stream: Option<usize>) -> Result<(usize, usize, Scalar)> {
        let memory = match &mut self.memory {
            Some(memory) => memory,
            empty => {
                // DLPack calls CUDA's default stream 1, and HIP's 0.
                let stream =
                    self.gpu.map(|gpu| stream.unwrap_or(0).max((gpu.api == Api::Cuda).into()));
                let memory = Memory::of_dlpack(&self.value, stream);
                empty.insert(memory.map_err(|error| Problem::given(&self.value, error))?)
            }
        };
        let (Memory { address, size, .. }, wanted) = (&*memory, self.declared.map(|it| it.element));
        match &memory.element {
            Err(name) => refuse(format!("was given an array of {name}")),
            // Python has a 16-bit float, so integers in its place are a mistake.
            Ok(Scalar::U16) if wanted == Some(Scalar::F16) => refuse("was given an array of u16"),
            _ if !memory.is_contiguous => refuse(NOT_CONTIGUOUS),
            _ if *address == 0 && *size > 0 => refuse("was given an array that has no memory"),
            Ok(element) if !is_copied && *size > 0 && !address.is_multiple_of(element.size()) => {
                refuse("was given an array that is not aligned for its type")
            }
            _ if !memory.is_writable && self.declared.is_some_and(|it| it.is_written) => {
                refuse("is written to, and was given a read-only array")
            }
            Ok(element) => Ok((*address, *size, *element)),
        }
    }
}

fn fill(
    given: Vec<Given>,
    buffers: &mut impl Iterator<Item = Argument<'static>>,
) -> Vec<Argument<'static>> {
    let complete = |given| match given {
        Given::Ready(argument) => argument,
        Given::Array => buffers.next().unwrap_or_else(Argument::null),
        Given::Fields(fields) => Argument::fields(fill(fields, buffers)),
    };
    given.into_iter().map(complete).collect()
}

/// The values after the first `skipped`, from their names. An optional pointer may be left out.
fn by_name<'py>(
    declared: &[launch::Argument],
    skipped: usize,
    named: Option<&Bound<'py, PyDict>>,
    py: Python<'py>,
) -> Result<Vec<Bound<'py, PyAny>>> {
    let wrong = |what: String| refuse(format!("it takes ({}), and {what}", text::join(declared)));
    let Some(rest) = declared.get(skipped..) else { return wrong(format!("got {skipped} values")) };
    for name in named.into_iter().flatten().map(|(name, _)| name.to_string()) {
        match declared.iter().position(|argument| argument.name == name) {
            None => return wrong(format!("has no `{}`", text::excerpt(&name))),
            Some(position) if position < skipped => return wrong(format!("got `{name}` twice")),
            Some(_) => {}
        }
    }
    let mut values = Vec::with_capacity(rest.len());
    for argument in rest {
        match named.and_then(|named| named.get_item(&argument.name).ok()?) {
            Some(value) => values.push(value),
            None if argument.pointer().is_some_and(|it| it.is_optional) => {
                values.push(py.None().into_bound(py));
            }
            None => return wrong(format!("got no `{}`", argument.name)),
        }
    }
    Ok(values)
}

/// From a dict, a sequence, or an object with attributes such as a dataclass.
fn members_of<'py>(kind: &Type, value: &Bound<'py, PyAny>) -> Result<Vec<Bound<'py, PyAny>>> {
    let is_sequence = value.is_instance_of::<PyTuple>() || value.is_instance_of::<PyList>();
    let members: PyResult<Vec<_>> = match (kind, value.cast::<PyDict>()) {
        (Type::Bytes { .. }, _) => return refuse(format!("was given {}", type_name(value))),
        (Type::Struct { fields, .. }, Ok(named)) => {
            let members = by_name(fields, 0, Some(named), value.py());
            return members.map_err(|it| Problem(format!("does not fit its dict: {}", it.0), None));
        }
        (Type::Struct { fields, .. }, _)
            if !is_sequence || value.hasattr("_fields").unwrap_or(false) =>
        {
            fields.iter().map(|field| value.getattr(&field.name)).collect()
        }
        _ => value.try_iter().and_then(|items| items.take(kind.size() + 1).collect()),
    };
    match members.map_err(|error| Problem::given(value, error))? {
        members if members.len() == kind.members().len() => Ok(members),
        members => refuse(format!("was given {}", text::count(members.len(), "value"))),
    }
}

fn number(kind: Scalar, value: &Bound<'_, PyAny>) -> Result<Argument<'static>> {
    let is_float = value.is_instance_of::<PyFloat>();
    let number = if is_float || value.is_instance_of::<PyInt>() || is_a(value, "Real") {
        match kind.is_float() || is_float {
            true => value.extract().map(Number::Float).ok(),
            false => (value.extract::<i64>().map(i128::from))
                .or_else(|_| value.extract::<u64>().map(i128::from))
                .map(Number::Integer)
                .ok(),
        }
    } else if let (Scalar::Bool, Ok(flag)) = (kind, value.extract::<bool>()) {
        Some(Number::Integer(flag.into()))
    } else if !is_number(value)
        && (has_buffer(value) || value.hasattr("__dlpack__").unwrap_or(false))
    {
        return refuse("was given an array");
    } else {
        None
    };
    let fitting = number.and_then(|number| {
        let is_as_finite = |bytes: &[u8; 8]| {
            kind.decode(bytes).as_f64().is_finite() || !number.as_f64().is_finite()
        };
        kind.encode(number).filter(is_as_finite)
    });
    match fitting {
        Some(bytes) => Ok(argument_of(Value::Scalar(kind, bytes), kind)),
        None => refuse(format!("cannot hold {value:?}")),
    }
}

/// With no declaration, only a value that carries its own type will do. `None` for an array.
fn undeclared(value: &Bound<'_, PyAny>) -> Result<Option<Argument<'static>>> {
    if let Ok(flag) = value.cast::<PyBool>() {
        return Ok(Some(flag.is_true().into()));
    }
    let memory = Memory::of_buffer(value).ok().filter(|memory| memory.is_zero_dimensional);
    let is_number = is_number(value) || value.extract::<bool>().is_ok();
    match memory.and_then(|memory| Some((memory.to_vec()?, memory.element.clone()))) {
        Some((bytes, Ok(kind))) if is_number => {
            let padded = std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0));
            Ok(Some(argument_of(Value::Scalar(kind, padded), kind)))
        }
        _ if is_number => refuse("has no declared type\nhint: give one, as in numpy.int32(7)"),
        Some((bytes, Err(_))) => Ok(Some(Argument::bytes(&bytes))),
        _ => Ok(None),
    }
}

fn is_number(value: &Bound<'_, PyAny>) -> bool {
    is_a(value, "Number")
}

fn is_a(value: &Bound<'_, PyAny>, class: &str) -> bool {
    let class = value.py().import("numbers").and_then(|numbers| numbers.getattr(class));
    class.and_then(|class| value.is_instance(&class)).unwrap_or(false)
}

fn type_name(value: &Bound<'_, PyAny>) -> String {
    value.get_type().name().map(|name| name.to_string()).unwrap_or_default()
}
