use std::path::PathBuf;

use kpm_author::test::{Options, Outcome, Tested, test};
use kpm_format::api::Api;
use kpm_format::text::columns;
use kpm_format::{Error, ModuleName, Result, text};
use kpm_project::Context;
use kpm_project::spec::Subject;
use kpm_runtime::internal::LocalDevice;
use serde::Serialize;

use super::flags::{OfflineFlag, SoftwareFlag, parse_api};
use super::json::CodeJson;
use crate::shell::Shell;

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

#[derive(Serialize)]
struct Report<'a> {
    results: Vec<ResultJson<'a>>,
    passed: usize,
    failed: usize,
}

#[derive(Serialize)]
struct ResultJson<'a> {
    device: &'a str,
    api: Api,
    profile: String,
    module: &'a ModuleName,
    test: Option<&'a str>,
    #[serde(flatten)]
    code: CodeJson<'a>,
    passed: bool,
    problem: Option<&'a str>,
}

impl Args {
    pub(crate) fn run(self, shell: &Shell, cx: &Context) -> Result<()> {
        let Self { subject, all_variants, apis, software, offline } = self;
        let subject = subject.as_deref().map(Subject::parse).transpose()?;
        let (cx, software) = (&offline.apply(cx), software.software);
        let Tested { package, by_device } =
            test(cx, subject, &Options { all_variants, apis, software })?;

        let mut results = Vec::new();
        for (device, outcomes) in &by_device {
            results.extend(outcomes.iter().map(|outcome| ResultJson {
                device: &device.name,
                api: device.profile.api(),
                profile: device.profile.to_string(),
                module: &outcome.module,
                test: outcome.test.as_deref(),
                code: CodeJson::from(&outcome.code),
                passed: outcome.problem.is_none(),
                problem: outcome.problem.as_deref(),
            }));
        }
        let passed = results.iter().filter(|result| result.passed).count();
        let failed = results.len() - passed;
        shell.print(&Report { results, passed, failed }, || {
            let blocks = by_device.iter().map(|(device, outcomes)| describe(device, outcomes));
            format!("{}{passed} passed, {failed} failed", blocks.collect::<String>())
        })?;
        match failed {
            0 => Ok(()),
            _ => Err(Error::new(format!("{} of `{package}` failed", text::count(failed, "test")))),
        }
    }
}

fn describe(device: &LocalDevice, outcomes: &[Outcome]) -> String {
    if outcomes.is_empty() {
        return String::new();
    }
    let row = |Outcome { module, test, code, problem }: &Outcome| {
        let what = match test {
            Some(test) if test == module.as_str() => test.clone(),
            Some(test) => format!("{module}: {test}"),
            None => format!("{module} (no test, only loaded)"),
        };
        [if problem.is_none() { "  ok" } else { "  FAILED" }.into(), what, code.to_string()]
    };
    let table = columns(&outcomes.iter().map(row).collect::<Vec<_>>());
    let mut text = format!("{} ({})\n", device.name, device.profile);
    for (row, outcome) in table.lines().zip(outcomes) {
        text += &format!("{row}\n");
        let problem = outcome.problem.as_deref().unwrap_or_default();
        text.extend(problem.lines().map(|line| format!("      {line}\n")));
    }
    text + "\n"
}
