use std::num::NonZeroUsize;

use kpm_author::build;
use kpm_author::build::Options;
use kpm_format::{Error, Result, TargetList};
use kpm_project::{Context, Project};
use serde_json::json;

use crate::shell::Shell;

/// Compile the package's sources for each of its targets
///
/// Only what has changed is compiled again. `pack`, `publish` and `test` do this first.
#[derive(clap::Args)]
pub(crate) struct Args {
    /// Build these instead of the manifest's: `sm_90`, `8.0;8.6+PTX`, `gfx942`, `native`
    #[arg(long = "target", value_name = "TARGETS")]
    targets: Vec<String>,
    /// How many compilers run at once [default: one for each core]
    #[arg(long, short, value_name = "N")]
    jobs: Option<NonZeroUsize>,
}

impl Args {
    pub(crate) fn run(self, shell: &Shell, cx: &Context) -> Result<()> {
        let targets: TargetList = self.targets.join(";").parse()?;
        if targets.is_empty() && !self.targets.is_empty() {
            return Err(Error::usage("`--target` names no target"));
        }
        let options = Options {
            targets: Some(targets).filter(|targets| !targets.is_empty()),
            jobs: self.jobs.map(NonZeroUsize::get),
            is_draft: false,
        };
        let project = Project::find(cx)?;
        project.package()?;
        let built = build::build(cx, &project, &options)?;
        let compiled = built.outputs.iter().filter(|output| output.compiled).count();
        if built.outputs.is_empty() {
            shell.note("there is nothing to build: no module has a `source` for these targets");
        } else if compiled == 0 {
            shell.status("Fresh", built.summary());
        }
        shell.print(&json!({ "compiled": compiled, "outputs": built.outputs }), String::new)
    }
}
