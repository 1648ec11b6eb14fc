//! A build's files, and where each of their bytes is.

use std::collections::BTreeSet;
use std::path::{Component, Path};

use serde::{Deserialize, Serialize};

use super::LibraryCode;
use crate::blob::{Blob, BlobIndex};
use crate::document::{Document, is_default};
use crate::{Digest, limits, text};

const MAX_PATH_BYTES: usize = 4096;
const MAX_ALIGNMENT: u64 = 4096;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Tree {
    pub files: Vec<File>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub links: Vec<Link>,
    /// Only the empty ones.
    #[serde(default, skip_serializing_if = "is_default")]
    pub folders: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct File {
    pub path: String,
    pub size: u64,
    /// Of the original file.
    pub digest: Digest,
    #[serde(default, skip_serializing_if = "is_default")]
    pub executable: bool,
    /// Its bytes outside the containers, in order.
    #[serde(default, skip_serializing_if = "is_default")]
    pub spans: Vec<Span>,
    /// A position in the release's `library_code`, if it has containers.
    #[serde(default, skip_serializing_if = "is_default")]
    pub code: Option<usize>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub containers: Vec<Container>,
}

/// A frame's position in the release, and an offset and a length in its plain bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span(pub BlobIndex, pub u64, pub u64);

/// A fat binary or an offload bundle.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Container {
    pub offset: u64,
    pub size: u64,
    pub group: usize,
    pub entries: Vec<Entry>,
    /// Absent in a fat binary.
    #[serde(default, skip_serializing_if = "is_default")]
    pub bundle: Option<BundleLayout>,
    /// An offload bundle as it was stored.
    #[serde(default, skip_serializing_if = "is_default")]
    pub original: Vec<Span>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub part: usize,
    pub spans: Vec<Span>,
}

/// All of an offload bundle but its entries' bytes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BundleLayout {
    /// The ID of each entry.
    pub ids: Vec<String>,
    /// The IDs of the empty entries for the host, which always stay.
    pub hosts: Vec<String>,
    pub alignment: u64,
    /// The version and the method, if it is compressed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub compression: Option<[u16; 2]>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Link {
    pub path: String,
    pub target: String,
}

impl Span {
    pub fn total<'a>(spans: impl IntoIterator<Item = &'a Self>) -> u64 {
        spans.into_iter().fold(0, |sum, Self(_, _, length)| length.saturating_add(sum))
    }
}

impl Container {
    /// A fat binary's header, which is not stored.
    pub const HEADER_BYTES: u64 = 16;

    fn spans(&self) -> impl Iterator<Item = &Span> {
        self.entries.iter().flat_map(|entry| &entry.spans).chain(&self.original)
    }

    fn is_sound(&self) -> bool {
        let entries = Span::total(self.entries.iter().flat_map(|entry| &entry.spans));
        match &self.bundle {
            None => {
                self.original.is_empty()
                    && entries.checked_add(Self::HEADER_BYTES) == Some(self.size)
            }
            Some(layout) => {
                layout.ids.len() == self.entries.len()
                    && layout.alignment.is_power_of_two()
                    && layout.alignment <= MAX_ALIGNMENT
                    && (layout.ids.len() + layout.hosts.len()) as u64 <= limits::TARGETS.max
                    && entries.max(self.size) <= limits::VARIANT_BYTES.max
                    && Span::total(&self.original) == self.size
            }
        }
    }
}

impl File {
    /// Whether its spans and containers make exactly its size, from frames that the release has.
    pub(crate) fn is_sound(&self, blobs: &[Blob], code: &[LibraryCode]) -> bool {
        let fits = |&Span(frame, offset, length): &Span| {
            let end = offset.checked_add(length);
            let frame = blobs.get(frame).filter(|it| it.plain <= limits::BUILD_FRAME_BYTES.max);
            frame.zip(end).is_some_and(|(frame, end)| end <= frame.plain)
        };
        let groups = self.code.and_then(|it| code.get(it)).map(|it| &it.groups);
        let (mut end, mut contained) = (0, 0);
        for container in &self.containers {
            let parts = groups.and_then(|all| all.get(container.group)).map(|it| it.parts.len());
            let next = container.offset.checked_add(container.size).filter(|it| *it <= self.size);
            let Some(next) = next.filter(|_| container.offset >= end) else { return false };
            (end, contained) = (next, contained + container.size);
            let has_parts = container.entries.iter().all(|entry| Some(entry.part) < parts);
            if !(has_parts && container.is_sound() && container.spans().all(fits)) {
                return false;
            }
        }
        self.spans.iter().all(fits) && Span::total(&self.spans) == self.size - contained
    }
}

impl Tree {
    /// Checks that nothing can land outside the build's folder, by its name or through a link.
    pub fn check_places<'a>(
        others: impl IntoIterator<Item = &'a str>,
        links: &'a [Link],
    ) -> Result<(), String> {
        let mut paths = BTreeSet::new();
        for path in others.into_iter().chain(links.iter().map(|link| &*link.path)) {
            check_path(path)?;
            if !paths.insert(path) {
                return Err(format!("it has `{}` twice", text::excerpt(path)));
            }
        }
        for path in &paths {
            let mut above = path.match_indices('/').map(|(at, _)| &path[..at]);
            if let Some(above) = above.find(|above| paths.contains(above)) {
                let [path, above] = [path, above].map(text::excerpt);
                return Err(format!("`{path}` lies under `{above}`, which is a link or a file"));
            }
        }
        links.iter().try_for_each(Link::check)
    }
}

impl Link {
    /// `..` may only come first: after a name that is a link, it would not undo that name.
    pub fn check(&self) -> Result<(), String> {
        let steps = || self.target.split('/').filter(|step| !matches!(*step, "" | "."));
        let up = steps().take_while(|step| *step == "..").count();
        let is_inside = !self.target.starts_with('/')
            && (1..=MAX_PATH_BYTES).contains(&self.target.len())
            && up <= self.path.matches('/').count()
            && steps().skip(up).all(|step| check_path(step).is_ok());
        let [path, target] = [&*self.path, &self.target].map(text::excerpt);
        is_inside
            .then_some(())
            .ok_or(format!("the link `{path}` to `{target}` may lead outside it"))
    }
}

/// Checks a relative path with `/` between its parts.
pub fn check_path(path: &str) -> Result<(), String> {
    // Each system decides for itself what is a plain name: `C:x` is none on Windows.
    let is_name = |part: &str| {
        let mut components = Path::new(part).components();
        matches!((components.next(), components.next()), (Some(Component::Normal(_)), None))
    };
    let shown = || text::excerpt(path);
    if !path.split('/').all(is_name) || path.contains('\\') {
        Err(format!("`{}` may lie outside it", shown()))
    } else if path.len() > MAX_PATH_BYTES || path.contains(text::is_control) {
        Err(format!("`{}` is too long, or has a control character", shown()))
    } else {
        Ok(())
    }
}

impl Document for Tree {
    const NAME: &'static str = "list of files";

    fn validate(&self) -> Result<(), String> {
        let count = self.files.len() + self.links.len() + self.folders.len();
        let bytes = self.files.iter().fold(0, |sum, file| file.size.saturating_add(sum));
        (limits::FILES.check(count as u64).and(limits::PACKAGE_BYTES.check(bytes)))
            .map_err(|error| error.to_string())?;
        let files = self.files.iter().map(|file| &*file.path);
        Self::check_places(files.chain(self.folders.iter().map(String::as_str)), &self.links)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_may_land_outside_by_its_name_or_through_a_link() {
        let check = |files: &[&str], links: &[(&str, &str)]| {
            let link =
                |&(path, target): &(&str, &str)| Link { path: path.into(), target: target.into() };
            let links: Vec<_> = links.iter().map(link).collect();
            Tree::check_places(files.iter().copied(), &links).is_ok()
        };
        assert!(check(&["lib/a.so.1", "aux.h"], &[("lib/a.so", "./a.so.1"), ("x/y", "../lib/")]));
        for name in ["", "/etc/x", "../x", "a/../../x", "a//b", "./a", "a\\..\\b", "a\n", "a/"] {
            assert!(!check(&[name], &[]), "{name:?}");
        }
        for target in ["/etc", "../..", "", "d/up/..", "..\\.."] {
            assert!(!check(&[], &[("d/up", ".."), ("d/x", target)]), "{target:?}");
        }
        assert!(!check(&["lib/x"], &[("lib", ".")]) && !check(&["a", "a"], &[]));
    }
}
