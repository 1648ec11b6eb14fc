use std::path::PathBuf;

use kpm_author::freeze::{Added, Frozen, Options, freeze};
use kpm_format::manifest::Concern;
use kpm_format::text::columns;
use kpm_format::{PackageName, Result, text};
use kpm_project::{Context, Project};
use serde::Serialize;
use serde_json::json;

use super::flags::{KeyFlag, OfflineFlag};
use super::json::{CodeJson, ReleaseJson};
use crate::shell::Shell;

/// Compile IR fallbacks once, into signed binaries that kpm.lock pins
///
/// The binaries go into a supplement: an archive in the project that kpm.toml lists. PTX needs
/// ptxas and bitcode needs clang, and neither needs a GPU. SPIR-V needs the OpenCL device itself.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  kpm freeze                                    every fallback of the project's profiles
  kpm freeze acme/blas --profile sm_120@12.9    one package, for one device")]
pub(crate) struct Args {
    /// Packages of the project [default: all]
    #[arg(value_name = "PKG")]
    packages: Vec<PackageName>,
    /// Freeze for this device, and add it to the project if it is new [default: every profile]
    #[arg(long = "profile", short, value_name = "P")]
    profiles: Vec<String>,
    /// The ptxas, tileiras or clang to use [default: the first suitable one on this machine]
    #[arg(long, value_name = "PATH")]
    compiler: Option<PathBuf>,
    /// The supplement's name, to publish it under [default: frozen/NS-NAME]
    #[arg(long, value_name = "NS/NAME")]
    name: Option<PackageName>,
    /// Allow these audit findings in the binaries, such as `paths` or `debug-info`
    #[arg(long, value_name = "CONCERN", value_delimiter = ',', value_parser = concern)]
    allow: Vec<Concern>,
    #[command(flatten)]
    key: KeyFlag,
    #[command(flatten)]
    offline: OfflineFlag,
}

#[derive(Serialize)]
struct SupplementJson<'a> {
    #[serde(flatten)]
    release: ReleaseJson<'a>,
    archive: &'a str,
    #[serde(rename = "base")]
    original: ReleaseJson<'a>,
    frozen: Vec<serde_json::Value>,
}

impl Args {
    pub(crate) fn run(self, shell: &Shell, cx: &Context) -> Result<()> {
        let Self { packages, profiles, compiler, name, allow, key, offline } = self;
        let (cx, options) =
            (&offline.apply(cx), Options { packages, profiles, compiler, name, allow });
        let written = Project::find(cx)?
            .change(cx, |project| freeze(cx, project, &options, || key.signer(cx)))?;
        if written.is_empty() {
            shell.note("nothing to freeze: none of these pins is IR");
        }
        let (mut supplements, mut rows) = (Vec::new(), Vec::new());
        for Frozen { release, original, archive, added } in &written {
            let title = format!("{} {}", original.name, original.version);
            let into = format!("{} {}", release.name, release.version);
            shell.status("Froze", format!("{title} into {into}; commit `{archive}`"));
            rows.extend(added.iter().map(|Added { profile, from, to, modules, compiler }| {
                let change = format!("{from} -> {to} for {}", text::count(*modules, "module"));
                [title.clone(), profile.clone(), change, compiler.clone()]
            }));
            let frozen = added.iter().map(added_json).collect();
            let (release, original) = (release.into(), original.into());
            supplements.push(SupplementJson { release, archive, original, frozen });
        }
        shell.print(&json!({ "supplements": supplements }), || columns(&rows))
    }
}

fn concern(typed: &str) -> Result<Concern, serde_json::Error> {
    serde_json::from_value(typed.into())
}

fn added_json(Added { profile, from, to, modules, compiler }: &Added) -> serde_json::Value {
    json!({
        "profile": profile,
        "from": CodeJson::from(from),
        "to": CodeJson::from(to),
        "module_count": modules,
        "compiler": compiler,
    })
}
