use std::path::PathBuf;

use kpm_author::pack;
use kpm_author::pack::{Base, Options};
use kpm_format::Result;
use kpm_project::{Context, Project};
use serde::Serialize;

use super::flags::PackingFlags;
use super::json::ReleaseJson;
use crate::shell::Shell;

/// Inspect the package's files, and sign them into an archive
#[derive(clap::Args)]
pub(crate) struct Args {
    /// The archive to write [default: NS-NAME-VERSION.kpkg beside kpm.toml]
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
        let project = Project::find(cx)?;
        let output = self.output.map_or_else(|| pack::default_output(&project), Ok)?;
        let signer = self.packing.key.signer(cx)?;
        let name = &project.package()?.name;
        let base = self.base.map(|path| Base::of_archive(&path, name, &signer.publisher));
        let base = base.transpose()?;
        let options = Options { level: self.packing.level, base: base.as_ref() };
        let packed = pack::pack(cx, &project, &signer, options, &output)?;
        pack::show_packed(cx, &packed.release, packed.size);
        let report = Report {
            release: (&packed.release).into(),
            archive: output.display().to_string(),
            size: packed.size,
        };
        shell.print(&report, || report.archive.clone())
    }
}
