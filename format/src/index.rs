//! A registry's indexes. The signed head refers to an index for each namespace, which refers to an
//! index for each package, all by digest.

use semver::Version;
use serde::{Deserialize, Serialize};

use crate::blob::{Blob, Class};
use crate::document::Document;
use crate::{Digest, Hasher, Namespace, PackageName};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NamespaceIndex {
    pub namespace: Namespace,
    /// Each package's index, named without the namespace.
    pub blobs: Vec<Blob>,
    /// Only in a view: the digest of each entry that it leaves out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    hidden: Option<Vec<Digest>>,
}

impl NamespaceIndex {
    pub fn empty(namespace: Namespace) -> Self {
        Self { namespace, blobs: Vec::new(), hidden: None }
    }

    /// Whether this is a [view](Self::view), so that a package which it lacks may still exist.
    pub fn is_view(&self) -> bool {
        self.hidden.is_some()
    }

    /// Whether it is a view that leaves out any package.
    pub fn hides_any(&self) -> bool {
        self.hidden.as_ref().is_some_and(|hidden| !hidden.is_empty())
    }

    /// The index for a reader who may know only some of the packages, chosen by short name.
    pub fn view(&self, is_visible: impl Fn(&str) -> bool) -> Self {
        let (shown, others): (Vec<_>, _) =
            self.packages().partition(|blob| blob.name.as_deref().is_some_and(&is_visible));
        let (namespace, blobs) = (self.namespace.clone(), shown.into_iter().cloned().collect());
        Self { namespace, blobs, hidden: Some(self.hidden_and(others)) }
    }

    /// A digest over the packages' entries, which is the same for an index and all its views.
    pub fn packages_digest(&self) -> Digest {
        let mut hasher = Hasher::default();
        for entry in self.hidden_and(self.packages()) {
            hasher.update(entry.hex().as_bytes());
        }
        hasher.finish()
    }

    fn packages(&self) -> impl Iterator<Item = &Blob> {
        self.blobs.iter().filter(|blob| blob.class == Class::Package)
    }

    /// An entry's digest covers the package index's digest, so a guessed name cannot be confirmed.
    /// The digests are sorted, since name order would leak information about the names.
    fn hidden_and<'a>(&self, entries: impl IntoIterator<Item = &'a Blob>) -> Vec<Digest> {
        let digest = |Blob { name, digest, .. }: &Blob| {
            Digest::of(format!("{} {digest}", name.as_deref().unwrap_or_default()).as_bytes())
        };
        let mut digests: Vec<_> = entries.into_iter().map(digest).collect();
        digests.extend(self.hidden.iter().flatten());
        digests.sort_unstable();
        digests
    }
}

impl Document for NamespaceIndex {
    const NAME: &'static str = "namespace index";
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PackageIndex {
    pub name: PackageName,
    /// Oldest first.
    #[serde(with = "stored")]
    pub versions: Vec<IndexedVersion>,
}

impl PackageIndex {
    pub fn get(&self, version: &Version) -> Option<&IndexedVersion> {
        self.versions.iter().find(|entry| entry.version == *version)
    }
}

impl Document for PackageIndex {
    const NAME: &'static str = "package index";
}

#[derive(Clone, Debug, PartialEq)]
pub struct IndexedVersion {
    pub version: Version,
    pub release: Digest,
    pub publisher: Digest,
    /// The reason, which may be empty.
    pub yanked: Option<String>,
}

/// A publisher is stored only where it changes. Every publish reads and writes the whole list,
/// and this nearly halves it.
mod stored {
    use std::borrow::Cow;

    use serde::{Deserializer, Serializer, de};

    use super::{Deserialize, Digest, IndexedVersion, Serialize, Version};

    #[derive(Serialize, Deserialize)]
    struct Entry<'a> {
        version: Cow<'a, Version>,
        release: Digest,
        #[serde(skip_serializing_if = "Option::is_none")]
        publisher: Option<Digest>,
        #[serde(skip_serializing_if = "Option::is_none")]
        yanked: Option<Cow<'a, str>>,
    }

    pub(super) fn serialize<S: Serializer>(
        all: &[IndexedVersion],
        to: S,
    ) -> Result<S::Ok, S::Error> {
        let mut last = None;
        to.collect_seq(all.iter().map(|it| Entry {
            version: Cow::Borrowed(&it.version),
            release: it.release,
            publisher: (last.replace(it.publisher) != Some(it.publisher)).then_some(it.publisher),
            yanked: it.yanked.as_deref().map(Cow::Borrowed),
        }))
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(
        from: D,
    ) -> Result<Vec<IndexedVersion>, D::Error> {
        let mut last = None;
        let complete = |Entry { version, release, publisher, yanked }| {
            last = publisher.or(last);
            let publisher = last.ok_or_else(|| de::Error::missing_field("publisher"))?;
            let (version, yanked) = (version.into_owned(), yanked.map(Cow::into_owned));
            Ok(IndexedVersion { version, release, publisher, yanked })
        };
        Vec::deserialize(from)?.into_iter().map(complete).collect()
    }
}

/// The blob of this class and name in a head or index.
pub fn find<'a>(blobs: &'a [Blob], class: &Class, name: &str) -> Option<&'a Blob> {
    // kpm sorts them by name, but the format does not require it.
    let (before, from) =
        blobs.split_at(blobs.partition_point(|it| it.name.as_deref() < Some(name)));
    let mut nearest_first = from.iter().chain(before);
    nearest_first.find(|blob| blob.class == *class && blob.name.as_deref() == Some(name))
}

/// Adds `blob` to a head or index, in place of any with its class and name.
pub fn insert(blobs: &mut Vec<Blob>, blob: Blob) {
    blobs.retain(|old| (&old.class, &old.name) != (&blob.class, &blob.name));
    let position = blobs.partition_point(|old| old.name <= blob.name);
    blobs.insert(position, blob);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_publisher_is_stored_only_where_it_changes() {
        let entry = |(minor, publisher): (u64, u8)| IndexedVersion {
            version: Version::new(1, minor, 0),
            release: Digest::of(b""),
            publisher: Digest::of(&[publisher]),
            yanked: (minor == 1).then(String::new),
        };
        let versions = (0..).zip([7, 7, 8, 7, 7]).map(entry).collect();
        let index = PackageIndex { name: "acme/blas".parse().unwrap(), versions };
        let json = String::from_utf8(index.to_json()).unwrap();
        assert_eq!(json.matches("publisher").count(), 3);
        assert_eq!(PackageIndex::from_json(json.as_bytes()).unwrap().versions, index.versions);
        let without_first = json.replacen("publisher", "other", 1);
        assert!(PackageIndex::from_json(without_first.as_bytes()).is_err());
    }

    #[test]
    fn a_view_has_the_digest_of_its_index_only_while_it_is_true() {
        let mut index = NamespaceIndex::empty("acme".parse().unwrap());
        for name in ["blas", "fft", "unannounced"] {
            let (blob, _) = Blob::seal(Class::Package, name.as_bytes(), 1).unwrap();
            insert(&mut index.blobs, Blob { name: Some(name.into()), ..blob });
        }
        let view = index.view(|name| name != "unannounced").view(|name| name == "blas");
        let json = String::from_utf8(view.to_json()).unwrap();
        assert!(!json.contains("unannounced") && !json.contains(&index.blobs[2].digest.hex()));
        assert_eq!(view.blobs, index.blobs[..1]);
        assert_eq!(view.packages_digest(), index.packages_digest());
        let forgeries: [fn(&mut NamespaceIndex); 4] = [
            |view| view.blobs[0].name = Some("fft".into()),
            |view| view.blobs[0].digest = Digest::of(b"older"),
            |view| view.blobs.clear(),
            |view| view.hidden = None,
        ];
        for forge in forgeries {
            let mut forged = view.clone();
            forge(&mut forged);
            assert_ne!(forged.packages_digest(), index.packages_digest());
        }
    }

    #[test]
    fn a_blob_is_found_in_any_order() {
        let (blob, _) = Blob::seal(Class::Package, b"", 1).unwrap();
        for names in [["a", "b", "c"], ["c", "a", "b"], ["b", "c", "a"]] {
            let blobs = names.map(|name| Blob { name: Some(name.into()), ..blob.clone() });
            for (name, blob) in names.iter().zip(&blobs) {
                assert_eq!(find(&blobs, &Class::Package, name), Some(blob));
                assert_eq!(find(&blobs, &Class::Namespace, name), None);
            }
        }
    }
}
