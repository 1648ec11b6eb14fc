//! A diff as text, of limited length however many kernels changed.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use clap::ValueEnum;
use kpm_format::text::first_lines;
use kpm_format::{symbol, text};
use serde_json::Value;

use super::{Aspect, Change, TargetDiff};

const MAX_ROWS: usize = 12;
const MAX_BRIEF_ROWS: usize = 3;

impl fmt::Display for Aspect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_possible_value().map_or(Ok(()), |value| f.write_str(value.get_name()))
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { what, old, new, .. } = self;
        let fate = if new.is_null() { "lost" } else { "gained" };
        let plain = |value: &Value| text::excerpt(value.as_str().unwrap_or_default());
        match what {
            Aspect::Targets if self.module.is_some() => {
                write!(f, "{} {fate}", plain(if new.is_null() { old } else { new }))
            }
            Aspect::Targets => write!(f, "target {fate}"),
            Aspect::Modules => write!(f, "module {fate}"),
            Aspect::Kernels => write!(f, "kernel {fate}"),
            Aspect::Code if self.kernel.is_some() => f.write_str("code changed"),
            Aspect::Code => f.write_str("the module's bytes changed"),
            Aspect::Registers => write!(f, "{what} {old} -> {new}"),
            Aspect::Spills | Aspect::Shared => write!(f, "{what} {old} -> {new} B"),
            Aspect::Occupancy => {
                write!(f, "{what} {}% -> {}%", old["percent"], new["percent"])?;
                let (threads, source) = (&new["block_threads"], plain(&new["block_source"]));
                write!(f, " at {threads} threads ({source})")?;
                let limit = new["limited_by"].as_str().map(|limit| limit.replace('-', " "));
                limit.map_or(Ok(()), |limit| write!(f, " limited by {limit}"))
            }
            Aspect::Parameters => write!(f, "{what} ({}) -> ({})", layout(old), layout(new)),
            Aspect::Compiler | Aspect::Requirement => {
                write!(f, "{what}: {} -> {}", plain(old), plain(new))
            }
        }
    }
}

/// Each parameter as `SIZE@OFFSET`.
fn layout(parameters: &Value) -> String {
    let parameters = parameters.as_array().into_iter().flatten();
    text::excerpt(&text::join(parameters.map(|p| format!("{}@{}", p["size"], p["offset"]))))
}

impl Change {
    /// Such changes are shown once for a target, since its modules are usually built alike.
    fn is_about_the_build(&self) -> bool {
        matches!(self.what, Aspect::Compiler | Aspect::Requirement)
    }

    /// Sort key, highest first: losses, regressions by size, other changes, code-only changes.
    fn weight(&self) -> (u8, u64) {
        let figure = |value: &Value| value.as_u64().unwrap_or(0);
        match self.what {
            Aspect::Code => (0, 0),
            _ if !self.regression => (1, 0),
            Aspect::Registers | Aspect::Shared => {
                (2, figure(&self.new) * 100 / figure(&self.old).max(1))
            }
            Aspect::Spills | Aspect::Occupancy => (3, figure(&self.new)),
            _ => (4, 0),
        }
    }
}

impl TargetDiff {
    pub fn describe(&self) -> String {
        format!("{} {}: {}\n", self.kind, self.target, self.within(MAX_ROWS))
    }

    pub(super) fn brief(&self) -> String {
        self.within(MAX_BRIEF_ROWS)
    }

    fn within(&self, max: usize) -> String {
        match &self.changes[..] {
            [] => return "unchanged".into(),
            [only] if only.module.is_none() => return only.to_string(),
            _ => {}
        }
        let builds = self.changes.iter().filter(|change| change.is_about_the_build());
        let builds: BTreeSet<_> = builds.map(Change::to_string).collect();
        let mut places = BTreeMap::<_, Vec<&Change>>::new();
        for change in self.changes.iter().filter(|change| !change.is_about_the_build()) {
            places.entry((&change.module, &change.kernel)).or_default().push(change);
        }
        let mut places: Vec<_> = places.into_iter().collect();
        places.sort_by_key(|(_, changes)| Reverse(changes.iter().map(|c| c.weight()).max()));
        let rows = places.into_iter().map(|((module, kernel), changes)| {
            let names = [module, kernel]
                .into_iter()
                .flatten()
                .map(|name| text::excerpt(&symbol::demangled(name)));
            format!("{}: {}", names.collect::<Vec<_>>().join("/"), text::join(changes))
        });
        let body = [first_lines(builds.into_iter().collect(), 4), first_lines(rows.collect(), max)];
        let lines = body.iter().flat_map(|part| part.lines());
        lines.fold(self.totals(), |text, line| text + "\n  " + line)
    }

    /// `code changed in 4 of 5 kernels, registers worse in 1`
    fn totals(&self) -> String {
        let mut counts = BTreeMap::<_, usize>::new();
        for change in self.changes.iter().filter(|change| !change.is_about_the_build()) {
            let key = (change.what, change.kernel.is_some(), Reverse(change.regression));
            *counts.entry(key).or_default() += 1;
        }
        let total = |((what, of_kernel, Reverse(worse)), count): ((Aspect, bool, _), usize)| {
            let fate = if worse { "lost" } else { "gained" };
            match what {
                Aspect::Targets => format!("{} {fate}", text::count(count, "variant")),
                Aspect::Modules => format!("{} {fate}", text::count(count, "module")),
                Aspect::Kernels => format!("{} {fate}", text::count(count, "kernel")),
                Aspect::Code if of_kernel => {
                    format!(
                        "code changed in {count} of {}",
                        text::count(self.kernel_count, "kernel")
                    )
                }
                Aspect::Code => format!("bytes changed in {}", text::count(count, "module")),
                Aspect::Parameters => format!("{what} changed in {count}"),
                _ => format!("{what} {} in {count}", if worse { "worse" } else { "better" }),
            }
        };
        if counts.is_empty() {
            "same code".into()
        } else {
            text::join(counts.into_iter().map(total))
        }
    }
}
