//! Handles and text, on their way from C and back.

use std::ffi::{CStr, CString, c_char};
use std::mem::MaybeUninit;
use std::ptr;

use crate::status::{Failure, c_string, guard, kpm_status};

pub(crate) fn required<T>(value: Option<T>, name: &str) -> Result<T, Failure> {
    value.ok_or_else(|| Failure::invalid(format!("`{name}` is NULL")))
}

/// Gives the caller a new handle, or NULL.
pub(crate) fn create<T>(
    out: Option<&mut MaybeUninit<*mut T>>,
    make: impl FnOnce() -> Result<T, Failure>,
) -> kpm_status {
    guard(|| {
        let out = required(out, "out")?.write(ptr::null_mut());
        *out = Box::into_raw(Box::new(make()?));
        Ok(())
    })
}

pub(crate) fn free<T>(handle: Option<Box<T>>) {
    guard(|| {
        drop(handle);
        Ok(())
    });
}

/// # Safety
/// `pointer` is NULL, or text with a NUL that lasts for `'a`.
pub(crate) unsafe fn borrowed<'a>(pointer: *const c_char) -> Option<&'a CStr> {
    // SAFETY: the caller's promise.
    (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) })
}

pub(crate) fn utf8<'a>(text: Option<&'a CStr>, name: &str) -> Result<&'a str, Failure> {
    required(text, name)?.to_str().map_err(|_| Failure::invalid(format!("`{name}` is not UTF-8")))
}

/// # Safety
/// `data` is NULL, or points to `count` elements that do not change for `'a`.
pub(crate) unsafe fn slice<'a, T>(
    data: *const T,
    count: usize,
    name: &str,
) -> Result<&'a [T], Failure> {
    // SAFETY: the caller's promise, and `checked` verified the rest.
    Ok(unsafe { &*checked(data, count, name)? })
}

/// Checks all that can be checked of an array. An empty one may be NULL.
pub(crate) fn checked<T>(data: *const T, count: usize, name: &str) -> Result<*mut [T], Failure> {
    let problem = match count {
        0 => return Ok(ptr::slice_from_raw_parts_mut(ptr::dangling_mut(), 0)),
        _ if data.is_null() => "is NULL",
        _ if !data.is_aligned() => "is not aligned for its type",
        _ if std::alloc::Layout::array::<T>(count).is_err() => "is larger than memory",
        _ => return Ok(ptr::slice_from_raw_parts_mut(data.cast_mut(), count)),
    };
    Err(Failure::invalid(format!("`{name}` {problem}")))
}

/// Owns what a handle's facts point to. Moving it moves none of that.
#[derive(Default)]
pub(crate) struct Texts {
    texts: Vec<CString>,
    lists: Vec<Vec<*const c_char>>,
}

impl Texts {
    pub(crate) fn keep(&mut self, text: impl AsRef<str>) -> *const c_char {
        self.texts.push_mut(c_string(text.as_ref())).as_ptr()
    }

    pub(crate) fn keep_if_any(&mut self, text: Option<impl AsRef<str>>) -> *const c_char {
        text.map_or(ptr::null(), |text| self.keep(text))
    }

    /// A list that ends in NULL.
    pub(crate) fn keep_all(&mut self, texts: Vec<String>) -> *const *const c_char {
        let list = texts.iter().map(|text| self.keep(text)).chain([ptr::null()]).collect();
        self.lists.push_mut(list).as_ptr()
    }
}
