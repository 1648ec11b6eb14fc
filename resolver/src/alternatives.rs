//! Libraries of one distribution of which an application loads only one.

use std::collections::BTreeMap;

use kpm_format::Profile;
use kpm_format::api::Api;
use kpm_format::api::cuda::Sm;
use kpm_format::api::devices::DEVICES;
use kpm_format::api::hip::AmdTarget;
use kpm_format::library::Modules;

use crate::library::{Verdict, judge};

/// A GPU has one of these, and may have Vulkan or OpenCL besides.
pub const VENDOR_APIS: [Api; 2] = [Api::Cuda, Api::Hip];
/// Each names a build by itself.
const BACKENDS: [&str; 9] =
    ["cuda", "rocm", "hip", "vulkan", "opencl", "metal", "sycl", "xpu", "mps"];

/// Why a library that does not run on a device is no failure.
#[derive(Clone, Copy, PartialEq)]
pub enum Excuse {
    /// The library at this position runs in its place.
    Alternative(usize),
    /// It is for an API that the profile does not describe, and that the GPU may have too.
    OtherApi,
}

#[derive(Clone)]
pub struct Cell<'a> {
    pub verdict: Verdict<'a>,
    pub excuse: Option<Excuse>,
}

impl Cell<'_> {
    pub fn fails(&self) -> bool {
        !self.verdict.status.runs() && self.excuse.is_none()
    }
}

/// Each library's verdict, and whether a failure counts.
pub fn cells<'a>(
    libraries: &[&'a [Modules]],
    sets: &[Vec<usize>],
    profile: &Profile,
) -> Vec<Cell<'a>> {
    let api = profile.api();
    let is_served = libraries.iter().any(|library| library.iter().any(|it| it.api == api));
    let names_a_vendor = match profile {
        Profile::OpenCl(device) => device.arch.is_some(),
        _ => api == Api::Metal || VENDOR_APIS.contains(&api),
    };
    let rules_out = |other: &Api| *other == api || (names_a_vendor && VENDOR_APIS.contains(other));
    let cell = |library: &&'a [Modules]| {
        let is_foreign =
            is_served && !library.is_empty() && !library.iter().any(|it| rules_out(&it.api));
        Cell { verdict: judge(library, profile), excuse: is_foreign.then_some(Excuse::OtherApi) }
    };
    let mut cells: Vec<_> = libraries.iter().map(cell).collect();
    for set in sets {
        let best = set.iter().copied().max_by_key(|position| cells[*position].verdict.status);
        if let Some(best) = best.filter(|best| cells[*best].verdict.status.runs()) {
            for &position in set {
                let cell = &mut cells[position];
                cell.excuse = (!cell.verdict.status.runs()).then_some(Excuse::Alternative(best));
            }
        }
    }
    cells
}

/// The positions of the libraries in each set, from their distributions and paths. Most have one.
pub fn sets<'a, D: Ord>(libraries: impl Iterator<Item = (Option<D>, &'a str)>) -> Vec<Vec<usize>> {
    let mut sets = BTreeMap::<_, Vec<_>>::new();
    for (position, (distribution, path)) in libraries.enumerate() {
        let shared = distribution.map(|it| (it, pattern(path)));
        sets.entry(shared.ok_or(position)).or_default().push(position);
    }
    let mut sets: Vec<_> = sets.into_values().collect();
    sets.sort();
    sets
}

/// The path with `*` for each word that names a toolkit or a GPU, and with no version after `.so`.
pub fn pattern(path: &str) -> String {
    let is_version = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    let path = match path.rsplit_once(".so.") {
        Some((library, version)) if is_version(version) => &path[..library.len() + ".so".len()],
        _ => path,
    };
    let is_separator = |c: char| !c.is_ascii_alphanumeric();
    let (mut pattern, mut words) = (String::new(), path.split_inclusive(is_separator).peekable());
    while let Some(mut piece) = words.next() {
        let word = piece.trim_end_matches(is_separator).to_ascii_lowercase();
        let letters = word.split(|c: char| c.is_ascii_digit()).next().unwrap_or_default();
        let mut is_numbered = is_version_of(letters, &word[letters.len()..]);
        let is_bare = letters.len() == word.len();
        while let Some(number) = words.next_if(|next| {
            let number = next.trim_end_matches(is_separator).trim_start_matches('v');
            let is_minor = is_numbered && piece.ends_with('.') && number.parse::<u8>().is_ok();
            !piece.ends_with('/')
                && (is_minor || (is_bare && !is_numbered && is_version_of(letters, number)))
        }) {
            (piece, is_numbered) = (number, true);
        }
        let separator = &piece[piece.trim_end_matches(is_separator).len()..];
        if is_numbered || BACKENDS.contains(&word.as_str()) {
            pattern = pattern + "*" + separator;
        } else if separator == "/" && is_generation(&word) && pattern.ends_with(['-', '_']) {
            // Triton keeps a newer CUPTI in `cupti-blackwell/`, beside `cupti/`.
            pattern.pop();
            pattern.push('/');
        } else {
            pattern += piece;
        }
    }
    pattern
}

/// A number after `cuda` can as well count bits or dimensions.
fn is_version_of(name: &str, number: &str) -> bool {
    let digits = number.trim_end_matches(['a', 'f', 'x']).parse::<u16>();
    match name {
        "cuda" | "cu" => matches!(digits, Ok(9..=19 | 90..=199)),
        "rocm" | "hip" => matches!(digits, Ok(5..=9 | 50..=99 | 500..=999)),
        "sm" => number.parse::<Sm>().is_ok(),
        "gfx" => digits.is_ok() || format!("gfx{number}").parse::<AmdTarget>().is_ok(),
        _ => false,
    }
}

fn is_generation(word: &str) -> bool {
    DEVICES.nvidia.iter().any(|row| row.generation.as_deref() == Some(word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_words_for_toolkits_and_gpus_may_differ() {
        for (path, expected) in [
            ("bnb/libbitsandbytes_cuda124.so", "bnb/libbitsandbytes_*.so"),
            ("bnb/libbitsandbytes_rocm714.so", "bnb/libbitsandbytes_*.so"),
            ("ollama/cuda_v12/libggml-cuda.so", "ollama/*/libggml-*.so"),
            ("sgl/sm_90a/ops.abi3.so", "sgl/*/ops.abi3.so"),
            ("lib/cupti-blackwell/libcupti.so.13", "lib/cupti/libcupti.so"),
            ("torch/lib/libtorch_cuda_linalg.so", "torch/lib/libtorch_*_linalg.so"),
            ("k/gemm_cuda_4bit_cuda_64.so", "k/gemm_*_4bit_*_64.so"),
            ("k/cuda12.4/libk.so", "k/*/libk.so"),
            ("cu/libgemm2_small.so.sum", "cu/libgemm2_small.so.sum"),
        ] {
            assert_eq!(pattern(path), expected);
        }
    }
}
