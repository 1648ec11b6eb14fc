//! Reading the metadata of a release's variants, without their code.

use std::collections::BTreeSet;
use std::path::PathBuf;

use kpm_format::blob::Blob;
use kpm_format::library::PartId;
use kpm_format::lockfile::PinnedTable;
use kpm_format::release::TableId;
use kpm_format::table::VariantDetails;
use kpm_format::{Digest, Requirement, Result};
use kpm_signing::VerifiedRelease;

use super::{Sources, modules_in};
use crate::variants::TableReader;

pub struct ListedVariant {
    pub requirement: Requirement,
    pub digest: Digest,
    pub size: u64,
    pub details: VariantDetails,
    /// Where a loose variant came from.
    pub file: Option<PathBuf>,
}

pub struct ModuleVariant {
    pub module: String,
    pub variant: ListedVariant,
}

impl Sources<'_> {
    /// The variants in some of a release's tables. Fetches their metadata, and none of their code.
    pub fn variants_in(
        &self,
        release: &VerifiedRelease,
        tables: &[TableId],
    ) -> Result<Vec<ModuleVariant>> {
        let metadata = tables.iter().flat_map(|&id| release.metadata(id));
        self.fetch(metadata.map(|blob| (&release.name, blob)))?;
        let plain = |blob: &Blob| self.plain(blob);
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

    /// The same for some of its libraries' parts. A module that has a binary there shows no IR.
    pub fn variants_in_parts(
        &self,
        release: &VerifiedRelease,
        parts: &BTreeSet<PartId>,
    ) -> Result<Vec<ModuleVariant>> {
        self.fetch(
            parts.iter().map(|id| (&release.name, &release.blobs[release.part(*id).details])),
        )?;
        let mut all = Vec::new();
        for (module, mut variants) in modules_in(release, parts, |blob| self.plain(blob))? {
            let has_binary = variants.iter().any(|it| !it.requirement.code.is_ir());
            variants.retain(|it| !(has_binary && it.requirement.code.is_ir()));
            all.extend(
                variants
                    .into_iter()
                    .map(|variant| ModuleVariant { module: module.clone(), variant }),
            );
        }
        Ok(all)
    }

    pub fn pinned_variants(
        &self,
        release: &VerifiedRelease,
        pin: &[PinnedTable],
    ) -> Result<Vec<ModuleVariant>> {
        let pinned: BTreeSet<_> = pin.iter().map(|pinned| pinned.table).collect();
        if release.has_builds() {
            let parts = release.parts().filter(|id| pinned.contains(&release.part_digest(*id)));
            return self.variants_in_parts(release, &parts.collect());
        }
        let all = release.tables().map(|(id, _)| id);
        let tables: Vec<_> = all.filter(|&id| pinned.contains(&release.table_digest(id))).collect();
        self.variants_in(release, &tables)
    }
}
