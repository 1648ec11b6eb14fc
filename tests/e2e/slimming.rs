//! `kpm slim`, against the vendors' tools and real installers.

use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use crate::support::{Run, Terminal, World, contents_under, fatbin, fixture, tool};

const OPS: &str = "#include <cstdio>\n\
    template <class T> __global__ void scale(T *p) { *p *= 2; }\n\
    extern \"C\" void launch(float *p) { scale<<<1, 1>>>(p); }\n\
    int main() { puts(\"host code runs\"); }";
const EVERY_GPU: &str = "sm_80 sm_90 sm_90a compute_75";

fn run(user: &Terminal, program: impl AsRef<Path>, arguments: &str) -> Run {
    Run::of(user.command(program.as_ref()).args(arguments.split(' '))).succeeds()
}

fn statuses(user: &Terminal, arguments: &str) -> Vec<String> {
    let report = user.kpm(&format!("check {arguments} --json")).json();
    let cells = report["libraries"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|it| it["profiles"].as_array().unwrap());
    cells.map(|cell| cell["status"].as_str().unwrap().into()).collect()
}

#[test]
fn a_slim_object_has_nvprunes_containers_and_a_slim_program_still_starts() {
    let (Some(nvcc), Some(nvprune), Some(cuobjdump), Some(objcopy)) =
        (tool("NVCC_13"), tool("NVPRUNE"), tool("CUOBJDUMP"), tool("OBJCOPY"))
    else {
        return;
    };
    let user = World::empty();
    user.write("ops.cu", OPS);
    let gpus = [75, 80, 86, 90].map(|sm| format!("-gencode=arch=compute_{sm},code=sm_{sm}"));
    run(&user, &nvcc, &format!("{} -c ops.cu", gpus.join(" ")));
    user.kpm("slim ops.o -p rtx3090 -o slim.o").succeeds();
    // nvprune writes the entries in the reverse of its flags' order.
    run(&user, &nvprune, &format!("{} {} ops.o -o pruned.o", gpus[2], gpus[1]));
    let [slim, pruned] = ["slim", "pruned"].map(|name| {
        run(&user, &objcopy, &format!("--dump-section=.nv_fatbin={name}.bin {name}.o"));
        user.bytes(format!("{name}.bin"))
    });
    let (front, rest) = slim.split_at(pruned.len());
    assert!(front == pruned && !rest.is_empty() && rest.iter().all(|byte| *byte == 0));

    let libraries = nvcc.parent().unwrap().join("../lib");
    run(&user, &nvcc, &format!("-arch=sm_86 ops.o -L{} -o ops", libraries.display()));
    user.kpm("slim ops -p rtx3090 -o slim").succeeds();
    run(&user, user.path("slim"), "x").prints("host code runs");
    let [before, after] = ["ops", "slim"].map(|program| {
        let folder = user.cd(format!("{program}-cubins"));
        run(&folder, &cuobjdump, &format!("-xelf all ../{program}"));
        let cubins = contents_under(&folder.path("")).into_iter();
        let mut kept: Vec<_> = cubins
            .filter(|(name, _)| program == "slim" || name.contains("sm_8"))
            .map(|it| it.1)
            .collect();
        kept.sort();
        kept
    });
    assert!(before == after && after.len() >= 2);
}

#[test]
fn the_offload_bundler_extracts_the_same_code_from_a_slim_bundle() {
    let (Some(bundler), Some(objcopy)) = (tool("NEW_OFFLOAD_BUNDLER"), tool("OBJCOPY")) else {
        return;
    };
    let user = World::empty();
    for bundle in glob::glob(fixture("amd").join("*/*.hipfb").to_str().unwrap()).unwrap().flatten()
    {
        user.link("lib.so", &[(".hip_fatbin", fs_err::read(&bundle).unwrap())]);
        user.kpm("slim lib.so -p mi300x -o slim.so").succeeds();
        assert_eq!(user.targets("slim.so").replace(" amdgcnspirv", ""), "gfx942", "{bundle:?}");
        let [before, after] = ["lib", "slim"].map(|name| {
            run(&user, &objcopy, &format!("--dump-section=.hip_fatbin={name}.bin {name}.so"));
            // The bundler, unlike HIP, takes the padding after a compressed bundle for its data.
            let section = user.bytes(format!("{name}.bin"));
            if let [b'C', _, _, _, _, _, _, _, a, b, c, d, ..] = section[..] {
                let length = u32::from_le_bytes([a, b, c, d]) as usize;
                user.write(format!("{name}.bin"), &section[..length]);
            }
            let extract =
                "--unbundle --type=o --targets=hipv4-amdgcn-amd-amdhsa--gfx942 --output=code";
            run(&user, &bundler, &format!("{extract} --input={name}.bin"));
            user.bytes("code")
        });
        assert!(before == after && !after.is_empty(), "{bundle:?}");
        user.kpm_with("slim -p mi300x -o alone.hipfb", &[&bundle]).succeeds();
        assert!(user.bytes("slim.bin").starts_with(&user.bytes("alone.hipfb")));
        assert!(user.bytes("alone.hipfb").len() < user.bytes("lib.bin").len() / 2);
    }
}

#[test]
fn all_that_the_gpus_could_load_stays_and_only_the_drivers_sections_change() {
    let user = World::empty();
    user.link("lib.so", &[(".nv_fatbin", fatbin(EVERY_GPU)), (".rodata", fatbin("sm_80"))]);
    for (profiles, expected) in [
        ("-p h100@12.0", "sm_90 sm_90a compute_75"),
        ("-p rtx4090", "sm_80 compute_75"),
        ("-p a100 -p h100", EVERY_GPU),
    ] {
        user.kpm(&format!("slim lib.so {profiles} -o slim.so")).succeeds();
        assert_eq!(user.targets("slim.so"), format!("sm_80 {expected}"));
        assert_eq!(user.bytes("slim.so").len(), user.bytes("lib.so").len());
        user.kpm(&format!("slim slim.so {profiles} -o again.so")).succeeds();
        assert!(user.bytes("again.so") == user.bytes("slim.so"));
    }
}

#[test]
fn no_verdict_changes_for_a_profile_that_was_kept() {
    let user = World::empty();
    user.cuda_library("site/libpartial.so", &["sm_80 sm_90", "sm_80"]);
    user.cuda_library("site/libtuned.so", &["sm_80 sm_90", "sm_90a", "sm_90"]);
    user.cuda_library("site/libir.so", &["sm_80 compute_75"]);
    user.cuda_library("site/libnone.so", &["sm_80"]);
    let none = user.bytes("site/libnone.so");
    let before = statuses(&user, "site -p h100@12.9");
    assert_eq!(before, ["ir", "cannot-run", "partial", "binary"]);
    user.kpm("slim site -p h100@12.9")
        .succeeds()
        .prints("runs on none of the profiles")
        .says("kpm check");
    assert_eq!(statuses(&user, "site -p h100@12.9"), before);
    assert!(user.bytes("site/libnone.so") == none);
    user.kpm("check site/libtuned.so -p a100@12.9").exits(3).says("looks slimmed");
}

#[test]
fn an_environment_is_slimmed_by_renaming_and_proprietary_libraries_stay() {
    let user = World::empty();
    for (name, licence) in [("open", "MIT"), ("closed", "LicenseRef-NVIDIA-Proprietary")] {
        let library = format!("{name}/lib.so");
        user.cuda_library(&format!("site/{library}"), &["sm_80 sm_90"]);
        user.record("site", &format!("{name}-1.0"), &[&library]);
        user.write(
            format!("site/{name}-1.0.dist-info/METADATA"),
            format!("License-Expression: {licence}\n"),
        );
    }
    let library = user.path("site/open/lib.so");
    fs_err::set_permissions(&library, PermissionsExt::from_mode(0o750)).unwrap();
    fs_err::hard_link(&library, user.path("cached.so")).unwrap();
    let original = contents_under(&user.path(""));
    user.kpm("slim site -p h100@12.4 --dry-run").succeeds().says("Would slim").prints("open 1.0");
    assert_eq!(contents_under(&user.path("")), original);

    user.kpm("slim site -p h100@12.4").succeeds().prints("its licence is proprietary");
    assert_eq!(user.targets("site/open/lib.so"), "sm_90");
    assert_eq!([user.targets("cached.so"), user.targets("site/closed/lib.so")], ["sm_80 sm_90"; 2]);
    assert_eq!(fs_err::metadata(&library).unwrap().mode() & 0o777, 0o750);

    let slim = contents_under(&user.path(""));
    user.kpm("slim site -p h100@12.4").succeeds().prints("nothing to remove");
    for command in ["check", "slim"] {
        let run = user.kpm(&format!("{command} site -p a100@12.4")).exits(3);
        run.says("it was slimmed for sm_90@12.4").says("--force-reinstall --no-deps open==1.0");
    }
    assert_eq!(contents_under(&user.path("")), slim);
}

#[test]
fn slim_bitsandbytes_is_a_wheel_that_pip_installs_as_kpm_slims_it_in_place() {
    let (Some(wheel), Some(python)) = (tool("BITSANDBYTES"), tool("PYTHON_TESTS")) else { return };
    let user = World::empty();
    let name = wheel.file_name().unwrap().to_str().unwrap();
    std::os::unix::fs::symlink(&wheel, user.path(name)).unwrap();
    user.kpm(&format!("slim {name} -p h100@12.4 -o .")).exits(2).says("would replace");
    user.kpm(&format!("slim {name} -p h100@12.4 -o slim")).succeeds().prints("in 14 files");
    user.kpm(&format!("slim slim/{name} -p h100@12.4 -o again")).succeeds();
    let slim = user.bytes(format!("slim/{name}"));
    assert!(
        slim == user.bytes(format!("again/{name}")) && slim.len() < 10_000_000,
        "{}",
        slim.len()
    );
    assert_eq!(
        statuses(&user, "slim -p h100@12.4"),
        statuses(&user, &format!("{name} -p h100@12.4"))
    );
    user.kpm("check slim -p a100@12.4").exits(3).says("it was slimmed for sm_90@12.4");

    let install = "-m pip install --quiet --no-index --no-deps --no-compile --target";
    run(&user, &python, &format!("{install} installed slim/{name}"));
    run(&user, &python, &format!("{install} site {name}"));
    user.kpm("slim site -p h100@12.4").succeeds();
    assert_eq!(
        contents_under(&user.path("site/bitsandbytes")),
        contents_under(&user.path("installed/bitsandbytes"))
    );
    user.write("verify.py", VERIFY_RECORDS);
    run(&user, &python, "verify.py installed site");
    let library =
        fs_err::metadata(user.path("site/bitsandbytes/libbitsandbytes_cuda124.so")).unwrap();
    assert!(library.blocks() * 512 < library.len() / 2, "it is not sparse");
}

const VERIFY_RECORDS: &str = "
import base64, hashlib, sys
from importlib.metadata import distributions
for site in sys.argv[1:]:
    (distribution,) = distributions(path=[site])
    files = [file for file in distribution.files if file.hash]
    assert any(file.name == 'KPM_SLIM' for file in files)
    for file in files:
        digest = hashlib.sha256(file.read_binary()).digest()
        assert base64.urlsafe_b64encode(digest).rstrip(b'=').decode() == file.hash.value, file
";

#[test]
fn slimming_waits_for_another_command_in_the_same_folder() {
    let user = World::empty();
    user.cuda_library("site/libops.so", &["sm_80 sm_90"]);
    let other = std::fs::File::open(user.path("site")).unwrap();
    other.lock().unwrap();
    let mut slim = user.start("slim site -p h100@12.4");
    slim.until("it to wait", |it| it.stderr().contains("waiting for another").then_some(()));
    assert_eq!(user.targets("site/libops.so"), "sm_80 sm_90");
    drop(other);
    slim.wait().succeeds();
    assert_eq!(user.targets("site/libops.so"), "sm_90");
}

#[test]
fn a_slim_file_never_replaces_its_original() {
    let user = World::empty();
    user.cuda_library("libops.so", &["sm_80 sm_90"]);
    let line = "slim libops.so -p h100@12.4 -o ./libops.so";
    user.changing_nothing(|| user.kpm(line).exits(2).says("would replace `libops.so`"));
}
