//! The modules and variants of loose files, an archive or a package, in one shape.

use std::collections::BTreeSet;
use std::path::PathBuf;

use kpm_format::blob::Blob;
use kpm_format::lockfile::{Lockfile, PinnedTable};
use kpm_format::release::TableId;
use kpm_format::table::{Details, Directory, VariantDetails};
use kpm_format::{Digest, Error, Requirement, Result, ResultExt, binary, text};
use kpm_signing::VerifiedRelease;

use crate::ops::archive::OpenArchive;
use crate::ops::devices::Requested;
use crate::ops::install::release_for;
use crate::ops::pack::{read_variant_file, unreadable};
use crate::ops::project::Project;
use crate::ops::sources::Sources;
use crate::ops::spec::{PackageSpec, Subject};
use crate::ops::variants::TableReader;
use crate::shell::Shell;

pub(crate) struct Listing {
    /// Loose files have none.
    pub(crate) release: Option<VerifiedRelease>,
    /// The project's lockfile, if this is the release that it has.
    pub(crate) lock: Option<Lockfile>,
    /// By name.
    pub(crate) modules: Vec<ListedModule>,
}

pub(crate) struct ListedModule {
    pub(crate) name: String,
    pub(crate) group: usize,
    /// In the order of its group's tables.
    pub(crate) variants: Vec<ListedVariant>,
}

pub(crate) struct ListedVariant {
    pub(crate) requirement: Requirement,
    pub(crate) digest: Digest,
    pub(crate) size: u64,
    pub(crate) details: VariantDetails,
    /// Where a loose variant came from.
    pub(crate) file: Option<PathBuf>,
}

pub(crate) struct ModuleVariant {
    pub(crate) module: String,
    pub(crate) variant: ListedVariant,
}

/// The variants in some of a release's tables. Fetches their metadata, and none of their code.
pub(crate) fn variants_in(
    sources: &Sources,
    release: &VerifiedRelease,
    tables: &[TableId],
) -> Result<Vec<ModuleVariant>> {
    let metadata = tables.iter().flat_map(|&id| release.metadata(id));
    sources.fetch(metadata.map(|blob| (&release.name, blob)))?;
    let plain = |blob: &Blob| sources.plain(blob);
    let mut variants = Vec::new();
    for &id in tables {
        let reader = TableReader::new(release, id, &plain);
        let mut details = reader.details()?;
        variants.extend(reader.table()?.modules.into_iter().map(|(name, location)| {
            let variant = ListedVariant {
                requirement: release.table(id).requirement.clone(),
                digest: location.digest,
                size: location.length,
                details: details.modules.remove(&name).unwrap_or_default(),
                file: None,
            };
            ModuleVariant { module: name.to_string(), variant }
        }));
    }
    Ok(variants)
}

pub(crate) fn pinned_variants(
    sources: &Sources,
    release: &VerifiedRelease,
    pin: &[PinnedTable],
) -> Result<Vec<ModuleVariant>> {
    let pinned: BTreeSet<_> = pin.iter().map(|pinned| pinned.table).collect();
    let all = release.tables().map(|(id, _)| id);
    let tables: Vec<_> = all.filter(|&id| pinned.contains(&release.table_digest(id))).collect();
    variants_in(sources, release, &tables)
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Depth {
    Variants,
    Kernels,
}

impl Listing {
    pub(crate) fn of_arguments(
        shell: &Shell,
        arguments: &[PathBuf],
        depth: Depth,
        offline: bool,
    ) -> Result<Self> {
        Self::for_profiles(shell, arguments, &[], depth, offline)
    }

    /// A package's version is the one that an install with these `--profile`s would take.
    pub(crate) fn for_profiles(
        shell: &Shell,
        arguments: &[PathBuf],
        requested: &[Requested],
        depth: Depth,
        offline: bool,
    ) -> Result<Self> {
        let subjects: Vec<_> =
            arguments.iter().map(|typed| Subject::parse(typed)).collect::<Result<_>>()?;
        match &subjects[..] {
            [Subject::Archive(path)] => Self::of_archive(&OpenArchive::open(path, None)?, depth),
            [Subject::Package(spec)] => Self::of_package(shell, spec, requested, depth, offline),
            _ if subjects.iter().all(|subject| matches!(subject, Subject::File(_))) => {
                Self::of_files(shell, arguments)
            }
            _ => Err(Error::usage("give kernel files that exist, or one archive, or one package")),
        }
    }

    /// `acme/blas` 1.2.0, or the module that loose files make.
    pub(crate) fn title(&self) -> String {
        match (&self.release, self.modules.first()) {
            (Some(release), _) => release.title(),
            (None, module) => format!("`{}`", module.map_or("", |module| &module.name)),
        }
    }

    /// Drops every module but this one.
    pub(crate) fn keep_only(&mut self, name: &str) -> Result<()> {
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
    pub(crate) fn into_published(mut self) -> Self {
        if let Some(release) = self.release.as_ref().filter(|base| !base.supplements().is_empty()) {
            for ListedModule { group, variants, .. } in &mut self.modules {
                let mut tables = (0..).map(|table| release.table(TableId { group: *group, table }));
                variants.retain(|_| tables.next().is_some_and(|table| table.replaces.is_none()));
            }
        }
        self
    }

    pub(crate) fn into_variants(self) -> Vec<ModuleVariant> {
        let of_module = |ListedModule { name, variants, .. }| {
            variants.into_iter().map(move |variant| ModuleVariant { module: name.clone(), variant })
        };
        self.modules.into_iter().flat_map(of_module).collect()
    }

    /// Loose files count as the variants of one module, named after the first.
    fn of_files(shell: &Shell, paths: &[PathBuf]) -> Result<Self> {
        let mut variants = Vec::new();
        for path in paths {
            let file = read_variant_file(path)?;
            for entry in binary::entries(&file).context(|| unreadable(path))? {
                let (bytes, inspected) = entry.read().context(|| unreadable(path))?;
                if inspected.needs_declaration() {
                    shell.note(format!(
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
        })
    }

    pub(crate) fn of_archive(archive: &OpenArchive, depth: Depth) -> Result<Self> {
        Self::of_release(archive.release.clone(), depth, |blob| archive.plain(blob))
    }

    fn of_package(
        shell: &Shell,
        spec: &PackageSpec,
        requested: &[Requested],
        depth: Depth,
        offline: bool,
    ) -> Result<Self> {
        let mut project = Project::find()?;
        let sources = Sources::new(shell, &project, offline)?;
        let (release, lock) = release_for(&sources, &mut project, spec, requested)?;
        Ok(Self { lock, ..Self::of_source(&sources, release, depth)? })
    }

    /// Fetches the release's metadata, and none of its code.
    pub(crate) fn of_source(
        sources: &Sources,
        release: VerifiedRelease,
        depth: Depth,
    ) -> Result<Self> {
        let wanted = release.tables().flat_map(|(_, table)| {
            let details = table.details.iter().filter(|_| depth == Depth::Kernels);
            details.chain([&table.table])
        });
        let wanted = wanted.chain([&release.directory]);
        sources.fetch(wanted.map(|&index| (&release.name, &release.blobs[index])))?;
        Self::of_release(release, depth, |blob| sources.plain(blob))
    }

    fn of_release(
        release: VerifiedRelease,
        depth: Depth,
        plain: impl Fn(&Blob) -> Result<Vec<u8>>,
    ) -> Result<Self> {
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
        Ok(Self { release: Some(release), lock: None, modules: modules.into_values().collect() })
    }
}
