//! How `kpm build` finds compilers and hands them sources.

use std::os::unix::fs::PermissionsExt;

use crate::support::{World, tool};

const PACKAGE: &str = "[package]\nname = 'acme/k'\nversion = '1.0.0'\n[build]\nsources = 'k.*'\n";

#[test]
fn cc_may_hold_a_launcher_and_options() {
    let author = World::empty();
    author.write("kpm.toml", PACKAGE);
    author.write("k.c", "\u{feff}int k(void) { return N; }\n");
    for launcher in ["cache", "my tools/cc"] {
        let command = if launcher == "cache" { "" } else { "cc -DN=3" };
        author.write(launcher, format!("#!/bin/sh\necho \"$1\" >>log\nexec {command} \"$@\"\n"));
        fs_err::set_permissions(author.path(launcher), PermissionsExt::from_mode(0o755)).unwrap();
    }
    let build = |cc| author.env("CC", cc).kpm("build").succeeds().never_mentions("warning");
    build("./cache cc -DN=1").says("1 compiled");
    assert_eq!(author.read("log"), "cc\ncc\n");
    build(" ./cache  cc -DN=1").says("Fresh");
    build("./cache cc -DN=2").says("1 compiled");
    build("my tools/cc").says("1 compiled");
}

#[test]
fn a_header_that_its_compiler_cannot_read_is_named() {
    let author = World::empty();
    author.write("kpm.toml", PACKAGE);
    author.write("k.c", "#include \"n.h\"\nint k(void) { return N; }\n");
    let header = "\u{feff}#define N 1\r\n";
    author.write("n.h", header.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    author.kpm("build").exits(1).says("cannot read `n.h`").says("save it as UTF-8");
    author.write("n.h", header);
    author.kpm("build").succeeds();

    let Some(_) = tool("GLSLANG") else { return };
    let include = "#extension GL_GOOGLE_include_directive : require\n#include \"n.h\"";
    author.write("k.comp", format!("#version 450\n{include}\nvoid main() {{}}\n"));
    author.kpm("build --target vulkan").exits(1).says("`n.h`").says("no byte order mark");
}
