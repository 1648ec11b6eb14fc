//! The command line itself.

use crate::support::{Run, World, cubin, fixture_digest};

/// The commands that a help screen lists.
fn commands_in(help: &str) -> Vec<&str> {
    let is_listing = |it: &&str| it.starts_with("Commands:") || it.contains("\n  Example:     ");
    let rows = help.split("\n\n").filter(is_listing).flat_map(|listing| listing.lines().skip(1));
    let names =
        rows.filter(|row| !row.starts_with("   ")).filter_map(|it| it.split_whitespace().next());
    names.filter(|name| !["help", "Example:"].contains(name)).collect()
}

#[test]
fn other_tools_words_work_or_point_the_way() {
    let world = World::new();
    world.package("acme/gemm", "1.0.0").cubin("sm_90").publish();
    world.kpm("add acme/gemm --profile sm_90@12.4").succeeds();
    world.kpm("info acme/gemm").succeeds().prints("sm_90");
    world.kpm("uninstall acme/gemm").succeeds();
    assert!(world.locked().is_empty());
    world.kpm("init").exits(2).says("kpm new").says("kpm registry add");
}

#[test]
fn every_command_describes_itself() {
    let user = World::empty();
    let (mut pending, mut seen) = (vec![String::new()], Vec::new());
    while let Some(command) = pending.pop() {
        let help = user.kpm(&format!("{command} --help")).succeeds().prints("Usage: kpm").stdout;
        assert!(!help.starts_with("Usage:"), "`kpm{command}` does not say what it does");
        pending.extend(commands_in(&help).iter().map(|name| format!("{command} {name}")));
        seen.push(command);
    }
    for nested in [" key new", " registry init", " registry add"] {
        assert!(seen.iter().any(|command| command == nested), "{nested} is not among {seen:?}");
    }
}

#[test]
fn a_mistyped_line_exits_2_and_creates_nothing() {
    let user = World::empty();
    user.changing_nothing(|| {
        user.kpm("instal").exits(2).says("install");
        user.kpm("install --lokced").exits(2).says("--locked");
        user.kpm("export").exits(2);
        user.kpm("install acme/gemm --profile sm_90@twelve").exits(2).says("twelve");
    });
}

#[test]
fn outside_a_project_commands_say_what_is_missing() {
    let user = World::empty();
    for line in ["pack", "list", "remove acme/gemm", "export out"] {
        user.changing_nothing(|| user.kpm(line).exits(1).says("kpm.toml"));
    }
}

#[test]
fn without_kpm_home_keys_go_under_the_users_home() {
    let user = World::empty().env("KPM_HOME", "");
    user.changing_nothing(|| user.kpm("key new").succeeds());
    assert_ne!(crate::support::files_under(&user.path("../home")).len(), 0);
}

#[test]
fn the_hints_for_a_device_that_the_project_lacks_work() {
    let world = World::new();
    world.package("acme/cuda", "1.0.0").cubin("sm_90").ptx("compute_75").publish();
    world.package("acme/hip", "1.0.0").hsaco("gfx942").publish();
    world.kpm("profile remove train").exits(1).says("it has none");
    world.kpm("install acme/hip --profile sm_90@12.4").exits(3).says("`--profile gfx942`");
    world.kpm("install acme/cuda --profile sm_90@12.4").succeeds();

    world.kpm("install acme/hip").exits(3).says("`kpm profile add NAME gfx942`");
    world.kpm("install acme/hip --profile gfx942").succeeds();

    world.append("kpm.toml", "\n[policy]\nfallback = \"deny\"\n");
    world.kpm("install --profile sm_120@13.0").exits(3).says("`kpm freeze --profile sm_120@13.0`");
}

#[test]
fn a_slip_neither_loses_a_file_nor_records_the_wrong_device() {
    let world = World::new();
    world.changing_nothing(|| {
        world.kpm("device cpu --save kpm.toml").exits(1).says("is not a saved profile");
        world.kpm("profile add v100").exits(2).says("`kpm profile add v100 v100`");
    });
    for _ in 0..2 {
        world.kpm("device cpu --save here.toml").succeeds();
    }
    world.kpm("profile add v100 v100").succeeds().says("Added").prints("sm_70");
    world.kpm("profile add v100 here.toml").succeeds().says("Replaced");
}

#[test]
fn an_export_warns_only_of_what_can_drift_and_a_failed_one_leaves_no_folder() {
    let world = World::new();
    let package = world.package("acme/gemm", "1.0.0").cubin("sm_90").ptx("compute_75");
    package.module("shader").file("vulkan/saxpy.spv").publish();
    world.kpm("install acme/gemm --profile sm_90@12.4 --profile vulkan@1.3").succeeds();
    for profile in ["sm_90", "vulkan-device"] {
        world.kpm(&format!("export out --profile {profile}")).succeeds().never_mentions("warning");
    }
    let line = "export new/out --profile sm_120@13.0";
    world.kpm(line).exits(1).says("not installed");
    assert!(!world.has("new"));
    world.kpm("install --locked --profile sm_120@13.0").succeeds();
    world.kpm(line).succeeds().says("is not pinned").says("IR fallback: 1 file");
}

#[test]
fn a_missing_archive_is_named_with_its_package() {
    let world = World::new();
    world.append("kpm.toml", "\n[dependencies]\n\"acme/fft\" = { archive = \"fft.kpkg\" }\n");
    world.kpm("install").exits(1).says("the archive of `acme/fft`, `fft.kpkg`, is missing");
}

#[test]
fn completions_and_manual_pages_cover_the_commands() {
    let user = World::empty();
    for shell in ["zsh", "fish", "PowerShell"] {
        user.kpm(&format!("completions {shell}")).succeeds().prints("dry-run");
    }
    user.write("kpm.bash", user.kpm("completions bash").succeeds().stdout);
    let complete = "source kpm.bash; COMP_WORDS=(kpm publ); COMP_CWORD=1; _kpm kpm publ kpm; \
                    echo \"${COMPREPLY[*]}\"";
    assert_eq!(Run::of(user.command("bash").args(["-c", complete])).stdout, "publish\n");

    user.kpm("man").succeeds().prints(".TH kpm 1").prints("publish");
    user.kpm("man -o man1").succeeds();
    assert!(user.read("man1/kpm-key-new.1").contains("passphrase"));
}

#[test]
fn another_tools_requirement_gets_kpms_spelling() {
    let world = World::new();
    world.package("acme/x", "1.0.0").cubin("sm_90").publish();
    for (typed, meant) in [
        ("acme/x==1.0", "acme/x@=1.0"),
        ("acme/x==1.0.0", "acme/x@=1.0.0"),
        ("acme/x>=1.0,<2", "acme/x@>=1.0,<2"),
        ("acme/x~=1.0", "acme/x@~1.0"),
        ("acme/x:1", "acme/x@1"),
    ] {
        world.kpm(&format!("install {typed}")).exits(2).says(&format!("did you mean `{meant}`?"));
        world.kpm(&format!("install {meant} --profile sm_90@12.4")).succeeds();
    }
    world.kpm("install vendor/x.kpkg").exits(1).says("there is no file");
}

#[test]
fn commands_that_read_take_the_project_that_an_application_would() {
    let world = World::new();
    world.package("acme/gemm", "1.0.0").cubin("sm_90").data("gemm.h", "int n;").publish();
    world.kpm("install acme/gemm --profile sm_90@12.4").succeeds();
    let elsewhere = world.cd("../other");
    elsewhere.write("kpm.toml", "");

    let pointed = elsewhere.env("KPM_PROJECT", "../project");
    pointed.kpm("list").succeeds().prints("acme/gemm");
    assert!(pointed.exported("sm_90@12.4").contains(&fixture_digest(&cubin("sm_90"))));
    assert_eq!(world.read(pointed.kpm("path acme/gemm gemm.h").stdout.trim()), "int n;");
    world.env("KPM_PROJECT", "../nowhere").kpm("list").exits(1).says("KPM_PROJECT");
}
