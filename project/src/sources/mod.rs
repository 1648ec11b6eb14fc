//! Where a project's packages come from: its registries and archives, through the store.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use kpm_format::lockfile::Lockfile;
use kpm_format::manifest::{Binding, Dependency, Manifest, Registry};
use kpm_format::{Digest, Error, Namespace, PackageName, Result, text};
use kpm_registry::{Client, Expected};
use kpm_signing::{Publisher, VerifiedRelease};
use kpm_store::StoreWriter;

use crate::archive::OpenArchive;
use crate::{Context, Project};

mod connection;
mod download;
mod fetch;
mod folders;
mod parts;
mod publishers;
mod releases;
mod supplements;
mod variants;

pub use connection::Connection;
pub(crate) use parts::modules_in;
pub use releases::ReleaseId;
pub use variants::{ListedVariant, ModuleVariant};

pub struct Sources<'a> {
    pub cx: &'a Context,
    pub store: StoreWriter,
    pub folders: folders::Folders,
    dir: PathBuf,
    /// See [`Self::use_lockfile`].
    is_warm: Cell<bool>,
    may_patch: Cell<bool>,
    registries: BTreeMap<String, Registry>,
    archive_paths: BTreeMap<PackageName, (String, Option<Digest>)>,
    supplements: BTreeMap<PackageName, Dependency>,
    /// The supplement to fetch a blob from, where a merged view lists one that the original lacks.
    supplied_by: RefCell<BTreeMap<Digest, PackageName>>,
    /// Clients that are reading ahead, until their registry is connected to.
    started: RefCell<BTreeMap<String, Client>>,
    connections: RefCell<BTreeMap<String, Rc<Connection>>>,
    archives: RefCell<BTreeMap<PackageName, Arc<OpenArchive>>>,
    publishers: RefCell<BTreeMap<(Digest, Digest), KnownPublisher>>,
    releases: RefCell<BTreeMap<(PackageName, Digest), VerifiedRelease>>,
}

type KnownPublisher = Option<Rc<Publisher>>;

/// The only source of a package. There is no fallback to another.
#[derive(Clone)]
pub enum Origin {
    Registry(Rc<Connection>),
    Archive(Arc<OpenArchive>),
}

fn cached<K: Ord + Clone, V: Clone>(
    cache: &RefCell<BTreeMap<K, V>>,
    key: &K,
    make: impl FnOnce() -> Result<V>,
) -> Result<V> {
    if let Some(value) = cache.borrow().get(key) {
        return Ok(value.clone());
    }
    let value = make()?;
    cache.borrow_mut().insert(key.clone(), value.clone());
    Ok(value)
}

/// The archives that the manifests name. The project's own manifest overrides its folders'.
fn archive_paths(
    manifest: &Manifest,
    folders: &folders::Folders,
) -> BTreeMap<PackageName, (String, Option<Digest>)> {
    let archive = |(name, dependency): (&PackageName, &Dependency)| match dependency {
        Dependency::Archive { path, publisher } => Some((name.clone(), (path.clone(), *publisher))),
        Dependency::Registry(_) | Dependency::Path { .. } => None,
    };
    let own = manifest.dependencies.iter().chain(&manifest.supplements).filter_map(archive);
    folders.archives.clone().into_iter().chain(own).collect()
}

impl<'a> Sources<'a> {
    pub fn new(cx: &'a Context, project: &Project) -> Result<Self> {
        let Manifest { dependencies, supplements, .. } = &project.manifest;
        if let Some(name) = supplements.keys().find(|name| dependencies.contains_key(name)) {
            return Err(Error::new(format!(
                "kpm.toml lists `{name}` as a dependency and a supplement"
            ))
            .with_hint("keep only one"));
        }
        let folders = folders::Folders::find(project)?;
        Ok(Self {
            cx,
            store: cx.store()?,
            dir: project.dir.clone(),
            is_warm: Cell::new(false),
            may_patch: Cell::new(true),
            registries: project.manifest.registries.clone(),
            archive_paths: archive_paths(&project.manifest, &folders),
            folders,
            supplements: supplements.clone(),
            supplied_by: RefCell::default(),
            started: RefCell::default(),
            connections: RefCell::default(),
            archives: RefCell::default(),
            publishers: RefCell::default(),
            releases: RefCell::default(),
        })
    }

    /// The registry that names this namespace, or else the one that names none.
    fn binding(&self, namespace: &Namespace) -> Result<Option<(&String, &Registry)>> {
        let all: Vec<_> = self.registries.values().map(Binding::from).collect();
        let takes_it =
            |(_, registry): &(_, &Registry)| Binding::from(*registry).takes(namespace, &all);
        let bound: Vec<_> = self.registries.iter().filter(takes_it).collect();
        if bound.len() > 1 {
            let names = text::join(bound.iter().map(|(name, _)| format!("`{name}`")));
            return Err(Error::new(format!(
                "the namespace `{namespace}` could come from more than one registry: {names}"
            ))
            .with_hint(format!(
                "list it under `namespaces` of exactly one in kpm.toml: namespaces = \
                 [\"{namespace}\"]"
            )));
        }
        Ok(bound.first().copied())
    }

    fn bound_registry(&self, name: &PackageName) -> Result<(&String, &Registry)> {
        self.binding(name.namespace())?.ok_or_else(|| {
            Error::new(format!("no registry in kpm.toml serves `{name}`")).with_hint(format!(
                "run `kpm registry add NAME LOCATION --namespace {}`",
                name.namespace()
            ))
        })
    }

    /// The ID of the package's registry, with no network. `None` for an archive.
    pub fn registry_id(&self, name: &PackageName) -> Result<Option<Digest>> {
        if self.archive_paths.contains_key(name) || self.folders.locked(name).is_some() {
            Ok(None)
        } else {
            Ok(Some(self.bound_registry(name)?.1.id))
        }
    }

    fn connect(&self, (name, registry): (&String, &Registry)) -> Result<Rc<Connection>> {
        cached(&self.connections, name, || {
            let client = match self.started.borrow_mut().remove(name) {
                _ if self.cx.offline => None,
                Some(started) => Some(started),
                None => Some(connection::client(self.cx, &self.dir, registry)?),
            };
            Connection::open(self.cx, &self.dir, name, registry, client, self.is_warm.get())
                .map(Rc::new)
        })
    }

    /// Fails if the package's registry is unreachable, since the store cannot tell what is newest.
    pub fn require_answer(&self, name: &PackageName) -> Result<()> {
        if self.cx.offline || !self.registry_id(name).is_ok_and(|id| id.is_some()) {
            return Ok(());
        }
        let connection = self.connect(self.bound_registry(name)?)?;
        if connection.is_live {
            return Ok(());
        }
        let problem = format!("cannot ask registry `{}` for newer versions", connection.name);
        Err(Error::new(problem)
            .with_hint("try again, or give `--offline` to choose among those that the store knows"))
    }

    /// Declares that only this lockfile's releases are needed. If the store has them all,
    /// registries are asked only for revocations, with a short timeout.
    pub fn use_lockfile(&self, lock: &Lockfile) {
        self.is_warm.set(lock.releases().all(|(_, it)| self.store.has_release(it.release)));
    }

    /// Starts prefetching what a lockfile's install needs, from all its registries at once. Errors
    /// are left for the install itself to report.
    pub fn read_ahead(&self, lock: &Lockfile) {
        let mut expected = BTreeMap::<_, Vec<_>>::new();
        for (name, locked) in lock.releases().filter(|_| !self.cx.offline) {
            if let Ok((bound, registry)) = self.bound_registry(name)
                && self.registry_id(name).is_ok_and(|id| id.is_some())
                && locked.registry == Some(registry.id)
            {
                let is_stored = self.store.has_release(locked.release);
                let release = (!is_stored).then_some(locked.release);
                let (name, publisher) = (name.clone(), locked.publisher);
                expected.entry(bound).or_default().push(Expected { name, publisher, release });
            }
        }
        for (name, expected) in expected {
            let _ = self.cx.block_on(async {
                let client = connection::client(self.cx, &self.dir, &self.registries[name])?;
                client.read_ahead(&expected);
                Ok::<_, Error>(self.started.borrow_mut().insert(name.clone(), client))
            });
        }
    }

    pub fn origin(&self, name: &PackageName) -> Result<Origin> {
        if self.folders.locked(name).is_some() {
            let pack = || self.folders.pack(self.cx, name).map(Arc::new);
            return cached(&self.archives, name, pack).map(Origin::Archive);
        }
        let Some((path, publisher)) = self.archive_paths.get(name) else {
            return self.connect(self.bound_registry(name)?).map(Origin::Registry);
        };
        let open = || {
            let file = self.dir.join(path);
            if file.try_exists().is_ok_and(|exists| !exists) {
                return Err(Error::new(format!("the archive of `{name}`, `{path}`, is missing"))
                    .with_hint("put it back, or change its line in kpm.toml"));
            }
            let archive = OpenArchive::open(&file, *publisher)?;
            if archive.release.name != *name {
                return Err(Error::new(format!(
                    "`{path}` holds `{}`, and kpm.toml expects `{name}`",
                    archive.release.name
                )));
            }
            Ok(Arc::new(archive))
        };
        cached(&self.archives, name, open).map(Origin::Archive)
    }
}
