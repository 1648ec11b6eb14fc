//! What a distribution's `.dist-info` says of its slim files.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use kpm_format::limits::{self, Limit, LimitError};
use kpm_format::{Digest, Error, Profile, Result};

/// In a `.dist-info` folder: the profiles that were kept, one to a line.
pub const SLIM_FILE: &str = "KPM_SLIM";
/// In a `.dist-info` folder: the package that it came from, then what tells this build from others.
pub const PACKAGE_FILE: &str = "KPM_PACKAGE";

/// Room for the most files that a build may have. Each row or field costs far more than its bytes.
const SEPARATORS: Limit = Limit::new("commas and line ends in a RECORD", 4 * limits::FILES.max)
    .with_hint("it is probably damaged; build or install the distribution again");

/// The digest and size of each file that changed, by its path in `RECORD`.
pub type Changes = BTreeMap<String, (Digest, u64)>;

pub fn slim_file(profiles: &[Profile]) -> String {
    profiles.iter().map(|profile| format!("{profile}\n")).collect()
}

/// The `.dist-info` folder, if this path in a wheel is its `RECORD`.
pub fn folder_of_record(path: &str) -> Option<&str> {
    path.strip_suffix("/RECORD").filter(|it| it.ends_with(".dist-info") && !it.contains('/'))
}

/// As `RECORD` writes it.
pub fn hash(digest: Digest) -> String {
    format!("sha256={}", URL_SAFE_NO_PAD.encode(digest.as_bytes()))
}

/// For a `RECORD` that is about to be parsed.
pub fn check_limits(record: &[u8]) -> Result<(), LimitError> {
    limits::RECORD_BYTES.check(record.len() as u64)?;
    let separators = record.iter().filter(|byte| matches!(byte, b',' | b'\r' | b'\n'));
    SEPARATORS.check(separators.take(SEPARATORS.max as usize + 1).count() as u64)
}

/// Replaces the rows of the changed files, and adds rows for those that had none.
pub fn updated(
    record: &[u8],
    mut changes: Changes,
    is_gone: impl Fn(&str) -> bool,
) -> Result<Vec<u8>> {
    check_limits(record)?;
    let mut reader =
        csv::ReaderBuilder::new().has_headers(false).flexible(true).from_reader(record);
    let mut writer = csv::WriterBuilder::new().flexible(true).from_writer(Vec::new());
    let new_row = |path: &str, (digest, size): (Digest, u64)| {
        csv::StringRecord::from(vec![path.into(), hash(digest), size.to_string()])
    };
    for row in reader.records() {
        let row = row.map_err(Error::new)?;
        let path = row.get(0).unwrap_or_default();
        let portable = path.replace('\\', "/");
        let changed = changes.remove(&portable).map(|change| new_row(path, change));
        if !is_gone(&portable) {
            writer.write_record(changed.as_ref().unwrap_or(&row)).map_err(Error::new)?;
        }
    }
    for (path, change) in changes {
        writer.write_record(&new_row(&path, change)).map_err(Error::new)?;
    }
    writer.into_inner().map_err(Error::new)
}
