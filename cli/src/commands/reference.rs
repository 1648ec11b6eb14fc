//! Generates the command reference from the clap definition, and checks the docs against it.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use clap::{Arg, ArgAction, Command, CommandFactory};

use super::Cli;

const UPDATE: &str = "KPM_TEST_UPDATE";
const OPENING: &str = "\
# Commands

This page is generated from the program, and `kpm COMMAND --help` says the same. A `LOCATION` is a folder, a URL,
`s3://BUCKET/PREFIX` or `oci://HOST/REPOSITORY`.
A `P` is a [profile](../guides/installing.md#which-devices-an-install-is-for). Every command also takes:
";

fn repository() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))
}

fn definition() -> Command {
    let mut kpm = Cli::command().disable_help_subcommand(true);
    kpm.build();
    kpm
}

fn children(command: &Command) -> impl Iterator<Item = &Command> {
    command.get_subcommands().filter(|child| !child.is_hide_set())
}

fn cell(text: impl ToString) -> String {
    let words = text.to_string().split_whitespace().collect::<Vec<_>>().join(" ");
    words.replace('|', "\\|")
}

fn row(argument: &Arg) -> String {
    let short = argument.get_short().map_or(String::new(), |short| format!("`-{short}`, "));
    let help = argument.get_long_help().or(argument.get_help());
    let mut meaning = cell(help.unwrap_or_else(|| panic!("`{argument}` has no help")));
    let values: Vec<_> =
        argument.get_possible_values().iter().map(|it| format!("`{}`", it.get_name())).collect();
    if argument.get_action().takes_values() {
        if !values.is_empty() {
            write!(meaning, " [one of {}]", values.join(", ")).unwrap();
        }
        if let Some(default) = argument.get_default_values().first() {
            write!(meaning, " [default: {}]", default.display()).unwrap();
        }
    }
    if let Some(variable) = argument.get_env() {
        write!(meaning, " [variable: `{}`]", variable.display()).unwrap();
    }
    format!("| {short}`{}` | {meaning} |\n", cell(argument))
}

fn table<'a>(arguments: impl Iterator<Item = &'a Arg>) -> String {
    let is_shown = |it: &&Arg| {
        !it.is_hide_set() && !matches!(it.get_action(), ArgAction::Help | ArgAction::Version)
    };
    let rows: String = arguments.filter(is_shown).map(row).collect();
    if rows.is_empty() { rows } else { format!("\n| Argument | Meaning |\n|---|---|\n{rows}") }
}

fn describe(command: &Command, heading: &str, page: &mut String) {
    let about = command.get_long_about().or(command.get_about()).unwrap().to_string();
    let usage = command.clone().render_usage().to_string().replace("Usage: ", "");
    let usage = usage.lines().map(str::trim).collect::<Vec<_>>().join("\n");
    let name = command.get_bin_name().unwrap();
    write!(page, "\n{heading} {name}\n\n{about}\n\n```text\n{usage}\n```\n").unwrap();
    let is_own =
        |argument: &&Arg| !matches!(argument.get_long(), Some("json" | "quiet" | "verbose"));
    *page += &table(command.get_arguments().filter(is_own));
    children(command).for_each(|child| describe(child, &format!("{heading}#"), page));
}

#[test]
fn the_reference_is_current() {
    let kpm = definition();
    let mut page =
        format!("{OPENING}{}\n| Command | Does |\n|---|---|\n", table(kpm.get_arguments()));
    for command in children(&kpm) {
        let (name, about) = (command.get_name(), cell(command.get_about().unwrap()));
        writeln!(page, "| [`{name}`](#kpm-{name}) | {about} |").unwrap();
    }
    children(&kpm).for_each(|command| describe(command, "##", &mut page));

    let path = repository().join("docs/reference/cli.md");
    #[expect(clippy::disallowed_methods, reason = "a switch of the test itself")]
    if std::env::var_os(UPDATE).is_some() {
        fs_err::write(&path, &page).unwrap();
    }
    let is_current = fs_err::read_to_string(path).unwrap() == page;
    assert!(is_current, "docs/reference/cli.md is out of date: run this test with {UPDATE}=1");
}

/// The first word of `kpm WORDS` that is neither a command nor one of its flags.
fn unknown_word<'a>(mut command: &Command, line: &'a str) -> Option<&'a str> {
    for word in line.split_whitespace().take_while(|word| !matches!(*word, "#" | "|" | "&&")) {
        let word = word.trim_matches(['[', ']', '\\', '"', ')']);
        let is_name = |c: char| c.is_ascii_lowercase() || c == '-';
        if let Some(flag) = word.strip_prefix("--").filter(|flag| flag.chars().all(is_name)) {
            if command.get_arguments().all(|argument| argument.get_long() != Some(flag)) {
                return Some(word);
            }
        } else if let Some(child) = command.find_subcommand(word) {
            command = child;
        } else if command.has_subcommands() && word.chars().all(|c| c.is_ascii_lowercase()) {
            return Some(word).filter(|word| !word.is_empty());
        }
    }
    None
}

#[test]
fn every_command_that_a_page_or_a_hint_names_exists() {
    let (kpm, mut unknown) = (definition(), Vec::new());
    let folders = [
        "docs",
        "author/src",
        "cli/src",
        "project/src",
        "store/src",
        "registry/src",
        "resolver/src",
        "runtime/src",
        "signing/src",
    ];
    let files = folders.map(|it| kpm_store::files_under(&repository().join(it)).unwrap());
    let files: Vec<PathBuf> = files.concat();
    for file in files.iter().chain([&repository().join("README.md")]) {
        let text = fs_err::read_to_string(file).unwrap_or_default();
        for mention in text.split("`kpm ").skip(1).filter_map(|rest| rest.split('`').next()) {
            let found = unknown_word(&kpm, mention);
            unknown.extend(found.map(|word| format!("{}: {word} in {mention}", file.display())));
        }
    }
    assert_eq!(unknown, [""; 0]);
}
