use std::collections::BTreeSet;
use std::path::PathBuf;

use kpm_format::text::columns;
use kpm_format::{Result, text};
use kpm_project::analyze::explain::{Explanation, Verdict, choose_devices, explain, groups};
use kpm_project::analyze::listing::{Depth, ListedModule, Listing};
use kpm_project::devices::Requested;
use kpm_project::{Context, Project, devices};
use serde::Serialize;

use super::flags::OfflineFlag;
use super::json::VariantJson;
use crate::shell::Shell;

const MAX_NAMES: usize = 3;

/// Show which variant a device gets, and why each other one lost
#[derive(clap::Args)]
#[command(
    after_help = "Example: kpm explain gemm.*.cubin gemm.ptx --profile h100@12.4 --profile rtx5090"
)]
pub(crate) struct Args {
    /// Files that are the variants of one module; or libraries, wheels and folders; or one archive;
    /// or one package
    #[arg(required = true, value_name = "FILE...|ARCHIVE|PKG")]
    subject: Vec<PathBuf>,
    /// The device: a name from kpm.toml, a profile such as sm_90@12.4, or a saved file [default:
    /// this machine's]
    #[arg(long = "profile", short, value_name = "P")]
    profiles: Vec<String>,
    /// Show only this module
    #[arg(long, short)]
    module: Option<String>,
    #[command(flatten)]
    offline: OfflineFlag,
}

#[derive(Serialize)]
struct Report<'a> {
    profiles: Vec<ProfileJson<'a>>,
}

#[derive(Serialize)]
struct ProfileJson<'a> {
    profile: String,
    covered: bool,
    pinned_by: Option<&'a str>,
    modules: Vec<ModuleJson<'a>>,
}

#[derive(Serialize)]
struct ModuleJson<'a> {
    module: &'a str,
    chosen: Option<VariantJson<'a>>,
    rejected: Vec<RejectedJson<'a>>,
}

#[derive(Serialize)]
struct RejectedJson<'a> {
    #[serde(flatten)]
    variant: VariantJson<'a>,
    reason: &'a str,
    reason_code: &'a str,
    loads: bool,
}

impl Args {
    pub(crate) fn run(self, shell: &Shell, cx: &Context) -> Result<()> {
        let cx = &self.offline.apply(cx);
        let project = Project::try_find(cx)?;
        let requested = Requested::parse_all(cx, &self.profiles, project.as_ref())?;
        let mut listing = Listing::for_profiles(cx, &self.subject, &requested, Depth::Variants)?;
        let policy = project.map(|project| project.manifest.policy).unwrap_or_default();
        let devices = choose_devices(cx, &listing, &requested);
        let explanations: Vec<_> =
            devices.iter().map(|device| explain(&listing, device, policy)).collect();
        let no_device = devices.is_empty().then(|| {
            devices::none_here(cx, &listing.title(), groups(&listing).into_values().flatten())
        });
        if let Some(name) = &self.module {
            listing.keep_only(name)?;
        }

        let report = Report {
            profiles: explanations.iter().map(|explanation| json(&listing, explanation)).collect(),
        };
        shell.print(&report, || {
            explanations
                .iter()
                .map(|explanation| describe(&listing, explanation))
                .collect::<Vec<_>>()
                .join("\n")
        })?;
        let mut no_matches: Vec<_> = explanations
            .into_iter()
            .filter_map(|explanation| explanation.no_match)
            .chain(no_device)
            .collect();
        // One local device with no match is not a failure if another is covered.
        if requested.is_empty() && no_matches.len() < devices.len() {
            no_matches.iter().for_each(|no_match| shell.warn(no_match));
            return Ok(());
        }
        let last = no_matches.pop();
        no_matches.iter().for_each(|no_match| shell.error(no_match));
        last.map_or(Ok(()), Err)
    }
}

fn json<'a>(listing: &'a Listing, explanation: &'a Explanation) -> ProfileJson<'a> {
    let module_json = |module: &'a ListedModule| {
        let Verdict { chosen, rejected } = &explanation.verdicts[&module.group];
        let rejected = rejected.iter().map(|loser| RejectedJson {
            variant: (&module.variants[loser.variant]).into(),
            reason: &loser.reason,
            reason_code: loser.code,
            loads: loser.loads,
        });
        ModuleJson {
            module: &module.name,
            chosen: chosen.as_ref().map(|(variant, _)| (&module.variants[*variant]).into()),
            rejected: rejected.collect(),
        }
    };
    ProfileJson {
        profile: explanation.profile.to_string(),
        covered: explanation.no_match.is_none(),
        pinned_by: explanation.pinned_by.as_deref(),
        modules: listing.modules.iter().map(module_json).collect(),
    }
}

/// One block for each group, since its modules share a verdict.
fn describe(listing: &Listing, explanation: &Explanation) -> String {
    let pin = explanation
        .pinned_by
        .as_ref()
        .map_or(String::new(), |name| format!(", pinned by profile `{name}`"));
    let mut text = format!("{}{pin}\n", explanation.profile);
    for (group, Verdict { chosen, rejected }) in &explanation.verdicts {
        let modules: Vec<_> =
            listing.modules.iter().filter(|module| module.group == *group).collect();
        let Some(first) = modules.first().filter(|module| {
            !module.variants.iter().any(|variant| variant.requirement.code.is_file())
        }) else {
            continue;
        };
        let requirement = |variant: usize| &first.variants[variant].requirement;
        let row = |mark: &str, variant: usize, why: &String| {
            [format!("    {mark}"), requirement(variant).to_string(), why.clone()]
        };
        let is_foreign = |variant: usize| {
            requirement(variant).code.api().is_some_and(|api| api != explanation.profile.api())
        };
        let (foreign, own): (Vec<_>, Vec<_>) =
            rejected.iter().partition(|loser| is_foreign(loser.variant));

        let mut rows: Vec<_> =
            chosen.iter().map(|(variant, why)| row("chosen", *variant, why)).collect();
        rows.extend(own.iter().map(|loser| {
            row(if loser.loads { "loads" } else { "no" }, loser.variant, &loser.reason)
        }));
        if !foreign.is_empty() {
            let apis: BTreeSet<_> =
                foreign.iter().filter_map(|loser| requirement(loser.variant).code.api()).collect();
            rows.push([
                "    no".into(),
                text::count(foreign.len(), "variant"),
                format!("built for {}", text::join(apis)),
            ]);
        }
        let names = modules.iter().map(|module| &module.name);
        text +=
            &format!("  {}\n{}", text::abridge(names, modules.len(), MAX_NAMES), columns(&rows));
    }
    text
}
