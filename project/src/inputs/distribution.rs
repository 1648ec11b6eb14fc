//! Which Python distribution, conda package or other archive a file came with.

use std::collections::HashMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use kpm_format::limits::{self, Limit};
use kpm_format::{Error, Result, ResultExt, text};
use kpm_library::record::{self, PACKAGE_FILE, SLIM_FILE};
use kpm_store::atomic::folder_of;
use kpm_store::files::{if_present, is_file, list, read_at_most, read_within};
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
    /// Whether `kpm install` put it there.
    pub is_from_kpm: bool,
    /// Whether its metadata says so. That is read only where it is installed.
    pub is_proprietary: bool,
}

/// The headers come first, and a licence's whole text may be among them.
const METADATA_BYTES: u64 = 256 << 10;
pub(super) const SLIM_FILE_BYTES: Limit = Limit::new("bytes in a KPM_SLIM", 64 << 10)
    .with_hint("it is probably damaged; install the distribution again");

impl Distribution {
    /// From `NAME-VERSION.dist-info`.
    pub(super) fn of_dist_info(folder: &str, place: &str) -> Option<Self> {
        let (name, version) = folder.strip_suffix(".dist-info")?.split_once('-')?;
        let name = name.to_lowercase().replace(['_', '.'], "-");
        let (version, dist_info) = (Some(version.into()), Some(folder.into()));
        Some(Self { name, version, place: place.into(), dist_info, ..Self::default() })
    }

    pub(super) fn read_slim_file(&mut self, bytes: &[u8]) {
        let lines = text::decode(bytes).unwrap_or_default();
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

/// What the records in one folder say.
#[derive(Default)]
struct Owners {
    distributions: Vec<Distribution>,
    /// Positions in `distributions`.
    files: HashMap<PathBuf, usize>,
    /// Why a record was not read.
    unreadable: Option<Error>,
}

/// Reads what pip, uv and conda recorded, in the folders above each file that it is asked about.
#[derive(Default)]
pub struct Installed(Mutex<HashMap<PathBuf, Owners>>);

impl Installed {
    /// Its distribution, and its path in that one's record. It fails if there seems to be none, but
    /// a record could not be read: a file with no owner has no licence and no `RECORD` to respect.
    pub fn owner_of(&self, file: &Path) -> Result<Option<(Distribution, String)>> {
        let mut folders = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let mut unreadable = None;
        let mut search = |file: PathBuf| {
            file.ancestors().skip(1).find_map(|folder| {
                let owners = folders.entry(folder.into()).or_insert_with(|| records_in(folder));
                unreadable = unreadable.take().or(owners.unreadable.clone());
                let inside = file.strip_prefix(folder).ok()?;
                let owner = owners.distributions[*owners.files.get(inside)?].clone();
                Some((owner, inside.to_str()?.replace('\\', "/")))
            })
        };
        // The path as it was given may lead through a link or `..`.
        let mut found = search(std::path::absolute(file)?);
        if found.is_none() {
            let real = if_present(fs_err::canonicalize(folder_of(file)))?;
            found = real.zip(file.file_name()).and_then(|(folder, name)| search(folder.join(name)));
        }
        unreadable.filter(|_| found.is_none()).map_or(Ok(found), Err)
    }
}

type Record = (Distribution, Vec<PathBuf>);

/// A damaged record leaves its files without an owner.
fn records_in(folder: &Path) -> Owners {
    let place = &folder.to_string_lossy();
    let mut owners = Owners::default();
    let [entries, conda] = [folder, &folder.join("conda-meta")].map(|folder| {
        list(folder).map_err(|error| owners.unreadable = Some(error.into())).unwrap_or_default()
    });
    let python = entries.iter().filter_map(|path| {
        let distribution = Distribution::of_dist_info(path.file_name()?.to_str()?, place)?;
        python_record(path, distribution).transpose()
    });
    let conda = conda.iter().filter_map(|path| conda_record(path, place).transpose());
    for record in python.chain(conda) {
        match record {
            Ok((distribution, files)) => {
                let position = owners.distributions.len();
                owners.files.extend(files.into_iter().map(|file| (file, position)));
                owners.distributions.push(distribution);
            }
            Err(error) => owners.unreadable = Some(error),
        }
    }
    owners
}

fn python_record(dist_info: &Path, mut distribution: Distribution) -> Result<Option<Record>> {
    let path = dist_info.join("RECORD");
    let Some(rows) = read(&path, limits::RECORD_BYTES)? else { return Ok(None) };
    record::check_limits(&rows).context(|| format!("cannot read `{}`", path.display()))?;
    let profiles = read(&dist_info.join(SLIM_FILE), SLIM_FILE_BYTES)?;
    distribution.read_slim_file(&profiles.unwrap_or_default());
    distribution.is_from_kpm = is_file(&dist_info.join(PACKAGE_FILE))?;
    let metadata = if_present(read_at_most(&dist_info.join("METADATA"), METADATA_BYTES))?;
    distribution.is_proprietary = is_proprietary(&metadata.unwrap_or_default());
    Ok(Some((distribution, python_files(&rows))))
}

fn conda_record(path: &Path, place: &str) -> Result<Option<Record>> {
    let json = read(path, limits::RECORD_BYTES)?.unwrap_or_default();
    Ok(serde_json::from_slice(&json).ok().map(|CondaRecord { name, version, license, files }| {
        let (place, is_proprietary) = (place.into(), license.is_some_and(|it| is_closed(&it)));
        (Distribution { name, version, place, is_proprietary, ..Distribution::default() }, files)
    }))
}

/// `None` if there is no such file that this user may read.
fn read(path: &Path, limit: Limit) -> Result<Option<Vec<u8>>> {
    let is_readable = is_file(path)? && if_present(fs_err::File::open(path))?.is_some();
    is_readable.then(|| read_within(path, limit)).transpose()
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
