use std::path::PathBuf;

use indicatif::DecimalBytes;
use kpm_author::publish::Publishing;
use kpm_format::Result;
use kpm_project::registry::NamedRegistry;
use kpm_project::{Context, Project};
use serde::Serialize;

use super::flags::{PackingFlags, RegistryFlag};
use super::json::ReleaseJson;
use crate::shell::Shell;

/// Put a release in a registry
#[derive(clap::Args)]
#[command(after_help = "Example: kpm publish --registry /srv/kernels")]
pub(crate) struct Args {
    /// The archive [default: pack the package in this folder, with its previous version as base]
    #[arg(conflicts_with_all = ["no_base", "level", "key", "signs_for"])]
    archive: Option<PathBuf>,
    #[command(flatten)]
    registry: RegistryFlag,
    /// Check the grant and the version, say what would be uploaded, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Compress everything again, and keep no frame of the previous version
    #[arg(long)]
    no_base: bool,
    #[command(flatten)]
    packing: PackingFlags,
}

#[derive(Serialize)]
struct Report<'a> {
    #[serde(flatten)]
    release: ReleaseJson<'a>,
    changed: bool,
    uploaded_bytes: u64,
    dry_run: bool,
}

impl Args {
    pub(crate) fn run(self, shell: &Shell, cx: &Context) -> Result<()> {
        let Self { archive, registry: flag, dry_run, no_base, packing } = self;
        let registry = NamedRegistry::find(cx, flag.typed())?;
        let publishing = Publishing::to(cx, &registry, dry_run)?;
        let (release, published) = match archive {
            Some(path) => publishing.archive(&path)?,
            None => {
                let project = Project::find(cx)?;
                let signer = packing.key.signer_at(cx, flag.typed(), !dry_run)?;
                let base = if no_base { None } else { publishing.base(&project, &signer)? };
                publishing.project(&project, &signer, packing.level, base)?
            }
        };
        let (changed, uploaded_bytes) = (published.is_new, published.written_bytes);
        let (title, location) =
            (format!("{} {}", release.name, release.version), &registry.location);
        if changed {
            let verb = if dry_run { "Would publish" } else { "Published" };
            shell.status(verb, format!("{title} to {location} ({})", DecimalBytes(uploaded_bytes)));
        } else {
            shell.status("Unchanged", format!("{location} has this exact {title} already"));
        }
        let report = Report { release: (&release).into(), changed, uploaded_bytes, dry_run };
        shell.print(&report, String::new)
    }
}
