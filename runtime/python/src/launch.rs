//! Launching on addresses that the Python layer has checked, and keeps alive.

#![expect(unsafe_code)]

use std::{ptr, slice};

use kpm_format::launch::{Number, Scalar};
use kpm_runtime::internal::{Value, argument_of};
use kpm_runtime::{ErrorKind, Launch};
use pyo3::prelude::*;
use pyo3::types::PyFloat;

use crate::{Owned, detached, raise};

#[pyclass(frozen)]
pub(crate) struct Kernel(pub(crate) Owned<kpm_runtime::Kernel>);

#[derive(IntoPyObject)]
struct KernelFacts {
    symbol: String,
    arguments: Option<Vec<String>>,
    hidden_arguments: Vec<String>,
    block: Option<(u32, u32, u32)>,
    dynamic_shared_bytes: u32,
}

#[pymethods]
impl Kernel {
    fn facts(&self) -> KernelFacts {
        let kernel = &self.0.handle;
        KernelFacts {
            symbol: kernel.symbol().into(),
            arguments: kernel.arguments(),
            hidden_arguments: kernel.hidden_arguments(),
            block: kernel.block().map(Into::into),
            dynamic_shared_bytes: kernel.dynamic_shared_bytes(),
        }
    }

    /// Each argument is how it is passed, its element type, its bits or address, and its size.
    fn launch(
        &self,
        py: Python<'_>,
        shape: ([u32; 3], Option<[u32; 3]>, Option<u32>),
        stream: Option<usize>,
        arguments: Vec<(String, String, u64, usize)>,
    ) -> PyResult<()> {
        let argument = |(passing, element, word, size): (String, String, u64, usize)| {
            let element = scalar(&element)?;
            let start = match size {
                0 => ptr::dangling_mut(),
                _ => ptr::with_exposed_provenance_mut::<u8>(word as usize),
            };
            let value = match passing.as_str() {
                "value" => Value::Scalar(element, word.to_le_bytes()),
                // SAFETY: the Python layer holds this buffer until the launch returns.
                "input" => Value::Input(unsafe { slice::from_raw_parts(start, size) }),
                // SAFETY: as above, and it has checked that it is writable and overlaps no other.
                "output" => Value::Output(unsafe { slice::from_raw_parts_mut(start, size) }),
                _ => Value::Pointer(word),
            };
            Ok(argument_of(value, element))
        };
        let arguments: Vec<_> = arguments.into_iter().map(argument).collect::<PyResult<_>>()?;
        detached(py, || {
            let (grid, block, shared_bytes) = shape;
            let launch = Launch::grid(grid);
            let launch = block.map_or(launch, |block| launch.block(block));
            let launch = shared_bytes.map_or(launch, |bytes| launch.dynamic_shared_bytes(bytes));
            let stream = stream.map(ptr::with_exposed_provenance_mut);
            let launch = stream.map_or(launch, |stream| launch.stream(stream));
            // SAFETY: the stream and pointers are live on this device. The user vouches for sizes.
            unsafe { self.0.handle.launch(launch, arguments) }
        })
    }
}

fn scalar(name: &str) -> PyResult<Scalar> {
    Scalar::named(name)
        .ok_or_else(|| raise(ErrorKind::InvalidArgument, format!("no kernel takes {name}")))
}

/// The bits of a number in a type, or `None` if the type cannot hold it.
#[pyfunction]
pub(crate) fn encode(element: String, number: &Bound<'_, PyAny>) -> PyResult<Option<u64>> {
    let element = scalar(&element)?;
    let number = match element.is_float() || number.is_instance_of::<PyFloat>() {
        true => number.extract().map(Number::Float),
        false => number.extract().map(Number::Integer),
    };
    Ok(number.ok().and_then(|number| {
        let bytes = element.encode(number)?;
        let overflowed =
            number.as_f64().is_finite() && !element.decode(&bytes).as_f64().is_finite();
        (!overflowed).then(|| bytes.iter().rev().fold(0, |word, byte| word << 8 | u64::from(*byte)))
    }))
}
