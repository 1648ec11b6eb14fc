use std::path::PathBuf;

use kpm_format::text;
use serde::Serialize;

use super::shared::{KeyFlag, ReleaseJson};
use crate::error::Result;
use crate::ops::keys::Signer;
use crate::ops::pack::{self, Packed};
use crate::ops::project::Project;
use crate::shell::{Shell, size};

/// Inspect the package's files, and sign them into an archive
#[derive(clap::Args)]
pub(crate) struct Args {
    /// The archive to write [default: NS-NAME-VERSION.kpkg beside kpm.toml]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    packing: PackingFlags,
}

#[derive(clap::Args)]
pub(super) struct PackingFlags {
    /// The zstd level: 1 is fastest, 19 is smallest
    #[arg(long, default_value_t = pack::DEFAULT_LEVEL, value_parser = clap::value_parser!(i32).range(1..=22))]
    level: i32,
    #[command(flatten)]
    pub(super) key: KeyFlag,
}

impl PackingFlags {
    pub(super) fn pack(
        &self,
        shell: &Shell,
        project: &Project,
        signer: &Signer,
        output: &std::path::Path,
    ) -> Result<Packed> {
        let packed = pack::pack(shell, project, signer, self.level, output)?;
        let release = &packed.release;
        let modules = release.groups.iter().map(|group| group.modules).sum();
        let variants = release.groups.iter().map(|group| group.modules * group.tables.len()).sum();
        let contents = format!(
            "{}, {}, {}",
            text::count(modules, "module"),
            text::count(variants, "variant"),
            size(packed.size)
        );
        shell.status("Packed", format!("{} {} ({contents})", release.name, release.version));
        pack::show_coverage(shell, release);
        Ok(packed)
    }
}

#[derive(Serialize)]
struct Report<'a> {
    #[serde(flatten)]
    release: ReleaseJson<'a>,
    archive: String,
    size: u64,
}

impl Args {
    pub(crate) fn run(self, shell: &Shell) -> Result<()> {
        let project = Project::find()?;
        let output = self.output.map_or_else(|| pack::default_output(&project), Ok)?;
        let signer = self.packing.key.signer(shell)?;
        let packed = self.packing.pack(shell, &project, &signer, &output)?;
        let report = Report {
            release: (&packed.release).into(),
            archive: output.display().to_string(),
            size: packed.size,
        };
        shell.report(&report, || report.archive.clone())
    }
}
