use std::collections::BTreeSet;
use std::path::PathBuf;

use indicatif::DecimalBytes;
use kpm_format::text::columns;
use kpm_format::{PackageName, Result, text};
use kpm_project::Context;
use kpm_project::install::{Installed, Options, Selection, install};
use kpm_project::libraries::Placed;
use kpm_resolver::builds;
use serde::Serialize;

use super::flags::{HostCodeFlag, OfflineFlag, PythonFlag, SoftwareFlag};
use super::json::{CodeCount, PackageJson, count_code, describe_code};
use crate::shell::Shell;

const MAX_NAMED: usize = 5;

/// Add packages to the project, and fetch the code that its devices need
///
/// The first install records its devices as the project's profiles, as does a later one with a
/// new --profile. kpm.lock pins the code that each one gets.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  kpm install acme/blas                         for this machine
  kpm install acme/blas@1.2 --profile h100@12.4 for another
  kpm install --locked                          exactly what kpm.lock pins, for every profile")]
pub(crate) struct Args {
    /// Packages, archives or packages' folders to add, or a bundle of libraries [default: install what kpm.toml lists]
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
    python: PythonFlag,
    #[command(flatten)]
    host_code: HostCodeFlag,
    #[command(flatten)]
    software: SoftwareFlag,
    #[command(flatten)]
    offline: OfflineFlag,
}

#[derive(Serialize)]
struct Report<'a> {
    packages: Vec<PackageJson<'a, ProfileJson<'a>>>,
    libraries: Vec<LibraryJson<'a>>,
    fetched_bytes: u64,
    /// Variants of IR that were compiled now, and not found in the cache.
    compiled: usize,
}

#[derive(Serialize)]
struct LibraryJson<'a> {
    name: &'a PackageName,
    #[serde(flatten)]
    placed: &'a Placed,
}

#[derive(Serialize)]
struct ProfileJson<'a> {
    profile: String,
    pinned_by: Option<&'a str>,
    code: Vec<CodeCount<'a>>,
}

impl Args {
    pub(crate) fn run(self, shell: &Shell, cx: &Context) -> Result<()> {
        let Self {
            packages: add,
            profiles,
            locked,
            no_compile,
            python,
            host_code,
            software,
            offline,
        } = self;
        let options = Options {
            add,
            profiles,
            locked,
            software: software.software,
            compile: !no_compile,
            python: python.python,
            allow_host_code: host_code.allow_host_code,
        };
        report(shell, &install(&offline.apply(cx), &options)?)
    }
}

fn report(
    shell: &Shell,
    Installed { resolution, selections, libraries, fetched_bytes, compiled }: &Installed,
) -> Result<()> {
    let (mut packages, mut rows) = (Vec::new(), Vec::new());
    for (name, release) in &resolution.releases {
        let title = format!("{name} {}", release.version);
        let mut profiles = Vec::new();
        for Selection { profile, assignment, .. } in
            selections.iter().filter(|selection| selection.package == *name)
        {
            let placed = libraries.iter().filter(|placed| placed.package == *name);
            let mut parts: BTreeSet<_> = placed.flat_map(|placed| placed.parts.clone()).collect();
            let own = builds::pin(release, profile, Default::default());
            parts.retain(|part| own.contains(part));
            let code = count_code(release, assignment.tables.iter().copied(), &parts);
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
    libraries.iter().for_each(|placed| describe(shell, placed));
    let libraries =
        libraries.iter().map(|placed| LibraryJson { name: &placed.package, placed }).collect();
    shell.print(
        &Report { packages, libraries, fetched_bytes: *fetched_bytes, compiled: *compiled },
        || columns(&rows),
    )
}

fn describe(shell: &Shell, Placed { package, build, path, missing, restored, .. }: &Placed) {
    if !restored.is_empty() {
        let files = restored.iter().map(|path| format!("`{path}`"));
        let files = text::abridge(files, restored.len(), MAX_NAMED);
        shell.warn(format!("restored files of `{package}` that had been changed: {files}"));
    }
    shell.status("Using", format!("{build} in {}", path.display()));
    if !missing.is_empty() {
        let quoted: Vec<_> = missing.iter().map(|requirement| format!("'{requirement}'")).collect();
        shell.warn(format!(
            "`{package}` needs Python packages that kpm does not install\nrun `pip install {}`, or the same with uv",
            quoted.join(" ")
        ));
    }
}
