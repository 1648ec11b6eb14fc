//! Module names that are stable across versions of a library, so that upgrades stay small.

use std::collections::HashMap;

use kpm_format::kernel::Kernel;
use kpm_format::{Code, Digest, ModuleName, Result};

const MAX_PART: usize = 64;
pub const HASH_DIGITS: usize = 8;

/// What nvcc puts in the names of things private to a source file, along with hashes of that file.
const PRIVATE_MARKS: &[&str] = &["_GLOBAL__N_", "_INTERNAL_", "__nv_static_"];
/// What clang appends to such names, before a hash.
const PRIVATE_SUFFIXES: &[&str] = &[".intern.", ".static.", "__intern__", "__static__"];

/// As much of a variant's kernel names as is needed to group and name it.
pub struct KernelNames {
    pub count: usize,
    /// A digest of the kernel names.
    pub all: Digest,
    /// A digest of the parameter layouts.
    pub layouts: Digest,
    pub smallest: Option<String>,
}

impl KernelNames {
    pub fn of(kernels: &[Kernel]) -> Self {
        let names: Vec<_> = kernels.iter().map(|kernel| kernel.name.as_str()).collect();
        let numbers = kernels.iter().flat_map(|kernel| {
            let parameters = kernel.parameters.iter().flatten();
            parameters.flat_map(|it| [it.offset, it.size]).chain([u32::MAX])
        });
        Self {
            layouts: Digest::of(&numbers.flat_map(u32::to_le_bytes).collect::<Vec<_>>()),
            count: names.len(),
            all: Digest::of(names.join("\0").as_bytes()),
            smallest: names.into_iter().map(without_hashes).min(),
        }
    }
}

/// Generates `LIBRARY.HASH`, then `LIBRARY.HASH.2` and so on. All are lower case.
#[derive(Default)]
pub struct Namer {
    uses: HashMap<String, usize>,
}

impl Namer {
    pub fn name(&mut self, library: &str, kernel: Option<&str>) -> Result<ModuleName> {
        let name = match kernel {
            Some(name) => {
                format!("{library}.{}", &Digest::of(name.as_bytes()).hex()[..HASH_DIGITS])
            }
            None => format!("{library}.no-kernels"),
        };
        let name = match *self.uses.entry(name.clone()).and_modify(|n| *n += 1).or_insert(1) {
            1 => name,
            uses => format!("{name}.{uses}"),
        };
        Ok(name.parse()?)
    }
}

/// `libcurand` for `libcurand.so.10`.
pub fn library(file_name: &str) -> String {
    let name = plain(file_name.split('.').find(|part| !part.is_empty()).unwrap_or("library"));
    // Windows reserves a few, such as `aux`.
    if name.parse::<ModuleName>().is_ok() { name } else { name + "_" }
}

/// A variant's target, as part of a file name.
pub fn target(code: &Code) -> String {
    plain(&code.target_name())
}

/// Keeps only what is safe in a path, a pattern and a TOML string.
fn plain(text: &str) -> String {
    let safe = |c: char| if c.is_ascii_alphanumeric() || "+-".contains(c) { c } else { '_' };
    text.chars().take(MAX_PART).map(|c| safe(c).to_ascii_lowercase()).collect()
}

/// A kernel's name without the hashes that change whenever its source file does.
fn without_hashes(name: &str) -> String {
    let end = PRIVATE_SUFFIXES.iter().filter_map(|suffix| name.find(suffix)).min();
    let name = &name[..end.unwrap_or(name.len())];
    if !PRIVATE_MARKS.iter().any(|mark| name.contains(mark)) {
        return name.to_owned();
    }
    let parts = name.split('_').map(|part| match part.split_at_checked(HASH_DIGITS) {
        Some((hash, rest)) if hash.bytes().all(|byte| byte.is_ascii_hexdigit()) => rest,
        _ => part,
    });
    parts.collect::<Vec<_>>().join("_")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rebuilt_private_kernel_keeps_its_name() {
        let nvcc = |a, b| format!("_ZN39_GLOBAL__N__{a}_7_scan_cu_{b}4scanEPf");
        let name = without_hashes(&nvcc("1f0c9a2e", "77d01b3c"));
        assert_eq!(name, without_hashes(&nvcc("e5a41c07", "0b9f6d12")));
        assert_eq!(name, nvcc("", ""));
        assert_eq!(without_hashes("_ZL4scanPf.intern.6b466be161190e96"), "_ZL4scanPf");
        assert_eq!(without_hashes("gemm_12812864"), "gemm_12812864");
    }

    #[test]
    fn any_file_name_gives_a_valid_and_distinct_module_name() {
        let mut namer = Namer::default();
        let mut name = |file| namer.name(&library(file), None).unwrap().to_string();
        assert_eq!(name("libFoo.so.1"), "libfoo.no-kernels");
        assert_eq!(name("LIBFOO.a"), "libfoo.no-kernels.2");
        assert_eq!(name(".a\"b [é]*.so"), "a_b_____.no-kernels");
        assert_eq!(name("AUX.so"), "aux_.no-kernels");
        assert_eq!(name(".."), "library.no-kernels");
    }
}
