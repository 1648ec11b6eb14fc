//! What a search asks for, and how well a package answers it.

use std::collections::BTreeSet;

use kpm_format::api::Api;
use kpm_format::{Profile, ProfileSpec};
use kpm_resolver::Options;

use super::Summary;

/// As in `NVIDIA GeForce RTX 4070 Ti`.
const MAX_WORDS_IN_A_GPU: usize = 5;
const MAX_WORDS: usize = 32;

/// A word, or the words that name one GPU.
pub(super) struct Term {
    pub(super) text: String,
    device: Option<Profile>,
}

/// How well a term matches, best first.
#[derive(Clone, Copy)]
pub(super) enum Match {
    WholeName,
    StartOfName,
    InName,
    Elsewhere,
    InContents,
}

pub(super) fn parse(words: &str) -> Vec<Term> {
    let words: Vec<_> = words.split_whitespace().take(MAX_WORDS).map(str::to_lowercase).collect();
    let device = |run: &[String]| {
        let spec: ProfileSpec = run.join(" ").parse().ok()?;
        Some(kpm_resolver::newest_supported(&spec))
    };
    let (mut terms, mut rest) = (Vec::new(), &words[..]);
    while !rest.is_empty() {
        let lengths = 1..=rest.len().min(MAX_WORDS_IN_A_GPU);
        let runs: Vec<_> = lengths.map(|length| (length, device(&rest[..length]))).collect();
        // A longer run counts only if it names another GPU: `rtx 6000 ada`, but not `nvidia h100 gemm`.
        let last = runs.iter().rev().find_map(|(_, device)| device.clone());
        let (length, device) = runs.into_iter().find(|(_, it)| *it == last).unwrap_or((1, None));
        terms.push(Term { text: rest[..length].join(" "), device });
        rest = &rest[length..];
    }
    terms
}

impl Term {
    /// Whether a kernel's name or the README can satisfy it. They must not claim a GPU.
    pub(super) fn is_text(&self) -> bool {
        self.device.is_none() && vendor(&self.text).is_none()
    }

    pub(super) fn matches(&self, package: &Summary) -> Option<Match> {
        let (full, short) = (package.name.to_string(), package.name.short_name());
        let as_name = self.text.replace('_', "-");
        if as_name == full || as_name == short {
            return Some(Match::WholeName);
        } else if short.starts_with(&as_name) {
            return Some(Match::StartOfName);
        } else if full.contains(&as_name) {
            return Some(Match::InName);
        }
        let has_api = |api| package.apis.contains(&api);
        let has_word = |text: &String| text.to_lowercase().contains(&self.text);
        let is_met = match (&self.device, vendor(&self.text)) {
            _ if package.apis.iter().any(|api| api.as_str() == self.text) => true,
            (Some(device), _) => {
                has_api(device.api())
                    && kpm_resolver::covers(&package.release, device, Options::default())
            }
            (_, Some(api)) => has_api(api),
            _ => package.description.iter().chain(&package.targets).any(has_word),
        };
        is_met.then_some(Match::Elsewhere)
    }
}

fn vendor(word: &str) -> Option<Api> {
    match word {
        "nvidia" => Some(Api::Cuda),
        "amd" | "rocm" => Some(Api::Hip),
        "intel" => Some(Api::OpenCl),
        _ => None,
    }
}

/// Distinct words in lower case, up to a size that a server can keep for every package.
#[derive(Default)]
pub(super) struct Words {
    all: BTreeSet<String>,
    bytes: usize,
}

impl Words {
    const MAX_BYTES: usize = 128 << 10;

    pub(super) fn add(&mut self, text: &str) {
        for word in text.split(|c: char| !c.is_alphanumeric() && !"_-".contains(c)) {
            if !self.is_full() && word.len() <= 256 && self.all.insert(word.to_lowercase()) {
                self.bytes += word.len();
            }
        }
    }

    pub(super) fn is_full(&self) -> bool {
        self.bytes >= Self::MAX_BYTES
    }

    pub(super) fn into_text(self) -> String {
        Vec::from_iter(self.all).join(" ")
    }
}
