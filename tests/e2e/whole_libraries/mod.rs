//! Wheels and folders, from a vendor's build to a customer's environment.

mod example;
mod installing;
mod operating;
mod packing;
mod python_index;

use crate::support::{Terminal, World};

const EVERY_GPU: &str = "sm_80 sm_90 sm_90a compute_75";
const LIBRARY: &str = "ops/lib.so";

/// Builds `dist/acme_ops-VERSION-py3-none-any.whl`, and returns that path.
fn ops(author: &Terminal, version: &str, modules: &[&str]) -> String {
    author.cuda_library(&format!("tree/{LIBRARY}"), modules);
    author.write(
        "tree/ops/__init__.py",
        format!("VERSION = '{version}'\ndef main(): print(VERSION)\n"),
    );
    author.wheel(&format!("acme_ops-{version}-py3-none-any"), "", &[LIBRARY, "ops/__init__.py"])
}

fn publish(world: &World, arguments: &str) {
    world.author.kpm(&format!("publish {arguments} --registry {}", World::REGISTRY)).succeeds();
}

/// `acme/ops` 1.0.0 is in the registry, and the user has an empty `.venv`.
fn published() -> Option<World> {
    let world = World::new();
    world.venv(".venv")?;
    publish(&world, &ops(&world.author, "1.0", &[EVERY_GPU]));
    Some(world)
}
