//! Finding which old blobs hold most of a new one, from a sample of each one's bytes.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

/// About one position in 512 is sampled, by the bytes there, so a shift changes no sample.
const SAMPLE_BITS: u32 = 9;
/// A base must hold at least one in this many of the samples.
const MIN_SHARE: usize = 100;

/// The distinct hashes of the sampled windows of 32 bytes.
pub(super) fn of(bytes: &[u8]) -> Vec<u64> {
    let (mut hash, mut samples) = (0_u64, Vec::new());
    let gear: [u64; 256] =
        std::array::from_fn(|byte| kpm_format::Digest::of(&[byte as u8]).prefix());
    for &byte in bytes {
        hash = (hash << 2).wrapping_add(gear[usize::from(byte)]);
        if hash >> (64 - SAMPLE_BITS) == 0 && samples.last() != Some(&hash) {
            samples.push(hash);
        }
    }
    samples.sort_unstable();
    samples.dedup();
    samples
}

/// Each sample of the old blobs, with a blob that has it, in order.
pub(super) struct Index(Vec<(u64, usize)>);

impl Index {
    pub(super) fn new(sketches: Vec<(usize, Vec<u64>)>) -> Self {
        let pairs =
            |(blob, samples): (usize, Vec<u64>)| samples.into_iter().map(move |it| (it, blob));
        let mut all = Vec::from_iter(sketches.into_iter().flat_map(pairs));
        all.sort_unstable();
        Self(all)
    }

    /// Each blob in turn adds the most that the earlier ones lack. `admit` may refuse any of them.
    pub(super) fn cover(
        &self,
        samples: &[u64],
        mut admit: impl FnMut(usize) -> bool,
    ) -> Vec<usize> {
        let mut held = BTreeMap::<usize, Vec<u64>>::new();
        for sample in samples {
            let start = self.0.partition_point(|(other, _)| other < sample);
            for (_, blob) in self.0[start..].iter().take_while(|(other, _)| other == sample) {
                held.entry(*blob).or_default().push(*sample);
            }
        }
        let (mut chosen, mut covered) = (Vec::new(), HashSet::new());
        loop {
            held.retain(|_, left| left.len() * MIN_SHARE >= samples.len());
            let best = held.iter().max_by_key(|(blob, left)| (left.len(), Reverse(**blob)));
            let Some((blob, taken)) = best.map(|it| *it.0).and_then(|it| held.remove_entry(&it))
            else {
                return chosen;
            };
            if admit(blob) {
                chosen.push(blob);
                covered.extend(taken);
                held.values_mut().for_each(|left| left.retain(|it| !covered.contains(it)));
            }
        }
    }
}
