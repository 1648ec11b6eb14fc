//! `kpm test`: which of a release's code runs on which of this machine's devices.

use std::collections::BTreeSet;

use kpm_format::api::Api;
use kpm_format::lockfile::Lockfile;
use kpm_format::manifest::Policy;
use kpm_format::release::TableId;
use kpm_format::{Error, ErrorKind, PackageName, Result};
use kpm_project::archive::OpenArchive;
use kpm_project::install::release_for;
use kpm_project::sources::Sources;
use kpm_project::spec::Subject;
use kpm_project::variants::Plain;
use kpm_project::{Context, Project, devices};
use kpm_runtime::internal::LocalDevice;
use kpm_signing::VerifiedRelease;
use kpm_store::atomic::Temporary;

use crate::pack;

mod run;

pub use run::Outcome;

pub struct Options {
    pub all_variants: bool,
    /// Empty means all.
    pub apis: Vec<Api>,
    pub software: bool,
}

pub struct Tested {
    pub package: PackageName,
    pub by_device: Vec<(LocalDevice, Vec<Outcome>)>,
}

type Plan<'a> = Vec<(&'a LocalDevice, Vec<TableId>)>;

/// With no `subject`, it tests the package in the current folder.
pub fn test(cx: &Context, subject: Option<Subject>, options: &Options) -> Result<Tested> {
    let scratch = Temporary::folder()?;
    let path = match subject {
        Some(Subject::Package(spec)) => {
            let mut project = Project::find(cx)?;
            let sources = Sources::new(cx, &project)?;
            let (release, lock) = release_for(&sources, &mut project, &spec, &[])?;
            let plan = plan(cx, &release, lock.as_ref(), project.manifest.policy, options)?;
            let mut blobs = release.blobs_for(plan.iter().flat_map(|(_, tables)| tables.clone()));
            blobs.extend(release.tests.map(|index| &release.blobs[index]));
            sources.fetch(blobs.into_iter().map(|blob| (&release.name, blob)))?;
            return carry_out(cx, &release, plan, &|blob| sources.plain(blob));
        }
        Some(Subject::Archive(path) | Subject::File(path)) => path,
        None => pack::draft(cx, &Project::find(cx)?, scratch.path())?,
    };
    let archive = OpenArchive::open(&path, None)?;
    let plan = plan(cx, &archive.release, None, Policy::default(), options)?;
    carry_out(cx, &archive.release, plan, &|blob| archive.plain(blob))
}

fn carry_out(cx: &Context, release: &VerifiedRelease, plan: Plan, plain: Plain) -> Result<Tested> {
    let mut by_device = Vec::new();
    for (device, tables) in plan {
        by_device.push((device.clone(), run::run(cx, release, &tables, plain, device)?));
    }
    Ok(Tested { package: release.name.clone(), by_device })
}

fn plan<'a>(
    cx: &'a Context,
    release: &VerifiedRelease,
    lock: Option<&Lockfile>,
    policy: Policy,
    options: &Options,
) -> Result<Plan<'a>> {
    if release.has_builds() {
        return Err(Error::new(format!(
            "{} is a whole library, which has no tests of kpm's",
            release.title()
        ))
        .with_hint("install it, and run its own"));
    }
    let apis: BTreeSet<_> = release
        .apis()
        .into_iter()
        .filter(|api| options.apis.is_empty() || options.apis.contains(api))
        .collect();
    let tables_for = |device: &LocalDevice| -> Result<Vec<TableId>> {
        let loads = |requirement| kpm_resolver::check(requirement, &device.profile).is_ok();
        let loadable: Vec<_> = release
            .tables()
            .filter(|(_, table)| !table.requirement.code.is_file() && loads(&table.requirement))
            .map(|(id, _)| id)
            .collect();
        Ok(match lock {
            _ if options.all_variants && !loadable.is_empty() => loadable,
            Some(lock) => {
                let (locked, profile) = (&lock.packages[&release.name], &device.profile);
                kpm_resolver::assign(lock, locked, release, profile, None, policy)?.tables
            }
            None => kpm_resolver::plan(release, &device.profile, policy.into())?,
        })
    };
    let attempts = cx.machine.devices(&apis).into_iter().map(|device| (device, tables_for(device)));
    let (plan, mut refusals) =
        devices::partition_covered(attempts, options.software || !options.apis.is_empty())?;
    if plan.is_empty() {
        let title = format!("`{}` {}", release.name, release.version);
        let asked =
            release.requirements().concat().into_iter().filter(|requirement| {
                requirement.code.api().is_some_and(|api| apis.contains(&api))
            });
        return Err(match (refusals.is_empty(), apis.is_empty()) {
            (false, _) => refusals.swap_remove(0),
            (_, true) => Error::new(format!("{title} has no such code to test"))
                .with_kind(ErrorKind::NothingFits),
            (_, false) => {
                devices::none_here(cx, &title, asked).with_hint("`kpm device` shows what was found")
            }
        });
    }
    refusals.iter().for_each(|refusal| cx.warn(refusal));
    Ok(plan)
}
