//! What a supplement may add to its original: only binaries that replace the IR that it names.

use std::collections::HashMap;

use kpm_format::blob::BlobIndex;
use kpm_format::release::{Release, TableId, TableRef};
use kpm_format::{Code, Digest};

use crate::TrustError;

/// Appends the supplement's tables to the groups of `original`, and their blobs to its list.
pub(crate) fn merge(
    original: &mut Release,
    original_digest: Digest,
    supplement: &Release,
) -> Result<(), TrustError> {
    let named = supplement.original.as_ref().map(|original| original.release);
    if named != Some(original_digest) {
        let found = named.map_or("none".into(), |digest| digest.to_string());
        return Err(TrustError::mismatch("original of a supplement", original_digest, found));
    }
    let mut positions: HashMap<Digest, BlobIndex> =
        original.blobs.iter().enumerate().map(|(index, blob)| (blob.digest, index)).collect();
    let mut tables = original.tables_by_digest();
    for (id, table) in supplement.tables() {
        let code = &table.requirement.code;
        let modules = supplement.groups[id.group].modules;
        let replaced = table.replaces.and_then(|digest| tables.get(&digest).copied());
        let Some(ir) = replaced.filter(|&ir| may_replace(original, ir, code, modules)) else {
            let expected = format!("a binary in place of IR that `{}` has", original.name);
            return Err(TrustError::mismatch("table in a supplement", expected, code));
        };
        // Two supplements can hold the same table, and a pin must name one place.
        if tables.contains_key(&supplement.table_digest(id)) {
            continue;
        }
        let mut adopt = |index: BlobIndex| {
            let blob = &supplement.blobs[index];
            *positions.entry(blob.digest).or_insert_with(|| {
                original.blobs.push(blob.clone());
                original.blobs.len() - 1
            })
        };
        let adopted = TableRef {
            table: adopt(table.table),
            details: table.details.iter().copied().map(&mut adopt).collect(),
            frames: table.frames.iter().copied().map(adopt).collect(),
            ..table.clone()
        };
        if original.supports.contains(&original.table(ir).requirement.code.target_name()) {
            original.supports.push(code.target_name());
        }
        let group = &mut original.groups[ir.group].tables;
        tables.insert(supplement.table_digest(id), TableId { table: group.len(), ..ir });
        group.push(adopted);
    }
    Ok(())
}

fn may_replace(original: &Release, ir: TableId, code: &Code, modules: usize) -> bool {
    let replaced = &original.table(ir).requirement.code;
    let is_its_binary = !code.is_ir() && code.api().is_some() && code.api() == replaced.api();
    // A kind from a newer kpm is never chosen, and leaves the other tables usable.
    (is_its_binary || matches!(code, Code::Unknown(_)))
        && replaced.is_fallback()
        && original.groups[ir.group].modules == modules
}
