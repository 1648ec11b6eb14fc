//! Fetching the chosen code. Data files that hold IR may be withheld, and are then left out.

use std::collections::HashSet;

use kpm_format::blob::Blob;
use kpm_format::{Digest, PackageName, Result};

use crate::install::{Selection, choose};
use crate::lock::Resolution;
use crate::sources::Sources;

/// Fetches what the selections need, except data files with IR that a token or a mirror withholds.
/// Returns how many bytes it fetched, and the blobs that it left out.
pub(crate) fn fetch_unless_withheld(
    sources: &Sources,
    resolution: &Resolution,
    selections: &[Selection],
) -> Result<(u64, HashSet<Digest>)> {
    let mut bytes = 0;
    let (rest, left_out) = fetch_but(sources, resolution, selections, |name, frame| {
        match sources.fetch([(name, frame)]) {
            Ok(fetched) => bytes += fetched,
            Err(_) if sources.is_withheld(name, frame) => return Ok(true),
            Err(error) => return Err(error),
        }
        Ok(false)
    })?;
    Ok((bytes + rest, left_out))
}

/// The same, leaving out every data file that holds IR.
pub(crate) fn fetch_without_ir(
    sources: &Sources,
    resolution: &Resolution,
    selections: &[Selection],
) -> Result<(u64, HashSet<Digest>)> {
    fetch_but(sources, resolution, selections, |_, _| Ok(true))
}

fn fetch_but(
    sources: &Sources,
    resolution: &Resolution,
    selections: &[Selection],
    mut leaves_out: impl FnMut(&PackageName, &Blob) -> Result<bool>,
) -> Result<(u64, HashSet<Digest>)> {
    let mut left_out = HashSet::new();
    for (name, release) in &resolution.releases {
        let tables = release.tables().filter(|(_, table)| table.requirement.code.is_file());
        let frames = tables.flat_map(|(id, _)| release.frames(id));
        let before = left_out.len();
        for frame in frames.filter(|frame| frame.class.is_restricted()) {
            left_out.extend(leaves_out(name, frame)?.then_some(frame.digest));
        }
        if left_out.len() > before {
            sources.cx.warn(format!(
                "leaving out the data files of `{name}` that hold IR\n\
                 they need a registry, a token and a bundle that have IR"
            ));
        }
    }
    // A frame that holds only such a file may also be a device's code.
    for selection in selections {
        let release = &resolution.releases[&selection.package];
        let code =
            selection.assignment.tables.iter().filter(|id| !release.groups[id.group].is_files());
        for frame in code.flat_map(|id| release.frames(*id)) {
            left_out.remove(&frame.digest);
        }
    }
    let blobs =
        choose::blobs(resolution, selections).filter(|(_, blob)| !left_out.contains(&blob.digest));
    Ok((sources.fetch(blobs)?, left_out))
}
