//! A token for single packages, which must not learn the names of the others.

use super::{REGISTRY, holding, token};
use crate::support::{Fault, Http, Response, Server, Terminal, World, files_under};

const INSTALL: &str = "install acme/blas --profile sm_90@12.4";

/// A server with `acme/blas` and `acme/unannounced`, and a token for the first.
fn served() -> (World, Server, String) {
    let world = World::unconnected();
    for name in ["acme/blas", "acme/unannounced"] {
        world.package(name, "1.0.0").cubin("sm_90").publish();
    }
    let token = token(&world, "studio --publish acme/blas");
    let server = world.author.serve(REGISTRY);
    (world, server, token)
}

fn customer(terminal: &Terminal, url: &str, token: &str) -> Terminal {
    let user = holding(terminal, url, token);
    user.kpm(&format!("registry add main {url}")).succeeds();
    user
}

fn assert_no_file_names_it(folder: &std::path::Path) {
    for file in files_under(folder) {
        let stored = fs_err::read(&file).unwrap();
        let digest = kpm_format::Digest::of(&stored);
        let blob =
            kpm_format::blob::Blob::of_stored(kpm_format::blob::Class::Meta, digest, &stored);
        let plain = blob.open(&stored).unwrap_or(stored);
        assert!(!String::from_utf8_lossy(&plain).contains("unannounced"), "{}", file.display());
    }
}

#[test]
fn nothing_that_it_can_ask_names_another_package() {
    let (world, server, token) = served();
    let root = world.path(REGISTRY);
    for file in files_under(&root).iter().filter(|file| !file.ends_with(".nojekyll")) {
        let path = format!("/{}", file.strip_prefix(&root).unwrap().display()).replace('\\', "/");
        let is_refused = path.contains("/_index/") || path.contains("unannounced");
        assert_eq!(server.get(&path, &token).status, if is_refused { 403 } else { 200 }, "{path}");
        if path.contains("/_index/") {
            let view = server.get(&path.replace("_index", "_view"), &token).text();
            assert!(view.contains("blas") && !view.contains("unannounced"), "{view}");
        }
    }
    for page in ["/", "/?q=unann", "/p/acme/blas"] {
        let page = server.get(page, &token);
        assert!(page.status == 200 && !page.text().contains("unannounced"));
    }

    let user = customer(&world, &server.url, &token);
    user.kpm(INSTALL).succeeds();
    user.kpm("search").succeeds().prints("acme/blas").never_mentions("unannounced");
    user.kpm("install acme/unanounced").exits(5).never_mentions("unannounced");
    user.kpm("install acme/blaz").exits(5).says("did you mean `acme/blas`");
    for line in ["install #", "inspect #", "yank #@1.0.0", "mirror URL copy --package #"] {
        let [real, absent] = ["acme/unannounced", "acme/nonexistent"].map(|name| {
            let run = user.kpm(&line.replace('#', name).replace("URL", &server.url)).fails();
            run.stderr.replace(name, "#")
        });
        assert_eq!(real, absent);
    }
    assert_no_file_names_it(&world.store());
}

#[test]
fn it_publishes_yanks_and_sees_new_rights_at_once() {
    let (world, server, scoped) = served();
    let url = &server.url;
    let user = customer(&world, url, &scoped);
    let folder = world.package("acme/blas", "1.1.0").cubin("sm_90").folder();
    holding(&folder, url, &scoped).kpm(&format!("publish --registry {url}")).succeeds();
    user.kpm(INSTALL).succeeds().prints("1.1.0");
    user.kpm("yank acme/blas@1.1.0 --reason miscompiled").succeeds();
    user.kpm("install --locked").succeeds().says("miscompiled");
    user.kpm("store gc").succeeds();
    user.kpm("install --locked --offline").succeeds().says("miscompiled");

    let wider =
        token(&world, "wider --read acme/blas --publish acme/unannounced --publish acme/new");
    holding(&world, url, &wider).kpm("install acme/unannounced").succeeds();
    let first = world.package("acme/new", "1.0.0").cubin("sm_90").folder();
    holding(&first, url, &wider).kpm(&format!("publish --registry {url}")).succeeds();
}

#[test]
fn it_cannot_revoke_a_key_that_may_have_signed_what_it_does_not_see() {
    let (world, server, token) = served();
    let author = holding(&world.author, &server.url, &token);
    let kpm = |line: &str| author.kpm(&format!("{line} --registry {}", server.url));
    author.kpm("key new second").succeeds();
    kpm("key add second").succeeds();
    let revoke = || kpm("key revoke default --key second --yes").exits(5).says("whole namespace");
    world.cd(REGISTRY).changing_nothing(revoke).never_mentions("unannounced");
}

#[test]
fn a_view_that_the_head_does_not_vouch_for_is_refused() {
    let (world, server, token) = served();
    let index = files_under(&world.path(REGISTRY).join("packages/acme/_index")).remove(0);
    let hex = index.file_name().unwrap().to_str().unwrap();
    let stale = server.get(&format!("/packages/acme/_view/{hex}"), &token).body;
    world.author.kpm(&format!("yank acme/blas@1.0.0 --registry {REGISTRY}")).succeeds();

    // It hides the yank behind a view from before it.
    let root = world.path(REGISTRY);
    let site = Http::new(move |request| {
        let body = match request.path.contains("/_view/") {
            true => stale.clone(),
            false => fs_err::read(root.join(&request.path[1..]))?,
        };
        Ok(Response { body, ..Response::empty(200) })
    });
    world.kpm(&format!("registry add main {}", site.url())).succeeds();
    let install = || world.kpm(INSTALL).exits(4).says("digest of the namespace's packages");
    site.with_fault("/_index/", Fault::Status(403), install);
}
