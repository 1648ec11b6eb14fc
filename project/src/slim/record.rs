//! A Python distribution's `RECORD`, which installers check its files against.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use kpm_format::{Digest, Error, Profile, Result};

/// The digest and size of each file that changed, by its path in `RECORD`.
pub(super) type Changes = BTreeMap<String, (Digest, usize)>;

/// The contents of [`SLIM_FILE`](crate::inputs::SLIM_FILE).
pub(super) fn slim_file(profiles: &[Profile]) -> String {
    profiles.iter().map(|profile| format!("{profile}\n")).collect()
}

/// Replaces the rows of the changed files, and adds rows for those that had none.
pub(super) fn updated(record: &[u8], mut changes: Changes) -> Result<Vec<u8>> {
    let mut reader =
        csv::ReaderBuilder::new().has_headers(false).flexible(true).from_reader(record);
    let mut writer = csv::WriterBuilder::new().flexible(true).from_writer(Vec::new());
    let new_row = |path: &str, (digest, size): (Digest, usize)| {
        let hash = URL_SAFE_NO_PAD.encode(hex::decode(digest.hex()).unwrap_or_default());
        csv::StringRecord::from(vec![path.into(), format!("sha256={hash}"), size.to_string()])
    };
    for row in reader.records() {
        let row = row.map_err(Error::new)?;
        let path = row.get(0).unwrap_or_default();
        let changed = changes.remove(&path.replace('\\', "/")).map(|change| new_row(path, change));
        writer.write_record(changed.as_ref().unwrap_or(&row)).map_err(Error::new)?;
    }
    for (path, change) in changes {
        writer.write_record(&new_row(&path, change)).map_err(Error::new)?;
    }
    writer.into_inner().map_err(Error::new)
}
