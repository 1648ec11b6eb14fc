use super::*;
use crate::tests::fixture;

const HOST: &str = "cpu/kernels.x86-64.so";
const CUBIN: &str = "nvidia/cuda13.5/kernels.sm_90.cubin";
const PTX: &str = "nvidia/cuda12.9/kernels.compute_75.ptx";

fn found_in(file: &[u8]) -> (Vec<Vec<u8>>, String) {
    let mut search = Search::new(file, &|_| ());
    let found = search.by_ref().map(|found| found.bytes().unwrap().into_owned()).collect();
    (found, search.passed_over.to_string())
}

#[test]
fn embedded_variants_come_out_byte_for_byte() {
    let names = [
        CUBIN,
        PTX,
        "amd/llvm22/kernels.gfx942.v5.hsaco",
        "vulkan/reduce.spv",
        "opencl/kernels.clang22.spv",
        "intel/kernels.dg2.zebin",
        "tile/add.13.5.tilebc",
    ];
    let variants = names.map(fixture);
    let library = [fixture(HOST), variants.join(&b"\0\x01host data\0"[..]), vec![0; 8]].concat();
    let (found, passed_over) = found_in(&library);
    assert_eq!((found.len(), &*passed_over), (names.len(), ""));
    for (name, (found, variant)) in names.iter().zip(found.iter().zip(&variants)) {
        assert!(found == variant, "{name}");
    }
}

#[test]
fn shaders_back_to_back_and_ptx_with_no_nul_are_told_apart() {
    let [saxpy, reduce, ptx] = ["vulkan/saxpy.spv", "vulkan/reduce.spv", PTX].map(fixture);
    let library = [&fixture(HOST), &saxpy[..], &reduce, &ptx, b"another string\0"].concat();
    assert!(found_in(&library).0 == [saxpy, reduce, ptx.trim_ascii_end().to_vec()]);
}

#[test]
fn a_zstd_frame_counts_only_if_it_holds_a_gpu_binary() {
    let frame = |bytes: &[u8]| zstd::bulk::compress(bytes, 1).unwrap();
    let unsized_frame = zstd::encode_all(&fixture(CUBIN)[..], 1).unwrap();
    let library =
        [fixture(HOST), frame(&fixture(CUBIN)), frame(b"weights"), unsized_frame].concat();
    let (found, passed_over) = found_in(&library);
    assert!(found == [fixture(CUBIN), fixture(CUBIN)]);
    assert_eq!(passed_over, "passed over zstd data that is no GPU binary (1)");
}

#[test]
fn what_only_starts_like_code_is_counted_and_is_no_damage() {
    let library =
        [&fixture(HOST), &b".version 8.0\n.target sm_80\n.entry \x07"[..], &fixture(CUBIN)[..200]]
            .concat();
    let Survey { modules, damage, passed_over, .. } = survey(&library, &|_| ());
    assert!(modules.is_empty() && damage.is_empty());
    assert!(passed_over.to_string().ends_with("may be compressed (2)"), "{passed_over}");
}

#[test]
fn labels_say_what_reading_every_entry_says() {
    for name in ["nvidia/cuda13.5/kernels.size.fatbin", "amd/llvm22/kernels.compressed.hipfb"] {
        let container = fixture(name);
        let [one] = survey(&container, &|_| ()).modules.try_into().unwrap();
        // Far more than is read in full.
        let [many] = survey(&container.repeat(200), &|_| ()).modules.try_into().unwrap();
        assert_eq!((&many.variants, many.count), (&one.variants, 200));
    }
}

#[test]
fn a_damaged_library_never_panics() {
    let parts = [CUBIN, "vulkan/saxpy.spv", "tile/add.13.2.tilebc"].map(fixture);
    let library = [&b"\0"[..], &parts.concat()].concat();
    for at in (0..library.len()).rev().take(3000).step_by(7) {
        let mut changed = library.clone();
        changed[at] ^= 0xff;
        assert!(survey(&changed, &|_| ()).modules.len() <= 3);
        assert!(survey(&library[..at], &|_| ()).modules.len() <= 3);
    }
}
