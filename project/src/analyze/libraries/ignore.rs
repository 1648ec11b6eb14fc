//! `--ignore`: libraries that an application never loads.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};

use glob::{MatchOptions, Pattern};
use kpm_format::manifest::portable_path;
use kpm_format::{Error, Result, text};

use crate::inputs::Distribution;

const OPTIONS: MatchOptions = MatchOptions {
    case_sensitive: false,
    require_literal_separator: false,
    require_literal_leading_dot: false,
};

/// Patterns, each with whether it has matched anything.
#[derive(Default)]
pub struct Ignore(Vec<(Pattern, AtomicBool)>);

impl Ignore {
    pub fn new(typed: &[String]) -> Result<Self> {
        let parse = |typed: &String| {
            let portable = portable_path(typed);
            let pattern = Pattern::new(portable.trim_start_matches("./").trim_end_matches('/'));
            let refuse = |error| {
                Error::usage(format!("`{}` is no valid pattern: {error}", text::excerpt(typed)))
            };
            Ok((pattern.map_err(refuse)?, AtomicBool::new(false)))
        };
        typed.iter().map(parse).collect::<Result<_>>().map(Self)
    }

    /// A pattern matches a distribution's name, or any run of whole parts of the path that ends
    /// below the folder that was `named`.
    pub fn matches(
        &self,
        named: &[PathBuf],
        path: &str,
        distribution: Option<&Distribution>,
    ) -> bool {
        let below = |named: &PathBuf| {
            let typed = named.to_string_lossy();
            path.starts_with(&*typed)
                .then(|| typed.trim_end_matches('/').len() + usize::from(named.is_dir()))
        };
        if self.0.is_empty() {
            return false;
        }
        let shortest = named.iter().filter_map(below).min().unwrap_or(0);
        let slashes = || path.match_indices(['/', '\\']).map(|(at, _)| at);
        let runs = || {
            let starts = std::iter::once(0).chain(slashes().map(|at| at + 1));
            starts.flat_map(|start| {
                slashes()
                    .chain([path.len()])
                    .filter(move |end| *end >= shortest)
                    .filter_map(move |end| path.get(start..end))
            })
        };
        let names = distribution.map(|it| [it.name.clone(), it.name.replace('-', "_")]);
        let matching = self.0.iter().filter(|(pattern, _)| {
            let names = names.iter().flatten().map(String::as_str);
            names.chain(runs()).any(|text| pattern.matches_with(text, OPTIONS))
        });
        matching.map(|(_, is_used)| is_used.store(true, Ordering::Relaxed)).count() > 0
    }

    pub fn unused(&self) -> impl Iterator<Item = &str> {
        let unused = self.0.iter().filter(|(_, is_used)| !is_used.load(Ordering::Relaxed));
        unused.map(|(pattern, _)| pattern.as_str())
    }
}
