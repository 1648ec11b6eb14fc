//! The manual's `console` blocks, run as they are written.

use std::path::Path;

use super::{blocks, pages, path_with};
use crate::support::{Run, World, repository, tool};

const MARK: &str = "<next command>";

/// Runs a page's commands in one shell. Each must succeed, and print the lines shown under it.
fn follow(text: &str, tools: &[&Path], download: &Path) {
    let mut steps: Vec<(&str, Vec<&str>)> = Vec::new();
    for line in blocks(text, "console").flat_map(str::lines) {
        match line.strip_prefix("$ ") {
            Some(command) => steps.push((command, Vec::new())),
            None => steps.last_mut().unwrap().1.push(line),
        }
    }

    let script =
        steps.iter().map(|(command, _)| format!("echo '{MARK}'\n{{ {command}\n}} || exit\n"));
    let reader = World::empty().env("PATH", path_with(tools)).env("REPO", repository());
    reader.write(download.file_name().unwrap(), fs_err::read(download).unwrap());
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
fn every_transcript_works_as_written() {
    let (Some(ptxas), Some(wheel)) = (tool("PTXAS_12"), tool("BITSANDBYTES")) else { return };
    let mut pages = pages();
    pages.retain(|(_, text)| blocks(text, "console").next().is_some());
    assert!(pages.len() >= 2, "the README and the fleet guide each have one");
    pages.iter().for_each(|(_, text)| follow(text, &[&ptxas], &wheel));
}
