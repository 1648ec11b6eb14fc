use std::path::PathBuf;

use kpm_author::pack;
use kpm_author::pack::{Base, Options};
use kpm_format::Result;
use kpm_project::Context;
use serde::Serialize;

use super::flags::PackingFlags;
use super::json::ReleaseJson;
use super::library_flags::LibraryFlags;
use crate::shell::Shell;

/// Inspect a package's files, wheels or folders, and sign them into an archive
#[derive(clap::Args)]
#[command(after_help = "Example: kpm pack dist/*.whl --name acme/ops")]
pub(crate) struct Args {
    /// The builds of a whole library [default: the package in this folder]
    #[arg(value_name = "WHEEL|DIR")]
    builds: Vec<PathBuf>,
    /// The archive to write [default: NS-NAME-VERSION.kpkg]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// An earlier archive of this package, whose frames are kept so that upgrades are small
    #[arg(long, value_name = "ARCHIVE")]
    base: Option<PathBuf>,
    /// Reuse no frames of an earlier release, which is the default
    #[arg(long, overrides_with = "base")]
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
    archive: String,
    size: u64,
}

impl Args {
    pub(crate) fn run(self, shell: &Shell, cx: &Context) -> Result<()> {
        let subject = self.library.subject(cx, self.builds, || Ok(None))?;
        let output = self.output.map_or_else(|| subject.default_output(), Ok)?;
        let signer = self.packing.key.signer(cx)?;
        let (name, _) = subject.identity()?;
        let base = self.base.map(|path| Base::of_archive(&path, name, &signer.publisher));
        let base = base.transpose()?;
        let options = Options { level: self.packing.level, base: base.as_ref() };
        let packed = pack::pack(cx, &subject, &signer, options, &output)?;
        pack::show_packed(cx, &packed.release, packed.size);
        let report = Report {
            release: (&packed.release).into(),
            archive: output.display().to_string(),
            size: packed.size,
        };
        shell.print(&report, || report.archive.clone())
    }
}
