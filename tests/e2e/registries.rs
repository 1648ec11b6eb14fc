//! Which registry a package comes from, and what a host can and cannot change about it.

use crate::support::{Fault, Http, Kpkg, World, cubin, files_under, fixture_digest};

const REGISTRY: &str = World::REGISTRY;

const INSTALL: &str = "install acme/gemm --profile sm_90@12.4";

fn ptx_of(kernels: impl IntoIterator<Item = String>) -> String {
    let entries = kernels.into_iter().map(|name| format!(".visible .entry {name}() {{ ret; }}\n"));
    format!(".version 7.0\n.target sm_75\n{}", entries.collect::<String>())
}

#[test]
fn a_file_that_is_missing_from_a_bundle_or_an_archive_is_named() {
    let world = World::new();
    let archive = world.package("acme/gemm", "1.0.0").cubin("sm_90").publish();
    let frame = archive.frame_of("sm_90");
    world.kpm(INSTALL).succeeds();
    world.kpm("bundle app").succeeds();
    let files = files_under(&world.path("app"));
    fs_err::remove_file(files.iter().find(|file| file.ends_with(&frame)).unwrap()).unwrap();
    let Err(refused) = world.env("KPM_PROJECT", "app").try_export("sm_90@12.4") else { panic!() };
    refused.fails().says("acme/gemm").says(&frame);

    let (bytes, mut short) = (world.bytes(&archive.path), tar::Builder::new(Vec::new()));
    for entry in tar::Archive::new(&bytes[..]).entries().unwrap().map(Result::unwrap) {
        if !entry.path().unwrap().ends_with(&frame) {
            short.append(&entry.header().clone(), entry).unwrap();
        }
    }
    world.write("short.kpkg", short.into_inner().unwrap());
    assert_eq!(Kpkg::open(world.path("short.kpkg")).members.len(), archive.members.len() - 1);
    world.kpm("verify short.kpkg").fails().says(&frame);
}

#[test]
fn a_yank_is_named_and_moves_no_other_package() {
    let world = World::new();
    for (name, version) in [("acme/gemm", "1.0.0"), ("acme/gemm", "1.1.0"), ("acme/scan", "1.0.0")]
    {
        world.package(name, version).cubin("sm_90").publish();
    }
    world.kpm("install acme/gemm@1 acme/scan --profile sm_90@12.4").succeeds();
    let yank = format!("yank acme/gemm@1.1.0 --reason miscompiled --registry {REGISTRY}");
    world.author.kpm(&yank).succeeds();
    world.package("acme/scan", "1.1.0").cubin("sm_90").publish();

    world.kpm("update acme/scan").succeeds();
    assert_eq!(world.locked(), ["acme/gemm 1.1.0", "acme/scan 1.1.0"]);
    fs_err::remove_file(world.path("kpm.lock")).unwrap();
    world.kpm("install acme/gemm@1.1.0").fails().says("yanked").says("miscompiled");
}

#[test]
fn whatever_a_private_registry_answers_a_public_one_is_not_asked() {
    let (world, private) = World::over_http();
    world.package("acme/gemm", "1.0.0").cubin("sm_90").publish();
    let stranger = World::unconnected();
    stranger.package("acme/gemm", "9.0.0").cubin("sm_90").publish();
    let public = Http::folder(stranger.path(REGISTRY));
    world.edit("kpm.toml", " }", ", namespaces = ['acme'] }");
    let id = stranger.author.kpm(&format!("registry show --json --registry {REGISTRY}")).json();
    world
        .append("kpm.toml", &format!("public = {{ url = '{}', id = {} }}", public.url(), id["id"]));

    let faults = [Fault::Status(401), Fault::Status(403), Fault::Status(404), Fault::Stall];
    for (number, fault) in faults.into_iter().enumerate() {
        let part = if matches!(fault, Fault::Status(404)) { "/packages/" } else { "" };
        let user = world.checkout(&format!("user-{number}")).env("KPM_HTTP_TIMEOUT", "1");
        private.with_fault(part, fault, || user.kpm(INSTALL)).fails().says(&private.url());
    }
    assert_eq!(public.take_requests(), [""; 0]);
}

#[test]
fn while_two_keys_overlap_either_signs_for_a_machine_that_knew_only_one() {
    let world = World::new();
    world.package("acme/gemm", "1.0.0").cubin("sm_90").publish();
    world.kpm(INSTALL).succeeds();
    world.author.kpm("key new second").succeeds();
    world.author.kpm(&format!("key add second --registry {REGISTRY}")).succeeds();
    for (version, key) in [("1.1.0", "second"), ("1.2.0", "default")] {
        let folder = world.package("acme/gemm", version).cubin("sm_90").folder();
        let line = format!("publish --key {key} --registry");
        folder.kpm_with(&line, &[&world.path(REGISTRY)]).succeeds();
        world.kpm(&format!("install acme/gemm@{version}")).succeeds().never_mentions("warning");
        world.checkout(version).kpm("install --locked").succeeds();
    }
}

#[test]
fn a_second_host_with_other_bytes_for_a_version_never_changes_a_locked_install() {
    let world = World::new();
    world.kpm(&format!("mirror {REGISTRY} ../../second")).succeeds();
    world.package("acme/gemm", "1.0.0").cubin("sm_90").publish();
    world.kpm(INSTALL).succeeds();
    let wider = world.package("acme/gemm", "1.0.0").cubin("sm_90").cubin("sm_90a").folder();
    wider.kpm_with("publish --registry", &[&world.path(REGISTRY)]).exits(1).says("never changes");
    wider.kpm_with("publish --registry", &[&world.path("../../second")]).succeeds();

    let user = world.checkout("customer");
    user.edit("kpm.toml", REGISTRY, "../../second");
    for line in ["install --locked", "install"] {
        user.changing_nothing(|| user.kpm(line).fails().says("acme/gemm"));
    }
    assert_eq!(world.exported("sm_90@12.4"), [fixture_digest(&cubin("sm_90"))].into());
}

#[test]
fn requests_grow_with_neither_kernels_nor_modules() {
    let (world, http) = World::over_http();
    let requests = |count: usize| {
        let name = format!("acme/of{count}");
        let package = (0..count).fold(world.package(&name, "1.0.0"), |package, module| {
            let code = ptx_of((0..count).map(|kernel| format!("k{module}_{kernel}")));
            package.module(&format!("m{module}")).made(&format!("{module}.ptx"), code)
        });
        package.publish();
        http.take_requests();
        world.checkout(&count.to_string()).kpm(&format!("install {name} -p h100@12.4")).succeeds();
        http.take_requests().len()
    };
    assert_eq!(requests(1), requests(40));
}
