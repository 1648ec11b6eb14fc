//! Opening a vendor's library at run time.

#![expect(unsafe_code)]

use std::error::Error;

use libloading::Library;

use super::NoDevice;

/// Opens the first of `names` that exists. It stays open, as drivers do not survive unloading.
pub(super) fn open(names: &[&str]) -> Result<&'static Library, NoDevice> {
    for name in names {
        // SAFETY: this runs the library's initialisers, which using a driver requires.
        match unsafe { Library::new(*name) } {
            Ok(library) => return Ok(Box::leak(Box::new(library))),
            Err(error) => {
                let cause = cause(&error);
                // Any other failure, such as a missing dependency, is a driver that is broken.
                if cfg!(unix) && !(cause.starts_with(name) && cause.contains("No such file")) {
                    return Err(NoDevice::Failed(format!("{name} cannot be opened: {cause}")));
                }
            }
        }
    }
    Err(NoDevice::Absent(format!("{} is not installed", names.first().unwrap_or(&"the driver"))))
}

/// The dynamic loader's own error message.
pub(super) fn cause(error: &libloading::Error) -> String {
    error.source().map_or_else(|| error.to_string(), ToString::to_string)
}

pub(super) fn lacks(function: &str) -> NoDevice {
    NoDevice::Failed(format!("the driver lacks `{function}`, so it may be too old"))
}

/// Declares a table of C functions, and `load`, which looks each one up by its field's name.
macro_rules! functions {
    (
        $(#[$attribute:meta])*
        $visibility:vis struct $table:ident {
            $(fn $name:ident($($argument:ty),* $(,)?) -> $result:ty;)+
        }
    ) => {
        $(#[$attribute])*
        #[allow(non_snake_case)]
        $visibility struct $table {
            $($visibility $name: unsafe extern "C" fn($($argument),*) -> $result,)+
        }

        impl $table {
            $visibility fn load(
                library: &'static libloading::Library,
            ) -> Result<Self, $crate::driver::NoDevice> {
                Ok(Self {$(
                    // SAFETY: the signature is the one in the vendor's header, and the library is
                    // never closed.
                    $name: *unsafe { library.get(stringify!($name)) }
                        .map_err(|_| $crate::driver::library::lacks(stringify!($name)))?,
                )+})
            }
        }
    };
}

pub(super) use functions;
