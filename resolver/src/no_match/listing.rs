//! Rejected variants as a short, aligned table.

use std::collections::{BTreeMap, BTreeSet};

use kpm_format::api::Api;
use kpm_format::text::{self, abridge, one_line};
use kpm_format::{Profile, Requirement};

use crate::{Rejection, rules};

const MAX_ROWS: usize = 8;
const MAX_TARGETS_IN_ROW: usize = 24;
const MAX_TARGETS_OF_OTHER_API: usize = 6;
/// A row's targets wrap at this many characters.
const LABEL_WIDTH: usize = 40;

#[derive(Clone, Debug)]
pub(super) struct Listing {
    /// The nearest miss first.
    rows: Vec<Row>,
    other_apis: BTreeMap<Api, Vec<String>>,
}

/// Variants of one kind that were rejected for the same reason, the nearest first.
#[derive(Clone, Debug)]
struct Row {
    nearest: Requirement,
    targets: Vec<String>,
    variants: usize,
    reason: Rejection,
}

impl Listing {
    pub(super) fn new(
        variants: &[&Requirement],
        profile: &Profile,
        judge: impl Fn(&Requirement) -> Result<(), Rejection>,
    ) -> Self {
        let distinct: BTreeSet<_> = variants.iter().copied().collect();
        let mut misses: Vec<_> =
            distinct.into_iter().filter_map(|v| Some((v, judge(v).err()?))).collect();
        misses.sort_by_key(|(variant, reason)| {
            let foreign = matches!(reason, Rejection::OtherApi { .. });
            (reason.gap(), if foreign { 0 } else { rules::of(profile).distance(&variant.code) })
        });

        let mut listing = Self { rows: Vec::new(), other_apis: BTreeMap::new() };
        let mut row_of = BTreeMap::new();
        for (variant, reason) in misses {
            let targets = if let Rejection::OtherApi { code, .. } = reason {
                listing.other_apis.entry(code).or_default()
            } else {
                let key = (variant.code.kind(), reason.to_string());
                let position = *row_of.entry(key).or_insert_with(|| {
                    let nearest = variant.clone();
                    listing.rows.push(Row { nearest, targets: Vec::new(), variants: 0, reason });
                    listing.rows.len() - 1
                });
                listing.rows[position].variants += 1;
                &mut listing.rows[position].targets
            };
            let target = one_line(&variant.code.target_name());
            if !targets.iter().rev().take(MAX_TARGETS_IN_ROW).any(|seen| *seen == target) {
                targets.push(target);
            }
        }
        listing
    }

    pub(super) fn reasons(&self) -> impl Iterator<Item = &Rejection> {
        self.rows.iter().map(|row| &row.reason)
    }

    pub(super) fn nearest_miss(&self) -> Option<String> {
        match self.rows.first() {
            Some(row) => Some(format!("{}: {}", row.short_label(), row.reason)),
            None if self.other_apis.is_empty() => None,
            None => Some(format!("it is for {}", text::join(self.other_apis.keys()))),
        }
    }

    /// The width of the first column.
    pub(super) fn width(&self) -> usize {
        let labels = self.rows.iter().take(MAX_ROWS).flat_map(Row::label);
        labels.map(|line| line.chars().count()).max().unwrap_or(0)
    }

    pub(super) fn lines(&self, width: usize) -> Vec<String> {
        let (shown, hidden) = self.rows.split_at(self.rows.len().min(MAX_ROWS));
        let mut lines = Vec::new();
        for row in shown {
            let mut label = row.label().into_iter();
            lines.extend(label.next().map(|first| format!("{first:width$}  {}", row.reason)));
            lines.extend(label);
        }
        if !hidden.is_empty() {
            let variants = hidden.iter().map(|row| row.variants).sum();
            lines.push(format!("and {}", text::count(variants, "more variant")));
        }
        let others = self.other_apis.iter().map(|(api, targets)| {
            format!("for {api}: {}", abridge(targets, targets.len(), MAX_TARGETS_OF_OTHER_API))
        });
        let others = others.collect::<Vec<_>>().join("; ");
        if !others.is_empty() {
            lines.push(others);
        } else if lines.is_empty() {
            lines.push("none".into());
        }
        lines
    }
}

impl Row {
    /// The nearest variant's name, up to the end of its target: `cubin sm_90`.
    fn short_label(&self) -> String {
        let (name, target) = (self.nearest.code.to_string(), self.nearest.code.target_name());
        one_line(name.find(&target).map_or(&name, |start| &name[..start + target.len()]))
    }

    /// One variant in full, or the kind and targets of several, wrapped.
    fn label(&self) -> Vec<String> {
        if self.variants == 1 {
            return vec![one_line(&self.nearest.code.to_string())];
        }
        let mut lines = Vec::new();
        let mut line = self.short_label();
        let left_out = self.targets.len().saturating_sub(MAX_TARGETS_IN_ROW);
        let more = (left_out > 0).then(|| format!("and {left_out} more"));
        for target in self.targets.iter().take(MAX_TARGETS_IN_ROW).skip(1).chain(&more) {
            line.push(',');
            if line.len() + target.len() + 2 > LABEL_WIDTH {
                lines.push(std::mem::replace(&mut line, " ".into()));
            }
            line = format!("{line} {target}");
        }
        lines.push(line);
        lines
    }
}
