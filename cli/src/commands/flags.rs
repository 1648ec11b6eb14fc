//! Flags that several commands have in common.

use std::path::PathBuf;

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Span, Timestamp};
use kpm_author::owner::Owner;
use kpm_author::signer::Signer;
use kpm_author::{keys, pack};
use kpm_format::api::Api;
use kpm_format::{Digest, Result, text};
use kpm_project::Context;

#[derive(clap::Args)]
pub(super) struct KeyFlag {
    /// The key that signs: a name from `kpm key new`, or a file. Repeat it to meet a threshold
    /// [default: $KPM_SIGNING_KEY, else the default key]
    #[arg(long, value_name = "NAME|FILE")]
    key: Vec<String>,
    /// The publisher [default: `publisher` in [package], else the one that lists the key]
    #[arg(long = "publisher", value_name = "ID")]
    signs_for: Option<Digest>,
}

impl KeyFlag {
    pub(super) fn signer(&self, cx: &Context) -> Result<Signer> {
        self.signer_at(cx, None, true)
    }

    /// `registry` is asked for keysets that this machine lacks.
    pub(super) fn signer_at(
        &self,
        cx: &Context,
        registry: Option<&str>,
        may_make_key: bool,
    ) -> Result<Signer> {
        if may_make_key && self.key.is_empty() {
            keys::ensure_default(cx)?;
        }
        Signer::find(cx, keys::load_all(cx, &self.key)?, self.signs_for, registry)
    }
}

#[derive(clap::Args)]
pub(super) struct PackingFlags {
    /// The zstd level: 1 is fastest, 19 is smallest
    #[arg(long, default_value_t = pack::DEFAULT_LEVEL)]
    #[arg(value_parser = clap::value_parser!(i32).range(1..=22))]
    pub(super) level: i32,
    #[command(flatten)]
    pub(super) key: KeyFlag,
}

impl PackingFlags {
    pub(super) fn are_given(&self) -> bool {
        self.level != pack::DEFAULT_LEVEL
            || !self.key.key.is_empty()
            || self.key.signs_for.is_some()
    }
}

#[derive(clap::Args)]
pub(super) struct PythonFlag {
    /// The Python environment, or its interpreter [default: $VIRTUAL_ENV, else the project's .venv]
    #[arg(long, value_name = "VENV")]
    pub(super) python: Option<PathBuf>,
}

#[derive(clap::Args)]
pub(super) struct HostCodeFlag {
    /// Let a package that had only GPU code gain host code
    #[arg(long)]
    pub(super) allow_host_code: bool,
}

#[derive(clap::Args)]
pub(super) struct RegistryFlag {
    /// A name from kpm.toml, or a location [default: the only one in kpm.toml]
    #[arg(long, value_name = "NAME|LOCATION")]
    registry: Option<String>,
}

impl RegistryFlag {
    pub(super) fn typed(&self) -> Option<&str> {
        self.registry.as_deref()
    }
}

#[derive(clap::Args)]
pub(super) struct OwnerFlags {
    #[command(flatten)]
    registry: RegistryFlag,
    /// An owner's key; repeat it to meet a threshold [default: $KPM_SIGNING_KEY, else the default]
    #[arg(long = "key", value_name = "NAME|FILE")]
    keys: Vec<String>,
}

impl OwnerFlags {
    pub(super) fn owner(&self, cx: &Context) -> Result<Owner> {
        Owner::open(cx, self.registry.typed(), keys::load_all(cx, &self.keys)?)
    }
}

#[derive(clap::Args)]
pub(super) struct OfflineFlag {
    /// Ask no registry, and use only what the store has
    #[arg(long, env = "KPM_OFFLINE", value_parser = clap::builder::FalseyValueParser::new())]
    offline: bool,
}

impl OfflineFlag {
    pub(super) fn apply(&self, cx: &Context) -> Context {
        cx.with_offline(self.offline)
    }
}

#[derive(clap::Args)]
pub(super) struct SoftwareFlag {
    /// Use software devices, such as PoCL and lavapipe, even when a GPU is covered
    #[arg(long)]
    pub(super) software: bool,
}

pub(super) fn parse_api(typed: &str) -> Result<Api, String> {
    let found = Api::ALL.into_iter().find(|api| api.as_str().eq_ignore_ascii_case(typed.trim()));
    found.ok_or_else(|| format!("the APIs are {}", text::join(Api::ALL.map(Api::as_str))))
}

/// `12h`, `90d` or `1y`, counted from now.
pub(super) fn parse_duration(typed: &str) -> Result<SignedDuration, &'static str> {
    let now = Timestamp::now().to_zoned_datetime(TimeZone::UTC);
    let span = typed.trim().to_lowercase().parse::<Span>().ok();
    let duration = span.and_then(|span| span.to_duration(&now).ok());
    duration.filter(|it| it.is_positive()).ok_or("write a duration such as `12h`, `90d` or `1y`")
}
