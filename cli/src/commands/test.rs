use std::collections::BTreeSet;
use std::path::PathBuf;

use kpm_format::api::Api;
use kpm_format::lockfile::Lockfile;
use kpm_format::manifest::Policy;
use kpm_format::release::TableId;
use kpm_format::{ErrorKind, text};
use kpm_runtime::internal::LocalDevice;
use kpm_signing::VerifiedRelease;
use serde_json::json;

use super::shared::{OfflineFlag, SoftwareFlag, parse_api};
use crate::error::{Error, Result};
use crate::ops::archive::OpenArchive;
use crate::ops::project::Project;
use crate::ops::sources::Sources;
use crate::ops::spec::Subject;
use crate::ops::test::{self, Outcome};
use crate::ops::variants::Plain;
use crate::ops::{devices, pack, probe};
use crate::shell::{Shell, columns};

/// Run a package's known-answer tests on each device in this machine
///
/// Each runs in a child process. A module with no test is only loaded. This runs the package's
/// code, so a dependency is tested only when you name it.
#[derive(clap::Args)]
pub(crate) struct Args {
    /// A package or an archive [default: the package in this folder]
    #[arg(value_name = "PKG|ARCHIVE")]
    subject: Option<PathBuf>,
    /// Run every variant that loads here, and not only the chosen one
    #[arg(long)]
    all_variants: bool,
    /// Use only the devices of this API
    #[arg(long = "api", value_name = "API", value_parser = parse_api, value_delimiter = ',')]
    apis: Vec<Api>,
    #[command(flatten)]
    software: SoftwareFlag,
    #[command(flatten)]
    offline: OfflineFlag,
}

type Plan = Vec<(&'static LocalDevice, Vec<TableId>)>;

impl Args {
    pub(crate) fn run(self, shell: &Shell) -> Result<()> {
        let scratch = tempfile::tempdir()?;
        let path = match self.subject.as_deref().map(Subject::parse).transpose()? {
            Some(Subject::Package(spec)) => {
                let project = Project::find()?;
                let sources = Sources::new(shell, &project, self.offline.offline)?;
                let (release, lock) = sources.find(&project, &spec)?;
                let plan = self.plan(shell, &release, lock.as_ref(), project.manifest.policy)?;
                let blobs =
                    release.blobs_for(plan.iter().flat_map(|(_, tables)| tables.iter().copied()));
                sources.fetch(
                    blobs
                        .into_iter()
                        .chain(release.tests.map(|index| &release.blobs[index]))
                        .map(|blob| (&release.name, blob)),
                )?;
                return run(shell, &release, &plan, &|blob| sources.plain(blob));
            }
            Some(Subject::Archive(path) | Subject::File(path)) => path,
            None => pack::draft(shell, &Project::find()?, scratch.path())?,
        };
        let archive = OpenArchive::open(&path, None)?;
        let plan = self.plan(shell, &archive.release, None, Policy::default())?;
        run(shell, &archive.release, &plan, &|blob| archive.plain(blob))
    }

    fn plan(
        &self,
        shell: &Shell,
        release: &VerifiedRelease,
        lock: Option<&Lockfile>,
        policy: Policy,
    ) -> Result<Plan> {
        let apis: BTreeSet<_> = release
            .apis()
            .into_iter()
            .filter(|api| self.apis.is_empty() || self.apis.contains(api))
            .collect();
        let tables_for = |device: &LocalDevice| -> Result<Vec<TableId>> {
            let loads = |requirement| kpm_resolver::check(requirement, &device.profile).is_ok();
            let loadable: Vec<_> = release
                .tables()
                .filter(|(_, table)| !table.requirement.code.is_file() && loads(&table.requirement))
                .map(|(id, _)| id)
                .collect();
            Ok(match lock {
                _ if self.all_variants && !loadable.is_empty() => loadable,
                Some(lock) => {
                    kpm_resolver::assign(
                        lock,
                        &lock.packages[&release.name],
                        release,
                        &device.profile,
                        None,
                        policy,
                    )?
                    .tables
                }
                None => kpm_resolver::plan(release, &device.profile, policy.into())?,
            })
        };
        let attempts =
            probe::devices(shell, &apis).into_iter().map(|device| (device, tables_for(device)));
        let (plan, mut refusals) =
            devices::sift(attempts, self.software.software || !self.apis.is_empty())?;
        if plan.is_empty() {
            let title = format!("`{}` {}", release.name, release.version);
            let asked = release.requirements().concat().into_iter().filter(|requirement| {
                requirement.code.api().is_some_and(|api| apis.contains(&api))
            });
            return Err(match (refusals.is_empty(), apis.is_empty()) {
                (false, _) => refusals.swap_remove(0),
                (_, true) => Error::new(format!("{title} has no such code to test"))
                    .with_kind(ErrorKind::NothingFits),
                (_, false) => {
                    devices::none_here(&title, asked).with_hint("`kpm device` shows what was found")
                }
            });
        }
        refusals.iter().for_each(|refusal| shell.warn(refusal));
        Ok(plan)
    }
}

fn run(shell: &Shell, release: &VerifiedRelease, plan: &Plan, plain: Plain) -> Result<()> {
    let by_device: Vec<_> = plan
        .iter()
        .map(|(device, tables)| test::run(shell, release, tables, plain, device))
        .collect::<Result<_>>()?;
    let outcomes: Vec<_> = by_device.iter().flatten().collect();
    let failed = outcomes.iter().filter(|outcome| !outcome.passed).count();
    let passed = outcomes.len() - failed;
    shell.report(&json!({ "results": outcomes, "passed": passed, "failed": failed }), || {
        format!(
            "{}{passed} passed, {failed} failed",
            by_device.iter().map(|outcomes| describe(outcomes)).collect::<String>()
        )
    })?;
    if failed > 0 {
        return Err(Error::new(format!(
            "{} of `{}` failed",
            text::count(failed, "test"),
            release.name
        )));
    }
    Ok(())
}

fn describe(outcomes: &[Outcome]) -> String {
    let Some(first) = outcomes.first() else { return String::new() };
    let row = |outcome: &Outcome| {
        let what = match &outcome.test {
            Some(test) if test == outcome.module.as_str() => test.clone(),
            Some(test) => format!("{}: {test}", outcome.module),
            None => format!("{} (no test, only loaded)", outcome.module),
        };
        [if outcome.passed { "  ok" } else { "  FAILED" }.into(), what, outcome.code.clone()]
    };
    let table = columns(&outcomes.iter().map(row).collect::<Vec<_>>());
    let lines = table.lines().zip(outcomes).map(|(line, outcome)| {
        let problem = outcome
            .problem
            .iter()
            .flat_map(|problem| problem.lines())
            .map(|line| format!("      {line}\n"));
        format!("{line}\n{}", problem.collect::<String>())
    });
    format!("{} ({})\n{}\n", first.device, first.profile, lines.collect::<String>())
}
