//! Starting other programs without kpm's secrets in their environment.

use std::ffi::OsStr;
use std::process::Command;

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
pub(crate) fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    for (name, _) in std::env::vars_os() {
        if SECRET_VARIABLES.iter().any(|secret| name.to_string_lossy().starts_with(secret)) {
            command.env_remove(name);
        }
    }
    command
}
