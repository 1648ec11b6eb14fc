//! kpm's hand-written bindings and tables, against the vendors' own headers and registries.

use std::path::Path;

use crate::support::{Run, World, files_under, repository, tool};

/// The C++ spelling of a type in a `functions!` table. `tests/spec/abi.hpp` has the names.
fn cpp_type(rust: &str) -> String {
    let rust = rust.trim().trim_end_matches(';');
    let base = rust.replace("*mut ", "").replace("*const ", "").replace("[u8; 16]", "Uuid");
    base + &"*".repeat(rust.matches('*').count())
}

/// What a line of a driver's source says of the header: a function's signature and symbol, or the
/// value of a constant whose comment gives its name there.
fn claims(line: &str, source: &str) -> Vec<String> {
    let line = line.trim().trim_start_matches("pub(super) ");
    if let Some((declaration, theirs)) = line.split_once("; // ")
        && let Some((_, value)) = declaration.split_once(" = ")
        && declaration.starts_with("const ")
    {
        return vec![format!("{theirs} == {}", value.replace('_', ""))];
    }
    let function = line.strip_prefix("fn ").filter(|line| line.ends_with(';'));
    let Some((name, rest)) = function.and_then(|line| line.split_once('(')) else {
        // A row of OpenCL's errors.
        let rows = line.split("(-").skip(1).filter_map(|row| row.split_once(", \""));
        let row = |(number, name): (&str, &str)| {
            Some(format!("CL_{} == -{number}", name.split_once('"')?.0))
        };
        return rows.filter_map(row).collect();
    };
    let (arguments, result) = rest.split_once(") -> ").unwrap();
    let arguments = arguments.split(',').map(cpp_type).collect::<Vec<_>>().join(", ");
    let ours = format!("({}(*)({arguments}))nullptr", cpp_type(result));
    // Where a newer symbol has the name, that one must be bound too.
    let plain = name.trim_end_matches("_v2");
    let versions = ["", "_v2", "R0600"].map(|version| format!("{plain}{version}"));
    let bound = versions.iter().filter(|symbol| source.contains(&format!("fn {symbol}(")));
    let bound: Vec<_> = bound.map(|symbol| format!("SYMBOL({plain}) == \"{symbol}\"")).collect();
    vec![format!("called_alike(&{name}, {ours})"), bound.join(" || ")]
}

/// `opening` includes the headers. Returns the number of claims that held.
fn check(driver: &str, headers: &Path, opening: &str) -> usize {
    let folder = repository().join("runtime/src/driver").join(driver);
    let read = |file| fs_err::read_to_string(folder.join(file)).unwrap();
    let source: String = files_under(&folder).into_iter().map(read).collect();
    // A long signature is wrapped, and is put back on one line.
    let source = source.replace("(\n            ", "(").replace(",\n            ", ", ");
    let source = source.replace(",\n        ) -> ", ") -> ");
    let claims: Vec<_> = source.lines().flat_map(|line| claims(line, &source)).collect();
    let asserted: String = claims.iter().map(|it| format!("static_assert({it});\n")).collect();

    let user = World::empty();
    user.write("check.cpp", format!("#include \"abi.hpp\"\n{opening}\n{asserted}"));
    let mut cc = user.command("c++");
    cc.args(["-std=c++17", "-fsyntax-only", "-w", "check.cpp", "-I"]).arg(headers);
    Run::of(cc.arg("-I").arg(repository().join("tests/spec"))).succeeds();
    claims.len()
}

#[test]
fn the_cuda_bindings_agree_with_cuda_h() {
    let Some(headers) = tool("CUDA_HEADERS") else { return };
    let opening = "#include <cuda.h>
        static_assert(offsetof(CUlaunchConfig, sharedMemBytes) == 24);
        static_assert(offsetof(CUlaunchConfig, attrs) == 40 && sizeof(CUlaunchConfig) == 56);
        static_assert(offsetof(CUlaunchAttribute, value) == 8 && sizeof(CUlaunchAttribute) == 72);";
    assert!(check("cuda", &headers, opening) >= 78);
}

#[test]
fn the_hip_bindings_agree_with_amds_headers() {
    let Some(headers) = tool("HIP_HEADERS") else { return };
    let opening = "#define __HIP_PLATFORM_AMD__
        #define __HIP_DISABLE_CPP_FUNCTIONS__
        #include <hip/hip_runtime_api.h>
        #include <linux/kfd_sysfs.h>
        static_assert(sizeof(hipDeviceProp_t) <= 4096 && alignof(hipDeviceProp_t) <= 8);
        static_assert(offsetof(hipDeviceProp_t, name) == 0);
        static_assert(offsetof(hipDeviceProp_t, gcnArchName) == 1160, \"as in the stand-in\");";
    assert!(check("hip", &headers, opening) >= 42);
}

#[test]
fn the_opencl_bindings_agree_with_khronos_headers() {
    let Some(headers) = tool("OPENCL_HEADERS") else { return };
    let opening = "#define CL_TARGET_OPENCL_VERSION 300\n#include <CL/cl_ext.h>";
    assert!(check("opencl", &headers, opening) >= 108);
}

#[test]
fn the_spirv_tables_agree_with_khronos_registries() {
    let (Some(python), Some(vulkan), Some(spirv)) =
        (tool("PYTHON"), tool("VULKAN_REGISTRY"), tool("SPIRV_GRAMMAR"))
    else {
        return;
    };
    let user = World::empty();
    let mut check = user.command(&python);
    check.arg(repository().join("tests/spec/spirv_tables.py")).arg(&spirv);
    Run::of(&mut check).succeeds().prints("agree");

    let mut generate = user.command(&python);
    generate.arg(repository().join("format/generate-vulkan-tables"));
    Run::of(generate.args([vulkan, spirv, user.path("")])).succeeds();
    for file in ["format/src/api/vulkan/tables.rs", "runtime/src/driver/vulkan/tables.rs"] {
        let committed = fs_err::read_to_string(repository().join(file)).unwrap();
        assert!(user.read(file) == committed, "{file} is stale, and says how to remake it");
    }
}
