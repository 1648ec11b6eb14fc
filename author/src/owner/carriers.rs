//! Finding the other releases that contain bytes of a purged one.

use std::collections::{BTreeSet, HashMap, HashSet};

use kpm_format::blob::{Blob, Class};
use kpm_format::library::{Build, File, Tree};
use kpm_format::release::Release;
use kpm_format::table::{Location, Table};
use kpm_format::{Digest, ModuleName, PackageName};
use kpm_registry::{Client, RegistryError};
use kpm_signing::{Tombstone, VerifiedHead};
use semver::Version;
use serde::Serialize;

#[derive(Serialize)]
pub struct Carrier {
    pub name: PackageName,
    pub version: Version,
    /// Its modules and files that have the same bytes as one of the purged release's.
    pub modules: BTreeSet<String>,
    /// The same, for bytes in its frames that it no longer lists. Only kpm 0.1.0 packed those.
    pub superseded: BTreeSet<String>,
    pub readme: bool,
    /// Whether some of its metadata could not be read, so that it may carry more.
    pub incomplete: bool,
}

/// What is known of the purged bytes.
struct Search<'a> {
    client: &'a Client,
    blobs: &'a BTreeSet<Digest>,
    /// The digests of variants, data files and the README, which no repacking changes.
    contents: HashSet<Digest>,
    /// Releases share most of their READMEs.
    readmes: HashMap<Digest, Digest>,
}

/// Also returns whether all of the purged release could be read. Once it is deleted, only the
/// frames that its tombstone lists can be recognised.
pub(super) async fn find(
    client: &Client,
    head: &VerifiedHead,
    (digest, purged): (Digest, Option<&Release>),
    tombstone: &Tombstone,
) -> Result<(Vec<Carrier>, bool), RegistryError> {
    let (contents, readmes) = Default::default();
    let mut search = Search { client, blobs: &tombstone.blobs, contents, readmes };
    let is_complete = match purged {
        Some(release) => search.learn(release).await?,
        None => false,
    };
    let mut carriers = Vec::new();
    for package in client.all_packages(head).await? {
        for entry in &package.versions {
            if entry.release != digest && head.roots().tombstone(entry.release).is_none() {
                carriers.extend(
                    search.check(&client.listed_release(&package.name, entry).await?).await?,
                );
            }
        }
    }
    Ok((carriers, is_complete))
}

impl Search<'_> {
    async fn learn(&mut self, release: &Release) -> Result<bool, RegistryError> {
        let mut is_complete = true;
        for (_, reference) in release.tables() {
            let table = self.table(release, reference.table).await?;
            is_complete &= table.is_some();
            let locations = table.iter().flat_map(pieces).map(|(_, location, _)| location);
            self.contents.extend(locations.filter(|it| it.length > 0).map(|it| it.digest));
        }
        for build in &release.builds {
            let tree = self.tree(release, build).await?;
            is_complete &= tree.is_some();
            let files = tree.into_iter().flat_map(|tree| tree.files);
            self.contents.extend(files.filter(|it| it.size > 0).map(|it| it.digest));
        }
        if let Some(index) = release.readme {
            let digest = self.readme(release, &release.blobs[index]).await?;
            self.contents.extend(digest);
        }
        Ok(is_complete)
    }

    async fn check(&mut self, release: &Release) -> Result<Option<Carrier>, RegistryError> {
        let (mut modules, mut superseded) = (BTreeSet::new(), BTreeSet::new());
        let (mut readme, mut incomplete) = (false, false);
        for (id, reference) in release.tables() {
            let table = self.table(release, reference.table).await?;
            incomplete |= table.is_none();
            let shared: Vec<_> =
                release.frames(id).map(|it| self.blobs.contains(&it.digest)).collect();
            for (module, location, is_listed) in table.iter().flat_map(pieces) {
                if shared.get(location.frame) == Some(&true)
                    || self.contents.contains(&location.digest)
                {
                    if is_listed { &mut modules } else { &mut superseded }
                        .insert(module.to_string());
                }
            }
        }
        for build in &release.builds {
            let tree = self.tree(release, build).await?;
            incomplete |= tree.is_none();
            let carries = |file: &File| {
                let entries =
                    file.containers.iter().flat_map(|it| &it.entries).flat_map(|it| &it.spans);
                let mut frames =
                    file.spans.iter().chain(entries).map(|span| release.blobs[span.0].digest);
                self.contents.contains(&file.digest) || frames.any(|it| self.blobs.contains(&it))
            };
            modules.extend(
                tree.into_iter().flat_map(|tree| tree.files).filter(carries).map(|it| it.path),
            );
        }
        if let Some(blob) = release.readme.map(|index| &release.blobs[index]) {
            let digest = self.readme(release, blob).await?;
            readme = self.blobs.contains(&blob.digest)
                || digest.is_some_and(|digest| self.contents.contains(&digest));
        }
        // Tables and lists of modules hold no code, and most releases share some.
        let is_shared =
            |blob: &Blob| blob.class != Class::Meta && self.blobs.contains(&blob.digest);
        let carries = readme
            || !(modules.is_empty() && superseded.is_empty())
            || release.blobs.iter().any(is_shared);
        let (name, version) = (release.name.clone(), release.version.clone());
        let carrier = Carrier { name, version, modules, superseded, readme, incomplete };
        Ok((carries || incomplete).then_some(carrier))
    }

    async fn table(&self, release: &Release, index: usize) -> Result<Option<Table>, RegistryError> {
        let blob = &release.blobs[index];
        Ok(self.stored(release, blob).await?.and_then(|it| blob.open_document(&it).ok()))
    }

    async fn tree(&self, release: &Release, build: &Build) -> Result<Option<Tree>, RegistryError> {
        let blob = &release.blobs[build.tree];
        let plain = self.stored(release, blob).await?.and_then(|it| blob.open(&it).ok());
        Ok(plain.and_then(|plain| release.tree_of(build, &plain).ok()))
    }

    async fn readme(
        &mut self,
        release: &Release,
        blob: &Blob,
    ) -> Result<Option<Digest>, RegistryError> {
        if let Some(known) = self.readmes.get(&blob.digest) {
            return Ok(Some(*known));
        }
        let plain = self.stored(release, blob).await?.and_then(|it| blob.open(&it).ok());
        let digest = plain.filter(|it| !it.is_empty()).map(|it| Digest::of(&it));
        self.readmes.extend(digest.map(|digest| (blob.digest, digest)));
        Ok(digest)
    }

    /// Damage to one release must not stop a purge.
    async fn stored(
        &self,
        release: &Release,
        blob: &Blob,
    ) -> Result<Option<bytes::Bytes>, RegistryError> {
        use RegistryError::{Damaged, Missing, TooLong};
        match self.client.blob(&release.name, blob).await {
            Err(Missing { .. } | TooLong { .. } | Damaged { .. }) => Ok(None),
            stored => stored.map(Some),
        }
    }
}

/// Everything in a table's frames, and whether the table lists it as a module.
fn pieces(table: &Table) -> impl Iterator<Item = (&ModuleName, &Location, bool)> {
    let listed = table.modules.iter().map(|(module, location)| (module, location, true));
    listed.chain(table.superseded.iter().map(|it| (&it.module, &it.location, false)))
}
