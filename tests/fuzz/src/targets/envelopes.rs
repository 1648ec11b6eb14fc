//! Envelopes, chains and every JSON document. The input is tried as each, and is signed where
//! that gets it further.

use std::sync::LazyLock;

use kpm_format::blob::{Blob, BlobIndex, Class};
use kpm_format::document::Document;
use kpm_format::index::{NamespaceIndex, PackageIndex};
use kpm_format::known_answer::KnownAnswers;
use kpm_format::release::{Original, Release};
use kpm_format::table::{Details, Directory, Table};
use kpm_signing::{
    Authority, Envelope, Head, Keyset, Publisher, Root, Roots, Succession, VerifiedHead,
    VerifiedRelease,
};
use kpm_store::bundle::Description;
use serde_json::{Value, json};

use super::archive::load_all;
use crate::checks::{accepted, document};
use crate::choosing;
use crate::forgery::{DESCRIPTION, Forgery, KEY, PUBLISHER, signed, tar};
use crate::seeds::EVERY_KIND;

static PACKAGE: LazyLock<Forgery> = LazyLock::new(|| Forgery::with_files(&["a/b.h", "c.json"]));

static ROOTS: LazyLock<Roots> = LazyLock::new(|| {
    let grants = [("acme".parse().unwrap(), [PUBLISHER.id()].into())].into();
    Roots::start(&Root::first(KEY.public(), KEY.public(), grants), &KEY).unwrap()
});

/// What supplements are tried on.
static BASE: LazyLock<VerifiedRelease> =
    LazyLock::new(|| authority(&PUBLISHER, &ROOTS).verify(EVERY_KIND.envelope()).unwrap());

fn authority<'a>(publisher: &'a Publisher, roots: &'a Roots) -> Authority<'a> {
    Authority { publisher, roots: Some(roots) }
}

pub(super) fn seeds() -> Vec<Vec<u8>> {
    let (keys, digest, time) = (std::slice::from_ref(&*KEY), ROOTS.id(), "2030-01-01T00:00:00Z");
    let publisher = PUBLISHER.extend(keys, |next| next.link.revoked.releases = [digest].into());
    let roots = ROOTS.extend(keys, |next| {
        (next.expires, next.max_head_age) = (time.parse().ok(), Some(3600));
        next.endorsed = [digest].into();
        next.purged =
            serde_json::from_value(json!({ digest.to_string(): { "blobs": [] } })).unwrap();
    });
    let (publisher, roots) = (publisher.unwrap(), roots.unwrap());
    let blobs = vec![Blob::seal(Class::Root, &ROOTS.to_json(), 1).unwrap().0];
    let namespace = json!({ "format": 1, "namespace": "acme", "blobs": blobs });
    let head = VerifiedHead::sign(ROOTS.clone(), 1, blobs, &KEY, time.parse().unwrap()).unwrap();
    let version =
        json!({ "version": "1.0.0", "release": digest, "publisher": digest, "yanked": "" });
    let index = json!({ "format": 1, "name": "acme/gemm", "versions": [version] });
    let test = json!({
        "name": "t", "module": "gemm", "kernel": "gemm", "grid": [1, 1, 1], "tolerance": 0.5,
        "arguments": { "n": "4", "x": [1, 2.5] }, "expect": { "y": { "repeat": [1], "length": 4 } },
    });
    let tests = json!({ "format": 1, "tests": [test] });

    let mut seeds = vec![PACKAGE.envelope().to_json(), head.to_json(), head.head().to_json()];
    seeds.extend([publisher.to_json(), publisher.latest().to_json(), PUBLISHER.latest().to_json()]);
    seeds.extend([roots.to_json(), roots.latest().to_json(), ROOTS.latest().to_json()]);
    seeds.extend([namespace, index, tests].map(|json| json.to_string().into_bytes()));
    seeds.extend([DESCRIPTION.into(), PACKAGE.release.to_json(), supplement().to_json()]);
    seeds.extend((0..PACKAGE.stored.len()).map(|index| PACKAGE.plain(index)));
    let tables = &EVERY_KIND.release.groups[0].tables;
    seeds.extend(tables.iter().step_by(9).map(|table| EVERY_KIND.plain(table.details[0])));
    for few in tables.chunks(3) {
        let variants = few.iter().map(|table| (table.requirement.clone(), Vec::new()));
        seeds.push(Forgery::empty().with_group(&["gemm"], variants).release.to_json());
    }
    seeds
}

fn supplement() -> Release {
    let mut release = PACKAGE.release.clone();
    let (ptx, _) = BASE.tables().find(|(_, it)| it.requirement.code.kind() == "ptx").unwrap();
    release.groups.truncate(1);
    release.groups[0].tables[0].replaces = Some(BASE.table_digest(ptx));
    let (name, version) = (BASE.name.clone(), BASE.version.clone());
    Release { original: Some(Original { name, version, release: BASE.digest() }), ..release }
}

pub(super) fn run(input: &[u8]) -> bool {
    if serde_json::from_slice::<serde::de::IgnoredAny>(input).is_err() {
        assert!(accepted(Directory::from_json(input)).is_none());
        return false;
    }
    let group = &PACKAGE.release.groups[0].tables[0];
    let outcomes = [
        envelope(input),
        accepted(Publisher::from_json(input)).map(|chain| vouch(&chain, &ROOTS)),
        accepted(Roots::from_json(input)).map(|chain| vouch(&PUBLISHER, &chain)),
        accepted(VerifiedHead::from_json(input, ROOTS.id())).map(|head| follow(&head)),
        document::<Release>(input).map(|parsed| release(input, parsed)),
        document::<Keyset>(input).map(|_| keyset(input)),
        document::<Root>(input).map(|_| root(input)),
        document::<Head>(input).map(|_| head(input)),
        document::<Directory>(input).map(|_| load_with(PACKAGE.release.directory, input)),
        document::<Table>(input).map(|_| load_with(group.table, input)),
        document::<Details>(input).map(|_| load_with(group.details[0], input)),
        document::<KnownAnswers>(input).map(drop),
        document::<NamespaceIndex>(input).map(drop),
        document::<PackageIndex>(input).map(drop),
        document::<Description>(input).map(drop),
    ];
    outcomes.contains(&Some(()))
}

/// A fuzzer holds no key, so whatever verifies is a seed's payload.
fn envelope(input: &[u8]) -> Option<()> {
    let envelope = accepted(Envelope::from_json(input))?;
    assert_eq!(Envelope::from_json(&envelope.to_json()).unwrap(), envelope);
    let verified = accepted(authority(&PUBLISHER, &ROOTS).verify(envelope))?;
    assert_eq!(*verified, PACKAGE.release);
    Some(())
}

fn release(payload: &[u8], release: Release) {
    let blobs = release.blobs_for(release.tables().map(|(id, _)| id));
    assert!(blobs.len() <= release.blobs.len());
    assert!(
        release.tables().all(|(id, _)| release.find_table(release.table_digest(id)) == Some(id))
    );
    choosing::release(&release);

    if release.original.is_some() {
        let verified = authority(&PUBLISHER, &ROOTS).verify(signed(Release::NAME, payload));
        let merged = accepted(verified.and_then(|it| BASE.clone().with_supplement(it)));
        if let Some(merged) = merged {
            assert_eq!(merged.digest(), BASE.digest());
            assert!(merged.tables().all(|(id, _)| merged.frames(id).count() < usize::MAX));
            choosing::release(&merged);
        }
    } else if release.blobs == PACKAGE.release.blobs {
        let mut package = PACKAGE.clone();
        package.release = release;
        load_all(tar(&package.bundle()));
    }
}

/// The payload as the first version of a chain, and as the one that follows `first`.
fn chains(name: &str, first: &[u8], payload: &[u8]) -> [Vec<u8>; 2] {
    let first = serde_json::from_slice::<Value>(first).unwrap()["versions"][0].take();
    let own = signed(name, payload);
    [json!([own]), json!([first, own])]
        .map(|versions| json!({ "format": 1, "versions": versions }).to_string().into_bytes())
}

fn keyset(payload: &[u8]) {
    for chain in chains(Keyset::NAME, &PUBLISHER.to_json(), payload) {
        let Some(publisher) = accepted(Publisher::from_json(&chain)) else { continue };
        assert!(publisher.latest().link.quorum.keys.contains(&KEY.public()));
        let is_successor = publisher.compare(&PUBLISHER) == Succession::Newer;
        assert_eq!(is_successor, publisher.version() == 2);
        vouch(&publisher, &ROOTS);
    }
}

fn root(payload: &[u8]) {
    for chain in chains(Root::NAME, &ROOTS.to_json(), payload) {
        let Some(roots) = accepted(Roots::from_json(&chain)) else { continue };
        vouch(&PUBLISHER, &roots);
        let now = "2030-01-01T00:00:00Z".parse().unwrap();
        accepted(VerifiedHead::sign(roots, 1, Vec::new(), &KEY, now)).inspect(follow);
    }
}

fn head(payload: &[u8]) {
    accepted(VerifiedHead::verify(signed(Head::NAME, payload), ROOTS.clone())).inspect(follow);
}

fn follow(head: &VerifiedHead) {
    assert_eq!(head.compare(head), Succession::Same);
    for now in ["1970-01-01T00:00:00Z", "9999-12-30T00:00:00Z"].map(|it| it.parse().unwrap()) {
        accepted(head.check_fresh(now));
        head.is_due(now);
    }
}

/// A release verifies only for its own publisher, under a grant, and unrevoked.
fn vouch(publisher: &Publisher, roots: &Roots) {
    static ENVELOPE: LazyLock<Envelope> = LazyLock::new(|| PACKAGE.envelope());
    if let Some(release) = accepted(authority(publisher, roots).verify(ENVELOPE.clone())) {
        assert_eq!(publisher.id(), PUBLISHER.id());
        assert!(roots.ever_granted(release.name.namespace(), publisher.id()));
        assert!(!roots.revokes_key(&KEY.public()) && !roots.revokes_release(release.digest()));
    }
}

/// Loads the package with one of its blobs replaced.
fn load_with(index: BlobIndex, plain: &[u8]) {
    let mut package = PACKAGE.clone();
    package.set_plain(index, plain);
    load_all(tar(&package.bundle()));
}
