//! Bad days: disks and networks that fail, kills, power cuts, signals, races and odd file systems.
//!
//! The real binary runs under `tests/stand-ins/disk.c`, which takes Linux.

mod collecting;
mod consuming;
mod disk;
mod environments;
mod file_systems;
mod network;
mod oci;
mod patching;
mod power;
mod publishing;
mod python_index;
mod scene;
mod serving;
mod slimming;
mod streams;
mod sweep;

use crate::support::{Kpkg, Package, Terminal, World, digest};

const PROFILE: &str = "sm_90@12.4";

/// The two versions have different code.
fn gemm(world: &World, version: &str) -> Package {
    world.package("acme/gemm", version).cubin(if version == "1.0.0" { "sm_90" } else { "sm_90a" })
}

/// A project that has installed 1.0.0.
fn installed() -> (World, Kpkg) {
    let world = World::in_memory();
    let archive = gemm(&world, "1.0.0").publish();
    world.kpm(&format!("install acme/gemm --profile {PROFILE}")).succeeds();
    (world, archive)
}

/// What an application gets, or why it gets nothing.
fn loaded(user: &Terminal) -> String {
    format!("{:?}", user.try_export(PROFILE).map_err(|run| run.stderr))
}

fn contents(user: &Terminal, file: &str) -> String {
    fs_err::read(user.path(file)).map_or("absent".into(), |bytes| digest(&bytes))
}
