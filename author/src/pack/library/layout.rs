//! Describing split builds in a release.

use std::collections::{BTreeMap, BTreeSet};

use kpm_format::api::cpu::SharedObject;
use kpm_format::blob::{Blob, Class};
use kpm_format::library::{
    Build, Container, ContainerGroup, Entry, File, Library, LibraryCode, Part, Span, Tree,
};
use kpm_format::release::Release;
use kpm_format::{Error, Result};
use kpm_project::analyze::libraries::Ignore;

use super::frames::{Frames, Piece};
use super::split::{SplitBuild, SplitContainer, SplitFile};
use crate::pack::Spool;
use crate::pack::layers::BlobList;

pub(super) fn add_builds(
    release: &mut Release,
    builds: &[SplitBuild<'_>],
    frames: &Frames,
    optional: &Ignore,
    spool: &Spool,
) -> Result<()> {
    let mut list = BlobList::default();
    release.blobs.drain(..).for_each(|blob| _ = list.add(blob));
    let positions = frames.blobs.iter().map(|blob| list.add(blob.clone())).collect();
    let mut layout = Layout { frames, positions, list, codes: Vec::new() };
    release.builds =
        builds.iter().map(|it| layout.build(it, optional, spool)).collect::<Result<_>>()?;
    (release.library_code, release.blobs) = (layout.codes, layout.list.blobs);
    Ok(())
}

struct Layout<'a> {
    frames: &'a Frames,
    /// Each frame's position in the release.
    positions: Vec<usize>,
    list: BlobList,
    codes: Vec<LibraryCode>,
}

impl Layout<'_> {
    fn build(&mut self, build: &SplitBuild<'_>, optional: &Ignore, spool: &Spool) -> Result<Build> {
        let source = build.source;
        let mut surveyed: BTreeMap<_, _> =
            build.libraries.iter().map(|it| (&*it.short_path, it)).collect();
        let (mut files, mut libraries) = (Vec::new(), Vec::new());
        let mut add_library = |layout: &mut Self, path: &str, code, is_unlinked: bool| {
            let known = layout.codes.iter().position(|it| *it == code);
            layout.codes.extend(known.is_none().then_some(code));
            let code = known.unwrap_or(layout.codes.len() - 1);
            let optional = optional.matches(&[], path, None) || is_unlinked;
            libraries.push(Library { path: path.into(), code, optional });
            code
        };
        for file in &build.files {
            let member = file.member;
            let code = (!file.containers.is_empty()).then(|| {
                let modules = surveyed.remove(&*member.path).map(|it| it.modules.clone());
                let is_unlinked = modules.is_none();
                let code =
                    LibraryCode { modules: modules.unwrap_or_default(), groups: self.groups(file) };
                add_library(self, &member.path, code, is_unlinked)
            });
            files.push(File {
                path: member.path.clone(),
                size: source.bytes(member).len() as u64,
                digest: member.digest,
                executable: member.executable,
                spans: self.spans(&file.pieces),
                code,
                containers: file.containers.iter().map(|it| self.container(it)).collect(),
            });
        }
        for (path, library) in surveyed {
            add_library(
                self,
                path,
                LibraryCode { modules: library.modules.clone(), groups: Vec::new() },
                false,
            );
        }
        let tree =
            Tree { files, links: source.links.clone(), folders: source.empty_folders.clone() };
        Ok(Build {
            name: source.name.clone(),
            wheel: source.wheel.as_ref().map(|about| about.wheel.clone()),
            host: if source.wheel.is_some() { None } else { host_of(build)? },
            tree: self.list.add(spool.keep(Blob::seal_document(Class::Meta, &tree)?)?),
            frames: self.frames_of(build.files.iter().flat_map(|file| &file.pieces)),
            libraries,
            needs_ir: build
                .files
                .iter()
                .filter(|it| it.needs_ir)
                .map(|it| it.member.path.clone())
                .collect(),
        })
    }

    fn groups(&mut self, file: &SplitFile<'_>) -> Vec<ContainerGroup> {
        let mut groups = Vec::new();
        for (group, parts) in file.groups.iter().enumerate() {
            let members: Vec<_> = file.containers.iter().filter(|it| it.group == group).collect();
            let parts = parts.iter().enumerate().map(|(part, (labels, details))| {
                let entries =
                    members.iter().flat_map(|it| &it.entries).filter(|it| it.part == part);
                Part {
                    labels: labels.iter().cloned().map(Into::into).collect(),
                    entries: entries.clone().count(),
                    frames: self.frames_of(entries.flat_map(|entry| &entry.pieces)),
                    details: self.list.add(details.clone()),
                }
            });
            let parts = parts.collect();
            groups.push(ContainerGroup {
                parts,
                originals: self.frames_of(members.iter().flat_map(|it| &it.original)),
            });
        }
        groups
    }

    fn container(&self, container: &SplitContainer<'_>) -> Container {
        let entries = container
            .entries
            .iter()
            .map(|it| Entry { part: it.part, spans: self.spans(&it.pieces) });
        Container {
            offset: container.offset,
            size: container.size,
            group: container.group,
            entries: entries.collect(),
            bundle: container.bundle.clone(),
            original: self.spans(&container.original),
        }
    }

    fn span(&self, piece: &Piece<'_>) -> Span {
        let (frame, offset) = self.frames.places[&piece.digest];
        Span(self.positions[frame], offset, piece.length)
    }

    fn spans(&self, pieces: &[Piece<'_>]) -> Vec<Span> {
        pieces.iter().map(|piece| self.span(piece)).collect()
    }

    fn frames_of<'a>(&self, pieces: impl Iterator<Item = &'a Piece<'a>>) -> Vec<usize> {
        Vec::from_iter(pieces.map(|piece| self.span(piece).0).collect::<BTreeSet<_>>())
    }
}

/// The most that any of a folder's host files needs.
fn host_of(build: &SplitBuild<'_>) -> Result<Option<SharedObject>> {
    let hosts =
        || build.files.iter().filter_map(|file| Some((file.host.as_ref()?, &file.member.path)));
    let Some((newest, path)) = hosts().max_by_key(|(host, _)| host.libc) else { return Ok(None) };
    match hosts().find(|(host, _)| (&host.target, host.os) != (&newest.target, newest.os)) {
        Some((_, other)) => Err(Error::new(format!(
            "`{}` has host code for two kinds of machine\n`{path}`\n`{other}`",
            build.source.name
        ))
        .with_hint("make a folder for each CPU and system, and pack them together")),
        None => Ok(Some(newest.clone())),
    }
}
