use kpm_format::text;
use kpm_registry::Client;
use kpm_registry::search::{Found, Search, Summary};
use serde_json::json;

use crate::error::Result;
use crate::ops::blocking::block_on;
use crate::ops::logins;
use crate::ops::publish::Destination;
use crate::shell::{Shell, columns};

/// Find packages in a registry
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  kpm search                everything that you may read
  kpm search matrix sm_90   packages that match both words")]
pub(crate) struct Args {
    /// Each must be in a package's name, description, APIs or targets
    words: Vec<String>,
    /// A name from kpm.toml, or a location [default: the only one in kpm.toml]
    #[arg(long, value_name = "NAME|LOCATION")]
    registry: Option<String>,
}

impl Args {
    pub(crate) fn run(self, shell: &Shell) -> Result<()> {
        let Destination { location, id } = Destination::find(self.registry.as_deref())?;
        let client = Client::new(logins::source(&location)?);
        let words = self.words.join(" ");
        let Found { packages, damaged } = block_on(async {
            let head = client.head(id).await?;
            Search::default().find(&client, &head, &words, |_| true).await
        })?;
        for (name, error) in damaged {
            shell.warn(format!("passed over `{name}`\n{error}"));
        }
        if packages.is_empty() {
            shell.note(format!("no package that you may read at {location} matches"));
        }
        shell.report(&json!({ "packages": packages }), || {
            columns(&packages.iter().map(row).collect::<Vec<_>>())
        })
    }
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
