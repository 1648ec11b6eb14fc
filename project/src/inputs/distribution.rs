//! Which Python distribution, conda package or other archive a file came with.

use std::collections::HashMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use kpm_format::{limits, text};
use kpm_library::record::SLIM_FILE;
use kpm_store::atomic::folder_of;
use kpm_store::files::read_at_most;
use serde::Deserialize;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Distribution {
    pub name: String,
    pub version: Option<String>,
    /// The archive, or the folder that it is installed in. Two copies are two distributions.
    pub place: String,
    /// The name of its `.dist-info` folder, if it is Python's.
    pub dist_info: Option<String>,
    /// The profiles that `kpm slim` kept, if it has run.
    pub slimmed_for: Vec<String>,
    /// Whether its metadata says so. That is read only where it is installed.
    pub is_proprietary: bool,
}

/// The headers come first, and a licence's whole text may be among them.
const METADATA_BYTES: u64 = 256 << 10;

impl Distribution {
    /// From `NAME-VERSION.dist-info`.
    pub(super) fn of_dist_info(folder: &str, place: &str) -> Option<Self> {
        let (name, version) = folder.strip_suffix(".dist-info")?.split_once('-')?;
        let name = name.to_lowercase().replace(['_', '.'], "-");
        let (version, dist_info) = (Some(version.into()), Some(folder.into()));
        Some(Self { name, version, place: place.into(), dist_info, ..Self::default() })
    }

    pub(super) fn read_slim_file(&mut self, bytes: &[u8]) {
        let lines = String::from_utf8_lossy(bytes);
        self.slimmed_for = lines.split_whitespace().map(text::excerpt).collect();
    }

    /// From a name such as `NAME-VERSION-BUILD.conda` or `NAME_VERSION_ARCH.deb`.
    pub(super) fn of_archive(shown: &str) -> Self {
        let file_name = shown.rsplit(['/', '\\']).next().unwrap_or_default();
        let starts_version =
            |at: &usize| file_name[at + 1..].starts_with(|c: char| c.is_ascii_digit());
        let separator = if file_name.ends_with(".deb") { '_' } else { '-' };
        let end = file_name.match_indices(separator).map(|(at, _)| at).find(starts_version);
        let version =
            end.and_then(|end| Some(file_name[end + 1..].split_once(separator)?.0.into()));
        Self {
            name: file_name[..end.unwrap_or(file_name.len())].into(),
            version,
            place: shown.into(),
            ..Self::default()
        }
    }
}

impl fmt::Display for Distribution {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let version = self.version.as_ref().map(|it| format!(" {it}")).unwrap_or_default();
        f.write_str(&text::escape_controls(&format!("{}{version}", self.name)))
    }
}

type Owners = (Vec<Distribution>, HashMap<PathBuf, usize>);

/// Reads what pip, uv and conda recorded, in the folders above each file that it is asked about.
#[derive(Default)]
pub struct Installed(Mutex<HashMap<PathBuf, Owners>>);

impl Installed {
    /// Its distribution, and its path in that one's record.
    pub fn owner_of(&self, file: &Path) -> Option<(Distribution, String)> {
        let mut folders = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let mut search = |file: PathBuf| {
            file.ancestors().skip(1).find_map(|folder| {
                let (all, owners) =
                    folders.entry(folder.into()).or_insert_with(|| records_in(folder));
                let inside = file.strip_prefix(folder).ok()?;
                Some((all[*owners.get(inside)?].clone(), inside.to_str()?.replace('\\', "/")))
            })
        };
        // The path as it was given may lead through a link or `..`.
        let real = || Some(folder_of(file).canonicalize().ok()?.join(file.file_name()?));
        search(std::path::absolute(file).ok()?).or_else(|| search(real()?))
    }
}

/// A record that cannot be read leaves its files without an owner.
fn records_in(folder: &Path) -> Owners {
    let place = &folder.to_string_lossy();
    let list = |folder: PathBuf| std::fs::read_dir(folder).into_iter().flatten().flatten();
    let python = list(folder.into()).filter_map(|entry| {
        let mut distribution = Distribution::of_dist_info(entry.file_name().to_str()?, place)?;
        distribution.read_slim_file(&read(&entry.path().join(SLIM_FILE)).unwrap_or_default());
        let metadata = read_at_most(&entry.path().join("METADATA"), METADATA_BYTES);
        distribution.is_proprietary = is_proprietary(&metadata.unwrap_or_default());
        Some((distribution, python_files(&read(&entry.path().join("RECORD"))?)))
    });
    let conda = list(folder.join("conda-meta")).filter_map(|entry| {
        let CondaRecord { name, version, license, files } =
            serde_json::from_slice(&read(&entry.path())?).ok()?;
        let (place, is_proprietary) = (place.to_string(), license.is_some_and(|it| is_closed(&it)));
        Some((
            Distribution { name, version, place, is_proprietary, ..Distribution::default() },
            files,
        ))
    });
    let (mut all, mut owners) = Owners::default();
    for (distribution, files) in python.chain(conda) {
        owners.extend(files.into_iter().map(|file| (file, all.len())));
        all.push(distribution);
    }
    (all, owners)
}

fn read(path: &Path) -> Option<Vec<u8>> {
    path.is_file().then(|| read_at_most(path, limits::METADATA_BYTES.max).ok())?
}

fn is_proprietary(metadata: &[u8]) -> bool {
    let metadata = String::from_utf8_lossy(metadata).to_lowercase();
    let mut headers = metadata.lines().take_while(|line| !line.is_empty());
    let keys = ["license:", "license-expression:", "classifier: license"];
    headers.any(|line| keys.iter().any(|key| line.starts_with(key)) && is_closed(line))
}

fn is_closed(licence: &str) -> bool {
    ["proprietary", "licenseref-nvidia"].iter().any(|mark| licence.to_lowercase().contains(mark))
}

fn python_files(record: &[u8]) -> Vec<PathBuf> {
    let mut reader =
        csv::ReaderBuilder::new().has_headers(false).flexible(true).from_reader(record);
    reader
        .records()
        .flatten()
        .filter_map(|row| Some(row.get(0)?.replace('\\', "/").into()))
        .collect()
}

#[derive(Deserialize)]
struct CondaRecord {
    name: String,
    version: Option<String>,
    license: Option<String>,
    files: Vec<PathBuf>,
}
