//! Keys, passphrases, passwords and tokens reach no child process and no message.

use std::os::unix::fs::PermissionsExt;

use crate::support::World;

const SECRET: &str = "made-up-secret";

#[test]
fn a_compiler_sees_no_key_passphrase_or_token() {
    let world = World::unconnected();
    let author = world.author.cd("package");
    author.write("kpm.toml", "[package]\nname='acme/k'\nversion='1.0.0'\n[build]\nsources='k.c'");
    author.write("k.c", "void k(void) {}\n");
    let log = author.path("../environment");
    author.write("spy", format!("#!/bin/sh\nenv >>'{}'\nexec cc \"$@\"\n", log.display()));
    fs_err::set_permissions(author.path("spy"), PermissionsExt::from_mode(0o755)).unwrap();

    let ci = author
        .env("CC", "./spy")
        .env("OTHER_SETTING", "kept")
        .env("KPM_SIGNING_KEY", author.read(author.kpm_home().join("keys/default")))
        .env("KPM_KEY_PASSPHRASE", SECRET)
        .env("KPM_TOKENS", format!("http://127.0.0.1:1={SECRET}"))
        .env("AWS_SESSION_TOKEN", SECRET)
        .env("AWS_SECRET_ACCESS_KEY_FOR_KERNELS", SECRET);
    ci.kpm_with("publish --registry", &[&world.path(World::REGISTRY)]).succeeds();

    let seen = author.read(log);
    assert!(seen.contains("OTHER_SETTING=kept"));
    assert!(!seen.contains(SECRET) && !seen.contains("PRIVATE KEY"), "{seen}");
}

#[test]
fn no_message_quotes_a_password() {
    let user = World::empty();
    user.kpm("key new").succeeds();
    let long = "a".repeat(150);
    for url in [
        format!("http://bob:{SECRET}@127.0.0.1:1/"),
        format!("http://bob:{SECRET}/{long}@127.0.0.1:1/"),
        format!("http://127.0.0.1:1/?token={SECRET}"),
        format!("bob:{SECRET}@127.0.0.1:1"),
    ] {
        for line in ["registry add main URL", "mirror URL copy", "search --registry URL", "URL"] {
            user.kpm(&line.replace("URL", &url)).fails().never_mentions(SECRET);
        }
        let id = format!("sha256:{}", "0".repeat(64));
        for rest in [format!("id = '{id}'"), "typo".into()] {
            let project = user.cd("edited");
            project.write("kpm.toml", format!("registries.main = {{ url = \"{url}\", {rest} }}"));
            project.kpm("install acme/gemm -p sm_90@12.4").fails().never_mentions(SECRET);
        }
    }
}

#[test]
fn a_token_or_key_given_in_the_wrong_place_is_not_quoted() {
    let world = World::unconnected();
    let created =
        world.author.kpm(&format!("token create ci --read acme --registry {}", World::REGISTRY));
    let token = created.succeeds().stdout;
    let (token, digits) = (token.trim(), token.trim().rsplit('_').next().unwrap());
    assert_eq!(digits.len(), 64);
    for line in ["search --registry TOKEN", "list --token=TOKEN", "list TOKEN", "install TOKEN"] {
        world.kpm(&line.replace("TOKEN", token)).fails().never_mentions(digits);
    }

    let author = world.package("acme/gemm", "1.0.0").cubin("sm_90").folder();
    let key = author.read(author.kpm_home().join("keys/default"));
    let line = key.lines().nth(2).unwrap();
    author.kpm_with("pack", &[&format!("--key={key}")]).fails().never_mentions(line);
    author.kpm_with("pack --key", &[&key]).fails().never_mentions(line);
}
