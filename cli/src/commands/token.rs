use std::path::PathBuf;

use jiff::{SignedDuration, Timestamp};
use kpm_format::text::columns;
use kpm_format::{Digest, Error, Result, text};
use kpm_project::Context;
use kpm_project::registry::NamedRegistry;
use kpm_registry::Client;
use kpm_server::tokens::{Prefix, Rights, TokenName, Tokens};
use serde_json::{Value, json};

use super::flags::parse_duration;
use crate::shell::Shell;

/// Manage the tokens that `kpm serve` accepts; run it on the server
#[derive(clap::Args)]
#[command(after_help = "Example: kpm token create studio --registry /srv/kernels --read acme")]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
    /// The registry's folder or bucket, or its name in kpm.toml
    #[arg(long, global = true, value_name = "NAME|LOCATION")]
    registry: Option<String>,
    #[command(flatten)]
    tokens: TokensFlag,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Make a token and print it once. With no prefix, it can read every package
    Create {
        /// What logs and lists call it
        name: TokenName,
        /// Let it read a namespace, a package or `*`; may be repeated
        #[arg(long, value_name = "PREFIX", value_delimiter = ',')]
        read: Vec<Prefix>,
        /// Let it read, publish and yank in a namespace, a package or `*`; may be repeated
        #[arg(long, value_name = "PREFIX", value_delimiter = ',')]
        publish: Vec<Prefix>,
        /// Withhold IR, such as PTX and SPIR-V
        #[arg(long)]
        no_ir: bool,
        /// How long it lasts, such as `12h`, `90d` or `1y` [default: for ever]
        #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
        expires: Option<SignedDuration>,
    },
    /// List the tokens and their rights
    List,
    /// Delete a token, with immediate effect
    Delete {
        /// As `kpm token list` shows it
        name: TokenName,
    },
}

#[derive(clap::Args)]
pub(super) struct TokensFlag {
    /// The folder of token hashes, which replicas can share [default: in $KPM_HOME]
    #[arg(long, global = true, value_name = "PATH")]
    tokens: Option<PathBuf>,
}

impl TokensFlag {
    pub(super) fn open(self, cx: &Context, registry: Digest) -> Result<Tokens> {
        let folder = match self.tokens {
            Some(folder) => folder,
            None => cx.home()?.join("server-tokens").join(registry.hex()),
        };
        Ok(Tokens::new(folder, registry))
    }
}

impl Args {
    pub(crate) fn run(self, shell: &Shell, cx: &Context) -> Result<()> {
        let registry = NamedRegistry::find(cx, self.registry.as_deref())?;
        let client = Client::new(cx.storage(&registry.location)?);
        let tokens = self.tokens.open(cx, cx.block_on(client.head(registry.id))?.roots().id())?;
        match self.action {
            Action::Create { name, mut read, publish, no_ir, expires } => {
                if read.is_empty() && publish.is_empty() {
                    read.push(Prefix::Everything);
                    shell.note("no prefix was given, so this token reads every package");
                }
                if no_ir {
                    shell.note("Vulkan, Direct3D and Metal load only IR, which this token lacks");
                }
                let expires = expires.map(|lifetime| Timestamp::now().checked_add(lifetime));
                let expires = expires.transpose().map_err(Error::usage)?;
                let rights = Rights { read, publish, ir: !no_ir, expires };
                let mut report = to_json(&name, &rights);
                let token = tokens.create(&name, rights)?;
                report["token"] = token.as_str().into();
                shell.status("Created", format!("token `{name}`; it cannot be shown again"));
                shell.print(&report, || token)
            }
            Action::List => {
                let tokens = tokens.list()?;
                let all: Vec<_> = tokens.iter().map(|(name, it)| to_json(name, it)).collect();
                shell.print(&json!({ "tokens": all }), || table(&tokens))
            }
            Action::Delete { name } => {
                tokens.delete(&name)?;
                shell.status("Deleted", format!("token `{name}`"));
                shell.print(&json!({ "name": name }), String::new)
            }
        }
    }
}

fn to_json(name: &TokenName, rights: &Rights) -> Value {
    let Rights { read, publish, ir, expires } = rights;
    json!({ "name": name, "read": read, "publish": publish, "ir": ir, "expires": expires })
}

fn table(tokens: &[(TokenName, Rights)]) -> String {
    let list = |prefixes: &[Prefix]| match prefixes {
        [] => "-".into(),
        _ => text::join(prefixes),
    };
    let mut rows = vec![["NAME", "READ", "PUBLISH", "IR", "EXPIRES"].map(String::from)];
    for (name, rights) in tokens {
        let expires = match rights.expires {
            Some(time) if rights.has_expired(Timestamp::now()) => format!("{time:.0} (expired)"),
            Some(time) => format!("{time:.0}"),
            None => "never".into(),
        };
        let ir = if rights.ir { "yes" } else { "no" }.into();
        rows.push([name.to_string(), list(&rights.read), list(&rights.publish), ir, expires]);
    }
    columns(&rows)
}
