//! An array's memory, through the buffer protocol or DLPack.

#![expect(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::{fmt, slice};

use kpm_format::api::Api;
use kpm_format::launch::Scalar;
use pyo3::exceptions::{PyBufferError, PyTypeError};
use pyo3::ffi::{self, PyObject};
use pyo3::prelude::*;
use pyo3::types::PyDict;

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Gpu {
    pub(crate) api: Api,
    pub(crate) ordinal: i32,
}

impl Gpu {
    /// Pinned memory is the host's, and managed memory is the GPU's.
    pub(crate) fn of_dlpack(kind: i32, ordinal: i32) -> PyResult<Option<Self>> {
        match kind {
            1 | 3 | 11 => Ok(None),
            2 | 13 => Ok(Some(Self { api: Api::Cuda, ordinal })),
            10 => Ok(Some(Self { api: Api::Hip, ordinal })),
            _ => Err(PyTypeError::new_err(format!("kpm cannot use DLPack device type {kind}"))),
        }
    }
}

impl fmt::Display for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.api.as_str(), self.ordinal)
    }
}

pub(crate) struct Memory<'py> {
    pub(crate) address: usize,
    pub(crate) size: usize,
    /// The error names a type that no kernel takes.
    pub(crate) element: Result<Scalar, String>,
    pub(crate) gpu: Option<Gpu>,
    pub(crate) is_contiguous: bool,
    pub(crate) is_writable: bool,
    pub(crate) is_zero_dimensional: bool,
    /// One of these keeps the address valid.
    _view: Option<View>,
    _capsule: Option<Bound<'py, PyAny>>,
}

/// `Py_buffer`. Python 3.10 has it and these functions, but its stable ABI does not list them.
#[repr(C)]
struct Buffer {
    address: *mut c_void,
    owner: *mut PyObject,
    size: isize,
    item_size: isize,
    is_read_only: c_int,
    dimensions: c_int,
    format: *const c_char,
    rest: [*mut c_void; 4],
}

unsafe extern "C" {
    fn PyObject_CheckBuffer(value: *mut PyObject) -> c_int;
    fn PyObject_GetBuffer(value: *mut PyObject, buffer: *mut Buffer, flags: c_int) -> c_int;
    fn PyBuffer_IsContiguous(buffer: *const Buffer, order: c_char) -> c_int;
    fn PyBuffer_Release(buffer: *mut Buffer);
}

/// `PyBUF_RECORDS_RO`
const WITH_FORMAT_AND_STRIDES: c_int = 0x1c;

/// In a box, since a buffer may point into itself.
struct View(Box<Buffer>);

impl Drop for View {
    fn drop(&mut self) {
        // SAFETY: it was filled once, and a `Memory<'py>` exists only while the GIL is held.
        unsafe { PyBuffer_Release(&mut *self.0) }
    }
}

/// `DLTensor`
#[repr(C)]
struct Tensor {
    data: usize,
    device: [i32; 2],
    dimensions: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

/// `DLManagedTensorVersioned`
#[repr(C)]
struct VersionedTensor {
    version: [u32; 2],
    manager: [usize; 2],
    flags: u64,
    tensor: Tensor,
}

/// DLPack's flags: writes to a copy would be lost.
const READ_ONLY_OR_COPIED: u64 = 0b11;

pub(crate) fn has_buffer(value: &Bound<'_, PyAny>) -> bool {
    // SAFETY: the object is live.
    unsafe { PyObject_CheckBuffer(value.as_ptr()) != 0 }
}

impl<'py> Memory<'py> {
    pub(crate) fn of_buffer(value: &Bound<'py, PyAny>) -> PyResult<Self> {
        let mut buffer = Box::new(MaybeUninit::<Buffer>::zeroed());
        // SAFETY: a call that succeeds fills the buffer, whose format is null or a C string.
        let (view, format, is_contiguous) = unsafe {
            if PyObject_GetBuffer(value.as_ptr(), buffer.as_mut_ptr(), WITH_FORMAT_AND_STRIDES) != 0
            {
                return Err(PyErr::fetch(value.py()));
            }
            let view = View(buffer.assume_init());
            let format = if view.0.format.is_null() { c"B" } else { CStr::from_ptr(view.0.format) };
            let is_contiguous = PyBuffer_IsContiguous(&*view.0, b'C' as c_char) != 0;
            (view, format, is_contiguous)
        };
        let kind = match format.to_bytes() {
            [letter] | [b'@' | b'=' | b'<', letter] => match letter {
                b'b' | b'h' | b'i' | b'l' | b'q' | b'n' => Some(0),
                b'B' | b'H' | b'I' | b'L' | b'Q' | b'N' => Some(1),
                b'e' | b'f' | b'd' => Some(2),
                b'?' => Some(6),
                _ => None,
            },
            _ => None,
        };
        let element = kind.and_then(|code| scalar(code, view.0.item_size as usize * 8));
        Ok(Self {
            address: view.0.address.expose_provenance(),
            size: view.0.size as usize,
            element: element
                .ok_or_else(|| format!("the buffer format `{}`", format.to_string_lossy())),
            gpu: None,
            is_contiguous,
            is_writable: view.0.is_read_only == 0,
            is_zero_dimensional: view.0.dimensions == 0,
            _view: Some(view),
            _capsule: None,
        })
    }

    pub(crate) fn of_dlpack(value: &Bound<'py, PyAny>, stream: Option<usize>) -> PyResult<Self> {
        let options = PyDict::new(value.py());
        stream.map(|stream| options.set_item("stream", stream)).transpose()?;
        options.set_item("max_version", (1, 0))?;
        let export = || value.call_method("__dlpack__", (), Some(&options));
        Self::of_capsule(match export() {
            Err(error) if error.is_instance_of::<PyTypeError>(value.py()) => {
                options.del_item("max_version").and_then(|()| export())?
            }
            capsule => capsule?,
        })
    }

    /// The capsule is left unconsumed, so dropping it releases the tensor.
    pub(crate) fn of_capsule(capsule: Bound<'py, PyAny>) -> PyResult<Self> {
        // SAFETY: DLPack says what a capsule of each name holds, and the capsule outlives its use.
        let (tensor, flags, shape, strides) = unsafe {
            let named = |name: &CStr| {
                let is_valid = ffi::PyCapsule_IsValid(capsule.as_ptr(), name.as_ptr()) != 0;
                is_valid.then(|| ffi::PyCapsule_GetPointer(capsule.as_ptr(), name.as_ptr()))
            };
            let (tensor, flags) = match (named(c"dltensor"), named(c"dltensor_versioned")) {
                (Some(tensor), _) => (&*tensor.cast::<Tensor>(), 0),
                (_, Some(versioned)) if *versioned.cast::<u32>() == 1 => {
                    let versioned = &*versioned.cast::<VersionedTensor>();
                    (&versioned.tensor, versioned.flags)
                }
                _ => return Err(PyBufferError::new_err("it is no tensor of DLPack 1")),
            };
            let list = |start: *const i64| match start.is_null() {
                true => &[][..],
                false => slice::from_raw_parts(start, tensor.dimensions as usize),
            };
            (tensor, flags, list(tensor.shape), list(tensor.strides))
        };
        let (mut count, mut is_contiguous) = (1_i64, true);
        for (axis, extent) in shape.iter().enumerate().rev() {
            is_contiguous &= *extent == 1 || strides.get(axis).is_none_or(|it| *it == count);
            count = count.saturating_mul(*extent);
        }
        let bits = usize::from(tensor.bits) * usize::from(tensor.lanes);
        let element = scalar(tensor.code, bits).filter(|_| tensor.lanes == 1 || bits == 8);
        Ok(Self {
            address: tensor.data.wrapping_add(tensor.byte_offset as usize),
            size: (count as usize).saturating_mul(bits / 8),
            element: element.ok_or_else(|| format!("DLPack type {}", tensor.code)),
            gpu: Gpu::of_dlpack(tensor.device[0], tensor.device[1])?,
            is_contiguous: is_contiguous || count == 0,
            is_writable: flags & READ_ONLY_OR_COPIED == 0,
            is_zero_dimensional: shape.is_empty(),
            _view: None,
            _capsule: Some(capsule),
        })
    }

    /// A copy of the bytes, if they are contiguous on the host.
    pub(crate) fn to_vec(&self) -> Option<Vec<u8>> {
        let start = std::ptr::with_exposed_provenance(self.address);
        (self.gpu.is_none() && self.is_contiguous && self.address != 0)
            // SAFETY: the owner keeps this many bytes alive.
            .then(|| unsafe { slice::from_raw_parts(start, self.size) }.to_vec())
    }
}

/// By DLPack's type codes. Kernels take floats of 8 bits and fewer as bytes.
fn scalar(code: u8, bits: usize) -> Option<Scalar> {
    Some(match (code, bits) {
        (0, 8) => Scalar::I8,
        (0, 16) => Scalar::I16,
        (0, 32) => Scalar::I32,
        (0, 64) => Scalar::I64,
        (1 | 7..=17, 8) => Scalar::U8,
        (1, 16) => Scalar::U16,
        (1, 32) => Scalar::U32,
        (1, 64) => Scalar::U64,
        (2, 16) => Scalar::F16,
        (2, 32) => Scalar::F32,
        (2, 64) => Scalar::F64,
        (4, 16) => Scalar::Bf16,
        (6, 8) => Scalar::Bool,
        _ => return None,
    })
}
