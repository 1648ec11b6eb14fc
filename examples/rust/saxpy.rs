//! Loads `example/blas` for this machine's CPU, runs `saxpy` and checks its numbers.
//!
//! Run it in a project that has installed the package. `examples/demo` makes one.

#![allow(unsafe_code, reason = "a kernel is foreign code")]
#![allow(clippy::print_stdout, reason = "this is an application")]

use std::error::Error;
use std::ffi::c_int;
use std::io::Write;

use kpm_runtime::{Module, Project};

const COUNT: usize = 100_000;

fn main() -> Result<(), Box<dyn Error>> {
    let module = Project::discover()?.package("example/blas")?.module("kernels")?;
    println!("loaded {} verified bytes: {}", module.bytes().len(), module.reason());
    if module.kind() != "cpu" {
        return Err(format!("this example runs CPU code only, not {}", module.target()).into());
    }

    let x: Vec<f32> = (0..COUNT).map(|i| i as f32).collect();
    let mut y = vec![1.0; COUNT];
    saxpy(&module, 2.0, &x, &mut y)?;

    // These are small whole numbers, which floats hold exactly.
    if let Some(i) = (0..COUNT).find(|&i| y[i] != (2 * i + 1) as f32) {
        return Err(format!("y[{i}] is {}, and should be {}", y[i], 2 * i + 1).into());
    }
    println!("saxpy on {}: all {COUNT} results are right", module.target());
    Ok(())
}

/// `y += a * x`
fn saxpy(module: &Module, a: f32, x: &[f32], y: &mut [f32]) -> Result<(), Box<dyn Error>> {
    type Saxpy = unsafe extern "C" fn(n: c_int, a: f32, x: *const f32, y: *mut f32);
    let n = c_int::try_from(x.len().min(y.len()))?;

    // The system's loader takes a path, not bytes.
    let mut file = tempfile::NamedTempFile::new()?;
    file.write_all(module.bytes())?;

    // SAFETY: these are the bytes that the locked publisher signed, their `saxpy` has this
    // signature, and it touches only the first `n` elements of each slice.
    unsafe {
        let library = libloading::Library::new(file.path())?;
        library.get::<Saxpy>("saxpy")?(n, a, x.as_ptr(), y.as_mut_ptr());
    }
    Ok(())
}
