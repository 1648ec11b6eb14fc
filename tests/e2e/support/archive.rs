//! Looking inside a `.kpkg` with a plain tar reader.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::PathBuf;

use base64::Engine;
use kpm_format::document::Document;
use kpm_format::release::Release;

pub(crate) struct Kpkg {
    pub(crate) path: PathBuf,
    /// Each member's name, and where its contents lie in the file.
    pub(crate) members: Vec<(String, Range<usize>)>,
    /// Not verified.
    pub(crate) release: Release,
}

impl Kpkg {
    pub(crate) fn open(path: PathBuf) -> Self {
        let bytes = fs_err::read(&path).unwrap();
        let mut members = Vec::new();
        for entry in tar::Archive::new(&bytes[..]).entries().unwrap().map(Result::unwrap) {
            let start = entry.raw_file_position() as usize;
            let name = entry.path().unwrap().to_str().unwrap().to_owned();
            members.push((name, start..start + entry.size() as usize));
        }
        let envelope: serde_json::Value =
            serde_json::from_slice(&bytes[members[0].1.clone()]).unwrap();
        let payload = envelope["payload"].as_str().unwrap();
        let payload = base64::engine::general_purpose::STANDARD.decode(payload).unwrap();
        Self { path, members, release: Release::from_json(&payload).unwrap() }
    }

    /// The targets whose frames are among these paths, which may be URLs' or files'.
    pub(crate) fn targets_among(&self, paths: &[impl AsRef<str>]) -> Vec<String> {
        let names: BTreeSet<_> =
            paths.iter().filter_map(|path| path.as_ref().rsplit('/').next()).collect();
        let is_among =
            |id| self.release.frames(id).any(|frame| names.contains(&*frame.digest.hex()));
        let tables = self.release.tables().filter(|(id, _)| is_among(*id));
        let targets: BTreeSet<_> =
            tables.map(|(_, table)| table.requirement.code.target_name()).collect();
        targets.into_iter().collect()
    }

    /// The hex digest of a target's first frame, which ends its path in a registry or a store.
    pub(crate) fn frame_of(&self, target: &str) -> String {
        let mut tables = self.release.tables();
        let (id, _) = tables.find(|(_, it)| it.requirement.code.target_name() == target).unwrap();
        self.release.frames(id).next().unwrap().digest.hex()
    }
}
