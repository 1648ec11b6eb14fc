//! The benchmark's application. Run it in a project that has installed the package.
//!
//! | Arguments | What it does | What it prints |
//! |---|---|---|
//! | `one PACKAGE DEVICE MODULE` | loads that module | its size |
//! | `all PACKAGE DEVICE THREADS` | loads every module that the device gets | their total size |
//! | `file FILE` | reads and hashes a file, with no kpm | its size |
//! | `run PACKAGE DEVICE` | runs and checks the kernels of `kernels.cl` | the seconds that took |

#![allow(unsafe_code, reason = "a kernel is foreign code")]
#![allow(clippy::print_stdout, reason = "this is an application")]

use std::hint::black_box;
use std::time::Instant;

use kpm_runtime::{Launch, Module, Project};
use rayon::prelude::*;
use sha2::{Digest, Sha256};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["one", package, device, module] => println!("{}", one(package, device, module)?),
        ["all", package, device, threads] => {
            println!("{}", all(package, device, threads.parse()?)?)
        }
        ["file", path] => println!("{}", file(path)?),
        ["run", package, device] => println!("{}", run(package, device)?),
        _ => return Err("the top of tests/bench/loader.rs lists the arguments".into()),
    }
    Ok(())
}

/// Reads from every page, so that no laziness goes unpaid for.
fn touch(bytes: &[u8]) -> usize {
    black_box(bytes.iter().step_by(4096).fold(0, |all, byte| all ^ byte));
    bytes.len()
}

fn one(package: &str, device: &str, module: &str) -> Result<usize> {
    let project = Project::discover()?;
    Ok(touch(project.package(package)?.module_for(module, &project.device(device)?)?.bytes()))
}

fn all(package: &str, device: &str, threads: usize) -> Result<usize> {
    let project = Project::discover()?;
    let (package, device) = (project.package(package)?, project.device(device)?);
    let names = package.modules_for(&device)?;
    let load = |name: &&str| Ok(touch(package.module_for(name, &device)?.bytes()));
    if threads == 1 {
        return names.iter().map(load).sum();
    }
    let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build()?;
    pool.install(|| names.par_iter().map(load).sum())
}

fn file(path: &str) -> Result<usize> {
    let bytes = fs_err::read(path)?;
    black_box(Sha256::digest(&bytes));
    Ok(touch(&bytes))
}

/// The clock starts once the driver is open, which costs the same whatever is then loaded.
fn run(package: &str, device: &str) -> Result<f64> {
    let project = Project::discover()?;
    let device = project.device(device)?;
    let started = Instant::now();
    let module = project.package(package)?.module_for("kernels", &device)?;
    run_each_kernel(&module)?;
    Ok(started.elapsed().as_secs_f64())
}

fn run_each_kernel(module: &Module) -> Result<()> {
    let (ones, one_block) = ([1f32; 256], || Launch::grid([1, 1, 1]));
    let (mut scaled, mut sum, mut product) = ([1f32; 256], [0f32], [0f32; 256]);
    let saxpy = [256i32.into(), 2f32.into(), ones[..].into(), (&mut scaled[..]).into()];
    let reduce = [256i32.into(), ones[..].into(), (&mut sum[..]).into()];
    let matmul = [16i32.into(), ones[..].into(), ones[..].into(), (&mut product[..]).into()];
    // SAFETY: one block of each kernel touches 256 elements of a buffer, and one of the sums.
    unsafe {
        module.kernel("saxpy")?.launch(one_block(), saxpy)?;
        module.kernel("reduce_sum")?.launch(one_block(), reduce)?;
        module.kernel("matmul")?.launch(one_block(), matmul)?;
    }
    if (scaled, sum, product) != ([3.; 256], [256.], [16.; 256]) {
        return Err("the kernels gave wrong numbers".into());
    }
    Ok(())
}
