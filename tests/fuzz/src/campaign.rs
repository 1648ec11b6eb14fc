//! What libFuzzer calls. A panic does not end the run: each place that panics keeps its shortest
//! input, so that one shallow fault cannot hide the others.

use std::collections::BTreeMap;
use std::panic;
use std::path::PathBuf;
use std::sync::{Mutex, OnceLock};

use kpm_format::Digest;

use crate::seeds::repository;
use crate::targets::Target;

static TARGET: OnceLock<Target> = OnceLock::new();
/// The place and message of the latest panic.
static PANIC: Mutex<(String, String)> = Mutex::new((String::new(), String::new()));
static SHORTEST: Mutex<BTreeMap<String, usize>> = Mutex::new(BTreeMap::new());

/// Picks the target, and seeds its corpus.
pub fn begin(target: Target) {
    let target = TARGET.get_or_init(|| target);
    let corpus = folder("corpus", target);
    for seed in target.inputs() {
        fs_err::write(corpus.join(Digest::of(&seed).short()), seed).unwrap();
    }
    panic::set_hook(Box::new(|panic| {
        let place = panic.location().map(ToString::to_string).unwrap_or_default();
        *PANIC.lock().unwrap() = (place, panic.to_string());
    }));
}

pub fn attempt(input: &[u8]) {
    let target = TARGET.get().unwrap();
    if panic::catch_unwind(|| (target.run)(input)).is_ok() {
        return;
    }
    let (place, message) = PANIC.lock().unwrap().clone();
    let name = format!("panic-{}", Digest::of(place.as_bytes()).short());
    let mut shortest = SHORTEST.lock().unwrap();
    if shortest.get(&place).is_none_or(|length| input.len() < *length) {
        shortest.insert(place, input.len());
        let path = folder("artifacts", target).join(name);
        fs_err::write(path.with_extension("txt"), message).unwrap();
        fs_err::write(path, input).unwrap();
    }
}

fn folder(kind: &str, target: &Target) -> PathBuf {
    let folder = repository().join("target/fuzz").join(kind).join(target.name);
    fs_err::create_dir_all(&folder).unwrap();
    folder
}
