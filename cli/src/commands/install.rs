use std::path::PathBuf;

use indicatif::DecimalBytes;
use kpm_format::text::columns;
use kpm_format::{Result, text};
use kpm_project::Context;
use kpm_project::install::{Installed, Options, Selection, install};
use serde::Serialize;

use super::flags::{OfflineFlag, SoftwareFlag};
use super::json::{CodeCount, PackageJson, count_code, describe_code};
use crate::shell::Shell;

/// Add packages to the project, and fetch the code that its devices need
///
/// The first install records its devices as the project's profiles, and kpm.lock pins the code
/// that each one gets.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  kpm install acme/blas                         for this machine
  kpm install acme/blas@1.2 --profile h100@12.4 for another
  kpm install --locked                          exactly what kpm.lock pins, for every profile")]
pub(crate) struct Args {
    /// Packages, archives or packages' folders to add [default: install what kpm.toml lists]
    #[arg(value_name = "PKG[@REQ]|ARCHIVE|DIR")]
    packages: Vec<PathBuf>,
    /// Install for this device instead of this machine's: a name from kpm.toml, a profile such as
    /// sm_90@12.4, or a saved file
    #[arg(long = "profile", short, value_name = "P")]
    profiles: Vec<String>,
    /// Fail rather than change kpm.lock
    #[arg(long, conflicts_with = "packages")]
    locked: bool,
    /// Leave IR uncompiled, for the application's driver to compile
    #[arg(long)]
    no_compile: bool,
    #[command(flatten)]
    software: SoftwareFlag,
    #[command(flatten)]
    offline: OfflineFlag,
}

#[derive(Serialize)]
struct Report<'a> {
    packages: Vec<PackageJson<'a, ProfileJson<'a>>>,
    fetched_bytes: u64,
    /// Variants of IR that were compiled now, and not found in the cache.
    compiled: usize,
}

#[derive(Serialize)]
struct ProfileJson<'a> {
    profile: String,
    pinned_by: Option<&'a str>,
    code: Vec<CodeCount<'a>>,
}

impl Args {
    pub(crate) fn run(self, shell: &Shell, cx: &Context) -> Result<()> {
        let Self { packages: add, profiles, locked, no_compile, software, offline } = self;
        let options =
            Options { add, profiles, locked, software: software.software, compile: !no_compile };
        report(shell, &install(&offline.apply(cx), &options)?)
    }
}

fn report(
    shell: &Shell,
    Installed { resolution, selections, fetched_bytes, compiled }: &Installed,
) -> Result<()> {
    let (mut packages, mut rows) = (Vec::new(), Vec::new());
    for (name, release) in &resolution.releases {
        let title = format!("{name} {}", release.version);
        let mut profiles = Vec::new();
        for Selection { profile, assignment, .. } in
            selections.iter().filter(|selection| selection.package == *name)
        {
            let code = count_code(release, assignment.tables.iter().copied());
            rows.push([title.clone(), profile.to_string(), describe_code(&code)]);
            profiles.push(ProfileJson {
                profile: profile.to_string(),
                pinned_by: assignment.pinned_by.as_deref(),
                code,
            });
        }
        rows.extend(profiles.is_empty().then(|| [title, String::new(), String::new()]));
        packages.push(PackageJson { release: release.into(), profiles });
    }
    let fetched = if *fetched_bytes == 0 {
        "nothing to fetch".into()
    } else {
        format!("{} fetched", DecimalBytes(*fetched_bytes))
    };
    shell.status("Installed", format!("{} ({fetched})", text::count(packages.len(), "package")));
    shell.print(&Report { packages, fetched_bytes: *fetched_bytes, compiled: *compiled }, || {
        columns(&rows)
    })
}
