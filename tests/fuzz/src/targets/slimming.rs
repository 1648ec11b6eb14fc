//! The rewriter, on a file of containers and on a library that holds them.

use kpm_binary::library::{Container, containers};
use kpm_format::{Code, Digest};

use crate::forgery::fatbin;
use crate::libraries::{HOST_ID, SECTION_AT, bundle, compressed, fatbin_of, host_library, slim};
use crate::seeds::files;

/// The rewriter reads no payload, so these have almost none.
pub(super) fn seeds() -> Vec<Vec<u8>> {
    let fat = fatbin_of(&["compute_75", "compute_80", "compute_90"].map(|it| (it, 0)));
    let ids =
        ["gfx90a:xnack-", "gfx942", "gfx1100"].map(|it| format!("hip-amdgcn-amd-amdhsa--{it}"));
    let noise = ids.each_ref().map(|id| *Digest::of(id.as_bytes()).as_bytes());
    let plain =
        bundle(&[(HOST_ID, b""), (&ids[0], &noise[0]), (&ids[1], &noise[1]), (&ids[2], &noise[2])]);
    let mut seeds = files("tests/fixtures/**/*.concat.fatbin");
    seeds.extend([(1, 1), (2, 0), (2, 1), (3, 1)].map(|(it, by)| compressed(&plain, it, by)));
    seeds.push(fatbin(&[(2, 0, b"cubin", 0), (8, 0, b"lto", 0), (128, 0, b"tile", 0)]));
    seeds.extend([[&fat[..], &[0; 8], &plain, &fat].concat(), fat, plain]);
    seeds
}

pub(super) fn run(input: &[u8]) -> bool {
    let library = host_library(input);
    let mut has_changed = false;
    for file in [input, &library] {
        let Some(same) = slim(file, &|labels| vec![true; labels.len()]) else { continue };
        assert!(same == file, "keeping everything changed it");
        let choices: [&dyn Fn(&Code) -> bool; 3] = [&is_odd, &|it| !is_odd(it), &|_| false];
        for is_kept in choices {
            let keep = |labels: &[Code]| labels.iter().map(is_kept).collect();
            let Some(once) = slim(file, &keep) else { continue };
            if once == file {
                continue;
            }
            has_changed = true;
            assert!(slim(&once, &keep).unwrap() == once, "slimming again changed it");
            if file == library {
                assert!(once.len() == file.len() && once[..SECTION_AT] == file[..SECTION_AT]);
            }
            compare(file, &once, is_kept);
        }
    }
    has_changed
}

fn is_odd(label: &Code) -> bool {
    label.to_string().bytes().fold(0, |all, byte| all ^ byte) & 1 == 1
}

/// Containers stay where they were, with every kept variant, and all else is as it was.
fn compare(before: &[u8], after: &[u8], is_kept: &dyn Fn(&Code) -> bool) {
    let [old, new] = [before, after]
        .map(|file| containers(file, &|_| ()).into_iter().map(Result::unwrap).collect::<Vec<_>>());
    assert_eq!(old.len(), new.len());
    let mut end = 0;
    for (old, new) in old.iter().zip(&new) {
        assert!(old.offset == new.offset && before[end..old.offset] == after[end..old.offset]);
        end = old.offset + old.stored.len();
        if old.stored == new.stored {
            continue;
        }
        let room = &after[new.offset + new.stored.len()..end.min(after.len())];
        assert!(new.stored.len() < old.stored.len() && room.iter().all(|byte| *byte == 0));
        let kept = |container| {
            Vec::from_iter(variants(container).into_iter().filter(|(label, _)| is_kept(label)))
        };
        assert!(kept(old) == kept(new), "a kept variant changed");
        // Variants that were compressed together stay together.
        let mut labels = new.labels.iter();
        for (_, count) in new.take_apart().unwrap().unwrap().entries {
            assert!(labels.by_ref().take(count).filter(|it| is_kept(it)).count() > 0);
        }
    }
    assert!(before[end..] == after[end.min(after.len())..]);
}

fn variants(container: &Container<'_>) -> Vec<(Code, Option<Vec<u8>>)> {
    let entries = kpm_binary::entries(container.stored).unwrap_or_default();
    let bytes = |at: usize| Some(entries.get(at)?.bytes().ok()?.into_owned());
    container.labels.iter().enumerate().map(|(at, label)| (label.clone(), bytes(at))).collect()
}
