//! `kpm check PATH...`

use kpm_format::text::{self, columns};
use kpm_format::{Error, Result};
use kpm_project::analyze::libraries::{
    Cell, Excuse, Grid, Ignore, Library, PassedOver, Survey, survey,
};
use kpm_project::devices::Requested;
use kpm_project::spec::Subject;
use kpm_project::{Context, Project};
use kpm_resolver::library::Status;
use serde::Serialize;
use serde_json::{Value, json};

use super::Args;
use crate::shell::Shell;

const MAX_ALTERNATIVES: usize = 4;
const MAX_DAMAGE_LINES: usize = 20;

#[derive(Serialize)]
struct Report<'a> {
    libraries: Vec<LibraryJson<'a>>,
    passed_over: &'a PassedOver,
    damaged: Vec<Value>,
}

#[derive(Serialize)]
struct LibraryJson<'a> {
    path: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    distribution: Option<&'a str>,
    profiles: Vec<CellJson<'a>>,
}

#[derive(Serialize)]
struct CellJson<'a> {
    name: &'a str,
    profile: String,
    status: &'static str,
    gap: bool,
    alternative: Option<&'a str>,
    module_count: usize,
    ir_module_count: usize,
    missing_module_count: usize,
    other_module_count: usize,
    reason: Option<String>,
    hint: Option<String>,
}

pub(super) fn run(shell: &Shell, cx: &Context, args: &Args) -> Result<()> {
    if let Some(path) =
        args.paths.iter().find(|it| matches!(Subject::parse(it), Ok(Subject::Archive(_))))
    {
        return Err(Error::usage(format!("`{}` is a kpm archive", path.display()))
            .with_hint("`kpm explain ARCHIVE --profile P` says what a device gets of it"));
    }
    // A project is needed only for the names of its profiles.
    let project = Project::try_find(cx).ok().flatten().filter(|it| it.profiles().is_ok());
    let requested = Requested::parse_all(cx, &args.profiles, project.as_ref())?;
    let survey = survey(cx, &args.paths, &Ignore::new(&args.ignore)?)?;
    let grid = Grid::new(cx, &survey.libraries, &requested);
    let damaged =
        |(path, error): &(String, Error)| json!({ "path": path, "problem": error.message });
    let report = Report {
        libraries: (0..survey.libraries.len()).map(|it| library_json(&grid, it)).collect(),
        passed_over: &survey.passed_over,
        damaged: survey.damaged.iter().map(damaged).collect(),
    };
    shell.print(&report, || match survey.libraries.is_empty() {
        true => format!("found no GPU code\n  {}", survey.account().replace('\n', "\n  ")),
        false => describe(&grid),
    })?;

    let mut errors: Vec<_> = damage(&survey).into_iter().chain(grid.failures()).collect();
    let last = errors.pop();
    errors.iter().for_each(|error| shell.error(error));
    last.map_or(Ok(()), Err)
}

fn damage(survey: &Survey) -> Option<Error> {
    let line = |(path, error): &(String, Error)| {
        format!("`{}`: {}", text::escape_controls(path), error.message.replace('\n', ": "))
    };
    let lines = text::first_lines(survey.damaged.iter().map(line).collect(), MAX_DAMAGE_LINES);
    (!lines.is_empty()).then(|| {
        Error::new(format!("not everything could be checked\n{lines}"))
            .with_hint("download or install those files again, or leave them out with `--ignore`")
    })
}

fn library_json<'a>(grid: &'a Grid<'_>, position: usize) -> LibraryJson<'a> {
    let library = &grid.libraries[position];
    let profiles = grid.columns.iter().zip(&grid.cells).map(|(column, cells)| {
        let cell @ Cell { verdict, excuse } = &cells[position];
        let failure = (!verdict.status.runs()).then(|| library.failure(verdict, &column.profile));
        CellJson {
            name: &column.name,
            profile: column.profile.to_string(),
            status: verdict.status.as_str(),
            gap: cell.fails(),
            alternative: match excuse {
                Some(Excuse::Alternative(other)) => Some(&grid.libraries[*other].path),
                _ => None,
            },
            module_count: verdict.needed,
            ir_module_count: verdict.from_ir,
            missing_module_count: verdict.missing_count(),
            other_module_count: verdict.for_other_gpus,
            hint: failure.as_ref().and_then(|error| error.hint.clone()),
            reason: failure.map(|error| error.message),
        }
    });
    let distribution = library.distribution.as_ref().map(|it| it.name.as_str());
    LibraryJson { path: &library.path, distribution, profiles: profiles.collect() }
}

fn describe(grid: &Grid<'_>) -> String {
    let row = |label: String, cells: Vec<String>| [vec![label], cells].concat();
    let names: Vec<_> = grid.columns.iter().map(|column| column.name.clone()).collect();
    let profiles: Vec<_> = grid.columns.iter().map(|column| column.profile.to_string()).collect();
    let mut rows = vec![row(String::new(), names.clone())];
    // AMD's features would make each column several times as wide.
    let short = |profile: &String| match (profile.split_once(':'), profile.rsplit_once('@')) {
        (Some((processor, _)), Some((_, runtime))) => format!("{processor}@{runtime}"),
        _ => profile.clone(),
    };
    rows.extend(
        (names != profiles && !grid.is_overview())
            .then(|| row(String::new(), profiles.iter().map(short).collect())),
    );

    let (mut heading, mut notes) = (None, String::new());
    for set in &grid.sets {
        let Library { distribution, .. } = &grid.libraries[set[0]];
        if std::mem::replace(&mut heading, distribution.as_ref()) != distribution.as_ref() {
            rows.push(vec![
                distribution.as_ref().map_or("other files".into(), ToString::to_string),
            ]);
        }
        let indent = if rows.iter().any(|row| row.len() == 1) { "  " } else { "" };
        let label = format!("{indent}{}", shortened(&grid.name_of(set)));
        rows.push(row(label, grid.cells.iter().map(|cells| summary(set, cells).into()).collect()));
        if set.len() > 1 {
            notes += &alternatives(grid, set);
        }
    }
    columns(&rows) + &notes
}

/// The end of a path, so that the grid's columns stay in line.
fn shortened(path: &str) -> String {
    const WIDEST: usize = 56;
    match path.char_indices().rev().nth(WIDEST) {
        Some((start, _)) => format!("…{}", &path[start..]),
        None => path.into(),
    }
}

fn summary(set: &[usize], cells: &[Cell<'_>]) -> &'static str {
    let cells = || set.iter().map(|position| &cells[*position]);
    match cells().map(|cell| cell.verdict.status).max() {
        Some(Status::Binary) => "binary",
        Some(Status::Ir) => "IR",
        Some(Status::Partial) => "partial",
        _ if cells().any(Cell::fails) => "cannot run",
        _ => "other API",
    }
}

/// Names the alternatives that run best on each device.
fn alternatives(grid: &Grid<'_>, set: &[usize]) -> String {
    let paths = || set.iter().map(|position| grid.libraries[*position].short_path.as_str());
    let first = grid.libraries[set[0]].short_path.as_str();
    let is_shared = |end: &usize| paths().all(|path| path.starts_with(&first[..*end]));
    let shared = first.rmatch_indices('/').map(|(at, _)| at + 1).find(is_shared).unwrap_or(0);
    let mut rows: Vec<[String; 2]> = Vec::new();
    for (column, cells) in grid.columns.iter().zip(&grid.cells) {
        let best = set.iter().map(|it| cells[*it].verdict.status).max().filter(|it| it.runs());
        let running: Vec<_> =
            set.iter().filter(|it| Some(cells[**it].verdict.status) == best).collect();
        let names = running.iter().map(|it| &grid.libraries[**it].short_path.as_str()[shared..]);
        let names = text::abridge(names, running.len(), MAX_ALTERNATIVES);
        match rows.iter_mut().find(|[_, known]| *known == names) {
            Some([devices, _]) => *devices += &format!(", {}", column.name),
            None => rows.push([format!("  {}", column.name), names]),
        }
    }
    rows.retain(|[_, names]| !names.is_empty());
    if rows.is_empty() {
        return String::new();
    }
    let pattern = text::escape_controls(&grid.name_of(set)).into_owned();
    format!("\n{pattern} is {} alternatives, of which these run:\n{}", set.len(), columns(&rows))
}
