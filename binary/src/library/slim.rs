//! Dropping entries from a library's containers, in place.
//!
//! The kept entries move to their container's front, and the rest becomes zeros. No offset, pointer
//! or length outside the container changes, so the host code stays as it was.

use std::borrow::Cow;

use kpm_format::Code;

use super::host::Placement;
use super::search::Search;
use crate::container::ContainerFormat;
use crate::error::Result;
use crate::{fatbin, offload};

/// A run of the slim file's bytes.
pub enum Span<'a> {
    Bytes(Cow<'a, [u8]>),
    Zeros(usize),
}

/// Says which of one container's entries stay.
pub(super) type Keep<'a> = &'a dyn Fn(&[Code]) -> Vec<bool>;

/// The slim file, which for a host file has the same length. Containers that the library's own code may read
/// stay whole, as does one whose slim form would not fit its place.
pub fn slim<'a>(
    file: &'a [u8],
    keep: Keep<'_>,
    on_read: &(dyn Fn(usize) + Sync),
) -> Result<Vec<Span<'a>>> {
    let (mut spans, mut end) = (Vec::new(), 0);
    for found in Search::of_containers(file, on_read).filter(|it| it.placement != Placement::Data) {
        let (Some(format), stored) = (found.container(), found.stored?) else { continue };
        let container =
            format.region(file, found.offset).part("the container", 0, stored.len() as u64)?;
        let codes: Vec<_> = format.claims(container)?.into_iter().map(|claim| claim.code).collect();
        let kept = keep(&codes);
        let pieces = match format {
            _ if !kept.contains(&false) => None,
            ContainerFormat::Fatbin => Some(fatbin::keeping(container, &kept)?),
            ContainerFormat::OffloadBundle => {
                offload::keeping(container, &kept)?.map(|it| vec![it.into()])
            }
        };
        let Some(pieces) = pieces else { continue };
        let length: usize = pieces.iter().map(|piece| piece.len()).sum();
        if length < stored.len() {
            spans.push(Span::Bytes(file[end..found.offset].into()));
            spans.extend(pieces.into_iter().map(Span::Bytes));
            spans.push(Span::Zeros(stored.len() - length));
            end = found.offset + stored.len();
        }
    }
    // Nothing points past a container that is a file of its own, and tools refuse zeros there.
    if end == file.len() && ContainerFormat::of(file).is_some() {
        spans.pop();
    }
    spans.push(Span::Bytes(file[end..].into()));
    Ok(spans)
}
