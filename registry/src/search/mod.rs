//! Finding packages by their words, or by a GPU. The web pages and `kpm search` share it.
//!
//! It reads only the repository's files, so it works on a folder or a static site too.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures_util::{StreamExt, TryStreamExt, stream};
use kpm_format::api::Api;
use kpm_format::blob::{Blob, Class};
use kpm_format::index::{IndexedVersion, NamespaceIndex, PackageIndex};
use kpm_format::release::Release;
use kpm_format::{Digest, Namespace, PackageName};
use kpm_signing::{Authority, TrustError, VerifiedHead, VerifiedRelease};
use semver::Version;
use tokio::sync::OnceCell;

use crate::{Client, RegistryError};

mod contents;
mod terms;

use terms::{Match, Term};

const READS_AT_ONCE: usize = 16;
/// A release from before descriptions had a limit may hold megabytes.
const MAX_DESCRIPTION_CHARS: usize = 4096;

/// A package, as its default version describes it.
#[derive(Clone, Debug)]
pub struct Summary {
    pub name: PackageName,
    pub version: Version,
    pub description: Option<String>,
    /// True only if every version is yanked.
    pub yanked: bool,
    pub apis: BTreeSet<Api>,
    pub targets: BTreeSet<String>,
    pub release: Arc<Release>,
    /// Its README and kernels' names. They are read only when a search needs them.
    contents: Arc<OnceCell<String>>,
}

#[derive(Debug, Default)]
pub struct Found {
    /// Best match first.
    pub packages: Vec<Summary>,
    /// Packages that could not be read or verified. One of them must not hide the rest.
    pub damaged: Vec<(PackageName, RegistryError)>,
}

/// Caches each package's summary until its index, a root or a keyset changes.
#[derive(Default)]
pub struct Search {
    summaries: Mutex<HashMap<PackageName, Remembered>>,
}

struct Remembered {
    index: Digest,
    trust: Digest,
    summary: Option<Summary>,
}

impl Search {
    /// The packages that match every one of `words`, among those that `may_read` and the registry
    /// both allow.
    pub async fn find(
        &self,
        client: &Client,
        head: &VerifiedHead,
        words: &str,
        may_read: impl Fn(&PackageName) -> bool,
    ) -> Result<Found, RegistryError> {
        let (trust, terms) = (trust_digest(head), &terms::parse(words));
        let mut reads = Vec::new();
        for namespace in readable_namespaces(client, head).await? {
            for (short_name, blob) in named(&namespace.blobs, Class::Package) {
                let name = format!("{}/{short_name}", namespace.namespace).parse();
                let Some(name) = name.ok().filter(&may_read) else { continue };
                let (namespace, index) = (Arc::clone(&namespace), blob.digest);
                reads.push(async move {
                    let judge = async {
                        let summary = self.summary(client, head, &namespace, &name, index, trust);
                        let Some(summary) = summary.await? else { return Ok(None) };
                        Ok(summary.distance(client, terms).await?.map(|it| (it, summary)))
                    };
                    (judge.await, name)
                });
            }
        }

        let (mut found, mut matching) = (Found::default(), Vec::new());
        let mut reads = stream::iter(reads).buffered(READS_AT_ONCE);
        while let Some((summary, name)) = reads.next().await {
            match summary {
                Ok(summary) => matching.extend(summary),
                Err(error) if is_forbidden(&error) => {}
                Err(error) if error.is_unavailable() => return Err(error),
                Err(error) => found.damaged.push((name, error)),
            }
        }
        matching.sort_by_cached_key(|(distance, it)| (it.yanked, *distance, it.name.clone()));
        found.packages = matching.into_iter().map(|(_, package)| package).collect();
        Ok(found)
    }

    async fn summary(
        &self,
        client: &Client,
        head: &VerifiedHead,
        namespace: &NamespaceIndex,
        name: &PackageName,
        index: Digest,
        trust: Digest,
    ) -> Result<Option<Summary>, RegistryError> {
        let is_current = |known: &&Remembered| (known.index, known.trust) == (index, trust);
        if let Some(known) = self.summaries().get(name).filter(is_current) {
            return Ok(known.summary.clone());
        }
        let package = client.package(namespace, name).await?;
        let summary = default_release(client, head, &package).await?.map(|(entry, release)| {
            let codes = release.requirements().into_iter().flatten().map(|it| &it.code);
            Summary {
                name: name.clone(),
                version: entry.version.clone(),
                description: (release.description.as_ref())
                    .map(|text| text.chars().take(MAX_DESCRIPTION_CHARS).collect()),
                yanked: entry.yanked.is_some(),
                apis: release.apis(),
                targets: codes.filter_map(|code| Some(code.target()?.to_string())).collect(),
                release: release.shared(),
                contents: Arc::default(),
            }
        });
        let remembered = Remembered { index, trust, summary: summary.clone() };
        self.summaries().insert(name.clone(), remembered);
        Ok(summary)
    }

    fn summaries(&self) -> MutexGuard<'_, HashMap<PackageName, Remembered>> {
        self.summaries.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The version to show when none is named: the newest, preferring one that is not yanked and then
/// one that is not a pre-release. `None` if every version is revoked.
pub async fn default_release<'a>(
    client: &Client,
    head: &VerifiedHead,
    package: &'a PackageIndex,
) -> Result<Option<(&'a IndexedVersion, VerifiedRelease)>, RegistryError> {
    let mut entries: Vec<_> = package.versions.iter().collect();
    entries.sort_by_key(|entry| {
        (entry.yanked.is_none(), entry.version.pre.is_empty(), &entry.version)
    });
    while let Some(entry) = entries.pop() {
        if let Some(release) = unrevoked_release(client, head, &package.name, entry).await? {
            return Ok(Some((entry, release)));
        }
    }
    Ok(None)
}

/// `None` if the release, or the key that signed it, is revoked.
pub async fn unrevoked_release(
    client: &Client,
    head: &VerifiedHead,
    name: &PackageName,
    entry: &IndexedVersion,
) -> Result<Option<VerifiedRelease>, RegistryError> {
    let publisher = client.publisher(head, entry.publisher).await?;
    let publisher = publisher.ok_or(RegistryError::UnknownPublisher(entry.publisher))?;
    let authority = Authority { publisher: &publisher, roots: Some(head.roots()) };
    // Checked first, since a purged release has no file left to read.
    if authority.revoker(entry.release).is_some() {
        return Ok(None);
    }
    match authority.verify(client.release(name, entry.release).await?) {
        Err(TrustError::RevokedKey { .. }) => Ok(None),
        verdict => Ok(Some(verdict?.expect(name, &entry.version, entry.release)?)),
    }
}

async fn readable_namespaces(
    client: &Client,
    head: &VerifiedHead,
) -> Result<Vec<Arc<NamespaceIndex>>, RegistryError> {
    let read = |namespace: Namespace| async move {
        match client.namespace(head, &namespace).await {
            Err(error) if is_forbidden(&error) => Ok(None),
            index => index.map(|index| Some(Arc::new(index))),
        }
    };
    let names = named(&head.head().blobs, Class::Namespace);
    let reads: Vec<_> = names.filter_map(|(name, _)| name.parse().ok()).map(read).collect();
    let indexes: Vec<_> = stream::iter(reads).buffered(READS_AT_ONCE).try_collect().await?;
    Ok(indexes.into_iter().flatten().collect())
}

fn named(blobs: &[Blob], class: Class) -> impl Iterator<Item = (&str, &Blob)> {
    let of_class = blobs.iter().filter(move |blob| blob.class == class);
    of_class.filter_map(|blob| Some((blob.name.as_deref()?, blob)))
}

/// Changes with any root or keyset, and so with any revocation.
fn trust_digest(head: &VerifiedHead) -> Digest {
    let chains = head.head().blobs.iter().filter(|blob| blob.class != Class::Namespace);
    Digest::of(chains.map(|blob| blob.digest.hex()).collect::<String>().as_bytes())
}

fn is_forbidden(error: &RegistryError) -> bool {
    matches!(error, RegistryError::Denied { .. })
}

impl Summary {
    /// Less is better. `None` if some term does not match.
    async fn distance(
        &self,
        client: &Client,
        terms: &[Term],
    ) -> Result<Option<usize>, RegistryError> {
        let mut distance = 0;
        for term in terms {
            let mut found = term.matches(self);
            if found.is_none() && term.is_text() {
                let contents =
                    self.contents.get_or_try_init(|| contents::read(client, &self.release));
                found = contents.await?.contains(&term.text).then_some(Match::InContents);
            }
            let Some(found) = found else { return Ok(None) };
            distance += found as usize;
        }
        Ok(Some(distance))
    }
}
