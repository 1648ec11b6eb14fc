//! `kernel[grid, block](*arguments)`.

#![expect(unsafe_code)]

use std::collections::BTreeMap;
use std::ptr;
use std::sync::{Mutex, PoisonError};

use kpm_format::launch::{Argument, Type};
use kpm_runtime::internal::facts_of;
use kpm_runtime::{ErrorKind, Launch};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyTuple};

use crate::arguments::{Arguments, Problem};
use crate::fork::{self, Owned};
use crate::memory::Gpu;
use crate::package::{Module, Package, api_of};
use crate::{detached, raise};

#[pyclass(frozen, subclass)]
pub(crate) struct Kernel {
    kernel: Owned<kpm_runtime::Kernel>,
    package: Py<Package>,
    /// The same kernel on each GPU that it has been given tensors of.
    on_gpus: Mutex<Vec<(Gpu, Owned<kpm_runtime::Kernel>)>>,
}

#[derive(IntoPyObject)]
struct KernelFacts {
    symbol: String,
    arguments: Option<Vec<String>>,
    hidden_arguments: Vec<String>,
    block: Option<(u32, u32, u32)>,
    dynamic_shared_bytes: u32,
    cluster: Option<(u32, u32, u32)>,
    grid_multiplier: (u32, u32, u32),
    is_cooperative: bool,
    assumptions: Vec<String>,
    constants: BTreeMap<String, String>,
}

/// An argument, or a field of one, that is no struct.
#[derive(IntoPyObject)]
struct Field {
    path: Vec<String>,
    /// As a PyTorch schema has it, if one can.
    schema: Option<String>,
    is_written: bool,
}

#[pymethods]
impl Kernel {
    #[new]
    fn new(
        py: Python<'_>,
        package: Py<Package>,
        module: Py<Module>,
        name: String,
    ) -> PyResult<Self> {
        let kernel = detached(py, || module.get().0.handle.kernel(&name))?.into();
        Ok(Self { kernel, package, on_gpus: Mutex::default() })
    }

    fn _facts(&self, py: Python<'_>) -> PyResult<KernelFacts> {
        let kernel = &self.kernel.handle;
        detached(py, || {
            Ok(KernelFacts {
                symbol: kernel.symbol().into(),
                arguments: kernel.arguments(),
                hidden_arguments: kernel.hidden_arguments(),
                block: kernel.block().map(Into::into),
                dynamic_shared_bytes: kernel.dynamic_shared_bytes(),
                cluster: kernel.cluster().map(Into::into),
                grid_multiplier: kernel.grid_multiplier().into(),
                is_cooperative: kernel.is_cooperative(),
                assumptions: kernel.assumptions(),
                constants: kernel.constants().into_iter().collect(),
            })
        })
    }

    fn _fields(&self) -> Option<Vec<Field>> {
        Some(fields_of(facts_of(&self.kernel.handle).arguments.as_ref()?, &[]))
    }

    fn __getitem__(this: &Bound<'_, Self>, shape: &Bound<'_, PyAny>) -> PyResult<Launcher> {
        let launch = launch_of(shape).map_err(|why| raise(ErrorKind::InvalidArgument, why))?;
        Ok(Launcher { kernel: this.clone().unbind(), launch })
    }
}

impl Kernel {
    fn on(&self, py: Python<'_>, gpu: Gpu) -> PyResult<kpm_runtime::Kernel> {
        let known = || self.on_gpus.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, kernel)) = known().iter().find(|(other, _)| *other == gpu) {
            return Ok(kernel.handle.clone());
        }
        fork::check_driver(gpu.api)?;
        let (own, package) = (&self.kernel.handle, self.package.get());
        let load = || package.load(own.module().name(), Some(&gpu.to_string()))?.kernel(own.name());
        let kernel = detached(py, load)?;
        known().push((gpu, kernel.clone().into()));
        Ok(kernel)
    }
}

fn fields_of(arguments: &[Argument], parent: &[String]) -> Vec<Field> {
    let schema = |kind: &Type| match kind {
        Type::Number(kpm_format::launch::Scalar::Bool) => Some("bool"),
        Type::Number(scalar) => Some(if scalar.is_float() { "float" } else { "SymInt" }),
        _ => None,
    };
    let of_argument = |argument: &Argument| {
        let path = [parent, std::slice::from_ref(&argument.name)].concat();
        let schema = match &argument.kind {
            Type::Struct { fields, .. } => return fields_of(fields, &path),
            Type::Pointer(it) => Some(if it.is_optional { "Tensor?" } else { "Tensor" }.into()),
            Type::Array(element, _) => schema(element).map(|element| format!("{element}[]")),
            kind => schema(kind).map(String::from),
        };
        vec![Field { path, schema, is_written: argument.pointer().is_some_and(|it| it.is_written) }]
    };
    arguments.iter().flat_map(of_argument).collect()
}

/// A kernel with the shape of a launch. Calling it launches the kernel.
#[pyclass(frozen, module = "kpm")]
struct Launcher {
    kernel: Py<Kernel>,
    launch: Launch,
}

#[pymethods]
impl Launcher {
    #[pyo3(signature = (*positional, **keywords))]
    fn __call__<'py>(
        &self,
        positional: &Bound<'py, PyTuple>,
        keywords: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<()> {
        let (py, own) = (positional.py(), self.kernel.get());
        let refuse = |problem: Problem| problem.into_error(py, own.kernel.handle.name());
        let declared = facts_of(&own.kernel.handle).arguments.as_deref();
        let mut arguments = Arguments::read(declared, positional, keywords).map_err(refuse)?;
        let gpu = arguments.gpu().map_err(refuse)?;
        let on_gpu = gpu.map(|gpu| own.on(py, gpu)).transpose()?;
        let kernel = on_gpu.as_ref().unwrap_or(&own.kernel.handle);
        let api = api_of(kernel.module());
        fork::check_driver(api)?;
        let stream = gpu.map(|gpu| arguments.stream(gpu)).transpose()?.flatten();
        let launch = stream.iter().map(|address| ptr::with_exposed_provenance_mut(*address));
        let launch = launch.fold(self.launch, Launch::stream);
        // SAFETY: `arguments` holds the arrays until the launch has returned.
        let values = unsafe { arguments.values(api, stream) }.map_err(refuse)?;
        // SAFETY: the stream and the addresses are live on this device. The user vouches for the
        // lengths that are not declared.
        detached(py, || unsafe { kernel.launch(launch, values) })?;
        arguments.mark_written()
    }
}

fn launch_of(shape: &Bound<'_, PyAny>) -> Result<Launch, String> {
    let shape = shape.cast::<PyTuple>().ok().filter(|it| (2..=4).contains(&it.len())).ok_or(
        "a launch is written kernel[grid, block](...)\n\
         hint: a block of None is the one that the kernel declares",
    )?;
    let mut launch = Launch::grid([1; 3]);
    for (position, given) in shape.iter().enumerate() {
        launch = match position {
            0 => Launch::grid(extent("grid", &given, 0)?),
            _ if given.is_none() => launch,
            1 => launch.block(extent("block", &given, 1)?),
            2 => launch.dynamic_shared_bytes(count("shared memory", &given, 0)?),
            _ => launch.cluster(extent("cluster", &given, 1)?),
        };
    }
    Ok(launch)
}

fn extent(what: &str, given: &Bound<'_, PyAny>, least: u32) -> Result<[u32; 3], String> {
    if !given.is_instance_of::<PyTuple>() && !given.is_instance_of::<PyList>() {
        return Ok([count(what, given, least)?, 1, 1]);
    }
    let sizes: Vec<Bound<'_, PyAny>> = given.extract().unwrap_or_default();
    if !(1..=3).contains(&sizes.len()) {
        return Err(format!("the {what} has one to three sizes, and was given {}", sizes.len()));
    }
    let size = |axis: usize| sizes.get(axis).map_or(Ok(1), |size| count(what, size, least));
    Ok([size(0)?, size(1)?, size(2)?])
}

fn count(what: &str, given: &Bound<'_, PyAny>, least: u32) -> Result<u32, String> {
    let count = given.extract::<u32>().ok().filter(|count| *count >= least);
    count.ok_or_else(|| {
        format!("the {what} takes integers from {least} to 2**32 - 1, not {given:?}")
    })
}
