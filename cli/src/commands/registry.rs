use kpm_format::manifest::Registry;
use kpm_format::{Digest, Namespace, text};
use kpm_registry::{Client, Location};
use serde_json::json;

use super::shared::KeyFlag;
use crate::error::{Error, Result};
use crate::ops::blocking::block_on;
use crate::ops::keys;
use crate::ops::logins;
use crate::ops::project::Project;
use crate::ops::publish;
use crate::shell::Shell;

/// Add a registry to the project, or make and govern one
#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    Add(Add),
    Init(Init),
    #[command(flatten)]
    Owner(super::owner::Action),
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
    pub(crate) fn run(self, shell: &Shell) -> Result<()> {
        let id = match self.action {
            Action::Add(add) => add.run(shell)?,
            Action::Init(init) => init.run(shell)?,
            Action::Owner(action) => return action.run(shell),
        };
        shell.report(&json!({ "id": id }), || id.to_string())
    }
}

impl Add {
    fn run(self, shell: &Shell) -> Result<Digest> {
        let Self { name, location, id, mut namespaces } = self;
        let mut project = Project::find_or_start()?;
        let mut others = project.manifest.registries.clone();
        let before = others.remove(&name);
        // Adding a name again moves it to a mirror, and must not move it to another registry unasked.
        let head = block_on(
            Client::new(logins::source(&location)?)
                .head(id.or(before.as_ref().map(|registry| registry.id))),
        )?;
        let taken = |namespace: &Namespace| {
            others.iter().find(|(_, other)| other.namespaces.contains(namespace))
        };
        if let Some((namespace, (other, _))) =
            namespaces.iter().find_map(|namespace| Some((namespace, taken(namespace)?)))
        {
            return Err(Error::new(format!(
                "the namespace `{namespace}` is bound to registry `{other}` already"
            ))
            .with_hint("change its `namespaces` in kpm.toml first"));
        }
        if namespaces.is_empty() {
            namespaces = match &before {
                Some(before) => before.namespaces.clone(),
                None if others.is_empty() => Vec::new(),
                None => unclaimed(&project, head.roots().latest().grants.keys(), &others)?,
            };
        }
        let url = match &location {
            Location::Folder(path) => project.path_for_manifest(path)?,
            remote => remote.to_string(),
        };
        let registry = Registry { url, id: head.roots().id(), namespaces };
        project.set_registry(&name, &registry)?;
        project.save(None)?;

        let scope = if registry.namespaces.is_empty() {
            String::new()
        } else {
            format!(", for {}", text::join(&registry.namespaces))
        };
        shell.status("Added", format!("registry `{name}` at {location}{scope}"));
        if id.is_none() && before.is_none() {
            shell.note("kpm.toml now pins this ID; check it with the registry's operator");
        }
        Ok(registry.id)
    }
}

/// The namespaces that a further registry grants. It may not take one that another could serve.
fn unclaimed<'a>(
    project: &Project,
    granted: impl Iterator<Item = &'a Namespace>,
    others: &std::collections::BTreeMap<String, Registry>,
) -> Result<Vec<Namespace>> {
    let granted: Vec<_> = granted.cloned().collect();
    let mut claimed: Vec<_> = others.values().flat_map(|other| other.namespaces.clone()).collect();
    for other in others.values().filter(|other| other.namespaces.is_empty()) {
        let source = logins::source(&other.url.parse::<Location>()?.relative_to(&project.root))?;
        claimed.extend(
            block_on(Client::new(source).head(Some(other.id)))?
                .roots()
                .latest()
                .grants
                .keys()
                .cloned(),
        );
    }
    let contested: Vec<_> =
        granted.iter().filter(|namespace| claimed.contains(namespace)).collect();
    if granted.is_empty() || !contested.is_empty() {
        let problem = format!(
            "it is not clear which namespaces should come from this registry\nit grants: \
             {}\nother registries serve: {}",
            text::join(&granted),
            text::join(&claimed)
        );
        return Err(Error::usage(problem).with_hint("name them with `--namespace NS`"));
    }
    Ok(granted)
}

impl Init {
    fn run(self, shell: &Shell) -> Result<Digest> {
        let id = publish::init(&self.location, &self.key.signer(shell)?, &self.namespaces)?;
        shell.status(
            "Created",
            format!("a registry at {}, for {}", self.location, text::join(&self.namespaces)),
        );
        shell.note(format!(
            "back up your key, which owns it, and its index key, {}",
            keys::index_key_path(id)?.display()
        ));
        shell.note("add a second owner key with `kpm registry key add`: none can be recovered");
        Ok(id)
    }
}
