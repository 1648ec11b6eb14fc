//! The coverage grid: a row for each common GPU, and a column wherever some row changes.

use std::collections::BTreeSet;

use kpm_format::MajorMinor;
use kpm_format::api::Api;
use kpm_resolver::common_gpus::{Row, Support};

pub(super) struct Grid {
    pub(super) vendor: &'static str,
    /// What the columns are versions of.
    pub(super) runtime: String,
    /// Each version applies until the next one.
    pub(super) columns: Vec<MajorMinor>,
    pub(super) lines: Vec<Line>,
}

pub(super) struct Line {
    pub(super) gpu: &'static str,
    pub(super) architecture: String,
    pub(super) bars: Vec<Bar>,
}

/// A run of adjacent cells with the same value.
#[derive(Debug, PartialEq)]
pub(super) struct Bar {
    pub(super) columns: usize,
    pub(super) from: MajorMinor,
    /// `None` where no driver runs the GPU.
    pub(super) support: Option<Support>,
}

/// The vendors that have no row.
pub(super) fn absent(rows: &[Row]) -> Vec<&'static str> {
    let vendors = [(Api::Cuda, "NVIDIA"), (Api::Hip, "AMD"), (Api::OpenCl, "Intel")].into_iter();
    vendors.filter(|(api, _)| rows.iter().all(|row| row.api != *api)).map(|it| it.1).collect()
}

pub(super) fn of(rows: &[Row]) -> Vec<Grid> {
    rows.chunk_by(|a, b| a.api == b.api).map(grid).collect()
}

fn grid(rows: &[Row]) -> Grid {
    let starts = rows.iter().flat_map(|row| &row.spans).map(|span| span.from);
    let ends = rows.iter().filter_map(|row| row.last);
    let after = |last: MajorMinor| MajorMinor::new(last.major, last.minor.saturating_add(1));
    let columns = Vec::from_iter(starts.chain(ends.map(after)).collect::<BTreeSet<_>>());
    let (vendor, runtime) = match rows[0].api {
        Api::Cuda => ("NVIDIA", "the driver's CUDA".into()),
        Api::Hip => ("AMD", "ROCm".into()),
        other => ("Intel", other.to_string()),
    };
    let line = |row: &Row| Line {
        gpu: row.gpu,
        architecture: row.architecture.clone(),
        bars: bars(row, &columns),
    };
    Grid { vendor, runtime, lines: rows.iter().map(line).collect(), columns }
}

fn bars(row: &Row, columns: &[MajorMinor]) -> Vec<Bar> {
    let support = |column: &MajorMinor| {
        let span = row.spans.iter().rfind(|span| span.from <= *column)?;
        row.last.is_none_or(|last| *column <= last).then_some(span.support)
    };
    let bar =
        |run: &[MajorMinor]| Bar { columns: run.len(), from: run[0], support: support(&run[0]) };
    columns.chunk_by(|a, b| support(a) == support(b)).map(bar).collect()
}

#[cfg(test)]
mod tests {
    use kpm_resolver::common_gpus::Span;

    use super::*;

    #[test]
    fn a_row_is_blank_before_its_first_driver_and_after_its_last() {
        let cuda = |major| MajorMinor::new(major, 0);
        let row = |spans: &[(u16, Support)], last| Row {
            gpu: "GPU",
            api: Api::Cuda,
            architecture: String::new(),
            spans: spans
                .iter()
                .map(|&(from, support)| Span { from: cuda(from), support })
                .collect(),
            last,
        };
        let old = row(&[(9, Support::None), (12, Support::Binary)], Some(cuda(13)));
        let grid = grid(&[old, row(&[(11, Support::Ir)], None)]);

        assert_eq!(grid.columns, [cuda(9), cuda(11), cuda(12), MajorMinor::new(13, 1)]);
        let bars = |line: usize| -> Vec<_> {
            grid.lines[line].bars.iter().map(|bar| (bar.columns, bar.support)).collect()
        };
        assert_eq!(bars(0), [(2, Some(Support::None)), (1, Some(Support::Binary)), (1, None)]);
        assert_eq!(bars(1), [(1, None), (3, Some(Support::Ir))]);
    }
}
