//! The lockfile, `--locked` and `--offline`.

use crate::support::{World, cubin, files_under, fixture_digest, hsaco, ptx, with_changed_byte};

pub(crate) mod concurrency;
mod store;

const INSTALL: &str = "install acme/gemm --profile sm_90@12.4";

#[test]
fn the_lockfile_does_not_depend_on_the_machine_or_the_mirror() {
    let (world, _http) = World::over_http();
    world.package("acme/gemm", "1.0.0").cubin("sm_90").publish();
    let other = world.other_machine("other");
    other.kpm(&format!("registry add main {}", World::REGISTRY)).succeeds();

    world.kpm(INSTALL).succeeds();
    other.kpm(INSTALL).succeeds();
    assert_eq!(other.read("kpm.lock"), world.read("kpm.lock"));
}

#[test]
fn the_lockfile_reads_well_in_a_diff() {
    let world = World::new();
    world.package("acme/gemm", "1.0.0").cubin("sm_80").cubin("sm_90").publish();
    world.append("kpm.toml", "[profiles]\ntrain = \"h100@12.4\"\nserve = \"sm_86@12.2\"");
    world.kpm("install acme/gemm").succeeds();
    insta::with_settings!({ filters => vec![("sha256:[0-9a-f]{64}", "[DIGEST]")] }, {
        insta::assert_snapshot!(world.read("kpm.lock"));
    });
}

#[test]
fn a_newer_version_does_not_move_the_lockfile() {
    let world = World::new();
    world.package("acme/gemm", "1.0.0").cubin("sm_90").publish();
    world.kpm(INSTALL).succeeds();
    world.package("acme/gemm", "1.1.0").cubin("sm_90a").publish();

    for (name, line) in [("plain", "install"), ("locked", "install --locked")] {
        let user = world.checkout(name);
        user.changing_nothing(|| user.kpm(line).succeeds());
        assert_eq!(user.exported("sm_90@12.4"), [fixture_digest(&cubin("sm_90"))].into());
    }
}

#[test]
fn locked_fetches_every_profile_or_only_the_one_named() {
    let (world, http) = World::over_http();
    let package = world.package("acme/gemm", "1.0.0");
    let archive = package.cubin("sm_80").cubin("sm_90").hsaco("gfx942").publish();
    world.kpm(&format!("{INSTALL} --profile gfx942@6.2")).succeeds();
    http.take_requests();

    let builder = world.checkout("builder");
    builder.kpm("install --locked").succeeds();
    assert_eq!(archive.targets_among(&http.take_requests()), ["gfx942", "sm_90"]);
    assert_eq!(builder.exported("gfx942@6.2"), [fixture_digest(&hsaco("gfx942"))].into());

    world.checkout("node").kpm("install --locked --profile gfx942@6.2").succeeds();
    assert_eq!(archive.targets_among(&http.take_requests()), ["gfx942"]);
}

#[test]
fn locked_refuses_a_lockfile_that_is_missing_or_behind() {
    let world = World::new();
    world.package("acme/gemm", "1.0.0").cubin("sm_90").publish();
    world.package("acme/scan", "1.0.0").cubin("sm_90").publish();
    world.append(
        "kpm.toml",
        "[profiles]\ngpu = \"sm_90@12.4\"\n[dependencies]\n\"acme/gemm\" = \"1\"",
    );
    world.changing_nothing(|| world.kpm("install --locked").exits(1).says("kpm.lock"));

    world.kpm("install").succeeds();
    world.changing_nothing(|| world.kpm("install --locked acme/scan").fails());
    world.append("kpm.toml", "\"acme/scan\" = \"1\"");
    world.changing_nothing(|| world.kpm("install --locked").exits(1).says("acme/scan"));
}

#[test]
fn a_pin_outlives_a_driver_update() {
    let world = World::new();
    let newer = "nvidia/cuda13.5/kernels.sm_90a.cubin";
    world.package("acme/gemm", "1.0.0").cubin("sm_90").file(newer).publish();
    let unlocked = world.checkout("unlocked");
    unlocked.kpm("install acme/gemm --profile sm_90@13.5").succeeds();
    assert_eq!(unlocked.exported("sm_90@13.5"), [fixture_digest(newer)].into());

    world.kpm(INSTALL).succeeds();
    let updated = world.checkout("updated");
    updated.changing_nothing(|| updated.kpm("install --profile sm_90@13.5").succeeds());
    assert_eq!(updated.exported("sm_90@13.5"), [fixture_digest(&cubin("sm_90"))].into());
}

#[test]
fn a_device_that_matches_no_profile_is_warned_or_refused() {
    let world = World::new();
    world.package("acme/gemm", "1.0.0").cubin("sm_90").ptx("compute_75").publish();
    world.kpm(INSTALL).succeeds();

    let install = "install --profile sm_120@12.9";
    let locked = format!("{install} --locked");
    world.changing_nothing(|| world.kpm(&locked).succeeds().says("is not pinned"));
    assert_eq!(world.exported("sm_120@12.9"), [fixture_digest(&ptx("compute_75"))].into());
    world.append("kpm.toml", "[policy]\nunpinned = \"deny\"");
    world.changing_nothing(|| world.kpm(install).exits(3).says("unpinned"));
}

#[test]
fn installing_for_a_new_device_records_its_profile() {
    let world = World::new();
    world.package("acme/gemm", "1.0.0").cubin("sm_80").cubin("sm_90").publish();
    world.kpm("install acme/gemm -p h100@12.4").succeeds();

    let run = world.kpm("install -p a100@12.4 -p h100@12.9").succeeds();
    run.says("profile `sm_80` (sm_80@12.4)").never_mentions("warning");
    assert!(world.read("kpm.toml").ends_with("sm_90 = \"sm_90@12.4\"\nsm_80 = \"sm_80@12.4\"\n"));
    world.changing_nothing(|| world.kpm("install -p a100@12.4 -p a100 -p h100@13.0").succeeds());
    world.changing_nothing(|| world.kpm("install -p b200@12.9").exits(3));

    let node = world.checkout("node");
    node.kpm("install --locked").succeeds().never_mentions("warning");
    assert_eq!(node.exported("sm_80"), [fixture_digest(&cubin("sm_80"))].into());
}

#[test]
fn a_device_that_cannot_load_its_architectures_pin_gets_a_profile_of_its_own() {
    let world = World::new();
    let modes = ["gfx90a_xnack+", "gfx90a_xnack-"];
    world.package("acme/gemm", "1.0.0").hsaco(modes[0]).hsaco(modes[1]).publish();
    world.kpm("install acme/gemm -p gfx90a:xnack+@6.4").succeeds();

    world.kpm("install -p gfx90a:xnack-@6.4").succeeds().says("Adding").never_mentions("warning");
    for (profile, mode) in ["gfx90a", "gfx90a-2"].into_iter().zip(modes) {
        assert_eq!(world.exported(profile), [fixture_digest(&hsaco(mode))].into());
    }
}

#[test]
fn offline_uses_the_store_and_never_the_network() {
    let (world, http) = World::over_http();
    world.package("acme/gemm", "1.0.0").cubin("sm_80").cubin("sm_90").publish();
    world.kpm(INSTALL).succeeds();
    http.take_requests();

    world.kpm("install --offline").succeeds();
    world.kpm("install --offline --locked").succeeds();
    world.kpm("install --offline --profile sm_80@12.4").exits(1).says("--offline");
    world.checkout("cold").kpm("install --offline --locked").exits(1).says("--offline");
    assert_eq!(http.take_requests(), [""; 0]);
}

#[test]
fn a_registry_that_is_down_does_not_stop_a_locked_install() {
    let (world, http) = World::over_http();
    world.package("acme/gemm", "1.0.0").cubin("sm_90").publish();
    world.kpm(INSTALL).succeeds();

    let install = || world.kpm("install --locked");
    http.with_fault("", crate::support::Fault::Status(503), install).succeeds().says("revocations");
}

#[test]
fn a_pin_holds_where_a_newer_driver_could_load_a_nearer_cubin() {
    let world = World::new();
    let nearer = "nvidia/cuda13.5/kernels.sm_86.cubin";
    world.package("acme/gemm", "1.0.0").cubin("sm_80").file(nearer).publish();
    let fresh = world.checkout("fresh");
    fresh.kpm("install acme/gemm --profile sm_86@13.0").succeeds();
    assert_eq!(fresh.exported("sm_86@13.0"), [fixture_digest(nearer)].into());

    world.kpm("install acme/gemm --profile sm_86@12.4").succeeds();
    let updated = world.checkout("updated");
    updated.kpm("install --locked --profile sm_86@13.0").succeeds().never_mentions("warning");
    assert_eq!(updated.exported("sm_86@13.0"), [fixture_digest(&cubin("sm_80"))].into());
    assert_eq!(updated.exported("sm_86@13.0"), world.exported("sm_86@12.4"));
}

#[test]
fn a_first_lockfile_is_reported_even_if_it_is_empty() {
    let world = World::new();
    world.kpm("lock").succeeds().says("Locked").never_mentions("Unchanged");
    assert_eq!(world.locked(), [""; 0]);
    world.kpm("lock").succeeds().says("Unchanged");
}

#[test]
fn an_offline_install_still_checks_signatures() {
    let (world, http) = World::over_http();
    world.package("acme/gemm", "1.0.0").cubin("sm_90").publish();
    world.kpm(INSTALL).succeeds();
    http.take_requests();

    let stored = files_under(&world.store());
    let release = stored.iter().find(|file| file.to_string_lossy().contains("/releases/")).unwrap();
    let signature = world.read(release).find("\"sig\":\"").unwrap() + 20;
    with_changed_byte(release, signature, || drop(world.kpm("install --locked --offline").fails()));
    world.kpm("install --locked --offline").succeeds();
    assert_eq!(http.take_requests(), [""; 0]);
}

#[test]
fn machines_with_different_gpus_write_one_lockfile_and_keep_each_others_pins() {
    let world = World::new();
    world.package("acme/gemm", "1.0.0").cubin("sm_80").cubin("sm_90").hsaco("gfx942").publish();
    world.append("kpm.toml", "[profiles]\na = 'a100@12.4'\nh = 'h100@12.4'\nm = 'mi300x@6.2'");
    let machines = [
        world.checkout("laptop"),
        world.checkout("hopper").with_nvidia("sm_90", "13.0", "580.65.06"),
        world.checkout("instinct").with_amd("gfx942:sramecc+:xnack-", "6.4"),
    ];
    for machine in &machines {
        machine.kpm("install acme/gemm").succeeds();
        machine.changing_nothing(|| machine.kpm("install").succeeds());
        assert_eq!(machine.read("kpm.lock"), machines[0].read("kpm.lock"));
    }
    assert_eq!(machines[0].read("kpm.lock").matches("pins.").count(), 3);
}
