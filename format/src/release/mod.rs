//! The release: the signed top layer of a package. Coverage, selection and locking need only this.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use semver::{Version, VersionReq};
use serde::{Deserialize, Serialize};

use crate::api::Api;
use crate::blob::{Blob, BlobIndex, Class};
use crate::document::{Document, is_default};
use crate::library::{Build, LibraryCode};
use crate::limits::{self, LimitError};
use crate::triton::TritonBuild;
use crate::{Digest, PackageName, Requirement};

mod builds;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Release {
    pub name: PackageName,
    pub version: Version,
    pub publisher: Digest,
    #[serde(default, skip_serializing_if = "is_default")]
    pub description: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub license: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub dependencies: BTreeMap<PackageName, VersionReq>,
    /// Present in a supplement, which holds binaries compiled from this other release's IR.
    #[serde(default, skip_serializing_if = "is_default")]
    #[serde(rename = "base")]
    pub original: Option<Original>,
    /// The targets that count as coverage where every module is optional, in the form that
    /// [`Code::target_name`](crate::Code::target_name) returns.
    #[serde(default, skip_serializing_if = "is_default")]
    pub supports: Vec<String>,
    /// In a draft, the APIs that its manifest asks for and this machine built nothing for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unbuilt: Vec<String>,
    /// The [`Directory`](crate::table::Directory) of module names.
    pub directory: BlobIndex,
    /// The [`KnownAnswers`](crate::known_answer::KnownAnswers).
    #[serde(default, skip_serializing_if = "is_default")]
    pub tests: Option<BlobIndex>,
    /// Markdown in UTF-8, for a registry to show. An install never fetches it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub readme: Option<BlobIndex>,
    pub groups: Vec<Group>,
    /// Whole libraries. A release has these or groups.
    #[serde(default, skip_serializing_if = "is_default")]
    pub builds: Vec<Build>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub library_code: Vec<LibraryCode>,
    /// If there are any, its data files tell Triton's cache manager which module answers a key.
    #[serde(default, skip_serializing_if = "is_default")]
    pub triton: Vec<TritonBuild>,
    pub blobs: Vec<Blob>,
}

/// The one release that a supplement applies to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Original {
    pub name: PackageName,
    pub version: Version,
    pub release: Digest,
}

/// The modules that have the same requirements and optionality, and so get the same choice.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Group {
    /// How many modules it holds.
    pub modules: usize,
    #[serde(default, skip_serializing_if = "is_default")]
    pub optional: bool,
    pub tables: Vec<TableRef>,
}

/// One variant of every module in a group.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TableRef {
    pub requirement: Requirement,
    /// The [`Table`](crate::table::Table).
    pub table: BlobIndex,
    /// The [`Details`](crate::table::Details), each for some of the modules. Data files have none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub details: Vec<BlobIndex>,
    pub frames: Vec<BlobIndex>,
    /// In a supplement, the digest of the original's IR table that this one was compiled from.
    #[serde(default, skip_serializing_if = "is_default")]
    pub replaces: Option<Digest>,
}

/// A table's position in its release.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TableId {
    pub group: usize,
    pub table: usize,
}

impl Group {
    pub fn requirements(&self) -> impl Iterator<Item = &Requirement> {
        self.tables.iter().map(|table| &table.requirement)
    }

    pub fn is_files(&self) -> bool {
        self.requirements().any(|requirement| requirement.code.is_file())
    }
}

/// The accessors index directly: `validate` has checked every [`BlobIndex`], and a [`TableId`]
/// comes from the release that it is used with.
impl Release {
    /// A release with no modules yet.
    pub fn new(name: PackageName, version: Version, publisher: Digest, directory: Blob) -> Self {
        Self {
            name,
            version,
            publisher,
            description: None,
            license: None,
            dependencies: BTreeMap::new(),
            original: None,
            supports: Vec::new(),
            unbuilt: Vec::new(),
            directory: 0,
            tests: None,
            readme: None,
            groups: Vec::new(),
            builds: Vec::new(),
            library_code: Vec::new(),
            triton: Vec::new(),
            blobs: vec![directory],
        }
    }

    /// How messages name it.
    pub fn title(&self) -> String {
        format!("`{}` {}", self.name, self.version)
    }

    pub fn tables(&self) -> impl Iterator<Item = (TableId, &TableRef)> {
        self.groups.iter().enumerate().flat_map(|(group, contents)| {
            let tables = contents.tables.iter().enumerate();
            tables.map(move |(table, reference)| (TableId { group, table }, reference))
        })
    }

    pub fn table(&self, id: TableId) -> &TableRef {
        &self.groups[id.group].tables[id.table]
    }

    /// The digest by which a lockfile pins a table.
    pub fn table_digest(&self, id: TableId) -> Digest {
        self.blobs[self.table(id).table].digest
    }

    pub fn find_table(&self, digest: Digest) -> Option<TableId> {
        self.tables().map(|(id, _)| id).find(|&id| self.table_digest(id) == digest)
    }

    /// For many look-ups, where [`Self::find_table`] would be quadratic.
    pub fn tables_by_digest(&self) -> HashMap<Digest, TableId> {
        self.tables().map(|(id, _)| (self.table_digest(id), id)).collect()
    }

    /// The table itself and its details.
    pub fn metadata(&self, id: TableId) -> impl Iterator<Item = &Blob> {
        let table = self.table(id);
        std::iter::once(&table.table).chain(&table.details).map(|&index| &self.blobs[index])
    }

    pub fn frames(&self, id: TableId) -> impl Iterator<Item = &Blob> {
        self.table(id).frames.iter().map(|&index| &self.blobs[index])
    }

    /// Every blob that loading from `tables` can need, each once.
    pub fn blobs_for(&self, tables: impl IntoIterator<Item = TableId>) -> Vec<&Blob> {
        let of_tables = tables.into_iter().flat_map(|id| self.metadata(id).chain(self.frames(id)));
        let mut seen = BTreeSet::new();
        std::iter::once(&self.blobs[self.directory])
            .chain(of_tables)
            .filter(|blob| seen.insert(blob.digest))
            .collect()
    }

    /// A digest of the names and contents of all its data files. `None` if it has none.
    pub fn files_digest(&self) -> Option<Digest> {
        let tables = self.tables().filter(|(_, table)| table.requirement.code.is_file());
        let digests: String = tables.map(|(id, _)| self.table_digest(id).hex()).collect();
        (!digests.is_empty()).then(|| Digest::of(digests.as_bytes()))
    }

    /// The requirements of each group, and of each set of modules in its libraries.
    pub fn requirements(&self) -> Vec<Vec<&Requirement>> {
        let modules = self.library_code.iter().flat_map(|code| &code.modules);
        let of_libraries = modules.map(|it| it.variants.iter().map(|it| &it.requirement).collect());
        self.groups.iter().map(|group| group.requirements().collect()).chain(of_libraries).collect()
    }

    /// The APIs that it has code for.
    pub fn apis(&self) -> BTreeSet<Api> {
        let of_tables = self.tables().filter_map(|(_, table)| table.requirement.code.api());
        of_tables.chain(self.builds.iter().flat_map(|build| self.apis_of(build))).collect()
    }

    fn validate_group(&self, group: &Group) -> Result<(), String> {
        let distinct = group.tables.iter().map(|table| (&table.requirement, table.replaces));
        if distinct.collect::<BTreeSet<_>>().len() != group.tables.len() {
            return Err("a group has two tables for one requirement".into());
        }
        if group.tables.is_empty() || (group.is_files() && group.tables.len() > 1) {
            return Err("a group has no tables, or mixes data files with code".into());
        }
        for table in &group.tables {
            if table.replaces.is_some() != self.original.is_some() {
                return Err("a supplement's tables, and no others, say what they replace".into());
            }
            self.expect_meta(table.table)?;
            table.details.iter().try_for_each(|&index| self.expect_meta(index))?;
            if let Some(index) = table.frames.iter().find(|&&index| index >= self.blobs.len()) {
                return Err(format!("it refers to blob {index}, which it does not list"));
            }
        }
        Ok(())
    }

    fn check_limits(&self) -> Result<(), LimitError> {
        let modules = self.groups.iter().map(|group| group.modules as u64);
        limits::MODULES.check(modules.fold(0, u64::saturating_add))?;
        let plain = self.blobs.iter().map(|blob| blob.plain);
        limits::PACKAGE_BYTES.check(plain.fold(0, u64::saturating_add))?;
        self.blobs.iter().try_for_each(Blob::check_limits)?;
        let patches = self.blobs.iter().filter_map(|blob| Some(blob.patch.as_ref()?.bytes(blob)));
        limits::PATCH_BYTES.check(patches.max().unwrap_or(0))?;
        // A reader decompresses a blob each time that a table names it.
        let named = self.tables().flat_map(|(_, table)| table.frames.iter().chain(&table.details));
        let plain = named.filter_map(|&index| self.blobs.get(index)).map(|blob| blob.plain);
        limits::PACKAGE_BYTES.check(plain.fold(0, u64::saturating_add))?;
        self.groups
            .iter()
            .try_for_each(|group| limits::VARIANTS.check(group.tables.len() as u64))?;
        limits::TARGETS.check(self.supports.len() as u64)?;
        limits::TARGETS.check(self.triton.len() as u64)?;
        let readme = self.readme.and_then(|index| self.blobs.get(index));
        limits::README_BYTES.check(readme.map_or(0, |blob| blob.plain))
    }

    pub(crate) fn expect_meta(&self, index: BlobIndex) -> Result<(), String> {
        match self.blobs.get(index) {
            Some(blob) if blob.class == Class::Meta => Ok(()),
            _ => Err(format!("blob {index} is not listed as metadata")),
        }
    }
}

impl Document for Release {
    const NAME: &'static str = "release";
    const CRITICAL: &'static [&'static str] = &["builds"];

    fn critical(&self) -> &'static [&'static str] {
        if self.has_builds() { Self::CRITICAL } else { &[] }
    }

    fn validate(&self) -> Result<(), String> {
        if !self.version.build.is_empty() {
            return Err(format!("version {} has build metadata", self.version));
        }
        self.check_limits().map_err(|error| error.to_string())?;
        for index in [Some(self.directory), self.tests, self.readme].into_iter().flatten() {
            self.expect_meta(index)?;
        }
        self.groups.iter().try_for_each(|group| self.validate_group(group))?;
        self.validate_builds()?;

        let digests: BTreeSet<_> = self.blobs.iter().map(|blob| blob.digest).collect();
        let tables: BTreeSet<_> = self.tables().map(|(_, table)| table.table).collect();
        if digests.len() != self.blobs.len() || tables.len() != self.tables().count() {
            return Err("it lists a blob or a table twice".into());
        }
        for blob in &self.blobs {
            // Older readers would ignore the filter, and only builds keep them away.
            if blob.x86 && !self.has_builds() {
                return Err(format!("blob {} has a filter that is only for builds", blob.digest));
            }
            if blob
                .patch
                .as_ref()
                .is_some_and(|it| !it.suits(blob) || !digests.contains(&it.blob.digest))
            {
                return Err(format!(
                    "the patch of blob {} is unlisted, or does not suit it",
                    blob.digest
                ));
            }
        }
        Ok(())
    }
}
