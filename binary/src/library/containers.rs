//! The containers that only a driver or a linker reads, and taking them apart.

use std::borrow::Cow;

use kpm_format::Code;
use kpm_format::library::BundleLayout;

use super::host::Placement;
use super::search::Search;
use crate::container::ContainerFormat;
use crate::error::Result;
use crate::region::Region;
use crate::{fatbin, offload};

pub struct Container<'a> {
    pub offset: usize,
    pub stored: &'a [u8],
    /// What it says of each variant.
    pub labels: Vec<Code>,
    format: ContainerFormat,
}

/// A container's entries, in order.
pub struct Contents<'a> {
    /// `None` for a fat binary.
    pub bundle: Option<BundleLayout>,
    /// Each with how many of the labels are its own. A fat binary's are as stored: compressing
    /// them again need not fit, or give the same bytes.
    pub entries: Vec<(Cow<'a, [u8]>, usize)>,
}

/// In order. Those that the library's own code may read are not among them.
pub fn containers<'a>(
    file: &'a [u8],
    on_read: &(dyn Fn(usize) + Sync),
) -> Vec<Result<Container<'a>>> {
    let found = Search::of_containers(file, on_read).filter(|it| it.placement != Placement::Data);
    let found =
        found.filter_map(|it| Some((it.container()?, it.offset, it.stored.map(<[_]>::len))));
    let read = |(format, offset, length): (ContainerFormat, usize, Result<usize>)| {
        let stored = &file[offset..offset + length?];
        let mut container = Container { offset, stored, labels: Vec::new(), format };
        container.labels.extend(format.claims(container.region())?.into_iter().map(|it| it.code));
        Ok(container)
    };
    found.map(read).collect()
}

/// An offload bundle with only the entries that are given. `None` if it would not be smaller than
/// `room`, and so has to stay whole.
pub fn bundle_of(layout: &BundleLayout, entries: &[Option<&[u8]>], room: u64) -> Option<Vec<u8>> {
    offload::put_together(layout, entries).filter(|bundle| (bundle.len() as u64) < room)
}

impl<'a> Container<'a> {
    fn region(&self) -> Region<'a> {
        Region::new(self.format.name(), self.stored, self.offset)
    }

    pub(super) fn inflated_size(&self) -> u64 {
        self.format.inflated_size(self.region())
    }

    /// `None` if it has to stay whole.
    pub fn take_apart(&self) -> Result<Option<Contents<'a>>> {
        if self.format == ContainerFormat::Fatbin {
            let entries = fatbin::take_apart(self.region())?.into_iter();
            let entries = entries.map(|(bytes, labels)| (bytes.into(), labels)).collect();
            return Ok(Some(Contents { bundle: None, entries }));
        }
        Ok(offload::take_apart(self.region())?.map(|(layout, members)| Contents {
            bundle: Some(layout),
            entries: members.iter().map(|member| (member.to_cow(), 1)).collect(),
        }))
    }

    /// The pieces of the container that has only the `kept` variants. `None` if it stays whole.
    pub(super) fn keeping(&self, kept: &[bool]) -> Result<Option<Vec<Cow<'a, [u8]>>>> {
        let Some(Contents { bundle, entries }) = self.take_apart()? else { return Ok(None) };
        let mut kept = kept.iter();
        let mut stays = |labels| kept.by_ref().take(labels).filter(|it| **it).count() > 0;
        if let Some(layout) = bundle {
            let entries: Vec<_> =
                entries.iter().map(|(it, n)| stays(*n).then_some(&**it)).collect();
            return Ok(
                bundle_of(&layout, &entries, self.stored.len() as u64).map(|it| vec![it.into()])
            );
        }
        let entries: Vec<_> =
            entries.into_iter().filter(|(_, n)| stays(*n)).map(|it| it.0).collect();
        let header = fatbin::header(entries.iter().map(|entry| entry.len() as u64).sum());
        Ok(Some([header.into()].into_iter().chain(entries).collect()))
    }
}
