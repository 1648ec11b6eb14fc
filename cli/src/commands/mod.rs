//! The command line. Each command has an `Args` type with a `run` method, in a file of its own.

mod build;
mod bundle;
mod check;
mod device;
mod diff;
mod explain;
mod export;
mod flags;
mod freeze;
mod help;
mod import;
mod inspect;
mod install;
mod json;
mod key;
mod library_flags;
mod list;
mod login;
mod manual;
mod mirror;
mod new;
mod pack;
mod path;
mod profile;
mod publish;
mod purge;
mod record;
#[cfg(test)]
mod reference;
mod registry;
mod remove;
mod search;
mod serve;
mod slim;
mod store;
mod test;
mod token;
mod update;
mod verify;
mod yank;

use clap::{Parser, Subcommand};
use kpm_format::Result;
use kpm_project::Context;

pub(crate) use self::help::parse;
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
    /// Log requests, choices, child processes and timings. $KPM_LOG sets a filter instead
    #[arg(long, short, global = true, display_order = 100)]
    pub(crate) verbose: bool,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    Search(search::Args),
    #[command(alias = "add")]
    Install(install::Args),
    #[command(alias = "uninstall")]
    Remove(remove::Args),
    Lock(update::LockArgs),
    Update(update::Args),
    List(list::Args),
    Check(check::Args),
    Slim(slim::Args),
    Freeze(freeze::Args),
    Export(export::Args),
    Bundle(bundle::Args),
    Path(path::Args),
    Profile(profile::Args),
    Registry(registry::Args),
    Login(login::Args),
    Logout(login::LogoutArgs),
    Device(device::Args),
    Test(test::Args),
    #[command(alias = "info", alias = "show")]
    Inspect(inspect::Args),
    Explain(explain::Args),
    Diff(diff::Args),
    Verify(verify::Args),
    New(new::Args),
    Key(key::Args),
    Import(import::Args),
    Record(record::Args),
    Build(build::Args),
    Pack(pack::Args),
    Publish(publish::Args),
    Yank(yank::Args),
    Purge(purge::Args),
    Serve(serve::Args),
    Token(token::Args),
    Mirror(mirror::Args),
    Store(store::Args),
    Completions(manual::CompletionsArgs),
    Man(manual::ManArgs),
}

impl Command {
    pub(crate) fn run(self, shell: &Shell, cx: &Context) -> Result<()> {
        match self {
            Self::Search(args) => args.run(shell, cx),
            Self::Install(args) => args.run(shell, cx),
            Self::Remove(args) => args.run(shell, cx),
            Self::Lock(args) => args.run(shell, cx),
            Self::Update(args) => args.run(shell, cx),
            Self::List(args) => args.run(shell, cx),
            Self::Check(args) => args.run(shell, cx),
            Self::Slim(args) => args.run(shell, cx),
            Self::Freeze(args) => args.run(shell, cx),
            Self::Export(args) => args.run(shell, cx),
            Self::Bundle(args) => args.run(shell, cx),
            Self::Path(args) => args.run(shell, cx),
            Self::Profile(args) => args.run(shell, cx),
            Self::Registry(args) => args.run(shell, cx),
            Self::Login(args) => args.run(shell, cx),
            Self::Logout(args) => args.run(shell, cx),
            Self::Device(args) => args.run(shell, cx),
            Self::Test(args) => args.run(shell, cx),
            Self::Inspect(args) => args.run(shell, cx),
            Self::Explain(args) => args.run(shell, cx),
            Self::Diff(args) => args.run(shell, cx),
            Self::Verify(args) => args.run(shell, cx),
            Self::New(args) => args.run(shell, cx),
            Self::Key(args) => args.run(shell, cx),
            Self::Import(args) => args.run(shell, cx),
            Self::Record(args) => args.run(shell, cx),
            Self::Build(args) => args.run(shell, cx),
            Self::Pack(args) => args.run(shell, cx),
            Self::Publish(args) => args.run(shell, cx),
            Self::Yank(args) => args.run(shell, cx),
            Self::Purge(args) => args.run(shell, cx),
            Self::Serve(args) => args.run(shell, cx),
            Self::Token(args) => args.run(shell, cx),
            Self::Mirror(args) => args.run(shell, cx),
            Self::Store(args) => args.run(shell, cx),
            Self::Completions(args) => args.run(shell),
            Self::Man(args) => args.run(shell),
        }
    }
}
