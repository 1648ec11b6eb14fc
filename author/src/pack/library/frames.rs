//! Gathering pieces of files into frames.
//!
//! Pieces share a frame only if exactly the same builds and parts use them. So equal bytes are
//! stored once, and nobody fetches a byte that they do not need.

use std::collections::{BTreeMap, HashMap};

use kpm_format::blob::{Blob, Class};
use kpm_format::{Digest, Hasher, Result};
use kpm_project::Context;
use rayon::prelude::*;

use super::split::SplitBuild;
use crate::pack::Spool;

pub(super) const FRAME_BYTES: usize = 16 << 20;

/// At most a frame's worth of bytes.
#[derive(Clone)]
pub(super) struct Piece<'a> {
    pub(super) digest: Digest,
    pub(super) length: u64,
    pub(super) class: Class,
    pub(super) bytes: Bytes<'a>,
}

#[derive(Clone)]
pub(super) enum Bytes<'a> {
    Runs(Vec<&'a [u8]>),
    Held(Blob),
}

impl<'a> Piece<'a> {
    pub(super) fn whole(bytes: &'a [u8], digest: Digest, class: Class) -> Option<Self> {
        let length = bytes.len() as u64;
        (length > 0).then(|| Self { digest, length, class, bytes: Bytes::Runs(vec![bytes]) })
    }

    /// The runs, joined and cut to size.
    pub(super) fn of(runs: impl IntoIterator<Item = &'a [u8]>, class: &Class) -> Vec<Self> {
        let (mut pieces, mut room) = (Vec::<Vec<_>>::new(), 0);
        for mut run in runs {
            while !run.is_empty() {
                if room == 0 {
                    pieces.push(Vec::new());
                    room = FRAME_BYTES;
                }
                let (taken, rest) = run.split_at(run.len().min(room));
                pieces.last_mut().into_iter().for_each(|piece| piece.push(taken));
                (run, room) = (rest, room - taken.len());
            }
        }
        let piece = |runs: Vec<&'a [u8]>| {
            let mut hasher = Hasher::default();
            runs.iter().for_each(|run| hasher.update(run));
            let length = runs.iter().map(|run| run.len() as u64).sum();
            Self { digest: hasher.finish(), length, class: class.clone(), bytes: Bytes::Runs(runs) }
        };
        pieces.into_par_iter().map(piece).collect()
    }
}

/// What needs a piece. Each number is a position, starting with the build's.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum User {
    Files(usize),
    Part(usize, usize, usize, usize),
    Originals(usize, usize, usize),
}

pub(super) struct Frames {
    pub(super) blobs: Vec<Blob>,
    /// Each piece's frame, and its offset there.
    pub(super) places: HashMap<Digest, (usize, u64)>,
}

pub(super) fn seal(
    cx: &Context,
    builds: &[SplitBuild<'_>],
    level: i32,
    (spool, held): (&Spool, &Spool),
) -> Result<Frames> {
    let _span = tracing::debug_span!("compress").entered();
    let frames = gather(builds);
    let bar = cx.progress("Compressing", frames.iter().flatten().map(|piece| piece.length).sum());
    let seal = |pieces: &Vec<&Piece<'_>>| {
        let mut plain = Vec::with_capacity(pieces.iter().map(|piece| piece.length as usize).sum());
        for piece in pieces {
            match &piece.bytes {
                Bytes::Runs(runs) => runs.iter().for_each(|run| plain.extend_from_slice(run)),
                Bytes::Held(blob) => plain.extend(blob.open(&held.read(blob)?)?),
            }
        }
        builds.iter().for_each(|build| build.source.contents.done_with(plain.len()));
        let blob = spool.keep(match pieces[0].class.clone() {
            Class::File => Blob::seal_host_code(Class::File, plain, level)?,
            class => Blob::seal(class, &plain, level)?,
        })?;
        bar.inc(blob.plain);
        Ok(blob)
    };
    let blobs = frames.par_iter().with_max_len(1).map(seal).collect::<Result<_>>()?;
    let places = frames.iter().enumerate().flat_map(|(frame, pieces)| {
        pieces.iter().scan(0, move |at, it| {
            Some((it.digest, (frame, std::mem::replace(at, *at + it.length))))
        })
    });
    Ok(Frames { blobs, places: places.collect() })
}

fn gather<'a, 'b>(builds: &'b [SplitBuild<'a>]) -> Vec<Vec<&'b Piece<'a>>> {
    let (mut unique, mut positions) = (Vec::<(&Piece<'_>, Vec<User>)>::new(), HashMap::new());
    let mut add = |user, pieces: &'b [Piece<'a>]| {
        for piece in pieces {
            let position = *positions.entry(piece.digest).or_insert(unique.len());
            unique.extend((position == unique.len()).then(|| (piece, Vec::new())));
            let (first, users) = &mut unique[position];
            *first = if piece.class.is_restricted() { piece } else { first };
            users.push(user);
        }
    };
    for (build, contents) in builds.iter().enumerate() {
        for (file, contents) in contents.files.iter().enumerate() {
            add(User::Files(build), &contents.pieces);
            for container in &contents.containers {
                let group = container.group;
                add(User::Originals(build, file, group), &container.original);
                container
                    .entries
                    .iter()
                    .for_each(|it| add(User::Part(build, file, group, it.part), &it.pieces));
            }
        }
    }
    // The last frame of each kind is still being filled.
    let (mut frames, mut open) = (Vec::<Vec<_>>::new(), BTreeMap::new());
    for (piece, mut users) in unique {
        users.sort();
        users.dedup();
        let (frame, room) = open.entry((users, piece.class.is_restricted())).or_insert((0, 0));
        if piece.length == FRAME_BYTES as u64 {
            frames.push(vec![piece]);
            continue;
        }
        if piece.length > *room {
            (*frame, *room) = (frames.len(), FRAME_BYTES as u64);
            frames.push(Vec::new());
        }
        frames[*frame].push(piece);
        *room -= piece.length;
    }
    frames
}
