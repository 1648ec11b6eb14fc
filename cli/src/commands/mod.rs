//! The command line. Each command has an `Args` type with a `run` method, in a file of its own.

mod import;

use clap::{Parser, Subcommand};

use crate::error::Result;
use crate::shell::Shell;

const EXIT_CODES: &str = "\
Exit codes: 0 success, 1 failure, 2 usage, 3 nothing fits the device, \
4 a signature or digest is wrong, 5 access refused.";

/// A package manager for compute kernels
#[derive(Parser)]
#[command(name = "kpm", version, after_help = EXIT_CODES, max_term_width = 100)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,
    /// Print the result as JSON
    #[arg(long, global = true, display_order = 100)]
    pub(crate) json: bool,
    /// Print no progress, only results, warnings and errors
    #[arg(long, short, global = true, display_order = 100)]
    pub(crate) quiet: bool,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    Import(import::Args),
}

impl Command {
    pub(crate) fn run(self, shell: &Shell) -> Result<()> {
        match self {
            Self::Import(args) => args.run(shell),
        }
    }
}
