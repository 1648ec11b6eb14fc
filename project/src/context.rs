//! Everything that an operation gets from the calling process.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use indicatif::ProgressBar;
use kpm_format::{Digest, Environment, Error, PackageName, Result};
use kpm_registry::storage::{FindCredentials, Http, Logins, Oci, Source, Storage};
use kpm_registry::{Client, Location, RegistryError, Url, storage};
use kpm_store::{Store, StoreWriter};
use semver::VersionReq;
use tokio::runtime::{Builder, Runtime};

use crate::docker_login;
use crate::machine::Machine;
use crate::reporter::{Event, Level, Reporter, Silent, Unit};

/// These threads hash and write downloads. This many can keep up with any network.
const MAX_THREADS: usize = 8;

/// A folder that cannot be found fails only the operations that need it.
pub struct Settings {
    pub environment: Environment,
    /// Where the search for a project starts.
    pub folder: Result<PathBuf>,
    /// Where keys and logins are kept.
    pub home: Result<PathBuf>,
    pub store: Result<Store>,
    /// A program that [serves](crate::machine::worker::serve) as the worker.
    pub worker: PathBuf,
    pub packer: &'static dyn DraftPacker,
}

impl Settings {
    /// Keeps the home and the store under `folder`, with no variables, and `kpm` as the worker.
    pub fn in_folder(folder: &Path, packer: &'static dyn DraftPacker) -> Self {
        let (home, store) = (folder.join("kpm-home"), Store::at(&folder.join("kpm-store")));
        let (folder, home, store) = (Ok(folder.into()), Ok(home), Ok(store));
        Self {
            environment: Environment::default(),
            folder,
            home,
            store,
            worker: "kpm".into(),
            packer,
        }
    }
}

/// Builds the packages that a project takes from folders. `kpm-author` implements it.
pub trait DraftPacker: Send + Sync {
    /// Writes the archive into `scratch`. Equal files give the same release.
    fn pack(
        &self,
        cx: &Context,
        dir: &Path,
        dependencies: BTreeMap<PackageName, VersionReq>,
        scratch: &Path,
    ) -> Result<Draft>;

    /// The digests of the package's variants and data files, if it passes the audit.
    fn audited_digests(&self, cx: &Context, dir: &Path) -> Result<HashSet<Digest>>;
}

/// A package that was packed from a folder for use on this machine, even if it fails the audit.
pub struct Draft {
    pub archive: PathBuf,
    /// Whether it passed the audit, and so may be shipped.
    pub audit: Result<()>,
}

/// Cloning it is cheap, and clones share their probed devices and their threads.
#[derive(Clone)]
pub struct Context {
    pub environment: Environment,
    pub machine: Arc<Machine>,
    pub reporter: Arc<dyn Reporter>,
    /// Ask no registry, and use only what the store has.
    pub offline: bool,
    settings: Arc<Settings>,
    executor: Arc<Executor>,
}

impl Context {
    pub fn new(settings: Settings, reporter: Arc<dyn Reporter>) -> Self {
        let environment = settings.environment.clone();
        let (worker, home) = (settings.worker.clone(), settings.home.clone().ok());
        let machine = Machine::new(environment.clone(), worker, home, reporter.clone());
        let (machine, settings) = (Arc::new(machine), Arc::new(settings));
        Self { environment, machine, reporter, offline: false, settings, executor: Arc::default() }
    }

    pub fn with_offline(&self, offline: bool) -> Self {
        Self { offline, ..self.clone() }
    }

    pub(crate) fn silent(&self) -> Self {
        Self { reporter: Arc::new(Silent), ..self.clone() }
    }

    pub fn folder(&self) -> Result<PathBuf> {
        self.settings.folder.clone()
    }

    pub fn home(&self) -> Result<PathBuf> {
        self.settings.home.clone()
    }

    pub fn store(&self) -> Result<StoreWriter> {
        self.settings.store.clone().map(|store| StoreWriter { store })
    }

    pub(crate) fn packer(&self) -> &'static dyn DraftPacker {
        self.settings.packer
    }

    /// Opens a project or bundle as an application would.
    pub fn open_installed(&self, path: &Path) -> Result<kpm_runtime::Project> {
        kpm_runtime::internal::open_project(path, || self.settings.store.clone())
    }

    pub fn report(&self, event: Event) {
        self.reporter.report(event);
    }

    /// Says what was done, as in `Packed acme/blas 1.2.0`.
    pub fn status(&self, verb: &'static str, message: impl Display) {
        self.report(Event::Message(Level::Status(verb), message.to_string()));
    }

    pub fn note(&self, message: impl Display) {
        self.report(Event::Message(Level::Note, message.to_string()));
    }

    pub fn warn(&self, message: impl Display) {
        self.report(Event::Message(Level::Warning, message.to_string()));
    }

    pub fn progress(&self, verb: &'static str, total_bytes: u64) -> ProgressBar {
        self.reporter.progress(verb, total_bytes, Unit::Bytes)
    }

    pub fn logins(&self) -> Logins {
        Logins::new(self.settings.home.as_deref().ok(), &self.environment)
    }

    /// Reads a registry with this user's token for it.
    pub fn client(&self, location: &Location) -> Result<Client> {
        self.source(location).map(Client::new)
    }

    pub fn source(&self, location: &Location) -> Result<Arc<dyn Source>> {
        Ok(match location {
            Location::Http(url) => Arc::new(self.server(url)?),
            Location::Oci { origin, repository } => self.oci(origin, repository, false)?,
            _ => self.storage(location)?,
        })
    }

    /// Where a mirror can be written.
    pub fn mirror_storage(&self, location: &Location) -> Result<Arc<dyn Storage>> {
        match location {
            Location::Oci { origin, repository } => Ok(self.oci(origin, repository, true)?),
            _ => self.storage(location),
        }
    }

    fn oci(&self, origin: &Url, repository: &str, is_for_writing: bool) -> Result<Arc<Oci>> {
        let (environment, host, name) =
            (self.environment.clone(), origin.authority().to_owned(), repository.to_owned());
        let login: FindCredentials =
            Arc::new(move || docker_login::find(&environment, &host, &name));
        Ok(Arc::new(Oci::new(origin, repository, is_for_writing, &login, &self.environment)?))
    }

    pub fn server(&self, url: &Url) -> Result<Http> {
        Ok(Http::new(url.clone(), self.logins().find(url)?, &self.environment)?)
    }

    /// A folder or a bucket.
    pub fn storage(&self, location: &Location) -> Result<Arc<dyn Storage>> {
        Ok(storage::open(location, &self.environment)?)
    }

    /// Runs a future to completion.
    pub fn block_on<T, E: Into<Error>>(
        &self,
        future: impl Future<Output = Result<T, E>>,
    ) -> Result<T> {
        self.executor.runtime()?.block_on(future).map_err(Into::into)
    }

    /// Like [`Self::block_on`], but keeps the registry's error type.
    pub fn wait<T>(
        &self,
        future: impl Future<Output = Result<T, RegistryError>>,
    ) -> Result<T, RegistryError> {
        self.executor.runtime().map_err(io::Error::other)?.block_on(future)
    }
}

/// Starts its threads on first use, so that commands with no registry never pay for them.
#[derive(Default)]
struct Executor(OnceLock<io::Result<Runtime>>);

impl Executor {
    fn runtime(&self) -> Result<&Runtime> {
        let start = || {
            let cores = std::thread::available_parallelism().map_or(1, usize::from);
            Builder::new_multi_thread().worker_threads(cores.min(MAX_THREADS)).enable_all().build()
        };
        let runtime = self.0.get_or_init(start).as_ref();
        runtime.map_err(|error| Error::new(format!("cannot start networking: {error}")))
    }
}

impl Drop for Executor {
    /// An abandoned read may never finish, so this does not wait for tasks.
    fn drop(&mut self) {
        self.0.take().into_iter().flatten().for_each(Runtime::shutdown_background);
    }
}
