//! Tests the readers on files that real compilers wrote, in `tests/fixtures`.

mod containers;
mod damage;
mod shaders;
mod variants;

use std::path::{Path, PathBuf};

use kpm_format::Diagnostic;

use super::library::find_containers;
use super::*;

fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures")
}

pub(crate) fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(fixtures().join(name)).unwrap()
}

/// Every compiled fixture, as `folder/name`.
pub(crate) fn fixture_names() -> Vec<String> {
    let mut names = Vec::new();
    let mut paths: Vec<_> = ["amd", "cpu", "intel", "nvidia", "opencl", "triton", "vulkan"]
        .map(|folder| fixtures().join(folder))
        .into();
    while let Some(path) = paths.pop() {
        match path.read_dir() {
            Ok(folder) => paths.extend(folder.map(|entry| entry.unwrap().path())),
            Err(_) => names.push(path.strip_prefix(fixtures()).unwrap().display().to_string()),
        }
    }
    names.sort();
    names
}

fn read_all(file: &[u8]) -> Result<Vec<(Vec<u8>, Inspected)>, BinaryError> {
    let read = |entry: &Entry<'_>| {
        let (bytes, inspected) = entry.read()?;
        assert!(bytes == entry.bytes()?);
        Ok((bytes.into_owned(), inspected))
    };
    entries(file)?.iter().map(read).collect()
}

fn inspect(file: &[u8]) -> Inspected {
    let [(_, inspected)] = read_all(file).unwrap().try_into().unwrap();
    inspected
}

/// What a file holds, or why it is refused.
fn describe(file: &[u8]) -> String {
    match read_all(file) {
        Ok(variants) => {
            kpm_format::text::join(variants.iter().map(|(_, inspected)| &inspected.code))
        }
        Err(error) => error.to_string(),
    }
}

fn patched(mut file: Vec<u8>, at: usize, bytes: &[u8]) -> Vec<u8> {
    file[at..at + bytes.len()].copy_from_slice(bytes);
    file
}
