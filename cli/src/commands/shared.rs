//! Flags and output that several commands have in common.

use kpm_format::api::Api;
use kpm_format::release::{Release, TableId};
use kpm_format::{Digest, PackageName, text};
use kpm_signing::VerifiedRelease;
use semver::Version;
use serde::Serialize;

use crate::error::Result;
use crate::ops::keys::{self, Signer};
use crate::ops::variants::modules_by_code;
use crate::shell::Shell;

#[derive(clap::Args)]
pub(super) struct KeyFlag {
    /// The key that signs: a name from `kpm key new`, or a file. Repeat it to meet a threshold
    /// [default: $KPM_SIGNING_KEY, else the default key]
    #[arg(long, value_name = "NAME|FILE")]
    key: Vec<String>,
    /// Whom it signs for [default: `publisher` in [package], else the one that lists the key]
    #[arg(long = "publisher", value_name = "ID")]
    signs_for: Option<kpm_format::Digest>,
}

impl KeyFlag {
    pub(super) fn signer(&self, shell: &Shell) -> Result<Signer> {
        self.signer_at(shell, None, true)
    }

    /// `registry` is asked for keysets that this machine lacks.
    pub(super) fn signer_at(
        &self,
        shell: &Shell,
        registry: Option<&str>,
        may_make_key: bool,
    ) -> Result<Signer> {
        if may_make_key && self.key.is_empty() {
            keys::ensure_default(shell)?;
        }
        Signer::find(keys::load_all(shell, &self.key)?, self.signs_for, registry)
    }
}

#[derive(clap::Args)]
pub(super) struct OfflineFlag {
    /// Ask no registry, and use only what the store has
    #[arg(long, env = "KPM_OFFLINE", value_parser = clap::builder::FalseyValueParser::new())]
    pub(super) offline: bool,
}

#[derive(clap::Args)]
pub(super) struct SoftwareFlag {
    /// Use software devices, such as PoCL and lavapipe, even beside a GPU that is covered
    #[arg(long, env = "KPM_SOFTWARE", value_parser = clap::builder::FalseyValueParser::new())]
    pub(super) software: bool,
}

pub(super) fn parse_api(typed: &str) -> Result<Api, String> {
    let found = Api::ALL.into_iter().find(|api| api.as_str().eq_ignore_ascii_case(typed.trim()));
    found.ok_or_else(|| format!("the APIs are {}", text::join(Api::ALL.map(Api::as_str))))
}

/// A release in JSON output.
#[derive(Serialize)]
pub(super) struct ReleaseJson<'a> {
    name: &'a PackageName,
    version: &'a Version,
    publisher: Digest,
    release: Digest,
}

impl<'a> From<&'a VerifiedRelease> for ReleaseJson<'a> {
    fn from(release: &'a VerifiedRelease) -> Self {
        Self {
            name: &release.name,
            version: &release.version,
            publisher: release.publisher,
            release: release.digest(),
        }
    }
}

/// How many modules use one kind of code.
#[derive(Serialize)]
pub(super) struct CodeCount {
    kind: String,
    target: String,
    ir: bool,
    pub(super) modules: usize,
    #[serde(skip)]
    pub(super) label: String,
}

/// The code in these tables, data files aside.
pub(super) fn count_code(
    release: &Release,
    tables: impl IntoIterator<Item = TableId>,
) -> Vec<CodeCount> {
    let count = |(code, modules): (&kpm_format::Code, _)| CodeCount {
        kind: code.kind().into(),
        target: code.target_name(),
        ir: code.is_ir(),
        modules,
        label: code.to_string(),
    };
    let kinds = modules_by_code(release, tables).into_iter();
    kinds.filter(|(code, _)| !code.is_file()).map(count).collect()
}

pub(super) fn describe_code(counts: &[CodeCount]) -> String {
    text::join(
        counts
            .iter()
            .map(|count| format!("{} for {}", count.label, text::count(count.modules, "module"))),
    )
}
