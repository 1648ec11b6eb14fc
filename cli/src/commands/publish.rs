use std::cell::LazyCell;
use std::path::PathBuf;

use indicatif::DecimalBytes;
use kpm_author::publish::Publishing;
use kpm_format::{Error, Result};
use kpm_project::Context;
use kpm_project::registry::NamedRegistry;
use serde::Serialize;

use super::flags::{PackingFlags, RegistryFlag};
use super::json::ReleaseJson;
use super::library_flags::LibraryFlags;
use crate::shell::Shell;

/// Put a release in a registry
#[derive(clap::Args)]
#[command(after_help = "Example: kpm publish dist/*.whl --registry /srv/kernels")]
pub(crate) struct Args {
    /// An archive, or the builds of a whole library [default: the package in this folder]
    #[arg(value_name = "ARCHIVE|WHEEL|DIR")]
    paths: Vec<PathBuf>,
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
    #[command(flatten)]
    library: LibraryFlags,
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
        let Self { paths, registry: flag, dry_run, no_base, packing, library } = self;
        let is_build = |path: &PathBuf| {
            path.is_dir() || path.extension().is_some_and(|it| it.eq_ignore_ascii_case("whl"))
        };
        let archive = paths.first().filter(|only| paths.len() == 1 && !is_build(only)).cloned();
        if archive.is_some() && (no_base || packing.are_given() || library.are_given()) {
            return Err(Error::usage(
                "an archive is already packed and signed, so it cannot be used with flags for that",
            ));
        }
        let registry = NamedRegistry::find(cx, flag.typed())?;
        let publishing = Publishing::to(cx, &registry, dry_run)?;
        let (release, published) = match archive {
            Some(path) => publishing.archive(&path)?,
            None => {
                let signer = LazyCell::new(|| packing.key.signer_at(cx, flag.typed(), !dry_run));
                let signer = || signer.as_ref().map_err(Error::clone);
                let subject = library.subject(cx, paths, || publishing.namespace_of(signer()?))?;
                let base = if no_base { None } else { publishing.base(&subject, signer()?)? };
                publishing.package(&subject, signer()?, packing.level, base)?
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
