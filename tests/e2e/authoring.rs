//! `key new`, `import`, `pack`, `inspect` and `verify`.

use kpm_format::blob::Class;
use serde_json::{Value, json};

use crate::support::{
    Kpkg, Terminal, World, contents_under, cubin, files_under, fixture, fixture_digest,
};

fn targets(report: &Value) -> Vec<&str> {
    let variants = report["variants"].as_array().unwrap().iter();
    let mut targets: Vec<_> = variants.map(|variant| variant["target"].as_str().unwrap()).collect();
    targets.sort();
    targets
}

#[test]
fn a_key_is_private_and_never_overwritten() {
    let user = World::empty();
    let id = user.kpm("key new").succeeds().id();
    let before = contents_under(&user.kpm_home());

    user.kpm("key new").fails();
    assert_eq!(contents_under(&user.kpm_home()), before);
    assert_ne!(user.other_machine("other").kpm("key new").succeeds().id(), id);
    #[cfg(unix)]
    for key in files_under(&user.kpm_home().join("keys")) {
        use std::os::unix::fs::PermissionsExt;
        assert_eq!(key.metadata().unwrap().permissions().mode() & 0o077, 0, "{key:?}");
    }
}

#[test]
fn packing_in_ci_without_a_key_says_how_to_get_one() {
    let world = World::unconnected();
    let folder = world.package("acme/gemm", "1.0.0").cubin("sm_90").folder();
    let keyless = folder.env("KPM_HOME", world.kpm_home()).env("CI", "true");
    keyless.changing_nothing(|| keyless.kpm("pack").exits(1).says("kpm key new"));
}

#[test]
fn an_archive_is_a_tar_of_the_release_then_keysets_then_blobs() {
    let world = World::unconnected();
    let archive = world.package("acme/gemm", "1.0.0").cubin("sm_90").ptx("compute_75").pack();
    let bytes = world.bytes(&archive.path);

    assert_eq!([&archive.members[0].0, &archive.members[1].0], ["release.json", "keysets.json"]);
    assert_eq!(archive.members.len(), 2 + archive.release.blobs.len());
    for (name, range) in &archive.members[2..] {
        let digest = crate::support::digest(&bytes[range.clone()]);
        assert_eq!(*name, format!("blobs/{}", digest.replace(':', "/")));
    }
}

#[test]
fn equal_inputs_give_the_same_archive() {
    let world = World::unconnected();
    let package = || world.package("acme/gemm", "1.0.0").data("tuning.json", "{}");
    let first = package().cubin("sm_80").cubin("sm_90").hsaco("gfx942").pack();
    let first = world.bytes(first.path);

    // Another order, folder, time, time zone and number of threads, with the key passed as in CI.
    let source = package().hsaco("gfx942").cubin("sm_90").cubin("sm_80").folder();
    let key = world.read(world.author.kpm_home().join("keys/default"));
    let builder = world.other_machine("builder").cd("some where [else]");
    for name in contents_under(&source.path("")).keys().filter(|name| !name.ends_with(".kpkg")) {
        builder.write(name, source.bytes(name));
    }
    let builder = builder.env("KPM_SIGNING_KEY", key).env("TZ", "Asia/Tokyo");
    builder.env("RAYON_NUM_THREADS", "1").kpm("pack -o again.kpkg").succeeds();
    assert!(builder.bytes("again.kpkg") == first);
}

#[test]
fn a_declared_target_that_the_bytes_contradict_is_refused() {
    let world = World::unconnected();
    let folder = world.package("acme/gemm", "1.0.0").file_as(&cubin("sm_80"), "sm_90").folder();
    folder.changing_nothing(|| folder.kpm("pack").exits(1).says("sm_80").says("sm_90"));
}

#[test]
fn a_failed_pack_keeps_the_earlier_archive() {
    let world = World::unconnected();
    let folder = world.package("acme/gemm", "1.0.0").cubin("sm_90").folder();
    folder.kpm("pack -o gemm.kpkg").succeeds();
    folder.write(cubin("sm_90"), &folder.bytes(cubin("sm_90"))[..1000]);
    folder.changing_nothing(|| folder.kpm("pack -o gemm.kpkg").exits(1).says("sm_90.cubin"));
}

#[test]
fn a_misspelled_manifest_key_gets_a_suggestion() {
    let world = World::unconnected();
    let folder = world.package("acme/gemm", "1.0.0").cubin("sm_90").folder();
    folder.edit("kpm.toml", "files", "fiels");
    folder.kpm("pack").exits(1).says("fiels").says("did you mean `files`");
}

#[test]
fn inspect_reads_the_bytes_and_not_the_name() {
    let user = World::empty();
    let bytes = user.bytes(fixture(&cubin("sm_90a")));
    user.write("gfx942.hsaco", &bytes);

    let report = user.kpm("inspect gfx942.hsaco --json").succeeds().json();
    let variant = &report["variants"][0];
    assert_eq!(
        json!([
            variant["kind"],
            variant["target"],
            variant["ir"],
            variant["digest"],
            variant["size"]
        ]),
        json!(["cubin", "sm_90a", false, fixture_digest(&cubin("sm_90a")), bytes.len()]),
    );
    let kernels = variant["kernels"].as_array().unwrap();
    let saxpy = kernels.iter().find(|kernel| kernel["name"] == "saxpy").unwrap();
    assert_eq!(json!([saxpy["registers"], saxpy["shared_bytes"]]), json!([10, 0]));
    user.kpm("inspect gfx942.hsaco").succeeds().prints("sm_90a").prints("saxpy");
}

#[test]
fn inspect_refuses_what_is_not_a_kernel() {
    let user = World::empty();
    user.write("notes.cubin", "nothing here");
    user.write("empty.kpkg", "");
    for file in ["notes.cubin", "empty.kpkg", "absent.cubin"] {
        user.kpm(&format!("inspect {file}")).fails().says(file);
    }
}

#[test]
fn an_archive_and_its_published_package_inspect_alike() {
    let world = World::new();
    let package = world.package("acme/gemm", "1.0.0").module("gemm");
    let archive = package.file("nvidia/cuda12.9/kernels.speed.fatbin").hsaco("gfx942").publish();

    let report = world.kpm_with("inspect --json", &[&archive.path]).succeeds().json();
    assert_eq!(targets(&report), ["compute_75", "gfx942", "sm_100", "sm_100f", "sm_80", "sm_90a"]);
    assert!(report["variants"].as_array().unwrap().iter().all(|it| it["module"] == "gemm"));
    let published = world.kpm("inspect acme/gemm --json").succeeds().json();
    assert_eq!(published["variants"], report["variants"]);
}

#[test]
fn verify_checks_the_publisher_that_is_named() {
    let world = World::unconnected();
    let archive = world.package("acme/gemm", "1.0.0").cubin("sm_90").pack().path;
    let stranger = world.kpm("key new").succeeds().id();

    world.kpm_with("verify", &[&archive]).succeeds().prints(&world.publisher_id);
    world.kpm_with("verify", &[&archive, &"--publisher", &world.publisher_id]).succeeds();
    world.kpm_with("verify", &[&archive, &"--publisher", &stranger]).exits(4).says(&stranger);
}

#[test]
fn import_finds_containers_anywhere_in_a_file() {
    let world = World::unconnected();
    let author = &world.author;
    let fatbin = author.bytes(fixture("nvidia/cuda12.9/kernels.speed.fatbin"));
    let bundle = author.bytes(fixture("amd/llvm22/kernels.compressed.hipfb"));
    let host = author.bytes(fixture("cpu/kernels.x86-64.so"));
    author.write("libmixed.so", [&host[..], &[7; 24], &fatbin, &[0; 64], &bundle].concat());

    let import = "import libmixed.so --name acme/mixed --version 1.0.0 -o mixed --json";
    let account = author.kpm(import).succeeds().json();
    assert_eq!(account["entries"], json!({"cubin": 4, "ptx": 1, "hsaco": 4}));
    author.cd("mixed").kpm("pack -o mixed.kpkg").succeeds();

    let archive = Kpkg::open(author.path("mixed/mixed.kpkg"));
    world.kpm_with("install --profile gfx942@6.4", &[&archive.path]).succeeds();
    world.kpm("export out --profile gfx942@6.4").succeeds();
    let [exported] = &files_under(&world.path("out"))[..] else { panic!("expected one file") };
    assert_eq!(
        targets(&world.kpm_with("inspect --json", &[exported]).succeeds().json()),
        ["gfx942"]
    );
}

fn packed_readme(folder: &Terminal) -> Option<String> {
    folder.kpm("pack -o package.kpkg").succeeds();
    let archive = Kpkg::open(folder.path("package.kpkg"));
    let blob = &archive.release.blobs[archive.release.readme?];
    assert_eq!(blob.class, Class::Meta);
    let (_, range) = archive.members.iter().find(|(name, _)| name.ends_with(&blob.digest.hex()))?;
    let plain = blob.open(&folder.bytes("package.kpkg")[range.clone()]).unwrap();
    Some(String::from_utf8(plain).unwrap())
}

#[test]
fn the_readme_ships_unless_the_manifest_says_otherwise() {
    let world = World::unconnected();
    let folder = world.package("acme/gemm", "1.0.0").cubin("sm_90").folder();
    assert_eq!(packed_readme(&folder), None);
    folder.write("README.md", "\u{feff}# gemm\r\nFast.\r\n");
    assert_eq!(packed_readme(&folder).unwrap(), "# gemm\nFast.\n");

    folder.edit("kpm.toml", "[package]", "[package]\nreadme = false");
    assert_eq!(packed_readme(&folder), None);
    folder.edit("kpm.toml", "readme = false", "readme = 'docs\\public.md'");
    folder.kpm("pack").exits(1).says("docs/public.md");
    folder.write("docs/public.md", "Public.");
    assert_eq!(packed_readme(&folder).unwrap(), "Public.");
    folder.write("docs/public.md", "x".repeat((1 << 20) + 1));
    folder.kpm("pack").exits(1).says("bytes in a README");
}

#[test]
fn a_missing_input_of_an_import_is_named() {
    let user = World::empty();
    let run = user.kpm("import libfft.so --name acme/fft --version 1.0.0 -o fft").exits(1);
    run.says("`libfft.so`").says("there is no such file").never_mentions("metadata");
    assert!(!user.has("fft"));
}
