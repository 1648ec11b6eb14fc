//! An application of one file: its kernels are in a bundle that is compiled into it.

#![allow(unsafe_code, reason = "a kernel is foreign code")]
#![allow(clippy::print_stdout, reason = "this is an application")]

use kpm_runtime::{Error, Launch, Project};

/// `kpm bundle kernels.kbundle` writes such a file.
static KERNELS: &[u8] = include_bytes!("../../runtime/doc/kernels.kbundle");

fn main() -> Result<(), Error> {
    let saxpy = Project::from_bytes(KERNELS)?.package("example/blas")?.kernel("saxpy")?;

    let (x, mut y) = ([1f32, 2., 3., 4.], [0.5f32; 4]);
    let arguments = [4i32.into(), 2f32.into(), x[..].into(), (&mut y[..]).into()];
    // SAFETY: saxpy touches only the first four elements of each buffer.
    unsafe { saxpy.launch(Launch::grid([1, 1, 1]), arguments) }?;

    println!("saxpy on {}: {y:?}", saxpy.module().target());
    Ok(())
}
