//! Error codes and their messages.

use std::any::Any;
use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

use kpm_runtime::{Error, ErrorKind};

/// How a call ended. Later versions may add failures.
// A plain C enum's size depends on the compiler, and in C++ it could hold no value past 7.
#[repr(i32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum kpm_status {
    KPM_OK = 0,
    /// There is no such project, bundle, package, module, kernel or device.
    KPM_ERROR_NOT_FOUND = 1,
    /// The lockfile has it and the store or bundle does not. The message gives the command to run.
    KPM_ERROR_NOT_INSTALLED = 2,
    /// No variant fits the device, or the project's policy forbids the one that does.
    KPM_ERROR_NOTHING_FITS = 3,
    /// A signature or digest is wrong, or the release was revoked.
    KPM_ERROR_INTEGRITY = 4,
    /// An argument is NULL or malformed.
    KPM_ERROR_INVALID_ARGUMENT = 5,
    /// A driver refused to load or launch the code.
    KPM_ERROR_DRIVER = 6,
    /// Anything else, such as a file that cannot be read.
    KPM_ERROR_OTHER = 7,
}

thread_local!(static LAST_ERROR: RefCell<CString> = RefCell::default());

/// What failed, the evidence and the next step, for this thread's last call that failed.
/// It is never NULL, and is valid until another call fails on this thread.
#[unsafe(no_mangle)]
pub extern "C" fn kpm_last_error() -> *const c_char {
    LAST_ERROR.try_with(|message| message.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

pub(crate) struct Failure(kpm_status, String);

impl Failure {
    pub(crate) fn invalid(message: String) -> Self {
        Self(kpm_status::KPM_ERROR_INVALID_ARGUMENT, message)
    }

    fn of_panic(payload: Box<dyn Any + Send>) -> Self {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or(payload.downcast_ref().copied()).unwrap_or("no message");
        Self(kpm_status::KPM_ERROR_OTHER, format!("this is a bug in kpm: {text}"))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match error.kind() {
            ErrorKind::NotFound => kpm_status::KPM_ERROR_NOT_FOUND,
            ErrorKind::NotInstalled => kpm_status::KPM_ERROR_NOT_INSTALLED,
            ErrorKind::NothingFits => kpm_status::KPM_ERROR_NOTHING_FITS,
            ErrorKind::Integrity => kpm_status::KPM_ERROR_INTEGRITY,
            ErrorKind::InvalidArgument => kpm_status::KPM_ERROR_INVALID_ARGUMENT,
            ErrorKind::Driver => kpm_status::KPM_ERROR_DRIVER,
            _ => kpm_status::KPM_ERROR_OTHER,
        };
        Self(status, error.to_string())
    }
}

/// Runs the body of an exported function, so that no error or panic leaves it but as a status.
pub(crate) fn guard(body: impl FnOnce() -> Result<(), Failure>) -> kpm_status {
    let outcome =
        catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| Err(Failure::of_panic(panic)));
    let Err(Failure(status, message)) = outcome else { return kpm_status::KPM_OK };
    // A thread that is ending has nowhere to keep the message.
    let _ = LAST_ERROR.try_with(|last| last.replace(c_string(&message)));
    status
}

pub(crate) fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\u{fffd}")).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_a_status_and_a_message() {
        assert_eq!(guard(|| unreachable!("entry {}", line!())), kpm_status::KPM_ERROR_OTHER);
        let message = LAST_ERROR.take().into_string().unwrap();
        assert!(message.starts_with("this is a bug in kpm: ") && message.contains("entry "));
    }
}
