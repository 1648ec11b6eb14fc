//! Documented limits. Each is far above real use, and is checked before the work that it bounds.

use crate::Diagnostic;

const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;

pub const MODULES: Limit = Limit::new("modules in a package", 100_000);
pub(crate) const VARIANTS: Limit = Limit::new("variants of a module", 1000);
pub const TARGETS: Limit = Limit::new("targets in a list", 1000);
pub const PACKAGE_BYTES: Limit = Limit::new("plain bytes in a package", 64 * GIB);
pub const VARIANT_BYTES: Limit = Limit::new("bytes in a variant", 2 * GIB);
pub const DOCUMENT_BYTES: Limit = Limit::new("bytes in a manifest or signed document", 16 * MIB);
pub const README_BYTES: Limit = Limit::new("bytes in a README", MIB);
/// These two apply when packing or publishing. A stored release that exceeds them still opens.
pub const DESCRIPTION_BYTES: Limit = Limit::new("bytes in a description", 4096);
pub const LICENSE_BYTES: Limit = Limit::new("bytes in a licence", 4096);
pub const REASON_BYTES: Limit = Limit::new("bytes in the reason for a yank or purge", 1024);
pub const METADATA_BYTES: Limit = Limit::new("plain bytes in a table or index", 256 * MIB);
pub const BUILDS: Limit =
    Limit::new("builds in a release", 1000).with_hint("split them among several packages");
pub const FILES: Limit =
    Limit::new("files in a build", 500_000).with_hint("split them among several packages");
pub(crate) const LIBRARY_PARTS: Limit = Limit::new("libraries or parts in a release", 50_000);
pub const VARIANT_SETS: Limit = Limit::new("sets of variants in a library", 1000)
    .with_hint("build its modules for fewer different lists of targets");
pub(crate) const BUILD_FRAME_BYTES: Limit = Limit::new("plain bytes in a build's frame", 64 * MIB);
pub const WHEEL_METADATA_BYTES: Limit =
    Limit::new("bytes in a wheel's METADATA or WHEEL", 16 * MIB)
        .with_hint("shorten its description, and build it again");
/// Its parser recurses at each parenthesis.
pub const REQUIREMENT_BYTES: Limit = Limit::new("bytes in a Requires-Dist line", 1024)
    .with_hint("split it into several, and build the wheel again");
pub const RECORD_BYTES: Limit = Limit::new("bytes in a RECORD or conda record", 64 * MIB)
    .with_hint("it is probably damaged; build or install the distribution again");
pub const LOGIN_BYTES: Limit =
    Limit::new("bytes in a .netrc, Docker's config or a helper's login", MIB)
        .with_hint("check that it holds only logins");
pub const PATCH_BYTES: Limit =
    Limit::new("plain bytes in a patch, its result or its bases", 64 * MIB);
pub(crate) const ZSTD_WINDOW: Limit = Limit::new("bytes in a zstd window", 128 * MIB);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limit {
    name: &'static str,
    pub max: u64,
    hint: Option<&'static str>,
}

impl Limit {
    pub const fn new(name: &'static str, max: u64) -> Self {
        Self { name, max, hint: None }
    }

    pub const fn with_hint(self, hint: &'static str) -> Self {
        Self { hint: Some(hint), ..self }
    }

    pub fn check(self, actual: u64) -> Result<(), LimitError> {
        if actual > self.max { Err(LimitError { limit: self, actual }) } else { Ok(()) }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{actual} is past the limit of {} {}", limit.max, limit.name)]
pub struct LimitError {
    limit: Limit,
    actual: u64,
}

impl Diagnostic for LimitError {
    fn hint(&self) -> Option<String> {
        self.limit.hint.map(Into::into)
    }
}
