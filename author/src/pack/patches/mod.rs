//! Giving each changed blob a patch against the base, so that an upgrade costs what changed.

mod audience;
mod sketch;

use std::collections::{HashMap, HashSet};

use indicatif::DecimalBytes;
use kpm_format::blob::{Blob, BlobIndex, Patch};
use kpm_format::release::Release;
use kpm_format::{Digest, Result};
use kpm_project::Context;
use rayon::prelude::*;

use super::base::{Base, Supply};
use super::{DEFAULT_LEVEL, Spool};

/// A patch lengthens the release that every install reads, so it must save at least this.
const MIN_SAVED_BYTES: u64 = 2 << 10;
/// Three frames. An install holds them in memory.
const MAX_BASE_BYTES: u64 = 52 << 20;
/// Two, since an install unpacks a library meanwhile.
const MAX_LIBRARY_BASE_BYTES: u64 = 34 << 20;

pub(super) fn add(
    cx: &Context,
    release: &mut Release,
    base: &Base,
    level: i32,
    spool: &Spool,
) -> Result<()> {
    let old: HashMap<_, _> = base.release.blobs.iter().map(|blob| (blob.digest, blob)).collect();
    let is_repeat = base.release.version == release.version;
    for blob in &mut release.blobs {
        // A store may hold a kept blob only as a patched copy, which this digest finds.
        let same = old.get(&blob.digest);
        blob.content = same.and_then(|it| it.content);
        blob.patch = same.and_then(|it| it.patch.clone()).filter(|_| is_repeat);
    }
    if is_repeat {
        for patch in release.blobs.iter().filter_map(|blob| blob.patch.as_ref()) {
            if !matches!(base.supply(&patch.blob)?, Supply::InPlace) {
                base.copy(cx, &[&patch.blob], spool)?;
            }
        }
    } else {
        match make(cx, release, base, level, spool) {
            Ok(made) => made.into_iter().for_each(|(index, blob)| release.blobs[index] = blob),
            Err(error) if base.is_in_registry() && error.kind != kpm_format::ErrorKind::Failure => {
                cx.warn(format!(
                    "making no patches from {}\n{}",
                    base.release.version, error.message
                ));
            }
            Err(error) => return Err(error),
        }
    }
    let mut listed: HashSet<_> = release.blobs.iter().map(|blob| blob.digest).collect();
    let patches = release.blobs.iter().filter_map(|blob| Some(blob.patch.as_ref()?.blob.clone()));
    let patches = Vec::from_iter(patches.filter(|patch| listed.insert(patch.digest)));
    if !is_repeat && !patches.is_empty() {
        let whole = release.blobs.iter().filter(|it| it.patch.is_some()).map(|it| it.size).sum();
        let (whole, size) =
            (DecimalBytes(whole), DecimalBytes(patches.iter().map(|it| it.size).sum()));
        cx.status(
            "Patched",
            format!("{whole} from {}, with patches of {size}", base.release.version),
        );
    }
    release.blobs.extend(patches);
    Ok(())
}

/// The blobs that gain a patch, by their positions.
fn make(
    cx: &Context,
    new: &Release,
    base: &Base,
    level: i32,
    spool: &Spool,
) -> Result<Vec<(BlobIndex, Blob)>> {
    let _span = tracing::debug_span!("patch").entered();
    let old: &Release = &base.release;
    let has_one_build = new.builds.len().max(old.builds.len()) <= 1;
    let [new_audience, old_audience] = [new, old].map(|it| audience::of(it, has_one_build));
    let only_in = |one: &Release, other: &Release, audience: &[audience::Audience]| {
        let shared: HashSet<_> = other.blobs.iter().map(|blob| blob.digest).collect();
        let is_fit = |blob: &Blob| {
            !shared.contains(&blob.digest)
                && blob.size > MIN_SAVED_BYTES
                && blob.plain <= MAX_BASE_BYTES
        };
        Vec::from_iter(
            (0..one.blobs.len()).filter(|&it| is_fit(&one.blobs[it]) && !audience[it].is_empty()),
        )
    };
    let suits = |from: BlobIndex, to: BlobIndex| {
        let is_allowed =
            new.blobs[to].class.is_restricted() || !old.blobs[from].class.is_restricted();
        is_allowed && old_audience[from].includes(&new_audience[to])
    };
    let (changed, mut gone) = (only_in(new, old, &new_audience), only_in(old, new, &old_audience));
    gone.retain(|&from| changed.iter().any(|&to| suits(from, to)));

    // Apart from the release's own, so that no old byte can end up in it.
    let held = Spool::beside(&spool.folder().join("base"))?;
    base.copy(cx, &Vec::from_iter(gone.iter().map(|&it| &old.blobs[it])), &held)?;
    let plain = |blob: &Blob, spool: &Spool| -> Result<_> { Ok(blob.open(&spool.read(blob)?)?) };
    let sketches = gone.par_iter().map(|&it| Ok((it, sketch::of(&plain(&old.blobs[it], &held)?))));
    let index = sketch::Index::new(sketches.collect::<Result<_>>()?);

    let bar = cx.progress("Patching", changed.iter().map(|&it| new.blobs[it].plain).sum());
    let patch = |&to: &BlobIndex| {
        let blob = &new.blobs[to];
        let mut room = if new.has_builds() { MAX_LIBRARY_BASE_BYTES } else { MAX_BASE_BYTES };
        let bytes = plain(blob, spool)?;
        let admit = |from: BlobIndex| {
            let left = room.checked_sub(old.blobs[from].plain).filter(|_| suits(from, to));
            left.inspect(|left| room = *left).is_some()
        };
        // The best base comes last, where the compressor looks hardest.
        let bases = index.cover(&sketch::of(&bytes), admit).into_iter().rev();
        let bases =
            Vec::from_iter(bases.map(|from| Blob { patch: None, ..old.blobs[from].clone() }));
        bar.inc(blob.plain);
        if bases.is_empty() {
            return Ok(None);
        }
        let prefix = bases.iter().try_fold(Vec::new(), |mut all, base| {
            plain(base, &held).map(|bytes| all.extend(bytes)).map(|()| all)
        })?;
        let sealed = Blob::seal(blob.class.clone(), &Patch::make(&prefix, &bytes, level)?, 1)?;
        if sealed.0.size + MIN_SAVED_BYTES.max(blob.size / 10) > blob.size {
            return Ok(None);
        }
        // A library's frames are read once, so they are not worth compressing hard again.
        let level = if blob.class == kpm_format::blob::Class::Meta { DEFAULT_LEVEL } else { level };
        let patch =
            Patch { blob: spool.keep(sealed)?, bases, level: (!new.has_builds()).then_some(level) };
        Ok(Some((
            to,
            Blob { content: Some(Digest::of(&bytes)), patch: Some(patch.into()), ..blob.clone() },
        )))
    };
    changed.par_iter().with_max_len(1).filter_map(|to| patch(to).transpose()).collect()
}
