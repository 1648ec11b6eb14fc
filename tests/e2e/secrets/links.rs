//! Links among the files that ship.

use std::os::unix::fs::symlink;

use crate::support::{Terminal, World, cubin, fixture};

fn package(include: &str) -> Terminal {
    let folder = World::unconnected().package("acme/k", "1.0.0").data("d/libk.so.1", "x").folder();
    folder.edit("kpm.toml", "d/libk.so.1", include);
    folder.write("../private/credentials", "secret");
    folder.write("../private/k.cubin", folder.bytes(fixture(&cubin("sm_90"))));
    folder
}

fn link(folder: &Terminal, name: &str, target: &str) {
    symlink(target, folder.path(name)).unwrap();
}

#[test]
fn a_pattern_follows_links_only_inside_the_package_and_never_in_circles() {
    for pattern in ["d", "d/**", "[d]/**/*"] {
        let folder = package(pattern);
        folder.write("shared/a.h", "a");
        for (name, target) in [
            ("d/libk.so", "libk.so.1"),
            ("d/shared", "../shared"),
            ("shared/back", "../d"),
            ("d/here", "."),
            ("d/up", ".."),
            ("d/dangling", "gone"),
            ("d/itself", "itself"),
            ("d/folder", "../../private"),
            ("d/file", "../../private/credentials"),
            ("d/indirect", "file"),
        ] {
            link(&folder, name, target);
        }
        let run = folder.kpm("pack -o k.kpkg").succeeds();
        run.says("out of the package: `d/file`, `d/folder`, `d/indirect`");
        let user = folder.cd("../user");
        user.kpm_with("install --profile sm_90@12.4", &[&folder.path("k.kpkg")]).succeeds();
        let path = user.kpm("path acme/k").succeeds().stdout;
        let files = crate::support::contents_under(path.trim().as_ref()).into_keys();
        assert_eq!(Vec::from_iter(files), ["d/libk.so", "d/libk.so.1", "d/shared/a.h"]);
    }
}

#[test]
fn a_link_out_that_the_manifest_names_is_refused() {
    for include in ["out", "out/credentials", "out/*"] {
        let folder = package(include);
        link(&folder, "out", "../private");
        folder.kpm("pack").exits(1).says("leads out of the package");
    }
    let folder = package("d");
    link(&folder, "README.md", "../private/credentials");
    folder.kpm("pack").exits(1).says("`README.md` leads out of the package");
    folder.edit("kpm.toml", "[package]", "[package]\nreadme = '../private/credentials'");

    link(&folder, "k.cubin", "../private/k.cubin");
    folder.append("kpm.toml", "[modules.k]\nfiles = ['k.cubin']");
    folder.kpm("pack").exits(1).says("`k.cubin` leads out of the package");
    folder.edit("kpm.toml", "'k.cubin'", "'*.cubin'");
    folder.kpm("pack").exits(1).says("not following").says("matches no file");
    folder.edit("kpm.toml", "'*.cubin'", "'../private/*.cubin'");
    folder.kpm("pack").succeeds();
}
