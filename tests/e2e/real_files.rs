//! What the vendors' own compilers write: unlinked code, C++ names, Tile IR, DXIL and metallibs.

use std::path::Path;

use crate::support::{Run, Terminal, World, fixture, tool};

const CALLS_OUT: &str = "extern __device__ float helper(float);\n\
                         __global__ void k(float *p) { *p = helper(*p); }";
const TEMPLATES: &str = "#include <cstdio>\n\
    template <class T> __global__ void scale(T *p) { printf(\"%d\", int(*p)); }\n\
    template __global__ void scale<float>(float *);\n\
    template __global__ void scale<int>(int *);";

fn run(user: &Terminal, program: &Path, arguments: &str) {
    Run::of(user.command(program).args(arguments.split(' '))).succeeds();
}

fn package(user: &Terminal, file: &str, more: &str) {
    let header = "[package]\nname = 'acme/k'\nversion = '1.0.0'\n";
    user.write("kpm.toml", format!("{header}[modules.k]\nfiles = ['{file}']\n{more}"));
}

#[test]
fn pack_names_the_symbol_that_unlinked_code_needs() {
    let (Some(nvcc), Some(clang)) = (tool("NVCC_13"), tool("CLANG")) else { return };
    let user = World::empty();
    user.write("k.cu", CALLS_OUT);
    user.write("k.cl", "float helper(float); kernel void k(global float *p) { *p = helper(*p); }");
    for (program, arguments, file) in [
        (&nvcc, "-rdc=true -arch=sm_80 -ptx k.cu", "k.ptx"),
        (&nvcc, "-rdc=true -arch=sm_80 -cubin k.cu", "k.cubin"),
        (&nvcc, "-ewp -arch=sm_80 -cubin k.cu", "ewp.cubin"),
        (
            &clang,
            "--target=amdgcn-amd-amdhsa -mcpu=gfx942 -nogpulib -fvisibility=default -c k.cl",
            "k.o",
        ),
        (&clang.with_file_name("ld.lld-22"), "-shared k.o", "k.hsaco"),
        (&clang, "--target=spirv64 -c k.cl", "k.spv"),
    ] {
        run(&user, program, &format!("{arguments} -o {file}"));
        package(&user, file, "");
        user.kpm("pack").exits(1).says("needs `helper").says("link it");
        user.kpm(&format!("check {file} -p a100@13.5")).exits(3).says("needs `helper");
    }
    run(&user, &nvcc, "-rdc=true -arch=sm_80 -fatbin k.cu -o k.fatbin");
    package(&user, "k.fatbin", "");
    user.kpm("pack -o k.kpkg").says("PTX that needs `helper(float)`");
    user.kpm("explain k.fatbin -p h100@13.5").exits(3).never_mentions("chosen  ");
    user.kpm("check k.fatbin -p a100@13.5").exits(3);
}

#[test]
fn the_driver_picks_ptx_by_its_label_and_kpm_by_its_text() {
    let Some(nvcc) = tool("NVCC_13") else { return };
    let user = World::empty();
    user.write(
        "k.ptx",
        ".version 7.0\n.target sm_75\n.address_size 64\n.visible .entry k() { ret; }\n",
    );
    run(&user, &nvcc, "-arch=sm_86 -fatbin k.ptx -o k.fatbin");
    user.kpm("explain k.fatbin -p sm_86@13.5 -p t4@13.5").succeeds().prints("chosen  cubin sm_86");
    user.kpm("check k.fatbin -p h100@13.5").succeeds().prints("IR");
    user.kpm("check k.fatbin -p t4@13.5").exits(3);
}

#[test]
fn cpp_names_are_shown_demangled_and_accepted_that_way() {
    let Some(nvcc) = tool("NVCC_13") else { return };
    let user = World::empty();
    user.write("k.cu", TEMPLATES);
    run(&user, &nvcc, "-arch=sm_80 -cubin k.cu -o k.cubin");
    user.kpm("inspect k.cubin")
        .succeeds()
        .prints("scale<float>(float*)")
        .never_mentions("_Z5scale");
    package(&user, "k.cubin", "kernels.whole = { symbol = 'scale<int>', arguments = ['p: *i32'] }");
    user.kpm("pack -o k.kpkg").succeeds();

    let app = user.cd("../app");
    app.kpm("install ../project/k.kpkg -p a100@13.5").succeeds();
    let store = kpm_store::Store::at(&app.store());
    let project = kpm_runtime::internal::open_project(&app.path(""), || Ok(store)).unwrap();
    let (package, device) = (project.package("acme/k").unwrap(), project.device("sm_80").unwrap());
    assert_eq!(package.kernel_for("scale<float>", &device).unwrap().symbol(), "_Z5scaleIfEvPT_");
    assert_eq!(package.kernel_for("whole", &device).unwrap().symbol(), "_Z5scaleIiEvPT_");
    app.append("kpm.toml", "\n[budgets.'acme/k'.kernels.'scale<float>']\nregisters = 1\n");
    app.kpm("check").exits(1).says("`scale<float>(float*)` in `k`");
}

#[test]
fn tile_ir_is_audited_chosen_and_frozen() {
    let (Some(python), Some(cuda_tile), Some(tileiras)) =
        (tool("PYTHON"), tool("CUDA_TILE"), tool("TILEIRAS"))
    else {
        return;
    };
    let user = World::empty().env("PYTHONPATH", cuda_tile);
    let export =
        |debug| format!("-B {} k.tilebc 13.3 {debug}", fixture("src/add_tile.py").display());
    package(&user, "k.tilebc", "");
    run(&user, &python, &export("line"));
    user.kpm("pack").exits(1).says("debug-info").says("paths").says("debug_info=\"none\"");
    run(&user, &python, &export("none"));
    user.kpm("pack -o k.kpkg").succeeds();
    run(
        &user,
        &tileiras.with_file_name("fatbinary"),
        "--create k.fatbin --image3=kind=tileir,sm=80,file=k.tilebc",
    );
    user.kpm("inspect k.fatbin").succeeds().prints("Tile IR 13.3").prints("add_i32");

    let app = user.cd("../app");
    app.kpm("install ../project/k.kpkg -p h100@13.2").exits(3).says("needs a CUDA 13.3 driver");
    app.kpm("install ../project/k.kpkg -p h100@13.3").succeeds().says("IR fallback");
    app.env("PATH", "").kpm("freeze").exits(3).says("pip install nvidia-cuda-tileiras");
    app.kpm_with("freeze --compiler", &[&tileiras]).succeeds();
    let loaded = app.load("acme/k", "k", Some("sm_90")).unwrap();
    assert_eq!((&*loaded.kind, &*loaded.target), ("cubin", "sm_90a"));
}

#[test]
fn real_metallibs_and_dxil_list_their_kernels_and_are_no_stubs() {
    let (Some(drjit), Some(onnxruntime)) = (tool("DRJIT"), tool("ONNXRUNTIME")) else { return };
    let user = World::empty();
    let ptx = fixture("nvidia/cuda12.9/kernels.compute_75.ptx");
    let import = "import --name acme/k --version 1.0.0 -o k --json";
    let imported = user.kpm_with(import, &[&drjit, &onnxruntime, &ptx]).succeeds().json();
    assert_eq!(imported["supports"], serde_json::json!(["compute_75", "d3d12", "macos"]));
    user.kpm("inspect k/modules --json").succeeds().prints("compress_scatter").prints("GridSample");

    // As older compilers write it: the header names neither the system nor its version.
    let files = glob::glob(user.path("k/modules/*.metallib").to_str().unwrap()).unwrap();
    let mut old = fs_err::read(files.flatten().next().unwrap()).unwrap();
    old[4..6].copy_from_slice(&[1, 0]);
    old[11..16].fill(0);
    user.write("old.metallib", old);
    user.kpm("inspect old.metallib").succeeds().prints("metallib macos (15.0 or later)");
}
