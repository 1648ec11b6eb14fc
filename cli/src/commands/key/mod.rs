use kpm_author::keys;
use kpm_author::signer::Signer;
use kpm_format::Result;
use kpm_project::Context;
use serde_json::json;

use crate::commands::flags::KeyFlag;
use crate::shell::Shell;

mod rotation;

/// Make, show and change the keys that sign your packages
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
        /// Encrypt it with $KPM_KEY_PASSPHRASE, or else with a passphrase that you type
        #[arg(long)]
        passphrase: bool,
    },
    /// Print a key's publisher ID
    Show {
        /// Print its public key instead, for `kpm key add`
        #[arg(long)]
        public: bool,
        #[command(flatten)]
        key: KeyFlag,
    },
    #[command(flatten)]
    Rotation(rotation::Action),
}

impl Args {
    pub(crate) fn run(self, shell: &Shell, cx: &Context) -> Result<()> {
        let wants_public = matches!(self.action, Action::Show { public: true, .. });
        let signer = match self.action {
            Action::New { name, passphrase } => {
                Signer::of_key(keys::create(cx, &name, passphrase)?)?
            }
            Action::Show { key, .. } => key.signer_at(cx, None, false)?,
            Action::Rotation(action) => return action.run(shell, cx),
        };
        let (publisher, public) = (signer.publisher.id(), signer.keys[0].public());
        shell.print(&json!({ "publisher": publisher, "public_key": public }), || {
            if wants_public { public.to_string() } else { publisher.to_string() }
        })
    }
}
