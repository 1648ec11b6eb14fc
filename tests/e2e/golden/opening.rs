//! Each golden file is opened whole, and gives the bytes that went into it.

use std::collections::{BTreeMap, BTreeSet};

use kpm_format::api::Api;
use kpm_format::lockfile::Lockfile;
use kpm_format::manifest::Manifest;
use kpm_format::{Digest, Profile};
use kpm_runtime::Project;
use serde_json::Value;

use super::{FORMATS, Golden, LIBRARIES, folder_of, sums};
use crate::support::{Kpkg, Run, Terminal, contents_under, digest, files_under, repository, tool};

#[track_caller]
pub(super) fn assert_exports_the_pins(golden: &Golden, user: &Terminal) {
    for (profile, digests) in golden.pins() {
        assert_eq!(user.exported(&profile), digests, "profile {profile}");
    }
}

#[test]
fn no_file_has_changed_come_or_gone() {
    for folder in FORMATS.into_iter().chain([LIBRARIES]).map(folder_of) {
        let mut found = contents_under(&folder);
        found.remove("SHA256SUMS");
        let listed = fs_err::read_to_string(folder.join("SHA256SUMS")).unwrap();
        let listed: BTreeMap<_, _> = sums(&listed).map(|(digest, name)| (name, digest)).collect();
        assert_eq!(found, listed);
    }
}

#[test]
fn the_scripts_refuse_to_make_them_again() {
    let golden = Golden::newest();
    for (script, number) in [("make", "1"), ("make-libraries", "2")] {
        let mut make = golden.command(repository().join("tests/golden").join(script));
        Run::of(make.arg(number)).exits(1).says("never made again");
    }
}

#[test]
fn archives_verify_and_hold_every_kind_and_only_what_went_in() {
    for golden in Golden::each() {
        let inputs: BTreeSet<_> = sums(&golden.top.read("inputs.txt")).map(|it| it.0).collect();
        let mut kinds = BTreeSet::new();
        for archive in files_under(&golden.top.path("archives")) {
            golden.kpm_with("verify", &[&archive]).succeeds();
            let report = golden.kpm_with("inspect --json", &[&archive]).succeeds().json();
            for variant in report["variants"].as_array().unwrap() {
                // An opaque entry is cut out of its input.
                let is_input = inputs.contains(variant["digest"].as_str().unwrap());
                assert!(is_input || variant["kind"] == "opaque", "{variant}");
            }
            for (_, table) in Kpkg::open(archive).release.tables() {
                assert!(!table.requirement.to_string().contains("newer kpm"));
                kinds.insert(table.requirement.code.kind().to_owned());
            }
        }
        assert_eq!(
            Vec::from_iter(kinds).join(" "),
            "amdgcnspirv bitcode cpu cubin dxil file hsaco ltoir metallib opaque opencl-binary \
             opencl-spirv ptx vulkan-spirv zebin"
        );
        golden.kpm("verify supplements/frozen/golden-blas.kpkg").succeeds();
    }
}

#[test]
fn the_reader_written_from_the_specification_opens_them() {
    let Some(python) = tool("PYTHON") else { return };
    for golden in Golden::each() {
        for (number, archive) in files_under(&golden.top.path("archives")).iter().enumerate() {
            let mut reader = golden.command(&python);
            reader.arg(repository().join("tests/spec/read_archive.py")).arg(archive);
            let theirs = Run::of(reader.arg(format!("out-{number}"))).succeeds().json();
            let ours = golden.kpm_with("inspect --json", &[archive]).succeeds().json();
            assert_eq!(theirs["release"], ours["release"]);
        }
    }
}

#[test]
fn an_archive_installs_and_its_kernel_passes_its_test() {
    for golden in Golden::each() {
        let user = golden.top.other_machine("archive");
        user.kpm_with("install", &[&golden.top.path("archives/core-1.0.0.kpkg")]).succeeds();
        user.kpm("test golden/core").succeeds().prints("1 passed");
        assert!(user.load("golden/core", "host", None).unwrap().kernels.contains(&"axpy".into()));
    }
}

#[test]
fn manifests_parse_and_profiles_and_lockfiles_are_written_as_they_were() {
    for golden in Golden::each() {
        for manifest in files_under(&golden.top.path("manifests")) {
            Manifest::parse(&golden.bytes(manifest)).unwrap();
        }
        let mut apis = BTreeSet::new();
        for file in files_under(&golden.path("profiles")) {
            let profile = Profile::from_saved(&golden.bytes(&file)).unwrap();
            assert!(golden.read(&file).ends_with(&profile.to_saved()), "{profile}");
            apis.insert(profile.api());
        }
        assert_eq!(apis, Api::ALL.into());
        let lock = Lockfile::parse(&golden.bytes("kpm.lock")).unwrap();
        assert_eq!(lock.render(), golden.read("kpm.lock"));
    }
}

#[test]
fn the_store_loads_as_it_is_and_installs_offline() {
    for golden in Golden::each() {
        fs_err::remove_dir_all(golden.repository()).unwrap();
        golden.top.changing_nothing(|| {
            assert_exports_the_pins(&golden, &golden);
            let frozen = golden.load("golden/blas", "matmul", Some("frozen")).unwrap();
            assert!(frozen.kind == "cubin" && golden.pins()["frozen"].contains(&frozen.digest));
            golden.kpm("store verify").succeeds().prints("all are intact");
        });
        assert_eq!(files_under(&golden.store().join("v1/compiled")).len(), 1);

        let lock = golden.read("kpm.lock");
        golden.kpm("install --locked --offline --no-compile").succeeds();
        golden.kpm("store gc").succeeds();
        assert_exports_the_pins(&golden, &golden);
        assert_eq!(golden.read("kpm.lock"), lock);
    }
}

#[test]
fn an_empty_store_fills_from_the_repository_and_the_lockfile_stays() {
    for golden in Golden::each() {
        fs_err::remove_dir_all(golden.kpm_home()).unwrap();
        let before = ["kpm.toml", "kpm.lock"].map(|file| golden.read(file));
        for command in ["install --locked --no-compile", "install --no-compile", "lock", "update"] {
            golden.kpm(command).succeeds();
            assert_eq!(["kpm.toml", "kpm.lock"].map(|file| golden.read(file)), before, "{command}");
        }
        assert_exports_the_pins(&golden, &golden);
    }
}

#[test]
fn bundles_load_as_a_folder_a_file_and_bytes() {
    for golden in Golden::each() {
        for project in [
            Project::open(golden.top.path("bundle")),
            Project::open(golden.top.path("project.kbundle")),
            Project::from_bytes(golden.top.bytes("project.kbundle")),
        ] {
            let project = project.unwrap();
            let packages: Vec<_> =
                project.packages().map(|name| project.package(name).unwrap()).collect();
            for (profile, digests) in golden.pins() {
                let (device, mut loaded) = (project.device(&profile).unwrap(), BTreeSet::new());
                for package in &packages {
                    // A package may have no code for this API.
                    let names = package.modules_for(&device).unwrap_or_default();
                    let modules = names.into_iter().map(|name| package.module_for(name, &device));
                    loaded.extend(modules.map(|it| digest(it.unwrap().bytes())));
                }
                assert_eq!(loaded, digests, "profile {profile}");
            }
        }
    }
}

/// What the repository's history says of each version of `golden/core`.
#[track_caller]
pub(super) fn assert_withdrawals_hold(user: &Terminal) {
    let install = user.kpm("install golden/core").succeeds();
    assert_eq!(user.locked(), ["golden/core 1.0.0"], "{install}");
    user.kpm("install golden/core@=1.0.1").fails().says("it is slow");
    user.kpm("inspect golden/core@=1.0.2").exits(4).says("revoked by its publisher");
    user.kpm("inspect golden/core@=1.0.3").exits(4).says("revoked by the registry's owner");
    user.kpm("inspect golden/core@=1.0.4").exits(4).says("it held a secret");
}

#[test]
fn the_repository_keeps_its_history_and_so_does_a_mirror() {
    for golden in Golden::each() {
        assert_withdrawals_hold(&golden.newcomer("direct", &golden.repository()));
        golden.top.kpm("mirror repository mirror").succeeds();
        fs_err::remove_dir_all(golden.repository()).unwrap();
        fs_err::rename(golden.top.path("mirror"), golden.repository()).unwrap();
        let user = golden.newcomer("mirrored", &golden.repository());
        assert_withdrawals_hold(&user);
        // The first is signed by a retired key, and the second was signed again.
        user.kpm("profile add gpu sm_90@12.4").succeeds();
        user.kpm("install golden/blas@=1.0.0 golden/kinds@=1.0.0-rc.1 --no-compile").succeeds();
    }
}

#[test]
fn old_keys_publish_onto_the_old_repository_and_change_its_root() {
    for golden in Golden::each() {
        let author = golden.author.cd("blas");
        author.write("kpm.toml", golden.top.read("manifests/blas.toml").replace("1.0.0", "1.2.0"));
        golden.kpm("export ../exported --profile fallback").succeeds();
        for file in files_under(&golden.top.path("exported/golden/blas")) {
            author.write(file.file_name().unwrap(), golden.bytes(&file));
        }
        let publish = |key| author.kpm(&format!("publish --registry ../repository --key {key}"));
        publish("throwaway-first").fails();
        publish("throwaway-second").fails();
        publish("throwaway-current").succeeds();

        let revoke = "registry revoke golden/blas@1.1.0 --registry ../repository";
        author.kpm(&format!("{revoke} --key throwaway-encrypted")).succeeds();
        golden.kpm("install --locked").exits(4).says("revoked by the registry's owner");
        let user = golden.newcomer("later", &golden.repository());
        user.kpm("install golden/blas --profile sm_75@12.9 --profile x86-64").succeeds();
        assert_eq!(user.locked(), ["golden/blas 1.2.0", "golden/core 1.0.0"]);
        assert!(user.exported("sm_75").is_subset(&golden.pins()["fallback"]));
    }
}

#[test]
fn the_repository_is_served_to_old_tokens_and_logins() {
    for golden in Golden::each() {
        let server = golden.author.serve("repository");
        let with = |name| format!("{}={}", server.url, golden.token(name));
        let stranger = golden.top.other_machine("stranger");
        stranger.kpm(&format!("registry add main {}", server.url)).exits(5);
        let reader = stranger.env("KPM_TOKENS", with("reader"));
        reader.kpm(&format!("registry add main {}", server.url)).succeeds();
        assert_withdrawals_hold(&reader);
        reader.kpm("inspect golden/blas").exits(5);

        // The login is for a port that may be taken now, so a copy of it is bound to this one.
        let text = golden.read(golden.file_in("throwaway-user/logins"));
        let login: Value = serde_json::from_str(&text).unwrap();
        let (old, new) = (login["url"].as_str().unwrap(), format!("{}/", server.url));
        let path =
            |url: &str| golden.kpm_home().join("logins").join(Digest::of(url.as_ref()).hex());
        assert!(path(old).exists());
        golden.write(path(&new), text.replace(old, &new));
        fs_err::remove_dir_all(golden.store()).unwrap();
        golden.edit("kpm.toml", "../repository", &server.url);
        golden.kpm("install --locked --no-compile").succeeds();
        assert_exports_the_pins(&golden, &golden);
    }
}

#[test]
fn a_purge_names_the_releases_whose_frames_hold_its_superseded_bytes() {
    for golden in Golden::each() {
        let govern = |line: &str, key: &str| {
            golden
                .author
                .kpm(&format!("{line} --registry repository --key throwaway-{key}"))
                .succeeds()
        };
        // The old PTX of saxpy, under another name and in another frame.
        let ptx = fs_err::read(repository().join("examples/blas/prebuilt/saxpy.compute_75.ptx"));
        golden.top.write("copy/k.ptx", ptx.unwrap());
        let manifest =
            "[package]\nname = 'golden/copy'\nversion = '1.0.0'\n[modules.k]\nfiles = ['k.ptx']";
        golden.top.write("copy/kpm.toml", manifest);
        let publish = "publish --registry ../repository --key throwaway-current";
        golden.author.cd("copy").kpm(publish).succeeds();

        let carrier = |run: &Run| {
            let carriers = run.json()["shared_with"].as_array().unwrap().clone();
            carriers.into_iter().find(|it| it["version"] == "1.1.0").unwrap()
        };
        let run = govern("purge golden/copy@1.0.0 --json --dry-run", "encrypted");
        assert_eq!(carrier(&run)["superseded"], serde_json::json!(["saxpy"]));
        assert_eq!(carrier(&run)["modules"], serde_json::json!([]));
        // The second time, only the tombstone is left.
        for _ in 0..2 {
            let run = govern("purge golden/blas@1.0.0", "encrypted");
            run.says("golden/blas@1.1.0 holds, unlisted, saxpy;");
        }
    }
}

#[test]
fn an_old_head_allows_no_view_and_a_partial_mirror_says_so() {
    let golden = Golden::copy(1);
    let mirror = || golden.top.kpm("mirror repository mirror --package golden/core").succeeds();
    mirror().says("names every package in golden");
    golden.author.kpm("registry refresh --registry repository").succeeds();
    mirror().never_mentions("names every package");
    assert!(!golden.top.has("mirror/packages/golden/_index"));
}
