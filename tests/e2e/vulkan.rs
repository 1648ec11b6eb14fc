//! Vulkan on Mesa's lavapipe, with shaders that glslang compiles.

use crate::support::{Run, Terminal, World, fixture, tool};

const PACKAGE: &str = "[package]\nname = \"acme/shaders\"\nversion = \"1.0.0\"\n";

/// The author's terminal, on a machine whose only Vulkan device is lavapipe.
fn author_of(world: &World) -> Option<Terminal> {
    Some(world.author.env("VK_ICD_FILENAMES", tool("LAVAPIPE")?))
}

/// Compiles `NAME.spv` for a Vulkan version.
fn compile(author: &Terminal, name: &str, version: &str, source: &str) -> Option<()> {
    author.write("shader.comp", format!("#version 450\n{source}"));
    let (target, output) = (format!("vulkan{version}"), format!("{name}.spv"));
    let arguments = ["-V", "--target-env", &target, "shader.comp", "-o", &output];
    Run::of(author.command(tool("GLSLANG")?).args(arguments)).succeeds();
    Some(())
}

/// A module of one kernel, both called `name`, with one test.
fn module(name: &str, files: &str, kernel: &str, test: &str) -> String {
    format!(
        "[modules.{name}]\nfiles = [{files}]\nkernels.{name} = {{ {kernel} }}\n\
         [[tests]]\nmodule = \"{name}\"\nkernel = \"{name}\"\n{test}\n"
    )
}

/// A package whose one kernel writes `y`, and must leave `expected` there.
fn writes_one_number(author: &Terminal, files: &str, expected: u32) {
    let test = format!("grid = [1]\narguments = {{ y = [0] }}\nexpect = {{ y = [{expected}] }}");
    let module = module("k", files, "arguments = [\"y: *f32\"]", &test);
    author.write("kpm.toml", format!("{PACKAGE}{module}"));
}

#[test]
fn saxpy_reduce_and_matmul_give_the_right_numbers() {
    let world = World::new();
    let Some(author) = author_of(&world) else { return };
    for name in ["saxpy", "reduce", "matmul"] {
        let bytes = fs_err::read(fixture(&format!("vulkan/{name}.spv"))).unwrap();
        author.write(format!("{name}.spv"), bytes);
    }
    let saxpy = module(
        "saxpy",
        "'saxpy.spv'",
        "arguments = ['n: i32', 'a: f32', 'x: *const f32', 'y: *const f32', 'o: *f32']",
        "grid = [1]\nexpect = { o = [12, 14, 16, -1] }\n\
         arguments = { n = 3, a = 2.0, x = [1, 2, 3, 4], y = [10, 10, 10, 10], o = [0, 0, 0, -1] }",
    );
    // It has bindings 0 and 2, and a second push constant that it never reads.
    let reduce = module(
        "reduce",
        "'reduce.spv'",
        "arguments = ['x: *const f32', 'o: *f32', 'n: i32']",
        "grid = [2]\nexpect = { o = [384, 66] }\n\
         arguments = { n = 300, x = { repeat = [1, 2], length = 300 }, o = [0, 0] }",
    );
    let [a, b]: [Vec<_>; 2] = [7, 5].map(|modulus| (0..1024).map(|at| at % modulus).collect());
    let cell = |at: usize| (0..32).map(|k| a[at / 32 * 32 + k] * b[k * 32 + at % 32]).sum();
    let c: Vec<u32> = (0..1024).map(cell).collect();
    let matmul = module(
        "matmul",
        "'matmul.spv'",
        "arguments = ['n: i32', 'a: *const f32', 'b: *const f32', 'c: *f32']",
        &format!(
            "grid = [2, 2]\nexpect = {{ c = {c:?} }}\n\
             arguments = {{ n = 32, a = {a:?}, b = {b:?}, c = {{ repeat = [0], length = 1024 }} }}"
        ),
    );
    author.write("kpm.toml", format!("{PACKAGE}{saxpy}{reduce}{matmul}"));
    author.kpm("test").succeeds().prints("3 passed, 0 failed");

    author.edit("kpm.toml", "[384, 66]", "[384, 67]");
    author.kpm("test").fails().prints("2 passed, 1 failed");
}

#[test]
fn arguments_must_match_what_the_shader_uses() {
    let world = World::new();
    let Some(author) = author_of(&world) else { return };
    let source = "layout(local_size_x_id = 3) in;
        layout(binding = 1) uniform U { float u; };
        layout(set = 1, binding = 4) buffer Y { float y[]; };
        layout(set = 1, binding = 5) buffer Unused { float unused[]; };
        layout(push_constant) uniform P { layout(offset = 8) vec2 v; mat4 m; };
        void main() { y[gl_LocalInvocationID.x] = u + v.x * v.y + gl_WorkGroupSize.x; }";
    for version in ["1.0", "1.3"] {
        let Some(()) = compile(&author, "k", version, source) else { return };
        let attempt = |arguments: &str, values: &str, block: u32| {
            let kernel = format!("arguments = [{arguments}, 'y: *f32'], block = [{block}]");
            let test = format!(
                "grid = [1]\narguments = {{ y = [0, 0], {values} }}\nexpect = {{ y = [108, 108] }}"
            );
            author
                .write("kpm.toml", format!("{PACKAGE}{}", module("k", "'k.spv'", &kernel, &test)));
            author.kpm("test")
        };
        let (all, values) = ("'u: *const f32', 'a: f32', 'b: f32'", "u = [100], a = 2, b = 3");
        attempt(all, values, 2).succeeds();
        attempt(all, values, 4096).fails().prints("maxComputeWorkGroupSize");
        attempt("'a: f32', 'b: f32'", "a = 2, b = 3", 2).fails().prints("uses binding 4 of set 1");
        attempt("'u: *const f32', 'a: f32'", "u = [100], a = 2", 2).fails().prints("12 is used");
        attempt("'u: *const f32', 'a: i32', 'b: f32'", values, 2)
            .fails()
            .prints("is a 32-bit float, and the call passes i32");
    }
}

#[test]
fn a_device_without_float16_gets_the_other_variant_or_the_missing_feature() {
    let world = World::new();
    let Some(author) = author_of(&world) else { return };
    let source = |number| {
        format!(
            "#extension GL_EXT_shader_explicit_arithmetic_types : require
            layout(binding = 0) buffer Y {{ float y[]; }};
            void main() {{ y[0] = float({number}(y[0]) + {number}(3)); }}"
        )
    };
    let Some(()) = compile(&author, "half", "1.1", &source("float16_t")) else { return };
    compile(&author, "single", "1.1", &source("float"));
    writes_one_number(&author, "'half.spv', 'single.spv'", 3);
    author.kpm("test").succeeds().prints("(Float16)").prints("1 passed");
    author.kpm("test --all-variants").succeeds().prints("2 passed");

    let report = author.kpm("explain half.spv single.spv --profile vulkan@1.3 --json").succeeds();
    let module = &report.json()["profiles"][0]["modules"][0];
    assert_eq!(module["chosen"]["size"], author.bytes("single.spv").len());
    assert_eq!(module["rejected"][0]["reason"], "needs shaderFloat16, which this profile lacks");
    author.kpm("explain half.spv --profile vulkan@1.3").exits(3);
}

#[test]
fn a_declared_subgroup_size_is_granted_or_refused() {
    let world = World::new();
    let Some(author) = author_of(&world) else { return };
    let source = "#extension GL_KHR_shader_subgroup_arithmetic : require
        layout(local_size_x = 64) in;
        layout(binding = 0) buffer Y { float y[]; };
        void main() { float sum = subgroupAdd(1.0); if (gl_LocalInvocationID.x == 0) y[0] = sum; }";
    let Some(()) = compile(&author, "k", "1.1", source) else { return };
    author.kpm("device --api vulkan --save device.toml").succeeds();
    let saved = kpm_format::Profile::from_saved(&author.bytes("device.toml")).unwrap();
    let kpm_format::Profile::Vulkan(device) = saved else { panic!("{saved}") };
    let size = *device.subgroup_sizes.first().unwrap();

    writes_one_number(&author, &format!("{{ path = 'k.spv', subgroup_size = {size} }}"), size);
    author.kpm("test").succeeds().prints("1 passed");
    writes_one_number(&author, "{ path = 'k.spv', subgroup_size = 64 }", 64);
    author.kpm("test").exits(3).says("needs subgroups of 64, and the device offers");
    writes_one_number(&author, "{ path = 'k.spv', subgroup_size = 48 }", 48);
    author.kpm("test").fails().says("a power of two");
}

#[test]
fn lavapipe_is_software_and_serves_a_machine_with_no_gpu() {
    let world = World::new();
    world.package("acme/saxpy", "1.0.0").file("vulkan/saxpy.spv").publish();
    world.kpm("install acme/saxpy").exits(3);

    let Some(lavapipe) = tool("LAVAPIPE") else { return };
    let user = world.env("VK_ICD_FILENAMES", lavapipe);
    let devices = user.kpm("device --api vulkan --json").succeeds().json();
    assert_eq!(devices["devices"][0]["class"], "software");
    user.kpm("install acme/saxpy").succeeds().never_mentions("not pinned");
    user.kpm("install --locked").succeeds().never_mentions("not pinned");
}

#[test]
fn beside_a_stand_in_gpu_lavapipe_is_used_only_on_request() {
    let (Some(lavapipe), Some(clang)) = (tool("LAVAPIPE"), tool("CLANG")) else { return };
    let author = World::empty();
    let source = "layout(binding = 0) buffer Y { float y[]; }; void main() { y[0] = 1; }";
    let Some(()) = compile(&author, "k", "1.0", source) else { return };
    writes_one_number(&author, "'k.spv'", 1);
    let mut build = author.command(clang);
    build.args(["-shared", "-fPIC", "-o", "gpu.so"]).arg(fixture("src/vulkan_stand_in.c"));
    Run::of(&mut build).succeeds();
    let driver = r#"{ "library_path": "./gpu.so", "api_version": "1.3.0" }"#;
    author.write("gpu.json", format!(r#"{{ "file_format_version": "1.0.0", "ICD": {driver} }}"#));
    let drivers = std::env::join_paths([lavapipe, author.path("gpu.json")]).unwrap();
    let author = author.env("VK_ICD_FILENAMES", drivers);

    author.kpm("test").succeeds().prints("Stand-in GPU").never_mentions("llvmpipe");
    author.kpm("test --software").succeeds().prints("llvmpipe").prints("2 passed");
}

#[test]
fn vulkan_spirv_is_ir_but_no_fallback() {
    let world = World::new();
    world.package("acme/saxpy", "1.0.0").file("vulkan/saxpy.spv").publish();
    world.append("kpm.toml", "[policy]\nfallback = \"deny\"");
    world.kpm("install acme/saxpy --profile vulkan@1.0").exits(3).says("needs Vulkan 1.1");
    world.kpm("install acme/saxpy --profile vulkan@1.3").succeeds().never_mentions("fallback");
    assert_eq!(world.exported("vulkan@1.3").len(), 1);
    let report = world.kpm("explain acme/saxpy --profile vulkan@1.3 --json").succeeds().json();
    assert_eq!(report["profiles"][0]["modules"][0]["chosen"]["ir"], true);
}

#[test]
fn static_shared_memory_decides_between_shaders() {
    let world = World::new();
    let Some(author) = author_of(&world) else { return };
    for (name, version, floats) in [("big", "1.1", 16384), ("small", "1.0", 1024)] {
        let source = format!(
            "layout(local_size_x = 1) in; layout(binding = 0) buffer Y {{ float y[]; }};
             shared float tile[{floats}];
             void main() {{ tile[uint(y[0])] = {floats}; barrier(); y[0] = tile[0]; }}"
        );
        let Some(()) = compile(&author, name, version, &source) else { return };
    }
    writes_one_number(&author, "'*.spv'", 1024);
    author.kpm("test").succeeds().prints("1 passed");

    author.kpm("explain big.spv --profile vulkan:0").exits(3).prints("offers 32768");
    author.kpm("explain big.spv --profile vulkan@1.3").exits(3).prints("offers 16384");
    author.write("roomy.toml", "format = 1\napi = 'vulkan'\nruntime = 1.3\nshared_bytes = 65536");
    author.kpm("explain big.spv --profile roomy.toml").succeeds();
}

#[test]
fn a_release_that_states_no_shared_memory_is_refused_where_it_does_not_fit() {
    let Some(user) = author_of(&World::unconnected()) else { return };
    user.kpm_with("install", &[&fixture("shared-memory-0.1.0.kpkg")]).succeeds();
    let refusal = user.load("acme/shaders", "k", None).unwrap_err();
    refusal.says("needs 65536 bytes of shared memory").says("pack it again");
}
