//! The audit of data files and text, and IR among them.

use kpm_format::blob::Class;
use kpm_runtime::ErrorKind;

use super::holds;
use crate::malformed::wheel;
use crate::serving::{holding, token};
use crate::support::{Kpkg, Terminal, World, contents_under, cubin, digest, fixture};

const PTX: &str = ".version 7.0\n.target sm_75\n.visible .entry secret_kernel() { ret; }\n";

fn gemm(world: &World, version: &str) -> Terminal {
    let package = world.package("acme/gemm", version).cubin("sm_90");
    let folder = package.data("d/tuning.json", "{}").folder();
    folder.edit("kpm.toml", "d/tuning.json", "d");
    folder
}

fn add_key(folder: &Terminal, line: &str) {
    folder.edit("kpm.toml", "[package]", &format!("[package]\n{line}"));
}

#[test]
fn a_private_key_is_refused_in_any_text_or_variant() {
    let world = World::unconnected();
    let key = world.author.read(world.author.kpm_home().join("keys/default"));
    let refused = |folder: &Terminal, place| {
        let run = folder.kpm("pack -o k.kpkg").exits(1).says("private-key").says(place);
        run.never_mentions(key.lines().nth(1).unwrap());
        add_key(folder, "allow = ['private-key']");
        folder.kpm("pack -o k.kpkg").succeeds();
    };
    let folder = gemm(&world, "1.0.0");
    folder.write("README.md", format!("# Releasing\n{key}"));
    refused(&folder, "README.md");
    for (version, field) in [("1.1.0", "description"), ("1.2.0", "license")] {
        let folder = gemm(&world, version);
        add_key(&folder, &format!("{field} = {key:?}"));
        refused(&folder, field);
    }
    let package = world.package("acme/gemm", "1.3.0").made("k.ptx", format!("{PTX}/*\n{key}*/"));
    refused(&package.folder(), "k.ptx");
}

#[test]
fn a_readme_may_quote_a_kernel_and_never_holds_ir() {
    let folder = gemm(&World::unconnected(), "1.0.0");
    folder.write("README.md", "```\n__global__ void k() {}\n```\nIt needs `.version 7.0`.");
    folder.kpm("pack").succeeds();
    folder.write("README.md", format!("# It compiles to\n```\n{PTX}```"));
    add_key(&folder, "allow = ['embedded-ir']");
    folder
        .kpm("pack")
        .exits(1)
        .says("README.md")
        .says("embedded-ir: PTX")
        .never_mentions("allow = [");
}

#[test]
fn a_wheel_hides_no_source() {
    let folder = gemm(&World::unconnected(), "1.0.0");
    folder.write("d/a.whl", wheel(&[("a/k.h", Some(b"__global__ void k();"))]));
    folder.kpm("pack").succeeds();
    folder.write("d/a.whl", wheel(&[("a/k.cu", Some(b"__global__ void k() {}"))]));
    folder.kpm("pack").exits(1).says("`d/a.whl`").says("source:").says("in `a/k.cu`");
    folder.write("d/a.whl", b"\xfd7zXZ\0\0\x04");
    folder.kpm("pack").exits(1).says("unreadable").says("xz");
    add_key(&folder, "allow = ['unreadable']");
    folder.kpm("pack").succeeds();
}

#[test]
fn data_files_that_hold_ir_reach_only_those_who_may_read_it() {
    let world = World::new();
    let folder = gemm(&world, "1.0.0");
    let library = [folder.bytes(fixture("cpu/kernels.x86-64.so")), PTX.into()].concat();
    let files = [
        ("d/k.ptx", PTX.as_bytes().to_vec()),
        ("d/libk.so", library.clone()),
        ("d/k.whl", wheel(&[("k/libk.so", Some(&library))])),
        ("d/k.spv", folder.bytes(fixture("vulkan/saxpy.spv"))),
    ];
    files.iter().for_each(|(name, bytes)| folder.write(name, bytes));
    let registry = world.path(World::REGISTRY);
    folder.kpm_with("publish --registry", &[&registry]).succeeds().says("may read IR");

    let install = "install acme/gemm --profile sm_90@12.4";
    world.kpm(install).succeeds().never_mentions("warning");
    for (name, bytes) in &files {
        assert_eq!(world.load("acme/gemm", name, None).unwrap().digest, digest(bytes));
    }
    assert_eq!(world.exported("sm_90").len(), 6);
    world.kpm("bundle all").succeeds();
    world.kpm("bundle binaries --no-ir").succeeds().says("hold IR");
    assert!(holds(&world.path("all"), "secret_kernel"));
    assert!(!holds(&world.path("binaries"), "secret_kernel"));

    world.kpm(&format!("mirror {} ../../public --no-ir", World::REGISTRY)).succeeds();
    assert!(!holds(&world.path("../../public"), "secret_kernel"));
    let (server, token) =
        (world.author.serve(World::REGISTRY), token(&world, "c --read acme --no-ir"));
    let licensee = holding(&world.other_machine("licensee"), &server.url, &token);
    for (user, location) in
        [(world.other_machine("visitor"), "../../public"), (licensee, &server.url)]
    {
        user.kpm(&format!("registry add main {location}")).succeeds();
        user.kpm(install).succeeds().says("hold IR");
        user.kpm("install --locked --offline").succeeds();
        user.load("acme/gemm", "d/k.ptx", None).unwrap_err().is(ErrorKind::NotInstalled);
        let open = [digest(b"{}"), digest(&user.bytes(fixture(&cubin("sm_90"))))];
        assert_eq!(user.exported("sm_90"), open.into());
        let path = user.kpm("path acme/gemm").succeeds().stdout;
        assert_eq!(
            Vec::from_iter(contents_under(path.trim().as_ref()).into_keys()),
            ["d/tuning.json"]
        );
        user.kpm("path acme/gemm d/k.ptx").fails();
    }
}

#[test]
fn allowing_embedded_ir_opens_a_library_and_no_loose_ir() {
    let folder = gemm(&World::unconnected(), "1.0.0");
    add_key(&folder, "allow = ['embedded-ir']");
    let has_ir = || {
        folder.kpm("pack -o k.kpkg").succeeds();
        Kpkg::open(folder.path("k.kpkg")).release.blobs.iter().any(|it| it.class == Class::Ir)
    };
    folder
        .write("d/libk.so", [folder.bytes(fixture("cpu/kernels.x86-64.so")), PTX.into()].concat());
    assert!(!has_ir());
    folder.write("d/k.ptx", PTX);
    assert!(has_ir());
}

#[test]
fn long_text_and_large_tests_are_refused_before_any_file_is_read() {
    let world = World::unconnected();
    for (version, field) in [("1.0.0", "description"), ("1.1.0", "license")] {
        let folder = gemm(&world, version);
        add_key(&folder, &format!("{field} = '{}'", "x".repeat(4096)));
        folder.kpm("pack").succeeds();
        folder.edit("kpm.toml", "'x", "'xx");
        folder.kpm("pack").exits(1).says("4097 is past the limit of 4096 bytes");
    }
    let folder = gemm(&world, "1.2.0");
    let test = "[[tests]]\nmodule = 'kernels'\nexpect.y = { repeat = 1, length = 33554432 }\n";
    folder.append("kpm.toml", &test.repeat(5));
    for line in ["pack", "test"] {
        folder.kpm(line).exits(1).says("134217728 elements in a package's test buffers");
    }
}
