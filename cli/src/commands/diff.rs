use std::path::PathBuf;

use kpm_format::{Error, Result, text};
use kpm_project::Context;
use kpm_project::analyze::diff;
use kpm_project::analyze::diff::{Aspect, TargetDiff};
use kpm_project::analyze::listing::{Depth, Listing};
use serde::Serialize;

use super::flags::OfflineFlag;
use super::json::ReleaseJson;
use crate::shell::Shell;

/// Compare two releases, libraries or kernel files, for each target and kernel
#[derive(clap::Args)]
#[command(after_help = "Example: kpm diff acme/blas@1.2.0 blas.kpkg --fail-on registers,targets")]
pub(crate) struct Args {
    /// The old side: an archive, PKG@VERSION, a kernel file, a library, a wheel or a folder. PKG
    /// alone is the locked version
    old: PathBuf,
    /// The new side, in the same forms
    new: PathBuf,
    /// Exit 1 on any of these regressions, separated by commas
    #[arg(long, value_name = "LIST", value_delimiter = ',', ignore_case = true)]
    fail_on: Vec<Aspect>,
    #[command(flatten)]
    offline: OfflineFlag,
}

#[derive(Serialize)]
struct Report<'a> {
    old: Option<ReleaseJson<'a>>,
    new: Option<ReleaseJson<'a>>,
    targets: &'a [TargetDiff],
}

impl Args {
    pub(crate) fn run(self, shell: &Shell, cx: &Context) -> Result<()> {
        let cx = &self.offline.apply(cx);
        let read = |typed: &PathBuf| {
            let subject = std::slice::from_ref(typed);
            Listing::of_arguments(cx, subject, Depth::Kernels).map(Listing::into_published)
        };
        let (mut old, new) = (read(&self.old)?, read(&self.new)?);
        match (&old.release, &new.release) {
            (Some(_), Some(_)) => {}
            // Two files are two builds of one module or library, whatever they are called.
            (None, None) if old.survey.is_some() == new.survey.is_some() => old.name_like(&new),
            _ if old.is_of_libraries() && new.is_of_libraries() => {}
            (None, None) => {
                return Err(Error::usage("a library can be compared only with another"));
            }
            _ => {
                return Err(Error::usage("a kernel file can be compared only with another")
                    .with_hint("`kpm export` writes a package's code as files"));
            }
        }
        let (was, is) = (old.release.clone(), new.release.clone());
        let targets = diff::by_target(&old.into_variants(), &new.into_variants());
        let report = Report {
            old: was.as_ref().map(ReleaseJson::from),
            new: is.as_ref().map(ReleaseJson::from),
            targets: &targets,
        };
        shell.print(&report, || {
            let heading = was.iter().zip(&is).map(|(was, is)| {
                format!("{} {} -> {} {}\n", was.name, was.version, is.name, is.version)
            });
            heading.chain(targets.iter().map(TargetDiff::describe)).collect()
        })?;
        match &diff::failures(&targets, &self.fail_on)[..] {
            [] => Ok(()),
            failures => Err(Error::new(format!("`--fail-on` matched: {}", text::join(failures)))
                .with_hint("`--json` lists every change")),
        }
    }
}
