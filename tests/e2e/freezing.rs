//! Freezing IR with real compilers, and what a supplement may and may not change.

use std::path::{Path, PathBuf};

use kpm_format::lockfile::Lockfile;
use kpm_runtime::ErrorKind;
use kpm_signing::{PrivateKey, Publisher};
use kpm_store::Store;

use crate::support::{Terminal, World, contents_under, cubin, fixture_digest, tool};

const DENY: &str = "\n[policy]\nfallback = \"deny\"\n";
const ARCHIVE: &str = "supplements/frozen/acme-gemm.kpkg";

/// A user with a key, whose Python has NVIDIA's wheel of ptxas 12.9 and whose path has nothing.
fn with_ptxas(user: &Terminal, ptxas: &Path) -> Terminal {
    user.kpm("key new").succeeds();
    user.env("PATH", "").env("PYTHONPATH", ptxas.ancestors().nth(4).unwrap())
}

/// A project that has installed `acme/gemm`, which is only PTX, for profile `sm_120`.
fn running_ptx() -> Option<(World, Terminal, PathBuf)> {
    let (ptxas, world) = (tool("PTXAS_12")?, World::new());
    world.package("acme/gemm", "1.0.0").ptx("compute_75").publish_tested("");
    let user = with_ptxas(&world, &ptxas);
    user.kpm("install acme/gemm --profile sm_120@12.9").succeeds().says("IR fallback");
    Some((world, user, ptxas))
}

fn clone_of(user: &Terminal, machine: &str) -> Terminal {
    let other = user.checkout(machine);
    other.write(ARCHIVE, user.bytes(ARCHIVE));
    other
}

fn kind(user: &Terminal, profile: &str) -> String {
    user.load("acme/gemm", "kernels", Some(profile)).unwrap().kind
}

#[test]
fn frozen_ptx_installs_as_a_binary_on_a_second_machine_that_denies_ir() {
    let Some(ptxas) = tool("PTXAS_12") else { return };
    let world = World::new();
    world.package("acme/gemm", "1.0.0").ptx("compute_75").publish_tested("");
    let user = with_ptxas(&world, &ptxas);
    user.append("kpm.toml", &format!("{DENY}\n[dependencies]\n\"acme/gemm\" = \"1\"\n"));
    user.kpm("install --profile sm_120@12.9").exits(3);

    let report = user.kpm("freeze --profile sm_120@12.9 --json").succeeds().json();
    let frozen = &report["supplements"][0]["frozen"][0];
    assert_eq!(frozen["compiler"], "ptxas 12.9.86");
    assert_eq!([&frozen["from"]["target"], &frozen["to"]["target"]], ["compute_75", "sm_120"]);
    user.kpm(&format!("verify {ARCHIVE}")).succeeds();
    user.changing_nothing(|| user.kpm("freeze").succeeds().says("nothing to freeze"));

    let node = clone_of(&user, "node").with_nvidia("sm_120", "13.0", "580.65.06");
    node.changing_nothing(|| node.kpm("install --locked").succeeds().never_mentions("warning"));
    let loaded = node.load("acme/gemm", "kernels", Some("sm_120@13.0")).unwrap();
    assert_eq!((&*loaded.kind, &*loaded.target, loaded.is_ir), ("cubin", "sm_120", false));
    assert!(loaded.reason.contains("frozen from") && loaded.reason.ends_with("by ptxas 12.9.86"));
    assert_eq!(node.exported("sm_120"), [loaded.digest].into());
    node.kpm("explain acme/gemm --profile sm_120").succeeds().prints("cubin sm_120");
    // The driver is a stand-in, but the test cannot be launched without the declared arguments.
    node.kpm("test acme/gemm").succeeds().prints("1 passed");

    let ir = contents_under(&world.path(World::REGISTRY).join("packages/acme/gemm/ir"));
    let holds_ir = |user: &Terminal| {
        contents_under(&user.store()).values().any(|blob| ir.values().any(|frame| frame == blob))
    };
    assert!(holds_ir(&user) && !holds_ir(&node));
}

#[test]
fn only_pins_of_ir_move_and_another_profile_extends_the_supplement() {
    let Some(ptxas) = tool("PTXAS_12") else { return };
    let world = World::new();
    let newer = "nvidia/cuda13.5/kernels.sm_89.cubin";
    let gemm = world.package("acme/gemm", "1.0.0").file(newer).cubin("sm_90").ptx("compute_75");
    gemm.module("other").ptx("compute_90a").optional().publish();
    let user = with_ptxas(&world, &ptxas);
    user.kpm("install acme/gemm --profile sm_120@12.9").succeeds();
    user.kpm("freeze").succeeds().says("frozen/acme-gemm 1.0.0");
    let first = user.exported("sm_120");

    let more = "freeze --profile sm_89@12.9 --profile sm_90@12.9";
    user.kpm(more).succeeds().says("frozen/acme-gemm 1.1.0").prints("cubin sm_90a");
    user.kpm(&format!("verify {ARCHIVE}")).succeeds();
    user.kpm("profile add newer sm_89@13.0").succeeds();
    let node = clone_of(&user, "node");
    node.kpm("install --locked").succeeds().never_mentions("IR fallback");
    assert_eq!(node.exported("sm_120"), first);
    assert_eq!(node.exported("newer"), [fixture_digest(newer)].into());
    assert_ne!(node.exported("sm_89"), node.exported("newer"));
    assert!(node.exported("sm_90").contains(&fixture_digest(&cubin("sm_90"))));
}

#[test]
fn a_supplement_never_displaces_a_publishers_binary_that_it_would_outrank() {
    let Some(ptxas) = tool("PTXAS_12") else { return };
    let world = World::new();
    let own = "nvidia/cuda13.5/kernels.sm_120.cubin";
    world.package("acme/gemm", "1.0.0").file(own).ptx("compute_75").publish();
    let user = with_ptxas(&world, &ptxas);
    user.kpm("install acme/gemm --profile sm_121@12.9").succeeds();
    user.kpm("freeze").succeeds().prints("cubin sm_121");
    user.kpm("profile add newer sm_121@13.0").succeeds();
    user.kpm("install --locked").succeeds();
    assert_eq!(user.exported("newer"), [fixture_digest(own)].into());

    user.kpm("profile remove sm_121").succeeds();
    user.kpm("profile remove newer").succeeds();
    let report = user.kpm("explain acme/gemm --profile sm_121@13.0 --json").succeeds().json();
    assert_eq!(report["profiles"][0]["modules"][0]["chosen"]["target"], "sm_120");
}

#[test]
fn a_published_supplement_applies_only_where_the_project_itself_lists_it() {
    let Some((world, user, _)) = running_ptx() else { return };
    user.kpm("freeze").succeeds();
    let key = world.author.kpm_home().join("keys/default");
    user.kpm_with("freeze --name acme/gemm-frozen --key", &[&key]).succeeds();
    assert!(!user.read("kpm.toml").contains("frozen/acme-gemm"));
    // As an archive in a bound namespace, it answers to that registry at load too.
    assert_eq!(kind(&user, "sm_120"), "cubin");
    let archive = user.path("supplements/acme/gemm-frozen.kpkg");
    world.author.kpm_with("publish", &[&archive, &"--registry", &World::REGISTRY]).succeeds();

    let listed = "\n[supplements]\n\"acme/gemm-frozen\" = \"1\"\n";
    let app = world.package("acme/app", "1.0.0").depends_on("acme/gemm", "1");
    let app = app.depends_on("acme/gemm-frozen", "1").folder();
    app.append("kpm.toml", listed);
    app.kpm_with("publish --registry", &[&world.path(World::REGISTRY)]).succeeds();

    let other = world.other_machine("other");
    other.kpm(&format!("registry add main {}", World::REGISTRY)).succeeds();
    let install = other.kpm("install acme/app --profile sm_120@12.9").succeeds();
    install.says("IR fallback").says("applies only under [supplements]");
    assert_eq!(kind(&other, "sm_120"), "ptx");

    other.append("kpm.toml", &format!("{DENY}{listed}"));
    other.kpm("install --locked").exits(1).says("supplements of `acme/gemm`");
    other.kpm("install").succeeds();
    let node = other.checkout("node");
    node.kpm("install --locked").succeeds();
    assert_eq!(kind(&node, "sm_120"), "cubin");

    user.kpm_with("freeze --profile sm_80@12.9 --key", &[&key]).succeeds();
    world.author.kpm_with("publish", &[&archive, &"--registry", &World::REGISTRY]).succeeds();
    other.changing_nothing(|| other.kpm("install").succeeds());
    other.kpm("update acme/gemm").succeeds().says("`acme/gemm-frozen` 1.1.0 -> 1.2.0");
}

#[test]
fn a_supplement_is_for_one_release_and_leaves_with_it() {
    let Some((world, user, _)) = running_ptx() else { return };
    let unfrozen = [user.read("kpm.toml"), user.read("kpm.lock")];
    user.kpm("freeze").succeeds();
    user.write("kpm.toml", &unfrozen[0]);
    user.kpm("install").succeeds().says("IR fallback");
    assert_eq!(user.read("kpm.lock"), unfrozen[1]);
    user.kpm(&format!("install {ARCHIVE}")).succeeds();
    assert_eq!(kind(&user, "sm_120"), "cubin");

    world.package("acme/gemm", "2.0.0").ptx("compute_75").publish();
    let install = user.kpm("install acme/gemm@2").succeeds();
    install.says("is ignored: it is for `acme/gemm` 1.0.0").says("IR fallback");
    user.kpm("freeze").succeeds().says("frozen/acme-gemm 2.0.0");
    user.kpm("remove acme/gemm").succeeds().says("frozen/acme-gemm");
    assert!(!(user.read("kpm.toml") + &user.read("kpm.lock")).contains("gemm"));
}

#[test]
fn an_archive_from_another_key_is_refused_and_a_missing_one_is_not_loaded() {
    let Some((_world, user, ptxas)) = running_ptx() else { return };
    let forger = with_ptxas(&user.checkout("forger"), &ptxas);
    forger.kpm("freeze").succeeds();
    user.kpm("freeze").succeeds();
    let node = user.checkout("node");
    node.write(ARCHIVE, forger.bytes(ARCHIVE));
    node.kpm("install --locked").exits(4).says("publisher ID");
    node.load("acme/gemm", "kernels", Some("sm_120")).unwrap_err().is(ErrorKind::NotInstalled);
}

#[test]
fn checks_bundles_and_collection_see_the_supplement() {
    let Some((_world, user, _)) = running_ptx() else { return };
    user.kpm("freeze").succeeds();
    user.append("kpm.toml", DENY);
    user.kpm("store gc").succeeds();
    assert_eq!(kind(&user, "sm_120"), "cubin");
    user.kpm("check").succeeds().prints("binary");

    user.kpm("bundle app.kbundle --no-ir").succeeds();
    let node = user.other_machine("node").env("KPM_PROJECT", "app.kbundle");
    node.write("app.kbundle", user.bytes("app.kbundle"));
    assert_eq!(node.exported("sm_120"), user.exported("sm_120"));
}

#[test]
fn frozen_code_stops_loading_when_it_or_its_base_is_revoked() {
    let Some((world, user, _)) = running_ptx() else { return };
    user.kpm("freeze").succeeds();
    let lock = Lockfile::parse(&user.bytes("kpm.lock")).unwrap();
    assert_eq!(lock.releases().count(), 2);
    for ((name, locked), signer) in lock.releases().zip([&world.author, &user]) {
        let key = signer.read(signer.kpm_home().join("keys/default"));
        let key = PrivateKey::from_openssh(&key, None).unwrap();
        let first = Publisher::of_key(&key).unwrap();
        let revoking =
            first.extend(&[key], |next| next.link.revoked.releases = [locked.release].into());

        let node = clone_of(&user, name.short_name());
        node.kpm("install --locked").succeeds();
        let (store, revoking) = (Store::at(&node.store()), revoking.unwrap());
        node.write(store.publisher_path(&revoking, locked.registry), revoking.to_json());
        let refusal = node.load("acme/gemm", "kernels", Some("sm_120")).unwrap_err();
        refusal.is(ErrorKind::Integrity).says(&format!("`{name}` 1.0.0 was revoked"));
    }
}

#[test]
fn a_failure_says_why_and_changes_nothing() {
    let Some((world, user, ptxas)) = running_ptx() else { return };
    let broken = ".version 8.0\n.target sm_75\n.address_size 64\n.visible .entry k() { oops; }\n";
    world.package("acme/broken", "1.0.0").made("k.ptx", broken).publish();
    world.package("acme/new", "1.0.0").file("nvidia/cuda13.5/kernels.compute_75.ptx").publish();
    let freeze = |line: &str| {
        user.changing_nothing(|| user.kpm_with(&format!("freeze {line} --compiler"), &[&ptxas]))
    };
    let unknown = freeze("--profile sm_110@13.0").exits(3).says("does not know sm_110");
    unknown.says("pip install \"nvidia-cuda-nvcc==13.*\"");
    freeze("acme/other").exits(1).says("does not depend on `acme/other`");
    freeze("--name acme/gemm").exits(1).says("--name");
    freeze("--key absent").exits(1).says("kpm key new");
    user.kpm("freeze --compiler no;such").exits(2).says("`no;such` cannot be run");

    user.kpm("install acme/broken").succeeds();
    freeze("").exits(1).says("module `kernels` of `acme/broken`").says("oops");
    freeze("--name a/b").exits(2).says("name one package");
    user.kpm("profile add sm_120 sm_120@13.5").succeeds();
    user.kpm("install acme/new").succeeds();
    freeze("acme/new").exits(3).says("does not take PTX 9.5");
}

#[test]
fn a_ptxas_whose_cubin_the_driver_would_refuse_is_not_used() {
    let Some(ptxas) = tool("PTXAS_12") else { return };
    let world = World::new();
    let old = ".version 7.0\n.target sm_75\n.address_size 64\n.visible .entry k() { ret; }\n";
    world.package("acme/gemm", "1.0.0").made("k.ptx", old).publish();
    world.kpm("install acme/gemm --profile sm_80@11.8").succeeds();
    let refused = world.kpm_with("freeze --compiler", &[&ptxas]).exits(3);
    refused.says("needs a CUDA 12.0 driver").says("pip install nvidia-cuda-nvcc-cu11");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn frozen_bitcode_runs_on_a_machine_with_no_clang() {
    let Some(clang) = tool("CLANG") else { return };
    let world = World::new();
    let gemm = world.package("acme/gemm", "1.0.0").file("cpu/kernels.x86_64.neutral.llvm19.bc");
    gemm.file("amd/llvm19/kernels.neutral.llvm19.bc").publish_tested("");
    world.kpm("key new").succeeds();
    world.kpm("install acme/gemm --profile cpu --no-compile").succeeds();
    world.kpm("profile add amd gfx1100@6.2").succeeds();
    world.kpm_with("freeze --compiler", &[&clang]).succeeds().prints("clang version 22");

    let node = clone_of(&world, "node").env("PATH", "");
    node.append("kpm.toml", DENY);
    node.kpm("install --locked").succeeds().never_mentions("warning");
    node.kpm("test acme/gemm").succeeds().prints("1 passed");
    assert_eq!(node.load("acme/gemm", "kernels", None).unwrap().kind, "cpu");
    assert_eq!(kind(&node, "amd"), "hsaco");
}

#[test]
fn modules_of_different_groups_freeze_as_one_row() {
    let Some(ptxas) = tool("PTXAS_12") else { return };
    let world = World::new();
    let package = world.package("acme/gemm", "1.0.0").ptx("compute_75");
    package.module("other").ptx("compute_75").cubin("sm_80").publish();
    let user = with_ptxas(&world, &ptxas);
    user.kpm("install acme/gemm --profile sm_120@12.9").succeeds();
    assert_eq!(user.kpm("freeze").succeeds().prints("for 2 modules").stdout.lines().count(), 1);
}

#[test]
fn frozen_code_is_held_to_the_budget() {
    let Some((_world, user, _)) = running_ptx() else { return };
    user.append("kpm.toml", "\n[budgets.\"acme/gemm\"]\nregisters = 16\n");
    user.changing_nothing(|| user.kpm("freeze").exits(1).says("over the budget of 16"));
}

#[test]
fn a_diff_of_releases_leaves_out_the_projects_frozen_code() {
    let Some((world, user, _)) = running_ptx() else { return };
    user.kpm("freeze").succeeds();
    world.package("acme/gemm", "1.1.0").ptx("compute_75").publish();
    let diff = user.kpm("diff acme/gemm@1.0.0 acme/gemm@1.1.0 --fail-on targets");
    diff.succeeds().prints("compute_75").never_mentions("sm_120");
}

#[test]
fn a_supplement_and_the_draft_behind_it_are_audited() {
    let Some(ptxas) = tool("PTXAS_12") else { return };
    let world = World::unconnected();
    let ptx = ".version 7.0\n.target sm_75\n.address_size 64\n.file 1 \"/home/me/k.cu\"\n\
               .visible .entry k() {\n.loc 1 1 1\nret;\n}\n";
    let folder = world.package("acme/gemm", "1.0.0").made("k.ptx", ptx).folder();
    let user = with_ptxas(&world, &ptxas);
    user.kpm_with("install --profile sm_120@12.9", &[&folder.path(".")]).succeeds();
    let refused = |line| user.changing_nothing(|| user.kpm(line).exits(1).says("/home/me"));
    refused("freeze").says("cannot ship `acme/gemm`");

    folder.edit("kpm.toml", "[package]", "[package]\nallow = ['paths', 'debug-info']");
    refused("freeze").says("cubin sm_120").says("--allow paths,debug-info");
    user.kpm("freeze --allow paths,debug-info").succeeds();
    refused("freeze --profile sm_90@12.9").says("cubin sm_120");
}
