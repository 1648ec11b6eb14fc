//! The modules and variants of loose files, an archive or a package, in one shape.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use kpm_format::blob::Blob;
use kpm_format::lockfile::Lockfile;
use kpm_format::release::TableId;
use kpm_format::table::{Details, Directory, VariantDetails};
use kpm_format::{Digest, Error, PackageName, Requirement, Result, ResultExt, text};
use kpm_signing::VerifiedRelease;

use super::libraries::Survey;
use super::library_listing;
use crate::archive::OpenArchive;
use crate::devices::Requested;
use crate::install::release_for;
use crate::project::bundle_to_read;
use crate::sources::{ListedVariant, ModuleVariant, Sources, modules_in};
use crate::spec::{PackageSpec, Subject};
use crate::variants::{TableReader, read_variant_file, unreadable};
use crate::{Context, Project};

pub struct Listing {
    /// Loose files have none.
    pub release: Option<VerifiedRelease>,
    /// The project's lockfile, if this is the release that it has.
    pub lock: Option<Lockfile>,
    /// By name.
    pub modules: Vec<ListedModule>,
    /// If the modules come from whole libraries.
    pub survey: Option<Survey>,
}

pub struct ListedModule {
    pub name: String,
    pub group: usize,
    /// In the order of its group's tables.
    pub variants: Vec<ListedVariant>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Depth {
    Variants,
    Kernels,
}

/// The lockfile that an application here would open, and the packages that were asked for by name.
/// A bundle shows only the profiles that it has the code of.
pub fn locked_and_direct(cx: &Context) -> Result<(Lockfile, BTreeSet<PackageName>)> {
    let opened = bundle_to_read(cx)?.map(|path| cx.open_installed(&path)).transpose()?;
    if let Some((description, lock)) = opened.as_ref().and_then(kpm_runtime::internal::bundle_of) {
        let mut lock = lock.clone();
        lock.profiles.retain(|name, _| description.profiles.contains(name));
        return Ok((lock, description.dependencies.clone()));
    }
    let project = Project::find_to_read(cx)?;
    Ok((project.read_lock()?.unwrap_or_default(), project.manifest.wanted().into_keys().collect()))
}

/// A folder such as `lib/cuda` reads like a package's name, and is one only if the project has it.
fn is_folder_of_code(cx: &Context, typed: &Path) -> bool {
    let is_locked = |spec: PackageSpec| {
        locked_and_direct(cx).is_ok_and(|(lock, _)| lock.packages.contains_key(&spec.name))
    };
    typed.is_dir()
        && !typed.join(kpm_format::manifest::FILE_NAME).exists()
        && !typed.to_string_lossy().parse().is_ok_and(is_locked)
}

impl Listing {
    pub fn of_arguments(cx: &Context, arguments: &[PathBuf], depth: Depth) -> Result<Self> {
        Self::for_profiles(cx, arguments, &[], depth)
    }

    /// A package's version is the one that an install with these `--profile`s would take.
    pub fn for_profiles(
        cx: &Context,
        arguments: &[PathBuf],
        requested: &[Requested],
        depth: Depth,
    ) -> Result<Self> {
        let subject = |typed: &PathBuf| match is_folder_of_code(cx, typed) {
            true => Ok(Subject::File(typed.clone())),
            false => Subject::parse(typed),
        };
        let subjects: Vec<_> = arguments.iter().map(subject).collect::<Result<_>>()?;
        match &subjects[..] {
            [Subject::Archive(path)] => Self::of_archive(&OpenArchive::open(path, None)?, depth),
            [Subject::Package(spec)] => Self::of_package(cx, spec, requested, depth),
            _ if subjects.iter().all(|subject| matches!(subject, Subject::File(_))) => {
                match library_listing::is_needed_for(arguments) {
                    true => Self::of_libraries(cx, arguments, depth),
                    false => Self::of_files(cx, arguments),
                }
            }
            _ => Err(Error::usage("give files that exist, or one archive, or one package")),
        }
    }

    /// `acme/blas` 1.2.0, or the module that loose files make.
    pub fn title(&self) -> String {
        match (&self.release, self.modules.first()) {
            (Some(release), _) => release.title(),
            (None, _) if self.survey.is_some() => "what was named".into(),
            (None, module) => format!("`{}`", module.map_or("", |module| &module.name)),
        }
    }

    /// Whether its modules are those of whole libraries, in files or in a release.
    pub fn is_of_libraries(&self) -> bool {
        self.survey.is_some() || self.release.as_ref().is_some_and(|it| it.has_builds())
    }

    /// Drops every module but this one.
    pub fn keep_only(&mut self, name: &str) -> Result<()> {
        let names = || self.modules.iter().map(|module| module.name.as_str());
        if !names().any(|known| known == name) {
            let mut error = Error::new(format!("{} has no module `{name}`", self.title()));
            error.hint = text::did_you_mean(name, names());
            return Err(error);
        }
        self.modules.retain(|module| module.name == name);
        Ok(())
    }

    /// Without what the project's supplements add to the release.
    pub fn into_published(mut self) -> Self {
        if let Some(release) =
            self.release.as_ref().filter(|original| !original.supplements().is_empty())
        {
            for ListedModule { group, variants, .. } in &mut self.modules {
                let mut tables = (0..).map(|table| release.table(TableId { group: *group, table }));
                variants.retain(|_| tables.next().is_some_and(|table| table.replaces.is_none()));
            }
        }
        self
    }

    pub fn into_variants(self) -> Vec<ModuleVariant> {
        let of_module = |ListedModule { name, variants, .. }| {
            variants.into_iter().map(move |variant| ModuleVariant { module: name.clone(), variant })
        };
        self.modules.into_iter().flat_map(of_module).collect()
    }

    /// Names its modules as `other` would, if each is one library or one module of loose files.
    pub fn name_like(&mut self, other: &Self) {
        let library = |listing: &Self| {
            let prefixes = listing.modules.iter().filter_map(|it| it.name.split('.').next());
            let mut prefixes: BTreeSet<_> = prefixes.map(str::to_owned).collect();
            prefixes.pop_first().filter(|_| prefixes.is_empty())
        };
        if let Some((old, new)) = library(self).zip(library(other)) {
            self.modules.iter_mut().for_each(|module| module.name.replace_range(..old.len(), &new));
        }
    }

    fn of_libraries(cx: &Context, paths: &[PathBuf], depth: Depth) -> Result<Self> {
        let (modules, survey) = library_listing::read(cx, paths, depth == Depth::Kernels)?;
        let modules = modules.into_iter().map(|(name, group, variants)| ListedModule {
            name,
            group,
            variants,
        });
        Ok(Self { release: None, lock: None, modules: modules.collect(), survey: Some(survey) })
    }

    /// Loose files count as the variants of one module, named after the first.
    fn of_files(cx: &Context, paths: &[PathBuf]) -> Result<Self> {
        let mut variants = Vec::new();
        for path in paths {
            let file = read_variant_file(path)?;
            for entry in kpm_binary::entries(&file).context(|| unreadable(path))? {
                let (bytes, inspected) = entry.read().context(|| unreadable(path))?;
                if let Some(refusal) = &inspected.refusal {
                    cx.note(format!("in `{}`, {refusal}", path.display()));
                }
                if inspected.needs_declaration() {
                    cx.note(format!(
                        "`{}` does not state its x86-64 level, so it is shown at the baseline",
                        path.display()
                    ));
                }
                let mut requirement = Requirement::from(inspected.code);
                requirement.add_shared_memory(&inspected.kernels);
                let details =
                    VariantDetails { compiler: inspected.compiler, kernels: inspected.kernels };
                variants.push(ListedVariant {
                    requirement,
                    digest: Digest::of(&bytes),
                    size: bytes.len() as u64,
                    details,
                    file: Some(path.clone()),
                });
            }
        }
        let file_name =
            paths.first().and_then(|path| path.file_name()).unwrap_or_default().to_string_lossy();
        let name =
            file_name.split('.').find(|part| !part.is_empty()).unwrap_or("module").to_owned();
        Ok(Self {
            release: None,
            lock: None,
            modules: vec![ListedModule { name, group: 0, variants }],
            survey: None,
        })
    }

    pub fn of_archive(archive: &OpenArchive, depth: Depth) -> Result<Self> {
        Self::of_release(archive.release.clone(), depth, |blob| archive.plain(blob))
    }

    fn of_package(
        cx: &Context,
        spec: &PackageSpec,
        requested: &[Requested],
        depth: Depth,
    ) -> Result<Self> {
        let mut project = Project::find(cx)?;
        let sources = Sources::new(cx, &project)?;
        let (release, lock) = release_for(&sources, &mut project, spec, requested)?;
        Ok(Self { lock, ..Self::of_source(&sources, release, depth)? })
    }

    /// Fetches the release's metadata, and none of its code.
    pub fn of_source(sources: &Sources, release: VerifiedRelease, depth: Depth) -> Result<Self> {
        let wanted = release.tables().flat_map(|(_, table)| {
            let details = table.details.iter().filter(|_| depth == Depth::Kernels);
            details.chain([&table.table])
        });
        let of_parts = release.parts().map(|id| &release.part(id).details);
        let wanted = wanted.chain(of_parts).chain([&release.directory]);
        sources.fetch(wanted.map(|&index| (&release.name, &release.blobs[index])))?;
        Self::of_release(release, depth, |blob| sources.plain(blob))
    }

    fn of_release(
        release: VerifiedRelease,
        depth: Depth,
        plain: impl Fn(&Blob) -> Result<Vec<u8>>,
    ) -> Result<Self> {
        if release.has_builds() {
            let mut groups = std::collections::BTreeMap::new();
            let listed = |(name, variants): (String, Vec<ListedVariant>)| {
                let (key, next) = (
                    Vec::from_iter(variants.iter().map(|it| it.requirement.clone())),
                    groups.len(),
                );
                ListedModule { name, group: *groups.entry(key).or_insert(next), variants }
            };
            let modules = modules_in(&release, &release.parts().collect(), plain)?
                .into_iter()
                .map(listed)
                .collect();
            return Ok(Self { release: Some(release), lock: None, modules, survey: None });
        }
        let directory = Directory::of(&release, &plain(&release.blobs[release.directory])?)?;
        let mut modules = std::collections::BTreeMap::new();
        for (id, reference) in release.tables() {
            let reader = TableReader::new(&release, id, &plain);
            let table = reader.table()?;
            directory.check(&release, id, &table)?;
            let mut details = match depth {
                Depth::Kernels => reader.details()?,
                Depth::Variants => Details::default(),
            };
            for (name, location) in table.modules {
                let details = details.modules.remove(&name).unwrap_or_default();
                let module = modules.entry(name).or_insert_with_key(|name| ListedModule {
                    name: name.to_string(),
                    group: id.group,
                    variants: Vec::with_capacity(release.groups[id.group].tables.len()),
                });
                module.variants.push(ListedVariant {
                    requirement: reference.requirement.clone(),
                    digest: location.digest,
                    size: location.length,
                    details,
                    file: None,
                });
            }
        }
        Ok(Self {
            release: Some(release),
            lock: None,
            modules: modules.into_values().collect(),
            survey: None,
        })
    }
}
