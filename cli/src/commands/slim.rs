use std::collections::BTreeSet;
use std::path::PathBuf;

use indicatif::DecimalBytes;
use kpm_format::text::columns;
use kpm_format::{Result, text};
use kpm_project::devices::Requested;
use kpm_project::slim::{Options, Outcome, Slimmed, slim};
use kpm_project::{Context, Project};
use serde_json::json;

use crate::shell::Shell;

/// Keep only the GPU code that some GPUs can load, in a library, a wheel or an environment
#[derive(clap::Args)]
#[command(after_help = "Example: kpm slim .venv --profile h100@12.4")]
pub(crate) struct Args {
    /// A library, a program or a wheel; or a folder, which is slimmed in place
    path: PathBuf,
    /// A GPU to keep code for: a profile such as h100@12.4, a name from kpm.toml, a device such as
    /// cuda:0, or a fleet as CSV
    #[arg(long = "profile", short, value_name = "P", required = true)]
    profiles: Vec<String>,
    /// The slim file to write, or the folder for a slim wheel
    #[arg(long, short, value_name = "OUT")]
    output: Option<PathBuf>,
    /// Say what would be saved, and write nothing
    #[arg(long)]
    dry_run: bool,
}

impl Args {
    pub(crate) fn run(self, shell: &Shell, cx: &Context) -> Result<()> {
        let requested = Requested::parse_all(cx, &self.profiles, Project::try_find(cx)?.as_ref())?;
        let options = Options {
            requested: &requested,
            output: self.output.as_deref(),
            dry_run: self.dry_run,
        };
        let Slimmed { libraries, output } = slim(cx, &self.path, &options)?;
        let removed: u64 = libraries.iter().map(|library| library.removed_bytes).sum();
        let place = output.as_ref().unwrap_or(&self.path).display();
        let verb = if self.dry_run { "Would slim" } else { "Slimmed" };
        let size = |path: &PathBuf| Some(DecimalBytes(path.metadata().ok()?.len()));
        let saving = match size(&self.path).zip(output.as_ref().and_then(size)) {
            // Only a wheel's own size changes.
            Some((old, new)) if new.0 < old.0 => format!("from {old} to {new}"),
            _ => format!("{} of GPU code less", DecimalBytes(removed)),
        };
        shell.status(verb, format!("{place} ({saving})"));
        let library = |Outcome { path, distribution, removed_bytes, left_whole }: &Outcome| {
            let distribution = distribution.as_ref().map(|it| &it.name);
            json!({ "path": path, "distribution": distribution, "removed_bytes": removed_bytes, "left_whole": left_whole })
        };
        let report = json!({
            "output": output.as_ref().map(|path| path.display().to_string()),
            "removed_bytes": removed,
            "libraries": libraries.iter().map(library).collect::<Vec<_>>(),
        });
        shell.print(&report, || describe(&libraries))
    }
}

/// A line for each distribution, and for each library that has none.
fn describe(libraries: &[Outcome]) -> String {
    let together =
        |a: &Outcome, b: &Outcome| a.distribution.is_some() && a.distribution == b.distribution;
    let row = |libraries: &[Outcome]| {
        let Outcome { path, distribution, .. } = &libraries[0];
        let changed = libraries.iter().filter(|it| it.removed_bytes > 0).count();
        let removed = DecimalBytes(libraries.iter().map(|it| it.removed_bytes).sum());
        let reasons: BTreeSet<_> = libraries.iter().filter_map(|it| it.left_whole).collect();
        let saved =
            (changed > 0).then(|| format!("{removed} less, in {}", text::count(changed, "file")));
        let left = (!reasons.is_empty()).then(|| {
            let whole = libraries.iter().filter(|it| it.left_whole.is_some()).count();
            format!("{} left whole: {}", text::count(whole, "file"), text::join(&reasons))
        });
        let said: Vec<_> = saved.into_iter().chain(left).collect();
        let said = if said.is_empty() { "nothing to remove".into() } else { said.join("; ") };
        [distribution.as_ref().map_or(path.clone(), ToString::to_string), said]
    };
    columns(&libraries.chunk_by(together).map(row).collect::<Vec<_>>())
}
