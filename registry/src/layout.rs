//! Where each file of a repository lives. Rights are prefixes of these paths.

use std::fmt;

use kpm_format::blob::{Blob, Class};
use kpm_format::{Digest, Namespace, PackageName};

/// One file of a repository. Nothing but a `Key` ever becomes a path or a URL.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Key {
    /// A copy of the newest log entry. It is a hint, and may lag.
    Head,
    /// The head with this sequence number. Creating it is the commit.
    Log(u64),
    /// A chain of roots or keysets, or a head's blob of an unknown class.
    Trust(Digest),
    NamespaceIndex(Namespace, Digest),
    /// What the reader may see of that index. A server computes it, and only a mirror stores one.
    NamespaceView(Namespace, Digest),
    /// A release's envelope, by the digest of its payload.
    Release(PackageName, Digest),
    /// A package's index, metadata, binaries and data files.
    Blob(PackageName, Digest),
    /// IR has a prefix of its own, so that a licence can leave it out.
    Ir(PackageName, Digest),
}

impl Key {
    pub fn of_package_blob(package: &PackageName, blob: &Blob) -> Self {
        let key = if blob.class.is_restricted() { Self::Ir } else { Self::Blob };
        key(package.clone(), blob.digest)
    }

    /// Anything but a namespace's index is visible to every reader, even a newer kpm's class.
    pub(crate) fn of_head_blob(blob: &Blob) -> Self {
        match (&blob.class, blob.name.as_deref().map(str::parse)) {
            (Class::Namespace, Some(Ok(namespace))) => Self::NamespaceIndex(namespace, blob.digest),
            _ => Self::Trust(blob.digest),
        }
    }

    /// Anything but a package's index is stored beside the namespace's index.
    pub(crate) fn of_namespace_blob(namespace: &Namespace, blob: &Blob) -> Self {
        match Self::package_of(namespace, blob) {
            Some(package) => Self::Blob(package, blob.digest),
            None => Self::NamespaceIndex(namespace.clone(), blob.digest),
        }
    }

    /// The package that an entry in a namespace's index refers to.
    pub(crate) fn package_of(namespace: &Namespace, blob: &Blob) -> Option<PackageName> {
        let short_name = blob.name.as_ref().filter(|_| blob.class == Class::Package)?;
        format!("{namespace}/{short_name}").parse().ok()
    }

    /// The key with exactly this path, if there is one.
    pub fn parse(path: &str) -> Option<Self> {
        let key = match path.split('/').collect::<Vec<_>>()[..] {
            ["head"] => Self::Head,
            ["log", sequence] => Self::Log(sequence.parse().ok()?),
            ["trust", hex] => Self::Trust(Digest::from_hex(hex)?),
            ["packages", namespace, "_index", hex] => {
                Self::NamespaceIndex(namespace.parse().ok()?, Digest::from_hex(hex)?)
            }
            ["packages", namespace, "_view", hex] => {
                Self::NamespaceView(namespace.parse().ok()?, Digest::from_hex(hex)?)
            }
            ["packages", namespace, name, folder, hex] => {
                let key = match folder {
                    "releases" => Self::Release,
                    "blobs" => Self::Blob,
                    "ir" => Self::Ir,
                    _ => return None,
                };
                key(format!("{namespace}/{name}").parse().ok()?, Digest::from_hex(hex)?)
            }
            _ => return None,
        };
        (key.to_string() == path).then_some(key)
    }

    /// Whether its bytes never change. A release's can, when it is signed again.
    pub fn is_immutable(&self) -> bool {
        !matches!(self, Self::Head | Self::Log(_) | Self::Release(..) | Self::NamespaceView(..))
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Head => f.write_str("head"),
            Self::Log(sequence) => write!(f, "log/{sequence}"),
            Self::Trust(digest) => write!(f, "trust/{}", digest.hex()),
            Self::NamespaceIndex(namespace, digest) => {
                write!(f, "packages/{namespace}/_index/{}", digest.hex())
            }
            Self::NamespaceView(namespace, digest) => {
                write!(f, "packages/{namespace}/_view/{}", digest.hex())
            }
            Self::Release(package, digest) => {
                write!(f, "packages/{package}/releases/{}", digest.hex())
            }
            Self::Blob(package, digest) => write!(f, "packages/{package}/blobs/{}", digest.hex()),
            Self::Ir(package, digest) => write!(f, "packages/{package}/ir/{}", digest.hex()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_key_has_exactly_one_path() {
        let hex = Digest::of(b"").hex();
        for path in [
            "head".into(),
            "log/7".into(),
            format!("packages/a/_index/{hex}"),
            format!("packages/a/_view/{hex}"),
            format!("packages/a/b/ir/{hex}"),
        ] {
            assert_eq!(Key::parse(&path).unwrap().to_string(), path);
        }
        for path in [
            "log/07".into(),
            "head/".into(),
            format!("packages/../b/ir/{hex}"),
            format!("packages/A/b/ir/{hex}"),
        ] {
            assert_eq!(Key::parse(&path), None);
        }
    }
}
