use std::collections::BTreeMap;

use kpm_format::kernel::Kernel;

use super::*;

const FOUR_CUBINS_13: &str = "cubin sm_80 (CUDA 13.5), cubin sm_90a (CUDA 13.5), \
    cubin sm_100 (CUDA 13.5), cubin sm_100f (CUDA 13.5)";
const FOUR_OBJECTS: &str = "code object gfx1100 (vN), code object gfx90a:xnack+ (vN), \
    code object gfx90a:xnack- (vN), code object gfx942 (vN)";

/// What a fixture's name says of how it was built.
fn expected(name: &str) -> String {
    let (folder, file) = name.rsplit_once('/').unwrap();
    let toolkit = folder.trim_start_matches("nvidia/cuda");
    let isa = if toolkit == "12.9" { "8.8" } else { "9.5" };
    match (folder, &file.split('.').collect::<Vec<_>>()[1..]) {
        ("triton", ["80", "cubin"]) => "cubin sm_80 (CUDA 12.9)".into(),
        ("triton", ["90", "cubin"]) => "cubin sm_90a (CUDA 13.4)".into(),
        ("triton", ["90", "ptx"]) => "PTX compute_90a (ISA 9.4)".into(),
        ("triton", ["gfx942", "hsaco"]) => "code object gfx942 (v5)".into(),
        (_, ["ptxas12", minor, sm, "cubin"]) => format!("cubin {sm} (CUDA 12.{minor})"),
        (_, [sm, "cubin"]) => format!("cubin {sm} (CUDA {toolkit})"),
        (_, [target, "ptx"]) => format!("PTX {target} (ISA {isa})"),
        (_, [target, "ltoir"]) => format!("LTO IR {target}"),
        (_, ["concat", "fatbin"]) => format!("PTX compute_75 (ISA 9.5), {FOUR_CUBINS_13}"),
        (_, [_, "fatbin"]) => {
            format!("{}, PTX compute_75 (ISA {isa})", FOUR_CUBINS_13.replace("13.5", toolkit))
        }
        (_, [id, version, "hsaco"]) => format!("code object {} ({version})", id.replace('_', ":")),
        ("amd/llvm19", [_, "hipfb"]) => FOUR_OBJECTS.replace('N', "5"),
        (_, [_, "hipfb"]) => FOUR_OBJECTS.replace('N', "6"),
        (_, ["amdgcnspirv", "spv"]) => "SPIR-V amdgcnspirv".into(),
        (_, ["glibc", level, "so"]) => format!("CPU {level} (glibc-2.29)"),
        (_, ["musl", level, "so"]) => format!("CPU {level} (musl)"),
        (_, ["aarch64", .., "so"]) => "CPU aarch64".into(),
        (_, [.., "so"]) => "CPU x86-64".into(),
        ("intel", [gpu, "zebin"]) => format!("zebin {gpu}"),
        ("opencl", ["clang22", "spv"]) => "SPIR-V spirv64 (v1.4)".into(),
        ("opencl", _) => "SPIR-V spirv64 (v1.0)".into(),
        ("vulkan", _) => "Vulkan SPIR-V 1.3".into(),
        (_, ["neutral", _, "bc"]) => "bitcode llvm-amdgcn (LLVM 19, v5)".into(),
        (_, ["x86_64", "neutral", _, "bc"]) => "bitcode llvm-x86-64 (LLVM 19)".into(),
        (_, [processor, "bc"]) => {
            let attribute = format!("\"target-cpu\"=\"{processor}\"");
            BinaryError::TargetInBitcode { attribute, llvm: 19 }.to_string()
        }
        _ => panic!("say here what {name} holds"),
    }
}

fn kernel(file: &[u8], name: &str) -> Kernel {
    inspect(file).kernels.into_iter().find(|kernel| kernel.name == name).unwrap()
}

fn layout(kernel: &Kernel) -> Vec<(u32, u32)> {
    kernel.parameters.iter().flatten().map(|p| (p.offset, p.size)).collect()
}

#[test]
fn every_fixture_gives_its_requirement() {
    let wrong: Vec<_> = (fixture_names().into_iter())
        .map(|name| (describe(&fixture(&name)), expected(&name), name))
        .filter(|(actual, expected, _)| actual != expected)
        .collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn opencl_kernels_have_their_parameters_and_work_group_sizes() {
    for name in
        ["opencl/kernels.clang22.spv", "opencl/kernels.spirv1.0.spv", "intel/kernels.dg2.zebin"]
    {
        let file = fixture(name);
        assert_eq!(inspect(&file).kernels.len(), 3, "{name}");
        assert_eq!(layout(&kernel(&file, "saxpy")), [(0, 4), (4, 4), (8, 8), (16, 8)], "{name}");
        assert_eq!(kernel(&file, "matmul").required_block, Some([16, 16, 1]), "{name}");
    }
    assert_eq!(kernel(&fixture("intel/kernels.pvc.zebin"), "reduce_sum").shared_bytes, Some(1024));
}

#[test]
fn a_zebins_ip_version_decides_over_its_family() {
    // The fixtures' compiler predates this note, so the core family's is turned into one.
    let file = fixture("intel/kernels.dg2.zebin");
    let note = memchr::memmem::find(&file, b"\x02\0\0\0IntelGT\0").unwrap();
    let file = patched(file, note, b"\x06\0\0\0IntelGT\0\x05\x00\x0e\x03");
    assert_eq!(describe(&file), "zebin dg2-g11");
}

#[test]
fn every_figure_agrees_with_the_vendors_tools() {
    type Figures = BTreeMap<String, BTreeMap<String, u32>>;
    let files: BTreeMap<String, Figures> =
        serde_json::from_slice(&fixture("resources.json")).unwrap();
    assert!(!files.is_empty());
    for (file, expected) in files {
        let kernels = inspect(&fixture(&file)).kernels;
        assert!(kernels.iter().map(|kernel| &kernel.name).eq(expected.keys()), "{file}");
        for kernel in kernels {
            for (figure, value) in &expected[&kernel.name] {
                let actual = match figure.as_str() {
                    "registers" | "vgprs" => kernel.registers,
                    "sgprs" => kernel.scalar_registers,
                    "stack" => kernel.stack_bytes,
                    "shared" => kernel.shared_bytes,
                    other => panic!("unknown figure {other}"),
                };
                assert_eq!(actual, Some(*value), "{file} {} {figure}", kernel.name);
            }
        }
    }
}

#[test]
fn every_format_agrees_on_one_sources_launch_facts() {
    let mut checked = 0;
    for name in fixture_names().iter().filter(|n| n.contains("/kernels.") && !n.contains("cpu/")) {
        for (_, inspected) in read_all(&fixture(name)).unwrap_or_default() {
            if matches!(inspected.code, kpm_format::Code::Bitcode(_)) {
                continue;
            }
            let [_, _, reduce, saxpy] = &inspected.kernels[..] else { continue };
            assert_eq!(layout(saxpy), [(0, 4), (4, 4), (8, 8), (16, 8)], "{name}");
            assert_eq!(layout(reduce), [(0, 4), (8, 8), (16, 8)], "{name}");
            assert_eq!(reduce.max_threads, Some(256), "{name}");
            if let Some(shared) = reduce.shared_bytes {
                assert_eq!(shared - reduce.reserved_shared_bytes, 1024, "{name}");
            }
            assert_eq!(reduce.spill_bytes, (!inspected.code.is_ir()).then_some(0), "{name}");
            checked += 1;
        }
    }
    assert!(checked > 60);
}

#[test]
fn triton_kernels_have_a_required_block_and_two_extra_parameters() {
    for name in ["triton/matmul.90.cubin", "triton/matmul.90.ptx"] {
        let matmul = kernel(&fixture(name), "matmul");
        assert_eq!(matmul.required_block, Some([128, 1, 1]));
        assert_eq!(layout(&matmul), [(0, 8), (8, 8), (16, 8), (24, 4), (32, 8), (40, 8)]);
    }
}

#[test]
fn bitcode_names_its_kernels_and_not_what_they_call() {
    let names =
        |name| kpm_format::text::join(inspect(&fixture(name)).kernels.iter().map(|k| &k.name));
    assert_eq!(
        names("amd/llvm19/kernels.neutral.llvm19.bc"),
        "matmul, matmul_rb, reduce_sum, saxpy"
    );
    assert_eq!(names("cpu/kernels.x86_64.neutral.llvm19.bc"), "matmul, reduce_sum, saxpy");
}

#[test]
fn compilers_are_named() {
    for (name, compiler) in [
        ("nvidia/cuda13.5/kernels.sm_90.cubin", "ptxas 13.5.37"),
        ("nvidia/cuda12.9/kernels.sm_90.cubin", "CUDA 12.9"),
        ("nvidia/cuda12.9/kernels.compute_75.ptx", "NVVM 12.9.86"),
        ("amd/llvm22/kernels.gfx90a.v5.hsaco", "Debian clang version 22.1.8 (1~deb12u1)"),
    ] {
        assert_eq!(inspect(&fixture(name)).compiler.unwrap(), compiler);
    }
}

#[test]
fn a_declared_target_is_held_against_the_bytes() {
    let declare = |name: &str, target: &str| {
        let mut inspected = inspect(&fixture(name));
        inspected.declare(&target.parse().unwrap()).ok().map(|()| inspected.code.target_name())
    };
    for (name, target, result) in [
        ("nvidia/cuda13.5/kernels.sm_90.cubin", "h100", Some("sm_90")),
        ("nvidia/cuda13.5/kernels.sm_90.cubin", "sm_90a", None),
        ("nvidia/cuda13.5/kernels.sm_90.cubin", "compute_90", None),
        ("nvidia/cuda13.5/kernels.sm_90a.cubin", "sm_90", None),
        ("nvidia/cuda12.9/kernels.sm_80.cubin", "sm_86", None),
        ("nvidia/cuda12.9/kernels.sm_100.cubin", "sm_100f", Some("sm_100f")),
        ("nvidia/cuda12.9/kernels.sm_100f.cubin", "sm_100", Some("sm_100f")),
        ("nvidia/cuda12.9/kernels.sm_100a.cubin", "sm_100f", None),
        ("nvidia/cuda12.9/kernels.compute_75.ptx", "sm_75", Some("compute_75")),
        ("nvidia/cuda12.9/kernels.compute_75.ptx", "compute_75", Some("compute_75")),
        ("nvidia/cuda12.9/kernels.compute_90a.ptx", "compute_90", None),
        ("nvidia/cuda13.5/kernels.lto_90.ltoir", "sm_90a", Some("lto_90a")),
        ("nvidia/cuda13.5/kernels.lto_90.ltoir", "sm_80", None),
        ("amd/llvm22/kernels.gfx90a_xnack+.v5.hsaco", "gfx90a:xnack+", Some("gfx90a:xnack+")),
        ("amd/llvm22/kernels.gfx90a_xnack+.v5.hsaco", "gfx90a", None),
        ("amd/llvm22/kernels.gfx942.v5.hsaco", "sm_90", None),
        ("amd/llvm22/kernels.amdgcnspirv.spv", "gfx942", None),
        ("cpu/kernels.x86-64-v3.so", "x86-64-v3+avxvnni", Some("x86-64-v3+avxvnni")),
        ("cpu/kernels.x86-64-v3.so", "aarch64", None),
        ("cpu/kernels.aarch64.armv8.2-a+sve.so", "aarch64+sve", Some("aarch64+sve")),
        ("cpu/kernels.aarch64.armv8-a.so", "x86-64", None),
    ] {
        assert_eq!(declare(name, target).as_deref(), result, "{name} as {target}");
    }
}

#[test]
fn an_x86_object_needs_its_level_from_the_bytes_or_the_author() {
    let mut silent = inspect(&fixture("cpu/kernels.x86-64-v3.so"));
    assert!(silent.kernels.iter().map(|k| &k.name).eq(["matmul", "reduce_sum", "saxpy"]));
    assert!(silent.needs_declaration());
    silent.declare(&"x86-64".parse().unwrap()).unwrap();
    assert!(!silent.needs_declaration());
    assert!(!inspect(&fixture("cpu/kernels.aarch64.armv8-a.so")).needs_declaration());

    let mut stated = inspect(&fixture("cpu/hosted.glibc.x86-64-v3.so"));
    assert!(!stated.needs_declaration());
    assert_eq!(
        stated.declare(&"x86-64-v2".parse().unwrap()).unwrap_err().to_string(),
        "declared as `x86-64-v2`, but its bytes say CPU x86-64-v3 (glibc-2.29)"
    );
}

#[test]
fn code_object_flags_are_read_by_version() {
    let generic = inspect(&fixture("amd/llvm22/kernels.gfx11-generic.v6.hsaco")).code;
    assert!(matches!(generic, kpm_format::Code::Hsaco(hsaco) if hsaco.generic_version == 1));
    // No current compiler writes version 3, so this is a version 4 file with its header changed.
    let v3 = patched(fixture("amd/llvm22/kernels.gfx90a.v4.hsaco"), 8, &[1]);
    assert_eq!(describe(&patched(v3, 49, &[2])), "code object gfx90a:sramecc+:xnack- (v3)");
    let relabelled = patched(fixture("amd/llvm22/kernels.gfx942.v5.hsaco"), 48, &[0x4f]);
    assert!(describe(&relabelled).ends_with("its header says gfx950, and its metadata gfx942"));
}

#[test]
fn unlinked_code_is_refused_with_a_hint() {
    for (name, hint) in [
        ("amd/llvm22/kernels.gfx942.v5.hsaco", "ld.lld -shared"),
        ("nvidia/cuda12.9/kernels.sm_80.cubin", "nvcc -dlink"),
        ("cpu/kernels.x86-64.so", "-shared"),
    ] {
        let error = read_all(&patched(fixture(name), 16, &[1])).unwrap_err();
        assert!(error.hint().unwrap().contains(hint), "{name}: {error}");
    }
}

#[test]
fn an_unrecognised_file_is_told_what_kpm_reads() {
    let error = entries(&fixture("src/kernels.cu")).unwrap_err();
    assert_eq!(error.to_string(), "not a kernel file: it starts with `// saxpy, shared`");
    assert!(error.hint().unwrap().starts_with("kpm reads cubins, PTX"));
    assert_eq!(describe(b""), "not a kernel file: it is empty");
}

#[test]
fn ptx_reads_the_same_however_it_was_saved() {
    let clean = fixture("nvidia/cuda12.9/kernels.compute_75.ptx");
    let crlf = str::from_utf8(&clean).unwrap().replace('\n', "\r\n");
    let utf16 = |unit: fn(u16) -> [u8; 2]| -> Vec<u8> {
        format!("\u{feff}{crlf}").encode_utf16().flat_map(unit).collect()
    };
    for saved in [
        format!("\u{feff}{crlf}").into_bytes(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
        [&clean[..], b"\0"].concat(),
    ] {
        assert!(read_all(&saved).unwrap() == read_all(&clean).unwrap());
    }
}

#[test]
fn ptx_is_parsed_and_not_searched() {
    let ptx = b"/* .version 1.0 \xe9 */ // .target sm_50
        .version 8.0 .target debug, sm_90a .address_size 64
        .file 1 \"/src/{.entry fake(\"
        .extern .entry elsewhere(.param .u32 n);
        .func helper() { /* } */ ret; }
        .visible .entry k(.param .u8 a, .param .align 16 .b8 s[24], // .param .u64 no,
            .param .u64 .ptr.global.align 128 p, .param .f16 h) .maxntid 0x10, 4
        { .shared .align 2 .b8 x[6]; .shared .f64 y[2][3];
          { ld.shared.f32 %f, [y]; } }
        .entry bare { ret; }";
    let inspected = inspect(ptx);
    assert_eq!(inspected.code.to_string(), "PTX compute_90a (ISA 8.0)");
    let [bare, k] = &inspected.kernels[..] else { panic!("{inspected:?}") };
    assert_eq!(bare.parameters, Some(Vec::new()));
    assert_eq!(layout(k), [(0, 1), (16, 24), (40, 8), (48, 2)]);
    assert_eq!((k.max_threads, k.shared_bytes), (Some(64), Some(56)));
    assert_eq!(kernel(&[&ptx[..], b".shared .b8 g[4];"].concat(), "k").shared_bytes, None);
    assert!(describe(&ptx[..ptx.len() - 1]).ends_with("a `}` to close this block on line 10"));
}

#[test]
fn tile_ir_gives_its_version_and_kernels_and_survives_damage() {
    for version in ["13.2", "13.5"] {
        let file = fixture(&format!("tile/add.{version}.tilebc"));
        let names = kpm_format::text::join(inspect(&file).kernels.iter().map(|it| &it.name));
        assert_eq!((describe(&file), &*names), (format!("Tile IR {version}"), "add_f32, add_i32"));
        assert!(describe(&patched(file.clone(), 10, &[1])).ends_with("(preview)"));
        for at in 0..file.len() {
            assert!(read_all(&file[..at]).is_err());
            let _ = read_all(&patched(file.clone(), at, &[0xff]));
        }
    }
}

#[test]
fn ptx_is_unlinked_only_if_it_uses_what_neither_it_nor_the_driver_defines() {
    let ptx = |declaration: &str, body: &str| {
        describe(
            format!(".version 8.0 .target sm_80 {declaration}; .entry k {{ {body} }}").as_bytes(),
        )
    };
    let helper = ".extern .func (.param .b32 result) _Z6helperf(.param .b32 x)";
    assert!(ptx(helper, "call (r), _Z6helperf, (x);").contains("needs `helper(float)`"));
    assert!(ptx(".extern .global .align 4 .u32 far", "ld.global.u32 r, [far];").contains("`far`"));
    for (declaration, body) in [
        (helper, "ret; // _Z6helperf\n"),
        (".extern .func (.param .b32 result) vprintf()", "call vprintf;"),
        (".extern .shared .align 4 .b8 tile[]", "mov.u32 r, tile;"),
    ] {
        assert_eq!(ptx(declaration, body), "PTX compute_80 (ISA 8.0)", "{declaration}");
    }
}
