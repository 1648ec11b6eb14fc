//! The manual's `console` blocks, run as they are written.

use std::path::Path;

use crate::support::{Run, World, kpm_program, repository, tool};

const MARK: &str = "<next command>";

/// Runs a page's commands in one shell. Each must succeed, and print the lines shown under it.
fn follow(page: &str, tools: &[&Path]) {
    let text = fs_err::read_to_string(repository().join(page)).unwrap();
    let blocks = text.split("```console\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    let mut steps: Vec<(&str, Vec<&str>)> = Vec::new();
    for line in blocks.flat_map(str::lines) {
        match line.strip_prefix("$ ") {
            Some(command) => steps.push((command, Vec::new())),
            None => steps.last_mut().unwrap().1.push(line),
        }
    }
    assert!(!steps.is_empty(), "{page} shows no command");

    let script =
        steps.iter().map(|(command, _)| format!("echo '{MARK}'\n{{ {command}\n}} || exit\n"));
    let (kpm, inherited) = (kpm_program(), std::env::var_os("PATH").unwrap());
    let folders = tools.iter().copied().chain([&*kpm]).map(|tool| tool.parent().unwrap().into());
    let path = std::env::join_paths(folders.chain(std::env::split_paths(&inherited))).unwrap();
    let reader = World::empty().env("PATH", path).env("REPO", repository());
    let script = format!("exec 2>&1\n{}", script.collect::<String>());
    let run = Run::of(reader.command("bash").args(["-c", &script])).succeeds();

    for ((command, shown), mut printed) in steps.iter().zip(run.stdout.split(MARK).skip(1)) {
        for part in shown.iter().flat_map(|line| line.split('…')) {
            let Some((_, after)) = printed.split_once(part) else {
                panic!("`{command}` does not print `{part}` here:\n{printed}")
            };
            printed = after;
        }
    }
}

#[test]
fn the_fleet_guide_works_as_written() {
    let Some(ptxas) = tool("PTXAS_12") else { return };
    follow("docs/fleet.md", &[&ptxas]);
}
