use serde_json::json;

use super::shared::KeyFlag;
use crate::error::{Error, Result};
use crate::ops::keys::{self, Signer};
use crate::ops::passphrase;
use crate::shell::Shell;

/// Make or show the key that signs your packages
#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Make a key in $KPM_HOME, and print its publisher ID
    New {
        /// The key's name, for `--key`
        #[arg(default_value = keys::DEFAULT_KEY)]
        name: String,
        /// Encrypt it, under $KPM_KEY_PASSPHRASE or else a passphrase that you type
        #[arg(long)]
        passphrase: bool,
    },
    /// Print a key's publisher ID
    Show(KeyFlag),
}

impl Args {
    pub(crate) fn run(self, shell: &Shell) -> Result<()> {
        let signer = match self.action {
            Action::New { name, passphrase } => {
                let (key, path) = (keys::generate()?, keys::key_path(&name)?);
                let created = match passphrase {
                    _ if path.exists() => false,
                    true => keys::save_encrypted(&key, &passphrase::choose()?, &path)?,
                    false => keys::save(&key, &path)?,
                };
                if !created {
                    return Err(Error::new(format!(
                        "there is a key at `{}` already, and it is never overwritten",
                        path.display()
                    ))
                    .with_hint(
                        "`kpm key show` prints its publisher ID; `kpm key new NAME` makes another",
                    ));
                }
                shell.status(
                    "Created",
                    format!("{}; keep it secret, and keep a copy", path.display()),
                );
                Signer::of_key(key)?
            }
            Action::Show(key) => key.existing_signer(shell)?,
        };
        let publisher = signer.publisher.id();
        shell.report(&json!({ "publisher": publisher, "public_key": signer.key.public() }), || {
            publisher.to_string()
        })
    }
}
