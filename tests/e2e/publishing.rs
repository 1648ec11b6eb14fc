//! `registry init`, `registry add`, `publish` and `serve`.

use crate::support::{Http, Terminal, World, contents_under, cubin, files_under, fixture_digest};

const REGISTRY: &str = World::REGISTRY;

#[test]
fn a_registry_is_never_initialised_twice() {
    let world = World::unconnected();
    world.cd(REGISTRY).changing_nothing(|| {
        world.author.kpm(&format!("registry init {REGISTRY} --namespace other")).fails()
    });
}

#[test]
fn a_registry_holds_no_private_key() {
    let world = World::unconnected();
    world.package("acme/gemm", "1.0.0").cubin("sm_90").publish();
    for file in files_under(&world.path(REGISTRY)) {
        assert!(!String::from_utf8_lossy(&world.bytes(&file)).contains("PRIVATE KEY"), "{file:?}");
    }
}

#[test]
fn adding_a_registry_records_the_id_that_it_prints() {
    let world = World::unconnected();
    let id = world.kpm(&format!("registry add main {REGISTRY}")).succeeds().id();
    assert!(world.read("kpm.toml").contains(&id));
    let careful = world.other_machine("careful");
    careful.kpm(&format!("registry add main {REGISTRY} --id {id}")).succeeds();
    assert_eq!(careful.read("kpm.toml"), world.read("kpm.toml"));
}

#[test]
fn a_registry_with_another_id_or_none_is_not_added() {
    let world = World::unconnected();
    world.changing_nothing(|| {
        world.kpm(&format!("registry add main {REGISTRY} --id {}", world.publisher_id)).exits(4);
        world.kpm("registry add main ../nowhere").exits(1).says("nowhere");
    });
}

#[test]
fn another_registry_at_the_same_place_is_refused() {
    let world = World::new();
    fs_err::remove_dir_all(world.path(REGISTRY)).unwrap();
    let impostor = world.other_machine("impostor");
    impostor.kpm("key new").succeeds();
    impostor.kpm(&format!("registry init {REGISTRY} --namespace acme")).succeeds();

    world.changing_nothing(|| world.kpm("install acme/gemm --profile sm_90@12.4").exits(4));
}

#[test]
fn a_version_can_be_published_again_only_with_the_same_bytes() {
    let world = World::unconnected();
    world.package("acme/gemm", "1.0.0").cubin("sm_90").publish();
    world.package("acme/gemm", "1.0.0").cubin("sm_90").publish();
    let before = contents_under(&world.path(REGISTRY));

    let other = world.package("acme/gemm", "1.0.0").cubin("sm_80").pack();
    let publish = format!("publish --registry {REGISTRY}");
    world.author.kpm_with(&publish, &[&other.path]).fails().says("1.0.0");
    assert_eq!(contents_under(&world.path(REGISTRY)), before);
}

#[test]
fn publishing_takes_a_grant_for_the_namespace() {
    let world = World::unconnected();
    let publish = format!("publish --registry {REGISTRY}");
    let elsewhere = world.package("other/gemm", "1.0.0").cubin("sm_90").pack();
    let stranger = world.package("acme/gemm", "1.0.0").cubin("sm_90").folder();
    let stranger = stranger.env("KPM_HOME", world.kpm_home());
    stranger.kpm("key new").succeeds();
    stranger.kpm("pack -o forged.kpkg").succeeds();

    world.cd(REGISTRY).changing_nothing(|| {
        world.author.kpm_with(&publish, &[&elsewhere.path]).fails().says("other");
        world.author.kpm_with(&publish, &[&stranger.path("forged.kpkg")]).fails().says("acme");
    });
}

#[test]
fn publish_packs_when_given_no_archive() {
    let world = World::new();
    let folder = world.package("acme/gemm", "1.0.0").cubin("sm_90").folder();
    folder.kpm_with("publish --registry", &[&world.path(REGISTRY)]).succeeds();
    world.kpm("install acme/gemm --profile sm_90@12.4").succeeds();
    assert_eq!(world.exported("sm_90@12.4"), [fixture_digest(&cubin("sm_90"))].into());
}

#[test]
fn publishers_who_race_all_get_in() {
    let world = World::new();
    let names = ["acme/a", "acme/b", "acme/c", "acme/d"];
    for name in names {
        let archive = world.package(name, "1.0.0").cubin("sm_90").pack();
        world.author.write(format!("{name}.kpkg"), world.bytes(archive.path));
    }
    let publish = |name| world.author.start(&format!("publish {name}.kpkg --registry {REGISTRY}"));
    for process in names.map(publish) {
        process.wait().succeeds();
    }
    world.kpm(&format!("install {} --profile sm_90@12.4", names.join(" "))).succeeds();
    assert_eq!(world.locked().len(), names.len());
}

#[test]
fn serve_offers_what_is_published_while_it_runs() {
    let world = World::unconnected();
    let server = world.author.serve(&format!("{REGISTRY} --public"));
    let http = Http::in_front_of(&server);
    world.kpm(&format!("registry add main {}", http.url())).succeeds();

    let archive = world.package("acme/gemm", "1.0.0").cubin("sm_80").cubin("sm_90").publish();
    world.kpm("install acme/gemm --profile sm_90@12.4").succeeds();
    assert_eq!(archive.targets_among(&http.take_requests()), ["sm_90"]);
    assert_eq!(world.exported("sm_90@12.4"), [fixture_digest(&cubin("sm_90"))].into());
}

#[test]
fn a_dry_run_foretells_a_publish_and_writes_nothing() {
    let world = World::unconnected();
    let registry = world.cd(World::REGISTRY);
    let publish = |folder: &Terminal, flags: &str| {
        folder.kpm_with(&format!("publish --json {flags} --registry"), &[&registry.path("")])
    };
    let dry_run = |folder: &Terminal| {
        registry.changing_nothing(|| folder.changing_nothing(|| publish(folder, "--dry-run")))
    };
    let package = |name, version| world.package(name, version).cubin("sm_90");

    for folder in [package("acme/gemm", "1.0.0"), package("acme/gemm", "1.1.0").cubin("sm_80")] {
        let folder = folder.folder();
        let mut foretold = dry_run(&folder).succeeds().says("Would publish").json();
        foretold["dry_run"] = false.into();
        assert_eq!(foretold, publish(&folder, "").succeeds().json());
        assert_eq!(dry_run(&folder).succeeds().json()["changed"], false);
    }
    dry_run(&package("acme/gemm", "1.0.0").cubin("sm_80").folder()).fails().says("1.0.0");
    // An archive is signed and compressed already.
    for flag in ["--key other", "--level 19", "--no-base"] {
        publish(&world.author, &format!("gemm.kpkg {flag}")).exits(2).says("cannot be used with");
    }
    dry_run(&package("other/gemm", "1.0.0").folder()).fails().says("does not grant");
}
