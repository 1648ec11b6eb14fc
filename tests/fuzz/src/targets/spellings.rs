//! Targets, lists of them, spelled profiles, and whatever else is typed as one word.

use std::fmt::{Debug, Display};
use std::path::{Component, Path};
use std::str::FromStr;

use kpm_format::launch::{Argument, Assumption, LaunchFacts, NoValue};
use kpm_format::{
    Digest, DriverRange, DriverVersion, MajorMinor, ModuleName, PackageName, ParseError,
    ProfileSpec, Target, TargetList, text,
};
use kpm_signing::PublicKey;

use crate::checks::{accepted, survives_json};
use crate::choosing;
use crate::forgery::KEY;
use crate::seeds::{SPELLED_DEVICES, quoted_in_manual};

pub(super) fn seeds() -> Vec<Vec<u8>> {
    let words = quoted_in_manual("`", "`").into_iter().filter(|word| {
        str::from_utf8(word).is_ok_and(|word| word.len() < 80 && word.parse::<TargetList>().is_ok())
    });
    let others = [
        "470..515.43.04",
        "x: *const f32",
        "p: {a: i8[3], b: *f16[p.a.0 * (n + 1)]?} align(16)",
        "sizeof(x) % 16 == 0",
        "acme/blas",
        "-gencode arch=compute_80,code=sm_86",
    ];
    let spelled = SPELLED_DEVICES.into_iter().chain(others).map(Into::into);
    let keys = [KEY.public().to_string(), Digest::of(b"").to_string()].map(String::into_bytes);
    words.chain(spelled).chain(keys).collect()
}

pub(super) fn run(input: &[u8]) -> bool {
    let Ok(typed) = str::from_utf8(input) else { return false };
    let target = canonical::<Target>(typed);
    let careless = format!(" {}\n", typed.to_ascii_uppercase());
    assert_eq!(careless.parse().ok(), target);
    if let Some(list) = accepted(typed.parse::<TargetList>()) {
        assert_eq!(text::join(list.items()).parse(), Ok(list));
    }
    if let Some(spec) = canonical::<ProfileSpec>(typed) {
        assert_eq!(careless.parse().as_ref(), Ok(&spec));
        choosing::spelled_device(&spec);
    }
    let package = canonical::<PackageName>(typed).map(|name| name.to_string());
    let module = canonical::<ModuleName>(typed).map(|name| name.to_string());
    for path in package.iter().chain(&module) {
        assert!(Path::new(path).components().all(|part| matches!(part, Component::Normal(_))));
    }
    canonical::<MajorMinor>(typed);
    canonical::<DriverVersion>(typed);
    canonical::<DriverRange>(typed);
    canonical::<Argument>(typed).inspect(is_laid_out);
    if let Some(assumption) = canonical::<Assumption>(typed) {
        for value in [0, -1, i128::MIN, i128::MAX] {
            assert_ne!(assumption.holds(&|_| Some(value)), Err(NoValue::Unknown));
        }
    }
    canonical::<Digest>(typed);
    canonical::<PublicKey>(typed);
    target.is_some()
}

/// Its fields are aligned, apart and inside it, and a release can hold it.
fn is_laid_out(argument: &Argument) {
    let mut end = 0;
    for (offset, leaf) in argument.kind.leaves() {
        assert!(offset >= end && offset.is_multiple_of(leaf.align()));
        end = offset + leaf.size();
    }
    assert!((1..=argument.size()).contains(&end));
    let facts = LaunchFacts { arguments: Some(vec![argument.clone()]), ..LaunchFacts::default() };
    assert!(facts.check_size().is_ok() && facts.check_operands() != Err(String::new()));
    survives_json(&facts);
}

/// Parses, and checks that the value reads back from the way it is printed.
#[track_caller]
fn canonical<T>(typed: &str) -> Option<T>
where
    T: FromStr<Err = ParseError> + Display + PartialEq + Debug,
{
    let value: T = accepted(typed.parse())?;
    assert_eq!(value.to_string().parse().as_ref(), Ok(&value));
    Some(value)
}
