use std::path::PathBuf;

use kpm_author::import::{Damage, ImportReport, import, triton};
use kpm_format::manifest::Package;
use kpm_format::text::columns;
use kpm_format::{PackageName, Result, text};
use kpm_project::Context;
use semver::Version;
use serde_json::json;

use crate::shell::Shell;

/// Make a package folder from the GPU code in libraries, programs or wheels
///
/// Finds every fat binary, offload bundle and embedded kernel, and writes each as an optional module
/// beside a kpm.toml. Run `kpm pack` in that folder next.
#[derive(clap::Args)]
#[command(
    after_help = "Example: kpm import libcurand.so.10 --name acme/rand --version 1.0.0 -o rand"
)]
pub(crate) struct Args {
    /// Shared or static libraries, programs, wheels, .conda, .deb, zip or tar files, or loose kernel
    /// files; or folders of Triton's output, such as ~/.triton/cache
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The package's name
    #[arg(long, value_name = "NS/NAME")]
    name: PackageName,
    /// The package's version, such as 1.2.0
    #[arg(long, value_parser = Package::parse_version)]
    version: Version,
    /// The folder to write, which must be new or empty
    #[arg(long, short, value_name = "DIR")]
    output: PathBuf,
    /// Also import the PTX of Triton's kernels
    #[arg(long)]
    ptx: bool,
}

impl Args {
    pub(crate) fn run(self, shell: &Shell, cx: &Context) -> Result<()> {
        let Self { files, name, version, output, ptx } = self;
        let compiled = triton::find(&files, cx)?;
        let imported = if compiled.is_empty() {
            import(&files, &name, &version, &output, cx)?
        } else {
            triton::import(compiled, ptx, &name, &version, &output, cx)?
        };
        shell.status("Imported", format!("{name} {version} into {}", output.display()));
        let damaged = imported.damaged.iter().map(|Damage { file, offset, problem }| {
            json!({ "file": file, "offset": offset, "problem": problem })
        });
        let report = json!({
            "name": name,
            "version": version,
            "path": output.display().to_string(),
            "container_count": imported.containers,
            "entries": imported.entries,
            "duplicate_container_count": imported.duplicates.containers,
            "duplicate_entry_count": imported.duplicates.entries,
            "module_count": imported.modules,
            "variant_count": imported.variants,
            "unread_variant_count": imported.carried_unread,
            "damaged": damaged.collect::<Vec<_>>(),
            "passed_over": imported.passed_over,
            "supports": imported.supports,
            "stubs": imported.stubs,
        });
        shell.print(&report, || describe(&imported))
    }
}

fn describe(imported: &ImportReport) -> String {
    let ImportReport { containers, duplicates, carried_unread, modules, variants, .. } = imported;
    let mut rows = Vec::new();
    let mut row = |shown: bool, label: &str, value: String| {
        rows.extend(shown.then(|| [label.to_owned(), value]));
    };
    let kinds = text::join(imported.entries.iter().map(|(kind, count)| format!("{count} {kind}")));
    row(true, "found", format!("{kinds} in {}", text::count(*containers, "container")));
    row(
        duplicates.containers > 0,
        "merged",
        format!(
            "{} in {}",
            text::count(duplicates.entries, "variant"),
            text::count(duplicates.containers, "duplicate container")
        ),
    );
    row(!imported.damaged.is_empty(), "left out", format!("{} damaged", imported.damaged.len()));
    let written = [text::count(*variants, "variant"), text::count(*modules, "module")];
    row(true, "wrote", written.join(" in "));
    row(*carried_unread > 0, "unread", format!("{carried_unread} of them, carried as they are"));
    row(!imported.supports.is_empty(), "supports", text::join(&imported.supports));
    let stubs = format!("{} (too few kernels to count)", text::join(&imported.stubs));
    row(!imported.stubs.is_empty(), "stubs", stubs);
    columns(&rows) + &imported.passed_over.to_string()
}
