use std::io::Write;

use super::*;

const DEFAULT_FATBIN: &str = "nvidia/cuda13.5/kernels.default.fatbin";
const PLAIN_BUNDLE: &str = "amd/llvm22/kernels.plain.hipfb";
/// Where a fat binary's first entry starts.
const ENTRY: usize = 16;

fn plain_bytes(file: &[u8]) -> Vec<Vec<u8>> {
    let mut all: Vec<_> = read_all(file).unwrap().into_iter().map(|(bytes, _)| bytes).collect();
    all.sort();
    all
}

fn bundle_of(entries: &[(&str, &[u8])]) -> Vec<u8> {
    let mut bundle = [offload::MAGIC, &(entries.len() as u64).to_le_bytes()].concat();
    let mut offset = bundle.len() + entries.iter().map(|(id, _)| 24 + id.len()).sum::<usize>();
    for (id, bytes) in entries {
        bundle.extend([offset, bytes.len(), id.len()].map(|n| (n as u64).to_le_bytes()).concat());
        bundle.extend(id.bytes());
        offset += bytes.len();
    }
    bundle.extend(entries.iter().flat_map(|(_, bytes)| *bytes));
    bundle
}

/// A compressed offload bundle that claims to hold `size` bytes.
fn compressed(plain: &[u8], version: u16, method: u16, size: u64) -> Vec<u8> {
    let data = if method == 0 {
        let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(plain).unwrap();
        encoder.finish().unwrap()
    } else {
        zstd::encode_all(plain, 1).unwrap()
    };
    let sizes = match version {
        1 => (size as u32).to_le_bytes().to_vec(),
        2 => [data.len() as u32 + 24, size as u32].map(u32::to_le_bytes).concat(),
        _ => [data.len() as u64 + 32, size].map(u64::to_le_bytes).concat(),
    };
    [&b"CCOB"[..], &version.to_le_bytes(), &method.to_le_bytes(), &sizes, &[0; 8], &data].concat()
}

#[test]
fn entries_can_be_read_on_other_threads() {
    let file = fixture("amd/llvm22/kernels.compressed.hipfb");
    let all = entries(&file).unwrap();
    let (shared, moved) = (&all[0], all[1].clone());
    let both = move || shared.read().is_ok() && moved.is_contained();
    assert!(std::thread::scope(|scope| scope.spawn(both).join().unwrap()));
}

#[test]
fn a_fatbin_gives_back_the_files_that_went_in() {
    let stored = plain_bytes(&fixture(DEFAULT_FATBIN));
    // This cubin's length is not a multiple of 8, so it is stored with padding.
    assert!(stored.contains(&fixture("nvidia/cuda13.5/kernels.sm_100f.cubin")));
    assert!(stored.iter().any(|ptx| ptx.len() == 41_344 && ptx.ends_with(b"}\n\n")));
    for packed in ["size", "concat"] {
        assert!(plain_bytes(&fixture(&DEFAULT_FATBIN.replace("default", packed))) == stored);
    }
    let lz4 = plain_bytes(&fixture("nvidia/cuda12.9/kernels.speed.fatbin"));
    assert!(lz4.contains(&fixture("nvidia/cuda12.9/kernels.sm_90a.cubin")));
}

#[test]
fn every_compressed_bundle_version_gives_the_plain_bundles_entries() {
    let plain = fixture(PLAIN_BUNDLE);
    for (version, method) in [(1, 0), (1, 1), (2, 0), (2, 1), (3, 0), (3, 1)] {
        let bundle = compressed(&plain, version, method, plain.len() as u64);
        assert!(plain_bytes(&bundle) == plain_bytes(&plain));
        let library = [&bundle[..], b"more data"].concat();
        assert!(find_containers(&library)[0].stored == Ok(&bundle[..]));
    }
}

#[test]
fn containers_may_follow_each_other_but_nothing_else_may() {
    let (fatbin, bundle) = (fixture(DEFAULT_FATBIN), fixture(PLAIN_BUNDLE));
    assert_eq!(
        entries(&[&fatbin[..], &[0; 24], &bundle, &fatbin, &[0]].concat()).unwrap().len(),
        14
    );
    assert_eq!(
        describe(&[&fatbin[..], b"\0tail"].concat()),
        "damaged fat binary at byte 138609: other data follows its last entry"
    );
    assert_eq!(describe(&bundle_of(&[("host-x86_64", b"")])), "the container holds no device code");
}

#[test]
fn a_wrong_label_is_an_error() {
    assert_eq!(
        describe(&patched(fixture(DEFAULT_FATBIN), ENTRY + 28, &[86])),
        "entry `sm_86` at byte 16: its container's label is wrong: \
         the bytes say cubin sm_80 (CUDA 13.5)"
    );
    assert!(read_all(&patched(fixture(DEFAULT_FATBIN), ENTRY, &[1])).is_err());
    let object = fixture("amd/llvm22/kernels.gfx90a_xnack-.v5.hsaco");
    for (target, agrees) in [("gfx90a", true), ("gfx90a:xnack+", false), ("gfx942", false)] {
        let bundle = bundle_of(&[(&format!("hipv4-amdgcn-amd-amdhsa--{target}"), &object)]);
        assert_eq!(read_all(&bundle).is_ok(), agrees, "{target}");
    }
}

#[test]
fn what_kpm_cannot_read_is_carried() {
    let unknown = patched(fixture(DEFAULT_FATBIN), ENTRY, &[77]);
    let twice = read_all(&unknown.repeat(2)).unwrap();
    assert_eq!(twice[0].1.code.to_string(), "opaque kind77.sm_80");
    assert_eq!(twice[5].1.code.to_string(), "opaque kind77.sm_80.2");
    // It keeps its header, so it is still a fat binary and reads as itself.
    assert!(read_all(&twice[0].0).unwrap() == twice[..1]);

    let lto = patched(fixture(DEFAULT_FATBIN), ENTRY, &[8]);
    assert!(describe(&lto).starts_with("LTO IR lto_80, cubin sm_90a"));

    let bundle = bundle_of(&[
        ("hip-amdgcn-amd-amdhsa--gfx90a:xnack-", &fixture("amd/llvm19/kernels.gfx90a.bc")),
        ("hip-spirv64-amd-amdhsa--amdgcnspirv", &fixture("amd/llvm22/kernels.amdgcnspirv.spv")),
    ]);
    assert_eq!(
        describe(&bundle),
        "opaque hip-amdgcn-amd-amdhsa--gfx90a_xnack-, SPIR-V amdgcnspirv"
    );
}

#[test]
fn containers_are_found_among_other_bytes() {
    let (fatbin, bundle) = (fixture(DEFAULT_FATBIN), fixture(PLAIN_BUNDLE));
    let host_code = b"\x3d\x50\xed\x55\xba\x74\x10 CCOB\0 __CLANG_OFFLOAD_BUNDLE__\0hip-%s\0\0";
    let library = [&host_code[..], &fatbin[..100], &bundle, host_code, &fatbin].concat();
    let [cut, first, second] = &find_containers(&library)[..] else { panic!() };
    assert!(cut.offset == host_code.len() && cut.stored.is_err());
    assert!(
        first.container() == Some(ContainerFormat::OffloadBundle)
            && first.stored == Ok(&bundle[..])
    );
    assert!(
        second.container() == Some(ContainerFormat::Fatbin) && second.stored == Ok(&fatbin[..])
    );
}

#[test]
fn a_stated_size_past_the_limit_is_refused_before_any_work() {
    let size = kpm_format::limits::VARIANT_BYTES.max + 1;
    let fatbin = |name| patched(fixture(name), ENTRY + 56, &size.to_le_bytes());
    for bomb in [
        fatbin("nvidia/cuda13.5/kernels.size.fatbin"),
        fatbin("nvidia/cuda12.9/kernels.speed.fatbin"),
        compressed(b"", 1, 0, size),
        compressed(b"", 3, 1, size),
    ] {
        assert!(describe(&bomb).ends_with("past the limit of 2147483648 bytes in a variant"));
    }
}

#[test]
fn data_may_not_outgrow_its_stated_size() {
    let zeros = vec![0; 1 << 20];
    let lz4 = patched(fixture("nvidia/cuda12.9/kernels.speed.fatbin"), ENTRY + 56, &[100, 0]);
    for bomb in [lz4, compressed(&zeros, 2, 0, 100), compressed(&zeros, 3, 1, 100)] {
        assert!(describe(&bomb).contains("does not decompress to the stated 100 bytes"));
    }
}
