//! The project, store and registry of kpm 0.1.0 take all that is new, and lose nothing.

use std::collections::BTreeMap;

use kpm_format::Digest;
use kpm_format::lockfile::Lockfile;

use super::Golden;
use super::opening::{assert_exports_the_pins, assert_withdrawals_hold};
use crate::support::{Kpkg, contents_under, digest, files_under};

const PUBLISH: &str = "publish --key throwaway-current --registry";
const INSTALL: &str = "install --no-compile";

fn lock(golden: &Golden) -> Lockfile {
    Lockfile::parse(&golden.bytes("kpm.lock")).unwrap()
}

#[track_caller]
fn assert_keeps(before: &BTreeMap<String, String>, folder: &std::path::Path) {
    let now = contents_under(folder);
    let lost = before.iter().filter(|(name, it)| *name != "head" && now.get(*name) != Some(it));
    assert_eq!(Vec::from_iter(lost), []);
}

#[test]
fn a_whole_library_and_its_patch_join_the_old_packages() {
    let golden = Golden::copy(1);
    let Some(_) = golden.venv(".venv") else { return };
    let (repository, blobs) = (golden.top.path("repository"), golden.store().join("v1/blobs"));
    let (published, stored, old) =
        (contents_under(&repository), contents_under(&blobs), lock(&golden));
    let noise = String::from_iter((0..200_u32).map(|n| Digest::of(&n.to_le_bytes()).hex()));
    golden.author.cuda_library("tree/ops/lib.so", &["sm_80 sm_90 compute_75"]);
    for (version, patched) in [("1.0", 0), ("1.1", 1)] {
        golden.author.write("tree/ops/table.txt", format!("{version}\n{noise}"));
        let name = format!("golden_ops-{version}-py3-none-any");
        let wheel = golden.author.wheel(&name, "", &["ops/lib.so", "ops/table.txt"]);
        golden.author.kpm(&format!("{PUBLISH} repository {wheel}")).succeeds();
        golden.kpm(&format!("{INSTALL} golden/ops@{version} -p cuda")).succeeds();
        let site = golden.site(".venv");
        assert!(golden.read(format!("{site}/ops/table.txt")).starts_with(version));
        assert_eq!(golden.targets(&format!("{site}/ops/lib.so")), "sm_90 compute_75");
        assert_eq!(files_under(&golden.store().join("v1/patched")).len(), patched);
    }
    let mut new = lock(&golden);
    assert!(new.packages.remove(&"golden/ops".parse().unwrap()).unwrap().host_code);
    assert_eq!(new, old);
    assert_keeps(&published, &repository);
    assert_keeps(&stored, &blobs);
    assert_withdrawals_hold(&golden.newcomer("later", &golden.repository()));

    golden.kpm("remove golden/ops").succeeds();
    golden.kpm("store gc").succeeds();
    golden.kpm("store verify").succeeds().prints("all are intact");
    assert_exports_the_pins(&golden, &golden);
}

#[test]
fn a_new_release_is_a_patch_of_the_old_stores_blobs() {
    let golden = Golden::copy(1);
    let (author, repository) = (golden.author.cd("blas"), golden.top.path("repository"));
    let published = contents_under(&repository);
    author.write("kpm.toml", golden.top.read("manifests/blas.toml").replace("1.0.0", "1.2.0"));
    for profile in ["cuda", "hip", "vulkan", "fallback"] {
        golden.kpm(&format!("export ../{profile} --profile {profile}")).succeeds();
        for file in files_under(&golden.top.path(profile).join("golden/blas")) {
            author.write(file.file_name().unwrap(), golden.bytes(&file));
        }
    }
    // Bytes after the end of an ELF file change nothing that it says.
    let changed = [author.bytes("saxpy.cubin"), vec![0; 8]].concat();
    author.write("saxpy.cubin", &changed);
    author.kpm(&format!("{PUBLISH} ../repository")).succeeds().says("Patched");
    author.kpm("pack -o new.kpkg --key throwaway-current").succeeds();
    // With the whole frame gone from the repository, only its patch can give it.
    let frame = Kpkg::open(author.path("new.kpkg")).frame_of("sm_90");
    fs_err::remove_file(repository.join("packages/golden/blas/blobs").join(frame)).unwrap();

    golden.kpm(&format!("{INSTALL} golden/blas@1.2 -p cuda")).succeeds();
    assert_eq!(golden.load("golden/blas", "saxpy", Some("cuda")).unwrap().digest, digest(&changed));
    // `golden/kinds` has the old binary too.
    assert_eq!(golden.exported("cuda"), &golden.pins()["cuda"] | &[digest(&changed)].into());
    assert_keeps(&published, &repository);
}
