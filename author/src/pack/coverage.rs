//! The summary that `kpm pack` prints last: which common GPUs the package runs on.

use kpm_format::api::Api;
use kpm_format::release::Release;
use kpm_format::text;
use kpm_format::text::columns;
use kpm_project::Context;
use kpm_resolver::common_gpus::{self, Row, Support};

pub(super) fn show_coverage(cx: &Context, release: &Release) {
    let mut groups: Vec<(String, Vec<&str>)> = Vec::new();
    let rows = common_gpus::coverage(release);
    for row in &rows {
        let verdict = verdict(row);
        match groups.iter_mut().find(|(other, _)| *other == verdict) {
            Some((_, gpus)) => gpus.push(row.gpu),
            None => groups.push((verdict, vec![row.gpu])),
        }
    }
    groups.sort_by_key(|(verdict, _)| verdict == NOTHING);
    let line = |(verdict, gpus): (String, _)| [verdict, text::join(gpus)];
    let lines: Vec<_> = groups.into_iter().map(line).collect();
    if !lines.is_empty() {
        cx.status("Covers", format!("these common GPUs\n{}", columns(&lines)));
    }
}

const NOTHING: &str = "not covered";

/// Names a driver version only if older drivers for the GPU get a different result.
fn verdict(row: &Row) -> String {
    let runtime = match row.api {
        Api::Cuda => "CUDA",
        Api::Hip => "ROCm",
        _ => "OpenCL",
    };
    let spans = row.spans.iter().enumerate().skip_while(|(_, it)| it.support == Support::None);
    let verdict = text::join(spans.map(|(position, span)| {
        let support = match span.support {
            Support::Binary => "binary",
            Support::Ir => "IR",
            Support::None => NOTHING,
        };
        match position {
            0 => support.to_owned(),
            _ => format!("{support} from {runtime} {}", span.from),
        }
    }));
    if verdict.is_empty() { NOTHING.into() } else { verdict }
}
