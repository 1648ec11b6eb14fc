//! `kpm.toml`, its known-answer tests, and the solver on its dependencies.

use std::convert::Infallible;
use std::sync::Arc;

use kpm_format::document::Document;
use kpm_format::kernel::Kernel;
use kpm_format::known_answer::{KnownAnswer, KnownAnswers};
use kpm_format::manifest::{Binding, Dependency, Manifest, Policy, ProfileEntry};
use kpm_format::release::Release;
use kpm_format::{Code, PackageName, Requirement};
use kpm_resolver::solve::{Candidate, Catalog, Request, solve};
use semver::Version;

use crate::checks::{accepted, as_utf16, document, survives_json};
use crate::seeds::{EVERY_KIND, files, quoted_in_manual};

pub(super) fn seeds() -> Vec<Vec<u8>> {
    let kept = ["examples/*/kpm.toml", "tests/golden/**/kpm.toml"].map(files).concat();
    let pasted = "[Modules.a]\u{a0}\r\nShared-Bytes = '8'\r\n[policy]\r\nfallback = 'Deny'";
    [kept, quoted_in_manual("```toml\n", "```"), vec![pasted.into(), as_utf16(pasted)]].concat()
}

pub(super) fn run(input: &[u8]) -> bool {
    let Some((manifest, fixed)) = accepted(Manifest::parse(input)) else { return false };
    let (again, unchanged) = Manifest::parse(&as_utf16(&fixed)).unwrap();
    assert_eq!((format!("{again:?}"), &unchanged), (format!("{manifest:?}"), &fixed));
    // An application reads these two tables alone, and must see what the install saw.
    assert_eq!(Policy::of_manifest(input).unwrap(), manifest.policy);
    assert_eq!(Binding::of_manifest(input).unwrap().len(), manifest.registries.len());

    let tests = KnownAnswers { tests: manifest.tests.iter().cloned().map(Into::into).collect() };
    assert_eq!(document::<KnownAnswers>(&tests.to_json()).is_some(), tests.validate().is_ok());
    for module in manifest.modules.values() {
        for file in module.files.iter().chain([&Default::default()]) {
            survives_json(&Requirement { code: Code::file(), declared: module.declared(file) });
            for (name, entry) in module.kernels(file) {
                let kernel = Kernel { name, launch: entry.facts(), ..Kernel::default() };
                survives_json(&kernel);
                tests.tests.iter().for_each(|test| dry_run(test, &kernel));
            }
        }
    }
    resolve(&manifest);
    true
}

fn dry_run(test: &KnownAnswer, kernel: &Kernel) {
    let buffers = test.arguments.values().chain(test.expect.values());
    if buffers.map(|it| serde_json::json!(it)["length"].as_u64()).max() > Some(Some(4096)) {
        return;
    }
    for (argument, bytes) in test.inputs(kernel).unwrap_or_default() {
        assert!(
            bytes.len() % argument.pointer().map_or(argument.size(), |it| it.element.size()) == 0
        );
        test.judge(argument, &bytes);
    }
}

/// Every package exists, in a few versions, with code of every kind.
struct Everything;

impl Catalog for Everything {
    type Error = Infallible;

    fn versions(&self, _: &PackageName) -> Result<Vec<Candidate>, Infallible> {
        let candidate = |text: &str| Candidate { version: text.parse().unwrap(), withdrawn: None };
        Ok(["0.0.1", "1.2.0-rc.1", "1.2.3", "18446744073709551615.0.0"].map(candidate).into())
    }

    fn release(&self, name: &PackageName, version: &Version) -> Result<Arc<Release>, Infallible> {
        let (name, version) = (name.clone(), version.clone());
        Ok(Arc::new(Release { name, version, ..EVERY_KIND.release.clone() }))
    }
}

fn resolve(manifest: &Manifest) {
    let mut request = Request { options: manifest.policy.into(), ..Request::default() };
    for (name, dependency) in manifest.wanted() {
        if let Dependency::Registry(range) = dependency {
            request.dependencies.insert(name, range);
        }
    }
    for (name, entry) in &manifest.profiles {
        if let ProfileEntry::Text(spec) = entry {
            request.profiles.insert(name.clone(), kpm_resolver::newest(spec));
        }
    }
    match solve(&request, &Everything) {
        Ok(solution) => {
            for (name, range) in &request.dependencies {
                assert!(range.matches(&solution.releases[name].version));
            }
        }
        Err(error) => assert!(!error.to_string().is_empty()),
    }
}
