//! `kpm._native`: the runtime as Python objects. The typed Python beside it is the public API.

#![cfg(feature = "extension")]

use std::path::PathBuf;

use kpm_format::api::Api;
use kpm_runtime::{ErrorKind, Project, internal};
use pyo3::prelude::*;

mod launch;

fn raise(kind: ErrorKind, message: String) -> PyErr {
    let class = match kind {
        ErrorKind::NotFound => "NotFoundError",
        ErrorKind::NotInstalled => "NotInstalledError",
        ErrorKind::NothingFits => "NothingFitsError",
        ErrorKind::Integrity => "IntegrityError",
        ErrorKind::InvalidArgument => "ArgumentError",
        ErrorKind::Driver => "DriverError",
        _ => "Error",
    };
    Python::attach(|py| {
        let made =
            py.import("kpm._errors").and_then(|errors| errors.call_method1(class, (message,)));
        made.map_or_else(|error| error, PyErr::from_value)
    })
}

/// Runs `work` with the GIL released.
fn detached<T: Send>(
    py: Python<'_>,
    work: impl Send + FnOnce() -> Result<T, kpm_runtime::Error>,
) -> PyResult<T> {
    py.detach(work).map_err(|error| raise(error.kind(), error.to_string()))
}

/// A shared handle that a forked child never frees, since that would call its parent's driver.
struct Owned<T: Clone> {
    handle: T,
    process: u32,
}

impl<T: Clone> From<T> for Owned<T> {
    fn from(handle: T) -> Self {
        Self { handle, process: std::process::id() }
    }
}

impl<T: Clone> Drop for Owned<T> {
    fn drop(&mut self) {
        if self.process != std::process::id() {
            std::mem::forget(self.handle.clone());
        }
    }
}

#[pyclass(frozen)]
struct Package {
    project: Project,
    package: Owned<kpm_runtime::Package>,
}

#[pymethods]
impl Package {
    #[new]
    fn new(py: Python<'_>, name: String, project: Option<PathBuf>) -> PyResult<Self> {
        detached(py, || {
            let project = project.map_or_else(Project::discover, Project::open)?;
            Ok(Self { package: project.package(&name)?.into(), project })
        })
    }

    fn identity(&self) -> (&str, &str) {
        (self.package.handle.name(), self.package.handle.version())
    }

    fn module(&self, py: Python<'_>, name: String, device: Option<String>) -> PyResult<Module> {
        let package = &self.package.handle;
        let module = detached(py, || match device {
            Some(device) => package.module_for(&name, &self.project.device(&device)?),
            None => package.module(&name),
        })?;
        Ok(Module(module.into()))
    }

    fn modules(&self, py: Python<'_>, device: Option<String>) -> PyResult<Vec<&str>> {
        let package = &self.package.handle;
        detached(py, || match device {
            Some(device) => package.modules_for(&self.project.device(&device)?),
            None => package.modules_for(&package.default_device()?),
        })
    }

    /// The module that holds a kernel.
    fn holder(&self, py: Python<'_>, name: String, device: Option<String>) -> PyResult<Module> {
        let package = &self.package.handle;
        let kernel = detached(py, || match device {
            Some(device) => package.kernel_for(&name, &self.project.device(&device)?),
            None => package.kernel(&name),
        })?;
        Ok(Module(kernel.module().clone().into()))
    }
}

#[pyclass(frozen)]
struct Module(Owned<kpm_runtime::Module>);

#[derive(IntoPyObject)]
struct ModuleFacts {
    name: String,
    kind: String,
    target: String,
    digest: String,
    is_ir: bool,
    api: Option<&'static str>,
    reason: String,
    kernels: Vec<String>,
}

#[pymethods]
impl Module {
    fn facts(&self) -> ModuleFacts {
        let module = &self.0.handle;
        ModuleFacts {
            name: module.name().into(),
            kind: module.kind().into(),
            target: module.target(),
            digest: module.digest(),
            is_ir: module.is_ir(),
            api: module.device().map(kpm_runtime::Device::api),
            reason: module.reason(),
            kernels: module.kernels().map(|kernel| kernel.name().into()).collect(),
        }
    }

    fn contents(&self) -> &[u8] {
        self.0.handle.bytes()
    }

    fn kernel(&self, py: Python<'_>, name: String) -> PyResult<launch::Kernel> {
        Ok(launch::Kernel(detached(py, || self.0.handle.kernel(&name))?.into()))
    }
}

/// The GPU APIs whose drivers this process has started.
#[pyfunction]
fn started_apis() -> Vec<&'static str> {
    let started = Api::ALL.into_iter().filter(|api| *api != Api::Cpu && internal::is_started(*api));
    started.map(|api| api.as_str()).collect()
}

#[pyfunction]
fn set_python_path(folders: Vec<PathBuf>) {
    internal::set_python_path(folders);
}

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<Package>()?;
    module.add_class::<Module>()?;
    module.add_class::<launch::Kernel>()?;
    module.add_function(wrap_pyfunction!(set_python_path, module)?)?;
    module.add_function(wrap_pyfunction!(started_apis, module)?)?;
    module.add_function(wrap_pyfunction!(launch::encode, module)?)
}
