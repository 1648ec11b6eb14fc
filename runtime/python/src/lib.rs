//! `kpm._native`: the runtime as Python objects. The typed Python beside it is the public API.
//!
//! A launch stays in Rust from `kernel[...]` on. That makes it fast, and leaves `torch.compile` no
//! Python of ours to trace.

#![cfg(feature = "extension")]

use kpm_runtime::ErrorKind;
use pyo3::prelude::*;

mod arguments;
mod fork;
mod frameworks;
mod kernel;
mod memory;
mod package;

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
    let outcome = py.detach(|| {
        let _inside = fork::Inside::enter();
        work()
    });
    outcome.map_err(|error| raise(error.kind(), error.to_string()))
}

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<package::Project>()?;
    module.add_class::<package::Package>()?;
    module.add_class::<package::Module>()?;
    module.add_class::<kernel::Kernel>()?;
    module.add_function(wrap_pyfunction!(package::set_python_path, module)?)?;
    module.add_function(wrap_pyfunction!(package::nearest_project, module)?)?;
    module.add_function(wrap_pyfunction!(fork::before_fork, module)?)?;
    module.add_function(wrap_pyfunction!(fork::after_fork_in_parent, module)?)?;
    module.add_function(wrap_pyfunction!(fork::after_fork_in_child, module)?)
}
