//! Mirrors, through the changes that a registry goes through.

use std::sync::Arc;

use kpm_format::blob::{Blob, Class};
use kpm_signing::{Envelope, Root, Tombstone};

use super::memory::{Fault, Memory};
use super::{AUTHOR, OWNER, Offer, Repository, key, run};
use crate::mirror::{Mirror, Mirrored};
use crate::scope::ScopeChange;
use crate::{Key, RegistryError};

pub(super) fn sync(from: &Repository, to: Memory) -> Result<Mirrored, RegistryError> {
    let mirror = Mirror::new(Arc::new(from.storage()), Arc::new(to));
    run(mirror.sync(None, &ScopeChange::default(), &|_, _| ()))
}

pub(super) fn mirror_of(source: &Repository) -> Repository {
    let copy = Repository::uninitialised();
    sync(source, copy.storage()).unwrap();
    copy
}

pub(super) fn change_root(repository: &Repository, edit: impl FnOnce(&mut Root)) {
    let roots = repository.roots.extend(&[key(OWNER)], edit).unwrap();
    run(repository.writer().update_roots(&roots)).unwrap();
}

#[test]
fn new_signatures_and_unknown_blobs_are_carried() {
    let mut offer = Offer::new("acme/a", "1.0.0");
    let mut release = offer.envelope.peek_release().unwrap();
    let (blob, stored) = Blob::seal(Class::Other("later".into()), b"later", 1).unwrap();
    offer.blobs.insert(blob.digest, stored);
    release.blobs.push(blob);
    offer.envelope = Envelope::sign(&release, &[key(AUTHOR)]);
    let source = Repository::with(std::slice::from_ref(&offer));
    let copy = mirror_of(&source);

    source.publish(&offer.after_rotation()).unwrap();
    sync(&source, copy.storage()).unwrap();
    assert_eq!(copy.files(), source.files());
    assert_eq!(sync(&source, copy.storage()).unwrap().copied_files, 0);
}

#[test]
fn a_tombstone_deletes_all_but_shared_blobs() {
    let (good, leak) = (Offer::new("acme/a", "1.0.0"), Offer::new("acme/a", "1.1.0"));
    let source = Repository::with(&[good.clone(), leak.clone()]);
    let copy = mirror_of(&source);
    let tombstone =
        Tombstone { reason: String::new(), blobs: leak.blobs.keys().copied().collect() };
    change_root(&source, |root| root.purged = [(leak.envelope.digest(), tombstone)].into());

    assert_eq!(sync(&source, copy.storage()).unwrap().deleted_files, 3);
    for files in [copy.files(), mirror_of(&source).files()] {
        assert!(
            !files.contains_key(&Key::Release("acme/a".parse().unwrap(), leak.envelope.digest()))
        );
        for (digest, stored) in &leak.blobs {
            assert_eq!(files.values().any(|file| file == stored), good.blobs.contains_key(digest));
        }
    }
}

#[test]
fn a_restored_registry_is_followed_only_under_a_new_root() {
    let source = Repository::with(&[Offer::new("acme/a", "1.0.0")]);
    let restored = source.copy();
    for version in ["1.1.0", "1.2.0", "1.3.0"] {
        source.publish(&Offer::new("acme/a", version)).unwrap();
    }
    let copy = mirror_of(&source);
    assert!(matches!(sync(&restored, copy.storage()), Err(RegistryError::RolledBack { .. })));

    change_root(&restored, |_| ());
    sync(&restored, copy.storage()).unwrap();
    assert_eq!(copy.releases().unwrap(), ["acme/a 1.0.0"]);
}

#[test]
fn a_mirror_of_a_mirror_needs_no_earlier_chain_of_roots() {
    let source = Repository::with(&[Offer::new("acme/a", "1.0.0")]);
    change_root(&source, |_| ());
    let second = mirror_of(&mirror_of(&source));
    assert_eq!(second.releases().unwrap(), ["acme/a 1.0.0"]);
    assert_eq!(second.files()[&Key::Log(1)], source.files()[&Key::Log(1)]);
}

#[test]
fn a_run_that_dies_leaves_its_scope_to_the_next() {
    let source = Repository::with(&[Offer::new("acme/a", "1.0.0")]);
    let has_ir = |it: &Repository| it.files().keys().any(|key| matches!(key, Key::Ir(..)));
    let narrow = ScopeChange { no_ir: Some(true), prune: true, ..ScopeChange::default() };
    for start in [Repository::uninitialised(), mirror_of(&source)] {
        for at in 0.. {
            let copy = start.copy();
            let fault = Some(Fault { at, persists: true, takes_effect: true });
            let to = Arc::new(Memory { fault, ..copy.storage() });
            let done =
                run(Mirror::new(Arc::new(source.storage()), to).sync(None, &narrow, &|_, _| ()));
            let records = |it: &Repository| it.extras.lock().unwrap().files.clone();
            if copy.files() != start.files() || records(&copy) != records(&start) {
                sync(&source, copy.storage()).unwrap();
                assert!(!has_ir(&copy), "{at}");
            }
            if done.is_ok() {
                assert!(!has_ir(&copy));
                break;
            }
        }
    }
}

#[test]
fn a_mirror_is_a_copy_until_something_is_committed_to_it() {
    let is_copy = |it: &Repository| {
        let head = run(it.client().head(None)).unwrap();
        run(crate::scope::is_copy(&it.storage(), &head)).unwrap()
    };
    let source = Repository::with(&[]);
    let copy = mirror_of(&source);
    source.publish(&Offer::new("acme/a", "1.0.0")).unwrap();
    sync(&source, copy.storage()).unwrap();
    assert!(is_copy(&copy) && !is_copy(&source));
    change_root(&copy, |_| ());
    assert!(!is_copy(&copy));
}
