//! Vulkan SPIR-V from glslang, and fake DXIL and metallib files that have only their headers.

use super::*;

fn dxil_stand_in(part: &[u8; 4], model: u8, kind: u8, flags: u64) -> Vec<u8> {
    let words = |words: &[u32]| words.iter().flat_map(|it| it.to_le_bytes()).collect::<Vec<_>>();
    let header = [&b"DXBC"[..], &[7; 16], &words(&[1, 68, 2, 40, 56])].concat();
    let features = [&b"SFI0"[..], &words(&[8]), &flags.to_le_bytes()].concat();
    [&header[..], &features, part, &words(&[4]), &[model, 0, kind, 0]].concat()
}

fn metallib_stand_in(family: u16, os: u8, major: u8) -> Vec<u8> {
    let file = patched([&b"MTLB"[..], &[0; 84]].concat(), 4, &family.to_le_bytes());
    patched(file, 11, &[os, major, 0, 0, 0, 88])
}

#[test]
fn a_shader_gives_its_block_and_shared_memory() {
    for (name, block, shared) in
        [("saxpy", [256, 1, 1], 0), ("reduce", [256, 1, 1], 1024), ("matmul", [16, 16, 1], 2048)]
    {
        let [kernel] = inspect(&fixture(&format!("vulkan/{name}.spv"))).kernels.try_into().unwrap();
        assert_eq!((kernel.required_block, kernel.shared_bytes), (Some(block), Some(shared)));
    }
}

#[test]
fn an_interface_tells_used_from_declared() {
    let [reduce] = shader_interfaces(&fixture("vulkan/reduce.spv")).unwrap().try_into().unwrap();
    let bindings: Vec<_> = reduce.bindings.iter().map(|it| (it.binding, it.used)).collect();
    let constants: Vec<_> = reduce.constants.iter().map(|it| (it.offset, it.used)).collect();
    assert_eq!((bindings, constants), (vec![(0, true), (2, true)], vec![(0, true), (4, false)]));
}

#[test]
fn dxil_gives_its_shader_model_and_features() {
    assert_eq!(
        describe(&dxil_stand_in(b"DXIL", 0x66, 5, 1 << 14 | 1 << 40)),
        "DXIL (shader model 6.6, WaveOps, bit40)"
    );
    assert!(describe(&dxil_stand_in(b"DXIL", 0x60, 0, 0)).contains("graphics shader"));
    assert!(describe(&dxil_stand_in(b"SHEX", 0x50, 5, 0)).contains("without DXIL"));
}

#[test]
fn a_metallib_gives_its_platform_and_version() {
    assert_eq!(describe(&metallib_stand_in(0x8001, 0x81, 14)), "metallib macos (14.0 or later)");
    assert_eq!(describe(&metallib_stand_in(1, 0x87, 0)), "metallib ios-simulator");
    assert_eq!(describe(&metallib_stand_in(1, 0, 0)), "metallib ios");
    assert!(describe(&metallib_stand_in(1, 0x83, 17)).starts_with("kpm cannot use"));
}

#[test]
fn damaged_headers_never_panic() {
    for file in [dxil_stand_in(b"DXIL", 0x66, 5, 0), metallib_stand_in(0x8001, 0x81, 14)] {
        for at in 0..file.len() {
            assert!(read_all(&file[..at]).is_err());
            let _ = read_all(&patched(file.clone(), at, &[0xff]));
        }
    }
}

#[test]
fn dxil_with_no_validators_digest_is_marked_unsigned() {
    let with_digest = |byte| patched(dxil_stand_in(b"DXIL", 0x60, 5, 0), 4, &[byte; 16]);
    assert_eq!(describe(&with_digest(0)), "DXIL (shader model 6.0, unsigned)");
    assert_eq!(describe(&with_digest(1)), "DXIL (shader model 6.0)");
}
