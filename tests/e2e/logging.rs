//! `-v` and `$KPM_LOG`.

use crate::serving::{holding, token};
use crate::support::World;

#[test]
fn the_log_shows_requests_choices_and_timings_and_no_token() {
    let world = World::unconnected();
    world.package("acme/gemm", "1.0.0").cubin("sm_90").publish();
    let (token, server) = (token(&world, "ci --read acme"), world.author.serve(World::REGISTRY));
    let user = holding(&world, &server.url, &token);
    user.kpm(&format!("registry add main {}", server.url)).succeeds().never_mentions("log:");

    let traced = user.env("KPM_LOG", "TRACE").kpm("install acme/gemm -p h100@12.9").succeeds();
    let traced = traced.says(&format!("{}/head", server.url)).says("status=200").says("elapsed=");
    traced
        .says("chose a version")
        .says("code=cubin sm_90")
        .says("time.busy")
        .never_mentions(&token);

    user.kpm("install -v").succeeds().says("chose code");
    let filtered = user.env("KPM_LOG", "kpm_registry=debug").kpm("install").succeeds();
    filtered.says("request").never_mentions("chose code");
    user.env("KPM_LOG", "debgu").kpm("list").exits(2).says("$KPM_LOG is `debgu`");
}

#[test]
fn the_log_shows_a_compilers_arguments_and_not_its_environment() {
    let author = World::empty().env("HTTPS_PROXY", "http://127.0.0.1:1/made-up-secret");
    author.write("kpm.toml", "[package]\nname='acme/k'\nversion='1.0.0'\n[build]\nsources='k.c'");
    author.write("k.c", "void k(void) {}\n");
    author.kpm("build -v").succeeds().says("\"k.c\"").never_mentions("made-up-secret");
}
