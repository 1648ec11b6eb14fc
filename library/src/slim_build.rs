//! A build, and which of its entries stay.

use std::collections::BTreeSet;

use kpm_format::blob::Blob;
use kpm_format::library::{Build, File, PartId, Span};
use kpm_format::release::Release;
use kpm_format::{Digest, Error, ErrorKind, Profile, Result, text};
use kpm_resolver::{Options, builds};

use crate::record;

const MAX_NAMED: usize = 5;

#[derive(Clone)]
pub struct SlimBuild<'a> {
    pub release: &'a Release,
    pub build: &'a Build,
    pub kept: BTreeSet<PartId>,
    /// Sorted. With none, it is the original.
    pub profiles: Vec<Profile>,
    /// Whether it has what only a reader of IR may read.
    pub has_ir: bool,
}

impl<'a> SlimBuild<'a> {
    /// Every file as it was packed.
    pub fn original(release: &'a Release, build: &'a Build) -> Self {
        let kept = release.parts_in(build).collect();
        Self { release, build, kept, profiles: Vec::new(), has_ir: true }
    }

    /// What `kpm slim` would make of it.
    pub fn new(
        release: &'a Release,
        build: &'a Build,
        profiles: &[Profile],
        options: Options,
    ) -> Self {
        let profiles = Vec::from_iter(BTreeSet::from_iter(profiles.iter().cloned()));
        let kept = builds::kept(release, build, &profiles, options);
        Self { release, build, kept, profiles, has_ir: true }
    }

    /// Fails if a profile needs the IR, or if some cannot be taken out.
    pub fn without_ir(mut self) -> Result<Self> {
        let (release, build) = (self.release, self.build);
        let refuse = |evidence: String| {
            let message = format!("{} cannot do without its IR\n{evidence}", release.title());
            Err(Error::of_kind(ErrorKind::Denied, message).with_hint(
                "use a registry, a token and a bundle that have IR, or ask the publisher for a \
                 build that needs none",
            ))
        };
        let binaries = Options { allow_ir: false };
        if let Some(profile) =
            self.profiles.iter().find(|it| !builds::covers(release, build, it, binaries))
        {
            let reason = format!("some of its code has no binary for {profile}");
            return refuse(reason).map_err(|error| error.with_kind(ErrorKind::NothingFits));
        }
        if !build.needs_ir.is_empty() {
            let files = build.needs_ir.iter().map(|path| format!("`{}`", text::excerpt(path)));
            let files = text::abridge(files, build.needs_ir.len(), MAX_NAMED);
            return refuse(format!("it cannot be taken out of {files}"));
        }
        let restricted = self.kept.extract_if(.., |id| release.is_restricted(*id));
        let mut restricted = Vec::from_iter(restricted.map(|id| release.part(id))).into_iter();
        match restricted.find(|part| part.codes().any(|code| !code.is_ir())) {
            Some(part) => refuse(format!("its binaries for {} hold some", part.targets())),
            None => Ok(Self { has_ir: false, ..self }),
        }
    }

    pub fn tree(&self) -> &'a Blob {
        &self.release.blobs[self.build.tree]
    }

    /// All that unpacking it reads, each once.
    pub fn blobs(&self) -> Vec<&'a Blob> {
        let host = self.build.frames.iter().map(|&frame| &self.release.blobs[frame]);
        let host = host.filter(|frame| self.has_ir || !frame.class.is_restricted());
        let all = host.chain(self.release.frames_of_parts(&self.kept)).chain([self.tree()]);
        let mut seen = BTreeSet::new();
        all.filter(|blob| seen.insert(blob.digest)).collect()
    }

    /// What unpacking also reads in the rare case that a slim offload bundle outgrows its place.
    pub fn originals(&self) -> Vec<&'a Blob> {
        let codes = self.build.libraries.iter().map(|it| &self.release.library_code[it.code]);
        let frames = codes.flat_map(|code| &code.groups).flat_map(|group| &group.originals);
        frames.map(|&frame| &self.release.blobs[frame]).collect()
    }

    /// Equal for those of one release that unpack to the same files.
    pub fn key(&self) -> Digest {
        let (tree, profiles) = (self.tree().digest, record::slim_file(&self.profiles));
        let parts: String =
            self.kept.iter().map(|it| self.release.part_digest(*it).hex()).collect();
        Digest::of(format!("{tree} {parts} {} {profiles}", self.has_ir).as_bytes())
    }

    /// A file of IR is left out for those who may not read it.
    pub(crate) fn has(&self, file: &File) -> bool {
        let is_restricted =
            |Span(frame, ..): &Span| self.release.blobs[*frame].class.is_restricted();
        self.has_ir || !file.spans.iter().any(is_restricted)
    }
}
