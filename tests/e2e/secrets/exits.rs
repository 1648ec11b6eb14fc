//! A draft runs on its machine whatever it holds, and leaves only through the audit.

use super::holds;
use crate::support::{World, contents_under, cubin, fixture};

#[test]
fn a_draft_is_bundled_or_exported_only_if_it_could_be_packed() {
    let user = World::empty();
    let fx = user.cd("../unannounced");
    fx.write("k.cubin", fx.bytes(fixture(&cubin("sm_90"))));
    fx.write("d/k.cu", "__global__ void k() {}");
    let package = "[package]\nname = 'acme/fx'\nversion = '1.0.0'\ninclude = ['d']\n";
    fx.write("kpm.toml", format!("{package}[modules.k]\nfiles = ['k.cubin']\n"));
    user.kpm("install ../unannounced --profile sm_90@12.4").succeeds();
    user.load("acme/fx", "d/k.cu", None).unwrap();
    let export = "export out --profile sm_90";
    for line in ["bundle out", "bundle out.kbundle", export] {
        user.changing_nothing(|| {
            user.kpm(line).exits(1).says("cannot ship `acme/fx`").says("source:")
        });
    }

    // What is installed is still the source.
    fx.write("d/k.cu", "__global__ void k();");
    user.changing_nothing(|| user.kpm(export).exits(1).says("changed since it was installed"));
    user.kpm("install").succeeds();
    user.kpm(export).succeeds();
    assert_eq!(contents_under(&user.path("out")).len(), 2);

    fx.write("d/k.cu", "__global__ void k() {}");
    fx.edit("kpm.toml", "include", "allow = ['source']\ninclude");
    user.kpm("bundle shipped").succeeds();
    assert!(holds(&user.path("shipped"), "void k() {}"));
    assert!(!holds(&user.path("shipped"), "unannounced"));
    let node = user.other_machine("node").env("KPM_PROJECT", user.path("shipped"));
    assert_eq!(node.exported("sm_90").len(), 2);
}

#[test]
#[cfg(any(target_os = "linux", target_os = "macos"))]
fn an_export_removes_its_own_stale_files_and_no_others() {
    let world = World::new();
    let package = |version| world.package("acme/gemm", version).cubin("sm_90");
    package("1.0.0").data("old/a.h", "1").data("kept.h", "1").publish();
    package("2.0.0").data("old", "now a file").data("kept.h", "2").publish();
    world.package("acme/scan", "1.0.0").cubin("sm_90").publish();
    world.kpm("install acme/gemm@1 acme/scan --profile sm_90@12.4").succeeds();
    let export = "export out --profile sm_90";
    world.kpm(export).succeeds();
    world.write("out/acme/gemm/mine.h", "mine");
    world.write("out/notes", "mine");
    world.kpm("install acme/gemm@2").succeeds();
    world.kpm("remove acme/scan").succeeds();

    for edited in ["out/acme/gemm/old/a.h", "out/acme/gemm/kept.h"] {
        world.write(edited, "edited");
        world.changing_nothing(|| world.kpm(export).exits(1).says(edited));
        world.write(edited, "1");
    }
    // A copy has no marks, like the output of an earlier kpm.
    for name in contents_under(&world.path("out")).keys() {
        world.write(format!("copy/{name}"), world.bytes(format!("out/{name}")));
    }
    let over_copy = || world.kpm("export copy --profile sm_90").exits(1);
    world.changing_nothing(over_copy).says("old/a.h").says("mine.h");

    world.kpm(export).succeeds().says("mine.h");
    let names =
        ["kept.h", "kernels.cubin", "mine.h", "old"].map(|name| format!("acme/gemm/{name}"));
    let expected = [&names[..], &["notes".into()]].concat();
    assert_eq!(Vec::from_iter(contents_under(&world.path("out")).into_keys()), expected);
    assert!(!world.has("out/acme/scan") && world.read("out/acme/gemm/kept.h") == "2");
}

#[test]
fn projects_that_export_to_one_folder_keep_each_others_packages() {
    let world = World::new();
    world.cd("../other").kpm(&format!("registry add main {}", World::REGISTRY)).succeeds();
    for (project, name) in [(".", "acme/gemm"), ("../other", "acme/scan")] {
        world.package(name, "1.0.0").cubin("sm_90").publish();
        world.cd(project).kpm(&format!("install {name} --profile sm_90@12.4")).succeeds();
        world.cd(project).kpm("export ../out --profile sm_90").succeeds();
    }
    assert_eq!(contents_under(&world.path("../out")).len(), 2);
}
