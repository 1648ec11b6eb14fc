//! A release's builds, their lists of files, served wheels' records, and putting files together.

use std::io::Cursor;
use std::path::{Component, Path};
use std::sync::LazyLock;
use std::time::SystemTime;

use kpm_binary::library::{bundle_of, fatbin_header};
use kpm_format::Digest;
use kpm_format::blob::Blob;
use kpm_format::document::Document;
use kpm_format::library::{Build, File, Link, PartId, Span, Tree};
use kpm_format::release::Release;
use kpm_library::{Built, Recipe, SlimBuild, Unpacked};
use kpm_resolver::{Options, builds};

use crate::builds::with_sizes;
use crate::checks::{accepted, document, explained};
use crate::choosing;
use crate::forgery::Forgery;
use crate::seeds::DEVICES;

const MAX_UNPACKED_BYTES: u64 = 1 << 16;

static PACKAGE: LazyLock<Forgery> = LazyLock::new(Forgery::with_wheel);
static PLAIN: LazyLock<Vec<Vec<u8>>> =
    LazyLock::new(|| (0..PACKAGE.stored.len()).map(|index| PACKAGE.plain(index)).collect());
/// The same files as a folder, which may have links.
static FOLDER: LazyLock<Build> =
    LazyLock::new(|| Build { wheel: None, ..PACKAGE.release.builds[0].clone() });
/// A wheel for sm_90 and gfx90a, with no IR.
static SLIM: LazyLock<SlimBuild<'static>> = LazyLock::new(|| {
    let (release, devices) = (&PACKAGE.release, [DEVICES[1].clone(), DEVICES[3].clone()]);
    SlimBuild::new(release, &release.builds[0], &devices, Options::default()).without_ir().unwrap()
});

pub(super) fn seeds() -> Vec<Vec<u8>> {
    let tree = Tree::from_json(&PLAIN[FOLDER.tree]).unwrap();
    let link = |path: &str, target: &str| Link { path: path.into(), target: target.into() };
    let links = vec![link("a/b", "../lib.so"), link("c", "./a")];
    let linked = Tree { links, folders: vec!["d/e".into()], files: tree.files[1..2].to_vec() };
    let mut compressed = tree.clone();
    compressed.files[2].containers[1].bundle.as_mut().unwrap().compression = Some([3, 1]);
    let digest = Digest::of(b"");
    let built = Built { digest, size: 1, metadata: digest, recipe: Recipe::of(&SLIM) };
    let trees = [tree, linked, compressed].map(|tree| tree.to_json());
    [&trees[..], &[PACKAGE.release.to_json(), built.to_json()]].concat()
}

pub(super) fn run(input: &[u8]) -> bool {
    if serde_json::from_slice::<serde::de::IgnoredAny>(input).is_err() {
        return false;
    }
    if let Ok(tree) = serde_json::from_slice::<Tree>(input) {
        document::<Tree>(input);
        let resized = with_sizes(tree).to_json();
        return put_together(input).or_else(|| put_together(&resized)).is_some();
    }
    let served = document::<Built>(input).map(|built| {
        let slim = built.recipe.apply(&PACKAGE.release, &FOLDER, false);
        assert!(slim.blobs().iter().all(|blob| !blob.class.is_restricted()));
        slim.key();
    });
    served.or_else(|| document::<Release>(input).map(|it| choose(&it))).is_some()
}

fn choose(release: &Release) {
    choosing::release(release);
    for build in release.builds.iter().take(2) {
        accepted(release.tree_of(build, &PLAIN[FOLDER.tree]));
        let (original, options) = (SlimBuild::original(release, build), Options::default());
        let both = SlimBuild::new(release, build, &DEVICES[1..4], options);
        for device in DEVICES[1..4].chunks(1) {
            let slim = SlimBuild::new(release, build, device, options);
            assert!(slim.kept.is_subset(&both.kept) && both.kept.is_subset(&original.kept));
            if builds::covers(release, build, &device[0], options) {
                assert!(slim.kept.is_subset(&builds::pin(release, &device[0], options)));
            }
            assert!(slim.blobs().contains(&slim.tree()) && slim.key() != original.key());
            if let Some(slim) = explained(slim.without_ir()) {
                assert!(slim.kept.iter().all(|part| !release.is_restricted(*part)));
            }
        }
    }
}

fn put_together(json: &[u8]) -> Option<()> {
    let release = &PACKAGE.release;
    let tree = accepted(release.tree_of(&FOLDER, json))?;
    let paths = tree.files.iter().map(|it| &it.path).chain(tree.links.iter().map(|it| &it.path));
    for path in paths.chain(&tree.folders) {
        assert!(Path::new(path).components().all(|part| matches!(part, Component::Normal(_))));
    }
    if tree.files.iter().map(|file| file.size).sum::<u64>() > MAX_UNPACKED_BYTES {
        return None;
    }
    let scratch = tempfile::tempdir().unwrap();
    let top = scratch.path().canonicalize().unwrap();
    let original = unpack(&SlimBuild::original(release, &FOLDER), &tree, &top.join("original"))?;
    for link in &original.links {
        let end = original.folder.join(&link.path).canonicalize();
        assert!(end.is_err() || end.unwrap().starts_with(&original.folder));
    }
    if accepted(release.tree_of(SLIM.build, json)).is_some()
        && let Some(slim) = unpack(&SLIM, &tree, &top.join("slim"))
    {
        let mut wheel = Cursor::new(Vec::new());
        slim.write_wheel(&mut wheel).unwrap();
        assert_eq!(zip::ZipArchive::new(wheel).unwrap().len(), slim.files.len());
    }
    Some(())
}

fn unpack(slim: &SlimBuild<'_>, tree: &Tree, folder: &Path) -> Option<Unpacked> {
    let frames = |blob: &Blob, _| {
        Ok(PLAIN[slim.release.blobs.iter().position(|it| it == blob).unwrap()].clone())
    };
    let unpacked = explained(slim.unpack_tree(tree, folder, SystemTime::UNIX_EPOCH, &frames))?;
    for written in &unpacked.files {
        let bytes = fs_err::read(folder.join(&written.path)).unwrap();
        assert_eq!(bytes.len() as u64, written.size);
        let is_rewritten = slim.build.wheel.is_some()
            && [".dist-info/RECORD", ".dist-info/KPM_SLIM"]
                .iter()
                .any(|it| written.path.ends_with(it));
        assert!(!written.is_slimmed || written.digest == Digest::of(&bytes));
        if !is_rewritten {
            let file = tree.files.iter().find(|file| file.path == written.path).unwrap();
            assert_eq!(bytes, expected(slim, file));
        }
    }
    Some(unpacked)
}

/// The file as the manual describes it, put together in memory and in order.
fn expected(slim: &SlimBuild<'_>, file: &File) -> Vec<u8> {
    let joined = |spans: &[Span]| -> Vec<u8> {
        let bytes =
            |&Span(frame, at, length): &Span| &PLAIN[frame][at as usize..][..length as usize];
        spans.iter().flat_map(bytes).copied().collect()
    };
    let mut bytes = joined(&file.spans);
    for container in &file.containers {
        let (code, group) = (file.code.unwrap_or(0), container.group);
        let is_kept = |part| slim.kept.contains(&PartId { code, group, part });
        let entries =
            container.entries.iter().map(|it| is_kept(it.part).then(|| joined(&it.spans)));
        let entries: Vec<_> = entries.collect();
        let mut contents = match &container.bundle {
            None => {
                let body: Vec<_> = entries.into_iter().flatten().flatten().collect();
                [fatbin_header(body.len() as u64), body].concat()
            }
            Some(layout) => {
                let entries: Vec<_> = entries.iter().map(Option::as_deref).collect();
                let slim =
                    entries.contains(&None).then(|| bundle_of(layout, &entries, container.size));
                slim.flatten().unwrap_or_else(|| joined(&container.original))
            }
        };
        contents.resize(container.size as usize, 0);
        bytes.splice(container.offset as usize..container.offset as usize, contents);
    }
    bytes
}
