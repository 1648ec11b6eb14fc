//! The `kpm` command. It parses arguments, calls a library, and prints the result.

mod commands;
mod interrupt;
mod log;
mod shell;

use std::process::ExitCode;
use std::sync::Arc;

use kpm_format::ErrorKind;
use kpm_project::machine::worker;
use kpm_project::{Context, Settings};

use crate::commands::Command;
use crate::shell::Shell;

fn main() -> ExitCode {
    if std::env::args_os().nth(1).is_some_and(|first| first == worker::COMMAND) {
        return worker::serve().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    let cli = match commands::parse() {
        Ok(cli) => cli,
        Err(error) => return shell::usage(&error),
    };
    let shell = Arc::new(Shell::new(cli.json, cli.quiet));
    let cx = Context::new(settings(), shell.clone());
    // A server handles signals itself, to shut down gracefully.
    if !matches!(cli.command, Command::Serve(_)) {
        interrupt::watch();
    }
    let outcome = log::start(&cli, &cx.environment, shell.clone())
        .and_then(|()| cli.command.run(&shell, &cx));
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

#[expect(clippy::disallowed_methods, reason = "the one place that reads the process's environment")]
fn settings() -> Settings {
    Settings {
        environment: std::env::vars_os().collect(),
        folder: std::env::current_dir().map_err(Into::into),
        home: kpm_store::home(),
        store: kpm_store::Store::locate(),
        worker: std::env::current_exe().unwrap_or_default(),
        packer: &kpm_author::pack::Packer,
    }
}
