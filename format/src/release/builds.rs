//! A release's whole libraries.

use std::collections::BTreeSet;

use super::Release;
use crate::api::Api;
use crate::blob::{Blob, BlobError};
use crate::document::Document;
use crate::library::{Build, Part, PartId, Tree, check_path};
use crate::{Digest, limits, text};

/// As elsewhere, `validate` has checked every position.
impl Release {
    /// Whether it holds whole libraries, and so no modules of its own.
    pub fn has_builds(&self) -> bool {
        !self.builds.is_empty()
    }

    /// Reads the plain bytes of a build's tree, and checks them against this release.
    pub fn tree_of(&self, build: &Build, plain: &[u8]) -> Result<Tree, BlobError> {
        let tree = Tree::from_json(plain)?;
        let unsound = tree.files.iter().find(|it| !it.is_sound(&self.blobs, &self.library_code));
        // A wheel has no links, and what is added to its `.dist-info` must not go through one.
        let link = tree.links.first().filter(|_| build.wheel.is_some());
        match unsound.map(|file| &file.path).or(link.map(|link| &link.path)) {
            None => Ok(tree),
            Some(path) => Err(BlobError::Invalid {
                digest: self.blobs[build.tree].digest,
                problem: format!("`{}` disagrees with its release", text::excerpt(path)),
            }),
        }
    }

    pub fn part(&self, id: PartId) -> &Part {
        &self.library_code[id.code].groups[id.group].parts[id.part]
    }

    /// The parts of one library's code.
    pub fn parts_of(&self, code: usize) -> impl Iterator<Item = PartId> {
        self.library_code[code].groups.iter().enumerate().flat_map(move |(group, contents)| {
            (0..contents.parts.len()).map(move |part| PartId { code, group, part })
        })
    }

    pub fn parts(&self) -> impl Iterator<Item = PartId> {
        (0..self.library_code.len()).flat_map(|code| self.parts_of(code))
    }

    pub fn parts_in(&self, build: &Build) -> impl Iterator<Item = PartId> {
        build.libraries.iter().flat_map(|library| self.parts_of(library.code))
    }

    /// The digest by which a lockfile pins a part.
    pub fn part_digest(&self, id: PartId) -> Digest {
        let details = self.blobs[self.part(id).details].digest;
        Digest::of(format!("{} {} {} {details}", id.code, id.group, id.part).as_bytes())
    }

    /// Whether reading the part takes permission to read IR.
    pub fn is_restricted(&self, id: PartId) -> bool {
        self.part(id).frames.iter().any(|&frame| self.blobs[frame].class.is_restricted())
    }

    /// The frames that give these parts. A group that is kept whole comes from its originals.
    pub fn frames_of_parts(&self, kept: &BTreeSet<PartId>) -> impl Iterator<Item = &Blob> {
        let frames = kept.iter().flat_map(|&id| match self.uses_originals(id, kept) {
            true => &self.library_code[id.code].groups[id.group].originals,
            false => &self.part(id).frames,
        });
        frames.map(|&frame| &self.blobs[frame])
    }

    fn uses_originals(&self, id: PartId, kept: &BTreeSet<PartId>) -> bool {
        let group = &self.library_code[id.code].groups[id.group];
        !group.originals.is_empty()
            && (0..group.parts.len()).all(|part| kept.contains(&PartId { part, ..id }))
    }

    /// The APIs that a build serves. Among builds for GPUs, one with no GPU code is for the CPU.
    pub fn apis_of(&self, build: &Build) -> BTreeSet<Api> {
        let apis = |build: &Build| -> BTreeSet<_> {
            build.libraries.iter().flat_map(|it| self.library_code[it.code].apis()).collect()
        };
        let (own, has_code) =
            (apis(build), self.library_code.iter().any(|it| it.apis().count() > 0));
        if own.is_empty() && has_code { [Api::Cpu].into() } else { own }
    }

    pub(crate) fn validate_builds(&self) -> Result<(), String> {
        if self.has_builds() && (!self.groups.is_empty() || self.original.is_some()) {
            return Err("it has builds, and also modules or a base".into());
        }
        let count = |length: usize| length as u64;
        let groups = || self.library_code.iter().flat_map(|code| &code.groups);
        let libraries = self.builds.iter().flat_map(|build| &build.libraries);
        let modules = || self.library_code.iter().flat_map(|code| &code.modules);
        let wheels = self.builds.iter().flat_map(|build| &build.wheel);
        let longest = wheels.flat_map(|wheel| &wheel.requires).map(String::len).max();
        (limits::BUILDS.check(count(self.builds.len())))
            .and(limits::REQUIREMENT_BYTES.check(count(longest.unwrap_or(0))))
            .and(limits::LIBRARY_PARTS.check(count(self.parts().count())))
            .and(limits::LIBRARY_PARTS.check(count(libraries.count())))
            .and(
                self.library_code
                    .iter()
                    .try_for_each(|code| limits::VARIANT_SETS.check(count(code.modules.len()))),
            )
            .and(modules().try_for_each(|it| limits::FILES.check(count(it.count))))
            .and(self.parts().try_for_each(|id| limits::FILES.check(count(self.part(id).entries))))
            .map_err(|error| error.to_string())?;

        let mut frames: Vec<_> = groups().flat_map(|group| &group.originals).collect();
        for part in groups().flat_map(|group| &group.parts) {
            self.expect_meta(part.details)?;
            frames.extend(&part.frames);
        }
        let mut names = BTreeSet::new();
        for Build { name, tree, frames: own, libraries, .. } in &self.builds {
            check_path(name)?;
            if name.contains('/') || !names.insert(name.to_lowercase()) {
                return Err(format!("`{}` cannot name a build", text::excerpt(name)));
            }
            if libraries.iter().any(|library| library.code >= self.library_code.len()) {
                return Err(format!("`{}` refers to code that it lacks", text::excerpt(name)));
            }
            self.expect_meta(*tree)?;
            frames.extend(own);
        }
        frames.into_iter().try_for_each(|&frame| {
            let blob =
                self.blobs.get(frame).ok_or_else(|| format!("blob {frame} is not listed"))?;
            limits::BUILD_FRAME_BYTES.check(blob.plain).map_err(|error| error.to_string())
        })
    }
}
