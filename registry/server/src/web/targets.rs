//! The kernels that a release has for one kind of code, or for one device.

use std::collections::{BTreeMap, BTreeSet};

use kpm_format::api::Api;
use kpm_format::blob::{Blob, BlobError, BlobIndex};
use kpm_format::library::PartId;
use kpm_format::release::{Release, TableId};
use kpm_format::symbol::demangled;
use kpm_format::{Code, ProfileSpec};
use kpm_resolver::{Choices, Occupancy, Options, builds};

#[derive(Clone)]
pub(super) struct Target {
    /// How `kpm inspect` names the code, or else the device's profile.
    pub(super) label: String,
    api: Option<Api>,
    /// The blobs that describe its kernels.
    pub(super) details: BTreeSet<(Code, BlobIndex)>,
}

fn details(
    release: &Release,
    tables: impl Iterator<Item = TableId>,
    parts: impl Iterator<Item = PartId>,
) -> BTreeSet<(Code, BlobIndex)> {
    let tables = tables.map(|id| release.table(id));
    let of_tables =
        tables.flat_map(|it| it.details.iter().map(|&blob| (it.requirement.code.clone(), blob)));
    let parts = parts.map(|id| release.part(id));
    of_tables.chain(parts.filter_map(|it| Some((it.codes().next()?.clone(), it.details)))).collect()
}

/// One for each kind of code: by API, with binaries before IR.
pub(super) fn of(release: &Release) -> Vec<Target> {
    let mut targets = BTreeMap::new();
    for (code, blob) in details(release, release.tables().map(|(id, _)| id), release.parts()) {
        // A part's label has no toolkit.
        let label = if release.has_builds() {
            format!("{} {}", code.kind(), code.target_name())
        } else {
            code.to_string()
        };
        let order = (code.api().is_none(), code.api(), code.is_ir());
        let (_, target) = targets.entry((order, label.clone())).or_insert_with(|| {
            (code.clone(), Target { label, api: code.api(), details: BTreeSet::new() })
        });
        target.details.insert((code, blob));
    }
    let mut targets = Vec::from_iter(targets.into_iter().map(|((order, _), it)| (order, it)));
    targets.sort_by(|(a, (a_code, _)), (b, (b_code, _))| (a, a_code).cmp(&(b, b_code)));
    targets.into_iter().map(|(_, (_, target))| target).collect()
}

/// What a device such as `h100` or `sm_90@12.4` gets. It is empty if nothing loads there.
pub(super) fn of_device(release: &Release, typed: &str) -> Option<Target> {
    let spec: ProfileSpec = typed.parse().ok()?;
    let (profile, options) =
        (kpm_resolver::complete(&spec, &Choices::of([release])), Options::default());
    let tables = kpm_resolver::plan(release, &profile, options).unwrap_or_default();
    let details =
        details(release, tables.into_iter(), builds::pin(release, &profile, options).into_iter());
    Some(Target { label: profile.to_string(), api: Some(profile.api()), details })
}

pub(super) fn by_api(targets: &[Target]) -> Vec<(String, &[Target])> {
    let name = |api: Option<Api>| api.map_or("Other".into(), |api| api.to_string());
    targets.chunk_by(|a, b| a.api == b.api).map(|run| (name(run[0].api), run)).collect()
}

pub(super) struct KernelRow {
    /// Empty in a whole library.
    pub(super) module: String,
    pub(super) name: String,
    pub(super) target: String,
    pub(super) registers: Option<u32>,
    pub(super) spill_bytes: u32,
    pub(super) shared_bytes: Option<u32>,
    pub(super) reserved_shared_bytes: u32,
    pub(super) dynamic_shared_bytes: u32,
    pub(super) occupancy: Option<Occupancy>,
}

/// The kernels in one blob of details whose name, or whose module's name, contains `filter`.
pub(super) fn kernels(
    release: &Release,
    code: &Code,
    blob: &Blob,
    stored: &[u8],
    filter: &str,
) -> Result<Vec<KernelRow>, BlobError> {
    let filter = filter.trim().to_lowercase();
    let mut rows = Vec::new();
    for (module, kernel) in release.kernels_in(blob, stored)? {
        let name = demangled(&kernel.name).into_owned();
        if [&module, &kernel.name, &name].iter().any(|it| it.to_lowercase().contains(&filter)) {
            rows.push(KernelRow {
                module,
                name,
                target: code.target_name(),
                registers: kernel.registers,
                spill_bytes: kernel.spill_bytes.unwrap_or(0),
                shared_bytes: kernel.shared_bytes,
                reserved_shared_bytes: kernel.reserved_shared_bytes,
                dynamic_shared_bytes: kernel.launch.dynamic_shared_bytes,
                occupancy: Occupancy::of(&kernel, code, None),
            });
        }
    }
    Ok(rows)
}
