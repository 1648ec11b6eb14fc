//! Starting other programs without kpm's secrets in their environment.

use std::ffi::OsStr;
use std::io;
use std::process::{Command, Output, Stdio};

use kpm_format::Environment;

/// Prefixes, because a bucket's own variables end in `_FOR_<BUCKET>`.
const SECRET_VARIABLES: [&str; 8] = [
    "KPM_SIGNING_KEY",
    "KPM_KEY_PASSPHRASE",
    "KPM_TOKENS",
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_AUTHORIZATION_TOKEN",
];

/// The only way that kpm starts a program. A manifest chooses compilers, and a package's code runs
/// in the worker, so neither may see a key or a token.
#[expect(clippy::disallowed_methods, reason = "this is the wrapper that the lint asks for")]
pub fn command(environment: &Environment, program: impl AsRef<OsStr>) -> Command {
    let is_secret = |name: &OsStr| {
        SECRET_VARIABLES.iter().any(|secret| name.to_string_lossy().starts_with(secret))
    };
    let mut command = Command::new(program);
    command.env_clear().envs(environment.iter().filter(|(name, _)| !is_secret(name)));
    command.stdin(Stdio::null());
    command
}

/// Like [`Command::output`], but logs the run.
pub fn output(command: &mut Command) -> io::Result<Output> {
    span(command).in_scope(|| command.output())
}

/// `Command`'s own `Debug` would show the environment.
pub(super) fn span(command: &Command) -> tracing::Span {
    tracing::debug_span!("run", program = ?command.get_program(), arguments = ?Vec::from_iter(command.get_args()))
}
