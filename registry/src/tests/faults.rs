//! Fails each storage operation in turn. Whatever fails, the repository is wholly old or wholly
//! new, what was acknowledged is there, and trying again finishes the job.

use std::cell::RefCell;
use std::io::{self, Write};
use std::sync::atomic::Ordering;

use jiff::{SignedDuration, Timestamp};

use super::memory::Fault;
use super::mirroring::{change_root, mirror_of};
use super::*;
use crate::mirror::Mirror;
use crate::scope::ScopeChange;

/// Runs `change` on a copy of `start` under every fault, and gives each outcome to `check`.
fn under_every_fault(
    start: &Repository,
    change: impl AsyncFn(&Writer) -> Result<(), RegistryError>,
    check: impl Fn(&Repository, bool, Fault),
) {
    with_failing_storage(start, async |storage| change(&start.writer_over(storage)).await, check);
}

fn with_failing_storage(
    start: &Repository,
    job: impl AsyncFn(Arc<Memory>) -> Result<(), RegistryError>,
    check: impl Fn(&Repository, bool, Fault),
) {
    let storage = Arc::new(start.copy().storage());
    run(job(Arc::clone(&storage))).unwrap();
    let operations = storage.operations.load(Ordering::Relaxed);
    for at in 0..operations {
        for (persists, takes_effect) in [(false, false), (false, true), (true, false), (true, true)]
        {
            let (repository, fault) = (start.copy(), Fault { at, persists, takes_effect });
            let storage = Arc::new(Memory { fault: Some(fault), ..repository.storage() });
            check(&repository, run(job(storage)).is_ok(), fault);
        }
    }
    // The test runner hides what `eprintln!` writes, but not what goes to the handle.
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    writeln!(io::stderr(), "{test}: {} faults", 4 * operations).unwrap();
}

/// For a change that is one commit: the log ends where it did, or in the entry that a run without
/// faults makes, and running it again leaves the same files as that run.
fn commit_under_every_fault(
    start: &Repository,
    change: impl AsyncFn(&Writer) -> Result<bool, RegistryError>,
) {
    let newest = |it: &Repository| run(it.client().head(None)).unwrap().envelope().digest();
    let finished = start.copy();
    assert!(run(change(&finished.writer())).unwrap());
    let (old, new, releases) = (newest(start), newest(&finished), start.releases().unwrap());
    let attempt = async |writer: &Writer| change(writer).await.map(drop);
    under_every_fault(start, attempt, |repository, acknowledged, fault| {
        let seen = newest(repository);
        assert!(seen == new || (seen == old && !acknowledged), "{fault:?}");
        assert_eq!(repository.static_releases().unwrap(), releases, "{fault:?}");
        if !acknowledged {
            run(change(&repository.writer())).unwrap();
        }
        assert!(repository.files() == finished.files(), "{fault:?}");
    });
}

fn publish_under_every_fault(start: &Repository, offer: &Offer, new: &[&str]) {
    let old = start.releases().unwrap();
    let publish = async |writer: &Writer| offer.publish(writer).await.map(drop);
    under_every_fault(start, publish, |repository, acknowledged, fault| {
        for seen in [repository.releases(), repository.static_releases()] {
            let seen = seen.unwrap_or_else(|error| panic!("{fault:?}: {error}"));
            assert!(seen == new || (seen == old && !acknowledged), "{fault:?}: {seen:?}");
        }
        repository.publish(offer).unwrap();
        assert_eq!(repository.static_releases().unwrap(), new, "{fault:?}");
    });
}

#[test]
fn publishing_a_version() {
    let start = Repository::with(&[Offer::new("acme/blas", "1.0.0")]);
    let new = ["acme/blas 1.0.0", "acme/blas 1.1.0"];
    publish_under_every_fault(&start, &Offer::new("acme/blas", "1.1.0"), &new);
}

#[test]
fn signing_a_published_release_again_with_a_new_key() {
    let offer = Offer::new("acme/blas", "1.0.0");
    let start = Repository::with(std::slice::from_ref(&offer));
    publish_under_every_fault(&start, &offer.after_rotation(), &["acme/blas 1.0.0"]);
}

#[test]
fn making_a_repository() {
    let start = Repository::uninitialised();
    let init = async |writer: &Writer| writer.init(start.roots.clone()).await;
    under_every_fault(&start, init, |repository, acknowledged, fault| {
        match repository.releases() {
            Err(RegistryError::NoRegistry(_)) if !acknowledged => {
                run(init(&repository.writer())).unwrap();
            }
            seen => assert!(seen.unwrap().is_empty(), "{fault:?}"),
        }
        repository.publish(&Offer::new("acme/blas", "1.0.0")).unwrap();
        assert_eq!(repository.static_releases().unwrap(), ["acme/blas 1.0.0"], "{fault:?}");
    });
}

#[test]
fn a_commit_whose_answer_is_lost_is_read_back_and_acknowledged() {
    let (start, offer) = (Repository::with(&[]), Offer::new("acme/blas", "1.0.0"));
    let acknowledged_faults = Mutex::new(Vec::new());
    let publish = async |writer: &Writer| offer.publish(writer).await.map(drop);
    under_every_fault(&start, publish, |_, acknowledged, fault| {
        if acknowledged {
            acknowledged_faults.lock().unwrap().push(fault);
        }
    });
    let faults = acknowledged_faults.into_inner().unwrap();
    assert!(
        matches!(faults[..], [Fault { persists: false, takes_effect: true, .. }]),
        "{faults:?}"
    );
}

#[test]
fn yanking() {
    let start = Repository::with(&[Offer::new("acme/blas", "1.0.0")]);
    let (name, version) = ("acme/blas".parse().unwrap(), "1.0.0".parse().unwrap());
    commit_under_every_fault(&start, async |it| it.yank(&name, &version, Some("slow")).await);
    run(start.writer().yank(&name, &version, Some("slow"))).unwrap();
    commit_under_every_fault(&start, async |it| it.yank(&name, &version, None).await);
}

#[test]
fn taking_new_keysets() {
    let offer = Offer::new("acme/blas", "1.0.0");
    let (rotated, start) = (offer.after_rotation().publisher, Repository::with(&[offer]));
    commit_under_every_fault(&start, async |writer| writer.update_keysets(&rotated).await);
}

#[test]
fn taking_a_new_root_and_signing_the_head_again() {
    let start = Repository::with(&[Offer::new("acme/blas", "1.0.0")]);
    let roots = start.roots.extend(&[key(OWNER)], |root| root.index_keys.extend([key(9).public()]));
    let roots = roots.unwrap();
    commit_under_every_fault(&start, async |writer| writer.update_roots(&roots).await);

    change_root(&start, |root| root.max_head_age = Some(3600));
    let later = Timestamp::now() + SignedDuration::from_mins(40);
    commit_under_every_fault(&start, async |writer| writer.refresh_head(later).await);
}

#[test]
fn a_failing_disk_is_never_taken_for_damage() {
    let start = Repository::with(&[Offer::new("acme/blas", "1.0.0")]);
    let survey = async |writer: &Writer| {
        writer.damaged_releases(&start.roots).await.map(|damaged| assert!(damaged.is_empty()))
    };
    under_every_fault(&start, survey, |_, acknowledged, fault| assert!(!acknowledged, "{fault:?}"));
}

/// Brings `start` up to date with `source`, while the copy fails and then while the source does.
fn mirror_under_every_fault(source: &Repository, start: &Repository) {
    let sync = async |from: Arc<Memory>, to: Arc<Memory>| {
        Mirror::new(from, to).sync(None, &ScopeChange::default(), &|_, _| ()).await.map(drop)
    };
    let sound = |repository: &Repository| Arc::new(repository.storage());
    let finished = start.copy();
    run(sync(sound(source), sound(&finished))).unwrap();
    let view = |it: &Repository| {
        [it.releases(), it.static_releases()].map(|seen| seen.map_err(|error| error.to_string()))
    };
    let (old, new) = (view(start), view(&finished));
    let check = |copy: &Repository, acknowledged: bool, fault: Fault| {
        for ((seen, old), new) in view(copy).iter().zip(&old).zip(&new) {
            assert!(seen == new || (seen == old && !acknowledged), "{fault:?}: {seen:?}");
        }
        if !acknowledged {
            run(sync(sound(source), sound(copy))).unwrap();
        }
        assert!(copy.files() == finished.files(), "{fault:?}");
    };
    with_failing_storage(start, async |to| sync(sound(source), to).await, check);

    let copy = RefCell::new(start.copy());
    let from_failing = async |from| {
        let fresh = start.copy();
        let to = sound(&fresh);
        copy.replace(fresh);
        sync(from, to).await
    };
    let check_copy = |_: &_, acknowledged, fault| check(&copy.borrow(), acknowledged, fault);
    with_failing_storage(source, from_failing, check_copy);
}

#[test]
fn mirroring_for_the_first_time() {
    let source = Repository::with(&[Offer::new("acme/a", "1.0.0")]);
    mirror_under_every_fault(&source, &Repository::uninitialised());
}

#[test]
fn mirroring_several_commits_with_new_signatures() {
    let first = Offer::new("acme/a", "1.0.0");
    let source = Repository::with(std::slice::from_ref(&first));
    let start = mirror_of(&source);
    for offer in [Offer::new("labs/b", "1.0.0"), first.after_rotation()] {
        source.publish(&offer).unwrap();
    }
    mirror_under_every_fault(&source, &start);
}

#[test]
fn mirroring_a_registry_that_was_restored() {
    let source = Repository::with(&[Offer::new("acme/a", "1.0.0")]);
    let restored = source.copy();
    for version in ["1.1.0", "1.2.0", "1.3.0"] {
        source.publish(&Offer::new("acme/a", version)).unwrap();
    }
    change_root(&restored, |_| ());
    mirror_under_every_fault(&restored, &mirror_of(&source));
}

#[test]
fn changing_the_root_and_purging() {
    let leak = Offer::new("acme/blas", "1.1.0");
    let start = Repository::with(&[Offer::new("acme/blas", "1.0.0"), leak.clone()]);
    let tombstone = kpm_signing::Tombstone {
        reason: String::new(),
        blobs: leak.blobs.keys().copied().collect(),
    };
    let bury = |root: &mut Root| root.purged = [(leak.envelope.digest(), tombstone)].into();
    let roots = start.roots.extend(&[key(OWNER)], bury).unwrap();
    let purge = async |writer: &Writer| {
        writer.update_roots(&roots).await?;
        writer.apply_tombstones(None).await.map(drop)
    };
    let left = |repository: &Repository| {
        let files = repository.files();
        files.values().filter(|file| leak.blobs.values().any(|blob| blob[..] == file[..])).count()
    };
    under_every_fault(&start, purge, |repository, acknowledged, fault| {
        let head = run(repository.client().head(None)).unwrap();
        let damaged = run(repository.writer().damaged_releases(head.roots())).unwrap();
        assert!(damaged.is_empty(), "{fault:?}: {damaged:?}");
        if !acknowledged {
            run(purge(&repository.writer())).unwrap();
        }
        // The other release shares the `Directory` blob.
        assert_eq!(left(repository), 1, "{fault:?}");
    });
}
