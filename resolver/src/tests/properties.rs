//! Properties that hold for any variants on any device.

use proptest::prelude::*;
use proptest::sample::select as one_of;

use super::*;
use crate::{NoMatch, complete, select};

const GPUS: &[&str] =
    &["70", "72", "75", "80", "86", "87", "89", "90", "100", "103", "107", "110", "120", "121"];
const SUFFIXED: &[&str] = &["90a", "100a", "100f", "103f", "110f", "120a", "120f", "121f"];
const CUDA: &[&str] = &["11.8", "12.0", "12.4", "12.6", "12.8", "12.9", "13.0", "13.1"];
/// The newest PTX of each of [`CUDA`].
const PTX: &[&str] = &["7.8", "8.0", "8.4", "8.5", "8.7", "8.8", "9.0", "9.1"];
const AMD_DEVICES: &[&str] = &[
    "gfx90a",
    "gfx90a:xnack-",
    "gfx90a:sramecc+:xnack+",
    "gfx942:sramecc+:xnack-",
    "gfx950",
    "gfx1030",
    "gfx1100",
    "gfx1151",
];
const AMD_CODE: &[&str] = &[
    "gfx90a",
    "gfx90a:xnack+",
    "gfx90a:sramecc+:xnack-",
    "gfx942",
    "gfx942:sramecc-",
    "gfx1100",
    "gfx9-4-generic",
    "gfx9-4-generic:xnack-",
    "gfx11-generic",
];
const CPUS: &[&str] =
    &["x86-64-v1", "x86-64-v3", "x86-64-v4", "x86-64-v4+avx512bf16", "aarch64", "aarch64+sve"];
const LIBCS: &[&str] = &["2.17", "2.28", "2.36", "musl"];

/// Whether `code` loads, from explicit lists and text alone. It shares no code with the rules.
fn oracle(code: &str, profile: &str) -> bool {
    let (code, version) = code.split(',').next().unwrap().split_once('@').unwrap();
    let (kind, target) = code.split_once(':').unwrap();
    let (arch, runtime) = profile.split_once('@').unwrap();
    let place = |list: &[&str], item| list.iter().position(|x| *x == item);
    let has_features = |separator| {
        target.split(separator).skip(1).all(|need| arch.split(separator).any(|has| has == need))
    };
    let generation = || {
        let runs_on: &[&str] = match target {
            "70" => &["70", "75"],
            "80" => &["80", "86", "89"],
            "86" => &["86", "89"],
            "100" | "100f" => &["100", "103", "107"],
            "103" | "103f" => &["103", "107"],
            "120" | "120f" => &["120", "121"],
            _ => &[target.trim_end_matches(['a', 'f'])],
        };
        runs_on.contains(&arch)
    };
    match kind {
        "cubin" if GPUS.contains(&arch) => {
            let family_known = !target.ends_with('f') || runtime >= "12.9";
            generation() && version[..2] <= runtime[..2] && family_known
        }
        "ptx" if GPUS.contains(&arch) => {
            let plain = place(GPUS, target).is_some_and(|at| Some(at) <= place(GPUS, arch));
            (plain || generation()) && place(PTX, version) <= place(CUDA, runtime)
        }
        "hsaco" if arch.starts_with("gfx") => {
            let (members, oldest) = match (target.split(':').next().unwrap(), version) {
                ("gfx9-4-generic", _) => (vec!["gfx942", "gfx950"], "6.4"),
                ("gfx11-generic", _) => (vec!["gfx1100", "gfx1151"], "6.4"),
                (own, "6") => (vec![own], "6.3"),
                (own, "5") => (vec![own], "5.2"),
                (own, _) => (vec![own], "4.1"),
            };
            members.iter().any(|m| arch.starts_with(m)) && has_features(':') && runtime >= oldest
        }
        "amdgcnspirv" => arch.starts_with("gfx") && runtime >= "6.4",
        "cpu" if CPUS.contains(&arch) => {
            let libc = (version == "musl") == (runtime == "musl") && version <= runtime;
            let level = target.split('+').next() <= arch.split('+').next();
            target[..3] == arch[..3] && level && has_features('+') && libc
        }
        _ => false,
    }
}

fn from_text(
    prefix: &'static str,
    targets: &'static [&'static str],
    versions: &'static [&'static str],
) -> impl Strategy<Value = String> {
    (one_of(targets), one_of(versions)).prop_map(move |(t, v)| format!("{prefix}{t}@{v}"))
}

fn any_device() -> impl Strategy<Value = String> {
    prop_oneof![
        from_text("", GPUS, CUDA),
        from_text("", AMD_DEVICES, &["5.1", "6.2", "6.3", "6.4", "7.0"]),
        from_text("", CPUS, LIBCS),
    ]
}

fn any_module(max: usize) -> impl Strategy<Value = Vec<String>> {
    let code = prop_oneof![
        4 => from_text("cubin:", GPUS, CUDA),
        2 => from_text("cubin:", SUFFIXED, CUDA),
        2 => from_text("ptx:", GPUS, PTX),
        2 => from_text("ptx:", SUFFIXED, PTX),
        5 => from_text("hsaco:", AMD_CODE, &["4", "5", "6"]),
        1 => from_text("amdgcnspirv:", &[""], &[""]),
        3 => from_text("cpu:", CPUS, LIBCS),
    ];
    let declared = one_of(&["", "", "", ",priority=1", ",shared=1024", ",avoid=1..2"][..]);
    prop::collection::vec((code, declared).prop_map(|(code, declared)| code + declared), 0..max)
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn exactly_what_loads_is_ranked(
        module in any_module(24),
        profile in any_device(),
        allow_ir: bool,
    ) {
        let all = variants(&module.join(" "));
        let ranking = select(&all, &device(&profile), Options { allow_ir });
        prop_assert_eq!(ranking.ranked.len() + ranking.rejected.len(), module.len());
        for (index, code) in module.iter().enumerate() {
            let is_ir = code.starts_with("ptx") || code.starts_with("amdgcnspirv");
            let loads = oracle(code, &profile) && (allow_ir || !is_ir);
            prop_assert_eq!(ranking.ranked.contains(&index), loads, "{}", code);
        }
    }

    #[test]
    fn input_order_changes_nothing(
        (module, shuffled) in any_module(24)
            .prop_flat_map(|m| (Just(m.clone()), Just(m).prop_shuffle())),
        profile in any_device(),
    ) {
        let outcome = |module: &[String]| {
            let (all, profile) = (variants(&module.join(" ")), device(&profile));
            let ranked = select(&all, &profile, ANY).ranked;
            let no_match = NoMatch::of_module("it", &all.iter().collect::<Vec<_>>(), &profile, ANY);
            (ranked.iter().map(|&i| all[i].clone()).collect::<Vec<_>>(), screen(&no_match))
        };
        prop_assert_eq!(outcome(&module), outcome(&shuffled));
    }

    #[test]
    fn a_completed_profile_chooses_as_the_newest_driver_does(
        module in any_module(24),
        gpu in one_of(&GPUS[2..]),
    ) {
        let all = variants(&module.join(" "));
        let completed = complete(&parse(gpu), &vec![all.iter().collect()].into());
        let choice = |profile| select(&all, &profile, ANY).chosen();
        prop_assert_eq!(choice(completed), choice(device(&format!("{gpu}@13.5"))));
    }

    #[test]
    fn a_driver_update_is_advised_exactly_when_one_helps(
        module in any_module(8),
        gpu in one_of(&["80", "86", "89", "90"][..]),
    ) {
        let fits = |cuda: &str| module.iter().any(|code| oracle(code, &format!("{gpu}@{cuda}")));
        let all = variants(&module.join(" "));
        let profile = device(&format!("{gpu}@11.8"));
        let no_match = NoMatch::of_module("it", &all.iter().collect::<Vec<_>>(), &profile, ANY);
        let hint = no_match.hint().unwrap();
        match CUDA.iter().find(|cuda| fits(cuda)) {
            None | Some(&"11.8") => prop_assert!(!hint.contains("update"), "{}", hint),
            // 12.5 reads the same PTX as 12.6.
            Some(oldest) => prop_assert!(
                hint.contains(&format!("(CUDA {})", oldest.replace("12.6", "12.5"))),
                "{}", hint
            ),
        }
    }
}
