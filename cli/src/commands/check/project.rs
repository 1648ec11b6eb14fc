//! `kpm check` in a project.

use std::path::Path;

use kpm_format::text::columns;
use kpm_format::{Error, ErrorKind, Result, symbol, text};
use kpm_project::analyze::check::{Cell, Lowest, Status, check};
use kpm_project::lock::budgets;
use kpm_project::lock::budgets::Audit;
use kpm_project::{Context, Project};
use serde::Serialize;

use crate::commands::json::{CodeCount, PackageJson, count_code, describe_code};
use crate::shell::Shell;

#[derive(Serialize)]
struct Report<'a> {
    packages: Vec<PackageJson<'a, ProfileJson<'a>>>,
}

#[derive(Serialize)]
struct ProfileJson<'a> {
    name: Option<&'a str>,
    profile: String,
    pinned_by: Option<&'a str>,
    code: Vec<CodeCount<'a>>,
    status: Status,
    gap: bool,
    reasons: &'a [String],
    lowest_occupancy: Option<&'a Lowest>,
    budget: Option<&'a Audit>,
}

impl<'a> From<&'a Cell> for ProfileJson<'a> {
    fn from(cell: &'a Cell) -> Self {
        Self {
            name: cell.name.as_deref(),
            profile: cell.profile.to_string(),
            pinned_by: cell.pinned_by.as_deref(),
            code: count_code(&cell.release, cell.tables.iter().copied(), &cell.parts),
            status: cell.status,
            gap: cell.gap.is_some(),
            reasons: &cell.reasons,
            lowest_occupancy: cell.lowest_occupancy.as_ref(),
            budget: cell.audit.as_ref(),
        }
    }
}

pub(super) fn run(
    shell: &Shell,
    cx: &Context,
    profiles: &[String],
    python: Option<&Path>,
) -> Result<()> {
    let project = Project::find(cx).map_err(|error| match Project::try_find(cx) {
        Ok(None) => {
            let hint = error.hint.clone().map(|hint| hint + "\n").unwrap_or_default();
            error.with_hint(hint + "to check libraries, name them, as in `kpm check .venv`")
        }
        _ => error,
    })?;
    let cells = check(cx, &project, profiles, python)?;
    let by_package = || cells.chunk_by(|a, b| a.release.name == b.release.name);
    let packages = by_package().map(|cells| PackageJson {
        release: (&cells[0].release).into(),
        profiles: cells.iter().map(ProfileJson::from).collect(),
    });
    shell.print(&Report { packages: packages.collect() }, || {
        by_package().map(describe).collect::<Vec<_>>().join("\n")
    })?;

    let subject = |cell: &Cell| {
        format!("`{}` {} on `{}`", cell.release.name, cell.release.version, cell.device())
    };
    let audits = cells.iter().filter_map(|cell| Some((subject(cell), cell.audit.as_ref()?)));
    let budgets = budgets::conclude(cx, audits);
    let gaps: Vec<_> = cells.iter().filter_map(|cell| cell.gap.as_ref()).collect();
    let Some((&last, others)) = gaps.split_last() else { return budgets };
    budgets.err().iter().chain(others.iter().copied()).for_each(|error| shell.error(error));
    Err(Error { kind: ErrorKind::NothingFits, ..last.clone() })
}

/// One package's cells.
fn describe(cells: &[Cell]) -> String {
    let Some(Cell { release, .. }) = cells.first() else { return String::new() };
    let rows: Vec<_> = cells.iter().flat_map(rows).collect();
    format!("{} {}\n{}", release.name, release.version, columns(&rows))
}

fn rows(cell: &Cell) -> Vec<[String; 3]> {
    let status = match cell.status {
        Status::Binary => "binary",
        Status::Ir => "IR",
        Status::CannotRun => "cannot run",
    };
    let mut lines = Vec::new();
    if cell.status != Status::CannotRun {
        let code =
            describe_code(&count_code(&cell.release, cell.tables.iter().copied(), &cell.parts));
        let pin = match &cell.pinned_by {
            Some(profile) if cell.name.as_ref() == Some(profile) => "pinned".into(),
            Some(profile) => format!("the pin of `{profile}` holds"),
            None => "not pinned".into(),
        };
        lines.push(format!("{}; {pin}", if code.is_empty() { "no code" } else { &code }));
    }
    // The full reasons follow later, in the error.
    lines.extend(cell.reasons.iter().filter_map(|reason| Some(reason.lines().next()?.to_owned())));
    lines.extend(cell.lowest_occupancy.iter().map(|Lowest { kernel, occupancy, .. }| {
        format!("lowest occupancy: `{}`, {occupancy}", text::excerpt(&symbol::demangled(kernel)))
    }));
    lines.extend(cell.audit.iter().map(|audit| {
        String::from(match (audit.broken.is_empty(), audit.unchecked.is_empty()) {
            (false, _) => "budget broken",
            (true, false) => "budget not fully checked",
            (true, true) => "within budget",
        })
    }));
    let device = match &cell.name {
        Some(name) => format!("  {name} ({})", cell.profile),
        None => format!("  {}", cell.profile),
    };
    let mut labels = Some((device, status.to_owned()));
    let row = |line| {
        let (device, status) = labels.take().unwrap_or_default();
        [device, status, line]
    };
    lines.into_iter().map(row).collect()
}
