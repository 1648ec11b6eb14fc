//! Finding programs and inputs, and saying so when one is missing.

use std::env;
use std::io::Write;
use std::path::PathBuf;
use std::process::Command;

use super::{Run, repository};

/// A path from the environment. A relative one starts at the repository.
fn path_from(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).filter(|value| !value.is_empty()).map(|value| repository().join(value))
}

pub(crate) fn kpm_program() -> PathBuf {
    path_from("KPM").unwrap_or_else(|| env!("CARGO_BIN_EXE_kpm").into())
}

/// What `tests/setup` provides under this name. Without it the test has been reported as skipped,
/// and should return: `let Some(clang) = tool("CLANG") else { return };`
pub(crate) fn tool(name: &str) -> Option<PathBuf> {
    let variable = format!("KPM_TEST_{name}");
    let Some(path) = path_from(&variable) else {
        skip(&format!("${variable} is not set; `tests/run` installs the tool and sets it"));
        return None;
    };
    assert!(path.exists(), "${variable} names `{}`, which does not exist", path.display());
    Some(path)
}

/// Reports that the running test cannot run here. Under `tests/run` in CI, that fails it.
pub(crate) fn skip(why: &str) {
    let line = format!("SKIPPED {}: {why}\n", std::thread::current().name().unwrap_or("a test"));
    assert!(env::var_os("KPM_TEST_REQUIRE_TOOLS").is_none(), "{line}");
    // The test runner hides what `eprintln!` writes, but not what goes to the handle.
    std::io::stderr().write_all(line.as_bytes()).unwrap();
    if let Some(log) = path_from("KPM_TEST_SKIP_LOG") {
        let mut log = fs_err::OpenOptions::new().create(true).append(true).open(log).unwrap();
        log.write_all(line.as_bytes()).unwrap();
    }
}

/// A command that will run a Cargo build of its own.
pub(crate) fn build_command(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new(program);
    // Cargo describes this package to its tests, and some build scripts rerun when that changes.
    for (variable, _) in env::vars_os() {
        let text = variable.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            command.env_remove(&variable);
        }
    }
    command
}

/// One of the workspace's Cargo examples, freshly built, unless `$KPM_<NAME>` names it.
pub(crate) fn example_program(name: &str) -> PathBuf {
    if let Some(path) = path_from(&format!("KPM_{}", name.to_uppercase())) {
        return path;
    }
    let mut messages = build(&["--example", name]).into_iter();
    let example = messages
        .find(|message| message["target"]["name"] == name && message["executable"].is_string());
    example.unwrap()["executable"].as_str().unwrap().into()
}

/// The folder that has the C API's libraries, freshly built.
pub(crate) fn c_libraries() -> PathBuf {
    let mut messages = build(&["--lib"]).into_iter();
    let library = messages.find(|message| message["target"]["name"] == "kpm_capi").unwrap();
    PathBuf::from(library["filenames"][0].as_str().unwrap()).parent().unwrap().into()
}

/// Builds some of the workspace's targets, and gives Cargo's messages.
fn build(targets: &[&str]) -> Vec<serde_json::Value> {
    let mut cargo = build_command(env!("CARGO"));
    // Naming this test too selects the same features as `cargo test`, so no dependency is rebuilt.
    cargo.args(["build", "--workspace", "--test", "e2e"]).args(targets);
    cargo.args(["--offline", "--message-format=json"]).current_dir(repository());
    if !cfg!(debug_assertions) {
        cargo.arg("--release");
    }
    let built = Run::of(&mut cargo).succeeds();
    built.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}
