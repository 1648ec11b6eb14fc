use std::path::PathBuf;

use kpm_format::{Digest, Result, text};
use kpm_project::Context;
use kpm_project::archive::OpenArchive;
use serde::Serialize;

use super::json::ReleaseJson;
use crate::shell::Shell;

/// Check an archive's signature and every byte in it
#[derive(clap::Args)]
pub(crate) struct Args {
    /// The .kpkg file
    archive: PathBuf,
    /// The publisher that must have signed it
    #[arg(long, value_name = "ID")]
    publisher: Option<Digest>,
}

#[derive(Serialize)]
struct Report<'a> {
    #[serde(flatten)]
    release: ReleaseJson<'a>,
    variant_count: usize,
}

impl Args {
    pub(crate) fn run(self, shell: &Shell, cx: &Context) -> Result<()> {
        let archive = OpenArchive::open(&self.archive, self.publisher)?;
        let (variants, release) = (archive.verify_contents(cx)?, &archive.release);
        archive.verify_builds(cx)?;
        shell.print(&Report { release: release.into(), variant_count: variants }, || {
            let intact = format!(
                "{} {} is intact ({})",
                release.name,
                release.version,
                text::count(variants, "variant")
            );
            format!("{intact}\npublisher  {}\nrelease    {}", release.publisher, release.digest())
        })?;
        if self.publisher.is_none() {
            shell.note("anyone can sign an archive; give `--publisher` the ID that you expect");
        }
        Ok(())
    }
}
