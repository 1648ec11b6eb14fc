use std::io::{Cursor, Write};

use proptest::prelude::*;

use super::paths::{Place, find};
use super::*;
use crate::tests::{fixture, fixture_names};

#[test]
fn of_all_plain_builds_only_zebins_hold_anything() {
    for name in fixture_names() {
        let file = fixture(&name);
        for entry in crate::entries(&file).unwrap() {
            let Ok((bytes, inspected)) = entry.read() else { continue };
            let findings = scan(&inspected.code, &bytes);
            let concerns: Vec<_> = findings.iter().map(|finding| finding.concern).collect();
            let expected = name.ends_with(".zebin").then_some(Concern::EmbeddedIr);
            assert_eq!(concerns, expected.as_slice(), "{name}: {findings:?}");
        }
    }
}

#[test]
fn compressed_ir_inside_a_cpu_object_is_found() {
    let file = ["cpu/kernels.x86-64.so", "nvidia/cuda13.5/kernels.size.fatbin"].map(fixture);
    let findings = scan(&Code::file(), &file.concat());
    assert!(findings[0].evidence.starts_with("PTX compute_75"), "{findings:?}");
}

#[test]
fn paths_are_told_from_what_looks_like_them() {
    let found = |text: &'static str| find(text.as_bytes(), Place::Data);
    for path in ["/srv/build/my kernels/k.cu", "/home/a", r"C:\work\secret\k.cu"] {
        let text = format!("\0\"{path}\"\0");
        assert_eq!(find(text.as_bytes(), Place::Data), Some(path.as_bytes()));
    }
    for text in ["https://example.org/a/b.c", "/usr/include/math.h", "src/deep/k.cu", "/ab/c.h"] {
        assert_eq!(found(text), None, "{text}");
    }
}

const KERNEL: &[u8] = b"__global__ void k() {}";

fn concerns(file: &[u8]) -> Vec<Concern> {
    scan_data_file("data", file, &SourceFiles::new()).iter().map(|it| it.concern).collect()
}

fn zip(contents: &[u8]) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    zip.start_file("member", zip::write::SimpleFileOptions::default()).unwrap();
    zip.write_all(contents).unwrap();
    zip.finish().unwrap().into_inner()
}

fn tar(contents: &[u8]) -> Vec<u8> {
    let (mut tar, mut header) = (tar::Builder::new(Vec::new()), tar::Header::new_old());
    header.set_size(contents.len() as u64);
    tar.append_data(&mut header, "member", contents).unwrap();
    tar.into_inner().unwrap()
}

fn gzip(contents: &[u8]) -> Vec<u8> {
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(contents).unwrap();
    gzip.finish().unwrap()
}

fn zstd(contents: &[u8]) -> Vec<u8> {
    zstd::encode_all(contents, 1).unwrap()
}

#[test]
fn archives_hide_nothing_however_they_are_nested() {
    let key = format!("-----BEGIN PRIVATE KEY-----\n{}\n-----END", "A".repeat(64));
    let spirv = fixture("vulkan/saxpy.spv");
    let wrappers = [zip, tar, gzip, zstd];
    for (outer, inner) in wrappers.iter().flat_map(|outer| wrappers.map(|inner| (outer, inner))) {
        let found = |contents| concerns(&outer(&inner(contents)));
        assert_eq!(found(b"{}"), []);
        assert_eq!(found(KERNEL), [Concern::Source]);
        assert_eq!(found(key.as_bytes()), [Concern::PrivateKey]);
        assert_eq!(found(&spirv), [Concern::EmbeddedIr]);
    }
    let joined =
        [[tar(b"\n"), tar(KERNEL)], [gzip(b"\n"), gzip(KERNEL)], [b"#!x\n".into(), zip(KERNEL)]];
    joined.iter().for_each(|parts| assert_eq!(concerns(&parts.concat()), [Concern::Source]));

    let sources = [(Digest::of(b"void k() {}"), "k.c")].into();
    let findings = scan_data_file("a.whl", &zip(b"void k() {}"), &sources);
    assert_eq!(findings[0].evidence, "a module is built from `k.c`, in `member`");
}

#[test]
fn what_cannot_be_opened_within_bounds_does_not_pass() {
    let deep = (0..MAX_DEPTH).fold(KERNEL.to_vec(), |inner, _| gzip(&inner));
    let bomb = zstd(&vec![0; 1 << 20]).repeat(100);
    let cut = |mut file: Vec<u8>| {
        file.truncate(file.len() - 10);
        file
    };
    for file in [deep, bomb, cut(zip(KERNEL)), cut(zstd(KERNEL)), b"BZh91AY&SY".into()] {
        assert_eq!(concerns(&file), [Concern::Unreadable]);
    }
}

#[test]
fn ir_is_found_alone_and_inside_any_file() {
    let library = fixture("cpu/kernels.x86-64.so");
    for name in [
        "nvidia/cuda12.9/kernels.compute_75.ptx",
        "nvidia/cuda13.5/kernels.size.fatbin",
        "vulkan/saxpy.spv",
        "cpu/kernels.x86_64.neutral.llvm19.bc",
        "intel/kernels.pvc.zebin",
    ] {
        for before in [&b""[..], b"!<arch>\n", b"weights\0", &library] {
            assert_eq!(
                concerns(&[before, &fixture(name)].concat()),
                [Concern::EmbeddedIr],
                "{name}"
            );
        }
    }
    let quoted = br#"char *ptx = ".version 7.0\n.target sm_75\n.entry k() { ret; }";"#;
    assert_eq!(concerns(quoted), [Concern::EmbeddedIr]);
    assert_eq!(concerns(b"parser\0.version\0.target\0.entry\0"), []);
    assert_eq!(concerns(&[b"!<arch>\n", &library.repeat(300)[..]].concat()), []);
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        ..ProptestConfig::with_cases(200)
    })]

    #[test]
    fn damage_gives_at_most_one_finding_of_each_concern(
        name in proptest::sample::select(fixture_names()),
        changes in proptest::collection::vec(any::<(proptest::sample::Index, u8)>(), 1..20),
    ) {
        let mut file = fixture(&name);
        changes.iter().for_each(|(at, byte)| *at.get_mut(&mut file) = *byte);
        prop_assert!(scan(&Code::file(), &file).is_sorted_by(|a, b| a.concern < b.concern));
    }
}
