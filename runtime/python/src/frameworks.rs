//! What PyTorch and CuPy need beyond DLPack. Neither is ever imported from here.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyString, PyType};

use crate::memory::{Gpu, Memory};

#[derive(Clone)]
pub(crate) enum Framework<'py> {
    Torch(Bound<'py, PyAny>),
    Cupy(Bound<'py, PyAny>),
}

impl<'py> Framework<'py> {
    pub(crate) fn of(value: &Bound<'py, PyAny>) -> PyResult<Option<Self>> {
        static MODULES: PyOnceLock<Py<PyDict>> = PyOnceLock::new();
        let py = value.py();
        let modules = MODULES.import(py, "sys", "modules")?;
        let owner = |module: &Bound<'py, PyString>, class: &Bound<'py, PyString>| {
            let module = modules.get_item(module).ok()??;
            let class = module.getattr(class).ok()?.cast_into::<PyType>().ok()?;
            // Not `isinstance`, whose hooks take longer than a launch.
            // SAFETY: both objects are live.
            #[expect(unsafe_code)]
            let is_instance =
                unsafe { pyo3::ffi::PyObject_TypeCheck(value.as_ptr(), class.as_type_ptr()) };
            (is_instance != 0).then_some(module)
        };
        let torch = owner(intern!(py, "torch"), intern!(py, "Tensor")).map(Self::Torch);
        Ok(torch.or_else(|| owner(intern!(py, "cupy"), intern!(py, "ndarray")).map(Self::Cupy)))
    }

    /// The stream that it is queueing its work on.
    pub(crate) fn stream(&self, array: &Bound<'py, PyAny>, gpu: Gpu) -> PyResult<usize> {
        let py = array.py();
        match self {
            Self::Torch(torch) => {
                let core = torch.getattr(intern!(py, "_C"))?;
                core.call_method1(intern!(py, "_cuda_getCurrentRawStream"), (gpu.ordinal,))?
                    .extract()
            }
            Self::Cupy(cupy) => {
                let device = array.getattr("device")?;
                device.call_method0("__enter__")?;
                let stream =
                    cupy.getattr("cuda").and_then(|it| it.call_method0("get_current_stream"));
                device.call_method1("__exit__", (py.None(), py.None(), py.None()))?;
                stream?.getattr("ptr")?.extract()
            }
        }
    }
}

/// `Tensor.__dlpack__` refuses parameters, and tensors that are not on the current device.
pub(crate) fn torch_memory<'py>(
    torch: &Bound<'py, PyAny>,
    tensor: &Bound<'py, PyAny>,
) -> PyResult<Memory<'py>> {
    let py = torch.py();
    let core = torch.getattr(intern!(py, "_C"))?;
    Memory::of_capsule(core.call_method1(intern!(py, "_to_dlpack"), (tensor,))?)
}

pub(crate) fn needs_gradient(
    torch: &Bound<'_, PyAny>,
    tensor: &Bound<'_, PyAny>,
) -> PyResult<bool> {
    let py = torch.py();
    Ok(tensor.getattr(intern!(py, "requires_grad"))?.is_truthy()?
        && torch.call_method0(intern!(py, "is_grad_enabled"))?.is_truthy()?)
}

/// Lets autograd notice that a tensor which it saved has changed.
pub(crate) fn raise_version<'py>(
    torch: &Bound<'py, PyAny>,
    tensor: &Bound<'py, PyAny>,
) -> PyResult<()> {
    let py = torch.py();
    let graph = torch.getattr(intern!(py, "autograd"))?.getattr(intern!(py, "graph"))?;
    graph.call_method1(intern!(py, "increment_version"), (tensor,)).map(drop)
}
