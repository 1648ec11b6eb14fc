//! Completions and manual pages, both made from the command line's own definition.

use std::path::PathBuf;

use clap::CommandFactory;
use kpm_format::Result;
use serde_json::json;

use super::Cli;
use crate::shell::Shell;

/// Print a script that completes kpm's commands in your shell
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  kpm completions bash > ~/.local/share/bash-completion/completions/kpm
  kpm completions fish > ~/.config/fish/completions/kpm.fish")]
pub(crate) struct CompletionsArgs {
    /// The shell that will read the script
    #[arg(ignore_case = true)]
    shell: clap_complete::Shell,
}

/// Print kpm's manual page, or write one for each command
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  kpm man | man -l -
  kpm man -o ~/.local/share/man/man1")]
pub(crate) struct ManArgs {
    /// Write kpm.1, kpm-install.1 and the rest into this folder
    #[arg(long, short, value_name = "DIR")]
    output: Option<PathBuf>,
}

impl CompletionsArgs {
    pub(crate) fn run(self, shell: &Shell) -> Result<()> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "kpm", &mut script);
        print(shell, &script)
    }
}

impl ManArgs {
    pub(crate) fn run(self, shell: &Shell) -> Result<()> {
        let Some(folder) = self.output else {
            let mut page = Vec::new();
            clap_mangen::Man::new(Cli::command().disable_help_subcommand(true))
                .render(&mut page)?;
            return print(shell, &page);
        };
        fs_err::create_dir_all(&folder)?;
        clap_mangen::generate_to(Cli::command(), &folder)?;
        shell.status("Wrote", format!("the manual pages to {}", folder.display()));
        shell.print(&json!({ "path": folder.display().to_string() }), String::new)
    }
}

fn print(shell: &Shell, text: &[u8]) -> Result<()> {
    let text = String::from_utf8_lossy(text);
    shell.print(&json!({ "text": text }), || text.to_string())
}
