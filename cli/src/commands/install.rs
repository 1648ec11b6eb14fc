use std::path::PathBuf;

use kpm_format::{Result, text};
use serde::Serialize;

use super::flags::{OfflineFlag, SoftwareFlag};
use super::json::{CodeCount, PackageJson, count_code, describe_code};
use crate::ops::install::{Installed, Options, Want, install};
use crate::ops::project::Project;
use crate::ops::spec::{Subject, is_package_folder};
use crate::shell::{Shell, columns, size};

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
    /// Install for this device and not for this machine's: a name from kpm.toml, a spelling such
    /// as sm_90@12.4, or a saved file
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
    pub(crate) fn run(self, shell: &Shell) -> Result<()> {
        let project =
            if self.packages.is_empty() { Project::find()? } else { Project::find_or_start()? };
        let run = |project| self.install(shell, project);
        let installed =
            if self.locked { project.read_only(shell, run) } else { project.change(shell, run) };
        report(shell, &installed?)
    }

    fn install(&self, shell: &Shell, mut project: Project) -> Result<Installed> {
        let (folders, others): (Vec<_>, Vec<_>) =
            self.packages.iter().partition(|typed| is_package_folder(typed));
        folders.into_iter().try_for_each(|folder| project.add_folder(folder))?;
        let add = others.into_iter().map(|typed| Subject::parse(typed)).collect::<Result<_>>()?;
        let options = Options {
            add,
            profiles: self.profiles.clone(),
            locked: self.locked,
            offline: self.offline.offline,
            software: self.software.software,
            compile: !self.no_compile,
        };
        install(shell, project, &options)
    }
}

fn report(
    shell: &Shell,
    Installed { resolution, wants, fetched_bytes, compiled }: &Installed,
) -> Result<()> {
    let (mut packages, mut rows) = (Vec::new(), Vec::new());
    for (name, release) in &resolution.releases {
        let title = format!("{name} {}", release.version);
        let mut profiles = Vec::new();
        for Want { profile, assignment, .. } in wants.iter().filter(|want| want.package == *name) {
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
        format!("{} fetched", size(*fetched_bytes))
    };
    shell.status("Installed", format!("{} ({fetched})", text::count(packages.len(), "package")));
    shell.report(&Report { packages, fetched_bytes: *fetched_bytes, compiled: *compiled }, || {
        columns(&rows)
    })
}
