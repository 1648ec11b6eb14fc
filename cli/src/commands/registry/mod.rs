use kpm_author::keys;
use kpm_format::{Digest, Namespace, Result, text};
use kpm_project::edit::registries;
use kpm_project::{Context, Project};
use kpm_registry::Location;
use serde_json::json;

use super::flags::KeyFlag;
use crate::shell::Shell;

mod gc;
mod owner;

/// Add a registry to the project, or create and manage one
#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    Add(Add),
    Init(Init),
    Gc(gc::Args),
    #[command(flatten)]
    Owner(owner::Action),
}

/// Add a registry to kpm.toml, and print its ID
#[derive(clap::Args)]
#[command(
    after_help = "Example: kpm registry add main https://kernels.example.com --id sha256:..."
)]
struct Add {
    /// What kpm.toml will call it
    name: String,
    /// A folder, a URL or s3://BUCKET/PREFIX
    location: Location,
    /// The ID that its operator gave you [default: trust the one it shows now]
    #[arg(long)]
    id: Option<Digest>,
    /// Take only this namespace from it [default: all; beside another registry, those it grants]
    #[arg(long = "namespace", value_name = "NS", value_delimiter = ',')]
    namespaces: Vec<Namespace>,
}

/// Make a registry that your key owns, and print its ID
#[derive(clap::Args)]
#[command(after_help = "Example: kpm registry init /srv/kernels --namespace acme")]
struct Init {
    /// A folder, or s3://BUCKET/PREFIX
    location: Location,
    /// A namespace that your key may publish in
    #[arg(long = "namespace", value_name = "NS", required = true, value_delimiter = ',')]
    namespaces: Vec<Namespace>,
    #[command(flatten)]
    key: KeyFlag,
}

impl Args {
    pub(crate) fn run(self, shell: &Shell, cx: &Context) -> Result<()> {
        let id = match self.action {
            Action::Add(Add { name, location, id, namespaces }) => {
                registries::add(cx, Project::find_or_start(cx)?, &name, &location, id, namespaces)?
            }
            Action::Init(init) => init.run(shell, cx)?,
            Action::Gc(gc) => return gc.run(shell, cx),
            Action::Owner(action) => return action.run(shell, cx),
        };
        shell.print(&json!({ "id": id }), || id.to_string())
    }
}

impl Init {
    fn run(self, shell: &Shell, cx: &Context) -> Result<Digest> {
        let id =
            kpm_author::owner::init(cx, &self.location, &self.key.signer(cx)?, &self.namespaces)?;
        shell.status(
            "Created",
            format!("a registry at {}, for {}", self.location, text::join(&self.namespaces)),
        );
        shell.note(format!(
            "back up your key, which owns it, and its index key, {}",
            keys::index_key_path(cx, id)?.display()
        ));
        shell.note("add a second owner key with `kpm registry key add`: none can be recovered");
        Ok(id)
    }
}
