//! Signing keys: the first one, OpenSSH's, passphrases, and CI.

use std::os::unix::fs::PermissionsExt;

use crate::support::{Run, Terminal, World, kpm_program, tool};

const PASSPHRASE: &str = "KPM_KEY_PASSPHRASE";

fn keyless_author(world: &World) -> Terminal {
    let folder = world.package("acme/gemm", "1.0.0").cubin("sm_90").folder();
    folder.env("KPM_HOME", world.kpm_home())
}

#[test]
fn the_first_pack_makes_a_key_and_says_so() {
    let author = keyless_author(&World::unconnected());
    author.kpm("key show").fails().says("kpm key new");
    author.kpm("pack --key other").fails();
    author.env("KPM_SIGNING_KEY", "").kpm("pack").fails().says("KPM_SIGNING_KEY");
    assert!(!author.kpm_home().join("keys").exists());

    let first = author.env("CI", "false").kpm("pack --json").succeeds().says("kpm made one");
    let id = author.kpm("key show").succeeds().id();
    assert_eq!(first.says(&id).json()["publisher"], id);
    author.kpm("pack").succeeds().never_mentions("made one");

    World::empty().kpm("registry init kernels --namespace acme").succeeds().says("kpm made one");
}

#[test]
fn a_key_from_ssh_keygen_signs_from_a_file_and_from_ci() {
    let Some(ssh_keygen) = tool("SSH_KEYGEN") else { return };
    let author = keyless_author(&World::unconnected());
    let generate = |kind, file| {
        let arguments = ["-q", "-t", kind, "-N", "open sesame", "-f", file];
        Run::of(author.command(&ssh_keygen).args(arguments)).succeeds()
    };
    generate("ed25519", "id");
    generate("ecdsa", "other");

    author.kpm("pack --key id").exits(1).says("no terminal").says(PASSPHRASE);
    author.env(PASSPHRASE, "guess").kpm("pack --key id").exits(1).says("passphrase is wrong");
    author.kpm("pack --key other").exits(1).says("Ed25519");
    let author = author.env(PASSPHRASE, "open sesame\n");
    author.kpm("pack --key id -o desk.kpkg").succeeds().never_mentions("sesame");
    let ci = author.env("CI", "true").env("KPM_SIGNING_KEY", author.read("id"));
    ci.kpm("pack -o ci.kpkg").succeeds();
    assert_eq!(author.bytes("desk.kpkg"), author.bytes("ci.kpkg"));
    assert!(!author.kpm_home().join("keys").exists());
}

#[test]
fn ssh_keygen_opens_a_key_that_kpm_encrypted() {
    let Some(ssh_keygen) = tool("SSH_KEYGEN") else { return };
    let user = World::empty();
    user.kpm("key new --passphrase").exits(1).says(PASSPHRASE);
    let id = user.env(PASSPHRASE, "sésame").kpm("key new --passphrase").succeeds().id();

    let key = user.kpm_home().join("keys/default");
    let remove =
        |old| Run::of(user.command(&ssh_keygen).args(["-p", "-P", old, "-N", "", "-f"]).arg(&key));
    remove("guess").exits(255);
    remove("sésame").succeeds();
    assert_eq!(user.kpm("key show").succeeds().id(), id);
}

#[test]
fn a_terminal_is_asked_for_the_passphrase() {
    let Some(python) = tool("PYTHON") else { return };
    // Types each answer once the prompt has turned the terminal's echo off.
    const TYPIST: &str = "
import os, pty, sys, termios, time
pid, terminal = pty.fork()
if pid == 0:
    os.execv(sys.argv[1], [sys.argv[1], 'key', 'show'])
seen = b''
for count, answer in enumerate([b'guess', b'sesame'], 1):
    while seen.count(b'Passphrase') < count:
        seen += os.read(terminal, 4096)
    while termios.tcgetattr(terminal)[3] & termios.ECHO:
        time.sleep(0.01)
    os.write(terminal, answer + b'\\n')
while not (b'sha256:' in seen and seen.endswith(b'\\n')):
    seen += os.read(terminal, 4096)
print(seen.decode())
";
    let user = World::empty();
    let id = user.env(PASSPHRASE, "sesame").kpm("key new --passphrase").succeeds().id();
    let run = Run::of(user.command(python).args(["-c", TYPIST]).arg(kpm_program())).succeeds();
    assert!(!run.prints(&id).stdout.contains("sesame"));
}

#[test]
fn a_key_that_others_can_read_gets_a_warning() {
    let user = World::empty();
    user.kpm("key new").succeeds();
    user.kpm("key show").succeeds().never_mentions("warning");
    let key = user.kpm_home().join("keys/default");
    fs_err::set_permissions(key, PermissionsExt::from_mode(0o640)).unwrap();
    user.kpm("key show").succeeds().says("other users can read");
}
