use kpm_format::text::columns;
use kpm_format::{Result, text};
use kpm_project::Context;
use kpm_project::registry::NamedRegistry;
use kpm_registry::search::{Found, Search, Summary};
use serde_json::{Value, json};

use super::flags::RegistryFlag;
use crate::shell::Shell;

/// Find packages in a registry
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  kpm search                everything that you may read
  kpm search matrix h100    packages with that word, which run on that GPU")]
pub(crate) struct Args {
    /// A GPU or vendor that it runs on, or a word in its name, description, README or kernels
    words: Vec<String>,
    #[command(flatten)]
    registry: RegistryFlag,
}

impl Args {
    pub(crate) fn run(self, shell: &Shell, cx: &Context) -> Result<()> {
        let NamedRegistry { location, id } = NamedRegistry::find(cx, self.registry.typed())?;
        let client = cx.client(&location)?;
        let words = self.words.join(" ");
        let Found { packages, damaged } = cx.block_on(async {
            let head = client.head(id).await?;
            Search::default().find(&client, &head, &words, |_| true).await
        })?;
        for (name, error) in damaged {
            shell.warn(format!("passed over `{name}`\n{error}"));
        }
        if packages.is_empty() {
            shell.note(format!("no package that you may read at {location} matches"));
        }
        shell
            .print(&json!({ "packages": packages.iter().map(to_json).collect::<Vec<_>>() }), || {
                columns(&packages.iter().map(row).collect::<Vec<_>>())
            })
    }
}

fn to_json(package: &Summary) -> Value {
    json!({
        "name": package.name,
        "version": package.version,
        "description": package.description,
        "yanked": package.yanked,
        "apis": package.apis,
        "targets": package.targets,
    })
}

fn row(package: &Summary) -> [String; 4] {
    let yanked = if package.yanked { " (yanked)" } else { "" };
    // On one line, so that a description cannot pose as another result.
    let description: Vec<_> =
        package.description.iter().flat_map(|it| it.split_whitespace()).collect();
    [
        package.name.to_string(),
        format!("{}{yanked}", package.version),
        text::join(&package.apis),
        text::excerpt(&description.join(" ")),
    ]
}
