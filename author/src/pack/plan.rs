//! Laying out one table's variants in frames.

use std::collections::HashMap;

use kpm_format::blob::{Blob, Class};
use kpm_format::table::{Location, Table};
use kpm_format::{Code, Digest, Requirement};

use super::collect::{Module, Variant};

/// Larger frames compress better, and loading one module decodes its whole frame.
const FRAME_BYTES: u64 = 16 << 20;
/// In a large table, variants up to this size get small frames. They are most of a library's
/// modules, and few of its bytes.
const SMALL_VARIANT_BYTES: u64 = 512 << 10;
const SMALL_FRAME_BYTES: u64 = 2 << 20;

/// A table whose frames are not yet compressed.
pub(crate) struct TablePlan<'a> {
    pub(crate) requirement: &'a Requirement,
    /// Sorted by name.
    pub(crate) modules: &'a [&'a Module],
    pub(crate) frames: Vec<Frame<'a>>,
    pub(crate) placed: HashMap<Digest, Location>,
}

pub(crate) enum Frame<'a> {
    Fresh(Vec<&'a Variant>),
    /// From the base.
    Kept(Blob),
}

/// The class of a frame that holds `variant`, which decides who may fetch it.
pub(crate) fn class_of(code: &Code, variant: &Variant) -> Class {
    match code {
        _ if code.is_ir() || variant.embeds_ir() => Class::Ir,
        _ if code.is_file() => Class::File,
        _ => Class::Binary,
    }
}

impl<'a> TablePlan<'a> {
    pub(crate) fn new(requirement: &'a Requirement, modules: &'a [&'a Module]) -> Self {
        Self { requirement, modules, frames: Vec::new(), placed: HashMap::new() }
    }

    /// In the order of module names, with binaries that embed IR last.
    pub(crate) fn variants(&self) -> Vec<&'a Variant> {
        let mut variants: Vec<_> =
            self.modules.iter().map(|module| &module.variants[self.requirement]).collect();
        variants.sort_by_key(|variant| variant.embeds_ir());
        variants
    }

    /// Fills new frames with the variants that have no place yet. Equal ones are stored once, and
    /// binaries that embed IR share no frame with those that do not.
    pub(crate) fn filled(mut self) -> Self {
        let (mut current, mut offset) = (Vec::new(), 0);
        let mut variants = self.variants();
        let is_large = variants.iter().map(|it| it.size).sum::<u64>() > 2 * SMALL_FRAME_BYTES;
        let kind = |it: &Variant| (it.embeds_ir(), is_large && it.size <= SMALL_VARIANT_BYTES);
        variants.sort_by_key(|variant| kind(variant));
        for variant in variants {
            let (digest, length) = (variant.digest, variant.size);
            if self.placed.contains_key(&digest) {
                continue;
            }
            let room = if kind(variant).1 { SMALL_FRAME_BYTES } else { FRAME_BYTES };
            let is_full = offset >= room || length > 2 * FRAME_BYTES;
            let is_unlike = |last: &&Variant| kind(last) != kind(variant);
            if current.last().is_some_and(|last| is_full || is_unlike(last)) {
                self.frames.push(Frame::Fresh(std::mem::take(&mut current)));
                offset = 0;
            }
            self.placed
                .insert(digest, Location { digest, frame: self.frames.len(), offset, length });
            current.push(variant);
            offset += length;
        }
        self.frames.extend((!current.is_empty()).then_some(Frame::Fresh(current)));
        self
    }

    pub(crate) fn fresh_bytes(&self) -> u64 {
        let size = |frame: &Frame| match frame {
            Frame::Fresh(variants) => variants.iter().map(|variant| variant.size).sum(),
            Frame::Kept(_) => 0,
        };
        self.frames.iter().map(size).sum()
    }

    /// Call this only after [`Self::filled`].
    pub(crate) fn table(&self) -> Table {
        let locate = |module: &&Module| {
            (module.name.clone(), self.placed[&module.variants[self.requirement].digest])
        };
        Table {
            requirement: self.requirement.clone(),
            modules: self.modules.iter().map(locate).collect(),
            superseded: Vec::new(),
        }
    }
}
