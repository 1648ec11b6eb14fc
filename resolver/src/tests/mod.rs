//! Tests of the public API, and the builders that they share.

mod cases;
mod libraries;
mod opencl;
mod packages;
mod properties;
mod screens;
mod shaders;
mod slimming;

use kpm_format::api::cpu::{Os, SharedObject};
use kpm_format::api::cuda::{Cubin, Ptx, TileIr};
use kpm_format::api::hip::{AmdTarget, AmdgcnSpirv, Hsaco};
use kpm_format::api::opencl::{OpenClSpirv, Zebin};
use kpm_format::blob::{Blob, Class};
use kpm_format::release::{Group, Release, TableRef};
use kpm_format::{Code, Diagnostic, Digest, MajorMinor, Profile, ProfileSpec, Requirement};
use proptest::test_runner::{Config, RngSeed};

use crate::Options;

pub(crate) const ANY: Options = Options { allow_ir: true };
pub(crate) const NO_IR: Options = Options { allow_ir: false };

pub(crate) fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() }
}

/// `KIND:TARGET@VERSION`, then any of `,shared=N`, `,static=N`, `,avoid=RANGE` and `,priority=N`.
pub(crate) fn variant(text: &str) -> Requirement {
    let mut parts = text.split(',');
    let code = parts.next().unwrap();
    let (code, version) = code.split_once('@').unwrap_or((code, ""));
    let (kind, target) = code.split_once(':').unwrap_or((code, ""));
    let mut variant = Requirement::from(match kind {
        "cubin" => Code::Cubin(Cubin { target: parse(target), toolkit: parse(version) }),
        "ptx" => Code::Ptx(Ptx { target: parse(target), isa: parse(version) }),
        "hsaco" => {
            let target: AmdTarget = parse(target);
            let generic_version = target.is_generic().into();
            Code::Hsaco(Hsaco { target, version: parse(version), generic_version })
        }
        "amdgcnspirv" => Code::AmdgcnSpirv(AmdgcnSpirv { version: MajorMinor::new(1, 6) }),
        "cpu" => {
            let libc = (!version.is_empty()).then(|| parse(version));
            Code::Cpu(SharedObject { target: parse(target), os: Os::Linux, libc })
        }
        "opencl-spirv" => Code::OpenClSpirv(OpenClSpirv {
            version: parse(version),
            address_bits: 64,
            capabilities: target.split('+').filter_map(|number| number.parse().ok()).collect(),
            extensions: Default::default(),
            subgroup_sizes: Default::default(),
        }),
        "zebin" => Code::Zebin(Zebin {
            target: parse(target),
            family_only: version == "family",
            steppings: None,
        }),
        "tileir" => Code::TileIr(TileIr { version: parse(version), preview: false }),
        "ltoir" => return serde_json::from_str(r#"{"kind":"ltoir","target":"sm_90"}"#).unwrap(),
        other => return serde_json::from_value(serde_json::json!({ "kind": other })).unwrap(),
    });
    for part in parts {
        match part.split_once('=').unwrap() {
            ("shared", bytes) => variant.declared.shared_bytes = Some(parse(bytes)),
            ("static", bytes) => variant.declared.static_shared_bytes = Some(parse(bytes)),
            ("avoid", range) => variant.declared.avoid_drivers.push(parse(range)),
            ("priority", priority) => variant.declared.priority = parse(priority),
            _ => panic!("unknown declaration {part}"),
        }
    }
    variant
}

pub(crate) fn variants(text: &str) -> Vec<Requirement> {
    text.split_whitespace().map(variant).collect()
}

/// `TARGET@RUNTIME`, with `/BUILD` for a probed driver.
pub(crate) fn device(text: &str) -> Profile {
    let (from_text, build) =
        text.split_once('/').map_or((text, None), |(s, b)| (s, Some(parse(b))));
    let ProfileSpec::Complete(profile) = parse(from_text) else { panic!("{text} has no runtime") };
    crate::rules::with_driver(&profile, build)
}

pub(crate) fn parse<T: std::str::FromStr<Err: std::fmt::Debug>>(text: &str) -> T {
    text.parse().unwrap()
}

/// `acme/blas` 1.2.0, with one module in each group. A group that starts with `?` is optional.
pub(crate) fn release(groups: &[&str]) -> Release {
    let mut blobs = Vec::new();
    let mut blob = || {
        let digest = Digest::of(&blobs.len().to_le_bytes());
        blobs.push(Blob::new(Class::Meta, digest, 1, 1));
        blobs.len() - 1
    };
    let directory = blob();
    let mut table = |requirement| TableRef {
        requirement,
        table: blob(),
        details: Vec::new(),
        frames: Vec::new(),
        replaces: None,
    };
    let group = |text: &&str| Group {
        modules: 1,
        optional: text.starts_with('?'),
        tables: variants(text.trim_start_matches('?')).into_iter().map(&mut table).collect(),
    };
    Release {
        builds: Vec::new(),
        library_code: Vec::new(),
        triton: Vec::new(),
        original: None,
        name: parse("acme/blas"),
        version: parse("1.2.0"),
        publisher: Digest::of(b"publisher"),
        description: None,
        license: None,
        dependencies: Default::default(),
        supports: Vec::new(),
        unbuilt: Vec::new(),
        directory,
        tests: None,
        readme: None,
        groups: groups.iter().map(group).collect(),
        blobs,
    }
}

/// An error as the CLI lays it out.
pub(crate) fn screen(error: &dyn Diagnostic) -> String {
    let hint = error.hint().unwrap_or_default().replace('\n', "\n      ");
    format!("error: {}\nhint: {hint}", error.to_string().replace('\n', "\n  "))
}
