//! The top of `kpm --help`: the commands, grouped by who is asking.

use clap::builder::Styles;
use clap::error::ErrorKind;
use clap::{CommandFactory, FromArgMatches};

use super::Cli;

/// Each has a heading, its commands, and an example.
const GROUPS: [(&str, &str, &str); 6] = [
    (
        "Ask about any wheel, library or environment",
        "check slim inspect explain diff device",
        "kpm check .venv --profile b200@570",
    ),
    (
        "Use packages",
        "search install remove lock update list profile path login logout",
        "kpm install acme/ops --profile h100@12.4",
    ),
    ("Deploy", "bundle export freeze", "kpm bundle kernels.kbundle"),
    (
        "Publish",
        "publish pack record new build import test verify key yank",
        "kpm publish dist/*.whl --registry main",
    ),
    ("Run a registry", "registry serve token mirror purge", "kpm serve /srv/kernels"),
    ("Set up this machine", "store completions man", "kpm store gc"),
];

pub(crate) fn parse() -> Result<Cli, clap::Error> {
    let mut kpm = Cli::command();
    let template = template(&kpm);
    kpm = kpm.help_template(template);
    if std::env::args_os().nth(1).is_some_and(|first| first == "init") {
        let advice = "kpm has no `init`\n\n  \
            to start a package, run `kpm new NAMESPACE/NAME`\n  \
            to start a project, run `kpm registry add NAME LOCATION`, which writes kpm.toml\n  \
            to start a registry, run `kpm registry init`";
        return Err(kpm.error(ErrorKind::InvalidSubcommand, advice));
    }
    Cli::from_arg_matches_mut(&mut kpm.try_get_matches()?)
}

fn template(kpm: &clap::Command) -> String {
    let styles = Styles::default();
    let (header, literal) = (styles.get_header(), styles.get_literal());
    let mut text = String::from("{about}\n\n{usage-heading} {usage}\n");
    for (heading, names, example) in GROUPS {
        text += &format!("\n{header}{heading}:{header:#}\n");
        for command in names.split(' ').filter_map(|name| kpm.find_subcommand(name)) {
            let about = command.get_about().map(ToString::to_string).unwrap_or_default();
            let summary = about.split(". ").next().unwrap_or_default();
            text += &format!("  {literal}{:13}{literal:#}{summary}\n", command.get_name());
        }
        text += &format!("  Example:     {example}\n");
    }
    text + &format!("\n{header}Options:{header:#}\n{{options}}{{after-help}}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_is_in_one_group_and_every_example_parses() {
        let kpm = Cli::command();
        let mut all = Vec::from_iter(kpm.get_subcommands().map(clap::Command::get_name));
        let mut grouped = Vec::from_iter(GROUPS.iter().flat_map(|(_, names, _)| names.split(' ')));
        all.sort_unstable();
        grouped.sort_unstable();
        assert_eq!(grouped, all);
        for (.., example) in GROUPS {
            Cli::command().try_get_matches_from(example.split(' ')).unwrap();
        }
    }
}
