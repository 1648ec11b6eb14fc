//! Projects, packages and modules.

use std::path::PathBuf;

use kpm_format::api::Api;
use kpm_runtime::{Device, internal};
use pyo3::prelude::*;

use crate::detached;
use crate::fork::{self, Owned};

#[pyclass(frozen)]
pub(crate) struct Project(kpm_runtime::Project);

#[pymethods]
impl Project {
    #[new]
    fn new(py: Python<'_>, path: Option<PathBuf>) -> PyResult<Self> {
        use kpm_runtime::Project;
        detached(py, || path.map_or_else(Project::discover, Project::open)).map(Self)
    }

    fn packages(&self) -> Vec<&str> {
        self.0.packages().collect()
    }

    fn triton_packages(&self) -> Vec<String> {
        internal::triton_packages(&self.0)
    }

    fn package(&self, py: Python<'_>, name: String) -> PyResult<Package> {
        let package = detached(py, || self.0.package(&name))?.into();
        Ok(Package { project: self.0.clone(), package })
    }
}

#[pyclass(frozen)]
pub(crate) struct Package {
    project: kpm_runtime::Project,
    package: Owned<kpm_runtime::Package>,
}

impl Package {
    pub(crate) fn load(
        &self,
        name: &str,
        device: Option<&str>,
    ) -> Result<kpm_runtime::Module, kpm_runtime::Error> {
        match device {
            Some(device) => self.package.handle.module_for(name, &self.project.device(device)?),
            None => self.package.handle.module(name),
        }
    }

    fn device(&self, text: Option<String>) -> Result<Device, kpm_runtime::Error> {
        text.map_or_else(|| self.package.handle.default_device(), |it| self.project.device(&it))
    }
}

#[pymethods]
impl Package {
    fn identity(&self) -> (&str, &str) {
        (self.package.handle.name(), self.package.handle.version())
    }

    fn module(&self, py: Python<'_>, name: String, device: Option<String>) -> PyResult<Module> {
        Ok(Module(detached(py, || self.load(&name, device.as_deref()))?.into()))
    }

    fn modules(&self, py: Python<'_>, device: Option<String>) -> PyResult<Vec<&str>> {
        detached(py, || self.package.handle.modules_for(&self.device(device)?))
    }

    fn files(&self) -> Vec<&str> {
        self.package.handle.files().collect()
    }

    /// The module that holds a kernel, and the kernel's name there.
    fn holder(
        &self,
        py: Python<'_>,
        name: String,
        device: Option<String>,
    ) -> PyResult<(Module, String)> {
        let kernel = detached(py, || self.package.handle.kernel_for(&name, &self.device(device)?))?;
        Ok((Module(kernel.module().clone().into()), kernel.name().into()))
    }

    fn triton_binary(&self, py: Python<'_>, module: String, target: String) -> PyResult<Vec<u8>> {
        detached(py, || internal::triton_binary(&self.package.handle, &module, &target))
    }
}

#[pyclass(frozen)]
pub(crate) struct Module(pub(crate) Owned<kpm_runtime::Module>);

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

pub(crate) fn api_of(module: &kpm_runtime::Module) -> Api {
    module.device().map_or(Api::Cpu, internal::api_of)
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
            api: module.device().map(Device::api),
            reason: module.reason(),
            kernels: module.kernels().map(|kernel| kernel.name().into()).collect(),
        }
    }

    fn contents(&self) -> &[u8] {
        self.0.handle.bytes()
    }

    fn check_driver(&self) -> PyResult<()> {
        fork::check_driver(api_of(&self.0.handle))
    }
}

#[pyfunction]
pub(crate) fn nearest_project(folder: PathBuf) -> Option<PathBuf> {
    internal::nearest_project(&folder).ok()
}

#[pyfunction]
pub(crate) fn set_python_path(folders: Vec<PathBuf>) {
    internal::set_python_path(folders);
}
