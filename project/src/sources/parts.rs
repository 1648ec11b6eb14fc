//! The variants in a release's whole libraries, from their details alone.

use std::collections::{BTreeMap, BTreeSet};

use kpm_format::Result;
use kpm_format::blob::Blob;
use kpm_format::document::Document;
use kpm_format::library::PartId;
use kpm_format::release::Release;
use kpm_format::table::{EntryDetails, PartDetails};

use super::ListedVariant;
use crate::module_names::{self, KernelNames, Namer};

/// Each container that has a variant in these parts, under the name that `kpm import` would give.
pub(crate) fn modules_in(
    release: &Release,
    parts: &BTreeSet<PartId>,
    plain: impl Fn(&Blob) -> Result<Vec<u8>>,
) -> Result<Vec<(String, Vec<ListedVariant>)>> {
    let (mut modules, mut namer, mut seen) = (Vec::new(), Namer::default(), BTreeSet::new());
    let libraries = release.builds.iter().flat_map(|build| &build.libraries);
    for library in libraries.filter(|library| seen.insert(library.code)) {
        let mut containers = BTreeMap::<_, Vec<_>>::new();
        for id in release.parts_of(library.code).filter(|id| parts.contains(id)) {
            let details =
                PartDetails::from_json(&plain(&release.blobs[release.part(id).details])?)?;
            for EntryDetails { container, requirement, digest, size, details } in details.variants {
                let file = Some(library.path.clone().into());
                let variant = ListedVariant { requirement, digest, size, details, file };
                containers.entry(container).or_default().push(variant);
            }
        }
        let prefix = module_names::library(library.path.rsplit('/').next().unwrap_or_default());
        for variants in containers.into_values() {
            let first =
                variants.iter().filter_map(|it| KernelNames::of(&it.details.kernels).smallest);
            modules.push((namer.name(&prefix, first.min().as_deref())?.to_string(), variants));
        }
    }
    modules.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(modules)
}
