//! `kpm build`, with real compilers.

use std::collections::BTreeSet;
use std::path::Path;

use crate::support::{Run, Terminal, World, files_under, repository, skip, tool};

const PACKAGE: &str = "[package]\nname = 'acme/k'\nversion = '1.0.0'\n";
const SCALE: &str = "void scale(float *x) { *x *= FACTOR; }\n";
const SCALE_TEST: &str = "
[modules.scale.kernels.scale]
arguments = ['x: *f32']
[[tests]]
module = 'scale'
arguments.x = [2]
expect.x = [6]
";

/// An author with a C compiler, and a package that has these keys and files.
fn author(keys: &str, files: &[(&str, &str)]) -> Option<Terminal> {
    let author = World::empty();
    if author.command("cc").arg("--version").output().is_err() {
        skip("there is no `cc`");
        return None;
    }
    author.write("kpm.toml", format!("{PACKAGE}{keys}"));
    files.iter().for_each(|(path, text)| author.write(path, text));
    Some(author)
}

/// `module target` for each output that a build compiled.
fn compiled(author: &Terminal, line: &str) -> BTreeSet<String> {
    let report = author.kpm(&format!("{line} --json")).succeeds().json();
    let outputs = report["outputs"].as_array().unwrap().iter().filter(|it| it["compiled"] == true);
    outputs.map(|it| format!("{} {}", it["module"], it["target"]).replace('"', "")).collect()
}

fn with_toolkit(author: &Terminal, nvcc: &Path) -> Terminal {
    author.env("CUDA_HOME", nvcc.ancestors().nth(2).unwrap())
}

/// A checkout of the example in a folder of this name.
fn matrix(author: &Terminal, folder: &str) -> Terminal {
    let (examples, author) = (repository().join("examples"), author.cd(folder));
    let sources = files_under(&examples.join("blas/src"));
    for path in sources.into_iter().chain([examples.join("matrix/kpm.toml")]) {
        author.write(path.strip_prefix(&examples).unwrap(), fs_err::read(&path).unwrap());
    }
    author.cd("matrix")
}

#[test]
fn one_manifest_builds_the_matrix_and_then_only_what_changed() {
    let tools = ["NVCC_13", "CLANG", "OCLOC", "GLSLANG", "POCL_7", "LAVAPIPE"].map(tool);
    let [Some(nvcc), Some(_), Some(_), Some(_), Some(pocl), Some(lavapipe)] = tools else { return };
    let author = matrix(&with_toolkit(&World::empty(), &nvcc), "first");
    let targets = "compute_75 sm_75 sm_80 sm_89 sm_90a gfx90a gfx942 gfx1100 gfx12-generic \
                   spirv64 dg2 vulkan x86-64 x86-64-v2 x86-64-v3 aarch64";
    let all = |module| targets.split(' ').map(move |target| format!("{module} {target}"));
    let expected = ["saxpy", "block_sums", "matmul"].into_iter().flat_map(all).collect();
    assert_eq!(compiled(&author, "build"), expected);
    assert_eq!(compiled(&author, "build"), BTreeSet::new());

    author.append("../blas/src/tile.h", "// matmul.c is the one that does not include this.\n");
    let users = all("matmul").filter(|it| !it.contains("x86") && !it.contains("aarch")).collect();
    assert_eq!(compiled(&author, "build"), users);

    author.kpm("pack -o k.kpkg").succeeds().never_mentions("Built").says("48 variants");
    let mut inspected = author.kpm("inspect k.kpkg --json").succeeds();
    for compiler in ["nvcc 13.5.37", "clang version 22", "ocloc 2", "glslang 1"] {
        inspected = inspected.prints(compiler);
    }
    let devices = author.env("OCL_ICD_VENDORS", pocl).env("VK_ICD_FILENAMES", lavapipe);
    devices.kpm("test").succeeds().prints("9 passed");

    // Another checkout, where nvcc's names for private symbols would give the folder away.
    let private = "namespace { __device__ float seen; }\n\
                   extern \"C\" __global__ void note(float x) { seen += x; }\n";
    let other = matrix(&author.cd("../.."), "a second/checkout");
    for checkout in [&author, &other] {
        checkout.write("../blas/src/note.cu", private);
        checkout.append("kpm.toml", "[modules.note]\ntargets = 'sm_80 gfx942'\n");
        checkout.edit("kpm.toml", "7.5+PTX 8.0 8.9 9.0a", "compute_75");
        checkout.edit("kpm.toml", "gfx90a gfx942 gfx1100 gfx12-generic", "gfx942");
        checkout.kpm("pack -o k.kpkg").succeeds();
    }
    assert!(author.bytes("k.kpkg") == other.bytes("k.kpkg"), "the archives differ");
}

#[test]
fn flags_and_lost_outputs_are_noticed_and_no_shell_is_involved() {
    let keys = "[build]\nsources = 'src'\nflags.cc = ['-DFACTOR=2', '-DWHY=$(touch ran); *']\n";
    let files = [("src/a $b/scale.c", SCALE), ("src/other.c", "void other(void) {}\n")];
    let Some(author) = author(&format!("{keys}{SCALE_TEST}"), &files) else { return };
    author.kpm("test").exits(1).prints("1 failed");
    assert!(!author.has("ran") && author.read(".kpm/build/.gitignore") == "*\n");

    author.append("kpm.toml", "[modules.scale]\nflags = ['-UFACTOR', '-DFACTOR=3']\n");
    author.kpm("test").succeeds().says("1 compiled, 1 up to date");
    let output = author.kpm("build --json").says("Fresh").json()["outputs"][0]["path"].clone();
    author.write(output.as_str().unwrap(), "damaged");
    author.kpm("build").succeeds().says("1 compiled, 1 up to date");
}

#[test]
fn a_compile_error_is_shown_as_the_compiler_wrote_it() {
    let keys = "[modules.scale]\nsource = 'scale.c'\n";
    let Some(author) = author(keys, &[("scale.c", SCALE)]) else { return };
    for _ in 0..2 {
        let failed = author.kpm("build").exits(1).says("cannot compile `scale.c`");
        failed.says("scale.c:1:30: error:").says(SCALE.trim());
    }
}

#[test]
fn a_missing_compiler_stops_a_release_and_not_a_test() {
    let keys = "supports = '8.0'\n[build.compilers]\nnvcc = 'nowhere/nvcc'\n\
                [modules.gpu]\nsource = 'gpu.cu'\ntargets = 8.0\n\
                [modules.scale]\nsource = 'scale.c'\nflags = ['-DFACTOR=3']\n";
    let files = [("scale.c", SCALE), ("gpu.cu", "")];
    let Some(author) = author(&format!("{keys}{SCALE_TEST}"), &files) else { return };
    author.kpm("pack").exits(1).says("for sm_80").says("pip install nvidia-cuda-nvcc");
    author.kpm("test").succeeds().says("leaving out sm_80").prints("1 passed");
    author.with_nvidia("sm_80", "12.9", "575.51.03").kpm("test").exits(1).says("pip install");
    author.env("PATH", "").kpm("build --target native").exits(1).says("apt install gcc");
}

#[test]
fn native_never_turns_a_gpu_module_into_a_cpu_one() {
    let files = [("k.c", "void k(void) {}\n"), ("k.cu", "__global__ void k() {}\n")];
    let Some(author) = author("[build]\nsources = 'k.*'\n", &files) else { return };
    author.kpm("pack").exits(1).says("would have CPU code only").says("no device for k.cu");
    author.kpm("build --target native").succeeds();
}

#[test]
fn no_target_or_source_is_dropped() {
    let files = [("a/k.c", "void k(void) {}\n"), ("b/k.c", ""), ("k.zig", "")];
    let Some(author) = author("[build]\nsources = 'a/*'\n", &files) else { return };
    author.kpm("build --target native;gfx942").exits(1).says("makes the target `gfx942`");
    author.kpm("build --target 8.0,gxf1032").exits(2).says("did you mean `gfx1032`?");
    author.edit("kpm.toml", "a/*", "*/k.c");
    author.kpm("build").exits(1).says("two sources").says("b/k.c");
    author.edit("kpm.toml", "*/k.c", "k.zig");
    author.kpm("build").exits(1).says("[[build.commands]]");
    assert!(!author.has(".kpm"));
}

#[test]
fn a_command_brings_in_another_language() {
    let keys = "[modules.scale]\nsource = 'scale.txt'\nflags = ['-shared', '-fPIC']\n\
                [[build.commands]]\nextension = 'txt'\ninputs = 'factor.*'\n\
                run = ['cc', '{flags}', '-include', 'factor.h', '-xc', '{source}', '-o{output}']\n\
                version = ['echo', 'textc 1.2']\n";
    let files = [("scale.txt", SCALE), ("factor.h", "#define FACTOR 2\n")];
    let Some(author) = author(&format!("{keys}{SCALE_TEST}"), &files) else { return };
    author.kpm("build --json").succeeds().prints("textc 1.2");
    author.kpm("build").succeeds().says("Fresh");
    author.edit("factor.h", "2", "3");
    author.kpm("test").succeeds().says("1 compiled");
    author.edit("kpm.toml", "textc 1.2", "textc 1.3");
    author.kpm("build").succeeds().says("1 compiled");
    author.kpm("build --target sm_80").exits(1).says("sm_80").says("CPU");
}

#[test]
#[cfg(unix)]
fn a_changed_library_or_compiler_is_built_with() {
    let keys = "[modules.scale]\nsource = 'scale.txt'\nflags = ['-Llib', '-lfactor']\n\
                [[build.commands]]\nextension = 'txt'\n\
                run = ['textc', '{source}', '-o{output}', '{flags}']\n";
    let files = [("scale.txt", &*format!("int factor(void);\n{SCALE}"))];
    let Some(author) = author(&format!("{keys}{SCALE_TEST}"), &files) else { return };
    let path = format!("{}:{}", author.path("../bin").display(), std::env::var("PATH").unwrap());
    let author = author.env("PATH", path);
    let install = |factor: u8, expression: &str| {
        author.write("lib/factor.c", format!("int factor(void) {{ return {factor}; }}"));
        let textc = format!("#!/bin/sh\ncc -shared -fPIC '-DFACTOR={expression}' -xc \"$@\"");
        author.write("../bin/textc", textc);
        let script = "chmod +x ../bin/textc; cd lib; cc -c factor.c; ar rcD libfactor.a factor.o";
        Run::of(author.command("sh").args(["-ec", script])).succeeds();
    };
    install(2, "factor()");
    author.kpm("test").fails().says("1 compiled");
    install(3, "factor()");
    author.kpm("test").succeeds().says("1 compiled");
    author.kpm("build").succeeds().says("Fresh");
    install(3, "factor()+1");
    author.kpm("test").fails().says("1 compiled");
}

#[test]
fn two_toolkits_serve_one_build() {
    let (Some(nvcc), Some(old)) = (tool("NVCC_13"), tool("PTXAS_12")) else { return };
    let ptx = ".version 7.0\n.target sm_70\n.address_size 64\n.visible .entry k() { ret; }\n";
    let keys = "[modules.k]\nsource = 'k.ptx'\ntargets = '7.0 8.0 9.0'\n";
    let Some(author) = author(keys, &[("k.ptx", ptx)]) else { return };
    // The second is found as a wheel.
    let author = with_toolkit(&author, &nvcc).env("PYTHONPATH", old.ancestors().nth(4).unwrap());
    let compilers = || {
        let report = author.env("PATH", "").kpm("build --json").succeeds().json();
        [0, 1, 2].map(|position| report["outputs"][position]["compiler"].clone())
    };
    let (old_name, new_name) = ("ptxas 12.9.86", "ptxas 13.5.37");
    assert_eq!(compilers(), [old_name, new_name, new_name]);
    let choice = format!("[build.compilers]\nptxas = {{ path = {old:?}, targets = 'a100' }}\n");
    author.append("kpm.toml", &choice);
    assert_eq!(compilers(), [old_name, old_name, new_name]);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn bitcode_and_program_binaries_run() {
    let (Some(_), Some(pocl)) = (tool("CLANG"), tool("POCL_3")) else { return };
    let author = matrix(&World::empty(), "checkout").env("OCL_ICD_VENDORS", pocl);
    let manifest = author.read("kpm.toml");
    let test = &manifest[manifest.rfind("[[tests]]").unwrap()..];
    let kernel = manifest.split("\n\n").find(|table| table.contains("kernels.matmul")).unwrap();
    let build = "[build]\nsources = '../blas/src/matmul.*'\n\
                 targets = 'llvm-x86-64 llvm-amdgcn amdgcnspirv opencl-binary'";
    author.write("kpm.toml", format!("{PACKAGE}{build}\n{kernel}\n{test}"));
    author.kpm("test").succeeds().says("4 compiled").prints("2 passed");
}

#[test]
fn the_shim_is_enough_for_everyday_kernels() {
    let Some(clang) = tool("CLANG") else { return };
    let source = "#include <hip/hip_runtime.h>\n\
        extern \"C\" __global__ void __launch_bounds__(256, 2) k(int n, float4 *x, float *sum) {\n\
          for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)\n\
            atomicAdd(sum, fmaxf(expf(x[i].x), rsqrtf(x[i].w)));\n}\n";
    let keys = format!("[build]\nsources = 'k.hip'\ncompilers.hip = {clang:?}\n");
    let Some(author) = author(&keys, &[("k.hip", source)]) else { return };
    let built = compiled(&author, "build --target mi300x --target 11.0.0");
    assert_eq!(built, ["k gfx942:sramecc+:xnack-", "k gfx1100"].map(String::from).into());
}

#[test]
fn a_wide_pattern_ships_no_source_and_no_key() {
    let files = [
        ("src/k.c", "void k(void) {}\n"),
        ("src/tile.cuh", "template <int N> __device__\nfloat tile(float x)\n{ return x; }\n"),
        ("api/k.h", "#define HD __device__\n__global__ void k();\nstruct Tile { int n; };\n"),
        ("api/usage.md", "__global__ void yours() {}\n"),
    ];
    let keys = "include = ['**/*']\n[build]\nsources = 'src'\n";
    let Some(author) = author(keys, &files) else { return };
    author.kpm("key new").succeeds();
    let key = author.read(author.kpm_home().join("keys/default"));
    author.write("deploy/signing", &key);
    let run = author.kpm("pack").exits(1).says("3 files").says("built from `src/k.c`");
    let run = run.says("<int N> __device__").says("private-key: `OPENSSH PRIVATE KEY`");
    run.never_mentions("api/").never_mentions(key.lines().nth(1).unwrap());

    author.edit("kpm.toml", "include", "allow = ['source']\ninclude");
    author.kpm("pack").exits(1).says("1 file").says("narrow the patterns");
    author.edit("kpm.toml", "'source'", "'source', 'private-key'");
    author.kpm("pack").succeeds();
}

#[test]
fn whatever_a_compiler_read_is_watched() {
    let keys = "[build]\nsources = 'k.c'\nflags = ['-Iinc', '-isystem', 'vendor', '@options']\n";
    let source = "#include \"own.h\"\n#include <theirs.h>\nvoid k(void) {}\n";
    let files = [("k.c", source), ("inc/own.h", ""), ("vendor/theirs.h", ""), ("options", "-DA")];
    let Some(author) = author(keys, &files) else { return };
    let is_noticed = |path: &str, text: &str| {
        author.kpm("build").succeeds();
        author.kpm("build").succeeds().says("Fresh");
        author.write(path, text);
        assert_eq!(compiled(&author, "build").len(), 1, "{path}");
    };
    is_noticed("vendor/theirs.h", "// new\n");
    is_noticed("options", "-DB");
    is_noticed("own.h", "// It hides the one in inc.\n");
    author.write("more.c", "void more(void) {}\n");
    author.edit("kpm.toml", "'@options'", "'more.c'");
    is_noticed("own.h", "// new\n");
}

#[test]
fn every_compiler_takes_files_from_windows_and_shows_its_errors() {
    let tools = ["NVCC_13", "CLANG", "OCLOC", "GLSLANG", "POCL_7"].map(tool);
    let [Some(nvcc), Some(_), Some(_), Some(_), Some(pocl)] = tools else { return };
    let keys = "[build]\nsources = 'src'\nflags = ['-Ifirst é', '-I', 'second é']\n\
                targets = '8.0 gfx942 opencl opencl-binary dg2 vulkan x86-64'\n";
    let headers = [("first é/a.h", ""), ("second é/b.h", ""), ("src/c.h", "")];
    let Some(author) = author(keys, &headers) else { return };
    let author = with_toolkit(&author, &nvcc).env("OCL_ICD_VENDORS", pocl);
    let glsl = "#version 450\r\n#extension GL_GOOGLE_include_directive : require\r\n";
    for (extension, first, kernel) in [
        ("CU", "", "extern \"C\" __global__ void k() {}"),
        ("CL", "", "kernel void k(global int *x) { *x = 1; }"),
        ("C", "", "void k(void) { int class = 0; (void)class; }"),
        ("COMP", glsl, "void main() {}"),
    ] {
        let includes = "#include \"a.h\"\r\n#include \"b.h\"\r\n#include \"c.h\"\r\n";
        let text = format!("\u{feff}{first}{includes}{kernel}\r\n");
        let utf16: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        author.write(format!("src/k.{extension}"), utf16);
    }
    author.kpm("build").succeeds().says("7 compiled").never_mentions("warning");
    author.kpm("build").succeeds().says("Fresh");
    assert_eq!(author.bytes(".kpm/build/spirv64/k.spv")[4..8], [0, 2, 1, 0], "SPIR-V 1.2");
    author.write("src/k.COMP", format!("\u{feff}{glsl}void main() {{ oops; }}"));
    author.kpm("build --target vulkan").exits(1).says("src/k.COMP:3: 'oops'");
    author.write("src/k.CL", "kernel void k() { oops; }");
    author.kpm("build --target dg2").exits(1).says("undeclared identifier 'oops'");
}

#[test]
fn a_misspelt_function_or_compiler_is_reported() {
    let files = [("k.c", "void hepler(void);\nvoid k(void) { hepler(); }\n")];
    let Some(author) = author("[build]\nsources = 'k.c'\n", &files) else { return };
    author.kpm("build").exits(1).says("hepler").says("-Wl,-z,undefs");
    author.append("kpm.toml", "flags = ['-Wl,-z,undefs']\n");
    author.env("CC", "gxx").kpm("build").succeeds().says("using another cc: `gxx`");
}

#[test]
fn patterns_mean_what_they_seem_to_and_slips_lose_nothing() {
    let keys = "include = 'data [1]'\n[build]\nsources = 'src/**'\n[modules.scael]\n";
    let files = [("src/a/scale.c", "void scale(void) {}\n"), ("data [1]/t.json", "{}")];
    let Some(author) = author(keys, &files) else { return };
    author.kpm("pack").exits(1).says("did you mean `scale`?");
    author.edit("kpm.toml", "scael", "scale");
    author.kpm("pack -o src/a/scale.c").exits(1).says("is no archive");
    author.kpm("pack -o out").succeeds().says("2 modules");
    author.kpm("pack -o out").succeeds();
}
