//! Fills a registry with copies of its one release, for `releases.py`.
//!
//! Usage: bench-crowd REGISTRY KPM_HOME PACKAGES VERSIONS
//!
//! The packages are `p0`, `p1` and so on, and the versions `1.0.0`, `1.1.0` and so on. Publishing
//! each in turn would take minutes, so this writes only the last indexes, and syncs nothing. The
//! log still has an entry for each release.

use std::error::Error;
use std::path::Path;
use std::sync::Arc;

use kpm_format::blob::{Blob, Class};
use kpm_format::document::Document;
use kpm_format::index::{self, IndexedVersion, NamespaceIndex, PackageIndex};
use kpm_format::release::Release;
use kpm_format::{Digest, PackageName};
use kpm_registry::storage::Folder;
use kpm_registry::{Client, Key};
use kpm_signing::{Envelope, PrivateKey, VerifiedHead};
use kpm_store::atomic;
use semver::Version;

type Result<T, E = Box<dyn Error>> = std::result::Result<T, E>;

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [registry, home, packages, versions] = &arguments[..] else {
        return Err("usage: bench-crowd REGISTRY KPM_HOME PACKAGES VERSIONS".into());
    };
    let (registry, home) = (Path::new(registry), Path::new(home));
    let (packages, versions): (u64, u64) = (packages.parse()?, versions.parse()?);
    let (head, model) =
        tokio::runtime::Builder::new_current_thread().build()?.block_on(only_release(registry))?;
    let author = [key(&home.join("keys/default"))?];
    let index_key = [key(&home.join("index-keys").join(head.roots().id().hex()))?];

    let namespace = model.name.namespace().clone();
    let mut listing = NamespaceIndex::empty(namespace.clone());
    for number in 0..packages {
        let name = format!("{namespace}/p{number}").parse()?;
        let package = put_releases(registry, &model, name, versions, &author)?;
        let (name, place) = (&package.name, |digest| Key::Blob(package.name.clone(), digest));
        let blob = put_index(registry, Class::Package, name.short_name(), &package, place)?;
        index::insert(&mut listing.blobs, blob);
    }
    let place = |digest| Key::NamespaceIndex(namespace.clone(), digest);
    let blob = put_index(registry, Class::Namespace, namespace.as_str(), &listing, place)?;

    let mut head = head.head().clone();
    index::insert(&mut head.blobs, blob);
    let mut entry = Vec::new();
    for _ in 0..packages * versions {
        head.sequence += 1;
        entry = Envelope::sign(&head, &index_key).to_json();
        put(registry, &Key::Log(head.sequence), &entry)?;
    }
    put(registry, &Key::Head, &entry)
}

async fn only_release(registry: &Path) -> Result<(VerifiedHead, Release)> {
    let client = Client::new(Arc::new(Folder::new(registry.into())));
    let head = client.head(None).await?;
    let package = client.all_packages(&head).await?.pop().ok_or("it has no package")?;
    let entry = package.versions.first().ok_or("it has no release")?;
    Ok((head, client.listed_release(&package.name, entry).await?))
}

fn key(path: &Path) -> Result<PrivateKey> {
    Ok(PrivateKey::from_openssh(&fs_err::read_to_string(path)?, None)?)
}

fn put_releases(
    registry: &Path,
    model: &Release,
    name: PackageName,
    versions: u64,
    author: &[PrivateKey],
) -> Result<PackageIndex> {
    for blob in &model.blobs {
        let original = registry.join(Key::of_package_blob(&model.name, blob).to_string());
        put(registry, &Key::of_package_blob(&name, blob), &fs_err::read(original)?)?;
    }
    let mut package = PackageIndex { name: name.clone(), versions: Vec::new() };
    for version in (0..versions).map(|minor| Version::new(1, minor, 0)) {
        let copy = Release { name: name.clone(), version: version.clone(), ..model.clone() };
        let envelope = Envelope::sign(&copy, author);
        let (release, publisher) = (envelope.digest(), model.publisher);
        put(registry, &Key::Release(name.clone(), release), &envelope.to_json())?;
        package.versions.push(IndexedVersion { version, release, publisher, yanked: None });
    }
    Ok(package)
}

fn put_index(
    registry: &Path,
    class: Class,
    name: &str,
    index: &impl Document,
    place: impl FnOnce(Digest) -> Key,
) -> Result<Blob> {
    let (blob, stored) = Blob::seal(class, &index.to_json(), 1)?;
    put(registry, &place(blob.digest), &stored)?;
    Ok(Blob { name: Some(name.into()), ..blob })
}

fn put(registry: &Path, key: &Key, contents: &[u8]) -> Result<()> {
    let path = registry.join(key.to_string());
    fs_err::create_dir_all(atomic::folder_of(&path))?;
    Ok(fs_err::write(path, contents)?)
}
