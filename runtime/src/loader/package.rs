//! From a package and a device to a module.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::{Arc, Mutex};

use kpm_format::api::Api;
use kpm_format::lockfile::LockedPackage;
use kpm_format::release::{Release, TableId};
use kpm_format::table::Directory;
use kpm_format::{
    Digest, Error, ErrorKind, ModuleName, PackageName, Profile, Requirement, Result, triton,
};
use kpm_resolver::{AssignError, Assignment, NoMatch};

use crate::contents::Contents;
use crate::default_device::first_fitting;
use crate::loader::module::Choice;
use crate::lookup::{self, Listed};
use crate::sync::lock;
use crate::{Device, Kernel, Module, Project};

/// A locked package whose signature has been verified. Cloning it is cheap.
#[derive(Clone)]
pub struct Package(Arc<Shared>);

struct Shared {
    name: String,
    version: String,
    project: Project,
    locked: LockedPackage,
    contents: Contents,
    directory: Directory,
    /// The tables assigned to each device so far.
    assignments: Mutex<Vec<(Device, Arc<Assigned>)>>,
    /// Keyed by name and device, so that a driver loads each module once.
    on_devices: Mutex<BTreeMap<(String, Api, usize), Module>>,
}

struct Assigned {
    profile: Profile,
    assignment: Assignment,
}

impl Package {
    /// Its name, such as `acme/blas`.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Its locked version, such as `1.2.0`.
    pub fn version(&self) -> &str {
        &self.0.version
    }

    /// Loads a module, or a data file by its path, for this machine: for the first GPU that it
    /// fits, or else as [`Self::default_device`] says.
    pub fn module(&self, name: &str) -> Result<Module, crate::Error> {
        self.local_module(name).map_err(crate::Error)
    }

    /// Loads a module for the given device. For a device in this machine, the package keeps it,
    /// so asking again is cheap.
    pub fn module_for(&self, name: &str, device: &Device) -> Result<Module, crate::Error> {
        self.kept_module(name, device).map_err(crate::Error)
    }

    /// The names of the modules and data files that `device` gets, in the order fastest to load.
    pub fn modules_for(&self, device: &Device) -> Result<Vec<&str>, crate::Error> {
        let Shared { contents, directory, .. } = &*self.0;
        let mut modules = Vec::new();
        for id in &self.assign(device).map_err(crate::Error)?.assignment.tables {
            let names = directory.groups.get(id.group).into_iter().flatten();
            let mut names: Vec<_> = names.map(ModuleName::as_str).collect();
            // Frame by frame. If the table is not installed, loading will say so.
            if let Ok(table) = contents.table(*id) {
                names.sort_by_cached_key(|name| table.modules.get(*name).map(|at| at.frame));
            }
            modules.extend(names);
        }
        Ok(modules)
    }

    /// The paths of its data files. [`Self::module`] reads one, with no device.
    pub fn files(&self) -> impl Iterator<Item = &str> {
        self.0.directory.files(self.release()).map(ModuleName::as_str)
    }

    /// Finds a kernel by its name alone, on [`Self::default_device`].
    pub fn kernel(&self, name: &str) -> Result<Kernel, crate::Error> {
        self.kernel_for(name, &self.default_device()?)
    }

    /// Finds a kernel by its name alone. It is an error if several of the device's modules have it.
    /// Constants in braces choose among those: `matmul{BLOCK_M=128, num_warps=8}`.
    pub fn kernel_for(&self, name: &str, device: &Device) -> Result<Kernel, crate::Error> {
        let found = self.find_kernel(name, device).map_err(crate::Error)?;
        self.module_for(found.module.as_str(), device)?.kernel(&found.name)
    }

    /// The first GPU that this package covers. The CPU or a software device is used only if this
    /// machine has no GPU under the package's APIs, and the project has a profile for its API.
    pub fn default_device(&self) -> Result<Device, crate::Error> {
        let if_covered = |device: &Device| self.assign(device).map(|_| device.clone());
        self.first_local(self.release().apis(), if_covered).map_err(crate::Error)
    }

    pub(crate) fn open(
        project: &Project,
        name: &PackageName,
        locked: &LockedPackage,
    ) -> Result<Self> {
        let not_installed = || {
            let message = format!("`{name}` {} is not installed", locked.version);
            Error::of_kind(ErrorKind::NotInstalled, message).with_hint(project.remedy(""))
        };
        if locked.host_code {
            let message = format!("`{name}` is a whole library, and has no modules to load");
            return Err(Error::of_kind(ErrorKind::NotFound, message)
                .with_hint("import it or link to it, as you would without kpm"));
        }
        let store = &project.0.store;
        let registries = project.0.lock.bindings(name, &project.0.registries);
        let release = store.locked_release(name, locked, registries)?.ok_or_else(not_installed)?;
        let contents = Contents::new(release, store.clone());
        let directory = match contents.directory() {
            Err(error) if error.kind == ErrorKind::NotInstalled => return Err(not_installed()),
            directory => directory?,
        };
        Ok(Self(Arc::new(Shared {
            name: name.to_string(),
            version: locked.version.to_string(),
            project: project.clone(),
            locked: locked.clone(),
            contents,
            directory,
            assignments: Mutex::default(),
            on_devices: Mutex::default(),
        })))
    }

    fn release(&self) -> &Release {
        &self.0.contents.release
    }

    fn local_module(&self, name: &str) -> Result<Module> {
        let index = self.group_of(name)?;
        let group = &self.release().groups[index];
        if group.is_files() {
            let file = self.load(name, TableId { group: index, table: 0 }, None);
            return file.map_err(|error| error.or_hint(self.0.project.remedy("")));
        }
        let apis = group.requirements().filter_map(|requirement| requirement.code.api());
        self.first_local(apis.collect(), |device| self.kept_module(name, device))
    }

    fn kept_module(&self, name: &str, device: &Device) -> Result<Module> {
        let Some(local) = device.local.as_ref().filter(|local| !local.is_predicted()) else {
            return self.fresh_module(name, device);
        };
        let key = (name.to_owned(), local.profile.api(), local.ordinal);
        if let Some(module) = lock(&self.0.on_devices).get(&key) {
            return Ok(module.clone());
        }
        let module = self.fresh_module(name, device)?;
        Ok(lock(&self.0.on_devices).entry(key).or_insert(module).clone())
    }

    fn fresh_module(&self, name: &str, device: &Device) -> Result<Module> {
        let (project, release, group) = (&self.0.project, self.release(), self.group_of(name)?);
        let Assigned { profile, assignment } = &*self.assign(device)?;
        let Some(&id) = assignment.tables.iter().find(|id| id.group == group) else {
            let variants: Vec<_> = release.groups[group].requirements().collect();
            let subject = format!("module `{name}` of `{}`", self.name());
            let options = project.0.policy.into();
            return Err(Error::from(NoMatch::of_module(&subject, &variants, profile, options)));
        };
        let replaced = release.table(id).replaces.and_then(|ir| release.find_table(ir));
        let choice = Choice {
            device: device.clone(),
            store: project.0.store.clone(),
            profile: profile.clone(),
            pinned_by: assignment.pinned_by.clone(),
            frozen_from: replaced.map(|ir| release.table(ir).requirement.code.clone()),
        };
        let module = self.load(name, id, Some(choice)).map_err(|error| {
            if error.kind != ErrorKind::NotInstalled {
                return error;
            }
            let flag = match &device.named {
                Some(name) => format!(" --profile {name}"),
                None => profile.as_argument(" --profile "),
            };
            let headline = format!("{} is not installed for `{device}`", release.title());
            error.context(headline).with_hint(project.remedy(&flag))
        })?;
        // A profile parsed from text gives only a lower bound for its device's limit.
        if device.local.is_some() || !profile.has_text_form() {
            self.check_shared_memory(&module, id, profile)?;
        }
        Ok(module)
    }

    /// A release might not state its static shared memory, and not every driver checks it.
    fn check_shared_memory(&self, module: &Module, id: TableId, profile: &Profile) -> Result<()> {
        let mut requirement = self.release().table(id).requirement.clone();
        requirement.add_shared_memory(module.kernel_facts());
        kpm_resolver::check(&requirement, profile).map_err(|reason| {
            let (name, title, code) = (module.name(), self.release().title(), &requirement.code);
            let message =
                format!("module `{name}` of {title} does not fit {profile}\n{code} {reason}");
            Error::of_kind(ErrorKind::NothingFits, message).with_hint(
                "ask the publisher to pack it again with this kpm, so that a variant that fits is \
                 chosen",
            )
        })
    }

    fn load(&self, name: &str, id: TableId, choice: Option<Choice>) -> Result<Module> {
        let requirement = self.release().table(id).requirement.clone();
        Ok(Module::new(name, requirement, self.0.contents.variant(id, name)?, choice))
    }

    fn find_kernel(&self, name: &str, device: &Device) -> Result<Listed> {
        let mut tables = Vec::new();
        for id in &self.assign(device)?.assignment.tables {
            let listed = self.0.contents.kernels(*id);
            tables.push(listed.map_err(|error| error.or_hint(self.0.project.remedy("")))?);
        }
        let kernels: Vec<_> = tables.iter().flat_map(|listed| listed.iter()).collect();
        lookup::find(&kernels, name, self.name(), device).cloned()
    }

    fn group_of(&self, module: &str) -> Result<usize> {
        let (directory, release) = (&self.0.directory, self.release());
        directory.group_of(module).ok_or_else(|| {
            let message = format!("{} has no module `{module}`", release.title());
            Error::not_found(message, module, directory.modules().map(ModuleName::as_str))
                .or_hint(format!("`kpm inspect {}` lists its modules", self.name()))
        })
    }

    fn first_local<T>(
        &self,
        apis: BTreeSet<Api>,
        attempt: impl Fn(&Device) -> Result<T>,
    ) -> Result<T> {
        let Shared { project, locked, .. } = &*self.0;
        let profiles = locked.pins.keys().filter_map(|name| project.0.lock.profiles.get(name));
        first_fitting(self.release(), apis, &profiles.map(Profile::api).collect(), attempt)
    }

    fn assign(&self, device: &Device) -> Result<Arc<Assigned>> {
        let mut assignments = lock(&self.0.assignments);
        let is_alike = |other: &Device| other.spec == device.spec && other.named == device.named;
        if let Some((_, known)) = assignments.iter().find(|(other, _)| is_alike(other)) {
            return Ok(Arc::clone(known));
        }
        let assigned = Arc::new(self.assign_afresh(device)?);
        assignments.push((device.clone(), Arc::clone(&assigned)));
        Ok(assigned)
    }

    fn assign_afresh(&self, device: &Device) -> Result<Assigned> {
        let Shared { project, locked, directory, .. } = &*self.0;
        let (lock, policy, release) = (&project.0.lock, project.0.policy, self.release());
        let profile = kpm_resolver::complete(&device.spec, &release.requirements().into());
        let profile = self.0.project.0.lock.describe(&profile);
        let named = device.named.as_deref();
        match kpm_resolver::assign(lock, locked, release, &profile, named, policy) {
            Ok(assignment) => Ok(Assigned { profile, assignment }),
            Err(AssignError::NoMatch(mut no_match)) => {
                no_match.name_modules(directory);
                Err(Error::from(no_match))
            }
            Err(error) => Err(Error::from(error)),
        }
    }
}

impl fmt::Debug for Package {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Package({} {})", self.name(), self.version())
    }
}

/// See [`Release::files_digest`].
pub fn files_digest(package: &Package) -> Option<Digest> {
    package.release().files_digest()
}

/// Whether `name` is a data file that holds IR, which a registry may withhold.
pub fn is_ir_file(package: &Package, name: &str) -> bool {
    let release = package.release();
    let group = package.0.directory.group_of(name).filter(|at| release.groups[*at].is_files());
    let mut frames =
        group.into_iter().flat_map(|group| release.frames(TableId { group, table: 0 }));
    frames.any(|frame| frame.class.is_restricted())
}

/// The APIs that it has code for.
pub fn apis_of(package: &Package) -> BTreeSet<Api> {
    package.release().apis()
}

/// A module's binary for exactly this architecture. It opens no driver, as Inductor's workers fork.
pub fn triton_binary(
    package: &Package,
    module: &str,
    architecture: &str,
) -> Result<Vec<u8>, crate::Error> {
    let read = || {
        let (release, group) = (package.release(), package.group_of(module)?);
        let is_wanted =
            |it: &Requirement| triton::architecture(&it.code).is_some_and(|it| it == architecture);
        let table = release.groups[group].requirements().position(is_wanted);
        let table = table.ok_or_else(|| {
            let message = format!("module `{module}` has no binary for {architecture}");
            Error::of_kind(ErrorKind::NothingFits, message)
        })?;
        match package.0.contents.variant(TableId { group, table }, module) {
            Err(error) if error.kind == ErrorKind::NotInstalled => {
                let message = format!("{} is not installed for {architecture}", release.title());
                let remedy = package.0.project.remedy(&format!(" --profile {architecture}"));
                Err(Error::of_kind(error.kind, message).with_hint(remedy))
            }
            variant => Ok(variant?.bytes),
        }
    };
    read().map_err(crate::Error)
}
