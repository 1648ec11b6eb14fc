//! Dropping entries from a library's containers, in place.
//!
//! The kept entries move to their container's front, and the rest becomes zeros. No offset, pointer
//! or length outside the container changes, so the host code stays as it was.

use std::borrow::Cow;

use kpm_format::Code;

use super::containers::containers;
use super::search::INFLATED_BYTES;
use crate::container::ContainerFormat;
use crate::error::Result;

/// A run of the slim file's bytes.
pub enum Span<'a> {
    Bytes(Cow<'a, [u8]>),
    Zeros(usize),
}

/// Says which of one container's entries stay.
pub(super) type Keep<'a> = &'a dyn Fn(&[Code]) -> Vec<bool>;

/// The slim file, which for a host file has the same length.
pub fn slim<'a>(
    file: &'a [u8],
    keep: Keep<'_>,
    on_read: &(dyn Fn(usize) + Sync),
) -> Result<Vec<Span<'a>>> {
    let (mut changing, mut inflated) = (Vec::new(), 0_u64);
    for container in containers(file, on_read) {
        let container = container?;
        let kept = keep(&container.labels);
        if kept.contains(&false) {
            inflated = inflated.saturating_add(container.inflated_size());
            changing.push((container, kept));
        }
    }
    INFLATED_BYTES.check(inflated)?;
    let (mut spans, mut end) = (Vec::new(), 0);
    for (container, kept) in changing {
        let Some(pieces) = container.keeping(&kept)? else { continue };
        let length: usize = pieces.iter().map(|piece| piece.len()).sum();
        spans.push(Span::Bytes(file[end..container.offset].into()));
        spans.extend(pieces.into_iter().map(Span::Bytes));
        spans.push(Span::Zeros(container.stored.len() - length));
        end = container.offset + container.stored.len();
    }
    // Nothing points past a container that is a file of its own, and tools refuse zeros there.
    if end == file.len() && ContainerFormat::of(file).is_some() {
        spans.pop();
    }
    spans.push(Span::Bytes(file[end..].into()));
    Ok(spans)
}
