use super::{EVERY_GPU, LIBRARY, ops};
use crate::support::{Run, Terminal, World, fatbin};

fn author() -> Terminal {
    let author = World::empty();
    author.kpm("key new").succeeds();
    author
}

#[test]
fn the_same_wheels_give_the_same_archive_which_an_older_kpm_must_refuse() {
    let author = author();
    let wheel = ops(&author, "1.0rc1", &[EVERY_GPU]);
    author.kpm(&format!("pack {wheel}")).exits(2).says("--name acme/ops");
    author
        .kpm(&format!("pack {wheel} --name acme/ops"))
        .succeeds()
        .prints("acme-ops-1.0.0-rc.1.kpkg");
    author.write(
        "kpm.toml",
        "[package]\nname = 'acme/ops'\nversion = '1.0.0'\n[library]\nwheels = 'dist/*.whl'",
    );
    author.kpm("pack").fails().says("the wheels have 1.0rc1");
    author.edit("kpm.toml", "1.0.0", "1.0.0-rc.1");
    author.kpm("pack -o again.kpkg").succeeds();
    assert!(author.bytes("again.kpkg") == author.bytes("acme-ops-1.0.0-rc.1.kpkg"));
    author.kpm("verify again.kpkg").succeeds().prints("4 variants");

    let envelope =
        kpm_format::archive::Archive::open(std::io::Cursor::new(author.bytes("again.kpkg")))
            .unwrap()
            .release;
    let envelope: serde_json::Value = serde_json::from_slice(&envelope).unwrap();
    let payload = base64::Engine::decode(
        &base64::prelude::BASE64_STANDARD,
        envelope["payload"].as_str().unwrap(),
    );
    assert!(payload.unwrap().starts_with(br#"{"format":1,"critical":["builds"]"#));
}

#[test]
fn wheels_that_make_no_one_release_are_refused() {
    let author = author();
    let [old, post] = ["1.0", "1.0.post1"].map(|version| ops(&author, version, &["sm_90"]));
    let pack = |arguments: &str| author.kpm(&format!("pack {arguments} --name acme/ops"));
    pack(&format!("{old} {post}")).exits(2).says("cannot hold both");
    pack(&post).exits(2).says("--version");
    pack(&format!("{post} --version 1.0.1")).succeeds();
    pack(&format!("{old} tree")).exits(2).says("wheels or folders");
    pack("tree/ops/__init__.py").exits(2).says("neither a wheel nor a folder");
    author.write("dist/other-1.0-py3-none-any.whl", author.bytes(&old));
    pack("dist/other-1.0-py3-none-any.whl").fails().says("its `METADATA` says acme_ops 1.0");
    author.write(&old, &author.bytes(&old)[..300]);
    pack(&old).fails().says("cannot be read as a wheel");
}

#[test]
fn the_audit_sees_inside_a_wheel() {
    let author = author();
    ops(&author, "1.0", &["sm_90"]);
    author.write("tree/ops/k.py", "@triton.jit\ndef k(): pass");
    author.write("tree/ops/k.cu", "__global__ void k() {}");
    author.write("host.c", "const char *where = \"/home/dev/ops/host.c\";");
    Run::of(author.command("cc").args("-g -shared -fPIC host.c -o tree/ops/host.so".split(' ')))
        .succeeds();
    author.link("tree/ops/jit.so", &[(".rodata", fatbin("sm_90 compute_75"))]);
    let files = [LIBRARY, "ops/k.py", "ops/k.cu", "ops/host.so", "ops/jit.so"];
    let pack =
        format!("pack {} --name acme/ops", author.wheel("acme_ops-1.0-py3-none-any", "", &files));
    let run = author
        .kpm(&pack)
        .fails()
        .never_mentions("k.py")
        .says("`ops/k.cu` in")
        .says("`ops/host.so` in");
    run.says("--allow source,paths,debug-info,embedded-ir");
    author.kpm(&format!("{pack} --allow Source,paths --allow debug_info,embedded-ir")).succeeds();

    // Where IR ships anyway, what cannot be taken out is guarded whole.
    ops(&author, "1.0", &[EVERY_GPU]);
    author.wheel("acme_ops-1.0-py3-none-any", "", &[LIBRARY, "ops/jit.so"]);
    author
        .kpm(&format!("{pack} -o ops.kpkg"))
        .succeeds()
        .says("cannot be taken out of `ops/jit.so`");
    author.venv(".venv");
    author.kpm("install ops.kpkg -p h100@12.9").succeeds();
    author.kpm("bundle b --no-ir").exits(5).says("`ops/jit.so`");
}

#[test]
fn a_member_that_would_land_outside_is_refused() {
    let author = author();
    let wheel = ops(&author, "1.0", &["sm_90"]);
    let sound = author.bytes(&wheel);
    for (name, target) in
        [("../x", None), ("/tmp/x", None), ("ops/lib.so/x", None), ("ops/up", Some("../.."))]
    {
        let mut zip = zip::ZipWriter::new_append(std::io::Cursor::new(sound.clone())).unwrap();
        let options = zip::write::SimpleFileOptions::default();
        match target {
            Some(target) => zip.add_symlink(name, target, options).unwrap(),
            None => zip.start_file(name, options).unwrap(),
        }
        author.write(&wheel, zip.finish().unwrap().into_inner());
        author
            .kpm(&format!("pack {wheel} --name acme/ops"))
            .fails()
            .says(name)
            .says("must lie inside");
    }
    std::os::unix::fs::symlink("/etc/passwd", author.path("tree/ops/link")).unwrap();
    author.kpm("pack tree --name acme/ops --version 1.0.0").fails().says("`ops/link`");
}

#[test]
#[ignore = "it writes 10 GB"]
fn a_file_over_2_gib_is_packed_and_installed_in_little_memory() {
    let author = author();
    author.cuda_library("big/lib.so", &[EVERY_GPU]);
    fs_err::OpenOptions::new()
        .write(true)
        .open(author.path("big/lib.so"))
        .unwrap()
        .set_len(5 << 30)
        .unwrap();
    let peak = "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True)\n\
                assert resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss < 256_000";
    for line in
        ["pack big --name acme/big --version 1.0.0 -o big.kpkg", "install big.kpkg -p h100@12.4"]
    {
        let mut python = author.command("python3");
        Run::of(python.args(["-c", peak]).arg(crate::support::kpm_program()).args(line.split(' ')))
            .succeeds();
    }
    let library = author.kpm("path acme/big lib.so").succeeds().stdout;
    assert_eq!(fs_err::metadata(library.trim()).unwrap().len(), 5 << 30);
}
