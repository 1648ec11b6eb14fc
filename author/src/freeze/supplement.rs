//! Signing binaries that were compiled from another release's IR into an archive.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::path::Path;

use kpm_binary::audit;
use kpm_binary::audit::Finding;
use kpm_format::blob::{Blob, Class};
use kpm_format::document::Document;
use kpm_format::manifest::Concern;
use kpm_format::release::{Group, Original, Release, TableId, TableRef};
use kpm_format::table::{Directory, VariantDetails};
use kpm_format::{Code, Digest, Error, ModuleName, PackageName, Requirement, Result};
use kpm_project::sources::Sources;
use kpm_project::variants::TableReader;
use kpm_signing::VerifiedRelease;
use semver::Version;

use crate::pack;
use crate::pack::audit::{Refused, refuse};
use crate::pack::collect::{Module, Variant};
use crate::pack::layers::{BlobList, SealedTable};
use crate::pack::plan::TablePlan;
use crate::pack::variants::Variants;
use crate::pack::{DEFAULT_LEVEL, Packed, Spool, layers};
use crate::signer::Signer;

pub(super) struct Contents<'a> {
    pub name: &'a PackageName,
    pub version: Version,
    pub original: &'a VerifiedRelease,
    /// An earlier supplement of `original`. Its tables are copied as stored, so pins stay valid.
    pub kept: Option<&'a VerifiedRelease>,
    pub tables: Vec<FrozenTable>,
    /// What the audit lets through.
    pub allow: &'a [Concern],
}

/// What one of the original's IR tables was compiled to.
pub(super) struct FrozenTable {
    pub ir: TableId,
    pub requirement: Requirement,
    pub variants: BTreeMap<ModuleName, FrozenVariant>,
}

/// A compiled binary in a temporary file.
pub(super) struct FrozenVariant(Variant);

impl FrozenVariant {
    /// The file lasts as long as `folder` does.
    pub(super) fn keep(
        folder: &Path,
        code: &Code,
        binary: &[u8],
        details: VariantDetails,
    ) -> Result<Self> {
        let (mut file, path) =
            tempfile::NamedTempFile::new_in(folder)?.keep().map_err(Error::new)?;
        file.write_all(binary)?;
        let mut variant = Variant::whole(&path, binary);
        variant.details = details;
        variant.findings = audit::scan(code, binary);
        Ok(Self(variant))
    }
}

pub(super) fn write(
    sources: &Sources,
    Contents { name, version, original, kept, tables, allow }: Contents,
    signer: &Signer,
    output: &Path,
) -> Result<Packed> {
    let spool = Spool::beside(output)?;
    let mut sealed = kept.map_or(Ok(Vec::new()), |kept| copy_tables(sources, kept, &spool))?;
    check(sources, kept, &tables, allow)?;
    for table in tables {
        let replaces = original.table_digest(table.ir);
        // Two profiles can lead to one binary.
        if !sealed.iter().any(|(ir, old)| (*ir, &old.requirement) == (replaces, &table.requirement))
        {
            sealed.push((replaces, seal(table, &spool)?));
        }
    }

    let mut list = BlobList::default();
    let mut groups = BTreeMap::<usize, Group>::new();
    for (replaces, table) in sealed {
        let lacking = || Error::new(format!("`{}` has no table {replaces}", original.name));
        let position = original.find_table(replaces).ok_or_else(lacking)?.group;
        let Group { modules, optional, .. } = original.groups[position];
        let group = groups.entry(position).or_insert(Group { modules, optional, tables: vec![] });
        group.tables.push(TableRef { replaces: Some(replaces), ..list.add_table(table) });
    }
    let names = &original.blobs[original.directory];
    sources.fetch([(&original.name, names)])?;
    let names = Directory::from_json(&sources.plain(names)?)?.groups.into_iter().enumerate();
    let names = names.filter(|(group, _)| groups.contains_key(group)).map(|(_, names)| names);
    let directory = Blob::seal_document(Class::Meta, &Directory { groups: names.collect() })?;
    let directory = spool.keep(directory)?;

    let release = Release {
        license: original.license.clone(),
        original: Some(Original {
            name: original.name.clone(),
            version: original.version.clone(),
            release: original.digest(),
        }),
        directory: list.add(directory.clone()),
        groups: groups.into_values().collect(),
        blobs: list.blobs,
        ..Release::new(name.clone(), version, signer.publisher.id(), directory)
    };
    pack::write_archive(output, pack::sign(&release, signer)?, signer, &spool)
}

/// Audits both the new binaries and the kept ones, since all of them ship in the new archive.
fn check(
    sources: &Sources,
    kept: Option<&VerifiedRelease>,
    tables: &[FrozenTable],
    allow: &[Concern],
) -> Result<()> {
    let mut refused = Vec::new();
    let mut judge = |module: &ModuleName, code, mut findings: Vec<Finding>| {
        // A driver's binary often embeds its IR. It then gets the same access control as IR.
        findings.retain(|it| it.concern != Concern::EmbeddedIr && !allow.contains(&it.concern));
        if !findings.is_empty() {
            let title = format!("module `{module}`, {code}");
            refused.push(Refused {
                title,
                code: Some(code),
                remedy: None,
                findings,
                may_be_triton: false,
            });
        }
    };
    for FrozenTable { requirement, variants, .. } in tables {
        for (module, FrozenVariant(variant)) in variants {
            judge(module, &requirement.code, variant.findings.clone());
        }
    }
    let plain = |blob: &Blob| sources.plain(blob);
    for (kept, (id, table)) in
        kept.into_iter().flat_map(|it| it.tables().map(move |table| (it, table)))
    {
        let (mut reader, code) = (TableReader::new(kept, id, &plain), &table.requirement.code);
        for (module, location) in reader.table()?.modules {
            judge(&module, code, audit::scan(code, reader.bytes(&location)?));
        }
    }
    refuse(&refused, |concerns: &BTreeSet<_>| {
        let concerns: Vec<_> = concerns.iter().map(Concern::to_string).collect();
        format!("`kpm freeze --allow {}`", concerns.join(","))
    })
}

fn seal(
    FrozenTable { requirement, variants, .. }: FrozenTable,
    spool: &Spool,
) -> Result<SealedTable> {
    let module = |(name, FrozenVariant(variant))| Module {
        name,
        optional: false,
        variants: Variants::one(requirement.clone(), variant),
    };
    let modules: Vec<_> = variants.into_iter().map(module).collect();
    let modules: Vec<_> = modules.iter().collect();
    let plan = TablePlan::new(&requirement, &modules).filled();
    layers::seal(&plan, DEFAULT_LEVEL, spool, &indicatif::ProgressBar::hidden())
}

/// Returns each table, paired with the digest of the table that it replaces.
fn copy_tables(
    sources: &Sources,
    supplement: &VerifiedRelease,
    spool: &Spool,
) -> Result<Vec<(Digest, SealedTable)>> {
    sources.use_no_patches();
    sources.fetch(supplement.blobs.iter().map(|blob| (&supplement.name, blob)))?;
    for blob in &supplement.blobs {
        let stored = fs_err::read(sources.store.store.blob_path(blob.digest))?;
        blob.verify(&stored)?;
        spool.keep((blob.clone(), stored))?;
    }
    let blob = |index: usize| supplement.blobs[index].clone();
    let copy = |(_, table): (_, &TableRef)| {
        let sealed = SealedTable {
            requirement: table.requirement.clone(),
            table: blob(table.table),
            details: table.details.iter().copied().map(blob).collect(),
            frames: table.frames.iter().copied().map(blob).collect(),
        };
        Some((table.replaces?, sealed))
    };
    Ok(supplement.tables().filter_map(copy).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frozen_binary_that_embeds_its_ir_is_stored_as_ir() {
        let folder = tempfile::tempdir().unwrap();
        let class_of = |fixture: &str| {
            let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures");
            let binary = fs_err::read(fixtures.join(fixture)).unwrap();
            let code = kpm_binary::entries(&binary).unwrap()[0].read().unwrap().1.code;
            let variant = FrozenVariant::keep(folder.path(), &code, &binary, Default::default());
            let variants = [("k".parse().unwrap(), variant.unwrap())].into();
            let ir = TableId { group: 0, table: 0 };
            let spool = Spool::beside(&folder.path().join("out")).unwrap();
            let sealed = seal(FrozenTable { ir, requirement: code.into(), variants }, &spool);
            sealed.unwrap().frames.remove(0).class
        };
        assert_eq!(class_of("intel/kernels.pvc.zebin"), Class::Ir);
        assert_eq!(class_of("nvidia/cuda12.9/kernels.sm_90.cubin"), Class::Binary);
    }
}
