//! The `kpm` command: thin [`commands`] over a library of [`ops`].

mod commands;
mod interrupt;
mod ops;
mod shell;

use std::process::ExitCode;

use clap::Parser;
use kpm_format::ErrorKind;

use crate::commands::{Cli, Command};
use crate::shell::Shell;

fn main() -> ExitCode {
    if std::env::args_os().nth(1).is_some_and(|first| first == ops::worker::COMMAND) {
        return ops::worker::serve().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => return shell::usage(&error),
    };
    let shell = Shell::new(cli.json, cli.quiet);
    // A server has its own way to stop.
    if !matches!(cli.command, Command::Serve(_)) {
        interrupt::watch();
    }
    let outcome = cli.command.run(&shell);
    interrupt::wait_if_caught();
    // After a failure, other threads may still be writing.
    kpm_store::atomic::abandon_all();
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            shell.error(&error);
            ExitCode::from(match error.kind {
                ErrorKind::Usage => 2,
                ErrorKind::NothingFits => 3,
                ErrorKind::Integrity => 4,
                ErrorKind::Denied => 5,
                _ => 1,
            })
        }
    }
}
