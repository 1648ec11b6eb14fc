//! Sound inputs, from the project's fixtures, examples and manual.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

use kpm_format::{Profile, Requirement};
use serde_json::json;

use crate::forgery::Forgery;

pub(crate) const SPELLED_DEVICES: [&str; 13] = [
    "sm_75@11.8",
    "sm_90@12.9",
    "sm_103@13.0",
    "gfx90a:sramecc+:xnack-@6.2",
    "gfx1100@7.0",
    "dg2@3.0",
    "opencl@3.0",
    "vulkan+shaderFloat16+subgroup32@1.3",
    "vulkan@1.0",
    "d3d12+WaveOps@6.6",
    "macos@14",
    "x86-64-v3@2.28",
    "aarch64+sve@musl",
];

pub(crate) static DEVICES: LazyLock<Vec<Profile>> =
    LazyLock::new(|| SPELLED_DEVICES.map(|it| kpm_resolver::newest(&it.parse().unwrap())).into());

/// A package whose one module has a variant for each requirement among the fixtures.
pub(crate) static EVERY_KIND: LazyLock<Forgery> = LazyLock::new(|| {
    let mut variants = BTreeMap::new();
    for file in kernel_files() {
        if let Ok((_, inspected)) = kpm_binary::entries(&file).unwrap()[0].read() {
            variants.insert(Requirement::from(inspected.code), inspected.kernels);
        }
    }
    let declared = json!({
        "kind": "cubin", "target": "sm_90", "toolkit": "12.4", "shared_bytes": 99_000,
        "priority": 1, "avoid_drivers": ["470..515.43.04"], "subgroup_size": 32,
    });
    variants.insert(serde_json::from_value(declared).unwrap(), Vec::new());
    Forgery::empty().with_group(&["gemm"], variants)
});

pub(crate) fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap()
}

/// The files that match a pattern from the repository's root.
pub(crate) fn files(pattern: &str) -> Vec<Vec<u8>> {
    let root = glob::Pattern::escape(repository().to_str().unwrap());
    let paths = glob::glob(&format!("{root}/{pattern}")).unwrap().map(Result::unwrap);
    paths.filter(|path| path.is_file()).map(|path| fs_err::read(path).unwrap()).collect()
}

/// Files of one variant each.
pub(crate) fn kernel_files() -> Vec<Vec<u8>> {
    let extensions = ["cubin", "ptx", "ltoir", "hsaco", "spv", "bc", "zebin", "so", "tilebc"];
    let compiled = extensions.iter().flat_map(|it| files(&format!("tests/fixtures/**/*.{it}")));
    // No compiler of these two runs on Linux, so they are bare headers.
    let dxil = [
        &b"DXBC"[..],
        &[0; 16],
        &[1, 68, 2, 40, 56].map(u32::to_le_bytes).concat(),
        b"SFI0\x08\0\0\0\0\x40\0\0\0\0\0\0DXIL\x04\0\0\0\x66\0\x05\0",
    ];
    let metallib = [&b"MTLB\x01\x80\x02\0\x07\0\0\x81\x0e\0\0\0\x58"[..], &[0; 71]];
    compiled.chain([dxil.concat(), metallib.concat()]).collect()
}

/// What lies between `open` and `close` anywhere in the manual.
pub(crate) fn quoted_in_manual(open: &str, close: &str) -> Vec<Vec<u8>> {
    let mut found = Vec::new();
    for page in files("docs/**/*.md") {
        let mut rest = str::from_utf8(&page).unwrap();
        while let Some((inside, after)) =
            rest.split_once(open).and_then(|(_, opened)| opened.split_once(close))
        {
            found.push(inside.into());
            rest = after;
        }
    }
    found.sort();
    found.dedup();
    found
}
