//! Generates the command reference from the clap definition, and checks the docs against it.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::{Path, PathBuf};

use clap::{Arg, ArgAction, Command, CommandFactory};

use super::Cli;

const UPDATE: &str = "KPM_TEST_UPDATE";
const OPENING: &str = "\
# Commands

This page is generated from the program, and `kpm COMMAND --help` says the same. A `P` is a
[profile](../concepts/profiles.md), and a `LOCATION` is [where a registry is](storage.md). A flag that
is described elsewhere is a link.

## Shared flags

Every command takes these:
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

/// A command and all that are under it.
fn family(command: &Command) -> Vec<&Command> {
    [command].into_iter().chain(children(command).flat_map(family)).collect()
}

/// Its arguments, less those that every command takes.
fn arguments(command: &Command) -> impl Iterator<Item = &Arg> {
    let is_root = command.get_name() == "kpm";
    command.get_arguments().filter(move |it| {
        !it.is_hide_set()
            && !matches!(it.get_action(), ArgAction::Help | ArgAction::Version)
            && (is_root || !matches!(it.get_long(), Some("json" | "quiet" | "verbose")))
    })
}

fn item(argument: &Arg) -> String {
    let short = argument.get_short().map_or(String::new(), |short| format!("`-{short}`, "));
    let help = argument.get_long_help().or(argument.get_help());
    let help = help.unwrap_or_else(|| panic!("`{argument}` has no help")).to_string();
    let mut meaning = help.split_whitespace().collect::<Vec<_>>().join(" ");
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
    if argument.is_required_set() && !argument.is_positional() {
        meaning += " [required]";
    }
    if let Some(variable) = argument.get_env() {
        write!(meaning, " [variable: `{}`]", variable.display()).unwrap();
    }
    let dashes = if argument.is_last_set() { "-- " } else { "" };
    format!("- {short}`{dashes}{argument}`: {meaning}\n")
}

/// For each flag that several commands describe alike, the description that most of them use.
fn shared_flags(kpm: &Command) -> BTreeMap<&str, String> {
    let mut uses = BTreeMap::new();
    for argument in family(kpm).into_iter().flat_map(arguments) {
        if let Some(flag) = argument.get_long() {
            *uses.entry((flag, item(argument))).or_insert(0) += 1;
        }
    }
    let mut repeated: Vec<_> = uses.into_iter().filter(|(_, count)| *count > 2).collect();
    repeated.sort_by_key(|(_, count)| *count);
    repeated.into_iter().map(|(flag_and_item, _)| flag_and_item).collect()
}

/// `anchors` has the section that describes each flag, so that a repeat of it is only a link.
fn describe(command: &Command, anchors: &mut BTreeMap<String, String>, page: &mut String) {
    let name = command.get_bin_name().unwrap();
    let heading = "#".repeat(name.split(' ').count());
    let about = command.get_long_about().or(command.get_about()).unwrap().to_string();
    let about = about.replacen("\n\n", ". ", 1);
    write!(page, "\n{heading} {name}\n\n{}.\n", about.trim_end_matches('.')).unwrap();

    let (positional, flags): (Vec<_>, Vec<_>) =
        arguments(command).partition(|it| it.is_positional());
    let mut list: String = positional.into_iter().map(item).collect();
    let mut links = Vec::new();
    for flag in flags {
        let (item, long) = (item(flag), flag.get_long().unwrap());
        match anchors.get(&item).filter(|_| !flag.is_required_set()) {
            Some(anchor) => links.push(format!("[`--{long}`](#{anchor})")),
            None => {
                list += &item;
                anchors.insert(item, name.replace(' ', "-"));
            }
        }
    }
    if !links.is_empty() {
        writeln!(list, "- {}", links.join(", ")).unwrap();
    }
    if !list.is_empty() {
        write!(page, "\n{list}").unwrap();
    }
}

#[test]
fn the_reference_is_current() {
    let kpm = definition();
    let shared = shared_flags(&kpm);
    let mut page = format!("{OPENING}\n{}", arguments(&kpm).map(item).collect::<String>());
    page += "\nSeveral take these:\n\n";
    page.extend(shared.values().map(String::as_str));
    let mut anchors = shared.into_values().map(|item| (item, "shared-flags".into())).collect();
    children(&kpm).flat_map(family).for_each(|command| describe(command, &mut anchors, &mut page));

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
