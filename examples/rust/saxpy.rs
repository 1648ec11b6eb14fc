//! Loads `example/blas` for this machine's best device, runs `saxpy` and checks its numbers.
//!
//! Run it in a project that has installed the package. `examples/demo` makes one. An argument,
//! such as `cpu`, names another device.

#![allow(unsafe_code, reason = "a kernel is foreign code")]
#![allow(clippy::print_stdout, reason = "this is an application")]

use std::error::Error;

use kpm_runtime::{Launch, Project};

const COUNT: u32 = 100_000;

fn main() -> Result<(), Box<dyn Error>> {
    let project = Project::discover()?;
    let blas = project.package("example/blas")?;
    let module = match std::env::args().nth(1) {
        Some(device) => blas.module_for("saxpy", &project.device(&device)?)?,
        None => blas.module("saxpy")?,
    };
    println!("loaded {} verified bytes: {}", module.bytes().len(), module.reason());

    let x: Vec<f32> = (0..COUNT).map(|i| i as f32).collect();
    let mut y = vec![1f32; x.len()];
    let arguments = [(COUNT as i32).into(), 2f32.into(), x[..].into(), (&mut y[..]).into()];
    // SAFETY: saxpy touches only the first `COUNT` elements of each buffer.
    unsafe {
        module.kernel("saxpy")?.launch(Launch::grid([COUNT.div_ceil(256), 1, 1]), arguments)
    }?;

    // These are small whole numbers, which floats hold exactly.
    if let Some(i) = (0..y.len()).find(|&i| y[i] != (2 * i + 1) as f32) {
        return Err(format!("y[{i}] is {}, and should be {}", y[i], 2 * i + 1).into());
    }
    println!("saxpy on {}: all {COUNT} results are right", module.target());
    Ok(())
}
