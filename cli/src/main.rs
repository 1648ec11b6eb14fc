//! The `kpm` command: thin [`commands`] over a library of [`ops`].

mod commands;
mod error;
mod ops;
mod shell;

use std::process::ExitCode;

use clap::Parser;

use crate::commands::Cli;
use crate::shell::Shell;

fn main() -> ExitCode {
    let cli = Cli::parse();
    let shell = Shell::new(cli.json, cli.quiet);
    match cli.command.run(&shell) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            shell.error(&error);
            ExitCode::from(error.exit_code())
        }
    }
}
