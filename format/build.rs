//! Turns the table of GPUs into JSON, which an application reads ten times faster than TOML.

use std::error::Error;
use std::path::Path;
use std::{env, fs};

#[allow(
    clippy::disallowed_methods,
    reason = "Cargo talks to a build script through its environment"
)]
fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=devices.toml");
    let table: toml::Table = fs::read_to_string("devices.toml")?.parse()?;
    let path = Path::new(&env::var("OUT_DIR")?).join("devices.json");
    Ok(fs::write(path, serde_json::to_string(&table)?)?)
}
