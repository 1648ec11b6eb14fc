use std::cell::RefCell;
use std::io;

use proptest::prelude::*;
use proptest::sample::select as one_of;

use super::*;
use crate::tests::{device, parse, release, screen, seeded};

const BOTH: &str = "cubin:sm_80@12.4 cubin:sm_90@12.4";
const HOPPER: &str = "cubin:sm_90@12.4";
const AMD: &str = "hsaco:gfx942@5";

/// Packages in the namespace `acme`, and a log of the releases fetched.
#[derive(Debug, Default)]
struct Registry {
    releases: Vec<(Arc<Release>, Option<Withdrawn>)>,
    fetched: RefCell<Vec<String>>,
}

fn name(short: &str) -> PackageName {
    parse(&format!("acme/{short}"))
}

/// `a@REQ b@REQ`, for requirements and for versions.
fn pairs<T: std::str::FromStr<Err: fmt::Debug>>(text: &str) -> BTreeMap<PackageName, T> {
    let pairs = text.split_whitespace().map(|pair| pair.split_once('@').unwrap());
    pairs.map(|(short, value)| (name(short), parse(value))).collect()
}

impl Registry {
    fn with(mut self, id: &str, module: &str, dependencies: &str) -> Self {
        let (name, version) = pairs(id).pop_first().unwrap();
        let dependencies = pairs(dependencies);
        let release = Release { name, version, dependencies, ..release(&[module]) };
        self.releases.push((Arc::new(release), None));
        self
    }

    fn withdrawn(mut self, how: Withdrawn) -> Self {
        self.releases.last_mut().unwrap().1 = Some(how);
        self
    }

    /// `a@1.0.0 b@2.0.0`, then a line for each skipped version.
    fn solve(&self, request: &Request) -> String {
        let solution = match solve(request, self) {
            Ok(solution) => solution,
            Err(error) => return screen(&error),
        };
        let ids: Vec<_> = solution.releases.values().map(|release| id(release)).collect();
        let passed = solution.passed_over.iter().map(|passed| format!("\n{passed}"));
        ids.join(" ") + &passed.collect::<String>()
    }
}

fn id(release: &Release) -> String {
    format!("{}@{}", release.name.short_name(), release.version)
}

impl Catalog for Registry {
    type Error = io::Error;

    fn versions(&self, package: &PackageName) -> io::Result<Vec<Candidate>> {
        if package.short_name() == "offline" {
            return Err(io::Error::other("the registry is down"));
        }
        let own = self.releases.iter().filter(|(release, _)| release.name == *package);
        Ok(own
            .map(|(r, w)| Candidate { version: r.version.clone(), withdrawn: w.clone() })
            .collect())
    }

    fn release(&self, package: &PackageName, version: &Version) -> io::Result<Arc<Release>> {
        let mut all = self.releases.iter().map(|(release, _)| release);
        let release = all.find(|r| r.name == *package && r.version == *version).unwrap();
        self.fetched.borrow_mut().push(id(release));
        Ok(Arc::clone(release))
    }
}

/// For a fleet of A100s and MI300Xs.
fn request(dependencies: &str, locked: &str) -> Request {
    let profiles = [("a100".into(), device("sm_80@12.4")), ("mi300".into(), device("gfx942@6.2"))];
    let (dependencies, locked) = (pairs(dependencies), pairs(locked));
    Request { dependencies, locked, profiles: profiles.into(), ..Request::default() }
}

fn yanked() -> Withdrawn {
    Withdrawn::Yanked("wrong results for odd sizes".into())
}

#[test]
fn newer_versions_are_passed_over_with_a_reason_and_older_ones_never_fetched() {
    let registry = (Registry::default().with("a@1.0.0", BOTH, "").with("a@1.1.0", BOTH, ""))
        .with("a@1.2.0", BOTH, "b@1")
        .with("a@1.3.0", HOPPER, "")
        .with("b@1.0.0", HOPPER, "")
        .with("a@1.4.0", BOTH, "")
        .withdrawn(yanked());
    insta::assert_snapshot!(registry.solve(&request("a@1", "")));
    assert_eq!(*registry.fetched.borrow(), ["a@1.3.0", "a@1.2.0", "b@1.0.0", "a@1.1.0"]);
}

#[test]
fn a_lock_outlives_a_yank_but_not_a_revocation() {
    let after = |how| {
        let registry = Registry::default().with("a@1.1.0", BOTH, "").with("a@1.0.0", BOTH, "");
        registry.withdrawn(how).solve(&request("a@1", "a@1.0.0"))
    };
    assert_eq!([after(yanked()), after(Withdrawn::Revoked)], ["a@1.0.0", "a@1.1.0"]);
}

#[test]
fn a_locked_package_moves_only_when_it_must() {
    let registry = (Registry::default().with("z@1.0.0", BOTH, "").with("z@1.1.0", BOTH, ""))
        .with("a@1.0.0", BOTH, "z@1")
        .with("a@1.1.0", BOTH, "z@1.1");
    assert_eq!(registry.solve(&request("a@1 z@1", "z@1.0.0")), "a@1.0.0 z@1.0.0");
    assert_eq!(registry.solve(&request("a@1.1 z@1", "z@1.0.0")), "a@1.1.0 z@1.1.0");
}

#[test]
fn an_update_never_drops_an_api_that_was_covered() {
    let registry =
        Registry::default().with("a@1.0.0", &format!("{BOTH} {AMD}"), "").with("a@1.1.0", BOTH, "");
    let mut request = request("a@1", "");
    assert_eq!(registry.solve(&request), "a@1.1.0");
    request.must_cover.insert(name("a"), ["mi300".into(), "since-removed".into()].into());
    assert!(registry.solve(&request).starts_with("a@1.0.0\n`acme/a` 1.1.0, which does not cover"));
}

#[test]
fn failures_are_short_and_say_what_would_work() {
    let registry = (Registry::default().with("blas@1.9.0", BOTH, "core@1"))
        .with("blas@2.0.0", HOPPER, "core@2")
        .with("blas@2.1.0", HOPPER, "core@2")
        .with("core@1.0.0", BOTH, "")
        .with("core@2.0.0", BOTH, "")
        .with("fft@1.0.0", BOTH, "core@2")
        .with("fft@1.1.0", BOTH, "core@2")
        .with("app@1.0.0", "file", "blas@2")
        .with("beta@1.0.0-rc.1", BOTH, "")
        .with("scan@1.0.0", BOTH, "")
        .withdrawn(yanked());
    let requests =
        ["blas@2", "app@1", "blas@1 fft@1", "scan@1", "core@3", "beta@*", "nope@1", "offline@1"];
    let requests = requests.map(|dependencies| request(dependencies, ""));
    let kinds = requests.each_ref().map(|request| solve(request, &registry).unwrap_err().kind());
    assert_eq!(kinds[..2], [ErrorKind::NothingFits; 2]);
    assert_eq!(kinds[2..], [ErrorKind::Failure; 6]);
    insta::assert_snapshot!(requests.map(|request| registry.solve(&request)).join("\n\n"));
}

#[test]
fn hundreds_of_unusable_versions_give_a_short_error() {
    let add = |all: Registry, n| all.with(&format!("a@1.{n}.0"), HOPPER, "");
    let text = (0..300).fold(Registry::default(), add).solve(&request("a@1", ""));
    assert!(
        text.contains("(1.299.0, 1.298.0, 1.297.0 and 297 more)") && text.len() < 600,
        "{text}"
    );
}

const NAMES: &[&str] = &["a", "b", "c", "d"];
const VERSIONS: &[&str] = &["0.1.0", "1.0.0", "1.1.0-rc.1", "1.1.0", "2.0.0-beta", "2.0.0"];
const REQUIREMENTS: &[&str] = &[
    "*",
    "*",
    "1",
    "1",
    ">=1",
    "2",
    "~1.0",
    "<2",
    "=1.1.0",
    "1.1.0-rc.1",
    ">=1.0.0,<=2.0.0-beta",
    ">2.0.0-alpha",
];

fn some_pairs(values: &'static [&str], max: usize) -> impl Strategy<Value = String> {
    let pair = (one_of(NAMES), one_of(values)).prop_map(|(name, value)| format!("{name}@{value} "));
    prop::collection::vec(pair, 0..=max).prop_map(|pairs| pairs.concat())
}

fn any_registry() -> impl Strategy<Value = Registry> {
    let module = one_of(&[BOTH, BOTH, BOTH, AMD, "file", HOPPER, "cpu:x86-64"][..]);
    let withdrawn = prop::option::weighted(0.15, one_of(vec![yanked(), Withdrawn::Revoked]));
    let slot = prop::option::weighted(0.7, (module, some_pairs(REQUIREMENTS, 2), withdrawn));
    prop::collection::vec(slot, NAMES.len() * VERSIONS.len()).prop_map(|slots| {
        let ids = NAMES.iter().flat_map(|name| VERSIONS.iter().map(move |v| format!("{name}@{v}")));
        let mut registry = Registry::default();
        for (id, (module, needs, withdrawn)) in ids.zip(slots).filter_map(|(i, s)| Some((i, s?))) {
            registry = registry.with(&id, module, &needs);
            registry.releases.last_mut().unwrap().1 = withdrawn;
        }
        registry
    })
}

type Choice = BTreeMap<PackageName, Version>;

/// Every valid choice, found by trying them all.
fn brute_force(registry: &Registry, request: &Request) -> Vec<Choice> {
    let usable = registry.releases.iter().filter(|(release, withdrawn)| {
        let covers = release.tables().any(|(_, table)| {
            ["sm_80", "gfx942", "any"].contains(&&*table.requirement.code.target_name())
        });
        let locked = request.locked.get(&release.name) == Some(&release.version);
        covers && (withdrawn.is_none() || (locked && *withdrawn == Some(yanked())))
    });
    let mut sets: Vec<Vec<&Release>> = vec![Vec::new()];
    for (release, _) in usable {
        let lacking = sets.iter().filter(|set| set.iter().all(|r| r.name != release.name));
        sets.extend(lacking.map(|set| [&set[..], &[release]].concat()).collect::<Vec<_>>());
    }
    let valid = sets.into_iter().filter(|set| {
        let mut needs = set.iter().flat_map(|r| &r.dependencies).chain(&request.dependencies);
        needs.all(|(name, need)| set.iter().any(|r| r.name == *name && need.matches(&r.version)))
    });
    valid.map(|set| set.iter().map(|r| (r.name.clone(), r.version.clone())).collect()).collect()
}

fn chosen(registry: &Registry, request: &Request) -> Option<Choice> {
    let releases = solve(request, registry).ok()?.releases;
    Some(releases.into_iter().map(|(name, release)| (name, release.version.clone())).collect())
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn the_solver_agrees_with_brute_force(
        registry in any_registry(),
        dependencies in some_pairs(REQUIREMENTS, 3),
        locked in some_pairs(VERSIONS, 2),
    ) {
        let mut request = request(&dependencies, &locked);
        let valid = brute_force(&registry, &request);
        let Some(choice) = chosen(&registry, &request) else {
            prop_assert!(valid.is_empty());
            prop_assert!(registry.solve(&request).contains("\n  the project needs"));
            return Ok(());
        };
        prop_assert!(valid.contains(&choice));

        // No single package could have had a version that it prefers.
        let preference = |name, choice: &Choice| {
            choice.get(name).map(|v| (request.locked.get(name) == Some(v), v.clone()))
        };
        for name in choice.keys() {
            let alike = |other: &&Choice| {
                other.len() == choice.len()
                    && choice.iter().all(|(n, v)| n == name || other.get(n) == Some(v))
            };
            let best = valid.iter().filter(alike).map(|other| preference(name, other)).max();
            prop_assert_eq!(best, Some(preference(name, &choice)));
        }

        request.locked = choice.clone();
        prop_assert_eq!(chosen(&registry, &request), Some(choice));
    }

    #[test]
    fn pre_releases_follow_semver(
        versions in prop::sample::subsequence(VERSIONS, 0..=VERSIONS.len()),
        requirement in one_of(REQUIREMENTS),
    ) {
        let add = |all: Registry, v: &&str| all.with(&format!("a@{v}"), HOPPER, "");
        let registry = versions.iter().fold(Registry::default(), add);
        let dependencies = pairs(&format!("a@{requirement}"));
        let request = Request { dependencies, ..Request::default() };
        let requirement: VersionReq = parse(requirement);
        let newest = versions.iter().map(|v| parse(v)).filter(|v| requirement.matches(v)).max();
        let version = chosen(&registry, &request).map(|choice| choice[&name("a")].clone());
        prop_assert_eq!(version, newest);
    }
}
