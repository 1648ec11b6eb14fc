//! The code keeps to the map in `docs/contributing/architecture.md`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use crate::support::{files_under, repository};

/// Each crate may depend only on those before it.
const CRATES: [&str; 12] = [
    "format",
    "binary",
    "signing",
    "resolver",
    "store",
    "runtime",
    "library",
    "registry",
    "registry/server",
    "project",
    "author",
    "cli",
];

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

/// Without comments and tests.
fn code(file: &Path) -> String {
    let text = fs_err::read_to_string(file).unwrap_or_default();
    let product = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
    product.lines().map(|line| line.split("//").next().unwrap()).collect::<Vec<_>>().join("\n")
}

/// For each top module, the others that it names through `crate::`.
fn dependencies(source: &Path) -> BTreeMap<String, BTreeSet<String>> {
    let top = |file: &Path| {
        words(file.strip_prefix(source).unwrap().to_str().unwrap()).next().unwrap().to_owned()
    };
    let mut files = files_under(source);
    files.retain(|file| {
        !["lib", "main", "tests"].contains(&&*top(file)) && !file.ends_with("tests.rs")
    });
    let mut homes: BTreeMap<_, _> = files.iter().map(|file| (top(file), top(file))).collect();
    for export in code(&source.join("lib.rs")).split(';').filter_map(|it| it.split_once("use ")) {
        let mut names = words(export.1).map(String::from);
        let module = names.next().filter(|module| homes.contains_key(module));
        homes.extend(names.filter_map(|name| Some((name, module.clone()?))));
    }
    let mut graph = BTreeMap::<_, BTreeSet<_>>::new();
    for file in &files {
        for path in code(file).split("crate::").skip(1) {
            let paths = path
                .strip_prefix('{')
                .map_or(vec![path], |it| it.split('}').next().unwrap().split(',').collect());
            let used = paths.into_iter().filter_map(|path| homes.get(words(path).next()?));
            graph
                .entry(top(file))
                .or_default()
                .extend(used.filter(|it| **it != top(file)).cloned());
        }
    }
    graph
}

#[test]
fn no_crate_has_a_cycle_among_its_top_modules() {
    for name in CRATES {
        let mut graph = dependencies(&repository().join(name).join("src"));
        assert!(!graph.is_empty(), "{name}");
        while let Some(leaf) =
            graph.keys().find(|it| !graph[*it].iter().any(|it| graph.contains_key(it)))
        {
            graph.remove(&leaf.clone());
        }
        assert!(graph.is_empty(), "{name} has a cycle among {graph:#?}");
    }
}

#[test]
fn crates_depend_only_on_those_before_them() {
    for (position, name) in CRATES.iter().enumerate() {
        let manifest = fs_err::read_to_string(repository().join(name).join("Cargo.toml")).unwrap();
        for later in &CRATES[position..] {
            let package = format!("\nkpm-{}", later.rsplit('/').next().unwrap());
            assert!(!manifest.contains(&package), "{name} depends on {later}");
        }
    }
}
