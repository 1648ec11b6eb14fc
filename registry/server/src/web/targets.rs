//! What a release holds for each target: its download size and its kernels.

use std::collections::BTreeMap;

use kpm_format::api::Api;
use kpm_format::blob::{Blob, BlobError};
use kpm_format::release::{Release, TableId};
use kpm_format::symbol::demangled;
use kpm_format::table::Details;
use kpm_format::{Code, ModuleName};
use kpm_resolver::Occupancy;

/// One kind of code, across every group of modules that has it.
pub(super) struct Target {
    pub(super) code: Code,
    /// How `kpm inspect` names it.
    pub(super) label: String,
    /// Stored bytes, with the metadata and data files that an install also fetches.
    pub(super) download: u64,
    tables: Vec<TableId>,
}

/// By API, with binaries before IR.
pub(super) fn of(release: &Release) -> Vec<Target> {
    let mut files = Vec::new();
    let mut by_label = BTreeMap::<String, Vec<TableId>>::new();
    for (id, table) in release.tables() {
        match &table.requirement.code {
            code if code.is_file() => files.push(id),
            code => by_label.entry(code.to_string()).or_default().push(id),
        }
    }
    let size = |blobs: Vec<&Blob>| blobs.iter().map(|blob| blob.size).sum::<u64>();
    // Counted once and not for each target, which would be quadratic.
    let files_size = size(release.blobs_for(files)) - size(release.blobs_for([]));
    let target = |(label, tables): (String, Vec<TableId>)| {
        // A device takes one table of each group.
        let mut taken = tables.clone();
        taken.dedup_by_key(|id| id.group);
        let download = size(release.blobs_for(taken)) + files_size;
        Target { code: release.table(tables[0]).requirement.code.clone(), label, download, tables }
    };
    let mut targets: Vec<_> = by_label.into_iter().map(target).collect();
    targets.sort_by_cached_key(|Target { code, .. }| {
        (code.api().is_none(), code.api(), code.is_ir(), code.clone())
    });
    targets
}

pub(super) fn by_api(targets: &[Target]) -> Vec<(String, &[Target])> {
    let name = |api: Option<Api>| api.map_or("Other".into(), |api| api.to_string());
    let runs = targets.chunk_by(|a, b| a.code.api() == b.code.api());
    runs.map(|run| (name(run[0].code.api()), run)).collect()
}

impl Target {
    /// The blobs that describe its kernels, each once.
    pub(super) fn details<'a>(&self, release: &'a Release) -> Vec<&'a Blob> {
        let mut indexes: Vec<_> =
            self.tables.iter().flat_map(|&id| &release.table(id).details).copied().collect();
        indexes.sort_unstable();
        indexes.dedup();
        indexes.into_iter().map(|index| &release.blobs[index]).collect()
    }
}

pub(super) struct KernelRow {
    pub(super) module: ModuleName,
    pub(super) name: String,
    pub(super) registers: Option<u32>,
    pub(super) spill_bytes: u32,
    pub(super) shared_bytes: Option<u64>,
    pub(super) occupancy: Option<Occupancy>,
}

/// The kernels in one blob of details whose name, or whose module's name, contains `filter`.
pub(super) fn kernels(
    code: &Code,
    blob: &Blob,
    stored: &[u8],
    filter: &str,
) -> Result<Vec<KernelRow>, BlobError> {
    let filter = filter.trim().to_lowercase();
    let matches = |name: &str| name.to_lowercase().contains(&filter);
    let mut rows = Vec::new();
    for (module, variant) in blob.open_document::<Details>(stored)?.modules {
        let whole_module = matches(module.as_str());
        let kernels = variant.kernels.into_iter();
        let is_wanted = |name: &str| matches(name) || matches(&demangled(name));
        rows.extend(kernels.filter(|kernel| whole_module || is_wanted(&kernel.name)).map(
            |kernel| KernelRow {
                module: module.clone(),
                registers: kernel.registers,
                spill_bytes: kernel.spill_bytes.unwrap_or(0),
                shared_bytes: kernel.block_shared_bytes(),
                occupancy: Occupancy::of(&kernel, code, None),
                name: demangled(&kernel.name).into_owned(),
            },
        ));
    }
    Ok(rows)
}
