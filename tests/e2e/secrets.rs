//! What `kpm pack` keeps from shipping, on the output of real compilers.

use std::path::Path;

use kpm_format::Digest;
use kpm_format::blob::{Blob, Class};

use crate::support::{Kpkg, Run, Terminal, World, files_under, fixture, tool};

mod contents;
mod exits;
#[cfg(unix)]
mod links;

/// In a comment of each source, and in its folder's name.
const MARKER: &str = "MARKER";
const CUDA: &str = "extern \"C\" __global__ void k(float *y) { *y *= 2; } // MARKER\n";
const OPENCL: &str = "kernel void k(global float *y) { *y *= 2; } // MARKER\n";
const C: &str = "void k(float *y) { *y *= 2; } // MARKER\n";
const GLSL: &str = "#version 450\n// MARKER\n\
    layout(binding = 0) buffer B { float y; };\nvoid main() { y *= 2; }\n";

/// Whether any file under a folder holds `text`, as it is or as a blob.
fn holds(folder: &Path, text: &str) -> bool {
    files_under(folder).into_iter().any(|path| {
        let stored = fs_err::read(path).unwrap();
        // A small frame states its size in its header (RFC 8878, 3.1.1.1).
        let plain = match stored[..] {
            [0x28, 0xb5, 0x2f, 0xfd, 0x20, size, ..] => u64::from(size),
            [0x28, 0xb5, 0x2f, 0xfd, 0x60, a, b, ..] => u64::from(u16::from_le_bytes([a, b])) + 256,
            [0x28, 0xb5, 0x2f, 0xfd, _, a, b, c, d, ..] => u32::from_le_bytes([a, b, c, d]).into(),
            _ => return String::from_utf8_lossy(&stored).contains(text),
        };
        let (digest, size) = (Digest::of(&stored), stored.len() as u64);
        let blob = Blob::new(Class::File, digest, size, plain);
        String::from_utf8_lossy(&blob.open(&stored).unwrap()).contains(text)
    })
}

fn assert_unmarked(archive: &Kpkg) {
    let bytes = fs_err::read(&archive.path).unwrap();
    assert!(!String::from_utf8_lossy(&bytes).contains(MARKER));
    for blob in &archive.release.blobs {
        let mut members = archive.members.iter();
        let (_, place) = members.find(|(name, _)| name.ends_with(&blob.digest.hex())).unwrap();
        let plain = blob.open(&bytes[place.clone()]).unwrap();
        assert!(!String::from_utf8_lossy(&plain).contains(MARKER));
    }
}

/// Each set of flags is refused with that evidence until it is allowed. With none, it packs clean.
fn refuses(compiler: &Path, line: &str, (name, source): (&str, &str), leaks: &[(&str, &[&str])]) {
    let world = World::unconnected();
    let folder = world.author.cd(MARKER);
    folder.write(name, source);
    let is_cpu = line.contains("-shared");
    let target = if is_cpu { std::env::consts::ARCH.replace('_', "-") } else { String::new() };
    let target = if is_cpu { format!(", target = '{target}'") } else { target };
    let pack = |flags: &str, allow: &str| {
        let mut command = folder.command(compiler);
        command.args(line.split(' ')).args(flags.split_whitespace()).args(["-o", "k.out"]);
        // Bitcode keeps the source's name as it was given.
        let is_relative = flags.is_empty() && line.contains("-emit-llvm");
        Run::of(command.arg(if is_relative { name.into() } else { folder.path(name) })).succeeds();
        let files = format!("files = [{{ path = 'k.out'{target} }}]");
        let package = "[package]\nname = 'acme/k'\nversion = '1.0.0'";
        folder.write("kpm.toml", format!("{package}\n[modules.k]\n{files}\n{allow}"));
        folder.kpm("pack -o k.kpkg")
    };
    for (flags, evidence) in leaks {
        let run = says_all(pack(flags, "").fails().says("`k.out`"), evidence);
        assert!(!folder.has("k.kpkg"));
        let allow = &run.stderr[run.stderr.find("allow = [").unwrap()..];
        folder.append("kpm.toml", &allow[..=allow.find(']').unwrap()]);
        folder.kpm("pack -o allowed.kpkg").succeeds();
    }
    pack("", "").succeeds();
    assert_unmarked(&Kpkg::open(folder.path("k.kpkg")));
}

fn says_all(run: Run, evidence: &[&str]) -> Run {
    evidence.iter().fold(run, |run, text| run.says(text))
}

#[test]
fn nvcc_leaks_are_refused() {
    let Some(nvcc) = tool("NVCC_13") else { return };
    let cubin: &[(&str, &[&str])] = &[
        ("-lineinfo", &["/MARKER", "embedded-ir: PTX", "drop -lineinfo"]),
        ("-G", &["/MARKER", "debug-info:"]),
        ("-lineinfo --source-in-ptx", &["/MARKER"]),
    ];
    refuses(&nvcc, "-cubin -arch=sm_90", ("k.cu", CUDA), cubin);
    let ptx: &[(&str, &[&str])] =
        &[("-G", &["MARKER/k.cu"]), ("-lineinfo --source-in-ptx", &["source:", "// MARKER"])];
    refuses(&nvcc, "-ptx -arch=sm_90", ("k.cu", CUDA), ptx);
}

#[test]
fn an_import_allows_a_librarys_paths_and_never_its_source() {
    let Some(nvcc) = tool("NVCC_13") else { return };
    let author = World::unconnected().author;
    author.write("k.cu", CUDA);
    let flags = "-ptx -arch=sm_90 -lineinfo --source-in-ptx k.cu -o k.ptx";
    Run::of(author.command(nvcc).args(flags.split(' '))).succeeds();
    author.kpm("import k.ptx --name acme/k --version 1.0.0 -o k").succeeds();
    assert!(author.read("k/kpm.toml").contains("\"paths\""));
    author.cd("k").kpm("pack").fails().says("source:");
}

#[test]
fn the_path_in_an_assertion_is_found_in_compressed_code() {
    let Some(nvcc) = tool("NVCC_13") else { return };
    let source = "#include <assert.h>\n__global__ void k(int n) {\n#ifdef A\nassert(n);\n#endif\n}";
    for line in ["-fatbin -arch=compute_90", "-fatbin -arch=compute_90 -code=sm_90"] {
        refuses(&nvcc, line, ("k.cu", source), &[("-DA", &["MARKER/k.cu", "-DNDEBUG"])]);
    }
}

#[test]
fn clang_leaks_are_refused() {
    let Some(clang) = tool("CLANG") else { return };
    let leaks: &[(&str, &[&str])] =
        &[("-g", &["/MARKER", "debug-info:"]), ("-gdwarf-5 -gembed-source", &["// MARKER"])];
    let amd = "--target=amdgcn-amd-amdhsa -nogpulib -O2";
    refuses(&clang, &format!("{amd} -mcpu=gfx90a"), ("k.cl", OPENCL), leaks);
    refuses(&clang, &format!("{amd} -c -emit-llvm"), ("k.cl", OPENCL), leaks);
}

#[test]
fn glslang_leaks_are_refused() {
    let Some(glslang) = tool("GLSLANG") else { return };
    let evidence: &[&str] = &["MARKER/k.comp", "// MARKER", "debug-info:"];
    refuses(&glslang, "-V", ("k.comp", GLSL), &[("-g", evidence), ("-gVS", evidence)]);
}

#[test]
#[cfg(target_os = "linux")]
fn cc_leaks_are_refused() {
    let evidence: &[&str] = &["/MARKER", "debug-info:"];
    let leaks = [("-g", evidence), ("-g -gz", evidence)];
    refuses(Path::new("cc"), "-shared -fPIC", ("k.c", C), &leaks);
}

#[test]
fn a_binary_that_embeds_ir_is_refused_or_guarded_as_ir() {
    let world = World::unconnected();
    let package = |version| world.package("acme/k", version).file("intel/kernels.pvc.zebin");
    let class = |archive: Kpkg| {
        let digest = archive.frame_of("pvc");
        archive.release.blobs.into_iter().find(|it| it.digest.hex() == digest).unwrap().class
    };
    assert_eq!(class(package("1.0.0").file("opencl/kernels.spirv1.0.spv").pack()), Class::Ir);
    package("1.1.0").folder().kpm("pack").fails().says("SPIR-V in section `.spv`");
    assert_eq!(class(package("1.2.0").allow("embedded-ir").pack()), Class::Binary);
}

#[test]
fn variants_must_agree_on_kernels_and_parameters() {
    let world = World::unconnected();
    let ptx = |entry| format!(".version 7.0\n.target sm_75\n.visible .entry {entry} {{ ret; }}\n");
    let package = |version, entry| {
        let other = ptx("k(.param .u32 n)").replace("sm_75", "sm_80");
        world.package("acme/k", version).made("a.ptx", ptx(entry)).made("b.ptx", other)
    };
    package("1.0.0", "j(.param .u32 n)").folder().kpm("pack").fails().says("it lacks `j`");
    let wide = || package("1.1.0", "k(.param .u64 n)");
    wide().folder().kpm("pack").fails().says("takes bytes [4 at 0], but [8 at 0] in `a.ptx`");
    wide().allow("kernel-mismatch").pack();
}

#[test]
fn packing_warns_of_weak_fallbacks_and_shows_coverage() {
    let world = World::unconnected();
    let package = |version| world.package("acme/k", version).cubin("sm_80");
    let run = package("1.0.0").ptx("compute_90a").folder().kpm("pack").succeeds();
    run.says("runs on sm_90 alone");
    let newer = package("1.1.0").file("nvidia/cuda13.5/kernels.compute_75.ptx");
    newer.folder().kpm("pack").succeeds().says("no fallback on drivers before CUDA 13.5");
    let run = package("1.2.0").ptx("compute_75").hsaco("gfx942").folder().kpm("pack").succeeds();
    let lines: Vec<_> =
        run.stderr.lines().map(|it| it.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    for line in ["binary from CUDA 12.0 A100, RTX 30, RTX 40", "binary MI300"] {
        assert!(lines.iter().any(|it| it == line), "{run}");
    }
    run.says("IR from CUDA 12.9").says("V100, MI100").never_mentions("warning");
}

/// Compiles the fixture's kernel, and imports it into the folder that is returned.
fn import_triton(author: &Terminal, builds: &[&str]) -> Option<(Run, Terminal)> {
    let (triton, python) = (tool("TRITON")?, tool("PYTHON")?);
    let folder = author.cd(MARKER);
    folder.write("axpy.py", fs_err::read(fixture("src/axpy.py")).unwrap());
    let mut command = folder.command(python);
    command.env("PYTHONPATH", triton).env("TRITON_CACHE_DIR", folder.path("cache"));
    Run::of(command.arg("axpy.py").args(builds)).succeeds();
    let run = folder.kpm("import cache --name acme/axpy --version 1.0.0 -o ../axpy").succeeds();
    Some((run, author.cd("axpy")))
}

#[test]
fn tritons_defaults_are_refused() {
    let world = World::unconnected();
    let builds = ["sm_90:256", "gfx942:256"];
    let Some((run, folder)) = import_triton(&world.author, &builds) else { return };
    run.says("warning").says("/MARKER").says("TRITON_DISABLE_LINE_INFO=1");
    let run = folder.kpm("pack").fails().says("2 variants").says("/MARKER");
    run.says("embedded-ir: PTX").says("TRITON_DISABLE_LINE_INFO=1");
}

#[test]
fn a_triton_kernel_is_installed_with_its_launch_facts() {
    let world = World::new();
    let author = world.author.env("TRITON_DISABLE_LINE_INFO", "1");
    let builds = ["sm_90:256", "gfx942:256", "sm_90:512"];
    let Some((run, folder)) = import_triton(&author, &builds) else { return };
    run.prints("3 variants in 2 modules").never_mentions("warning").never_mentions("ptx");
    folder.kpm("pack -o axpy.kpkg").succeeds();
    assert_unmarked(&Kpkg::open(folder.path("axpy.kpkg")));
    folder.kpm(&format!("publish axpy.kpkg --registry ../{}", World::REGISTRY)).succeeds();
    world.kpm("install acme/axpy --profile sm_90 --profile gfx942").succeeds();

    let report = world.kpm("inspect acme/axpy --json").succeeds().json();
    for (target, threads) in [("sm_90a", 128), ("gfx942", 256)] {
        let mut variants = report["variants"].as_array().unwrap().iter();
        let launch = &variants.find(|it| it["target"] == target).unwrap()["kernels"][0]["launch"];
        let arguments = ["n: i32", "a: f32", "x: *f32", "y: *f32", "total: *f32"];
        assert_eq!(launch["arguments"], serde_json::json!(arguments), "{report}");
        assert_eq!(launch["hidden_arguments"].as_array().unwrap().len(), 2);
        assert_eq!(launch["block"][0], threads);
        assert!(launch["dynamic_shared_bytes"].as_u64().unwrap() > 0);
    }
}
