//! What kpm does with files from a newer one: `docs/reference/formats.md`, "How formats grow".

use std::env::consts::ARCH;

use kpm_format::Digest;
use serde_json::{Value, json};

use super::Golden;
use super::forge::{FORGED, Forgery};
use crate::support::{Run, Terminal, files_under};

const UPGRADE: &str = "upgrade kpm";
const INSTALL: &str = "install --locked --no-compile";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Change {
    NewerFormat,
    CriticalField,
    IgnorableField,
}

impl Change {
    fn apply(self, document: &mut Value) {
        document["novelty"] = true.into();
        match self {
            Self::NewerFormat => document["format"] = 2.into(),
            Self::CriticalField => document["critical"] = json!(["novelty"]),
            Self::IgnorableField => {}
        }
    }

    fn apply_to_toml(self, user: &Terminal, file: &str) {
        let header = match self {
            Self::NewerFormat => "format = 2",
            Self::CriticalField => "format = 1\ncritical = ['novelty']",
            Self::IgnorableField => "format = 1",
        };
        // People edit saved profiles, so only `[optional]` may hold an unknown key there.
        let key = if file.starts_with("profiles/") { "optional.novelty" } else { "novelty" };
        user.edit(file, "format = 1", &format!("{header}\n{key} = true"));
    }
}

/// After each change to a document, `command` either asks for an upgrade and changes no file, or
/// works as before.
#[track_caller]
fn grows(forge: impl Fn(&Golden, Change), command: impl Fn(&Golden) -> Run) {
    for change in [Change::NewerFormat, Change::CriticalField, Change::IgnorableField] {
        println!("{change:?}");
        let golden = Golden::newest();
        forge(&golden, change);
        match change {
            Change::IgnorableField => command(&golden).succeeds().never_mentions(UPGRADE),
            _ => golden.top.changing_nothing(|| command(&golden).exits(1).says(UPGRADE)),
        };
    }
}

fn this_cpu() -> String {
    ARCH.replace('_', "-")
}

/// Runs a command on a new machine, in a project that has added the repository.
fn as_newcomer(golden: &Golden, line: &str) -> Run {
    let user = golden.top.other_machine("newcomer");
    let added = user.kpm_with("registry add main", &[&golden.repository()]);
    if added.code == Some(0) { user.kpm(line) } else { added }
}

#[test]
fn a_lockfile_and_a_saved_profile() {
    for file in ["kpm.lock", "profiles/cuda.toml"] {
        grows(|golden, change| change.apply_to_toml(golden, file), |it| it.kpm("lock"));
    }
    let golden = Golden::newest();
    Change::NewerFormat.apply_to_toml(&golden, "kpm.lock");
    golden.load("golden/blas", "saxpy", Some("cuda")).unwrap_err().says(UPGRADE);
    let collect = || golden.kpm("store gc").succeeds().says("keeping everything");
    let project = fs_err::canonicalize(golden.path("")).unwrap();
    let project = project.to_str().unwrap();
    let record = format!("v1/projects/{}", Digest::of(project.as_ref()).hex());
    golden.write(golden.store().join(record), project);
    golden.top.changing_nothing(collect);
}

#[test]
fn a_lockfile_is_never_rewritten_without_its_unknown_fields() {
    let golden = Golden::newest();
    golden.edit(
        "kpm.lock",
        "[packages.\"golden/core\"]",
        "[packages.\"golden/core\"]\nnovelty = 1",
    );
    golden.kpm("install --no-compile").succeeds();
    golden.changing_nothing(|| {
        golden.kpm("profile remove cuda").exits(1).says("novelty").says(UPGRADE);
    });
}

#[test]
fn a_locked_profile_of_an_unknown_api_or_architecture_stops_no_other() {
    for (known, unknown) in [("\"metal\"", "\"npu\""), ("aarch64+sve\"", "aarch64+sve9\"")] {
        let golden = Golden::newest();
        golden.edit("kpm.lock", known, unknown);
        let loaded = golden.load("golden/kinds", "every", Some("cuda")).unwrap();
        assert_eq!(loaded.pinned_by.as_deref(), Some("cuda"));
    }
}

#[test]
fn a_manifest_or_saved_profile_with_an_unknown_word_suggests_upgrading() {
    for (file, known, unknown) in [
        ("kpm.toml", "[dependencies]", "format = 2\n[dependencies]"),
        ("profiles/metal.toml", "\"metal\"", "\"quantum\""),
    ] {
        let golden = Golden::newest();
        golden.edit(file, known, unknown);
        golden.top.changing_nothing(|| golden.kpm("lock").exits(1).says(UPGRADE));
    }
}

#[test]
fn a_bundle() {
    let list = |golden: &Golden| golden.top.cd("bundle").kpm("list");
    grows(|golden, change| golden.edit_bundle(|it| change.apply(it)), list);
    let golden = Golden::newest();
    golden.edit_bundle(|description| description["policy"]["novelty"] = "warn".into());
    list(&golden).succeeds();
}

#[test]
fn every_document_of_an_archive() {
    type Edit = fn(&mut Forgery, &dyn Fn(&mut Value));
    let edits: [Edit; 7] = [
        |archive, change| change(&mut archive.release),
        |archive, change| change(&mut archive.keysets),
        |archive, change| archive.add_keyset(change),
        |archive, change| archive.edit_blob("/directory", change),
        |archive, change| archive.edit_blob("/tests", change),
        |archive, change| archive.edit_blob(&(archive.table_for(&this_cpu()) + "/table"), change),
        |it, change| it.edit_blob(&(it.table_for(&this_cpu()) + "/details/0"), change),
    ];
    for edit in edits {
        grows(
            |golden, change| golden.forge_archive(|it| edit(it, &|it| change.apply(it))),
            |golden| match golden.top.kpm(&format!("verify {FORGED}")) {
                verified if verified.code == Some(0) => golden.top.kpm(&format!("test {FORGED}")),
                refused => refused,
            },
        );
    }
}

#[test]
fn a_newer_archive_may_have_other_members() {
    let golden = Golden::newest();
    for (format, code, advice) in [(1, 4, "fresh copy"), (2, 1, UPGRADE)] {
        golden.forge_archive(|archive| {
            archive.release["format"] = format.into();
            archive.members.insert("blobs/sha512/00".into(), Vec::new());
        });
        golden.top.kpm(&format!("verify {FORGED}")).exits(code).says(advice);
    }
}

#[test]
fn every_document_of_a_repository() {
    type Forge = fn(&Golden, &dyn Fn(&mut Value));
    let forges: [Forge; 5] = [
        |golden, change| golden.forge_head(change),
        |golden, change| golden.forge_root(change),
        |golden, change| golden.forge_keyset(change),
        |golden, change| golden.forge_namespace_index(change),
        |golden, change| golden.forge_package_index(change),
    ];
    for forge in forges {
        grows(
            |golden, change| forge(golden, &|it| change.apply(it)),
            |golden| {
                let installed = as_newcomer(golden, "install golden/core");
                let mirror = golden.top.kpm("mirror repository ../mirror");
                assert_eq!(mirror.code, installed.code, "{mirror}\n{installed}");
                installed
            },
        );
    }
}

#[test]
fn remembered_keysets_do_not_hide_that_the_registry_has_newer_ones() {
    let golden = Golden::newest();
    golden.forge_keyset(|keyset| Change::NewerFormat.apply(keyset));
    golden.kpm(INSTALL).exits(1).says(UPGRADE);
}

#[test]
fn a_writer_drops_no_field_from_a_repository() {
    let yank = "yank golden/core@1.0.0 --key throwaway-current";
    let novel = |document: &mut Value| Change::IgnorableField.apply(document);
    type Forge<'a> = &'a dyn Fn(&Golden);
    let forges: [(Forge, &str); 5] = [
        (&|golden| golden.forge_head(novel), yank),
        (&|golden| golden.forge_namespace_index(novel), yank),
        (&|golden| golden.forge_package_index(novel), yank),
        (&|golden| golden.forge_keyset(novel), &format!("{yank} --revoke")),
        (&|it| it.forge_root(novel), "registry revoke golden/core@1.0.0 --key throwaway-encrypted"),
    ];
    for (forge, line) in forges {
        let golden = Golden::newest();
        forge(&golden);
        let write = || golden.author.kpm(&format!("{line} --registry repository"));
        golden.top.changing_nothing(write).exits(1).says("novelty").says(UPGRADE);
    }
}

#[test]
fn what_a_store_remembers() {
    for folder in ["registries", "publishers"] {
        let states = |golden: &Golden| files_under(&golden.store().join("v1").join(folder));
        let forge = |golden: &Golden, change: Change| {
            // An install marks the project as known, whatever becomes of it.
            golden.kpm(INSTALL).succeeds();
            states(golden).iter().for_each(|state| golden.edit_json(state, |it| change.apply(it)));
        };
        grows(forge, |golden| golden.kpm(INSTALL));
        grows(forge, |golden| golden.kpm("store verify"));
    }
}

#[test]
fn a_newer_claim_is_neither_removed_nor_overruled() {
    let golden = Golden::newest();
    let claim = golden.store().join("v1/claims").join(Digest::of(b"").hex());
    golden.write(&claim, r#"{"format":2}"#);
    golden.top.changing_nothing(|| {
        golden.kpm("store gc").succeeds().says("keeping everything");
        golden.kpm("store verify").exits(1).says(UPGRADE);
    });

    let release = golden.file_in("throwaway-user/store/v1/releases");
    let digest = format!("sha256:{}", release.file_name().unwrap().display());
    golden.write(&claim, json!({ "format": 1, "releases": [digest], "novelty": 1 }).to_string());
    golden.kpm("store gc").succeeds();
    assert_eq!(files_under(release.parent().unwrap()), [release]);
}

#[test]
fn newer_drafts_are_packed_again() {
    let golden = Golden::newest();
    Change::NewerFormat.apply_to_toml(&golden, ".kpm/drafts.lock");
    golden.load("local/tuning", "tuning.json", None).unwrap_err().says("kpm install");
    golden.kpm(INSTALL).succeeds();
    golden.load("local/tuning", "tuning.json", None).unwrap();
}

#[test]
fn an_authors_keysets_and_an_operators_tokens() {
    for (folder, line) in [
        ("throwaway-author/publishers", "key show --key throwaway-current"),
        ("throwaway-author/server-tokens", "token list --registry repository"),
    ] {
        grows(
            |golden, change| golden.edit_json(&golden.file_in(folder), |it| change.apply(it)),
            |golden| golden.author.kpm(line),
        );
    }
}

#[test]
fn a_login() {
    let operator = Golden::newest();
    let server = operator.author.serve("repository");
    let url = format!("{}/", server.url);
    let forge = |golden: &Golden, change: Change| {
        let path = golden.kpm_home().join("logins").join(Digest::of(url.as_ref()).hex());
        golden.write(&path, golden.bytes(golden.file_in("throwaway-user/logins")));
        golden.edit_json(&path, |login| {
            login["url"] = url.as_str().into();
            change.apply(login);
        });
        golden.edit("kpm.toml", "../repository", &url);
    };
    grows(forge, |golden| golden.kpm("inspect golden/core"));
}

#[test]
fn an_unknown_kind_key_or_value_rejects_that_variant_alone() {
    let other = if ARCH == "aarch64" { "x86-64" } else { "aarch64" };
    for (key, value) in [("kind", "tile-ir"), ("novelty", "yes"), ("os", "plan9")] {
        let golden = Golden::newest();
        golden.forge_archive(|archive| {
            let table = archive.table_for(other);
            let change = |holder: &mut Value| holder["requirement"][key] = value.into();
            change(archive.release.pointer_mut(&table).unwrap());
            archive.edit_blob(&(table + "/table"), change);
        });
        golden.top.kpm(&format!("verify {FORGED}")).succeeds();
        golden.top.kpm(&format!("test {FORGED}")).succeeds().prints("1 passed");
        golden.top.kpm(&format!("explain {FORGED} --profile {other}")).exits(3).prints("newer kpm");
    }
}

#[test]
fn an_unknown_type_of_argument_leaves_a_kernel_loadable() {
    let golden = Golden::newest();
    golden.forge_archive(|archive| {
        archive.edit_blob(&(archive.table_for(&this_cpu()) + "/details/0"), |details| {
            *details = details.to_string().replace("*const f32", "*const f8").parse().unwrap();
        });
    });
    golden.top.kpm(&format!("verify {FORGED}")).succeeds();
    let user = golden.top.other_machine("loading");
    user.kpm_with("install", &[&golden.top.path(FORGED)]).succeeds();
    assert!(user.load("golden/core", "host", None).unwrap().kernels.contains(&"axpy".into()));
}

#[test]
fn a_blob_of_an_unknown_class_is_published_and_mirrored_as_ir() {
    let (golden, mut hex) = (Golden::newest(), String::new());
    golden.forge_archive(|archive| hex = archive.add_blob("attestation"));
    let author = &golden.author;
    author.write(
        "throwaway-author/keys/default",
        author.read("throwaway-author/keys/throwaway-first"),
    );
    fs_err::remove_dir_all(author.path("throwaway-author/publishers")).unwrap();
    author.kpm("registry init fresh --namespace golden").succeeds();
    author.kpm(&format!("publish {FORGED} --registry fresh")).succeeds();
    author.kpm("mirror fresh whole").succeeds();
    author.kpm("mirror fresh binaries --no-ir").succeeds();
    let holds = |copy| author.has(format!("{copy}/packages/golden/core/ir/{hex}"));
    assert_eq!(["fresh", "whole", "binaries"].map(holds), [true, true, false]);
    let user = golden.newcomer("mirrored", author.path("binaries").to_str().unwrap());
    user.kpm("install golden/core").succeeds();
}

#[test]
fn a_key_of_an_unknown_algorithm_counts_for_nothing_and_stops_nothing() {
    const KEY: &str = "ml-dsa-65:00ff";
    let golden = Golden::newest();
    let list = |keyset: &mut Value| keyset["keys"].as_array_mut().unwrap().push(KEY.into());
    golden.forge_archive(|archive| archive.add_keyset(list));
    golden.top.kpm(&format!("verify {FORGED}")).succeeds();
    golden.forge_archive(|archive| {
        archive.add_keyset(list);
        archive.foreign_signer = Some(KEY);
    });
    golden.top.kpm(&format!("verify {FORGED}")).exits(4).says("ml-dsa-65").says(UPGRADE);
}

#[test]
fn gc_refuses_a_repository_that_may_refer_to_files_in_a_newer_way() {
    let field = |document: &mut Value| Change::IgnorableField.apply(document);
    let class = |document: &mut Value| {
        let mut blob = document["blobs"][0].clone();
        blob["class"] = "attestation".into();
        document["blobs"].as_array_mut().unwrap().push(blob);
    };
    let forges: [&dyn Fn(&Golden); 5] = [
        &|golden| golden.forge_head(field),
        &|golden| golden.forge_head(class),
        &|golden| golden.forge_namespace_index(field),
        &|golden| golden.forge_namespace_index(class),
        &|golden| golden.forge_package_index(field),
    ];
    for forge in forges {
        let golden = Golden::newest();
        golden.top.kpm("registry gc --registry repository").succeeds();
        forge(&golden);
        golden.top.kpm("registry gc --registry repository").exits(1).says(UPGRADE);
    }
}
