//! `kpm mirror`.

use crate::support::{Fault, Http, Run, World, contents_under};

const REGISTRY: &str = World::REGISTRY;

fn mirror(world: &World, arguments: &str) -> Run {
    world.kpm(&format!("mirror {REGISTRY} {arguments}"))
}

#[test]
fn a_mirror_fetches_only_what_is_new_and_survives_a_bad_source() {
    let world = World::unconnected();
    world.package("acme/gemm", "1.0.0").cubin("sm_80").publish();
    let http = Http::folder(world.path(REGISTRY));
    let sync = || world.kpm(&format!("mirror {} copy", http.url()));
    sync().succeeds();
    assert_eq!(contents_under(&world.path("copy")), contents_under(&world.path(REGISTRY)));
    world.cd("copy").changing_nothing(|| sync().succeeds().says("up to date"));
    world.kpm("registry add main copy").succeeds();

    let newer = world.package("acme/gemm", "1.1.0").cubin("sm_80").cubin("sm_90").publish();
    world.package("acme/other", "1.0.0").any_cpu().publish();
    for part in ["/blobs/", "/releases/", "/log/3"] {
        http.with_fault(part, Fault::ChangeByte, || sync().fails());
    }
    world.kpm("install acme/gemm --profile sm_80@12.4").succeeds();
    assert_eq!(world.locked(), ["acme/gemm 1.0.0"]);
    http.take_requests();
    sync().succeeds();
    assert_eq!(newer.targets_among(&http.take_requests()), ["sm_90"]);
    world.kpm("install acme/gemm@1.1.0 --profile sm_80@12.4").succeeds();
}

#[test]
fn another_registry_an_older_head_and_a_fork_are_refused() {
    let world = World::unconnected();
    mirror(&world, "old").succeeds();
    world.package("acme/gemm", "1.0.0").cubin("sm_90").publish();
    mirror(&world, "copy").succeeds();
    world.author.kpm_with("registry init --namespace acme", &[&world.path("other")]).succeeds();

    world.cd("copy").changing_nothing(|| {
        world.kpm("mirror other copy").exits(4).says("another registry");
        world.kpm("mirror old copy").exits(4).says("does not continue");
        for name in ["acme/a", "acme/b"] {
            let archive = world.package(name, "1.0.0").cubin("sm_90").pack();
            world
                .author
                .kpm_with("publish --registry", &[&world.path("old"), &archive.path])
                .succeeds();
            world.kpm("mirror old copy").exits(4).says("does not continue");
        }
    });
    mirror(&world, &format!("new --id {}", world.publisher_id)).exits(4);
    assert!(!world.has("new"));
}

#[test]
fn a_partial_mirror_serves_its_part_and_names_what_it_lacks() {
    let world = World::unconnected();
    world.package("acme/base", "1.0.0").cubin("sm_80").cubin("sm_90").publish();
    let gemm = world.package("acme/gemm", "1.0.0").cubin("sm_80").cubin("sm_90").ptx("compute_75");
    gemm.depends_on("acme/base", "1").publish();
    world.package("acme/other", "1.0.0").cubin("sm_90").publish();
    mirror(&world, "copy --package acme/gem").exits(1).says("acme/gem");
    mirror(&world, "copy --package acme/gemm --profile sm_90 --no-ir").succeeds();
    assert!(!world.has("copy/packages/acme/gemm/ir") && !world.has("copy/packages/acme/other"));

    world.kpm("registry add main copy").succeeds();
    world.kpm("install acme/gemm --profile sm_80@12.4").exits(1).says("partial mirror");
    world.kpm("install acme/other --profile sm_90@12.4").exits(1).says("partial mirror");
    world.kpm("install acme/gemm --profile sm_90@12.4").succeeds();
    mirror(&world, "copy --package acme").succeeds();
    world.kpm("install acme/other --profile sm_90@12.4").succeeds();
}
