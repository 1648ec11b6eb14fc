use std::path::PathBuf;

use serde::Serialize;

use super::pack::PackingFlags;
use super::shared::ReleaseJson;
use crate::error::Result;
use crate::ops::archive::OpenArchive;
use crate::ops::project::Project;
use crate::ops::publish::{Destination, publish, rehearse};
use crate::shell::{Shell, size};

/// Put a release in a registry
#[derive(clap::Args)]
#[command(after_help = "Example: kpm publish --registry /srv/kernels")]
pub(crate) struct Args {
    /// The archive [default: pack the package in this folder]
    archive: Option<PathBuf>,
    /// A name from kpm.toml, or a location [default: the only one in kpm.toml]
    #[arg(long, value_name = "NAME|LOCATION")]
    registry: Option<String>,
    /// Check the grant and the version, say what would be uploaded, and write nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    packing: PackingFlags,
}

#[derive(Serialize)]
struct Report<'a> {
    #[serde(flatten)]
    release: ReleaseJson<'a>,
    new: bool,
    uploaded_bytes: u64,
    dry_run: bool,
}

impl Args {
    pub(crate) fn run(self, shell: &Shell) -> Result<()> {
        let destination = Destination::find(self.registry.as_deref())?;
        let channel = destination.channel()?;
        let scratch = tempfile::tempdir()?;
        let archive = match self.archive {
            Some(path) => {
                let archive = OpenArchive::open(&path, None)?;
                archive.verify_contents(shell)?;
                archive
            }
            None => {
                let path = scratch.path().join("release.kpkg");
                let signer =
                    self.packing.key.signer_at(shell, self.registry.as_deref(), !self.dry_run)?;
                self.packing.pack(shell, &Project::find()?, &signer, &path)?;
                OpenArchive::open(&path, None)?
            }
        };
        let published = match self.dry_run {
            true => rehearse(&channel, &archive)?,
            false => publish(shell, &channel, &archive)?,
        };
        let (release, location) = (&archive.release, &destination.location);
        match published.is_new {
            true => shell.status(
                if self.dry_run { "Would publish" } else { "Published" },
                format!(
                    "{} {} to {location} ({})",
                    release.name,
                    release.version,
                    size(published.written_bytes)
                ),
            ),
            false => shell.status(
                "Unchanged",
                format!("{location} has this very {} {} already", release.name, release.version),
            ),
        }
        shell.report(
            &Report {
                release: release.into(),
                new: published.is_new,
                uploaded_bytes: published.written_bytes,
                dry_run: self.dry_run,
            },
            String::new,
        )
    }
}
