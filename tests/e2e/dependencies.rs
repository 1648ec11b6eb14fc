//! Versions, and packages that need other packages.

use crate::support::{World, cubin, fixture_digest};

#[test]
fn dependencies_come_and_go_with_the_package_that_needs_them() {
    let world = World::new();
    for version in ["1.0.0", "1.4.0", "2.0.0"] {
        world.package("acme/core", version).cubin("sm_80").publish();
    }
    world.package("acme/blas", "1.0.0").cubin("sm_86").depends_on("acme/core", "1").publish();
    world.package("acme/solver", "1.0.0").ptx("compute_75").depends_on("acme/blas", "1").publish();

    world.kpm("install acme/solver --profile sm_86@12.9").succeeds();
    assert_eq!(world.locked(), ["acme/blas 1.0.0", "acme/core 1.4.0", "acme/solver 1.0.0"]);
    assert!(!world.read("kpm.toml").contains("acme/core"));
    let core = world.load("acme/core", "kernels", Some("sm_86@12.9")).unwrap();
    assert_eq!(core.digest, fixture_digest(&cubin("sm_80")));

    world.changing_nothing(|| world.kpm("remove acme/core").fails().says("acme/core"));
    world.kpm("install acme/core@1").succeeds();
    world.kpm("remove acme/solver").succeeds();
    assert_eq!(world.locked(), ["acme/core 1.4.0"]);
}

#[test]
fn a_requirement_limits_the_version() {
    let world = World::new();
    for version in ["1.0.0", "1.1.0", "2.0.0", "3.0.0-rc.1"] {
        world.package("acme/gemm", version).cubin("sm_90").publish();
    }
    for (requirement, version) in [("", "2.0.0"), ("@1", "1.1.0"), ("@=1.0.0", "1.0.0")] {
        let user = world.checkout(version);
        user.kpm(&format!("install acme/gemm{requirement} --profile sm_90@12.4")).succeeds();
        assert_eq!(user.locked(), [format!("acme/gemm {version}")]);
    }
}

#[test]
fn a_newer_version_that_drops_the_device_is_passed_over_with_a_reason() {
    let world = World::new();
    world.package("acme/gemm", "1.0.0").cubin("sm_80").cubin("sm_90").publish();
    world.package("acme/gemm", "1.1.0").cubin("sm_90").publish();

    world.kpm("install acme/gemm --profile sm_80@12.4").succeeds().says("1.1.0");
    assert_eq!(world.locked(), ["acme/gemm 1.0.0"]);
}

#[test]
fn a_conflict_names_both_sides() {
    let world = World::new();
    world.package("acme/core", "1.0.0").cubin("sm_90").publish();
    world.package("acme/core", "2.0.0").cubin("sm_90").publish();
    world.package("acme/blas", "1.0.0").cubin("sm_90").depends_on("acme/core", "1").publish();
    world.package("acme/fft", "1.0.0").cubin("sm_90").depends_on("acme/core", "2").publish();

    let install = || world.kpm("install acme/blas acme/fft --profile sm_90@12.4");
    world.changing_nothing(install).exits(1).says("acme/blas").says("acme/fft").says("acme/core");
}

#[test]
fn a_dependency_that_does_not_fit_stops_the_install() {
    let world = World::new();
    world.package("acme/core", "1.0.0").cubin("sm_80").publish();
    world.package("acme/blas", "1.0.0").cubin("sm_90").depends_on("acme/core", "1").publish();

    let install = || world.kpm("install acme/blas --profile sm_90@12.4");
    world.changing_nothing(install).exits(3).says("acme/core");
}
